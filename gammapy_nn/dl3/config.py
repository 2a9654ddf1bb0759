"""``gammapy-nn dl3``: a data store from a YAML file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import astropy.units as u
from pydantic import Field, model_validator
from pyirf.spectral import DIFFUSE_FLUX_UNIT, PowerLaw

from ..reco.classifier import Binning, ScoreCuts
from ..reco.io import unique_files
from ..reco.training import Sample
from ..reco.water.names import fhit_binning
from ..utils.config import ConfigPath, StrictModel, read_yaml, validate
from ..utils.files import PathLike, check_writable
from .cuts import Cuts
from .drift import CLASS_TABLE, write_drift_stores
from .irfs import IRFs
from .monte_carlo import MonteCarlo
from .responses import make_irfs
from .run_files import read_runs
from .runs import Run
from .settings import CutSettings, Efficiency, IRFSettings, RunSettings, quantity
from .store import check_folder, write_runs

#: Without samples of their own, cuts for the best sensitivity take this share of the showers.
CUT_SHARE = 0.3


class Flux(StrictModel):
    """A power law of cosmic rays: its flux at 1 TeV, and its index."""

    amplitude: Annotated[Any, quantity(str(DIFFUSE_FLUX_UNIT), 1e-30, 1e30)]
    index: float


class Simulated(Sample):
    """Simulated files, with `MonteCarlo`'s ``thrown`` and ``spectrum`` where they need them."""

    thrown: dict[str, Any] | None = None
    spectrum: Flux | None = None

    def load(self, training: Sample | None) -> MonteCarlo:
        """The events of the files, with those of ``training`` marked."""
        flux: Any = self.spectrum and PowerLaw(self.spectrum.amplitude, -abs(self.spectrum.index))
        sample = MonteCarlo.read(self.files, self.columns, self.units, self.key, self.thrown, flux)
        if training is not None:
            plain = not (training.columns or training.units or training.key)
            sample.mark_training(training.files if plain else training.read())
        return sample


class CutConfig(CutSettings):
    """`CutSettings`, and the samples to choose the cuts on if not those of the IRFs."""

    gammas: Simulated | None = None
    hadrons: Simulated | None = None


class _Config(StrictModel):
    output: ConfigPath
    events: Sample | None = None
    runs: RunSettings = RunSettings()

    def read_runs(self, drift: bool) -> list[Run]:
        """The runs of ``events``."""
        if (sample := self.events) is None:
            return []
        return read_runs(
            *(sample.files, sample.columns, sample.units, sample.key, drift), **_given(self.runs)
        )


class PointingConfig(_Config):
    """The keys for Cherenkov telescopes."""

    mode: Literal["pointing"] = "pointing"
    gammas: Simulated | None = None
    hadrons: Simulated | None = None
    electrons: Simulated | None = None
    training: Sample | None = None
    cuts: CutConfig = CutConfig()
    irfs: IRFSettings = IRFSettings()
    irf_files: Sample | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.irf_files is None and self.gammas is None:
            raise ValueError("give simulated 'gammas', or 'irf_files' from an earlier call")
        unused = self.model_fields_set - {"output", "events", "runs", "mode", "irf_files"}
        if self.irf_files is not None and (unused or self.events is None):
            raise ValueError("'irf_files' hold cuts and IRFs: give only 'events' to go with them")
        return self


class DriftCuts(StrictModel):
    """The samples and the rule of `~gammapy_nn.reco.classifier.ScoreCuts.optimize`."""

    gammas: Sample
    hadrons: Sample
    rule: Literal["best-q", "efficiency"] = "best-q"
    gamma_efficiency: Efficiency = 0.5


class DriftConfig(_Config):
    """The keys for water-Cherenkov arrays."""

    mode: Literal["drift"]
    events: Sample
    f_hit: Literal["pass5", "pass4"] | list[float] = "pass5"
    core_distance: list[str] | None = Field(None, min_length=2)
    cuts: DriftCuts | float | Literal["none"]


def _given(section: StrictModel, *left_out: str) -> dict[str, Any]:
    return {name: getattr(section, name) for name in section.model_fields_set - set(left_out)}


def dl3_from_config(path: PathLike, overwrite: bool = False) -> str:
    """Write the data store that a YAML file describes, and return a summary to print.

    Parameters
    ----------
    path : str or `~pathlib.Path`
        The configuration. Paths in it start at its folder.
    overwrite : bool, optional
        Whether to replace existing files. Default is False.
    """
    data = read_yaml(path)
    data["mode"] = str(data.get("mode", "pointing")).strip().lower()
    if data["mode"] not in ("pointing", "drift"):
        raise ValueError(f"{path}: the mode must be 'pointing' or 'drift', not {data['mode']!r}")
    if data["mode"] == "drift":
        return "\n".join(_drift(validate(DriftConfig, data, source=path), overwrite))
    return "\n".join(_pointing(validate(PointingConfig, data, source=path), overwrite))


def _irfs(config: PointingConfig) -> list[IRFs]:
    def load(*samples: Simulated | None) -> list[MonteCarlo]:
        return [sample.load(config.training) for sample in samples if sample is not None]

    (gammas,), hadrons = load(config.gammas), load(config.hadrons, config.electrons)
    own_gammas, own_hadrons = load(config.cuts.gammas), load(config.cuts.hadrons)
    if config.cuts.method == "sensitivity":
        shares = (CUT_SHARE, 1 - CUT_SHARE)
        if not own_gammas:
            *own_gammas, gammas = gammas.split(shares)
        if not own_hadrons and hadrons:
            own_hadrons, hadrons = map(list, zip(*(h.split(shares) for h in hadrons), strict=True))
    settings = _given(config.cuts, "gammas", "hadrons")
    cuts = Cuts.optimize((own_gammas or [gammas])[0], own_hadrons, **settings)
    return make_irfs(gammas, cuts, hadrons, **_given(config.irfs))


def _pointing(config: PointingConfig, overwrite: bool) -> Iterator[str]:
    folder = check_folder(config.output, overwrite or config.events is None)
    runs = config.read_runs(drift=False)
    files: dict[Path, IRFs] = {}
    if config.irf_files is not None:
        irfs = [IRFs.read(file) for file in unique_files(config.irf_files.files)]
    else:
        irfs = _irfs(config)
        for own in irfs:
            name = f"zenith_{own.zenith_range.mean().to_value(u.deg):06.3f}.fits"
            files[check_writable(folder / "irfs" / name, overwrite)] = own
    selected = [run.with_irfs(irfs) for run in runs]
    if selected:
        write_runs(folder, selected, overwrite)
    for file, own in files.items():
        own.write(file, overwrite)
        yield f"{file}: {own}"
    for run, part in zip(runs, selected, strict=True):
        yield (
            f"Run {run.obs_id}: {len(part.columns['TIME'])} of {len(run.events)} events, "
            f"{run.ontime.value * run.live_fraction:.0f} s live, "
            f"zenith {90 - run.alt.value:.1f} deg"
        )
    if selected:
        complete = {"psf", "bkg"} <= set(irfs[0].to_hdus())
        option = "" if complete else 'required_irf="point-like"'
        yield f'Open it with DataStore.from_dir("{folder}").get_observations({option})'


def _drift(config: DriftConfig, overwrite: bool) -> Iterator[str]:
    check_writable(config.output / CLASS_TABLE, overwrite)
    runs = config.read_runs(drift=True)
    classes: Binning | ScoreCuts
    classes = binning = fhit_binning(config.f_hit, config.core_distance)
    if isinstance(config.cuts, float):
        classes = ScoreCuts(config.cuts, binning)
    elif isinstance(config.cuts, DriftCuts):
        samples = {"gammas": config.cuts.gammas.read(), "hadrons": config.cuts.hadrons.read()}
        for name, table in samples.items():
            if "in_training" in table.colnames and table["in_training"].any():
                raise ValueError(f"The {name} for the cuts took part in training. Use others.")
        classes = ScoreCuts.optimize(
            *samples.values(), binning, config.cuts.rule, config.cuts.gamma_efficiency
        )
    for number, store in write_drift_stores(config.output, runs, classes, overwrite).items():
        n_events = store.obs_table["EVENT_COUNT"].sum()
        yield f"Class {number}: {n_events} events in {store.hdu_table.base_dir}"
    yield 'Open each with DataStore.from_dir(folder).get_observations(required_irf="all-optional")'
