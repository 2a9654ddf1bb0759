"""Finished runs kept on disk, each under a digest of all that it was made from."""

import hashlib
import json
import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gammapy
import numpy as np
from astropy.io import fits
from gammapy.data import Observation
from gammapy.datasets import DATASET_REGISTRY
from gammapy.modeling.models import Models

from .. import __version__
from ..utils.files import PARTIAL, expand, file_digest
from ..utils.fits_file import read_fits, write_fits
from .config import NNAnalysisConfig
from .reduction import ReducedRun
from .selection import locations

log = logging.getLogger(__name__)

KIND, VERSION = "reduced run", 1
MAKER_FILES = "maker-" + "[0-9a-f]" * 32 + ".fits"
READ_ON_DEMAND = ("_events", "aeff", "edisp", "psf", "_bkg")
"""Parts that an observation holds in memory only if they did not come from its files."""


def digest(*parts: Any) -> str:
    """A digest of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def may_replace(path: Path, kind: str) -> bool:
    """Whether ``path`` is free, or says that it is a file of this ``kind`` of ours."""
    if not path.exists():
        return True
    with suppress(OSError, EOFError, ValueError), path.open("rb") as stream:
        if fits.Header.fromfile(stream).get("NN_KIND") == kind:
            return True
    log.warning("%s is no %s of gammapy_nn, so the cache leaves it alone.", path, kind)
    return False


def clear_partial_files(folder: Path) -> None:
    """Remove what a killed job was writing to the cache in ``folder``."""
    for pattern in ("run-*.fits", MAKER_FILES):
        for partial in list(folder.glob(f"{PARTIAL}*/{pattern}")):
            shutil.rmtree(partial.parent, ignore_errors=True)


def settings_digest(config: NNAnalysisConfig) -> str | None:
    """A digest of the versions, settings and masks that decide a run's dataset.

    None if the parameters hold Python objects, whose state cannot be compared.
    """
    background = config.datasets.background
    try:
        json.dumps([background.parameters, config.datasets.safe_mask.parameters])
    except TypeError:
        return None
    settings = config.datasets.model_dump(mode="json", exclude={"stack"})
    files = [background.exclusion, background.parameters.get("acceptance_file")]
    contents = [path and file_digest(expand(path)) for path in files]
    return digest(__version__, gammapy.__version__, settings, contents)


def observation_digests(observations: Sequence[Observation]) -> list[str | None]:
    """A digest of each run's files and time filter; None for a run that was changed in memory."""
    content = cache(file_digest)

    def one(observation: Observation) -> str | None:
        state, cuts, files = vars(observation), observation.obs_filter, locations(observation)
        replaced = [
            name
            for name in READ_ON_DEMAND
            if name in state and (state[name] is not None or name.strip("_") in files)
        ]
        if replaced or cuts.event_filters or "events" not in files:
            return None
        times = [(t.scale, t.jd1, t.jd2) for t in cuts.time_filter or []]
        parts = {k: (content(f.path()), f.hdu_name, f.hdu_class) for k, f in files.items()}
        return digest(observation.obs_id, parts, times, cuts.inverted_time)

    return [one(observation) for observation in observations]


@dataclass
class CachedRun:
    """The file of one run, which counts only if it was written under ``key``."""

    path: Path
    key: str

    def load(self, name: str) -> ReducedRun | None:
        """The finished run; None if it is absent, out of date or damaged."""
        if not self.path.exists():
            return None
        try:
            with read_fits(self.path, KIND, VERSION) as (hdus, meta):
                if meta["key"] != self.key:
                    return None
                if meta["type"] is None:
                    return ReducedRun(None, meta["notes"], resumed=True)
                dataset = DATASET_REGISTRY.get_cls(meta["type"]).from_hdulist(hdus, name=name)
        except ValueError as error:
            log.info("Run %s is redone. %s", name, error)
            return None
        dataset.mask_safe.data = dataset.mask_safe.data.astype(bool)
        dataset.meta_table.convert_bytestring_to_unicode()
        for name, column in dataset.meta_table.columns.items():
            if column.dtype.kind == "f":  # astropy masks NaN as it reads
                dataset.meta_table[name] = np.ma.filled(column, np.nan)
        if meta["models"]:
            dataset.models = Models.from_dict(meta["models"])
        return ReducedRun(dataset, meta["notes"], resumed=True)

    def save(self, run: ReducedRun) -> None:
        """Keep ``run``, in place of an earlier one."""
        if not may_replace(self.path, KIND):
            return
        meta: dict[str, Any] = {"key": self.key, "notes": run.notes, "type": None}
        hdus = []
        if (dataset := run.dataset) is not None:
            models = dataset.models.to_dict(full_output=True) if dataset.models else None
            meta |= {"type": dataset.tag, "models": models}
            hdus = dataset.to_hdulist()[1:]
        write_fits(self.path, KIND, VERSION, meta, hdus, overwrite=True)
