"""An energy from each image, given the stereo geometry."""

import numpy as np

from ..boosting import Booster, Rows
from ..stereo import Showers
from ..trees import Trees
from .base import Targets

#: The feature with the mean of an event's image energies, and that with their scatter.
FIRST_ESTIMATE, SCATTER = "log_image_energy", "image_energy_scatter"


def _matrix(showers: Showers) -> np.ndarray:
    """A row for each image: its features, its event's geometry and how well that is known.

    The brightness of the other images stays out, so that telescopes can be checked against each
    other.
    """
    images = showers.images
    own = {**images.parameters, **showers.image_features()}
    own.pop("skewness", None)  # its sign is arbitrary
    own |= {"density": images.density, "disp_error": showers.disp_error}
    if len(showers.tel_ids) == 2:
        own["telescope"] = images.tel_id
    shared = [*showers.event_features().values(), images.count, showers.disagreement]
    columns = [*own.values(), *(column[images.event] for column in shared)]
    return np.clip(np.column_stack(columns), -1e30, 1e30).astype(np.float32)


def fit_image_energies(
    showers: Showers, targets: Targets, booster: Booster
) -> tuple[np.ndarray, Trees]:
    """log10(E / TeV) of each training image out of fold, and the trees for `image_energies`.

    The trees learn the energy for each photoelectron, which varies far less than the energy.
    """
    images = showers.images
    log_size = np.log10(images["size"])
    y, weight, fold, known = (
        column[images.valid][images.event]
        for column in (targets.log_energy, targets.weight, targets.fold, targets.known)
    )
    per_size = np.full(len(y), np.nan)
    per_size[known], trees = booster.cross_fit(
        Rows(_matrix(showers), y - log_size, weight, fold)[known]
    )
    return per_size + log_size, trees


def image_energies(trees: Trees, showers: Showers, n_jobs: int | None) -> np.ndarray:
    """log10(E / TeV) of each image."""
    return trees.predict(_matrix(showers), n_jobs) + np.log10(showers.images["size"])


def summary_features(showers: Showers, log_energy: np.ndarray) -> dict[str, np.ndarray]:
    """The mean and the scatter of each event's image energies, for every row of the table."""
    images = showers.images
    weights = np.sqrt(images["size"])
    mean = images.mean(log_energy, weights)
    scatter = np.sqrt(images.mean((log_energy - mean[images.event]) ** 2, weights))
    return {FIRST_ESTIMATE: images.rows(mean), SCATTER: images.rows(scatter)}
