"""The maker where gammapy's own stand, and the faults that their users have met."""

import numpy as np
import pytest
import torch
from astropy import units as u
from astropy.coordinates import SkyCoord
from gammapy.datasets import Datasets, MapDataset, MapDatasetOnOff
from gammapy.estimators import ExcessMapEstimator, LightCurveEstimator, TSMapEstimator
from gammapy.makers import DatasetsMaker, MapDatasetMaker, SafeMaskMaker
from gammapy.maps import Map, WcsGeom
from gammapy.modeling import Fit
from gammapy.modeling.models import FoVBackgroundModel
from hypothesis import given, settings
from hypothesis import strategies as st

from gammapy_nn import NNBackgroundMaker
from gammapy_nn.simulation import mock_datasets
from tests.seeds import generator, seed
from tests.sky import GEOM, TARGET, blob, circle, total, worst_pull

MASK = circle(0.4)
ON = GEOM.region_mask([MASK])


def true_background(observation):
    events, counts = observation.events, Map.from_geom(GEOM)
    counts.fill_events(events.select_row_subset(events.table["MC_ID"] == 0))
    return counts


@pytest.mark.parametrize("use_irf", [True, False])
@pytest.mark.parametrize("mask", [MASK, None], ids=["mask", "no mask"])
def test_background_under_a_source(reduced, runs, use_irf, mask):
    maker = NNBackgroundMaker(mask, use_irf)
    ours = sum(total(maker.run(reduced(i), run).background, ON) for i, run in enumerate(runs))
    truth = sum(total(true_background(run), ON) for run in runs)
    assert abs(ours - truth) < 4.5 * truth**0.5


def test_wide_source_at_the_pointing_is_not_taken_for_acceptance():
    """One run loses all of it in about one draw of twelve, and else less than 5%."""
    mock = mock_datasets(blob(8e-11, sigma=0.4), GEOM, 1, wobble=0 * u.deg)
    ours = [NNBackgroundMaker().run(mock.sample(seed(i))[0]).background for i in range(9)]
    lost = np.median([total(background - mock.truth[0].background, ON) for background in ours])
    assert abs(lost) < 0.07 * total(mock.truth[0].source, ON)


def test_counts_under_the_mask_and_outside_the_fit_do_not_matter(reduced, runs):
    one, two = reduced(), reduced()
    for dataset in (one, two):
        dataset.mask_fit = GEOM.energy_mask(0.6 * u.TeV) & GEOM.region_mask([circle(1.2)])
    two.counts.data[ON.data | ~two.mask.data] += 50
    before = two.counts.copy(), two.mask_fit.copy(), two.mask_safe.copy()
    for dataset in (one, two):
        NNBackgroundMaker(MASK).run(dataset=dataset, observation=runs[0])
    np.testing.assert_allclose(one.background.data, two.background.data, rtol=1e-9)
    assert before == (two.counts, two.mask_fit, two.mask_safe)
    safe = one.mask_safe
    assert total(one.background, safe) == pytest.approx(total(true_background(runs[0]), safe), 0.2)


def test_model_is_neutral_and_a_second_run_changes_nothing(reduced, runs, fitted):
    dataset = reduced()
    dataset.models = [old := FoVBackgroundModel(dataset.name), source := blob()]
    dataset.npred_background()
    first = fitted.run(dataset, runs[0]).background.copy()
    assert dataset.npred_background() == first and dataset.models["blob"] is source
    assert dataset.background_model is not old and len(dataset.models) == 2
    dataset.background_model.spectral_model.norm.value = 3
    for again in (dataset, dataset.copy(name="copy")):
        np.testing.assert_allclose(
            fitted.run(again, runs[0]).npred_background().data, first.data, 1e-5
        )


def test_only_frozen_models_are_known_signal(reduced, runs):
    totals = []
    for frozen in (None, False, True):
        dataset, model = reduced(), blob(3e-11, sigma=0.3)
        dataset.models = None if frozen is None else [model]
        if frozen:
            model.freeze()
        totals.append(total(NNBackgroundMaker([]).run(dataset, runs[0]).background))
    assert totals[0] == totals[1] > 1.03 * totals[2]


def test_holes_in_the_template_make_no_source(reduced, runs):
    dataset = reduced()
    dataset.background.data[:, 25:31, 8:14], dataset.background.data[:, 8:12, 20:26] = 0, np.nan
    dataset.background.data[4] = dataset.counts.data[5] = 0
    dataset = NNBackgroundMaker(MASK).run(dataset, runs[0])
    assert (dataset.background.data[dataset.mask_safe.data] > 0).all()
    assert np.isfinite(dataset.background.data).all()
    significance = ExcessMapEstimator("0.2 deg").run(dataset).sqrt_ts.data[0]
    assert np.nanmax(significance[~GEOM.region_mask([circle(0.7)]).data[0]]) < 5


@pytest.mark.parametrize("n_counts", [None, 0, 1], ids=["excluded", "no count", "one count"])
def test_failed_run_is_flagged_and_the_others_go_on(reduced, runs, caplog, n_counts, tmp_path):
    bad = reduced()
    if n_counts is not None:
        bad.counts.data[:] = 0
        bad.counts.data[0, 25, 5] = n_counts
    bad = NNBackgroundMaker(circle(5) if n_counts is None else None).run(bad, runs[0])
    assert not bad.mask_safe.data.any() and "run-0 (run 1)" in caplog.text
    good = NNBackgroundMaker(MASK).run(reduced(1), runs[1])
    Datasets([bad, good]).stack_reduce().write(tmp_path / "stack.fits")
    stack = MapDataset.read(tmp_path / "stack.fits")
    status = np.char.strip(np.array(stack.meta_table["NN_STATUS"][0]).astype(str))
    assert status[1] == "ok" and status[0] in caplog.text
    assert total(stack.background) == pytest.approx(total(good.background, good.mask_safe))
    stack.models = [FoVBackgroundModel(stack.name)]
    assert Fit().run([stack]).success


def test_mask_smaller_than_the_field_excludes_only_what_it_covers(reduced, runs):
    small = ~GEOM.to_image().cutout(TARGET, 1.12 * u.deg).region_mask([MASK])
    far = circle(1, SkyCoord(330, 30, unit="deg"))
    one, two, three = (
        NNBackgroundMaker(mask).run(reduced(), runs[0]).background.data
        for mask in (MASK, small, [far, MASK])
    )
    np.testing.assert_allclose([two, three], [one, one], rtol=1e-9)


@pytest.mark.parametrize("stack", [True, False])
def test_datasets_maker_in_workers_after_torch_has_used_threads(runs, fitted, stack):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.ones(500, 500) @ torch.ones(500, 500)
        steps = [MapDatasetMaker(["counts", "background"]), SafeMaskMaker([], offset_max="2 deg")]
        empty = MapDataset.create(GEOM, binsz_irf=1.6)
        empty.exposure = empty.psf = empty.edisp = None
        one, two = (
            DatasetsMaker([*steps, fitted], stack, n).run(empty.copy(), runs[:2]) for n in (1, 2)
        )
    finally:
        torch.set_num_threads(threads)
    for serial, parallel in zip(one, two, strict=True):
        np.testing.assert_allclose(serial.background.data, parallel.background.data, rtol=1e-6)
        assert serial.background.data.any()


def test_output_works_in_gammapys_estimators(reduced, runs, fitted):
    datasets = Datasets([fitted.run(reduced(i), runs[i]) for i in range(2)])
    stack, model = datasets.stack_reduce(), blob()
    expected = total(stack.background, stack.mask_safe)
    assert total(stack.to_image().background) == pytest.approx(expected, rel=1e-5)
    small = stack.cutout(TARGET, 1.2 * u.deg)
    assert np.nanmax(TSMapEstimator(blob(), "0.5 deg").run(small).sqrt_ts.data) > 8
    datasets.models = [model]
    estimator = LightCurveEstimator(energy_edges=[0.3, 30] * u.TeV, source="blob")
    curve = estimator.run(datasets)
    assert worst_pull(curve.norm.data, curve.norm_err.data, 1) < 4


def test_stacked_dataset_needs_no_observation(reduced, runs):
    stack = Datasets([reduced(i) for i in range(4)]).stack_reduce()
    truth = sum(total(true_background(run), ON) for run in runs)
    for use_irf in (True, False):
        ours = NNBackgroundMaker(use_irf=use_irf).run(stack.copy())
        assert abs(total(ours.background, ON) - truth) < 4.5 * truth**0.5


def test_on_off_dataset_loses_its_off_counts(reduced, runs):
    on_off = MapDatasetOnOff.from_map_dataset(reduced(), 1, 0.1, Map.from_geom(GEOM, data=7.0))
    dataset = NNBackgroundMaker(MASK).run(on_off, runs[0])
    assert type(dataset) is MapDataset
    assert dataset.background == NNBackgroundMaker(MASK).run(reduced(), runs[0]).background


@settings(max_examples=10)
@given(st.floats(-2.5, 2), st.integers(1, 4), st.integers(3, 25), st.integers(0, 99))
def test_background_is_positive_and_conserves_counts(level, n_planes, npix, number):
    geom = WcsGeom.create(
        (npix, npix + 2), 0.1, skydir=TARGET, axes=[GEOM.axes[0].slice(slice(n_planes))]
    )
    counts = generator(number).poisson(10**level, geom.data_shape) + 0.0
    counts[0, 0, 0] += 1
    dataset = NNBackgroundMaker([]).run(MapDataset(counts=Map.from_geom(geom, data=counts)))
    if counts.sum() < 10:
        assert not dataset.mask_safe.data.any()
    else:
        assert (dataset.background.data > 0).all()
        assert total(dataset.background) == pytest.approx(counts.sum(), rel=0.05)


def test_misuse_says_what_to_do(runs):
    with pytest.raises(ValueError, match="Run MapDatasetMaker"):
        NNBackgroundMaker().run(MapDataset.create(GEOM, binsz_irf=1.6), runs[0])
    with pytest.raises(TypeError, match="not Datasets"):
        NNBackgroundMaker().run(Datasets())
    with pytest.raises(TypeError, match="use_irf"):
        NNBackgroundMaker(use_irf="no")


def test_str(fitted):
    assert "use_irf" in str(fitted) and "exclusion_mask" in str(NNBackgroundMaker(MASK))
    assert fitted.tag == "NNBackgroundMaker"
