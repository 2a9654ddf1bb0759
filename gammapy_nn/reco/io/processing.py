"""Files without image parameters, taken through ctapipe's calibration and image processing."""

from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ctapipe.calib import CameraCalibrator
from ctapipe.core import Provenance
from ctapipe.image import ImageProcessor
from ctapipe.io import DataLevel, DataWriter, EventSource, SimTelEventSource
from eventio import SimTelFile

_LOW_GAIN_FROM = 50.0  # photoelectrons


def _simtel_events(path: Path) -> Generator[dict[str, Any], None, None]:
    """The showers of a sim_telarray file as eventio gives them, with their calibration."""
    with SimTelFile(path) as file:
        yield from (event for event in file if event["type"] == "data")


def _calibrate_sums(simtel_events: Iterator[dict[str, Any]], event: Any) -> None:
    """Redo the cameras that store ADC sums: ctapipe takes only one sample's pedestal off a sum."""
    summed = {tel_id: raw for tel_id, raw in event.r0.tel.items() if raw.waveform.shape[-1] == 1}
    if not summed:
        return
    simtel = next(own for own in simtel_events if own["event_id"] == event.index.event_id)
    for tel_id, raw in summed.items():
        monitoring = simtel["camera_monitorings"][tel_id]
        if monitoring["n_ped_slices"] > 1:
            signal = raw.waveform[..., 0] - monitoring["pedestal"]
            charge = signal * simtel["laser_calibrations"][tel_id]["calib"]
            gain = ((charge[-1] > _LOW_GAIN_FROM) * (len(charge) - 1)).astype(np.int8)
            event.r1.tel[tel_id].selected_gain_channel = gain
            event.r1.tel[tel_id].waveform = np.choose(gain, charge)[None, :, None].astype("f4")


def process(source: Path, target: Path) -> None:
    """Calibrate, clean and parametrise the events of ``source`` with ctapipe's defaults."""
    with Provenance().activity("gammapy_nn"), closing(_simtel_events(source)) as simtel_events:
        try:
            events = EventSource(source, focal_length_choice="EFFECTIVE")
        except RuntimeError:  # the file has no effective focal length
            events = EventSource(source, focal_length_choice="EQUIVALENT")
        steps = [ImageProcessor(events.subarray)]
        if DataLevel.DL1_IMAGES not in events.datalevels:
            steps.insert(0, CameraCalibrator(events.subarray))
        if isinstance(events, SimTelEventSource):
            steps.insert(0, partial(_calibrate_sums, simtel_events))
        options = {"write_dl1_images": True, "write_dl1_parameters": True}
        with events, DataWriter(events, output_path=target, **options) as write:
            for event in events:
                for step in (*steps, write):
                    step(event)
            write.write_simulated_shower_distributions(events.simulated_shower_distributions)
