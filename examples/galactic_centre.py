"""The sources of the CTA first data challenge's Galactic centre, found and counted with no mask.

    python examples/galactic_centre.py [--out galactic-centre.png]

It needs the simulated runs of the CTA Consortium in $GAMMAPY_DATA/cta-1dc.
"""

import argparse

from astropy.coordinates import SkyCoord
from gammapy.data import DataStore
from gammapy.datasets import MapDataset
from gammapy.makers import DatasetsMaker, MapDatasetMaker, SafeMaskMaker
from gammapy.maps import MapAxis, WcsGeom

from gammapy_nn import EnsembleSeparationEstimator

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", default="galactic-centre.png")
out = parser.parse_args().out

runs = DataStore.from_dir("$GAMMAPY_DATA/cta-1dc/index/gps").get_observations(
    [110380, 111140, 111159]
)
axis = MapAxis.from_energy_bounds(0.2, 20, 6, unit="TeV")
centre = SkyCoord(0, 0, unit="deg", frame="galactic")
geom = WcsGeom.create(skydir=centre, width=(5, 4), binsz=0.04, frame="galactic", axes=[axis])
makers = [
    MapDatasetMaker(["counts", "background"]),
    SafeMaskMaker(["offset-max"], offset_max="4 deg"),
]
stacked = DatasetsMaker(makers).run(MapDataset.create(geom), runs)[0]

result = EnsembleSeparationEstimator(n_sources="auto").run(stacked)
print(result)
result.plot_sources().savefig(out, dpi=70)
