"""The table of geometry and features that the hits of each event give."""

import astropy.units as u
import numpy as np
from astropy.table import Table

from ..columns import require, result_table
from .calibration import Calibration
from .hits import Layout, flat_hits
from .shower import OUTPUTS, reconstruct

BLOCK = 2000  # events whose hits are unpacked at once
#: A core may lie this many array radii from the centre.
REACH = 2.5


def hit_features(
    events: Table, pmts: Table | Layout, calibration: Calibration | None = None
) -> Table:
    """Direction, core and every feature but the two energy proxies. It needs no training.

    Parameters
    ----------
    events : `~astropy.table.Table`
        Events with hits, from `attach_hits` or `read_tank_events`.
    pmts : `~astropy.table.Table`
        The array; see `WaterReconstructor`.
    calibration : `Calibration`, optional
        Default is round figures. A trained `WaterReconstructor` has the array's own.

    Returns
    -------
    table : `~astropy.table.Table`
        A row for each event. Those that cannot be fitted have NaN, and ``direction_is_valid``
        is False.

    References
    ----------
    *HAWC Performance Enhanced by Machine Learning in Gamma-Hadron Separation*.

    Examples
    --------
    ::

        gammas, pmts = read_tank_events("tank_gammas.fits")
        print(hit_features(gammas, pmts)["f_hit", "compactness", "pincness"])
    """
    require(events, [])
    layout = pmts if isinstance(pmts, Layout) else Layout.from_table(pmts)
    calibration = calibration or Calibration()
    tank, xyz = layout.tank[layout.is_working], layout.xyz[layout.is_working]
    tank_pmts = np.bincount(tank).astype(float)
    tank_xyz = np.stack([np.bincount(tank, column) / tank_pmts for column in xyz.T], axis=1)
    reach = REACH * np.hypot(*xyz[:, :2].T).max()
    out = np.empty((len(events), len(OUTPUTS)))
    for start in range(0, max(len(events), 1), BLOCK):
        bounds, pmt, charge, time = flat_hits(events[start : start + BLOCK], layout)
        out[start : start + BLOCK] = reconstruct(
            *(bounds, layout.xyz[pmt], layout.tank[pmt], charge, time, tank_xyz, tank_pmts, reach),
            *(np.array(calibration.front), np.array(calibration.charge_spread)),
        )
    valid = np.asarray(np.isfinite(out).all(axis=1))
    found = dict(zip(OUTPUTS, out[valid].T, strict=True))
    north, west, up, x, y = (found.pop(name) for name in OUTPUTS[:5])
    altitude = np.degrees(np.arcsin(up)) * u.deg
    columns = {
        "reco_alt": altitude,
        "reco_az": np.degrees(np.arctan2(-west, north)) % 360 * u.deg,
        "reco_core_x": (x + layout.center[0] - north / up * layout.center[2]) * u.m,
        "reco_core_y": (y + layout.center[1] - west / up * layout.center[2]) * u.m,
        "core_distance": np.hypot(x, y) * u.m,
        "zenith": 90 * u.deg - altitude,
        "f_hit": found.pop("n_hit") / len(tank),
        "f_tank": found.pop("n_tank") / len(tank_pmts),
    }
    return result_table(columns | found, valid, "direction_is_valid")
