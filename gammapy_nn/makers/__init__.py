"""A background maker that needs no exclusion mask and no template."""

from .background import NNBackgroundMaker

__all__ = ["NNBackgroundMaker"]
