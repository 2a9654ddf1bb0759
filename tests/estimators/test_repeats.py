"""The same events never count twice, and independent ones are never taken for the same."""

import numpy as np
import pytest
from astropy import units as u
from gammapy.data import EventList, Observations
from gammapy.datasets import Datasets, SpectrumDataset
from gammapy.makers import SpectrumDatasetMaker
from gammapy.maps import RegionGeom

from gammapy_nn import EnsembleSeparationEstimator, NNBackgroundMaker
from gammapy_nn.adapters.repeats import (
    check_distinct_datasets,
    check_distinct_events,
    check_distinct_runs,
)
from gammapy_nn.analysis import compare_backgrounds
from gammapy_nn.analysis.chains import compare_chains
from gammapy_nn.simulation import simulate_observations
from tests.seeds import generator, seed
from tests.sky import AXIS, GEOM, TARGET, circle, wobble_events, wobble_runs


def copied(run, **changes):
    return run.copy(in_memory=True, **changes)


def slices(run, *minutes):
    return list(Observations([run]).select_time([run.tstart + pair * u.min for pair in minutes]))


def reconstructed_anew(run):
    table = run.events.table.copy()
    table["ENERGY"] *= 1.05
    return copied(run, events=EventList(table, run.events.meta))


@pytest.mark.parametrize(
    "repeat",
    [
        lambda run: [run, run],
        lambda run: [run, copied(run, obs_id=77)],
        lambda run: [run, reconstructed_anew(run)],
        lambda run: slices(run, [0, 16], [14, 30]),
    ],
    ids=["twice", "under another id", "another reconstruction", "overlapping slices"],
)
def test_a_repeated_run_is_refused(repeat):
    runs = [wobble_events()[1], *repeat(wobble_events()[0])]
    for use in (
        lambda: NNBackgroundMaker().fit(runs),
        lambda: compare_backgrounds(runs, GEOM),
        lambda: compare_chains({"a": runs}, TARGET),
    ):
        with pytest.raises(ValueError, match="twice"):
            use()


def test_slices_of_a_run_are_distinct():
    check_distinct_runs(runs := slices(wobble_events()[0], [0, 15], [15, 30]))
    assert sum(len(run.events.table) for run in runs) == len(wobble_events()[0].events.table)


def test_runs_that_share_an_id_have_the_errors_of_distinct_runs(tmp_path):
    """Simulations often share their id, and their time too."""
    runs = [*wobble_events(), *simulate_observations([], TARGET, 1, random_state=seed(1))]
    empty = SpectrumDataset.create(RegionGeom.create(circle(0.3), axes=[AXIS]))
    dataset, alphas = SpectrumDatasetMaker(["counts"]).run(empty, runs[2]), []
    for ids in (range(5), 5 * [0]):
        own = [copied(run, obs_id=obs_id) for run, obs_id in zip(runs, ids, strict=True)]
        NNBackgroundMaker(circle(0.4)).fit(own).write(tmp_path / "maker.fits", overwrite=True)
        alphas.append(NNBackgroundMaker.read(tmp_path / "maker.fits").run(dataset, own[2]).alpha)
    np.testing.assert_allclose(alphas[0].data, alphas[1].data, rtol=1e-6)


@pytest.mark.parametrize(
    "repeat",
    [
        lambda runs: [runs[0], runs[1], runs[0].copy()],
        lambda runs: [runs[0], runs[0].cutout(TARGET, 1 * u.deg)],
        lambda runs: [runs[0], runs[0].resample_energy_axis(AXIS.downsample(2))],
        lambda runs: [runs.stack_reduce(), runs[2]],
        lambda runs: [Datasets(runs[:2]).stack_reduce(), Datasets(runs[1:]).stack_reduce()],
    ],
    ids=["copy", "cutout", "other bins", "stack and run", "two stacks"],
)
def test_repeated_datasets_are_refused(repeat):
    with pytest.raises(ValueError, match="hold the same run"):
        EnsembleSeparationEstimator().run(repeat(wobble_runs().sample(seed())))


def test_independent_datasets_are_accepted():
    one, two = (wobble_runs().sample(seed(i))[0] for i in range(2))
    low, high = one.copy(), one.copy()
    low.mask_fit, high.mask_fit = GEOM.energy_mask(None, 3 * u.TeV), GEOM.energy_mask(3 * u.TeV)
    ends = (TARGET.directional_offset_by(0 * u.deg, north * u.deg) for north in (-1, 1))
    for datasets in ([one, two], [low, high], [one.cutout(end, 1 * u.deg) for end in ends]):
        assert check_distinct_datasets(datasets) is None


@pytest.mark.filterwarnings("ignore:Cannot merge meta key")
def test_an_event_list_with_a_run_twice():
    lists = [run.events for run in wobble_events()]
    with pytest.raises(ValueError, match="holds a run twice"):
        EnsembleSeparationEstimator().run(EventList.from_stack([*lists, lists[1]]), GEOM)
    n = len(lists[0].table)
    resampled = EventList(lists[0].table[generator().integers(n, size=n)])
    assert check_distinct_events(resampled) is None
