"""The torch modules that work on features. Each holds an ensemble that trains as one batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from .settings import HybridSettings, NetworkSettings


class Scaling(nn.Module):
    """Brings any feature to a centred scale near 1, without tails.

    Values are held to the training range. A positive feature with a long upper tail is taken on
    a logarithmic scale. A constant one becomes 0.
    """

    low: Tensor
    high: Tensor
    knee: Tensor
    center: Tensor
    width: Tensor

    def __init__(self, n_features: int) -> None:
        super().__init__()
        for name in ("low", "high", "knee", "center", "width"):
            self.register_buffer(name, torch.zeros(n_features))

    def adapt(self, x: np.ndarray) -> None:
        """Take the constants from the training matrix."""
        for j, column in enumerate(x.T):
            self.low[j], self.high[j] = float(column.min()), float(column.max())
            column = column.astype(float)
            q10, q50, q90 = np.quantile(column, [0.1, 0.5, 0.9])
            if column.min() >= 0 and q90 - q50 > 2 * (q50 - q10):
                knee = np.quantile(column[column > 0], 0.05)
                self.knee[j] = knee
                column = np.log1p(column / knee)
            q1, q25, q50, q75, q99 = np.quantile(column, [0.01, 0.25, 0.5, 0.75, 0.99])
            self.center[j] = q50
            self.width[j] = max((q75 - q25) / 1.35, (q99 - q1) / 20) or column.std() or 1.0

    def forward(self, x: Tensor) -> Tensor:
        x = torch.clamp(x, self.low, self.high)
        if (logarithmic := self.knee > 0).any():
            knee = self.knee[logarithmic]
            x[..., logarithmic] = torch.log(x[..., logarithmic] + knee) - torch.log(knee)
        x = ((x - self.center) / self.width).clamp(-1e6, 1e6)
        return x * torch.rsqrt(1 + x * x / 36)


class StackedLinear(nn.Module):
    """A linear layer for each member: (members, rows, inputs) to (members, rows, outputs)."""

    def __init__(self, n_members: int, n_in: int, n_out: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(n_members, n_in, n_out).uniform_(-1, 1) / n_in**0.5)
        # Flat, since the optimiser decays every parameter with more than one axis.
        self.bias = nn.Parameter(torch.zeros(n_members * n_out))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.view(len(self.weight), 1, -1), x, self.weight)


def _dense_layers(n_in: int, settings: NetworkSettings) -> nn.Sequential:
    layers = nn.Sequential()
    for n_out in settings.hidden:
        layers.append(StackedLinear(settings.n_members, n_in, n_out))
        layers.append(nn.SiLU() if settings.smooth else nn.ReLU(inplace=True))
        layers.append(nn.Dropout(settings.dropout))
        n_in = n_out
    return layers


class DenseNetwork(nn.Module):
    """Multilayer perceptrons: scaled (members, rows, features) to (members, rows)."""

    def __init__(self, n_features: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.layers = _dense_layers(n_features, settings)
        self.output = StackedLinear(settings.n_members, settings.hidden[-1], 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.layers(x))[..., 0]


class HybridNetwork(nn.Module):
    """Two convolutions with pooling over the features ``sequence``, dense layers over the rest."""

    def __init__(self, n_features: int, settings: HybridSettings, sequence: Sequence[int]) -> None:
        super().__init__()
        self.sequence = list(sequence)
        self.others = [j for j in range(n_features) if j not in sequence]
        members, n_in, length = settings.n_members, 1, len(sequence)
        self.convolutions = nn.Sequential()
        for n_out in settings.channels:
            self.convolutions.append(
                nn.Conv1d(members * n_in, members * n_out, 3, padding=1, groups=members)
            )
            self.convolutions.append(nn.SiLU() if settings.smooth else nn.ReLU())
            self.convolutions.append(nn.MaxPool1d(2, ceil_mode=True))
            n_in, length = n_out, (length + 1) // 2
        self.convolutions.append(nn.Dropout(settings.dropout))
        self.layers = _dense_layers(len(self.others), settings) if self.others else nn.Identity()
        n_dense = settings.hidden[-1] if self.others else 0
        self.output = StackedLinear(members, n_in * length + n_dense, 1)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.convolutions(x[..., self.sequence].transpose(0, 1))
        flat = maps.reshape(x.shape[1], x.shape[0], -1).transpose(0, 1)
        return self.output(torch.cat([flat, self.layers(x[..., self.others])], dim=2))[..., 0]
