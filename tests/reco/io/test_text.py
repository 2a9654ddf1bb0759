import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from gammapy_nn.reco import read_events
from gammapy_nn.reco.io import text

CLEAN = "event_id,true_energy [TeV],size\n9007199254740993,1.5,100.25\n2,0.25,30.5\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "events.csv"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_events(path)

    return read


SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Gamma rays, 2024\n\n" + CLEAN,
    "comments": "# made today\n" + CLEAN + "# end\n",
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "capitals": CLEAN.replace("event_id,true_energy [TeV]", "EVENT_ID,True_Energy (TeV)"),
    "row of units": CLEAN.replace(" [TeV],size", ",size\n-,TeV,"),
    "savetxt": "# " + CLEAN.replace(" [", "[").replace(",", " "),
}


@pytest.mark.parametrize("way", SAVED)
def test_as_people_save_it(read, way):
    found = read(SAVED[way])
    assert sorted(found.colnames) == ["event_id", "size", "true_energy"]
    assert found["event_id"].tolist() == [2**53 + 1, 2]
    assert found["true_energy"].tolist() == [1.5, 0.25]
    assert found["true_energy"].unit == u.TeV
    assert found["size"].tolist() == [100.25, 30.5]


@pytest.mark.parametrize("missing", ["", "NaN", "NA", "--", "#N/A"])
def test_missing_values(read, missing):
    found = read(CLEAN.replace("\n2,", f"\n{missing},").replace("100.25", missing))
    assert found["size"].tolist() == [None, 30.5]
    assert found["event_id"].tolist() == [2**53 + 1, None]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "it is empty"),
        (CLEAN.encode("utf-16"), "text in UTF-8"),
        ("größe,x\n1,2\n".encode("cp1252"), "text in UTF-8"),
        (CLEAN + "3,0.5", "line 4 has 2 values, the header 3"),
        (CLEAN + "3,0,5,7", "line 4 has 4 values, the header 3"),
        ("a;b\n1,234;2\n", "'1,234', column 'a', may mark decimals or thousands"),
        (CLEAN + "Total,1.75,130.75\n", "its last row is a 'Total'"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
    ],
)
def test_refusals_name_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"events.csv.*{cause}"):
        read(content)


def test_size_limit(read, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 20)
    with pytest.raises(ValueError, match="limited to 1 GiB"):
        read(CLEAN)


@given(
    st.lists(st.tuples(st.integers(-(2**62), 2**62), st.floats(allow_nan=False)), min_size=1),
    st.sampled_from(",;\t| "),
)
def test_numbers_come_back_exactly(read, rows, separator):
    lines = [f"n{separator}x", *(f"{n}{separator}{x!r}" for n, x in rows)]
    found = read("\n".join(lines))
    assert list(zip(found["n"].tolist(), found["x"].tolist(), strict=True)) == rows


def test_csv_of_astropy(toy_gammas, tmp_path):
    gammas = toy_gammas(50)
    Table(gammas).write(tmp_path / "e.csv")
    assert np.array_equal(read_events(tmp_path / "e.csv").as_array(), gammas.as_array())
