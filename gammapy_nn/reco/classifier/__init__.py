"""Gamma/hadron separation: classifiers, cuts and their evaluation."""

from ...utils.lazy import lazy_names

_MODULES = {
    "Binning": ".binning",
    "ClassifierEvaluation": ".evaluation",
    "ROC": ".roc",
    "ScoreCuts": ".cuts",
    "plot_bins": ".plots",
}

__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
