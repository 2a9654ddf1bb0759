import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gammapy_nn.utils import model_file
from gammapy_nn.utils.model_file import read_model_file, write_model_file

save_file = pytest.importorskip("safetensors.numpy").save_file

META = {"name": "größe", "range": [0.5, None]}
ARRAYS = {"a/b": np.arange(6.0, dtype=">f8").reshape(2, 3).T, "none": np.empty(0, np.uint64)}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    write_model_file(path, META, ARRAYS)
    return path


def test_round_trip(path):
    meta, arrays = read_model_file(path)
    assert meta == META
    assert arrays.keys() == ARRAYS.keys()
    assert_array_equal(arrays["a/b"], ARRAYS["a/b"])


@given(share=st.floats(0, 0.999))
def test_truncated(path, share):
    content, cut = path.read_bytes(), path.with_name("cut")
    cut.write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match="cut is damaged"):
        read_model_file(cut)


def test_no_changed_byte_goes_unnoticed(path):
    changed = path.with_name("changed")
    for place in range(path.stat().st_size):
        content = bytearray(path.read_bytes())
        content[place] ^= 1
        changed.write_bytes(content)
        with pytest.raises(ValueError, match="changed (is damaged|is not a|has model format)"):
            read_model_file(changed)


def test_newer_and_foreign_files(tmp_path, monkeypatch):
    save_file({"weights": np.ones(3)}, tmp_path / "foreign")
    with pytest.raises(ValueError, match="foreign is not a gammapy_nn model"):
        read_model_file(tmp_path / "foreign")
    with monkeypatch.context() as patch:
        patch.setattr(model_file, "VERSION", 99)
        write_model_file(tmp_path / "new", META, ARRAYS)
    with pytest.raises(ValueError, match="new has model format version 99, newer"):
        read_model_file(tmp_path / "new")
