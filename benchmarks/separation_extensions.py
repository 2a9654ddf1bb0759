"""Beyond the paper: joint runs, several sources, a dark-matter spectrum and light curves.

python benchmarks/separation_extensions.py [joint] [overlap] [count] [bump] [flare] [steady]

All skies but the flare's come from our own simulator.
"""

import sys

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.time import Time
from gammapy.astro.darkmatter import DarkMatterAnnihilationSpectralModel
from gammapy.datasets import Datasets, MapDataset
from gammapy.estimators import LightCurveEstimator
from gammapy.makers import FoVBackgroundMaker, MapDatasetMaker, RingBackgroundMaker, SafeMaskMaker
from gammapy.maps import Map, MapAxis, WcsGeom
from gammapy.modeling import Fit
from gammapy.modeling.models import (
    DiskSpatialModel,
    GaussianSpatialModel,
    LogParabolaSpectralModel,
    PointSpatialModel,
    PowerLawSpectralModel,
    SkyModel,
)
from hess import store
from regions import CircleSkyRegion

from gammapy_nn import EnsembleSeparationEstimator as Estimator
from gammapy_nn.adapters.stacking import stacked
from gammapy_nn.simulation import MockCube, mock_datasets

AXIS = MapAxis.from_energy_bounds(0.3, 30, 6, unit="TeV")
CENTRE, UNIT = SkyCoord(150, -30, unit="deg"), u.Unit("cm-2 s-1 TeV-1")


def geometry(width, pixel, axis=AXIS, centre=CENTRE):
    return WcsGeom.create(skydir=centre, width=width, binsz=pixel, axes=[axis])


def gaussian(amplitude, index, sigma, angle, offset):
    centre = CENTRE.directional_offset_by(angle * u.rad, offset * u.deg)
    spatial = GaussianSpatialModel.from_position(centre, sigma=sigma * u.deg)
    return SkyModel(PowerLawSpectralModel(index=index, amplitude=amplitude * UNIT), spatial)


def summed(mock):
    cubes = ([getattr(cube, name) for cube in mock.truth] for name in ("source", "background"))
    return MockCube(*(sum(maps[1:], maps[0]) for maps in cubes))


def joint():
    """A disk of radius 1 deg in 8 runs that wobble by 1 deg, with no template."""
    disk = DiskSpatialModel.from_position(CENTRE, r_0="1 deg", edge_width=0.1)
    geom, found, ring = geometry(6, 0.1), [], []
    model = SkyModel(PowerLawSpectralModel(index=2.2, amplitude=3e-11 * UNIT), disk)
    mock = mock_datasets(model, geom, 8, wobble=1 * u.deg)
    aperture = geom.to_image().region_mask([CircleSkyRegion(CENTRE, 1.2 * u.deg)])
    for seed in range(5):
        datasets, excess = mock.sample(seed), 0.0
        for dataset in datasets:
            image = RingBackgroundMaker("0.5 deg", "0.3 deg").run(dataset.to_image())
            excess += np.nansum(image.excess.data * (aperture.data & image.mask_safe.data))
            dataset.background = None
        ring.append(excess / mock.source_counts - 1)
        found.append(Estimator().run(datasets).source_counts / mock.source_counts - 1)
    print(f"joint: {np.round(100 * np.array(found), 1)} % from {mock.source_counts:.0f} counts")
    print(f"ring with the template and no mask: {np.mean(ring):+.0%}")


def overlap():
    """Indices 2 and 3, 0.15 deg wide and 0.3 deg apart."""
    models = [gaussian(2e-11, 2.0, 0.15, 1, 0.15), gaussian(1.2e-11, 3.0, 0.15, 1, -0.15)]
    mock = mock_datasets(models, geometry(3, 0.06), livetime=2 * u.h)
    truth, errors = [mock.with_sky(model).source_counts for model in models], []
    for seed in range(10):
        sources = Estimator(n_sources=2).run(summed(mock).sample(seed)).sources
        sources.sort(key=lambda part: part.position.separation(models[0].position))
        errors.append([part.counts / n - 1 for part, n in zip(sources, truth, strict=True)])
    print(
        f"overlap: true counts {np.round(truth)}, errors in %\n{np.round(100 * np.array(errors).T)}"
    )


def count(n_draws=60):
    """0 to 3 sources of 8 sigma or more, at least 0.6 deg apart."""
    mock, right = mock_datasets([], geometry(3.2, 0.08)), []
    for seed in range(n_draws):
        rng, models = np.random.default_rng(seed), []
        while len(models) < seed % 4:
            model = gaussian(*rng.uniform([6e-12, 2, 0.03, 0, 0], [3e-11, 2.8, 0.15, 6.3, 1.2]))
            if all(model.position.separation(m.position) > 0.6 * u.deg for m in models):
                models.append(model)
        counts = summed(mock.with_sky(models)).sample(rng)
        right.append(len(Estimator(n_sources="auto", n_members=1).run(counts).sources) == seed % 4)
    print(
        f"count: right in {np.mean(right):.0%} of {n_draws}; "
        f"by number {np.reshape(right, (-1, 4)).mean(0)}"
    )


def bump():
    """1 TeV particles to W+W-, in 500 hours with the response of a H.E.S.S. run near the zenith."""
    observation = store().obs(27121)
    centre = observation.pointing.fixed_icrs.directional_offset_by(0 * u.deg, 0.5 * u.deg)
    geom = geometry(2.4, 0.06, MapAxis.from_energy_bounds(0.3, 3, 15, unit="TeV"), centre)
    true = MapAxis.from_energy_bounds(0.15, 6, 48, unit="TeV", name="energy_true")
    dataset = MapDatasetMaker().run(MapDataset.create(geom, true), observation)
    scale = float(500 * u.h / observation.observation_live_time_duration)
    dataset.exposure.data, dataset.background.data = (
        dataset.exposure.data * scale,
        dataset.background.data * scale,
    )
    spectrum = DarkMatterAnnihilationSpectralModel(1 * u.TeV, "W", 1000, 3e21 * u.Unit("GeV2 cm-5"))
    dataset.models = SkyModel(
        spectrum, GaussianSpatialModel.from_position(centre, sigma="0.15 deg")
    )
    dataset.fake(0)
    result = Estimator(flux=True).run(dataset)
    edges = [0.3, 0.45, 0.6, 0.75, 0.87, 1.04, 1.3] * u.TeV
    print(f"bump: {result.source_counts:.0f} counts; energy flux for each unit of log energy")
    for label, model in (("true", spectrum), ("ours", result.flux.spectral_model)):
        values = model.energy_flux(edges[:-1], edges[1:]) / np.diff(np.log(edges.value))
        print(f"  {label} {np.round(1e12 * values.to_value('TeV cm-2 s-1'), 2)} between {edges}")
    return result, spectrum


def flare_night(centre, step=4 * u.min):
    """The night of 29 July 2006, in intervals of ``step``."""
    geom = geometry(1.6, 0.04, MapAxis.from_energy_bounds(0.7, 20, 4, unit="TeV"), centre)
    true = MapAxis.from_energy_bounds(0.3, 40, 14, unit="TeV", name="energy_true")
    empty, datasets = MapDataset.create(geom, true, binsz_irf=0.8), Datasets()
    mask = ~geom.to_image().region_mask([CircleSkyRegion(centre, 0.4 * u.deg)])
    for observation in store().get_observations(range(33787, 33802), skip_missing=True):
        whole = SafeMaskMaker(["aeff-default"]).run(
            MapDatasetMaker().run(empty, observation), observation
        )
        whole = FoVBackgroundMaker(exclusion_mask=mask).run(whole)
        events, gti = observation.events, observation.gti
        edges = gti.time_start[0] + np.arange(gti.time_sum // step + 1) * step
        for span in zip(edges[:-1], edges[1:], strict=True):
            part, share = whole.copy(), float(step / gti.time_sum)
            part.gti, part.counts = gti.select_time(Time(span)), Map.from_geom(geom)
            part.counts.fill_events(events.select_time(span))
            part.exposure.data = part.exposure.data * share
            part.background = whole.npred_background() * share
            if part.mask_safe.data.any():
                datasets.append(part)
    return datasets


def flare():
    """PKS 2155-304, beside `LightCurveEstimator` with a fitted log-parabola."""
    centre = SkyCoord(329.7169, -30.2256, unit="deg")
    datasets = flare_night(centre)
    ours = Estimator(flux=True, light_curve=True).run(datasets)
    spectrum = LogParabolaSpectralModel(
        amplitude=1e-10 * UNIT, reference="1 TeV", alpha=3.4, beta=0.1
    )
    model, stack = (
        SkyModel(spectrum, PointSpatialModel.from_position(centre)),
        stacked(list(datasets), "stack"),
    )
    stack.models = datasets.models = [model]
    model.spatial_model.freeze()
    Fit().run([stack])
    estimator = LightCurveEstimator(energy_edges=ours.flux.energy_range, selection_optional=[])
    theirs, points = estimator.run(datasets), ours.light_curve.flux_points
    pulls = ((points.flux.quantity - theirs.flux.quantity) / theirs.flux_err.quantity).to_value("")
    print(
        f"flare: {pulls.size} intervals, chi2 / n = {np.nanmean(pulls**2):.2f}, mean flux "
        f"{np.nanmean(points.flux.data) / np.nanmean(theirs.flux.data):.3f} of gammapy's, "
        f"p(steady) = {ours.light_curve.p_value:.1g}"
    )
    return ours, theirs


def steady(n_draws=40):
    mock = mock_datasets(gaussian(2e-11, 2.4, 0.05, 0, 0), geometry(2, 0.08), 12, 3 * u.min)
    estimator = Estimator(light_curve=True, n_members=1)
    chances = [estimator.run(mock.sample(seed)).light_curve.p_value for seed in range(n_draws)]
    print(f"steady: {np.sum(np.array(chances) < 0.01)} of {n_draws} called variable")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (joint, overlap, count, bump, flare, steady)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        sys.stdout.flush()
