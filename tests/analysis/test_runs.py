import os
import shutil

import pytest
import torch
from astropy.io import fits

from gammapy_nn.analysis import NNAnalysis, report_background
from gammapy_nn.utils.threads import torch_threads
from tests.analysis.mock_store import assert_same, settings, source
from tests.analysis.test_core import reduced
from tests.ray_jobs import run_confined

COUNTS_ONLY = {"map_selection": ["counts", "background"]}


def quick(store, cache, **general):
    general["cache_dir"] = str(cache)
    return settings(store, method="fov_background", general=general, datasets=COUNTS_ONLY)


def resumed(config):
    return list(reduced(config).runs["resumed"])


def test_workers_give_the_serial_result_after_torch_ran_in_the_parent(store, learnt):
    with torch_threads(2):
        (torch.ones(400, 400) @ torch.ones(400, 400)).exp().sum()
        parallel = reduced(settings(store, general={"n_jobs": 2}))
    assert_same(parallel.datasets, learnt.datasets, rtol=1e-12)
    assert list(parallel.runs["name"]) == ["1", "2", "3"]


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_failure_names_its_run_and_cause_and_loses_no_finished_run(own_store, tmp_path, n_jobs):
    path, config = own_store / "run2.fits", quick(own_store, tmp_path / "cache", n_jobs=n_jobs)
    whole = path.read_bytes()
    with fits.open(path, mode="update") as hdus:
        hdus["EVENTS"].columns.change_name("ENERGY", "ENERGIE")
    with pytest.raises(RuntimeError, match="Run 2 failed: .*ENERGY"):
        reduced(config)
    path.write_bytes(whole)
    assert resumed(config)[:2] == [True, False]


@pytest.mark.parametrize("size", [0, 20_000])
@pytest.mark.parametrize("method", ["nn", "fov_background"])
def test_a_truncated_run_is_named(own_store, method, size):
    path = own_store / "run1.fits"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises((ValueError, RuntimeError), match="Run 1.*run1.fits"):
        reduced(settings(own_store, method=method))


def test_runs_are_redone_when_their_inputs_or_settings_change(own_store, tmp_path):
    config = quick(own_store, tmp_path / "cache")
    assert resumed(config) == [False] * 3
    config["datasets"]["stack"], config["fit"] = False, {"fit_range": {"min": "2 TeV"}}
    assert resumed(config) == [True] * 3

    path, before = own_store / "run2.fits", (own_store / "run2.fits").stat()
    with fits.open(path, mode="update") as hdus:
        hdus["EVENTS"].data["ENERGY"] *= 1.1
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    kept = tmp_path / "cache/run-3.fits"
    kept.write_bytes(kept.read_bytes()[:-3000])
    assert resumed(config) == [True, False, False]

    config["observations"]["obs_ids"] = [1]
    config["datasets"]["background"]["exclusion"] = str(mask := tmp_path / "mask.reg")
    for radius in (0.3, 0.4):
        mask.write_text(f"icrs\ncircle(83.6, -22, {radius})")
        assert resumed(config) == [False]
    config["datasets"]["safe_mask"]["parameters"]["offset_max"] = "1.5 deg"
    assert resumed(config) + resumed(config) == [False, True]

    analysis = NNAnalysis(config)
    analysis.get_observations()
    analysis.observations[0].bkg = analysis.observations[0].bkg
    analysis.get_datasets()
    assert not analysis.runs["resumed"][0]


def test_a_run_that_lost_a_response_in_memory_is_redone(store, tmp_path):
    config = settings(store, "1d", None, general={"cache_dir": tmp_path})
    analysis = reduced(config)
    analysis.observations[0].bkg = None
    analysis.get_datasets()
    assert list(analysis.runs["resumed"]) == [False, True, True]


@pytest.mark.parametrize("method", ["fov_background", "nn"])
def test_a_run_is_opened_once_and_not_held(store, monkeypatch, method):
    analysis = NNAnalysis(settings(store, method=method, observations={"obs_ids": [1]}))
    analysis.get_observations()
    assert analysis.observations[0].gti  # which gammapy keeps
    opened, open_file = [], fits.open
    monkeypatch.setattr(fits, "open", lambda f, **k: opened.append(str(f)) or open_file(f, **k))
    analysis.get_datasets()
    assert opened == [str(store / "run1.fits")]
    assert analysis.observations[0].aeff is not analysis.observations[0].aeff


def test_runs_beyond_the_memory_limit_are_read_again(store, learnt, monkeypatch):
    monkeypatch.setattr("gammapy_nn.analysis.runs.MAX_HELD", 1)
    assert_same(reduced(settings(store)).datasets, learnt.datasets, rtol=1e-12)


def test_what_is_learnt_is_kept_and_ties_each_run_to_all_others(store, learnt, tmp_path):
    cache = shutil.copytree(learnt.config.general.cache_dir, tmp_path / "cache")
    (cache / "run-2.fits").unlink()
    config, lines = settings(store, general={"cache_dir": cache}), []
    analysis = NNAnalysis(config, lines.append)
    analysis.get_observations()
    analysis.get_datasets()
    assert "acceptance is kept" in lines[0]
    assert list(analysis.runs["resumed"]) == [True, False, True]
    assert_same(analysis.datasets, learnt.datasets, rtol=1e-12)
    config["observations"]["obs_ids"] = [1]
    assert resumed(config) == [False]
    assert len(list(cache.glob("maker-*"))) == 1


def test_unusable_runs_are_listed_with_their_cause(store, tmp_path):
    config = quick(store, tmp_path)
    wcs = config["datasets"]["geom"]["wcs"]
    wcs["skydir"]["lat"], wcs["width"]["height"] = "-19.3 deg", "1 deg"
    config["datasets"]["geom"]["selection"]["offset_max"] = "2 deg"
    for _ in range(2):
        runs = reduced(config).runs
        assert list(runs["used"]) == [True, False, False]
        assert "outside the FOV" in runs["notes"][2]
    wcs["skydir"]["lat"] = "0 deg"
    with pytest.raises(ValueError, match="None of the 3 runs can be used.*outside the FOV"):
        reduced(config)


RAY_JOB = """
import socket, sys
assert [name for _, name in socket.if_nameindex()] == ["lo"]
import pytest, ray
from astropy.io import fits
from gammapy.datasets import Datasets
from tests.analysis.mock_store import assert_same, settings, source
from tests.analysis.test_core import reduced

store, serial = sys.argv[1:]
ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=10**8)
config = settings(store, general={"n_jobs": 2, "parallel_backend": "ray"})
analysis = reduced(config)
assert_same(analysis.datasets, Datasets.read(serial))
assert "ray.util.multiprocessing" in sys.modules
analysis.set_models(source())
analysis.run_fit()
assert analysis.fit_result.success
with fits.open(store + "/run2.fits", mode="update") as hdus:
    hdus["EVENTS"].columns.change_name("ENERGY", "ENERGIE")
config["datasets"]["background"]["method"] = "fov_background"
with pytest.raises(RuntimeError, match="Run 2 failed: .*ENERGY"):
    reduced(config)
ray.shutdown()
"""


def test_ray_gives_the_serial_result_and_its_errors(own_store, learnt, tmp_path):
    learnt.datasets.write(tmp_path / "serial.yaml")
    run_confined(RAY_JOB, own_store, tmp_path / "serial.yaml")


@pytest.mark.parametrize("method", ["nn", "fov_background", None])
def test_our_stack_has_no_dispersion_below_the_threshold(own_store, method):
    """On this energy axis, gammapy's own stack forgets the first run's threshold."""
    with fits.open(own_store / "run1.fits", mode="update") as hdus:
        hdus["EFFECTIVE AREA"].header.update(LO_THRES=1.2, HI_THRES=100.0)
    axes = {"energy": {"min": "0.7 TeV", "max": "20 TeV", "nbins": 4}}
    geom = {"axes": axes, "wcs": {"binsize_irf": "0.2 deg"}}
    changes = {"geom": geom}
    totals = []
    for stack in (True, False):
        datasets = reduced(settings(own_store, "3d", method, stack, datasets=changes)).datasets
        datasets.models = source()
        totals.append(sum((d.npred_signal().data * d.mask.data).sum((1, 2)) for d in datasets))
    assert not datasets[0].mask_safe.data[0].any()
    assert totals[0] == pytest.approx(totals[1], rel=0.05)


def test_the_report_reuses_the_templates_that_it_would_project(store, monkeypatch):
    sums, figure = [], report_background._ratio_figure
    monkeypatch.setattr(report_background, "_ratio_figure", lambda *m: sums.append(m) or figure(*m))
    # A worker's templates stay behind.
    report_background.maker_section(reduced(settings(store, general={"n_jobs": 2})))
    monkeypatch.delattr(report_background, "project_template")
    report_background.maker_section(reduced(settings(store)))
    for projected, reused in zip(*sums, strict=True):
        assert projected.data.any() and reused.data == pytest.approx(projected.data, rel=1e-5)
