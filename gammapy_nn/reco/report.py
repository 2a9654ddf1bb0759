"""The folder of tables and plots that goes with a trained model."""

import fnmatch
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

from ..utils.job import Job

REPORT_VERSION = 1
SUMMARY = "summary.json"


def _plain(value: Any) -> Any:
    """``value`` in the types of strict JSON, which has no NaN."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "unit"):
        return str(value)
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not np.isfinite(value) else value


def with_plots(*names: str) -> list[str]:
    """The file names of the tables ``names`` and of their plots."""
    return [f"{name}.{suffix}" for name in names for suffix in ("ecsv", "png")]


def report_files(folder: Path, patterns: Iterable[str], others: Iterable[Path]) -> list[Path]:
    """The files of a report that could collide with an existing file, or with one of ``others``.

    ``patterns`` are the report's file names, with wildcards where only training can tell them.
    """
    names = {path.name for path in folder.glob("*")}
    names |= {path.name for path in others if path.resolve().parent == folder.resolve()}
    found = {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
    return [folder / name for name in (*sorted(found), SUMMARY)]


def write_report(
    job: Job, tables: Mapping[str, Table], figures: Mapping[str, Figure], summary: Mapping[str, Any]
) -> None:
    """Write ``<name>.ecsv``, ``<name>.png`` and the summary for ``job``. Close the figures."""
    names = [*(f"{name}.ecsv" for name in tables), *(f"{name}.png" for name in figures)]
    for name, table in tables.items():
        table.write(job.place(job.folder / f"{name}.ecsv"))
    for name, figure in figures.items():
        figure.savefig(job.place(job.folder / f"{name}.png"), dpi=120)
        plt.close(figure)
    content = {"version": REPORT_VERSION, **_plain(summary), "files": names}
    text = json.dumps(content, indent=2, default=str) + "\n"
    job.place(job.folder / SUMMARY).write_text(text, encoding="utf-8")
