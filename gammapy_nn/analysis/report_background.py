"""The report's section on what our maker did: the sky that it found, and its background."""

import numpy as np
from gammapy.datasets import MapDataset
from gammapy.maps import Map
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from ..estimators.drawing import map_alone, map_and_panel, show, stretch
from ..makers.datasets import original_template
from ..makers.template import project_template
from .core import NNAnalysis
from .from_config import geometry
from .profiled import profiles_background
from .sections import Section
from .selection import run_names

MAX_RUNS = 12
"""Of so many runs, evenly spread over the list, the templates are summed. Those of runs that come
from a worker or the cache must be projected anew."""

MAX_FIELDS = 4


def maker_section(analysis: NNAnalysis) -> Section | None:
    """It must be made before a fit rescales the datasets."""
    if analysis.config.datasets.background.method != "nn":
        return None
    maker, section = analysis.background_maker, Section("Sky and background of the maker")
    skies = maker.found_sky
    if maker.exclusion_mask is not None:
        section.text = "The exclusion mask says where sources are, so the maker looked for none."
    elif not maker.is_fitted:
        section.text = "Each run was searched for sources by itself: see NN_FOUND among the runs."
    elif not skies:
        section.text = "The maker found no source in all runs together."
    for image in skies[:MAX_FIELDS]:
        section.add_figure(
            "The sky that the maker found, and kept out of the background.", _sky_figure(image)
        )
    if sums := _background_and_template(analysis):
        section.add_figure(
            f"The background over its template, in the safe bins of {sums[2]} runs.",
            _ratio_figure(*sums[:2]),
        )
    return section if section.text or section.figures else None


def _sky_figure(contrast: Map) -> Figure:
    (figure, place, _), percent = map_alone(contrast), contrast * 100
    peak = float(percent.data.max())
    norm = stretch(peak, min(0.1 * peak, 3.0))
    show(figure, place, percent, "Sky", "Percent of the background", norm=norm)
    return figure


def _held_runs(analysis: NNAnalysis) -> list[MapDataset]:
    """None is reduced again for the sake of a figure."""
    config = analysis.config
    if config.datasets.type != "3d" or (config.datasets.stack and not profiles_background(config)):
        return []
    try:
        return analysis.unstacked()
    except ValueError:
        return []


def _background_and_template(analysis: NNAnalysis) -> tuple[Map, Map, int] | None:
    """Their sums over some runs, and the number of those."""
    if not (runs := _held_runs(analysis)):
        return None
    by_name = dict(zip(run_names(analysis.observations), analysis.observations, strict=True))
    geom = geometry(analysis.config)
    background, templates, n = Map.from_geom(geom, dtype=float), Map.from_geom(geom, dtype=float), 0
    for i in np.unique(np.linspace(0, len(runs) - 1, MAX_RUNS).round().astype(int)):
        run = runs[i]
        template, known = original_template(run)
        if template is None or not known:
            template = project_template(run.counts.geom, by_name[run.name])
        if template is not None:
            seen = run.mask_safe.data & np.isfinite(template.data) & (template.data > 0)
            for total, own in ((background, run.background), (templates, template)):
                total.stack(Map.from_geom(own.geom, data=np.where(seen, own.data, 0.0)))
            n += 1
    return (background, templates, n) if templates.data.any() else None


def _ratio_figure(background: Map, template: Map) -> Figure:
    def ratio(axes: int | tuple[int, int]) -> np.ndarray:
        below = template.data.sum(axes)
        return background.data.sum(axes) / np.where(below > 0, below, np.nan)

    figure, place, ax = map_and_panel(template.geom)
    level = background.data.sum() / template.data.sum()
    image = Map.from_geom(template.geom.to_image(), data=ratio(0))
    reach = max(float(np.nanquantile(np.abs(image.data - level), 0.99)), 0.05 * level)
    style = {"cmap": "RdBu_r", "norm": Normalize(level - reach, level + reach)}
    show(figure, place, image, "All energies", "Background / template", **style)
    ax.stairs(ratio((1, 2)), template.geom.axes[0].edges.to_value("TeV"), baseline=None)
    ax.axhline(1, color="0.6", linewidth=0.8)
    ax.set(xscale="log", xlabel="Energy [TeV]", ylabel="Background / template", title="All pixels")
    return figure
