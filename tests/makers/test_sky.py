"""The sky that the maker fits with the acceptance, and the counts that it must not look at."""

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import vstack
from gammapy.data import EventList
from gammapy.datasets import Datasets
from gammapy.makers import SafeMaskMaker
from gammapy.maps import WcsGeom

from gammapy_nn import EnsembleSeparationEstimator, NNBackgroundMaker
from gammapy_nn.makers.field_of_view import Events
from gammapy_nn.simulation import mock_datasets, simulate_observations
from tests.hess import CRAB, counts_and_template, runs_of
from tests.makers.test_drop_in import true_background
from tests.makers.test_fit import with_events
from tests.seeds import generator, seed
from tests.sky import AXIS, GEOM, TARGET, blob, circle, total

SAFE = SafeMaskMaker(["offset-max"], offset_max="2.2 deg")


def stacked(maker, runs, geom=GEOM):
    made = [maker.run(counts_and_template(geom, run, SAFE), run) for run in runs]
    return Datasets(made).stack_reduce()


@pytest.mark.parametrize("use_irf", [True, False])
def test_a_wide_source_comes_back_whole_and_the_estimator_agrees(use_irf, tmp_path):
    runs = simulate_observations(blob(1e-10, sigma=0.6), TARGET, n_runs=8, random_state=seed())
    on = GEOM.region_mask([circle(0.9)])
    NNBackgroundMaker(use_irf=use_irf).fit(runs).write(tmp_path / "maker.fits")
    stack = stacked(NNBackgroundMaker.read(tmp_path / "maker.fits"), runs)
    added = total(stack.counts, on) - sum(total(true_background(run), on) for run in runs)
    assert total(stack.excess, on) == pytest.approx(added, rel=0.3)
    assert not np.any(stack.meta_table["NN_EXCLUDED"]) and np.all(
        stack.meta_table["NN_FOUND"] > 0.2
    )
    datasets = [counts_and_template(GEOM, run, SAFE) for run in runs]
    result = EnsembleSeparationEstimator(background="auto" if use_irf else "smooth").run(datasets)
    assert total(result.source, on) == pytest.approx(total(stack.excess, on), abs=0.3 * added)


def test_off_runs_pin_emission_that_fills_the_field(gammapy_data):
    """Uniform emission with the effective area's shape, and as many events as the background."""
    off, rng, lit = list(runs_of("Off data")), generator(), []
    pointings = SkyCoord([run.pointing.fixed_icrs for run in off])
    near = max((pointings.separation(one).deg < 2 for one in pointings), key=np.sum)
    on = [run for run, close in zip(off, near, strict=True) if close]
    for run in on:
        events, pointing = run.events, run.pointing.fixed_icrs
        offsets = np.linspace(0, 3, 100) * u.deg
        energy = np.maximum(events.energy, np.median(events.energy))[:, None]
        area = (run.aeff.evaluate(energy_true=energy, offset=offsets) * offsets).value.cumsum(1)
        offset = offsets[(area < rng.uniform(size=(len(area), 1)) * area[:, -1:]).sum(1)]
        extra = events.table.copy()
        place = pointing.directional_offset_by(rng.uniform(0, 360, len(extra)) * u.deg, offset)
        extra["RA"], extra["DEC"] = place.ra.deg * u.deg, place.dec.deg * u.deg
        table = vstack([events.table, extra], metadata_conflicts="silent")
        lit.append(run.copy(in_memory=True, events=EventList(table, events.meta)))
    axes = [AXIS.slice(slice(1, None))]
    geom = WcsGeom.create(skydir=on[0].pointing.fixed_icrs, width=4, binsz=0.1, axes=axes)
    truth = total(stacked(NNBackgroundMaker([]), on, geom).counts)
    others = [run for run in off if run not in on][::2]
    alone, pinned = (stacked(NNBackgroundMaker().fit(r), lit, geom) for r in (lit, lit + others))
    # Runs scatter by 10% in level, and so does a field.
    assert 0.65 * truth < total(pinned.background) < 1.45 * truth < total(alone.background)


@pytest.mark.parametrize("use_irf", [True, False])
def test_excluded_events_change_nothing(runs, use_irf):
    mask = circle(0.6)
    blinded = [with_events(r, r.events.radec.separation(TARGET).deg > 0.55) for r in runs[:2]]
    one, two = (
        stacked(NNBackgroundMaker(mask, use_irf).fit(data), data) for data in (runs[:2], blinded)
    )
    np.testing.assert_allclose(one.background.data, two.background.data, rtol=1e-6)
    assert set(two.meta_table["NN_STATUS"][0]) == {"ok"}


def test_a_camera_centre_that_no_run_shows_stays_near_the_template_with_a_wide_error(runs):
    maker, run = NNBackgroundMaker(circle(1.4)).fit(runs), runs[0]
    dataset = maker.run(counts_and_template(GEOM, run, SAFE), run)
    centre = GEOM.region_mask([circle(0.5, run.pointing.fixed_icrs)])
    truth, ours = total(true_background(run), centre), total(dataset.background, centre)
    error = total(maker.background_error(dataset, run), centre)
    assert 0.05 * ours < error < 0.3 * ours and abs(ours - truth) < 3 * np.hypot(error, truth**0.5)


@pytest.mark.parametrize("size", [0.8, 1.5])
def test_a_mask_leaves_the_fields_radius_alone(gammapy_data, size):
    """The radius sets how far out events count in full, and templates go wrong beyond it."""
    for run in runs_of("Off data")[:3]:
        mask = circle(size, run.pointing.fixed_icrs.directional_offset_by(0, 0.7 * u.deg))
        assert Events.of(run, mask).radius == pytest.approx(Events.of(run).radius, rel=0.08)


@pytest.mark.parametrize("crab", [30, 1000])
def test_a_burst_in_one_run_stays_out_of_its_background(crab):
    mock = mock_datasets(blob(crab * 4e-11, 2.5, sigma=0.02), GEOM, n_runs=1)
    dataset, on = NNBackgroundMaker().run(mock.sample(seed())[0]), GEOM.region_mask([circle(0.2)])
    assert total(dataset.background, on) == pytest.approx(total(mock.truth[0].background, on), 0.2)


def test_a_flare_in_one_run_leaves_the_others_alone(runs):
    source = np.flatnonzero(runs[0].events.table["MC_ID"] > 0)
    rows = np.append(np.arange(len(runs[0].events.table)), np.tile(source, 100))
    flaring = [with_events(runs[0], rows), *runs[1:]]
    maker, on = NNBackgroundMaker().fit(flaring), GEOM.region_mask([circle(0.6)])
    for run, quiet in zip(flaring, runs, strict=True):
        ours = total(maker.run(counts_and_template(GEOM, run, SAFE), run).background, on)
        truth = total(true_background(quiet), on)
        assert abs(ours - truth) < 4.5 * truth**0.5


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("mask", [None, circle(0.6, CRAB.position)], ids=["no mask", "mask"])
def test_a_small_map_has_the_background_of_a_large_one(gammapy_data, fitted, mask):
    maker, totals = NNBackgroundMaker(mask), []
    maker = maker.fit(CRAB.runs) if fitted else maker
    for width in (1, 4):
        geom = WcsGeom.create(
            skydir=CRAB.position, width=width, binsz=0.1, axes=[AXIS.slice(slice(2, None))]
        )
        stack = stacked(maker, CRAB.runs, geom)
        assert set(stack.meta_table["NN_STATUS"][0]) == {"ok"}
        totals.append(total(stack.background, geom.region_mask([circle(0.4, CRAB.position)])))
    assert totals[0] == pytest.approx(totals[1], rel=0.04)


def test_a_dead_patch_and_a_hot_cell_leave_the_background_as_it_was(gammapy_data):
    run, maker = CRAB.runs[0], NNBackgroundMaker()
    on = CRAB.geom.region_mask([circle(0.3, CRAB.position)])
    plain, dead, hot = (CRAB.datasets[0].copy() for _ in range(3))
    dead.counts.data[:, 12:40, 22:50] = 0
    hot.background.data[4:, 60:64, 30:34] *= 1e5
    plain, dead, hot = (maker.run(dataset, run) for dataset in (plain, dead, hot))
    assert dead.meta_table["NN_STATUS"][0].startswith("suspect: a dead or blinded area")
    assert dead.mask_safe == plain.mask_safe and hot.meta_table["NN_STATUS"][0] == "ok"
    assert total(dead.background, on) == pytest.approx(total(plain.background, on), rel=0.08)
    safe = plain.mask_safe.data[4:]
    ours, usual = (dataset.background.data[4:][safe].sum() for dataset in (hot, plain))
    assert ours == pytest.approx(usual, rel=0.03)
