"""Network weights and their Gaussian priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

FIXED = 1e9
"""A ``firmness`` that the data never move."""


@dataclass(eq=False)
class Prior:
    """Widths of the Gaussian priors of some groups of weights.

    The optimiser tunes ``width`` to the evidence. It is drawn to ``typical`` as firmly as if
    ``firmness`` more weights of that size had been seen. Runs that share one prior learn from
    each other how much they differ.

    ``loose`` marks a layer that can mimic a source. Its widths stay below a tenth of these values
    until it is `released`, and may then be restarted from them.
    """

    width: Tensor
    typical: Tensor
    firmness: Tensor
    loose: Tensor | None = None
    released: bool = False

    @classmethod
    def of(cls, groups: Sequence[tuple[float, float, float]], like: Tensor) -> "Prior":
        """From a (starting width, typical width, firmness) for each group."""
        return cls(*like.new_tensor(groups).reshape(-1, 3).T.clone())

    @classmethod
    def fixed(cls, width: Tensor) -> "Prior":
        """Widths that stay as they are."""
        return cls(width, width, torch.full_like(width, FIXED))

    def held(self, factor: float) -> "Prior":
        """The same prior, whose widths grow by at most ``factor`` until it is released."""
        return replace(self, loose=10 * factor * self.width)

    def copy(self) -> "Prior":
        """An independent prior with the same widths."""
        return replace(self)

    def tune(self, squares: Tensor, measured: Tensor) -> None:
        """MacKay's update, from each group's sum of squares and number of measured weights."""
        pull = self.firmness * self.typical**2
        self.width = ((squares + pull) / (measured.clamp(min=0) + self.firmness)).sqrt()
        if self.loose is not None and not self.released:
            self.width = torch.minimum(self.width, self.loose / 10)

    def release(self, restart: bool) -> None:
        """Let a layer that can mimic a source widen; with ``restart``, begin wide."""
        self.released = True
        if restart and self.loose is not None:
            self.width = torch.where(self.loose.isfinite(), self.loose, self.width)

    def log_density(self) -> Tensor:
        """Log-probability of the widths, zero where they are typical."""
        ratio = (self.typical / self.width) ** 2
        tuned = self.firmness * (self.firmness < FIXED)
        return (0.5 * tuned * (ratio.log() + 1 - ratio)).sum()


@dataclass(eq=False)
class Weights:
    """A vector of weights. Tensors are replaced, never changed in place, so copies are cheap.

    ``reach`` is the largest step to trust for weights that enter non-linearly.
    """

    value: Tensor
    mean: Tensor
    prior: Prior
    group: Tensor
    reach: Tensor | None = None

    @classmethod
    def zeros(cls, prior: Prior, group: Tensor | Sequence[int]) -> "Weights":
        """Weights at zero, the mean of their prior."""
        group = torch.as_tensor(group, dtype=torch.long, device=prior.width.device).flatten()
        zero = prior.width.new_zeros(len(group))
        return cls(zero, zero, prior, group)

    def copy(self) -> "Weights":
        """Independent weights, with an independent prior."""
        return Weights(self.value, self.mean, self.prior.copy(), self.group, self.reach)

    @property
    def width(self) -> Tensor:
        """Prior width of each weight."""
        return self.prior.width[self.group]

    def __len__(self) -> int:
        return len(self.value)
