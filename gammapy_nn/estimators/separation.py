"""The estimator that separates source from background."""

import copy
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import torch
from astropy import units as u
from astropy.table import Table
from gammapy.data import EventList
from gammapy.datasets import MapDataset
from gammapy.estimators import Estimator
from gammapy.maps import Geom
from gammapy.utils.pbar import progress_bar
from regions import SkyRegion

from .. import __version__
from ..adapters.common_geometry import CommonGeometry
from ..adapters.exclusion import Exclusion, excluded, inside
from ..adapters.field import Field
from ..adapters.inputs import Input, as_datasets, as_fields
from ..adapters.joint import JointRuns
from ..adapters.responses import check_irfs, make_irfs
from ..adapters.sky import plane_coordinates
from ..adapters.stacking import stacked
from ..adapters.tiles import TileArea, cut_field, cut_geom, tile_areas
from ..fields.ensemble import Ensemble
from ..fields.paper import separate_as_published
from ..fields.summary import Separation
from ..utils.device import resolve_device
from ..utils.parallel import ordered_map
from ..utils.quantities import as_quantity
from ..utils.seeds import RandomState, member_seeds
from ..utils.threads import torch_threads_for
from .assemble import assemble
from .catalog import make_catalog
from .flux_points import FluxEnergies, make_flux, source_and_rest
from .intervals import DatasetIntervals, EventIntervals
from .light_curve import fit_light_curve
from .regions import Photometry, Tile
from .result import SeparationResult
from .settings import against_tiles, check_settings
from .survey import TileResult, join_tiles

log = logging.getLogger(__name__)

QUIET = 10.0
"""Seconds before a fit begins to report its progress."""


@dataclass
class _Map:
    """What one fit takes: ``fields`` on ``geom``, with backgrounds of these ``kinds``.

    One of ``n_tiles`` has an ``area``, and its fields are parts of those of these ``numbers``.
    """

    fields: list[Field]
    kinds: list[str]
    geom: Geom
    energies: FluxEnergies | None
    random_state: RandomState
    area: TileArea | None = None
    numbers: tuple[int, ...] = ()
    n_tiles: int = 1

    @property
    def core(self) -> np.ndarray:
        """Which pixels of the image no other tile answers for."""
        core = np.zeros(self.geom.to_image().data_shape, bool)
        core[self.area.inner if self.area else ...] = True
        return core.ravel()


class EnsembleSeparationEstimator(Estimator):
    """Separate counts into source and background, with errors from an ensemble.

    Parameters
    ----------
    exclusion_mask : `~gammapy.maps.Map`, `~regions.SkyRegion` or list of regions, optional
        Where a source may be: a map that is True where there is none, or the regions that hold
        it. By default the whole field is searched; ``recipe="paper"`` then allows a central
        circle whose radius is a third of the map's width.
    off_fraction : float, optional
        The soft hat. In each pixel where the mask is True, the source is at most this share of
        the background, both summed over energy. Default is 0.
    background_threshold : bool, optional
        Keep the background of each pixel below the mean counts of all pixels. This is right only
        for a flat acceptance. Default is False.
    background : {"auto", "template", "smooth", "flat"}, optional
        ``dataset.background`` times a learned correction; fitted without one; or the same in every
        pixel. The default, "auto", takes the template if there is one, else "smooth".
    recipe : {"default", "paper"}, optional
        "paper" is the published networks, optimiser and weights. It uses no template, stacks
        several datasets, and its errors are the members' spread.
    n_members : int, optional
        Size of the ensemble. Default is 10.
    n_sources : int or "auto", optional
        How many sources get their own maps and spectra in ``result.sources``: the brightest so
        many, or with "auto" every row of ``result.catalog``. The default, 1, gives all emission
        as one source, except for faint neighbours and fainter diffuse emission.
    n_steps : int, optional
        Adam steps of ``recipe="paper"`` (default 10,000), or the most second-order steps of a
        default member (default 40).
    random_state : int or `~numpy.random.Generator`, optional
        Seed. Default is 0.
    device : str, optional
        "cpu" (default), "cuda" or "cuda:N".
    anchors : list of `~regions.SkyRegion`, optional
        One region about the centre of each source. They set the number and order of sources.
    flux : bool, optional
        Fit the sources in true sky and true energy, through the dataset's exposure, point spread
        function and energy dispersion. ``exclusion_mask`` then limits the true sky.
    energy_edges : `~astropy.units.Quantity`, optional
        Of the flux points; each moves to the nearest edge of the data. Default is every bin.
    light_curve : bool, optional
        Also fit a factor on the source and one on the background in each interval of time. The
        input is then an event list, or datasets with one for each interval.
    time_bin : `~astropy.units.Quantity`, optional
        Length of the intervals. An event list needs it; datasets are merged up to it.
    tile_size : `~astropy.units.Quantity`, "auto" or None, optional
        The largest side of the tiles that a survey is fitted in, without their overlap. The
        default, "auto", cuts a side of more than 15 degrees and 300 pixels; None fits a map whole.
    n_jobs : int, optional
        Number of processes that share the tiles. The default is gammapy's, which is one.
    parallel_backend : {"multiprocessing", "ray"}, optional
        The default is gammapy's.

    Attributes
    ----------
    progress : callable
        Is given a line of text for each tile, and for each step of a fit that has taken ten
        seconds. By default they are logged; set it to ``print`` to see them.
    """

    tag = "EnsembleSeparationEstimator"
    progress: Callable[[str], object] = staticmethod(log.info)

    def __init__(
        self,
        exclusion_mask: Exclusion = None,
        off_fraction: float = 0.0,
        background_threshold: bool = False,
        background: str = "auto",
        recipe: str = "default",
        n_members: int = 10,
        n_sources: int | str = 1,
        n_steps: int | None = None,
        random_state: RandomState = 0,
        device: str = "cpu",
        anchors: Sequence[SkyRegion] | None = None,
        flux: bool = False,
        energy_edges: u.Quantity | None = None,
        light_curve: bool = False,
        time_bin: u.Quantity | str | None = None,
        tile_size: u.Quantity | str | None = "auto",
        n_jobs: int | None = None,
        parallel_backend: str | None = None,
    ) -> None:
        self.exclusion_mask = exclusion_mask
        self.off_fraction = off_fraction
        self.background_threshold = background_threshold
        self.background = background
        self.recipe = recipe
        self.n_members = n_members
        self.n_sources = n_sources
        self.n_steps = n_steps
        self.random_state = random_state
        self.device = device
        self.anchors = anchors
        self.flux = flux
        self.energy_edges = energy_edges
        self.light_curve = light_curve
        self.time_bin = time_bin
        self.tile_size = tile_size
        self.n_jobs = n_jobs
        self.parallel_backend = parallel_backend
        check_settings(self)

    def run(self, datasets: Input, geom: Geom | None = None) -> SeparationResult:
        """Separate the counts inside each dataset's mask. The input is not changed.

        Parameters
        ----------
        datasets : `~gammapy.datasets.MapDataset`, `~gammapy.datasets.Datasets`, `~gammapy.maps.Map` or `~gammapy.data.EventList`
            Several datasets are fitted together: one sky, and a background for each.
        geom : `~gammapy.maps.Geom`, optional
            The geometry to bin an event list on.

        Returns
        -------
        result : `SeparationResult`
            On the input's geometry or, for datasets that differ in it, on one that covers them.
        """  # noqa: E501
        check_settings(self)
        inputs = given = as_datasets(datasets, geom)
        intervals = self._intervals(datasets, inputs)
        if isinstance(intervals, DatasetIntervals):
            inputs = intervals.stacked()
        if self.recipe == "paper" and len(inputs) > 1:
            inputs = [stacked(inputs, "stacked")]
        fields = as_fields(inputs)
        if inputs is not given:
            _sum_known_signal(fields, given)
        energies = None
        if self.flux:
            check_irfs(fields)
            energies = FluxEnergies.of(fields, as_quantity(self.energy_edges))
        common, kinds = CommonGeometry(fields), [self._background_kind(field) for field in fields]
        whole = _Map(fields, kinds, common.geom, energies, self.random_state)
        if len(tiles := self._tiles(whole, common)) > 1:
            return self._survey(whole, tiles)
        return self._fit(whole, intervals)

    def _fit(
        self, data: _Map, intervals: EventIntervals | DatasetIntervals | None = None
    ) -> SeparationResult:
        energies = data.energies
        mode = torch.no_grad() if self.recipe == "paper" else torch.inference_mode()
        with torch_threads_for(max(field.counts.size for field in data.fields)), mode:
            runs = JointRuns(data.fields, data.kinds, data.geom, resolve_device(self.device))
            self._put_hat(runs)
            separation = self._separate(runs, data)
            fields = [group.total for group in runs.groups]
            common = CommonGeometry(fields, data.geom)
            counted = [data.core[pixels] for pixels in common.pixels]
            result = assemble(separation, runs, common, counted, self._provenance(data.kinds))
            if separation.model is not None:
                tile = Tile.of(separation, runs.groups, common, counted, self.flux)
                result.photometry = Photometry(
                    data.geom.to_image(), [tile], energies.edges if energies else None
                )
                result.objects = make_catalog(
                    separation, data.geom, np.exp(energies.band) if energies else None
                )
        for name, part in result.components.items():
            if energies and name in separation.pieces:
                part.flux = make_flux(separation, name, fields, common, energies)
            if intervals and name.startswith("source") and part.counts > 0:
                expected = [source_and_rest(separation, name, r, f) for r, f in enumerate(fields)]
                part.light_curve = fit_light_curve(intervals.split(fields, expected), part.flux)
        return result

    def _tiles(self, whole: _Map, common: CommonGeometry) -> list[_Map]:
        """Those with counts; none if the map is to be fitted whole."""
        if self.tile_size is None or against_tiles(self):
            return []
        auto = isinstance(self.tile_size, str) and self.tile_size == "auto"
        areas = tile_areas(
            whole.geom, None if auto else as_quantity(self.tile_size).to_value("deg")
        )
        if len(areas) < 2:
            return []
        places, tiles = [np.divmod(own, whole.geom.data_shape[-1]) for own in common.pixels], []
        for area, seed in zip(areas, member_seeds(self.random_state, len(areas)), strict=True):
            cuts = (cut_field(*pair, area) for pair in zip(whole.fields, places, strict=True))
            parts = {i: field for i, field in enumerate(cuts) if field is not None}
            if not parts:
                continue
            mask = self.exclusion_mask
            if mask is not None and not any(
                excluded(mask, f.directions, f.axis).any() for f in parts.values()
            ):
                return []
            kinds, geom = [whole.kinds[i] for i in parts], cut_geom(whole.geom, area.whole)
            tiles.append(
                _Map([*parts.values()], kinds, geom, whole.energies, seed, area, (*parts,))
            )
        for tile in tiles:
            tile.n_tiles = len(tiles)
        return tiles

    def _survey(self, whole: _Map, tiles: list[_Map]) -> SeparationResult:
        listing = copy.copy(self)
        listing.n_sources, listing.progress = "auto", log.debug  # workers take no lambda
        results = ordered_map(
            listing._fit,
            tiles,
            self.n_jobs,
            self.parallel_backend,
            lambda tile: f"the tile at {tile.geom.center_skydir.to_string()} deg",
        )
        done = []
        for tile, result in zip(progress_bar(tiles, desc="Tiles"), results, strict=True):
            assert tile.area is not None
            done.append(TileResult(tile.area, list(tile.numbers), result))
            self.progress(f"Tile {len(done)} of {len(tiles)}: {len(result.catalog)} sources")
        runs = Table({"name": [field.dataset.name for field in whole.fields]})
        runs["counts"] = [field.counts.sum() for field in whole.fields]
        edges = whole.energies.points if whole.energies else None
        result = join_tiles(done, whole.geom, runs, edges, self.n_sources == "auto")
        result.meta = self._provenance(whole.kinds) | {"n_tiles": len(tiles)}
        return result

    def _intervals(
        self, data: Input, inputs: list[MapDataset]
    ) -> EventIntervals | DatasetIntervals | None:
        if not self.light_curve:
            return None
        width = None if self.time_bin is None else as_quantity(self.time_bin).to_value("s")
        if not isinstance(data, EventList):
            return DatasetIntervals(inputs, width)
        if width is None:
            raise ValueError("The light curve of an EventList needs a time_bin, such as '2 min'.")
        return EventIntervals(data, width)

    def _background_kind(self, field: Field) -> str:
        if self.background != "auto":
            return self.background
        return "template" if self.recipe == "default" and field.has_template() else "smooth"

    def _put_hat(self, runs: JointRuns) -> None:
        if self.exclusion_mask is not None:
            runs.confine(self.exclusion_mask)
        elif self.recipe == "paper":
            cube = runs.cubes[0]
            low, high = cube.xy.amin(0), cube.xy.amax(0)
            cube.off = (cube.xy - (low + high) / 2).norm(dim=1) > (high - low + 1).min() / 3
        else:
            return
        hats = torch.cat([cube.off for cube in runs.cubes if cube.off is not None])
        if hats.all() and not self.off_fraction:
            raise ValueError(
                "exclusion_mask leaves no room for a source. It must be False where a source may "
                "be, or be None to search the whole field."
            )
        if self.off_fraction and not hats.any():
            raise ValueError(
                "off_fraction needs pixels where exclusion_mask is True, and there are none."
            )

    def _separate(self, runs: JointRuns, data: _Map) -> Separation:
        started = time.monotonic()

        def progress(steps: list) -> Iterator:
            shown = steps if data.area else progress_bar(steps, desc="Separation")
            for number, step in enumerate(shown, 1):
                if self.recipe == "default" and time.monotonic() - started > QUIET:
                    self.progress(f"Fitting member {number} of {len(steps)}")
                yield step

        like, fraction = runs.cubes[0].xy, float(self.off_fraction)
        if self.recipe == "paper":
            options = fraction, self.background_threshold, runs.kinds[0] == "flat", self.n_steps
            return separate_as_published(
                runs.cubes[0], self.n_members, self.random_state, *options, progress
            )
        anchors, irfs = None, None
        if self.anchors:
            anchors = like.new_tensor([_anchor(a, runs.fields, data.geom) for a in self.anchors])
        if data.energies:
            hard_hat = self.exclusion_mask is not None and not fraction
            allowed = hard_hat and self.exclusion_mask
            irfs = make_irfs(runs.groups, data.geom, data.energies.band, allowed, like.device)
        ensemble = Ensemble(
            self.n_members, data.random_state, self.background_threshold, self.n_steps, progress
        )
        return ensemble.separate(
            runs.search(fraction).among(data.n_tiles),
            [kind == "template" for kind in runs.kinds],
            runs.free_shape,
            [like.new_tensor(group.total.directions) for group in runs.groups],
            self.n_sources if anchors is None else len(anchors),
            anchors,
            irfs,
        )

    def _provenance(self, kinds: list[str]) -> dict:
        seed = self.random_state
        return {
            "version": __version__,
            "recipe": self.recipe,
            "background": ", ".join(sorted(set(kinds))),
            "exclusion_mask": self.exclusion_mask is not None,
            "off_fraction": float(self.off_fraction),
            "background_threshold": bool(self.background_threshold),
            "flux": bool(self.flux),
            "n_sources": "auto"
            if self.n_sources == "auto"
            else len(self.anchors or []) or int(self.n_sources),
            "n_steps": self.n_steps and int(self.n_steps),
            "random_state": int(seed) if isinstance(seed, Integral) else None,
        }


def _sum_known_signal(stacks: list[Field], datasets: list[MapDataset]) -> None:
    """A stack has no models, so it gets the known signal of the datasets on its geometry."""
    for stack in stacks:
        stack.known = None
        for dataset in (d for d in datasets if d.models and d.counts.geom == stack.geom):
            field = Field.of(dataset)
            if (known := field.known_signal()) is not None:
                summed = 0.0 if stack.known is None else stack.known
                stack.known = summed + stack.flat(field.to_map(known))


def _anchor(region: SkyRegion, fields: list[Field], reference: Geom) -> list[float]:
    """Centre and radius of the fitted pixels in ``region``, in flat coordinates."""
    directions = np.concatenate([field.directions for field in fields])
    directions = directions[inside(region, directions)]
    if not len(directions):
        raise ValueError(f"This anchor holds no pixel that is fitted:\n{region}")
    xy = plane_coordinates(reference, directions)
    return [*xy.mean(0), float(np.linalg.norm(xy - xy.mean(0), axis=1).max()) + 0.5]
