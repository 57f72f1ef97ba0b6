"""What decides a published family's shape and decoding, under oriented-det's names and defaults."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

# The limits are far above any real model's, and keep a bad config from taking all the memory.
Count = Annotated[int, Field(ge=1, le=64)]
TopN = Annotated[int, Field(ge=1, le=100_000)]
Sizes = Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=64)]
Deltas = tuple[float, float, float, float, float]


class Settings(BaseModel):
    # A config carries every family's fields, and those of training.
    model_config = ConfigDict(extra="ignore", frozen=True, allow_inf_nan=False)

    backbone: str = "resnet50"
    # ImageNet's colours.
    normalize_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    normalize_std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
    fpn_returned_layers: tuple[Literal[1, 2, 3, 4], ...] | None = None
    fpn_extra_level: bool = False
    fpn_channels: Annotated[int, Field(ge=32, le=1024, multiple_of=32)] = 256  # ours alone

    anchor_scales: Sizes = (8, 16, 32)
    anchor_ratios: Sizes = (0.5, 1, 2)
    anchor_angles: tuple[float, ...] | None = None
    anchor_octave_base_scale: PositiveFloat | None = None
    anchor_scales_per_octave: Count | None = None
    target_means: Deltas = (0, 0, 0, 0, 0)
    target_stds: Deltas = (0.1, 0.1, 0.2, 0.2, 0.1)
    roi_norm_factor: float | None = 2
    roi_proj_xy: bool = False
    roi_inference_top_class_only: bool = False

    rpn_min_size: float = 0
    rpn_pre_nms_top_n: TopN = 2000
    rpn_post_nms_top_n: TopN = 1000
    rpn_nms_threshold: float = 0.7

    retinanet_stacked_convs: Count = 4
    fcos_stacked_convs: Count = 4
    fcos_norm_on_bbox: bool = True
    fcos_centerness_on_reg: bool = True
    fcos_scale_angle: bool = True
    rtmdet_stacked_convs: Count = 2
    rtmdet_norm_on_bbox: bool = True
    rtmdet_scale_angle: bool = True
    rtmdet_exp_on_reg: bool = True
    yolo_obb_reg_max: Count = 16
    yolo_obb_force_horizontal: bool = False
