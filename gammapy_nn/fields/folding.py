"""A source in true sky and true energy, folded through each run's response."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import grid_sample

from .features import spectrum_layer, standardise
from .likelihood import TINY
from .linear import Part, Term
from .model import Model, add_parts
from .run import Cube
from .source import Energies, Source
from .units import (
    MIN_WIDTH,
    N_WEIGHTS,
    join_units,
    new_unit,
    unit_images,
    with_faint_parts,
)
from .weights import Weights

TYPICAL_INDEX = 2.5
"""Of the power law that fitted spectra start from, and multiply."""

N_STEPS = 4
"""Points at which the spectrum is summed in each bin of true energy."""

Box = tuple[int, int, int, int]
"""A rectangle of the sky plane: its first column and row, and its numbers of columns and rows."""


@dataclass
class Response:
    """One run's response about a `Box`.

    Attributes
    ----------
    log_edges
        Natural log of the edges of the bins in true energy, in TeV.
    dispersion, exposure
        Of shapes (true, planes) and (true, the cube's pixels). The exposure is in cm2 s.
    kernels
        Odd, square images of the point spread function, for each true energy or, with
        ``by_plane``, each plane.
    grid, area
        Positions (rows, columns, 2) on the sky plane of the run's own pixels that cover the box,
        and the area of one in pixels of that plane.
    places
        Row and column of each of the cube's pixels, counted from the corner of ``grid``.
    """

    log_edges: Tensor
    dispersion: Tensor
    exposure: Tensor
    kernels: Tensor
    by_plane: bool
    grid: Tensor
    area: float
    places: Tensor


@dataclass
class Optics:
    """What folding needs: where on the sky plane (rows, columns) a source is ``allowed``, the
    log-energy ``band`` of integral fluxes, and the ``response`` of a run's number about a box."""

    allowed: Tensor
    band: tuple[float, float]
    response: Callable[[int, Box], Response]


class _Lens:
    """A `Response`, prepared for the many times that it is applied."""

    def __init__(self, response: Response, cube: Cube, box: Box, weight: Tensor) -> None:
        self.response, radius = response, response.kernels.shape[-1] // 2
        self.size = [next_fast_len(n + 2 * radius, True) for n in response.grid.shape[:2]]
        row, column = (response.places + radius).T
        rows, columns = (n + 2 * radius for n in response.grid.shape[:2])
        near = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
        self.where = near.nonzero()[:, 0]
        self.index = (row * self.size[1] + column)[self.where]
        self.kernels = torch.fft.rfft2(response.kernels, self.size).flatten(1)
        self.exposure, self.mask = response.exposure[:, self.where], cube.mask[:, self.where]
        self.mean_exposure = self.exposure @ (weight[self.where] + TINY)
        corner, sides = response.grid.new_tensor(box).split(2)
        self.grid = ((2 * (response.grid - corner) + 1) / sides - 1)[None]
        self.steps, self.widths = _steps(response.log_edges, N_STEPS)

    def blur(self, images: Tensor, share: Tensor) -> Tensor:
        """Box ``images`` as each plane sees them, of shape (planes, images, pixels).

        ``share`` is the part of each plane's counts that comes from each true energy.
        """
        local = grid_sample(images[None], self.grid, align_corners=False)[0] * self.response.area
        transform = torch.fft.rfft2(local, self.size)
        kernels = self.kernels if self.response.by_plane else (share.T + 0j) @ self.kernels
        return torch.stack(
            [
                torch.fft.irfft2(transform * kernel.view(transform.shape[1:]), self.size).flatten(
                    1
                )[:, self.index]
                for kernel in kernels
            ]
        )


@dataclass(eq=False)
class FoldedSource:
    """An ``image`` on the true ``sky`` of a box, times a spectrum that is a power law between the
    ``nodes`` in log energy. Their product times ``scale`` is dN/dE in 1 / (cm2 s TeV) a pixel."""

    image: Source
    sky: Cube
    box: Box
    nodes: Tensor
    features: Tensor
    spectrum: Weights
    scale: float
    band: tuple[float, float]
    lenses: dict[Cube, tuple[_Lens, Tensor]]

    @property
    def units(self) -> Weights:
        """The localised units of the image."""
        return self.image.units

    @property
    def weights(self) -> list[Weights]:
        """All weights, in the order of the terms of `part`."""
        return [self.units, self.spectrum, *self.image.weights[2:]]

    def plain(self, units: Weights | None = None) -> "FoldedSource":
        """An independent copy without texture, with other ``units`` if given."""
        return replace(self, image=self.image.plain(units), spectrum=self.spectrum.copy())

    def detailed(
        self, cubes: list[Cube], ts: float, rng: np.random.Generator, faint: bool
    ) -> "FoldedSource":
        """A copy with a texture. No source is compact within its own box, so none gets a halo."""
        image = self.image.detailed([self.sky], ts / 4, rng, faint)
        return replace(self, image=image, spectrum=self.spectrum.copy())

    def part(self, cube: Cube, derivatives: bool = False) -> Part:
        """Expected counts in ``cube``."""
        if cube.cells:
            return self.part(cube.whole, derivatives).among(cube.cells.pixels)
        lens, features = self.lenses[cube]
        sky = self.image.part(self.sky, derivatives)
        layers = sky.terms[::2]
        columns = [sky.counts.T] + [term.pixels * sky.counts.T for term in layers]
        images = sky.counts.new_zeros(1 + sum(len(t.weights) for t in layers), len(self.sky.xy))
        images[:, sky.where] = torch.cat(columns, 1).T
        flux = self._fluxes(lens.steps, lens.widths, features)
        transfer = flux.view(-1, N_STEPS).sum(1, keepdim=True) * lens.response.dispersion
        reach = lens.response.dispersion * lens.mean_exposure[:, None]
        share = flux[:, None] * reach.repeat_interleave(N_STEPS, 0)
        share /= share.sum(0) + 1e-300
        blurred = lens.blur(
            images.view(-1, self.box[3], self.box[2]), share.view(len(reach), N_STEPS, -1).sum(1)
        )
        level = blurred[:, 0].clamp(min=1e-12 * float(images[0].max()) + 1e-200)
        counts = level * (transfer.T @ lens.exposure) * lens.mask
        if not derivatives:
            return Part(counts, where=lens.where)
        pieces = (blurred[:, 1:] / level[:, None]).mT.split([len(t.weights) for t in layers], 2)
        ones = counts.new_ones(len(counts), 1)
        terms = [Term(t.weights, ones, piece) for t, piece in zip(layers, pieces, strict=True)]
        terms.insert(1, Term(self.spectrum, share.T @ features, ones.new_ones(len(lens.where), 1)))
        return Part(counts, terms, lens.where)

    def flux_image(self) -> Part:
        """Integral flux of each of the box's pixels within the band, in 1 / (cm2 s)."""
        steps, widths = _steps(self.nodes.new_tensor(self.band), 100)
        features = _interpolated(self.features, self.nodes, steps)
        flux, sky = self._fluxes(steps, widths, features), self.image.part(self.sky, True)
        planes = (flux @ features / flux.sum())[None]
        sky.terms[1] = Term(self.spectrum, planes, sky.terms[1].pixels)
        return Part(sky.counts * flux.sum(), sky.terms, sky.where)

    def dnde(self) -> Tensor:
        """Of the whole source at the nodes, in 1 / (cm2 s TeV)."""
        density = self._fluxes(self.nodes, (-self.nodes).exp(), self.features)
        return density * self.image.part(self.sky).counts.sum()

    def _fluxes(self, log_energy: Tensor, widths: Tensor, features: Tensor) -> Tensor:
        log_factor = (features @ self.spectrum.value).clamp(-60, 60)
        return self.scale * widths * (log_factor + (1 - TYPICAL_INDEX) * log_energy).exp()


def fold(model: Model, optics: Optics) -> Model:
    """``model`` with each source as a start for a fit through the response."""
    cubes = [run.cube for run in model.runs]
    sources: list[Any] = [_fold(source, cubes, optics) for source in model.sources]
    return replace(model, sources=sources)


def folded_sources(model: Model) -> list[FoldedSource]:
    """The sources of a model that `fold` made. They stand in for `Source` everywhere else."""
    sources: list[Any] = model.sources
    return [source for source in sources if isinstance(source, FoldedSource)]


def _fold(source: Source, cubes: list[Cube], optics: Optics) -> FoldedSource:
    sky, box = _sky(source, optics.allowed)
    lenses, weights, counts = {}, [], 0.0
    for i, cube in enumerate(cubes):
        part = source.part(cube)
        image = add_parts(torch.zeros_like(cube.mask), [part]).sum(0)
        lenses[cube] = _Lens(optics.response(i, box), cube, box, image)
        weights.append(lenses[cube].response.dispersion @ part.counts.sum(1))
        counts += float(image.sum())
    centres = torch.cat([lens.steps.view(-1, N_STEPS).mean(1) for lens in lenses.values()])
    nodes, index = centres.round(decimals=5).unique(return_inverse=True)
    t = standardise(nodes, torch.zeros_like(nodes).index_add_(0, index, torch.cat(weights)))
    features, spectrum = spectrum_layer(t, 1.0, 0.4, (0.02, 0.003, 1), extra=t * 0)
    spectrum.reach = torch.full_like(spectrum.value, 2.0)
    one = Energies(*t.new_zeros(3, 1))
    # Start from units that the point spread function would widen to those that were found.
    first = lenses[cubes[0]].response
    blur = first.area / (2 * math.pi * float(first.kernels.square().sum((1, 2)).median()) + TINY)
    units = []
    for log_counts, x, y, log_width, *_, radius in source.units.value.view(-1, N_WEIGHTS).tolist():
        width = MIN_WIDTH + math.exp(log_width)
        width = math.sqrt(max(width**2 - blur, (width / 3) ** 2))
        radius = abs(radius) * (abs(radius) > 0.01)
        units.append(new_unit(math.exp(log_counts), x, y, width, radius, t))
    prepared = {
        c: (one_lens, _interpolated(features, nodes, one_lens.steps))
        for c, one_lens in lenses.items()
    }
    shape = Source.start(one, join_units(units), 0.0)
    folded = FoldedSource(shape, sky, box, nodes, features, spectrum, 1.0, optics.band, prepared)
    folded.scale = counts / (sum(float(folded.part(c).counts.sum()) for c in cubes) + TINY)
    return folded


def _sky(source: Source, allowed: Tensor) -> tuple[Cube, Box]:
    """The box that holds ``source``, as a cube of one plane."""
    like = source.units.value
    rows, columns = (torch.arange(n, dtype=like.dtype, device=like.device) for n in allowed.shape)
    xy = torch.cartesian_prod(rows, columns).flip(1)
    image = unit_images(with_faint_parts(source.units, True), xy)[0].sum(0) * allowed.flatten()
    ranked, order = image.sort(descending=True)
    bright = xy[order[: int((ranked.cumsum(0) < 0.99 * ranked.sum()).sum()) + 1]]
    low = (bright.amin(0) - 1).clamp(min=0).long()
    high = torch.minimum(bright.amax(0) + 2, like.new_tensor(allowed.shape[::-1])).long()
    (x, y), (nx, ny) = low.tolist(), (high - low).tolist()
    xy = xy.view(*allowed.shape, 2)[y : y + ny, x : x + nx].reshape(-1, 2)
    response = allowed[y : y + ny, x : x + nx].reshape(1, -1).to(like.dtype)
    return Cube(response * 0, response, xy, like.new_zeros(1), response=response), (x, y, nx, ny)


def _steps(log_edges: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Centres and widths of ``n`` equal steps in each bin."""
    widths = log_edges.diff()[:, None] / n
    steps = log_edges[:-1, None] + widths * (torch.arange(n, device=widths.device) + 0.5)
    return steps.flatten(), widths.expand_as(steps).flatten()


def _interpolated(values: Tensor, nodes: Tensor, points: Tensor) -> Tensor:
    """Rows of ``values`` at ``points``: linear between the ``nodes``, and beyond them."""
    upper = torch.searchsorted(nodes, points).clamp(1, len(nodes) - 1)
    share = (points - nodes[upper - 1]) / (nodes[upper] - nodes[upper - 1])
    return torch.lerp(values[upper - 1], values[upper], share[:, None])
