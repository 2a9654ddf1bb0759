"""The background under a hidden patch of real empty sky: 30 H.E.S.S. OFF runs.

python benchmarks/maker_empty_sky.py [--turn 0] [--offset 0.5]

The options move the hidden disks: about the pointing, and away from it, in degrees.
"""

import argparse
import time

import numpy as np
from astropy import units as u
from gammapy.datasets import MapDataset
from gammapy.makers import FoVBackgroundMaker, MapDatasetMaker, SafeMaskMaker
from gammapy.maps import MapAxis, WcsGeom
from hess import runs_of
from regions import CircleSkyRegion

from gammapy_nn import NNBackgroundMaker


class NormInEachBin(FoVBackgroundMaker):
    """gammapy's method with a free norm in each energy bin, at the likelihood's maximum."""

    def run(self, dataset, observation=None):
        free = dataset.mask_safe.data & self.make_exclusion_mask(dataset).data
        counts, template = (
            (data.data * free).sum((1, 2), keepdims=True)
            for data in (dataset.counts, dataset.background)
        )
        dataset.background.data *= counts / np.where(template > 0, template, 1)
        return dataset


def prepare(observations, turn=0.0, offset=0.5):
    """Each run's dataset and hidden disk, and the mean time of `MapDatasetMaker`."""
    axis = MapAxis.from_energy_bounds(0.2, 20, 12, unit="TeV")
    safe = SafeMaskMaker(["offset-max", "aeff-default", "bkg-peak"], offset_max="2.2 deg")
    datasets, disks, seconds = [], [], 0.0
    for obs in observations:
        pointing = obs.pointing.fixed_icrs
        geom = WcsGeom.create(skydir=pointing, width=4.6, binsz=0.1, axes=[axis])
        empty = MapDataset.create(geom, name=str(obs.obs_id))
        start = time.perf_counter()
        dataset = MapDatasetMaker().run(empty, obs)
        seconds += time.perf_counter() - start
        datasets.append(safe.run(dataset, obs))
        centre = pointing.directional_offset_by((obs.obs_id * 137.5 + turn) * u.deg, offset * u.deg)
        disks.append(CircleSkyRegion(centre, 0.8 * u.deg))
    return datasets, disks, seconds / len(datasets)


def predict(maker, observations, datasets, disks, masked=True):
    """Counts and background in the disks, by run and energy, and the mean time of a run."""
    counts, background, seconds = [], [], 0.0
    for obs, dataset, disk in zip(observations, datasets, disks, strict=True):
        patch = dataset.counts.geom.to_image().region_mask([disk])
        maker.exclusion_mask = ~patch if masked else None
        dataset = dataset.copy(name=dataset.name)
        start = time.perf_counter()
        dataset = maker.run(dataset, obs)
        seconds += time.perf_counter() - start
        bins = dataset.mask_safe.data & patch.data
        counts.append((dataset.counts.data * bins).sum((1, 2)))
        background.append((dataset.npred_background().data * bins).sum((1, 2)))
    return np.array(counts), np.array(background), seconds / len(datasets)


def main(turn, offset):
    observations = runs_of("Off data")
    datasets, disks, reduction = prepare(observations, turn, offset)
    data = observations, datasets, disks
    counts, stock, _ = predict(FoVBackgroundMaker(), *data)
    cells = stock > 5
    print(f"{len(observations)} runs, {cells.sum()} cells")

    def report(label, maker):
        _, background, seconds = predict(maker, *data)
        score = ((counts - background)[cells] ** 2 / background[cells]).mean()
        bias = background.sum() / counts.sum() - 1
        print(f"{label:38} score {score:.3f}  bias {bias:+.2%}  {1e3 * seconds:4.0f} ms a run")
        return seconds

    report("FoVBackgroundMaker", FoVBackgroundMaker())
    report("FoVBackgroundMaker, a norm in each bin", NormInEachBin())
    peer = report("FoVBackgroundMaker, fit", FoVBackgroundMaker(method="fit"))
    ours = report("ours, run alone", NNBackgroundMaker())
    report("ours, run alone, use_irf=False", NNBackgroundMaker(use_irf=False))
    for use_irf in (True, False):
        start = time.perf_counter()
        maker = NNBackgroundMaker(disks, use_irf).fit(observations)
        seconds = (time.perf_counter() - start) / len(observations)
        report(f"ours after fit, use_irf={use_irf}", maker)
        print(f"    fit: {1e3 * seconds:.0f} ms a run")
    _, background, unmasked = predict(NNBackgroundMaker(), *data, masked=False)
    print(f"with a mask: {peer / ours:.1f} times as fast as FoVBackgroundMaker(method='fit')")
    print(f"with no mask: {unmasked / reduction:.2f} times the time of MapDatasetMaker")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turn", type=float, default=0.0)
    parser.add_argument("--offset", type=float, default=0.5)
    main(**vars(parser.parse_args()))
