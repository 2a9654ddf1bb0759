"""A folder of GADF files with both index tables, for `gammapy.data.DataStore`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import astropy.units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from gammapy.data import DataStore

from ..utils.files import PathLike, atomic_path, check_writable, expand
from .gadf import GadfRun
from .irfs import GADF, HDUS, IRFs
from .runs import Run
from .sky import TIME_KEYWORDS

INDEX_FILES = (DataStore.DEFAULT_OBS_TABLE, DataStore.DEFAULT_HDU_TABLE)
#: The keywords of EVENTS that the observation index repeats, and their units.
_INDEXED = {
    **dict.fromkeys(("OBS_ID", "OBS_MODE", "DEADC", "TELESCOP", "OBJECT")),
    **dict.fromkeys(("DATE-OBS", "TIME-OBS", "DATE-END", "TIME-END")),
    **dict.fromkeys(("RA_PNT", "DEC_PNT", "ALT_PNT", "AZ_PNT"), u.deg),
    **dict.fromkeys(("TSTART", "TSTOP", "ONTIME", "LIVETIME"), u.s),
}


def write_data_store(
    folder: PathLike, runs: Iterable[Run], irfs: IRFs | Sequence[IRFs], overwrite: bool = False
) -> DataStore:
    """Write a GADF 0.3 file for each run, and both index tables.

    Each file holds the events that pass the cuts, the good time, the response functions of the
    run's zenith angle, and the cuts. A run that cannot be used is refused before anything is
    written.

    Parameters
    ----------
    folder : str or `~pathlib.Path`
        It is made if it does not exist.
    runs : iterable of `Run`
    irfs : `IRFs` or list of them
    overwrite : bool, optional
        Whether to replace the index tables and the files of these runs. Default is False.
    """
    check_folder(folder, overwrite)
    return write_runs(folder, [run.with_irfs(irfs) for run in runs], overwrite)


def check_folder(folder: PathLike, overwrite: bool, runs: Sequence[GadfRun] = ()) -> Path:
    """The expanded ``folder``, if a data store of ``runs`` may be written there."""
    folder = expand(folder)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"The data store needs a folder, but {folder} is a file")
    names = Counter(_file_name(run) for run in runs)
    for run in runs:
        if names[_file_name(run)] > 1:
            raise ValueError(f"Run {run.keywords['OBS_ID']} is given twice")
    for name in (*INDEX_FILES, *names):
        check_writable(folder / name, overwrite)
    return folder


def _file_name(run: GadfRun) -> str:
    return f"run_{run.keywords['OBS_ID']:06d}.fits"


def write_runs(folder: PathLike, runs: Sequence[GadfRun], overwrite: bool) -> DataStore:
    """Write the runs' files, and last the index tables."""
    if not runs:
        raise ValueError("No run is given")
    folder, rows = check_folder(folder, overwrite, runs), []
    for run in runs:
        hdus, name = run.to_hdus(), _file_name(run)
        extra = [] if run.irfs is None else [run.irfs.cuts.to_hdu()]
        _write(folder / name, [*hdus.values(), *extra], overwrite)
        for kind, hdu in hdus.items():
            tag = HDUS[kind][0] if kind in HDUS else kind
            rows.append((run.keywords["OBS_ID"], kind, tag, ".", name, hdu.name))
    names = ("OBS_ID", "HDU_TYPE", "HDU_CLASS", "FILE_DIR", "FILE_NAME", "HDU_NAME")
    tables = {"OBS": _observation_index(runs), "HDU": Table(rows=rows, names=names)}
    for file, (kind, table) in zip(INDEX_FILES, tables.items(), strict=True):
        table.meta.update(GADF, HDUCLAS1="INDEX", HDUCLAS2=kind, EXTNAME=f"{kind}_INDEX")
        _write(folder / file, [fits.table_to_hdu(table)], overwrite)
    return DataStore.from_dir(folder)


def _write(path: Path, hdus: list[fits.BinTableHDU], overwrite: bool) -> None:
    with atomic_path(path, overwrite) as partial:
        fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(partial, checksum=True)


def _observation_index(runs: Sequence[GadfRun]) -> Table:
    table = Table(meta=dict(TIME_KEYWORDS))
    for name, unit in _INDEXED.items():
        if any(name in run.keywords for run in runs):
            table[name] = [run.keywords.get(name, float("nan") if unit else "") for run in runs]
            table[name].unit = unit
    table["ZEN_PNT"] = 90 * u.deg - table["ALT_PNT"].quantity
    if "RA_PNT" in table.colnames:
        galactic = SkyCoord(table["RA_PNT"], table["DEC_PNT"]).galactic
        table["GLON_PNT"], table["GLAT_PNT"] = galactic.l.deg * u.deg, galactic.b.deg * u.deg
    table["EVENT_COUNT"] = [len(run.columns["TIME"]) for run in runs]
    if irfs := [run.irfs for run in runs if run.irfs is not None]:
        safe = u.Quantity([own.safe_energy_range for own in irfs])
        zenith = u.Quantity([own.zenith_range for own in irfs])
        table["SAFE_ENERGY_LO"], table["SAFE_ENERGY_HI"] = safe.T
        table["IRF_ZEN_LO"], table["IRF_ZEN_HI"] = zenith.T
    return table
