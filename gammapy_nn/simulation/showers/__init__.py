"""A small air-shower simulator for demos, tests and benchmarks. It needs the ``reco`` extra."""

from ...utils.lazy import lazy_names

_MODULES = {
    "ARRAYS": ".arrays",
    "Primaries": ".primaries",
    "Site": ".arrays",
    "TankSample": ".tank_sample",
    "TelescopeArray": ".arrays",
    "simulate_tanks": ".tanks",
    "simulate_telescopes": ".telescopes",
}

__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
