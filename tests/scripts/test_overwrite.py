"""With ``--overwrite``, no command replaces an input or removes a file that is not its own."""

import shutil
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from gammapy.modeling.models import Models

from gammapy_nn import EnsembleSeparationEstimator
from gammapy_nn.analysis import NNAnalysis, report
from gammapy_nn.scripts.main import cli
from gammapy_nn.utils.job import hold_folder
from tests.analysis.mock_store import settings, source, write_store
from tests.seeds import seed
from tests.sky import wobble_runs


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("store"), 1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report.Section, "add_plot", lambda *arguments: None)
    Path("out").mkdir()


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def command(*words):
    return CliRunner().invoke(cli, [*words, "--overwrite"])


def config(store, name="config.yaml", method="reflected", **sections):
    sections["general"] = {"outdir": "out"} | sections.get("general", {})
    Path(name).write_text(yaml.safe_dump(settings(store, "1d", method, **sections)))
    return name


def assert_refused(monkeypatch, message, *words):
    for cls, name in ((NNAnalysis, "get_datasets"), (EnsembleSeparationEstimator, "run")):
        monkeypatch.setattr(cls, name, lambda *arguments: pytest.fail("the work has started"))
    before, result = everything(), command(*words)
    assert result.exit_code == 1 and message in result.output, result.output
    assert everything() == before


def test_a_workflow_spares_each_kind_of_input(store, monkeypatch):
    source().write("out/best-fit-models.yaml")
    shutil.copy("out/best-fit-models.yaml", "out/start.yaml")
    shutil.copy(
        Path(__file__).parents[1] / "makers/data/maker_v1.fits.gz", "out/background-maker.fits"
    )
    Path("out/runs.ecsv").write_text("1")
    Path("mask.reg").write_text("icrs;circle(83.6,-22,0.3)")
    own = shutil.copytree(store, "store")
    maker = {"background": {"parameters": {"acceptance_file": "out/background-maker.fits"}}}
    for changes in (
        {"general": {"models_file": "out/best-fit-models.yaml"}},
        {"general": {"models_file": "out/start.yaml"}},  # by its covariance
        {"method": "nn", "datasets": maker},
        {"observations": {"obs_file": "out/runs.ecsv"}},
        {"name": "out/config-used.yaml"},
        {"general": {"datasets_file": "config.yaml"}},
        {"general": {"datasets_file": "store/run1.fits"}},
        {"general": {"datasets_file": "store/hdu-index.fits.gz"}},
        {"general": {"log": {"filename": "config.yaml", "filemode": "w"}}},
        {"general": {"log": {"filename": "store/run1.fits"}}},
        {"general": {"datasets_file": "mask.reg"}, "compare": {"exclusion": "mask.reg"}},
    ):
        assert_refused(monkeypatch, "is an input", "run", config(own, **changes))


@pytest.mark.parametrize(
    "general", [{"datasets_file": "out/runs.ecsv"}, {"log": {"filename": "out/report.html"}}]
)
def test_a_workflows_outputs_differ(store, monkeypatch, general):
    assert_refused(monkeypatch, "named twice", "run", config(store, general=general))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("m-source.fits -o r.fits --flux --model m.yaml", "is an input"),
        ("m-source-1.fits -o r.fits --flux --model m.yaml", "is an input"),
        ("m-source.fits -o ./m-source.fits", "is an input"),
        ("p-flux.png -o r.fits --flux --plot p.png", "is an input"),
        ("p-flux.png -o n-source-0.fits --flux --model n.yaml", "named twice"),
        ("m-source.fits -o q-sources.png --plot q.png --n-sources 2", "named twice"),
    ],
)
def test_separate_knows_the_files_beside_its_outputs(monkeypatch, arguments, message):
    for name in ("m-source.fits", "m-source-1.fits", "p-flux.png"):
        Path(name).write_text("input")
    assert_refused(monkeypatch, message, "separate", *arguments.split())


def test_separate_refuses_a_run_twice():
    wobble_runs().sample(seed())[0].write("run.fits")
    shutil.copy("run.fits", "copy.fits")
    for other in ("run.fits", "copy.fits"):
        result = command("separate", "run.fits", other, "-o", "r.fits")
        assert result.exit_code == 1 and "would count twice" in result.output


def test_files_of_others_stay(store):
    mine = ["flux-points.fits", "best-fit-models.yaml", "separation-model-source.fits"]
    mine += ["datasets/mine.fits", "cache/run-1.fits", ".partial-of-another-command/x.fits"]
    mine += [f"cache/maker-{32 * '0'}.fits"]
    for name in mine:
        Path("out", name).parent.mkdir(exist_ok=True)
        Path("out", name).write_text("mine")
    for _ in range(2):
        assert command("run", config(store, method="nn")).exit_code == 0
        assert [Path("out", name).read_text() for name in mine] == ["mine"] * len(mine)


@pytest.mark.parametrize("busy", ["out", "shared-cache"])
def test_a_second_job_in_a_busy_folder_is_refused(store, monkeypatch, busy):
    name = config(store, general={"cache_dir": "shared-cache"})
    with hold_folder(Path(busy)):
        assert_refused(monkeypatch, "Another job", "run", name)
        if busy == "out":
            for demo in ("separation", "events"):
                assert_refused(monkeypatch, "Another job", "demo", demo, "--out", "out")


@pytest.mark.parametrize("name", ["résultats", "结果 #1: " + 12 * "a long name "])
def test_models_are_read_back_from_any_folder(store, name):
    source().write("model.yaml")
    general = {"outdir": name, "models_file": "model.yaml"}
    changes = {"general": general, "separation": {"flux": True, "n_members": 1}}
    Path("config.yaml").write_text(yaml.safe_dump(settings(store, **changes)))
    result = command("run", "config.yaml")
    assert result.exit_code == 0, result.output
    dataset = f"{name}/datasets/stacked.fits"
    options = ["--flux", "--n-members=1", "--model", f"{name}/modèle.yaml", "-o", "r.fits"]
    assert command("separate", dataset, *options).exit_code == 0
    Path(name).rename("déplacé")
    for file in ("separation-model", "best-fit-models", "modèle"):
        assert Models.read(f"déplacé/{file}.yaml").names[0] == "source"
