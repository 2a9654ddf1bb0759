"""The names of the water-Cherenkov features, and the analysis bins."""

from typing import Any

import astropy.units as u

from ..binning import Binning

ANNULI = tuple(f"annulus_{i}" for i in range(10))

#: The 20 features of the HAWC classifiers.
PAPER_FEATURES = (
    "core_distance",
    "zenith",
    "f_hit",
    "f_tank",
    "log_energy_nn",
    "log_energy_gp",
    "ldf_chi2",
    "ldf_amplitude",
    "pincness",
    "compactness",
    *ANNULI,
)

#: Those of them that HAWC's public event lists give.
HAWC_LIST_FEATURES = (
    *("core_distance", "zenith", "f_hit", "log_energy_nn", "log_energy_gp"),
    *("ldf_chi2", "pincness", "compactness"),
)

#: Further features that the same fits give.
EXTRA_FEATURES = (
    "ldf_age",
    "log_density_40",
    "tank_excess_max",
    "tank_excess_sum",
    "tank_deviance",
    "front_chi2",
    "f_late",
)

#: What the standard cuts are made on.
CUT_FEATURES = ("ldf_chi2", "pincness", "compactness")

#: The edges of HAWC's fHit bins: B0 to B10 of Pass 5, and 0 to 9 of Pass 4.
FHIT_EDGES = {
    "pass5": (0.027, 0.047, 0.068, 0.104, 0.161, 0.245, 0.351, 0.472, 0.599, 0.722, 0.822, 1.0),
    "pass4": (0.044, 0.067, 0.105, 0.162, 0.247, 0.356, 0.485, 0.618, 0.74, 0.84, 1.0),
}

#: Cores are on the array up to the second distance from its centre, and off it up to the third.
CORE_EDGES = [0, 100, 150] * u.m


def fhit_binning(
    f_hit: Any = "pass5", core_distance: Any = CORE_EDGES, energy: Any = None, zenith: Any = None
) -> Binning:
    """Bins of the fraction of PMTs hit, alone or crossed with others.

    Parameters
    ----------
    f_hit : {"pass5", "pass4"} or array-like
        HAWC's bins, or edges. Default is "pass5".
    core_distance : `~astropy.units.Quantity` or None
        The edges of the on-array and off-array classes. Default is 0, 100 and 150 m; None makes
        no such split.
    energy : `~astropy.units.Quantity`, optional
        Edges in ``reco_energy``.
    zenith : `~astropy.units.Quantity`, optional
        Edges in the zenith angle.

    Returns
    -------
    binning : `~gammapy_nn.reco.classifier.Binning`

    References
    ----------
    *HAWC Performance Enhanced by Machine Learning in Gamma-Hadron Separation*.

    Examples
    --------
    >>> from gammapy_nn.reco.water import fhit_binning
    >>> fhit_binning("pass5").shape
    (11, 2)
    """
    if isinstance(f_hit, str):
        if f_hit not in FHIT_EDGES:
            raise ValueError(f"Unknown fHit bins {f_hit!r}: use 'pass5', 'pass4' or edges")
        f_hit = FHIT_EDGES[f_hit]
    edges = {
        "f_hit": f_hit,
        "core_distance": core_distance,
        "reco_energy": energy,
        "zenith": zenith,
    }
    return Binning({name: marks for name, marks in edges.items() if marks is not None})
