"""Results that failed one of their checks, in words for the report and the command line."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .core import NNAnalysis

SUSPECT = "suspect: "
"""How a status starts if the fit gave a result, but failed one of its checks."""

MAX_NAMED = 5
"""So many suspect runs are named in a warning."""


def failed_checks(analysis: "NNAnalysis") -> list[str]:
    """A warning for each result that is given although it failed one of its checks."""
    warnings, runs = [], analysis.runs
    if runs is not None and "NN_STATUS" in runs.colnames:
        used = runs[runs["used"]]
        if suspect := [run for run in used if run["NN_STATUS"].startswith(SUSPECT)]:
            causes = [f"Run {run['name']} is {run['NN_STATUS']}." for run in suspect[:MAX_NAMED]]
            causes += ["The table of runs has the others."] * (len(suspect) > MAX_NAMED)
            warnings.append(
                f"The background of {len(suspect)} of the {len(used)} runs in use failed a check. "
                f"They are in every result. {' '.join(causes)}"
            )
    if analysis.separation is not None and (status := analysis.separation.status) != "ok":
        warnings.append(f"The separation failed a check, and is {status}.")
    if analysis.comparison is not None:
        warnings += [
            f"In the comparison, the method {method} has suspect runs: {', '.join(names)}."
            for method, names in analysis.comparison.suspect.items()
        ]
    return warnings
