"""Checks of the estimator's settings, made before any work."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from astropy import units as u
from regions import SkyRegion

from ..adapters.exclusion import exclusion_parts
from ..fields.grouping import MAX_SOURCES
from ..utils.device import resolve_device
from ..utils.seeds import make_rng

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
}
"""The greatest value of each, and what else it may be."""


def as_quantity(value: Any) -> u.Quantity:
    """A quantity from one, from text, or from a list of either. None stays None."""
    if isinstance(value, list | tuple):
        value = [u.Quantity(item) for item in value]
    return None if value is None else u.Quantity(value)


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


def _check_quantity(
    estimator: Any, name: str, switch: str, unit: str, ndim: int, what: str
) -> None:
    if (given := getattr(estimator, name)) is None:
        return
    if not getattr(estimator, switch):
        raise ValueError(f"{name} has no effect without {switch}=True.")
    try:
        values = np.asarray(as_quantity(given).to_value(unit))
    except (TypeError, ValueError):
        values = np.array(np.nan)
    rising = np.isfinite(values).all() and (np.diff(values.ravel(), prepend=0) > 0).all()
    if not (rising and values.ndim == ndim and values.size > ndim):
        raise ValueError(f"{name} must be {what} with a unit, not {given!r}.")
