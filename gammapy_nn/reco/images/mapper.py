"""Camera images as square pictures."""

import numpy as np
from astropy import units as u
from ctapipe.instrument import CameraGeometry
from numpy.typing import ArrayLike

from .operators import METHODS
from .pixels import pixel_outlines

MAX_NPIX = 512
BLOCK = 32  # images in one product: its result stays in the processor's cache


class ImageMapper:
    """Resample the images of any camera to a square grid.

    The grid is the smallest square that holds the camera, along the axes of the geometry. A
    mapped image is indexed ``[y, x]``, both rising, and each cell holds the intensity that falls
    in it, in the unit of the input. Pixels that are NaN, infinite or masked count as dead: zero.

    Parameters
    ----------
    camera_geometry : `ctapipe.instrument.CameraGeometry`
        The camera, in any frame and pixel order.
    method : {"rebin", "linear", "cubic", "gaussian", "oversampling"}
        "rebin" (default) shares each pixel among the cells by the exact areas of overlap.
        "linear" and "cubic" interpolate between pixel centres, with dark pixels around the
        camera, and are the two that do not conserve the total exactly. "gaussian" spreads each
        pixel with a sigma of half its width. "oversampling" shares it equally among the cells
        whose centres it holds.
    npix : int
        Cells along each side, from 2 to 512. Default 64.
    standardize : bool
        Shift and scale each mapped image to mean 0 and standard deviation 1. A blank image stays
        zero. Default False.

    Attributes
    ----------
    operator : `scipy.sparse.csr_array`
        The mapping, of shape (npix², pixels).
    x_edges, y_edges : `~astropy.units.Quantity`
        The edges of the cells.

    References
    ----------
    *Application of Deep Learning methods to analysis of Imaging Atmospheric Cherenkov Telescopes
    data*.

    Examples
    --------
    ::

        with EventFile("gammas.dl1.h5") as file:
            camera = file.subarray.tel[1].camera.geometry
        pictures = ImageMapper(camera, "rebin", npix=64)(np.ones((5, camera.n_pixels)))
    """

    def __init__(
        self,
        camera_geometry: CameraGeometry,
        method: str = "rebin",
        npix: int = 64,
        standardize: bool = False,
    ) -> None:
        if method not in METHODS:
            raise ValueError(f"Unknown method {method!r}: use one of {', '.join(METHODS)}")
        if not isinstance(npix, int | np.integer) or not 2 <= npix <= MAX_NPIX:
            raise ValueError(f"npix must be an integer from 2 to {MAX_NPIX}, not {npix!r}")
        self.camera_geometry = camera_geometry
        self.method = method
        self.npix = int(npix)
        self.standardize = standardize

        outlines = pixel_outlines(camera_geometry)
        low = complex(outlines.real.min(), outlines.imag.min())
        span = complex(outlines.real.max(), outlines.imag.max()) - low
        side = max(span.real, span.imag)
        corner = low + (span - side * (1 + 1j)) / 2
        ticks = np.linspace(0, side, npix + 1)
        self.x_edges = u.Quantity(corner.real + ticks, camera_geometry.unit)
        self.y_edges = u.Quantity(corner.imag + ticks, camera_geometry.unit)
        self.operator = METHODS[method]((outlines - corner) * npix / side, self.npix).tocsr()
        self._single = self.operator.astype(np.float32)

    def __repr__(self) -> str:
        return (
            f"ImageMapper({self.camera_geometry.name!r}, method={self.method!r}, "
            f"npix={self.npix}, standardize={self.standardize})"
        )

    def __call__(self, images: ArrayLike) -> np.ndarray:
        """Map ``images`` of shape (..., pixels) to (..., npix, npix).

        The result is float64 for float64 input, and float32 otherwise.
        """
        values = np.asarray(images)
        n_pixels = self.operator.shape[1]
        if values.shape[-1:] != (n_pixels,):
            raise ValueError(
                f"The camera {self.camera_geometry.name} has {n_pixels} pixels, so images must "
                f"have the shape (..., {n_pixels}), not {values.shape}"
            )
        if values.dtype.kind not in "biuf":
            raise TypeError(f"Images must hold real numbers, not {values.dtype}")
        if np.ma.is_masked(images):
            values = np.where(np.ma.asarray(images).mask, 0, values)
        double = values.dtype.kind == "f" and values.dtype.itemsize >= 8
        operator = self.operator if double else self._single
        rows = values.reshape(-1, n_pixels)
        mapped = np.empty((len(rows), self.npix**2), dtype=operator.dtype)
        for start in range(0, len(rows), BLOCK):
            block = np.array(rows[start : start + BLOCK].T, dtype=operator.dtype, order="C")
            block[~np.isfinite(block)] = 0
            result = mapped[start : start + BLOCK]
            result[:] = (operator @ block).T
            if self.standardize:
                standardize_rows(result)
        return mapped.reshape(*values.shape[:-1], self.npix, self.npix)


def standardize_rows(rows: np.ndarray) -> None:
    """Give each row mean 0 and standard deviation 1, in place. A constant row becomes zero."""
    rows -= rows.mean(axis=1, keepdims=True)
    spread = rows.std(axis=1, keepdims=True)
    rows /= np.where(spread > 0, spread, np.inf)
