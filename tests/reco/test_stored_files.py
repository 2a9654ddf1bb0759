"""Files of format version 1, as version 0.1.0 writes them. Every later release must read them.

Never write them with a later one.
"""

from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from gammapy_nn.reco import LUTEnergyEstimator, apply_models, read_events, read_model
from gammapy_nn.utils.model_file import read_model_file, write_model_file

DATA = Path(__file__).parent / "data"


@pytest.mark.parametrize("output", ["forest_v1.fits", "lut_v1.fits", "pair_v1.dl2.h5"])
def test_models_still_predict_their_recorded_values(output):
    model = read_model(DATA / f"energy_{output.split('.')[0]}.safetensors")
    recorded = read_events(DATA / f"energy_{output}")
    assert recorded["energy_is_valid"].sum() >= 7
    assert not recorded["in_training"].any()
    found = model.reconstruct(recorded)
    for name in found.colnames:
        if not name.startswith("tel_"):
            assert_allclose(found[name], recorded[name], rtol=1e-5, err_msg=name)


def test_the_file_records_features_units_ranges_and_versions():
    model = read_model(DATA / "energy_forest_v1.safetensors")
    assert model.inputs.names == ["size", "impact", "zenith"]
    assert model.inputs.units == ["", "m", "deg"]
    assert_allclose(model.inputs.ranges[2], [5, 35], atol=0.5)
    assert model.inputs.zenith.margin == 0.05
    assert {"gammapy_nn", "scikit-learn", "numpy"} <= set(model.versions)


def test_models_of_another_kind(tmp_path):
    path = DATA / "energy_forest_v1.safetensors"
    with pytest.raises(ValueError, match="holds a RFEnergyEstimator, not a LUTEnergyEstimator"):
        LUTEnergyEstimator.read(path)
    meta, arrays = read_model_file(path)
    write_model_file(tmp_path / "later", meta | {"kind": "energy.Later"}, arrays)
    with pytest.raises(ValueError, match="later: the kind 'energy.Later' is unknown"):
        apply_models(tmp_path / "later", read_events(DATA / "energy_forest_v1.fits"))
