"""`NNDataset` in gammapy's fits and estimators."""

import numpy as np
import pytest
from astropy import units as u
from gammapy.datasets import Datasets
from gammapy.estimators import FluxPointsEstimator
from gammapy.modeling import Fit
from gammapy.modeling.models import GaussianPrior
from hypothesis import given, settings
from hypothesis import strategies as st

from gammapy_nn import NNBackgroundMaker
from gammapy_nn.simulation import mock_datasets
from tests.seeds import seed
from tests.sky import AXIS, GEOM, blob, circle, wobble_runs, worst_pull


def fitted(*datasets, model=None):
    """The amplitude of ``model``, whose shape is held, after a fit with a free index."""
    model = model or blob(0.8e-11)
    model.spatial_model.freeze()
    both = Datasets(list(datasets))
    both.models = [model]
    assert Fit().run(both).success
    return model.spectral_model.amplitude


def test_minuit_sees_the_sky_alone_and_finds_it(dataset):
    dataset.models = [model := blob(0.7e-11, 2.5, 0.13, east=0.03)]
    result = Fit().run([dataset])
    assert result.success and len(result.parameters.free_parameters) == 5
    for name, truth in {"amplitude": 1e-11, "index": 2.2, "sigma": 0.1}.items():
        assert abs(model.parameters[name].value - truth) < 4 * model.parameters[name].error
    safe = dataset.mask_safe.data
    assert dataset.npred().data[safe].sum() == pytest.approx(dataset.counts.data.sum(), rel=0.01)


def test_error_confidence_and_profile_agree(dataset):
    amplitude = fitted(dataset)
    errors = Fit().confidence([dataset], amplitude)
    assert (errors["errp"] + errors["errn"]) / 2 == pytest.approx(amplitude.error, rel=0.03)
    amplitude.scan_values = amplitude.value + np.array([-errors["errn"], 0, errors["errp"]])
    scan = Fit().stat_profile([dataset], amplitude, reoptimize=True)["stat_scan"]
    np.testing.assert_allclose(scan - scan[1], [1, 0, 1], atol=0.05)


@settings(max_examples=6)
@given(st.lists(st.floats(-0.2, 30), min_size=1, max_size=3))
def test_the_statistic_does_not_depend_on_earlier_models(made, scales):
    dataset = made.copy()
    dataset.models = [model := blob()]
    first = dataset.stat_sum()
    for scale in [*scales, 1]:
        model.spectral_model.amplitude.value = scale * 1e-11
        last = dataset.stat_sum()
    assert last == pytest.approx(first, abs=1e-3)


def test_errors_of_a_wide_source_hold_the_backgrounds_freedom():
    def halo():
        model = blob(3e-11, sigma=0.6)
        model.spectral_model.index.frozen = True
        return model

    pulls = []
    for sky in range(6):  # each has other departures from the templates
        mock = mock_datasets(halo(), GEOM, random_state=seed(sky))
        dataset = NNBackgroundMaker().make_dataset(mock.sample(seed(sky)))
        amplitude = fitted(dataset, model=halo())
        pulls.append((amplitude.value - 3e-11) / amplitude.error)
    assert abs(np.mean(pulls)) < 4 / 6**0.5 and np.sum(np.square(pulls)) < 28
    signal, expected = dataset.npred_signal().data, dataset.npred().data + 1e-30
    assert amplitude.error / amplitude.value > 1.5 * np.sum(signal**2 / expected) ** -0.5


def parabola(dataset, model, centre, step):
    """The best amplitude and its error, from the statistic at three amplitudes."""
    dataset.models, values = [model], []
    for k in (-1, 0, 1):
        model.spectral_model.amplitude.value = centre + k * step
        values.append(dataset.stat_sum())
    curvature, slope, _ = np.polyfit([-1, 0, 1], values, 2)
    return centre - step * slope / (2 * curvature), step / curvature**0.5


def test_runs_that_scatter_about_their_templates_are_no_negative_sky(runs, monkeypatch):
    """The counts have no noise, and the levels lie evenly about one: the best sky is none."""
    many = [run.copy(name=f"{k}-{run.name}") for k in range(8) for run in runs]
    for run, level in zip(many, np.repeat(np.linspace(0.8, 1.2, 8), 4), strict=True):
        run.counts = run.background * level
    monkeypatch.setattr("gammapy_nn.datasets.pointings.IRREGULAR", -1)
    value, error = parabola(NNBackgroundMaker().make_dataset(many), blob(sigma=1.5), 0, 1e-12)
    assert abs(value) < 0.1 * error


def test_a_negative_sky_meets_no_wall(dataset):
    model = blob(index=1.5, sigma=0.5, east=1.0)
    errors = [parabola(dataset, model, a, 1e-14)[1] for a in np.linspace(0, -1e-11, 30)]
    assert np.abs(np.diff(np.log(errors))).max() < np.log(2)


def test_flux_points_with_limits(dataset):
    fitted(dataset)
    points = FluxPointsEstimator(AXIS.edges[::3], selection_optional="all").run([dataset])
    flux, error = points.flux.quantity.ravel(), points.flux_err.quantity.ravel()
    truth = blob().spectral_model.integral(AXIS.edges[:-1:3], AXIS.edges[3::3])
    assert worst_pull(flux, error, truth) < 4
    np.testing.assert_allclose((points.flux_ul.quantity.ravel() - flux) / error, 2.2, atol=0.6)
    assert (points.norm_sensitivity.data > 0).all() and (points.sqrt_ts.data > 2).all()


def test_asimov_data_give_back_their_model_and_leave_the_real_ones_alone(dataset):
    dataset.models = [model := blob()]
    before, asimov = dataset.stat_sum(), dataset.to_asimov_dataset()
    with model.parameters.restore_status():
        model.spectral_model.amplitude.value /= 2
        assert fitted(asimov, model=model).value == pytest.approx(1e-11, rel=0.002)
        model.spectral_model.amplitude.value *= 3
        asimov.stat_sum()
    assert dataset.stat_sum() == pytest.approx(before, abs=1e-3)


def test_priors_count(dataset):
    model = blob()
    model.spectral_model.index.prior = GaussianPrior(mu=3, sigma=0.001)
    fitted(dataset, model=model)
    assert model.spectral_model.index.value == pytest.approx(3, abs=0.005)


def test_joint_fit_with_a_stock_dataset(dataset):
    maker = NNBackgroundMaker(circle(0.5))
    stock = Datasets([maker.run(run) for run in wobble_runs().sample(seed(1))]).stack_reduce()
    one, two, both = fitted(dataset), fitted(stock), fitted(dataset, stock)
    assert both.error**-2 == pytest.approx(one.error**-2 + two.error**-2, rel=0.1)
    mean = np.average([one.value, two.value], weights=[one.error**-2, two.error**-2])
    assert abs(both.value - mean) < 0.5 * both.error


def test_counts_outside_mask_fit_change_nothing(runs, dataset):
    other = GEOM.region_mask([circle(0.25, blob(east=0.9).position)])
    for run in runs:
        run.counts.data += 5 * other.data * run.mask_safe.data * (run.background.data > 0.3)
    spoilt = NNBackgroundMaker().make_dataset(runs)
    spoilt.mask_fit = dataset.mask_fit = ~other
    clean, masked = fitted(dataset), fitted(spoilt)
    assert abs(masked.value - clean.value) < 0.3 * clean.error


def test_runs_without_templates(runs):
    for run in runs:
        run.background = None
    amplitude = fitted(NNBackgroundMaker().make_dataset(runs))
    assert abs(amplitude.value - 1e-11) < 4 * amplitude.error < 5e-12


def test_a_stack_gives_a_wide_source_a_wider_error(runs, dataset):
    def error(dataset):
        halo = blob(1e-12, sigma=0.7, name="halo")
        halo.parameters.freeze_all()
        halo.spectral_model.amplitude.frozen = False
        dataset.models = [halo, source := blob()]
        source.spatial_model.freeze()
        assert Fit().run([dataset]).success
        return halo.spectral_model.amplitude.error

    assert error(NNBackgroundMaker().make_dataset(Datasets(runs).stack_reduce())) > error(dataset)


@pytest.mark.parametrize("radius", [0.1, 0.5])
def test_significance_is_of_what_the_models_leave(dataset, radius):
    before = dataset.significance_map(radius * u.deg).data
    assert np.nanmax(before) > 6 and np.nanmax(before) - before[20, 20] < 3
    fitted(dataset)
    after = dataset.significance_map(radius * u.deg).data
    assert np.nanmax(np.abs(after)) < 5 and 0.5 < np.nanstd(after) < 1.4
