"""DL2 files that hold ctapipe's own results, as simulation and as a run."""

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import AltAz, SkyCoord
from astropy.table import Table
from ctapipe.io import read_table, write_table

from gammapy_nn.dl3 import Cuts, MonteCarlo, read_runs
from gammapy_nn.simulation.showers import ARRAYS, Primaries, simulate_telescopes
from tests.dl3 import toy
from tests.seeds import seed

TRIGGER = "/dl1/event/subarray/trigger"


def used(n_events):
    """The telescopes that the energy's reconstructor lists: two, three and four in turn."""
    return np.arange(4) < 2 + np.arange(n_events)[:, None] % 3


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A file whose results are the truth, with monitored tracking of `toy.TARGET`."""
    path = tmp_path_factory.mktemp("dl2") / "events.h5"
    primaries = Primaries("gamma", "300 GeV", "500 GeV", max_impact="100 m", reuse=10)
    simulate_telescopes(path, primaries, 5, images=False, obs_id=12, random_state=seed())
    truth = read_table(path, "/simulation/event/subarray/shower")
    results = {
        "energy/Forest": {"energy": truth["true_energy"], "telescopes": used(len(truth))},
        "geometry/Hillas": {"alt": truth["true_alt"], "az": truth["true_az"]},
        "particle_type/Trees": {"prediction": np.linspace(0, 1, len(truth))},
    }
    for group, columns in results.items():
        table = truth["obs_id", "event_id"]
        for name, column in (columns | {"is_valid": np.arange(len(truth)) > 0}).items():
            table[f"{group.split('/')[1]}_{name}"] = column
        write_table(table, path, f"/dl2/event/subarray/{group}")
    return path


def test_as_simulation(path):
    gammas = MonteCarlo.read(path)
    assert gammas.thrown["n_showers"].sum() == 50 and gammas.source_offset() < 1e-3 * u.deg
    assert len(gammas.reconstructed()) == len(gammas.events) - 1
    assert gammas.models["energy"] == "ctapipe Forest"
    assert np.array_equal(gammas.events["multiplicity"], used(len(gammas.events)).sum(axis=1))
    gammas.mark_training(path)
    with pytest.raises(ValueError, match="took part in training"):
        Cuts.optimize(gammas)
    with pytest.raises(ValueError, match="Run 12: all its events have the same time"):
        read_runs(path)


def test_as_a_run(path, tmp_path):
    run_path = tmp_path / "run.h5"
    run_path.write_bytes(path.read_bytes())
    trigger = read_table(path, TRIGGER)
    trigger["time"] = toy.START + np.arange(len(trigger)) * 10.000001 * u.s
    write_table(trigger, run_path, TRIGGER, overwrite=True)
    frame = AltAz(obstime=trigger["time"], location=ARRAYS["hess"].site.location)
    track = toy.TARGET.transform_to(frame)
    monitored = Table({"time": trigger["time"], "azimuth": track.az.rad * u.rad})
    monitored["altitude"] = track.alt.rad * u.rad
    for tel_id in range(1, 5):
        write_table(monitored, run_path, f"/dl0/monitoring/telescope/pointing/tel_{tel_id:03d}")

    (run,) = read_runs(run_path)
    events = run.to_event_list()
    three = Cuts([0.01, 1, 100] * u.TeV, 0.0, min_multiplicity=3)
    simulated = MonteCarlo.read(path).reconstructed()
    kept = run.to_event_list(three).table
    assert len(kept) == three.passes(simulated).sum() == used(len(trigger))[:, 2].sum()
    assert run.pointing.separation(toy.TARGET).arcsec < 1
    assert np.abs((events.time - trigger["time"][1:]).sec).max() < 1e-6
    true = SkyCoord(alt=70 * u.deg, az=0 * u.deg, frame=frame).icrs[1:]
    assert events.radec.separation(true).arcsec.max() < 1
