"""The separation demo: a simulated shell, with no mask and no background template."""

from pathlib import Path

from astropy import units as u
from gammapy.maps import MapAxis, WcsGeom
from gammapy.modeling.models import PowerLawSpectralModel, ShellSpatialModel, SkyModel

from ...estimators import EnsembleSeparationEstimator
from ...estimators.plots import save_overview
from ...simulation.datasets import mock_datasets
from ...utils.files import PathLike, expand
from ...utils.job import Job


def run_separation_demo(out: PathLike, overwrite: bool = False) -> str:
    """Write ``result.fits`` and ``result.png`` into the folder ``out``, and return a summary."""
    files = [expand(out) / name for name in ("result.fits", "result.png")]
    with Job(out, files, [], overwrite) as job:
        summary = _separate(*map(job.place, files))
    return f"{summary}\n\nWrote {files[0]} and {files[1]}"


def _separate(result_file: Path, plot_file: Path) -> str:
    axis = MapAxis.from_energy_bounds(0.3, 30, 8, unit="TeV")
    geom = WcsGeom.create(skydir=(150, -30), width=3.6, binsz=0.06, axes=[axis])
    shell = SkyModel(
        PowerLawSpectralModel(index=2.2, amplitude="1.5e-11 cm-2 s-1 TeV-1"),
        ShellSpatialModel(
            lon_0="150.3 deg", lat_0="-29.8 deg", radius="0.35 deg", width="0.12 deg"
        ),
    )
    mock = mock_datasets(shell, geom, n_runs=4, livetime=1 * u.h, template=False)
    result = EnsembleSeparationEstimator().run(mock.sample(random_state=0))
    source, background = (
        sum((getattr(cube, name) for cube in mock.truth[1:]), getattr(mock.truth[0], name))
        for name in ("source", "background")
    )
    result.write(result_file)
    save_overview(result, plot_file, overwrite=False, truth=source)
    lines = ["A simulated shell in four runs, with no mask and no background template.", ""]
    lines.append(f"{'counts':12}{'true':>10}{'recovered':>14}")
    for name, truth in (("source", source), ("background", background)):
        part = result.components[name]
        lines.append(
            f"{name:12}{truth.data.sum():10.0f}{part.counts:14.0f} +/- {part.counts_err:.0f}"
        )
    return "\n".join([*lines, "", f"Status: {result.status}"])
