"""The engine's hand-written derivatives and algebra, against autograd and dense matrices."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson

from gammapy_nn.fields.background import map_run
from gammapy_nn.fields.components import join_components, new_component
from gammapy_nn.fields.likelihood import log_probability, one_component, poisson_loss
from gammapy_nn.fields.linear import output
from gammapy_nn.fields.merging import Coarse
from gammapy_nn.fields.model import Model
from gammapy_nn.fields.optimiser import minimise
from gammapy_nn.fields.posterior import Curvature, Posterior
from gammapy_nn.fields.run import Cube
from gammapy_nn.fields.source import Energies, Source
from gammapy_nn.fields.summary import Average
from tests.seeds import generator


def noise_cube(number, n=12, planes=4, level=5.0):
    rng = generator(number)
    mask = torch.tensor(rng.uniform(size=(planes, n * n)) > 0.1).double()
    counts = torch.tensor(rng.poisson(level, mask.shape)).double() * mask
    xy = torch.cartesian_prod(*2 * [torch.arange(n).double()])
    return Cube(counts, mask, xy, torch.arange(planes).double(), response=mask / planes)


@pytest.fixture(scope="module")
def model():
    """Two runs and a source with a blob, a ring, a texture and a drift, away from their start."""
    rng, cubes = generator(0), [noise_cube(1), noise_cube(2)]
    like = cubes[0].xy
    components = join_components(
        [new_component(300, 4.2, 5.1, 2, 0, like), new_component(200, 6, 6, 1.5, 3, like)]
    )
    source = Source.start(Energies.of(cubes), components, 0.3).detailed(cubes, 50, rng, faint=False)
    model = Model([map_run(cube, "smooth") for cube in cubes], [source])
    for parameters in model.parameters:
        parameters.value = parameters.value + torch.tensor(rng.normal(0, 0.02, len(parameters)))
    return model


@pytest.fixture(scope="module")
def jacobians(model):
    """Of each run's background and source by all parameters, from autograd."""
    start = [parameters.value for parameters in model.parameters]

    def cubes(vector):
        for parameters, piece in zip(
            model.parameters, vector.split(list(map(len, start))), strict=True
        ):
            parameters.value = piece
        out = []
        for run in model.runs:
            background = run.base * output(run.own).exp()
            part = model.sources[0].part(run.cube)
            out += [background, torch.zeros_like(background).index_add(1, part.where, part.counts)]
        return torch.stack(out)

    jacobian = torch.func.jacfwd(cubes)(torch.cat(start))
    for parameters, value in zip(model.parameters, start, strict=True):
        parameters.value = value
    return jacobian.view(2, 2, *jacobian.shape[1:])


def dense_fisher(model, jacobians):
    weight = torch.stack([run.cube.mask / model.expected(run) for run in model.runs])
    total = jacobians.sum(1)
    return torch.einsum("rep,repi,repj->ij", weight, total, total)


def test_score_is_the_gradient(model, jacobians):
    residual = [run.cube.counts / model.expected(run) - run.cube.mask for run in model.runs]
    score = torch.einsum("rep,repi->i", torch.stack(residual), jacobians.sum(1))
    np.testing.assert_allclose(Curvature.of(model).score, score, rtol=1e-7, atol=1e-8)


def test_posterior_inverts_the_dense_fisher_matrix(model, jacobians):
    precision = torch.cat([parameters.width for parameters in model.parameters]) ** -2
    covariance = torch.linalg.inv(dense_fisher(model, jacobians) + torch.diag(precision))
    posterior = Posterior(Curvature.of(model), precision)
    np.testing.assert_allclose(posterior.variances(), covariance.diagonal(), rtol=1e-5)
    np.testing.assert_allclose(posterior.solve(precision**0.5), covariance @ precision**0.5, 1e-4)
    assert posterior.log_determinant() == pytest.approx(-float(covariance.logdet()))


def test_errors_of_bins_and_images(model, jacobians):
    run = model.runs[1]
    n_own = sum(len(block.parameters) for block in run.own)
    for k, part in enumerate(model.parts(run, derivatives=True)):
        n = sum(part.sizes)
        root = torch.tensor(generator(k).normal(size=(n, n)))
        columns = slice(n_own, 2 * n_own) if k == 0 else slice(-n, None)
        change = part.take((jacobians[1, k, ..., columns] @ root).movedim(-1, 0)).movedim(0, -1)
        np.testing.assert_allclose(part.variance(root @ root.T), (change**2).sum(-1), 1e-6, 1e-12)
        image = (change.sum(0) ** 2).sum(-1)
        np.testing.assert_allclose(part.image_variance(root @ root.T), image, 1e-6, 1e-12)
        np.testing.assert_allclose(part.change(root[:, 0].contiguous()), change[..., 0], 1e-6, 1e-9)


def test_error_of_a_flat_background_is_poisson():
    cube = noise_cube(3, planes=1)
    fit = minimise(Model([map_run(cube, "flat")]), tolerance=1e-6)
    part, n = fit.model.runs[0].background(), float(cube.counts.sum())
    gradient = part.project(cube.mask)
    assert float((part.counts * cube.mask).sum()) == pytest.approx(n, rel=1e-4)
    assert float(gradient @ fit.posterior.solve(gradient)) == pytest.approx(n, rel=1e-3)


def test_coarse_cells_give_the_fit_of_fine_pixels():
    cube = noise_cube(4, n=90, planes=2, level=np.linspace(1, 3, 8100))
    fine, other = (map_run(cube, "smooth") for _ in range(2))
    cells = Coarse.of(other, 1600)
    coarse = cells.run
    for run in (fine, coarse):
        minimise(Model([run]), tolerance=1e-3, tune=False)
    assert len(coarse.cube.xy) == 45**2 and coarse.cube.counts.sum() == cube.counts.sum()
    # The corners differ by up to 3%, which is less than their statistical error.
    ratio = other.background().counts / fine.background().counts
    assert float((ratio - 1).square().mean().sqrt()) < 0.006


@given(st.integers(0, 10**6))
def test_likelihood_is_scipys(seed):
    cube = noise_cube(seed, n=4)
    expected = torch.tensor(np.random.default_rng(seed).uniform(0.01, 20, cube.mask.shape))
    reference = poisson.logpmf(cube.counts, expected)
    np.testing.assert_allclose(log_probability(cube.counts, expected), reference)
    loss = poisson_loss(cube.counts, expected, cube.mask) + torch.lgamma(cube.counts + 1).sum()
    assert float(loss) == pytest.approx(-(reference * cube.mask.numpy()).sum())


@given(st.integers(0, 10**6))
def test_one_component_keeps_both_projections(seed):
    cube = noise_cube(seed, n=5)
    product = one_component(cube.counts, cube.mask)
    for axis in (0, 1):
        np.testing.assert_allclose(product.sum(axis), cube.counts.sum(axis), rtol=1e-6, atol=1e-9)


@given(st.lists(st.tuples(*3 * [st.floats(-30, 30)]), min_size=1, max_size=6))
def test_average_is_that_of_a_mixture(members):
    average = Average()
    for value, error, log_weight in torch.tensor(members, dtype=torch.float64):
        average.add({"x": (value, error**2)}, float(log_weight))
    values, errors, log_weights = np.array(members).T
    mean = np.average(values, weights=np.exp(log_weights))
    variance = np.average((values - mean) ** 2 + errors**2, weights=np.exp(log_weights))
    np.testing.assert_allclose(average.estimates["x"], (mean, variance), atol=1e-8)
