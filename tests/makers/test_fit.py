"""Learning over runs, the response that comes of it, and the maker's file."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from gammapy.data import EventList, Observation
from gammapy.datasets import MapDataset
from gammapy.irf import Background3D
from gammapy.makers import MapDatasetMaker
from gammapy.maps import MapAxis, WcsGeom
from regions import EllipseSkyRegion, PolygonSkyRegion

from gammapy_nn import NNBackgroundMaker
from gammapy_nn.makers import training
from gammapy_nn.simulation import mock_irfs
from tests.seeds import generator
from tests.sky import AXIS, GEOM, TARGET, circle, total


def with_events(observation, rows):
    events = observation.events
    return observation.copy(in_memory=True, events=EventList(events.table[rows], events.meta))


def planned(observation, **irfs):
    return Observation.create(
        observation.pointing, observation.observatory_earth_location, 99, 30 * u.min, irfs=irfs
    )


def test_source_is_found_and_little_else(fitted, outright):
    for (mask,) in (fitted.found_sources, outright.found_sources):
        distance = mask.geom.separation(TARGET).deg
        assert not mask.data[distance < 0.3].any() and mask.data[distance > 0.9].all()


@pytest.mark.parametrize("name", ["fitted", "outright"])
def test_learned_rate_is_the_true_one(request, runs, name):
    """With no events to adapt to. The delivered template is 7% too wide."""
    observation = planned(runs[0], bkg=mock_irfs()["bkg"])
    irf = request.getfixturevalue(name).make_background_irf(observation)
    geom = WcsGeom.create(skydir=runs[0].pointing.fixed_icrs, width=3, binsz=0.2, axes=[AXIS])
    ours, truth = (
        MapDatasetMaker(background_oversampling=3).make_background(geom, planned(runs[0], bkg=bkg))
        for bkg in (irf, mock_irfs(1.4)["bkg"])
    )
    # Four runs give the level to 8%, since each has its own. The template's shape is off by 5%.
    np.testing.assert_allclose(ours.data.sum((1, 2))[:4], truth.data.sum((1, 2))[:4], rtol=0.35)
    ratio = ours.data.sum(0) / truth.data.sum(0)
    assert ratio.std() < 0.036 * ratio.mean()


@pytest.mark.parametrize("frame", ["icrs", "galactic"])
def test_response_of_a_lopsided_run_projects_to_the_same_map(runs, frame, tmp_path):
    observation, rng = runs[0], generator(0)
    pointing = observation.pointing.fixed_icrs
    east, north = (x.deg for x in pointing.spherical_offsets_to(observation.events.radec))
    observation = with_events(
        observation, rng.uniform(size=len(east)) < 0.7 + 0.1 * east - 0.05 * north
    )
    maker = NNBackgroundMaker(circle(0.4)).fit([observation])
    maker.make_background_irf(observation).write(tmp_path / "bkg.fits")
    axis = MapAxis.from_energy_bounds(0.5, 5, 5, unit="TeV")
    geom = WcsGeom.create(
        skydir=pointing.transform_to(frame), frame=frame, width=(3.6, 2.4), binsz=0.1, axes=[axis]
    )
    empty = MapDataset.create(geom, binsz_irf=4)
    dataset = MapDatasetMaker(["counts", "background"]).run(empty, observation)
    ours = maker.run(dataset, observation).background.data.sum(0)
    theirs = MapDatasetMaker().make_background(
        geom, planned(observation, bkg=Background3D.read(tmp_path / "bkg.fits"))
    )
    ratio = theirs.data.sum(0) / ours
    assert np.abs(ours / ours[::-1, ::-1] - 1).max() > 0.2
    # The two fits' levels differ by 0.02 +- 0.02. A mirrored response would scatter by 0.2.
    assert abs(ratio.mean() - 1) < 0.1 and ratio.std() < 0.05


def test_a_selection_of_many_runs_gives_the_acceptance_of_all(runs, outright, reduced, monkeypatch):
    monkeypatch.setattr(training, "MAX_JOINT", 2)
    batched = NNBackgroundMaker(use_irf=False).fit(runs, n_jobs=2)
    one, two = (m.run(reduced(), runs[0]).background.data.sum(0) for m in (batched, outright))
    assert np.median(np.abs(one / two - 1)) < 0.02


def test_flare_does_not_shrink_the_field(runs):
    source = np.asarray(runs[0].events.table["MC_ID"] > 0)
    rows = np.append(np.tile(np.flatnonzero(source), 20), np.flatnonzero(~source)[::20])
    (mask,) = NNBackgroundMaker().fit([with_events(runs[0], rows)]).found_sources
    assert not mask.get_by_coord(TARGET) and mask.geom.width.min() > 4 * u.deg


def test_bad_runs_are_left_out_or_named(runs, caplog):
    maker = NNBackgroundMaker(circle(0.4)).fit([with_events(runs[0], slice(3)), runs[1]])
    assert maker.is_fitted and "run 1: it has only 3 events" in caplog.text
    for observations, message in (([], "1 to"), ([runs[0]] * 2, "twice"), ("runs", "not str")):
        with pytest.raises((TypeError, ValueError), match=message):
            NNBackgroundMaker().fit(observations)
    with pytest.raises(ValueError, match="outside the excluded"):
        NNBackgroundMaker(circle(9)).fit(runs[:1])


@pytest.mark.parametrize(
    "mask",
    [
        None,
        [],
        ~GEOM.to_image().region_mask([circle(0.5)]),
        circle(0.3, TARGET.galactic) | EllipseSkyRegion(TARGET, 1 * u.deg, 9 * u.arcmin, 1 * u.rad),
        [PolygonSkyRegion(TARGET.directional_offset_by([0, 2, 4] * u.rad, 0.9 * u.deg))],
    ],
    ids=["none", "empty", "map", "compound", "polygon"],
)
def test_file_and_pickle_keep_the_result(outright, reduced, runs, mask, tmp_path):
    maker = pickle.loads(pickle.dumps(outright))  # as on the way to a worker
    maker.exclusion_mask = mask
    maker.write(tmp_path / "maker.fits")
    copy = NNBackgroundMaker.read(tmp_path / "maker.fits")
    assert type(copy.exclusion_mask) is type(mask) and not copy.use_irf
    one, two = (m.run(reduced(), runs[0]).background.data for m in (maker, copy))
    np.testing.assert_array_equal(one, two)
    with pytest.raises(FileExistsError):
        maker.write(tmp_path / "maker.fits")


def test_format_version_1_still_predicts(runs):
    maker = NNBackgroundMaker.read(Path(__file__).parent / "data" / "maker_v1.fits.gz")
    irf = maker.make_background_irf(planned(runs[0]))
    rate = irf.evaluate(energy=1 * u.TeV, fov_lon=[0, 1.5] * u.deg, fov_lat=0.5 * u.deg)
    np.testing.assert_allclose(rate.value, [1.6229e-04, 1.0185e-04], rtol=1e-3)
    assert total(maker.found_sources[0]) < maker.found_sources[0].data.size
