"""The training loop of every torch model: validation, early stopping and checkpoints."""

import json
import logging
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
import pydantic
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from tqdm.auto import tqdm

from ..utils.device import resolve_device
from ..utils.files import PathLike, expand
from .checkpoints import copy_tensors, read_checkpoint, write_checkpoint

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger(__name__)

WARM_UP = 0.05  # share of all steps over which the learning rate rises

Batch = dict[str, Tensor]
Loss = Callable[[nn.Module, Batch], Tensor]


class Batches(Protocol):
    """Data that can be passed over many times, in memory or from files."""

    def __len__(self) -> int:
        """The number of batches in one pass."""

    def batches(self, rng: np.random.Generator | None) -> Iterator[Batch]:
        """One pass: shuffled and augmented with ``rng``, or plain and in order for None."""

    def fingerprint(self) -> str:
        """A text that changes with the data, so that a checkpoint resumes only its own job."""


class TensorBatches:
    """Batches of rows of tensors in memory.

    Parameters
    ----------
    tensors : dict of `torch.Tensor`
        Tensors of equal length.
    batch_size : int
        The most rows in a batch. Default 256.
    """

    def __init__(self, tensors: Mapping[str, Tensor], batch_size: int = 256) -> None:
        lengths = {name: len(tensor) for name, tensor in tensors.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(f"The tensors must have one length, not {lengths}")
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}")
        self.tensors = dict(tensors)
        self.n_rows = max(lengths.values())
        self.batch_size = batch_size

    def __len__(self) -> int:
        return math.ceil(self.n_rows / self.batch_size)

    def batches(self, rng: np.random.Generator | None) -> Iterator[Batch]:
        order = np.arange(self.n_rows) if rng is None else rng.permutation(self.n_rows)
        # Near-equal batches: a last one of a few rows would take a noisy, full-sized step.
        for rows in torch.from_numpy(order).tensor_split(len(self)) if self.n_rows else ():
            yield {name: tensor[rows] for name, tensor in self.tensors.items()}

    def fingerprint(self) -> str:
        sums = [zlib.crc32(tensor.cpu().numpy().tobytes()) for tensor in self.tensors.values()]
        return f"{self.n_rows} rows in batches of {self.batch_size}, {sums}"


@pydantic.dataclasses.dataclass(frozen=True, config=pydantic.ConfigDict(allow_inf_nan=False))
class TrainingOptions:
    """How `train_network` runs.

    Parameters
    ----------
    max_epochs : int
        Passes over the data. The learning rate rises over the first 5% of them, then falls to
        zero along a cosine. Default 30.
    learning_rate : float
        The peak learning rate. Default 0.003.
    weight_decay : float
        AdamW's decay, on matrices and kernels only. Default 0.01.
    patience : int or None
        Stop after this many epochs without a lower validation loss; None never does. Default 10.
    clip_norm : float or None
        The largest norm of a step's gradient. Default 5.
    random_state : int
        The seed of shuffling, augmentation and dropout. Default 0.
    device : str
        "cpu" (default), "cuda" or "cuda:N".
    checkpoint : path or None
        A file written after each epoch. If it exists, training resumes from it.
    progress : bool
        Show a progress bar. Default False.
    overfit : float or None
        Stop if the best epoch is among the first tenth, and the training loss has since fallen by
        this share while the validation loss rose. Default None.
    """

    max_epochs: PositiveInt = 30
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 1e-2
    patience: PositiveInt | None = 10
    clip_norm: PositiveFloat | None = 5.0
    random_state: NonNegativeInt = 0
    device: str = "cpu"
    checkpoint: PathLike | None = None
    progress: bool = False
    overfit: PositiveFloat | None = None


@dataclass
class History:
    """The mean loss of each epoch. ``validation`` is empty if there was no validation data."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights are kept, counted from 0."""
        return int(np.argmin(self.validation)) if self.validation else len(self.training) - 1

    def overfits(self, share: float) -> bool:
        """Whether the last three epochs all lie ``share`` below the best one in training, and a
        quarter of that above it in validation. A loss that only wanders does neither."""
        best = self.best_epoch
        if len(self.validation) <= max(best, 0) + 3:
            return False
        learned = max(self.training[-3:]) < (1 - share) * self.training[best]
        return learned and min(self.validation[-3:]) > (1 + share / 4) * self.validation[best]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the losses against the epoch."""
        from matplotlib.ticker import MaxNLocator

        from .plotting import get_axes

        ax = get_axes(ax)
        for label, losses in asdict(self).items():
            if losses:
                ax.plot(np.arange(len(losses)) + 1, losses, marker=".", label=label)
        ax.axvline(self.best_epoch + 1, color="0.5", linestyle=":", label="weights kept")
        ax.set(xlabel="Epoch", ylabel="Loss")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend()
        return ax


@contextmanager
def torch_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch inside the block, to initialise a network, and leave the caller's state alone."""
    on_gpu = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(devices=on_gpu):
        torch.default_generator.manual_seed(seed)
        for gpu in on_gpu:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def adamw(network: nn.Module, options: TrainingOptions) -> torch.optim.Optimizer:
    """AdamW that leaves biases and scales free of weight decay."""
    weights = [p for p in network.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in weights if p.ndim > 1], "weight_decay": options.weight_decay},
        {"params": [p for p in weights if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=options.learning_rate, fused=True)


def train_network(
    network: nn.Module,
    loss: Loss,
    training: Batches,
    validation: Batches | None = None,
    options: TrainingOptions | None = None,
    make_optimizer: Callable[[nn.Module, TrainingOptions], torch.optim.Optimizer] = adamw,
) -> History:
    """Train ``network`` in place, and leave it on the CPU in evaluation mode.

    It keeps the weights of the epoch with the lowest validation loss. On the CPU, a run resumed
    from its checkpoint ends with the same weights as one that was never interrupted.

    Parameters
    ----------
    network : `torch.nn.Module`
        The network, initialised (see `torch_seed`).
    loss : callable
        ``loss(network, batch)`` gives one loss for each row of the batch, weights included.
    training, validation : `Batches`
        The data, for example `TensorBatches`. Without validation data, all epochs run.
    options : `TrainingOptions`, optional
    make_optimizer : callable
        ``make_optimizer(network, options)``. Default `adamw`.
    """
    options = options or TrainingOptions()
    device = resolve_device(options.device)
    if len(training) == 0:
        raise ValueError("There is nothing to train on: the training sample is empty")
    if validation is not None and len(validation) == 0:
        validation = None
    try:
        network.to(device)
        run = _Training(network, make_optimizer(network, options), loss, options, device)
        run.train(training, validation)
        network.load_state_dict(run.best)
    finally:
        network.cpu().eval()
    return run.history


def _rate_factor(done: float) -> float:
    """The learning rate over its peak, when the share ``done`` of all steps has been taken."""
    return min(done / WARM_UP, 1) * (1 + math.cos(math.pi * done)) / 2


@dataclass
class _Training:
    """The state of one training, all of which a checkpoint holds."""

    network: nn.Module
    optimizer: torch.optim.Optimizer
    loss: Loss
    options: TrainingOptions
    device: torch.device
    history: History = field(default_factory=History)
    best: dict[str, Tensor] = field(default_factory=dict)

    def train(self, training: Batches, validation: Batches | None) -> None:
        path = None if self.options.checkpoint is None else expand(self.options.checkpoint)
        job = self.describe(training, validation) if path else {}
        if path and path.exists():
            self.resume(path, job)
        with tqdm(
            total=self.options.max_epochs * len(training),
            initial=len(self.history.training) * len(training),
            desc="Training",
            unit="batch",
            mininterval=1,
            disable=not self.options.progress,
        ) as bar:
            while not self.finished():
                self.history.training.append(self.train_epoch(training, bar))
                if validation is not None:
                    self.history.validation.append(self.validate(validation))
                if self.history.best_epoch == len(self.history.training) - 1:
                    self.best = copy_tensors(self.network.state_dict())
                if path:
                    self.save(path, job)
                losses = {name: x[-1] for name, x in asdict(self.history).items() if x}
                bar.set_postfix(epoch=len(self.history.training), refresh=False, **losses)
                log.info("Epoch %d: loss %s", len(self.history.training), losses)

    def finished(self) -> bool:
        options, done, best = self.options, len(self.history.training), self.history.best_epoch
        early = best < options.max_epochs / 10  # later, the falling rate may yet bring a better one
        if options.overfit and early and self.history.overfits(options.overfit):
            return True
        stalled = options.patience is not None and done - 1 - best >= options.patience
        return stalled or done >= options.max_epochs

    def train_epoch(self, data: Batches, bar: tqdm) -> float:
        epoch, options = len(self.history.training), self.options
        rng = np.random.default_rng([options.random_state, epoch])
        weights = list(self.network.parameters())
        total, rows = torch.zeros((), device=self.device), 0
        schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer,
            lambda step: _rate_factor(
                (epoch + min((step + 0.5) / len(data), 1)) / options.max_epochs
            ),
        )
        self.network.train()
        with torch_seed(int(rng.integers(2**31)), self.device), torch.enable_grad():
            for batch in data.batches(rng):
                losses = self.losses(batch)
                self.optimizer.zero_grad()
                losses.mean().backward()
                if options.clip_norm is not None:
                    nn.utils.clip_grad_norm_(weights, options.clip_norm, foreach=True)
                self.optimizer.step()
                schedule.step()
                total, rows = total + losses.detach().sum(), rows + len(losses)
                bar.update()
        return self.checked_mean(float(total), rows, "training")

    @torch.no_grad()
    def validate(self, data: Batches) -> float:
        self.network.eval()
        total, rows = 0.0, 0
        for batch in data.batches(None):
            losses = self.losses(batch)
            total, rows = total + float(losses.sum()), rows + len(losses)
        return self.checked_mean(total, rows, "validation")

    def losses(self, batch: Batch) -> Tensor:
        losses = self.loss(self.network, {name: x.to(self.device) for name, x in batch.items()})
        if losses.ndim != 1:
            raise ValueError(f"The loss must give one value a row, not shape {tuple(losses.shape)}")
        return losses

    def checked_mean(self, total: float, rows: int, sample: str) -> float:
        if rows == 0:
            raise ValueError(f"The {sample} sample holds no usable rows")
        if not math.isfinite(total):
            raise FloatingPointError(
                f"The {sample} loss is not finite. Look for non-finite inputs or labels, or lower "
                f"the learning rate from {self.options.learning_rate}."
            )
        return total / rows

    def describe(self, training: Batches, validation: Batches | None) -> dict[str, str]:
        """All that must be equal for a checkpoint to belong to this job."""
        free = ("device", "checkpoint", "progress", "patience", "overfit")
        job = {name: str(x) for name, x in asdict(self.options).items() if name not in free}
        shapes = {name: list(x.shape) for name, x in self.network.state_dict().items()}
        return job | {
            "network": json.dumps(shapes),
            "training data": training.fingerprint(),
            "validation data": "" if validation is None else validation.fingerprint(),
        }

    def save(self, path: Path, job: dict[str, str]) -> None:
        parts = {"network": self.network.state_dict(), "best": self.best}
        parts |= {f"optimizer{i}": x for i, x in self.optimizer.state_dict()["state"].items()}
        write_checkpoint(path, job, asdict(self.history), parts)

    def resume(self, path: Path, job: dict[str, str]) -> None:
        history, parts = read_checkpoint(path, job)
        self.network.load_state_dict(parts.pop("network"))
        self.best = parts.pop("best")
        state = {int(name.removeprefix("optimizer")): x for name, x in parts.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.history = History(**history)
        log.info("Resuming from %s after epoch %d", path, len(self.history.training))
