"""A data store of simulated wobble runs on one point source, and settings that suit it."""

import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Table
from gammapy.analysis.config import deep_update
from gammapy.data import DataStore
from gammapy.modeling.models import Models, PointSpatialModel, PowerLawSpectralModel, SkyModel

from gammapy_nn.simulation import simulate_observations
from tests.seeds import seed

TARGET = SkyCoord(83.6, -22.0, unit="deg")
INDEX, AMPLITUDE = 2.5, 4e-11
HDUS = {
    "EVENTS": ("events", "events"),
    "GTI": ("gti", "gti"),
    "EFFECTIVE AREA": ("aeff", "aeff_2d"),
    "ENERGY DISPERSION": ("edisp", "edisp_2d"),
    "PSF_2D_TABLE": ("psf", "psf_table"),
    "BACKGROUND": ("bkg", "bkg_2d"),
}


def source(index=INDEX, amplitude=AMPLITUDE):
    spectrum = PowerLawSpectralModel(index=index, amplitude=f"{amplitude} cm-2 s-1 TeV-1")
    place = PointSpatialModel.from_position(TARGET)
    place.freeze()
    return Models([SkyModel(spectrum, place, name="source")])


def write_store(folder, n_pointings, n_repeats=1):
    """Runs of 20 minutes, cut from one long simulation of each pointing. Ids take them in turn."""
    pointings = simulate_observations(
        source(), TARGET, n_pointings, n_repeats * 20 * u.min, random_state=seed()
    )
    hdu_rows, obs_rows = [], []
    for i, pointing in enumerate(pointings):
        pointing.write(folder / "whole.fits")
        with fits.open(folder / "whole.fits", memmap=False) as hdus:
            whole, gti = hdus["EVENTS"], hdus["GTI"].data
            edges = np.linspace(gti["START"][0], gti["STOP"][0], n_repeats + 1)
            for k in range(n_repeats):
                obs_id, (start, stop) = k * n_pointings + i + 1, edges[k : k + 2]
                inside = (whole.data["TIME"] >= start) & (whole.data["TIME"] < stop)
                events = hdus["EVENTS"] = fits.BinTableHDU(whole.data[inside], whole.header)
                events.header.update(OBS_ID=obs_id, TSTART=start, TSTOP=stop)
                events.header.update(ONTIME=stop - start, LIVETIME=stop - start)
                gti["START"], gti["STOP"] = start, stop
                hdus.writeto(path := folder / f"run{obs_id}.fits")
                hdu_rows += [(obs_id, *HDUS[h.name], ".", path.name, h.name) for h in hdus[1:]]
                obs_rows.append((obs_id, events.header["RA_PNT"], events.header["DEC_PNT"]))
        (folder / "whole.fits").unlink()
    obs_rows.sort()
    names = ("OBS_ID", "HDU_TYPE", "HDU_CLASS", "FILE_DIR", "FILE_NAME", "HDU_NAME")
    Table(rows=hdu_rows, names=names).write(folder / DataStore.DEFAULT_HDU_TABLE)
    table = Table(rows=obs_rows, names=("OBS_ID", "RA_PNT", "DEC_PNT"), units=(None, "deg", "deg"))
    table.write(folder / DataStore.DEFAULT_OBS_TABLE)
    return folder


def settings(store, kind="3d", method="nn", stack=True, **sections):
    """A configuration as a dict. ``sections`` are merged into it."""
    place = {"frame": "icrs", "lon": "83.6 deg", "lat": "-22 deg"}
    energy = {"min": "1 TeV", "max": "10 TeV"}
    base = {
        "general": {"log": {"level": "warning"}},
        "observations": {"datastore": str(store)},
        "datasets": {
            "type": kind,
            "stack": stack,
            "on_region": place | {"radius": "0.15 deg"},
            "geom": {
                "wcs": {
                    "skydir": dict(place),
                    "binsize": "0.1 deg",
                    "binsize_irf": "1.5 deg",
                    "width": {"width": "3 deg", "height": "2.5 deg"},
                },
                "selection": {"offset_max": "1.8 deg"},
                "axes": {
                    "energy": energy | {"nbins": 1 if method == "ring" else 4},
                    "energy_true": {"min": "0.5 TeV", "max": "20 TeV", "nbins": 12},
                },
            },
            "safe_mask": {
                "methods": ["aeff-default", "offset-max"],
                "parameters": {"offset_max": "1.8 deg"},
            },
            "background": {"method": method},
        },
        "flux_points": {"energy": energy | {"nbins": 2}, "parameters": {"selection_optional": []}},
    }
    if method == "reflected":
        base["datasets"]["background"]["parameters"] = {"binsz": "0.05 deg"}
    return deep_update(base, sections)


def assert_same(ours, theirs, rtol=1e-6):
    """Both lists of datasets hold the same numbers."""
    assert [type(d) for d in ours] == [type(d) for d in theirs]
    for one, two in zip(ours, theirs, strict=True):
        assert one.counts.geom == two.counts.geom
        np.testing.assert_array_equal(one.counts.data, two.counts.data)
        np.testing.assert_array_equal(one.mask_safe.data, two.mask_safe.data)
        for get in (
            lambda d: d.npred_background(),
            lambda d: d.exposure,
            lambda d: d.edisp.edisp_map,
            lambda d: d.psf and d.psf.psf_map,
        ):
            if get(two) is not None:
                np.testing.assert_allclose(get(one).data, get(two).data, rtol=rtol, atol=1e-12)
        np.testing.assert_allclose(one.gti.time_start.mjd, two.gti.time_start.mjd, rtol=1e-13)
        np.testing.assert_allclose(one.gti.time_sum.value, two.gti.time_sum.value)
