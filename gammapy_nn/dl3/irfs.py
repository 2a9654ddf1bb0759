"""The response functions of one zenith bin, and their file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import astropy.units as u
import numpy as np
from astropy.io import fits
from astropy.table import Table
from gammapy.irf import IRF_REGISTRY

from ..reco.features import ZenithRange
from ..utils.files import PathLike, expand
from ..utils.fits_file import read_fits, write_fits
from .cuts import Cuts

KIND, VERSION = "set of IRFs", 1
#: GADF's HDU_TYPE: its HDU_CLASS, and the name under which gammapy looks for the extension.
HDUS = {
    "aeff": ("aeff_2d", "EFFECTIVE AREA"),
    "edisp": ("edisp_2d", "ENERGY DISPERSION"),
    "psf": ("psf_table", "PSF_2D_TABLE"),
    "rad_max": ("rad_max_2d", "RAD_MAX"),
    "bkg": ("bkg_2d", "BACKGROUND"),
}
GADF = {
    "HDUCLASS": "GADF",
    "HDUDOC": "https://github.com/open-gamma-ray-astro/gamma-astro-data-formats",
    "HDUVERS": "0.3",
}


def to_gammapy(kind: str, hdu: fits.BinTableHDU) -> Any:
    """An extension as gammapy reads it from a file."""
    return IRF_REGISTRY.get_cls(HDUS[kind][0]).from_table(Table.read(hdu))


class IRFs:
    """The response functions of one zenith bin, with the cuts that they were made with.

    `make_irfs` makes them.

    Attributes
    ----------
    cuts : `Cuts`
    zenith : `~gammapy_nn.reco.features.ZenithRange`
        The cosines of the simulated zenith angles, and the margin allowed around them.
    models : dict
        The models that the simulations went through, as `~gammapy_nn.reco.io.model_record` gives
        them. A run must have gone through the same.
    path : `~pathlib.Path` or None
        The file that `read` took them from.

    References
    ----------
    *Data formats for gamma-ray astronomy* (GADF), version 0.3.

    Examples
    --------
    ::

        irfs = IRFs.read("irfs.fits")
        print(irfs.safe_energy_range)
        irfs.to_gammapy()["aeff"].peek()
    """

    def __init__(
        self,
        hdus: Mapping[str, fits.BinTableHDU],
        cuts: Cuts,
        zenith: ZenithRange,
        models: Mapping[str, str] | None = None,
    ) -> None:
        self._hdus, self.cuts, self.zenith = dict(hdus), cuts, zenith
        self.models = dict(models or {})
        self.path: Path | None = None

    def __repr__(self) -> str:
        low, high = self.safe_energy_range.value
        return (
            f"IRFs({'point-like' if self.is_point_like else 'full-enclosure'}, zenith "
            f"{zenith_text(self.zenith)}, safe from {low:.3g} to {high:.3g} TeV)"
        )

    @property
    def label(self) -> str:
        """The IRFs and their file, for a message."""
        return f"the IRFs of {self.path or zenith_text(self.zenith)}"

    @property
    def is_point_like(self) -> bool:
        """Whether the theta cut is part of the response."""
        return "rad_max" in self._hdus

    @property
    def zenith_range(self) -> u.Quantity:
        """The least and the greatest simulated zenith angle."""
        return _angles(self.zenith) * u.deg

    @property
    def safe_energy_range(self) -> u.Quantity:
        """The reconstructed energies for which there was enough simulation."""
        return [self._hdus["aeff"].header[key] for key in ("LO_THRES", "HI_THRES")] * u.TeV

    def to_hdus(self, live_fraction: float = 1.0) -> dict[str, fits.BinTableHDU]:
        """GADF extensions by their HDU_TYPE.

        gammapy multiplies the background by the time on target, dead time included, so it is
        scaled by a run's ``live_fraction``.
        """
        hdus = {kind: hdu.copy() for kind, hdu in self._hdus.items()}
        for hdu in hdus.values():
            # They depend on the offset alone, so either of GADF's alignments describes them.
            hdu.header["FOVALIGN"] = "RADEC"
            if "DATE" in hdu.header:  # pyirf's has a space, which FITS does not allow
                hdu.header["DATE"] = hdu.header["DATE"].replace(" ", "T")
        if "bkg" in hdus:
            hdus["bkg"].data["BKG"] *= live_fraction
        return hdus

    def to_gammapy(self, live_fraction: float = 1.0) -> dict[str, Any]:
        """gammapy's objects, as `gammapy.data.Observation.create` takes them."""
        return {kind: to_gammapy(kind, hdu) for kind, hdu in self.to_hdus(live_fraction).items()}

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a FITS file that `gammapy.irf.load_irf_dict_from_file` reads too.

        Parameters
        ----------
        path : str or `~pathlib.Path`
        overwrite : bool, optional
            Whether to replace an existing file. Default is False.
        """
        hdus = [*self.to_hdus().values(), self.cuts.to_hdu()]
        meta = {"zenith": self.zenith.to_dict(), "models": self.models}
        write_fits(path, KIND, VERSION, meta, hdus, overwrite)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read a file that `write` wrote."""
        with read_fits(path, KIND, VERSION) as (hdus, meta):
            found = {kind: hdus[name].copy() for kind, (_, name) in HDUS.items() if name in hdus}
            cuts, zenith = Cuts.from_hdu(hdus["CUTS"]), ZenithRange.from_dict(meta["zenith"])
            irfs = cls(found, cuts, zenith, meta.get("models"))
        irfs.path = expand(path).absolute()
        return irfs


def _angles(zenith: ZenithRange) -> np.ndarray:
    return np.rad2deg(np.arccos(np.array([zenith.cos_max, zenith.cos_min], dtype=float)))


def zenith_text(zenith: ZenithRange) -> str:
    """A range of zenith angles, for a message."""
    return " to ".join(dict.fromkeys(f"{angle:.1f}" for angle in _angles(zenith))) + " deg"


def cosine_distance(zenith: ZenithRange, cosine: Any) -> np.ndarray:
    """How far cosines lie outside the simulated range; 0 inside."""
    return np.abs(np.clip(cosine, zenith.cos_min, zenith.cos_max) - cosine)


def as_list(irfs: IRFs | Sequence[IRFs]) -> list[IRFs]:
    """One set of response functions or several, as a list that is not empty."""
    listed = [irfs] if isinstance(irfs, IRFs) else list(irfs)
    if not listed:
        raise ValueError("No IRFs are given")
    return listed
