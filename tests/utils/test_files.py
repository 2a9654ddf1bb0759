import pytest

from gammapy_nn.utils.files import atomic_path, existing_file


def test_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="disk"), atomic_path(path, overwrite=True) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_overwrites_only_when_asked(tmp_path):
    path = tmp_path / "new" / "result.txt"
    with atomic_path(path) as partial:
        partial.write_text("first")
    with pytest.raises(FileExistsError, match="overwrite"), atomic_path(path):
        pass
    with atomic_path(path, overwrite=True) as partial:
        partial.write_text("second")
    assert path.read_text() == "second"


def test_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("NO_SUCH_FOLDER", raising=False)
    with pytest.raises(FileNotFoundError, match=r"\$NO_SUCH_FOLDER is not set"):
        existing_file("$NO_SUCH_FOLDER/file.fits")
