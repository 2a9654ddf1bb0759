import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import AltAz, EarthLocation, SkyCoord
from astropy.table import Table
from click.testing import CliRunner
from gammapy.data import DataStore, PointingMode
from gammapy.estimators import ExcessMapEstimator
from gammapy.maps import MapAxis, WcsGeom
from regions import CircleSkyRegion

from gammapy_nn.dl3 import Run, dl3_from_config, drift_dataset, drift_observations, read_runs
from gammapy_nn.reco.classifier import Binning, ScoreCuts
from gammapy_nn.scripts.main import cli
from tests.dl3.toy import START
from tests.seeds import generator

SITE = EarthLocation.from_geodetic(-97.3, 19.0, 4100)
CLASSES = ScoreCuts([0.5, 0.0], {"f_hit": [0.1, 0.5, 1]})
AXIS = MapAxis.from_energy_bounds(1, 1000, 2, unit="TeV")
N_SOURCE = 400
#: The run ends while the source sets, so the exposure changes 15-fold across the map.
SOURCE = SkyCoord(AltAz(290 * u.deg, 62 * u.deg, obstime=START, location=SITE)).icrs


@pytest.fixture(scope="module")
def events():
    rng, n = generator(), 300_000
    table = Table({"time": START + rng.uniform(0, 3600, n) * u.s, "obs_id": np.ones(n, int)})
    table["reco_alt"] = np.rad2deg(np.arcsin(rng.random(n) ** (1 / 8))) * u.deg
    table["reco_az"] = rng.uniform(0, 360, n) * u.deg
    table["reco_energy"] = 10 ** rng.exponential(0.5, n) * u.TeV
    table["gh_score"], table["f_hit"] = rng.random((2, n))
    local = SOURCE.transform_to(AltAz(obstime=table["time"][:N_SOURCE], location=SITE))
    table["reco_alt"][:N_SOURCE], table["reco_az"][:N_SOURCE] = local.alt.deg, local.az.deg
    table["f_hit"][:N_SOURCE] = 0.7
    return table


@pytest.fixture(scope="module")
def classes(events):
    return drift_observations([Run(events, drift=True, site=SITE, live_fraction=1)], CLASSES)


def significance(dataset, radius):
    with np.errstate(invalid="ignore", divide="ignore"):
        return ExcessMapEstimator(radius).run(dataset)


def test_each_class_has_its_own_cut(events, classes):
    f_hit, score = events["f_hit"], events["gh_score"]
    expected = [np.sum((f_hit >= 0.1) & (f_hit < 0.5) & (score >= 0.5)), np.sum(f_hit >= 0.5)]
    assert [len(own[0].events.table) for own in classes.values()] == expected
    assert classes[1][0].pointing.mode is PointingMode.DRIFT


@pytest.mark.parametrize("frame", ["icrs", "galactic"])
def test_significance_map(classes, frame):
    geom = WcsGeom.create(skydir=SOURCE, width=(30, 20), binsz=0.4, axes=[AXIS], frame=frame)
    around = CircleSkyRegion(SOURCE, 2 * u.deg)
    dataset = drift_dataset(classes[1], geom, around)
    maps = significance(dataset, "1 deg")
    at_source = {"skycoord": SOURCE, "energy": 10 * u.TeV}
    noise = maps.npred_background.get_by_coord(at_source).item() ** 0.5
    assert maps.npred_excess.get_by_coord(at_source) == pytest.approx(N_SOURCE, abs=4 * noise)
    empty = maps.sqrt_ts.data[0][~geom.to_image().region_mask([around]).data]
    # Over 25 seeds: a mean of -0.018 +- 0.013, a width of 0.99 +- 0.028, a contrast of 15 +- 1.4.
    assert abs(empty.mean()) < 0.075 and empty.std() == pytest.approx(1, abs=0.12)
    image = dataset.background.data.sum(axis=0)
    assert image.max() > 9 * image.min()


def test_an_empty_map_is_refused(classes):
    geom = WcsGeom.create(skydir=(0, -80), width=4, binsz=0.5, axes=[AXIS])
    with pytest.raises(ValueError, match="Only 0 events lie on the map"):
        drift_dataset(classes[1], geom)


def test_command(events, tmp_path):
    events[:2000].write(tmp_path / "events.fits")
    (tmp_path / "dl3.yaml").write_text(
        "mode: drift\noutput: out\nevents: events.fits\nf_hit: [0.1, 0.5, 1]\ncuts: 0.5\n"
        "runs: {site: {longitude: -97.3 deg, latitude: 19 deg, altitude: 4100 m}}"
    )
    arguments = ["dl3", str(tmp_path / "dl3.yaml")]
    assert "Class 1: " in CliRunner().invoke(cli, arguments).output
    store = DataStore.from_dir(tmp_path / "out" / "class_01")
    (observation,) = store.get_observations(required_irf="all-optional")
    found = observation.events.radec.separation(SOURCE).arcsec < 1
    assert found.sum() == np.sum(events["gh_score"][:N_SOURCE] >= 0.5)
    assert observation.events.table.meta["OBS_MODE"] == "DRIFT"
    assert Table.read(tmp_path / "out" / "classes.ecsv")["cut"].tolist() == [0.5, 0.5]
    assert "exists" in CliRunner().invoke(cli, arguments).output


def test_command_finds_the_cuts(events, tmp_path):
    events[:2000].write(tmp_path / "events.fits")
    events["gh_score", "f_hit"][:5000].write(tmp_path / "gammas.fits")
    events["gh_score", "f_hit"][5000:9000].write(tmp_path / "hadrons.fits")
    (tmp_path / "dl3.yaml").write_text(
        "mode: drift\noutput: out\nevents: events.fits\nf_hit: [0.1, 0.5, 1]\n"
        "cuts: {gammas: gammas.fits, hadrons: hadrons.fits, rule: efficiency, "
        "gamma_efficiency: 0.8}\nruns: {site: {longitude: 0 deg, latitude: 0 deg, altitude: 4 km}}"
    )
    dl3_from_config(tmp_path / "dl3.yaml")
    cuts, error = Table.read(tmp_path / "out/classes.ecsv")["cut"], np.sqrt(0.2 * 0.8 / 1800)
    assert list(cuts) == pytest.approx([0.2] * 2, abs=4 * error)


def test_the_crab_in_hawc_events(gammapy_data):
    path = gammapy_data / "hawc/crab_events_pass4/events/EventList_Crab_fHitbin5GP.fits.gz"
    classes = drift_observations(read_runs(path, drift=True), Binning())
    crab = SkyCoord(83.633, 22.014, unit="deg")
    around, axis = CircleSkyRegion(crab, 1.2 * u.deg), AXIS.squash()
    geom = WcsGeom.create(skydir=crab, width=7, binsz=0.1, axes=[axis])
    image = significance(drift_dataset(classes[0], geom, around), "0.35 deg").sqrt_ts.data[0]
    empty = image[~geom.to_image().region_mask([around]).data]
    assert image[33:37, 33:37].max() > 10
    assert abs(empty.mean()) < 0.1 and empty.std() == pytest.approx(1, abs=0.12)
    with pytest.raises(ValueError, match="cut to a region of the sky"):
        drift_dataset(classes[0], WcsGeom.create(skydir=crab, width=12, binsz=0.2, axes=[axis]))
