"""Separation of source and background in gammapy's datasets, maps and event lists."""

from .result import Component, SeparationResult, relative_difference
from .separation import EnsembleSeparationEstimator

__all__ = ["Component", "EnsembleSeparationEstimator", "SeparationResult", "relative_difference"]
