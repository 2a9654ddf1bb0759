"""What leaves the maker predicts the same counts in gammapy's stack as run by run."""

from functools import cache

import numpy as np
import pytest
from gammapy.datasets import Datasets, MapDataset
from gammapy.makers import MapDatasetMaker
from gammapy.maps import MapAxis, WcsGeom
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gammapy_nn import NNBackgroundMaker
from gammapy_nn.adapters.stacking import stack_safe, stacked
from tests.sky import TARGET, blob, wobble_events

TRUE = MapAxis.from_energy_bounds(0.1, 100, 18, unit="TeV", name="energy_true")


@cache
def _reduced(bounds, migra=False, width=1.2):
    axis = MapAxis.from_energy_bounds(*bounds, unit="TeV")
    geom = WcsGeom.create(skydir=TARGET, width=width, binsz=0.1, axes=[axis])
    steps = MapAxis.from_bounds(0.2, 5, 160, interp="log", name="migra") if migra else None
    empty = MapDataset.create(geom, TRUE, migra_axis=steps, binsz_irf=0.4)
    return MapDatasetMaker().run(empty, wobble_events()[0])


def two_runs(*arguments):
    return [_reduced(*arguments).copy(name=name) for name in ("high", "low")]


def predicted(datasets, east=0.0):
    datasets = Datasets([dataset.copy() for dataset in datasets])
    datasets.models = [blob(east=east, sigma=0.03)]
    return sum((d.npred_signal().data * d.mask_safe.data).sum((1, 2)) for d in datasets)


def through_the_maker(runs):
    return Datasets([NNBackgroundMaker([]).run(run.copy(name=run.name)) for run in runs])


@settings(max_examples=8)
@given(st.sampled_from([0.2, 0.3, 0.5, 0.7]), st.integers(4, 12), st.integers(1, 2))
@example(0.7, 4, 1)
@example(0.5, 12, 2)
def test_runs_with_different_safe_energies(low, n_bins, n_unsafe):
    runs = two_runs((low, 20, n_bins))
    runs[0].mask_safe.data[:n_unsafe] = runs[0].mask_safe.data[-1] = False
    ours, truth = through_the_maker(runs), predicted(runs)
    np.testing.assert_allclose(predicted(ours), truth, rtol=1e-6)
    for stack in (ours.stack_reduce(), stacked(runs, "stack"), stack_safe(runs)):
        np.testing.assert_allclose(predicted([stack]), truth, rtol=0.005)


def test_the_stack_of_written_runs(tmp_path):
    runs = two_runs((0.7, 20, 4))
    runs[0].mask_safe.data[0] = False
    through_the_maker(runs).write(tmp_path / "runs.yaml")
    stack = Datasets.read(tmp_path / "runs.yaml").stack_reduce()
    np.testing.assert_allclose(predicted([stack]), predicted(runs), rtol=0.005)


def test_a_dispersion_in_migration():
    """Its bins of 2% straddle the threshold, and so keep a little of the energies below."""
    runs = two_runs((0.7, 20, 4), True)
    runs[0].mask_safe.data[0] = False
    ours = through_the_maker(runs)
    np.testing.assert_allclose(predicted(ours), predicted(runs), rtol=1e-5)
    np.testing.assert_allclose(predicted([ours.stack_reduce()]), predicted(runs), rtol=0.04)


@pytest.mark.parametrize("east", [-0.8, 0.8])
def test_a_threshold_that_changes_over_the_field(east):
    runs = two_runs((0.7, 20, 4), False, 2.8)
    runs[0].mask_safe.data[0, :, :14] = False
    ours = through_the_maker(runs)
    np.testing.assert_allclose(predicted(ours, east), predicted(runs, east), rtol=1e-6)
    np.testing.assert_allclose(predicted([ours.stack_reduce()], east), predicted(runs, east), 0.01)


def test_the_callers_dispersion_is_not_changed_in_place():
    run = two_runs((0.7, 20, 4))[0]
    run.mask_safe.data[0], shared = False, run.edisp
    NNBackgroundMaker([]).run(run)
    assert shared.edisp_map.data[:, 0].any() and not run.edisp.edisp_map.data[:, 0].any()
