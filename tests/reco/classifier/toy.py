"""Two classes whose best possible separation is known."""

import astropy.units as u
import numpy as np
from astropy.table import Table
from scipy.stats import norm

from gammapy_nn.reco import GammaHadronClassifier
from tests.seeds import generator, seed

FEATURES = ["width", "size", "annulus_0", "annulus_1", "annulus_2"]
#: The classes lie 2 sigma apart, along the difference of two correlated features.
BEST_AUC = norm.cdf(2 / np.sqrt(2))
_NETWORK = {"hidden": [8], "max_epochs": 3}
QUICK = {
    "blend": {"trees": {"n_trees": 10, "learning_rate": 0.3}, "networks": _NETWORK},
    "bdt": {"n_trees": 10},
    "mlp": _NETWORK,
    "cnn": _NETWORK | {"channels": [2, 2]},
    "cuts": {},
}


def toy(n, seed, is_gamma):
    rng = generator(2 * seed + is_gamma)
    shared, own = rng.normal(size=n), rng.normal(0 if is_gamma else 2, 1, n)
    table = Table({"obs_id": np.full(n, 2 * seed + is_gamma), "event_id": np.arange(n)})
    table["width"] = (0.2 + 0.02 * (shared + 0.5 * own)) * u.deg
    table["size"] = 100 * np.exp(shared)
    for name in FEATURES[2:]:
        table[name] = rng.random(n)
    table["zenith"] = rng.uniform(10, 30, n) * u.deg
    return table


def both(n, seed=0):
    return toy(n, seed, True), toy(n, seed, False)


def quick(method="bdt", features=FEATURES, **kwargs):
    return GammaHadronClassifier(
        features, method, settings=QUICK[method], random_state=seed(), **kwargs
    )
