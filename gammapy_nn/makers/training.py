"""The acceptance and the sky of many observations, fitted together."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from gammapy.maps import Map, MapAxis, WcsGeom

from ..adapters.exclusion import Exclusion, pixel_index
from ..adapters.sky import sky_coord
from ..fields.acceptance import N_NODES, Acceptance
from ..fields.ensemble import Ensemble
from ..fields.joint import JointBackground, fit_jointly
from ..fields.priors import EDGE_WEIGHT
from ..fields.stack import PointedRun, Stack, is_compact
from .field_of_view import MIN_COUNTS
from .learned import Learned
from .sample import REACH, Sample
from .sky import FoundSky, FoundSource

log = logging.getLogger(__name__)

MAX_JOINT = 1000
"""Runs that are fitted at once. Each takes about 2.5 MB then."""

FIELD = 1.3
"""Pointings this close to a field's centre belong to it, in radii of the field of view."""

BAND = 0.5
"""Width in log energy of the bins in which the runs of a field are summed."""

ALPHA = 2e-3
"""Stricter than the estimator's: all events are used, and stars leave bumps near the threshold."""

TRUSTED = EDGE_WEIGHT[0] / REACH
"""Share of a sample's radius within which events weigh in full. The rim says little about the sky,
so it must not make wider sources seem likely."""

N_MEMBERS = 10


def learn(
    samples: list[Sample],
    radius: float,
    is_rate: bool,
    exclusion: Exclusion,
    seed: int,
    each: Callable,
) -> Learned:
    """The acceptance of ``samples``: without ``exclusion`` or, if that is None, with their sky.

    ``each`` maps a function over the runs.
    """
    samples = _usable(samples, exclusion)
    fields = _by_field(samples, FIELD * radius)
    # Of more runs than that, an even selection gives the acceptance, and each field its own sky.
    step = math.ceil(len(samples) / MAX_JOINT)
    chosen = set([sample for field in fields for sample in field][::step])
    some = [kept for field in fields if (kept := [s for s in field if s in chosen])]
    joint, skies = _fit(some, radius, is_rate, exclusion, seed, each)
    if step > 1 and exclusion is None:
        parts = (field[:: math.ceil(len(field) / MAX_JOINT)] for field in fields)
        acceptance = joint.acceptance
        skies = [
            s
            for part in parts
            for s in _fit([part], radius, is_rate, None, seed, each, acceptance)[1]
        ]
    runs = [(sample.name, sample.pointing) for sample in samples]
    return Learned.of(joint.acceptance, joint.acceptance_covariance(), runs, skies)


def _fit(
    groups: list[list[Sample]],
    radius: float,
    is_rate: bool,
    exclusion: Exclusion,
    seed: int,
    each: Callable,
    known: Acceptance | None = None,
) -> tuple[JointBackground, list[FoundSky]]:
    """Fit the fields' runs together. With a ``known`` acceptance, only its remainder is fitted."""
    fields = [_Field.of(group, radius, exclusion, known) for group in groups]
    runs = [run for field in fields for run in field.stack.runs]
    conditions = torch.stack([run.view.conditions for run in runs])
    cubes = [run.cube for run in runs]
    acceptance = Acceptance.start(cubes, conditions, radius, is_rate and not known, N_NODES)
    joint = JointBackground([field.stack for field in fields], acceptance, each)
    skies: list[FoundSky] = []
    if exclusion is not None:
        joint.fit(released=True)
        return joint, skies
    detections = fit_jointly([[(joint, field.stack)] for field in fields], trusted=TRUSTED)
    for field, found in zip(fields, detections, strict=True):
        sources = Ensemble(N_MEMBERS, seed).mean_sky(found) if found.p_value < ALPHA else []
        field.stack.share_out([counts for counts, _ in sources])
        if sources:
            skies.append(field.sky(sources))
    if skies:
        joint.fit(released=True)
    return joint, skies


@dataclass
class _Field:
    """The runs on one field, as a ``stack`` on some ``pixels`` of ``geom``."""

    geom: WcsGeom
    pixels: np.ndarray
    stack: Stack

    @classmethod
    def of(
        cls, samples: list[Sample], radius: float, exclusion: Exclusion, known: Acceptance | None
    ) -> "_Field":
        pointings = np.array([sample.pointing.direction for sample in samples])
        centre = pointings.mean(0) / np.linalg.norm(pointings.mean(0))
        spread = np.degrees(np.arccos(min((pointings @ centre).min(), 1)))
        npix = 2 * math.ceil(1.1 * (spread + REACH * radius) / samples[0].pixel) + 1
        bands = [np.floor(sample.energies / BAND).astype(int) for sample in samples]
        low, high = min(map(min, bands)), max(map(max, bands))
        axis = MapAxis.from_energy_edges(np.exp(BAND * np.arange(low, high + 2)), unit="TeV")
        geom = WcsGeom.create(npix, samples[0].pixel, "TAN", skydir=sky_coord(centre), axes=[axis])
        places = [pixel_index(geom, sample.directions) for sample in samples]
        pixels = np.unique(np.concatenate(places))
        runs = []
        for sample, band, place in zip(samples, bands, places, strict=True):
            cube, view = sample.cube(exclusion)
            if known:
                cube = cube.times(known.log_factor(cube.log_energy, view).exp())
            columns = np.searchsorted(pixels, place)
            runs.append(PointedRun(cube, view, *map(torch.as_tensor, (band - low, columns))))
        xy = np.column_stack(np.divmod(pixels, npix)[::-1]).astype(float)
        log_energy = BAND * (np.arange(low, high + 1) + 0.5)
        return cls(geom, pixels, Stack(runs, torch.as_tensor(xy), torch.as_tensor(log_energy)))

    def sky(self, sources: list[tuple[torch.Tensor, float]]) -> FoundSky:
        """``sources``, which are counts in the stack with their errors, as contrasts."""
        response, found = self.stack.response().numpy(), []
        # Where no run reaches an energy, the nearest energy that one does reach stands in.
        bins = np.arange(len(response))
        distance = np.abs(bins[:, None] - bins)[..., None] + len(bins) * (response <= 0)
        for source, error in sources:
            contrast = Map.from_geom(self.geom)
            ratio = np.take_along_axis(source.numpy() / (response + 1e-300), distance.argmin(1), 0)
            contrast.data.reshape(len(bins), -1)[:, self.pixels] = ratio
            found.append(FoundSource(contrast, is_compact(source, self.stack.cube), error))
        return FoundSky(found, response.sum(1))


def _usable(samples: list[Sample], exclusion: Exclusion) -> list[Sample]:
    usable = []
    for sample in samples:
        if sample.counts[~sample.excluded(exclusion)].sum() >= MIN_COUNTS:
            usable.append(sample)
        else:
            log.warning(
                "NNBackgroundMaker.fit leaves out run %s: its field is excluded.", sample.name
            )
    if not usable:
        raise ValueError("No observation has events outside the excluded regions to learn from.")
    return usable


def _by_field(samples: list[Sample], size: float) -> list[list[Sample]]:
    """The runs in groups that point within ``size`` degrees of a centre, the most crowded first."""
    left, fields = np.arange(len(samples)), []
    directions = np.array([sample.pointing.direction for sample in samples])
    close, far = np.cos(np.radians([size, 1.8 * size]))
    while len(left):
        pointings = directions[left]
        some = pointings[:: len(pointings) // 200 + 1]
        seed = some[(some @ pointings.T > close).sum(1).argmax()]
        # The middle of a wobble pattern, if that is still close enough.
        centre = pointings[pointings @ seed > far].mean(0)
        centre /= np.linalg.norm(centre)
        own = pointings @ (centre if centre @ seed > close else seed) > close
        fields.append([samples[i] for i in left[own]])
        left = left[~own]
    return fields
