"""A run in the terms of GADF 0.3: as FITS extensions, or as gammapy's objects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.table import Column, Table
from gammapy.data import (
    GTI,
    EventList,
    EventListMetaData,
    FixedPointingInfo,
    Observation,
    ObservationMetaData,
)

from ..utils.offline import offline
from .cuts import Cuts
from .irfs import GADF, IRFs
from .sky import EPOCH, TIME_KEYWORDS, to_time

#: The type and the unit of each column of EVENTS.
_COLUMNS = {
    "EVENT_ID": ("i8", None),
    "TIME": ("f8", "s"),
    "RA": ("f8", "deg"),
    "DEC": ("f8", "deg"),
    "ENERGY": ("f8", "TeV"),  # rounding could move an event into another bin of the cuts
    "GAMMANESS": ("f4", None),
    "MULTIP": ("i2", None),
}
_BLOCK = 8192  # rows that stay in the processor's cache while all their columns are filled


@dataclass
class GadfRun:
    """The selected events of a run, their header, the good time, and any cuts and response."""

    columns: dict[str, np.ndarray]
    keywords: dict[str, Any]
    intervals: np.ndarray
    irfs: IRFs | None
    cuts: Cuts | None

    def _events_hdu(self) -> fits.BinTableHDU:
        # Rows that are in FITS byte order already are written without another copy.
        dtype = [(name, f">{_COLUMNS[name][0]}") for name in self.columns]
        rows = np.empty(len(self.columns["TIME"]), dtype)
        for start in range(0, len(rows), _BLOCK):
            for name, data in self.columns.items():
                rows[name][start : start + _BLOCK] = data[start : start + _BLOCK]
        hdu = fits.BinTableHDU(rows.view(fits.FITS_rec))
        for column in hdu.columns:
            column.unit = _COLUMNS[column.name][1]
        hdu.header.update(self.keywords)
        return hdu

    def to_hdus(self) -> dict[str, fits.BinTableHDU]:
        """The extensions by their HDU_TYPE."""
        meta = {**GADF, "HDUCLAS1": "GTI", "OBS_ID": self.keywords["OBS_ID"], **TIME_KEYWORDS}
        gti = Table(self.intervals, names=["START", "STOP"], units=["s", "s"], meta=meta)
        hdus = {"events": self._events_hdu(), "gti": fits.table_to_hdu(gti)}
        for kind, hdu in hdus.items():
            hdu.name = kind.upper()
        if self.irfs is not None:
            for kind, hdu in self.irfs.to_hdus(self.keywords["DEADC"]).items():
                hdu.header.update({k: self.keywords[k] for k in ("OBS_ID", "TELESCOP", "INSTRUME")})
                hdus[kind] = hdu
        return hdus

    def to_event_list(self) -> EventList:
        """The events, as gammapy would read them from the file."""
        table = Table(meta=self.keywords.copy())
        for name, data in self.columns.items():
            dtype, unit = _COLUMNS[name]
            table[name] = to_time(data) if name == "TIME" else Column(data, dtype=dtype, unit=unit)
        return EventList(table, EventListMetaData.from_header(self.keywords))

    def to_observation(self) -> Observation:
        """The observation, as gammapy would read it from the data store."""
        with offline():
            meta = ObservationMetaData.from_header(self.keywords)
        return Observation(
            obs_id=self.keywords["OBS_ID"],
            meta=meta,
            gti=GTI.create(*(to_time(ends) for ends in self.intervals.T), EPOCH.copy()),
            events=self.to_event_list(),
            pointing=FixedPointingInfo.from_fits_header(self.keywords),
            location=meta.location,
            **({} if self.irfs is None else self.irfs.to_gammapy(self.keywords["DEADC"])),
        )
