"""The event files that a configuration names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import astropy.units as u
from astropy.table import Table
from pydantic import AfterValidator, BaseModel, Field, model_validator

from ..utils.config import ConfigPath, StrictModel
from .io import read_events, unique_files


def _known_unit(text: str) -> str:
    u.Unit(text)
    return text


class SampleFiles(StrictModel):
    """Event files and how to read them, as for `~gammapy_nn.reco.read_events`.

    In YAML a path, or a list of paths, stands for ``files`` alone.
    """

    files: list[ConfigPath] = Field(min_length=1)
    columns: dict[str, str] = {}
    units: dict[str, Annotated[str, AfterValidator(_known_unit)]] = {}
    key: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_paths(cls, data: Any) -> Any:
        if isinstance(data, str | Path | list):
            data = {"files": data}
        if isinstance(data, dict) and isinstance(data.get("files"), str | Path):
            data = {**data, "files": [data["files"]]}
        return data

    def read(self) -> Table:
        """All events of the files."""
        return read_events(self.files, self.columns, self.units, self.key)


def samples_in(config: BaseModel) -> Iterator[SampleFiles]:
    """Every sample of a configuration, in whichever section."""
    for _, value in config:
        if isinstance(value, SampleFiles):
            yield value
        elif isinstance(value, BaseModel):
            yield from samples_in(value)


def input_files(config: BaseModel) -> list[Path]:
    """The files of all those samples, with wildcards expanded."""
    return [file for sample in samples_in(config) for file in unique_files(sample.files)]
