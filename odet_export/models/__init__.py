"""Detector families."""

from odet_export.models.base import DetectorModule, Targets
from odet_export.models.edge import EDGE_SIZES, Edge

ARCHITECTURES = tuple(EDGE_SIZES)

__all__ = ["ARCHITECTURES", "DetectorModule", "Targets", "build_model"]


def build_model(architecture: str, class_count: int) -> DetectorModule:
    """An untrained detector."""
    return Edge(EDGE_SIZES[architecture], class_count)
