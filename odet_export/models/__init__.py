"""Detector families: our own `edge`, and those whose weights oriented-det publishes.

In the published families, attributes are named as their checkpoints' keys are.
"""

from odet_export.models.base import DetectorModule
from odet_export.models.families import ARCHITECTURES, PUBLISHED_FAMILIES, Family, build_model
from odet_export.models.losses.matching import Targets
from odet_export.models.losses.objective import Objective
from odet_export.models.losses.unlabelled import Unlabelled
from odet_export.models.settings import Settings

__all__ = [
    "ARCHITECTURES",
    "PUBLISHED_FAMILIES",
    "DetectorModule",
    "Family",
    "Objective",
    "Settings",
    "Targets",
    "Unlabelled",
    "build_model",
]
