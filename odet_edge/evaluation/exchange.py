"""Detections from and for other tools: `predictions.json` in, DOTA Task 1 files out."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from odet_edge.datasets import LabelledImage
from odet_edge.datasets.polygons import read_json
from odet_edge.errors import DatasetError, MissingFileError
from odet_edge.evaluation.metrics import Result
from odet_edge.files import replacing
from odet_edge.geometry import box_corners, normalize_le90
from odet_edge.inference.network import Candidates


def read_predictions(
    path: Path, images: Sequence[LabelledImage]
) -> tuple[list[str], list[Candidates]]:
    """The class names, and each image's detections. Classes join on names, as labels start at 1."""
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist")
    content = read_json(path)
    by_name = {}
    try:
        rows = [row for result in content["results"] for row in result["predictions"]]
        stated = (content.get("metadata") or {}).get("class_names") or []
        names = list(dict.fromkeys([*stated, *(row["class_name"] for row in rows)]))
        for result in content["results"]:
            mine = result["predictions"]
            by_name[PureWindowsPath(result["image_name"]).name] = Candidates(
                normalize_le90(np.array([row["bbox"] for row in mine], float)),
                np.array([row["score"] for row in mine], float),
                np.array([names.index(row["class_name"]) for row in mine], int),
            )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise DatasetError(f"{path} is not a predictions.json: {error!r}") from None
    if missing := [image.path.name for image in images if image.path.name not in by_name]:
        raise DatasetError(f"{path} has no result for {missing[0]}, of {len(missing):,} images")
    return names, [by_name[image.path.name] for image in images]


def write_task1(folder: Path, class_names: Sequence[str], results: Sequence[Result]) -> None:
    """A `Task1_<class>.txt` for each class: `image score x1 y1 ... x4 y4`."""
    for label, name in enumerate(class_names):
        path = folder / re.sub(r"[^\w.-]+", "-", f"Task1_{name}.txt")
        with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
            for found, image in results:
                rows = found.labels == label
                corners = box_corners(found.boxes[rows]).reshape(-1, 8).round(2)
                for score, outline in zip(found.scores[rows], corners.tolist(), strict=True):
                    print(image.path.stem, f"{score:.5f}", *outline, file=file)
