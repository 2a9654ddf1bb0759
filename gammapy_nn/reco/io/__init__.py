"""Files of events: ctapipe's DL1 and DL2, sim_telarray's, and tables with a row for each event."""

from .files import Chunk, EventFile, read_events, read_run_info, unique_files
from .provenance import check_same_models, model_record
from .run_info import RunInfo
from .telescopes import telescope_columns

__all__ = [
    "Chunk",
    "EventFile",
    "RunInfo",
    "check_same_models",
    "model_record",
    "read_events",
    "read_run_info",
    "telescope_columns",
    "unique_files",
]
