"""The settings of the learners, and each method's defaults."""

from typing import Any

from pydantic import Field, PositiveInt

from ...utils.config import StrictModel, suggest, validate
from ..networks.settings import HybridSettings, NetworkSettings


class TreeSettings(StrictModel):
    """Gradient-boosted trees. The defaults are the published BDT's."""

    n_trees: int = Field(default=500, ge=1, le=100_000)
    max_depth: int = Field(default=6, ge=1, le=30)
    n_leaves: int = Field(default=64, ge=2, le=4096)
    learning_rate: float = Field(default=0.2, gt=0, le=1)
    sample_fraction: float = Field(default=0.5, gt=0, le=1)
    feature_fraction: float = Field(default=1.0, gt=0, le=1)
    n_cuts: int = Field(default=20, ge=2, le=4096)
    early_stopping: bool = True


class StandardCutSettings(StrictModel):
    """Rectangular cuts in each bin."""

    gamma_efficiency: float = Field(default=0.5, gt=0, le=1)
    min_hadrons: float = Field(default=10, ge=1)


class BlendTreeSettings(TreeSettings):
    """The trees of the blend: more, and each a smaller step."""

    n_trees: int = Field(default=2000, ge=1, le=100_000)
    max_depth: int = Field(default=12, ge=1, le=30)
    learning_rate: float = Field(default=0.03, gt=0, le=1)
    sample_fraction: float = Field(default=0.7, gt=0, le=1)
    feature_fraction: float = Field(default=0.7, gt=0, le=1)
    n_cuts: int = Field(default=254, ge=2, le=4096)


class BlendNetworkSettings(NetworkSettings):
    """The networks of the blend: an ensemble of smooth ones."""

    hidden: tuple[PositiveInt, ...] = Field(default=(64, 64, 64), min_length=1)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    learning_rate: float = Field(default=0.03, gt=0, le=1)
    weight_decay: float = Field(default=0.1, ge=0, le=10)
    smooth: bool = True
    n_members: int = Field(default=5, ge=1, le=100)


class BlendSettings(StrictModel):
    """Boosted trees and networks, averaged."""

    trees: BlendTreeSettings = BlendTreeSettings()
    networks: BlendNetworkSettings = BlendNetworkSettings()


METHODS: dict[str, type[StrictModel]] = {
    "blend": BlendSettings,
    "bdt": TreeSettings,
    "mlp": NetworkSettings,
    "cnn": HybridSettings,
    "cuts": StandardCutSettings,
}


def method_settings(method: str, settings: dict[str, Any] | None) -> Any:
    """The defaults of ``method``, changed by ``settings``."""
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r} ({suggest(str(method), list(METHODS))})")
    return validate(METHODS[method], settings or {}, source=f"the settings of {method!r}")
