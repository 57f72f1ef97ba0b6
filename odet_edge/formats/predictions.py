"""`predictions.json`, as oriented-det writes it: le90 boxes in pixels, with labels from 1."""

import json
from collections.abc import Sequence
from typing import TextIO

from odet_edge.detections import Detections
from odet_edge.formats.common import chunks, opening_line, run_record

# The angle is written in full: rounded, -pi/2 would fall outside le90's range.
_PREDICTION = '{"bbox":[%.3f,%.3f,%.3f,%.3f,%r],"score":%.5f,"label":%d,"class_name":%s}'


def write_predictions(results: Sequence[Detections], file: TextIO) -> None:
    described = {"class_names": results[0].class_names, "bbox_coordinate_space": "image_pixels"}
    file.write(opening_line({"metadata": described | run_record(results)}))
    file.write('"results":[\n')
    for index, found in enumerate(results):
        scene = found.scene
        image = {"image_name": scene.name, "image_width": scene.width, "image_height": scene.height}
        file.write((",\n" if index else "") + opening_line(image | {"num_pred": len(found)}))
        file.write('"predictions":[\n')
        for number, part in enumerate(chunks(found)):
            file.write((",\n" if number else "") + ",\n".join(prediction_objects(part)))
        file.write("\n]}")
    file.write("\n]}\n")


def prediction_objects(found: Detections) -> list[str]:
    names = [json.dumps(name) for name in found.class_names]
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True)
    return [_PREDICTION % (*box, score, label + 1, names[label]) for box, score, label in rows]
