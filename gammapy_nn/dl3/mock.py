"""Mock wobble runs, made by placing simulated DL2 events on the sky and in time."""

from collections.abc import Sequence

import astropy.units as u
import numpy as np
from astropy.coordinates import EarthLocation, SkyCoord
from astropy.table import Table, vstack
from astropy.time import Time
from gammapy.utils.fits import earth_location_to_dict

from ..reco import frames
from ..reco.columns import values
from ..reco.io import check_same_models
from ..reco.io.provenance import record_keywords
from ..utils.seeds import RandomState, make_rng
from .cosmic_rays import model_records
from .monte_carlo import MonteCarlo, Spectrum
from .sky import to_alt_az, to_seconds, to_time

_TRACK_STEP = 5.0  # s


def mock_runs(
    source: MonteCarlo,
    spectrum: Spectrum,
    target: SkyCoord,
    site: EarthLocation,
    starts: Time,
    duration: u.Quantity,
    hadrons: Sequence[MonteCarlo] = (),
    hadron_scale: float = 1.0,
    random_state: RandomState = 0,
) -> Table:
    """The DL2 events of wobble runs on a point source, to test a chain from end to end.

    Each simulated event is taken as often as its rate says, and turned about the pointing: gamma
    rays until their true direction is the target, cosmic rays at random. The draw is systematic in
    true energy, so the totals scatter less than Poisson numbers. The events keep the response of
    the simulated zenith angle, so choose ``starts`` at which the target stands there.

    Parameters
    ----------
    source : `MonteCarlo`
        Gamma rays from a point source or a thin ring. Its offset is the wobble distance.
    spectrum : callable
        The source's flux per energy, such as a gammapy spectral model.
    target : `~astropy.coordinates.SkyCoord`
    site : `~astropy.coordinates.EarthLocation`
    starts : `~astropy.time.Time`
        The start of each run. Runs count from 1, and go round the target in steps of 90 deg.
    duration : `~astropy.units.Quantity`
        Of each run. There is no dead time.
    hadrons : list of `MonteCarlo`, optional
        Diffuse cosmic rays.
    hadron_scale : float, optional
        Multiplies their flux. Default is 1.
    random_state : int, optional
        Seed. Default is 0.

    Returns
    -------
    events : `~astropy.table.Table`
        For `split_runs`. ``is_source`` marks the gamma rays.

    Examples
    --------
    ::

        spectrum = PowerLawSpectralModel(index=2.6, amplitude="3e-11 cm-2 s-1 TeV-1")
        target = SkyCoord(166.1, -3.3, unit="deg")
        site, starts = EarthLocation.from_geodetic(16.5, -23.3, 1835), Time(["2021-03-10T22:40"])
        source = MonteCarlo.read("point_source.dl2.h5")
        events = mock_runs(source, spectrum, target, site, starts, 20 * u.min)
    """
    wobble, rng = source.source_offset(), make_rng(random_state)
    if wobble is None:
        raise ValueError("Mock runs need gamma rays from a point source, not diffuse ones")
    begins, length = np.atleast_1d(to_seconds(starts)), duration.to_value(u.s)
    total = len(begins) * length * u.s
    parts = [_draw(source, spectrum, total, rng)]
    parts += [_draw(sample, None, total * hadron_scale, rng) for sample in hadrons]
    # Showers of a ring move to its middle, where the target is.
    true = np.asarray(parts[0]["true"])
    parts[0]["reco"] += np.tan(wobble).value * np.exp(1j * np.angle(true)) - true
    for part in parts:
        part["is_source"] = np.full(len(part), part is parts[0])
    events = vstack(parts, join_type="inner")
    run, elapsed = np.divmod(np.sort(rng.uniform(0, total.value, len(events))), length)
    events, run = events[rng.permutation(len(events))], run.astype(int)

    nodes = np.linspace(0, length, int(length / _TRACK_STEP) + 2)
    pointing, aim = np.empty((2, len(events), 3))
    for number, begin in enumerate(begins):
        centre = target.icrs.directional_offset_by(90 * number * u.deg, wobble)
        for position, vectors in ((centre, pointing), (target, aim)):
            track = to_alt_az(position, begin + nodes, site)
            for axis, path in enumerate(frames.direction(track.alt.rad, track.az.rad).T):
                vectors[run == number, axis] = np.interp(elapsed[run == number], nodes, path)
    frame = frames.axes(*frames.alt_az(pointing))
    turn = np.angle(frames.to_plane(frame, aim)) - np.angle(events["true"])
    turn = np.where(events["is_source"], turn, rng.uniform(0, 2 * np.pi, len(events)))
    reco = frames.from_plane(frame, np.asarray(events["reco"]) * np.exp(1j * turn))

    table = Table({"obs_id": run + 1, "event_id": np.arange(len(events))})
    table["time"] = to_time(begins[run] + elapsed)
    for name, vectors in (("pointing", pointing), ("reco", reco)):
        table[f"{name}_alt"], table[f"{name}_az"] = np.rad2deg(frames.alt_az(vectors)) * u.deg
    table.update(events[[name for name in events.colnames if name not in ("true", "reco")]])
    table.meta.update(earth_location_to_dict(site), DEADC=1.0, TELESCOP="mock")
    table.meta.update(record_keywords(check_same_models(model_records(source, hadrons))))
    return table


def _draw(
    sample: MonteCarlo, spectrum: Spectrum | None, livetime: u.Quantity, rng: np.random.Generator
) -> Table:
    """The events seen in ``livetime``, with their directions as points around the pointing."""
    sample.check_independent("events of the mock runs")
    found = sample.reconstructed()
    found = found[np.argsort(found["true_energy"], kind="stable")]
    expected = np.cumsum((sample.rates(found, spectrum) * livetime).to_value(u.one))
    copies = np.diff(np.floor(np.r_[0, expected] + rng.random())).astype(int)
    found = found[np.repeat(np.arange(len(found)), copies)]
    names = {"true_energy", "reco_energy", "gh_score", "multiplicity"} & set(found.colnames)
    table, events = Table(found[sorted(names)]), sample.events[found["row"]]

    def angles(kind: str) -> list[np.ndarray]:
        return [values(events, f"{kind}_{axis}", u.rad) for axis in ("alt", "az")]

    for kind in ("true", "reco"):
        vector = frames.direction(*angles(kind))
        table[kind] = frames.to_plane(frames.axes(*angles("pointing")), vector)
    return table
