import numpy as np
import pytest
from astropy.table import Table
from gammapy.maps import WcsGeom

from gammapy_nn.analysis.masks import mask_on
from gammapy_nn.estimators.input_files import read_exclusion
from tests.analysis.mock_store import TARGET

GEOM = WcsGeom.create(skydir=TARGET, width=(3, 2), binsz=0.05, frame="galactic")


@pytest.mark.parametrize(
    "text",
    [
        "icrs\ncircle(83.6, -22.0, 0.31)\n",
        "\ufeff# Region file format: DS9\r\nFK5\r\n\r\ncircle(5:34:24,-22:00:00,18.6')\r\n",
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
    ],
)
def test_no_region_is_dropped_in_silence(tmp_path, text):
    (tmp_path / "source.reg").write_text(text)
    with pytest.raises(ValueError, match="source.reg|point region"):
        read_exclusion(tmp_path / "source.reg")


def test_masks_of_the_wrong_kind(tmp_path):
    path = tmp_path / "mask.fits"
    mask_on(None, GEOM).write(path)
    Table({"a": [1]}).write(tmp_path / "table.fits")
    for content in (b"", path.read_bytes()[:4000], (tmp_path / "table.fits").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="mask.fits as an exclusion mask"):
            read_exclusion(path)
