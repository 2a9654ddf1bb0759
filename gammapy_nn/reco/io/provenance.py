"""Which trained model made each kind of prediction in a table.

IRFs describe real events only if both went through the same models. A table keeps that record in
its ``meta``, with one keyword for each kind, so that slices and files keep it too::

    NNENERGY = 'RFEnergyEstimator 5f0c1d2e3a4b6978'
    NNDIRECT = 'ctapipe HillasReconstructor'
    NNSCORE  = 'GammaHadronClassifier 0b1c2d3e4f5a6b7c; energy: RFEnergyEstimator 5f0c1d2e3a4b6978'

The last one says that the classifier took its input ``reco_energy`` from that energy model.
"""

import hashlib
import json
import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from astropy.table import Table

from ..columns import KINDS, PREDICTIONS, kinds_in
from .dl2_names import DL2_GROUPS

log = logging.getLogger(__name__)

#: Stands for a model of ours in a DL2 file of version 1, which does not say which one.
UNRECORDED = "an unrecorded model of gammapy_nn"
_CTAPIPE = "ctapipe "
#: 64 bits: two models never share a digest by chance, and it fits a line of a FITS header.
_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class Identity:
    """A trained model's ``name``, and the kinds of prediction that it ``needs`` as input."""

    name: str
    needs: tuple[str, ...]

    @classmethod
    def of(cls, meta: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Self:
        """The identity of the model whose file holds ``meta`` and ``arrays``."""
        text = json.dumps(meta["model"], default=lambda value: value.tolist())
        # Reading a model can turn a key into text, and a setting of 10 into 10.0.
        text = json.dumps(json.loads(text, parse_int=float), sort_keys=True)
        digest = hashlib.sha256(text.encode())
        for name, array in sorted(arrays.items()):
            stored = np.asarray(array, dtype=array.dtype.newbyteorder("<"), order="C")
            digest.update(f"{name} {stored.dtype.name} {stored.shape}".encode())
            digest.update(stored.reshape(-1).view(np.uint8).data)
        needs = tuple(
            kind.name
            for kind in KINDS
            if any(f'"{column}"' in text for column in PREDICTIONS[kind.flag])
        )
        class_name = meta["kind"].rpartition(".")[2]
        return cls(f"{class_name} {digest.hexdigest()[:_DIGEST_LENGTH]}", needs)

    def keywords(self, events: Table, predicted: Collection[str]) -> dict[str, str]:
        """The record of this model having made the columns ``predicted`` from ``events``."""
        made = kinds_in(predicted)
        earlier = model_record(events)
        inputs = [
            f"{name}: {earlier[name]}"
            for name in self.needs
            if name in earlier and name not in [kind.name for kind in made]
        ]
        return {kind.keyword: "; ".join([self.name, *inputs]) for kind in made}


def reconstructor_name(prefix: str) -> str:
    """What a DL2 table's ``prefix`` tells of the model behind it."""
    if any(prefix == group.prefix for group in DL2_GROUPS):
        return UNRECORDED
    return _CTAPIPE + ascii(prefix)[1:-1]


def follow_renaming(events: Table, names: Mapping[str, str]) -> None:
    """Change the record of ``events`` for predictions that are read from other columns.

    ``names`` holds the table's own name for each of ours.
    """
    for kind, group in zip(KINDS, DL2_GROUPS, strict=True):
        ours, (field, _) = next(iter(group.fields.items()))
        theirs = names.get(ours, ours)
        if theirs.lower() in (ours, f"{group.prefix}_{field}".lower()):
            continue
        events.meta.pop(kind.keyword, None)
        prefix = theirs.removesuffix(f"_{field}")
        if f"{prefix}_is_valid" in events.colnames:
            events.meta[kind.keyword] = reconstructor_name(prefix)


def model_record(events: Table) -> dict[str, str]:
    """The model that made each kind of prediction in ``events``, as far as the table says.

    Parameters
    ----------
    events : `~astropy.table.Table`
        From `~gammapy_nn.reco.apply_models`, or read from a DL2 file.

    Returns
    -------
    record : dict
        By ``"energy"``, ``"direction"`` and ``"score"``: our model's class and the digest of its
        content, or the prefix of ctapipe's reconstructor. A model that took another's results as
        input adds a key such as ``"energy behind the score"``. Unknown kinds are left out.

    Examples
    --------
    ::

        print(model_record(read_events("gammas.dl2.h5"))["energy"])
    """
    record = {}
    for kind in KINDS:
        if text := events.meta.get(kind.keyword):
            record[kind.name], *inputs = str(text).split("; ")
            for entry in inputs:
                needed, _, name = entry.partition(": ")
                record[f"{needed} behind the {kind.name}"] = name
    return record


def record_keywords(record: Mapping[str, str]) -> dict[str, str]:
    """A `model_record` as keywords, for a table's meta or a FITS header."""
    keywords = {}
    for kind in KINDS:
        if kind.name in record:
            inputs = [
                f"{needed.name}: {record[key]}"
                for needed in KINDS
                if (key := f"{needed.name} behind the {kind.name}") in record
            ]
            keywords[kind.keyword] = "; ".join([record[kind.name], *inputs])
    return keywords


def _agree(first: str, second: str) -> bool:
    if UNRECORDED in (first, second):
        return not (first.startswith(_CTAPIPE) or second.startswith(_CTAPIPE))
    return first == second


def check_same_models(sources: Mapping[Any, Table | Mapping[str, str]]) -> dict[str, str]:
    """Refuse events whose predictions of one kind come from different models.

    Parameters
    ----------
    sources : dict
        A table, or its `model_record`, under the name that a message should give it.

    Returns
    -------
    record : dict
        The record of them all. A source that names no model for a kind agrees with any, and is
        logged if others name one.

    Raises
    ------
    ValueError
        Names the kind, the two sources and their models.

    Examples
    --------
    >>> check_same_models({"run.h5": run, "gammas.h5": gammas})  # doctest: +SKIP
    {'energy': 'RFEnergyEstimator 5f0c1d2e3a4b6978'}
    """
    records = {
        source: model_record(given) if isinstance(given, Table) else given
        for source, given in sources.items()
    }
    shared: dict[str, str] = {}
    named_by: dict[str, Any] = {}
    for source, record in records.items():
        for kind, name in record.items():
            if kind in shared and not _agree(shared[kind], name):
                raise ValueError(
                    f"{named_by[kind]} and {source} went through different models: the {kind} "
                    f"comes from {shared[kind]} in the first, and from {name} in the second. "
                    "Apply the same models to both."
                )
            if shared.get(kind, UNRECORDED) == UNRECORDED:
                shared[kind], named_by[kind] = name, source
    _log_unchecked(records, shared)
    return shared


def _log_unchecked(records: Mapping[Any, Mapping[str, str]], shared: Mapping[str, str]) -> None:
    known = [kind.name for kind in KINDS if shared.get(kind.name, UNRECORDED) != UNRECORDED]
    unchecked = [
        source
        for source, record in records.items()
        if any(record.get(kind, UNRECORDED) == UNRECORDED for kind in known)
    ]
    if unchecked:
        others = f" and {len(unchecked) - 1} more" if len(unchecked) > 1 else ""
        log.warning(
            f"Cannot check that {unchecked[0]}{others} went through the same models as the rest: "
            "the models are not recorded there."
        )
