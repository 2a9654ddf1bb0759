"""Quantities as users give them."""

from typing import Any

import numpy as np
from astropy import units as u


def as_quantity(value: Any) -> u.Quantity:
    """A quantity from one, from text, or from a list of either. None stays None."""
    if isinstance(value, list | tuple):
        value = [u.Quantity(item) for item in value]
    return None if value is None else u.Quantity(value)


def rising(
    given: Any, name: str, unit: str, what: str, ndim: int = 1, zero: bool = False
) -> np.ndarray:
    """Positive, rising values in ``unit``, or an error that says ``what`` the setting must be.

    With ``zero``, they may begin there.
    """
    try:
        values = np.asarray(as_quantity(given).to_value(unit))
    except (TypeError, ValueError, AttributeError):
        values = np.array(np.nan)
    steps = np.diff(values.ravel(), prepend=-1e-300 if zero else 0)
    if not (np.isfinite(values).all() and (steps > 0).all() and values.ndim == ndim < values.size):
        raise ValueError(f"{name} must be {what} with a unit, not {given!r}.")
    return values
