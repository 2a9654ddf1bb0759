"""Wide energy bins, and exclusion masks that depend on energy."""

import numpy as np
import pytest
from astropy import units as u
from gammapy.datasets import Datasets, SpectrumDataset
from gammapy.makers import ReflectedRegionsBackgroundMaker, SafeMaskMaker, SpectrumDatasetMaker
from gammapy.maps import MapAxis, RegionGeom, WcsGeom

from gammapy_nn import EnsembleSeparationEstimator, NNBackgroundMaker, QuickMapDatasetMaker
from gammapy_nn.analysis.masks import mask_on
from tests.hess import CRAB, counts_and_template
from tests.sky import AXIS, GEOM, circle, total

REGION = circle(0.3, CRAB.position)
SAFE = SafeMaskMaker(["offset-max"], offset_max="2.2 deg")


def in_spectrum(maker, edges):
    empty = SpectrumDataset.create(
        RegionGeom.create(REGION, axes=[MapAxis.from_energy_edges(edges)])
    )
    fill = SpectrumDatasetMaker(["counts"])
    stack = Datasets([maker.run(fill.run(empty.copy(), run), run) for run in CRAB.runs])
    return total(stack.stack_reduce().background)


def in_map(maker, edges):
    axes = [MapAxis.from_energy_edges(edges)]
    geom = WcsGeom.create(skydir=CRAB.position, width=4, binsz=0.1, axes=axes)
    maps = [maker.run(counts_and_template(geom, run, SAFE), run).background for run in CRAB.runs]
    return sum(total(background, geom.region_mask([REGION])) for background in maps)


@pytest.mark.parametrize("background", [in_spectrum, in_map])
@pytest.mark.parametrize("fitted", [True, False])
def test_background_does_not_depend_on_the_binning(gammapy_data, background, fitted):
    maker = CRAB.fitted if fitted else NNBackgroundMaker(REGION)
    fine = background(maker, np.geomspace(1, 100, 9) * u.TeV)
    for edges in ([1, 100], [1, 1.5, 100]):
        assert background(maker, edges * u.TeV) == pytest.approx(fine, rel=0.04)
    if background is in_spectrum:  # whose own error is 3%
        reflected = background(ReflectedRegionsBackgroundMaker(), [1, 100] * u.TeV)
        assert fine == pytest.approx(reflected, rel=0.06)


@pytest.mark.parametrize("n_bins", [3, 5])
def test_a_learned_acceptance_meets_the_template_that_it_was_learned_on(gammapy_data, n_bins):
    """The counts are the same, so the bound is what remains of the template's own binning."""
    axes = [MapAxis.from_energy_bounds(1, 30, n_bins, unit="TeV")]
    geom, run = WcsGeom.create(skydir=CRAB.position, width=4, binsz=0.1, axes=axes), CRAB.runs[0]
    plain, exact = (counts_and_template(geom, run, SAFE) for _ in range(2))
    exact.background = QuickMapDatasetMaker(background_oversampling=12).make_background(geom, run)
    inner = geom.to_image().separation(run.pointing.fixed_icrs).deg < 1
    ours, right = (CRAB.fitted.run(d, run).background.data[:, inner].sum(1) for d in (plain, exact))
    np.testing.assert_allclose(ours, right, rtol=0.015)
    assert not np.array_equal(ours, right)


def test_a_users_own_template_is_kept_in_wide_bins(runs):
    geom = GEOM.to_image().to_cube([AXIS.squash()])
    dataset = counts_and_template(geom, runs[0], SAFE)
    before = dataset.background.data[0].copy()
    dataset.background.data[0, 5:10, 5:10] *= 0.5
    dataset.background.data *= 1.3
    ours = NNBackgroundMaker(circle(0.4)).run(dataset, runs[0]).background.data[0]
    assert ours[9, 9] / ours[10, 10] == pytest.approx(0.5 * before[9, 9] / before[10, 10], rel=0.03)


def cube_mask(edges, radii):
    """A circle in each plane; with a radius of 9 deg, the whole plane."""
    geom = GEOM.to_image().to_cube([MapAxis.from_energy_edges(edges)])
    mask = geom.region_mask([circle(9)])
    mask.data = np.array([GEOM.to_image().separation(circle(1).center).deg > r for r in radii])
    return mask


def test_planes_beyond_the_datasets_energies_exclude_nothing(reduced, runs):
    masks = cube_mask([0.05, 0.3, 30, 90] * u.TeV, [9, 0.4, 1.5]), circle(0.4)
    one, two = (NNBackgroundMaker(mask).run(reduced(), runs[0]).background for mask in masks)
    np.testing.assert_allclose(one.data, two.data, rtol=1e-9)
    one, two = (EnsembleSeparationEstimator(mask, n_members=1).run(reduced()) for mask in masks)
    np.testing.assert_allclose(one.source.data, two.source.data, rtol=1e-9)
    assert mask_on(masks[0], GEOM) == mask_on(masks[1], GEOM)


def test_each_energy_has_its_own_exclusion(reduced, runs):
    mask = cube_mask(AXIS.edges[[0, 1, 2, 6]], [9, 0.9, 0.4])
    hidden = ~mask_on(mask, GEOM, by_energy=True).data
    assert hidden[0].all() and hidden[1].sum() > 4 * hidden[2].sum() == 4 * hidden[5].sum() > 0

    def background(added):
        dataset = reduced()
        dataset.counts.data += added
        return NNBackgroundMaker(mask).run(dataset, runs[0]).background.data

    plain = background(0)
    np.testing.assert_allclose(background(7 * hidden), plain, rtol=1e-9)
    ring = hidden[1] & ~hidden[2]
    assert background(ring * ~hidden)[2:].sum() > 1.2 * plain[2:].sum()
    # The template carries the level into the excluded plane, with a tilt of 0.05 between runs.
    dataset = reduced()
    counts, safe = dataset.counts.data[0], dataset.mask_safe.data[0] & ~hidden[2]
    assert plain[0][safe].sum() == pytest.approx(counts[safe].sum(), rel=0.3)


def test_fit_and_spectra_follow_a_mask_in_energy(runs):
    masks = cube_mask([0.001, 0.01, 1000] * u.TeV, [9, 0.4]), cube_mask([1, 2] * u.TeV, [0.4])
    empty = SpectrumDataset.create(RegionGeom.create(circle(0.2), axes=[AXIS]))
    dataset = SpectrumDatasetMaker(["counts"]).run(empty, runs[0])
    one, two = (NNBackgroundMaker(m).fit(runs[:2]).run(dataset, runs[0]) for m in masks)
    assert one.mask_safe.data.all()
    np.testing.assert_allclose(one.background.data, two.background.data, rtol=1e-6)


def test_an_excluded_energy_needs_a_template(reduced, runs, caplog):
    mask = cube_mask(AXIS.edges[[0, 1, 6]], [9, 0.4])
    dataset = NNBackgroundMaker(mask, use_irf=False).run(reduced(), runs[0])
    assert not dataset.mask_safe.data.any() and "excluded from 0.3 TeV to 0.646" in caplog.text
