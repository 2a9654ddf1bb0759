import pytest
from gammapy.analysis import Analysis

from gammapy_nn.analysis import NNAnalysis
from gammapy_nn.analysis.selection import read_run_list
from tests.analysis.mock_store import settings


def selected(store, cls=NNAnalysis, **observations):
    analysis = cls(settings(store, method="fov_background", observations=observations))
    analysis.get_observations()
    return analysis


def cone(radius):
    return {"frame": "icrs", "lon": "83.6 deg", "lat": "-21.5 deg", "radius": radius}


@pytest.mark.parametrize(
    "choice, ids",
    [({}, "123"), ({"obs_ids": [3, 1]}, "31"), ({"obs_cone": cone("1 deg")}, "12")],
)
def test_selects_what_gammapy_selects(store, choice, ids):
    for cls in (Analysis, NNAnalysis):
        assert selected(store, cls, **choice).observations.ids == list(ids)


@pytest.mark.parametrize(
    "choice, message",
    [
        ({"obs_ids": [1, 99]}, "has no run 99"),
        ({"obs_ids": [1, 2, 1]}, "Run 1 is listed twice"),
        ({"obs_ids": [1], "obs_file": "runs.txt"}, "not both"),
        ({"obs_cone": cone("0.01 deg")}, "none lies in observations.obs_cone"),
        ({"required_irf": ["aeff", "rad_max"]}, "run 1 has no rad_max"),
        ({"obs_time": {"start": "2001-01-01", "stop": "2002-01-01"}}, "observations.obs_time"),
    ],
)
def test_bad_selections_are_named(store, choice, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        selected(store, **choice).get_datasets()


def test_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("GAMMAPY_DATA", raising=False)
    with pytest.raises(FileNotFoundError, match=r"\$GAMMAPY_DATA is not set"):
        selected("$GAMMAPY_DATA/hess-dl3-dr1")


def test_missing_and_damaged_files_are_named(own_store):
    (own_store / "run2.fits").unlink()
    with pytest.raises(FileNotFoundError, match="Run 2: no such .*run2.fits"):
        selected(own_store)
    index = own_store / "hdu-index.fits.gz"
    for content in (index.read_bytes()[:100], b"", b"text"):
        index.write_bytes(content)
        with pytest.raises(ValueError, match="as a DL3 data store"):
            selected(own_store)


@pytest.mark.parametrize(
    "text",
    [
        "3\n1\n",
        "\ufeffOBS_ID\r\n3\r\n\r\n1",
        '# my runs\n"obs_id";"note"\n"3";good\n;\n001;bad # cloudy\n',
        "3.0\t20.5\n1.0\t31\n",
    ],
)
def test_run_lists_as_people_save_them(store, tmp_path, text):
    (tmp_path / "runs.txt").write_bytes(text.encode())
    assert selected(store, obs_file=tmp_path / "runs.txt").observations.ids == ["3", "1"]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "lists no run"),
        (b"1, 2, 3\n", "one run id in each line"),
        (b"1, 2\n3, 4\n", "one run id in each line"),
        (b"My runs\n1\n", "line 1: 'My' is not a run id"),
        (b"1\n2.5\n", "line 2"),
        ("1\n".encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_ambiguous_run_lists_are_refused(tmp_path, content, message):
    (tmp_path / "runs.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_run_list(tmp_path / "runs.txt", [1, 2, 3, 4])
