"""``gammapy-nn train`` and ``apply`` for classifiers."""

import json

import numpy as np
import pytest
import yaml
from astropy.table import Table
from click.testing import CliRunner
from ctapipe.io import TableLoader
from numpy.testing import assert_allclose

from gammapy_nn.reco import GammaHadronClassifier, read_events
from gammapy_nn.scripts.main import cli
from tests.reco.classifier.toy import FEATURES, QUICK, both
from tests.reco.reports import assert_declared
from tests.seeds import seed


def run(*arguments):
    return CliRunner().invoke(cli, [str(argument) for argument in arguments])


def train(folder, **keys):
    config = {"task": "classifier", "gammas": "gammas.fits", "hadrons": "hadrons.ecsv"}
    config["random_state"] = seed()
    config |= {"output": "model.safetensors", "method": "bdt", "settings": QUICK["bdt"], **keys}
    (folder / "train.yaml").write_text(yaml.safe_dump(config))
    return run("train", folder / "train.yaml")


@pytest.fixture
def folder(tmp_path):
    for table, name in zip(both(1500), ("gammas.fits", "hadrons.ecsv"), strict=True):
        table["azimuth"] = 180.0 * (name == "gammas.fits")
        table.write(tmp_path / name)
    return tmp_path


def test_report_compares_with_standard_cuts(folder):
    result = train(
        folder,
        report="report",
        n_folds=2,
        binning={"zenith": ["10 deg", "20 deg", "30 deg"]},
        baseline="CUTS",
        baseline_features=["width"],
    )
    assert result.exit_code == 0, result.output
    assert "give_label_away: ['azimuth']" in result.output
    summary = json.loads((folder / "report" / "summary.json").read_text())
    # Over seeds: 0.895 ± 0.006, and a gain of 0.93 ± 0.11.
    assert 0.868 < summary["auc"] < 0.922
    assert 0.4 < summary["mean_q_gain"] < 1.5
    assert all((folder / "report" / name).stat().st_size for name in summary["files"])
    assert "significance" not in summary  # no scale turns the weights into counts
    assert_declared(folder, summary["files"])
    ours, cuts = (Table.read(folder / "report" / f"{x}.ecsv") for x in ("evaluation", "baseline"))
    assert len(ours) == 2
    assert np.all(
        ours["gamma_efficiency"] - cuts["gamma_efficiency"] > -4 * ours["gamma_efficiency_err"]
    )


def test_a_scale_gives_the_significance(folder):
    assert train(folder, report="report", n_folds=2, gamma_scale=0.01).exit_code == 0
    summary = json.loads((folder / "report" / "summary.json").read_text())
    (row,) = Table.read(folder / "report" / "significance.ecsv")
    assert summary["significance"] == pytest.approx(row["significance"])
    assert_declared(folder, summary["files"])


def test_apply_in_chunks_is_predict(folder):
    assert train(folder, features=FEATURES).exit_code == 0
    model, out = folder / "model.safetensors", folder / "scored.fits"
    result = run("apply", folder / "gammas.fits", "-m", model, "-o", out, "--chunk-size", 700)
    assert "gh_is_valid: 1500" in result.output
    expected = GammaHadronClassifier.read(model).predict(both(1500)[0])
    assert_allclose(Table.read(out)["gh_score"], expected["gh_score"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"hadrons": "gammas.fits"}, "given twice"),
        ({"method": "forest"}, "Unknown method 'forest'"),
        ({"baseline": "cuts"}, "add the key 'report'"),
        ({"binning": {"zenith": [0, 30]}}, "unit of an angle"),
        ({"binning": {"size": "pass5"}}, "bin edges of 'size'"),
        ({"features": ["widht"]}, "did you mean 'width'"),
    ],
)
def test_bad_configurations(folder, keys, message):
    result = train(folder, **keys)
    assert result.exit_code == 1
    assert message in result.output
    assert not (folder / "model.safetensors").exists()


def test_dl2_holds_gammaness_that_ctapipe_reads(tmp_path, array_file, proton_file):
    result = train(tmp_path, gammas=str(array_file), hadrons=str(proton_file), features="hillas")
    assert result.exit_code == 0, result.output
    model, out = tmp_path / "model.safetensors", tmp_path / "dl2.h5"
    assert run("apply", array_file, "-m", model, "-o", out).exit_code == 0
    with TableLoader(out, dl2=True, simulated=True) as loader:
        events = loader.read_subarray_events()
    assert np.all(events["true_shower_primary_id"] == 0)
    assert np.nanmedian(events["NNClassifier_prediction"]) > 0.87  # 0.910 ± 0.006 over seeds
    expected = GammaHadronClassifier.read(model).predict(read_events(array_file))
    assert_allclose(events["NNClassifier_prediction"], expected["gh_score"])
