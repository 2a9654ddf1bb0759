"""Gamma/hadron separation: classifiers, cuts and their evaluation."""

from ...utils.lazy import lazy_names

_MODULES = {
    "Binning": "..binning",
    "ClassifierEvaluation": ".evaluation",
    "GammaHadronClassifier": ".model",
    "HILLAS_FEATURES": ".telescopes",
    "ROC": "..metrics.roc",
    "ScoreCuts": "..cuts",
    "TelescopeFeatures": ".telescopes",
    "plot_bins": "..plotting",
}

__all__ = sorted(_MODULES)
__getattr__ = lazy_names(__name__, _MODULES)
