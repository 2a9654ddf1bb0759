"""``task: energy`` of ``gammapy-nn train``."""

from typing import Annotated, Literal, Self

import numpy as np
from astropy.table import Table
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..columns import with_columns
from ..report import with_plots
from ..stereo import task as stereo
from ..training import Sample, TrainingResult, cross_validate
from .base import EnergyEstimator, disagreement_limit
from .forest import MAX_TREES, RFEnergyEstimator
from .lut import LUTEnergyEstimator
from .report import add_agreement, add_comparisons, add_evaluations, add_importances

_FOREST_KEYS = {"n_trees", "max_features", "min_samples_leaf"}


def _increasing(edges: list[float]) -> list[float]:
    if len(edges) < 2 or np.any(np.diff(edges) <= 0):
        raise ValueError(f"give two or more increasing angles in degrees, not {edges}")
    return edges


def _listed(names: object) -> object:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


def _checked_limit(text: str | None) -> str | None:
    disagreement_limit(text)
    return text


_Edges = Annotated[list[float], AfterValidator(_increasing)]
_Method = Annotated[
    Literal["forest", "boosted", "lut"], BeforeValidator(lambda text: str(text).strip().lower())
]


class Config(stereo.Config):
    """The keys for an energy estimator, and for its report."""

    method: _Method = "forest"
    features: Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)] | None = None
    n_trees: int = Field(100, ge=1, le=MAX_TREES)
    max_features: int = Field(5, ge=1, le=MAX_TREES)
    min_samples_leaf: int = Field(3, ge=1, le=MAX_TREES)
    true_impact: bool = False
    max_disagreement: Annotated[str | None, AfterValidator(_checked_limit)] = "auto"
    spectral_index: float | None = None
    thrown_index: float | None = None
    zenith_edges: _Edges = [0, 35, 50, 65, 90]
    offset_edges: _Edges | None = None
    on_events: Sample | None = None
    off_events: Sample | None = None
    alpha: float = Field(1.0, gt=0)

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        unused = {"forest": {"true_impact"}, "boosted": {"true_impact", *_FOREST_KEYS}}
        if given := sorted(self.model_fields_set & unused.get(self.method, _FOREST_KEYS)):
            raise ValueError(f"{', '.join(given)} would have no effect with method {self.method!r}")
        if (self.on_events is None) != (self.off_events is None):
            raise ValueError("on_events and off_events go together: give both or neither")
        if self.on_events is not None and self.report is None:
            raise ValueError("on_events and off_events serve the report: add the key 'report'")
        return self

    def report_patterns(self) -> list[str]:
        names = with_plots("migration", "resolution", "purity", "spillover", "agreement")
        if self.method != "lut":
            names += with_plots("importances")
        if self.on_events is not None:
            names += [*with_plots("comparison_*"), "distribution_*.ecsv"]
        return [*names, "quantile_ratio.png"]

    def make_estimator(self) -> EnergyEstimator:
        """The untrained estimator."""
        shared = self.model_dump(include={"features", "max_disagreement", "random_state", "n_jobs"})
        shared["site"] = self.make_site()
        if self.method == "lut":
            return LUTEnergyEstimator(true_impact=self.true_impact, **shared)
        return RFEnergyEstimator(**self.model_dump(include={"method", *_FOREST_KEYS}), **shared)


def _everything(model: EnergyEstimator, events: Table) -> Table:
    """The predictions, and of DL1 events the telescopes' energies and the derived features."""
    if model.stereo is None:
        return model.predict(events)
    derived = model.feature_table(events)
    new = derived[[name for name in derived.colnames if name not in events.colnames]]
    return with_columns(new, model.predict_telescopes(events))


def train(config: Config) -> TrainingResult:
    """Train on all events. For the report, predict each with a model that never saw its shower."""
    gammas = config.gammas.read()
    observed = [sample.read() for sample in (config.on_events, config.off_events) if sample]
    model = config.make_estimator().fit(gammas)
    result = TrainingResult(model, summary={"method": config.method, "n_events": len(gammas)})
    result.summary["energy_min"], result.summary["energy_max"] = model.energy_range.round(4)
    if config.report is None:
        return result

    (held_out,) = cross_validate(
        lambda events: config.make_estimator().fit(events),
        [gammas],
        config.n_folds,
        config.random_state,
        _everything,
    )
    held_out.remove_columns({"in_training"} & set(held_out.colnames))  # that was of other models
    observed = [with_columns(events, _everything(model, events)) for events in observed]
    add_evaluations(result, held_out, config)
    if isinstance(model, RFEnergyEstimator):
        add_importances(result, model.importances)
    if model.stereo is not None:
        add_agreement(result, held_out, observed, config)
    if observed:
        add_comparisons(result, held_out, observed, config)
    return result
