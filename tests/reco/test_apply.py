import json
import shutil
import subprocess
import sys

import astropy.units as u
import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.time import Time
from click.testing import CliRunner
from ctapipe.io import EventSource, HDF5Merger, TableLoader
from numpy.testing import assert_array_equal

from gammapy_nn.reco import apply_models, apply_to_file, read_events, read_run_info
from gammapy_nn.scripts.main import cli


@pytest.fixture(scope="module")
def expected(pair_model, pair_events):
    return apply_models(pair_model, pair_events)


@pytest.fixture(scope="module")
def dl2_file(pair_model, pair_file, tmp_path_factory):
    path, before = tmp_path_factory.mktemp("dl2") / "events.dl2.h5", pair_file.read_bytes()
    apply_to_file(pair_model, pair_file, path, chunk_size=200)
    assert pair_file.read_bytes() == before
    return path


@pytest.fixture
def folder(toy_model, toy_gammas, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_model.write("model.safetensors")
    toy_gammas(30, seed=1).write("events.fits")
    return tmp_path


def apply(*arguments):
    return CliRunner().invoke(cli, ["apply", "-m", "model.safetensors", *arguments])


def test_training_showers_are_marked(expected):
    assert expected["in_training"][:350].all()
    assert not expected["in_training"][354:].any()


def test_table_loader_reads_dl2(dl2_file, expected):
    with TableLoader(dl2_file) as loader:
        found = loader.read_subarray_events()
        images = loader.read_telescope_events(telescopes=[1], stop=10)
    assert_array_equal(found["event_id"], expected["event_id"])
    assert_array_equal(found["NNEnergy_energy"], expected["reco_energy"])
    assert_array_equal(found["NNEnergy_is_valid"], expected["energy_is_valid"])
    assert_array_equal(found["NNEnergy_telescopes"].all(axis=1), expected["energy_is_valid"])
    assert_array_equal(found["NNGeometry_alt"], expected["reco_alt"])
    assert (found["NNEnergy_energy"].unit, found["NNGeometry_az"].unit) == (u.TeV, u.deg)
    assert_array_equal(images["NNEnergy_energy"], expected["reco_energy"][:10])


def test_ctapipe_merges_and_streams_dl2(dl2_file, expected, tmp_path):
    with HDF5Merger(tmp_path / "merged.h5") as merge:
        merge(dl2_file)
    with EventSource(tmp_path / "merged.h5", max_events=1) as source:
        (event,) = source
    assert "in_training" not in read_events(tmp_path / "merged.h5").colnames
    assert event.dl2.stereo.energy["NNEnergy"].energy == expected["reco_energy"].quantity[0]


@pytest.mark.parametrize("suffix", ["h5", "fits"])
def test_outputs_read_back_and_take_a_second_run(pair_model, dl2_file, expected, tmp_path, suffix):
    path = tmp_path / f"again.{suffix}"
    counts = apply_to_file(pair_model, dl2_file, path, chunk_size=300)
    found = read_events(path)
    assert counts["energy_is_valid"] == expected["energy_is_valid"].sum()
    for name in ("event_id", "reco_energy", "reco_az", "in_training", "disp_disagreement"):
        assert_array_equal(found[name], expected[name])
    assert found.meta["MC_INDEX"] == 2
    assert isinstance(found["time"], Time)
    assert read_run_info(path).simulation["n_showers"].sum() == 130


def test_ids_and_rows_survive(toy_model, toy_gammas, tmp_path):
    """One event id in two runs, unsorted ids, ids above 2**53, and a chunk with no valid row."""
    events = toy_gammas(6, seed=1)
    events["obs_id"] = [9, 8, 9, 8, 8, 8]
    events["event_id"] = np.array([7, 7, 2**63 + 1, 2**53 + 1, 2**53, 3], dtype=np.uint64)
    events["size"][2:4] = np.nan, np.inf
    events.write(tmp_path / "in.fits")
    apply_to_file(toy_model, tmp_path / "in.fits", tmp_path / "out.fits", chunk_size=2)
    found = Table.read(tmp_path / "out.fits", mask_invalid=False)
    assert found["event_id"].tolist() == events["event_id"].tolist()
    assert found["energy_is_valid"].tolist() == [True, True, False, False, True, True]
    assert_array_equal(found["reco_energy"], toy_model.predict(events)["reco_energy"])
    (model,) = json.loads(fits.getval(tmp_path / "out.fits", "NNMODELS", "EVENTS"))
    assert model["model"] == "RFEnergyEstimator"


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_spreadsheet_with_words_and_gaps(folder, toy_model, suffix):
    content = "Größe,r,n,remark\n500,100,1,plain\n,100,,\n900,50,3,Müller's café\n"
    (folder / "e.csv").write_text(content, encoding="utf-8")
    pd.read_csv("e.csv").to_parquet("e.parquet")
    names = "--column", "size=größe", "--column", "impact=r", "--unit", "impact=m"
    result = apply(f"e.{suffix}", "-o", "out.fits", "--chunk-size=1", *names)
    assert result.output == "Wrote 3 events to out.fits\n  energy_is_valid: 2\n"
    found = read_events("out.fits")
    assert found["remark"][2] == "Müller's café"
    clean = Table({"size": [500, np.nan, 900], "impact": [100, 100, 50] * u.m})
    assert_array_equal(found["reco_energy"], toy_model.predict(clean)["reco_energy"])


@pytest.mark.parametrize("chunk_size", [4, 100])
def test_a_row_for_each_telescope_is_refused(folder, toy_model, toy_gammas, chunk_size):
    """The rows of one event lie in different chunks, or in one."""
    images = toy_gammas(4, seed=1)[[0, 1, 2, 3, 2]]
    images["tel_id"] = [1, 1, 1, 1, 2]
    images.write("images.fits")
    result = apply("images.fits", "-o", "out.fits", f"--chunk-size={chunk_size}")
    assert "images.fits: The event with obs_id 2 and event_id 2 has several rows" in result.output
    assert not (folder / "out.fits").exists()
    with pytest.raises(ValueError, match="has several rows"):
        apply_models(toy_model, images)


def test_no_events(folder, toy_gammas):
    toy_gammas(5)[:0].write("empty.fits")
    assert apply("empty.fits", "-o", "out.fits").exit_code == 0
    assert len(read_events("out.fits")["reco_energy"]) == 0


def test_events_beyond_the_zenith_range_are_reported(folder, toy_gammas):
    events = toy_gammas(5, seed=1)
    events["zenith"] = 60 * u.deg
    events.write("low.fits")
    assert "Warning: no event has energy_is_valid" in apply("low.fits", "-o", "out.fits").output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-o events.fits --overwrite", "inputs are never changed"),
        ("-o taken.fits", "--overwrite"),
        ("-o out.txt", "must end in .h5"),
        ("-o out.h5", "is a plain table"),
        ("-o out.fits -m model.safetensors", "given twice"),
        ("-o out.fits -m events.fits", "not a model file"),
        ("-o out.fits --column x=size", "events.fits: The events have no column 'size'"),
        ("-o out.fits --column impact=zenith", "does not convert to m"),
        ("-o out.fits --column size", "write OURS=THEIRS"),
    ],
)
def test_refusals_leave_everything_as_it_was(folder, arguments, cause):
    (folder / "taken.fits").write_text("kept")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = apply("events.fits", *arguments.split())
    assert result.exit_code != 0
    assert cause in result.output
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_newer_outputs_are_refused(folder, dl2_file):
    apply("events.fits", "-o", "out.fits")
    fits.setval("out.fits", "NNFORMAT", value=99, extname="EVENTS")
    with h5py.File(shutil.copy(dl2_file, "out.h5"), "r+") as h5:
        h5["gammapy_nn"].attrs["version"] = 99
    for name in ("out.fits", "out.h5"):
        with pytest.raises(ValueError, match="version 99 is newer"):
            read_events(name)


FULL_DISK = """
import os, resource, signal, sys
from gammapy_nn.reco import apply_to_file, read_model
model, path, whole = read_model(sys.argv[1]), sys.argv[2], sys.argv[3]
apply_to_file(model, path, "warm.fits")  # fills numba's cache while that can be written
last_byte = os.path.getsize("warm.fits") - 1
os.remove("warm.fits")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
limits = 20_000, last_byte, 20_000, os.path.getsize(path) + 9000, os.path.getsize(whole) - 3000
for name, limit in zip(["out.fits"] * 2 + ["out.h5"] * 3, limits):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        apply_to_file(model, path, name, chunk_size=200, overwrite=True)
    except OSError as error:
        print("refused", error)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_full_disk_keeps_the_earlier_output(pair_model, pair_file, dl2_file, tmp_path):
    pair_model.write(tmp_path / "model")
    for name in ("out.fits", "out.h5"):
        (tmp_path / name).write_text("kept")
    command = [sys.executable, "-c", FULL_DISK, "model", pair_file, dl2_file]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.stdout.count("refused") == 5, run.stdout + run.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out.fits", "out.h5"]
    assert (tmp_path / "out.h5").read_bytes() == (tmp_path / "out.fits").read_bytes() == b"kept"
