"""The default recipe against known truth."""

import numpy as np
import pytest
import torch
from astropy import units as u
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.maps import HpxGeom, Map, WcsGeom

from gammapy_nn import EnsembleSeparationEstimator as Estimator
from gammapy_nn.adapters.template import unobserved
from gammapy_nn.estimators import relative_difference
from gammapy_nn.simulation import MockCube, shape_cube, toy_cube
from tests.seeds import generator, seed
from tests.sky import AXIS, GEOM, TARGET, circle, total, wobble_events, wobble_runs


def gaussian_cube(geom, counts=2000.0, background=1e5, sigma=0.15):
    image = np.exp(-0.5 * (geom.to_image().separation(TARGET).deg / sigma) ** 2)
    spectrum = (0.5 ** np.arange(geom.axes[0].nbin if geom.axes else 1)).reshape(-1, 1)
    source, level = spectrum**0.7 * image.ravel(), spectrum * np.ones(image.size)
    cubes = source * counts / source.sum(), level * background / level.sum()
    return MockCube(*(Map.from_geom(geom, data=cube.reshape(geom.data_shape)) for cube in cubes))


def assert_recovers(result, truth, precision=0.15):
    assert result.accepted
    assert abs(result.source_counts - truth) < 4 * result.source_counts_err < 4 * precision * truth


def test_toy_beats_the_paper():
    mock = toy_cube()
    result = Estimator(mock.central_mask()).run(mock.sample(seed()))
    for name, limit in (("source", 0.015), ("background", 0.005)):
        image = getattr(mock, name).data.sum(0)
        assert relative_difference(result.components[name].image, image) < limit
    assert not result.source.data[:, mock.central_mask().data].any()
    assert result.members["weight"].sum() == pytest.approx(1) and result.members["converged"].all()
    assert result.one_component["raw"] > 0 and result.ts > 1e5


@pytest.mark.parametrize("shape", ["point", "disk", "shell", "blobs"])
def test_finds_any_shape_anywhere(shape):
    mock = shape_cube(shape, 25, falling=True, random_state=seed(1))
    result = Estimator(n_members=3).run(mock.sample(seed()))
    assert_recovers(result, total(mock.source), 0.2)
    pull = (result.background.data - mock.background.data) / result.background_err.data
    assert 0.3 < np.sqrt(np.mean(pull**2)) < 2.3


@pytest.mark.parametrize("counts", [500, 1e8])
def test_from_few_counts_to_very_many(counts):
    mock = shape_cube("blobs", 0.5 * counts**0.5, counts=counts, random_state=seed(2))
    result = Estimator(n_members=2).run(mock.sample(seed()))
    assert_recovers(result, total(mock.source), 3 * counts**-0.4)


@pytest.mark.parametrize(
    "sigma, share, template", [(0.5, 0.5, False), (0.9, 0.05, False), (0.9, 0.05, True)]
)
def test_the_limit_covers_a_wide_source_that_passes_for_acceptance(sigma, share, template):
    geom = WcsGeom.create(skydir=TARGET, width=4, binsz=0.08, axes=[AXIS])
    mock = gaussian_cube(geom, share * 2e4, 2e4, sigma)
    mock.background.data = gaussian_cube(geom, 2e4, sigma=1.5).source.data
    dataset = MapDataset(
        counts=mock.sample(seed()), background=mock.background if template else None
    )
    result = Estimator(n_members=1).run(dataset)
    high = result.source_counts_interval[1]
    assert high > total(mock.source) or result.accepted
    assert high < (0.35 if template else 1.02) * total(dataset.counts)


def test_a_region_makes_the_limit_tight_without_a_template():
    counts = gaussian_cube(GEOM, 0).sample(seed())
    result = Estimator(circle(0.2), n_members=1).run(counts)
    noise = total(counts, GEOM.region_mask([circle(0.2)])) ** 0.5
    assert noise < result.source_counts_interval[1] < 8 * noise


def test_empty_fields_read_no_source():
    mocks = (shape_cube("disk", 0, falling=bool(i % 2), random_state=seed(i)) for i in range(8))
    results = [Estimator(n_members=1).run(m.sample(seed(10 + i))) for i, m in enumerate(mocks)]
    assert sum(result.accepted for result in results) <= 2  # of eight, at 1% each
    for result in (result for result in results if not result.accepted):
        assert result.source_counts == 0 and result.sources == []
        assert result.source_counts_interval[0] == 0 < result.source_counts_interval[1]
        assert total(result.background) == pytest.approx(total(result.counts), rel=0.01)
        assert "no source" in str(result)


@pytest.mark.parametrize(
    "geom",
    [
        WcsGeom.create(
            skydir=TARGET.galactic, frame="galactic", width=(4, 2), binsz=0.1, axes=[AXIS]
        ),
        WcsGeom.create(skydir=TARGET, width=3, binsz=0.1, proj="TAN", axes=[AXIS.squash()]),
        WcsGeom.create(skydir=TARGET, width=3, binsz=0.1),
        HpxGeom.create(nside=512, region="DISK(150,-30,1.6)", axes=[AXIS]),
    ],
    ids=["galactic", "one bin", "image", "healpix"],
)
def test_geometries(geom, tmp_path):
    result = Estimator(n_members=2).run(gaussian_cube(geom).sample(seed()))
    assert_recovers(result, 2000)
    assert result.source.geom == geom
    assert result.sources[0].position.separation(TARGET) < 0.03 * u.deg
    result.write(tmp_path / "result.fits")
    np.testing.assert_allclose(
        Map.read(tmp_path / "result.fits", "SOURCE").data, result.source.data
    )


def test_only_masked_bins_count_and_the_caller_is_left_alone():
    counts = gaussian_cube(GEOM).sample(seed())
    safe, fit = GEOM.energy_mask(0.6 * u.TeV), GEOM.region_mask([circle(1.3)])
    dataset = MapDataset(counts=counts.copy(), mask_safe=safe, mask_fit=fit)
    spoiled = MapDataset(counts=counts.copy(), mask_safe=safe, mask_fit=fit)
    spoiled.counts.data[~dataset.mask.data] = np.nan
    state = np.random.get_state()[1].copy(), torch.get_rng_state(), torch.get_num_threads()  # noqa: NPY002
    one, two = (Estimator(n_members=2).run(data) for data in (dataset, spoiled))
    np.testing.assert_array_equal(one.source.data, two.source.data)
    assert not one.source.data[~dataset.mask.data].any()
    assert one.source_counts == pytest.approx(total(one.source))
    np.testing.assert_array_equal(dataset.counts.data, counts.data)
    assert (np.random.get_state()[1] == state[0]).all()  # noqa: NPY002
    assert (torch.get_rng_state() == state[1]).all() and torch.get_num_threads() == state[2]


def test_template_with_holes_and_a_wrong_slope():
    mock = gaussian_cube(GEOM)
    mock.background.data *= np.where(np.arange(40) < 14, 0.5, 1.0)  # the edge of a stacked run
    template = mock.background * (1 + 0.1 * np.arange(6))[:, None, None]
    template.data[:, 30:34, 30:34], template.data[2, 4:8, 20:24] = 0, np.nan
    result = Estimator(n_members=2, n_sources="auto").run(
        MapDataset(counts=mock.sample(seed()), background=template)
    )
    assert_recovers(result, 2000)
    assert len(result.sources) == 1 and (result.background.data > 0).all()


def test_only_an_area_that_is_empty_beyond_chance_was_not_observed():
    y, x = np.indices((40, 40)) - 19.5
    xy, offset = np.column_stack([x.ravel(), y.ravel()]), np.hypot(x, y).ravel()
    image = generator().poisson(40 * np.exp(-0.5 * (offset / 12) ** 2)) + 1
    image[offset > 24] = 3
    image[[0, 1, 40, 41]] = 0
    assert not unobserved(image, xy).any()
    np.testing.assert_array_equal(unobserved(image * (offset < 18), xy), offset >= 18)


def test_on_off_dataset_and_event_list():
    observation = wobble_events()[0]
    events = observation.events
    truth = Map.from_geom(GEOM)
    truth.fill_events(events.select_row_subset(events.table["MC_ID"] > 0))
    result = Estimator(n_members=2).run(events, geom=GEOM)
    assert_recovers(result, total(truth), 0.35)
    ones = Map.from_geom(GEOM, data=1.0)
    on_off = MapDatasetOnOff(
        counts=result.counts, counts_off=ones, acceptance=ones, acceptance_off=ones
    )
    assert Estimator(n_members=2).run(on_off).source_counts == pytest.approx(result.source_counts)


@pytest.mark.parametrize("template", [True, False])
def test_runs_are_fitted_together(template):
    mock = wobble_runs()
    datasets = mock.sample(seed())
    for dataset in datasets:
        dataset.background = dataset.background if template else None
    result = Estimator(n_members=2).run(datasets)
    assert_recovers(result, mock.source_counts, 0.18)
    backgrounds = [total(cube.background) for cube in mock.truth]
    assert (abs(result.runs["background"] - backgrounds) < 4.5 * np.sqrt(backgrounds)).all()


def test_runs_may_differ_in_geometry():
    mock = wobble_runs()
    first, second, *_ = mock.sample(seed())
    second = second.cutout(TARGET, 2.4 * u.deg, name="2").resample_energy_axis(AXIS.downsample(2))
    result = Estimator(n_members=2).run([first, second])
    assert_recovers(result, mock.source_counts / 2)
    assert total(result.counts) == total(first.counts) + total(second.counts)


def test_soft_hat_reports_what_the_data_cannot_decide(cases_data):
    path = next(cases_data.glob("dark_matter*"))
    mock = MockCube(*(Map.read(path, hdu=name) for name in ("SOURCE", "BACKGROUND")))
    mask = mock.central_mask()
    result = Estimator(mask, 0.05, background="flat", n_members=3).run(mock.sample(seed()))
    image, truth = result.components["source"].image.data, mock.source.data.sum(0)
    assert relative_difference(*(a - a[mask.data].mean() for a in (image, truth))) < 0.055
    assert (image <= 0.05001 * result.background.data.sum(0))[mask.data].all()
    low, high = np.array(result.source_counts_interval) / truth.sum()
    assert low < 0.77 and high > 1.17 and result.source_counts_err > 0.05 * truth.sum()


def test_background_threshold_caps_each_pixel():
    mock = shape_cube("point", 20, falling=True, random_state=seed(3))
    counts = mock.sample(seed())
    result = Estimator(background_threshold=True, n_members=2).run(counts)
    assert result.background.data.sum(0).max() == pytest.approx(counts.data.sum(0).mean(), 1e-3)


def test_paper_recipe():
    mock = toy_cube(npix=16, n_energy=6, counts_per_bin=30)
    estimator = Estimator(recipe="paper", n_members=3, n_steps=1500, background_threshold=True)
    result = estimator.run(counts := mock.sample(seed()))
    assert not result.source.data[:, mock.central_mask().data].any()
    assert result.background.data.sum(0).max() <= 1.0001 * counts.data.sum(0).mean()
    members = result.members
    assert members["source_counts"][members["loss"].argmin()] > 0.2 * total(mock.source)
    assert (members["loss_curve"][:, -1] < members["loss_curve"][:, 0]).all()
    images, weights = members["source_image"].data, members["weight"].data
    mean = np.average(images, 0, weights)
    spread = np.average(np.abs(images - mean), 0, weights)
    source = result.components["source"]
    np.testing.assert_allclose(
        [source.image.data, source.image_err.data], [mean, spread], 1e-3, 1e-3
    )


def counts_map(value):
    return Map.from_geom(GEOM, data=value)


@pytest.mark.parametrize(
    "data, message",
    [
        (counts_map(-1.0), "negative"),
        (counts_map(np.inf), "non-finite"),
        (counts_map(0.0), "no counts"),
        (MapDataset(counts=counts_map(1.0), mask_safe=counts_map(False)), "Nothing is left"),
        (np.ones((3, 3)), "not ndarray"),
        ([], "empty"),
        (Map.create(region=circle(1), map_type="region", axes=[AXIS]), "spectrum"),
    ],
)
def test_bad_data(data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Estimator().run(data)


def test_size_limit_comes_before_any_binning():
    with pytest.raises(ValueError, match="above the limit"):
        Estimator().run(wobble_events()[0].events, WcsGeom.create(10**4, 1e-3, axes=[AXIS]))


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"device": "cuda:99"}, "not available"),
        ({"recipe": "best"}, "recipe must be"),
        ({"n_members": 0}, "n_members"),
        ({"off_fraction": 0.1}, "give a mask"),
        ({"exclusion_mask": "mask.fits"}, "not str"),
        ({"random_state": -1}, "random_state"),
        ({"time_bin": "2 min"}, "light_curve=True"),
        ({"light_curve": True, "time_bin": "2 TeV"}, "positive time"),
        ({"flux": True, "energy_edges": [3, 1] * u.TeV}, "rising"),
        ({"flux": True, "recipe": "paper"}, "counts only"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Estimator(**settings)


def test_str():
    assert "n_members" in str(Estimator(circle(0.3)))
