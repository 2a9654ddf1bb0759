"""The dataset."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u
from astropy.table import Table
from gammapy.data import GTI
from gammapy.datasets import DATASET_REGISTRY, Dataset, MapDataset
from gammapy.maps import Geom, Map
from gammapy.modeling.models import DatasetModels, SkyModel
from gammapy.stats import FIT_STATISTICS_REGISTRY, cash
from gammapy.stats.fit_statistics import FitStatistic
from gammapy.utils.scripts import make_name

from ..adapters.exclusion import excluded_bins
from ..adapters.field import Field
from ..adapters.on_off import on_off
from ..adapters.pointing import run_column
from ..adapters.sky import pixel_directions
from ..fields.profile import Profile
from ..utils.files import PathLike
from ..utils.quantities import rising
from ..utils.threads import single_thread
from .apertures import aperture_sums
from .file import read_dataset, write_dataset
from .pointings import PointingSum, sum_by_pointing
from .signal import FoldedModel


class ProfiledCash(FitStatistic):
    """The statistic of an `NNDataset`."""

    @classmethod
    def stat_sum_dataset(cls, dataset: "NNDataset") -> float:
        """Twice the negative log-likelihood, at its least over the background."""
        return dataset.profile_background()

    @classmethod
    def stat_array_dataset(cls, dataset: "NNDataset") -> np.ndarray:
        """The Cash statistic of the summed counts in each bin, without the background's priors."""
        return cash(dataset.counts.data, dataset.npred().data)


class NNDataset(Dataset):
    """Many runs as one gammapy dataset, whose background is profiled inside its likelihood.

    Make it with `NNBackgroundMaker.make_dataset`. Its statistic is the Poisson likelihood of its
    ``models``, at its best over the runs' shared acceptance and each run's own correction. So a
    minimiser sees only the sky's parameters, and their errors include the background's freedom.

    Attributes
    ----------
    models : `~gammapy.modeling.models.Models`
        The whole sky. There is no background model.
    counts, mask_safe : `~gammapy.maps.Map`
        Of all runs together, on a map that covers them.
    mask_fit : `~gammapy.maps.Map` or None
        True in the bins to fit. One on another geometry is looked up at each pixel, and leaves in
        what lies beyond its footprint.

    Examples
    --------
    >>> dataset = NNBackgroundMaker().make_dataset(datasets)  # doctest: +SKIP
    >>> dataset.models = [halo]  # doctest: +SKIP
    >>> Fit().run([dataset])  # doctest: +SKIP
    """

    tag = "NNDataset"

    def __init__(
        self, geom: Geom, sums: list[PointingSum], runs: dict[str, list], name: str | None = None
    ) -> None:
        self._label, self._runs, self.stat_type = make_name(name), runs, "nn-cash"
        self.geom, self._sums = geom, sums
        self._fit_mask: Map | None = None
        self._profile: Profile | None = None
        self._profiled_mask = np.zeros(0, bool)
        self.counts = self._total([part.data.counts for part in sums])
        safe = self._total([part.data.background for part in sums]).data > 0
        self.mask_safe = Map.from_geom(geom, data=safe)
        self._folded: list[FoldedModel] = []
        self.models = None

    @classmethod
    def of(cls, fields: list[Field], name: str | None) -> "NNDataset":
        """For runs whose backgrounds are templates, or absent."""
        runs = {
            key: [value for field in fields for value in run_column(field.dataset, key).tolist()]
            for key in ("OBS_ID", "TELESCOP")
        }
        return cls(*sum_by_pointing(fields), {k: v for k, v in runs.items() if v}, name)

    @property
    def name(self) -> str:
        """The name that models refer to."""
        return self._label

    @property
    def models(self) -> DatasetModels | None:
        """The sky models."""
        return self._models

    @models.setter
    def models(self, models: Any) -> None:
        if models is not None:
            models = DatasetModels(models).select(datasets_names=self.name)
            for model in models:
                self._check_model(model)
        self._models, before = models, {id(folded.model): folded for folded in self._folded}
        self._folded = [
            before[id(m)].renewed() if id(m) in before else FoldedModel(m, self._sums, self.name)
            for m in models or []
        ]

    @property
    def mask_fit(self) -> Map | None:
        """True in the bins to fit."""
        return self._fit_mask

    @mask_fit.setter
    def mask_fit(self, mask: Map | None) -> None:
        if mask is not None and not isinstance(mask, Map):
            raise TypeError(f"mask_fit must be a Map or None, not {type(mask).__name__}.")
        if mask is not None and not (mask.geom == self.geom and mask.data.dtype == bool):
            left_out = excluded_bins(mask, pixel_directions(self.geom), self.geom.axes[0])
            mask = Map.from_geom(self.geom, data=~left_out.reshape(self.geom.data_shape))
        self._fit_mask = mask

    @property
    def gti(self) -> GTI | None:
        """The good time intervals of all runs."""
        gtis = [part.response.gti for part in self._sums if part.response.gti is not None]
        return GTI.from_stack(gtis, metadata_conflicts="silent").union() if gtis else None

    @property
    def meta_table(self) -> Table | None:
        """The runs' ids and telescopes, as in a stack."""
        return Table({name: [values] for name, values in self._runs.items()}) or None

    @property
    def data_shape(self) -> tuple[int, ...]:
        """Of ``counts``."""
        return self.geom.data_shape

    def profile_background(self) -> float:
        """Fit the background beside the present models, and return the statistic."""
        with single_thread():
            return 2 * self._profiled(self._signals())[1]

    def npred_signal(self, model_names: list[str] | str | None = None) -> Map:
        """Expected counts of all models, or of those with these names, in the safe bins."""
        return self._total(self._signals(model_names))

    def npred_background(self) -> Map:
        """The background that fits best beside the present models."""
        return self._total(self._backgrounds())

    def npred(self) -> Map:
        """All expected counts."""
        total = self.npred_signal().data + self.npred_background().data
        return Map.from_geom(self.geom, data=total.clip(min=0))

    def found_signal(self) -> Map:
        """The counts of the sources that a search found when the dataset was made."""
        return self._total([part.data.found for part in self._sums])

    def significance_map(self, radius: u.Quantity | str = "0.1 deg") -> Map:
        """Significance of the excess over the models, within ``radius`` of each pixel.

        It counts the background's freedom, so it is a unit Gaussian on empty sky at any radius.
        While there are no models, the sources of `found_signal` are kept out of the background.

        Parameters
        ----------
        radius : `~astropy.units.Quantity` or str, optional
            Default is 0.1 deg.

        Returns
        -------
        significance : `~gammapy.maps.Map`
            An image, over the fitted energies. NaN where no bin is fitted.
        """
        counts, expected, variance = (image.data for image in self.aperture_sums(radius))
        return Map.from_geom(self.geom.to_image(), data=on_off(counts, expected, variance).sqrt_ts)

    def aperture_sums(self, radius: u.Quantity | str) -> tuple[Map, Map, Map]:
        """Within ``radius`` of each pixel: the counts, what the counts outside predict of them
        with the models, and the variance of that. All are images."""
        angle = float(rising(radius, "radius", "deg", "a positive angle", ndim=0))
        signals, image = self._signals(), self.geom.to_image()
        skies = signals if self.models else [part.data.found for part in self._sums]
        with single_thread():
            profile = self._profiled(skies)[0]
            sums = aperture_sums(profile, self._sums, signals, skies, self.geom, angle)
        return tuple(Map.from_geom(image, data=a.reshape(image.data_shape)) for a in sums)

    def plot_residuals(self, *args: Any, **kwargs: Any) -> tuple:
        """As `gammapy.datasets.MapDataset.plot_residuals`, for the sum of the runs."""
        return self._fixed().plot_residuals(*args, **kwargs)

    def plot_residuals_spatial(self, *args: Any, **kwargs: Any) -> Any:
        """As `gammapy.datasets.MapDataset.plot_residuals_spatial`, for the sum of the runs."""
        return self._fixed().plot_residuals_spatial(*args, **kwargs)

    def plot_residuals_spectral(self, *args: Any, **kwargs: Any) -> Any:
        """As `gammapy.datasets.MapDataset.plot_residuals_spectral`, for the sum of the runs."""
        return self._fixed().plot_residuals_spectral(*args, **kwargs)

    def info_dict(self) -> dict[str, Any]:
        """Sums over the fitted bins, for `gammapy.datasets.Datasets.info_table`."""
        maps = {"counts": self.counts, "npred_background": self.npred_background()}
        maps["npred_signal"] = self.npred_signal()
        sums = {name: float(values.data[self.mask.data].sum()) for name, values in maps.items()}
        sums["excess"] = sums["counts"] - sums["npred_background"]
        return {"name": self.name, **sums, "stat_sum": self.stat_sum()}

    def slice_by_energy(
        self,
        energy_min: u.Quantity | None = None,
        energy_max: u.Quantity | None = None,
        name: str | None = None,
    ) -> "NNDataset":
        """The bins between the nearest edges, without models. It is an error if there are none."""
        masks = MapDataset(mask_safe=self.mask_safe, mask_fit=self.mask_fit)
        masks = masks.slice_by_energy(energy_min, energy_max)
        geom = masks.mask_safe.geom
        first = int((self.geom.axes[0].edges < geom.axes[0].center[0]).sum()) - 1
        bins = slice(first, first + geom.axes[0].nbin)
        sums = [
            replace(
                part,
                data=part.data.in_energies(bins),
                response=part.response.slice_by_idx({"energy": bins}),
            )
            for part in self._sums
        ]
        return self._like(sums, self._runs, name, masks.mask_safe, masks.mask_fit)

    def to_image(self, name: str | None = None) -> "NNDataset":
        """Not possible: the background is a function of energy."""
        raise NotImplementedError(
            "An NNDataset keeps its energy bins. Use sum_over_energy_groups=False."
        )

    def to_asimov_dataset(self) -> "NNDataset":
        """The same models with data that are just as they expect, for expected limits."""
        new, backgrounds = copy.copy(self), self._backgrounds()
        new._sums = [
            replace(part, data=part.data.expecting(background, signal))
            for part, background, signal in zip(
                self._sums, backgrounds, self._signals(), strict=True
            )
        ]
        new.counts = self._total([part.data.counts for part in new._sums])
        return new

    # gammapy's sensitivity asks every dataset for it by this name.
    _to_asimov_dataset = to_asimov_dataset

    def copy(self, name: str | None = None) -> "NNDataset":
        """An independent dataset, without models."""
        masks = self.mask_safe.copy(), self.mask_fit and self.mask_fit.copy()
        return self._like(self._sums, self._runs, name, *masks)

    def write(self, filename: PathLike, overwrite: bool = False, checksum: bool = True) -> None:
        """Write everything but the models to a FITS file, which always has checksums."""
        masks = {"mask_safe": self.mask_safe, "mask_fit": self.mask_fit}
        masks = {name: mask for name, mask in masks.items() if mask is not None}
        meta = {"name": self.name, "runs": self._runs}
        write_dataset(filename, meta, masks, self._sums, overwrite)

    @classmethod
    def read(cls, filename: PathLike, name: str | None = None) -> "NNDataset":
        """Read a file that `write` made."""
        meta, masks, sums = read_dataset(filename)
        return cls._like(sums, meta["runs"], name or meta["name"], **masks)

    @classmethod
    def from_dict(cls, data: dict[str, str], **_: Any) -> "NNDataset":
        """For `gammapy.datasets.Datasets.read`."""
        return cls.read(data["filename"], data["name"])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_profile": None}

    def __str__(self) -> str:
        n_runs = len(self._runs.get("OBS_ID", self._sums))
        rows: dict[str, Any] = {"runs": n_runs, "sums of runs": len(self._sums)}
        rows |= self.info_dict() | {"models": self.models.names if self.models else []}
        lines = (
            f"  {key:17}: {value:.1f}" if isinstance(value, float) else f"  {key:17}: {value}"
            for key, value in rows.items()
        )
        return "\n".join(["NNDataset", "---------", "", *lines])

    @classmethod
    def _like(
        cls,
        sums: list[PointingSum],
        runs: dict[str, list],
        name: str | None,
        mask_safe: Map,
        mask_fit: Map | None = None,
    ) -> "NNDataset":
        new = cls(mask_safe.geom, sums, runs, name)
        new.mask_safe, new.mask_fit = mask_safe, mask_fit
        return new

    def _check_model(self, model: Any) -> None:
        if not isinstance(model, SkyModel):
            raise TypeError(
                f"Dataset {self.name!r} fits its own background, and takes only SkyModels, not the "
                f"{type(model).__name__} {model.name!r}."
            )
        if self._sums[0].response.exposure is None:
            raise ValueError(
                f"The runs of dataset {self.name!r} have no exposure, so it cannot fold the model "
                f"{model.name!r}. Make them with a MapDatasetMaker that selects one."
            )

    def _signals(self, model_names: Any = None) -> list[np.ndarray]:
        names = [model_names] if isinstance(model_names, str) else model_names
        by_name = {folded.model.name: folded for folded in self._folded}
        cubes = [np.zeros(part.data.counts.shape) for part in self._sums]
        for name in by_name if names is None else names:
            by_name[name].add_to(cubes)
        return cubes

    def _profiled(self, signals: list[np.ndarray]) -> tuple[Profile, float]:
        """The likelihood of the present mask, at its minimum for these ``signals``."""
        mask = self.mask.data
        if self._profile is None or not np.array_equal(mask, self._profiled_mask):
            self._profiled_mask, flat = mask.copy(), mask.reshape(len(mask), -1)
            masks = [flat[:, part.columns] for part in self._sums]
            self._profile = Profile([part.data for part in self._sums], masks)
        return self._profile, self._profile.minimum(signals)

    def _backgrounds(self) -> list[np.ndarray]:
        with single_thread():
            return self._profiled(self._signals())[0].backgrounds()

    def _total(self, cubes: list[np.ndarray]) -> Map:
        """The sum of the safe bins of one cube for each sum of runs."""
        total = Map.from_geom(self.geom, dtype=float)
        for part, cube in zip(self._sums, cubes, strict=True):
            rows = total.data.reshape(len(cube), -1)
            np.add.at(rows.T, part.columns, (cube * (part.data.background > 0)).T)
        return total

    def _fixed(self) -> MapDataset:
        """The summed counts, with all that is expected as their background."""
        maps = {"mask_safe": self.mask_safe, "mask_fit": self.mask_fit}
        return MapDataset(counts=self.counts, background=self.npred(), **maps, name=self.name)


FIT_STATISTICS_REGISTRY["nn-cash"] = ProfiledCash
DATASET_REGISTRY.append(NNDataset)
