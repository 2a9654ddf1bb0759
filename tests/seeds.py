"""Seeds of simulated test data. ``TEST_SEED=1 make test`` draws all of it anew."""

import os

import numpy as np

_SHIFT = 1000 * int(os.environ.get("TEST_SEED", "0"))


def seed(number: int = 0) -> int:
    """The seed of a test's draw ``number``."""
    return _SHIFT + int(number)


def generator(number: int = 0) -> np.random.Generator:
    """A random generator with that seed."""
    return np.random.default_rng(seed(number))
