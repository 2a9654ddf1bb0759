"""`QuickMapDatasetMaker` against gammapy's own maker."""

import copy
import pickle

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from gammapy.data import DataStore, FixedPointingInfo, Observation
from gammapy.datasets import MapDataset, SpectrumDataset
from gammapy.irf import (
    Background3D,
    EffectiveAreaTable2D,
    FoVAlignment,
    load_irf_dict_from_file,
)
from gammapy.makers import DatasetsMaker, MapDatasetMaker, SafeMaskMaker
from gammapy.maps import HpxGeom, Map, MapAxis, RegionGeom, WcsGeom
from gammapy.modeling.models import FoVBackgroundModel
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gammapy_nn import QuickMapDatasetMaker
from gammapy_nn.adapters.cutouts import add_cutout
from gammapy_nn.adapters.dispersion import safe_dispersion
from gammapy_nn.adapters.observations import in_memory
from gammapy_nn.adapters.radial import Radial
from gammapy_nn.adapters.stacking import Stack

RECO = MapAxis.from_energy_bounds(0.1, 50, 5, unit="TeV")
TRUE = MapAxis.from_energy_bounds(0.008, 330, 13, unit="TeV", name="energy_true")
WITHIN = MapAxis.from_energy_bounds(0.1, 80, 9, unit="TeV", name="energy_true")
PROD5 = "cta-caldb/Prod5-South-20deg-AverageAz-14MSTs37SSTs.180000s-v0.1.fits.gz"


def hess(data):
    return DataStore.from_dir(data / "hess-dl3-dr1").obs(20136)


def cta(data):
    return DataStore.from_dir(data / "cta-1dc/index/gps").obs(110380)


def magic(data):
    return DataStore.from_dir(data / "magic/rad_max/data").obs(5029748, "point-like")


def prod5(data):
    pointing = FixedPointingInfo(fixed_icrs=SkyCoord(359.5, -80, unit="deg"))
    return Observation.create(
        pointing, livetime=1 * u.h, irfs=load_irf_dict_from_file(data / PROD5)
    )


def empty(run, frame="icrs", proj="CAR", width=(6, 3.6), true=TRUE, **options):
    """Off the pointing, so that one end lies beyond the responses of H.E.S.S."""
    centre = run.pointing.fixed_icrs.directional_offset_by(50 * u.deg, 0.8 * u.deg)
    geom = WcsGeom.create(
        skydir=centre.transform_to(frame), frame=frame, proj=proj, width=width, binsz=0.12
    )
    return MapDataset.create(geom.to_cube([RECO]), true, binsz_irf=0.4, **options)


def maps_of(dataset):
    maps = {name: getattr(dataset, name) for name in ("counts", "exposure", "background")}
    if dataset.psf:
        maps |= {"psf": dataset.psf.psf_map, "psf weight": dataset.psf.exposure_map}
    if dataset.edisp:
        maps |= {"edisp": dataset.edisp.edisp_map, "edisp weight": dataset.edisp.exposure_map}
    return {name: value for name, value in maps.items() if value is not None}


def assert_same(ours, theirs, tolerance=1e-3):
    """Every bin within this share, but for those 1e8 times below the greatest."""
    assert type(ours.edisp) is type(theirs.edisp)
    ours, theirs = maps_of(ours), maps_of(theirs)
    assert ours.keys() == theirs.keys()
    for name, stock in theirs.items():
        own = ours[name]
        meta = {key: value for key, value in own.meta.items() if key != "oversampling"}
        assert (own.geom, own.unit, meta) == (stock.geom, stock.unit, stock.meta), name
        floor = 0 if name == "background" else 1e-8 * stock.data.max()
        np.testing.assert_allclose(own.data, stock.data, tolerance, floor, err_msg=name)


def compare(reference, run, *arguments, **options):
    stock = MapDatasetMaker(*arguments, **options).run(reference, copy.deepcopy(run))
    assert_same(QuickMapDatasetMaker(*arguments, **options).run(reference, run), stock)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("read", "selection", "grid"),
    [
        (hess, None, {}),
        (hess, None, {"true": WITHIN}),
        (cta, ["exposure", "edisp"], {"true": WITHIN, "width": (13, 2.4)}),
        (hess, None, {"frame": "galactic", "proj": "TAN", "width": (0.6, 1.2)}),
        (hess, ["edisp"], {"migra_axis": MapAxis.from_bounds(0.2, 4, 30, name="migra")}),
        (cta, None, {"frame": "galactic", "width": (13, 2.4)}),
        (prod5, ["exposure", "background", "psf", "edisp"], {}),
        (magic, ["counts"], {"width": (2.4, 1.2)}),
    ],
)
def test_same_maps_as_gammapy(gammapy_data, read, selection, grid):
    run = read(gammapy_data)
    compare(empty(run, **grid), run, selection)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["RADEC", "ALTAZ", "2D"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "background_oversampling": 3,
            "background_pad_offset": False,
            "background_interp_missing_data": False,
        },
    ],
)
def test_lopsided_backgrounds(gammapy_data, kind, options):
    run = cta(gammapy_data)
    bkg = run.bkg
    tilt = np.linspace(1, 3, 36)
    data = bkg.data * tilt[:, None] * tilt**2
    alignment = FoVAlignment("RADEC" if kind == "2D" else kind)
    bkg = Background3D(bkg.axes, data, bkg.unit, fov_alignment=alignment)
    run.bkg = bkg.to_2d() if kind == "2D" else bkg
    compare(empty(run, "galactic"), run, ["background"], fov_rotation_step=5 * u.deg, **options)


@pytest.mark.filterwarnings("ignore")
def test_other_geometries_and_responses_are_left_to_gammapy(gammapy_data):
    run = hess(gammapy_data)
    ra, dec = run.pointing.fixed_icrs.ra.deg, run.pointing.fixed_icrs.dec.deg
    region = RegionGeom.create(f"icrs;circle({ra},{dec + 0.5},0.2)", axes=[RECO])
    compare(SpectrumDataset.create(region, TRUE), run, ["counts", "exposure", "edisp"])
    disk = HpxGeom.create(nside=64, frame="icrs", region=f"DISK({ra},{dec},2)", axes=[TRUE])
    sky = WcsGeom.create(binsz=3, proj="AIT", frame="galactic", axes=[TRUE])
    for geom in (disk, sky):
        ours, stock = (m.make_exposure(geom, run) for m in (QuickMapDatasetMaker, MapDatasetMaker))
        np.testing.assert_array_equal(ours.data, stock.data)
    reference = empty(run)
    run.aeff = Map.from_geom(reference.exposure.geom, data=3.0, unit="m2 s")
    exposure = QuickMapDatasetMaker.make_exposure(reference.exposure.geom, run)
    np.testing.assert_allclose(exposure.data, 3)


def test_in_a_chain_with_workers_and_time_slices(gammapy_data):
    store = DataStore.from_dir(gammapy_data / "hess-dl3-dr1")
    runs = store.get_observations([23523, 23526])
    runs = runs.select_time(runs[0].tstart + [10, 45] * u.min)
    stacks = [
        DatasetsMaker([maker, SafeMaskMaker(["offset-max"], offset_max="2 deg")], n_jobs=n).run(
            empty(runs[0], width=3), runs
        )[0]
        for maker, n in ((QuickMapDatasetMaker(), 2), (MapDatasetMaker(), 1))
    ]
    assert stacks[0].counts.data.sum() > 1000
    for stack in stacks:  # the order in which workers finish moves the last digit
        stack.exposure.meta["livetime"] = stack.exposure.meta["livetime"].round(6)
    assert_same(*stacks)


def test_a_run_is_read_once_and_keeps_what_its_user_set(gammapy_data):
    run = hess(gammapy_data)
    run.aeff = own = EffectiveAreaTable2D.from_parametrization(TRUE)
    loaded = pickle.loads(pickle.dumps(in_memory(run, ["events", "aeff", "bkg"])))
    assert loaded.aeff == own
    assert loaded.bkg is loaded.bkg and loaded.psf is loaded.psf and run.bkg is not run.bkg
    assert loaded.bkg == run.bkg and loaded.bkg.fov_alignment == FoVAlignment.REVERSE_LON_RADEC
    assert (loaded.events.table == run.events.table).all()
    assert loaded.meta.optional == run.meta.optional and loaded.tmid == run.tmid


def test_no_file_is_needed_after_reading(gammapy_data, tmp_path):
    with fits.open(gammapy_data / "hess-dl3-dr1/data/hess_dl3_dr1_obs_id_023523.fits.gz") as hdus:
        hdus.writeto(path := tmp_path / "run.fits")
    index = DataStore.from_dir(gammapy_data / "hess-dl3-dr1").hdu_table
    index.meta["BASE_DIR"], index["FILE_DIR"], index["FILE_NAME"] = str(tmp_path), ".", path.name
    run = DataStore(index).obs(23523)
    reference = empty(run, width=1)
    stock = MapDatasetMaker().run(reference, run)
    loaded = in_memory(run, run.available_hdus)
    path.unlink()
    assert_same(QuickMapDatasetMaker().run(reference, loaded), stock)


@pytest.mark.filterwarnings("ignore:overflow")
@given(
    arrays(float, (3, 4), elements=st.sampled_from([0, 1e-3, 1, 2, 50]), fill=st.nothing()),
    st.sampled_from([{}, {"values_scale": "log"}, {"values_scale": "sqrt"}]),
    st.integers(1, 2),
    st.integers(1, 400),
)
def test_any_table_is_followed_at_every_pixel(data, scale, factor, n_pixels):
    energy = MapAxis.from_energy_bounds(1, 10, 3, unit="TeV", name="energy_true")
    offset = MapAxis.from_edges([0.2, 1, 1.5, 3, 4] * u.deg, name="offset")
    interpolation = {"bounds_error": False, "fill_value": 0.0} | scale
    aeff = EffectiveAreaTable2D([energy, offset], data, "m2", interp_kwargs=interpolation)
    offsets = np.random.default_rng(n_pixels).uniform(0, 5, n_pixels)
    axis = energy.upsample(factor)
    radial = Radial.of(aeff, [axis], offsets)
    right = aeff.evaluate(offset=offsets * u.deg, energy_true=axis.center[:, None]).value
    assert (abs(radial.at_pixels(radial.values) - right) <= 5e-3 * right + 1e-5 * right.max()).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["trim", "partial"])
def test_cutouts_are_stacked_as_gammapy_stacks_them(gammapy_data, mode):
    runs = DataStore.from_dir(gammapy_data / "hess-dl3-dr1").get_observations([23523, 23592])
    theirs = empty(runs[0], "galactic", width=(4.8, 3.6))
    ours = Stack(theirs.copy())
    safe = SafeMaskMaker(["offset-max", "aeff-default"], offset_max="1.3 deg")
    for run in runs:
        part = theirs.cutout(run.pointing.fixed_icrs, 3 * u.deg, mode)
        part = safe.run(QuickMapDatasetMaker().run(part, run), run)
        part.background.data[2, 9, 9], part.edisp = np.nan, safe_dispersion(part)
        part.models = [model := FoVBackgroundModel(part.name)]
        model.spectral_model.norm.value = 1.2
        assert mode != "trim" or add_cutout(theirs.copy(), part).counts is None
        ours.add(part)
        theirs.stack(part)
    total = ours.result()
    assert_same(total, theirs, 1e-6)
    assert total.mask_safe == theirs.mask_safe and total.gti.time_sum == theirs.gti.time_sum
    assert list(total.meta_table["OBS_ID"][0]) == [23523, 23592]
