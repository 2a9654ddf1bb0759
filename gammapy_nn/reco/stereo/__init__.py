"""Direction and geometry of showers seen by two or more telescopes."""

from ..hillas.geometry import Site, classic_geometry
from .disp import DispReconstructor
from .showers import Showers

__all__ = ["DispReconstructor", "Showers", "Site", "classic_geometry"]
