"""`predictions.json`, as oriented-det writes it: le90 boxes in pixels, with labels from 1."""

from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import numpy as np

from odet_edge.detection_data import DetectionData
from odet_edge.errors import OptionError
from odet_edge.formats import columns
from odet_edge.formats.record import opening_line, run_record

PREDICTION_KEYS = ("bbox", "score", "label", "class_name")
_PREDICTION = '"bbox":[%s,%s,%s,%s,%s],"score":%s,"label":%s,"class_name":%s'


def require_pixels(found: DetectionData) -> None:
    if np.isnan(found.boxes).any():
        raise OptionError(
            f"this format is in pixels, and the saved results do not say where those of "
            f"{found.scene.name} lie: name the scene's folder with --scenes (scenes= in load)"
        )


def write_predictions(
    results: Sequence[DetectionData], file: TextIO, folder: Path | None = None
) -> None:
    metadata = {"bbox_coordinate_space": "image_pixels"} | run_record(results, folder)
    file.write(opening_line({"metadata": metadata}))
    file.write('"results":[\n')
    for index, found in enumerate(results):
        image = {
            "image_name": found.scene.name,
            "image_width": found.scene.width or None,
            "image_height": found.scene.height or None,
            "num_pred": len(found),
        }
        file.write((",\n" if index else "") + opening_line(image))
        file.write('"predictions":[\n')
        for number, part in enumerate(columns.chunks(found)):
            file.write((",\n" if number else "") + ",\n".join(_predictions(part)))
        file.write("\n]}")
    file.write("\n]}\n")


def _predictions(found: DetectionData) -> list[str]:
    numbers = columns.table(found, [*columns.PIXEL_BOX, "score"]).values()
    others = columns.table(found, ["class", *found.columns]).values()
    values = [*map(columns.as_json, numbers), (found.labels + 1).tolist()]
    values += map(columns.as_json, others)
    keys = [f"{name}_" if name in PREDICTION_KEYS else name for name in found.columns]
    members = filter(None, [_PREDICTION, columns.json_members_template(keys)])
    template = "{" + ",".join(members) + "}"
    return [template % row for row in zip(*values, strict=True)]
