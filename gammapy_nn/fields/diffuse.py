"""The shapes that faint, wide emission may have.

Such emission trades against the background, and one best shape says little about it: a wider and
brighter one fits nearly as well. So its components are drawn from their posterior, with all other
parameters integrated out. That leaves a likelihood that is Gaussian in the source's image.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp
from torch import Tensor

from . import priors
from .components import MIN_WIDTH, N_PARAMETERS, component_sizes, join_components, profiles
from .likelihood import TINY
from .linear import chunks
from .merging import cell_numbers
from .model import Model
from .optimiser import Fit, minimise
from .parameters import Parameters, Prior
from .run import field_radius
from .search import Snapshot
from .source import Source

Shapes = dict[int, list[Parameters]]

WIDE, FAINT = 0.12, 20.0
"""Components are drawn above this size in camera radii, and below this significance together."""
WIDE_IF_MARGINAL = 0.06
"""The least size where the detection is marginal: a bump may then be the top of anything wider."""

MAX_CELLS, MAX_OUTER_CELLS = 600, 120
"""Near the fitted emission, and in the rest of the field, where only a halo reaches."""
MAX_DRAWN = 4
LEAST_LEFT = 1e-3
"""Share of the information on any image that the other parameters leave. They are fitted on merged
pixels, which are no more exact than that."""
N_CHAINS, N_SWEEPS = 40, 160
SMALLEST_STEP = 0.03
"""Of a proposal, in units of the prior's width. Steps are spread evenly in the logarithm."""


@dataclass
class _Likelihood:
    """``linear @ image - image @ fisher @ image / 2``, for an image on the cells at ``xy``.

    ``counts`` are those of each cell at a brightness of one, and ``best`` is the fitted image.
    """

    xy: Tensor
    linear: Tensor
    fisher: Tensor
    counts: Tensor
    best: Tensor
    side: int


@dataclass
class _ShapePrior:
    """Of one component: the mean of its ``counts``, and the ``log_odds`` that it is there.

    For each parameter of its shape, ``tables`` has standard normal numbers and the values that they
    stand for: x, y, log size, log axis ratio, twice the angle, log power, and the share of the size
    that is a ring's radius.
    """

    tables: list[tuple[np.ndarray, np.ndarray]]
    counts: float
    log_odds: float


def draw_shapes(
    fit: Fit, largest: float, n: int, rng: np.random.Generator, marginal: bool = False
) -> Shapes:
    """For each source with faint, wide emission, ``n`` sets of components from its posterior.

    They are spread evenly over the source's counts. ``largest`` is as in `priors.LARGEST`.
    """
    runs, drawn = fit.model.runs, {}
    radius = min(field_radius([run.cube for run in runs]), max(run.camera for run in runs))
    least = (WIDE_IF_MARGINAL if marginal else WIDE) * radius
    for i, source in enumerate([] if fit.model.off_fraction else fit.model.sources):
        sizes = component_sizes(source.components)
        is_wide = ((sizes > least) & (sizes < 2 * largest)).tolist()
        wide, compact = ([k for k, w in enumerate(is_wide) if w == side] for side in (True, False))
        if not 0 < len(wide) <= MAX_DRAWN:
            continue
        faint = source.plain(join_components([source.components], wide))
        kept = [join_components([source.components], compact)] if compact else []
        others = [other for other in fit.model.sources if other is not source]
        state = Snapshot(fit)
        likelihood = _likelihood(fit.model, faint, others + [source.plain(c) for c in kept])
        state.restore()
        if likelihood and likelihood.best @ likelihood.fisher @ likelihood.best < FAINT**2:
            chains = _Chains(likelihood, faint.components, largest, rng)
            drawn[i] = [
                join_components([*kept, sample]) for sample in chains.run(n, faint.components)
            ]
    return drawn


def _likelihood(model: Model, faint: Source, others: list[Source]) -> _Likelihood | None:
    """Of the image of ``faint``, about its fit. None if it outshines the rest of the model."""
    rows = faint.components.value.view(-1, N_PARAMETERS)
    runs, responses = [], []
    for run in model.runs:
        cube = run.cube
        assert cube.response is not None
        signal = faint.part(cube).on(cube.mask)
        if (signal**2 / model.expected(run)).sum() > 0.4 * signal.sum():
            return None
        spectrum = (faint.features[faint.energies.index(cube)] @ faint.spectrum.value).exp()
        responses.append(cube.response * cube.mask * spectrum[:, None])
        known = signal if cube.known is None else signal + cube.known
        runs.append(replace(run, cube=replace(cube, known=known)))
    rest = minimise(Model(runs, others), 0, tune=False)
    xy = torch.cat([run.cube.flat(faint.axes) for run in runs])
    stretch = rows[:, 4:6].norm(dim=1)
    root = (stretch + (1 + stretch**2).sqrt()).sqrt()
    reach = 5 * component_sizes(faint.components) * root
    near = (torch.cdist(xy, rows[:, 1:3]) < reach).any(1)
    seen = torch.cat([response.any(0) for response in responses])
    side = max(1, int(float(((MIN_WIDTH + rows[:, 3].exp()) / root).min()) / 2.5))
    index, n_cells, sides = torch.full_like(near, -1, dtype=torch.long), 0, []
    for part, most in ((near & seen, MAX_CELLS), (~near & seen, MAX_OUTER_CELLS)):
        if part.any():
            while len((cells := cell_numbers(xy[part], side))[0]) > most:
                side += 1
            index[part], n_cells = n_cells + cells[1], n_cells + len(cells[0])
            sides.append(side)
    index[~seen] = n_cells
    sums, overlaps = xy.new_zeros(n_cells + 1, 5), []
    sizes = [len(run.cube.xy) for run in runs]
    for run, response, own, at in zip(
        runs, responses, index.split(sizes), xy.split(sizes), strict=True
    ):
        parts = rest.model.parts(run, derivatives=True)
        weight = response / rest.model.expected(run, parts)
        counts, score = response.sum(0), (weight * run.cube.counts - response).sum(0)
        columns = [counts, score, (weight * response).sum(0), at * counts[:, None]]
        sums.index_add_(0, own, torch.column_stack(columns))
        pieces = []
        for part in parts:
            weighted, cell = replace(part, counts=part.counts * part.take(weight)), part.take(own)
            pieces.append(xy.new_zeros(n_cells + 1, sum(part.sizes)))
            for some in chunks(len(cell), sum(part.sizes), least=4096):
                pieces[-1].index_add_(0, cell[some], weighted.image_jacobian(some))
        overlaps.append(torch.cat(pieces, 1)[:-1])
    counts, score, information = sums[:-1, :3].T
    centres, overlap = sums[:-1, 3:] / counts[:, None], rest.posterior.gather(overlaps)
    scale = information.sqrt()[:, None] + TINY
    taken, vectors = torch.linalg.eigh(overlap / scale @ rest.posterior.solve(overlap / scale).T)
    fisher = (scale * vectors * (1 - taken).clamp(min=LEAST_LEFT)) @ (scale * vectors).T
    best = profiles(rows, faint.components.mean[7::N_PARAMETERS], centres).sum(0)
    linear = score - overlap @ rest.step + fisher @ best
    return _Likelihood(
        centres.cpu(), linear.cpu(), fisher.cpu(), counts.cpu(), best.cpu(), sides[0]
    )


class _Chains:
    """Markov chains over the fitted components, one more and a halo, each of which may be absent.

    A component's shape is a function of seven standard normal numbers, and a proposal turns some
    of them towards new random ones, which keeps their prior. Its counts are integrated out for the
    step, and then drawn.
    """

    def __init__(
        self, likelihood: _Likelihood, start: Parameters, largest: float, rng: np.random.Generator
    ) -> None:
        self.likelihood, self.rng = likelihood, rng
        self.xy, self.fisher = likelihood.xy.float(), likelihood.fisher.float()
        rows = start.value.view(-1, N_PARAMETERS).cpu()
        images = profiles(rows, start.mean[7::N_PARAMETERS].cpu(), likelihood.xy)
        counts = (images @ likelihood.counts).numpy()
        _, x, y, log_width, e1, e2, log_power, ring = rows.numpy().T
        size = MIN_WIDTH + np.exp(log_width) + np.abs(ring)
        self.angle = np.arctan2(-e2, -e1)[counts.argmax()]
        usual, *halo = _shape_priors(x, y, size, counts, likelihood.side, largest)
        self.priors = (len(rows) + 1) * [usual] + halo
        turn = np.angle(-(e1 + 1j * e2) * np.exp(-1j * self.angle))
        shapes = x, y, np.log(size), np.arcsinh(np.hypot(e1, e2)), turn, log_power, abs(ring) / size
        normal = [np.interp(v, t[1], t[0]) for v, t in zip(shapes, usual.tables, strict=True)]
        self.normal = rng.normal(size=(len(self.priors), N_CHAINS, len(normal)))
        self.normal[: len(rows)] = np.transpose(normal)[:, None]
        self.counts = np.zeros(self.normal.shape[:2])
        self.counts[: len(rows)] = counts[:, None]
        self.images, self.products = (
            np.array(a) for a in zip(*map(self._images, self.normal, self.priors), strict=True)
        )

    def run(self, n: int, like: Parameters) -> list[Parameters]:
        """``n`` states, spread over the quantiles of the counts to give their mean and variance."""
        states = []
        for sweep in range(N_SWEEPS):
            for k in range(len(self.normal)):
                self._step(k)
            if sweep >= N_SWEEPS // 2 and sweep % 10 == 9:
                states.append((self.normal.copy(), self.counts.copy()))
        normal, counts = (np.concatenate(a, 1) for a in zip(*states, strict=True))
        totals = counts.sum(0)
        quantiles = np.quantile(totals, (np.arange(n * 50) + 0.5) / (n * 50))
        away = quantiles.reshape(n, -1).mean(1) - totals.mean()
        wanted = totals.mean() + away * totals.std() / max(away.std(), 0.5 * totals.std() + TINY)
        chosen = np.abs(totals - self.rng.permutation(wanted)[:, None]).argmin(1)
        return [self._components(normal[:, c], counts[:, c], like) for c in chosen]

    def _step(self, k: int) -> None:
        rng, old, prior = self.rng, self.normal[k], self.priors[k]
        size = SMALLEST_STEP ** rng.uniform(size=(N_CHAINS, 1)) * (
            rng.uniform(size=old.shape) < 0.4
        )
        size[self.counts[k] == 0] = 1
        new = np.sqrt(1 - size**2) * old + size * rng.normal(size=old.shape)
        images, products = self._images(new, prior)
        others = np.einsum(
            "kc,kcp->cp", np.delete(self.counts, k, 0), np.delete(self.products, k, 0)
        )
        linear = self.likelihood.linear.numpy() - others
        pairs = (self.images[k], self.products[k]), (images, products)
        before, after = (_conditional(linear, one, two, prior) for one, two in pairs)
        taken = np.log(rng.uniform(size=N_CHAINS)) < np.logaddexp(0, after[0]) - np.logaddexp(
            0, before[0]
        )
        for state, value in ((old, new), (self.images[k], images), (self.products[k], products)):
            state[taken] = value[taken]
        log_odds, mean, error = np.where(taken, after, before)
        tail = np.log(rng.uniform(size=N_CHAINS)) + log_ndtr(mean / error)
        present = rng.logistic(size=N_CHAINS) < log_odds
        self.counts[k] = (mean - error * ndtri_exp(tail)).clip(min=0) * present

    def _rows(self, normal: np.ndarray, prior: _ShapePrior) -> Tensor:
        """The parameters of components with an amplitude of one."""
        x, y, log_size, log_ratio, turn, log_power, hollow = (
            np.interp(values, *table) for values, table in zip(normal.T, prior.tables, strict=True)
        )
        size, stretch = np.exp(log_size), -np.sinh(log_ratio) * np.exp(1j * (turn + self.angle))
        ring = size * hollow.clip(min=0)
        log_width = np.log((size - ring - MIN_WIDTH).clip(min=0.4 * self.likelihood.side))
        columns = 0 * x, x, y, log_width, stretch.real, stretch.imag, log_power, ring
        return torch.from_numpy(np.column_stack(columns))

    def _images(self, normal: np.ndarray, prior: _ShapePrior) -> tuple[np.ndarray, np.ndarray]:
        """Images of one count each, and their products with the Fisher matrix."""
        rows = self._rows(normal, prior).float()
        images = profiles(rows, rows[:, 7], self.xy)
        images /= (images @ self.likelihood.counts.float())[:, None] + TINY
        images[images < 1e-6 * images.amax(1, keepdim=True)] = 0  # tiny numbers are slow
        return images.numpy(), (images @ self.fisher).numpy()

    def _components(self, normal: np.ndarray, counts: np.ndarray, like: Parameters) -> Parameters:
        """With fixed shapes. Their amplitudes remain to be fitted."""
        present = (counts > 0) | (np.arange(len(counts)) == counts.argmax())
        rows = torch.cat(list(map(self._rows, normal[:, None], self.priors)))[present]
        shares = counts[present] + 1e-3 * self.priors[0].counts
        per_amplitude = profiles(rows, rows[:, 7], self.likelihood.xy) @ self.likelihood.counts
        rows[:, 0] = (torch.from_numpy(shares) / (per_amplitude + TINY)).log()
        value = rows.flatten().to(like.value)
        width = torch.full_like(value, 1e-4)
        width[::N_PARAMETERS] = priors.DIFFUSE_REFIT
        group = torch.arange(len(value), device=value.device)
        return Parameters(value, value, Prior.fixed(width), group, torch.ones_like(value))


def _conditional(
    linear: np.ndarray, images: np.ndarray, products: np.ndarray, prior: _ShapePrior
) -> np.ndarray:
    """Log-odds that a component is there; and the Gaussian of its counts, cut at zero."""
    error = (images * products).sum(1).clip(min=(1e3 * prior.counts) ** -2) ** -0.5
    mean = ((images * linear).sum(1) - 1 / prior.counts) * error**2
    occam = np.log(math.sqrt(2 * math.pi) * error / prior.counts) + log_ndtr(mean / error)
    return np.array([prior.log_odds + occam + (mean / error) ** 2 / 2, mean, error])


def _shape_priors(
    x: np.ndarray, y: np.ndarray, size: np.ndarray, counts: np.ndarray, side: int, largest: float
) -> list[_ShapePrior]:
    """That of components like the fitted ones, which set the place and the range of sizes; then,
    if the field has room, that of a halo, of which they may be only the brightest part."""
    centre = [np.average(values, weights=counts) for values in (x, y)]
    spread = size**2 + 2 * (x - centre[0]) ** 2 + 2 * (y - centre[1]) ** 2
    extent, widest = math.sqrt(np.average(spread, weights=counts)), priors.DIFFUSE_LARGEST * largest
    least, most = (factor * extent for factor in priors.DIFFUSE_SIZES)
    tables = _tables(centre, extent, max(min(least, size.min()), side), min(most, widest))
    found = [_ShapePrior(tables, priors.DIFFUSE_COUNTS * counts.sum(), priors.DIFFUSE_LOG_ODDS)]
    if most < widest:
        brighter = (math.sqrt(most * widest) / extent) ** priors.HALO_POWER
        tables = _tables(centre, extent, most, widest)
        found.append(_ShapePrior(tables, brighter * counts.sum(), priors.HALO_LOG_ODDS))
    return found


def _tables(
    centre: list[float], extent: float, least: float, most: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    """As in `_ShapePrior`. Log sizes are even, and fall as a Gaussian beyond ``most``."""
    normal, low = np.linspace(-4, 4, 81), math.log(least)
    high = max(math.log(most), low + 0.5)
    sizes = np.linspace(low, high + 4 * priors.LOG_SIZE[0], 100)
    density = np.exp(-0.5 * ((sizes - high).clip(min=0) / priors.LOG_SIZE[0]) ** 2)
    shares = (density.cumsum() - density / 2) / density.sum()
    return [
        *((normal, value + priors.DIFFUSE_POSITION * extent * normal) for value in centre),
        (ndtri(shares), sizes),
        (ndtri(list(priors.DIFFUSE_RATIOS)), np.log(list(priors.DIFFUSE_RATIOS.values()))),
        (normal, math.pi * (2 * ndtr(normal) - 1)),
        (normal, math.log(2) + priors.DIFFUSE_LOG_POWER * normal),
        (ndtri([1e-4, 1 - priors.DIFFUSE_RINGS, 1 - 1e-3]), np.array([-1, 0, 0.9])),
    ]
