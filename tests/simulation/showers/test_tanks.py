from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from gammapy_nn.scripts.main import cli
from gammapy_nn.simulation.showers import Primaries, TankSample, simulate_tanks
from tests.seeds import seed


def simulate(particle, energy, n=12):
    primaries = Primaries(particle, energy, energy, zenith="25 deg", max_impact="30 m", reuse=2)
    return simulate_tanks(primaries, n, random_state=seed())


@pytest.fixture(scope="module")
def gammas():
    return simulate("gamma", "4 TeV")


def each_event(sample):
    for event in sample.events:
        hits = sample.hits[sample.hits["event_id"] == event["event_id"]]
        pmts = sample.pmts[hits["pmt_id"]]
        yield hits, pmts["x"] - event["true_core_x"], pmts["y"] - event["true_core_y"]


def test_the_array(gammas):
    assert len(gammas.pmts) == 1200 and len(set(gammas.pmts["tank_id"])) == 300
    assert gammas.events["n_hits"].sum() == len(gammas.hits) and gammas.events["n_hits"].min() >= 28


def test_hit_times_give_the_direction(gammas):
    sines = []
    for hits, x, y in each_event(gammas):
        bright = np.asarray(hits["charge"] > 3)
        design = np.column_stack([x, y, np.hypot(x, y), np.ones(len(x))])[bright]
        sines.append(-0.2998 * np.linalg.lstsq(design, hits["time"][bright], rcond=None)[0][:2])
    # The first lies 0.002 low, and both scatter by 0.0015.
    assert np.median(sines, axis=0) == pytest.approx([np.sin(np.radians(25)), 0], abs=0.009)


def test_muons_light_tanks_far_from_a_protons_core(gammas):
    def brightest_outside(sample):
        far = [hits["charge"][np.hypot(x, y) > 40].max() for hits, x, y in each_event(sample)]
        return np.median(far)

    protons = simulate("proton", "10 TeV", 40)
    assert brightest_outside(protons) / brightest_outside(gammas) > 2.5  # 6.5 ± 1 over seeds
    assert gammas.events["true_n_muons"].max() == 0 < protons.events["true_n_muons"].min()


def test_weights_make_the_cores_uniform_in_area():
    primaries = Primaries("gamma", "10 TeV", "10 TeV", zenith="0 deg", max_impact="40 m", reuse=100)
    events = simulate_tanks(primaries, 3, random_state=seed()).events
    inner = np.hypot(events["true_core_x"], events["true_core_y"]) < 20
    # It scatters by 0.027. Without the weights it is 0.5.
    assert np.average(inner, weights=events["weight"]) == pytest.approx(0.25, abs=0.12)


def test_command_and_file(tmp_path):
    path = tmp_path / "nuclei.fits"
    options = "--array tanks --particle cosmic-rays --showers 14 --energy-min 5TeV --max-impact 50m"
    options += f" --seed {seed()}"
    result = CliRunner().invoke(cli, ["simulate", "--out", str(path), *options.split()])
    assert result.exit_code == 0, result.output
    sample = TankSample.read(path)
    again = simulate_tanks(
        Primaries("cosmic-rays", "5 TeV", max_impact="50 m"), 14, random_state=seed()
    )
    assert_array_equal(sample.hits["charge"], again.hits["charge"])
    assert len(set(sample.events["true_shower_primary_id"])) > 1
    fits.setval(path, "VERSION", value=2)
    with pytest.raises(ValueError, match="needs a newer gammapy_nn"):
        TankSample.read(path)
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="Cannot read .* as a tank sample"):
        TankSample.read(path)


def test_version_1_file():
    sample = TankSample.read(Path(__file__).parent / "data" / "tanks_v1.fits.gz")
    assert sample.events["true_energy"].tolist() == [4, 4]
    assert sample.events["n_hits"].sum() == len(sample.hits) > 100
