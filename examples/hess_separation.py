"""The Crab nebula and MSH 15-52, separated with no mask, beside gammapy's own backgrounds.

    python examples/hess_separation.py [--out hess-output]

Each source is done in the separation paper's binning and in a wider one. It needs the H.E.S.S. DL3
DR1 in $GAMMAPY_DATA ("HESS DL3 DR1, H.E.S.S. collaboration"; not for scientific claims).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from astropy import units as u
from astropy.coordinates import SkyCoord
from gammapy.data import DataStore
from gammapy.datasets import Datasets, MapDataset, SpectrumDataset
from gammapy.makers import (
    MapDatasetMaker,
    ReflectedRegionsBackgroundMaker,
    RingBackgroundMaker,
    SafeMaskMaker,
    SpectrumDatasetMaker,
)
from gammapy.maps import MapAxis, RegionGeom, WcsGeom
from regions import CircleSkyRegion

from gammapy_nn import EnsembleSeparationEstimator

# Position, and the radii in degrees of the aperture and of the mask that stock methods need.
SOURCES = {
    "Crab": (SkyCoord(83.633, 22.0145, unit="deg"), 0.11, 0.3),
    "MSH 15-52": (SkyCoord(228.529, -59.157, unit="deg"), 0.3, 0.35),
}
# Width in degrees, pixels along a side, and the energy axis in TeV.
BINNINGS = {"paper": (1.5, 50, (0.1, 10, 20)), "wide": (4.0, 100, (10**-0.5, 10**1.5, 8))}
SAFE = SafeMaskMaker(["aeff-default", "offset-max"], offset_max="2 deg")


def stock_excess(runs, datasets, region, mask):
    """Excess by energy in ``region``, and its error, from a ring and from reflected regions."""
    geom = datasets[0].counts.geom
    wide = WcsGeom.create(skydir=region.center, width=6, binsz=0.03)
    ring = RingBackgroundMaker("0.45 deg", "0.25 deg", ~geom.region_mask([mask]))
    reflected = ReflectedRegionsBackgroundMaker(exclusion_mask=~wide.region_mask([mask]))
    empty = SpectrumDataset.create(RegionGeom.create(region, axes=geom.axes))
    aperture, excess, spectra = geom.region_mask([region]).data, 0, Datasets()
    for run, dataset in zip(runs, datasets, strict=True):
        excess += np.nansum(
            ring.run(dataset).excess.data * (aperture & dataset.mask_safe.data), (1, 2)
        )
        spectrum = SpectrumDatasetMaker(["counts", "exposure"]).run(empty.copy(), run)
        spectrum = reflected.run(spectrum, run)
        if spectrum.counts_off is not None:
            spectra.append(SAFE.run(spectrum, run))
    total = spectra.stack_reduce()
    error = np.sqrt(total.counts.data + total.alpha.data * total.background.data).ravel()
    label = f"reflected ({len(spectra)} runs)"
    return {"ring": (excess, None), label: (total.excess.data.ravel(), error)}


def separate(name, binning, out):
    position, aperture, mask = SOURCES[name]
    width, npix, energies = BINNINGS[binning]
    store = DataStore.from_dir("$GAMMAPY_DATA/hess-dl3-dr1")
    cone = {"type": "sky_circle", "frame": "icrs", "lon": position.ra, "lat": position.dec}
    near = store.obs_table.select_observations(cone | {"radius": 2 * u.deg})
    runs = store.get_observations(near["OBS_ID"])
    axis = MapAxis.from_energy_bounds(*energies, unit="TeV")
    empty = MapDataset.create(WcsGeom.create(npix, width / npix, skydir=position, axes=[axis]))
    maker = MapDatasetMaker(["counts", "background"])
    datasets = Datasets([SAFE.run(maker.run(empty.copy(), run), run) for run in runs])

    result = EnsembleSeparationEstimator().run(datasets.stack_reduce())

    region, mask = (CircleSkyRegion(position, radius * u.deg) for radius in (aperture, mask))
    ours = result.source.to_region_nd_map(region).data.ravel()
    figure, ax = plt.subplots(layout="constrained")
    ax.stairs(ours, axis.edges.value, label=f"separation: {ours.sum():.0f}")
    for i, (label, (excess, error)) in enumerate(
        stock_excess(runs, datasets, region, mask).items()
    ):
        label = f"{label}: {np.nansum(excess):.0f}"
        ax.errorbar(axis.center.value * 1.03**i, excess, error, fmt="os"[i], ms=4, label=label)
    ax.set(xscale="log", xlabel="Energy [TeV]", ylabel=f"Source counts within {aperture} deg")
    ax.legend(title=name)
    stem = out / f"{name.lower().replace(' ', '-')}-{binning}"
    figure.savefig(f"{stem}-spectrum.png")
    result.peek().savefig(f"{stem}.png", dpi=80)
    result.write(f"{stem}.fits")
    print(f"{name}, {binning} binning", *ax.get_legend_handles_labels()[1], result, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("hess-output"))
    out = parser.parse_args().out
    out.mkdir()
    for name in SOURCES:
        for binning in BINNINGS:
            separate(name, binning, out)
