"""What all networks on camera images share, and the fit that joins their telescopes."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..training_loop import Batch
from .cameras import Camera
from .cleaning import Cleaned
from .image_set import ImageSet

SEEN_FEATURES = 10
STATEMENT = 4  # numbers: where a point lies along and across an image, and the two errors


class Network(nn.Module):
    """A network for the cameras ``kinds``, which may see peak times and the zenith angle."""

    #: The shape of each output, for one event.
    OUTPUT_SHAPES: ClassVar[dict[str, tuple[int, ...]]]

    def __init__(
        self, kinds: Sequence[Camera], use_time: bool = False, use_zenith: bool = False
    ) -> None:
        super().__init__()
        self.kinds, self.use_time, self.use_zenith = list(kinds), use_time, use_zenith

    def inputs(self, cleaned: Cleaned, rng: np.random.Generator | None = None) -> Batch:
        """What ``forward`` takes, for the valid events. With ``rng``, varied for training."""
        raise NotImplementedError

    def losses(self, batch: Batch) -> Tensor:
        """Each event's loss, over the outputs that ``batch`` has labels for."""
        raise NotImplementedError

    def accepts(self, images: ImageSet) -> np.ndarray:
        """Whether the network holds for each event's telescopes and their pointing."""
        return np.ones(len(images), dtype=bool)


def group_sum(values: Tensor, group: Tensor, n: int) -> Tensor:
    """The sum of ``values`` in each of ``n`` groups."""
    return values.new_zeros(n, *values.shape[1:]).index_add_(0, group, values)


def bounded(x: Tensor, limit: float) -> Tensor:
    """``x`` near zero, and never beyond ``limit``."""
    return limit * torch.tanh(x / limit)


def quiet(layer: nn.Linear) -> nn.Linear:
    """``layer``, set to start with outputs near zero."""
    layer.weight.data *= 0.1
    nn.init.zeros_(layer.bias)
    return layer


def class_losses(logits: Tensor, batch: Batch) -> Tensor:
    """The weighted cross entropy of each event."""
    return functional.binary_cross_entropy_with_logits(
        logits, batch["true_class"], batch["class_weight"], reduction="none"
    )


def seen_features(batch: Batch, points: Tensor) -> Tensor:
    """Each event's source and core, of shape (events, 2, 2), as each of its images sees them."""
    offsets = points[batch["event"]] - batch["origins"]
    seen = (offsets[:, :, None] * batch["axes"][:, None]).sum(3)
    distance = torch.sqrt(seen.square().sum(2) + 0.01)
    along, across = seen.unbind(2)
    sharp = across / distance * 10
    angles = torch.asinh(torch.cat([2 * along, 10 * across, sharp, sharp.abs()], 1))
    return torch.cat([angles, 2 * torch.log(distance)], 1)


def join(said: Tensor, batch: Batch, heard: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The points that best meet the images' statements, and the logarithms of their errors.

    ``said`` has the shape (images, 1 or 2, `STATEMENT`): for the source, and perhaps the core.
    Images count only where ``heard`` is True.
    """
    n_points, log_size = said.shape[1], batch["log_size"][:, None, None]
    log_error = bounded(said[..., 2:], 4) + said.new_tensor([-1.0, -2.0]) - 0.3 * (log_size - 5)
    reach = (1 + said[..., 0]) * said.new_tensor([-1.0, 1.0][:n_points])
    local = torch.stack([reach, said[..., 1] * log_error[..., 1].exp()], dim=2)
    # Double precision: parallel axes with very unequal weights make the system nearly singular.
    axes, weight = batch["axes"].double()[:, None], torch.exp(-2 * log_error).double()
    if heard is not None:
        weight = weight * heard[:, None, None]
    target = local + (batch["origins"][:, :n_points, None] * axes).sum(3)
    x, y = axes.unbind(3)
    terms = torch.stack(torch.broadcast_tensors(x * x, x * y, y * y, target * x, target * y), 3)
    sums = group_sum((weight[..., None] * terms).sum(2), batch["event"], len(batch["seeds"]))
    xx, xy, yy, bx, by = sums.unbind(2)
    determinant, trace = xx * yy - xy**2, xx + yy
    points = torch.stack([yy * bx - xy * by, xx * by - xy * bx], 2) / determinant[..., None]
    errors = torch.cat([torch.log(trace / determinant) / 2 + 2, 3 - torch.log(trace) / 2], 1)
    return points.to(said.dtype), errors.to(said.dtype)
