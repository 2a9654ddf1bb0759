"""No event counts twice."""

import numpy as np
import pytest
from astropy.table import vstack
from gammapy.maps import MapAxis, WcsGeom
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gammapy_nn.dl3 import (
    MonteCarlo,
    Run,
    drift_dataset,
    drift_observations,
    make_irfs,
    read_runs,
    split_runs,
    write_data_store,
)
from gammapy_nn.reco.classifier import Binning
from gammapy_nn.reco.io import RunInfo
from tests.dl3 import toy
from tests.seeds import generator

UNIX = {"time_format": "unix"}


@pytest.fixture(scope="module")
def _events():
    return toy.steady_run(600)


@pytest.fixture
def events(_events):
    return _events.copy()


def per_telescope(events, most=3):
    """One to ``most`` rows for each event, as magic-cta-pipe writes them."""
    counts = 1 + np.arange(len(events)) % most
    rows = events[np.repeat(np.arange(len(events)), counts)]
    rows["tel_id"] = np.concatenate([np.arange(count) + 1 for count in counts])
    return rows


def read(folder, *tables, **options):
    for number, table in enumerate(tables):
        table.write(folder / f"{number}.fits", overwrite=True)
    return read_runs(folder / "*.fits", **UNIX, **options)


@given(st.integers(2, 4), st.booleans(), st.booleans())
def test_rows_of_telescopes_are_one_event(_events, most, labelled, shuffled):
    rows = per_telescope(_events, most)
    rows["time"] += 1e-5 * (rows["tel_id"] - 1)
    if not labelled:
        rows.remove_column("tel_id")
    if shuffled:
        rows = rows[generator().permutation(len(rows))]
    run = Run(rows, dead_time="0.2 s", **UNIX)
    assert_array_equal(run.events["event_id"], _events["event_id"])
    assert run.live_fraction == pytest.approx(0.9, abs=1e-3)


def test_rows_of_telescopes_in_a_file(events, tmp_path):
    rows = per_telescope(events)
    rows.write(tmp_path / "dl2.h5", path="events/parameters", serialize_meta=True)
    (run,) = read_runs(tmp_path / "dl2.h5", site=toy.SITE, **UNIX)
    assert len(run.events) == len(split_runs(rows, **UNIX)[0].events) == len(events)


@pytest.mark.parametrize(
    ("dropped", "message"),
    [
        ([], "event 1 has several rows.* differ in 'reco_energy'"),
        (["tel_id"], "event 1 has several rows"),
        (["event_id"], "no column 'event_id'"),
        (["tel_id", "event_id"], "several rows have the same time"),
    ],
)
def test_rows_of_telescopes_that_differ(events, dropped, message):
    rows = per_telescope(events)
    rows["reco_energy"] *= rows["tel_id"]
    rows.remove_columns(dropped)
    with pytest.raises(ValueError, match=message):
        Run(rows, **UNIX)


def test_ids_that_start_again_or_are_missing_merge_nothing(events):
    for ids in (np.arange(600) % 50, np.zeros(600, dtype=int), np.full(600, -1)):
        events["event_id"] = ids
        assert len(Run(events, **UNIX).events) == 600


def test_a_table_that_holds_its_run_twice(events):
    assert len(Run(vstack([events, events]), **UNIX).events) == len(events)
    events.remove_column("event_id")
    with pytest.raises(ValueError, match="repeats events"):
        Run(vstack([events, events[:1]]), **UNIX)


def other_models(events):
    events["reco_energy"] *= 1.1


def rounded_times(events):
    events["time"] = events["time"].round(3)


@pytest.mark.parametrize("obs_id", [7, 8])
@pytest.mark.parametrize("change", [lambda events: None, other_models, rounded_times])
@pytest.mark.parametrize("drift", [False, True])
def test_the_same_events_in_another_file(events, tmp_path, obs_id, change, drift):
    copy = events[300:].copy()
    copy["obs_id"], copy["event_id"] = obs_id, copy["event_id"] + 10**6
    change(copy)
    with pytest.raises(ValueError, match="repeat events|given twice") as error:
        read(tmp_path, events, copy, drift=drift)
    assert "0.fits" in str(error.value) and "1.fits" in str(error.value)


def test_files_that_overlap_by_one_event(events, tmp_path):
    with pytest.raises(ValueError, match="files of run 7 repeat events"):
        read(tmp_path, events[:301], events[300:])


def test_interleaved_files_and_simultaneous_runs_are_fine(events, tmp_path):
    runs = read(tmp_path, events[::2], events[1::2], toy.steady_run(600, obs_id=8, number=1))
    assert [len(run.events) for run in runs] == [600, 600]


@pytest.mark.parametrize(
    ("start", "meta", "message"),
    [
        (0, {}, "two runs have that id"),
        (3600, {}, "Two runs have the id 7: .*1.fits starts 0.67 h after"),
        (1200, {"RA_PNT": 11.0}, "Two runs have the id 7: .* different pointings"),
        (1200, {"GEOLAT": 28.0}, "Two runs have the id 7: .* different sites"),
    ],
)
def test_two_runs_with_one_id(events, tmp_path, start, meta, message):
    events.meta.update(RA_PNT=10.0, DEC_PNT=0.0)
    other = toy.steady_run(600, start=start, number=1)
    other.meta = events.meta | meta
    with pytest.raises(ValueError, match=message):
        read(tmp_path, events, other)


def test_the_files_of_a_run_each_bring_their_dead_time(events, tmp_path):
    first, second = events[:300], events[300::2]
    second.meta = events.meta | {"DEADC": 0.5}
    assert read(tmp_path, first, second)[0].live_fraction == pytest.approx(0.75)


def test_runs_in_memory(events, irfs, tmp_path):
    runs = [Run(events, obs_id=number, **UNIX) for number in (1, 2)]
    with pytest.raises(ValueError, match="Run 1 and Run 2 hold the same events"):
        write_data_store(tmp_path / "out", runs, irfs)
    with pytest.raises(ValueError, match="Run 1 is given twice"):
        drift_observations([runs[0], runs[0]])
    (observation,) = drift_observations(runs[:1], Binning())[0]
    axis = MapAxis.from_energy_bounds(1, 10, 1, unit="TeV")
    geom = WcsGeom.create(skydir=toy.TARGET, width=1, binsz=0.1, axes=[axis])
    with pytest.raises(ValueError, match="A run is given twice"):
        drift_dataset([observation, observation], geom)


def test_simulated_rows_of_telescopes():
    events, runs = toy.simulate(2000)
    rows = per_telescope(events)
    assert_array_equal(MonteCarlo(rows, RunInfo(runs)).events["event_id"], events["event_id"])
    rows["gh_score"] /= rows["tel_id"]
    with pytest.raises(ValueError, match="differ in 'gh_score'"):
        MonteCarlo(rows, RunInfo(runs))
    rows.remove_column("tel_id")
    with pytest.raises(ValueError, match="needs the column 'tel_id'"):
        MonteCarlo(rows, RunInfo(runs))


def test_a_simulated_table_with_repeats():
    events, runs = toy.simulate(2000)
    twice = vstack([events, events[:5]])
    twice["event_id"] = np.arange(len(twice))
    with pytest.raises(ValueError, match="5 of the .* repeat an earlier event"):
        MonteCarlo(twice, RunInfo(runs))
    both = vstack([events[:500], toy.simulate(2000, obs_id=2)[0][:500]])
    both["obs_id"] = 1
    with pytest.raises(ValueError, match="Two simulated runs have the id 1"):
        MonteCarlo(both, RunInfo(runs))
    assert len(MonteCarlo(both, toy.THROWN).events) == 1000


@pytest.mark.parametrize("change", [lambda events: events.reverse(), other_models])
def test_simulated_events_in_two_files(tmp_path, change):
    events, runs = toy.simulate(2000)
    toy.write_tables(tmp_path / "a.fits", events, runs)
    events["obs_id"] = runs["obs_id"] = 2
    change(events)
    toy.write_tables(tmp_path / "b.fits", events, runs)
    with pytest.raises(ValueError, match="given twice: .*a.fits and .*b.fits have"):
        MonteCarlo.read(tmp_path / "*.fits")


def test_a_rounded_copy_of_a_simulation(tmp_path):
    events = toy.simulate(2000)[0]
    events.write(tmp_path / "a.fits")
    events.round(6)
    events.write(tmp_path / "b.fits")
    with pytest.raises(ValueError, match="events are given twice"):
        MonteCarlo.read(tmp_path / "*.fits", thrown=toy.THROWN)


def test_a_simulated_run_in_two_files(tmp_path):
    events, runs = toy.simulate(2000)
    toy.write_tables(tmp_path / "a.fits", events[::2], runs)
    toy.write_tables(tmp_path / "b.fits", events[1::2], runs)
    with pytest.raises(ValueError, match="both list the showers of the simulated run 1"):
        MonteCarlo.read(tmp_path / "*.fits")
    other = toy.simulate(2000, obs_id=2)[0]
    other["obs_id"] = 1
    toy.write_tables(tmp_path / "b.fits", other, runs)
    assert MonteCarlo.read(tmp_path / "*.fits").thrown["n_showers"].sum() == 4000


def test_cosmic_rays_given_twice(gammas, protons):
    with pytest.raises(ValueError, match="same simulated events are given twice"):
        make_irfs(gammas, toy.OPEN, [protons, protons])
    more = toy.monte_carlo(2000, obs_id=9, hadrons=True, energies=(1, 100))
    with pytest.raises(ValueError, match="each would get its whole flux"):
        make_irfs(gammas, toy.OPEN, [protons, more])
