"""Many runs as one, against the fit of all of them; and the sampler against its own likelihood."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from gammapy_nn.adapters.inputs import as_fields
from gammapy_nn.adapters.joint import JointRuns, _acceptance
from gammapy_nn.fields.background import map_run
from gammapy_nn.fields.components import component_images
from gammapy_nn.fields.diffuse import draw_shapes
from gammapy_nn.fields.filters import Candidate, Filter
from gammapy_nn.fields.joint import JointBackground
from gammapy_nn.fields.model import Model
from gammapy_nn.fields.optimiser import minimise
from gammapy_nn.fields.scan import Scanner
from gammapy_nn.fields.search import find_sources
from gammapy_nn.fields.source import Energies
from tests.fields.test_engine import noise_cube
from tests.seeds import generator, seed
from tests.sky import GEOM, wobble_runs


@pytest.mark.parametrize("width", [4, 8, 14])
def test_a_stack_measures_a_source_as_its_runs_do(width):
    """The amplitude and its error, with all the background's freedom counted."""
    fields = as_fields(list(wobble_runs().with_sky([]).sample(seed())))
    (stack,) = JointRuns(fields, 4 * ["template"], GEOM, "cpu").stacks
    joint = JointBackground([stack], _acceptance(stack, "template"))
    joint.fit(released=True)
    one, runs = joint.as_run(stack), [joint._whole(run) for run in stack.runs]
    for run in (one, *runs):
        run.cube = replace(run.cube, response=run.background().counts * run.cube.mask)
    amplitudes = []
    for model in (Model([one]), Model(runs)):
        scanner = Scanner(Energies.of([run.cube for run in model.runs]), 20, 20)
        fit = minimise(model, tolerance=1e-3, tune=False)
        score, raw, variance = scanner.profiled_scores([Candidate(19, 21, Filter(width))], fit)
        amplitudes.append((float(score / variance), float(variance**-0.5)))
    (ours, error), (exact, exact_error) = amplitudes
    assert abs(ours - exact) < 0.35 * exact_error and error == pytest.approx(exact_error, rel=0.08)
    assert exact_error > (1.05 if width < 5 else 1.3) * float(raw**-0.5)


def test_drawn_shapes_scatter_about_the_true_source():
    pulls = []
    for draw in range(6):
        cube = noise_cube(draw, n=30, planes=2, level=40.0)
        cube.response = None
        image = 3 * torch.exp(-((cube.xy - 14) ** 2).sum(1) / 5**2) * cube.mask
        cube.counts += torch.tensor(generator(100 + draw).poisson(2 * image))
        found = find_sources(Model([map_run(cube, "flat")]))
        (source,) = found.fit.model.sources
        shapes = draw_shapes(found.fit, 20, 20, generator(draw))[0]
        counts = [float(source.plain(shape).part(cube).counts.sum()) for shape in shapes]
        assert all((component_images(shape, cube.xy)[0] >= 0).all() for shape in shapes)
        low, median, high = np.quantile(counts, [0.16, 0.5, 0.84])  # a few draws add a halo
        assert 0.08 < (high - low) / 2 / median < 0.6
        pulls.append((np.mean(counts) - float(2 * image.sum())) / np.std(counts))
    assert abs(np.mean(pulls)) < 4 / 6**0.5 and np.abs(pulls).max() < 4
