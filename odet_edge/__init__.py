"""Find rotated objects in satellite and aerial scenes, offline and with no torch."""

import os

# ONNX Runtime reads this as it starts, so it is set before anything imports that.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from odet_edge.detections import Detections
from odet_edge.detector import Detector
from odet_edge.errors import OdetError
from odet_edge.geometry import normalize_le90, rotated_iou, rotated_nms
from odet_edge.loading import load
from odet_edge.version import __version__ as __version__

__all__ = [
    "Detections",
    "Detector",
    "OdetError",
    "load",
    "normalize_le90",
    "rotated_iou",
    "rotated_nms",
]
