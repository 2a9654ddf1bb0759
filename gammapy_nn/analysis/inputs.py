"""Every file that a workflow reads."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gammapy.data import DataStore

from ..utils.config import read_yaml
from ..utils.files import expand
from .config import NNAnalysisConfig


def named_files(config: NNAnalysisConfig) -> list[Path]:
    """The files that a configuration names, and those that its models name in turn."""
    paths = config.input_paths()
    if config.general.models_file is not None:
        models = expand(config.general.models_file)
        with suppress(OSError, ValueError):  # the reader of the models names the cause
            for name in map(expand, _file_names(read_yaml(models))):
                beside = models.parent / name
                paths.append(beside if beside.exists() else name)
    return paths


def store_files(store: DataStore, path: Path) -> set[Path]:
    """The index tables of the data store at ``path``, and the files of all its runs."""
    table = store.hdu_table
    folder = path if path.is_dir() else path.parent
    files = {folder / DataStore.DEFAULT_HDU_TABLE, folder / DataStore.DEFAULT_OBS_TABLE}
    places = set(zip(table["FILE_DIR"].tolist(), table["FILE_NAME"].tolist(), strict=True))
    return files | {Path(table.base_dir, *map(_text, place)) for place in places}


def _text(cell: str | bytes | None) -> str:
    return (cell.decode() if isinstance(cell, bytes) else cell or "").strip()


def _file_names(data: Any) -> Iterator[str]:
    """The templates and the covariance of a file of gammapy models."""
    if isinstance(data, list):
        for item in data:
            yield from _file_names(item)
    elif isinstance(data, dict):
        for key, value in data.items():
            if key in ("filename", "covariance") and isinstance(value, str):
                yield value
            yield from _file_names(value)
