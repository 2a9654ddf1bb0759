"""The settings of the networks on a matrix of features."""

from pydantic import Field, PositiveInt

from ...utils.config import StrictModel


class NetworkSettings(StrictModel):
    """Dense networks. The defaults are the published MLP's."""

    hidden: tuple[PositiveInt, ...] = Field(default=(128, 64), min_length=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)
    learning_rate: float = Field(default=0.01, gt=0, le=1)
    weight_decay: float = Field(default=0.0, ge=0, le=10)
    smooth: bool = False
    n_members: int = Field(default=1, ge=1, le=100)
    max_epochs: PositiveInt | None = None
    batch_size: PositiveInt | None = None


class HybridSettings(NetworkSettings):
    """A 1D CNN over ``sequence``, beside dense layers over the other features."""

    sequence: tuple[str, ...] | None = None
    channels: tuple[PositiveInt, PositiveInt] = (16, 32)
