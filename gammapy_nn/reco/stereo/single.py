"""The Disp method for one telescope: how far along the image's axis, and on which side."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from astropy.table import Table
from scipy.special import expit

from ...utils.model_file import Arrays, nest, unnest
from ...utils.seeds import member_seeds
from ..boosting import Rows, fit_error
from ..columns import event_weights, result_table, with_columns
from ..features import Features, derived_features
from ..hillas.images import SIGNED
from ..hillas.single import SingleImage, single_parameters
from ..networks.settings import NetworkSettings
from ..source import field_point, horizon_angles
from ..splits import N_FOLDS, shower_folds
from ..trees import Trees, finite_matrix

if TYPE_CHECKING:
    from ..networks.ensemble import NetworkEnsemble

MIN_EVENTS = 20
#: Smooth networks, of which each is validated on one fold. Trees need more events to follow the
#: smooth trends of an image's shape.
_NETWORKS = NetworkSettings(
    hidden=(32, 32), dropout=0.0, learning_rate=0.03, smooth=True, n_members=N_FOLDS
)
#: The weight decay is a prior, so it weakens as events accumulate. It is 1 up to this many.
_PRIOR_EVENTS = 1000


def _networks(n_features: int, settings: NetworkSettings, seed: int = 0) -> "NetworkEnsemble":
    from ..networks.ensemble import NetworkEnsemble  # the methods for arrays need no torch

    return NetworkEnsemble(n_features, settings, seed=seed)


def _fit_networks(rows: Rows, loss: str, seed: int) -> tuple[np.ndarray, "NetworkEnsemble"]:
    """The predictions out of fold, and the networks. ``loss`` names one of torch's."""
    from torch.nn import functional

    # Larger batches than the classifier's give the same directions, in two thirds of the time.
    batch_size, decay = int(np.clip(len(rows) / 8, 128, 512)), min(_PRIOR_EVENTS / len(rows), 1.0)
    settings = _NETWORKS.model_copy(update={"batch_size": batch_size, "weight_decay": decay})
    networks, weight = _networks(rows.x.shape[1], settings, seed), rows.weight / rows.weight.mean()
    return networks.fit(rows.x, rows.y, weight, rows.fold, getattr(functional, loss)), networks


@dataclass
class SingleShowers:
    """The result of the Disp method for the ``valid`` rows of a table of one telescope.

    ``columns`` holds their direction, and ``image`` the features of every row.
    """

    valid: np.ndarray
    columns: dict[str, np.ndarray]
    image: Table

    def to_table(self) -> Table:
        """The direction columns, for every row of the table."""
        return result_table(self.columns, self.valid, "direction_is_valid")

    def features(self) -> Table:
        """What an energy estimator takes: the image's features, and ``image_disp``."""
        disp = self.to_table()["tel_disp"][:, 0]
        return with_columns(self.image, Table({"image_disp": disp}, copy=False))


@dataclass
class SingleDisp:
    """What a `DispReconstructor` has learnt for one telescope.

    Its ``networks`` give the median ``disp`` in degrees, and the log odds for the ``side`` of the
    image's head. A source-dependent one has none for the side: the assumed source tells it.
    """

    parameters: list[str]
    inputs: Features
    networks: dict[str, "NetworkEnsemble"]
    error: Trees

    @property
    def source_dependent(self) -> bool:
        """Whether the side is that of the assumed source."""
        return "side" not in self.networks

    @classmethod
    def fit(
        cls, gammas: Table, source_dependent: bool, random_state: Any, n_jobs: int | None
    ) -> tuple[Self, SingleShowers]:
        """The trained method, and the training events as it finds them out of fold."""
        parameters = single_parameters(gammas)
        if not (source_dependent or set(SIGNED) & set(parameters)):
            raise ValueError(
                "One telescope needs 'tel_hillas_skewness' or 'tel_timing_slope', to tell on which "
                "side of an image the source lies"
            )
        image = SingleImage(gammas, parameters)
        offset, weights = image.offset(field_point(gammas, "true")), event_weights(gammas)
        features = image.features()
        table = with_columns(gammas, features)
        known = np.isfinite(offset) & (weights > 0)
        names = features.colnames + derived_features(gammas)
        inputs = Features.from_training(table[known] if known.any() else table, names)
        x, valid = inputs.matrix(table)
        valid &= known & _has_place(gammas, image, source_dependent)
        if valid.sum() < MIN_EVENTS:
            raise ValueError(
                f"Only {valid.sum()} of the {len(gammas)} training events have a true direction, "
                f"a pointing and a usable image. At least {MIN_EVENTS} must."
            )
        fold_seed, seed = member_seeds(random_state, 2)
        offset, fold = offset[valid], shower_folds(gammas, N_FOLDS, fold_seed, valid)
        rows = Rows(x[valid], np.abs(offset.real), weights[valid], fold)
        networks = {}
        disp, networks["disp"] = _fit_networks(rows, "l1_loss", seed)
        if source_dependent:
            logit = _certain_side(image, valid)
        else:
            sides = replace(rows, y=(offset.real > 0).astype(float))
            logit, networks["side"] = _fit_networks(sides, "binary_cross_entropy_with_logits", seed)
        misses = np.abs(offset - _step(disp, logit))
        errors = replace(rows, x=_error_inputs(rows.x, disp, logit), y=misses)
        trained = cls(
            parameters, inputs, networks, fit_error(errors, seed, n_jobs, calibrated=True)
        )
        return trained, trained._showers(gammas, image, valid, rows.x, disp, logit, n_jobs)

    def showers(self, events: Table, n_jobs: int | None) -> SingleShowers:
        """The reconstruction of ``events``."""
        image = SingleImage(events, self.parameters)
        has_place = _has_place(events, image, self.source_dependent)
        x, valid = self.inputs.matrix(with_columns(events, image.features()))
        valid &= has_place
        x = x[valid]
        disp = self.networks["disp"].predict(x)
        if self.source_dependent:
            logit = _certain_side(image, valid)
        else:
            logit = self.networks["side"].predict(x)
        return self._showers(events, image, valid, x, disp, logit, n_jobs)

    def _showers(
        self,
        events: Table,
        image: SingleImage,
        valid: np.ndarray,
        x: np.ndarray,
        disp: np.ndarray,
        logit: np.ndarray,
        n_jobs: int | None,
    ) -> SingleShowers:
        step = np.zeros(len(events))
        step[valid] = _step(disp, logit)
        alt, az = horizon_angles(events, image.cog + step * image.axis)[:, valid]
        error = np.exp(self.error.predict(_error_inputs(x, disp, logit), n_jobs))
        columns = {
            "reco_alt": alt,
            "reco_az": az,
            "reco_dir_err": error * u.deg,
            "reco_side_probability": expit(np.abs(logit)),
            "tel_disp": np.abs(step[valid, None]) * u.deg,
        }
        return SingleShowers(valid, columns, image.features(self.source_dependent))

    def state(self) -> tuple[dict[str, Any], Arrays]:
        """Settings and trained values, for a model file."""
        meta = {
            "parameters": self.parameters,
            "inputs": self.inputs.to_dict(),
            "networks": list(self.networks),
            "settings": self.networks["disp"].settings.model_dump(),
        }
        arrays = nest("error", self.error.to_arrays())
        for name, ensemble in self.networks.items():
            arrays |= nest(name, ensemble.to_arrays())
        return meta, arrays

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: Arrays) -> Self:
        """The inverse of `state`."""
        inputs, settings = Features.from_dict(meta["inputs"]), NetworkSettings(**meta["settings"])
        networks = {
            name: _networks(len(inputs.labels), settings).load_arrays(unnest(name, arrays))
            for name in meta["networks"]
        }
        return cls(meta["parameters"], inputs, networks, Trees.from_arrays(unnest("error", arrays)))


def _has_place(events: Table, image: SingleImage, source_dependent: bool) -> np.ndarray:
    """Which events have a centre, an axis, a pointing and, if it is needed, an assumed source."""
    pointing = field_point(events, "pointing")
    return np.isfinite(image.source_offset() if source_dependent else image.offset(pointing))


def _certain_side(image: SingleImage, valid: np.ndarray) -> np.ndarray:
    """Infinite log odds for the side of the assumed source."""
    return np.where(image.source_offset()[valid].real > 0, np.inf, -np.inf)


def _step(disp: np.ndarray, logit: np.ndarray) -> np.ndarray:
    """From the image's centre to the source, along the axis."""
    return np.where(logit > 0, 1, -1) * np.maximum(disp, 0)


def _error_inputs(x: np.ndarray, disp: np.ndarray, logit: np.ndarray) -> np.ndarray:
    return finite_matrix([x, disp, expit(np.abs(logit))])
