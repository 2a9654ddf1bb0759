import json

import numpy as np
import pytest
from astropy.table import Table, vstack
from click.testing import CliRunner

from gammapy_nn.reco import DispReconstructor, read_model, train_from_config
from gammapy_nn.scripts.main import cli
from gammapy_nn.utils.job import Job
from tests.reco.reports import assert_declared
from tests.seeds import generator, seed

CONFIG = f"""\
task: Energy
gammas:
  files: gammas.csv
  columns: {{true_energy: E}}
  units: {{true_energy: GeV, impact: m, zenith: deg}}
features: [size, impact]
n_trees: 10
output: models/energy.safetensors
random_state: {seed()}
"""


@pytest.fixture
def train(toy_gammas, tmp_path):
    """A function that runs the command, from another folder than the configuration's."""
    gammas = toy_gammas(600)
    gammas["E"] = gammas["true_energy"].to("GeV")
    gammas["E", "size", "impact", "zenith"].write(tmp_path / "gammas.csv")

    def train(text, *options):
        (tmp_path / "train.yaml").write_text(text)
        return CliRunner().invoke(cli, ["train", str(tmp_path / "train.yaml"), *options])

    return train


def test_train_and_overwrite(train, toy_gammas, tmp_path):
    assert "n_events: 600" in train(CONFIG).output
    path, events = tmp_path / "models" / "energy.safetensors", toy_gammas(200, seed=1)
    ratio = read_model(path).predict(events)["reco_energy"] / events["true_energy"]
    assert 0.91 < np.nanmedian(ratio) < 1.11  # 1.01 ± 0.022 over seeds
    lut = CONFIG.replace("n_trees: 10", "method: LUT")
    assert "--overwrite" in train(lut).output
    assert train(lut, "--overwrite").exit_code == 0
    assert type(read_model(path)).__name__ == "LUTEnergyEstimator"


def test_report_is_cross_validated(train, toy_gammas, tmp_path):
    """Sizes that say nothing about the energy must give a poor report."""
    gammas = toy_gammas(600, reuse=6)
    gammas["size"] = np.repeat(generator(7).uniform(1, 2, 100), 6)
    gammas.write(tmp_path / "gammas.fits")
    for name, parts in {"on": [1, 2], "off": [3]}.items():
        events = vstack([toy_gammas(600, part) for part in parts])
        events["size"] = generator(8).uniform(1, 2, len(events))
        events.write(tmp_path / f"{name}.fits")
    result = train(
        "task: energy\ngammas: gammas.fits\nfeatures: size\nn_trees: 5\noutput: model\nn_folds: 2\n"
        "report: report\nzenith_edges: [20, 35]\non_events: on.fits\noff_events: off.fits\n"
        f"spectral_index: 1.1\nthrown_index: 1\nrandom_state: {seed()}\n"
    )
    assert result.exit_code == 0, result.output
    summary = json.loads((tmp_path / "report" / "summary.json").read_text())
    assert (summary["version"], summary["n_valid"]) == (1, 600)
    assert summary["std"] > 20  # 150 ± 30; on the training events it is near 1
    assert_declared(tmp_path, summary["files"])
    for name in (
        "migration",
        "resolution",
        "purity",
        "spillover",
        "importances",
        "comparison_size",
    ):
        assert len(Table.read(tmp_path / "report" / f"{name}.ecsv")) > 0
        assert (tmp_path / "report" / f"{name}.png").stat().st_size > 5000
    selections = Table.read(tmp_path / "report" / "purity.ecsv")["selection"]
    assert set(selections) == {"all", "zenith 20 to 35 deg"}


@pytest.mark.parametrize("task", ["stereo", "energy\nmethod: lut"])
def test_reports_of_a_dl1_file(pair_file, tmp_path, no_drawing, task):
    text = f"task: {task}\ngammas: {pair_file}\noutput: model\nreport: report\nn_folds: 2\n"
    (tmp_path / "train.yaml").write_text(f"{text}random_state: {seed()}\n")
    result = train_from_config(tmp_path / "train.yaml")
    assert_declared(tmp_path, [f"{name}.ecsv" for name in result.tables])
    if isinstance(result.model, DispReconstructor):
        disp, classic = (result.summary[f"{k}_containment_68_deg"] for k in ("disp", "classic"))
        # Over seeds: 0.151 ± 0.009 and 0.34 ± 0.027.
        assert disp < 0.19 and 0.22 < classic < 0.47
    else:
        # The two telescopes are alike, so each bin's peak is zero within its error.
        table = result.tables["agreement"]
        table = table[table["n_events"] >= 20]
        assert len(table) >= 4
        pulls = table["peak"] / table["peak_err"]
        assert np.sqrt(np.mean(pulls**2)) < 2.3  # 1.06 ± 0.2 over seeds
        assert abs(np.average(table["peak"], weights=table["n_events"])) < 0.06  # ± 0.014


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("task: Energy\n", "", "needs the key 'task'"),
        ("Energy", "energie", "did you mean 'energy'"),
        ("n_trees", "ntrees", "did you mean 'n_trees'"),
        ("n_trees: 10", "n_trees: 1000000", "n_trees: Input should be less than or equal to 10000"),
        ("n_trees: 10", "n_trees: 10\nmethod: lut", "n_trees would have no effect"),
        ("gammas.csv", "[gammas.csv, ./gammas.csv]", "gammas.csv is given twice"),
        ("gammas.csv", "gamma.csv", "No such file"),
        ("true_energy: GeV,", "", "'true_energy' has no unit"),
        ("GeV", "Gev", "gammas.units.true_energy"),
        ("[size, impact]", "[size, width]", "no column 'width'"),
        ("models/energy.safetensors", "gammas.csv", "inputs are never changed"),
        ("models/energy.safetensors", "train.yaml", "inputs are never changed"),
        ("models/energy.safetensors", "out/summary.json\nreport: out", "named twice"),
        ("models/energy.safetensors", "out/purity.ecsv\nreport: out", "named twice"),
        ("models/energy.safetensors", "out\nreport: out/report", "named twice"),
        ("n_trees: 10", "report: gammas.csv", "The report goes into a folder"),
        ("n_trees: 10", "on_events: gammas.csv", "give both or neither"),
    ],
)
def test_refusals_name_the_cause(train, tmp_path, old, new, cause):
    result = train(CONFIG.replace(old, new), "--overwrite")
    assert result.exit_code == 1
    assert cause in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gammas.csv", "train.yaml"]


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


def test_a_report_replaces_no_input(train, toy_gammas, tmp_path, monkeypatch):
    monkeypatch.setattr("gammapy_nn.reco.energy.task.train", lambda _: pytest.fail("trained"))
    toy_gammas(50).write(tmp_path / "resolution.ecsv")
    result = train("task: energy\ngammas: resolution.ecsv\noutput: model\nreport: .", "--overwrite")
    assert "resolution.ecsv is an input" in result.output


def test_a_later_report_removes_only_the_files_of_the_earlier_one(train, tmp_path, no_drawing):
    config, folder = f"{CONFIG}report: models\nn_folds: 2\n", tmp_path / "models"
    assert train(config).exit_code == 0
    assert (folder / "importances.ecsv").exists()
    (folder / "comparison_size.ecsv").write_text("mine")
    lut = config.replace("n_trees: 10", "method: lut").replace("energy.safe", "lut.safe")
    assert "--overwrite" in train(lut).output
    assert train(lut, "--overwrite").exit_code == 0
    assert not (folder / "importances.ecsv").exists()
    assert (folder / "comparison_size.ecsv").read_text() == "mine"
    assert len(list(folder.glob("*.safetensors"))) == 2


def test_a_busy_report_folder_is_refused(train, tmp_path):
    with Job(tmp_path / "report", [], [], overwrite=False):
        assert "Another job is writing" in train(f"{CONFIG}report: report").output
    assert not (tmp_path / "models").exists()
