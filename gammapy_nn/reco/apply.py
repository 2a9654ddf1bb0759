"""Trained models applied to a table, or to a file a chunk at a time."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from astropy.table import Table

from ..utils.files import PathLike, atomic_path, check_outputs
from .columns import PREDICTIONS, with_columns
from .io import Chunk, EventFile
from .io.multiplicity import recount
from .io.provenance import Identity
from .io.writers import Predicted, write_dl2, write_fits
from .model import Model, read_model
from .splits import check_one_row_each, event_keys, repeated_event_error, repeated_rows

Models = Model | PathLike | Sequence[Model | PathLike]
#: Models in the order in which they run.
Chain = list[tuple[Model, Identity]]
_WRITERS = {".h5": write_dl2, ".hdf5": write_dl2, ".fits": write_fits, ".fit": write_fits}


def _listed(models: Models) -> list[Model | PathLike]:
    listed = [models] if isinstance(models, Model | str | os.PathLike) else list(models)
    if not listed:
        raise ValueError("No model is given")
    return listed


def _loaded(models: Models) -> Chain:
    loaded = [model if isinstance(model, Model) else read_model(model) for model in _listed(models)]
    return [(model, Identity.of(*model._pack())) for model in loaded]


def _run(models: Chain, events: Table, predict: Callable[[Model, Table], Table]) -> Predicted:
    check_one_row_each(events)
    seen = np.zeros(len(events), dtype=bool)
    if "in_training" in events.colnames:
        seen |= np.asarray(events["in_training"], dtype=bool)
    names = []
    for model, identity in models:
        seen |= model.trained_on(events)
        predictions = predict(model, events)
        names += predictions.colnames
        record = identity.keywords(events, predictions.colnames)
        events = with_columns(events, predictions)
        events.meta.update(record)
        if "energy_is_valid" in predictions.colnames:
            recount(events)
    events["in_training"] = seen
    return events, [*names, "in_training"]


def apply_models(models: Models, events: Table) -> Table:
    """The events with the predictions of ``models``.

    Parameters
    ----------
    models : model, path, or list of them
        They run in order. Each sees the columns of those before it, and replaces their predictions
        of the same kind.
    events : `~astropy.table.Table`
        Left as it is.

    Returns
    -------
    events : `~astropy.table.Table`
        Also has ``in_training``: whether the event's shower trained one of the models. Its
        ``meta`` names the models, for `~gammapy_nn.reco.io.check_same_models`.

    Examples
    --------
    ::

        models = ["energy.safetensors", "classifier.safetensors"]
        dl2 = apply_models(models, read_events("gammas.dl1.h5"))
        unseen = dl2[dl2["energy_is_valid"] & ~dl2["in_training"]]
    """
    return _run(_loaded(models), events, lambda model, table: model.reconstruct(table))[0]


def _predict_chunk(models: Chain, chunk: Chunk) -> Predicted:
    try:
        return _run(models, chunk.events, lambda m, e: m.predict_chunk(replace(chunk, events=e)))
    except ValueError as error:
        raise ValueError(f"{chunk.file.path}: {error}") from error


def apply_to_file(
    models: Models,
    path: PathLike,
    output: PathLike,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    key: str | None = None,
    chunk_size: int | None = None,
    overwrite: bool = False,
) -> dict[str, int]:
    """Apply ``models`` to a file, a chunk at a time.

    Parameters
    ----------
    models : model, path, or list of them
        As for `apply_models`.
    path : str or `~pathlib.Path`
        The events. The file is not changed.
    output : str or `~pathlib.Path`
        ``*.h5`` for a copy of a ctapipe file with DL2 tables added, or ``*.fits`` for a flat table.
    columns, units, key : optional
        As for `~gammapy_nn.reco.EventFile`.
    chunk_size : int, optional
        The most events in memory at once. Default is what the models ask for.
    overwrite : bool, optional
        Whether to replace an existing output. Default is False.

    Returns
    -------
    counts : dict
        The number of ``events``, and of those for which each flag and ``in_training`` is True.

    Examples
    --------
    ::

        counts = apply_to_file("energy.safetensors", "gammas.dl1.h5", "gammas.fits")
        print(counts["energy_is_valid"], "of", counts["events"], "events have an energy")
    """
    write = _WRITERS.get(Path(output).suffix.lower())
    if write is None:
        raise ValueError(f"The output {output} must end in .h5 (ctapipe DL2) or .fits (a table)")
    stored = [model for model in _listed(models) if not isinstance(model, Model)]
    (output,) = check_outputs([output], [path, *stored], overwrite)
    loaded = _loaded(models)
    size = min(model.chunk_size for model, _ in loaded) if chunk_size is None else chunk_size
    counts: Counter[str] = Counter()

    def predicted(file: EventFile) -> Iterator[Predicted]:
        keys = []
        for chunk in file.chunks(size):
            events, names = _predict_chunk(loaded, chunk)
            counts["events"] += len(events)
            for flag in (*PREDICTIONS, "in_training"):
                if flag in names:
                    counts[flag] += int(np.sum(events[flag]))
            keys.append(event_keys(chunk.events))
            yield events, names
        if len(rows := repeated_rows(np.concatenate(keys))):  # in different chunks
            error = repeated_event_error(file.read(rows[0], rows[0] + 1))
            raise ValueError(f"{file.path}: {error}")

    with EventFile(path, columns, units, key) as file:
        if write is write_dl2 and file.loader is None:
            raise ValueError(
                f"{file.path} is a plain table, without the telescopes that ctapipe's DL2 format "
                "needs. Name an output that ends in .fits."
            )
        versions = [{"model": type(m).__name__, **(m.versions or {})} for m, _ in loaded]
        with atomic_path(output, overwrite) as partial:
            write(partial, file, predicted(file), versions)
    return dict(counts)
