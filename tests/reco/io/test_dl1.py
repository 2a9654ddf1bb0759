import shutil

import h5py
import numpy as np
import pytest
import tables
from ctapipe.io import TableLoader
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.reco import EventFile, read_events, read_run_info
from gammapy_nn.reco.stereo import classic_geometry

PARAMETERS = "/dl1/event/telescope/parameters"


@pytest.fixture
def edited(array_file, tmp_path):
    """A function that copies the file, with ``change`` applied to the rows of some tables."""

    def edit(change, *paths):
        copy = shutil.copy(array_file, tmp_path / "edited.h5")
        with tables.open_file(copy, "r+") as h5:
            for node in map(h5.get_node, paths):
                rows = change(node.read())
                node.truncate(0)
                node.append(rows.copy())
        return copy

    return edit


def test_same_as_table_loader(array_file, array_events):
    with TableLoader(array_file) as loader:
        images = loader.read_telescope_events(true_parameters=False)
    row = np.searchsorted(array_events["event_id"], images["event_id"])
    slot = images["tel_id"] - 1
    assert_array_equal(array_events["true_energy"][row], images["true_energy"])
    for name in ("hillas_intensity", "hillas_psi", "timing_slope", "morphology_n_pixels"):
        assert_allclose(array_events[f"tel_{name}"][row, slot], images[name], rtol=1e-6)
        assert array_events[f"tel_{name}"].unit == images[name].unit
    assert array_events["multiplicity"].sum() == np.sum(images["hillas_intensity"] > 0)
    assert_allclose(array_events["pointing_alt"], 70)
    assert array_events.meta["MC_INDEX"] == 2
    assert read_run_info(array_file).simulation["n_showers"].sum() == 130


def test_chunks_match_the_whole(array_file, array_events):
    with EventFile(array_file) as file:
        sizes = [chunk.events["tel_hillas_intensity"] for chunk in file.chunks(170)]
    assert_array_equal(np.concatenate(sizes), array_events["tel_hillas_intensity"])


def test_a_gap_in_a_telescope_shifts_no_row(edited, array_events):
    with EventFile(edited(lambda rows: rows[50:], f"{PARAMETERS}/tel_002")) as file:
        found = np.concatenate([c.events["tel_hillas_intensity"] for c in file.chunks(200)])
    whole = np.asarray(array_events["tel_hillas_intensity"])
    kept = np.flatnonzero(array_events["tels_with_trigger"][:, 1])[50]
    assert np.isnan(found[:kept, 1]).all()
    assert_array_equal(found[kept:], whole[kept:])
    assert_array_equal(found[:, [0, 2, 3]], whole[:, [0, 2, 3]])


def test_tables_in_another_order(edited, array_events):
    paths = f"{PARAMETERS}/tel_001", "/simulation/event/subarray/shower"
    with EventFile(edited(lambda rows: rows[::-1], *paths)) as file:
        found = file.read(100, 300)
    for name in ("event_id", "true_energy", "tel_hillas_intensity"):
        assert_array_equal(found[name], array_events[name][100:300])


@pytest.mark.parametrize("table", ["/dl1/event/subarray/trigger", f"{PARAMETERS}/tel_003"])
def test_a_file_merged_in_twice(edited, table):
    with pytest.raises(ValueError, match="holds an event twice"):
        read_events(edited(lambda rows: np.tile(rows, 2), table))


def test_files_with_different_telescopes(pair_file, array_file, pair_events):
    found = read_events([pair_file, array_file])[: len(pair_events)]
    assert_array_equal(found["tel_hillas_width"][:, :2], pair_events["tel_hillas_width"])
    assert np.isnan(found["tel_hillas_width"][:, 2:]).all()


def test_truncated(array_file, tmp_path):
    (tmp_path / "cut.h5").write_bytes(array_file.read_bytes()[:100_000])
    with pytest.raises(ValueError, match="Cannot read .*cut.h5.*truncated"):
        read_events(tmp_path / "cut.h5")


def test_damage_inside_a_table(array_file, tmp_path):
    with h5py.File(array_file) as h5:
        chunk = h5[f"{PARAMETERS}/tel_001"].id.get_chunk_info(0)
    content = bytearray(array_file.read_bytes())
    content[chunk.byte_offset + chunk.size // 2] ^= 1
    (tmp_path / "bad.h5").write_bytes(content)
    with pytest.raises(ValueError, match="bad.h5: it is damaged$"):
        read_events(tmp_path / "bad.h5")


def test_simtel_file_of_adc_sums(events_data):
    """ctapipe alone gives each pixel 3500 photoelectrons. Telescopes and cores lie along y = 0."""
    events = read_events(events_data / "simtel" / "gamma_HESS_example.simhess.gz")
    assert len(events) == 10
    assert 300 < np.nanmedian(events["tel_hillas_intensity"]) < 1500  # at 1 TeV
    assert np.abs(classic_geometry(events)["reco_core_y"]).max() < 5


def test_file_of_ctapipe_without_an_effective_focal_length(events_data):
    events = read_events(events_data / "simtel" / "gamma_HESS_example.derived.dl1.h5")
    assert (len(events), events["multiplicity"].sum()) == (10, 93)


def test_data_model_that_ctapipe_refuses(events_data):
    with pytest.raises(ValueError, match="Cannot read .*cta_protons.*version"):
        read_events(events_data / "cta-prod3-dl1" / "cta_protons.dl1.h5")
