"""Direction and geometry of showers seen by two or more telescopes."""

from .geometry import classic_geometry

__all__ = ["classic_geometry"]
