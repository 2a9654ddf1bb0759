import numpy as np
import pytest
from astropy import units as u
from ctapipe.image import hillas_parameters
from ctapipe.instrument import CameraGeometry
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from scipy.interpolate import griddata

from gammapy_nn.reco.images import HexGrid, ImageMapper
from gammapy_nn.reco.images.pixels import pixel_outlines
from tests.seeds import generator

CONSERVING = ["rebin", "gaussian", "oversampling"]
METHODS = [*CONSERVING, "linear", "cubic"]


def cell_centres(mapper):
    x, y = ((edges[1:] + edges[:-1]).value / 2 for edges in (mapper.x_edges, mapper.y_edges))
    return np.meshgrid(x, y)


def as_camera(mapper):
    x, y = (xy.ravel() * u.m for xy in cell_centres(mapper))
    area = np.full(len(x), np.diff(mapper.x_edges.value)[0] ** 2) * u.m**2
    return CameraGeometry("grid", np.arange(len(x)), x, y, area, "square")


def ellipse(camera):
    radius = camera.pix_x.value.max()
    xy = (camera.pix_x.value + 1j * camera.pix_y.value) / radius - (0.25 - 0.15j)
    xy = xy * np.exp(-0.6j)
    return 100 * np.exp(-0.5 * ((xy.real / 0.16) ** 2 + (xy.imag / 0.08) ** 2)).astype(float)


@pytest.mark.parametrize("method", METHODS)
def test_real_cameras_keep_their_hillas_parameters(real_camera, method):
    mapper, image = ImageMapper(real_camera, method), ellipse(real_camera)
    before = hillas_parameters(real_camera, image)
    after = hillas_parameters(as_camera(mapper), mapper(image).ravel().clip(min=0))
    spacing = abs(HexGrid.from_geometry(real_camera).step)
    aliasing = {"oversampling": 0.15, "linear": 0.04}.get(method, 0.01)  # they sample points
    assert after.intensity == pytest.approx(before.intensity, rel=2e-3)
    assert np.hypot(after.x - before.x, after.y - before.y).value < aliasing * spacing
    assert abs(after.psi - before.psi) < 1 * u.deg
    # Each method widens an image by the variance of its kernel, here in pixel spacings squared.
    cell = (np.diff(mapper.x_edges.value)[0] / spacing) ** 2 / 12
    hexagon, gaussian = 5 / 72, 0.25 * np.sqrt(3) / 2
    kernel = {"rebin": hexagon + cell, "gaussian": gaussian + cell, "oversampling": hexagon}
    kernel |= {"linear": 1 / 8, "cubic": 0}
    for axis in ("width", "length"):
        added = (after[axis] ** 2 - before[axis] ** 2).value / spacing**2
        assert added == pytest.approx(kernel[method], abs=aliasing)
    if method in CONSERVING:
        np.testing.assert_allclose(mapper.operator.sum(axis=0), 1, rtol=1e-12)


def test_even_light_stays_even(real_camera):
    mapped = ImageMapper(real_camera)(np.ones(real_camera.n_pixels))[20:44, 20:44]
    assert mapped.std() < 0.01 * mapped.mean()  # the tables round the positions


def test_rebinning_equals_counting_points(hexagonal_camera):
    camera = hexagonal_camera(rings=1, angle=19.1)
    mapper = ImageMapper(camera, npix=5)
    fine = ImageMapper(camera, npix=500, method="oversampling")
    points = np.column_stack([xy.ravel() for xy in cell_centres(fine)])
    for pixel, corners in enumerate(pixel_outlines(camera)):
        inside = Path(np.column_stack([corners.real, corners.imag])).contains_points(points)
        shares = inside.reshape(5, 100, 5, 100).sum(axis=(1, 3)) / inside.sum()
        np.testing.assert_allclose(mapper(np.eye(7)[pixel]), shares, atol=5e-4)


def test_square_camera_on_its_own_grid_is_unchanged():
    camera = CameraGeometry.make_rectangular(8, 8)
    image = np.arange(64.0)
    expected = image[np.lexsort([camera.pix_x.value, camera.pix_y.value])].reshape(8, 8)
    for method in ["rebin", "oversampling", "linear", "cubic"]:
        np.testing.assert_allclose(ImageMapper(camera, method, 8)(image), expected, atol=1e-3)


def test_interpolation_against_scipy_and_a_polynomial(hexagonal_camera):
    camera = hexagonal_camera(angle=11)
    x, y, centre = camera.pix_x.value, camera.pix_y.value, np.s_[12:20, 12:20]

    def polynomial(x, y):
        return 1 + x - 20 * x * y + 90 * y**3

    for method in ("linear", "cubic"):
        mapper = ImageMapper(camera, method, 32)
        cells = tuple(cell_centres(mapper))
        expected = polynomial(*cells)
        if method == "linear":
            expected = griddata((x, y), polynomial(x, y), cells)
        scale = (camera.pix_area[0] / np.diff(mapper.x_edges)[0] ** 2).value
        mapped = mapper(polynomial(x, y)) * scale
        np.testing.assert_allclose(mapped[centre], expected[centre], rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_pixel_order_does_not_matter(hexagonal_camera, method):
    rng = generator()
    for camera in (hexagonal_camera(4), CameraGeometry.make_rectangular(7, 7)):
        image, order = rng.random(camera.n_pixels), rng.permutation(camera.n_pixels)
        np.testing.assert_allclose(
            ImageMapper(camera[order], method, 16)(image[order]),
            ImageMapper(camera, method, 16)(image),
            atol=1e-9,
        )


@pytest.mark.parametrize("shape", ["square", "hexagon", "circle"])
@pytest.mark.parametrize("method", METHODS)
def test_camera_of_modules_with_gaps(shape, method):
    ticks = np.arange(16) + 0.3 * (np.arange(16) // 4)
    x, y = np.reshape(np.meshgrid(ticks - 8, ticks - 8), (2, -1)) * u.m
    camera = CameraGeometry("Gaps", np.arange(256), x, y, np.full(256, 0.9) * u.m**2, shape)
    image = np.exp(-((x.value - 2) ** 2 + (y.value + 1) ** 2) / 8)
    mapper = ImageMapper(camera, method)
    after = hillas_parameters(as_camera(mapper), mapper(image).ravel().clip(min=0))
    assert [after.x.value, after.y.value] == pytest.approx([2, -1], abs=0.1)
    assert after.intensity == pytest.approx(image.sum(), rel=1e-9 if method in CONSERVING else 0.35)


@given(st.floats(-180, 180), st.integers(2, 40), st.sampled_from(CONSERVING))
def test_intensity_is_conserved(hexagonal_camera, angle, npix, method):
    operator = ImageMapper(hexagonal_camera(3, angle=angle), method, npix).operator
    assert operator.data.min() > 0
    np.testing.assert_allclose(operator.sum(axis=0), 1, rtol=1e-12)


def test_batches_dead_pixels_and_standardisation(hexagonal_camera):
    camera = hexagonal_camera(3)
    images = generator().random((2, 40, 37), dtype=np.float32)
    images[0, 0], images[..., 5] = 0, 0
    mapper = ImageMapper(camera)
    mapped = mapper(images)
    assert mapped.shape == (2, 40, 64, 64) and mapped.dtype == np.float32
    assert mapper(images[0, :0]).shape == (0, 64, 64)
    np.testing.assert_array_equal(mapper(images[1, 39]), mapped[1, 39])
    for dead in (np.nan, np.inf):
        images[..., 5] = dead
        np.testing.assert_array_equal(mapper(images), mapped)
    assert np.isinf(images[..., 5]).all()
    masked = np.ma.array(np.nan_to_num(images, posinf=7), mask=np.isinf(images))
    np.testing.assert_array_equal(mapper(masked), mapped)

    standard = ImageMapper(camera, standardize=True)(images).reshape(80, -1)
    assert not standard[0].any()
    np.testing.assert_allclose(standard[1:].mean(axis=1), 0, atol=1e-5)
    np.testing.assert_allclose(standard[1:].std(axis=1), 1, atol=1e-5)


def test_bad_input_is_named(hexagonal_camera):
    camera = hexagonal_camera(3)
    with pytest.raises(ValueError, match="Toy has 37 pixels"):
        ImageMapper(camera)(np.zeros((3, 36)))
    with pytest.raises(ValueError, match="Unknown method 'spline'"):
        ImageMapper(camera, "spline")
    for npix in (0, 1e9, 10**6):
        with pytest.raises(ValueError, match="npix must be"):
            ImageMapper(camera, npix=npix)
    with pytest.raises(TypeError, match="CameraGeometry"):
        ImageMapper("HESS-I")
