"""The data store against GADF 0.3, and in the hands of gammapy's checkers and makers."""

from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.io import fits
from astropy.time import Time
from gammapy.datasets import MapDataset
from gammapy.makers import MapDatasetMaker, SafeMaskMaker
from gammapy.maps import MapAxis, WcsGeom
from gammapy.utils.fits import earth_location_from_dict
from gammapy.utils.time import time_ref_from_dict

from gammapy_nn.dl3 import IRFs, make_irfs, write_data_store
from tests.dl3 import toy


@pytest.fixture(scope="module")
def store(runs, irfs, tmp_path_factory):
    return write_data_store(tmp_path_factory.mktemp("dl3"), runs, irfs)


def test_dates_are_in_the_scale_of_timesys(store):
    header = fits.getheader(store.hdu_table.base_dir / "run_000001.fits", "EVENTS")
    for source, meta in ((header, header), (store.obs_table[0], store.obs_table.meta)):
        for end, elapsed in (("OBS", "TSTART"), ("END", "TSTOP")):
            text = f"{source[f'DATE-{end}']}T{source[f'TIME-{end}']}"
            since = Time(text, scale=meta["TIMESYS"].lower()) - time_ref_from_dict(meta)
            assert since.sec == pytest.approx(source[elapsed], abs=1e-3)


def test_the_index_has_the_site(store):
    site = earth_location_from_dict(store.obs_table.meta)
    assert u.allclose(u.Quantity(site.geocentric), u.Quantity(toy.SITE.geocentric), atol=1 * u.m)
    assert not [record for record in store.check(["obs_table"]) if record["level"] == "error"]


def test_response_headers(store):
    old = IRFs.read(Path(__file__).parent / "data" / "irfs_v1.fits.gz")
    with fits.open(store.hdu_table.base_dir / "run_000001.fits") as hdus:
        headers = [hdu.header for hdu in (*hdus, *old.to_hdus().values())]
    responses = [header for header in headers if header.get("HDUCLAS1") == "RESPONSE"]
    assert len(responses) == 4 + 3 and old.models == {}
    for header in responses:
        assert header["FOVALIGN"] == "RADEC" and Time(header["DATE"], format="fits").mjd > 51910


def safe_energies(run, irfs, method):
    energy = MapAxis.from_energy_bounds(0.1, 100, 15, unit="TeV")
    true = MapAxis.from_energy_bounds(0.03, 300, 40, unit="TeV", name="energy_true")
    geom = WcsGeom.create(skydir=toy.TARGET, npix=3, binsz=0.1, axes=[energy])
    observation = run.to_observation(irfs)
    dataset = MapDatasetMaker(["counts", "exposure"]).run(
        MapDataset.create(geom, true), observation
    )
    safe = SafeMaskMaker([method]).run(dataset, observation).mask_safe.data[:, 1, 1]
    return energy.center.value[safe]


def test_safe_masks(runs, irfs, caplog):
    # The toy's area passes a tenth of its peak at 0.144 TeV, just below a bin's edge.
    assert 0.19 < safe_energies(runs[0], irfs, "aeff-max").min() < 0.32
    assert "aeff-max" not in caplog.text
    (late,) = make_irfs(toy.monte_carlo(20_000, energies=(1, 30)), toy.OPEN)
    assert "use 'aeff-default'" in caplog.text
    low, high = late.safe_energy_range.value
    safe = safe_energies(runs[0], late, "aeff-default")
    assert len(safe) >= 4 and np.all((safe > low) & (safe < high))
