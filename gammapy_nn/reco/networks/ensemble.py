"""Networks on a feature matrix: scaling, training with early stopping, and prediction."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from ...utils.device import resolve_device
from ...utils.model_file import Arrays
from ...utils.threads import torch_threads
from ..splits import N_FOLDS
from ..training_loop import (
    Batch,
    History,
    TensorBatches,
    TrainingOptions,
    torch_seed,
    train_network,
)
from .layers import DenseNetwork, HybridNetwork, Scaling
from .settings import HybridSettings, NetworkSettings

BLOCK = 2048  # rows of one pass, whose activations stay in the cache
MAX_VALIDATION = 50_000


class NetworkEnsemble:
    """Networks with one output. Member ``k`` is validated on fold ``k``, and trained on the rest.

    Attributes
    ----------
    history : `~gammapy_nn.reco.training_loop.History`
        The losses of `fit`.
    """

    def __init__(
        self,
        n_features: int,
        settings: NetworkSettings,
        sequence: Sequence[int] = (),
        seed: int = 0,
    ) -> None:
        self.settings, self.seed = settings, seed
        self.scaling = Scaling(n_features)
        with torch_seed(seed):
            self.network: nn.Module = (
                HybridNetwork(n_features, settings, sequence)
                if isinstance(settings, HybridSettings)
                else DenseNetwork(n_features, settings)
            )
        self.modules = nn.ModuleDict({"scaling": self.scaling, "network": self.network}).eval()
        self.history = History()

    def fit(
        self,
        x: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray,
        fold: np.ndarray,
        loss: Callable[..., Tensor],
        device: str = "cpu",
    ) -> np.ndarray:
        """Train with a torch ``loss``; return each event's held-out output, or NaN."""
        settings, rng = self.settings, np.random.default_rng(self.seed)
        self.scaling.adapt(x)
        inputs, targets, weights = (
            torch.as_tensor(data, dtype=torch.float32, device=resolve_device(device))
            for data in (self.scaling(torch.from_numpy(x)), target, weight)
        )

        def row_losses(network: nn.Module, batch: Batch) -> Tensor:
            rows = batch["rows"].T.contiguous()
            # An embedding is inputs[rows], in a fraction of the time.
            losses = loss(network(embedding(rows, inputs)), targets.take(rows), reduction="none")
            return (weights.take(rows) * losses).mean(dim=0)

        held = [fold == k % N_FOLDS for k in range(settings.n_members)]
        training = _side_by_side([rng.permutation(np.flatnonzero(~mask)) for mask in held])
        validation = _side_by_side([rng.permutation(np.flatnonzero(mask)) for mask in held])
        batch_size = settings.batch_size or int(np.clip(len(training) // 48, 128, 512))
        batches = TensorBatches({"rows": training}, batch_size)
        epochs = settings.max_epochs or int(np.clip(6000 / len(batches), 8, 60))
        options = TrainingOptions(
            max_epochs=epochs,
            learning_rate=settings.learning_rate,
            # More events need less of it: the decay over one epoch stays the same.
            weight_decay=settings.weight_decay * min(50 / len(batches), 1),
            patience=max(epochs // 2, 5),
            random_state=self.seed,
            device=device,
            overfit=0.02,
        )
        checks = TensorBatches({"rows": validation[:MAX_VALIDATION]}, BLOCK)
        # Layers this small run no faster on more threads, and the result is repeatable on one.
        with torch_threads(1):
            self.history = train_network(self.network, row_losses, batches, checks, options)
        outputs, mask = self._members(x), np.array(held)
        count = mask.sum(axis=0)
        return np.where(count > 0, (outputs * mask).sum(axis=0) / np.maximum(count, 1), np.nan)

    def scaled(self, x: np.ndarray) -> np.ndarray:
        """The features as the networks see them, in double precision."""
        with torch_threads(1):
            return self.scaling(torch.tensor(x, dtype=torch.float64)).numpy()

    def predict(self, x: np.ndarray) -> np.ndarray:
        """The members' mean output."""
        return self._members(x).mean(axis=0, dtype=float)

    @torch.inference_mode()
    def _members(self, x: np.ndarray) -> np.ndarray:
        n_members = self.settings.n_members
        outputs = np.empty((n_members, len(x)), np.float32)
        size = max(BLOCK // n_members // 64, 1) * 64
        with torch_threads(1):
            for start in range(0, len(x), size):
                # Blocks of one shape are rounded alike: a score cannot depend on its batch.
                block, rows = torch.zeros(size, x.shape[1]), x[start : start + size]
                block[: len(rows)] = torch.from_numpy(rows)
                result = self.network(self.scaling(block).expand(n_members, -1, -1))
                outputs[:, start : start + size] = result[:, : len(rows)].numpy()
        return outputs

    def to_arrays(self) -> Arrays:
        """The trained values."""
        arrays = {name: tensor.numpy() for name, tensor in self.modules.state_dict().items()}
        return arrays | {"losses": np.array([self.history.training, self.history.validation])}

    def load_arrays(self, arrays: Arrays) -> Self:
        """The inverse of `to_arrays`."""
        try:
            self.modules.load_state_dict(
                {name: torch.tensor(arrays[name]) for name in self.modules.state_dict()}
            )
        except RuntimeError as error:
            raise ValueError("its weights do not fit its network") from error
        self.history = History(*arrays["losses"].tolist())
        return self


def _side_by_side(rows: list[np.ndarray]) -> Tensor:
    """A column for each member's rows; the shorter ones start again."""
    length = max(map(len, rows))
    return torch.from_numpy(np.stack([np.resize(column, length) for column in rows], axis=1))
