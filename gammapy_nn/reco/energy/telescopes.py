"""Energies from each image: one given the stereo geometry, and one from its shape alone.

The first is the sharper. But a wrong direction moves the impact distances of all images together,
so they agree on a wrong energy; the second does not follow them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..boosting import Booster, Rows, fit_error
from ..hillas.images import SIGNED, Images
from ..stereo import Showers
from ..trees import Trees, finite_matrix
from .base import Targets

#: The features with the mean of an event's image energies, with their scatter, and with how far
#: leaving out the geometry moves that mean.
FIRST_ESTIMATE, SCATTER, SHIFT = "log_image_energy", "image_energy_scatter", "image_energy_shift"


@dataclass(frozen=True)
class ImageEnergies:
    """log10(E / TeV) and weights: a row for each kind of estimate, and a column for each image."""

    images: Images
    log_energy: np.ndarray
    weight: np.ndarray

    @property
    def combined(self) -> np.ndarray:
        """The weighted mean of each image's estimates."""
        return np.average(self.log_energy, axis=0, weights=self.weight)

    def features(self) -> dict[str, np.ndarray]:
        """Their summary for each event, as columns of the whole table."""
        images, own, weight = self.images, self.combined, self.weight.sum(axis=0)
        mean = images.mean(own, weight)
        scatter = np.sqrt(images.mean((own - mean[images.event]) ** 2, weight))
        shift = np.subtract(*(images.mean(self.log_energy[k], self.weight[k]) for k in (-1, 0)))
        summary = {FIRST_ESTIMATE: mean, SCATTER: scatter, SHIFT: shift}
        return {name: images.rows(column) for name, column in summary.items()}


def _matrices(showers: Showers) -> dict[str, np.ndarray]:
    """For each kind of estimate, a row for each image.

    The brightness of the other images stays out, so that telescopes can be checked against each
    other.
    """
    images = showers.images
    telescope = [images.tel_id] if len(showers.tel_ids) == 2 else []
    own = {**images.parameters, **showers.image_features()}
    own.pop("skewness", None)  # its sign is arbitrary
    shared = [*showers.event_features().values(), images.count, showers.disagreement]
    stereo = [*own.values(), images.density, showers.disp_error, *telescope]
    stereo += [column[images.event] for column in shared]
    alone = [np.abs(v) if name in SIGNED else v for name, v in images.parameters.items()]
    alone += [images.density, images["width"] / images["length"], *telescope]
    alone += [column[images.event] for column in (images.cos_zenith, images.count)]
    return {"images": finite_matrix(stereo), "alone": finite_matrix(alone)}


def _weighted(
    images: Images,
    x: np.ndarray,
    per_size: Mapping[str, np.ndarray],
    trees: Mapping[str, Trees],
    n_jobs: int | None,
) -> ImageEnergies:
    """The estimates, each weighted by the inverse square of its error."""
    log_error = [
        trees[f"{kind}_error"].predict(finite_matrix([x, estimate]), n_jobs)
        for kind, estimate in per_size.items()
    ]
    log_energy = np.array(list(per_size.values())) + np.log10(images["size"])
    return ImageEnergies(images, log_energy, np.exp(-2 * np.array(log_error)))


def fit_image_energies(
    showers: Showers, targets: Targets, booster: Booster
) -> tuple[ImageEnergies, dict[str, Trees]]:
    """The energies of the training images out of fold, and the trees for `image_energies`.

    The trees learn the energy for each photoelectron, which varies far less than the energy.
    """
    images, matrices = showers.images, _matrices(showers)
    y, weight, fold, known = (
        column[images.valid][images.event]
        for column in (targets.log_energy, targets.weight, targets.fold, targets.known)
    )
    per_size, trees = {}, {}
    for kind, x in matrices.items():
        rows = Rows(x, y - np.log10(images["size"]), weight, fold)
        estimate = per_size[kind] = np.zeros(len(y))
        estimate[known], trees[kind] = booster.cross_fit(rows[known])
        errors = replace(rows, x=finite_matrix([matrices["images"], estimate]), y=estimate - rows.y)
        trees[f"{kind}_error"] = fit_error(errors[known], booster.seed, booster.n_jobs)
    found = _weighted(images, matrices["images"], per_size, trees, booster.n_jobs)
    return replace(found, log_energy=np.where(known, found.log_energy, np.nan)), trees


def image_energies(
    trees: Mapping[str, Trees], showers: Showers, n_jobs: int | None
) -> ImageEnergies:
    """The energies of each image."""
    images, matrices = showers.images, _matrices(showers)
    per_size = {k: trees[k].predict(x, n_jobs) for k, x in matrices.items()}
    return _weighted(images, matrices["images"], per_size, trees, n_jobs)
