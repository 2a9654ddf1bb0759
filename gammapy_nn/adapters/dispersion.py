"""An energy dispersion that can be stacked.

A run's dispersion must add nothing to a stack at the energies where the run gives no counts.
gammapy 2.1 interpolates the safe mask for that, and on about half of all energy axes rounding keeps
the bin below the threshold. For a dispersion in migration it looks at no energies at all.
"""

import numpy as np
from gammapy.datasets import MapDataset
from gammapy.irf import EDispKernelMap, EDispMap
from gammapy.maps import Map

from .energy_bins import log_edges, overlaps
from .exclusion import pixel_index
from .sky import pixel_directions


def safe_dispersion(dataset: MapDataset) -> EDispKernelMap | EDispMap | None:
    """The dispersion of a map dataset, with nothing migrating into its unsafe energies.

    The counts that it predicts in the dataset's safe bins stay the same.
    """
    edisp, mask = dataset.edisp, dataset.mask_safe
    if not isinstance(edisp, EDispMap | EDispKernelMap) or mask is None or mask.geom.is_region:
        return edisp
    axis, geom = dataset.counts.geom.axes["energy"], edisp.edisp_map.geom
    safe = np.broadcast_to(mask.data, dataset.counts.data.shape).reshape(axis.nbin, -1) > 0
    if (safe == safe[0]).all():
        return edisp
    if isinstance(edisp, EDispKernelMap):
        touched = overlaps(log_edges(geom.axes["energy"]), log_edges(axis))
        keep = touched @ _safe_in_irf_pixels(dataset, safe)
    else:
        # gammapy interpolates between the bins of migration, so each one reaches its neighbours.
        energies = np.outer(
            geom.axes["energy_true"].center.to_value("TeV"), geom.axes["migra"].edges.value
        )
        touched = overlaps(np.log(energies.clip(min=1e-30)), log_edges(axis)) @ safe.any(1)
        padded = np.pad(touched, ((0, 0), (1, 1)))
        keep = (padded[:, :-2] | touched | padded[:, 2:])[..., None]
    data = edisp.edisp_map.data
    masked = (data.reshape(*data.shape[:2], -1) * keep).reshape(data.shape)
    return type(edisp)(Map.from_geom(geom, data=masked), edisp.exposure_map)


def _safe_in_irf_pixels(dataset: MapDataset, safe: np.ndarray) -> np.ndarray:
    """Which energies to keep in each pixel of the dispersion, or in all of them alike."""
    anywhere = safe.max(1, keepdims=True)
    if (safe == (anywhere & safe.any(0))).all():
        return anywhere
    # The threshold changes over the field. A wide source takes its dispersion from one pixel, so
    # only the bins that gammapy would wrongly keep are emptied.
    geom, kept = dataset.edisp.edisp_map.geom, dataset.mask_safe_edisp.data
    kept = kept.reshape(kept.shape[1], -1)
    if len(kept) != len(safe):
        return anywhere
    place = pixel_index(geom, pixel_directions(dataset.counts.geom))
    local = np.array(
        [np.bincount(place[row & (place >= 0)], minlength=kept.shape[1]) for row in safe]
    )
    return anywhere & ~(kept & (local == 0) & local.any(0))
