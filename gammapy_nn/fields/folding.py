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

from .bases import spectrum_basis, standardise
from .components import (
    MIN_WIDTH,
    N_PARAMETERS,
    component_images,
    join_components,
    new_component,
    with_faint_parts,
)
from .fourier import images_from, spectra_of
from .likelihood import TINY
from .linear import DesignBlock, Prediction, common
from .model import Model
from .parameters import Parameters
from .priors import SOURCE_SPECTRUM
from .pruning import CROWDED
from .run import Cube
from .source import Energies, Source, brightest

TYPICAL_INDEX = 2.5
"""Of the power law that fitted spectra start from, and multiply."""

SMOOTH_TERMS = 7
"""Of the spectrum of a source in a crowded field: a log-parabola and the longest waves."""

N_STEPS = 4
"""Points at which the spectrum is summed in each bin of true energy."""

Box = tuple[int, int, int, int]
"""A rectangle of the map: its first column and row, and its numbers of columns and rows."""


@dataclass
class Response:
    """The IRFs of one run, or of a stack, about a `Box`.

    Attributes
    ----------
    log_edges
        Natural log of the edges of the bins in true energy, in TeV.
    where
        The cube's pixels that a source in the box can reach.
    exposure
        Times the energy dispersion, in cm2 s, of shape (true energies, energies, those pixels).
    kernels
        Odd, square images of the point spread function, for each true energy or, with
        ``by_energy``, each reconstructed one.
    grid, area
        Positions (rows, columns, 2) on the map of the run's own pixels that cover the box, and the
        area of one in pixels of the map.
    places
        Row and column of each pixel in ``where``, in ``grid`` padded by the kernels' radius.
    """

    log_edges: Tensor
    where: Tensor
    exposure: Tensor
    kernels: Tensor
    by_energy: bool
    grid: Tensor
    area: float
    places: Tensor


@dataclass
class IRFs:
    """What folding needs: where on the map (rows, columns) a source is ``allowed``, the
    ``directions`` of those pixels, the log-energy ``band`` of integral fluxes, and the ``response``
    of a run's number about a box."""

    allowed: Tensor
    directions: Tensor
    band: tuple[float, float]
    response: Callable[[int, Box], Response]


class _Convolution:
    """A `Response`, prepared for the many times that it is applied."""

    def __init__(self, response: Response, cube: Cube, box: Box, weight: Tensor) -> None:
        self.response, radius = response, response.kernels.shape[-1] // 2
        self.size = [next_fast_len(n + 2 * radius, True) for n in response.grid.shape[:2]]
        self.index = response.places[:, 0] * self.size[1] + response.places[:, 1]
        self.kernels = spectra_of(response.kernels, self.size).flatten(1)
        self.where, self.mask = response.where, cube.mask[:, response.where]
        self.fitted = self.mask.any(1).nonzero()[:, 0].tolist()
        weight = weight[self.where] + TINY
        self.mean_exposure = response.exposure @ (weight / weight.sum())
        corner, sides = response.grid.new_tensor(box).split(2)
        self.grid = ((2 * (response.grid - corner) + 1) / sides - 1)[None]
        self.steps, self.widths = _steps(response.log_edges, N_STEPS)

    def blur(self, images: Tensor, share: Tensor, own: Tensor | slice) -> Tensor:
        """Box ``images`` as each energy bin sees them, of shape (energies, images, ``own`` pixels).

        ``share`` is the part of each energy bin's counts that comes from each true energy.
        """
        local = grid_sample(images[None], self.grid, align_corners=False)[0] * self.response.area
        transform = spectra_of(local, self.size)
        kernels = self.kernels if self.response.by_energy else (share.T + 0j) @ self.kernels
        index = self.index[own]
        blurred = images.new_zeros(len(self.mask), len(images), len(index))
        for e in self.fitted:
            whole = images_from(transform * kernels[e].view(transform.shape[1:]), self.size)
            torch.index_select(whole.flatten(1), 1, index, out=blurred[e])
        return blurred


@dataclass(eq=False)
class FoldedSource:
    """An ``image`` on the true ``sky`` of a box, times a spectrum that is a power law between the
    ``nodes`` in log energy. Their product times ``scale`` is dN/dE in 1 / (cm2 s TeV) a pixel.

    ``directions`` are those of the box's pixels, and ``information`` is how much the counts tell
    about the spectrum at each node.
    """

    image: Source
    sky: Cube
    box: Box
    nodes: Tensor
    features: Tensor
    spectrum: Parameters
    scale: float
    band: tuple[float, float]
    convolutions: dict[Cube, tuple[_Convolution, Tensor]]
    directions: Tensor
    information: Tensor

    @property
    def components(self) -> Parameters:
        """The localised components of the image."""
        return self.image.components

    @property
    def parameters(self) -> list[Parameters]:
        """All parameters, in the order of the blocks of `part`."""
        return [self.components, self.spectrum, *self.image.parameters[2:]]

    def plain(self, components: Parameters | None = None) -> "FoldedSource":
        """An independent copy without detail, with other ``components`` if given."""
        return replace(self, image=self.image.plain(components), spectrum=self.spectrum.copy())

    def smooth(self) -> "FoldedSource":
        """The same source without the fine terms of its spectrum, which must still be zero."""
        own, old = slice(min(SMOOTH_TERMS, len(self.spectrum) - len(self.nodes))), self.spectrum
        assert old.max_step is not None
        spectrum = Parameters(
            old.value[own], old.mean[own], old.prior, old.group[own], old.max_step[own]
        )
        prepared = {
            cube: (c, features[:, own]) for cube, (c, features) in self.convolutions.items()
        }
        return replace(
            self, features=self.features[:, own], spectrum=spectrum, convolutions=prepared
        )

    def detailed(
        self, cubes: list[Cube], ts: float, rng: np.random.Generator, faint: bool
    ) -> "FoldedSource":
        """A copy with a detail. No source is compact within its own box, so none gets a halo."""
        image = self.image.detailed([self.sky], ts / 4, rng, faint)
        return replace(self, image=image, spectrum=self.spectrum.copy())

    def part(self, cube: Cube, derivatives: bool = False) -> Prediction:
        """Expected counts in ``cube``."""
        convolution, features = self.convolutions[cube.whole]
        reach = convolution.where
        own, where = common(reach, cube.cells.pixels) if cube.cells else (slice(None), reach)
        sky = self.image.part(self.sky, derivatives)
        layers = sky.blocks[::2]
        columns = [sky.counts.T] + [block.spatial * sky.counts.T for block in layers]
        images = sky.counts.new_zeros(1 + sum(len(t.parameters) for t in layers), len(self.sky.xy))
        images[:, sky.where] = torch.cat(columns, 1).T
        flux = self._fluxes(convolution.steps, convolution.widths, features)
        exposure = convolution.mean_exposure
        share = flux[:, None] * exposure.repeat_interleave(N_STEPS, 0)
        share /= share.sum(0) + 1e-300
        by_bin = share.view(len(exposure), N_STEPS, -1).sum(1)
        blurred = convolution.blur(images.view(-1, self.box[3], self.box[2]), by_bin, own)
        level = blurred[:, 0].clamp(min=1e-12 * float(images[0].max()) + 1e-200)
        seen = torch.tensordot(flux.view(-1, N_STEPS).sum(1), convolution.response.exposure, 1)
        counts = level * (seen * convolution.mask)[:, own]
        if not derivatives:
            return Prediction(counts, where=where)
        pieces = (blurred[:, 1:] / level[:, None]).mT.split([len(t.parameters) for t in layers], 2)
        ones = counts.new_ones(len(counts), 1)
        blocks = [
            DesignBlock(t.parameters, ones, piece) for t, piece in zip(layers, pieces, strict=True)
        ]
        spectrum = DesignBlock(self.spectrum, share.T @ features, ones.new_ones(len(where), 1))
        return Prediction(counts, [blocks[0], spectrum, *blocks[1:]], where)

    def flux_image(self) -> Prediction:
        """Integral flux of each of the box's pixels within the band, in 1 / (cm2 s)."""
        steps, widths = _steps(self.nodes.new_tensor(self.band), 100)
        features = _interpolated(self.features, self.nodes, steps)
        flux, sky = self._fluxes(steps, widths, features), self.image.part(self.sky, True)
        spectral = (flux @ features / flux.sum())[None]
        sky.blocks[1] = DesignBlock(self.spectrum, spectral, sky.blocks[1].spatial)
        return Prediction(sky.counts * flux.sum(), sky.blocks, sky.where)

    def dnde(self) -> Tensor:
        """Of the whole source at the nodes, in 1 / (cm2 s TeV)."""
        density = self._fluxes(self.nodes, (-self.nodes).exp(), self.features)
        return density * self.image.part(self.sky).counts.sum()

    def _fluxes(self, log_energy: Tensor, widths: Tensor, features: Tensor) -> Tensor:
        log_factor = (features @ self.spectrum.value).clamp(-60, 60)
        return self.scale * widths * (log_factor + (1 - TYPICAL_INDEX) * log_energy).exp()


def fold(
    model: Model, irfs: IRFs, largest: float, shapes: dict[int, list[Parameters]]
) -> tuple[Model, dict[int, list[Parameters]]]:
    """``model`` with each source as a start for a fit through the response.

    Other ``shapes`` that some of the sources may have are returned in true sky too.
    """
    cubes, sources, sharp = [run.cube for run in model.runs], list[Any](), {}
    expected = [model.expected(run) for run in model.runs]
    for k, source in enumerate(model.sources):
        others = [source.plain(shape).on_map(cubes).components for shape in shapes.get(k, [])]
        folded, blur = _fold(source.on_map(cubes), others, cubes, expected, irfs, largest)
        sources.append(folded.smooth() if len(model.sources) > CROWDED else folded)
        if others:
            sharp[k] = [_sharpened(shape, blur) for shape in others]
    return replace(model, sources=sources), sharp


def folded_sources(model: Model) -> list[FoldedSource]:
    """The sources of a model that `fold` made. They stand in for `Source` everywhere else."""
    sources: list[Any] = model.sources
    return [source for source in sources if isinstance(source, FoldedSource)]


def _fold(
    source: Source,
    others: list[Parameters],
    cubes: list[Cube],
    expected: list[Tensor],
    irfs: IRFs,
    largest: float,
) -> tuple[FoldedSource, float]:
    """The folded source, in a box that also holds the ``others``; and the squared PSF width."""
    sky, box = _sky([with_faint_parts(source.components, True), *others], irfs.allowed)
    convolutions, weights, counts = {}, [], 0.0
    for i, cube in enumerate(cubes):
        part = source.part(cube)
        image = part.on(cube.mask).sum(0)
        convolutions[cube] = _Convolution(irfs.response(i, box), cube, box, image)
        exposure = convolutions[cube].mean_exposure
        sums = torch.stack(
            [part.counts.sum(1), (part.counts**2 / part.take(expected[i])).sum(1)], 1
        )
        origin = exposure * ((1 - TYPICAL_INDEX) * convolutions[cube].steps[::N_STEPS, None]).exp()
        by_counts = exposure / (exposure.sum(1, keepdim=True) + TINY) @ sums[:, 0]
        weights.append(torch.stack([by_counts, origin / (origin.sum(0) + TINY) @ sums[:, 1]]))
        counts += float(image.sum())
    centres = torch.cat(
        [convolution.steps.view(-1, N_STEPS).mean(1) for convolution in convolutions.values()]
    )
    nodes, index = centres.round(decimals=5).unique(return_inverse=True)
    weight, information = nodes.new_zeros(2, len(nodes)).index_add_(1, index, torch.cat(weights, 1))
    t = standardise(nodes, weight)
    features, spectrum = spectrum_basis(t, SOURCE_SPECTRUM, t * 0)
    spectrum.max_step = torch.full_like(spectrum.value, 2.0)
    one = Energies(*t.new_zeros(3, 1))
    first = convolutions[cubes[0]].response
    blur = first.area / (2 * math.pi * float(first.kernels.square().sum((1, 2)).median()) + TINY)
    components = []
    for row in _sharpened(source.components, blur).value.view(-1, N_PARAMETERS).tolist():
        log_counts, x, y, log_width, e1, e2, _, radius = row
        size = MIN_WIDTH + math.exp(log_width), abs(radius) * (abs(radius) > 0.01)
        stretch = math.hypot(e1, e2)
        ellipse = stretch + math.hypot(1, stretch), math.atan2(-e2, -e1) / 2
        components.append(new_component(math.exp(log_counts), x, y, *size, t, ellipse, largest))
    prepared = {
        c: (one_convolution, _interpolated(features, nodes, one_convolution.steps))
        for c, one_convolution in convolutions.items()
    }
    shape = Source.start(one, join_components(components), 0.0)
    directions = irfs.directions[box[1] : box[1] + box[3], box[0] : box[0] + box[2]].flatten(0, 1)
    folded = FoldedSource(
        shape,
        sky,
        box,
        nodes,
        features,
        spectrum,
        1.0,
        irfs.band,
        prepared,
        directions,
        information + TINY,
    )
    folded.scale = counts / (sum(float(folded.part(c).counts.sum()) for c in cubes) + TINY)
    return folded, blur


def _sharpened(components: Parameters, blur: float) -> Parameters:
    """Components that a point spread function of this squared width would widen to these."""
    square, value = (
        (MIN_WIDTH + components.value[3::N_PARAMETERS].exp()) ** 2,
        components.value.clone(),
    )
    width = torch.maximum(square - blur, square / 9).sqrt()
    value[3::N_PARAMETERS] = (width - MIN_WIDTH).clamp(min=0.3).log()
    return replace(components, value=value, mean=components.mean + value - components.value)


def _sky(shapes: list[Parameters], allowed: Tensor) -> tuple[Cube, Box]:
    """The box that holds these sets of components, as a cube of one energy."""
    like = shapes[0].value
    rows, columns = (torch.arange(n, dtype=like.dtype, device=like.device) for n in allowed.shape)
    xy = torch.cartesian_prod(rows, columns).flip(1)
    image = sum((component_images(shape, xy)[0].sum(0) for shape in shapes), xy[:, 0] * 0)
    image *= allowed.flatten()
    bright = xy[brightest(image, 0.99)[1]]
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
