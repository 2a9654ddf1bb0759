"""The folder of tables and plots that goes with a trained model."""

import json
from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from astropy.table import Table
from matplotlib.figure import Figure

from ..utils.files import PathLike, atomic_path, check_writable, expand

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


def write_report(
    folder: PathLike,
    tables: Mapping[str, Table] | None = None,
    figures: Mapping[str, Figure] | None = None,
    summary: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> None:
    """Write ``<name>.ecsv``, ``<name>.png`` and the summary to ``folder``. Close the figures."""
    folder, tables, figures = expand(folder), tables or {}, figures or {}
    names = [*(f"{name}.ecsv" for name in tables), *(f"{name}.png" for name in figures)]
    for name in (*names, SUMMARY):
        check_writable(folder / name, overwrite)
    for name, table in tables.items():
        with atomic_path(folder / f"{name}.ecsv", overwrite) as partial:
            table.write(partial)
    for name, figure in figures.items():
        with atomic_path(folder / f"{name}.png", overwrite) as partial:
            figure.savefig(partial, dpi=120)
        plt.close(figure)
    content = {"version": REPORT_VERSION, **_plain(summary or {}), "files": names}
    with atomic_path(folder / SUMMARY, overwrite) as partial:
        partial.write_text(json.dumps(content, indent=2, default=str) + "\n", encoding="utf-8")
