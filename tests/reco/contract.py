"""What every trained model promises. A test class for each kind of model inherits it."""

import numpy as np
import pytest
from astropy.table import Table
from numpy.testing import assert_allclose, assert_array_equal

from gammapy_nn.reco import read_model
from tests.seeds import generator


def assert_same(found, expected, rtol=0.0):
    assert found.colnames == expected.colnames
    for name in expected.colnames:
        assert found[name].unit == expected[name].unit, name
        numbers = (np.asarray(table[name], dtype=float) for table in (found, expected))
        assert_allclose(*numbers, rtol=rtol, atol=rtol, err_msg=name)


class ModelContract:
    """Subclasses give two fixtures of class scope or wider, and the name of one input column.

    ``train`` is a function of no arguments that returns a newly trained model, and ``events`` is a
    table of 20 or more events to predict.
    """

    #: A column of floats without which an event is unusable.
    needed = None
    #: Batches change the order of a network's sums.
    rtol = 1e-9

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, train):
        return train()

    @pytest.fixture(scope="class")
    @classmethod
    def predicted(cls, model, events):
        return model.predict(events)

    @staticmethod
    def flags(table):
        return [name for name in table.colnames if name.endswith("_is_valid")]

    def test_one_row_for_each_event(self, events, predicted):
        assert isinstance(predicted, Table)
        assert len(predicted) == len(events)
        assert self.flags(predicted)
        for flag in self.flags(predicted):
            assert predicted[flag].dtype == bool
            assert predicted[flag].mean() > 0.5

    def test_repeatable(self, train, events, predicted):
        state = np.random.get_state()[1].copy()  # noqa: NPY002
        assert_same(train().predict(events), predicted)
        assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002

    def test_independent_of_row_order(self, model, events, predicted):
        order = generator().permutation(len(events))
        assert_same(model.predict(events[order]), predicted[order], self.rtol)

    @pytest.mark.parametrize("rows", [slice(0, 0), slice(3, 4), slice(5, 18)], ids=str)
    def test_independent_of_batch(self, model, events, predicted, rows):
        assert_same(model.predict(events[rows]), predicted[rows], self.rtol)

    def test_round_trip(self, model, events, predicted, tmp_path):
        path = tmp_path / "model.safetensors"
        model.write(path)
        for copy in (type(model).read(path), read_model(path)):
            assert type(copy) is type(model)
            assert copy.versions == model.versions
            assert_same(copy.predict(events), predicted)
            assert_array_equal(copy.trained_on(events), model.trained_on(events))
        with pytest.raises(FileExistsError):
            model.write(path)
        copy.write(path, overwrite=True)
        assert_same(read_model(path).predict(events), predicted)

    def test_leaves_the_events_alone(self, model, events):
        given = events.copy()
        model.reconstruct(given)
        assert given.colnames == events.colnames
        assert_array_equal(given[self.needed], events[self.needed])

    def test_truth_is_not_an_input(self, model, events, predicted):
        blind = events[[name for name in events.colnames if not name.startswith("true_")]]
        assert_same(model.predict(blind), predicted)

    @pytest.mark.parametrize("fault", ["nan", "inf", "masked"])
    @pytest.mark.parametrize("rows", [slice(2, 5), slice(None)], ids=["some", "all"])
    def test_unusable_rows_stay(self, model, events, predicted, fault, rows):
        broken, bad = Table(events[:20], copy=True), np.zeros(20, dtype=bool)
        bad[rows] = True
        if fault == "masked":
            broken[self.needed] = Table(broken[[self.needed]], masked=True)[self.needed]
        broken[self.needed][bad] = np.ma.masked if fault == "masked" else float(fault)
        found = model.predict(broken)
        for name in found.colnames:
            if name in self.flags(found):
                assert not found[name][bad].any(), name
            elif found[name].dtype.kind == "f":
                assert np.isnan(found[name][bad]).all(), name
        assert_same(found[~bad], predicted[:20][~bad], self.rtol)

    def test_far_events_are_invalid(self, model, events, predicted):
        far, bad = events[:20].copy(), np.arange(20) % 3 == 0
        for row in np.flatnonzero(bad):
            far[self.needed][row] = far[self.needed][row] * 1e8
        found = model.predict(far)
        for flag in self.flags(found):
            assert not found[flag][bad].any(), flag
        assert_same(found[~bad], predicted[:20][~bad], self.rtol)

    def test_missing_column_is_named(self, model, events):
        with pytest.raises(ValueError, match=self.needed):
            model.predict(events[[name for name in events.colnames if name != self.needed]])
