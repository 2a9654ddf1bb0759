"""``gammapy-nn demo events``: from simulated air showers to a spectrum fitted by gammapy."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from astropy import units as u
from astropy.coordinates import AltAz, SkyCoord
from astropy.io import fits
from astropy.table import QTable
from astropy.time import Time
from gammapy.data import GTI, DataStore
from gammapy.datasets import MapDataset
from gammapy.makers import MapDatasetMaker, SafeMaskMaker
from gammapy.maps import MapAxis, WcsGeom
from gammapy.modeling.models import (
    Models,
    PointSpatialModel,
    PowerLawSpectralModel,
    SkyModel,
    SpectralModel,
)

from ...adapters.stacking import stack_safe
from ...analysis.chains import ChainComparison, compare_chains, spectrum_row
from ...analysis.chains_reduction import true_axis
from ...analysis.measure import fit_spectrum, power_law
from ...analysis.reduction import Reduction
from ...analysis.runs import Method, reduce_runs
from ...dl3 import MonteCarlo, dl3_from_config, mock_runs
from ...reco import (
    GammaHadronClassifier,
    LUTEnergyEstimator,
    Model,
    RFEnergyEstimator,
    apply_to_file,
    read_events,
)
from ...simulation.showers import ARRAYS, Primaries
from ...utils.files import PathLike, atomic_path, expand
from ...utils.job import Job
from ...utils.offline import offline
from .showers import ARRAY, simulate_samples

log = logging.getLogger(__name__)

FIT_RANGE = (0.5, 10) * u.TeV
N_RUNS, RUN_LENGTH = 4, 28 * u.min
SIDEREAL_DAY = 86164.0989 * u.s
#: It puts the source at a right ascension of 5 deg. Beyond 100 deg, the first step of a free
#: position in gammapy takes it off the map, and the fit fails.
FIRST_RUN = "2024-09-25T22:40:00"
#: The share of the real proton flux in the runs and in the background rate. At the full flux,
#: each simulated proton would stand for thousands.
HADRON_SCALE = 0.02
#: Loose, so that enough of the few simulated protons pass for a background rate.
CUTS = {"gh_efficiency": 0.9}
OUTPUTS = (
    *("simulation", "models", "dl2", "dl3", "results"),
    *("dl3.yaml", "truth.yaml", "fit.yaml", "summary.txt"),
)


@dataclass
class EventsDemo:
    """The injected source, and what gammapy fits to the data store. ``str`` gives the report."""

    folder: Path
    truth: SkyModel
    fits: dict[str, SpectralModel]
    comparison: ChainComparison

    def to_table(self) -> QTable:
        """The power law that was injected, and the fitted ones."""
        spectra = {"injected": self.truth.spectral_model, **self.fits}
        table = QTable([{"spectrum": name} | spectrum_row(own) for name, own in spectra.items()])
        return table["spectrum", "amplitude", "amplitude_err", "index", "index_err"]

    def __str__(self) -> str:
        counts, (low, high) = self.comparison.statistics[0], FIT_RANGE.value
        lines = [
            f"{N_RUNS} mock wobble runs of {RUN_LENGTH:.0f}, from a simplified shower simulator.",
            f"The protons have {HADRON_SCALE:.0%} of their real flux, so significances and "
            "sensitivities are far better than a real array's.",
            f"From {low:g} to {high:g} TeV: {counts['n_on']:.0f} ON counts, "
            f"{counts['alpha_n_off']:.1f} background, {counts['significance']:.1f} sigma.",
            "",
            f"{'':13}{'Flux at 1 TeV':21}Index",
            f"{'':13}1e-11/(cm2 s TeV)",
        ]
        for name, *numbers in self.to_table():
            flux, flux_err, index, index_err = (u.Quantity(number).value for number in numbers)
            pairs = (1e11 * flux, 1e11 * flux_err), (index, index_err)
            cells = (f"{x:.2f}" + f" +- {error:.2f}" * bool(error) for x, error in pairs)
            lines.append(f"{name:<13}" + "".join(f"{cell:<21}" for cell in cells).rstrip())
        where = f"The data store is {self.folder / 'dl3'}. Plots are in {self.folder / 'results'}."
        warnings = [f"Warning: {text}" for text in self.comparison.warnings]
        return "\n".join([*lines, "", *warnings, where])


def run_events_demo(out: PathLike, overwrite: bool = False) -> EventsDemo:
    """Simulate showers, train and apply a forest chain, write a data store, and fit the source.

    Training, cuts, response functions and the mock runs each have showers of their own.

    Parameters
    ----------
    out : str or `~pathlib.Path`
        The folder for all files, among them the data store ``dl3`` and ``truth.yaml``.
    overwrite : bool, optional
        Whether to replace an earlier demo's files. Default is False.
    """
    paths = [expand(out) / name for name in OUTPUTS]
    earlier = [f for path in paths for f in (path.rglob("[!.]*.*") if path.is_dir() else [path])]
    with Job(out, [file for file in earlier if file.is_file()], [], overwrite) as job:
        demo = _run(job.folder)
        fitted = [SkyModel(own, demo.truth.spatial_model, name=k) for k, own in demo.fits.items()]
        job.write(job.folder / "fit.yaml", Models(fitted).to_yaml())
        job.write(job.folder / "summary.txt", f"{demo}\n")
    return demo


def _run(out: Path) -> EventsDemo:
    log.info("Simulating air showers")
    samples = simulate_samples(out / "simulation")
    log.info("Training")
    models = train(samples, RFEnergyEstimator())
    for name, model in zip(("energy", "classifier"), models, strict=True):
        model.write(out / "models" / f"{name}.safetensors", overwrite=True)
    log.info("Writing the data store")
    make_data_store(out, reconstruct(models, samples, out / "dl2"))
    log.info("Fitting")
    demo = fit_source(out)
    demo.comparison.write(out / "results", overwrite=True, reference=demo.truth.spectral_model)
    return demo


def train(
    samples: Mapping[str, Path], energy: RFEnergyEstimator | LUTEnergyEstimator
) -> list[Model]:
    """An ``energy`` estimator, which finds the direction too, and a BDT on Hillas parameters."""
    gammas, protons = (read_events(samples[f"train_{kind}"]) for kind in ("gammas", "protons"))
    classifier = GammaHadronClassifier("hillas", "bdt").fit(gammas, protons)
    return [energy.fit(gammas), classifier]


def reconstruct(
    models: Sequence[Model], samples: Mapping[str, Path], folder: Path
) -> dict[str, Path]:
    """Apply the models to every sample but those of training. Returns the DL2 files."""
    files = {name: folder / f"{name}.fits" for name in samples if not name.startswith("train")}
    for name, file in files.items():
        apply_to_file(models, samples[name], file, overwrite=True)
    return files


def injected_source() -> SkyModel:
    """A Crab-like point source that culminates at the simulated zenith angle during each run."""
    thrown = Primaries()
    with offline():
        frame = AltAz(
            obstime=Time(FIRST_RUN) + RUN_LENGTH / 2, location=ARRAYS[ARRAY].site.location
        )
        sky = SkyCoord(alt=90 * u.deg - thrown.zenith_min, az=thrown.azimuth, frame=frame).icrs
    point = PointSpatialModel(lon_0=sky.ra.round(2), lat_0=sky.dec.round(2), frame="icrs")
    spectrum = PowerLawSpectralModel(index=2.6, amplitude="3.5e-11 cm-2 s-1 TeV-1")
    return SkyModel(spectrum, point, name="source")


def make_data_store(out: Path, dl2: Mapping[str, Path], cuts: Mapping[str, float] = CUTS) -> None:
    """Write ``truth.yaml``, the mock runs and ``dl3.yaml``, and from those the folder ``dl3``."""
    truth, runs = injected_source(), out / "dl2" / "runs.fits"
    _write_text(out / "truth.yaml", Models(truth).to_yaml())
    with offline():
        starts = Time(FIRST_RUN).tt + np.arange(N_RUNS) * SIDEREAL_DAY
        gti = GTI.create(starts, starts + RUN_LENGTH).to_table_hdu()
    events = mock_runs(
        *(MonteCarlo.read(dl2["source_gammas"]), truth.spectral_model, truth.position),
        *(ARRAYS[ARRAY].site.location, starts, RUN_LENGTH),
        hadrons=[MonteCarlo.read(dl2["run_protons"])],
        hadron_scale=HADRON_SCALE,
    )
    events.meta.update(EXTNAME="EVENTS", OBJECT="mock source")
    with atomic_path(runs, overwrite=True) as partial:
        events.write(partial)
        fits.append(partial, gti.data, gti.header)

    def files(start: str) -> list[str]:
        return [str(path.relative_to(out)) for name, path in dl2.items() if name.startswith(start)]

    config = {
        "output": "dl3",
        "events": str(runs.relative_to(out)),
        "gammas": files("irf_gammas"),
        "hadrons": files("irf_protons"),
        "cuts": {"gammas": files("cut_gammas"), **cuts},
        "irfs": {"hadron_scale": HADRON_SCALE},
    }
    _write_text(out / "dl3.yaml", yaml.safe_dump(config, sort_keys=False))
    dl3_from_config(out / "dl3.yaml", overwrite=True)


def fit_source(out: Path) -> EventsDemo:
    """Fit a power law to the data store: in 1D on reflected regions, and in 3D."""
    truth = Models.read(out / "truth.yaml")[0]
    comparison = compare_chains({"demo": out / "dl3"}, truth.position, energy_range=FIT_RANGE)
    if comparison.models[0] is None:
        raise ValueError("The 1D fit did not converge")
    spectra = {
        "fitted 1D": comparison.models[0],
        "fitted 3D": fit_cube(out / "dl3", truth.position),
    }
    return EventsDemo(out, truth, spectra, comparison)


def fit_cube(store: Path, target: SkyCoord) -> SpectralModel:
    """The power law of a point source, from gammapy's own reduction to one stacked cube."""
    axis = MapAxis.from_energy_bounds(*FIT_RANGE, 7)
    geom = WcsGeom.create(skydir=target, width=2, binsz=0.02, proj="TAN", axes=[axis])
    empty = MapDataset.create(geom, true_axis(axis), binsz_irf=0.25)
    method = Method(Reduction(empty, MapDatasetMaker(), SafeMaskMaker(["aeff-default"])))
    runs = reduce_runs(DataStore.from_dir(store).get_observations(), {"IRF": method})
    cube = stack_safe(run["IRF"].dataset for run in runs)
    model = power_law(axis)
    model.spatial_model = PointSpatialModel.from_position(target)
    model.spatial_model.freeze()
    _, fitted = fit_spectrum(cube, Models(model), model.name)
    return fitted.spectral_model


def _write_text(path: Path, text: str) -> None:
    with atomic_path(path, overwrite=True) as partial:
        partial.write_text(text, encoding="utf-8")
