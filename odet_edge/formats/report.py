"""One HTML file that shows scenes, boxes and a crop of each object, with nothing to fetch."""

import base64
import io
import json
from collections.abc import Sequence
from math import ceil, floor
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from PIL import Image

from odet_edge.detections import Detections
from odet_edge.formats.common import class_colour, on_ground, run_record
from odet_edge.scenes import Scene, Window

_LONG_SIDE = 4096
_CROP, _SHEET_COLUMNS, _SHEET_ROWS = 64, 32, 32
_MOST_SHARP_CROPS = 20_480  # a scene's other crops are cut from its reduced picture
_MARGIN = 1.3
_PAGE = Path(__file__).with_name("report_page")


def write_report(results: Sequence[Detections], file: TextIO) -> None:
    data = {
        "record": run_record(results),
        "crop": {"size": _CROP, "columns": _SHEET_COLUMNS, "rows": _SHEET_ROWS, "margin": _MARGIN},
        "scenes": [_scene_data(found) for found in results],
    }
    html, css, script = (
        (_PAGE / f"report.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    # With no "<" in it, no name can end the script element or open a comment.
    payload = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    page = html.replace("/*STYLE*/", css).replace("/*SCRIPT*/", script)
    file.write(page.replace("/*DATA*/", payload))


def _scene_data(found: Detections) -> dict[str, Any]:
    with found.scene.reopen() as scene:
        reduced = scene.fitted(_LONG_SIDE)
        picture = _data_url(Image.fromarray(reduced.read_all()))
        is_whole = (reduced.width, reduced.height) == (scene.width, scene.height)
        sheets = [] if is_whole else _crop_sheets(scene, found.boxes[:_MOST_SHARP_CROPS])
    ground = on_ground(found)
    return {
        "name": found.scene.name,
        "width": found.scene.width,
        "height": found.scene.height,
        "classes": [
            {"name": name, "colour": class_colour(label)}
            for label, name in enumerate(found.class_names)
        ],
        "picture": picture,
        "sheets": sheets,
        "corners": found.corners().round(1).ravel().tolist(),
        "sizes": (ground.measures[:, :2] if ground else found.boxes[:, 2:4]).round(1).tolist(),
        "unit": "m" if ground else "px",
        "scores": found.scores.astype(float).round(4).tolist(),
        "labels": found.labels.tolist(),
    }


def _crop_sheets(scene: Scene, boxes: np.ndarray) -> list[str]:
    """The objects at full resolution, side by side in a few pictures."""
    per_sheet = _SHEET_COLUMNS * _SHEET_ROWS
    crops: dict[int, bytes] = {}
    # In file order, so that each block is decoded once.
    for row in np.lexsort((boxes[:, 0], boxes[:, 1] // 512)).tolist():
        crops[row] = _crop(scene, boxes[row]).tobytes()
    sheets = []
    for start in range(0, len(boxes), per_sheet):
        count = min(per_sheet, len(boxes) - start)
        sheet = Image.new("RGB", (_SHEET_COLUMNS * _CROP, ceil(count / _SHEET_COLUMNS) * _CROP))
        for slot in range(count):
            row, column = divmod(slot, _SHEET_COLUMNS)
            crop = Image.frombytes("RGB", (_CROP, _CROP), crops.pop(start + slot))
            sheet.paste(crop, (column * _CROP, row * _CROP))
        sheets.append(_data_url(sheet))
    return sheets


def _crop(scene: Scene, box: np.ndarray) -> Image.Image:
    (x, y), reach = box[:2], _MARGIN * np.hypot(box[2], box[3]) / 2
    scale = min(1, _CROP / reach)  # a huge object is not read whole
    view = scene if scale > 0.25 else scene.scaled(scale, scale)
    x, y, reach = np.array([x, y, reach]) * view.width / scene.width
    wanted = Window(floor(x - reach), floor(y - reach), ceil(x + reach), ceil(y + reach))
    inside = wanted.within(view.width, view.height)
    pixels = np.zeros((wanted.height, wanted.width, 3), np.uint8)
    if inside.width > 0 and inside.height > 0:
        pixels[inside.relative_to(wanted).slices] = view.read(inside).pixels
    return Image.fromarray(pixels).resize((_CROP, _CROP), Image.Resampling.BILINEAR)


def _data_url(picture: Image.Image) -> str:
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
