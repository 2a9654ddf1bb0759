"""What every trained model shares: its file, and the memory of the showers that trained it."""

import importlib
import sys
from abc import ABC, abstractmethod
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from astropy.table import Table

from .. import __version__
from ..utils.files import PathLike
from ..utils.model_file import Arrays, nest, read_model_file, unnest, write_model_file
from .splits import has_ids, shower_ids

if TYPE_CHECKING:
    from .io import Chunk

#: The packages of ``reco`` that hold models. Each is also a ``task`` of ``gammapy-nn train``.
TASKS = ("energy", "stereo", "classifier", "images", "water")
_LIBRARIES = ("numpy", "astropy", "lightgbm", "torch", "ctapipe")


@cache
def _library_versions() -> dict[str, str]:
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {name: str(known or version(name)) for name, known in loaded.items()}


class Model(ABC):
    """A model that turns an event table into one row of predictions for each event.

    Attributes
    ----------
    training_showers : array of uint64 or None
        The sorted `shower_ids` of the training events. None before training.
    versions : dict
        The versions of the libraries that trained it.

    Examples
    --------
    ::

        model = Model.read("energy.safetensors")
        events = read_events("gammas.dl1.h5")
        predictions = model.predict(events[~model.trained_on(events)])
    """

    #: The most events that ``apply`` hands over at once.
    chunk_size = 100_000
    #: Whether it needs the columns of `~gammapy_nn.reco.with_source`.
    source_dependent = False
    training_showers: np.ndarray | None = None
    versions: dict[str, str] | None = None

    @abstractmethod
    def predict(self, events: Table) -> Table:
        """One row for each event, in order. Unusable events get NaN and a False flag."""

    @abstractmethod
    def _state(self) -> tuple[dict[str, Any], Arrays]:
        """Settings and trained values, as JSON types and arrays."""

    @classmethod
    @abstractmethod
    def _from_state(cls, meta: dict[str, Any], arrays: Arrays) -> Self:
        """The inverse of `_state`."""

    def reconstruct(self, events: Table) -> Table:
        """What ``apply`` adds to ``events``: `predict`, and any results found on the way."""
        return self.predict(events)

    def predict_chunk(self, chunk: "Chunk") -> Table:
        """`reconstruct` for a part of a file. Models that read more of the file override it."""
        return self.reconstruct(chunk.events)

    def trained_on(self, events: Table) -> np.ndarray:
        """Whether each event's shower took part in training. False for tables without ids."""
        self._check_fitted()
        known = self.training_showers
        if known is None or len(known) == 0 or not has_ids(events):
            return np.zeros(len(events), dtype=bool)
        showers = shower_ids(events)
        return known[np.searchsorted(known[:-1], showers)] == showers

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the trained model as arrays and JSON.

        Parameters
        ----------
        path : str or `~pathlib.Path`
            The file, by convention ``*.safetensors``.
        overwrite : bool, optional
            Whether to replace an existing file. Default is False.
        """
        write_model_file(path, *self._pack(), overwrite=overwrite)

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read a model that `write` wrote."""
        model = read_model(path)
        if not isinstance(model, cls):
            raise ValueError(f"{path} holds a {type(model).__name__}, not a {cls.__name__}")
        return model

    def _record_training(self, *tables: Table) -> None:
        """Mark the model as trained on ``tables``."""
        showers = [shower_ids(table) for table in tables if has_ids(table)]
        self.training_showers = np.unique(np.concatenate([np.empty(0, np.uint64), *showers]))
        self.versions = {"gammapy_nn": __version__} | _library_versions()

    def _check_fitted(self) -> None:
        if self.training_showers is None:
            raise RuntimeError(f"This {type(self).__name__} is not trained: call fit, or read one")

    def _pack(self) -> tuple[dict[str, Any], Arrays]:
        """All that a file holds. With `unpack_model`, it also lets a model hold another."""
        self._check_fitted()
        meta, arrays = self._state()
        ours = next(c for c in type(self).__mro__ if c.__module__.startswith(f"{__package__}."))
        kind = f"{ours.__module__.split('.')[2]}.{ours.__name__}"
        return (
            {"kind": kind, "versions": self.versions, "model": meta},
            {"training_showers": np.asarray(self.training_showers), **nest("model", arrays)},
        )


def unpack_model(meta: dict[str, Any], arrays: Arrays) -> Model:
    """The model that ``Model._pack`` described."""
    task, _, name = meta["kind"].partition(".")
    known = task in (*TASKS, "prepared")
    package = importlib.import_module(f".{task}", __package__) if known else None
    cls = getattr(package, name, None)
    if not (isinstance(cls, type) and issubclass(cls, Model)):
        raise ValueError(f"the kind {meta['kind']!r} is unknown; a newer gammapy_nn may know it")
    model = cls._from_state(meta["model"], unnest("model", arrays))
    model.training_showers = arrays["training_showers"]
    model.versions = meta["versions"]
    return model


def read_model(path: PathLike) -> Model:
    """Read a model file of any kind.

    Parameters
    ----------
    path : str or `~pathlib.Path`
        A file that `Model.write` or ``gammapy-nn train`` wrote.

    Returns
    -------
    model : `Model`

    Examples
    --------
    ::

        energies = read_model("energy.safetensors").predict(read_events("gammas.dl1.h5"))
    """
    meta, arrays = read_model_file(path)
    try:
        return unpack_model(meta, arrays)
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot use the model in {path}: {cause}") from error
