"""How far beyond its training values a feature may lie before an event counts as invalid."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from .names import is_brightness, is_zenith, words

log = logging.getLogger(__name__)

#: The least and the greatest value that a model takes.
Limits = tuple[float, float]

#: The tail of a feature is its outer tenth of training values, on either side. It counts as
#: at least a third of the range, which leaves room for a sample that is thrown a little wider.
_TAIL, _SHORTEST_TAIL = 0.1, 1 / 3
#: A limit lies 3 to 8 lengths of the tail beyond its end, the more the smaller the sample. Of an
#: E^-2 spectrum, a new event passes k lengths beyond n training events once in (k + 1) n times.
_MIN_TAILS, _MAX_TAILS, _TAILS_OF_ONE_EVENT = 3.0, 8.0, 200.0
#: A feature that spans decades, as a size does, may fall to this share of its least training value.
_FAINTEST = 0.1
#: Such a feature has its median in this lowest part of its range, and ...
_SKEWED = 0.25
#: ... a threshold: its lower tail spans less than this factor. An angle or a distance goes to zero.
_THRESHOLD_FACTOR = 20.0
#: Fewer events cannot tell the two apart.
_EVENTS_FOR_THRESHOLD = 200
#: A feature that hardly varied, as in one run, may still change by this share of its value.
_MIN_MARGIN = 0.5
#: A constant has no effect on a model. Only at this many times its value is it another quantity.
_CONSTANT_FACTOR = 100.0
#: A logarithm may lie this far out: a factor of 9 if it is natural, and of 160 if it is decimal.
_LOG_MARGIN = 2.2
#: Events are lost in silence up to this share.
_QUIET_SHARE = 0.01
#: Limits are stored as JSON, which has no infinity.
_NO_LIMIT = float(np.finfo(np.float32).max)


def limits_of(name: str, training: np.ndarray) -> Limits:
    """The limits of the feature ``name``, from its finite ``training`` values."""
    levels = [0, _TAIL, 0.5, 1 - _TAIL, 1]
    low, inner_low, median, inner_high, high = np.quantile(training.astype(float), levels)
    n_tails = np.clip(_TAILS_OF_ONE_EVENT / np.sqrt(len(training)), _MIN_TAILS, _MAX_TAILS)
    tails = np.maximum([inner_low - low, high - inner_high], _SHORTEST_TAIL * (high - low))
    has_threshold = is_brightness(name) or (
        len(training) >= _EVENTS_FOR_THRESHOLD
        and median - low < _SKEWED * (high - low)
        and inner_low < _THRESHOLD_FACTOR * low
    )
    return _widened(name, low, high, n_tails * tails, has_threshold)


def limits_from_range(name: str, low: float, high: float) -> Limits:
    """The limits of a feature of which only the range is known: all of it counts as tail."""
    margins = np.full(2, _MIN_TAILS * (high - low))
    return _widened(name, low, high, margins, is_brightness(name))


def _widened(
    name: str, low: float, high: float, margins: np.ndarray, has_threshold: bool
) -> Limits:
    size = max(abs(low), abs(high))
    if low == high:
        below = above = _CONSTANT_FACTOR * size or _NO_LIMIT
    else:
        below, above = np.maximum(margins, _MIN_MARGIN * size)
        if "log" in words(name):
            below = above = _LOG_MARGIN
        elif has_threshold and low > 0:
            below = min(below, (1 - _FAINTEST) * low)
    natural = _natural_range(name) or (low, high)
    return float(min(low - below, natural[0])), float(max(high + above, natural[1]))


def _natural_range(name: str) -> Limits | None:
    """Values that are ordinary whatever training saw. The zenith angle has a rule of its own."""
    parts = words(name)
    if "cos" in parts:
        return -1.0, 1.0
    if is_zenith(name) or name == "pointing_alt":
        return 0.0, 90.0
    if {"leakage", "concentration"} & set(parts):
        return 0.0, 1.0
    if "width" in parts:  # pixels in one row have none
        return 0.0, 0.0
    return None


def within_limits(
    columns: Mapping[str, np.ndarray], limits: Mapping[str, Sequence[float]], n_events: int
) -> np.ndarray:
    """Whether no value of an event lies outside its limits. A NaN does not.

    Each of ``columns`` has one value for each event, or a row of them. If many events are outside,
    a warning names the column that loses the most.
    """
    outside, counts = np.zeros(n_events, dtype=bool), {}
    for name, (low, high) in limits.items():
        column = np.asarray(columns[name])
        far = (column < max(low, -_NO_LIMIT)) | (column > min(high, _NO_LIMIT))
        if far.any():
            far = (far & np.isfinite(column)).reshape(n_events, -1).any(axis=1)
            outside, counts[name] = outside | far, far.sum()
    if outside.sum() > _QUIET_SHARE * n_events:
        worst = max(counts, key=counts.__getitem__)
        log.warning(
            "%d of %d events are invalid, since they lie far outside the training range. "
            "In %d of them, %r is not between %.3g and %.3g.",
            *(outside.sum(), n_events, counts[worst], worst, *limits[worst]),
        )
    return ~outside
