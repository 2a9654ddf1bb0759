"""Energy estimators, and the evaluations that compare them."""

from ...utils.lazy import lazy_names

_MODULES = {
    "EnergyEvaluation": ".evaluation",
    "FeatureComparison": ".validation",
    "LUTEnergyEstimator": ".lut",
    "RFEnergyEstimator": ".forest",
    "TelescopeAgreement": ".validation",
}

__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
