"""Checks of the estimator's settings, made before any work."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from regions import SkyRegion

from ..adapters.exclusion import exclusion_parts
from ..utils.device import resolve_device
from ..utils.parallel import resolve_backend
from ..utils.quantities import rising
from ..utils.seeds import make_rng

MAX_SOURCES = 1000
"""That can be asked for by number or by anchors. "auto" has no limit."""

CHOICES = {
    "recipe": ("default", "paper"),
    "background": ("auto", "template", "smooth", "flat"),
    "background_threshold": (False, True),
    "flux": (False, True),
    "light_curve": (False, True),
}
INTEGERS: dict[str, tuple] = {
    "n_members": (1000,),
    "n_steps": (10**7, None),
    "n_sources": (MAX_SOURCES, "auto"),
    "n_jobs": (10**4, None),
}
"""The greatest value of each, and what else it may be."""


def check_settings(estimator: Any) -> None:
    """Raise an error that names the first setting that is wrong, alone or beside another."""
    for name, choices in CHOICES.items():
        if (value := getattr(estimator, name)) not in choices:
            raise ValueError(f"{name} must be one of {choices}, not {value!r}.")
    for name, (most, *other) in INTEGERS.items():
        value = getattr(estimator, name)
        if value not in other and not (isinstance(value, Integral) and 1 <= int(value) <= most):
            also = "".join(f" or {choice!r}" for choice in other)
            raise ValueError(f"{name} must be an integer from 1 to {most}{also}, not {value!r}.")
    fraction, anchors = estimator.off_fraction, estimator.anchors
    if not (isinstance(fraction, Real) and 0 <= float(fraction) < np.inf):
        raise ValueError(f"off_fraction must be zero or positive, not {fraction!r}.")
    exclusion_parts(estimator.exclusion_mask)
    resolve_device(estimator.device)
    if not isinstance(estimator.random_state, np.random.RandomState):
        make_rng(estimator.random_state)
    _check_quantity(estimator, "energy_edges", "flux", "TeV", 1, "rising energies")
    _check_quantity(estimator, "time_bin", "light_curve", "s", 0, "a positive time")
    resolve_backend(estimator.parallel_backend)
    if not isinstance(estimator.tile_size, str | None) or estimator.tile_size not in ("auto", None):
        _check_quantity(estimator, "tile_size", None, "deg", 0, "'auto', None or an angle")
        if against := against_tiles(estimator):
            raise ValueError(f"tile_size cannot be set beside {against[0]}: that needs one fit.")
    if anchors is not None:
        if isinstance(anchors, SkyRegion) or not all(isinstance(a, SkyRegion) for a in anchors):
            raise TypeError("anchors must be a list of sky regions.")
        if estimator.n_sources not in (1, "auto", len(anchors)) or len(anchors) > MAX_SOURCES:
            raise ValueError(f"n_sources is {estimator.n_sources}, with {len(anchors)} anchors.")
    if estimator.recipe == "paper":
        if estimator.n_sources != 1 or anchors or estimator.background == "template":
            raise ValueError("recipe='paper' has one source, no anchors and no template.")
        if estimator.flux or estimator.light_curve:
            raise ValueError("recipe='paper' gives counts only: no flux and no light curve.")
    elif fraction and estimator.exclusion_mask is None:
        raise ValueError(
            "off_fraction limits the source where exclusion_mask is True: give a mask."
        )


def against_tiles(estimator: Any) -> list[str]:
    """The settings that are about the map as a whole."""
    whole = {
        "recipe='paper'": estimator.recipe == "paper",
        "anchors": estimator.anchors,
        "a number of sources": estimator.n_sources not in (1, "auto"),
        "off_fraction": estimator.off_fraction,
        "background_threshold": estimator.background_threshold,
        "background='flat'": estimator.background == "flat",
        "light_curve": estimator.light_curve,
    }
    return [name for name, given in whole.items() if given]


def _check_quantity(
    estimator: Any, name: str, switch: str | None, unit: str, ndim: int, what: str
) -> None:
    if (given := getattr(estimator, name)) is None:
        return
    if switch and not getattr(estimator, switch):
        raise ValueError(f"{name} has no effect without {switch}=True.")
    rising(given, name, unit, what, ndim)
