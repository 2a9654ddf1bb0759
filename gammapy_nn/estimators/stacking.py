"""Datasets summed one by one."""

import copy

from gammapy.data import GTI
from gammapy.datasets import MapDataset, MapDatasetOnOff
from gammapy.irf import EDispKernelMap, EDispMap


class Stack:
    """Datasets stacked one by one, at a cost that grows no faster than their number.

    Maps go into the empty dataset ``total``; spectra, and maps of one geometry, need none. With
    ``as_gammapy``, the result also has the fault that `_masked_dispersion` describes.
    """

    def __init__(
        self, total: MapDataset | None = None, name: str = "stacked", as_gammapy: bool = False
    ) -> None:
        self._total, self._name, self._as_gammapy = total, name, as_gammapy
        self._gtis: list[GTI] = []

    def add(self, dataset: MapDataset) -> None:
        """Add the safe bins of ``dataset``."""
        if not (self._as_gammapy or dataset.counts.geom.is_region):
            dataset = copy.copy(dataset)
            dataset.edisp = _masked_dispersion(dataset)
        if self._total is None:
            self._total = dataset.to_masked(name=self._name)
            return
        if type(self._total) is MapDataset and type(dataset) is MapDatasetOnOff:
            dataset = dataset.to_map_dataset(name=dataset.name)
        # gammapy merges all time intervals at each step, at a cost that grows as runs squared.
        gti, self._total.gti = self._total.gti, None
        self._total.stack(dataset)
        self._total.gti = gti
        if gti is not None and dataset.gti is not None:
            self._gtis.append(dataset.gti)

    def result(self) -> MapDataset:
        """The stacked dataset."""
        if self._total is None:
            raise ValueError("There is no dataset to stack.")
        if self._gtis:
            self._total.gti.stack(GTI.from_stack(self._gtis, metadata_conflicts="silent"))
            self._total.gti, self._gtis = self._total.gti.union(), []
        return self._total


def stacked(datasets: list[MapDataset], name: str) -> MapDataset:
    """The sum of datasets on one geometry, each within its own masks, to be separated."""
    if any(dataset.counts.geom != datasets[0].counts.geom for dataset in datasets):
        raise ValueError("The datasets differ in geometry. Stack them first.")
    stack = Stack(name=name)
    for dataset in datasets:
        part = copy.copy(dataset)
        part.mask_safe, part.mask_fit, part.meta_table = dataset.mask, None, None
        if isinstance(part, MapDatasetOnOff):
            part = part.to_map_dataset(name)
            part.background = None
        stack.add(part)
    return stack.result()


def _masked_dispersion(dataset: MapDataset) -> EDispKernelMap | None:
    """The dispersion of a map dataset without its unsafe energies, ready to be stacked.

    gammapy 2.1 interpolates the mask for this, and rounding can keep the bin below a run's
    threshold. Its stack then expects counts there from runs that gave none.
    """
    edisp = dataset.edisp
    if not isinstance(edisp, EDispMap | EDispKernelMap) or dataset.mask_safe is None:
        return edisp
    if isinstance(edisp, EDispMap):
        edisp = edisp.to_edisp_kernel_map(dataset.counts.geom.axes[0])
    safe = dataset.mask_safe.data.reshape(len(dataset.mask_safe.data), -1).any(1)
    masked = edisp.edisp_map.copy(data=edisp.edisp_map.data * safe[:, None, None])
    return EDispKernelMap(masked, edisp.exposure_map)
