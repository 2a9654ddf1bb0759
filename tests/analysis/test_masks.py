import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import Table
from gammapy.maps import WcsGeom
from hypothesis import given
from hypothesis import strategies as st

from gammapy_nn.adapters.input_files import read_exclusion
from gammapy_nn.analysis.masks import mask_on
from tests.analysis.mock_store import TARGET, settings
from tests.analysis.test_core import reduced

GEOM = WcsGeom.create(skydir=TARGET, width=(3, 2), binsz=0.05, frame="galactic")


@pytest.mark.parametrize(
    "text",
    [
        "icrs\ncircle(83.6, -22.0, 0.31)\n",
        "\ufeff# Region file format: DS9\r\nFK5\r\n\r\ncircle(5:34:24,-22:00:00,18.6')\r\n",
        'fk5;circle(05 34 24.0, -22 00 00, 1116")',
        "icrs\ncircle 83.6 -22 0.31 # color=red text={a; b}",
        "icrs\ncircle(83.6, -22, 0.31)\n# text(83.6,-21.5) text={Source}\ntext(83,-22) # text={A}",
        "icrs\nline(83.6,-22,83,-22) # line=0 0\ncircle(83.6,-22,0.31)\n# vector(83,-22,1,0)",
        "icrs\n#icrs;circle(84,-22,0.3)\ncircle(83.6,-22,0.31)\nruler(83.6,-22,83,-22)",
    ],
)
def test_regions_and_maps_exclude_the_same_pixels(tmp_path, text):
    (tmp_path / "source.REG").write_bytes(text.encode())
    mask = mask_on(read_exclusion(tmp_path / "source.REG"), GEOM)
    np.testing.assert_array_equal(mask.data, GEOM.separation(TARGET).deg > 0.31)
    mask.write(tmp_path / "mask.fits")
    np.testing.assert_array_equal(read_exclusion(tmp_path / "mask.fits").data, mask.data)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "icrs\ncircle(83.6, -22.0",
        "icrs\ncircle(83.6, -22.0, 0.3)\ncirkle(84, -22, 0.3)",
        "circle(83.6, -22.0, 0.3)",
        "image\ncircle(10, 10, 3)",
        "icrs\n-circle(83.6, -22.0, 0.3)",
        "icrs\npoint(83.6, -22.0)",
        "icrs\ncircle(83,6, -22,0, 0,3)",
        "icrs\ncircle(05 34 24 -22 00 00 0.3)",
        "icrs\ncircle(05 34.4, -22 00, 0.3)",
        "icrs\nellipse(05 34.4, -22 00, 0.3, 0.2, 0)",
        "icrs\nline(83.6, -22, 83, -22)",
    ],
)
def test_no_region_is_dropped_in_silence(tmp_path, text):
    (tmp_path / "source.reg").write_text(text)
    with pytest.raises(ValueError, match="source.reg"):
        read_exclusion(tmp_path / "source.reg")


def test_masks_of_the_wrong_kind(tmp_path):
    path = tmp_path / "mask.fits"
    mask_on(None, GEOM).write(path)
    Table({"a": [1]}).write(tmp_path / "table.fits")
    for content in (b"", path.read_bytes()[:4000], (tmp_path / "table.fits").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="mask.fits as an exclusion mask"):
            read_exclusion(path)


@given(st.floats(0, 359.9), st.floats(-89, 89), st.sampled_from([" ", ":"]))
def test_sexagesimal_coordinates(tmp_path_factory, ra, dec, separator):
    centre, path = SkyCoord(ra, dec, unit="deg"), tmp_path_factory.mktemp("regions") / "a.reg"
    corners = centre.directional_offset_by([0, 120, 240] * u.deg, 0.5 * u.deg)

    def typed(place):
        options = {"sep": separator, "precision": 2, "pad": True}
        return f"{place.ra.to_string('hour', **options)}, {place.dec.to_string('deg', **options)}"

    path.write_text(f"icrs;circle({typed(centre)}, 0.3);polygon({', '.join(map(typed, corners))})")
    circle, polygon = read_exclusion(path)
    assert circle.center.separation(centre).arcsec < 0.2 and circle.radius == 0.3 * u.deg
    assert polygon.vertices.separation(corners).arcsec.max() < 0.2


@pytest.mark.parametrize("kind", ["1d", "3d"])
def test_a_mask_that_misses_the_field_is_an_error(store, tmp_path, kind):
    (tmp_path / "hours.reg").write_text("icrs;circle(5.57,-22,0.3)")
    (tmp_path / "arcsec.reg").write_text('icrs;circle(83.647,-22.013,0.3")')
    mask_on(None, WcsGeom.create(skydir=(83.6, 22), width=2)).write(tmp_path / "north.fits")
    for name in ("hours.reg", "arcsec.reg", "north.fits"):
        background = {"background": {"exclusion": str(tmp_path / name)}}
        with pytest.raises(ValueError, match=f"{name} covers no pixel"):
            reduced(settings(store, kind, datasets=background))
