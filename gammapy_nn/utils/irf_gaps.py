"""gammapy's map maker, without its slow search for gaps in the background response."""

import copy

import numpy as np
from gammapy.data import Observation
from gammapy.irf import IRF
from gammapy.makers import MapDatasetMaker
from gammapy.maps import Geom, Map
from gammapy.utils.interpolation import interpolation_scale


def fill_energy_gaps(irf: IRF) -> None:
    """What ``irf.interp_missing_data("energy")`` does, with no Python loop over the cells."""
    axis, filled = irf.axes.index("energy"), irf.data.copy()
    data = np.moveaxis(filled, axis, 0)
    good = np.isfinite(data) & (data != 0)
    n = len(data)
    plane = np.arange(n).reshape(n, *[1] * (data.ndim - 1))
    below = np.maximum.accumulate(np.where(good, plane, -1))
    above = np.minimum.accumulate(np.where(good, plane, n)[::-1])[::-1]
    gaps = np.nonzero(~good & (below >= 0) & (above < n))
    scale = interpolation_scale(irf.interp_kwargs.get("values_scale", "lin"))
    start, stop = below[gaps], above[gaps]
    low, high = (scale(data[(edge, *gaps[1:])]).astype(float) for edge in (start, stop))
    data[gaps] = scale.inverse(low + (high - low) / (stop - start) * (gaps[0] - start))
    irf.data = filled


class QuickMapDatasetMaker(MapDatasetMaker):
    """`~gammapy.makers.MapDatasetMaker` with `fill_energy_gaps`. The maps are the same."""

    def make_background(self, geom: Geom, observation: Observation) -> Map:
        bkg = observation.bkg
        if not (self.background_interp_missing_data and isinstance(bkg, IRF)):
            return super().make_background(geom, observation)
        fill_energy_gaps(bkg)
        maker, observation = copy.copy(self), copy.copy(observation)
        maker.background_interp_missing_data, observation.bkg = False, bkg
        return maker.make_background(geom, observation)
