"""Random generators that leave the global state alone."""

import numpy as np

RandomState = int | np.random.Generator | np.random.RandomState | None


def make_rng(random_state: RandomState) -> np.random.Generator:
    """A generator from a seed, from another generator, or from fresh entropy for None."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31, size=4))
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"random_state must be a non-negative integer, a generator or None: {random_state!r}"
        ) from error


def member_seeds(random_state: RandomState, n: int) -> list[int]:
    """One seed for each of ``n`` members, drawn from the parent."""
    return [int(seed) for seed in make_rng(random_state).integers(2**31 - 1, size=n)]
