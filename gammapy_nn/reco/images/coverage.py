"""The light, noise, dead pixels and array layout of a network's training, to notice others."""

import numpy as np
from scipy.spatial.distance import pdist

from .cleaning import PHOTOELECTRON_SPREAD, Cleaned, CleanedImages
from .settings import Augmentation

#: The least and greatest training value of each quantity.
Coverage = dict[str, list[float]]
MARGIN = 1.2  # a factor
HARMLESS_DEAD = 0.02  # this many more dead pixels than in training change little
#: An event is invalid if an image has this many times the most light or noise of training. The
#: sizes have a long tail.
FAR = {"size": 8.0, "noise": 4.0}
#: So is one with an image whose share of dead pixels is this far above its range. Each per cent of
#: them moves the energy by about as much, and the score too.
FAR_MORE_DEAD = 0.04
#: Images without noise, as in a toy model, count as having this much, in photoelectrons.
_LEAST_NOISE = 1.0
_WORDS = {
    "noise": "pixel noise in p.e.",
    "dead": "share of pixels that are NaN or 0",
    "n_images": "number of images",
    "baseline": "distance in m between the nearest two telescopes",
}


def _dead_share(part: CleanedImages) -> np.ndarray:
    return (part.dead | (part.charge == 0))[:, :-1].mean(axis=1)


def _measure(cleaned: Cleaned) -> dict[str, np.ndarray]:
    noise, dead = np.zeros((2, len(cleaned.moments)))
    for part in cleaned.parts:
        noise[part.places] = part.noise
        dead[part.places] = _dead_share(part)
    count = np.bincount(cleaned.event)
    events = np.split(cleaned.images.images["place"][cleaned.used], np.cumsum(count)[:-1])
    baseline = [pdist(np.column_stack([z.real, z.imag])).min() for z in events if len(z) > 1]
    per_image = {"noise": noise[cleaned.used], "dead": dead[cleaned.used]}
    return per_image | {"n_images": count, "baseline": np.array(baseline)}


def record_coverage(cleaned: Cleaned, faults: Augmentation) -> Coverage:
    """The ranges in some training events, widened by the ``faults`` that training adds."""
    found = {k: [float(x.min()), float(x.max())] for k, x in _measure(cleaned).items() if len(x)}
    added = faults.night_sky * (1 + PHOTOELECTRON_SPREAD**2)
    found["noise"][1] = float(np.sqrt(found["noise"][1] ** 2 + added))
    found["dead"] = [0.0, found["dead"][1] + faults.dead_fraction + HARMLESS_DEAD]
    return found


def within_coverage(coverage: Coverage, cleaned: Cleaned) -> np.ndarray:
    """Whether no image of an event has far more light, noise or dead pixels than in training."""
    # Models of version 0.1 have no record of sizes.
    most = {"size": np.inf} | {name: high for name, (_, high) in coverage.items()}
    far = cleaned.moments["size"] > FAR["size"] * most["size"]
    for part in cleaned.parts:
        noisy = part.noise > FAR["noise"] * max(most["noise"], _LEAST_NOISE)
        # In an image without noise, a zero is a dark pixel.
        dead = np.where(part.noise > 0, _dead_share(part), part.dead[:, :-1].mean(axis=1))
        far[part.places] |= noisy | (dead > most["dead"] + FAR_MORE_DEAD)
    return np.bincount(cleaned.images.event, far & cleaned.used, len(cleaned.valid)) == 0


def uncovered(coverage: Coverage, cleaned: Cleaned) -> dict[str, str]:
    """Words for each quantity whose median over the valid events lies well outside its range."""
    words = {}
    for name, found in _measure(cleaned).items():
        if len(found) and name in coverage:
            (low, high), median = coverage[name], np.median(found)
            if not low / MARGIN <= median <= high * MARGIN:
                words[name] = f"{_WORDS[name]} is {median:.3g}, and was {low:.3g} to {high:.3g}"
    return words
