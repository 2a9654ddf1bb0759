"""Files without image parameters, taken through ctapipe's calibration and image processing."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ctapipe.calib import CameraCalibrator
from ctapipe.core import Provenance
from ctapipe.image import ImageProcessor
from ctapipe.io import DataLevel, DataWriter, EventSource, SimTelEventSource

_LOW_GAIN_FROM = 50.0  # photoelectrons


def _calibrate_sums(simtel: Any, event: Any) -> None:
    """Redo the cameras that store ADC sums: ctapipe takes only one sample's pedestal off a sum."""
    for tel_id, raw in event.r0.tel.items():
        monitoring = simtel.camera_monitorings[tel_id]
        if raw.waveform.shape[-1] == 1 and monitoring["n_ped_slices"] > 1:
            signal = raw.waveform[..., 0] - monitoring["pedestal"]
            charge = signal * simtel.laser_calibrations[tel_id]["calib"]
            gain = ((charge[-1] > _LOW_GAIN_FROM) * (len(charge) - 1)).astype(np.int8)
            event.r1.tel[tel_id].selected_gain_channel = gain
            event.r1.tel[tel_id].waveform = np.choose(gain, charge)[None, :, None].astype("f4")


def process(source: Path, target: Path) -> None:
    """Calibrate, clean and parametrise the events of ``source`` with ctapipe's defaults."""
    with Provenance().activity("gammapy_nn"):
        try:
            events = EventSource(source, focal_length_choice="EFFECTIVE")
        except RuntimeError:  # the file has no effective focal length
            events = EventSource(source, focal_length_choice="EQUIVALENT")
        steps = [ImageProcessor(events.subarray)]
        if DataLevel.DL1_IMAGES not in events.datalevels:
            steps.insert(0, CameraCalibrator(events.subarray))
        if isinstance(events, SimTelEventSource):
            steps.insert(0, partial(_calibrate_sums, events.file_))
        options = {"write_dl1_images": True, "write_dl1_parameters": True}
        with events, DataWriter(events, output_path=target, **options) as write:
            for event in events:
                for step in (*steps, write):
                    step(event)
            write.write_simulated_shower_distributions(events.simulated_shower_distributions)
