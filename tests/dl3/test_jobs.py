"""What an export leaves out, refuses, and never harms."""

import numpy as np
import pytest
from astropy.table import vstack
from gammapy.data import DataStore

from gammapy_nn.dl3 import (
    Cuts,
    IRFs,
    MonteCarlo,
    Run,
    make_irfs,
    read_runs,
    split_runs,
    write_data_store,
    write_drift_stores,
)
from gammapy_nn.reco.io import RunInfo
from gammapy_nn.utils.job import Job
from tests.dl3 import toy
from tests.dl3.toy import run_command as dl3

UNIX = {"time_format": "unix"}
POINTING = {"events": "run*.fits", "gammas": "gammas.fits", "runs": UNIX}
DRIFT = {"mode": "drift", "events": "run*.fits", "f_hit": [0, 1], "cuts": 0.5, "runs": UNIX}
MODELS = {"NNENERGY": "Forest 01", "NNDIRECT": "Disp 02", "NNSCORE": "Trees 03"}


@pytest.fixture
def folder(tmp_path):
    toy.write(tmp_path / "gammas.fits", 5000)
    toy.steady_run(500).write(tmp_path / "run.fits")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def second_run(n):
    return toy.steady_run(500, obs_id=8, start=1200, number=1)[:n]


@pytest.mark.parametrize(("config", "store"), [(POINTING, "out"), (DRIFT, "out/class_00")])
@pytest.mark.parametrize(("n", "name"), [(0, "run2.fits"), (1, "Run 8"), (5, "Run 8")])
def test_a_run_with_too_few_events_is_left_out(folder, config, store, n, name, caplog):
    second_run(n).write(folder / "run2.fits")
    result = dl3(folder, **config)
    assert DataStore.from_dir(folder / store).obs_ids.tolist() == [7]
    lines = (caplog.text + result.output).splitlines()
    assert any(name in line and "It is left out" in line for line in lines)
    result = dl3(folder, **config | {"events": "run2.fits", "output": "none"})
    assert result.exit_code == 1 and "No run is left" in result.output and name in result.output
    assert not (folder / "none").exists()


def test_too_few_events_in_python(irfs, tmp_path, caplog):
    unpointed = toy.steady_run(500, obs_id=9, start=2400, number=2)
    unpointed["pointing_alt"][:] = np.nan
    runs = split_runs(vstack([toy.steady_run(500), second_run(3), unpointed]), **UNIX)
    assert "Run 9: the pointing is missing" in caplog.text
    assert write_data_store(tmp_path / "a", runs, irfs).obs_ids.tolist() == [7]
    assert "Run 8: it has too few events (3, and needs 10). It is left out" in caplog.text
    assert {len(own.obs_ids) for own in write_drift_stores(tmp_path / "b", runs).values()} == {1}
    with pytest.raises(ValueError, match="No run is left"):
        write_data_store(tmp_path / "c", runs[1:], irfs)


@pytest.mark.parametrize(
    ("config", "key", "source", "place"),
    [
        (POINTING, "events", "run.fits", "out/run_000007.fits"),
        (POINTING, "gammas", "gammas.fits", "out/run_000007.fits"),
        (POINTING, "gammas", "gammas.fits", "out/irfs/zenith_20.000.fits"),
        (POINTING, "training", "run.fits", "out/obs-index.fits.gz"),
        (DRIFT, "events", "run.fits", "out/class_00/run_000007.fits"),
        (DRIFT, "events", "run.fits", "out/classes.ecsv"),
    ],
)
def test_an_input_is_never_replaced(folder, config, key, source, place):
    (folder / place).parent.mkdir(parents=True)
    (folder / place).write_bytes((folder / source).read_bytes())
    before = contents(folder / "out")
    result = dl3(folder, "--overwrite", **config | {key: place})
    assert result.exit_code == 1 and f"{place} is an input" in result.output
    assert contents(folder / "out") == before


def test_inputs_are_never_replaced_in_python(irfs, tmp_path):
    toy.steady_run(500).write(tmp_path / "run_000007.fits")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="is an input"):
        write_data_store(tmp_path, read_runs(tmp_path / "run_*", **UNIX), irfs, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("config", [POINTING, DRIFT])
def test_a_busy_folder_is_refused(folder, config):
    with Job(folder / "out", [], [], overwrite=False):
        result = dl3(folder, **config)
    assert result.exit_code == 1 and "Another job is writing" in result.output


def test_overwrite_deletes_nothing(folder):
    second_run(500).write(folder / "run2.fits")
    assert dl3(folder, **POINTING).exit_code == 0
    before = contents(folder / "out")
    assert dl3(folder, "--overwrite", **POINTING | {"events": "run.fits"}).exit_code == 0
    assert contents(folder / "out").keys() == before.keys()
    assert DataStore.from_dir(folder / "out").obs_ids.tolist() == [7]


def write_with_models(folder, odd=None, keyword="NNSCORE"):
    """Runs and simulations that went through `MODELS`, but for one model of the file ``odd``."""
    simulated = {
        "gammas.fits": toy.simulate(5000),
        "cut.fits": toy.simulate(3000, obs_id=2),
        "protons.fits": toy.simulate(3000, obs_id=3, hadrons=True),
    }
    observed = {"run.fits": (toy.steady_run(500),), "run2.fits": (second_run(500),)}
    for name, (events, *runs) in (simulated | observed).items():
        events.meta.update(MODELS | ({keyword: "Other 09"} if name == odd else {}))
        if runs:
            events["f_hit"] = 0.5
            toy.write_tables(folder / name, events, *runs)
        else:
            events.write(folder / name, overwrite=True)


@pytest.mark.parametrize(
    ("odd", "keyword", "kind"),
    [
        ("run2.fits", "NNENERGY", "energy"),
        ("gammas.fits", "NNDIRECT", "direction"),
        ("protons.fits", "NNSCORE", "score"),
        ("cut.fits", "NNSCORE", "score"),
    ],
)
def test_different_models_are_refused(folder, odd, keyword, kind):
    write_with_models(folder, odd, keyword)
    result = dl3(folder, **POINTING, hadrons="protons.fits", cuts={"gammas": "cut.fits"})
    assert result.exit_code == 1 and not (folder / "out").exists()
    assert odd in result.output and f"different models: the {kind} comes from" in result.output


def test_different_models_in_drift_mode(folder):
    write_with_models(folder, "protons.fits")
    result = dl3(folder, **DRIFT | {"cuts": {"gammas": "gammas.fits", "hadrons": "protons.fits"}})
    assert "protons.fits) went through different models" in result.output


def test_reused_irfs_remember_their_models(folder):
    write_with_models(folder, "run2.fits")
    assert dl3(folder, gammas="gammas.fits").exit_code == 0
    reuse = {"irf_files": "out/irfs/*.fits", "runs": UNIX}
    output = dl3(folder, events="run2.fits", **reuse).output
    assert "run2.fits) and the IRFs of" in output and "zenith_20.000.fits went through" in output
    assert dl3(folder, events="run.fits", **reuse).exit_code == 0
    irfs = IRFs.read(folder / "out/irfs/zenith_20.000.fits")
    assert irfs.models == {"energy": "Forest 01", "direction": "Disp 02", "score": "Trees 03"}
    unrecorded = Run(toy.steady_run(500), **UNIX)
    assert unrecorded.to_observation(irfs).aeff == irfs.to_gammapy()["aeff"]


def test_different_models_in_python(folder):
    write_with_models(folder, "cut.fits")
    with pytest.raises(ValueError, match="gammas.fits and .*cut.fits went through different"):
        MonteCarlo.read([folder / "gammas.fits", folder / "cut.fits"])
    events, runs = toy.simulate(5000)
    events.meta.update(MODELS)
    cuts = Cuts.optimize(MonteCarlo.read(folder / "cut.fits"))
    with pytest.raises(ValueError, match="the gammas and the sample of the cuts went through"):
        make_irfs(MonteCarlo(events, RunInfo(runs)), cuts)
    with pytest.raises(ValueError, match="the sample of the cuts went through"):
        read_runs(folder / "run.fits", **UNIX)[0].to_event_list(cuts)
