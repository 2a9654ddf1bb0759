"""The files that a workflow reads: which they are, and the models among them."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gammapy.data import DataStore
from gammapy.modeling.models import ModelBase, Models

from ..utils.config import read_yaml
from ..utils.files import expand
from .config import NNAnalysisConfig
from .parameters import check_names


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


def read_models(path: Path) -> Models:
    """The models in a YAML file. gammapy would take the default for a misspelt parameter."""
    data = read_yaml(path)
    if not (components := data.get("components")):
        raise ValueError(f"{path} has no 'components', so it is no file of gammapy models")
    try:
        models = Models.from_dict(copy.deepcopy(data), path.parent)
    except Exception as error:  # gammapy checks nothing, so any error can come
        raise ValueError(f"cannot read {path}: {type(error).__name__}: {error}") from error
    for component, model in zip(components, models, strict=True):
        parts = _parts(model)
        for kind, part in parts.items():
            given = (component.get(kind) or {}).get("parameters") or []
            check_names({p["name"]: None for p in given}, dict.fromkeys(part.parameters.names))
        # gammapy strips the folder from templates beside the file, and would write them anew.
        for part in (model, *parts.values()):
            if getattr(part, "filename", None) and (path.parent / part.filename).is_file():
                part.filename = str(path.parent / part.filename)
    return models


def _parts(model: ModelBase) -> dict[str, ModelBase]:
    kinds = ("spectral", "spatial", "temporal")
    parts = {kind: getattr(model, f"{kind}_model", None) for kind in kinds}
    return {kind: part for kind, part in parts.items() if part is not None}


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
