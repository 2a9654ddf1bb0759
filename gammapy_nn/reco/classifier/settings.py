"""The settings of the learners, and each method's defaults."""

from typing import Any

from pydantic import Field, PositiveInt

from ...utils.config import StrictModel, suggest, validate


class TreeSettings(StrictModel):
    """Gradient-boosted trees. The defaults are the published BDT's."""

    n_trees: int = Field(500, ge=1, le=100_000)
    max_depth: int = Field(6, ge=1, le=30)
    n_leaves: int = Field(64, ge=2, le=4096)
    learning_rate: float = Field(0.2, gt=0, le=1)
    sample_fraction: float = Field(0.5, gt=0, le=1)
    feature_fraction: float = Field(1.0, gt=0, le=1)
    n_cuts: int = Field(20, ge=2, le=4096)
    early_stopping: bool = True


class NetworkSettings(StrictModel):
    """Dense networks. The defaults are the published MLP's."""

    hidden: tuple[PositiveInt, ...] = Field((128, 64), min_length=1)
    dropout: float = Field(0.2, ge=0, lt=1)
    learning_rate: float = Field(0.01, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0, le=10)
    smooth: bool = False
    n_members: int = Field(1, ge=1, le=100)
    max_epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None


class HybridSettings(NetworkSettings):
    """A 1D CNN over ``sequence``, beside dense layers over the other features."""

    sequence: tuple[str, ...] | None = None
    channels: tuple[PositiveInt, PositiveInt] = (16, 32)


class CutSettings(StrictModel):
    """Rectangular cuts in each bin."""

    gamma_efficiency: float = Field(0.5, gt=0, le=1)
    min_hadrons: float = Field(10, ge=1)


class BlendTreeSettings(TreeSettings):
    """The trees of the blend: more, and each a smaller step."""

    n_trees: int = Field(2000, ge=1, le=100_000)
    max_depth: int = Field(12, ge=1, le=30)
    learning_rate: float = Field(0.03, gt=0, le=1)
    sample_fraction: float = Field(0.7, gt=0, le=1)
    feature_fraction: float = Field(0.7, gt=0, le=1)
    n_cuts: int = Field(254, ge=2, le=4096)


class BlendNetworkSettings(NetworkSettings):
    """The networks of the blend: an ensemble of smooth ones."""

    hidden: tuple[PositiveInt, ...] = Field((64, 64, 64), min_length=1)
    dropout: float = Field(0.0, ge=0, lt=1)
    learning_rate: float = Field(0.03, gt=0, le=1)
    weight_decay: float = Field(0.1, ge=0, le=10)
    smooth: bool = True
    n_members: int = Field(5, ge=1, le=100)


class BlendSettings(StrictModel):
    """Boosted trees and networks, averaged."""

    trees: BlendTreeSettings = BlendTreeSettings()
    networks: BlendNetworkSettings = BlendNetworkSettings()


METHODS: dict[str, type[StrictModel]] = {
    "blend": BlendSettings,
    "bdt": TreeSettings,
    "mlp": NetworkSettings,
    "cnn": HybridSettings,
    "cuts": CutSettings,
}


def method_settings(method: str, settings: dict[str, Any] | None) -> Any:
    """The defaults of ``method``, changed by ``settings``."""
    if method not in METHODS:
        raise ValueError(f"Unknown method {method!r} ({suggest(str(method), list(METHODS))})")
    return validate(METHODS[method], settings or {}, source=f"the settings of {method!r}")
