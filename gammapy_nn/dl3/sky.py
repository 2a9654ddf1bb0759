"""Times as seconds from one epoch, and horizon coordinates turned into ICRS."""

import logging
from typing import Any

import astropy.units as u
import numpy as np
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.table import Column, Table
from astropy.time import Time
from astropy.utils import iers
from gammapy.utils.time import time_ref_from_dict

from ..reco import frames
from ..reco.columns import find_column, unit_of, values
from ..utils.offline import offline
from .settings import RunSettings

log = logging.getLogger(__name__)

#: TAI has no leap seconds, and for a century around this date a float64 resolves 0.5 microseconds.
TIME_KEYWORDS = {
    "MJDREFI": 51910,
    "MJDREFF": 0.0,
    "TIMEUNIT": "s",
    "TIMESYS": "TAI",
    "TIMEREF": "LOCAL",
}
EPOCH = Time(51910, format="mjd", scale="tai")
SIDEREAL_DAY = 86164.0989  # s, one turn of the Earth
#: astropy transforms once in each such span of seconds. In between, the Earth just turns.
_SPAN = 1200.0
#: Three perpendicular directions at the declination 35 deg. The Sun, which bends light, never
#: comes near them or their opposites.
_PROBES = np.array([[2, 0, 1], [-1, 1, 1], [-1, -1, 1]]) / np.sqrt([6, 2, 3])
_BLOCK = 8192  # events whose vectors fit the processor's cache
#: Times outside these years are placeholders, or in another format than was given.
_YEARS = Time(["1970-01-01", "2100-01-01"], scale="tai")
#: The same span as Julian dates, wider by a day for the differences between time scales.
_FIRST_JD, _LAST_JD = _YEARS.jd + [-1, 1]
#: The day on which each format of times counts 0, as a Julian date, and its units in a day.
_FORMATS = {
    "unix": (2440587.5, 86400),
    "unix_tai": (2440587.5, 86400),
    "gps": (2444244.5, 86400),
    "mjd": (2400000.5, 1),
    "jd": (0.0, 1),
}


def to_seconds(time: Time) -> np.ndarray:
    """Seconds from `EPOCH`; NaN where masked."""
    with offline():
        tai = time.unmasked.tai
    seconds = (tai.jd1 - EPOCH.jd1) * 86400 + (tai.jd2 - EPOCH.jd2) * 86400
    return np.where(time.mask, np.nan, seconds)


def to_time(seconds: Any) -> Time:
    """The inverse of `to_seconds`."""
    days, rest = np.divmod(seconds, 86400)
    return Time(EPOCH.mjd + days, rest / 86400, format="mjd", scale="tai")


def column_seconds(table: Table, name: str, settings: RunSettings) -> np.ndarray:
    """A column of times as seconds from `EPOCH`; NaN where one is missing or impossible.

    It holds `~astropy.time.Time`, dates, numbers in the ``time_format`` of ``settings``, or the
    time elapsed since the table's MJDREFI and MJDREFF.
    """
    name = find_column(table, name)
    if name not in table.colnames:
        raise ValueError(f"the times are missing: there is no column {name!r}")
    column = table[name]
    if isinstance(column, Time):
        plain = column.unmasked
        known = _possible(np.where(column.mask, np.nan, plain.jd1 + plain.jd2), name)
        return to_seconds(column) if known.all() else _placed(plain[known], known)
    if column.ndim > 1:
        raise ValueError(f"the column {name!r} has several numbers in each row, not one time")
    if column.dtype.kind in "MSUO":
        return _date_seconds(column, name, settings)
    return _number_seconds(table, name, settings)


def _possible(jd: np.ndarray, name: str) -> np.ndarray:
    """Which Julian dates can be those of events. astropy fails on some of the others."""
    possible = (jd > _FIRST_JD) & (jd < _LAST_JD)
    if not possible.any() and len(np.unique(jd[np.isfinite(jd)])) > 1:
        raise ValueError(f"the column {name!r} has times outside the years 1970 to 2100")
    return possible


def _placed(time: Time, known: np.ndarray) -> np.ndarray:
    seconds = np.full(len(known), np.nan)
    if known.any():
        seconds[known] = to_seconds(time)
    return seconds


def _date_seconds(column: Column, name: str, settings: RunSettings) -> np.ndarray:
    dates = np.asarray(column) if column.dtype.kind == "M" else np.asarray(column, dtype=str)
    first, last = (np.array(year[:4]).astype(dates.dtype) for year in _YEARS.isot)
    known = (dates >= first) & (dates < last) & ~np.asarray(getattr(column, "mask", False))
    try:
        return _placed(
            Time(dates[known] if known.any() else dates, scale=settings.time_scale), known
        )
    except ValueError:
        raise ValueError(
            f"the column {name!r} must hold dates such as 2024-01-31T23:59:58.5"
        ) from None


def _number_seconds(table: Table, name: str, settings: RunSettings) -> np.ndarray:
    unit = unit_of(table, name)
    if table[name].dtype.itemsize < 8 and table[name].dtype.kind == "f":
        raise ValueError(f"the column {name!r} has 32-bit floats, which are too coarse for times")
    if form := settings.time_format:
        numbers = values(table, name, unit and (u.day if form.endswith("jd") else u.s))
        zero, per_day = _FORMATS[form]
        known = _possible(zero + numbers / per_day, name)
        scale = settings.time_scale if form.endswith("jd") else None
        return _placed(Time(numbers[known], format=form, scale=scale), known)
    if "MJDREFI" not in table.meta:
        raise ValueError(
            f"the column {name!r} holds plain numbers, and nothing says what they count. Set "
            "time_format (unix, unix_tai, gps, mjd or jd)"
        )
    elapsed = values(table, name, unit and u.s)
    if unit is None:
        elapsed = u.Unit(table.meta.get("TIMEUNIT", "s")).to(u.s, elapsed)
    seconds = elapsed + to_seconds(time_ref_from_dict({"MJDREFF": 0.0, **table.meta}))
    return np.where(_possible(EPOCH.jd + seconds / 86400, name), seconds, np.nan)


def _unit_vectors(coordinates: SkyCoord) -> np.ndarray:
    return np.moveaxis(coordinates.cartesian.xyz.value, 0, -1)


def _cos_sin(angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """To 0.02 arcsec. NumPy takes several times as long in double precision."""
    single = angle.astype(np.float32)
    cos, sin, rest = np.cos(single), np.sin(single), angle - single
    return cos - sin * rest, sin + cos * rest


def to_icrs(
    alt: np.ndarray, az: np.ndarray, seconds: np.ndarray, site: EarthLocation
) -> tuple[np.ndarray, np.ndarray]:
    """Right ascension and declination in degrees, from altitude and azimuth in radians.

    It is astropy's transformation without refraction, to 0.1 arcsec away from the Sun. That is a
    rotation plus the shift of aberration, so six directions determine it. ``seconds`` must be
    sorted.

    Even with its ``ErfaAstromInterpolator``, astropy takes ten times as long: over a second for a
    million events, which is several times the rest of the export.
    """
    ra, dec = np.empty((2, len(seconds)))
    if len(seconds) == 0:
        return ra, dec
    span = np.floor(seconds / _SPAN)
    bounds = np.r_[0, np.flatnonzero(np.diff(span)) + 1, len(span)]
    nodes = (span[bounds[:-1]] + 0.5) * _SPAN
    # Rows: towards the meridian on the equator, west, and the pole, in the ground frame.
    sin, cos = np.sin(site.lat.rad), np.cos(site.lat.rad)
    equatorial = np.array([[-sin, 0, cos], [0, 1, 0], [cos, 0, sin]])
    probe_alt, probe_az = frames.alt_az(np.vstack([_PROBES, -_PROBES]) @ equatorial) * u.rad
    with offline():
        frame = AltAz(obstime=to_time(nodes[:, None]), location=site)
        probes = _unit_vectors(SkyCoord(alt=probe_alt, az=probe_az, frame=frame).icrs)
        _warn_beyond_table(nodes[-1])
    rotations, shifts = _PROBES.T @ (probes[:, :3] - probes[:, 3:]) / 2, probes.sum(axis=1) / 4

    for k, node in enumerate(nodes):
        for start in range(bounds[k], bounds[k + 1], _BLOCK):
            rows = slice(start, min(start + _BLOCK, bounds[k + 1]))
            (flat, up), (north, east) = _cos_sin(alt[rows]), _cos_sin(az[rows])
            x, y, z = equatorial @ [flat * north, -flat * east, up]
            # Where the same point of the sky stood at the node's time.
            angle = (node - seconds[rows]) * (2 * np.pi / SIDEREAL_DAY)
            square = angle * angle  # higher powers take NumPy longer than all the rest
            sin, cos = angle * (1 - square / 6), 1 - square * (1 / 2 - square / 24)
            x, y, z = (
                rotations[k].T @ [x * cos - y * sin, x * sin + y * cos, z] + shifts[k, :, None]
            )
            ra[rows], dec[rows] = np.arctan2(y, x), np.arctan2(z, np.sqrt(x * x + y * y))
    ra[ra < 0] += 2 * np.pi
    return np.rad2deg(ra), np.rad2deg(dec)


def to_alt_az(position: SkyCoord, seconds: Any, site: EarthLocation) -> SkyCoord:
    """Where ``position`` stands at the given times, without refraction."""
    with offline():
        return position.transform_to(AltAz(obstime=to_time(seconds), location=site))


def _warn_beyond_table(seconds: float) -> None:
    last = iers.earth_orientation_table.get()["MJD"][-1].value
    if EPOCH.mjd + seconds / 86400 > last:
        log.warning(
            "The installed table of the Earth's rotation ends at MJD %d, so later positions can "
            "be 15 arcsec off. Upgrade the package astropy-iers-data.",
            last,
        )
