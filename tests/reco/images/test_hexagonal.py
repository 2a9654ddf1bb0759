import numpy as np
import pytest
import torch
from ctapipe.instrument import CameraGeometry
from hypothesis import example, given
from hypothesis import strategies as st

from gammapy_nn.reco.images import HexConv, HexGrid, HexPool
from gammapy_nn.utils.threads import torch_threads
from tests.seeds import generator

SIXTH = np.exp(1j * np.pi / 3)


def centres(camera):
    return camera.pix_x.value + 1j * camera.pix_y.value


def nearest(points, targets):
    return np.abs(targets[:, None] - points).argmin(axis=1)


def within_steps(camera, radius):
    steps = np.eye(camera.n_pixels) + camera.neighbor_matrix
    return np.linalg.matrix_power(steps, radius) > 0


def random_images(*shape):
    return torch.from_numpy(generator().normal(size=shape))


def test_grid_of_real_cameras(real_camera):
    grid = HexGrid.from_geometry(real_camera)
    assert np.abs(grid.centres - centres(real_camera)).max() < 0.02 * abs(grid.step)
    layer, image = HexConv(grid, 1, 1, bias=False).double(), random_images(1, 1, len(grid.q))
    torch.nn.init.ones_(layer.weight)
    expected = image[0, 0].numpy() + real_camera.neighbor_matrix_sparse @ image[0, 0].numpy()
    np.testing.assert_allclose(layer(image).detach()[0, 0], expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@example(radius=2, stride=1, angle=19, channels=(3, 17), n_pixels=80, threads=1)  # in strips
@example(radius=1, stride=1, angle=19, channels=(16, 19), n_pixels=80, threads=2)  # in windows
@example(radius=3, stride=1, angle=19, channels=(80, 90), n_pixels=91, threads=1)  # in two passes
@given(
    radius=st.integers(0, 3),
    stride=st.integers(1, 4),
    angle=st.floats(0, 60),
    channels=st.tuples(st.integers(1, 20), st.integers(1, 35)),
    n_pixels=st.integers(75, 91),
    threads=st.integers(1, 2),
)
def test_convolution_is_the_sum_over_neighbours(
    hexagonal_camera, dtype, radius, stride, angle, channels, n_pixels, threads
):
    camera = hexagonal_camera(5, angle=angle)[generator().permutation(91)[:n_pixels]]
    layer = HexConv(HexGrid.from_geometry(camera), *channels, radius, stride).to(dtype)
    layer.bias.data = random_images(channels[1]).to(dtype)
    images = random_images(9, channels[0], n_pixels).to(dtype).requires_grad_()
    wanted = layer.output_grid.centres[:, None] + layer.offsets
    is_neighbour = torch.from_numpy(np.abs(wanted[..., None] - centres(camera)) < 1e-6).to(dtype)
    expected = torch.einsum("pkn,bcn,ock->bop", is_neighbour, images, layer.weight)

    def with_gradients(result):
        return result, torch.autograd.grad(result.sin().sum(), [images, *layer.parameters()])

    assert layer.weight.shape[2] == 3 * radius * (radius + 1) + 1
    with torch_threads(threads):
        found = with_gradients(layer(images))
    expected = with_gradients(expected + layer.bias[:, None])
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=1e-4)
    assert layer(images[:0]).shape == (0, channels[1], len(layer.output_grid))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mode", ["max", "mean"])
@pytest.mark.parametrize("radius, stride", [(0, 2), (1, 1), (1, 2), (2, 3), (3, 2)])
def test_pooling_is_over_neighbours(hexagonal_camera, dtype, mode, radius, stride):
    camera = hexagonal_camera(5, angle=19.1)
    layer = HexPool(HexGrid.from_geometry(camera), radius, stride, mode)
    images = (random_images(2, 19, 91) - 5).to(dtype).requires_grad_()
    windows = within_steps(camera, radius)[nearest(centres(camera), layer.output_grid.centres)]
    reduce = {"max": torch.amax, "mean": torch.mean}[mode]
    results = layer(images), torch.stack([reduce(images[..., w], -1) for w in windows], dim=-1)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), images) for x in results))


@pytest.mark.parametrize("radius, stride", [(1, 1), (2, 2), (1, 3)])
def test_turning_image_and_kernel_by_60_degrees_turns_the_output(hexagonal_camera, radius, stride):
    def turned(values, points):
        return values[..., nearest(points, points / SIXTH)]

    grid = HexGrid.from_geometry(hexagonal_camera(7, angle=10))
    convolution = HexConv(grid, 1, 2, radius, stride).double()
    pool = HexPool(convolution.output_grid)
    images = random_images(1, 1, len(grid.q))
    before = pool(convolution(images))
    convolution.weight.data = turned(convolution.weight.data, convolution.offsets)
    after = pool(convolution(turned(images, grid.centres)))
    torch.testing.assert_close(after, turned(before, pool.output_grid.centres))


def test_pixel_order_does_not_change_the_grid(real_camera):
    order = generator().permutation(real_camera.n_pixels)
    grid, shuffled = HexGrid.from_geometry(real_camera), HexGrid.from_geometry(real_camera[order])
    assert (grid.q[order] == shuffled.q).all() and (grid.r[order] == shuffled.r).all()


def test_bad_input_is_named(hexagonal_camera):
    with pytest.raises(ValueError, match="do not lie on one hexagonal lattice"):
        HexGrid.from_geometry(CameraGeometry.make_rectangular(8, 8))
    grid = HexGrid.from_geometry(hexagonal_camera(2))
    with pytest.raises(ValueError, match="stride must be"):
        HexPool(grid, stride=0)
    with pytest.raises(ValueError, match=r"shape \(batch, 1, 19\)"):
        HexConv(grid, 1, 1)(torch.zeros(1, 2, 19))
