"""The published recipe: four dense networks, trained by Adam, all members as one batch."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..utils.seeds import RandomState, member_seeds
from .background import map_run
from .constraints import background_ceiling, hat_factor
from .likelihood import log_probability, one_component, poisson_loss, poisson_residual
from .model import Model
from .run import Cube
from .search import ALPHA, find_sources
from .summary import ALL, Estimates, Key, Member, Separation, verdict

SOURCE_IMAGE, BACKGROUND_IMAGE, SPECTRUM = [2] + 5 * [10], [2] + 4 * [10], [1] + 4 * [5]
"""Number of inputs, and the width of each hidden layer."""

LEARNING_RATE, N_STEPS = 1e-3, 10_000
N_ONE_COMPONENT = 2
"""Members without a source, trained alongside for the smooth one-component test."""

RECORD_EVERY = 10


class DenseNetworks(torch.nn.Module):
    """One network for each generator: Gaussian starting weights, LeakyReLU, and ELU + 1 out."""

    def __init__(self, widths: list[int], generators: list[np.random.Generator]) -> None:
        super().__init__()
        self.weights, self.biases = torch.nn.ParameterList(), torch.nn.ParameterList()
        for n_in, n_out in zip(widths, [*widths[1:], 1], strict=True):
            draws = [rng.normal(0, math.sqrt(2 / n_in), (n_out, n_in + 1)) for rng in generators]
            start = torch.tensor(np.array(draws), dtype=torch.float32)
            self.weights.append(start[..., 1:].contiguous())
            self.biases.append(0.3 * start[..., :1].contiguous())

    def forward(self, points: Tensor) -> Tensor:
        """From points (inputs, n) to positive outputs (members, n)."""
        x = points.expand(len(self.weights[0]), -1, -1)
        for i, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, weight, functional.leaky_relu_(x) if i else x)
        x = x[:, 0]
        return x.clamp(max=0).clamp(min=-30).exp() + x.relu()  # ELU + 1, without its rounding


class PaperModel(torch.nn.Module):
    """Images and normalised spectra of source and background, for each member."""

    def __init__(
        self, cube: Cube, seeds: list[int], off_fraction: float, threshold: bool, flat: bool
    ) -> None:
        super().__init__()
        generators = [np.random.default_rng(seed) for seed in seeds]
        self.n_members = len(seeds) - N_ONE_COMPONENT
        self.source_image = DenseNetworks(SOURCE_IMAGE, generators[: self.n_members])
        self.background_image = DenseNetworks(BACKGROUND_IMAGE, generators)
        self.spectra = DenseNetworks(SPECTRUM, 2 * generators)
        assert cube.off is not None
        self.xy, self.energy = _unit_range(cube.xy), _unit_range(cube.log_energy[:, None])
        self.off, self.off_fraction, self.flat = cube.off, off_fraction, flat
        self.lit = (~cube.off | (off_fraction > 0)).nonzero()[:, 0]
        self.planes = cube.mask.any(1).float()
        self.ceiling = self.xy.new_full((len(seeds), 1), torch.inf)
        if threshold:
            self.ceiling[: self.n_members] = background_ceiling(cube)

    def forward(self) -> tuple[Tensor, Tensor]:
        """Images (members, 2, pixels) and spectra (members, energies, 2), the source first."""
        background = self.background_image(self.xy[:, :1] if self.flat else self.xy)
        background = torch.minimum(background, self.ceiling).expand(-1, self.xy.shape[1])
        source = background.new_zeros(background.shape)
        source[: self.n_members, self.lit] = self.source_image(self.xy[:, self.lit])
        if self.off_fraction:
            source = source * hat_factor(source, background, self.off, self.off_fraction)
        spectra = self.spectra(self.energy) * self.planes
        spectra = (spectra / spectra.sum(1, keepdim=True)).view(2, len(source), -1)
        return torch.stack([source, background], 1), spectra.permute(1, 2, 0)


def separate_as_published(
    cube: Cube,
    n_members: int,
    random_state: RandomState,
    off_fraction: float = 0.0,
    threshold: bool = False,
    flat: bool = False,
    n_steps: int | None = None,
    progress: Callable[[list], Iterable] = iter,
) -> Separation:
    """Train the published ensemble on ``cube``. Errors are the members' spread."""
    seeds = member_seeds(random_state, n_members + N_ONE_COMPONENT)
    model = PaperModel(cube, seeds, off_fraction, threshold, flat).to(cube.counts.device)
    curves = train(model, cube, progress(list(range(n_steps or N_STEPS))))
    with torch.no_grad():
        images, spectra = (tensor.double() for tensor in model())
    losses, log_weights, known = [], [], 0.0 if cube.known is None else cube.known
    for image, spectrum in zip(images, spectra, strict=True):
        expected = (spectrum @ image + known) * cube.mask
        losses.append(cube.loss(expected))
        log_weights.append(
            (cube.counts * log_probability(cube.counts, expected)).sum() / cube.counts.sum()
        )
    weights = torch.stack(log_weights[:n_members]).softmax(0).tolist()

    def values(i: int) -> dict[Key, Tensor]:
        out: dict[Key, Tensor] = {}
        for k, name in enumerate(("source", "background")):
            counts = torch.outer(spectra[i, :, k], images[i, k]) * cube.mask
            views = {"cube": counts, "image": counts.sum(0), "spectrum": counts.sum(1)}
            out |= {(name, 0, view): value for view, value in views.items()}
            out[name, ALL, "total"] = counts.sum()
        return out

    estimates: Estimates = {key: (0 * value, 0 * value) for key, value in values(0).items()}
    members = []
    for i, weight in enumerate(weights):
        for key, value in (own := values(i)).items():
            estimates[key][0].add_(value, alpha=weight)
        curve = curves[:, i].tolist()
        converged = len(curve) > 10 and min(curve[: -len(curve) // 10]) - min(curve) < 0.5
        small = {key: value for key, value in own.items() if key[2] != "cube"}
        members.append(Member(losses[i], curve, converged, small, weight))
    for i, weight in enumerate(weights):
        for key, value in values(i).items():
            estimates[key][1].add_((value - estimates[key][0]).abs(), alpha=weight)
    average = estimates["source", 0, "cube"][0] + estimates["background", 0, "cube"][0]
    loss = cube.loss(average + known)
    raw = cube.loss(one_component(cube.counts, cube.mask))
    tests = {"raw": 2 * (raw - loss), "smooth": 2 * (min(losses[n_members:]) - loss)}
    run = map_run(replace(cube), "flat" if flat else "smooth")
    p_value = find_sources(Model([run], [], off_fraction)).p_value
    total, spread = map(float, estimates["source", ALL, "total"])
    interval = max(total - 2 * spread, 0.0), total + 2 * spread
    checked = verdict([cube], estimates, [False])
    return Separation(
        estimates, members, 1, interval, tests["smooth"], p_value, p_value < ALPHA, tests, checked
    )


def train(model: PaperModel, cube: Cube, steps: Iterable[int]) -> Tensor:
    """Adam on each member's mean Poisson loss. Returns the losses, of shape (records, members)."""
    counts, mask = cube.counts.float(), cube.mask.float()
    known = 0.0 if cube.known is None else cube.known.float()
    optimiser = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE, fused=True)
    curves, scale = [], -1 / float(mask.sum())
    with torch.enable_grad():
        for step in steps:
            images, spectra = model()
            with torch.no_grad():
                expected = spectra @ images + known
                if step % RECORD_EVERY == 0:
                    curves.append(poisson_loss(counts, expected, mask))
                residual = poisson_residual(counts, expected, mask)
                gradients = [scale * spectra.mT @ residual, scale * (images @ residual.mT).mT]
            optimiser.zero_grad()
            torch.autograd.backward([images, spectra], gradients)
            optimiser.step()
    return torch.stack(curves)


def _unit_range(points: Tensor) -> Tensor:
    """Points (n, inputs) as network inputs (inputs, n) within -1 to 1."""
    low, high = points.amin(0), points.amax(0)
    return ((2 * points - low - high) / (high - low).max().clamp(min=1e-12)).T.float().contiguous()
