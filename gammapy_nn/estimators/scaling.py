"""The Poisson fit of one factor on a known signal, for flux points and light curves."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

N_SIGMA_UL = 2
"""Of upper limits, as in gammapy."""

NORMS = ("norm", "norm_err", "norm_errn", "norm_errp", "norm_ul", "ts", "is_ul")


@dataclass
class Scaling:
    """``counts``, ``signal`` and the ``rest`` of the expectation, in the bins that have counts.

    ``total`` is the signal in all bins.
    """

    counts: np.ndarray
    signal: np.ndarray
    rest: np.ndarray
    total: float

    def __post_init__(self) -> None:
        lit = self.signal > 1e-9 * self.total
        self._counts, self._ratio = self.counts[lit], self.signal[lit] / (self.rest[lit] + 1e-30)
        # A deficit can take no bin's expectation below zero.
        self._least = -(1 - 1e-9) / self._ratio.max() if lit.any() else 0.0

    def statistic(self, norm: float) -> float:
        """Twice the negative log-likelihood, counted from that of no signal."""
        return 2 * float(norm * self.total - self._counts @ np.log1p(norm * self._ratio))

    def best(self) -> float:
        """The likeliest factor. It may be negative."""

        def slope(norm: float) -> float:
            return float(self._counts @ (self._ratio / (1 + norm * self._ratio)) - self.total)

        if slope(self._least) <= 0:
            return self._least
        return brentq(slope, self._least, (self._counts.sum() + 1) / self.total, rtol=1e-8)

    def estimate(self, inflation: float = 1.0, scale_error: float = 0.0) -> dict[str, float]:
        """The values of `NORMS`. Errors are multiplied by ``inflation``, and a relative
        ``scale_error`` is added in quadrature."""
        if not self.total > 0:
            return dict.fromkeys(NORMS, np.nan) | {"is_ul": True}
        norm = self.best()
        floor = self.statistic(norm)

        def distance(n_sigma: float, end: float) -> float:
            def rise(value: float) -> float:
                return self.statistic(value) - floor - n_sigma**2

            step = abs((brentq(rise, norm, end, rtol=1e-6) if rise(end) > 0 else end) - norm)
            return float(np.hypot(step * inflation, n_sigma * scale_error * norm))

        far = 3 * (self._counts.sum() + 10) / self.total
        down, up = distance(1, self._least), distance(1, far)
        return {
            "norm": norm,
            "norm_err": (down + up) / 2 if norm > self._least else up,
            "norm_errn": down,
            "norm_errp": up,
            "norm_ul": max(norm, 0) + distance(N_SIGMA_UL, far),
            "ts": max(-floor, 0.0),
            "is_ul": not (-floor >= N_SIGMA_UL**2 and norm > 0),
        }
