"""A trained reconstruction of water-Cherenkov events."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Self

import astropy.units as u
import numpy as np
from astropy.table import Table
from torch.nn.functional import smooth_l1_loss

from ...utils.model_file import Arrays, nest, unnest
from ...utils.seeds import RandomState, member_seeds
from ..columns import require, result_table, values
from ..features import ZenithRange
from ..model import Model
from ..networks.ensemble import NetworkEnsemble
from ..networks.settings import NetworkSettings
from ..ranges import within_limits
from ..splits import N_FOLDS, shower_folds
from .calibration import MIN_EVENTS, TRUTH, Calibration
from .features import hit_features
from .files import read_hits, read_pmts
from .hits import Layout
from .names import ANNULI

if TYPE_CHECKING:
    from ..io import Chunk

_ENERGY_INPUTS = ("f_hit", "f_tank", "log_density_40", "core_distance", "zenith", *ANNULI)
_ENERGY_NETWORK = NetworkSettings(hidden=(32, 32), dropout=0, smooth=True, max_epochs=30)
#: An event may have ten times the highest charge density of training, or a tenth of the lowest.
_DENSITY_MARGIN = 1.0


class WaterReconstructor(Model):
    """Direction, core, energy and gamma/hadron features from the hits of a tank array.

    `fit` measures, on simulated gammas, the curvature of the shower front, the scatter of the
    charges, and two energy proxies: a ground parameter, and a small network.

    Parameters
    ----------
    random_state : int or None
        The seed of the energy network. Default is 0.

    References
    ----------
    *HAWC Performance Enhanced by Machine Learning in Gamma-Hadron Separation*.

    Examples
    --------
    ::

        gammas, pmts = read_tank_events("tank_gammas.fits")
        train, test = split_events(gammas)
        print(WaterReconstructor().fit(train, pmts).predict(test)["reco_energy", "pincness"])
    """

    chunk_size = 10_000

    def __init__(self, random_state: RandomState = 0) -> None:
        self.random_state = random_state

    def fit(self, gammas: Table, pmts: Table) -> Self:
        """Train on simulated gammas. They count equally, whatever their ``weight``.

        Parameters
        ----------
        gammas : `~astropy.table.Table`
            Events with hits (see `attach_hits`), ``true_energy``, ``true_alt``, ``true_az``,
            ``true_core_x`` and ``true_core_y``.
        pmts : `~astropy.table.Table`
            A row for each PMT: ``pmt_id``, ``tank_id``, ``x`` (north) and ``y`` (west), and
            optionally ``z`` and ``is_working``.
        """
        require(gammas, ["true_energy", *TRUTH])
        energy, layout = values(gammas, "true_energy", u.TeV), Layout.from_table(pmts)
        calibration = Calibration.from_gammas(gammas, layout)
        found = hit_features(gammas, layout, calibration)
        usable = np.asarray(found["direction_is_valid"]) & np.isfinite(energy) & (energy > 0)
        if usable.sum() < MIN_EVENTS:
            raise ValueError(
                f"Training needs {MIN_EVENTS} gammas that can be fitted and have a positive "
                f"'true_energy', and there are {usable.sum()}"
            )
        found, log_energy = found[usable], np.log10(energy[usable])
        fold_seed, seed = member_seeds(self.random_state, 2)
        fold = shower_folds(gammas[usable], N_FOLDS, fold_seed)
        # Far from the array the fit extrapolates to 40 m, and tells little.
        near = found["core_distance"] <= np.median(found["core_distance"])
        terms = _ground_terms(found)
        ground = np.linalg.lstsq(terms[near], log_energy[near], rcond=1e-3)[0]
        network = NetworkEnsemble(len(_ENERGY_INPUTS), _ENERGY_NETWORK, seed=seed)
        network.fit(_inputs(found), log_energy, np.ones(len(found)), fold, smooth_l1_loss)
        self.layout, self.calibration = layout, calibration
        self._ground, self._network = ground, network
        self.zenith_range = ZenithRange.from_training(
            [Table({"pointing_alt": gammas["true_alt"][usable]})]
        )
        self._record_training(gammas)
        return self

    def predict(self, events: Table, pmts: Table | None = None) -> Table:
        """Reconstruct events with hits.

        Parameters
        ----------
        events : `~astropy.table.Table`
            Events with hits; see `attach_hits`.
        pmts : `~astropy.table.Table`, optional
            The array as it was for these events, with its dead PMTs. Default is that of training.

        Returns
        -------
        table : `~astropy.table.Table`
            The columns of `hit_features`, then ``log_energy_gp`` and ``log_energy_nn`` (of TeV),
            ``reco_energy`` (the network's) and ``energy_is_valid``, which is also False beyond the
            zenith angles of training. An event whose charges are far outside their training range
            has NaN throughout.
        """
        self._check_fitted()
        layout = self.layout if pmts is None else Layout.from_table(pmts)
        ours = self.layout
        if not np.array_equal(layout.pmt_id, ours.pmt_id) or abs(layout.xyz - ours.xyz).max() > 1:
            raise ValueError(
                f"These {len(layout.pmt_id)} PMTs are not the array of {len(ours.pmt_id)} that the "
                "model was trained for. Keep dead PMTs in the table, with 'is_working' False."
            )
        table = hit_features(events, layout, self.calibration)
        far = ~within_limits(table, self._limits(), len(table))
        for column in table.itercols():
            column[far] = False if column.dtype == bool else np.nan
        valid = np.asarray(table["direction_is_valid"]) & self.zenith_range.contains(table)
        log_energy = self._network.predict(_inputs(table[valid]))
        energies = {
            "log_energy_gp": (_ground_terms(table[valid]) * self._ground).sum(axis=1),
            "log_energy_nn": log_energy,
            "reco_energy": 10**log_energy * u.TeV,
        }
        table.update(result_table(energies, valid, "energy_is_valid"))
        return table

    def _limits(self) -> dict[str, tuple[float, float]]:
        """Those of the charge density. The other inputs are shares, or bounded by the array."""
        scaling, index = self._network.scaling, _ENERGY_INPUTS.index("log_density_40")
        low, high = float(scaling.low[index]), float(scaling.high[index])
        return {"log_density_40": (low - _DENSITY_MARGIN, high + _DENSITY_MARGIN)}

    def predict_chunk(self, chunk: "Chunk") -> Table:
        """`predict` for a part of a tank file, with that file's PMTs."""
        path = chunk.file.path
        return self.predict(read_hits(path, chunk.events, chunk.start), read_pmts(path))

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        arrays = {"ground": self._ground, **nest("network", self._network.to_arrays())}
        arrays |= nest("layout", asdict(self.layout)) | nest("shape", asdict(self.calibration))
        meta = {
            "zenith": self.zenith_range.to_dict(),
            "network": self._network.settings.model_dump(),
        }
        return meta, arrays

    @classmethod
    def _from_state(cls, meta: dict[str, Any], arrays: Arrays) -> Self:
        model = cls()
        model.layout = Layout(**unnest("layout", arrays))
        model.calibration = Calibration(**unnest("shape", arrays))
        model.zenith_range = ZenithRange.from_dict(meta["zenith"])
        model._ground = arrays["ground"]
        network = NetworkEnsemble(len(_ENERGY_INPUTS), NetworkSettings(**meta["network"]))
        model._network = network.load_arrays(unnest("network", arrays))
        return model


def _inputs(found: Table) -> np.ndarray:
    return np.stack([np.asarray(found[name]) for name in _ENERGY_INPUTS], axis=1, dtype=np.float32)


def _ground_terms(found: Table) -> np.ndarray:
    """Log energy is linear in the log density, with slope and offset set by the slant depth."""
    density, depth = values(found, "log_density_40"), 1 / np.cos(values(found, "zenith", u.rad)) - 1
    return np.stack([np.ones(len(found)), depth, density, density * depth], axis=1)
