"""The settings of the energy estimators, for Python calls and YAML files alike."""

import astropy.units as u
from pydantic import Field

from ...utils.config import StrictModel

MAX_TREES = 10_000


class ForestSettings(StrictModel):
    """The size of a random forest. The defaults are the published ones."""

    n_trees: int = Field(100, ge=1, le=MAX_TREES)
    max_features: int = Field(5, ge=1, le=MAX_TREES)
    min_samples_leaf: int = Field(3, ge=1, le=MAX_TREES)


def disagreement_limit(value: u.Quantity | str | None) -> u.Quantity | str | None:
    """``max_disagreement`` as an angle in degrees, "auto" or None."""
    if value is None or str(value) == "auto":
        return value
    try:
        angle = u.Quantity(value).to(u.deg)
    except (TypeError, ValueError):
        angle = None
    if angle is None or not angle.isscalar or not angle > 0:
        raise ValueError(
            f"max_disagreement must be 'auto', None or an angle such as '0.2 deg', not {value!r}"
        )
    return angle
