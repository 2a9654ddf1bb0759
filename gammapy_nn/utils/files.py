"""Writes that lose nothing: all or nothing, and never over an existing file unasked."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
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


def check_writable(path: PathLike, overwrite: bool) -> Path:
    """The expanded ``path``, if a file may be written there. Call it before long work."""
    path = expand(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a file")
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} exists. To replace it, pass overwrite=True (--overwrite on the command line)."
        )
    return path


def check_outputs(outputs: Sequence[PathLike], inputs: Sequence[PathLike], overwrite: bool) -> None:
    """Refuse missing inputs, outputs that may not be written, and any file that is named twice."""
    paths = [existing_file(path) for path in inputs]
    paths += [check_writable(path, overwrite) for path in outputs]
    resolved = [path.resolve() for path in paths]
    for i, path in enumerate(resolved):
        if path in resolved[:i]:
            raise ValueError(f"{paths[i]} is named twice. Inputs and outputs must all differ.")


@contextmanager
def atomic_path(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which becomes ``path`` only if the block succeeds.

    The temporary file has the same name as ``path``, in a hidden folder beside it, so writers
    that choose a format by suffix work unchanged.
    """
    path = check_writable(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        partial = folder / path.name
        yield partial
        with partial.open("r+b") as stream:
            os.fsync(stream.fileno())
        check_writable(path, overwrite)
        os.replace(partial, path)
    except OSError as error:
        # NumPy reports a short write with no number, and no writer names the file.
        if type(error) is not OSError or error.errno not in _NO_ROOM or _FULL in str(error):
            raise
        message = f"Cannot write {path}: {error.strerror or error}. {_FULL}"
        raise OSError(error.errno or errno.ENOSPC, message) from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)
