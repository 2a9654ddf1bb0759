"""The number of telescopes in an event's reconstruction, whichever tables a ctapipe file has kept.

Our models take every telescope with an image. ctapipe's reconstructors list theirs. The trigger is
never counted: it includes telescopes whose image did not survive the cleaning.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from astropy.table import Column, Table

from .dl2_names import DL2_GROUPS

#: A field of our DL2 tables, which ``ctapipe-merge`` keeps when it drops the images' rows.
STORED_FIELD = "multiplicity"


def with_image(columns: Mapping[str, Column]) -> np.ndarray | None:
    """Which telescopes have an image of each event. None without image parameters."""
    if "tel_hillas_intensity" not in columns:
        return None
    return np.asarray(columns["tel_hillas_intensity"]) > 0


def listed(columns: Mapping[str, Column], prefixes: Sequence[str]) -> np.ndarray | None:
    """Which telescopes any of these reconstructors lists. None if none has a list."""
    names = [f"{prefix}_telescopes" for prefix in prefixes]
    masks = [np.asarray(columns[name], dtype=bool) for name in names if name in columns]
    return np.any(masks, axis=0) if masks else None


def multiplicity(
    columns: Mapping[str, Column], energies: Sequence[str], version_1: bool
) -> np.ndarray | None:
    """The count for each event, or None if the file no longer tells.

    ``energies`` are the prefixes of the file's energy tables. Whose energy it is decides whose
    telescopes count, so files that agree in their models agree in this meaning too. Our
    tables of ``version_1`` have only the lists, which are empty for events that no model could use.
    """
    ours = [group.prefix for group in DL2_GROUPS]
    if not set(ours) & set(energies) and (theirs := listed(columns, energies)) is not None:
        return theirs.sum(axis=1)
    if (images := with_image(columns)) is not None:
        return images.sum(axis=1)
    for prefix in [ours[0]] if ours[0] in energies else ours:  # the others may be older
        if f"{prefix}_{STORED_FIELD}" in columns:
            return np.asarray(columns[f"{prefix}_{STORED_FIELD}"], dtype=int)
    used = listed(columns, ours) if version_1 else None
    return None if used is None else used.sum(axis=1)


def recount(events: Table) -> None:
    """Drop the count of ctapipe's energy from ``events``, now that one of ours has replaced it."""
    energies = {
        name.removesuffix("_energy") for name in events.colnames if name.endswith("_energy")
    }
    theirs = sorted(energies - {group.prefix for group in DL2_GROUPS})
    if listed(events.columns, theirs) is None or "multiplicity" not in events.colnames:
        return
    if (images := with_image(events.columns)) is None:
        events.remove_column("multiplicity")
    else:
        events["multiplicity"] = images.sum(axis=1)
