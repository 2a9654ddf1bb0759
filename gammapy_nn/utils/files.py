"""Writes that lose nothing: all or nothing, and never over an existing file unasked."""

import errno
import hashlib
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
PARTIAL = ".partial-"
_NO_ROOM, _FULL = (None, errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Is the disk full?"


def expand(path: PathLike) -> Path:
    """``path`` with ``~`` and environment variables expanded, as gammapy does."""
    return Path(os.path.expandvars(path)).expanduser()


def existing_file(path: PathLike) -> Path:
    """The expanded ``path``, or an error that says why it is not a file."""
    path = expand(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a file")
    if not path.exists():
        unset = [part for part in path.parts if part.startswith("$")]
        cause = f" (the environment variable {unset[0]} is not set)" if unset else ""
        raise FileNotFoundError(f"No such file: {path}{cause}")
    return path


def file_digest(path: Path) -> str | None:
    """A digest of a file's content; None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def file_identity(path: Path) -> tuple[int, int] | None:
    """What all names of an existing file share, links included; None if there is no such file."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_dev, status.st_ino


def check_writable(path: PathLike, overwrite: bool) -> Path:
    """The expanded ``path``, if a file may be written there. Call it before long work."""
    path = expand(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a file")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} exists. To replace it, pass overwrite=True (--overwrite on the command line)."
        )
    check_folder(path.parent)
    return path


def check_folder(path: PathLike) -> Path:
    """The expanded ``path``, if it is a folder or can become one."""
    path = expand(path)
    if unset := [part for part in path.parts if part.startswith("$") and not path.exists()]:
        raise ValueError(f"{path}: the environment variable {unset[0]} is not set.")
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is a file, not a folder for results.")
    if not os.access(nearest, os.W_OK):
        raise PermissionError(f"There is no permission to write in {nearest}.")
    return path


def check_outputs(
    outputs: Iterable[PathLike], inputs: Iterable[PathLike], overwrite: bool
) -> list[Path]:
    """The expanded ``outputs``, if each may be written and is no input and no other output.

    Files are compared by what they are, not by how they are named. Call it before any work.
    """
    paths = [expand(path) for path in outputs]
    given = {file_identity(expand(path)) for path in inputs} - {None}
    # Many file systems ignore the letter case.
    places = [Path(str(path.resolve()).casefold()) for path in paths]
    folders, repeats = {folder for place in places for folder in place.parents}, Counter(places)
    for path, place in zip(paths, places, strict=True):
        if file_identity(path) in given:
            raise ValueError(
                f"{path} is an input, and inputs are never changed. No file may be named twice: "
                "choose another output, or move that file."
            )
        if repeats[place] > 1 or place in folders:
            raise ValueError(f"{path} is named twice. Outputs must all differ.")
    return [check_writable(path, overwrite) for path in paths]


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which becomes ``path`` only if the block succeeds.

    The temporary file has the same name as ``path``, in a hidden folder beside it, so writers
    that choose a format by suffix work unchanged.
    """
    path = check_writable(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=PARTIAL, dir=path.parent))
    try:
        with naming_full_disk(path):
            partial = folder / path.name
            yield partial
            flush(partial)
            check_writable(path, overwrite)
            os.replace(partial, path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def flush(path: Path) -> None:
    """Wait until the file is on the disk."""
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """Name ``path`` if the block runs out of room. No writer does, and NumPy gives no number."""
    try:
        yield
    except OSError as error:
        if type(error) is not OSError or error.errno not in _NO_ROOM or _FULL in str(error):
            raise
        message = f"Cannot write {path}: {error.strerror or error}. {_FULL}"
        raise OSError(error.errno or errno.ENOSPC, message) from error
