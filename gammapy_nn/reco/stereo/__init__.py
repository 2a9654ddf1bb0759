"""Direction and geometry of showers seen by two or more telescopes."""

from .disp import DispReconstructor
from .geometry import Site, classic_geometry
from .showers import Showers

__all__ = ["DispReconstructor", "Showers", "Site", "classic_geometry"]
