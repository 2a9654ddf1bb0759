import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from gammapy_nn.reco.classifier import ROC
from tests.seeds import generator

scores = st.lists(st.integers(0, 6), min_size=1, max_size=30)


@given(scores, scores, st.integers(0, 1000))
def test_weighted_auc_with_ties_is_scikit_learns(gammas, hadrons, seed):
    weights = generator(seed).uniform(0.1, 5, len(gammas) + len(hadrons))
    labels = np.arange(len(weights)) < len(gammas)
    roc = ROC(gammas, hadrons, weights[labels], weights[~labels])
    assert roc.auc == pytest.approx(roc_auc_score(labels, gammas + hadrons, sample_weight=weights))


@given(scores, scores, st.floats(0, 1))
def test_working_points_keep_their_promise(gammas, hadrons, share):
    roc = ROC(gammas, hadrons)
    assert roc.at_gamma_efficiency(share)["gamma_efficiency"][0] >= share - 1e-8
    assert roc.at_hadron_efficiency(share)["hadron_efficiency"][0] <= share + 1e-8


def test_two_gaussians():
    rng = generator()
    roc = ROC(rng.normal(2, 1, 40_000), rng.normal(0, 1, 40_000))
    assert roc.auc == pytest.approx(norm.cdf(2**0.5), abs=4 * roc.auc_err)
    point = roc.at_hadron_efficiency(0.01)[0]
    assert point["hadron_efficiency"] == pytest.approx(0.01)
    assert point["hadron_efficiency_err"] == pytest.approx((0.01 * 0.99 / 40_000) ** 0.5)
    # It scatters by 0.008, mostly through the cut.
    assert point["gamma_efficiency"] == pytest.approx(norm.sf(norm.isf(0.01) - 2), abs=0.032)


def test_auc_error_is_the_scatter_for_weighted_and_reused_showers():
    rng = generator(1)
    showers = np.repeat(np.arange(100), 8)

    def draw(mean):
        return rng.normal(mean, 1, 100)[showers] + rng.normal(0, 0.3, 800)

    rocs = [
        ROC(draw(1), draw(0), *rng.exponential(1, (2, 800)), showers, showers) for _ in range(300)
    ]
    # A standard deviation of 300 values is uncertain by 4%.
    assert np.mean([r.auc_err for r in rocs]) == pytest.approx(
        np.std([r.auc for r in rocs]), rel=0.18
    )


def test_missing_scores_are_left_out():
    masked = np.ma.array([0.1, 0.95], mask=[False, True])
    assert ROC([0.9, np.nan], masked).auc == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], [1]), "no gammas"),
        (([1], [np.nan]), "no hadrons"),
        (([1], [0], [-1]), "not negative"),
        (([1], [0], [1, 1]), "differ in length"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        ROC(*arguments)


def test_percentages_are_refused():
    with pytest.raises(ValueError, match="between 0 and 1"):
        ROC([1], [0]).at_gamma_efficiency(80)
