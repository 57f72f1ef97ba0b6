"""A picture of a scene with its boxes."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from odet_edge.detection_data import DetectionData
from odet_edge.errors import OptionError
from odet_edge.files import StrPath, refuse_to_replace, replacing, require_replaceable
from odet_edge.formats.columns import chunks
from odet_edge.formats.common import class_colour
from odet_edge.geometry import box_corners, transform_boxes
from odet_edge.scenes import reopen_scene

_LONG_SIDE = 4096
_THINNEST_LINE = 2  # px
_SCREEN = 800  # px: a line is as wide as one of these, to show when the picture is fitted
_SUFFIXES = (".png", ".jpg", ".jpeg")


def check_preview_name(path: StrPath) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise OptionError(f"a preview is a picture: end {path} in .png or .jpg")


def save_preview(found: DetectionData, path: StrPath, *, overwrite: bool = False) -> None:
    check_preview_name(path)
    refuse_to_replace(found.scene.files, [path])
    save_picture(draw_preview(found), path, overwrite=overwrite)


def save_picture(picture: Image.Image, path: StrPath, *, overwrite: bool) -> None:
    require_replaceable(path, overwrite=overwrite)
    with replacing(path, sealed=True) as draft:
        picture.save(draft, compress_level=1, quality=92)


def draw_preview(found: DetectionData) -> Image.Image:
    with reopen_scene(found.scene) as scene:
        picture = Image.fromarray(scene.fitted(_LONG_SIDE).read_all())
    scale = np.array(picture.size) / [found.scene.width, found.scene.height]
    line_width = max(_THINNEST_LINE, round(max(picture.size) / _SCREEN))
    draw = ImageDraw.Draw(picture)
    for part in chunks(found[::-1]):  # the best last, so on top
        outlines = _outlines(part, scale, line_width).reshape(len(part), -1).tolist()
        if line_width > _THINNEST_LINE:
            for outline in outlines:  # a dark edge, or a pale line fades into pale ground
                draw.line(outline, "black", 2 * line_width)
        for outline, label in zip(outlines, part.labels.tolist(), strict=True):
            draw.line(outline, class_colour(label), line_width)
    _draw_legend(draw, found, size=max(12, max(picture.size) // 70))
    return picture


def _outlines(found: DetectionData, scale: np.ndarray, line_width: int) -> np.ndarray:
    """Closed lines in the picture. A box too small to see is drawn larger."""
    corners = found.corners() * scale
    boxes = transform_boxes(found.boxes, [scale[0], 0, 0, 0, scale[1], 0])
    least_side = 2 * line_width
    is_small = boxes[:, 3] < least_side
    boxes[:, 2:4] = np.maximum(boxes[:, 2:4], least_side)
    corners[is_small] = box_corners(boxes[is_small])
    return (corners[:, [0, 1, 2, 3, 0]] - 0.5).round()  # Pillow's pixel centres are whole numbers


def _draw_legend(draw: ImageDraw.ImageDraw, found: DetectionData, size: int) -> None:
    font = ImageFont.load_default(size)
    top = 0
    for name, count in found.counts().items():
        text = f"{' '.join(name.split())}: {count:,}"
        draw.rectangle((0, top, font.getlength(text) + size, top + 1.5 * size), "black")
        colour = class_colour(found.class_names.index(name))
        draw.text((size / 2, top + 0.15 * size), text, colour, font)
        top += int(1.5 * size)
