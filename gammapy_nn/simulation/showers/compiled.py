"""The one way in which the simulator's loops are compiled."""

try:
    from numba import njit
except ImportError as error:
    raise ImportError(
        "The shower simulator needs the reco extra: pip install 'gammapy_nn[reco]'"
    ) from error

compiled = njit(cache=True, fastmath=True, error_model="numpy")
inlined = njit(fastmath=True, error_model="numpy", inline="always")
