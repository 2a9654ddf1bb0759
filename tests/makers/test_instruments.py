"""Public data of four instruments, against gammapy's own methods."""

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from gammapy.data import DataStore
from gammapy.datasets import Datasets, MapDataset, SpectrumDataset
from gammapy.estimators import ExcessMapEstimator
from gammapy.makers import (
    FoVBackgroundMaker,
    MapDatasetMaker,
    ReflectedRegionsBackgroundMaker,
    SafeMaskMaker,
    SpectrumDatasetMaker,
    WobbleRegionsFinder,
)
from gammapy.maps import MapAxis, RegionGeom, WcsGeom
from regions import PointSkyRegion

from gammapy_nn import EnsembleSeparationEstimator, NNBackgroundMaker
from gammapy_nn.makers.field_of_view import project_template
from tests.sky import circle, total

CRAB = SkyCoord(83.633, 22.0145, unit="deg")


def residual_width(dataset, source, radius="0.15 deg"):
    significance = ExcessMapEstimator(radius).run(dataset).sqrt_ts
    away = significance.geom.to_image().separation(source).deg > 0.6
    return np.nanstd(significance.data[0][away])


@pytest.mark.parametrize("use_irf", [True, False])
def test_hess_crab_with_no_mask(crab, use_irf):
    observations, datasets = crab
    maker = NNBackgroundMaker(use_irf=use_irf).fit(observations)
    pairs = zip(datasets, observations, strict=True)
    stack = Datasets([maker.run(d.copy(), obs) for d, obs in pairs]).stack_reduce()
    aperture = stack.counts.geom.region_mask([circle(0.11, CRAB)])
    assert total(stack.excess, aperture) == pytest.approx(320, rel=0.02)
    assert residual_width(stack, CRAB) < 1.15 and stack.meta_table["NN_FOUND"].max() < 0.25


def test_estimator_on_the_hess_crab(crab):
    stack = Datasets(crab[1]).stack_reduce()
    result = EnsembleSeparationEstimator(n_members=2, n_sources="auto").run(stack)
    assert len(result.sources) == 1  # the point spread function's halo is no second source
    aperture = stack.counts.geom.region_mask([circle(0.11, CRAB)])
    assert total(result.source, aperture) == pytest.approx(320, rel=0.1)


def test_hess_template_is_projected_as_gammapy_does(crab):
    """The release's longitudes are reversed, and its templates are lopsided."""
    geom = WcsGeom.create(
        skydir=CRAB.galactic, frame="galactic", width=(3, 2), axes=crab[1][0].counts.geom.axes
    )
    theirs = MapDatasetMaker().make_background(geom, crab[0][0])
    np.testing.assert_allclose(project_template(geom, crab[0][0]).data, theirs.data)


def test_response_attached_to_a_hess_run_is_not_mirrored(hess, crab):
    observation, dataset = hess.obs(23523), crab[1][0].copy()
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


def test_spectrum_where_no_reflected_region_fits(hess):
    observation, centre = hess.obs(20136), SkyCoord(228.529, -59.157, unit="deg")
    axis = MapAxis.from_energy_bounds(0.1, 40, 14, unit="TeV")
    empty = SpectrumDataset.create(RegionGeom.create(circle(0.3, centre), axes=[axis]))
    dataset = SpectrumDatasetMaker(["counts", "exposure"]).run(empty, observation)
    ours = SafeMaskMaker().run(
        NNBackgroundMaker(circle(0.5, centre)).run(dataset, observation), observation
    )
    info = ours.info_dict()
    assert 10 < info["excess"] < 100 and info["alpha"] < 0.3
    assert (ours.background.data > 0).all()


def test_magic_has_no_template_and_an_energy_dependent_cut(gammapy_data, hess):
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
        NNBackgroundMaker().fit([observation, hess.obs(23523)])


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
