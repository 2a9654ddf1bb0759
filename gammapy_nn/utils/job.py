"""A folder of results: one job at a time, whose files appear together and harm no others."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock, Timeout

from .files import (
    PARTIAL,
    PathLike,
    atomic_path,
    check_folder,
    check_outputs,
    expand,
    file_digest,
    file_identity,
    flush,
    naming_full_disk,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LOCK, STAGE = ".gammapy-nn.lock", ".gammapy-nn-staged"
RECORD_VERSION = 1


@contextmanager
def hold_folder(folder: Path) -> Iterator[None]:
    """Make ``folder``, and keep other jobs out of it. If it stays empty, it is removed again.

    The system frees the lock when a process ends, so a killed job blocks nothing.
    """
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RuntimeError(
            f"Another job is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete it yet; there the release does
            (folder / LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in new:
                path.rmdir()


class Job:
    """The files that one command writes to a folder.

    Creating it checks ``outputs`` and touches nothing. Its ``with`` block holds the folder against
    other jobs. Files that are given to `write`, or written to `place`, appear when the block ends
    without an error.

    Parameters
    ----------
    folder : str or `~pathlib.Path`
    outputs : iterable of paths
        The files that are known to be written. They may lie outside the folder.
    inputs : iterable of paths
        Every file that the job reads. None is ever replaced or removed.
    overwrite : bool
        Whether to replace existing files.
    kind : str, optional
        With a kind, the job records its files in the folder. With ``overwrite``, the next job of
        that kind removes those that it does not write again, unless they were changed since.
        Without a kind, nothing is recorded or removed.

    Examples
    --------
    ::

        with Job(folder, [folder / "table.ecsv"], [config], overwrite, "report") as job:
            job.write(folder / "table.ecsv", work().write)
    """

    def __init__(
        self,
        folder: PathLike,
        outputs: Iterable[PathLike],
        inputs: Iterable[PathLike],
        overwrite: bool,
        kind: str | None = None,
    ) -> None:
        self.folder, self.overwrite = check_folder(folder), overwrite
        self._record = self.folder / f".gammapy-nn-{kind}.json" if kind else None
        self._inputs = [expand(path) for path in inputs]
        self._outputs: list[Path] = []
        self._staged: list[tuple[Path, Path]] = []
        self._exits = ExitStack()
        self.check(outputs)

    def check(self, outputs: Iterable[PathLike] = (), inputs: Iterable[PathLike] = ()) -> None:
        """Check further outputs or inputs against the others, as soon as their names are known."""
        self._inputs += map(expand, inputs)
        self._outputs = check_outputs([*self._outputs, *outputs], self._inputs, self.overwrite)

    def __enter__(self) -> Self:
        with ExitStack() as exits:
            exits.enter_context(hold_folder(self.folder))
            self.check()  # another job may have ended in the meantime
            shutil.rmtree(self.folder / STAGE, ignore_errors=True)  # left by a killed job
            (self.folder / STAGE).mkdir(exist_ok=True)
            exits.callback(shutil.rmtree, self.folder / STAGE, ignore_errors=True)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with self._exits, naming_full_disk(self.folder):
            if error is None:
                self._commit()
            elif isinstance(error, OSError) and self._staged:
                raise error

    def place(self, path: PathLike) -> Path:
        """Where to write the file that becomes ``path``: the same name, in a folder of its own.

        Files appear in the order of these calls. Place an index or a report last: an earlier one
        is removed first, so that it never describes a mixture of two jobs.
        """
        path, stage = expand(path), self.folder / STAGE
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        if nearest.stat().st_dev != stage.stat().st_dev:  # no rename reaches another file system
            stage = Path(
                self._exits.enter_context(tempfile.TemporaryDirectory("", PARTIAL, nearest))
            )
        self._staged.append((path, Path(tempfile.mkdtemp(dir=stage)) / path.name))
        return self._staged[-1][1]

    def write(self, path: PathLike, content: "str | Figure | Callable[[Path], Any]") -> None:
        """Write one result to its `place`.

        Parameters
        ----------
        path : str or `~pathlib.Path`
            The file that it becomes.
        content : str, `~matplotlib.figure.Figure` or callable
            Text; a figure, which is then closed; or a function that writes to the path that it is
            given, such as ``table.write``. Files that it writes beside that path come along.
        """
        partial = self.place(path)
        if isinstance(content, str):
            partial.write_text(content, encoding="utf-8")
        elif callable(content):
            content(partial)
            for beside in sorted(set(partial.parent.iterdir()) - {partial}):
                self._staged.insert(-1, (expand(path).with_name(beside.name), beside))
        else:
            import matplotlib.pyplot as plt

            content.savefig(partial, dpi=120)
            plt.close(content)

    def _commit(self) -> None:
        if not self._staged:
            return
        paths = check_outputs([path for path, _ in self._staged], self._inputs, self.overwrite)
        for path, partial in self._staged:
            flush(partial)
            path.parent.mkdir(parents=True, exist_ok=True)
        earlier = self._earlier()
        if len(paths) > 1:
            paths[-1].unlink(missing_ok=True)
        for path, partial in self._staged:
            os.replace(partial, path)
        if self.overwrite:
            kept = {file_identity(path) for path in (*paths, *self._inputs)}
            for name, digest in earlier.items():
                path = self.folder / name
                if file_identity(path) not in kept and file_digest(path) == digest:
                    path.unlink()
        if self._record is not None:
            files = {name: digest for name, digest in earlier.items() if self._holds(name)}
            files |= {own: file_digest(path) for path in paths if (own := self._name(path))}
            with atomic_path(self._record, overwrite=True) as partial:
                partial.write_text(json.dumps({"version": RECORD_VERSION, "files": files}))

    def _earlier(self) -> dict[str, str | None]:
        """The digest of each file that earlier jobs of this kind have left in the folder."""
        if self._record is None:
            return {}
        try:
            files = json.loads(self._record.read_text())["files"]
            return {name: digest for name, digest in files.items() if self._holds(name)}
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return {}  # without a sound record, no file is known to be ours

    def _holds(self, name: str) -> bool:
        return self._name(self.folder / name) == name and (self.folder / name).is_file()

    def _name(self, path: Path) -> str | None:
        """``path`` as seen from the folder; None if it lies outside."""
        path, folder = path.resolve(), self.folder.resolve()
        return path.relative_to(folder).as_posix() if path.is_relative_to(folder) else None
