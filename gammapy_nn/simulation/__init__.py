"""Mock cubes, observations and air showers."""

from ..utils.lazy import lazy_names

_MODULES = {
    "MockCube": ".cubes",
    "toy_cube": ".cubes",
    "shape_cube": ".cubes",
    "dark_matter_cube": ".dark_matter",
    "MockDatasets": ".datasets",
    "mock_datasets": ".datasets",
    "mock_irfs": ".observations",
    "simulate_observations": ".observations",
}
__all__ = list(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
