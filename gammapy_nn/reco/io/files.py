"""One way to open every kind of event file."""

import filecmp
import glob
import gzip
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import astropy.units as u
import h5py
import numpy as np
from astropy.table import Table

from ...utils.files import PathLike, existing_file, expand
from ..columns import PREDICTIONS, find_column, require, unit_of
from ..features import ZENITH_COLUMNS
from .chains import ChainSource, recognise
from .dl2_names import check_version
from .flat import FitsSource, ParquetSource, TextSource
from .hdf5 import Hdf5Source
from .provenance import follow_renaming, model_record
from .run_info import RunInfo
from .stacking import stack_files

_CHUNK_BYTES = 2**26
_EVENTIO, _ZSTD, _GZIP = b"\x37\x8a\x1f\xd4", b"\x28\xb5\x2f\xfd", b"\x1f\x8b"
#: Columns that have a meaning here. They are recognised in any letter case.
_STANDARD = (
    *("obs_id", "event_id", "shower_id", "weight", "pointing_az", *ZENITH_COLUMNS),
    *("true_energy", "true_alt", "true_az", "true_h_first_int", "true_shower_primary_id"),
    *PREDICTIONS,
    *(name for names in PREDICTIONS.values() for name in names),
)


class _Source(Protocol):
    info: RunInfo
    row_bytes: int

    def __len__(self) -> int: ...
    def read(self, start: int, stop: int) -> Table: ...


def _check_split_by_telescope(h5: h5py.File) -> None:
    """A chain may write ctapipe's trigger table, but keep its events in a table of its own."""
    for group in ("dl2/event/telescope/parameters", "dl1/event/telescope/parameters"):
        for name in h5.get(group, ()):
            if not re.fullmatch(r"tel_\d+|_i_.*|.*\.__table_column_meta__", name):
                raise ValueError(
                    f"its parameters are in {group}/{name}, and neither in ctapipe's table for "
                    "each telescope nor in lstchain's. Read that table with 'key', and give its "
                    "columns our names and units with 'columns' and 'units'."
                )


def _open_source(
    path: Path, key: str | None, given: Collection[str], in_memory: bool, stack: ExitStack
) -> _Source:
    """The reader for the file's content, whatever its name. The user maps the columns ``given``."""
    stream: io.BufferedIOBase = stack.enter_context(path.open("rb"))
    if stream.read(2) == _GZIP:
        stream = stack.enter_context(gzip.open(path))  # noqa: SIM115
    stream.seek(0)
    magic = stream.read(6)
    if magic == b"SIMPLE":
        stream.seek(0)
        return FitsSource(stream, key, stack)
    if magic.startswith(b"PAR1"):
        return ParquetSource(path, stack)
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as h5:
            by_ctapipe = "dl1/event/subarray/trigger" in h5
            check_version(h5["gammapy_nn"].attrs["version"] if "gammapy_nn" in h5 else 0)
            if key is None and (chain := recognise(h5)):
                return ChainSource(path, *chain, given, in_memory, stack)
            if by_ctapipe and key is None:
                _check_split_by_telescope(h5)
        if key is not None or not by_ctapipe:
            return Hdf5Source(path, key, stack)
    elif not magic.startswith((_EVENTIO, _ZSTD)):
        return TextSource(path)
    from .dl1 import CtapipeSource

    return CtapipeSource(path, stack)


@dataclass
class Chunk:
    """The events ``start`` to ``stop`` of an open ``file``."""

    events: Table
    start: int
    stop: int
    file: "EventFile"


class EventFile:
    """An open file of events, to read a chunk at a time. Use it in a ``with`` block.

    Parameters
    ----------
    path : str or `~pathlib.Path`
        A file of ctapipe, sim_telarray, lstchain, magic-cta-pipe or FACT, or a table with a row for
        each event in FITS, ECSV, CSV, HDF5 or Parquet.
    columns : dict, optional
        The file's name for each of ours, such as ``{"true_energy": "mc_energy"}``.
    units : dict, optional
        Units by our names, such as ``{"true_energy": "GeV"}``, for columns that have none.
    key : str, optional
        The table to read, if a FITS or HDF5 file holds several. It is read as it stands, even in
        the file of a chain that is known.
    in_memory : bool, optional
        Whether all events may be held in memory. Another chain's file is then read once, and not
        once for its runs and again for its events. Default is False.

    Attributes
    ----------
    info : `RunInfo`
        Thrown showers, observation blocks and site.
    row_bytes : int
        About the memory that one event takes.
    loader : `ctapipe.io.TableLoader` or None
        For ctapipe and sim_telarray files, access to all else in them.
    subarray : `ctapipe.instrument.SubarrayDescription` or None
        Their telescopes.
    models : dict
        The model behind each kind of prediction; see `~gammapy_nn.reco.io.model_record`.

    Examples
    --------
    ::

        with EventFile("gammas.dl1.h5") as file:
            for chunk in file.chunks(10_000):
                print(chunk.start, chunk.events["true_energy"].max())
    """

    def __init__(
        self,
        path: PathLike,
        columns: Mapping[str, str] | None = None,
        units: Mapping[str, str | u.UnitBase] | None = None,
        key: str | None = None,
        in_memory: bool = False,
    ) -> None:
        self.path = existing_file(path)
        self._names = dict(columns or {})
        self._units = {name: u.Unit(unit) for name, unit in (units or {}).items()}
        with ExitStack() as stack, self._naming_errors():
            self._source = _open_source(self.path, key, self._names, in_memory, stack)
            self._stack = stack.pop_all()
        self.info, self.row_bytes = self._source.info, self._source.row_bytes
        self.loader: Any = getattr(self._source, "loader", None)
        self.subarray: Any = getattr(self.loader, "subarray", None)

    @property
    def models(self) -> dict[str, str]:
        """The model behind each kind of prediction, as far as the file says."""
        return model_record(self.read(0, 0))

    def __len__(self) -> int:
        return len(self._source)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the file."""
        self._stack.close()

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (PermissionError, MemoryError):
            raise
        except UnicodeError as error:
            raise ValueError(
                f"Cannot read {self.path}: it is not FITS, HDF5, Parquet, sim_telarray or text in "
                "UTF-8"
            ) from error
        except Exception as error:  # each library has its own classes for a damaged file
            cause = "it is damaged" if str(error).startswith("HDF5 error back trace") else error
            raise ValueError(f"Cannot read {self.path}: {cause}") from error

    def read(self, start: int = 0, stop: int | None = None) -> Table:
        """The events ``start`` to ``stop``, counted as in a slice. Default is all."""
        start, stop, _ = slice(start, stop).indices(len(self))
        with self._naming_errors():
            events = self._source.read(start, max(start, stop))
            self._rename(events)
            self._attach_units(events)
        events.meta.update(self.info.keywords())
        return events

    def images(self, start: int, stop: int) -> list[tuple[int, np.ndarray, Table]]:
        """The camera images of the events ``start`` to ``stop``.

        For each telescope: its id, the places of its events among those, and ctapipe's table.
        """
        with self._naming_errors():
            if not hasattr(self._source, "images"):
                raise ValueError("it holds no camera images, being a plain table of events")
            return self._source.images(start, stop)

    def chunks(self, size: int = 100_000) -> Iterator[Chunk]:
        """All events in order: at most ``size`` at a time, and fewer if rows are very wide.

        An empty file gives one empty chunk.

        Parameters
        ----------
        size : int, optional
            Default is 100,000.
        """
        if size < 1:
            raise ValueError(f"The chunk size must be at least 1, not {size}")
        size = min(size, max(1, _CHUNK_BYTES // max(self.row_bytes, 1)))
        for start in range(0, max(len(self), 1), size):
            stop = min(start + size, len(self))
            yield Chunk(self.read(start, stop), start, stop, self)

    def _rename(self, events: Table) -> None:
        names = {ours: find_column(events, theirs) for ours, theirs in self._names.items()}
        require(events, names.values())
        follow_renaming(events, names)
        for ours in _STANDARD:
            theirs = find_column(events, ours)
            if theirs != ours and theirs not in names.values():
                names.setdefault(ours, theirs)
        moved = {ours: events[theirs] for ours, theirs in names.items()}
        events.remove_columns(list({*names, *names.values()} & set(events.colnames)))
        for ours, column in moved.items():
            events[ours] = column

    def _attach_units(self, events: Table) -> None:
        for name, unit in self._units.items():
            name = find_column(events, name)
            found = unit_of(events, name)
            if found is None:
                events[name].unit = unit
            elif not found.is_equivalent(unit):
                raise ValueError(f"the column {name!r} has the unit {found}, not {unit}")


def unique_files(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """The files that ``paths`` name, wildcards expanded. None may come twice, even as a copy.

    Parameters
    ----------
    paths : path or list of paths
        They may hold wildcards and environment variables.

    Returns
    -------
    files : list of `~pathlib.Path`
        In the order given, and the matches of a wildcard by name.

    Examples
    --------
    ::

        files = unique_files(["gammas*.dl1.h5", "protons.dl1.h5"])
    """
    files: list[Path] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        matches = [] if expand(path).exists() else sorted(glob.glob(str(expand(path))))
        files += [existing_file(match) for match in matches or [os.fspath(path)]]
    if not files:
        raise ValueError("No event file is given")
    by_size: dict[int, list[Path]] = {}
    for file in files:
        for other in by_size.setdefault(file.stat().st_size, []):
            if file.samefile(other):
                raise ValueError(f"The file {file} is given twice")
            if filecmp.cmp(file, other, shallow=False):
                raise ValueError(f"The same file is given twice: {file} is a copy of {other}")
        by_size[file.stat().st_size].append(file)
    return files


def read_events(
    paths: PathLike | Iterable[PathLike],
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str | u.UnitBase] | None = None,
    key: str | None = None,
) -> Table:
    """Read files into one table with a row for each event, in the order given.

    Files that share an event, or whose predictions come from different models, are refused.

    Parameters
    ----------
    paths : path or list of paths
        The files. Wildcards are expanded.
    columns, units, key : optional
        As for `EventFile`.

    Returns
    -------
    events : `~astropy.table.Table`
        Image parameters are columns ``tel_<name>``, of shape (events, telescopes).

    Examples
    --------
    ::

        gammas = read_events("gammas*.dl1.h5")
        table = read_events("gammas.csv", {"true_energy": "E"}, {"true_energy": "GeV"})
    """
    parts = {}
    for path in unique_files(paths):
        with EventFile(path, columns, units, key, in_memory=True) as file:
            parts[path] = file.read()
    return stack_files(parts)


def read_run_info(path: PathLike, key: str | None = None) -> RunInfo:
    """The thrown showers, observation blocks and site of an event file.

    Parameters
    ----------
    path : str or `~pathlib.Path`
        The file. Its events are not read.
    key : str, optional
        As for `EventFile`.

    Returns
    -------
    info : `~gammapy_nn.reco.io.RunInfo`

    Examples
    --------
    ::

        print(read_run_info("gammas.dl1.h5").simulation["n_showers"])
    """
    with EventFile(path, key=key) as file:
        return file.info
