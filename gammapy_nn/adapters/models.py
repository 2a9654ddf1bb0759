"""The models of a dataset."""

from collections.abc import Iterable

from gammapy.modeling.models import FoVBackgroundModel, ModelBase


def sky_of(models: Iterable[ModelBase] | None) -> list:
    """The ``models`` other than background norms."""
    return [model for model in models or [] if not isinstance(model, FoVBackgroundModel)]
