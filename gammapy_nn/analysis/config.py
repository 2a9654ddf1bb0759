"""gammapy's analysis configuration, with our settings added."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self, get_args

from astropy.coordinates import Angle
from gammapy.analysis import AnalysisConfig
from gammapy.analysis.config import (
    BackgroundConfig,
    DatasetsConfig,
    GammapyBaseConfig,
    GeneralConfig,
    SpatialCircleConfig,
    deep_update,
)
from gammapy.utils.scripts import to_yaml
from gammapy.utils.types import AngleType, PathType
from pydantic import BaseModel, Field, ValidationError, model_validator

from ..utils.config import parse_yaml, read_yaml, suggest, validate
from ..utils.files import PathLike, atomic_path, existing_file, expand
from .parameters import check_background_parameters, check_separation_parameters, method_names

ADDED_KEYS = (
    "general.parallel_backend",
    "general.cache_dir",
    "separation",
    "compare",
    "validation",
)
INPUT_FILES = (
    "general.models_file",
    "observations.datastore",
    "observations.obs_file",
    "datasets.background.exclusion",
    "datasets.background.parameters.acceptance_file",
    "separation.exclusion",
    "separation.regions",
    "compare.exclusion",
)


class NNGeneralConfig(GeneralConfig):
    """The keys that are added to ``general``.

    Parameters
    ----------
    parallel_backend : {"multiprocessing", "ray"}, optional
        Of the ``n_jobs`` workers. The default is gammapy's.
    cache_dir : path, optional
        Where finished runs are kept. The commands default to ``cache`` in ``general.outdir``;
        ``NNAnalysis`` keeps nothing unless it is set.
    """

    parallel_backend: Literal["multiprocessing", "ray"] | None = None
    cache_dir: PathType | None = None


class NNBackgroundConfig(BackgroundConfig):
    """The keys of ``datasets.background``.

    Parameters
    ----------
    method : {"nn", "fov_background", "ring", "reflected"}, optional
        With none, maps keep the background of the IRFs, and spectra have none.
    exclusion : path, optional
        A FITS mask, as in gammapy, or sky regions in a ``.reg``, ``.ds9`` or ``.crtf`` file.
        ``nn`` needs none. Labels and lines in a region file are skipped, and coordinates may be
        written ``05 34 31.9``. A mask that lies wholly off the map is an error.
    parameters : dict, optional
        The arguments of the method's maker; for ``nn``, of `~gammapy_nn.NNBackgroundMaker`.
        ``nn`` also takes ``learn`` (default true), which fits the maker on all selected runs
        first, and ``acceptance_file``, a maker fitted earlier, for example on OFF runs.
        With ``profile`` (default true), a 3D fit, its flux points and the excess map fit the
        background together with the models; with false they take it as exact.
        ``reflected`` also takes ``n_off_regions``, for that many wobble regions.
    """

    method: Literal["nn", "fov_background", "ring", "reflected"] | None = None

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        if self.method == "nn":
            check_background_parameters(self.method, self.parameters)
        return self


class NNDatasetsConfig(DatasetsConfig):
    """gammapy's ``datasets`` section, with our ``background``."""

    background: NNBackgroundConfig = NNBackgroundConfig()


class DividedCircleConfig(SpatialCircleConfig):
    """A circle (``frame``, ``lon``, ``lat``, ``radius``) in ``n`` equal sectors or rings.

    With an ``inner_radius`` it is an annulus.
    """

    n: int | None = None
    inner_radius: AngleType = Angle(0, "deg")

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        names = "frame", "lon", "lat", "radius", "n"
        if missing := [name for name in names if getattr(self, name) is None]:
            raise ValueError(f"it needs {', '.join(missing)}")
        return self


class SeparationConfig(GammapyBaseConfig):
    """The keys of ``separation``, for the `~gammapy_nn.EnsembleSeparationEstimator`.

    ``run`` and ``get_separation()`` apply it to 3D datasets. ``separation: {}`` takes its defaults.

    Parameters
    ----------
    exclusion : path, optional
        A mask or region file that says where a source may be. By default, anywhere.
    anchors : list of dict, optional
        A circle (``frame``, ``lon``, ``lat``, ``radius``) about the centre of each source.
    regions : path, optional
        A DS9 or CRTF file. Each region gets its excess and, with ``flux``, its spectrum.
    sectors : dict, optional
        A circle, and the number ``n`` of its sectors. They are measured after the ``regions``.
    profile : dict, optional
        A circle, and the number ``n`` of the rings of its radial profile.
    significance_radius : angle, optional
        For a significance map.
    parameters : dict, optional
        The estimator's other arguments. They may also stand directly under ``separation``.
        ``energy_edges`` is a list of energies, or ``min``, ``max`` and ``nbins``.
    """

    exclusion: PathType | None = None
    anchors: list[SpatialCircleConfig] = []
    regions: PathType | None = None
    sectors: DividedCircleConfig | None = None
    profile: DividedCircleConfig | None = None
    significance_radius: AngleType | None = None
    parameters: dict = {}

    def __init__(self, **data: Any) -> None:
        direct = {key: data.pop(key) for key in list(data) if key not in type(self).model_fields}
        if direct:
            data["parameters"] = deep_update(dict(data.get("parameters") or {}), direct)
        super().__init__(**data)

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        check_separation_parameters(self.parameters)
        return self


class CompareConfig(GammapyBaseConfig):
    """The keys of ``compare``, for `~gammapy_nn.analysis.compare_backgrounds`.

    Parameters
    ----------
    methods : list of str, optional
        By default, all.
    exclusion : path, optional
        The mask or region file for every method. By default ``datasets.background.exclusion``.
    parameters : dict, optional
        For each method's name, the arguments of its maker.
    """

    methods: list[str] | None = Field(None, min_length=1)
    exclusion: PathType | None = None
    parameters: dict[str, dict] = {}

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        method_names([*(self.methods or []), *self.parameters])
        for method, parameters in self.parameters.items():
            check_background_parameters(method, parameters)
        return self


class ValidationConfig(GammapyBaseConfig):
    """The keys of ``validation``, for ``gammapy-nn validate``.

    Parameters
    ----------
    sizes : list of angles, optional
        The sigmas of the Gaussian test sources; zero is a point. By default 0, 0.2, 0.4, 0.7, 1
        and 1.5 deg. The source of ``flux_points.source`` is tested too, if there are models.
    n_places : int, optional
        The most places at which each source is fitted to the real events. Default is 12.
    n_injections : int, optional
        At so many of them, it is also added to the events. Default is 4.
    random_state : int, optional
        Seed. Default is 0.
    """

    sizes: list[AngleType] = [Angle(size, "deg") for size in (0, 0.2, 0.4, 0.7, 1, 1.5)]
    n_places: int = Field(12, ge=1, le=1000)
    n_injections: int = Field(4, ge=1, le=1000)
    random_state: int = Field(0, ge=0)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not all(size.isscalar and 0 <= size.deg <= 30 for size in self.sizes):
            raise ValueError("sizes must lie between 0 and 30 deg")
        return self


class NNSettings(GammapyBaseConfig):
    """The sections, and the YAML form, that our analysis and workflow configurations share."""

    general: NNGeneralConfig = NNGeneralConfig()
    datasets: NNDatasetsConfig = NNDatasetsConfig()
    separation: SeparationConfig | None = None
    compare: CompareConfig | None = None
    validation: ValidationConfig | None = None

    @classmethod
    def from_dict(cls, data: dict[str, Any], source: PathLike | None = None) -> Self:
        """Create from nested settings. ``source`` names their file in errors."""
        data = {key: value for key, value in data.items() if key not in ("metadata", "checksum")}
        if faults := "".join(f"\n  {fault}" for fault in _faults(cls, data)):
            raise ValueError(f"{source or 'The configuration'} is not valid:{faults}")
        return validate(cls, data, source)

    @classmethod
    def of(cls, config: dict | GammapyBaseConfig) -> Self:
        """``config`` itself if it is of this class, and else a copy that is."""
        if isinstance(config, cls):
            return config
        if isinstance(config, AnalysisConfig | NNSettings):
            return cls.from_dict(config.model_dump(exclude={"general": {"steps", "overwrite"}}))
        if isinstance(config, dict):
            return cls.from_dict(config)
        raise TypeError(f"config must be a dict or an AnalysisConfig, not {config!r}.")

    @classmethod
    def from_yaml(cls, config_str: str) -> Self:
        """Create from YAML text."""
        return cls.from_dict(parse_yaml(config_str))

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """Read a YAML file.

        Relative paths start at the working directory, as in gammapy. An input that is not there
        is looked for beside the file.
        """
        path = existing_file(path)
        data = read_yaml(path)
        for key in INPUT_FILES:
            section, name = _section_of(data, key)
            if isinstance(section.get(name), str):
                given = expand(section[name])
                if not given.exists() and (path.parent / given).exists():
                    section[name] = str(path.parent / given)
        return cls.from_dict(data, path)

    def input_paths(self) -> list[Path]:
        """The files and folders that the settings name as inputs."""
        data = self.model_dump()
        given = (section.get(name) for section, name in (_section_of(data, k) for k in INPUT_FILES))
        return [expand(path) for path in given if isinstance(path, str | Path)]

    def to_yaml(self) -> str:
        """YAML text. Unless one of our settings is in use, stock gammapy reads it too."""
        data = json.loads(self.model_dump_json())
        for key in ADDED_KEYS:
            section, name = _section_of(data, key)
            if section[name] is None:
                del section[name]
        return to_yaml(data)

    def write(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a YAML file."""
        with atomic_path(path, overwrite) as partial:
            partial.write_text(self.to_yaml(), encoding="utf-8")

    def update(self, config: str | dict | AnalysisConfig | None = None) -> Self:
        """A new configuration, with the settings of ``config`` in place of ours.

        Of YAML text or a dict, every key that it holds is taken. Of a configuration object,
        those that differ from the defaults.
        """
        if isinstance(config, BaseModel):
            config = config.model_dump(exclude_defaults=True)
        elif isinstance(config, str):
            config = parse_yaml(config)
        elif not isinstance(config, dict):
            raise TypeError(f"Expected YAML text, a dict or an AnalysisConfig, not {config!r}.")
        current = {key: value for key, value in self.model_dump().items() if value is not None}
        return self.from_dict(deep_update(current, config))

    def set_logging(self) -> None:
        """Call `logging.basicConfig` with ``general.log``."""
        settings = self.general.log
        settings.level = settings.level.upper()
        if settings.level not in logging.getLevelNamesMapping():
            hint = suggest(settings.level, ["debug", "info", "warning", "error"])
            raise ValueError(f"general.log.level: unknown level {settings.level!r} ({hint})")
        logging.basicConfig(**settings.model_dump(exclude_none=True))


class NNAnalysisConfig(NNSettings, AnalysisConfig):
    """`~gammapy.analysis.AnalysisConfig` that also takes ``background: {method: nn}``.

    It has gammapy's ``read``, ``write``, ``from_yaml``, ``to_yaml`` and ``update``. ``from_dict``
    takes nested settings, and ``of`` any configuration.

    Attributes
    ----------
    general : dict
        Also has ``parallel_backend`` and ``cache_dir``.
    separation : dict, optional
        The settings of `NNAnalysis.get_separation`, and the regions to measure in its result.
    compare : dict, optional
        ``methods``, ``exclusion`` and ``parameters`` of `NNAnalysis.get_comparison`.
    validation : dict, optional
        The test sources of `validate_analysis`.

    Examples
    --------
    >>> from gammapy_nn.analysis import NNAnalysisConfig
    >>> config = NNAnalysisConfig.from_yaml("datasets: {background: {method: nn}}")
    >>> config.separation = {"n_sources": "auto"}
    >>> config.separation.parameters
    {'n_sources': 'auto'}
    """

    def set_logging(self) -> None:
        """Call `logging.basicConfig` with ``general.log``; refused for ``method: nn``.

        gammapy's ``Analysis`` takes any subclass of its configuration and, for a method that it
        does not know, goes on with the uncorrected background. This is the one call it makes here.
        """
        if self.datasets.background.method == "nn":
            raise TypeError(
                "gammapy's Analysis cannot run 'method: nn'. Use gammapy_nn.analysis.NNAnalysis, "
                "which also sets the logging."
            )
        super().set_logging()


def _section_of(data: dict, key: str) -> tuple[dict, str]:
    """The mapping in ``data`` that holds the last part of a dotted ``key``, and that part."""
    *parents, name = key.split(".")
    for parent in parents:
        data = data[parent] if isinstance(data.get(parent), dict) else {}
    return data, name


def _faults(model: type[BaseModel], data: dict, prefix: str = "") -> Iterator[str]:
    """What pydantic reports badly: unknown keys, and the TypeErrors of gammapy's validators."""
    for key, value in data.items():
        if key not in model.model_fields:
            if model is not SeparationConfig:
                yield f"{prefix}{key}: unknown key ({suggest(str(key), model.model_fields)})"
            continue
        kind = model.model_fields[key].annotation
        sections = [
            k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel)
        ]
        if sections:
            if isinstance(value, dict):
                yield from _faults(sections[0], value, f"{prefix}{key}.")
            continue
        try:
            model(**{key: value})
        except ValidationError:
            pass
        except (TypeError, IndexError, KeyError, AttributeError, OverflowError):
            needs_unit = isinstance(value, int | float) and "astropy" in str(kind)
            yield (
                f"{prefix}{key}: cannot read the value {value!r}" + ": it needs a unit" * needs_unit
            )
