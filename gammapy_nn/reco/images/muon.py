"""An optimiser that needs about half of Adam's steps on the image networks.

It is Muon (Keller Jordan and others, 2024): each weight matrix steps along its momentum with all
singular values set near 1. Vectors and thin matrices take Adam's step.

`torch.optim.Muon` cannot stand in. It needs torch 2.9, refuses vectors and convolution kernels, and
keeps another state than stored checkpoints hold.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from ..training_loop import TrainingOptions

MOMENTUM, SECOND_MOMENT = 0.92, 0.99
THIN = 12  # a matrix with fewer rows or columns is an input or an output layer


def _orthogonal(matrices: Tensor) -> Tensor:
    """A stack of wide matrices with their singular values near 1, by Newton-Schulz steps."""
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class Muon(torch.optim.Optimizer):
    """Muon for ``network``, with steps of the size that AdamW takes at the same learning rate."""

    def __init__(self, network: nn.Module, options: TrainingOptions) -> None:
        defaults = {"lr": options.learning_rate, "weight_decay": options.weight_decay}
        super().__init__(network.parameters(), defaults)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        rate, by_shape = group["lr"], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is None:
                continue
            state = self.state[weight]
            if not state:
                state.update(step=torch.zeros(()), mean=torch.zeros_like(weight))
            state["step"] += 1
            state["mean"].lerp_(weight.grad, 1 - MOMENTUM)
            if weight.ndim > 1:
                weight.mul_(1 - rate * group["weight_decay"])
            shape = len(weight), weight.numel() // len(weight)
            if min(shape) >= THIN:
                by_shape[shape].append(weight)
                continue
            if "square" not in state:
                state["square"] = torch.zeros_like(weight)
            state["square"].lerp_(weight.grad.square(), 1 - SECOND_MOMENT)
            n = float(state["step"])
            unbiased = (1 - SECOND_MOMENT**n) ** 0.5 / (1 - MOMENTUM**n)
            weight.addcdiv_(state["mean"], state["square"].sqrt() + 1e-10, value=-rate * unbiased)
        for (rows, columns), weights in by_shape.items():
            ahead = [w.grad.lerp(self.state[w]["mean"], MOMENTUM).flatten(1) for w in weights]
            stack = torch.stack(ahead)
            steps = _orthogonal(stack) if rows <= columns else _orthogonal(stack.mT).mT
            for weight, step in zip(weights, steps, strict=True):
                weight.add_(
                    step.reshape(weight.shape), alpha=-0.2 * rate * max(rows, columns) ** 0.5
                )
