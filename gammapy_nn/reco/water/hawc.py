"""HAWC's own event columns, under this package's names."""

import astropy.units as u
import numpy as np
from astropy.table import Table

from ..columns import require, unit_of, values
from ..splits import hash_columns

#: The middle of the on-array cores of the public event lists, in HAWC's coordinates, in m.
ARRAY_CENTER = (38.4, 247.0)


def _quotient(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(len(top), np.nan), where=bottom > 0)


# Our name: HAWC's columns with the units they have, and the formula.
_RULES = {
    "f_hit": ({"nHitSP20": "", "nChAvail": ""}, _quotient),
    "compactness": ({"nHitSP20": "", "CxPE40": ""}, lambda n, q: n / np.maximum(q, 1)),
    # EVENT_ID starts again many times in a run.
    "shower_id": ({"gpsSec": "s", "gpsNanosec": "ns"}, lambda *t: hash_columns(*t).view(np.int64)),
    "pincness": ({"PINC": ""}, np.array),
    "ldf_chi2": ({"LDFChi2": ""}, np.array),
    "log_energy_nn": ({"logNNEnergyV2": ""}, lambda log_gev: log_gev - 3),
    "log_energy_gp": ({"logGPV2": ""}, lambda log_gev: log_gev - 3),
    "reco_energy": ({"logNNEnergyV2": ""}, lambda log_gev: 10 ** (log_gev - 3) * u.TeV),
    "zenith": ({"zenithAngle": "rad"}, lambda angle: np.degrees(angle) * u.deg),
    "core_distance": (
        {"coreX": "m", "coreY": "m"},
        lambda x, y: np.hypot(x - ARRAY_CENTER[0], y - ARRAY_CENTER[1]) * u.m,
    ),
}


def with_hawc_features(events: Table) -> Table:
    """A HAWC event list with the features that its columns give; any other table as it is.

    HAWC's lists are known by ``nHitSP20`` and ``nChAvail``. They give ``f_hit``, ``zenith``,
    ``core_distance``, ``pincness``, ``compactness``, ``ldf_chi2``, ``log_energy_nn``,
    ``log_energy_gp``, ``reco_energy`` and ``shower_id``. Columns that exist are kept, and the
    input is unchanged.

    Parameters
    ----------
    events : `~astropy.table.Table`
        A HAWC event list, or any other.

    Returns
    -------
    events : `~astropy.table.Table`

    References
    ----------
    *HAWC Performance Enhanced by Machine Learning in Gamma-Hadron Separation*.

    Examples
    --------
    ::

        events = with_hawc_features(read_events("hawc_events.fits"))
    """
    require(events, [])
    present = set(events.colnames)
    if not {"nHitSP20", "nChAvail"} <= present:
        return events
    events = Table(events, copy=False)
    for name, (sources, formula) in _RULES.items():
        if name not in present and set(sources) <= present:
            inputs = [values(events, x, unit_of(events, x) and unit) for x, unit in sources.items()]
            events[name] = formula(*inputs)  # type: ignore[operator]
    return events
