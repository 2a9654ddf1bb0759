"""The priors of the model. ``docs/model.rst`` lists the same, with the origin of each.

Background parameters are logarithms of a factor, so a width of 0.04 is 4%. A prior's ``strength``
is that of its hyperprior: the data move the width as if so many parameters of the typical size had
been seen before.
"""

from typing import NamedTuple

FIXED = 1e9
"""A strength that the data never overcome."""


class Width(NamedTuple):
    """The Gaussian prior of a group of parameters."""

    start: float
    typical: float
    strength: float = 1.0

    @classmethod
    def fixed(cls, width: float) -> "Width":
        """A width that is not learned."""
        return cls(width, width, FIXED)

    def times(self, factor: float) -> "Width":
        """The same prior, wider by ``factor``."""
        return self._replace(start=self.start * factor, typical=self.typical * factor)


class Spectrum(NamedTuple):
    """Priors of a log-spectrum: its slope, its curvature, and each bin's own departure."""

    slope: float
    curvature: float
    single_bin: Width


FREE = Width.fixed(10.0)
"""Of a level that nothing predicts."""

CORRECTED_SPECTRUM = Spectrum(0.15, 0.05, Width(0.04, 0.04, 3.0))
"""Of a run about its template."""
FREE_SPECTRUM = Spectrum(3.0, 1.5, Width(0.3, 0.003))
"""Of a background without a template."""
SOURCE_SPECTRUM = Spectrum(1.0, 0.4, Width(0.02, 0.003))
THRESHOLD_SCALE = 0.3
"""Up to the peak of the counts each bin is free. That freedom dies away over this log energy."""

THRESHOLD_WEIGHT = (0.22, 0.1, 0.02)
EDGE_WEIGHT = (1.08, -0.07, 0.05)
"""Where an event's weight in the joint fit starts to fall, its scale, and its least value: in log
energy from the run's median, and in offset over the field's radius."""

# One run's correction in the camera, by kind of basis function.
RUN_SHAPE = {
    "curvature": 0.04,
    "radial": 0.012,
    "gradient": 0.035,
    "quadrupole": 0.03,
    "third order": 0.01,
}
RUN_STRENGTH = 3.0
RUN_BY_TREND = (1.0, 0.8, 0.5, 0.3)
"""Factors on `RUN_SHAPE` for the constant in energy and the three trends."""
RUN_ALONE = 1.3
"""Factor on it where no shared acceptance takes what the runs have in common."""
RUN_COMMON = 0.4
"""Share of that which many runs have in common, since their templates err alike."""
RUN_WITHOUT_TEMPLATE = 20.0
"""Factor on the curvature where one run must give the whole radial fall; its root on "radial"."""
RUN_AT_THRESHOLD = Width(0.1, 0.01)
"""Curvature and gradient of each bin up to the peak of the counts."""
RUN_LEVEL = 0.1
"""Of a run about the shared spectrum, and of a field's runs together, until the runs show it."""

# The shared acceptance. Columns are the kinds of function in energy: the level, the slope, and the
# bumps above and below a run's median. The evidence starts from these widths, and half is typical.
SHARED_CORRECTION = {
    "curvature": (0.02, 0.015, 0.02, 0.03),
    "edge": (0.05, 0.025, 0.03, 0.05),
    "cone": (0.02, 0.015, 0.02, 0.03),
    "inner rings": (0.2, 0.1, 0.12, 0.2),
    "outer rings": (0.1, 0.05, 0.06, 0.1),
    "gradient": (0.04, 0.02, 0.024, 0.04),
    "asymmetry": (0.02, 0.01, 0.012, 0.02),
}
"""Of a correction to the templates."""
SAFE_RINGS = 0.15
"""The share that is typical of its rings from the peak of safe counts upwards. The trigger makes
them, and a safe mask leaves most of that out."""
SHARED_RATE = SHARED_CORRECTION | {
    "curvature": (1.5, 1.5, 0.05, 0.2),
    "edge": (0.3, 0.15, 0.05, 0.1),
    "cone": (0.3, 0.2, 0.05, 0.1),
    "inner rings": (0.3, 0.3, 0.3, 0.3),
    "outer rings": (0.3, 0.3, 0.3, 0.3),
}
"""Of an acceptance that stands without them."""
SHARED_CONDITIONS = {"curvature": (0.05, 0.025, 0.015, 0.05), "gradient": (0.02, 0.01, 0.006, 0.02)}
"""Change of the shape for a step of `CONDITIONS_STEP` in the logarithm of a condition."""
CONDITIONS_STEP = 0.2
SHARED_SPECTRUM = {"slope": (0.5, 5.0), "above the median": (0.1, 1.0), "below it": (0.5, 5.0)}
SHARED_SPECTRUM_CONDITIONS = (0.1, 0.05, 0.03, 0.1)
"""By the same kinds of function in energy."""
THRESHOLD_SLOPES = (-2.5, -1.0)
"""The threshold goes as cos(zenith) and the optical efficiency to these powers."""
THRESHOLD_SLOPE_TRUST = (0.05, 0.1)
"""Runs overrule each slope once they spread by this much in its condition."""

# A map with no single pointing: a stack, drift mode or bare counts.
MAP_SURFACE = (0.3, 0.3, 0.4, 0.2, 0.2, 0.04, 0.012, 0.004, 0.015, 0.015, 0.004, 0.004)
"""Relative r.m.s. sizes of the polynomial's terms, in the order of `bases.surface`."""
MAP_SURFACE_WIDTH = {"template": Width(0.1, 0.02), "smooth": Width(0.5, 0.02)}
MAP_SURFACE_CAP = {"template": 0.15, "smooth": 1.5}
MAP_RIM = {"template": Width(0.02, 0.015), "smooth": Width(0.003, 0.001)}
MAP_RIM_CAP = {"template": 0.04, "smooth": 0.15}
MAP_BY_TREND = (1.0, 1.0, 0.5, 0.3)

FINE_STRUCTURE = {"shared": Width(0.004, 0.004), "alone": Width(0.0015, 0.0015)}
"""R.m.s. of each octave of structure in the camera that runs share, or in one run or map."""
FINE_PLAUSIBLE = {"template": 0.01, "smooth": 0.03}
"""An octave is left out if structure of this size would not show in the counts."""
STRUCTURE_LOG_ODDS = 8.0
"""Prior against a bump in the background being the strongest thing on a map."""

CAP = 1.5
"""Until the sources are found, widths that could absorb them grow by at most this factor."""
RESTART = 10.0
"""A fit that tries to do without the wide sources starts at this many times the cap."""

# A source component, about the filter that found it.
LOG_COUNTS = 3.0
POSITION = 2.0
"""In units of its size."""
LOG_SIZE = (0.3, 0.8)
"""Least and greatest. In between, it is half of the logarithmic distance to `LARGEST`."""
LARGEST = 0.85
"""Size in units of the field's radius above which emission trades against the runs' levels."""
LARGEST_WITHOUT_TEMPLATE = 0.6
"""On one map with no template, anything larger is the acceptance, or the edge of a run."""
ELONGATION, RING_ELONGATION = 0.35, 0.15
LOG_POWER = 0.45
RING_RADIUS = 1 / 3
"""As a share of itself."""
COMPONENT_LOG_ODDS = 3.0
"""Prior against each further component: its place and size could have been others."""

# The components of faint, wide emission, about the emission as it was fitted.
DIFFUSE_LOG_ODDS = -1.5
"""That any one of them is there."""
DIFFUSE_COUNTS = 0.7
"""Mean of the exponential prior on its counts, over the fitted counts."""
DIFFUSE_POSITION = 0.7
DIFFUSE_SIZES = (0.25, 2.0)
"""Both over the fitted size. The prior is even in the logarithm of the size."""
DIFFUSE_LARGEST = 0.65
"""It falls off above this share of `LARGEST`, with the least `LOG_SIZE`."""
DIFFUSE_RATIOS = {1e-4: 1.0, 0.5: 1.25, 0.75: 1.7, 0.9: 4.0, 0.9999: 30.0}
"""Quantiles of its axis ratio."""
DIFFUSE_LOG_POWER = 0.6
DIFFUSE_RINGS = 0.1
"""Chance that it is hollow."""
HALO_LOG_ODDS, HALO_POWER = -1.5, 1.5
"""That the fitted emission is the core of a halo larger than `DIFFUSE_SIZES`. Its mean counts
grow as this power of its size, so that its surface brightness falls."""
DIFFUSE_REFIT = 1.0
"""Of the logarithm of its counts about a draw, when a member fits them again."""

SOURCE_DETAIL = Width(0.15, 0.08)
"""Of the Gaussian-process residual that multiplies a source."""
UNRESOLVED, UNRESOLVED_PIXELS = 0.35, 5
"""R.m.s. of a source's structure that is finer than its basis, and the area over which it is alike.
It is not fitted, and adds to the errors of pixels what their counts leave of it."""
WINGS = {"compact": 0.35, "wide": 0.08}
"""Share by which a source's wings fall more slowly than its components."""
SHRINKING, MOVING, CURVED_CHANGE = Width(0.5, 0.3), Width(0.1, 0.03), Width(0.1, 0.03)
"""Change of a source's shape with energy."""
SOURCE_IN_RUN = {"compact": 1.0, "wide": 0.15}
"""Of a source's brightness in one run over its mean. Only a compact source can vary."""
COMPACT = 0.15
"""Size in units of the field's radius up to which a source may vary from run to run."""
