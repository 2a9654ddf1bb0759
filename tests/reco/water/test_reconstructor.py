from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner
from numpy.testing import assert_allclose

from gammapy_nn.reco import GammaHadronClassifier, apply_to_file, read_events
from gammapy_nn.reco.classifier import ROC
from gammapy_nn.reco.water import PAPER_FEATURES, WaterReconstructor, read_tank_events
from gammapy_nn.scripts.main import cli
from tests.reco.contract import ModelContract, assert_same
from tests.reco.reports import assert_declared
from tests.reco.water import toy
from tests.seeds import generator, seed

PMTS = toy.array()
DATA = Path(__file__).parent / "data"


@pytest.fixture(scope="module")
def trained():
    return WaterReconstructor(random_state=seed()).fit(toy.with_hits(300), PMTS)


class TestContract(ModelContract):
    needed = "hit_charge"

    @pytest.fixture(scope="class")
    @classmethod
    def train(cls):
        return lambda: WaterReconstructor(random_state=seed()).fit(toy.with_hits(60), PMTS)

    @pytest.fixture(scope="class")
    @classmethod
    def events(cls):
        return toy.with_hits(20, seed=1)

    def test_leaves_the_events_alone(self, model, events):
        names, charges = events.colnames, np.concatenate(events[self.needed])
        model.reconstruct(events)
        assert events.colnames == names
        assert_allclose(np.concatenate(events[self.needed]), charges)

    @pytest.mark.parametrize("fault", [np.nan, np.inf, 0.0])
    def test_unusable_rows_stay(self, model, events, predicted, fault):
        broken = events.copy()
        broken[self.needed][3] = np.full(len(events[self.needed][3]), fault)
        found, good = model.predict(broken), np.arange(20) != 3
        assert np.isnan(found["f_hit"][3]) and not found["energy_is_valid"][3]
        assert_same(found[good], predicted[good])


def test_both_energy_proxies_follow_the_truth(trained):
    events = toy.with_hits(50, seed=1)
    found = trained.predict(events)
    # Over seeds: 0.013 ± 0.0015 and 0.087 ± 0.011.
    for name, limit in (("log_energy_gp", 0.02), ("log_energy_nn", 0.14)):
        assert np.sqrt(np.mean((found[name] - np.log10(events["true_energy"].data)) ** 2)) < limit


def test_another_array_and_too_few_gammas_are_refused(trained):
    with pytest.raises(ValueError, match="not the array"):
        trained.predict(toy.with_hits(2), PMTS[:200])
    with pytest.raises(ValueError, match="needs 50 gammas"):
        WaterReconstructor().fit(toy.with_hits(10), PMTS)


def write(path, events, hits):
    hdus = [
        fits.BinTableHDU(t, name=k) for k, t in (("EVENTS", events), ("HITS", hits), ("PMTS", PMTS))
    ]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
    return path


@pytest.mark.parametrize("order", ["counted", "shuffled", "wrongly counted"])
def test_apply_finds_the_hits_of_each_chunk(trained, tmp_path, order):
    events, hits = toy.showers(12, seed=1)
    if order != "shuffled":
        events["n_hits"] = np.bincount(hits["event_id"])
    if order != "counted":
        hits = hits[generator().permutation(len(hits))]
    apply_to_file(
        trained, write(tmp_path / "in.fits", events, hits), tmp_path / "out.fits", chunk_size=5
    )
    expected = trained.predict(toy.with_hits(12, seed=1))
    assert_same(read_events(tmp_path / "out.fits")[expected.colnames], expected, 1e-9)


def test_a_file_without_hits_is_named(tmp_path):
    toy.showers(3)[0].write(tmp_path / "flat.fits")
    with pytest.raises(ValueError, match="flat.fits: it has no table"):
        read_tank_events(tmp_path / "flat.fits")


def test_version_1_file_predicts_its_recorded_values():
    events, pmts = read_tank_events(DATA / "tanks_v1.fits")
    found = WaterReconstructor.read(DATA / "water_v1.safetensors").predict(events, pmts)
    assert_same(found, events[found.colnames], 1e-4)


def test_from_simulated_showers_to_scores(tmp_path):
    from gammapy_nn.simulation.showers import Primaries, simulate_tanks

    def run(*arguments):
        result = CliRunner().invoke(cli, [str(argument) for argument in arguments])
        assert result.exit_code == 0, result.output

    for obs_id, (particle, low) in enumerate([("gamma", 2), ("proton", 4)]):
        primaries = Primaries(particle, f"{low} TeV", f"{2 * low} TeV", max_impact="70 m", reuse=4)
        simulate_tanks(primaries, 50, obs_id, random_state=seed()).write(
            tmp_path / f"{particle}.fits"
        )
    config, model = tmp_path / "train.yaml", tmp_path / "water.safetensors"
    config.write_text(
        f"task: water\ngammas: gamma.fits\noutput: {model.name}\nreport: out\nn_folds: 2\n"
        f"random_state: {seed()}"
    )
    run("train", config)
    # Over seeds: 0.33 ± 0.06 deg, and an AUC of 0.98 ± 0.01.
    assert np.nanmedian(Table.read(tmp_path / "out" / "resolution.ecsv")["angle_68"]) < 0.6
    assert_declared(tmp_path, [path.name for path in tmp_path.glob("out/resolution.*")])
    tables = []
    for name in ("gamma", "proton"):
        run("apply", tmp_path / f"{name}.fits", "-m", model, "-o", tmp_path / f"{name}_dl2.fits")
        tables.append(read_events(tmp_path / f"{name}_dl2.fits"))
    classifier = GammaHadronClassifier(method="bdt", random_state=seed()).fit(
        *(table[:120] for table in tables)
    )
    assert set(PAPER_FEATURES) < set(classifier.inputs.names)
    assert ROC(*(classifier.predict(table[124:])["gh_score"] for table in tables)).auc > 0.92
