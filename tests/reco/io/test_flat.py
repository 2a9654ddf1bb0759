import gzip
import shutil

import astropy.units as u
import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table, vstack
from astropy.time import Time
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.reco import EventFile, read_events, telescope_columns

FORMATS = ["fits", "fits.gz", "ecsv", "hdf5", "parquet"]
IDS = [2**53 + 3, 2**53 + 1, 5, 2**53 + 2, 4]


@pytest.fixture
def table():
    return Table(
        {
            "event_id": IDS,
            "true_energy": [1.0, 20, 300, 4, 5] * u.GeV,
            "size": [10.5, np.nan, 30, 40, 50],
            "name": ["a", "bb", "ccc", "d", "e"],
        }
    )


def write(table, path):
    options = {"path": "events", "serialize_meta": True} if path.suffix == ".hdf5" else {}
    table.write(path, **options)
    return path


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_whole_and_in_chunks(table, tmp_path, suffix):
    path = write(table, tmp_path / f"events.{suffix}")
    with EventFile(path) as file:
        chunks = [chunk.events for chunk in file.chunks(2)]
    assert [len(chunk) for chunk in chunks] == [2, 2, 1]
    for found in (read_events(path), vstack(chunks)):
        assert found["event_id"].tolist() == IDS
        assert found["true_energy"].unit == u.GeV
        assert_array_equal(found["size"], table["size"])
        assert list(found["name"]) == list(table["name"])


@pytest.mark.parametrize("suffix", FORMATS)
def test_no_rows(table, tmp_path, suffix):
    found = read_events(write(table[:0], tmp_path / f"events.{suffix}"))
    assert len(found) == 0
    assert found.colnames == table.colnames


@pytest.mark.parametrize("suffix", FORMATS)
def test_masked_values_stay_masked(tmp_path, suffix):
    table = Table({"n": MaskedColumn([1, 2, 3], mask=[False, True, False]), "x": [1.0, 2, 3]})
    assert read_events(write(table, tmp_path / f"e.{suffix}"))["n"].tolist() == [1, None, 3]


def test_content_decides_the_format(table, tmp_path):
    path = write(table, tmp_path / "events.fits").rename(tmp_path / "events.csv")
    assert len(read_events(path)) == 5


def test_parquet_of_pandas_in_several_row_groups(table, tmp_path):
    frame = table.to_pandas().astype({"event_id": "Int64", "name": "category"})
    frame.loc[4, "event_id"] = None
    frame.to_parquet(tmp_path / "e.parquet", row_group_size=2)
    with EventFile(tmp_path / "e.parquet") as file:
        found = vstack([chunk.events for chunk in file.chunks(3)])
    assert found["event_id"].tolist() == [*IDS[:4], None]
    assert list(found["name"]) == list(table["name"])


def test_hdf5_group_of_columns_and_key(tmp_path):
    with h5py.File(tmp_path / "e.h5", "w") as h5:
        h5["gammas/energy"], h5["protons/energy"] = [1.0, 2.0], [3.0]
        h5["gammas/energy"].attrs["unit"] = "TeV"
    with pytest.raises(ValueError, match="several tables: /gammas, /protons"):
        read_events(tmp_path / "e.h5")
    with pytest.raises(ValueError, match="did you mean '/gammas'"):
        read_events(tmp_path / "e.h5", key="gamas")
    assert_array_equal(read_events(tmp_path / "e.h5", key="Gammas")["energy"], [1, 2] * u.TeV)


def test_names_and_units(tmp_path):
    path = write(Table({"E": [1.0], "a": [2.0], "b": [3.0], "WEIGHT": [4.0]}), tmp_path / "e.fits")
    found = read_events(path, {"true_energy": "e", "a": "b", "b": "a"}, {"true_energy": "GeV"})
    assert dict(found[0]) == {"true_energy": 1, "a": 3, "b": 2, "weight": 4}
    assert found["true_energy"].unit == u.GeV
    with pytest.raises(ValueError, match="e.fits.*no column 'energy'"):
        read_events(path, {"true_energy": "energy"})


def test_a_unit_in_the_file_is_not_overruled(table, tmp_path):
    path = write(table, tmp_path / "e.fits")
    assert read_events(path, units={"true_energy": "TeV"})["true_energy"].unit == u.GeV
    with pytest.raises(ValueError, match="'true_energy' has the unit GeV, not m"):
        read_events(path, units={"true_energy": "m"})


def test_files_are_stacked_in_the_first_ones_units(table, tmp_path):
    other = table.copy()
    other["true_energy"] = other["true_energy"].to(u.TeV)
    other["event_id"] = (other["event_id"] + 10).astype(np.uint64)
    write(table, tmp_path / "a.fits"), write(other, tmp_path / "b.fits")
    found = read_events(tmp_path / "*.fits")
    assert_allclose(found["true_energy"], [1, 20, 300, 4, 5] * 2)
    assert found["event_id"].tolist() == IDS + [number + 10 for number in IDS]


def test_files_that_differ_are_named(table, tmp_path):
    first = write(table, tmp_path / "a.fits")
    second = write(table["event_id", "size", "name"], tmp_path / "b.fits")
    for paths in ([first, second], [second, first]):
        with pytest.raises(ValueError, match="does not match.*'true_energy'"):
            read_events(paths)


def test_a_file_given_twice(table, tmp_path):
    path = write(table, tmp_path / "a.fits")
    (tmp_path / "link.fits").symlink_to(path)
    shutil.copy(path, tmp_path / "copy.fits")
    for second in ("a.fits", "link.fits", "copy.fits", "a*.fits"):
        with pytest.raises(ValueError, match="given twice"):
            read_events([path, tmp_path / second])


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@pytest.mark.parametrize("suffix", ["fits", "fits.gz", "hdf5", "parquet"])
@pytest.mark.parametrize("share", [0, 0.01, 0.3, 0.8])
def test_truncated_files_are_named(toy_gammas, tmp_path, suffix, share):
    path = write(toy_gammas(500), tmp_path / f"events.{suffix}")
    content = path.read_bytes()
    path.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=f"Cannot read .*events.{suffix}: "):
        read_events(path)


def test_files_of_another_kind(toy_model, tmp_path):
    fits.PrimaryHDU(np.ones((3, 3))).writeto(tmp_path / "image.fits")
    toy_model.write(tmp_path / "model.safetensors")
    (tmp_path / "noise.gz").write_bytes(gzip.compress(bytes(range(256))))
    for name, cause in {
        "image.fits": "holds no table",
        "model.safetensors": "not FITS, HDF5",
        "noise.gz": "not FITS, HDF5",
    }.items():
        with pytest.raises(ValueError, match=cause):
            read_events(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="missing.fits"):
        read_events(tmp_path / "missing.fits")
    with pytest.raises(IsADirectoryError):
        read_events(tmp_path)


@given(st.permutations(range(5)))
def test_telescope_rows_find_their_events(order):
    events = Table({"obs_id": [2, 1, 1], "event_id": [2**53 + 1, 2**53 + 1, 2**53]})
    images = events[[0, 0, 1, 2, 2]]
    images["tel_id"], images["size"] = [7, 1, 3, 1, 3], [1.0, 2, 3, 4, 5]
    found = telescope_columns(events, images[list(order)])
    assert found["tel_id"][0].tolist() == [1, 3, 7]
    assert_array_equal(found["tel_size"], [[2, np.nan, 1], [np.nan, 3, np.nan], [4, 5, np.nan]])
    with pytest.raises(ValueError, match="an event twice"):
        telescope_columns(events, images[[*order, 0]])


def test_public_tables(events_data):
    path = events_data / "cta-south-stereo" / "gamma_cta.hdf5"
    ids = {"obs_id": "run_id", "event_id": "array_event_id"}
    events = read_events(path, ids, key="array_events")
    images = read_events(path, ids | {"tel_id": "telescope_id"}, key="telescope_events")
    found = telescope_columns(events, images)
    assert np.isfinite(found["tel_intensity"]).sum() == len(images)
    assert_allclose(np.nansum(found["tel_intensity"], axis=1), events["total_intensity"])
    magic = read_events(events_data / "magic04-uci" / "magic04.data", {"class": "col11"})
    assert (len(magic), np.sum(magic["class"] == "g")) == (19020, 12332)


def test_missing_times_in_fits_stay_times(tmp_path):
    times = Time(60000 + np.arange(4) * 1e-3, format="mjd")
    times[2] = np.ma.masked
    Table({"time": times, "size": [1.0, np.nan, 3, 4]}).write(tmp_path / "events.fits")
    events = read_events(tmp_path / "events.fits")
    assert events["time"].mask.tolist() == [False, False, True, False]
    assert float(events["time"][3].mjd) == pytest.approx(60000.003, abs=1e-9)
    np.testing.assert_array_equal(events["size"], [1, np.nan, 3, 4])


def test_fits_columns_of_varying_length(tmp_path):
    cells = np.array([np.arange(n) for n in range(1, 6)], dtype=object)
    fits.BinTableHDU.from_columns([fits.Column("hits", "PJ()", array=cells)]).writeto(
        tmp_path / "e.fits"
    )
    with EventFile(tmp_path / "e.fits") as file:
        found = [cell.tolist() for chunk in file.chunks(2) for cell in chunk.events["hits"]]
    assert found == [cell.tolist() for cell in cells]
