import astropy.units as u
import numpy as np
import pytest
from astropy.table import MaskedColumn, Table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gammapy_nn.reco import (
    RFEnergyEstimator,
    cross_validate,
    read_events,
    shower_folds,
    shower_ids,
    split_events,
)


def n_showers(**columns):
    return len(np.unique(shower_ids(Table(columns))))


def test_what_counts_as_one_shower():
    energy = [1.0, 1.0, 1.0] * u.TeV
    assert n_showers(true_energy=energy) == 3
    assert n_showers(obs_id=[1, 1, 2], event_id=[1, 2, 1], true_energy=energy) == 2
    assert n_showers(event_id=[1, 2, 3], true_energy=energy, true_h_first_int=[8, 8, 9] * u.km) == 2
    assert n_showers(obs_id=[1, 2, 2], shower_id=[5, 5, 5], true_energy=energy) == 2
    assert n_showers(obs_id=[1, 2, 2], event_id=[2**53, 2**53, 2**53 + 1]) == 3


def test_simulated_reuse_is_recognised(pair_events):
    pairs = set(zip(shower_ids(pair_events), pair_events["event_id"] // 100, strict=True))
    assert len(pairs) == len({ours for ours, _ in pairs}) == len({number for _, number in pairs})


def test_corsika_reuse_is_recognised(events_data):
    path = events_data / "cta-south-stereo" / "gamma_cta.hdf5"
    names = {"obs_id": "run_id", "event_id": "array_event_id", "true_energy": "mc_energy"}
    events = read_events(path, names, {"true_energy": "TeV"}, key="array_events")
    assert len(set(shower_ids(events))) == len(set(events["mc_h_first_int"])) < len(events)


@given(seed=st.integers(0, 1000), n_folds=st.integers(2, 6))
def test_folds_keep_showers_whole_in_any_order(toy_gammas, seed, n_folds):
    events = toy_gammas(90, reuse=3)
    folds = shower_folds(events, n_folds, seed)
    assert np.all(folds.reshape(-1, 3) == folds[::3, None])
    assert np.ptp(np.bincount(folds)) <= 3
    assert_array_equal(shower_folds(events[::-1], n_folds, seed), folds[::-1])


@pytest.mark.parametrize("left_out", [[], ["tel_id"], ["true_energy"], ["obs_id", "true_energy"]])
def test_a_row_for_each_telescope_is_refused(toy_gammas, left_out):
    images = toy_gammas(300)[np.repeat(np.arange(300), 2)]
    images["tel_id"] = np.tile([1, 2], 300)
    images.remove_columns(left_out)
    for function in (shower_ids, shower_folds, split_events):
        with pytest.raises(ValueError, match="event_id 0 has several rows.*telescope_columns"):
            function(images)


def test_training_refuses_a_row_for_each_telescope(toy_gammas):
    images = toy_gammas(300)[np.repeat(np.arange(300), 2)]
    with pytest.raises(ValueError, match="has several rows"):
        RFEnergyEstimator(["size", "impact"], n_trees=2).fit(images)


def test_events_that_only_share_their_ids():
    ids = {"obs_id": [1, 1], "event_id": [7, 7]}
    assert n_showers(**ids, true_energy=[1.0, 2.0] * u.TeV) == 2
    assert n_showers(**ids, true_energy=[1.0, 1.0] * u.TeV, true_core_x=[5, 90] * u.m) == 1
    assert len(shower_ids(Table(ids | {"TIME": [0.5, 900.5]}))) == 2
    assert len(shower_ids(Table({"event_id": [7, 7]}))) == 2
    unknown = MaskedColumn([0, 0], mask=True)
    assert len(shower_ids(Table({"obs_id": [1, 1], "event_id": unknown}))) == 2


def test_split(toy_gammas):
    first, second = split_events(toy_gammas(300, reuse=3), (0.7, 0.3))
    assert (len(first), len(second)) == (210, 90)
    assert not set(first["true_energy"]) & set(second["true_energy"])
    with pytest.raises(ValueError, match="sum to 1"):
        split_events(first, (0.5, 0.6))
    with pytest.raises(ValueError, match="from 2 showers, too few for 5 folds"):
        shower_folds(first[:6])


def test_cross_validation_hides_each_shower_and_keeps_the_order(toy_gammas):
    def predict(training, events):
        seen = np.isin(events["true_energy"], training["true_energy"])
        return Table({"seen": seen, "echo": events["event_id"]})

    (found,) = cross_validate(lambda events: events, [toy_gammas(90, reuse=3)], predict=predict)
    assert not found["seen"].any()
    assert_array_equal(found["echo"], found["event_id"])
