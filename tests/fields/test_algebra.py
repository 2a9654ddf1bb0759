"""The engine's quick forms of transforms and matrices, against the plain ones."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from gammapy_nn.fields.fourier import images_from, spectra_of
from gammapy_nn.fields.linear import DesignBlock, Prediction, fisher_block, output
from gammapy_nn.fields.parameters import Parameters, Prior
from gammapy_nn.fields.posterior import STRIP, Curvature, Posterior
from tests.seeds import generator

sides = st.integers(2, 9)
families = st.lists(st.tuples(st.integers(1, 7), st.integers(0, 2)), min_size=1, max_size=6)


def normal(rng, *shape):
    return torch.tensor(rng.normal(size=shape))


@given(sides, sides, sides, sides)
def test_product_of_spectra_is_a_convolution(ny, nx, ky, kx):
    rng, size = generator(0), (ny + ky - 1, nx + kx - 1)
    images, kernel = normal(rng, 2, ny, nx), normal(rng, ky, kx)
    plain = torch.conv2d(images[:, None], kernel.flip(0, 1)[None, None], padding=(ky - 1, kx - 1))
    found = images_from(spectra_of(images, size) * spectra_of(kernel, size), size, slice(1, ny))
    np.testing.assert_allclose(found, plain[:, 0, 1:ny], atol=1e-12)


@given(families, families)
def test_blocks_that_share_pixel_features_in_any_order(first, second):
    rng = generator(1)
    features, weight = [normal(rng, 11, n) for n in (1, 3, 4)], normal(rng, 5, 11).exp()

    def part(layout):
        blocks = []
        for n_spectral, family in layout:
            n = n_spectral * features[family].shape[1]
            parameters = Parameters.zeros(Prior.fixed(weight.new_ones(1)), n * [0])
            parameters.value = 0.1 * normal(rng, n)
            blocks.append(DesignBlock(parameters, normal(rng, 5, n_spectral), features[family]))
        design = torch.cat([torch.kron(block.spectral, block.spatial) for block in blocks], 1)
        counts = (design @ torch.cat([block.parameters.value for block in blocks])).exp()
        np.testing.assert_allclose(output(blocks).exp().flatten(), counts)
        return Prediction(counts.view(5, 11), blocks), counts[:, None] * design

    one, two = part(first), part(second)
    for (left, by_left), (right, by_right) in ((one, one), (one, two)):
        plain = by_left.T @ (weight.view(-1, 1) * by_right)
        np.testing.assert_allclose(fisher_block(left, right, weight), plain, atol=1e-8)


@given(st.sampled_from([0, 1, STRIP, STRIP + 1, 2 * STRIP + 7]), st.lists(sides, max_size=2))
def test_variances_with_any_number_of_shared_parameters(n_shared, others):
    rng, sizes = generator(2), [3, *others]
    precision = normal(rng, sum(sizes) + n_shared).exp()
    dense, runs = torch.diag(precision), []
    for own in torch.arange(sum(sizes)).split(sizes):
        index = torch.cat([own, sum(sizes) + torch.arange(n_shared)])
        root = normal(rng, len(index), 20)
        runs.append((root[:, 0], root @ root.T))
        dense[index[:, None], index] += root @ root.T
    posterior = Posterior(Curvature.gather(runs, n_shared), precision)
    np.testing.assert_allclose(posterior.variances(), dense.inverse().diagonal(), rtol=1e-7)
