"""A result that failed a check is kept and says so; a run that failed is left out and says why."""

from pathlib import Path

import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner
from gammapy.data import DataStore
from gammapy.datasets import Datasets, MapDataset

from gammapy_nn import EnsembleSeparationEstimator, NNBackgroundMaker
from gammapy_nn.analysis import report
from gammapy_nn.analysis.chains import compare_chains
from gammapy_nn.scripts.main import cli
from tests.analysis.mock_store import TARGET, assert_same, settings
from tests.analysis.test_core import acceptance, reduced
from tests.analysis.test_pipeline import Page, command

SUSPECT = "suspect: <b>residuals</b> of 7 sigma"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report.Section, "add_plot", lambda *arguments: None)


@pytest.fixture
def statuses(monkeypatch):
    """By run id, what our maker is to say of it."""
    by_id, run = {}, NNBackgroundMaker.run

    def run_with_status(self, dataset, observation=None):
        dataset = run(self, dataset, observation)
        status = by_id.get(observation.obs_id, "ok")
        dataset.meta_table["NN_STATUS"] = [status]
        if not status.startswith(("ok", "suspect")):
            dataset.mask_safe.data[...] = False
        return dataset

    monkeypatch.setattr(NNBackgroundMaker, "run", run_with_status)
    return by_id


@pytest.fixture
def suspect_separation(monkeypatch):
    run = EnsembleSeparationEstimator.run

    def run_with_status(self, datasets):
        result = run(self, datasets)
        result.status = "suspect: a ridge is left"
        return result

    monkeypatch.setattr(EnsembleSeparationEstimator, "run", run_with_status)


def warnings_on_page():
    top = Path("out/report.html").read_text(encoding="utf-8").partition("<section")[0]
    return [line for line in top.splitlines() if 'class="warning"' in line]


def test_what_is_suspect_heads_the_report(store, learnt, statuses, suspect_separation):
    statuses |= {1: "too few counts", 2: SUSPECT}
    sections = {"separation": {"n_members": 1}, "compare": {"methods": ["nn"]}}
    config = settings(store, datasets=acceptance(learnt), **sections)
    for state in ("reduced", "kept from an earlier job"):
        result = command(config, "--overwrite", name="compare")
        assert result.exit_code == 0, result.output
        assert f"Run 2 (2/3): {state}, {SUSPECT}" in result.output
        assert "Warning: The background of 1 of the 2 runs in use failed a check" in result.output
        assert "Warning: The separation failed a check, and is suspect: a ridge" in result.output
        runs, separation, comparison = warnings_on_page()
        assert "Run 2 is suspect" in runs and "ridge" in separation and "method nn" in comparison
        assert SUSPECT in Page().text and "b" not in Page().tags
        table = Table.read("out/runs.ecsv")
        assert list(table["used"]) == [False, True, True]
        assert table["notes"][0].startswith("NNBackgroundMaker failed: too few counts.")
        assert Datasets.read("out/datasets.yaml")[0].counts.data.sum() == table["counts"].sum()
        assert "1 of 3 runs suspect. Run 2" in Table.read("out/comparison.ecsv")["note"][0]


def test_a_sound_job_has_no_warning(store, learnt, statuses):
    result = command(settings(store, "1d", datasets=acceptance(learnt)))
    assert result.exit_code == 0 and not warnings_on_page()


def test_separate_prints_the_status(learnt, suspect_separation):
    learnt.datasets[0].write("stack.fits")
    result = CliRunner().invoke(
        cli, ["separate", "stack.fits", "-o", "result.fits", "--n-members", "1"]
    )
    assert result.exit_code == 0 and "suspect: a ridge is left" in result.output


def test_chains_name_their_suspect_runs(store, statuses):
    statuses[1] = SUSPECT
    runs = DataStore.from_dir(store).get_observations([1])
    comparison = compare_chains({"a": runs}, TARGET, energy_range=[1, 4] * u.TeV)
    assert comparison.warnings == [f"In the chain 'a', our background of run 1 is {SUSPECT}."]
    assert SUSPECT in str(comparison)


def test_notes_give_the_cause_for_stock_methods(own_store):
    for name, thresholds in (("run1", (50.0, 100.0)), ("run2", (0, 100.0))):
        with fits.open(own_store / f"{name}.fits", mode="update") as hdus:
            hdus["EFFECTIVE AREA"].header.update(LO_THRES=thresholds[0], HI_THRES=thresholds[1])
    config = settings(own_store, method="fov_background")
    notes = reduced(config).runs["notes"]
    assert notes[0] == "The safe mask leaves no bin."
    assert notes[1] == "Its effective area defines no lower safe energy threshold."
    config["observations"]["obs_ids"] = [3]
    config["datasets"]["background"]["parameters"] = {"min_counts": 10**9}
    with pytest.raises(ValueError, match="Run 3: FoVBackgroundMaker failed: too few counts"):
        reduced(config)


@pytest.mark.parametrize("kind", ["3d", "1d"])
def test_a_failed_run_is_listed_if_gammapy_skips_it(store, learnt, statuses, monkeypatch, kind):
    """After 2.1, gammapy's stack passes over a dataset that has no safe bin."""
    statuses[1] = "too few counts"
    config = settings(store, kind, datasets=acceptance(learnt))
    expected, stack = reduced(config), MapDataset.stack

    def skipping(self, other, **options):
        if other.mask_safe is None or other.mask_safe.data.any():
            stack(self, other, **options)

    monkeypatch.setattr(MapDataset, "stack", skipping)
    analysis = reduced(config)
    assert list(analysis.runs["NN_STATUS"]) == ["too few counts", "ok", "ok"]
    assert_same(analysis.datasets, expected.datasets)
