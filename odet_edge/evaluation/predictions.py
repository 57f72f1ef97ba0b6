"""Reading a `predictions.json`, ours or oriented-det's."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from odet_edge.datasets.parsing import located, parse_name, parse_numbers, read_json
from odet_edge.errors import MissingFileError
from odet_edge.geometry import normalize_le90
from odet_edge.inference.network import Candidates


class ImagePredictions(NamedTuple):
    image_name: str
    scene_id: str | None  # tells images of one name apart, in our own files
    found: Candidates


def read_predictions(path: Path) -> tuple[list[str], list[ImagePredictions]]:
    """The class names, and each image's detections. Classes join on names, in any letter case."""
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist")
    content = read_json(path)
    with located(f"{path} is not a predictions.json"):
        results = list(content["results"])
        metadata = content.get("metadata") or {}
        stated_names = [parse_name(name) for name in metadata.get("class_names") or ()]
        ids = [scene.get("id") for scene in metadata.get("scenes") or ()]
    if len(ids) != len(results):
        ids = [None] * len(results)

    classes = _Classes()
    for name in stated_names:
        classes.label(name)
    images = []
    for number, (result, scene_id) in enumerate(zip(results, ids, strict=True), 1):
        with located(f"{path}, result {number}"):
            image_name = str(result["image_name"])
            rows = list(result["predictions"])
        found = _candidates(rows, classes, f"{path}, {image_name}")
        images.append(ImagePredictions(image_name, scene_id, found))
    return classes.names, images


class _Classes:
    """Names in the order that they are met, each in its first spelling."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._labels: dict[str, int] = {}

    def label(self, name: str) -> int:
        if name.casefold() not in self._labels:
            self._labels[name.casefold()] = len(self.names)
            self.names.append(name)
        return self._labels[name.casefold()]


def _candidates(rows: list[Any], classes: _Classes, where: str) -> Candidates:
    boxes = []
    scores = []
    labels = []
    for number, row in enumerate(rows, 1):
        with located(f"{where}, prediction {number}"):
            boxes.append(parse_numbers(row["bbox"], 5))
            scores.extend(parse_numbers([row["score"]], 1))
            labels.append(classes.label(parse_name(row["class_name"])))
            if min(boxes[-1][2:4]) < 0:
                raise ValueError("its bbox has a negative side")
    return Candidates(normalize_le90(boxes), np.array(scores, float), np.array(labels, int))
