"""The file from which an interrupted training of a network resumes."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..utils.files import PathLike, atomic_path, check_writable, expand

CHECKPOINT_FORMAT = "gammapy_nn checkpoint"
CHECKPOINT_VERSION = 1

#: Named tensors, for each part of the training: the network, its best state, the optimiser's.
Parts = dict[str, dict[str, Tensor]]
#: The losses of each epoch, by sample.
Losses = dict[str, list[float]]


def copy_tensors(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies on the CPU, which later steps leave as they are."""
    return {
        name: x.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, x in tensors.items()
    }


def check_checkpoint(path: PathLike | None) -> None:
    """Refuse a ``path`` that holds anything but a checkpoint. Call it before long work."""
    if path is not None and check_writable(path, overwrite=True).exists():
        _read_any(expand(path))


def write_checkpoint(path: Path, job: dict[str, str], history: Losses, parts: Parts) -> None:
    """Write the state of the training that ``job`` describes. It replaces only its own file."""
    tensors = {
        f"{part}/{name}": x for part in parts for name, x in copy_tensors(parts[part]).items()
    }
    metadata = {
        "format": CHECKPOINT_FORMAT,
        "version": str(CHECKPOINT_VERSION),
        "job": json.dumps(job),
        "history": json.dumps(history),
    }
    if path.exists():  # it may have been replaced since the last epoch
        read_checkpoint(path, job)
    with atomic_path(path, overwrite=True) as partial:
        save_file(tensors, partial, metadata)


def read_checkpoint(path: Path, job: dict[str, str]) -> tuple[Losses, Parts]:
    """The inverse of `write_checkpoint`. That of another ``job`` is an error."""
    metadata, parts = _read_any(path)
    saved = json.loads(metadata["job"])
    if changed := [name for name in job if saved.get(name) != job[name]]:
        raise ValueError(
            f"The checkpoint {path} is from another training, which differs in: "
            f"{', '.join(changed)}. Delete it or name another file."
        )
    return json.loads(metadata["history"]), parts


def _read_any(path: Path) -> tuple[dict[str, str], Parts]:
    foreign = f"{path} is not a gammapy_nn checkpoint. It is left as it is: name another file."
    parts: Parts = {}
    try:
        with safe_open(path, "pt") as stream:
            metadata = stream.metadata() or {}
            for key in stream.keys():  # noqa: SIM118
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = stream.get_tensor(key).clone()
    except (SafetensorError, OSError) as error:
        raise ValueError(foreign) from error
    if metadata.get("format") != CHECKPOINT_FORMAT:
        raise ValueError(foreign)
    if metadata.get("version") != str(CHECKPOINT_VERSION):
        raise ValueError(
            f"The checkpoint {path} has format version {metadata.get('version')}, and this "
            f"gammapy_nn reads version {CHECKPOINT_VERSION}"
        )
    return metadata, parts
