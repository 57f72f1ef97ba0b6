"""Detector families: our own `edge`, and those whose weights oriented-det publishes.

In the published families, attributes are named as their checkpoints' keys are.
"""

from collections.abc import Callable, Mapping
from typing import Any

from odet_export.models.base import DetectorModule
from odet_export.models.edge import EDGE_SIZES, Edge
from odet_export.models.faster_rcnn import RotatedFasterRCNN
from odet_export.models.fcos import RotatedFCOS
from odet_export.models.losses.matching import Targets
from odet_export.models.losses.objective import Objective
from odet_export.models.losses.unlabelled import Unlabelled
from odet_export.models.oriented_rcnn import OrientedRCNN
from odet_export.models.retinanet import RotatedRetinaNet
from odet_export.models.rtmdet import RotatedRTMDet
from odet_export.models.settings import Settings
from odet_export.models.yolo_obb import YoloOBB

PUBLISHED_FAMILIES: dict[str, Callable[[Settings, int], DetectorModule]] = {
    "rotated_faster_rcnn": RotatedFasterRCNN,
    "oriented_rcnn": OrientedRCNN,
    "rotated_rtmdet": RotatedRTMDet,
    "rotated_fcos": RotatedFCOS,
    "rotated_retinanet": RotatedRetinaNet,
    "yolo_obb": YoloOBB,
}
ARCHITECTURES = (*EDGE_SIZES, *PUBLISHED_FAMILIES)

__all__ = [
    "ARCHITECTURES",
    "EDGE_SIZES",
    "PUBLISHED_FAMILIES",
    "DetectorModule",
    "Edge",
    "Objective",
    "Settings",
    "Targets",
    "Unlabelled",
    "build_model",
]


def build_model(architecture: str, class_count: int, settings: Mapping[str, Any]) -> DetectorModule:
    """An untrained detector. `settings` are a published family's."""
    if architecture in EDGE_SIZES:
        return Edge(EDGE_SIZES[architecture], class_count)
    return PUBLISHED_FAMILIES[architecture](Settings.model_validate(settings), class_count)
