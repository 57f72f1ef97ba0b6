"""Finding the background that fools a model, as a dataset for its next training run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from odet_edge import Detections, Detector
from odet_edge.datasets import LabelledImage
from odet_edge.errors import OutputError
from odet_edge.files import replacing
from odet_edge.geometry import box_corners
from odet_edge.geometry.iou import overlapping_pairs
from odet_export.training.corpus import FALSE_ALARM

# So low that even a good model gives many false alarms. From a few, the next learns only those.
_LOWEST_SCORE = 0.04
_ON_A_LABEL_IOU = 0.1
# With no labels, crowding tells: a ship stands out from its image, and whitecaps come in dozens.
_SURE_SCORE = 0.6
_FAINT_SCORE = 0.15  # a box under this is hardly ever an object
_CLUTTER = 5  # boxes from faint to sure, in one image
_SURE_SCORE_IN_CLUTTER = 0.7

_NOTICE = """These labels were written by `odet-export mine` with the model {model}.
Every `false-alarm` is model-labelled{others}.
The images are links to the originals, and keep their own terms.
"""


def mine_labelled(
    detector: Detector, images: Sequence[LabelledImage], classes: Sequence[str] | None
) -> list[LabelledImage]:
    """The images, with each box that lies on none of their labels added as a false alarm."""
    mined = []
    results = detector.detect_many([image.path for image in images], _LOWEST_SCORE, classes=classes)
    for image, found in zip(tqdm(images, unit="image", disable=None), results, strict=True):
        false = _off_labels(found.boxes, image.boxes)
        mined.append(
            LabelledImage(
                image.path,
                np.concatenate([image.boxes, false]),
                np.append(image.names, np.full(len(false), FALSE_ALARM)),
                np.append(image.difficult, np.zeros(len(false), bool)),
                image.pixel_size,
            )
        )
    return mined


def mine_unlabelled(
    detector: Detector, paths: Sequence[Path], classes: Sequence[str] | None
) -> list[LabelledImage]:
    """The images, with each box as an object, a difficult one or a false alarm."""
    results = detector.detect_many(paths, _LOWEST_SCORE, classes=classes)
    progress = tqdm(paths, unit="image", disable=None)
    return [_judged(path, found) for path, found in zip(progress, results, strict=True)]


def _judged(path: Path, found: Detections) -> LabelledImage:
    names = np.array(found.class_names)[found.labels]
    is_false = found.scores < _FAINT_SCORE
    is_doubtful = ~is_false & (found.scores < _SURE_SCORE)
    if is_doubtful.sum() >= _CLUTTER:
        is_false = found.scores < _SURE_SCORE_IN_CLUTTER
        is_doubtful = ~is_false
    return LabelledImage(path, found.boxes, np.where(is_false, FALSE_ALARM, names), is_doubtful)


def require_new(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise OutputError(f"cannot write {folder}: it exists, so choose a new folder")


def write_dataset(
    images: Sequence[LabelledImage], folder: Path, model: str, *, had_labels: bool
) -> None:
    """A `train` split in DOTA's layout, whose images are links."""
    others = "; the others are the dataset's own" if had_labels else ", as is every object"
    uses: Counter[str] = Counter()
    with replacing(folder) as draft:
        for part in ("images", "labelTxt"):
            (draft / "train" / part).mkdir(parents=True)
        (draft / "README").write_text(_NOTICE.format(model=model, others=others), "utf-8")
        for image in images:
            uses[image.path.stem] += 1
            stem = f"{image.path.stem}-{uses[image.path.stem]}"
            (draft / "train/images" / f"{stem}{image.path.suffix}").symlink_to(image.path.resolve())
            (draft / "train/labelTxt" / f"{stem}.txt").write_text(_as_dota(image), "utf-8")


def _off_labels(boxes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    rows, _, iou = overlapping_pairs(boxes, np.zeros(len(boxes)), labelled, np.zeros(len(labelled)))
    return np.delete(boxes, rows[iou > _ON_A_LABEL_IOU], axis=0)


def _as_dota(image: LabelledImage) -> str:
    lines = [f"gsd:{image.pixel_size}\n"] if image.pixel_size else []
    outlines = box_corners(image.boxes).reshape(-1, 8)
    for outline, name, difficult in zip(outlines, image.names, image.difficult, strict=True):
        numbers = " ".join(f"{value:.1f}" for value in outline)
        lines.append(f"{numbers} {name} {int(difficult)}\n")
    return "".join(lines)
