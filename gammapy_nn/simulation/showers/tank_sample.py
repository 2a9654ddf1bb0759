"""Simulated events of a tank array, and their file."""

from dataclasses import dataclass

from astropy.io import fits
from astropy.table import Table

from ...utils.files import PathLike, atomic_path, existing_file

FORMAT, VERSION = "gammapy_nn tank sample", 1
_TABLES = ("events", "hits", "pmts")


@dataclass(repr=False, eq=False)
class TankSample:
    """Simulated events of a water-Cherenkov array.

    Attributes
    ----------
    events : `~astropy.table.Table`
        A row for each triggered event: ``obs_id``, ``event_id``, the true values, ``n_hits``,
        and ``weight``, which makes the impact points uniform in area. Its ``meta`` holds what
        was thrown.
    hits : `~astropy.table.Table`
        ``obs_id``, ``event_id``, ``pmt_id``, ``charge`` in photoelectrons and ``time`` from the
        event's median hit, in the order of ``events``.
    pmts : `~astropy.table.Table`
        ``pmt_id``, ``tank_id`` and the position ``x`` (north), ``y`` (west), ``z``.

    Examples
    --------
    ::

        sample = TankSample.read("tank_gammas.fits")
        print(sample.events["true_energy", "n_hits"])
    """

    events: Table
    hits: Table
    pmts: Table

    def __repr__(self) -> str:
        return f"TankSample({len(self.events)} events, {len(self.hits)} hits)"

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a FITS file with the tables EVENTS, HITS and PMTS.

        Parameters
        ----------
        path : str or `~pathlib.Path`
        overwrite : bool, optional
            Whether to replace an existing file. Default is False.
        """
        hdus = fits.HDUList([fits.PrimaryHDU()])
        hdus[0].header.update(FORMAT=FORMAT, VERSION=VERSION)
        for name in _TABLES:
            hdus.append(fits.table_to_hdu(getattr(self, name)))
            hdus[-1].name = name
        with atomic_path(path, overwrite) as partial:
            hdus.writeto(partial)

    @classmethod
    def read(cls, path: PathLike) -> "TankSample":
        """Read a file that `write` wrote."""
        path = existing_file(path)
        try:
            with fits.open(path, memmap=False) as hdus:
                header = hdus[0].header
                if header.get("FORMAT") != FORMAT:
                    raise ValueError("it is another kind of FITS file")
                if header["VERSION"] > VERSION:
                    raise ValueError(f"its version {header['VERSION']} needs a newer gammapy_nn")
                return cls(*(Table.read(hdus[name], mask_invalid=False) for name in _TABLES))
        except (OSError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"Cannot read {path} as a tank sample: {error}") from error
