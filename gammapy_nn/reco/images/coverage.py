"""The noise and the array layout that a network was trained on, to warn of other ones."""

import numpy as np
from scipy.spatial.distance import pdist

from .cleaning import PHOTOELECTRON_SPREAD, Cleaned

#: The least and greatest training value of each quantity.
Coverage = dict[str, list[float]]
MARGIN = 1.2  # a factor
_WORDS = {
    "noise": "pixel noise in p.e.",
    "n_images": "number of images",
    "baseline": "distance in m between the nearest two telescopes",
}


def _measure(cleaned: Cleaned) -> dict[str, np.ndarray]:
    noise = np.zeros(len(cleaned.moments))
    for part in cleaned.parts:
        noise[part.places] = part.noise
    count = np.bincount(cleaned.event)
    events = np.split(cleaned.images.images["place"][cleaned.used], np.cumsum(count)[:-1])
    baseline = [pdist(np.column_stack([z.real, z.imag])).min() for z in events if len(z) > 1]
    return {"noise": noise[cleaned.used], "n_images": count, "baseline": np.array(baseline)}


def record_coverage(cleaned: Cleaned, night_sky: float) -> Coverage:
    """The ranges in some training events, to which training adds up to ``night_sky``."""
    found = {k: [float(x.min()), float(x.max())] for k, x in _measure(cleaned).items() if len(x)}
    added = night_sky * (1 + PHOTOELECTRON_SPREAD**2)
    found["noise"][1] = float(np.sqrt(found["noise"][1] ** 2 + added))
    return found


def uncovered(coverage: Coverage, cleaned: Cleaned) -> dict[str, str]:
    """Words for each quantity whose median over the valid events lies well outside its range."""
    words = {}
    for name, found in _measure(cleaned).items():
        if len(found) and name in coverage:
            (low, high), median = coverage[name], np.median(found)
            if not low / MARGIN <= median <= high * MARGIN:
                words[name] = f"{_WORDS[name]} is {median:.3g}, and was {low:.3g} to {high:.3g}"
    return words
