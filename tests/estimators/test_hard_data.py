"""Bursts, dead areas, wild templates, the whole sky, known sources and the checks of a fit."""

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from gammapy.datasets import MapDataset
from gammapy.maps import HpxGeom, Map, WcsGeom
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from gammapy_nn import EnsembleSeparationEstimator as Estimator
from gammapy_nn import SeparationResult
from gammapy_nn.adapters.template import wild_cells
from tests.estimators.test_separation import assert_recovers, gaussian_cube
from tests.seeds import generator, seed
from tests.sky import AXIS, GEOM, TARGET, blob, total, wobble_runs, worst_pull


@pytest.mark.parametrize("template", [True, False])
@pytest.mark.parametrize("background, counts", [(100, 1e3), (1e3, 1e8)])
def test_a_burst_that_outshines_the_field(background, counts, template):
    mock = gaussian_cube(GEOM, counts, background, sigma=0.1)
    data = MapDataset(counts=mock.sample(seed()), background=mock.background if template else None)
    result = Estimator(n_members=2).run(data)
    assert abs(result.source_counts - counts) < 4.5 * counts**0.5
    assert abs(total(result.background) - background) < 6 * background**0.5


@pytest.mark.parametrize("template", [True, False])
@pytest.mark.parametrize("share", [0.0, 0.1])
def test_a_dead_patch_is_reported_and_is_no_source(template, share):
    mock, accepted = gaussian_cube(GEOM, 0, 3e4), 0
    for draw in range(3):
        counts = mock.sample(seed(draw))
        counts.data[:, 8:20, 22:34] = generator(draw).binomial(
            counts.data[:, 8:20, 22:34].astype(int), share
        )
        data = MapDataset(counts=counts, background=mock.background if template else None)
        result = Estimator(n_members=1).run(data)
        assert result.status.startswith("suspect: a dead or blinded area")
        assert result.background.data[:, 25:].sum() == pytest.approx(
            mock.background.data[:, 25:].sum(), rel=0.04
        )
        accepted += result.accepted
    assert accepted <= 1


@settings(max_examples=20)
@given(st.integers(0, 39), st.integers(0, 39), st.sampled_from([1e-4, 30, 1e5]), st.integers(0, 99))
def test_a_wild_cell_is_found_and_nothing_far_from_it(row, column, factor, number):
    y, x = np.indices((40, 40))
    truth = 30 * np.exp(-((x - 20) ** 2 + (y - 20) ** 2) / 700)
    distance = np.hypot(x - column, y - row)
    template = (truth * factor ** (1 - distance / 3).clip(min=0)).reshape(1, -1)
    counts, mask = generator(number).poisson(truth).reshape(1, -1), np.ones((1, 1600), bool)
    xy = np.column_stack([x.ravel(), y.ravel()])
    wild = wild_cells(template, counts, mask, mask, xy).reshape(40, 40)
    assert wild[row, column] and not wild[distance > 6].any()
    assert not wild_cells(truth.reshape(1, -1), counts, mask, mask, xy).any()


@pytest.mark.parametrize("lon, lat", [(180, 0), (40, 88)])
@pytest.mark.parametrize("kind", ["healpix", "cartesian"])
def test_one_source_anywhere_on_the_whole_sky(kind, lon, lat):
    axes, place = [AXIS.downsample(3)], SkyCoord(lon, lat, unit="deg", frame="galactic")
    geom = HpxGeom.create(16, frame="galactic", axes=axes)
    if kind == "cartesian":
        geom = WcsGeom.create(binsz=4, frame="galactic", axes=axes)
    area = np.broadcast_to(geom.solid_angle().value, geom.data_shape)
    distance = geom.to_image().get_coord().skycoord.separation(place).deg
    source = area * np.exp(-0.5 * (distance / 6) ** 2)
    expected = 1500 * source / source.sum() + 4e4 * area / area.sum()
    counts = Map.from_geom(geom, data=generator().poisson(expected).astype(float))
    result = Estimator(n_members=2, n_sources="auto").run(counts)
    assert_recovers(result, 1500)
    assert result.sources[0].counts > 0.9 * result.source_counts
    assert result.sources[0].position.separation(place).deg < 1.5


@pytest.mark.parametrize("route", ["runs", "stack", "light curve"])
def test_frozen_models_are_known_signal(route, tmp_path):
    known, other = blob(6e-11, east=0.5, name="known"), blob(2e-11, east=-0.5)
    mock = wobble_runs().with_sky([known, other])
    data = mock.sample(seed())
    data = data.stack_reduce() if route == "stack" else data
    known.freeze()
    data.models = [known, other]
    result = Estimator(n_members=2, light_curve=route == "light curve").run(data)
    truth = wobble_runs().with_sky([other]).source_counts
    assert_recovers(result, truth)
    result.write(tmp_path / "result.fits")
    signal = SeparationResult.read(tmp_path / "result.fits").components["known"]
    assert signal.counts == pytest.approx(mock.source_counts - truth, rel=0.03)
    assert result.status == "ok" and len(result.peek().axes) > 5


def test_flux_of_a_source_that_shrinks_with_energy():
    stack, source = wobble_runs().sample(seed()).stack_reduce(), np.zeros(GEOM.data_shape)
    stack.background = sum((cube.background for cube in wobble_runs().truth), stack.counts * 0)
    for k, sigma in enumerate(np.geomspace(0.35, 0.08, 6)):
        stack.models = [model := blob(1.2e-10, sigma=sigma)]
        source[k] = stack.npred_signal().data[k] * stack.mask_safe.data[k]
    stack.models = None
    stack.counts.data = generator().poisson(source + stack.background.data)
    result = Estimator(flux=True, n_members=3).run(stack)
    assert_recovers(result, source.sum())
    values, errors = (getattr(result.flux_points, k).quantity.ravel() for k in ("dnde", "dnde_err"))
    assert worst_pull(values, errors, model.spectral_model(AXIS.center)) < 4.5
    stack.models = result.models
    npred = stack.npred_signal().data * stack.mask_safe.data
    assert np.abs(npred - result.source.data).sum() < 0.05 * result.source_counts


def test_bumps_that_are_fixed_in_the_camera_are_no_source():
    """Four wobble runs of ten million counts, with bumps of 2% that no template knows."""
    accepted = 0
    for draw in range(4):
        rng, datasets = generator(draw), wobble_runs().with_sky([]).sample(seed())
        bumps = gaussian_filter(rng.normal(size=(80, 80)), 6, mode="wrap")
        for dataset in datasets:
            pointing = SkyCoord(
                *(dataset.meta_table[k][0] for k in ("RA_PNT", "DEC_PNT")), unit="deg"
            )
            x, y = (int(np.round(39.5 - value)) for value in pointing.to_pixel(GEOM.wcs))
            dataset.background *= 1e7 / total(dataset.background)
            factor = 1 + 0.02 * bumps[y : y + 40, x : x + 40] / bumps.std()
            dataset.counts.data = rng.poisson(dataset.background.data * factor)
        accepted += Estimator(n_members=1).run(datasets).accepted
    assert accepted <= 1


def test_a_fit_that_leaves_residuals_or_its_template_says_so(tmp_path):
    mock = gaussian_cube(GEOM, 3000, sigma=0.1)
    counts = mock.sample(seed())
    assert Estimator(n_members=1).run(MapDataset(counts=counts)).status == "ok"
    elsewhere = GEOM.to_image().separation(TARGET).deg < 0.6
    result = Estimator(Map.from_geom(GEOM.to_image(), data=elsewhere), n_members=1).run(counts)
    assert "residual" in result.status and result.status in str(result)
    result = Estimator(n_members=1).run(MapDataset(counts=counts, background=mock.background * 50))
    assert "times its template" in result.status and "< 0.001" in str(result)
    result.write(tmp_path / "result.fits")
    assert SeparationResult.read(tmp_path / "result.fits").status == result.status
