import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from gammapy_nn.reco import read_events
from tests.seeds import generator

KEPT = {
    "simulated": ["obs_id", "event_id", "true_energy", "size", "impact", "zenith"],
    "real": ["obs_id", "event_id", "size", "impact", "zenith"],
    "no runs": ["event_id", "size", "impact", "zenith"],
    "no ids": ["size", "impact", "zenith"],
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overlap")

    def read(*tables, last="fits"):
        paths = [folder / f"{index}.fits" for index in range(len(tables) - 1)]
        paths.append(folder / f"last.{last}")
        for table, path in zip(tables, paths, strict=True):
            table.write(path, overwrite=True)
        return read_events(paths)

    return read


@pytest.mark.parametrize("kind", KEPT)
@pytest.mark.parametrize("suffix", ["fits.gz", "ecsv", "parquet"])
def test_a_copy_in_another_format(read, toy_gammas, kind, suffix):
    events = toy_gammas(100)[KEPT[kind]]
    copy = events[::-1].copy()
    copy["impact"] = copy["impact"].to(u.km).astype(np.float32)
    copy["size"] = [float(f"{size:g}") for size in copy["size"]]
    with pytest.raises(ValueError, match=r"given twice: row \d+ of .*last.* of .*0.fits"):
        read(events, copy, last=suffix)


@pytest.mark.parametrize("kind", KEPT)
@given(cut=st.integers(3, 97))
def test_files_that_overlap_or_just_meet(read, toy_gammas, kind, cut):
    events = toy_gammas(100)[KEPT[kind]]
    assert len(read(events[:cut], events[cut:])) == 100
    with pytest.raises(ValueError, match=f"row 0 of .* row {cut - 1} of .*1 such rows"):
        read(events[:cut], events[cut - 1 :])


@pytest.mark.parametrize("kind", ["simulated", "real"])
def test_the_same_events_after_another_cleaning(read, toy_gammas, kind):
    events = toy_gammas(100)[KEPT[kind]]
    again = events.copy()
    again["size"] *= 0.9
    with pytest.raises(ValueError, match="given twice"):
        read(events, again)


@pytest.mark.parametrize("kind", KEPT)
def test_one_event_id_in_two_runs_is_two_events(read, toy_gammas, kind):
    first, second = toy_gammas(100)[KEPT[kind]], toy_gammas(100)[KEPT[kind]]
    if "obs_id" in second.colnames:
        second["obs_id"] += 1
    else:
        first.meta["OBS_ID"], second.meta["OBS_ID"] = 1, 2
    assert len(read(first, second)) == 200


@pytest.mark.parametrize("kind", ["simulated", "no runs"])
def test_other_events_with_the_same_ids(read, toy_gammas, kind):
    first, second = toy_gammas(3000), toy_gammas(3000, seed=1)
    second["obs_id"] = first["obs_id"]
    assert len(read(first[KEPT[kind]], second[KEPT[kind]])) == 6000


def test_text_beyond_ascii(tmp_path):
    Table({"name": ["e"], "size": [1.5]}).write(tmp_path / "e.parquet")
    for name, text in {"a.csv": "é", "b.csv": "e"}.items():
        (tmp_path / name).write_text(f"name,size\n{text},1.5\n", encoding="utf-8")
    assert list(read_events(tmp_path / "*.csv")["name"]) == ["é", "e"]
    with pytest.raises(ValueError, match="given twice: row 0 of .*e.parquet .* of .*b.csv"):
        read_events([tmp_path / name for name in ("a.csv", "b.csv", "e.parquet")])


def test_a_file_for_each_telescope(read):
    images = Table({"obs_id": [1, 1], "event_id": [7, 7], "tel_id": [1, 2]})
    assert len(read(images[:1], images[1:])) == 2


@pytest.mark.parametrize("n_values", [3, 100, 1000])
def test_coarse_rows_that_are_equal_by_chance(read, n_values):
    rng = generator()
    assert len(read(*(Table(rng.integers(n_values, size=(1000, 2))) for _ in range(3)))) == 3000


def test_public_files_that_do_not_overlap(read, events_data, gammapy_data):
    """HAWC's event ids wrap around, and the MAGIC sample holds some rows twice."""
    hawc = sorted((gammapy_data / "hawc/crab_events_pass4/events").glob("*bin[789]GP*"))
    assert len(read_events(hawc)) == sum(len(read_events(path)) for path in hawc) > 1286
    magic = read_events(events_data / "magic04-uci" / "magic04.data")
    assert len(read(magic[::2], magic[1::2])) == 19020
