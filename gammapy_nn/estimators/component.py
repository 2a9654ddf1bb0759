"""The background or a source, as a separation found it."""

from dataclasses import dataclass

import numpy as np
from astropy.coordinates import SkyCoord
from gammapy.maps import Map

from ..adapters.sky import pixel_directions, sky_coord
from .flux import Flux
from .light_curve import LightCurve


@dataclass
class Component:
    """Expected counts of the background or of a source, zero outside ``dataset.mask``.

    Errors of neighbouring bins are correlated, so each sum has an error of its own.

    Attributes
    ----------
    cube, cube_err : `~gammapy.maps.Map`
        In each bin.
    image, image_err : `~gammapy.maps.Map`
        Summed over energy.
    spectrum, spectrum_err : `~numpy.ndarray`
        Summed over pixels.
    counts, counts_err : float
        Summed over both.
    flux : `Flux` or None
        Of a source, with ``flux=True``.
    light_curve : `LightCurve` or None
        Of a source, with ``light_curve=True``.
    """

    cube: Map
    cube_err: Map
    image: Map
    image_err: Map
    spectrum: np.ndarray
    spectrum_err: np.ndarray
    counts: float
    counts_err: float
    flux: Flux | None = None
    light_curve: LightCurve | None = None

    @property
    def position(self) -> SkyCoord | None:
        """Centroid of the image; None if it is empty."""
        if not self.counts > 0:
            return None
        directions = np.nan_to_num(pixel_directions(self.image.geom))
        return sky_coord(self.image.data.ravel() @ directions).transform_to(self.image.geom.frame)
