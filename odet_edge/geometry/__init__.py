"""le90 boxes: conversions, exact IoU and non-maximum suppression."""

from odet_edge.geometry.boxes import (
    box_corners,
    box_envelopes,
    from_le135,
    from_opencv,
    normalize_le90,
    quad_to_box,
    transform_boxes,
)
from odet_edge.geometry.iou import rotated_iou
from odet_edge.geometry.nms import rotated_nms

__all__ = [
    "box_corners",
    "box_envelopes",
    "from_le135",
    "from_opencv",
    "normalize_le90",
    "quad_to_box",
    "rotated_iou",
    "rotated_nms",
    "transform_boxes",
]
