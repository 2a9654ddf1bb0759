"""Files of named arrays and JSON, with a format version and a checksum. They hold no code."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from .files import PathLike, atomic_path, existing_file

FORMAT = "gammapy_nn model"
VERSION = 1

Arrays = dict[str, np.ndarray]


def nest(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """``arrays`` with their names placed under ``prefix``."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def unnest(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """The arrays that `nest` placed under ``prefix``."""
    start = f"{prefix}/"
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def _checksum(text: str, arrays: Arrays) -> str:
    crc = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"A model file cannot hold {value!r}: use numbers, text, lists and dicts")


def write_model_file(
    path: PathLike,
    meta: Mapping[str, Any],
    arrays: Mapping[str, np.ndarray],
    overwrite: bool = False,
) -> None:
    """Write JSON ``meta`` and ``arrays`` as one safetensors file."""
    from safetensors.numpy import save

    text = json.dumps(meta, default=_plain)
    stored = {
        name: np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")
        for name, array in arrays.items()
    }
    header = {
        "format": FORMAT,
        "version": str(VERSION),
        "meta": text,
        "checksum": _checksum(text, stored),
    }
    with atomic_path(path, overwrite) as partial:
        partial.write_bytes(save(stored, metadata=header))


def read_model_file(path: PathLike) -> tuple[dict[str, Any], Arrays]:
    """The JSON and the arrays of a file from `write_model_file`."""
    from safetensors import SafetensorError, safe_open

    path = existing_file(path)
    try:
        with safe_open(path, framework="numpy") as stream:
            header = stream.metadata() or {}
            version = header.get("version", "")
            if header.get("format") != FORMAT or not (version.isdecimal() and int(version)):
                raise ValueError(f"{path} is not a gammapy_nn model file")
            if int(version) > VERSION:
                raise ValueError(
                    f"{path} has model format version {version}, newer than the version "
                    f"{VERSION} that this gammapy_nn reads. Upgrade gammapy_nn."
                )
            arrays = {name: stream.get_tensor(name) for name in stream.keys()}  # noqa: SIM118
    except (SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or is not a model file: {error}") from error
    text = header.get("meta", "")
    if header.get("checksum") != _checksum(text, arrays):
        raise ValueError(f"{path} is damaged: its content does not match its checksum")
    return json.loads(text), arrays
