import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from gammapy_nn.reco.trees import Trees
from tests.seeds import generator, seed

RNG = generator()
X = RNG.normal(size=(600, 4)).astype(np.float32)
Y = X[:, 0] * X[:, 1] + X[:, 3]


def test_scikit_learn_forests_even_on_their_thresholds():
    forest = RandomForestRegressor(5, random_state=seed()).fit(X, Y)
    edge = np.repeat(forest.estimators_[0].tree_.threshold[:, None], 4, axis=1)
    x = np.vstack([X, edge, RNG.normal(size=(20_000, 4))]).astype(np.float32)
    trees = Trees.from_arrays(Trees.from_sklearn(forest).to_arrays())
    assert_allclose(trees.predict(x), forest.predict(x), atol=1e-6)
    assert_array_equal(trees.predict(x, n_jobs=2), trees.predict(x, n_jobs=1))
    forest = RandomForestClassifier(5, random_state=seed()).fit(X, Y > 0)
    assert_allclose(Trees.from_sklearn(forest).predict(X), forest.predict_proba(X)[:, 1], atol=1e-6)


@pytest.mark.parametrize("y", [Y, np.ones(len(Y))], ids=["splits", "one leaf"])
def test_lightgbm(y):
    booster = lightgbm.train({"verbosity": -1, "num_threads": 1}, lightgbm.Dataset(X, y), 20)
    trees = Trees.from_lightgbm(booster)
    assert_allclose(trees.predict(X), booster.predict(X), atol=1e-6)
    both = Trees.mean([trees, trees.shifted(2)])
    assert_allclose(both.predict(X), booster.predict(X) + 1, atol=1e-6)


def test_what_would_read_out_of_bounds_is_refused():
    stump = Trees(np.array([3, -1, -1]), np.array([0.0, 1, 2]), np.array([3]))
    assert_array_equal(stump.predict(X), 1 + (X[:, 3] > 0))
    with pytest.raises(ValueError, match="need 4 columns"):
        stump.predict(X[:, :3])
    with pytest.raises(ValueError, match="finite"):
        stump.predict(X * np.inf)
    for feature in ([0, 0, -1], [-1, 0, -1]):
        with pytest.raises(ValueError, match="do not form a tree"):
            Trees(np.array(feature), np.zeros(3), np.array([3]))
