"""The convolutional networks: a CRNN that classifies, and a CNN that finds the direction.

Each comes in two forms. The published one sees whole cameras, on a hexagonal or a square grid. The
aligned one sees each image in its own frame, and learns from far fewer showers.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..training_loop import Batch
from .cameras import Camera
from .cleaning import Cleaned
from .hexagonal import HexConv, HexGrid, HexPool
from .image_frames import IMAGE_FEATURES, ImageFrames
from .image_set import ImageSet
from .mapper import ImageMapper, standardize_rows
from .network import SEEN_FEATURES, STATEMENT, Network, class_losses, join, quiet, seen_features
from .pixels import as_pairs
from .settings import ImageSettings
from .stereo_inputs import CHARGE_SCALE, aligned_pictures

MAX_SHIFT = 0.02  # deg, of a telescope's pointing from the array's
PLACE_MARGIN = 0.1  # of the array's radius


def _head(sizes: Sequence[int], n_out: int, dropout: float) -> nn.Sequential:
    layers: list[nn.Module] = []
    for n_in, width in zip(sizes, sizes[1:], strict=False):
        layers += [nn.Linear(n_in, width), nn.ReLU(), nn.Dropout(dropout)]
        nn.init.kaiming_uniform_(layers[-3].get_parameter("weight"), nonlinearity="relu")
    return nn.Sequential(*layers, quiet(nn.Linear(sizes[-1], n_out)))


class _Convolutional(Network):
    """Blocks of ``depth`` convolutions and a pooling, over ``n_images`` images as channels."""

    head: nn.Sequential

    def __init__(
        self,
        settings: ImageSettings,
        kinds: Sequence[Camera],
        n_images: int,
        depth: int,
        use_time: bool = False,
        use_zenith: bool = False,
    ) -> None:
        super().__init__(kinds, use_time, use_zenith)
        self.standardize = settings.value("standardize")
        self.l2_penalty, self.aligned = settings.value("l2_penalty"), settings.is_aligned
        self.n_extra = (IMAGE_FEATURES + SEEN_FEATURES + len(kinds)) * self.aligned
        self._orders: dict[tuple[int, bytes], np.ndarray] = {}
        mapping, npix = settings.value("mapping"), settings.value("npix")
        self.mappers, grid = [], None
        if mapping == "hexagonal":
            if len(kinds) > 1:
                raise ValueError(
                    f"Hexagonal layers need one kind of camera, not {', '.join(map(str, kinds))}. "
                    "Choose another mapping."
                )
            grid = HexGrid.from_geometry(kinds[0].geometry)
        elif not self.aligned:
            self.mappers = [ImageMapper(kind.geometry, mapping, npix) for kind in kinds]
        self.shape = (npix, npix) if grid is None else (len(grid),)
        n_channels = n_images * (1 + use_time)
        layers: list[nn.Module] = []
        for width in settings.value("channels"):
            for n_in in [n_channels] + [width] * (depth - 1):
                layer = (
                    nn.Conv2d(n_in, width, 3, 1, 1) if grid is None else HexConv(grid, n_in, width)
                )
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
                layers += [layer, nn.ReLU()]
            pool = nn.MaxPool2d(2, ceil_mode=True) if grid is None else HexPool(grid)
            layers.insert(-1, pool)  # the maximum commutes with ReLU, and leaves it less to do
            n_channels, npix, grid = width, -(-npix // 2), getattr(pool, "output_grid", None)
        self.blocks = nn.Sequential(*layers, nn.Flatten())
        self.n_features = n_channels * (npix**2 if grid is None else len(grid))

    def _camera_pictures(self, cleaned: Cleaned) -> np.ndarray:
        used = cleaned.used
        result = np.empty((used.sum(), np.prod(self.shape)), np.float32)
        for part in cleaned.parts:
            kind, rows = part.camera.kind_among(self.kinds), used[part.places]
            key = kind, part.camera.centres.tobytes()
            if key not in self._orders:
                self._orders[key] = part.camera.pixel_order(self.kinds[kind])
            charge = (part.charge[rows] * part.mask[rows])[:, self._orders[key]]
            if self.mappers:
                charge = self.mappers[kind](charge).reshape(len(charge), result.shape[1])
            result[(np.cumsum(used) - 1)[part.places[rows]]] = charge
        if self.standardize:
            standardize_rows(result)
        else:
            np.arcsinh(result / CHARGE_SCALE, out=result)
        return result.reshape(-1, 1, *self.shape)

    def inputs(self, cleaned: Cleaned, rng: np.random.Generator | None = None) -> Batch:
        """A picture of each used image, with its ``event`` and its ``rank`` there by size."""
        event, batch = cleaned.event, {}
        if self.aligned:
            frames = ImageFrames(cleaned, rng)
            batch = frames.batch(self.kinds, self.use_time, self.use_zenith)
            kind = functional.one_hot(batch["kind"], len(self.kinds))
            seen = seen_features(batch, batch["seeds"])
            batch["extra"] = torch.cat([batch.pop("images"), seen, kind], 1)
            pictures = aligned_pictures(frames, self.shape[0], self.use_time)
        else:
            pictures = self._camera_pictures(cleaned)
        count, rank = np.bincount(event), np.empty_like(event)
        order = np.lexsort([-cleaned.moments["size"][cleaned.used], event])
        rank[order] = np.arange(len(event)) - (np.cumsum(count) - count)[event]
        arrays = {"pictures": pictures, "event": event, "rank": rank, "count": count}
        return batch | {name: torch.from_numpy(array) for name, array in arrays.items()}

    def features(self, pictures: Tensor) -> Tensor:
        if pictures.ndim == 4:
            pictures = pictures.contiguous(memory_format=torch.channels_last)
        return self.blocks(pictures)

    def penalty(self) -> Tensor | float:
        """Half the sum of the squared weights of the hidden dense layers, times the constant."""
        if not self.training or self.l2_penalty == 0:
            return 0.0
        hidden = [layer for layer in list(self.head)[:-1] if isinstance(layer, nn.Linear)]
        return self.l2_penalty / 2 * sum(layer.weight.square().sum() for layer in hidden)


def _by_event(values: Tensor, batch: Batch, slot: Tensor, n_slots: int) -> Tensor:
    """Each image's ``values`` at its event and ``slot``, with zeros elsewhere."""
    stack, kept = values.new_zeros(len(batch["count"]), n_slots, *values.shape[1:]), slot < n_slots
    stack[batch["event"][kept], slot[kept]] = values[kept]
    return stack


class CRNN(_Convolutional):
    """Convolutions over each image, an LSTM over the images by falling size, and a dense head."""

    OUTPUT_SHAPES = {"class": ()}

    def __init__(self, settings: ImageSettings, kinds: Sequence[Camera], **options: bool) -> None:
        super().__init__(settings, kinds, n_images=1, depth=1, **options)
        sizes, dropout = settings.value("dense"), settings.value("dropout")
        self.dropout = nn.Dropout(dropout)
        self.lstm = nn.LSTM(self.n_features + self.n_extra, sizes[0], batch_first=True)
        self.head = _head(sizes, 2, dropout)

    def forward(self, batch: Batch) -> Batch:
        vectors, count = self.dropout(self.features(batch["pictures"])), batch["count"].cpu()
        if self.aligned:
            vectors = torch.cat([vectors, batch["extra"]], 1)
        padded = _by_event(vectors, batch, batch["rank"], int(count.max()))
        packed = nn.utils.rnn.pack_padded_sequence(padded, count, True, enforce_sorted=False)
        _, (last, _) = self.lstm(packed)
        hadron, gamma = self.head(self.dropout(last[0])).unbind(1)
        return {"class": gamma - hadron}

    def losses(self, batch: Batch) -> Tensor:
        return class_losses(self(batch)["class"], batch) + self.penalty()


class _Direction(_Convolutional):
    """Telescopes as channels, blocks of two convolutions, and a dense head."""

    OUTPUT_SHAPES = {"direction": (2,)}

    def __init__(
        self, settings: ImageSettings, kinds: Sequence[Camera], n_slots: int, **options: bool
    ) -> None:
        super().__init__(settings, kinds, n_images=n_slots, depth=2, **options)
        self.n_slots, self.loss = n_slots, settings.value("loss")
        sizes = [self.n_features + n_slots * self.n_extra, *settings.value("dense")]
        n_out = n_slots * STATEMENT if self.aligned else 2
        self.head = _head(sizes, n_out, settings.value("dropout"))

    def losses(self, batch: Batch) -> Tensor:
        """In degrees, or their square."""
        miss = self(batch)["direction"] - batch["true_direction"]
        distance = (miss.abs() if self.loss == "l1" else miss.square()).sum(1)
        return distance * batch["gamma_weight"] + self.penalty()


class AlignedCNN(_Direction):
    """The channels are the ``n_slots`` brightest images.

    The head says where the source lies in the frame of each, and least squares join them.
    """

    def forward(self, batch: Batch) -> Batch:
        rank, n = batch["rank"], self.n_slots
        pictures, extra = (_by_event(batch[x], batch, rank, n) for x in ("pictures", "extra"))
        hidden = torch.cat([self.features(pictures.flatten(1, 2)), extra.flatten(1)], 1)
        said = self.head(hidden).view(-1, n, 1, STATEMENT)[batch["event"], rank.clamp(max=n - 1)]
        return {"direction": join(said, batch, rank < n)[0][:, 0]}


class CameraCNN(_Direction):
    """The channels are the cameras of the telescopes ``tel_ids``.

    It learns where each telescope stands from the channel alone. So it keeps the range of places,
    seen along the pointing, that training covered, and declines events outside it.
    """

    place_range: Tensor

    def __init__(
        self, settings: ImageSettings, kinds: Sequence[Camera], tel_ids: Sequence[int]
    ) -> None:
        super().__init__(settings, kinds, len(tel_ids))
        self.tel_ids = np.array(tel_ids)
        self.register_buffer("place_range", torch.zeros(2, len(tel_ids), 2))

    def record_places(self, images: ImageSet) -> None:
        """Keep the range of each telescope's places in the training ``images``."""
        channel, place = self._channels(images.images["tel_id"]), as_pairs(images.images["place"])
        for i in range(len(self.tel_ids)):
            own = place[channel == i]
            self.place_range[:, i] = torch.from_numpy(np.stack([own.min(axis=0), own.max(axis=0)]))

    def _channels(self, tel_ids: np.ndarray) -> np.ndarray:
        if len(unknown := np.setdiff1d(tel_ids, self.tel_ids)):
            raise ValueError(
                f"The CNN has channels for the telescopes {self.tel_ids.tolist()}, and none for "
                f"{unknown.tolist()}. The default network takes any telescopes."
            )
        return np.searchsorted(self.tel_ids, tel_ids)

    def accepts(self, images: ImageSet) -> np.ndarray:
        bounds, records = self.place_range.cpu().numpy(), images.images
        margin = PLACE_MARGIN * max(np.ptp(bounds, axis=(0, 1)).max() / 2, 10)
        low, high = bounds[:, self._channels(records["tel_id"])]
        place = as_pairs(records["place"])
        known = ((place > low - margin) & (place < high + margin)).all(axis=1)
        known &= np.abs(records["shift"]) < MAX_SHIFT
        return np.bincount(images.event, ~known, len(images)) == 0

    def inputs(self, cleaned: Cleaned, rng: np.random.Generator | None = None) -> Batch:
        channel = self._channels(cleaned.images.images["tel_id"][cleaned.used])
        return super().inputs(cleaned, rng) | {"channel": torch.from_numpy(channel)}

    def forward(self, batch: Batch) -> Batch:
        pictures = _by_event(batch["pictures"], batch, batch["channel"], self.n_slots)
        return {"direction": self.head(self.features(pictures.flatten(1, 2)))}
