"""The public CTA prod3 files (CTA Consortium, through aict-tools) in today's ctapipe format.

ctapipe no longer reads their data model. `converted` writes them again with its own writer, with
image parameters as angles and the geometry of its ``HillasReconstructor``.
"""

import os
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import astropy.units as u
import numpy as np
import tables
from astropy.coordinates import EarthLocation
from astropy.time import Time
from ctapipe import containers as c
from ctapipe import instrument as ins
from ctapipe.coordinates import CameraFrame
from ctapipe.core import Provenance
from ctapipe.io import DataLevel, DataWriter, EventSource
from ctapipe.reco import HillasReconstructor

from gammapy_nn.utils.files import atomic_path

NAMES = {"gamma": "cta_gammas_diffuse.dl1.h5", "proton": "cta_protons.dl1.h5"}
LA_PALMA = EarthLocation.from_geodetic(-17.892 * u.deg, 28.762 * u.deg, 2147 * u.m)


def events_folder():
    if "GAMMAPY_DATA" not in os.environ:
        raise SystemExit("Set GAMMAPY_DATA. The public event files lie in 'events' beside it.")
    return Path(os.environ["GAMMAPY_DATA"]).parent / "events"


def fill(container, row, node, prefix=""):
    """Copy the fields that ``container`` shares with a row of ``node``."""
    for name in container.fields:
        for old in (prefix + name, prefix + name.replace("n_", "num_", 1)):
            if old in node.colnames:
                unit = getattr(node.attrs, f"{old}_UNIT", None)
                container[name] = row[old] * u.Unit(unit) if unit else row[old]
    return container


def read_subarray(h5):
    root = h5.root.configuration.instrument
    telescopes = {}
    for row in root.telescope.optics:
        name = row["description"].decode().split("_")[-1]
        pixels = root.telescope.camera[f"geometry_{name}"][:]
        focal_length = row["equivalent_focal_length"] * u.m
        geometry = ins.CameraGeometry(
            name,
            *(pixels["pix_id"], pixels["pix_x"] * u.m, pixels["pix_y"] * u.m),
            *(pixels["pix_area"] * u.m**2, "hexagonal"),
            frame=CameraFrame(focal_length=focal_length),
        )
        readout = ins.CameraReadout(name, 1 * u.GHz, np.ones((1, 2)), 1 * u.ns, 1, len(pixels), 1)
        kind = row["type"].decode()
        area, tiles = row["mirror_area"] * u.m**2, row["num_mirror_tiles"]
        optics = ins.OpticsDescription(
            kind, kind, 1, focal_length, focal_length, area, tiles, "UNKNOWN"
        )
        camera = ins.CameraDescription(name, geometry, readout)
        telescopes[row["description"]] = ins.TelescopeDescription(kind, optics, camera)
    layout = root.subarray.layout[:]
    return ins.SubarrayDescription(
        "CTA North",
        {int(r["tel_id"]): [r["pos_x"], r["pos_y"], r["pos_z"]] * u.m for r in layout},
        {int(r["tel_id"]): telescopes[r["tel_description"]] for r in layout},
        LA_PALMA,
    )


def read_image(row, node, focal_length):
    degrees = np.rad2deg(1 / focal_length.to_value(u.m))
    image = c.ImageParametersContainer()
    for name in ("leakage", "concentration", "morphology"):
        fill(image[name], row, node, f"{name}_")
    image.intensity_statistics = fill(c.IntensityStatisticsContainer(), row, node, "intensity_")
    image.peak_time_statistics = fill(c.PeakTimeStatisticsContainer(), row, node, "peak_time_")
    hillas = image.hillas = fill(c.HillasParametersContainer(), row, node, "hillas_")
    lengths = {"fov_lon": "y", "fov_lat": "x", "r": "r", "length": "length", "width": "width"}
    for name, old in lengths.items():
        hillas[name] = row[f"hillas_{old}"] * degrees * u.deg
    hillas.psi, hillas.phi = 90 * u.deg - hillas.psi, 90 * u.deg - hillas.phi
    image.timing = fill(c.TimingParametersContainer(), row, node, "timing_")
    image.timing.slope = row["timing_slope"] / degrees / u.deg
    return image


class OldSource(EventSource):
    subarray = simulation_config = observation_blocks = scheduling_blocks = None
    is_simulation = True
    datalevels = (DataLevel.DL1_PARAMETERS,)

    @staticmethod
    def is_compatible(file_path):
        return False

    def __init__(self, h5):
        super().__init__(input_url=h5.filename)
        self.h5, self.subarray = h5, read_subarray(h5)
        run = h5.root.configuration.simulation.run
        obs_id = int(run[0]["obs_id"])
        self.simulation_config = {obs_id: fill(c.SimulationConfigContainer(), run[0], run)}
        self.az, self.alt = run[0]["run_array_direction"] * u.rad
        block = c.ObservationBlockContainer(obs_id=np.uint64(obs_id), sb_id=np.uint64(obs_id))
        block.subarray_pointing_lat, block.subarray_pointing_lon = self.alt, self.az
        block.subarray_pointing_frame = c.CoordinateFrameType.ALTAZ
        self.observation_blocks = {obs_id: block}
        self.scheduling_blocks = {obs_id: c.SchedulingBlockContainer(sb_id=np.uint64(obs_id))}

    def _generator(self):
        images = defaultdict(dict)
        for node in self.h5.root.dl1.event.telescope.parameters:
            for row in node[:]:
                optics = self.subarray.tel[row["tel_id"]].optics
                image = read_image(row, node, optics.equivalent_focal_length)
                images[row["event_id"]][int(row["tel_id"])] = image
        showers = self.h5.root.simulation.event.subarray.shower
        for trigger, shower in zip(
            self.h5.root.dl1.event.subarray.trigger[:], showers[:], strict=True
        ):
            event = c.ArrayEventContainer(simulation=c.SimulatedEventContainer())
            event.index.obs_id, event.index.event_id = trigger["obs_id"], trigger["event_id"]
            event.simulation.shower = fill(c.SimulatedShowerContainer(), shower, showers, "true_")
            event.trigger.time = Time(trigger["time"], format="mjd", scale="tai")
            event.trigger.tels_with_trigger = sorted(images[trigger["event_id"]])
            event.monitoring.pointing.array_altitude = self.alt
            event.monitoring.pointing.array_azimuth = self.az
            for tel_id, image in images[trigger["event_id"]].items():
                event.trigger.tel[tel_id].time = event.trigger.time
                event.dl1.tel[tel_id].parameters = image
                pointing = event.monitoring.tel[tel_id].pointing
                pointing.altitude, pointing.azimuth = self.alt, self.az
            yield event


def converted(particle):
    """The path of the ``"gamma"`` or ``"proton"`` file, converted once into a temporary folder."""
    path = Path(tempfile.gettempdir()) / "gammapy_nn_benchmarks" / NAMES[particle]
    if path.exists():
        return path
    old = events_folder() / "cta-prod3-dl1" / NAMES[particle]
    with (
        warnings.catch_warnings(action="ignore"),
        Provenance().activity("convert"),
        tables.open_file(old) as h5,
    ):
        source = OldSource(h5)
        reconstruct = HillasReconstructor(source.subarray)
        options = {"write_dl1_parameters": True, "write_dl2": True}
        with (
            atomic_path(path) as partial,
            DataWriter(source, output_path=partial, **options) as write,
        ):
            for event in source:
                reconstruct(event)
                write(event)
    return path
