"""A flat atmosphere of four exponential layers: Linsley's fit to the US standard atmosphere.

Heights are in m above sea level and depths in g/cm², measured vertically.
"""

import math

from .compiled import compiled

TOP = 80_000.0
SEA_LEVEL_DENSITY = 0.1230  # g/cm² per m
SEA_LEVEL_REFRACTIVITY = 2.83e-4  # n - 1 near 400 nm

# In each layer, depth = a + b exp(-height / c).
_A = (-186.555305, -94.919, 0.61289, 0.0)
_B = (1222.6562, 1144.9069, 1305.5948, 540.1778)
_C = (9941.8638, 8781.5355, 6361.4304, 7721.7016)
_CEILING = (4_000.0, 10_000.0, 40_000.0)
_CEILING_DEPTH = tuple(_A[i] + _B[i] * math.exp(-h / _C[i]) for i, h in enumerate(_CEILING))


@compiled
def depth_and_density(height: float) -> tuple[float, float]:
    """The vertical depth at ``height``, and the density there in g/cm² per m."""
    i = (height > _CEILING[0]) + (height > _CEILING[1]) + (height > _CEILING[2])
    falling = _B[i] * math.exp(-height / _C[i])
    return _A[i] + falling, falling / _C[i]


@compiled
def height_at(depth: float) -> float:
    """The height at a vertical ``depth``."""
    i = (depth < _CEILING_DEPTH[0]) + (depth < _CEILING_DEPTH[1]) + (depth < _CEILING_DEPTH[2])
    return -_C[i] * math.log((depth - _A[i]) / _B[i])
