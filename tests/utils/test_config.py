import pytest

from gammapy_nn.utils import config
from gammapy_nn.utils.config import ConfigPath, StrictModel, read_yaml, validate

CLEAN = "output: out/model\nnumber: 1e3\nrun: 010\n"


class Settings(StrictModel):
    output: ConfigPath
    number: float = 0
    run: int = 0


def read(folder, content):
    path = folder / "config.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return validate(Settings, read_yaml(path), source=path)


@pytest.mark.parametrize(
    "content",
    [CLEAN, "\ufeff" + CLEAN.replace("\n", "\r\n"), CLEAN.encode("utf-16"), "---\n" + CLEAN],
    ids=["clean", "Windows", "UTF-16", "document mark"],
)
def test_as_editors_save_it(tmp_path, content):
    found = read(tmp_path, content)
    assert (found.output, found.number, found.run) == (tmp_path / "out/model", 1000, 10)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("- a\n", "'key: value' lines, not a list"),
        (CLEAN + "run: 2\n", "line 4: the key 'run' is already set in line 3"),
        (CLEAN + "\tx: 2\n", "line 4: YAML does not allow a tab"),
        (CLEAN + "x: [1,", "line 4"),
        (CLEAN.replace("number", "Nmber"), "unknown key 'Nmber' .did you mean 'number'"),
        (CLEAN.replace("1e3", "1,5"), "number: .*not '1,5'"),
        (CLEAN.replace("1e3", ".nan"), "number: .*finite"),
        ("run: 1\n", "output: this key is required"),
        ("output: café\n".encode("cp1252"), "not YAML text in UTF-8"),
        (b"\x89HDF\r\n\x1a\n\0\0", "not YAML text in UTF-8"),
        ("output: !!python/name:os.getcwd\n", "line 1: could not determine a constructor"),
    ],
)
def test_refusals_name_the_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=f"(?s)config.yaml.*{cause}"):
        read(tmp_path, content)


def test_size_limit(tmp_path):
    with pytest.raises(ValueError, match="larger than the 4 MiB"):
        read(tmp_path, CLEAN + "#" * config.MAX_BYTES)
