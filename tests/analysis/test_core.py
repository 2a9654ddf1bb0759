from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from gammapy.analysis import Analysis
from gammapy.maps import WcsGeom
from regions import CircleSkyRegion

from gammapy_nn.analysis import NNAnalysis, NNAnalysisConfig
from tests.analysis.mock_store import AMPLITUDE, INDEX, TARGET, assert_same, settings, source
from tests.sky import worst_pull

LIGHT_CURVE = {
    "time_intervals": {
        "start": [f"2020-01-01T{time}" for time in ("19:59", "20:21", "20:43")],
        "stop": [f"2020-01-01T{time}" for time in ("20:21", "20:43", "21:05")],
    },
    "energy_edges": {"min": "1 TeV", "max": "10 TeV", "nbins": 1},
    "parameters": {"selection_optional": []},
}


def reduced(config, cls=NNAnalysis):
    analysis = cls(config)
    analysis.get_observations()
    analysis.get_datasets()
    return analysis


def acceptance(learnt):
    path = learnt.config.general.cache_dir / "acceptance.fits"
    return {"background": {"parameters": {"acceptance_file": str(path)}}}


@pytest.mark.parametrize(
    "kind, method, stack, parameters",
    [
        ("3d", "fov_background", True, {"method": "scale"}),
        ("3d", "fov_background", False, {}),
        ("3d", "ring", True, {"r_in": "0.5 deg", "width": "0.3 deg"}),
        ("1d", "reflected", True, {}),
        ("1d", None, False, {}),
    ],
)
def test_stock_settings_give_the_stock_result(store, tmp_path, kind, method, stack, parameters):
    geom = WcsGeom.create(skydir=TARGET, width=4, binsz=0.1)
    geom.region_mask([CircleSkyRegion(TARGET, 0.3 * u.deg)], False).write(tmp_path / "mask.fits")
    background = {"exclusion": str(tmp_path / "mask.fits"), "parameters": parameters}
    changes = {"datasets": {"background": background}, "observations": {"obs_ids": [3, 1]}}
    config = settings(store, kind, method, stack, **changes)
    stock = reduced(config, Analysis).datasets
    config["general"]["cache_dir"] = str(tmp_path)
    for resumed in (False, True):
        ours = reduced(config)
        assert list(ours.runs["resumed"]) == [resumed] * 2
        assert_same(ours.datasets, stock)
    assert ours.datasets.names == (["stacked"] if stack else ["3", "1"])


@pytest.mark.parametrize("stack", [True, False])
@pytest.mark.parametrize("kind", ["3d", "1d"])
def test_every_step_recovers_the_source(store, learnt, tmp_path, kind, stack):
    config = settings(store, kind, stack=stack, light_curve=LIGHT_CURVE)
    if kind == "3d":
        config["general"]["cache_dir"] = learnt.config.general.cache_dir
    else:
        config["general"]["cache_dir"] = tmp_path
        config["datasets"]["background"] |= acceptance(learnt)["background"]
        config["datasets"]["on_region"]["radius"] = "0.3 deg"  # the simulator's pixels blur a point
    analysis = reduced(config)
    assert list(analysis.runs["NN_STATUS"]) == ["ok"] * 3
    if kind == "3d":
        analysis.get_excess_map()
        assert analysis.excess_map.sqrt_ts.get_by_coord((TARGET, 3 * u.TeV)) > 15
    analysis.set_models(source(2.2, 2e-11))
    analysis.run_fit()
    spectrum = analysis.models["source"].spectral_model
    assert abs(spectrum.index.value - INDEX) < 4 * spectrum.index.error < 0.65
    assert (
        abs(spectrum.amplitude.value - AMPLITUDE) < 4 * spectrum.amplitude.error < 0.6 * AMPLITUDE
    )
    analysis.get_flux_points()
    analysis.get_light_curve()
    assert analysis.light_curve.norm.data.size == 3
    for points in (analysis.flux_points.data, analysis.light_curve):
        assert worst_pull(points.norm.data, points.norm_err.data, 1) < 4.5
    assert len(analysis.datasets) == (1 if stack else 3)
    if kind == "3d":
        analysis.get_excess_map()
        residual = analysis.excess_map.sqrt_ts.data
        # The highest of these pixels is 4.1 +- 0.45, and the source alone would give over 15.
        assert np.nanmax(abs(residual)) < 6 and abs(np.nanmean(residual)) < 0.2


def test_the_background_is_learnt_and_is_not_the_template(store, learnt):
    """The simulated runs' true background differs from their response by design."""
    assert learnt.background_maker.is_fitted
    dataset = learnt.datasets[0]
    true = 0
    for observation in learnt.observations:
        events = observation.events
        offset = events.radec.separation(observation.pointing.fixed_icrs)
        background = events.table["MC_ID"] == 0
        counts = dataset.counts.copy(data=0.0)
        counts.fill_events(events.select_row_subset(background & (offset < 1.8 * u.deg)))
        true += counts.data.sum()
    assert abs(dataset.background.data.sum() / true - 1) < 0.075  # it scatters by 0.018


def test_one_run_alone_and_without_a_template(store, learnt):
    analysis = NNAnalysis(
        settings(store, datasets={"background": {"parameters": {"learn": False}}})
    )
    analysis.observations = [learnt.observations[0].copy(in_memory=True, bkg=None)]
    analysis.get_datasets()
    assert not analysis.background_maker.is_fitted
    assert abs(analysis.runs["background"][0] / learnt.runs["background"][0] - 1) < 0.065
    analysis.config.datasets.background = {"method": "fov_background"}
    with pytest.raises(ValueError, match="map_selection has background, but run 1 has no bkg"):
        analysis.get_datasets()


def test_spectra_are_fitted_in_the_safe_energies_alone(store, learnt):
    """Stock 1D applies the safe mask after the background; "bkg-peak" needs it that way."""
    changes = acceptance(learnt) | {
        "safe_mask": {"methods": ["aeff-default", "bkg-peak"]},
        "geom": {"axes": {"energy": {"min": "0.01 TeV", "nbins": 12}}},
    }
    analysis = reduced(settings(store, "1d", datasets=changes, observations={"obs_ids": [1]}))
    run = analysis.runs[0]
    assert 0.2 < run["threshold"] < 0.6
    energy = analysis.observations[0].events.energy
    assert run["NN_COUNTS"] < (energy > 0.2 * u.TeV).sum()


def test_time_slices_of_one_run_stay_apart(store):
    times = {
        "start": ["2020-01-01T20:00:00", "2020-01-01T20:10:00"],
        "stop": ["2020-01-01T20:10:00", "2020-01-01T20:20:00"],
    }
    whole = settings(store, "3d", "fov_background", False, observations={"obs_ids": [1]})
    counts = reduced(whole).runs["counts"][0]
    whole["observations"]["obs_time"] = times
    analysis = reduced(whole)
    assert analysis.datasets.names == ["1-1", "1-2"]
    assert analysis.runs["counts"].sum() == counts
    times["stop"][0] = "2020-01-01T20:12:00"
    with pytest.raises(ValueError, match="Run 1 is given twice"):
        reduced(whole)


def test_separation(store, learnt):
    config = settings(store, separation={"parameters": {"n_members": 2}})
    analysis = NNAnalysis(config)
    with pytest.raises(RuntimeError, match="get_datasets"):
        analysis.get_separation()
    analysis.datasets = learnt.datasets
    result = analysis.get_separation()
    assert result is analysis.separation and len(result.members) == 2
    true = sum(
        ((e.table["MC_ID"] > 0) & (e.energy > 1 * u.TeV) & (e.energy < 10 * u.TeV)).sum()
        for e in (observation.events for observation in learnt.observations)
    )
    assert abs(result.source_counts - true) < 4 * result.source_counts_err < 0.4 * true
    assert list(result.runs["name"]) == ["stacked"]  # it has no observations to go back to
    analysis.config.datasets.type = "1d"
    with pytest.raises(ValueError, match="separation: it works on maps"):
        analysis.get_separation()


def test_separation_in_time_bins_with_an_anchor(store, learnt):
    anchor = {"frame": "icrs", "lon": "83.6 deg", "lat": "-22 deg", "radius": "0.2 deg"}
    edges = {"min": "1 TeV", "max": "10 TeV", "nbins": 2}
    parameters = {"n_members": 2, "flux": True, "energy_edges": edges}
    parameters |= {"light_curve": True, "time_bin": "8 min"}
    config = settings(store, separation={"anchors": [anchor], "parameters": parameters})
    config["general"]["cache_dir"] = learnt.config.general.cache_dir
    analysis = reduced(config)
    result = analysis.get_separation()
    table = result.light_curve.table
    np.testing.assert_allclose(table["duration"], [480, 480, 240] * 3, atol=1e-3)
    assert table["counts"].sum() == analysis.runs["counts"].sum()
    assert result.light_curve.p_value > 1e-4 and result.flux_points.energy_axis.nbin == 2
    true = source()[0].spectral_model.integral(*result.flux.energy_range)
    assert abs(result.flux.integral - true) < 4 * result.flux.integral_err < 0.45 * true
    analysis.config.separation.parameters["time_bin"] = "1 ms"
    with pytest.raises(ValueError, match="above the limit"):
        analysis.get_separation()


def test_a_region_without_a_radius_needs_rad_max(store):
    with pytest.raises(ValueError, match="on_region needs a radius"):
        reduced(settings(store, "1d", datasets={"on_region": {"radius": None}}))


def test_a_radius_is_refused_on_runs_with_rad_max(gammapy_data):
    config = NNAnalysisConfig.read(Path(__file__).parents[2] / "examples/magic.yaml")
    config.datasets.on_region.radius = "0.1 deg"
    with pytest.raises(ValueError, match="datasets.on_region: .*RAD_MAX"):
        reduced(config)


def test_magic_agrees_with_the_wobble_background(gammapy_data):
    config = NNAnalysisConfig.read(Path(__file__).parents[2] / "examples/magic.yaml")
    config.observations.obs_ids = [5029747]
    ours = reduced(config).runs[0]
    config.datasets.background.method = "reflected"
    stock = reduced(config).runs[0]
    assert ours["counts"] == stock["counts"]
    assert abs(ours["background"] - stock["background"]) < 3 * np.sqrt(stock["background"] / 3)
