"""Finding, from the data, a default feature that is the simulation's truth under another name."""

import logging
from collections.abc import Sequence

import numpy as np
from astropy.table import Table

from .columns import find_column, unit_of, values
from .names import is_brightness, is_pointing, words
from .splits import shower_ids

log = logging.getLogger(__name__)

#: More showers than these would only slow the check.
MAX_SHOWERS = 5000
#: The best instruments resolve the energy to about 5%. A column that gives it to 2% is no
#: measurement.
MIN_RESOLUTION = 0.02
#: Nor may that be owed to a narrow spectrum: it must be this small a share of the spectrum's width.
_SHARE_OF_SPECTRUM = 0.05
#: With fewer showers, a measurement can reach that resolution by chance.
_MIN_SHOWERS = 20
#: A measurement puts some showers out of order. It does not rise this many times and never fall.
_MIN_STEPS = 100
#: Nor does it sort this many events rightly that lie within this factor of a threshold in energy.
_MIN_CLOSE_EVENTS, _CLOSE = 30, 1.1
#: A column is a copy if a straight line gives it to this share of its spread: six digits' rounding.
_ROUNDING = 1e-4

_ADVICE = "Remove that column, or name the features: those that you name are not checked."


def refuse_truth(events: Table, features: Sequence[str]) -> None:
    """Raise an error that names each of ``features`` that is a function of a column of truth.

    The truth is in the columns ``true_*`` and ``mc_*``. Two kinds of feature may follow it: the
    pointing, which is the true direction of a point source, and an amount of light, which in a
    toy model without noise is proportional to the energy.
    """
    truths = [
        name
        for name, column in events.columns.items()
        if words(name)[:1] in (["true"], ["mc"]) and _is_number(column)
    ]
    features = [name for name in features if _is_number(events[name])]
    if not (truths and features):
        return
    sample = events[truths + features][_one_event_a_shower(events)]
    columns = {name: values(sample, name, unit_of(sample, name)) for name in sample.colnames}
    energy = find_column(events, "true_energy")
    leaks: dict[str, str] = {}
    for truth in sorted(truths, key=lambda name: name != energy):
        order = np.argsort(columns[truth])
        for name in features:
            if name in leaks or (is_pointing(name) and truth != energy):
                continue
            known = np.isfinite(columns[truth]) & np.isfinite(columns[name])
            rows = order[known[order]]
            if _gives_away(columns[name][rows], columns[truth][rows], truth == energy):
                leaks[name] = truth
    for name in filter(is_brightness, list(leaks)):
        log.warning("The feature %r follows %r without any scatter", name, leaks.pop(name))
    if leaks:
        found = "; ".join(f"{name!r} gives {truth!r} away" for name, truth in leaks.items())
        raise ValueError(
            f"The default features hold the truth: {found}, more exactly than a measurement "
            f"could. {_ADVICE}"
        )


def refuse_labels(features: Sequence[str]) -> None:
    """Raise an error that names ``features``, each of which tells gammas from hadrons alone."""
    if features:
        raise ValueError(
            f"The default features give the label away: {', '.join(map(repr, features))} alone "
            "separates all gammas from all hadrons, as a particle id or a setting of the "
            f"simulation does. {_ADVICE}"
        )


def _is_number(column: np.ndarray) -> bool:
    return isinstance(column, np.ndarray) and column.ndim == 1 and column.dtype.kind in "biuf"


def _one_event_a_shower(events: Table) -> np.ndarray:
    """Rows that are independent of each other. The ids are hashes, so their order is random."""
    return np.unique(shower_ids(events), return_index=True)[1][:MAX_SHOWERS]


def _gives_away(column: np.ndarray, truth: np.ndarray, is_energy: bool) -> bool:
    """Whether ``column`` is a function of ``truth``, which is sorted."""
    if len(truth) < _MIN_SHOWERS or np.ptp(column) == 0 or np.ptp(truth) == 0:
        return False
    steps = _ordered_steps(column, truth)
    if len(steps) >= _MIN_STEPS:
        return True
    if is_energy:
        return _has_sharp_steps(truth, steps) or _resolves_energy(column, truth)
    return _is_copy(column, truth)


def _ordered_steps(column: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The rows at which ``column`` changes; none unless it is a monotonic function of ``truth``."""
    change = np.diff(column)
    is_monotonic = change.min() >= 0 or change.max() <= 0
    is_function = not change[np.diff(truth) == 0].any()
    return np.flatnonzero(change * (is_monotonic and is_function)) + 1


def _has_sharp_steps(energy: np.ndarray, steps: np.ndarray) -> bool:
    """Whether so many events lie close to ``steps`` that a measurement would mix some of them up.

    That is so for a bin of the energy. A step counts for the events on its emptier side.
    """
    ends = np.r_[0, steps, len(energy)]
    first = np.maximum(np.searchsorted(energy, energy[steps - 1] / _CLOSE), ends[:-2])
    last = np.minimum(np.searchsorted(energy, energy[steps] * _CLOSE, side="right"), ends[2:])
    n_close = np.minimum(steps - first, last - steps) - 1  # the nearest can be at any distance
    return bool(n_close.sum() >= _MIN_CLOSE_EVENTS)


def _is_copy(column: np.ndarray, truth: np.ndarray) -> bool:
    """Whether ``column`` is ``truth`` with another unit or zero."""
    if len(np.unique(truth)) < _MIN_SHOWERS:
        return False
    return bool(1 - np.corrcoef(column, truth)[0, 1] ** 2 < _ROUNDING**2)


def _resolves_energy(column: np.ndarray, energy: np.ndarray) -> bool:
    """Whether the neighbours in ``column`` give most events' energies to `MIN_RESOLUTION`.

    This also finds a copy that was rounded or smeared a little, or that some rows lack.
    """
    # Rows of equal energy are one shower, even in a table without ids.
    energy, rows = np.unique(np.where(energy > 0, energy, np.inf), return_index=True)
    column, log_energy = column[rows][np.isfinite(energy)], np.log(energy[np.isfinite(energy)])
    if len(column) < _MIN_SHOWERS:
        return False
    # Among equal values, an order by energy would pass for knowledge of it.
    shuffled = np.random.default_rng(0).permutation(len(column))
    order = shuffled[np.argsort(column[shuffled], kind="stable")]
    column, log_energy = column[order], log_energy[order]
    scales = [column, np.log(np.abs(column))] if column[0] * column[-1] > 0 else [column]
    resolution = min(_interpolation_error(scale, log_energy) for scale in scales)
    return resolution < min(MIN_RESOLUTION, _SHARE_OF_SPECTRUM * log_energy.std())


def _interpolation_error(x: np.ndarray, y: np.ndarray) -> float:
    """The distance from the line between their two neighbours within which 68% of ``y`` lie."""
    span = x[2:] - x[:-2]
    share = np.divide(x[1:-1] - x[:-2], span, out=np.full(len(span), 0.5), where=span != 0)
    return float(np.quantile(np.abs(y[:-2] + share * (y[2:] - y[:-2]) - y[1:-1]), 0.68))
