"""The report's pictures: each scene, and sheets of crops where the scene had to be reduced."""

import base64
import io
from math import ceil, floor

import numpy as np
from PIL import Image

from odet_edge.detection_data import DetectionData
from odet_edge.scenes import Scene, Window, reopen_scene

_CROP = 96  # px
_COLUMNS = _ROWS = 32  # of crops on a sheet
_MARGIN = 1.3  # a crop's side, over its box's diagonal
_MOST_SHARP_CROPS = 4096  # of a scene, at about 3 KB each; others are cut from its reduced picture
_BAND = 512  # rows of pixels, within which objects are read from left to right

CROP_LAYOUT = {"size": _CROP, "columns": _COLUMNS, "rows": _ROWS, "margin": _MARGIN}


def scene_pictures(found: DetectionData, long_side: int) -> tuple[str, list[str]]:
    """The scene and its sheets, as data URLs."""
    with reopen_scene(found.scene) as scene:
        reduced = scene.fitted(long_side)
        picture = _data_url(Image.fromarray(reduced.read_all()))
        is_whole = (reduced.width, reduced.height) == (scene.width, scene.height)
        return picture, [] if is_whole else _crop_sheets(scene, found.boxes[:_MOST_SHARP_CROPS])


def _crop_sheets(scene: Scene, boxes: np.ndarray) -> list[str]:
    per_sheet = _COLUMNS * _ROWS
    counts = [min(per_sheet, len(boxes) - start) for start in range(0, len(boxes), per_sheet)]
    sheets = [Image.new("RGB", (_COLUMNS * _CROP, ceil(n / _COLUMNS) * _CROP)) for n in counts]
    # In file order, so that each block is decoded once.
    for index in np.lexsort((boxes[:, 0], boxes[:, 1] // _BAND)).tolist():
        sheet, slot = divmod(index, per_sheet)
        row, column = divmod(slot, _COLUMNS)
        sheets[sheet].paste(_crop(scene, boxes[index]), (column * _CROP, row * _CROP))
    return [_data_url(sheet) for sheet in sheets]


def _crop(scene: Scene, box: np.ndarray) -> Image.Image:
    reach = max(1, _MARGIN * np.hypot(box[2], box[3]) / 2)
    scale = _CROP / reach
    view = scene if scale > 0.25 else scene.scaled(scale, scale)  # a huge object is not read whole
    x, y, reach = np.array([box[0], box[1], reach]) * view.width / scene.width
    wanted = Window(floor(x - reach), floor(y - reach), ceil(x + reach), ceil(y + reach))
    inside = wanted.within(view.width, view.height)
    pixels = np.zeros((wanted.height, wanted.width, 3), np.uint8)
    if inside.width > 0 and inside.height > 0:
        pixels[inside.relative_to(wanted).slices] = view.read(inside).pixels
    # To a fraction of a pixel, as the page draws the box over it.
    left = x - reach - wanted.left
    top = y - reach - wanted.top
    square = left, top, min(left + 2 * reach, wanted.width), min(top + 2 * reach, wanted.height)
    return Image.fromarray(pixels).resize((_CROP, _CROP), Image.Resampling.BILINEAR, square)


def _data_url(picture: Image.Image) -> str:
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
