"""Rows with no time or no pointing take their live time with them."""

import astropy.units as u
import numpy as np
import pytest
from astropy.table import MaskedColumn
from astropy.time import Time
from gammapy.data import GTI
from hypothesis import given
from hypothesis import strategies as st

from gammapy_nn.dl3 import Run, read_runs, split_runs
from gammapy_nn.dl3.good_time import contains, merged, without
from tests.dl3 import toy
from tests.seeds import generator

N = 2000
RATE = N / 1200
ROW = np.arange(N)
WHOLE = GTI.create(toy.START, toy.START + 1200 * u.s)
#: The toy's events are evenly spread, so each end of the good time is off by at most two of them.
ENDS = 8 / (0.75 * N)
PLACES = {
    "start": ROW < N / 4,
    "middle": (ROW >= N / 2) & (ROW < 3 * N / 4),
    "end": ROW >= 3 * N / 4,
    "scattered": generator(1).random(N) < 0.25,
}


@pytest.fixture(scope="module")
def _events():
    return toy.steady_run(N)


@pytest.fixture
def events(_events):
    return _events.copy()


def rate(run):
    table = run.to_event_list().table
    assert table.meta["ONTIME"] == pytest.approx(np.diff(run.intervals).sum())
    return len(table) / table.meta["LIVETIME"]


def spoil(events, names, rows, value):
    for name in names:
        events[name] = MaskedColumn(events[name])
        events[name][rows] = value


@pytest.mark.parametrize("gti", [None, WHOLE], ids=["no GTI", "GTI"])
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("lost", ["pointing", "time", "time in drift mode"])
def test_the_rate_is_right(events, lost, place, gti, caplog):
    names = ["pointing_alt", "pointing_az", "reco_alt"] if lost == "pointing" else ["time"]
    spoil(events, names, PLACES[place], np.nan)
    (run,) = split_runs(events, gti, drift="drift" in lost, time_format="unix")
    assert rate(run) == pytest.approx(RATE, rel=ENDS)
    assert f"Run 7: {PLACES[place].sum()} of {N} events have no time or no pointing" in caplog.text
    if place != "scattered":
        assert run.ontime.value == pytest.approx(900, rel=ENDS) and run.live_fraction == 1


@pytest.mark.parametrize("value", [np.ma.masked, np.inf, 0, -1, -9999, 1e30, 2**31 - 1])
@pytest.mark.parametrize("names", [["time"], ["pointing_alt", "pointing_az"], ["pointing_az"]])
def test_placeholders(events, names, value):
    lost = PLACES["start"] | PLACES["scattered"]
    spoil(events, names, lost, value)
    run = Run(events, gti=WHOLE, time_format="unix")
    assert len(run.events) == np.sum(~lost) and rate(run) == pytest.approx(RATE, rel=2 * ENDS)
    assert run.pointing.separation(toy.TARGET).deg < 0.01


@pytest.mark.parametrize(
    ("form", "value"),
    [
        *[("gps", 0), ("mjd", 0), ("mjd", -9999), ("jd", 0), ("datetime64", "NaT")],
        *[("isot", ""), ("isot", "nan"), ("isot", "1970-01-01T00:00:00")],
        *[("Time", Time(0, format="mjd")), ("Time", np.ma.masked)],
        *[("since 2001", 0), ("since 2001", -9999), ("since the start", -1)],
    ],
)
@pytest.mark.parametrize("lost", [PLACES["middle"], ROW == 5], ids=["stretch", "one"])
def test_placeholders_in_each_format_of_time(events, form, value, lost):
    time, options = Time(events["time"], format="unix"), {}
    if form.startswith("since"):
        day, fraction = (51910, 0.0) if "2001" in form else (59283, 23 / 24)
        events.meta.update(MJDREFI=day, MJDREFF=fraction, TIMESYS="UTC")
        events["time"] = (time - Time(day, fraction, format="mjd")).sec
    else:
        events["time"] = time if form == "Time" else getattr(time, form)
        options = {"time_format": form} if form in ("gps", "mjd", "jd") else {}
    events["time"][lost] = value
    run = Run(events, **options)
    assert rate(run) == pytest.approx(RATE, rel=ENDS) and np.ptp(run.intervals) < 1205


def test_a_stuck_clock_and_a_coarse_one(events):
    stuck = events.copy()
    stuck["time"][PLACES["middle"]] = stuck["time"][N // 2]
    assert rate(Run(stuck, gti=WHOLE, time_format="unix")) == pytest.approx(RATE, rel=ENDS)
    events["time"] = toy.START.unix + (events["time"] - toy.START.unix) // 20 * 20 + 10
    assert len(Run(events, gti=WHOLE, drift=True, time_format="unix").events) == N


def test_the_ids_place_rows_that_are_out_of_order(events):
    events["time"][PLACES["scattered"]] = np.nan
    events.sort("time")  # puts them last
    assert rate(Run(events, time_format="unix")) == pytest.approx(RATE, rel=ENDS)
    events.remove_column("event_id")
    with pytest.raises(ValueError, match="Run 7: .* the live time is unknown"):
        Run(events[generator().permutation(N)], time_format="unix")


def test_a_file_of_a_run_with_no_times(events, tmp_path):
    events["time"][PLACES["middle"]] = np.nan
    for number in range(4):
        events[number == ROW // 500].write(tmp_path / f"{number}.fits")
    (run,) = read_runs(tmp_path / "*.fits", time_format="unix")
    assert len(run.files) == 4 and rate(run) == pytest.approx(RATE, rel=ENDS)


def test_lost_rows_still_cause_dead_time(events):
    spoil(events, ["pointing_alt"], PLACES["scattered"] | PLACES["end"], np.nan)
    run = Run(events, time_format="unix", dead_time="60 ms")
    assert rate(run) == pytest.approx(RATE / 0.9, rel=2 * ENDS)


@pytest.mark.parametrize("share", [0.25, 0.9])
def test_failed_reconstructions_keep_their_time(events, share, caplog):
    events["reco_alt"][generator(2).random(N) < share] = np.nan
    run = Run(events, gti=WHOLE, time_format="unix")
    assert run.ontime.value * run.live_fraction == pytest.approx(1200) and not caplog.text


def test_calibration_events_need_no_pointing(events):
    events["event_type"] = np.where(ROW % 4 == 1, 2, 32)
    events["pointing_alt"][ROW % 4 == 1] = np.nan
    assert Run(events, time_format="unix").live_fraction == 1


@pytest.mark.parametrize("drift", [False, True])
def test_a_stretch_with_no_directions_is_no_chance_failure(events, drift):
    events.remove_columns(["pointing_alt", "pointing_az"])
    events["reco_alt"][PLACES["middle"]] = np.nan
    run = Run(events, gti=WHOLE, pointing=toy.TARGET, drift=drift, time_format="unix")
    assert rate(run) == pytest.approx(RATE, rel=ENDS)


def test_a_telescope_may_rest_at_the_azimuth_zero(events):
    events["pointing_alt"][:], events["pointing_az"][:] = 70, 0.001 * (ROW % 3 == 0)
    assert len(Run(events, time_format="unix").events) == N


def test_good_time_that_starts_at_a_placeholder(events):
    gti = GTI.create(Time(0, format="unix").tt, (toy.START + 1200 * u.s).tt)
    with pytest.raises(ValueError, match="START or STOP cannot be right"):
        Run(events, gti=gti, time_format="unix")


@given(*[st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10)), min_size=1)] * 2)
def test_cutting_intervals(spans, cuts):
    good, cuts = merged(np.cumsum(spans, axis=1)), np.cumsum(cuts, axis=1)
    times = np.arange(-1, 42) + 0.5
    expected = contains(good, times) & ~contains(merged(cuts), times)
    assert np.array_equal(contains(without(good, cuts), times), expected)


@given(st.lists(st.tuples(st.integers(0, N), st.integers(1, 300), st.booleans()), max_size=4))
def test_any_stretches_keep_the_rate(_events, stretches):
    events = _events.copy()
    for start, length, untimed in stretches:
        events["time" if untimed else "pointing_alt"][start : start + length] = np.nan
    run = Run(events, gti=WHOLE, time_format="unix")
    # Each end of a stretch is off by at most one event.
    assert rate(run) == pytest.approx(RATE, rel=(2 * len(stretches) + 1) / len(run.events))
