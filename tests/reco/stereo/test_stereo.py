import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import AltAz, SkyCoord, angular_separation
from astropy.table import Table
from ctapipe.coordinates import TelescopeFrame, altaz_to_righthanded_cartesian
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gammapy_nn.reco import DispReconstructor, frames
from gammapy_nn.reco.hillas.geometry import Geometry, intersect_axes
from gammapy_nn.reco.hillas.images import Images
from gammapy_nn.reco.stereo import Site, classic_geometry
from tests.seeds import seed

POSITIONS = np.array([[200.0, 0, 10], [-100, 180, 0], [-100, -180, -15]])


def miss(events, found):
    true, reco = (
        [table[f"{kind}_{axis}"].quantity for axis in ("az", "alt")]
        for kind, table in (("true", events), ("reco", found))
    )
    return angular_separation(*true, *reco).to_value(u.deg)


def ideal_event(alt, az, core, height):
    """A thin shower, projected into the cameras by ctapipe's frames."""
    axis = altaz_to_righthanded_cartesian(alt * u.deg, az * u.deg)
    axis = np.asarray(axis).ravel()
    pointing = SkyCoord(alt=(alt - 0.7) * u.deg, az=(az + 0.5) * u.deg, frame=AltAz())

    def seen(height):
        x, y, z = (np.r_[core, 0] + height / axis[2] * axis - POSITIONS).T
        sky = SkyCoord(np.arctan2(-y, x), np.arctan2(z, np.hypot(x, y)), unit="rad", frame=AltAz())
        place = sky.transform_to(TelescopeFrame(telescope_pointing=pointing))
        return place.fov_lon.deg + 1j * place.fov_lat.deg

    cog = seen(height)
    columns = {
        "hillas_intensity": np.array([1000.0, 3000, 9000]),
        "hillas_width": np.full(3, 0.05) * u.deg,
        "hillas_length": np.full(3, 0.2) * u.deg,
        "hillas_fov_lon": cog.real * u.deg,
        "hillas_fov_lat": cog.imag * u.deg,
        "hillas_psi": np.angle(seen(height + 100) - cog) * u.rad,
        **{f"pos_{name}": POSITIONS[:, i] * u.m for i, name in enumerate("xyz")},
    }
    event = Table({f"tel_{name}": column[None] for name, column in columns.items()})
    event["pointing_alt"], event["pointing_az"] = pointing.alt.deg * u.deg, pointing.az.deg * u.deg
    event["true_alt"], event["true_az"] = alt * u.deg, az * u.deg
    event.meta["ALTITUDE"] = 2000.0
    return event, np.linalg.norm(np.cross(POSITIONS - np.r_[core, 0], axis), axis=1)


@given(st.floats(25, 89), st.floats(-1, 359), st.floats(-50, 50), st.floats(6000, 11_000))
def test_ideal_showers_come_back(alt, az, x, height):
    event, impact = ideal_event(alt, az, [x, 30.0], height)
    found = classic_geometry(event)
    assert miss(event, found) < 0.003
    assert_allclose([found["reco_core_x"][0], found["reco_core_y"][0]], [x, 30], atol=2)
    assert_allclose(found["tel_impact"][0], impact, atol=1.5)
    assert_allclose(found["reco_h_max"], height + 2000, rtol=0.02)


def test_light_pool_and_geomagnetic_angle():
    images = Images(ideal_event(60, 180, [0.0, 30.0], 8000)[0])
    geometry = Geometry(images, intersect_axes(images), Site(2000, inclination=60))
    # The field dips to the north, so a source in the south at that altitude lies on its line.
    assert_allclose(geometry.cos_geomagnetic, -1, atol=1e-4)
    assert_allclose(geometry.cherenkov_radius, 8000 / np.sin(np.pi / 3) * 0.0120, rtol=0.03)


def test_only_faint_showers_are_drawn_to_the_usual_height():
    event, _ = ideal_event(70, 0, [0.0, 30.0], 14_000)
    event["tel_hillas_intensity"] /= 100
    images = Images(event)
    drawn, free = (Geometry(images, intersect_axes(images), Site(), p).h_max for p in (True, False))
    assert_allclose(free, 14_000, rtol=1e-3)
    assert 8500 < drawn < 13_800


def test_a_nan_width_drops_the_image_and_then_the_event():
    event, _ = ideal_event(70, 0, [0.0, 30.0], 8000)
    event["tel_hillas_width"][0, 0] = np.nan
    found = classic_geometry(event)
    assert miss(event, found) < 0.003
    assert np.isnan(found["tel_impact"][0]).tolist() == [True, False, False]
    event["tel_hillas_width"][0, 1] = np.nan
    assert not classic_geometry(event)["direction_is_valid"][0]


def test_parallel_images_stay_finite():
    event, _ = ideal_event(70, 0, [0.0, 30.0], 8000)
    for name in ("psi", "fov_lon", "fov_lat"):
        event[f"tel_hillas_{name}"][:] = 0.5
    assert np.isfinite(classic_geometry(event)["tel_impact"]).all()


def test_disp_beats_the_crossing_of_two_axes(pair_model, pair_events):
    events = pair_events[354:]
    found = pair_model.stereo.predict(events)
    disp, classic = (
        np.nanquantile(miss(events, t), 0.8) for t in (found, classic_geometry(events))
    )
    assert disp / classic < 0.8  # 0.42 ± 0.08 over seeds
    assert np.nanmedian(np.abs(found["reco_core_x"] - events["true_core_x"])) < 16  # 8.4 ± 1.7
    assert 10_000 < np.nanmedian(found["reco_h_max"]) < 12_000  # 10,970 ± 220


def test_training_events_get_disp_out_of_fold(pair_events):
    events, model = pair_events[:200], DispReconstructor(random_state=seed())

    def disp_error(showers):
        images = showers.images
        alt, az = (
            events[f"true_{x}"].quantity.to_value(u.rad)[images.valid] for x in ("alt", "az")
        )
        true = np.arccos(np.sum(images.ray * frames.direction(alt, az)[images.event], axis=1))
        return np.mean(np.abs(showers.disp - true))

    # Over seeds: 2.4 ± 0.35, with the tail above. Without folds it is 1.
    assert disp_error(model.fit_showers(events)) / disp_error(model.showers(events)) > 1.1


def test_other_zenith_angles_and_instruments(pair_model, pair_events, array_events):
    events = pair_events[:5].copy()
    events["pointing_alt"][:] = events["tel_pointing_alt"][:] = 55
    assert not pair_model.stereo.predict(events)["direction_is_valid"].any()
    with pytest.raises(ValueError, match="106 m2, but the model was trained on 236"):
        pair_model.predict(array_events)
    with pytest.raises(ValueError, match="needs the image parameters of a DL1 file"):
        pair_model.predict(events[["true_energy"]])
    with pytest.raises(ValueError, match=r"Only \d of the 5 training events"):
        DispReconstructor(random_state=seed()).fit(events)
