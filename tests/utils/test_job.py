import errno
import json
import os
import subprocess
import sys

import pytest

from gammapy_nn.utils.files import check_outputs
from gammapy_nn.utils.job import Job


def write(folder, names, text="ours", inputs=(), overwrite=True, kind="test"):
    with Job(folder, [folder / name for name in names], inputs, overwrite, kind) as job:
        for name in names:
            job.place(folder / name).write_text(text)


def content(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.mark.parametrize(
    "alias", ["same", "dots", "link", "hard link", "linked folder", "variable"]
)
def test_an_input_is_refused_under_any_name(tmp_path, monkeypatch, alias):
    (given := tmp_path / "in.fits").write_text("input")
    (tmp_path / "sub").mkdir()
    (tmp_path / "link").symlink_to(given)
    (tmp_path / "here").symlink_to(tmp_path)
    os.link(given, tmp_path / "hard")
    monkeypatch.setenv("PLACE", str(tmp_path))
    other = {
        "same": given,
        "dots": tmp_path / "sub/../in.fits",
        "link": tmp_path / "link",
        "hard link": tmp_path / "hard",
        "linked folder": tmp_path / "here/in.fits",
        "variable": "$PLACE/in.fits",
    }[alias]
    for output, source in ((other, given), (given, other)):
        with pytest.raises(ValueError, match="is an input"):
            check_outputs([output], [source], overwrite=True)


@pytest.mark.parametrize("second", ["a.fits", "sub/../a.fits", "A.FITS", "a.fits/report.json"])
def test_outputs_must_differ(tmp_path, second):
    with pytest.raises(ValueError, match="named twice"):
        Job(tmp_path / "new", [tmp_path / "a.fits", tmp_path / second], [], True)
    assert not list(tmp_path.iterdir())


def test_only_unchanged_files_of_an_earlier_job_are_removed(tmp_path):
    write(tmp_path, ["stale", "sub/stale", "edited", "read", "again"])
    write(tmp_path, ["other"], kind="another kind")
    (tmp_path / "edited").write_text("mine")
    (tmp_path / "stranger").write_text("mine")
    write(tmp_path, ["again"], "new", inputs=[tmp_path / "read"])
    assert content(tmp_path) == {
        "again": "new",
        "edited": "mine",
        "other": "ours",
        "read": "ours",
        "stranger": "mine",
    }


def test_nothing_is_removed_without_overwrite_or_without_a_kind(tmp_path):
    write(tmp_path, ["first"])
    write(tmp_path, ["second"], overwrite=False)
    write(tmp_path, ["third"], kind=None)
    assert set(content(tmp_path)) == {"first", "second", "third"}
    with pytest.raises(FileExistsError, match="--overwrite"):
        write(tmp_path, ["first"], overwrite=False)
    write(tmp_path, ["last"])
    assert set(content(tmp_path)) == {"third", "last"}


def test_a_record_reaches_nothing_outside_its_folder(tmp_path):
    write(folder := tmp_path / "out", ["a", "../beside"])
    (record,) = folder.glob(".*.json")
    digest = json.loads(record.read_text())["files"]["a"]
    for text in (json.dumps({"files": {"../beside": digest}}), "damaged", "[]"):
        record.write_text(text)
        write(folder, ["b"])
        assert set(content(tmp_path)) == {"out/a", "out/b", "beside"}


def test_a_failed_job_changes_nothing(tmp_path):
    write(tmp_path / "old", ["a", "b"])
    before = sorted(tmp_path.rglob("*")), content(tmp_path)
    for folder in (tmp_path / "old", tmp_path / "new/deep"):
        with pytest.raises(OSError, match="disk full"), Job(folder, [], [], True, "test") as job:
            job.place(folder / "a").write_text("half")
            raise OSError(errno.ENOSPC, "No space left on device")
    assert (sorted(tmp_path.rglob("*")), content(tmp_path)) == before


def test_an_output_that_is_named_late_still_spares_the_inputs(tmp_path):
    (given := tmp_path / "in").write_text("input")
    with pytest.raises(ValueError, match="is an input"), Job(tmp_path, [], [given], True) as job:
        job.place(tmp_path / "a").write_text("ours")
        job.place(given).write_text("ours")
    assert content(tmp_path) == {"in": "input"}


def test_a_busy_folder_is_refused_until_its_job_is_killed(tmp_path):
    code = (
        "import sys; from gammapy_nn.utils.job import Job\n"
        "with Job(sys.argv[1], [], [], False) as job:\n"
        "    job.place(job.folder / 'half').write_text('half'); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as first:
        first.stdout.readline()
        with pytest.raises(RuntimeError, match="Another job"):
            write(tmp_path, ["a"])
        assert list(tmp_path.rglob("half"))
        first.kill()
    write(tmp_path, ["a"], kind=None)
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_what_a_writer_puts_beside_its_file_comes_along_under_the_same_rules(tmp_path):
    def two_files(path):
        path.write_text("model")
        path.with_name("image.fits").write_text("image")

    (tmp_path / "image.fits").write_text("mine")
    with pytest.raises(FileExistsError, match="image.fits"), Job(tmp_path, [], [], False) as job:
        job.write(tmp_path / "model.yaml", two_files)
    assert content(tmp_path) == {"image.fits": "mine"}
    with Job(tmp_path, [], [], True) as job:
        job.write(tmp_path / "model.yaml", two_files)
        job.write(tmp_path / "note.txt", "text")
    assert content(tmp_path) == {"image.fits": "image", "model.yaml": "model", "note.txt": "text"}
