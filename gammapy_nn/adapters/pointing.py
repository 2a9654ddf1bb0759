"""Where a run points, and under which conditions."""

from dataclasses import dataclass

import erfa
import numpy as np
import torch
from gammapy.data import Observation, ObservationMetaData
from gammapy.datasets import MapDataset

from ..fields.background import View
from .sky import angles, direction, offsets, tangent_axes, unit_vectors


@dataclass
class Pointing:
    """A fixed pointing.

    ``roll`` is the position angle of the zenith in radians, and ``conditions`` are the logarithms
    of cos(zenith), of the optical efficiency and of the events' median energy in TeV, NaN where
    unknown.
    """

    direction: np.ndarray
    instrument: str = ""
    roll: float = 0.0
    conditions: tuple[float, float, float] = (np.nan, np.nan, np.nan)

    @classmethod
    def of_dataset(cls, dataset: MapDataset) -> "Pointing | None":
        """For a dataset of one run that records it."""
        ra, dec, names = (run_column(dataset, key) for key in ("RA_PNT", "DEC_PNT", "TELESCOP"))
        if len(ra) != 1 or len(dec) != 1 or not np.isfinite(ra + dec).all():
            return None
        return cls(unit_vectors(ra[0], dec[0]), "".join(names.astype(str)))

    @classmethod
    def of_observation(cls, observation: Observation) -> "Pointing | None":
        """None for an observation in drift mode."""
        position = getattr(observation.pointing, "fixed_icrs", None)
        if position is None or not np.isfinite(vector := direction(position)).all():
            return None
        meta = observation.meta or ObservationMetaData()
        altitude, roll = _horizon(observation, vector)
        efficiency = (meta.optional or {}).get("MUONEFF")
        known = [np.sin(altitude), efficiency if isinstance(efficiency, int | float) else np.nan]
        zenith, irfs = (float(np.log(value)) if value > 0.05 else np.nan for value in known)
        name = meta.obs_info and meta.obs_info.telescope or ""
        return cls(vector, name, roll, (zenith, irfs, np.nan))

    def view(self, directions: np.ndarray, device: torch.device | str = "cpu") -> View:
        """How the run sees these ``directions``."""
        fov = offsets(directions, tangent_axes(self.direction, self.roll))
        return View(*(torch.as_tensor(np.array(a), device=device) for a in (fov, self.conditions)))


def run_column(dataset: MapDataset, name: str) -> np.ndarray:
    """One value for each run in ``dataset``, or none if its ``meta_table`` lacks the column."""
    table = dataset.meta_table
    return np.ravel(np.asarray(table[name]) if table and name in table.colnames else [])


def _horizon(observation: Observation, vector: np.ndarray) -> tuple[float, float]:
    """Altitude and parallactic angle in radians, to a fraction of a degree."""
    # With neither a location of its own nor metadata, gammapy's property raises an AttributeError.
    location = getattr(observation, "observatory_earth_location", None)
    mean = observation.meta and observation.meta.pointing and observation.meta.pointing.altaz_mean
    altitude = np.nan if mean is None else float(mean.alt.rad)
    if location is None or not np.isfinite(location.x):
        return altitude, 0.0
    lon, lat, _ = erfa.gc2gd(1, [axis.to_value("m") for axis in location.geocentric])
    if np.isfinite(altitude + (np.nan if mean is None else mean.az.rad)):
        hour, dec = erfa.ae2hd(mean.az.rad, altitude, lat)
    else:
        ra, dec = np.radians(angles(vector))
        hour = erfa.gmst82(observation.tmid.utc.jd, 0) + lon - ra
        altitude = erfa.hd2ae(hour, dec, lat)[1]
    return altitude, float(erfa.hd2pa(hour, dec, lat))
