import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import AltAz, EarthLocation, SkyCoord, get_sun
from astropy.table import Table, vstack
from astropy.time import Time
from gammapy.data import GTI, PointingMode
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gammapy_nn.dl3 import Run, read_runs, split_runs
from gammapy_nn.dl3.good_time import contains, merged
from gammapy_nn.dl3.sky import to_icrs, to_time
from tests.dl3 import toy
from tests.seeds import generator

WHEN = np.linspace(0, 600, 300)


def fixed_run(time=None, **meta):
    """Events at the centre of a telescope that stands still."""
    events = Table({"time": toy.START + WHEN * u.s if time is None else time})
    events["obs_id"], events["gh_score"], events["reco_energy"] = 7, 1.0, [1000.0] * u.GeV
    for kind in ("reco", "pointing"):
        events[f"{kind}_alt"], events[f"{kind}_az"] = [70.0] * u.deg, [0.0] * u.deg
    events.meta.update({"GEOLON": 16.5, "GEOLAT": -23.272, "ALTITUDE": 1835, "DEADC": 1} | meta)
    return events


@settings(max_examples=8)
@given(st.floats(-180, 180), st.floats(-89, 89), st.floats(0, 7e8))
@example(0.0, 0.0, 22_779_909.0)  # the Sun on the equator
def test_sky_coordinates_are_astropys(lon, lat, start):
    rng, site = generator(), EarthLocation.from_geodetic(lon, lat, 2000)
    alt, az = np.arcsin(rng.random(40)), rng.uniform(0, 2 * np.pi, 40)
    seconds = start + np.sort(rng.uniform(0, 7200, 40))
    exact = SkyCoord(AltAz(az * u.rad, alt * u.rad, obstime=to_time(seconds), location=site)).icrs
    ours = SkyCoord(*to_icrs(alt, az, seconds, site), unit="deg")
    # The Sun bends the light that passes near it, by 0.02 arcsec at 20 deg.
    night = exact.separation(SkyCoord(get_sun(to_time(start)).spherical)) > 20 * u.deg
    assert ours.separation(exact).arcsec[night].max() < 0.1


@pytest.mark.parametrize("scale", ["utc", "tai", "tt"])
def test_times_across_a_leap_second(scale):
    time = getattr(Time("2016-12-31T23:55:00.123456") + WHEN * u.s, scale)
    events = Run(fixed_run(time)).to_event_list()
    assert np.abs((events.time - time).sec).max() < 2e-7


@pytest.mark.parametrize("form", ["unix", "gps", "mjd", "isot", "datetime64", "elapsed"])
def test_times_in_plain_columns(form):
    time, options, meta = toy.START + WHEN * u.s, {}, {}
    time.precision = 7
    if form == "elapsed":
        meta = {"MJDREFI": 51910, "MJDREFF": 7.428703703703703e-4, "TIMESYS": "TT"}
        column = (time - Time("2001-01-01")).sec
    else:
        column = getattr(time, form)
        options = {"time_format": form} if column.dtype.kind == "f" else {}
    (run,) = split_runs(fixed_run(column, **meta), **options)
    assert np.abs((run.to_event_list().time - time).sec).max() < 1e-6


def test_pointing_and_source_are_recovered(runs):
    for number, run in enumerate(runs):
        wobble = toy.TARGET.directional_offset_by(90 * number * u.deg, 0.5 * u.deg)
        assert run.pointing.separation(wobble).arcsec < 1
        # The azimuth runs from 7 through 0 to 353 deg.
        assert abs((run.az.value + 180) % 360 - 180) < 2
        source = run.to_event_list().radec[run.events["is_source"]]
        median = np.median(source.separation(toy.TARGET).deg)
        # The median of n Rayleigh draws scatters by 0.72 / sqrt(n).
        assert median == pytest.approx(1.177 * toy.BLUR, rel=4 * 0.72 / np.sqrt(len(source)))


def test_a_telescope_at_rest_is_in_drift_mode(irfs):
    pointing = Run(fixed_run()).to_observation(irfs).pointing
    assert pointing.mode is PointingMode.DRIFT
    assert pointing.fixed_altaz.alt.deg == pytest.approx(70)


def test_good_time_leaves_out_pauses_and_sorts_events():
    seconds = generator().uniform(0, 1000, 20_000)
    seconds[seconds > 400] += 60
    run = Run(fixed_run(toy.START + seconds * u.s), dead_time="5 ms")
    # Each of the four ends is off by an exponential wait of 0.05 s: their sum has a long tail.
    assert run.ontime.value == pytest.approx(1000, abs=0.7) and len(run.intervals) == 2
    assert run.live_fraction == pytest.approx(0.9, abs=1e-3)
    assert np.all(np.diff(run.seconds) >= 0)


def test_given_good_time_drops_the_events_outside(irfs):
    gti = GTI.create([-1, 400, 450] * u.s, [100, 500, 550] * u.s, toy.START)
    observation = Run(fixed_run(DEADC=0.8), gti=gti).to_observation(irfs)
    assert observation.observation_live_time_duration.to_value("s") == pytest.approx(0.8 * 251)
    assert len(observation.events.table) == np.sum((WHEN <= 100) | (WHEN >= 400) & (WHEN <= 550))


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 10)), min_size=1))
def test_merged_intervals_cover_the_same_times(spans):
    intervals = np.cumsum(spans, axis=1)
    times = np.arange(-1, 42) + 0.5
    expected = ((times > intervals[:, :1]) & (times < intervals[:, 1:])).any(axis=0)
    assert np.array_equal(contains(merged(intervals), times), expected)
    assert np.diff(merged(intervals)).sum() == expected.sum()


def test_unknown_dead_time_is_said(caplog):
    assert Run(fixed_run(DEADC=None)).live_fraction == 1
    assert "Run 7: no dead time is known" in caplog.text


def test_invalid_rows_are_dropped_and_large_ids_kept():
    events = fixed_run()
    events["event_id"] = 2**60 + np.arange(len(events))
    events["reco_alt"][0], events["reco_energy"][1] = np.nan, np.inf
    events["direction_is_valid"] = np.arange(len(events)) != 2
    events["event_type"] = np.where(np.arange(len(events)) == 3, 2, 32)  # a pedestal event
    table = Run(events).to_event_list().table
    assert table["EVENT_ID"].tolist() == events["event_id"][4:].tolist()
    assert_allclose(table["ENERGY"].quantity.to_value("TeV"), 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: e.remove_column("pointing_az"), "Run 1: the pointing is missing"),
        (lambda e: e["pointing_alt"].fill(np.nan), "Run 1: the pointing is missing"),
        (lambda e: e.meta.pop("GEOLON"), "Run 1: the site is missing"),
        (lambda e: e.meta.update(GEOLAT=28.0), "Run 1: its pointing wanders"),
        (lambda e: e.remove_column("time"), "the times are missing"),
        (lambda e: e.replace_column("time", e["time"].mjd), "Set time_format"),
        (lambda e: e.replace_column("time", e["time"][0 * e["obs_id"]]), "have the same time"),
        (lambda e: e.replace_column("time", np.ones((len(e), 2))), "several numbers in each row"),
        (lambda e: e.remove_column("obs_id"), "no column 'obs_id'"),
        (lambda e: e.remove_column("gh_score"), "Run 1: .* no column 'gh_score'"),
        (lambda e: setattr(e["reco_az"], "unit", None), "'reco_az' has no unit"),
        (lambda e: e.remove_rows(slice(None)), "there are no events"),
    ],
)
def test_what_is_missing_is_named(observed, irfs, change, message):
    change(observed)
    with pytest.raises(ValueError, match=message):
        split_runs(observed)[0].to_observation(irfs)


def test_zenith_margin(irfs, caplog):
    events = fixed_run()
    events["pointing_alt"][:] = 64
    assert Run(events).choose_irfs(irfs) is irfs and "gets the IRFs of 20.0 deg" in caplog.text
    events["pointing_alt"][:] = 62
    with pytest.raises(ValueError, match="Run 7 has the zenith angle 28.0 deg.* simulated 20.0"):
        Run(events).choose_irfs(irfs)


def test_a_long_run_gets_a_warning(caplog):
    Run(fixed_run(toy.START + 20 * WHEN * u.s), pointing=toy.TARGET)
    assert "Run 7 spans zenith angles from 20 to 49 deg" in caplog.text


@pytest.mark.parametrize("suffix", ["fits", "ecsv", "parquet"])
def test_a_run_in_two_files(observed, tmp_path, suffix):
    events = observed[observed["obs_id"] == 1][::10]
    events[len(events) // 2 :].write(tmp_path / f"a.{suffix}")
    events[: len(events) // 2].write(tmp_path / f"b.{suffix}")
    (run,) = read_runs(tmp_path / f"?.{suffix}", site=toy.SITE, live_fraction=1)
    assert_allclose(run.seconds, Run(events).seconds, rtol=0, atol=1e-6)
    vstack([events[:50], events[-50:]]).write(tmp_path / f"c.{suffix}")
    with pytest.raises(ValueError, match="files of run 1 repeat events"):
        read_runs(tmp_path / f"?.{suffix}", site=toy.SITE)


def test_runs_share_the_good_time_of_their_table(observed):
    gti = GTI.create(toy.START - 1 * u.h, toy.START + 2 * u.day)
    assert_allclose([run.ontime.value for run in split_runs(observed, gti)], 1200, rtol=0.01)
