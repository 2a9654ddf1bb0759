"""The background in an aperture, as the counts outside it predict it.

A fit takes a part of any excess that its sky lacks for background. So the aperture is given a free
brightness of its own, and the fit, taken as linear in its parameters, is solved again. The counts
in the aperture and the background that results are then independent, as those of an ON and an OFF
region are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, takewhile

import numpy as np
import torch
from torch import Tensor

from .likelihood import TINY
from .linear import DesignBlock, Prediction, chunks
from .merging import cell_numbers
from .model import Model
from .parameters import Parameters, Prior
from .posterior import Curvature, Posterior
from .run import Constraint, Cube, Run, cell_sums
from .summary import Separation

Arrays = dict[str, np.ndarray]

N_CELLS = 1600
"""The background's basis functions are smooth. They are kept on at least so many cells."""

BRIGHTNESS = 1.0
"""Prior width of an aperture's own brightness, over that of all the rest in it. It matters only
where no counts outside tell the background, as for the whole field."""

MAX_ELEMENTS = 2 * 10**7
"""Of the images that a significance map holds at a time."""


def linearised(separation: Separation) -> Arrays:
    """What `LinearFit` needs, as named arrays. Their names begin with the number of the run."""
    model, arrays = separation.model, dict[str, Tensor]()
    assert model is not None
    for r, run in enumerate(model.runs):
        cube, (background, *sources) = run.cube, model.parts(run, derivatives=True)
        cell = coarse_cells(cube.xy, N_CELLS)
        means = cell_sums(cube.xy.new_ones(1, len(cell)), cell, int(cell.max()) + 1) ** -1
        level, sky = (separation.estimates[name, r, "cube"][0] for name in ("background", "source"))
        own = {"counts": cube.counts, "mask": cube.mask > 0, "background": level, "sky": sky}
        own |= {"cell": cell} | ({} if cube.known is None else {"known": cube.known})
        departures = [
            (spectrum, cell_sums(image[None], cell, means.shape[1])[0] * means[0])
            for spectrum, image in _departures(separation, r)
        ]
        own["spread.spectral"], own["spread.spatial"] = map(
            torch.stack, zip(*departures, strict=True)
        )
        for k, part in enumerate([background, *sources]):
            for j, block in enumerate(part.blocks):
                spatial = block.spatial
                if part is background:
                    spatial = means.new_zeros(means.shape[1], spatial.shape[1])
                    for rows in chunks(len(cell), spatial.shape[1], least=4096):
                        spatial.index_add_(0, cell[rows], block.at(rows).spatial)
                    spatial *= means.T
                named = {"spectral": block.spectral, "spatial": spatial}
                named["width"] = block.parameters.width
                own |= {f"part{k}.{j}.{name}": values for name, values in named.items()}
            if part.where is not None:
                own |= {f"part{k}.counts": part.counts, f"part{k}.where": part.where}
        arrays |= {
            f"{r}.{name}": a.float() if a.is_floating_point() else a for name, a in own.items()
        }
        if run.constraint:
            arrays[f"{r}.constraint"] = run.constraint.curvature
    return {name: values.cpu().numpy() for name, values in arrays.items()}


def coarse_cells(xy: Tensor, n_cells: int) -> Tensor:
    """The number of each pixel's square cell, for at least ``n_cells`` of them."""
    return cell_numbers(xy, max(1, int((len(xy) / n_cells) ** 0.5)))[1]


def _departures(separation: Separation, run: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Relative errors of the background that no one fit has, as spectra times images.

    They are the members' departures from their mean, and the pedestal under a soft hat.
    """
    level = separation.estimates["background", run, "cube"][0]
    image, spectrum = level.sum(0) + TINY, level.sum(1) + TINY
    for member in separation.members:
        away = member.values["background", run, "image"] - image
        yield torch.ones_like(spectrum), member.weight**0.5 * away / image
    if ("pedestal", run, "cube") in separation.estimates:
        pedestal = separation.estimates["pedestal", run, "cube"][0]
        scale = level.sum() / (pedestal.sum() + TINY)
        yield pedestal.sum(1) / spectrum * scale, pedestal.sum(0) / image


@dataclass(eq=False)
class _Tangent:
    """A source that is its ``parts`` in each cube, whatever its parameters."""

    parameters: list[Parameters]
    parts: dict[Cube, Prediction]

    def part(self, cube: Cube, derivatives: bool = False) -> Prediction:
        return self.parts[cube]


@dataclass
class _Stored:
    """The ``arrays`` of `linearised`."""

    arrays: Arrays

    def _get(self, name: str) -> Tensor:
        values = torch.as_tensor(self.arrays[name])
        return values.double() if values.is_floating_point() else values

    def spread(self, run: int) -> tuple[Tensor, Tensor]:
        spectra, images = (self._get(f"{run}.spread.{name}") for name in ("spectral", "spatial"))
        return spectra, images[:, self._get(f"{run}.cell")]

    def _numbers(self, pattern: str) -> Iterator[int]:
        return takewhile(lambda i: pattern.format(i) in self.arrays, count())

    def _blocks(self, prefix: str, pixels: Tensor | None = None) -> list[DesignBlock]:
        blocks = []
        for j in self._numbers(prefix + ".{}.width"):
            width, spectral, spatial = (
                self._get(f"{prefix}.{j}.{name}") for name in ("width", "spectral", "spatial")
            )
            parameters = Parameters.zeros(Prior.fixed(width), torch.arange(len(width)))
            blocks.append(DesignBlock(parameters, spectral, spatial).at(pixels))
        return blocks

    def known(self, run: int) -> Tensor:
        return self._get(f"{run}.known") if f"{run}.known" in self.arrays else torch.zeros(())

    def model(self, n_runs: int) -> Model:
        """It expects the ensemble's counts, and changes as the fit that the members start from."""
        runs, sources = [], list[_Tangent]()
        for r in range(n_runs):
            counts, mask, level, known = (
                self._get(f"{r}.{name}").double()
                for name in ("counts", "mask", "background", "sky")
            )
            cube = Cube(counts, mask, counts.new_zeros(len(counts[0]), 2), counts[:, 0] * 0)
            cube.known = known + self.known(r)
            runs.append(Run(cube, level, self._blocks(f"{r}.part0", self._get(f"{r}.cell"))))
            if f"{r}.constraint" in self.arrays:
                curvature = self._get(f"{r}.constraint")
                runs[-1].constraint = Constraint(curvature[0] * 0, curvature)
            for k in list(self._numbers(f"{r}.part{{}}.0.width"))[1:]:
                own, where = (self._get(f"{r}.part{k}.{name}") for name in ("counts", "where"))
                part = Prediction(own, self._blocks(f"{r}.part{k}"), where)
                if r == 0:
                    sources.append(_Tangent([block.parameters for block in part.blocks], {}))
                sources[k - 1].parts[cube] = part
                cube.known = cube.known - part.on(counts)
        tangents: list = sources
        return Model(runs, tangents)


class LinearFit:
    """A fitted ``model``, to first order in its parameters.

    An aperture has a weight of one or zero for each pixel of each run. The other arguments have
    an entry for each run.

    Parameters
    ----------
    known
        The signal that is no excess.
    counted
        Only these pixels add to an aperture's sums: the others belong to a neighbouring tile.
    spreads
        Further relative errors of the background, as spectra and images.
    """

    def __init__(
        self,
        model: Model,
        known: list[Tensor],
        counted: list[Tensor] | None = None,
        spreads: list[tuple[Tensor, Tensor]] | None = None,
    ) -> None:
        self._model, self._known, bases = model, known, [run.base for run in model.runs]
        self.counted = counted or [torch.ones_like(base[0]) for base in bases]
        self._spreads = spreads or [(0 * base.T[:1], 0 * base[:1]) for base in bases]

    @classmethod
    def of_arrays(cls, arrays: Arrays, counted: list[np.ndarray]) -> "LinearFit":
        """For a separation, from the ``arrays`` of `linearised`."""
        stored, runs = _Stored(arrays), range(len(counted))
        return cls(
            stored.model(len(counted)),
            [stored.known(r) for r in runs],
            [torch.as_tensor(own).double() for own in counted],
            [stored.spread(r) for r in runs],
        )

    def in_aperture(
        self, inside: list[np.ndarray], bands: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The counts in each band, the background and known signal there, and their covariance.

        ``bands`` has for each run a matrix that says which of its energy bins a band holds.
        """
        sums, spread, by_background, by_all = [], [], [], []
        for r, (parts, cubes) in enumerate(zip(self._parts, self._cubes, strict=True)):
            weight, band = torch.as_tensor(inside[r]).double(), torch.as_tensor(bands[r]).double()
            own, mask = weight * self.counted[r], self._model.runs[r].cube.mask
            sums.append(band @ torch.cat([cubes[:2] @ own, cubes[2:] @ weight]).T)
            spectra, images = self._spreads[r]
            spread.append(band @ (cubes[-1] @ (images * own).T * spectra.T))
            slopes = [band @ _within(part, mask, weight).spectrum_jacobian() for part in parts]
            by_all.append(torch.cat(slopes, 1))
            slopes[0] = band @ _within(parts[0], mask, own).spectrum_jacobian()
            by_background.append(torch.cat([slopes[0], *(0 * s for s in slopes[1:])], 1))
        posterior, step = self._solved
        counts, level, expected, residual, _ = torch.stack(sums).sum(0).T
        gradient, overlap = posterior.gather(by_background), posterior.gather(by_all)
        followed, modes = posterior.solve(overlap), torch.stack(spread).sum(0)
        left = torch.diag(expected + BRIGHTNESS**-2) - overlap @ followed.T
        shared = gradient @ followed.T
        gain = torch.linalg.solve(left, shared.T).T
        covariance = gradient @ posterior.solve(gradient).T + gain @ shared.T + modes @ modes.T
        level = _shifted(level, -gain @ (residual - overlap @ step))
        return counts.numpy(), level.numpy(), covariance.numpy()

    def in_every_aperture(self, summed: Callable[[int, Tensor], Tensor]) -> np.ndarray:
        """As `in_aperture` for one band, but for many apertures: counts, background and variance.

        ``summed`` takes a run's number and rows of values on its pixels, and sums each row in
        every aperture. All pixels are counted.
        """
        runs = range(len(self._parts))
        counts, level, expected, residual = _total(
            summed(r, self._cubes[r][:4].sum(1)) for r in runs
        )
        variance = (
            _total(
                summed(r, self._spreads[r][0] @ self._cubes[r][-1] * self._spreads[r][1])
                for r in runs
            )
            .square()
            .sum(0)
        )
        posterior, step = self._solved
        steps = step.split(posterior.sizes)
        for r in runs:
            both = torch.cat([steps[r], steps[-1]])
            residual = residual - summed(r, self._changes(r, both[:, None])[1])[0]
        left, shared = expected + BRIGHTNESS**-2, torch.zeros_like(level)
        for modes in self._modes():
            changes = [(r, self._changes(r, columns)) for r, columns in modes.items()]
            gradient, overlap = (_total(summed(r, c[k]) for r, c in changes) for k in (0, 1))
            variance, shared = (
                variance + gradient.square().sum(0),
                shared + (gradient * overlap).sum(0),
            )
            left = left - overlap.square().sum(0)
        gain = shared / left.clamp(min=BRIGHTNESS**-2)
        return torch.stack(
            [counts, _shifted(level, -gain * residual), variance + gain * shared]
        ).numpy()

    def _modes(self) -> Iterator[dict[int, Tensor]]:
        """Independent errors of the parameters, as columns for each run that they change."""
        posterior = self._solved[0]
        roots = [
            torch.linalg.solve_triangular(f.T, torch.eye(len(f)).to(f), upper=True)
            for f in [*posterior.factors, posterior.factor]
        ]
        n = max(1, MAX_ELEMENTS // sum(map(len, self.counted)) // 2)
        for r, root in enumerate(roots[:-1]):
            for columns in root.split(n, 1):
                yield {r: torch.nn.functional.pad(columns, (0, 0, 0, len(roots[-1])))}
        gains = list(map(posterior.gain, range(len(posterior.factors))))
        for columns in roots[-1].split(n, 1) if len(roots[-1]) else []:
            yield {r: torch.cat([-g @ columns, columns]) for r, g in enumerate(gains)}

    def _changes(self, run: int, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Of the background's image and of that of all counts, for each column of ``steps``."""
        mask, images = self._model.runs[run].cube.mask, list[Tensor]()
        image = steps.new_zeros(len(mask[0]), steps.shape[1])
        parts = self._parts[run]
        for part, own in zip(parts, steps.split([sum(p.sizes) for p in parts]), strict=True):
            fitted = replace(part, counts=part.counts * part.take(mask))
            pixels = part.take(torch.arange(len(image)))
            for rows in chunks(len(pixels), len(own), least=2048) if own.any() else []:
                image.index_add_(0, pixels[rows], fitted.image_jacobian(rows) @ own)
            images += [] if images else [image.T.clone()]
        return images[0], image.T

    @cached_property
    def _parts(self) -> list[list[Prediction]]:
        return [self._model.parts(run) for run in self._model.runs]

    @cached_property
    def _cubes(self) -> list[Tensor]:
        """Of each run: the counts, what is not sky, the whole model, its residual, and the
        background."""
        cubes = []
        for r, run in enumerate(self._model.runs):
            counts, expected = run.cube.counts, self._model.expected(run) * run.cube.mask
            known = self._known[r]
            cubes.append(
                torch.stack([counts, run.base + known, expected, counts - expected, run.base])
            )
        return cubes

    @cached_property
    def _solved(self) -> tuple[Posterior, Tensor]:
        """The posterior, and the step that the sources would still take.

        The members' mean is not quite their best fit, and what it lacks of that is no excess.
        """
        curvature = Curvature.of(self._model)
        posterior = Posterior(curvature, torch.cat([p.width for p in self._model.parameters]) ** -2)
        score = curvature.score.clone()
        score[: sum(posterior.sizes[:-1])] = 0
        return posterior, posterior.solve(score)


def _within(part: Prediction, mask: Tensor, weight: Tensor) -> Prediction:
    """The fitted bins of ``part`` in an aperture."""
    pixels = part.take(weight).nonzero()[:, 0]
    counts = (part.counts * part.take(mask))[:, pixels]
    return Prediction(counts, [block.at(pixels) for block in part.blocks])


def _shifted(level: Tensor, shift: Tensor) -> Tensor:
    """``level`` plus ``shift``, to first order, and never negative."""
    return level * (shift / (level + TINY)).clamp(-3, 3).exp()


def _total(terms: Iterator[Tensor]) -> Tensor:
    return sum(terms, torch.zeros((), dtype=torch.float64))
