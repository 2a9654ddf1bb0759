import astropy.units as u
import numpy as np
import pytest
from astropy.table import QTable, Table
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose

from gammapy_nn.reco.columns import event_weights, values
from gammapy_nn.reco.features import Features, default_features


def test_truth_and_bookkeeping_are_not_default_features():
    left_out = (
        "true_energy log_true_energy mc_core_x MCEnergy trueImpact obs_id EventID weight time "
        "pointing_az reco_energy gh_score energy_is_valid in_training"
    )
    events = Table({name: [1.0] for name in [*left_out.split(), "width", "similarity", "fM3Long"]})
    events["name"], events["pixels"] = ["a"], [[1.0, 2.0]]
    assert default_features(events) == ["width", "similarity", "fM3Long"]


def test_a_stray_word_does_not_drop_a_feature():
    events = Table({"size": ["1.5", "about 2", "3"], "width": [1, 2, 3]})
    with pytest.raises(ValueError, match="'size' holds text, such as 'about 2' in row 1"):
        Features.from_training(events, default_features(events))


def test_record_and_conversion():
    training = Table({"r": [1.0, np.nan, 3] * u.m, "n": [4, 5, 6], "v": np.ones((3, 2))})
    features = Features.from_training(training, ["r", "n", "v"])
    assert (features.units, features.labels) == (["m", "", ""], ["r", "n", "v[0]", "v[1]"])
    assert features.ranges[:2] == [[1, 3], [4, 6]]
    events = QTable({"R": Masked([200.0, 1, 1e300] * u.cm, [0, 1, 0]), "n": [1, 2, 3]})
    events["v"] = np.full((3, 2), 50) * u.percent
    matrix, valid = Features.from_dict(features.to_dict()).matrix(events)
    assert_allclose(matrix[0], [2, 1, 0.5, 0.5])
    assert valid.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"r": [1.0], "n": [1]}, "'r' has no unit"),
        ({"r": [1.0] * u.s, "n": [1]}, "'r' has the unit s, which does not convert to m"),
        ({"r": [1.0] * u.m, "n": [1] * u.m}, "'n' has the unit m.*a plain number"),
        ({"r": [1.0] * u.m, "n": ["many"]}, "'n' holds text, such as 'many' in row 0"),
        ({"r": [1.0] * u.m, "n": [[1, 2]]}, "'n' has 2 values for each event; training had 1"),
        ({"r": [1.0] * u.m, "nn": [1]}, "no column 'n' .did you mean 'nn'"),
    ],
)
def test_bad_columns_are_named(columns, cause):
    features = Features.from_training(Table({"r": [1.0] * u.m, "n": [4]}), ["r", "n"])
    with pytest.raises(ValueError, match=cause):
        features.matrix(Table(columns))


def test_zenith_margin_is_in_the_cosine():
    training = Table({"x": [1.0, 2.0], "pointing_alt": [70, 50] * u.deg})
    features = Features.from_training(training, ["x"])
    low, high = np.cos([40, 20] * u.deg).value
    cosines = [low - 0.051, low - 0.049, high + 0.049, high + 0.051, np.nan]
    events = Table({"x": np.ones(5), "zenith": np.arccos(cosines) * u.rad})
    assert features.matrix(events)[1].tolist() == [False, True, True, False, False]
    assert features.matrix(events[["x"]])[1].all()


@pytest.mark.parametrize("weight", [-1.0, np.nan, np.inf])
def test_bad_weights(weight):
    with pytest.raises(ValueError, match="'weight' is .* first in row 1"):
        event_weights(Table({"weight": [1, weight]}))


def test_events_must_be_a_table():
    with pytest.raises(TypeError, match="astropy Table, not dict"):
        values({"x": [1]}, "x")
