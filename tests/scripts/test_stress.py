"""Each input of each command, damaged in each way, and a full disk: a plain message, no loss."""

import resource
import shutil
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from gammapy.maps import Map, WcsGeom

from gammapy_nn.reco import read_events
from gammapy_nn.scripts.main import cli
from tests.analysis.mock_store import TARGET, settings, source, write_store
from tests.dl3 import toy
from tests.seeds import seed
from tests.sky import GEOM, circle, wobble_runs

TESTS = Path(__file__).parents[1]
COPIED = {
    "table.fits": "reco/data/energy_forest_v1.fits",
    "forest.safetensors": "reco/data/energy_forest_v1.safetensors",
    "dl2.h5": "reco/data/energy_pair_v1.dl2.h5",
    "pair.safetensors": "reco/data/energy_pair_v1.safetensors",
    "maker.fits": "makers/data/maker_v1.fits.gz",
}
#: For each command line: the inputs to damage. All write to ``out``.
COMMANDS = {
    "separate dataset.fits --exclusion mask.fits --n-members 1 -o out/result.fits": [
        "dataset.fits",
        "mask.fits",
    ],
    "apply table.fits -m forest.safetensors -o out/events.fits": [
        "table.fits",
        "forest.safetensors",
    ],
    "apply table.parquet -m forest.safetensors -o out/events.fits": ["table.parquet"],
    "apply dl2.h5 -m pair.safetensors -o out/events.h5": ["dl2.h5"],
    "train train.yaml": ["train.yaml", "gammas.fits"],
    "dl3 dl3.yaml": ["dl3.yaml", "gammas.fits", "events.fits"],
    "run run.yaml": ["run.yaml", "maker.fits", "target.fits", "models.yaml"],
}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, store = (tmp_path_factory.mktemp(name) for name in ("inputs", "store"))
    for name, path in COPIED.items():
        shutil.copy(TESTS / path, folder / name)
    wobble_runs().sample(seed()).stack_reduce().write(folder / "dataset.fits")
    free = ~GEOM.to_image().region_mask([circle(0.5)])
    Map.from_geom(free.geom, data=free.data.astype(int)).write(folder / "mask.fits")
    image = WcsGeom.create(skydir=TARGET, width=3, binsz=0.1)
    image.region_mask([circle(0.5, TARGET)], inside=False).write(folder / "target.fits")
    read_events(folder / "table.fits").write(folder / "table.parquet")
    toy.write(folder / "gammas.fits", 5000)
    toy.observe(1).write(folder / "events.fits")
    source().write(folder / "models.yaml", write_covariance=False)
    background = {"exclusion": "target.fits", "parameters": {"acceptance_file": "maker.fits"}}
    general = {"outdir": "out", "models_file": "models.yaml"}
    configs = {
        "train": {"task": "energy", "gammas": "gammas.fits", "output": "out/model.safetensors"}
        | {"features": ["reco_energy"], "n_trees": 5},
        "dl3": {"output": "out", "events": "events.fits", "gammas": "gammas.fits"},
        "run": settings(
            write_store(store, 1), general=general, datasets={"background": background}
        ),
    }
    for name, config in configs.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
    return folder


@pytest.fixture
def folder(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "work"))
    return Path()


def run(command):
    return CliRunner().invoke(cli, [*command.split(), "--overwrite"])


def results(folder):
    files = (path for path in (folder / "out").rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if "cache" not in path.parts}


def damaged(folder, name):
    whole = (folder / name).read_bytes()
    yield b""
    yield bytes(range(256)) * 40
    others = {"maker.fits", "pair.safetensors", "train.yaml"} - {name}
    for other in sorted(others):
        if not other.endswith(Path(name).suffix) or other == "maker.fits":
            yield (folder / other).read_bytes()
    if not name.endswith(".yaml"):  # a part of a text can be a whole one
        yield from (whole[:length] for length in (100, len(whole) // 2))


@pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")
@pytest.mark.parametrize("command", COMMANDS)
def test_bad_input_is_named_and_loses_no_result(folder, command):
    result = run(command)
    assert result.exit_code == 0, result.output
    before = results(folder)
    for name in COMMANDS[command]:
        whole = (folder / name).read_bytes()
        for i, content in enumerate(list(damaged(folder, name))):
            (folder / name).write_bytes(content)
            result = run(command)
            assert result.exit_code == 1 and name in result.output, (name, i, result.output)
            assert results(folder) == before
        (folder / name).write_bytes(whole)

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, before.values())) // 2, limits[1]))
    try:
        result = run(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 1 and "Is the disk full?" in result.output, result.output
    assert results(folder) == before
