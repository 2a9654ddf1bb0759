"""``gammapy-nn train`` and ``apply`` with networks on images."""

import json

import numpy as np
import pytest
import yaml
from astropy.table import Table
from click.testing import CliRunner
from ctapipe.io import TableLoader
from numpy.testing import assert_allclose

from gammapy_nn.reco import read_events, train_from_config
from gammapy_nn.reco.images import ImageReconstructor
from gammapy_nn.reco.metrics.direction import theta
from gammapy_nn.scripts.main import cli
from gammapy_nn.simulation.showers import Primaries, simulate_telescopes
from tests.reco.reports import assert_declared
from tests.seeds import seed

TINY = {"task": "images", "output": "model.safetensors", "max_epochs": 1, "dense": [16]}


def run(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def train(folder, **keys):
    (folder / "train.yaml").write_text(yaml.safe_dump(TINY | {"random_state": seed()} | keys))
    return run("train", folder / "train.yaml")


@pytest.fixture(scope="module")
def model_file(network, tmp_path_factory):
    network.write(path := tmp_path_factory.mktemp("model") / "network.safetensors")
    return path


def test_train_writes_a_model_and_its_report(tmp_path, gamma_file, proton_file):
    result = train(tmp_path, gammas=str(gamma_file), hadrons=str(proton_file), report="report")
    assert result.exit_code == 0, result.output
    summary = json.loads((tmp_path / "report" / "summary.json").read_text())
    assert {"loss.png", "evaluation.png", "energy.png", "rejection.ecsv"} <= set(summary["files"])
    assert summary["auc (Hillas BDT)"] > 0.85  # 0.99 ± 0.015, with a long tail: few showers test
    model = ImageReconstructor.read(tmp_path / "model.safetensors")
    assert model.outputs == ("class", "direction", "core", "energy")


def test_train_compares_the_simulation_with_data(tmp_path, gamma_file, proton_file):
    noisy = Primaries("proton", "600 GeV", "6 TeV", zenith="12 deg", max_impact="200 m", reuse=4)
    simulate_telescopes(
        tmp_path / "data.h5", noisy, 80, obs_id=13, dead_fraction=0.15, random_state=seed()
    )
    samples = {"gammas": str(gamma_file), "hadrons": str(proton_file), "data": "data.h5"}
    result = train(tmp_path, **samples, report="report")
    assert result.exit_code == 0, result.output
    assert Table.read(tmp_path / "report" / "mismatch.ecsv")["quantity"][0] == "dead_share"
    summary = json.loads((tmp_path / "report" / "summary.json").read_text())
    assert_declared(tmp_path, summary["files"])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"checkpoint": "gammas.h5"}, "is an input"),
        ({"checkpoint": "train.yaml"}, "is an input"),
        ({"checkpoint": "notes.txt"}, "not a gammapy_nn checkpoint"),
        ({"checkpoint": "other/../model.safetensors"}, "(named twice|must be different)"),
        ({"checkpoint": "report/loss.png", "report": "report"}, "named twice"),
        ({"checkpoint": "report", "report": "report"}, "named twice"),
        ({"scratch": "model.safetensors"}, "scratch is a folder"),
    ],
)
def test_a_checkpoint_replaces_no_other_file(tmp_path, keys, cause):
    """The gammas cannot be read, so each refusal comes before any work."""
    for name in ("gammas.h5", "notes.txt"):
        (tmp_path / name).write_text(name)
    (tmp_path / "train.yaml").write_text(yaml.safe_dump(TINY | {"gammas": "gammas.h5"} | keys))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=cause):
        train_from_config(tmp_path / "train.yaml", overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_apply_writes_dl2_that_ctapipe_reads(tmp_path, model_file, network, gamma_file, gammas):
    result = run("apply", gamma_file, "-m", model_file, "-o", tmp_path / "dl2.h5")
    assert result.exit_code == 0, result.output
    with TableLoader(tmp_path / "dl2.h5") as loader:
        dl2, expected = loader.read_subarray_events(), network.predict(gammas)
    names = {"NNClassifier_prediction": "gh_score", "NNEnergy_energy": "reco_energy"}
    names |= {"NNGeometry_alt": "reco_alt", "NNGeometry_is_valid": "direction_is_valid"}
    for theirs, ours in names.items():
        assert_allclose(dl2[theirs], expected[ours], rtol=2e-4, atol=1e-6)


def test_corsika_showers_come_back_in_place(tmp_path, model_file, events_data, caplog):
    path = events_data / "simtel" / "gamma_HESS_example.simhess.gz"
    result = run("apply", path, "-m", model_file, "-o", tmp_path / "dl2.h5")
    assert result.exit_code == 0, result.output
    events = read_events(tmp_path / "dl2.h5")
    assert events["direction_is_valid"].tolist() == 10 * [True]
    # They are 0.6 to 1.5 deg off axis, seen by ten telescopes in a row.
    assert np.median(theta(events)) < 0.25  # 0.10 ± 0.03 over seeds
    assert 0.7 < np.median(events["reco_energy"] / events["true_energy"]) < 2.3  # 1.35 ± 0.18
    assert "Do not trust the results: the number of images" in caplog.text


def test_miscalibrated_file_keeps_its_rows_as_invalid(tmp_path, model_file, events_data, caplog):
    path = events_data / "simtel" / "gamma_HESS_example.derived.dl1.h5"
    assert run("apply", path, "-m", model_file, "-o", tmp_path / "dl2.h5").exit_code == 0
    assert read_events(tmp_path / "dl2.h5")["gh_is_valid"].tolist() == 10 * [False]
    assert "93 of 93 images are left out" in caplog.text


def test_cta_event_needs_a_model_of_its_own_cameras(tmp_path, model_file, events_data):
    path = events_data / "simtel" / "gamma_prod6_tel_event_header_v4.simtel.zst"
    result = run("apply", path, "-m", model_file, "-o", tmp_path / "dl2.h5")
    assert result.exit_code == 1 and "not trained for the camera" in result.output
    assert not (tmp_path / "dl2.h5").exists()
    selection = {"min_telescopes": 1, "min_size": 0, "max_offset": "5 deg"}
    result = train(tmp_path, gammas=str(path), validation_fraction=0, selection=selection)
    assert result.exit_code == 0, result.output
    run("apply", path, "-m", tmp_path / "model.safetensors", "-o", tmp_path / "dl2.h5")
    assert read_events(tmp_path / "dl2.h5")["direction_is_valid"].tolist() == [True]


def test_bad_input_is_named(tmp_path, model_file, array_file, gamma_file):
    result = run("apply", array_file, "-m", model_file, "-o", tmp_path / "dl2.h5")
    assert result.exit_code == 1 and f"{array_file}: it holds no camera images" in result.output
    for keys, message in [
        ({"n_folds": 3}, "set test_fraction"),
        ({"data": "real.h5", "report": "report"}, "add the key 'hadrons'"),
        ({"device": "cuda:99"}, "'cuda:99' is not available"),
        ({"network": "crnn", "loss": "l2"}, "loss does not apply"),
    ]:
        result = train(tmp_path, gammas=str(gamma_file), **keys)
        assert result.exit_code == 1 and message in result.output
