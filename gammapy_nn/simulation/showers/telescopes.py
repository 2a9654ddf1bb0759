"""Showers seen by an array of Cherenkov telescopes."""

import math
from collections.abc import Iterator

import numpy as np
from tqdm.auto import tqdm

from ...utils.files import PathLike, atomic_path
from ...utils.seeds import RandomState, make_rng
from .arrays import ARRAYS, TelescopeArray
from .camera import Camera, make_camera
from .cascade import Cascade
from .dl1 import Batch, DL1Writer, ThrownHistogram
from .optics import Optics, light_sources, make_optics, observe
from .particles import Settings
from .primaries import MAX_SHOWERS, Primaries, Thrown, axes, checked_count, ground_cores
from .truth import Truth

#: Photons and electrons below this energy in MeV, near the Cherenkov threshold, are dropped.
ENERGY_CUT = 25.0
#: Showers above this energy in TeV are thinned, so that they cost about as much as one at it.
UNTHINNED_ENERGY = 0.5
_BATCH_PIXELS = 4_000_000


def simulate_telescopes(
    path: PathLike,
    primaries: Primaries,
    n_showers: int,
    array: TelescopeArray | str = "hess",
    images: bool = True,
    n_runs: int = 1,
    obs_id: int = 1,
    random_state: RandomState = 0,
    overwrite: bool = False,
    progress: bool = False,
    nsb_factor: float = 1.0,
    dead_fraction: float = 0.0,
) -> int:
    """Simulate showers over Cherenkov telescopes, and write a ctapipe DL1 file.

    Parameters
    ----------
    path : str or `~pathlib.Path`
        The HDF5 file to write.
    primaries : `Primaries`
        What to throw.
    n_showers : int
        Showers in the whole file, before reuse.
    array : `TelescopeArray` or str
        The telescopes, or "hess" (default) or "magic".
    images : bool
        Store the camera images beside their parameters. Default is True.
    n_runs : int
        Runs that share the showers. Each has one pointing, so a zenith range needs several.
        Default is 1.
    obs_id : int
        Id of the first run; the others count up from it. Default is 1.
    random_state : int, `~numpy.random.Generator` or None
        Seed. It is mixed with each run's id, so runs with different ids never repeat a shower.
        Default is 0.
    overwrite : bool
        Replace an existing file. Default is False.
    progress : bool
        Show a progress bar on a terminal. Default is False.
    nsb_factor : float
        Scales the night-sky light, up to 100 times. Default is 1.
    dead_fraction : float
        Share of pixels that read 0, drawn for each run and telescope. Default is 0.

    Returns
    -------
    n_events : int
        The number of events that triggered.

    Examples
    --------
    ::

        primaries = Primaries("gamma", "100 GeV", "10 TeV", offset="0.4 deg")
        simulate_telescopes("magic.dl1.h5", primaries, n_showers=100, array="magic")
    """
    if isinstance(array, str):
        if array.lower() not in ARRAYS:
            raise ValueError(f"Unknown array {array!r}. Choose from: {', '.join(ARRAYS)}")
        array = ARRAYS[array.lower()]
    n_showers = checked_count("n_showers", n_showers, 1, MAX_SHOWERS)
    n_runs = checked_count("n_runs", n_runs, 1, min(n_showers, 1000))
    obs_id = checked_count("obs_id", obs_id, 0, 2**31 - n_runs)
    if n_runs == 1 and primaries.zenith_min != primaries.zenith_max:
        raise ValueError("A run has one pointing: for a zenith range, set n_runs (--runs) above 1")
    if not 0 <= nsb_factor <= 100:
        raise ValueError(f"nsb_factor must be from 0 to 100: {nsb_factor}")
    if not 0 <= dead_fraction < 1:
        raise ValueError(f"dead_fraction must be at least 0 and below 1: {dead_fraction}")
    seed = int(make_rng(random_state).integers(2**63))
    zeniths = primaries.zenith_at(np.linspace(0, 1, n_runs))
    az = primaries.azimuth.to_value("rad")

    n_events = 0
    with (
        atomic_path(path, overwrite) as partial,
        DL1Writer(partial, array, images) as writer,
        tqdm(total=n_showers, unit="shower", disable=None if progress else True) as bar,
    ):
        for run, zenith in enumerate(zeniths):
            rng = np.random.default_rng([seed, obs_id + run])
            alt = math.pi / 2 - zenith
            thrown = primaries.draw(rng, (n_showers + run) // n_runs, alt, az)
            histogram = ThrownHistogram()
            camera = make_camera(rng, array, nsb_factor, dead_fraction)
            optics = make_optics(array, axes(alt, az))
            for batch in _observe_run(
                rng, array, primaries, thrown, optics, camera, histogram, bar
            ):
                writer.write(obs_id + run, batch)
                n_events += len(batch.charge)
            writer.write_run(obs_id + run, primaries, alt, histogram)
    return n_events


def _observe_run(
    rng: np.random.Generator,
    array: TelescopeArray,
    primaries: Primaries,
    thrown: Thrown,
    optics: Optics,
    camera: Camera,
    histogram: ThrownHistogram,
    bar: tqdm,
) -> Iterator[Batch]:
    """The triggered events of a run, in batches of bounded size. The last may be empty."""
    # The detector has its own random numbers, so that changing it leaves the showers as they are.
    cascade, (noise,) = Cascade(rng), rng.spawn(1)
    shape = (len(array.positions), array.n_pixels)
    size = max(_BATCH_PIXELS // math.prod(shape), 1)
    charge, time = np.empty((2, size, *shape))
    buffers = charge, time, np.empty(charge.shape, np.int32), np.empty((size, shape[0]), bool)
    max_impact = primaries.max_impact.to_value("m")
    truth = Truth(thrown)

    for i, (primary_id, energy, source) in enumerate(zip(*thrown, strict=True)):
        max_weight = max(energy / UNTHINNED_ENERGY, 1.0)
        settings = Settings(optics.ground, array.site.field, ENERGY_CUT, max_weight, True)
        shower = cascade.develop(primary_id // 100, 1e6 * energy, tuple(-source), settings)
        sources = light_sources(shower.rows, optics, camera.pixels.radius)
        # One impact point in each of ``reuse`` rings of equal area.
        rings = rng.permutation(primaries.reuse) + rng.random(primaries.reuse)
        radius = max_impact * np.sqrt(rings / primaries.reuse)
        cores = ground_cores(source, radius, rng.uniform(0, 2 * np.pi, primaries.reuse))
        histogram.add(energy, radius)
        for use, core in enumerate(cores):
            n = len(truth)
            if observe(noise, sources, core, optics, camera, *(part[n] for part in buffers)):
                truth.add(i, use, core, shower)
                if n + 1 == size:
                    yield Batch(truth.table(), *buffers)
                    truth = Truth(thrown)
        bar.update()
    yield Batch(truth.table(), *(part[: len(truth)] for part in buffers))
