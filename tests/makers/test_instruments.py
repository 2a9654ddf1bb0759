"""Public data of four instruments, against gammapy's own methods."""

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from gammapy.data import DataStore
from gammapy.datasets import MapDataset, SpectrumDataset
from gammapy.estimators import ExcessMapEstimator
from gammapy.irf import RadMax2D
from gammapy.makers import (
    FoVBackgroundMaker,
    MapDatasetMaker,
    ReflectedRegionsBackgroundMaker,
    SafeMaskMaker,
    SpectrumDatasetMaker,
    WobbleRegionsFinder,
)
from gammapy.maps import MapAxis, RegionGeom, WcsGeom
from regions import PointSkyRegion, RectangleSkyRegion

from gammapy_nn import NNBackgroundMaker
from gammapy_nn.makers.template import project_template
from tests import hess
from tests.sky import circle, total

CRAB = hess.CRAB.position


def residual_width(dataset, source, radius="0.15 deg"):
    significance = ExcessMapEstimator(radius).run(dataset).sqrt_ts
    away = significance.geom.to_image().separation(source).deg > 0.6
    return np.nanstd(significance.data[0][away])


def test_hess_template_is_projected_as_gammapy_does(gammapy_data):
    """The release's longitudes are reversed, and its templates are lopsided."""
    geom = WcsGeom.create(
        skydir=CRAB.galactic, frame="galactic", width=(3, 2), axes=hess.CRAB.geom.axes
    )
    stock = MapDatasetMaker(background_oversampling=2)
    theirs = stock.make_background(geom, run := hess.CRAB.runs[0])
    np.testing.assert_allclose(project_template(geom, run).data, theirs.data, 1e-4)


def test_response_attached_to_a_hess_run_is_not_mirrored(gammapy_data):
    observation, dataset = hess.store().obs(23523), hess.CRAB.datasets[0].copy()
    maker = NNBackgroundMaker(circle(0.3, CRAB))
    ours = maker.run(dataset, observation).background
    observation.bkg = maker.make_background_irf(observation)
    theirs = MapDatasetMaker(background_oversampling=3).make_background(ours.geom, observation)
    east, west = (
        [(m.data * dataset.mask_safe.data)[..., half].sum() for m in (ours, theirs)]
        for half in (slice(50), slice(50, None))
    )
    assert east[1] / west[1] == pytest.approx(east[0] / west[0], rel=0.03)
    assert east[1] + west[1] == pytest.approx(east[0] + west[0], rel=0.03)


def test_spectrum_where_no_reflected_region_fits(gammapy_data):
    """The reference is gammapy's field-of-view background in the same region and energies."""
    run, region = hess.store().obs(20136), circle(0.3, hess.MSH.position)
    mask = ~hess.MSH.geom.to_image().region_mask([circle(0.5, region.center)])
    safe = SafeMaskMaker(["aeff-default", "offset-max"], offset_max="2 deg")
    cube = hess.counts_and_template(hess.MSH.geom, run, safe)
    stock = FoVBackgroundMaker(exclusion_mask=mask).run(cube).npred_background()
    stock = total(stock, cube.mask_safe & hess.MSH.geom.region_mask([region]))
    empty = SpectrumDataset.create(RegionGeom.create(region, axes=hess.MSH.geom.axes))
    dataset = safe.run(SpectrumDatasetMaker(["counts", "exposure"]).run(empty, run), run)
    ours = NNBackgroundMaker(mask).run(dataset, run)
    error = total(ours.alpha * ours.background, ours.mask_safe) ** 0.5
    assert abs(total(ours.background, ours.mask_safe) - stock) < 2 * error < 0.15 * stock
    assert (ours.background.data > 0).all()


def test_an_on_region_must_be_that_of_a_point_like_response(gammapy_data):
    store = DataStore.from_dir(gammapy_data / "magic/rad_max/data")
    varying = store.get_observations(required_irf="point-like")[0]
    axes = [axis.squash() for axis in varying.rad_max.axes]
    fixed = varying.copy(
        in_memory=True,
        rad_max=RadMax2D(
            axes, [[0.1]], "deg", interp_kwargs={"method": "nearest", "fill_value": None}
        ),
    )
    axis = MapAxis.from_energy_bounds(0.1, 10, 6, unit="TeV")

    def run(region, observation):
        empty = SpectrumDataset.create(RegionGeom.create(region, axes=[axis]))
        dataset = SpectrumDatasetMaker(["counts"]).run(empty, observation)
        return NNBackgroundMaker([]).run(dataset, observation).background.data

    box = RectangleSkyRegion(CRAB, 0.2 * u.deg, 0.2 * u.deg)
    for case in ((circle(0.1, CRAB), varying), (circle(0.12, CRAB), fixed), (box, fixed)):
        with pytest.raises(ValueError, match="holds only within its RAD_MAX"):
            run(*case)
    np.testing.assert_allclose(
        run(circle(0.1, CRAB), fixed), run(PointSkyRegion(CRAB), fixed), 0.02
    )


def test_magic_has_no_template_and_an_energy_dependent_cut(gammapy_data):
    store = DataStore.from_dir(gammapy_data / "magic/rad_max/data")
    observations = store.get_observations(required_irf="point-like")
    maker, observation = NNBackgroundMaker().fit(observations), observations[0]
    axis = MapAxis.from_energy_bounds(0.08, 10, 6, unit="TeV")
    empty = SpectrumDataset.create(RegionGeom.create(PointSkyRegion(CRAB), axes=[axis]))
    dataset = SpectrumDatasetMaker(["counts", "exposure"]).run(empty, observation)
    wobble = ReflectedRegionsBackgroundMaker(WobbleRegionsFinder(3)).run(dataset, observation)
    ours, theirs = maker.run(dataset, observation).background.data, wobble.background.data
    assert (np.abs(ours - theirs) < 3.5 * np.sqrt(ours / 3) + 0.5).all()
    geom = WcsGeom.create(skydir=CRAB, width=1.8, binsz=0.05, axes=[axis])
    counts = MapDatasetMaker(["counts"]).run(MapDataset.create(geom, binsz_irf=2), observation)
    assert residual_width(maker.run(counts, observation), CRAB, "0.1 deg") < 1.2
    with pytest.raises(ValueError, match="several telescopes"):
        NNBackgroundMaker().fit([observation, hess.CRAB.runs[0]])


def test_cta_galactic_centre(gammapy_data):
    observation = DataStore.from_dir(gammapy_data / "cta-1dc/index/gps").obs(110380)
    centre, axis = (
        SkyCoord(0, 0, unit="deg", frame="galactic"),
        MapAxis.from_energy_bounds("0.1 TeV", "10 TeV", 4),
    )
    geom = WcsGeom.create(skydir=centre, frame="galactic", width=(5, 4), binsz=0.1, axes=[axis])
    dataset = MapDatasetMaker(["counts", "background"]).run(
        MapDataset.create(geom, binsz_irf=4), observation
    )
    events, truth = observation.events, dataset.counts * 0
    truth.fill_events(events.select_row_subset(events.table["MC_ID"] == 1))
    stock = FoVBackgroundMaker().run(dataset.copy()).npred_background()
    ours = NNBackgroundMaker().run(dataset, observation).background
    plane = np.abs(geom.get_coord().lat) < 0.5 * u.deg
    assert abs(total(ours) - total(truth)) < abs(total(stock) - total(truth))
    assert total(ours, plane) == pytest.approx(total(truth, plane), rel=0.1)


def test_hawc_datasets_need_no_observation(gammapy_data):
    dataset = MapDataset.read(gammapy_data / "hawc/DL4/nHit-6.fits.gz")
    dataset = dataset.cutout(CRAB, 6 * u.deg)
    aperture = dataset.counts.geom.region_mask([circle(0.6, CRAB)]) & dataset.mask_safe
    before = np.nansum(dataset.background.data[aperture.data])
    dataset = NNBackgroundMaker().run(dataset)
    assert np.isfinite(dataset.background.data).all() and dataset.mask_safe.data.any()
    assert total(dataset.background, aperture) == pytest.approx(before, rel=0.15)
    assert total(dataset.counts, aperture) > 1.5 * before
