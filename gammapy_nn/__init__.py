"""Neural background estimation and event reconstruction for gammapy."""

__version__ = "0.1.0"
