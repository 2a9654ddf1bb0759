import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from gammapy_nn.reco.training_loop import TensorBatches, TrainingOptions, torch_seed, train_network
from tests.seeds import generator, seed

OPTIONS = TrainingOptions(max_epochs=6, learning_rate=0.05, random_state=seed())


def line(n=128, slope=2.0):
    x = (torch.arange(n)[:, None] - n // 2) / 64
    return TensorBatches({"x": x, "y": slope * x + 1}, batch_size=16)


def squared(network, batch):
    return (network(batch["x"]) - batch["y"]).square().sum(1)


def small_network():
    with torch_seed(seed()):
        return nn.Sequential(nn.Linear(1, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))


def failing_after(n_calls):
    calls = iter(range(n_calls))

    def loss(network, batch):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return squared(network, batch)

    return loss


def test_finds_a_line_and_leaves_the_global_seed_alone():
    with torch_seed(seed()):
        network = nn.Linear(1, 1)
    before = torch.get_rng_state()
    options = replace(OPTIONS, max_epochs=40, learning_rate=0.1, weight_decay=0)
    history = train_network(network, squared, line(), options=options)
    assert [network.weight.item(), network.bias.item()] == pytest.approx([2, 1], abs=1e-3)
    assert len(history.training) == 40 and not network.training
    assert torch.equal(before, torch.get_rng_state())


def test_stops_early_and_keeps_the_best_epoch():
    network, validation = small_network(), line(slope=-2)
    options = replace(OPTIONS, max_epochs=50, patience=3, learning_rate=0.003)
    history = train_network(network, squared, line(), validation, options)
    assert len(history.training) == history.best_epoch + 4 < 50
    kept = squared(network, validation.tensors).mean().item()
    assert kept == pytest.approx(min(history.validation), rel=1e-5)
    assert len(history.plot().lines) == 3


def test_resumed_run_equals_an_unbroken_one(tmp_path):
    whole, broken, resumed = small_network(), small_network(), small_network()
    expected = train_network(whole, squared, line(), line(32), OPTIONS)
    options = replace(OPTIONS, checkpoint=tmp_path / "run.checkpoint")
    with pytest.raises(KeyboardInterrupt):
        train_network(broken, failing_after(35), line(), line(32), options)
    assert train_network(resumed, failing_after(30), line(), line(32), options) == expected
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_checkpoint_of_another_job_or_a_foreign_file_is_kept(tmp_path):
    path = tmp_path / "run.checkpoint"
    options = replace(OPTIONS, max_epochs=1, checkpoint=path)
    train_network(small_network(), squared, line(), options=options)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match="differs in: training data"):
        train_network(small_network(), squared, line(slope=3), options=options)
    assert path.read_bytes() == saved
    path.write_text("my notes")
    with pytest.raises(ValueError, match="not a gammapy_nn checkpoint"):
        train_network(small_network(), squared, line(), options=options)
    assert path.read_text() == "my notes"


def test_a_file_that_appears_during_training_is_kept(tmp_path):
    def loss(network, batch):
        (tmp_path / "state").write_text("my notes")
        return squared(network, batch)

    options = replace(OPTIONS, checkpoint=tmp_path / "state")
    with pytest.raises(ValueError, match="not a gammapy_nn checkpoint"):
        train_network(small_network(), loss, line(), options=options)
    assert (tmp_path / "state").read_text() == "my notes"


def test_stored_checkpoint_still_resumes(tmp_path):
    path = shutil.copy(Path(__file__).parent / "data" / "training_v1.checkpoint", tmp_path)
    options = replace(OPTIONS, checkpoint=path, random_state=0)  # the stored training's
    history = train_network(small_network(), failing_after(30), line(), line(32), options)
    assert len(history.training) == 6 and history.validation[-1] < 0.1


def test_bad_input_is_named():
    with pytest.raises(FloatingPointError, match="training loss is not finite"):
        train_network(small_network(), squared, line(slope=np.nan))
    with pytest.raises(ValueError, match="sample is empty"):
        train_network(small_network(), squared, line(0))
    with pytest.raises(ValueError, match="one value a row"):
        train_network(small_network(), lambda *args: squared(*args).mean(), line())
    with pytest.raises(ValueError, match="not available"):
        train_network(small_network(), squared, line(), options=TrainingOptions(device="cuda:99"))
    with pytest.raises(ValueError, match="(?s)max_epochs.*greater than 0"):
        TrainingOptions(max_epochs=0)


@pytest.mark.cuda
def test_trains_on_cuda():
    network = small_network()
    history = train_network(network, squared, line(), line(32), replace(OPTIONS, device="cuda"))
    assert history.validation[-1] < 0.1 and not network[0].weight.is_cuda


@pytest.mark.cuda
@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")], ids=str)
def test_resumes_on_any_device(devices, tmp_path):
    first, second = (replace(OPTIONS, device=d, checkpoint=tmp_path / "state") for d in devices)
    with pytest.raises(KeyboardInterrupt):
        train_network(small_network(), failing_after(25), line(), line(32), first)
    history = train_network(small_network(), squared, line(), line(32), second)
    assert len(history.training) == OPTIONS.max_epochs and history.validation[-1] < 0.1


@given(st.integers(0, 100), st.integers(1, 40))
def test_a_pass_holds_each_row_once(n, batch_size):
    data = TensorBatches({"i": torch.arange(n)}, batch_size)
    batches = [batch["i"].tolist() for batch in data.batches(generator())]
    assert sorted(sum(batches, [])) == list(range(n))
    assert len(batches) == len(data) and all(0 < len(rows) <= batch_size for rows in batches)


def test_early_overfitting_stops_before_patience_ends():
    options = replace(OPTIONS, max_epochs=40, patience=None, overfit=0.02)

    def losses(validation, **changes):
        network = nn.Linear(1, 1)  # without dropout, whose noise can pass for overfitting
        nn.init.zeros_(network.weight)
        nn.init.ones_(network.bias)
        return train_network(network, squared, line(), validation, replace(options, **changes))

    quick, whole = losses(line(slope=-2.0)), losses(line(slope=-2.0), overfit=None)
    assert len(quick.training) < 10 and min(quick.validation) == min(whole.validation)
    assert len(losses(line()).training) == 40
