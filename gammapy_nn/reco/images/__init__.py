"""Networks on camera images: resampling, hexagonal layers, training and evaluation."""

from ...utils.lazy import lazy_names

_MODULES = {
    "HexConv": ".hexagonal",
    "HexGrid": ".hexagonal",
    "HexPool": ".hexagonal",
    "ImageMapper": ".mapper",
}
__all__ = list(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
