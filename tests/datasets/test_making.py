"""What `make_dataset` takes and refuses, and the dataset's files and plots."""

from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from gammapy.datasets import Datasets, MapDataset
from gammapy.makers import MapDatasetMaker, SafeMaskMaker
from gammapy.modeling.models import ConstantSpatialModel, FoVBackgroundModel, PointSpatialModel

from gammapy_nn import NNBackgroundMaker, NNDataset
from tests.seeds import seed
from tests.sky import GEOM, TARGET, blob, wobble_events, wobble_runs


def gain(dataset):
    """In the statistic, from no source to the true one."""
    dataset.models = None
    empty, dataset.models = dataset.stat_sum(), [blob()]
    return empty - dataset.stat_sum()


def test_the_runs_are_not_changed(runs):
    before = [(run.counts.data.copy(), run.background.data.copy()) for run in runs]
    gain(NNBackgroundMaker().make_dataset(runs))
    for run, (counts, template) in zip(runs, before, strict=True):
        assert (run.counts.data == counts).all() and (run.background.data == template).all()
        assert not run.models


@pytest.mark.parametrize(
    "change",
    [
        lambda model: None,
        lambda model: setattr(model, "spatial_model", PointSpatialModel.from_position(TARGET)),
        lambda model: setattr(model, "spatial_model", ConstantSpatialModel()),
        lambda model: setattr(model, "spatial_model", None),
        lambda model: setattr(model, "apply_irf", {"exposure": True, "psf": False, "edisp": False}),
    ],
    ids=["Gaussian", "point", "no bounds", "no shape", "no IRFs"],
)
def test_the_signal_is_gammapys_wherever_the_model_has_been(runs, dataset, change):
    change(model := blob())
    dataset.models = [model]
    for parameter in model.parameters.free_parameters:
        with model.parameters.restore_status():
            parameter.value = parameter.value * 1.2  # far off the map, for a position
            dataset.npred_signal()
    expected = 0
    for run in runs:
        run.models = [model]
        expected = expected + run.npred_signal().data * run.mask_safe.data
    np.testing.assert_allclose(dataset.npred_signal().data, expected, atol=5e-3 * expected.max())


def test_summing_the_runs_of_a_pointing_changes_little(monkeypatch):
    runs = [
        run.copy(name=f"{k}-{run.name}")
        for k in range(2)
        for run in wobble_runs().sample(seed(k))[:3]
    ]
    summed = NNBackgroundMaker().make_dataset(runs)
    monkeypatch.setattr("gammapy_nn.datasets.pointings.IRREGULAR", -1)
    apart = NNBackgroundMaker().make_dataset(runs)
    assert "sums of runs     : 3" in str(summed) and "sums of runs     : 6" in str(apart)
    assert gain(summed) == pytest.approx(gain(apart), rel=0.02)


def test_runs_with_another_ratio_of_signal_to_background_are_not_summed(runs):
    others = [run.copy(name=f"poor {run.name}") for run in wobble_runs().sample(seed(1))]
    for run in others:
        run.exposure = run.exposure * 0.4
    assert "sums of runs     : 8" in str(NNBackgroundMaker().make_dataset(runs + others))


def test_a_fitted_maker_and_its_datasets_give_the_same_likelihood():
    observations, safe = wobble_events(), SafeMaskMaker(["offset-max"], offset_max="2.2 deg")
    runs = [
        safe.run(MapDatasetMaker().run(MapDataset.create(GEOM, binsz_irf=1.6), run), run)
        for run in observations
    ]
    plain = gain(NNBackgroundMaker().make_dataset(runs))
    maker = NNBackgroundMaker().fit(observations)
    done = [maker.run(*pair) for pair in zip(runs, observations, strict=True)]
    assert gain(maker.make_dataset(done, observations)) == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize(
    "change, cause",
    [
        (lambda run: setattr(run, "background", None), "one has a background template"),
        (lambda run: setattr(run, "exposure", None), "one has an exposure"),
        (lambda run: setattr(run, "meta_table", None), "one has a single pointing"),
    ],
)
def test_runs_that_cannot_be_combined_are_named(runs, change, cause):
    change(runs[2])
    with pytest.raises(ValueError, match=f"{runs[2].name}.*{cause}"):
        NNBackgroundMaker().make_dataset(runs)


def test_other_bad_input(runs, dataset):
    runs[1] = runs[1].slice_by_idx({"energy": slice(1, 4)}, name="short")
    with pytest.raises(ValueError, match="short.*energy bins differ"):
        NNBackgroundMaker().make_dataset(runs)
    with pytest.raises(TypeError, match="only SkyModels"):
        dataset.models = [FoVBackgroundModel(dataset_name="runs")]
    with pytest.raises(ValueError, match="positive angle"):
        dataset.significance_map(0.1)


def test_it_survives_gammapys_files(dataset, tmp_path):
    dataset.mask_fit = GEOM.energy_mask(1 * u.TeV)
    before, paths = gain(dataset), (tmp_path / "datasets.yaml", tmp_path / "models.yaml")
    Datasets([dataset]).write(*paths)
    (read,) = Datasets.read(*paths)
    assert isinstance(read, NNDataset) and read.models.names == ["blob"]
    assert gain(read) == pytest.approx(before, abs=1e-3) and read.mask == dataset.mask
    with pytest.raises(OSError, match="exists"):
        dataset.write(tmp_path / "runs.fits")


def test_a_stored_file_still_gives_its_likelihood():
    dataset = NNDataset.read(Path(__file__).parent / "data" / "dataset_v1.fits.gz")
    assert gain(dataset) == pytest.approx(230.14, abs=0.01)


def test_residual_plots_show_the_counts_less_all_that_is_fitted(dataset):
    dataset.models = [blob()]
    image, spectrum = dataset.plot_residuals()
    residual = (dataset.counts.data - dataset.npred().data).sum((1, 2))
    np.testing.assert_allclose(spectrum.lines[0].get_ydata(), residual, atol=0.01)
    assert image.images
