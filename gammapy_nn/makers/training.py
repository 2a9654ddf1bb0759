"""Learn the acceptance and find the sources, over many observations."""

import logging
import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import torch

from ..adapters.exclusion import Exclusion
from ..fields.acceptance import Acceptance, shared_runs
from ..fields.linear import Term
from ..fields.model import Model
from ..fields.optimiser import minimise
from ..fields.run import Cube, Run
from ..fields.weights import Prior, Weights
from .field_of_view import MIN_COUNTS
from .learned import Learned
from .sample import Sample
from .sky_search import search_sky

log = logging.getLogger(__name__)

BATCH = 50
"""Runs that are fitted at once."""

MAX_ROUNDS = 3
"""Of searching for sources and training without them."""

Hidden = dict[Sample, np.ndarray]


def learn(
    samples: list[Sample],
    radius: float,
    outright: bool,
    exclusion: Exclusion,
    seed: int,
    each: Callable,
) -> Learned:
    """The acceptance of ``samples``, without ``exclusion`` or, if None, the sources found.

    ``each`` maps a function over the runs.
    """
    given = {sample: sample.hidden(exclusion) for sample in samples}
    samples = _usable(samples, given, warn=True)
    acceptance = Acceptance.start(
        [(s.log_energy, s.cube(given[s])[0].counts.sum(1)) for s in samples],
        torch.tensor([sample.pointing.conditions for sample in samples], dtype=torch.float64),
        radius,
        outright,
    )
    hidden, sources, n_batches = given, [], math.ceil(len(samples) / BATCH)
    runs: dict[Sample, Run] = {}
    train = partial(_train, acceptance=acceptance, each=each)
    # At first the acceptance is stiff, so that it takes in little of the sources.
    train(samples[::n_batches], hidden, runs, tune=False)
    for _ in range(MAX_ROUNDS if exclusion is None else 0):
        sources = search_sky(samples, acceptance, hidden, np.random.default_rng(seed))
        before, hidden = hidden, {s: s.hidden(sources) for s in samples}
        changed = sum((hidden[s] != before[s]).sum() for s in samples)
        if changed <= 0.2 * sum(hidden[s].sum() for s in samples):
            break
        train(_usable(samples[::n_batches], hidden), hidden, runs, tune=False)
    for prior in (acceptance.scatter, acceptance.shape.prior):
        prior.release(restart=False)
    first = train(_usable(samples[::n_batches], hidden), hidden, runs, tune=True)
    batches = (_usable(samples[i::n_batches], hidden) for i in range(1, n_batches))
    _combine(first, (train(batch, hidden, {}, tune=False) for batch in batches))
    _fit_spectrum(_usable(samples, hidden), hidden, acceptance)
    pointings = Learned.named([(sample.name, sample.pointing) for sample in samples])
    return Learned(Learned.arrays_of(acceptance), radius, outright, pointings, sources)


def _usable(samples: list[Sample], hidden: Hidden, warn: bool = False) -> list[Sample]:
    usable = []
    for sample in samples:
        if sample.counts[~hidden[sample]].sum() >= MIN_COUNTS:
            usable.append(sample)
        elif warn:
            log.warning(
                "NNBackgroundMaker.fit leaves out run %s: its field is excluded.", sample.name
            )
    if not usable:
        raise ValueError("No observation has events outside the excluded regions to learn from.")
    return usable


def _train(
    samples: list[Sample],
    hidden: Hidden,
    runs: dict[Sample, Run],
    tune: bool,
    acceptance: Acceptance,
    each: Callable,
) -> tuple[list[Weights], torch.Tensor, torch.Tensor]:
    """Fit the acceptance's shape. Returns its weights, their values and their precision matrix.

    ``runs`` keeps each run's own weights from one call to the next.
    """
    for sample in samples:
        cube, view = sample.cube(hidden[sample])
        if sample not in runs:
            runs[sample] = shared_runs([cube], [view], [acceptance], [True])[0]
        runs[sample].cube = cube
    fit = minimise(
        Model([runs[s] for s in samples], each=each),
        6 if tune else 30,
        (0.25 if tune else 2.0) * len(samples),
        tune,
    )
    weights, factor = fit.model.shared_weights, fit.posterior.factor
    return weights, torch.cat([w.value for w in weights]), factor @ factor.T


def _combine(first: tuple, others: Iterable[tuple]) -> None:
    """Set the weights to the product of the batches' posteriors, with the prior counted once."""
    weights, value, precision = first
    prior, total = torch.diag(torch.cat([w.width for w in weights]) ** -2), precision @ value
    for _, value, more in others:
        precision, total = precision + more - prior, total + more @ value
    pieces = torch.linalg.solve(precision, total).split([len(w) for w in weights])
    for layer, piece in zip(weights, pieces, strict=True):
        layer.value = piece


def _fit_spectrum(samples: list[Sample], hidden: Hidden, acceptance: Acceptance) -> None:
    """Fit the shared spectrum to each run's counts by energy. Runs scatter about it."""
    runs, one = [], torch.ones(1, 1, dtype=torch.float64)
    scatter = Prior.of([(0.2, 0.2, 3.0), (0.1, 0.1, 3.0)], one)
    for sample in samples[:: math.ceil(len(samples) / (4 * BATCH))]:
        counts, base = (
            torch.as_tensor(values.sum(1, dtype=float, where=~hidden[sample]))[:, None]
            for values in (sample.counts, sample.shaped(acceptance))
        )
        n = len(counts)
        planes = torch.column_stack([one.expand(n, 1), torch.eye(n, dtype=one.dtype)])
        own = Term(Weights.zeros(scatter, [0] + n * [1]), planes, one)
        shared = acceptance.spectral_layer(
            sample.log_energy, one.new_tensor(sample.pointing.conditions)
        )
        runs.append(
            Run(Cube(counts, (base > 0).double(), one, sample.log_energy), base, [own], [shared])
        )
    # Start from a linear fit to the logarithms.
    features = torch.cat([run.shared[0].planes for run in runs])
    counts, base = torch.cat([r.cube.counts for r in runs]), torch.cat([r.base for r in runs])
    trust = (base > 0) / (1 / (counts + 0.3) + 0.1**2)
    normal = features.T @ (trust * features) + torch.diag(acceptance.spectrum.width**-2)
    target = ((counts + 0.3) / (base + 1e-300)).log()
    acceptance.spectrum.value = torch.linalg.solve(normal, features.T @ (trust * target))[:, 0]
    minimise(Model(runs), 20, 0.05 * len(runs))
