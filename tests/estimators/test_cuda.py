"""Each kind of separation gives on CUDA what it gives on the CPU."""

import pytest
from numpy.testing import assert_allclose

from gammapy_nn import EnsembleSeparationEstimator as Estimator
from gammapy_nn.simulation import toy_cube
from tests.seeds import seed
from tests.sky import blob, circle, wobble_runs

pytestmark = pytest.mark.cuda


def assert_same_on_both(data, **settings):
    cpu, cuda = (Estimator(n_members=2, device=d, **settings).run(data) for d in ("cpu", "cuda"))
    assert cuda.accepted == cpu.accepted and cuda.components.keys() == cpu.components.keys()
    for name, part in cpu.components.items():
        assert cuda.components[name].counts == pytest.approx(part.counts, rel=0.01)
        assert cuda.components[name].counts_err == pytest.approx(part.counts_err, rel=0.1)
    assert_allclose(cuda.background.data, cpu.background.data, rtol=0.02, atol=1e-6)
    return cpu, cuda


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"background": "smooth"},
        {"exclusion_mask": circle(0.5), "background_threshold": True},
        {"exclusion_mask": circle(0.5), "off_fraction": 0.05},
        {"recipe": "paper", "n_steps": 20},
    ],
    ids=["template", "smooth", "threshold", "soft hat", "paper"],
)
def test_one_dataset(settings):
    assert_same_on_both(wobble_runs().sample(seed()).stack_reduce(), **settings)


def test_flat_cube():
    mock = toy_cube(npix=30)
    assert_same_on_both(mock.sample(seed()), exclusion_mask=mock.central_mask(), background="flat")


@pytest.mark.parametrize("models", [[blob()], []], ids=["source", "empty"])
def test_flux_of_joint_runs(models):
    cpu, cuda = assert_same_on_both(wobble_runs().with_sky(models).sample(seed()), flux=True)
    assert_allclose(cuda.flux_points.dnde_ul.data, cpu.flux_points.dnde_ul.data, rtol=0.03)


def test_light_curve():
    cpu, cuda = assert_same_on_both(wobble_runs().sample(seed()), light_curve=True)
    assert_allclose(cuda.light_curve.table["norm"], cpu.light_curve.table["norm"], rtol=0.01)


@pytest.mark.parametrize("anchored", [False, True])
def test_two_sources(anchored):
    models = [blob(6e-11, 2.0, 0.12, -0.15, "hard"), blob(3e-11, 3.0, 0.12, 0.15, "soft")]
    anchors = [circle(0.1, model.position) for model in models] if anchored else None
    data = wobble_runs().with_sky(models).sample(seed()).stack_reduce()
    assert len(assert_same_on_both(data, n_sources="auto", anchors=anchors)[1].sources) == 2
