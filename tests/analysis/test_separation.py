"""What the separation is given when the datasets are stacked."""

import numpy as np
import pytest
from astropy import units as u
from gammapy.datasets import Datasets, MapDataset

from gammapy_nn import EnsembleSeparationEstimator
from gammapy_nn.analysis import NNAnalysis, separation
from tests.analysis.mock_store import TARGET, assert_same, settings, source
from tests.analysis.test_core import reduced

CUTOUTS = {"geom": {"selection": {"offset_max": "1 deg"}}}


@pytest.fixture
def given(monkeypatch):
    """`get_separation` returns the estimator's input."""
    monkeypatch.setattr(EnsembleSeparationEstimator, "run", lambda self, datasets: datasets)


def stock(store, stack=True, method="fov_background", **sections):
    return settings(store, "3d", method, stack, **({"datasets": CUTOUTS} | sections))


def test_stacking_does_not_change_the_result_even_from_the_cache(store, learnt):
    results = []
    for stack, general in ((False, {}), (True, {"cache_dir": learnt.config.general.cache_dir})):
        config = settings(store, stack=stack, general=general, separation={"n_members": 2})
        analysis = reduced(config)
        results.append(analysis.get_separation())
    assert analysis.datasets.names == ["stacked"] and all(analysis.runs["resumed"])
    assert list(results[1].runs["name"]) == ["1", "2", "3"]
    assert results[1].counts.data.sum() == analysis.datasets[0].counts.data.sum()
    assert results[1].source_counts == pytest.approx(results[0].source_counts, rel=1e-3)


@pytest.mark.parametrize("sections, n_reductions", [({"separation": {}}, 1), ({}, 2)])
def test_runs_are_held_only_for_a_configured_separation(store, given, sections, n_reductions):
    lines = []
    analysis = NNAnalysis(stock(store, **sections), lines.append)
    analysis.get_observations()
    analysis.get_datasets()
    assert_same(analysis.get_separation(), reduced(stock(store, False)).datasets)
    assert len(lines) == 3 * n_reductions


def test_the_stacks_masks_and_models_hold_for_its_runs(store, given):
    analysis = reduced(stock(store, separation={}))
    stack = analysis.datasets[0]
    stack.mask_fit = stack.counts.geom.energy_mask(3 * u.TeV)
    stack.mask_fit.data = stack.mask_fit.data.copy()
    stack.mask_fit.data[:, :9] = stack.mask_fit.data[..., :12] = False
    analysis.set_models(source())
    analysis.models["source"].datasets_names = ["stacked"]
    runs = analysis.get_separation()
    assert runs[0].counts.geom != runs[1].counts.geom
    fitted = sum(run.counts.data[run.mask.data].sum() for run in runs)
    assert fitted == stack.counts.data[stack.mask.data].sum()
    signal = sum(run.npred_signal().data[run.mask.data].sum() for run in runs)
    assert signal == pytest.approx(stack.npred_signal().data[stack.mask.data].sum(), rel=0.05)
    stack.mask_fit, stack.models = None, None
    runs = analysis.get_separation()
    assert sum(run.counts.data[run.mask.data].sum() for run in runs) == stack.counts.data.sum()
    assert "source" not in runs.models.names


def test_runs_of_a_ring_are_given_as_they_were_stacked(store, given):
    ring = CUTOUTS | {"background": {"parameters": {"r_in": "0.5 deg", "width": "0.3 deg"}}}
    analysis = reduced(stock(store, method="ring", datasets=ring, separation={}))
    runs = analysis.get_separation()
    assert [type(run) for run in runs] == [MapDataset] * 3
    background = sum(np.nansum(run.background.data[run.mask.data]) for run in runs)
    assert background == pytest.approx(analysis.datasets[0].background.data.sum(), rel=1e-4)


@pytest.mark.parametrize("change", ["cutout", "energies", "counts"])
def test_a_stack_that_was_changed_is_separated_itself(store, given, caplog, change):
    analysis = reduced(stock(store, separation={}))
    stack = analysis.datasets[0]
    if change == "cutout":
        stack = stack.cutout(TARGET, 1 * u.deg, name="stacked")
    elif change == "energies":
        stack = stack.slice_by_energy(3 * u.TeV, name="stacked")
    else:
        stack.fake(random_state=0)
    analysis.datasets = Datasets([stack])
    assert analysis.get_separation()[0] is stack
    assert "not the sum of the selected runs" in caplog.text


def test_too_many_bins_leave_the_stack(store, given, caplog, monkeypatch):
    monkeypatch.setattr(separation, "MAX_BINS", 3 * 4 * 20 * 20 - 1)
    assert reduced(stock(store, separation={})).get_separation().names == ["stacked"]
    assert "too many bins" in caplog.text


def test_the_papers_recipe_takes_the_stack(store, given):
    analysis = reduced(stock(store, separation={"recipe": "paper"}))
    assert analysis.get_separation().names == ["stacked"]
