"""Counts against a model on several scales: before a fit, for outliers; after it, for a verdict."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.ndimage import maximum_filter, uniform_filter
from scipy.special import xlogy
from torch import Tensor

from .merging import cell_numbers
from .run import Cube

N_CELLS = 3000
"""Pixels are summed in square cells until no more than so many remain."""
BOXES = (1, 3, 5, 9, 17)
"""Sides of the boxes that are tested, in cells."""
SIGMA = 5.5
"""Significance of an outlier. Noise reaches it in some box on one map in a thousand."""

BRIGHT, BRIGHT_AREA = 3.0, 0.15
"""A bright pixel has this many times the background. More than this share cannot be outliers."""
DEAD = {True: 0.6, False: 0.25}
"""A dead area has less than this share of its counts: with a template, and without."""

RESIDUAL = 0.03
"""A residual fails the check if it is significant, and more than this share of the counts."""
LEVEL, SHAPE = 3.0, 0.25
"""A background fails if it is this factor from its template, or differs in shape by this r.m.s."""


class _Image:
    """The fitted pixels of a cube on a regular grid of cells."""

    def __init__(self, cube: Cube) -> None:
        self.side = math.ceil(math.sqrt(len(cube.xy) / N_CELLS))
        places, index = cell_numbers(cube.xy, self.side)
        column, row = (places - places.amin(0))[index].T.cpu().numpy()
        self.shape = row.max() + 1, column.max() + 1
        self.index = row * self.shape[1] + column

    def of(self, values: Tensor) -> np.ndarray:
        """A cube, summed over energy and in each cell."""
        image = values.sum(0).cpu().numpy()
        return np.bincount(self.index, image, math.prod(self.shape)).reshape(self.shape)

    def pixels(self, cells: np.ndarray, like: Tensor) -> Tensor | None:
        """The pixels in the chosen ``cells``, or None if there are none."""
        chosen = torch.as_tensor(cells.ravel()[self.index], device=like.device) & like.any(0)
        return chosen if chosen.any() else None


def screened(cube: Cube, has_template: bool) -> Cube:
    """``cube`` with its bright pixels marked, and its dead areas taken out of the fit.

    A burst would drag the background up before any source is fitted, and a dead area would drag it
    down until its surroundings pass for a source.
    """
    if not cube.counts.any():
        return cube
    image = _Image(cube)
    counts = image.of(cube.counts)
    template = image.of(cube.mask if cube.template is None else cube.template * cube.mask)
    known = 0.0 if cube.known is None else image.of(cube.known * cube.mask)
    expected, floor = _robust_background(counts, template)
    bright = _outliers(counts, BRIGHT * expected + known, expected + known, BOXES[:2], sign=1)
    bright = maximum_filter(bright, 3)
    if expected[bright].sum() > BRIGHT_AREA * expected.sum() or counts[~bright].sum() < 10:
        bright[:] = False
    least = np.minimum(expected, floor) if has_template else expected
    dead = _outliers(counts, DEAD[has_template] * least, least, BOXES, sign=-1)
    dead = maximum_filter(dead, 3) & ~bright
    pixels = image.pixels(dead, cube.mask) if counts[~dead].sum() >= 10 else None
    return replace(cube.without(pixels), bright=image.pixels(bright, cube.mask), dead=pixels)


def dead_area(cube: Cube) -> list[str]:
    """A note of the dead area in ``cube``, if it has one."""
    if cube.dead is None:
        return []
    share = float(cube.dead.sum() / (cube.dead | cube.mask.any(0)).sum())
    return [f"a dead or blinded area, {share:.1%} of the field, was left out"]


def failed_checks(
    cube: Cube, background: Tensor, expected: Tensor, template: Tensor | None
) -> list[str]:
    """What is wrong with a fit that gives this ``background`` and in all these ``expected`` counts.

    Residuals are tested over all energies, and over the highest that hold a fifth of the counts.
    """
    faults, image = dead_area(cube), _Image(cube)
    spectrum = cube.counts.sum(1).cumsum(0)
    highest = int((spectrum < 0.8 * spectrum[-1]).sum()) + 1
    worst = 0.0
    for band in (slice(None), slice(highest, None)):
        images = [image.of((c * cube.mask)[band]) for c in (cube.counts, expected, background)]
        for side in BOXES:
            seen, total, level = (_box_sums(values, side) for values in images)
            matters = (np.abs(seen - total) > RESIDUAL * total) & (total < 2 * level)
            sigma = _significance(seen, total) * matters
            worst = max(worst, sigma.min(), sigma.max(), key=abs)
    if abs(worst) > SIGMA:
        faults.append(f"the fit leaves a residual of {worst:+.1f} sigma")
    if template is not None:
        ours, theirs = (image.of(values * cube.mask).ravel() for values in (background, template))
        ratio, level = ours / (theirs + 1e-300), ours.sum() / (theirs.sum() + 1e-300)
        spread = np.average(np.log(ratio / level + 1e-30) ** 2, weights=theirs + 1e-300) ** 0.5
        if not 1 / LEVEL < level < LEVEL:
            faults.append(f"the background is {level:.3g} times its template")
        elif spread > SHAPE:
            faults.append(f"the background differs in shape from its template by {spread:.0%}")
    return faults


def status(faults: list[str]) -> str:
    """The verdict on a fit with these ``faults``."""
    return "suspect: " + "; ".join(faults) if faults else "ok"


def _robust_background(counts: np.ndarray, template: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The template times a Gaussian, fitted without outliers; and times a low level of the map."""
    seen = template > 1e-3 * template.max()
    side = next((s for s in BOXES if np.median(_box_sums(counts, s)[seen]) >= 10), BOXES[-1])
    boxed = _box_sums(counts, side)
    ratios = (boxed / _box_sums(template, side).clip(min=1e-300))[seen]
    low, level = np.quantile(ratios, [0.3, 0.5])
    level = level or counts.sum() / template.sum() / len(ratios)
    y, x = (2 * (i + 0.5) / n - 1 for i, n in zip(np.indices(seen.shape), seen.shape, strict=True))
    basis = np.stack([x**0, x, y, x**2, y**2, x * y], -1)
    expected, ridge = level * template, np.diag([1e-6, *5 * [1.0]])
    values = np.zeros(6)
    for _ in range(6):
        usual = _box_sums(expected, side)
        margin = 3 * np.sqrt(usual) + 1
        kept = seen & (boxed < 2 * usual + margin) & (boxed > 0.5 * usual - margin)
        rows = basis[kept]
        normal = rows.T @ (expected[kept, None] * rows) + ridge
        step = np.linalg.solve(normal, rows.T @ (counts - expected)[kept] - ridge @ values)
        values += step / max(np.abs(step).max(), 1)
        expected = level * template * np.exp(basis @ values)
    return expected, low * template


def _outliers(
    counts: np.ndarray, limit: np.ndarray, expected: np.ndarray, sides: tuple[int, ...], sign: int
) -> np.ndarray:
    """The cells of all boxes whose counts lie significantly beyond ``limit``, on this side."""
    found = np.zeros(counts.shape, bool)
    for side in sides:
        seen, bound, usual = (_box_sums(v * ~found, side) for v in (counts, limit, expected))
        centres = (sign * (seen - bound) > 0) & (sign * _significance(seen, usual) > SIGMA)
        if centres.any():
            found |= maximum_filter(centres, side)
    return found


def _box_sums(image: np.ndarray, side: int) -> np.ndarray:
    if side == 1:
        return image
    sums = uniform_filter(image, side, mode="constant") * side**2
    return np.where(sums > 1e-13 * image.max(), sums, 0.0)  # the running sum leaves rounding errors


def _significance(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Signed root of the Cash statistic."""
    expected = expected + 1e-9
    cash = 2 * (xlogy(counts, counts / expected) - counts + expected)
    return np.sign(counts - expected) * np.sqrt(cash.clip(min=0))
