"""The separation paper's dark-matter mock."""

import numpy as np
from astropy import units as u
from gammapy.astro.darkmatter import DarkMatterAnnihilationSpectralModel, JFactory, profiles
from gammapy.irf import EDispKernel
from gammapy.maps import Map, MapAxis, WcsGeom

from .cubes import MockCube
from .observations import background_rate, effective_area


def dark_matter_cube(npix: int = 40, livetime: u.Quantity = 500 * u.h) -> MockCube:
    """Annihilation of 1 TeV particles to W+W- in an Einasto halo, seen at the Galactic centre.

    The cross-section is 4e-25 cm3/s, the energy resolution 10%, and the instrument is that of
    `mock_irfs`. The background is isotropic and, as in the paper, equals the source in the
    brightest pixel. The annihilation spectrum is read from ``$GAMMAPY_DATA``.
    """
    axis = MapAxis.from_energy_bounds(0.1, 100, 30, unit="TeV")
    true = MapAxis.from_energy_bounds(0.05, 2, 200, unit="TeV", name="energy_true")
    geom = WcsGeom.create(npix=npix, binsz=20 / npix, frame="galactic", axes=[axis])
    halo = profiles.EinastoProfile(r_s=20 * u.kpc, alpha=0.17, rho_s=0.079 * u.Unit("GeV cm-3"))
    j_factor = JFactory(geom.to_image(), halo, 8.5 * u.kpc).compute_jfactor(ndecade=300)
    model = DarkMatterAnnihilationSpectralModel(1 * u.TeV, "W", jfactor=j_factor.max())
    model.scale.value = (4e-25 * u.Unit("cm3 s-1") / model.THERMAL_RELIC_CROSS_SECTION).to_value("")
    flux = model.integral(true.edges[:-1], true.edges[1:])
    counts = np.nan_to_num((flux * effective_area(true.center) * livetime).to_value(""))
    spectrum = counts @ EDispKernel.from_gauss(true, axis, sigma=0.1, bias=0).pdf_matrix
    source = spectrum[:, None, None] * (j_factor / j_factor.max()).to_value("")
    shape = (background_rate(axis.center) * axis.bin_width).value
    background = np.broadcast_to(
        (shape * spectrum.sum() / shape.sum())[:, None, None], source.shape
    )
    return MockCube(Map.from_geom(geom, data=source), Map.from_geom(geom, data=background.copy()))
