"""The table of detector families. What training, export and conversion know of one is here.

To add a family, write its `DetectorModule` and give it a record in `FAMILIES`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from odet_export.models.base import DetectorModule
from odet_export.models.edge import EDGE_SIZES, Edge, EdgeSize
from odet_export.models.faster_rcnn import RotatedFasterRCNN
from odet_export.models.fcos import RotatedFCOS
from odet_export.models.oriented_rcnn import OrientedRCNN
from odet_export.models.retinanet import RotatedRetinaNet
from odet_export.models.rtmdet import RotatedRTMDet
from odet_export.models.settings import Settings
from odet_export.models.yolo_obb import YoloOBB

Builder = Callable[[Settings, int], DetectorModule]  # takes the number of classes
LayerOutputs = Callable[[str], int]  # the number of outputs of a checkpoint's layer, by its name
ClassCounter = Callable[[LayerOutputs], int]


@dataclass(frozen=True, kw_only=True)
class Family:
    # By the name that recipes, checkpoints and model files give as their `architecture`.
    architectures: Mapping[str, Builder]
    # Whether a recipe's `model` may change its shape, and where it differs from `Settings()`.
    takes_settings: bool
    default_settings: dict[str, Any] = field(default_factory=dict)
    # Whether it runs on windows of any size. If not, they keep the size that it trained on.
    free_windows: bool
    # Whether it trains with a coarse pass, where the recipe does not say.
    coarse_pass: bool
    # The default for a run that starts from trained weights.
    fine_tuning_optimizer: Literal["muon", "adamw"]
    # Whether it is fast enough that, as a teacher, its own weights are where the student starts.
    is_distillation_student: bool
    # How many classes an oriented-det checkpoint has. None if oriented-det lacks the family.
    count_published_classes: ClassCounter | None = None


def _edge_builder(size: EdgeSize) -> Builder:
    return lambda _, class_count: Edge(size, class_count)


def _published(name: str, builder: Builder, count_classes: ClassCounter, **settings: Any) -> Family:
    """One of oriented-det's families, with the settings of its published models."""
    return Family(
        architectures={name: builder},
        takes_settings=True,
        default_settings=settings,
        free_windows=False,  # each output depends on the whole window
        coarse_pass=False,
        # Muon's large steps would undo what a long training put into a big backbone.
        fine_tuning_optimizer="adamw",
        is_distillation_student=False,
        count_published_classes=count_classes,
    )


def _count_two_stage_classes(outputs: LayerOutputs) -> int:
    return outputs("roi_head.fc_cls") - 1  # the first is the background


def _count_retinanet_classes(outputs: LayerOutputs) -> int:
    """Each anchor has a score for every class, and five box deltas."""
    return outputs("head.conv_cls") * 5 // outputs("head.conv_bbox")


FAMILIES = (
    Family(
        architectures={name: _edge_builder(size) for name, size in EDGE_SIZES.items()},
        takes_settings=False,
        free_windows=True,
        coarse_pass=True,
        fine_tuning_optimizer="muon",
        is_distillation_student=True,
    ),
    _published(
        "rotated_faster_rcnn",
        RotatedFasterRCNN,
        _count_two_stage_classes,
        anchor_scales=[8],
        roi_proj_xy=True,
        roi_inference_top_class_only=True,
    ),
    _published(
        "oriented_rcnn",
        OrientedRCNN,
        _count_two_stage_classes,
        anchor_scales=[8],
        roi_proj_xy=True,
        roi_inference_top_class_only=True,
        roi_norm_factor=None,
        rpn_nms_threshold=0.8,
    ),
    _published(
        "rotated_rtmdet",
        RotatedRTMDet,
        lambda outputs: outputs("head.rtm_cls"),
        backbone="cspnext_s",
    ),
    _published(
        "rotated_fcos",
        RotatedFCOS,
        lambda outputs: outputs("head.conv_cls"),
        fpn_returned_layers=[2, 3, 4],
        fpn_extra_level=True,
    ),
    _published(
        "rotated_retinanet",
        RotatedRetinaNet,
        _count_retinanet_classes,
        fpn_returned_layers=[2, 3, 4],
        fpn_extra_level=True,
        anchor_octave_base_scale=4,
        anchor_scales_per_octave=3,
        target_stds=[1, 1, 1, 1, 1],
        roi_norm_factor=None,
    ),
    _published(
        "yolo_obb",
        YoloOBB,
        lambda outputs: outputs("head.cls_heads.0.2"),
        backbone="yolo_obb_s",
    ),
)

# Each architecture's family.
ARCHITECTURES = {name: family for family in FAMILIES for name in family.architectures}
PUBLISHED_FAMILIES = tuple(
    name for name, family in ARCHITECTURES.items() if family.count_published_classes
)


def build_model(architecture: str, class_count: int, settings: Mapping[str, Any]) -> DetectorModule:
    """An untrained detector. `settings` are for a family that `takes_settings`."""
    build = ARCHITECTURES[architecture].architectures[architecture]
    return build(Settings.model_validate(settings), class_count)
