"""Events far outside the training range are invalid, and ordinary ones are not."""

import json
from pathlib import Path

import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

from gammapy_nn.reco import read_events, read_model
from gammapy_nn.reco.features import Features
from gammapy_nn.reco.ranges import limits_from_range, limits_of
from gammapy_nn.reco.water import read_tank_events
from tests.seeds import generator

HERE = Path(__file__).parent
SHAPES = {
    "gaussian": lambda rng, n: rng.normal(5, 1, n),
    "exponential": lambda rng, n: rng.exponential(1, n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "power law": lambda rng, n: 1 / rng.random(n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
}


@pytest.mark.parametrize("n", [50, 300, 1500])
@pytest.mark.parametrize("draw", SHAPES.values(), ids=SHAPES)
def test_ordinary_events_are_kept(draw, n):
    rng = generator()
    events = draw(rng, 100_000)
    limits = [limits_of("x", draw(rng, n)) for _ in range(100)]
    lost = np.mean([np.mean((events < low) | (events > high)) for low, high in limits])
    # The plain range would lose 2 in n. The longest tails lose 0.2 ± 0.06 in n.
    assert lost < 0.5 / n


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=300),
    st.sampled_from(["x", "size", "log_size", "zenith", "leakage"]),
)
def test_limits_hold_all_training_values(training, name):
    for limits in (
        limits_of(name, np.array(training)),
        limits_from_range(name, min(training), max(training)),
    ):
        assert limits[0] <= min(training) <= max(training) <= limits[1]
        json.dumps(limits, allow_nan=False)


@pytest.mark.parametrize(
    ("name", "training", "ordinary", "far"),
    [
        ("size", np.geomspace(100, 1e4, 50), [30, 2e4], [-1, 1, 1e5]),
        ("anything", np.geomspace(100, 1e4, 2000), [30, 2e4], [0, 1, 1e5]),
        ("impact", np.linspace(1, 300, 2000), [0, 500], [3000]),
        ("log_size", np.linspace(2, 4, 50), [1, 5], [-2, 8]),
        ("cos_geomagnetic", np.linspace(0.5, 0.51, 500), [-0.9, 1], [5]),
        ("leakage", np.linspace(0, 1e-3, 50), [0.9], [10]),
        ("gain", np.full(50, 3), [0, 50], [3e4]),
    ],
)
def test_where_the_limits_lie(name, training, ordinary, far):
    features = Features.from_training(Table({name: training}), [name])
    valid = features.matrix(Table({name: ordinary + far}))[1]
    assert valid.tolist() == [True] * len(ordinary) + [False] * len(far)


def test_a_far_event_is_invalid_and_its_feature_is_named(toy_model, caplog):
    found = toy_model.predict(Table({"size": [1e3, 1e9, 1e-4], "impact": [100] * 3 * u.m}))
    assert found["energy_is_valid"].tolist() == [True, False, False]
    assert np.isnan(found["reco_energy"][1:]).all()
    assert "2 of 3 events are invalid" in caplog.text and "'size' is not between" in caplog.text


@pytest.mark.parametrize(
    ("model", "events", "column"),
    [
        ("data/energy_forest_v1", "data/energy_forest_v1.fits", "size"),
        ("data/energy_lut_v1", "data/energy_lut_v1.fits", "size"),
        ("data/energy_pair_v1", "data/energy_pair_v1.dl2.h5", "tel_hillas_intensity"),
        ("classifier/data/blend_v1", "classifier/data/events_v1.ecsv", "width"),
        ("classifier/data/telescopes_v1", "classifier/data/events_v1.ecsv", "tel_hillas_width"),
        ("water/data/water_v1", "water/data/tanks_v1.fits", "hit_charge"),
    ],
)
def test_version_1_files_flag_far_events(model, events, column):
    model = read_model(HERE / f"{model}.safetensors")
    events = read_tank_events(HERE / events)[0] if "hit" in column else read_events(HERE / events)
    events[column] = events[column] * 1e6
    found = model.reconstruct(events)
    assert not any(found[name].any() for name in found.colnames if name.endswith("_is_valid"))
