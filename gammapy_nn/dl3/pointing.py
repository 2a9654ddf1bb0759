"""The pointing columns: which rows have a pointing, and which place it follows."""

import astropy.units as u
import numpy as np
from astropy.coordinates import EarthLocation, SkyCoord
from astropy.table import Table

from ..reco import frames
from ..reco.columns import unit_of, values
from .sky import to_icrs

COLUMNS = ("pointing_alt", "pointing_az")
#: The pointing may wander this far, in degrees, for all but 1% of the events.
TOLERANCE = 0.1
#: This many rows, spread over the run, give its pointing.
_SAMPLES = 1000
#: Writers mark an unknown number with these, but each is a possible azimuth too.
_DOUBTFUL_AZIMUTHS = (0, -1, -9, -99)
#: No drive turns further from north, in degrees.
_LARGEST_AZIMUTH = 720
#: The zenith in 32-bit radians lies this far beyond 90 deg, at most.
_ROUNDING = 1e-4


def has_columns(events: Table) -> bool:
    """Whether the table has both pointing columns."""
    return set(COLUMNS) <= set(events.colnames)


def _degrees(events: Table) -> list[np.ndarray]:
    return [values(events, name, u.deg) for name in COLUMNS]


def is_possible(events: Table) -> np.ndarray:
    """Which rows point above the horizon. NaN, masked cells, 0, -1 and -9999 do not."""
    alt, az = _degrees(events)
    return (alt > 0) & (alt < 90 + _ROUNDING) & (np.abs(az) <= _LARGEST_AZIMUTH)


def is_known(events: Table) -> np.ndarray:
    """Which rows of a run have a pointing that is no placeholder.

    A value such as the azimuth 0, or the zenith, counts only for a telescope that rests there.
    """
    possible, (alt, az) = is_possible(events), _degrees(events)
    as_written = values(events, "pointing_az", unit_of(events, "pointing_az"))
    doubtful = possible & (np.isin(as_written, _DOUBTFUL_AZIMUTHS) | (alt > 90 - _ROUNDING))
    known = possible & ~doubtful
    if not (known.any() and doubtful.any()):
        return possible
    alt, az, rows = np.deg2rad(alt), np.deg2rad(az), _sample(np.flatnonzero(known))
    *rest, radius = _centre(alt[rows], az[rows])
    if radius <= TOLERANCE:
        miss = frames.direction(alt[doubtful], az[doubtful]) - frames.direction(*np.deg2rad(rest))
        known[doubtful] = np.rad2deg(np.linalg.norm(miss, axis=1)) <= TOLERANCE
    return known


def followed_place(events: Table, seconds: np.ndarray, site: EarthLocation) -> SkyCoord:
    """The place that the pointing holds: in ICRS, or in AltAz for a telescope at rest."""
    rows = _sample(np.arange(len(events)))
    alt, az = (values(events, name, u.rad)[rows] for name in COLUMNS)
    ra, dec = np.deg2rad(to_icrs(alt, az, seconds[rows], site))
    sky, ground = _centre(dec, ra), _centre(alt, az)
    if min(sky[2], ground[2]) > TOLERANCE:
        raise ValueError(
            f"its pointing wanders by {sky[2]:.2f} deg on the sky. Check the site and the times, "
            "and that no two runs share this id, or give good time intervals that leave out the "
            "slewing"
        )
    if ground[2] < sky[2]:
        return SkyCoord(ground[1], ground[0], unit="deg", frame="altaz")
    return SkyCoord(sky[1], sky[0], unit="deg")


def _sample(rows: np.ndarray) -> np.ndarray:
    return rows[:: int(np.ceil(len(rows) / _SAMPLES))]


def _centre(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """The median latitude and longitude, and the radius that holds 99%, in degrees."""
    vectors = frames.direction(lat, lon)
    centre = np.median(vectors, axis=0)
    radius = np.quantile(np.linalg.norm(vectors - centre / np.linalg.norm(centre), axis=1), 0.99)
    return np.rad2deg([*frames.alt_az(centre), radius])
