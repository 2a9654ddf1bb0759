import matplotlib.pyplot as plt
import numpy as np
import pytest
from astropy import units as u
from gammapy.data import DataStore
from gammapy.maps import MapAxis, WcsGeom
from regions import CircleSkyRegion

from gammapy_nn.analysis import compare_backgrounds
from tests.analysis.mock_store import AMPLITUDE, INDEX, TARGET

AXIS = MapAxis.from_energy_bounds(1, 10, 4, unit="TeV")
GEOM = WcsGeom.create(skydir=TARGET, width=2.4, binsz=0.06, axes=[AXIS])
QUICK = {"binsz_irf": "1.5 deg", "offset_max": "2 deg"}


def circle(radius):
    return CircleSkyRegion(TARGET, radius * u.deg)


@pytest.fixture(scope="module")
def observations(store):
    return DataStore.from_dir(store).get_observations()


def test_all_methods_find_the_simulated_source(observations):
    parameters = {"reflected": {"binsz": "0.03 deg"}}
    result = compare_backgrounds(
        observations, GEOM, circle(0.2), circle(0.35), parameters=parameters, **QUICK
    )
    table = result.table
    methods = ["nn", "fov_background", "ring", "adaptive_ring", "nn_1d", "reflected"]
    assert list(table["method"]) == methods and list(table["n_runs"]) == [3] * 6
    lists = (observation.events.select_energy(AXIS.bounds) for observation in observations)
    kinds = np.concatenate(
        [np.array(e.table["MC_ID"])[e.radec.separation(TARGET).deg < 0.2] for e in lists]
    )
    assert list(table["counts"][4:]) == [len(kinds)] * 2
    np.testing.assert_allclose(table["counts"], len(kinds), rtol=0.05)
    assert (abs(table["background"] - (kinds == 0).sum()) < 4 * table["background"] ** 0.5).all()
    # A ring has ten times the area, and so a third of the Poisson error.
    level = table["background"][1]
    np.testing.assert_allclose(table["background"][:4], level, atol=4 * level**0.5 / 3)
    assert (table["significance"] > 10).all() and (table["time"] > 0).all()
    assert table["significance"][1] > table["significance"][2]  # Cash, then Li & Ma
    assert (abs(table["off_mean"][:4]) < 0.25).all() and (
        abs(table["off_std"][:4] - 1) < 0.15
    ).all()
    fitted = table[table["fit"] == "1d"]
    assert list(fitted["method"]) == list(result.models) == [*methods[:2], *methods[4:]]
    assert (abs(fitted["index"] - INDEX) < 4 * fitted["index_err"]).all()
    assert (abs(fitted["amplitude"] - AMPLITUDE) < 4 * fitted["amplitude_err"]).all()
    assert not result.off_source.get_by_coord(TARGET.directional_offset_by(0, 0.4 * u.deg))
    assert "ring: No spectrum" in str(result)
    assert len(result.plot_significance_maps().axes) == 5
    assert len(result.plot_distributions(plt.subplots()[1]).patches) == 4
    assert len(result.plot_spectra(plt.subplots()[1]).lines) == 4
    plt.close("all")


def test_a_method_that_cannot_run_says_why(observations):
    without = [observations[0].copy(in_memory=True, bkg=None)]
    parameters = {"reflected": {"binsz": "0.03 deg"}}
    methods = ["ring", "reflected"]
    table = compare_backgrounds(
        without, GEOM, circle(0.2), circle(1.5), methods=methods, parameters=parameters, **QUICK
    ).table
    assert list(table["n_runs"]) == [0, 0] and np.isnan(table["excess"]).all()
    assert "needs a background IRF" in table["note"][0]
    assert "1 of 1 runs left out. Run 1: " in table["note"][1] and "No OFF" in table["note"][1]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"methods": ["rings"]}, "did you mean 'ring'"),
        ({"parameters": {"ring": {"r_in": "1 TeV"}}}, "The parameters of ring"),
        ({"on_region": circle(0.001)}, "no pixel"),
    ],
)
def test_bad_arguments(observations, arguments, message):
    with pytest.raises(ValueError, match=message):
        compare_backgrounds(observations, GEOM, **arguments)
