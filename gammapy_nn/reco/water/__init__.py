"""Water-Cherenkov arrays: from hits to direction, energy and gamma/hadron features."""

from ...utils.lazy import lazy_names

_MODULES = {
    "CUT_FEATURES": ".names",
    "Calibration": ".calibration",
    "EXTRA_FEATURES": ".names",
    "HAWC_LIST_FEATURES": ".names",
    "PAPER_FEATURES": ".names",
    "WaterReconstructor": ".reconstructor",
    "attach_hits": ".hits",
    "fhit_binning": ".names",
    "hit_features": ".features",
    "read_tank_events": ".files",
    "with_hawc_features": ".hawc",
}

__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
