"""Convolution and pooling on hexagonal pixels, with no resampling."""

from dataclasses import dataclass

import numpy as np
import torch
from ctapipe.instrument import CameraGeometry
from torch import Tensor, nn
from torch.nn import functional

from .batch_threads import is_compiled
from .hex_convolution import convolve_windows
from .hex_pooling import largest
from .hex_strips import Strip, convolve_strips
from .pixels import fit_lattice, pixel_centres

SIXTH = np.exp(1j * np.pi / 3)
MAX_RADIUS = 32
#: From so many channels on, a pixel fills a vector of the processor, and windows beat strips.
_MANY_CHANNELS = 16


@dataclass(frozen=True, eq=False)
class HexGrid:
    """Pixels on a hexagonal lattice. Make one with `from_geometry`.

    Attributes
    ----------
    q, r : `numpy.ndarray`
        Each pixel's axial coordinates: it lies at ``origin + step * (q + r * exp(60° i))``.
    origin, step : complex
        The central pixel and the step to a neighbour, as x + iy in the unit of the geometry.

    Examples
    --------
    ::

        with EventFile("gammas.dl1.h5") as file:
            camera = file.subarray.tel[1].camera.geometry
        grid = HexGrid.from_geometry(camera)
    """

    q: np.ndarray
    r: np.ndarray
    origin: complex = 0j
    step: complex = 1 + 0j

    @classmethod
    def from_geometry(cls, geometry: CameraGeometry) -> "HexGrid":
        """The pixels of a camera, in its own order. Its lattice may have any rotation.

        Parameters
        ----------
        geometry : `ctapipe.instrument.CameraGeometry`
            In any frame. Pixels that lie on no hexagonal lattice are an error.
        """
        lattice = fit_lattice(pixel_centres(geometry))
        if lattice is None:
            raise ValueError(
                f"The pixels of the camera {geometry.name} do not lie on one hexagonal lattice. "
                "Map its images to a square grid instead."
            )
        return cls(lattice.q, lattice.r, lattice.origin, lattice.step)

    def __len__(self) -> int:
        return len(self.q)

    @property
    def centres(self) -> np.ndarray:
        """Each pixel's position, as x + iy."""
        return self.origin + self.step * (self.q + self.r * SIXTH)

    def strided(self, stride: int) -> "HexGrid":
        """The central pixel and every ``stride``-th from it along each axis, in the same order."""
        kept = (self.q % stride == 0) & (self.r % stride == 0)
        q, r = self.q[kept] // stride, self.r[kept] // stride
        return HexGrid(q, r, self.origin, self.step * stride)

    def find(self, q: np.ndarray, r: np.ndarray) -> np.ndarray:
        """The index of the pixel at each (q, r), or the number of pixels where there is none."""
        keys, wanted = self.q * 2**24 + self.r, q * 2**24 + r
        order = np.argsort(keys)
        found = order[np.searchsorted(keys[order][:-1], wanted)]
        return np.where(keys[found] == wanted, found, len(self))


class _HexWindow(nn.Module):
    """What convolution and pooling share: the two grids, and each output pixel's window."""

    table: Tensor

    def __init__(self, grid: HexGrid, radius: int, stride: int) -> None:
        super().__init__()
        if not isinstance(radius, int | np.integer) or not 0 <= radius <= MAX_RADIUS:
            raise ValueError(f"radius must be an integer from 0 to {MAX_RADIUS}, not {radius!r}")
        if not isinstance(stride, int | np.integer) or stride < 1:
            raise ValueError(f"stride must be a positive integer, not {stride!r}")
        self.radius, self.stride = radius, stride
        self.grid, self.output_grid = grid, grid.strided(stride)
        r, q = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        q, r = q[np.abs(q + r) <= radius], r[np.abs(q + r) <= radius]
        self._window = np.column_stack([q, r])
        self.offsets = grid.step * (q + r * SIXTH)
        coarse = self.output_grid
        table = grid.find(coarse.q[:, None] * stride + q, coarse.r[:, None] * stride + r)
        self.register_buffer("table", torch.from_numpy(table), persistent=False)

    def extra_repr(self) -> str:
        return f"radius={self.radius}, stride={self.stride}"

    def pixels_first(self, maps: Tensor, channels: int | None = None) -> Tensor:
        if maps.ndim != 3 or maps.shape[1:] != (channels or maps.shape[1], len(self.grid)):
            raise ValueError(
                f"Expected the shape (batch, {channels or 'channels'}, {len(self.grid)}), "
                f"not {tuple(maps.shape)}"
            )
        return maps.transpose(1, 2)

    def windows(self, maps: Tensor, fill: float = 0.0) -> Tensor:
        """Each output pixel's window of `pixels_first`: shape (batch, pixels, window, channels)."""
        padded = functional.pad(maps, (0, 0, 0, 1), value=fill)
        return padded.index_select(1, self.table.flatten()).unflatten(1, self.table.shape)


class HexConv(_HexWindow):
    """Convolution over all pixels within ``radius`` steps, with zeros beyond the camera.

    It maps (batch, in_channels, pixels of ``grid``) to (batch, out_channels, pixels of
    ``output_grid``).

    Parameters
    ----------
    grid : `HexGrid`
        The pixels of the input.
    in_channels, out_channels : int
        The numbers of channels.
    radius : int
        The kernel holds 3 radius (radius + 1) + 1 pixels. Default 1: seven.
    stride : int
        The output has every ``stride``-th pixel along each axis. Default 1.
    bias : bool
        Whether to add a trained constant to each channel. Default True.

    Attributes
    ----------
    weight : `torch.nn.Parameter`
        Shape (out_channels, in_channels, kernel pixels).
    offsets : `numpy.ndarray`
        Where each kernel pixel lies from the kernel's centre, as x + iy.
    output_grid : `HexGrid`
        The pixels of the output, for the next layer.

    References
    ----------
    *Application of Deep Learning methods to analysis of Imaging Atmospheric Cherenkov Telescopes
    data*.

    Examples
    --------
    ::

        with EventFile("gammas.dl1.h5") as file:
            camera = file.subarray.tel[1].camera.geometry
        layer = HexConv(HexGrid.from_geometry(camera), in_channels=1, out_channels=8)
        maps = layer(torch.rand(16, 1, camera.n_pixels))
    """

    def __init__(
        self,
        grid: HexGrid,
        in_channels: int,
        out_channels: int,
        radius: int = 1,
        stride: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(grid, radius, stride)
        if min(in_channels, out_channels) < 1:
            raise ValueError(f"Channels must be positive, not {in_channels} and {out_channels}")
        self.weight = nn.Parameter(torch.empty(out_channels, in_channels, len(self.offsets)))
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        self._strip = Strip.shortest(np.column_stack([grid.q, grid.r]), self._window)

    def forward(self, maps: Tensor) -> Tensor:
        """Convolve a batch of maps."""
        maps, weight = self.pixels_first(maps, self.weight.shape[1]), self.weight
        if self.stride == 1 and is_compiled(maps) and is_compiled(weight):
            if min(weight.shape[:2]) >= _MANY_CHANNELS:
                return convolve_windows(maps, weight, self.bias, self.table).transpose(1, 2)
            return convolve_strips(maps, weight, self.bias, self._strip).transpose(1, 2)
        windows, kernel = self.windows(maps).flatten(2), weight.transpose(1, 2).flatten(1)
        return functional.linear(windows, kernel, self.bias).transpose(1, 2)


class HexPool(_HexWindow):
    """The maximum or the mean over the camera's pixels within ``radius`` steps.

    Parameters
    ----------
    grid : `HexGrid`
        The pixels of the input. Those of the output are ``output_grid``.
    radius : int
        Default 1.
    stride : int
        Default 2.
    mode : {"max", "mean"}
        Default "max".

    References
    ----------
    *Application of Deep Learning methods to analysis of Imaging Atmospheric Cherenkov Telescopes
    data*.

    Examples
    --------
    ::

        with EventFile("gammas.dl1.h5") as file:
            camera = file.subarray.tel[1].camera.geometry
        layer = HexPool(HexGrid.from_geometry(camera), stride=2)
        maps = layer(torch.rand(16, 8, camera.n_pixels))  # about a quarter of the pixels
    """

    def __init__(self, grid: HexGrid, radius: int = 1, stride: int = 2, mode: str = "max") -> None:
        super().__init__(grid, radius, stride)
        if mode not in ("max", "mean"):
            raise ValueError(f"Unknown pooling mode {mode!r}: use 'max' or 'mean'")
        self.mode = mode

    def forward(self, maps: Tensor) -> Tensor:
        """Pool maps of shape (batch, channels, pixels)."""
        maps = self.pixels_first(maps)
        if self.mode == "mean":
            count = (self.table < len(self.grid)).sum(dim=1)
            return self.windows(maps).sum(dim=2).transpose(1, 2) / count
        if is_compiled(maps):
            return largest(maps, self.table).transpose(1, 2)
        return self.windows(maps, -torch.inf).max(dim=2).values.transpose(1, 2)
