import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import angular_separation
from astropy.table import Table, vstack
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.reco.water import (
    PAPER_FEATURES,
    Calibration,
    attach_hits,
    fhit_binning,
    hit_features,
)
from gammapy_nn.reco.water.hits import Layout
from tests.reco.contract import assert_same
from tests.reco.water import toy
from tests.seeds import generator

PMTS = toy.array()


@pytest.fixture(scope="module")
def calibration():
    return Calibration.from_gammas(toy.with_hits(80), Layout.from_table(PMTS))


def test_calibration_measures_the_cone_and_the_scatter(calibration):
    delays = calibration.front[0] @ np.array([[1, r, r * r, 0.5, 0.5 * r] for r in (0.2, 0.8)]).T
    # The delay scatters by 0.03 ns. The spreads lie 0.003 high, and scatter by 0.002.
    assert np.diff(delays)[0] == pytest.approx(60 * toy.CONE, abs=0.16)
    assert_allclose(calibration.charge_spread[3:7], toy.SCATTER, atol=0.013)


@pytest.mark.parametrize("noise", [0, 25])
def test_direction_and_core_are_found(calibration, noise):
    events = toy.with_hits(40, seed=1, noise=noise)
    found = hit_features(events, PMTS, calibration)
    angles = [
        t[f"{k}_{x}"].quantity
        for t, k in ((events, "true"), (found, "reco"))
        for x in ("az", "alt")
    ]
    # With noise, over seeds: 0.061 ± 0.009 deg, 1.95 ± 0.26 m and 0.62 ± 0.1 m.
    assert np.quantile(angular_separation(*angles), 0.9) < 0.105 * u.deg
    miss = np.hypot(*(found[f"reco_core_{x}"] - events[f"true_core_{x}"] for x in "xy"))
    assert np.quantile(miss, 0.9) < 3.2
    true = np.hypot(events["true_core_x"] - toy.CENTER[0], events["true_core_y"] - toy.CENTER[1])
    assert np.median(np.abs(found["core_distance"] - true)) < 1.1


def test_features_follow_their_definitions(calibration):
    events = toy.with_hits(8, seed=2, muons=2)
    found = hit_features(events, PMTS, calibration)
    assert set(PAPER_FEATURES) - set(found.colnames) == {"log_energy_nn", "log_energy_gp"}
    for event, row in zip(events, found, strict=True):
        pmts, charge = PMTS[(event["hit_pmt_id"] - 5) // 3], event["hit_charge"].astype(float)
        axis = {f"true_{x}": row[f"reco_{x}"] for x in ("alt", "az", "core_x", "core_y")}
        distance = toy.geometry(axis, pmts)[0]
        assert row["f_hit"] == pytest.approx(len(pmts) / len(PMTS))
        assert row["f_tank"] == pytest.approx(len(set(pmts["tank_id"])) / 144)
        assert row["compactness"] == pytest.approx(len(pmts) / charge[distance > 40].max())
        rings = np.histogram(distance, np.arange(0, 101, 10), weights=charge)[0]
        assert_allclose([row[f"annulus_{i}"] for i in range(10)], rings / rings.sum(), atol=1e-9)
        assert row["zenith"] == pytest.approx(90 - row["reco_alt"])


def test_smooth_showers_fit_the_modified_nkg_function_and_muons_spoil_it(calibration):
    events = toy.with_hits(60, seed=3)
    bright = events["true_energy"] > 8
    all_smooth = hit_features(events, PMTS, calibration)
    smooth = all_smooth[bright]
    shift = smooth["ldf_amplitude"] - np.log10(events["true_energy"].data[bright])
    # Over seeds: ± 0.003, ± 0.007, and 0.89 to 0.92 ± 0.02.
    assert abs(np.median(shift)) < 0.015
    assert np.median(smooth["ldf_age"]) == pytest.approx(toy.AGE, abs=0.032)
    assert_allclose([np.median(smooth[x]) for x in ("ldf_chi2", "pincness")], 1, atol=0.2)
    lumpy = hit_features(toy.with_hits(60, seed=3, muons=8), PMTS, calibration)
    for name in ("ldf_chi2", "pincness", "tank_excess_max"):
        assert np.median(lumpy[name][bright]) > np.quantile(smooth[name], 0.9), name
    assert np.median(lumpy["compactness"] / all_smooth["compactness"]) < 0.6  # 0.31 ± 0.06


@given(st.integers(0, 1000))
def test_order_of_hits_and_pmts_and_units_do_not_matter(seed):
    (events, hits), rng = toy.showers(2, seed), generator(seed)
    expected = hit_features(attach_hits(events, hits), PMTS)
    hits, pmts = hits[rng.permutation(len(hits))], PMTS[rng.permutation(len(PMTS))]
    hits["time"], pmts["x"] = (hits["time"].quantity + 1 * u.ms).to(u.us), pmts["x"].to(u.cm)
    assert_same(hit_features(attach_hits(events, hits), pmts), expected, 1e-5)


@given(st.lists(st.tuples(st.integers(0, 287), st.floats(width=32), st.floats()), max_size=30))
def test_any_hits_give_features_or_a_flag(rows):
    hits = Table(
        np.reshape(rows, (-1, 3)), names=["pmt_id", "charge", "time"], units={"time": u.ns}
    )
    hits["pmt_id"], hits["event_id"] = 3 * hits["pmt_id"] + 5, np.zeros(len(hits), int)
    (*numbers, valid) = hit_features(attach_hits(Table({"event_id": [0]}), hits), PMTS)[0]
    assert np.isfinite(numbers).all() if valid else np.isnan(numbers).all()


def test_dead_pmts_leave_the_fraction_hit_alone():
    events, pmts = toy.with_hits(20), PMTS.copy()
    pmts["is_working"] = pmts["tank_id"] % 5 > 0
    # The largest change is 0.011 ± 0.004. Counting dead PMTs would give 0.2.
    assert_allclose(*(hit_features(events, x)["f_hit"] for x in (pmts, PMTS)), atol=0.04)


def test_one_event_id_in_two_runs_stays_two_events():
    (first, hits_1), (second, hits_2) = toy.showers(2, 0), toy.showers(2, 1)
    events, hits = vstack([second, first]), vstack([hits_1, hits_2])
    for table in (events, hits):
        table["event_id"] += 2**60
    lengths = [len(x) for x in attach_hits(events, hits)["hit_time"]]
    assert lengths == [*np.bincount(hits_2["event_id"]), *np.bincount(hits_1["event_id"])]


def test_bad_input():
    events, hits = toy.showers(2)
    with pytest.raises(ValueError, match="twice"):
        attach_hits(vstack([events, events]), hits)
    with pytest.raises(ValueError, match="no hits"):
        hit_features(events, PMTS)
    with pytest.raises(ValueError, match="not in the array"):
        hit_features(attach_hits(events, hits), PMTS[:100])
    with pytest.raises(ValueError, match="its own whole number"):
        hit_features(attach_hits(events, hits), vstack([PMTS, PMTS]))
    hits["time"].unit = None
    with pytest.raises(ValueError, match="'time' has no unit"):
        attach_hits(events, hits)


def test_fhit_bins_with_core_classes_and_energy():
    events = Table({"f_hit": [0.03, 0.03, 1.0, 0.01, 0.5], "reco_energy": [2, 20, 2, 2, 2] * u.TeV})
    events["core_distance"] = [50, 120, 99, 50, 200] * u.m
    assert_array_equal(fhit_binning().index(events), [0, 1, 20, -1, -1])
    crossed = fhit_binning("pass5", None, energy=[1, 10, 100] * u.TeV)
    assert_array_equal(crossed.index(events), [0, 1, 20, -1, 14])
    with pytest.raises(ValueError, match="pass6"):
        fhit_binning("pass6")
