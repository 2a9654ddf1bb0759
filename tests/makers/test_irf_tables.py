"""`IRFTable` against gammapy's own interpolation."""

import numpy as np
import pytest
from astropy import units as u
from gammapy.irf import Background2D, Background3D, EffectiveAreaTable2D, EnergyDispersion2D
from gammapy.maps import MapAxis
from hypothesis import given
from hypothesis import strategies as st

from gammapy_nn.adapters.tables import IRFTable

AXES = {
    "energy": MapAxis.from_energy_bounds(0.1, 100, 5, unit="TeV"),
    "energy_true": MapAxis.from_energy_bounds(0.1, 100, 4, unit="TeV", name="energy_true"),
    "migra": MapAxis.from_edges([0.3, 0.7, 1.2, 3], name="migra"),
    "offset": MapAxis.from_edges([0, 0.5, 1.5, 2.5] * u.deg, name="offset"),
    "fov_lon": MapAxis.from_bounds(-3, 3, 4, unit="deg", name="fov_lon"),
    "fov_lat": MapAxis.from_bounds(-2, 2, 3, unit="deg", name="fov_lat"),
}
RATE = "1 / (s MeV sr)"
KINDS = {EffectiveAreaTable2D: "m2", EnergyDispersion2D: "", Background2D: RATE, Background3D: RATE}


def response(kind, rng, **options):
    axes = [AXES[name] for name in kind.required_axes]
    data = rng.lognormal(0, 2, [axis.nbin for axis in axes])
    return kind(axes, data * (rng.random(data.shape) > 0.2), KINDS[kind], **options)


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 2**32))
def test_values_are_gammapys_within_and_beyond_the_axes(kind, seed):
    rng = np.random.default_rng(seed)
    irf = response(kind, rng)
    points = {a.name: a.pix_to_coord(rng.uniform(-1, a.nbin, 40)) for a in irf.axes}
    first, *others = rng.permutation(list(points))
    table = IRFTable.of(irf).at(**{first: points[first]}).at(**{n: points[n] for n in others})
    right = irf.evaluate(**points | {first: points[first][:, None]}).value
    assert right.any()
    np.testing.assert_allclose(table.values(), right, rtol=1e-7, atol=1e-10)


def test_other_interpolations_are_left_to_gammapy():
    rng = np.random.default_rng(0)
    extrapolated = {"bounds_error": False, "fill_value": None}
    assert IRFTable.of(response(Background2D, rng, interp_kwargs=extrapolated)) is None
    holed = response(EffectiveAreaTable2D, rng)
    holed.data[1, 1] = np.nan
    assert IRFTable.of(holed) is None
