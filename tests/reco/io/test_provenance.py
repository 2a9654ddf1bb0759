import shutil
from pathlib import Path

import numpy as np
import pytest
import tables
from astropy.table import Table
from ctapipe.io import HDF5Merger

from gammapy_nn.reco import (
    EventFile,
    GammaHadronClassifier,
    LUTEnergyEstimator,
    RFEnergyEstimator,
    apply_models,
    apply_to_file,
    read_events,
    read_model,
)
from gammapy_nn.reco.columns import with_columns
from gammapy_nn.reco.io import check_same_models, model_record
from gammapy_nn.reco.io.provenance import Identity

RECO = Path(__file__).parents[1]
DATA = RECO / "data"


def identity(model):
    return Identity.of(*model._pack()).name


@pytest.fixture(scope="module")
def retrained(toy_gammas):
    """The class and the settings of ``toy_model``, trained on other showers."""
    return RFEnergyEstimator(["size", "impact"], n_trees=20).fit(toy_gammas(300, seed=7))


@pytest.fixture(scope="module")
def classifier(toy_gammas, toy_model):
    """It takes ``reco_energy`` as an input."""
    samples = [apply_models(toy_model, toy_gammas(300, seed=number)) for number in (3, 4)]
    return GammaHadronClassifier(["reco_energy", "impact"], method="bdt").fit(*samples)


def test_a_model_keeps_its_identity_in_a_file(
    toy_model, pair_model, classifier, toy_gammas, tmp_path
):
    samples = toy_gammas(300, seed=3), toy_gammas(300, seed=4)
    cuts = GammaHadronClassifier(["size", "impact"], method="cuts").fit(*samples)
    stored = [read_model(path) for path in sorted(RECO.rglob("*_v1.safetensors"))]
    models = [toy_model, pair_model, classifier, cuts, *stored]
    for model in models:
        model.write(tmp_path / "model", overwrite=True)
        assert identity(read_model(tmp_path / "model")) == identity(model)
    assert len(set(map(identity, models))) == len(models) > 10


@pytest.mark.parametrize("suffix", ["fits", "ecsv", "parquet", "hdf5"])
def test_tables_keep_the_record(toy_model, classifier, toy_gammas, tmp_path, suffix):
    events = toy_gammas(5, seed=1)
    found = apply_models([toy_model, classifier], events)
    expected = {
        "energy": identity(toy_model),
        "score": identity(classifier),
        "energy behind the score": identity(toy_model),
    }
    assert model_record(found[:2]) == expected
    assert model_record(events) == {}
    found.write(tmp_path / f"e.{suffix}", **({"path": "events"} if suffix == "hdf5" else {}))
    assert model_record(read_events(tmp_path / f"e.{suffix}")) == expected


def test_predictions_made_by_hand_end_the_record(toy_model, retrained, toy_gammas):
    events = apply_models(toy_model, toy_gammas(5, seed=1))
    assert model_record(with_columns(events, retrained.predict(events))) == {}
    assert model_record(events) == {"energy": identity(toy_model)}


def test_a_score_from_an_energy_that_was_replaced(toy_model, retrained, classifier, toy_gammas):
    events = toy_gammas(5, seed=1)
    whole = apply_models([toy_model, classifier], events)
    in_steps = apply_models(classifier, apply_models([retrained, toy_model], events))
    assert check_same_models({"a": whole, "b": in_steps}) == model_record(whole)
    stale = apply_models([retrained, classifier, toy_model], events)
    with pytest.raises(ValueError, match="a and b went through .* the energy behind the score"):
        check_same_models({"a": whole, "b": stale})


@pytest.mark.parametrize("suffixes", [("h5", "h5"), ("h5", "fits"), ("fits", "fits")])
def test_a_second_apply_replaces_its_own_kind(
    pair_model, pair_file, pair_events, tmp_path, suffixes
):
    first, second = tmp_path / f"first.{suffixes[0]}", tmp_path / f"second.{suffixes[1]}"
    apply_to_file(pair_model, pair_file, first)
    later = RFEnergyEstimator(["multiplicity", "reco_h_max"], n_trees=2)
    known = read_events(first)
    later = later.fit(known[[name for name in known.colnames if not name.startswith("tel_")]])
    apply_to_file(later, first, second, chunk_size=200)
    with EventFile(second) as file:
        assert file.models == {
            "energy": identity(later),
            "direction": identity(pair_model),
            "direction behind the energy": identity(pair_model),
        }
        assert all(model_record(chunk.events) == file.models for chunk in file.chunks(300))


def test_ctapipes_merger_keeps_the_record(pair_model, pair_file, tmp_path):
    apply_to_file(pair_model, pair_file, tmp_path / "dl2.h5")
    with HDF5Merger(tmp_path / "merged.h5") as merge:
        merge(tmp_path / "dl2.h5")
    assert model_record(read_events(tmp_path / "merged.h5"))["energy"] == identity(pair_model)


def test_files_that_disagree_are_not_stacked(toy_model, retrained, toy_gammas, tmp_path):
    for number, model in enumerate([toy_model, toy_model, retrained], start=1):
        toy_gammas(5, seed=number).write(tmp_path / "in.fits", overwrite=True)
        apply_to_file(model, tmp_path / "in.fits", tmp_path / f"run{number}.fits")
    assert model_record(read_events(tmp_path / "run[12].fits")) == {"energy": identity(toy_model)}
    with pytest.raises(ValueError, match="run1.fits and .*run3.fits went through .* the energy"):
        read_events(tmp_path / "run*.fits")


@pytest.mark.parametrize("name", ["energy_lut_v1.fits", "energy_pair_v1.dl2.h5"])
def test_files_of_version_1_agree_with_our_models(name, caplog):
    new = {"energy": identity(LUTEnergyEstimator.read(DATA / "energy_lut_v1.safetensors"))}
    old = read_events(DATA / name)
    check_same_models({"old": old, "as old": old})
    assert not caplog.records
    assert check_same_models({"old": old, "new": new})["energy"] == new["energy"]
    assert "Cannot check that old went through the same models" in caplog.text


def test_ctapipes_reconstructors_are_known_by_their_prefix(tmp_path):
    path = shutil.copy(DATA / "energy_pair_v1.dl2.h5", tmp_path / "theirs.h5")
    with tables.open_file(path, "r+") as h5:
        node = h5.get_node("/dl2/event/subarray/energy/NNEnergy")
        rows = node.read()
        rows.dtype = np.dtype(
            [(n.replace("NNEnergy", "Forest"), rows.dtype[n]) for n in node.colnames]
        )
        h5.create_table("/dl2/event/subarray/energy", "Forest", rows)
    chosen = read_events(path, {"reco_energy": "Forest_energy"})
    assert model_record(chosen)["energy"] == "ctapipe Forest"
    with pytest.raises(ValueError, match="from ctapipe Forest in the first"):
        check_same_models({"theirs": chosen, "ours": read_events(path)})
    with tables.open_file(path, "r+") as h5:
        h5.remove_node("/dl2/event/subarray/energy/NNEnergy")
    assert model_record(read_events(path))["energy"] == "ctapipe Forest"


def test_another_column_is_not_credited_to_the_model(tmp_path):
    table = Table({"reco_energy": [1.0], "theirs": [2.0]}, meta={"NNENERGY": "Forest 1234"})
    table.write(tmp_path / "e.fits")
    assert model_record(read_events(tmp_path / "e.fits", {"reco_energy": "theirs"})) == {}
