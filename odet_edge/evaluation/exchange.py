"""Detections from and for other tools: `predictions.json` in, DOTA Task 1 files out."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from odet_edge.detections import Detections
from odet_edge.errors import DatasetError
from odet_edge.evaluation.predictions import ImagePredictions, read_predictions
from odet_edge.files import replacing
from odet_edge.geometry import box_corners
from odet_edge.inference.network import Candidates
from odet_edge.scenes.scene import scene_id
from odet_edge.seals import BLANK_SEAL


def predictions_for(path: Path, images: Sequence[Path]) -> tuple[list[str], list[Candidates]]:
    """A file's class names, and its detections in each of `images`."""
    class_names, results = read_predictions(path)
    by_name = defaultdict(list)
    for result in results:
        by_name[PureWindowsPath(result.image_name).name].append(result)
    if missing := [image.name for image in images if image.name not in by_name]:
        raise DatasetError(f"{path} has no result for {missing[0]}, of {len(missing):,} images")

    name_counts = Counter(image.name for image in images)
    found = []
    for image in images:
        choices = by_name[image.name]
        if len(choices) > 1 or name_counts[image.name] > 1:
            choices = [result for result in choices if _names_exactly(result, image)]
        if len(choices) != 1:
            raise DatasetError(
                f"{path} does not say which result is {image}'s, as the name {image.name} repeats: "
                "put its folder in image_name"
            )
        found.append(choices[0].found)
    return class_names, found


def _names_exactly(result: ImagePredictions, image: Path) -> bool:
    named = PureWindowsPath(result.image_name).parts
    depth = min(len(named), len(image.parts))
    same_folder = depth > 1 and named[-depth:] == image.parts[-depth:]
    return same_folder or result.scene_id == scene_id(image)


def task1_files(folder: Path, class_names: Sequence[str], images: Sequence[Path]) -> list[Path]:
    """A `Task1_<class>.txt` for each class. Raises if the format cannot hold these names."""
    stem, count = Counter(image.stem for image in images).most_common(1)[0]
    if count > 1:
        raise DatasetError(f"Task 1 files name an image by its stem, and {count} are called {stem}")
    if spaced := [image for image in images if len(image.stem.split()) > 1]:
        raise DatasetError(f"Task 1 files cannot hold a name with a space: rename {spaced[0]}")
    paths = [folder / re.sub(r"[^\w.-]+", "-", f"Task1_{name}.txt") for name in class_names]
    if len(set(paths)) < len(paths):
        raise DatasetError("two classes differ only in punctuation, and would share a Task 1 file")
    return paths


def write_task1(
    paths: Sequence[Path], images: Sequence[Path], results: Sequence[Detections | Candidates]
) -> None:
    """Lines of `image score x1 y1 ... x4 y4`, in each class's file."""
    for label, path in enumerate(paths):
        seal = BLANK_SEAL  # as the far decimals of the first score
        with replacing(path, sealed=True) as draft, draft.open("w", encoding="utf-8") as file:
            for image, found in zip(images, results, strict=True):
                rows = found.labels == label
                corners = box_corners(found.boxes[rows]).reshape(-1, 8).round(2)
                for score, outline in zip(found.scores[rows], corners.tolist(), strict=True):
                    print(image.stem, f"{score:.5f}{seal}", *outline, file=file)
                    seal = ""
