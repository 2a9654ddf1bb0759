"""The default network: one encoder for every image, and a fit that joins the telescopes.

Layers that all pixels share turn each image into a vector. From it, each telescope says where the
source and the core lie in the frame of its image, and how sure it is along and across the image.
Least squares join those statements. The result goes back to the telescopes with a summary of the
others, and they speak again.

So the result turns and shifts with the event, and holds for any number and order of telescopes,
without the network having to learn either.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..training_loop import Batch
from .cameras import Camera
from .cleaning import Cleaned
from .image_frames import IMAGE_FEATURES, ImageFrames
from .network import (
    SEEN_FEATURES,
    STATEMENT,
    Network,
    bounded,
    class_losses,
    group_sum,
    join,
    quiet,
    seen_features,
)
from .settings import ImageSettings
from .stereo_inputs import PIXEL_FEATURES, pixel_list

N_WEIGHTINGS = 3  # sets of learned pixel weights, each of which gives the image another axis
CLASS_WEIGHT = 4.0


class _Encoder(nn.Module):
    """From the pixels of each image to one vector."""

    def __init__(self, channels: Sequence[int], width: int, n_kinds: int) -> None:
        super().__init__()
        sizes = [PIXEL_FEATURES, *channels]
        self.layers = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.weighting = quiet(nn.Linear(sizes[-1], N_WEIGHTINGS))
        self.kinds = nn.Parameter(torch.zeros(n_kinds, width))
        self.out = nn.Linear(2 * sizes[-1] + 4 * N_WEIGHTINGS + IMAGE_FEATURES, width)

    def forward(self, batch: Batch) -> Tensor:
        pixels, image, n = batch["pixels"], batch["pixel_image"], len(batch["images"])
        hidden = pixels
        for layer in self.layers:
            hidden = functional.silu(layer(hidden))
        root, along, across = pixels[:, :3].unbind(1)
        one = torch.ones_like(root)
        powers = torch.stack([one, along, across, along**2, along * across], dim=1)
        weights = (root[:, None] ** 2 + 1e-3) * functional.softplus(4 * self.weighting(hidden))
        sums = group_sum((weights[:, :, None] * powers[:, None]).flatten(1), image, n)
        total, *moments = (sums.view(n, N_WEIGHTINGS, 5) + 1e-6).unbind(2)
        u, v, uu, uv = (moment / total for moment in moments)
        # The axis of a bright image moves little, and that little matters.
        gain = 4 * torch.exp(0.4 * (batch["log_size"][:, None] - 5))
        tilt = (uv - u * v) / (uu - u**2 + 0.05)
        axes = [torch.log(total / 10), 4 * u, gain * v, 2 * gain * tilt]
        pooled = [
            group_sum(hidden, image, n) / 10,
            group_sum(hidden * root[:, None] ** 2, image, n) / 4,
        ]
        features = torch.cat([torch.asinh(torch.cat([*pooled, *axes], 1)), batch["images"]], 1)
        return self.out(features) + self.kinds[batch["kind"]]


class _Round(nn.Module):
    """One exchange between the telescopes, and the fit that follows it."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.own = nn.Linear(width + SEEN_FEATURES + 4, width)
        self.others = nn.Linear(width, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.statement = quiet(nn.Linear(width, 2 * STATEMENT + 1))

    def forward(
        self, batch: Batch, state: Tensor, points: Tensor, errors: Tensor, share: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """``points`` holds each event's source and core: shape (events, 2, 2)."""
        event, n = batch["event"], len(points)
        fit = [seen_features(batch, points), errors[event]]
        normal = self.norm(state)
        summary = self.others(group_sum(normal * share, event, n))
        hidden = self.own(torch.cat([normal, *fit], 1)) + summary[event]
        state = state + self.mix(self.dropout(functional.silu(hidden)))

        said = self.statement(state)
        points, errors = join(said[:, :-1].view(-1, 2, STATEMENT), batch)
        weight = torch.exp(bounded(said[:, -1:], 4) + 0.5 * (batch["log_size"][:, None] - 5))
        return state, points, errors, weight / group_sum(weight, event, n)[event]


class StereoNetwork(Network):
    """Class, direction, core and energy from any set of telescopes."""

    OUTPUT_SHAPES = {"direction": (2,), "core": (2,)} | dict.fromkeys(
        ["class", "energy", "direction_scale", "energy_scale"], ()
    )

    def __init__(
        self, settings: ImageSettings, kinds: Sequence[Camera], use_time: bool, use_zenith: bool
    ) -> None:
        super().__init__(kinds, use_time, use_zenith)
        widths, dropout = settings.value("dense"), settings.value("dropout")
        width = widths[0]
        self.encoder = _Encoder(settings.value("channels"), width, len(kinds))
        self.rounds = nn.ModuleList(_Round(width, dropout) for _ in widths)
        self.norm = nn.LayerNorm(width)
        self.per_image = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Dropout(dropout))
        self.energy = quiet(nn.Linear(width, 1))
        self.head = nn.Sequential(
            nn.Linear(2 * width + 4, width), nn.SiLU(), quiet(nn.Linear(width, 5))
        )

    def inputs(self, cleaned: Cleaned, rng: np.random.Generator | None = None) -> Batch:
        frames = ImageFrames(cleaned, rng)
        batch = frames.batch(self.kinds, self.use_time, self.use_zenith)
        return batch | pixel_list(frames, self.use_time)

    def forward(self, batch: Batch) -> Batch:
        event, points, n = batch["event"], batch["seeds"], len(batch["seeds"])
        state, errors, earlier = self.encoder(batch), points.new_zeros(n, 4), []
        share = torch.exp(batch["log_size"][:, None] / 2)
        share = share / group_sum(share, event, n)[event]
        for exchange in self.rounds:
            state, points, errors, share = exchange(batch, state, points.detach(), errors, share)
            earlier.append(points)
        hidden = self.per_image(self.norm(state))
        log_energy = self.energy(hidden) * 3 + batch["log_size"][:, None] - 6
        summary = [
            group_sum(hidden * share, event, n),
            torch.asinh(group_sum(hidden, event, n) / 2),
            errors,
        ]
        logit, correction, *scales = self.head(torch.cat(summary, 1)).unbind(1)
        return {
            "class": 3 * logit,
            "direction": points[:, 0],
            "core": points[:, 1],
            "energy": group_sum(log_energy * share, event, n)[:, 0] + correction,
            "direction_scale": torch.exp(bounded(scales[0], 4) - 2.5),
            "core_scale": torch.exp(bounded(scales[1], 4) - 2),
            "energy_scale": torch.exp(bounded(scales[2], 4) - 1.5),
            "earlier": torch.stack(earlier, dim=1)[:, :-1],
        }

    def losses(self, batch: Batch) -> Tensor:
        """Each event's negative log-likelihood."""
        out = self(batch)
        gamma = torch.zeros_like(out["class"])
        for index, (name, weight) in enumerate([("direction", 1.0), ("core", 0.5)]):
            if f"true_{name}" in batch:
                truth, scale = batch[f"true_{name}"], out[f"{name}_scale"]
                miss = torch.sqrt((out[name] - truth).square().sum(1) + 1e-6)
                early = (out["earlier"][:, :, index] - truth[:, None]).square().sum(2) + 1e-6
                miss = miss + 0.2 * (early.sqrt() - early.sqrt().detach()).sum(1)
                gamma = gamma + weight * (miss / scale + 2 * torch.log(scale / 0.01))
        if "true_energy" in batch:
            scale = out["energy_scale"]
            miss = (out["energy"] - batch["true_energy"]).abs()
            gamma = gamma + miss / scale + torch.log(scale / 0.01)
        total = gamma * batch["gamma_weight"]
        if "true_class" in batch:
            total = total + CLASS_WEIGHT * class_losses(out["class"], batch)
        return total
