"""The estimator and the maker on three real sources, with no exclusion mask.

python benchmarks/hess_sources.py [counts] [spectra] [residuals] [flux] [--source NAME]
"""

import argparse
import time

import numpy as np
from astropy import units as u
from gammapy.estimators import ExcessMapEstimator, FluxPointsEstimator
from gammapy.makers import FoVBackgroundMaker
from gammapy.modeling import Fit
from gammapy.modeling.models import (
    DiskSpatialModel,
    FoVBackgroundModel,
    GaussianSpatialModel,
    PointSpatialModel,
    PowerLawSpectralModel,
    SkyModel,
)
from hess import SOURCES, runs_of, stack

from gammapy_nn import EnsembleSeparationEstimator, NNBackgroundMaker


def published(source):
    index, _, amplitude, _, reference = source.published
    return PowerLawSpectralModel(
        index=index, amplitude=amplitude * u.Unit("cm-2 s-1 TeV-1"), reference=reference * u.TeV
    )


def parametric(source, dataset, shape):
    """A copy of ``dataset`` with a fitted power law, and that model."""
    size = {DiskSpatialModel: {"r_0": "0.2 deg"}, GaussianSpatialModel: {"sigma": "0.1 deg"}}
    spatial = shape.from_position(source.position, **size.get(shape, {}))
    for parameter in (spatial.lon_0, spatial.lat_0):
        parameter.min, parameter.max = parameter.value - 0.2, parameter.value + 0.2
        parameter.error = 0.01
    if shape is not PointSpatialModel:
        spatial.e.min, spatial.e.max = 0, 0.95
        spatial.e.value, spatial.phi.value, spatial.e.frozen, spatial.phi.frozen = (
            0.7,
            150,
            False,
            False,
        )
    dataset, model = dataset.copy(name="fit"), SkyModel(published(source), spatial, name="source")
    dataset.models = [model, FoVBackgroundModel("fit")]
    Fit().run([dataset])
    return dataset, model


def counts(source, stacks):
    for label, dataset in stacks.items():
        print(f"  excess, {label:24} {source.in_aperture(dataset.excess):6.0f}")
    bare = stacks["raw"].copy()
    bare.background = None
    for label, dataset in (("template", stacks["raw"]), ("no template", bare)):
        result = EnsembleSeparationEstimator().run(dataset)
        print(
            f"  estimator, {label:21} {source.in_aperture(result.source):6.0f}"
            f"  (in all {result.source_counts:.0f} +/- {result.source_counts_err:.0f})"
        )


def spectra(source, stacks):
    shape = PointSpatialModel if source.target == "Crab" else DiskSpatialModel
    print("  published    index {} +/- {}, amplitude {} +/- {} at {} TeV".format(*source.published))
    for label in ("stock, mask", "ours, fit"):
        fitted = parametric(source, stacks[label], shape)[1].spectral_model
        index, amplitude = fitted.index, fitted.amplitude
        print(
            f"  {label:12} index {index.value:.2f} +/- {index.error:.2f}, "
            f"amplitude {amplitude.value:.3g} +/- {amplitude.error:.2g}"
        )


def residuals(source, stacks):
    dataset, estimator = stacks["ours, fit"].copy(), ExcessMapEstimator("0.1 deg")
    away = source.geom.to_image().separation(source.position).deg > source.mask + 0.1

    def moments():
        values = estimator.run(dataset).sqrt_ts.data[0][away]
        return np.nanmean(values), np.nanstd(values)

    seen, draws = moments(), []
    for seed in range(20):
        dataset.fake(seed)
        draws.append(moments())
    mean, width = np.mean(draws, 0)
    print(
        f"  significance: mean {seen[0]:+.3f}, width {seen[1]:.3f}; draws {mean:+.3f}, {width:.3f}"
    )


def flux(source, stacks):
    start = time.perf_counter()
    result = EnsembleSeparationEstimator(flux=True).run(stacks["raw"])
    ours, points = time.perf_counter() - start, result.flux_points
    ratio = result.flux.integral / published(source).integral(*result.flux.energy_range)
    dataset = stacks["raw"].copy()
    dataset.models = [result.sky_model]
    npred = (dataset.npred_signal().data * dataset.mask.data).sum() / result.source_counts - 1
    print(f"  flux {ratio:.2f} of the published power law's; gammapy's npred {npred:+.2%}")
    if source.target == "RX J1713":
        return
    start = time.perf_counter()
    shape = PointSpatialModel if source.target == "Crab" else GaussianSpatialModel
    dataset, _ = parametric(source, stacks["stock, mask"], shape)
    estimator = FluxPointsEstimator(
        points.energy_axis.edges, selection_optional=["errn-errp", "ul"]
    )
    theirs, peer = estimator.run([dataset]), time.perf_counter() - start
    pulls = ((points.dnde.quantity - theirs.dnde.quantity) / theirs.dnde_err.quantity).ravel()
    print(f"  flux points, in sigmas of gammapy's: {np.round(pulls.to_value(''), 1)}")
    print(f"  {ours:.1f} s against {peer:.1f} s: {peer / ours:.1f} times as fast")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (counts, spectra, residuals, flux)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--source", choices=SOURCES, action="append")
    args = parser.parse_args()
    chosen = args.parts
    for name in args.source or SOURCES:
        source = SOURCES[name]
        observations = runs_of(source.target)
        datasets = source.reduce(observations)
        makers = {"raw": None, "stock, mask": FoVBackgroundMaker(exclusion_mask=source.exclusion())}
        if chosen != ["flux"]:
            makers["ours, fit"] = NNBackgroundMaker().fit(observations)
        if "counts" in chosen:
            makers["ours, run alone"] = NNBackgroundMaker()
            makers["ours, fit, mask"] = NNBackgroundMaker(source.exclusion()).fit(observations)
            makers["ours, fit, use_irf=False"] = NNBackgroundMaker(use_irf=False).fit(observations)
        stacks = {label: stack(datasets, observations, maker) for label, maker in makers.items()}
        print(f"{name}, {len(observations)} runs", flush=True)
        for part in chosen:
            if name != "RX J1713" or part in ("counts", "flux"):
                parts[part](source, stacks)
