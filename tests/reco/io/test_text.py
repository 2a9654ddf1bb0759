import io

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given, settings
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
    "words": CLEAN.replace("event_id,true_energy", "Event ID,True Energy"),
    "units in cells": CLEAN.replace(" [TeV]", "")
    .replace(",1.5,", ",1.5 TeV,")
    .replace(".25,3", ".25 TeV,3"),
    "spaces and decimal commas": CLEAN.replace(" [", "[").replace(",", " ").replace(".", ","),
    "a row commented out": CLEAN + "#3,0.5,7\n",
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


@pytest.mark.parametrize("missing", ["", "NaN", "NA", "--", "#N/A", "#REF!"])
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
        ("a;b\n950;1\n1.200;15,5\n", "in line 3, the point in '1.200', column 'a', may mark"),
        ("a;b\n1.200;15\n", "'1.200', column 'a', may mark decimals or thousands"),
        ("a\tb\n1.200\t15\n", "'1.200', column 'a', may mark decimals or thousands"),
        ("a\n1.200\n950\n", "'1.200', column 'a', may mark decimals or thousands"),
        ('a,b\n"1,200",15.5\n', "'1,200', column 'a', may mark decimals or thousands"),
        ("a;b\n1.5;1\n\n2,5;2\n", "has both '1.5' in line 2 and '2,5' in line 4"),
        ("name,a\nb,1\n#c,2\n", "line 3, which starts with '#c', may be a row or a comment"),
        ('a,b\n1,x\n2,"y\n3,z\n', "a quote in line 3 is not closed"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 values"),
        (CLEAN + CLEAN, "line 4 repeats the header"),
        ("a [m],b\n1 km,2\n", "'a' is in m, its cells in km"),
        (CLEAN + "Total,1.75,130.75\n", "its last row is a 'Total'"),
        ("a,a\n1,2\n", "two columns are named 'a'"),
    ],
)
def test_refusals_name_the_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"events.csv.*{cause}"):
        read(content)


@pytest.mark.parametrize(
    ("rows", "a", "b"),
    [
        ("1.200,5;2.350|3;950", [1200.5, 3], [2350, 950]),
        ("1 200;1,5|950;2", [1200, 950], [1.5, 2]),
        ("1'200.5;1|950;2", [1200.5, 950], [1, 2]),
        ("1,234;1,5|2;2", [1.234, 2], [1.5, 2]),
        ("1.234;1.5|2;2", [1.234, 2], [1.5, 2]),
        ("1,200,000;2,350|3;950", [1200000, 3], [2350, 950]),
    ],
)
def test_the_rest_of_the_file_tells_decimals_from_thousands(read, rows, a, b):
    found = read("a;b\n" + rows.replace("|", "\n"))
    assert (found["a"].tolist(), found["b"].tolist()) == (a, b)


@given(
    st.lists(st.tuples(st.integers(-(10**7), 10**7), st.integers(0, 10**7)), min_size=1),
    st.integers(0, 3),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from(";\t"),
)
@settings(max_examples=150)
def test_grouped_numbers_are_right_or_refused(read, rows, digits, marks, separator):
    numbers = [(whole, scaled / 10**digits) for whole, scaled in rows]
    lines = [f"{whole:,}{separator}{other:,.{digits}f}" for whole, other in numbers]
    content = "\n".join([f"a{separator}b", *lines]).translate(str.maketrans(",.", marks))
    try:
        found = read(content)
    except ValueError as error:
        assert "may mark decimals or thousands" in str(error)
    else:
        assert list(zip(found["a"].tolist(), found["b"].tolist(), strict=True)) == numbers


@pytest.mark.parametrize("style", ["csv", "tab", "basic", "ecsv"])
@given(names=st.lists(st.sampled_from(["#1", "#23", "b"]), min_size=1))
def test_a_label_with_a_hash_is_no_comment(read, style, names):
    stream = io.StringIO()
    Table({"name": names, "size": range(len(names))}).write(stream, format=f"ascii.{style}")
    found = read(stream.getvalue() + "# the last line\n")
    assert found["name"].tolist() == names
    assert found["size"].tolist() == list(range(len(names)))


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
