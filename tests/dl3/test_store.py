import subprocess
import sys

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from gammapy.data import DataStore
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.dl3 import Cuts, MonteCarlo, Run, make_irfs, split_runs, write_data_store
from gammapy_nn.dl3.sky import to_time
from tests.dl3 import toy
from tests.dl3.toy import run_command as dl3


@pytest.fixture(scope="module")
def store(runs, irfs, tmp_path_factory):
    return write_data_store(tmp_path_factory.mktemp("dl3"), runs, irfs)


def test_files_and_memory_agree(store, runs, irfs):
    for stored, run in zip(store.get_observations(), runs, strict=True):
        held, passed = run.to_observation(irfs), irfs.cuts.passes(run.events)
        assert np.abs((stored.events.time - to_time(run.seconds[passed])).sec).max() < 1e-6
        for name in ("EVENT_ID", "RA", "DEC", "ENERGY"):
            assert_array_equal(stored.events.table[name], held.events.table[name])
        for name in ("aeff", "edisp", "psf", "bkg"):
            assert getattr(stored, name) == getattr(held, name)
        for observation in (stored, held):
            assert u.isclose(observation.observation_live_time_duration, toy.DURATION, 0.01)
            assert u.isclose(observation.observatory_earth_location.lat, toy.SITE.lat)
            assert observation.pointing.fixed_icrs.separation(run.pointing).arcsec < 1e-3


def test_gadf_headers_and_stored_cuts(store, cuts):
    events = store.obs(1).events
    assert set(events.table.meta) >= {
        *("HDUDOC", "OBS_ID", "TSTART", "TSTOP", "ONTIME", "LIVETIME", "DEADC", "OBS_MODE"),
        *("RA_PNT", "DEC_PNT", "ALT_PNT", "AZ_PNT", "EQUINOX", "RADECSYS", "ORIGIN", "TELESCOP"),
        *("INSTRUME", "CREATOR", "MJDREFI", "MJDREFF", "TIMEUNIT", "TIMESYS", "TIMEREF"),
        *("GEOLON", "GEOLAT", "ALTITUDE"),
    }
    assert events.table.meta["DATE-OBS"] in ("2021-03-10", "2021-03-11")
    with fits.open(store.hdu_table.base_dir / "run_000001.fits", checksum=True) as hdus:
        hdus.verify("exception")
        assert {hdu.header["HDUVERS"] for hdu in hdus[1:-1]} == {"0.3"}
        assert_array_equal(Cuts.from_hdu(hdus["CUTS"]).gh_cut, cuts.gh_cut)
    assert_allclose(store.obs_table["ZEN_PNT"], 20.3, atol=0.6)


def test_gammapy_alone_reads_a_moved_store(runs, irfs, tmp_path):
    write_data_store(tmp_path / "old", runs, irfs)
    (tmp_path / "old").rename(tmp_path / "new")
    code = (
        "import sys; sys.modules.update(gammapy_nn=None, pyirf=None, ctapipe=None)\n"
        "from gammapy.data import DataStore\n"
        "run, _ = DataStore.from_dir('new').get_observations()\n"
        "assert run.aeff and run.edisp and run.psf and run.bkg and len(run.events.table)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_each_run_gets_its_own_zenith_bin(runs, irfs, cuts, tmp_path):
    (low,) = make_irfs(toy.monte_carlo(5000, zenith=47), cuts)
    late = toy.observe(1, hadron_scale=0.001, delay=3 * u.h)
    store = write_data_store(tmp_path, [runs[0], Run(late, obs_id=9)], [low, irfs])
    assert_allclose(store.obs_table["IRF_ZEN_LO"], [20, 47])
    assert store.obs(9, "point-like").aeff == low.to_gammapy()["aeff"]
    with pytest.raises(ValueError, match="Run 9 has the zenith angle 4"):
        write_data_store(tmp_path / "none", [runs[0], Run(late, obs_id=9)], irfs)
    assert not (tmp_path / "none").exists()


def test_nothing_is_overwritten_unasked(runs, irfs, point_irfs, tmp_path):
    (tmp_path / "run_000002.fits").write_text("mine")
    with pytest.raises(FileExistsError, match="run_000002.fits"):
        write_data_store(tmp_path, runs, irfs)
    assert [path.name for path in tmp_path.iterdir()] == ["run_000002.fits"]
    store = write_data_store(tmp_path, runs, point_irfs, overwrite=True)
    assert store.obs(2, "point-like").rad_max == point_irfs.to_gammapy()["rad_max"]
    with pytest.raises(ValueError, match="Run 1 is given twice"):
        write_data_store(tmp_path, [runs[0], runs[0]], irfs, overwrite=True)


def test_a_run_with_no_event_left_keeps_its_time(observed, irfs, tmp_path, caplog):
    observed["gh_score"][observed["obs_id"] == 2] = 0
    empty = write_data_store(tmp_path, split_runs(observed), irfs).obs(2)
    assert len(empty.events.table) == 0 and empty.gti.time_sum > 1000 * u.s
    assert "Run 2: no event passes" in caplog.text


def test_command(observed, tmp_path):
    toy.write(tmp_path / "gammas.fits", 10_000)
    toy.write(tmp_path / "protons.fits", 10_000, obs_id=2, hadrons=True)
    observed.rename_column("gh_score", "gammaness")
    observed.write(tmp_path / "runs.fits")
    events = {"files": "runs.fits", "columns": {"gh_score": "gammaness"}}
    cuts = {"method": "sensitivity", "bins_per_decade": 2}
    result = dl3(tmp_path, gammas="gammas.fits", hadrons="protons.fits", cuts=cuts)
    assert "zenith_20.000.fits: IRFs(full-enclosure" in result.output
    assert "exists" in dl3(tmp_path, gammas="gammas.fits").output

    config = {"events": events, "irf_files": "out/irfs/*.fits", "runs": {"live_fraction": 0.9}}
    assert "Run 2: " in dl3(tmp_path, **config).output
    first, _ = DataStore.from_dir(tmp_path / "out").get_observations()
    assert first.observation_dead_time_fraction == pytest.approx(0.1)
    assert "exists" in dl3(tmp_path, **config).output
    assert dl3(tmp_path, "--overwrite", **config).exit_code == 0


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "give simulated 'gammas'"),
        ({"gamas": "gammas.fits"}, "did you mean 'gammas'"),
        ({"gammas": "none.fits"}, "No such file"),
        ({"gammas": "plain.fits"}, "plain.fits: The thrown-shower information is missing"),
        ({"gammas": "gammas.fits", "training": "plain.fits"}, "took part in training"),
        ({"gammas": "gammas.fits", "events": "gammas.fits"}, "gammas.fits: the times are missing"),
        ({"gammas": "gammas.fits", "output": "plain.fits"}, "is a file"),
        ({"mode": "scan"}, "'pointing' or 'drift'"),
    ],
)
def test_command_names_the_cause(tmp_path, config, message):
    MonteCarlo.read(toy.write(tmp_path / "gammas.fits", 1000)).events.write(tmp_path / "plain.fits")
    result = dl3(tmp_path, **config)
    assert result.exit_code == 1 and message in result.output
    assert not (tmp_path / "out").exists()
