"""Teaching an `edge` student to find what another detector finds in unlabelled images."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from tqdm import tqdm

from odet_edge import Detector
from odet_edge.datasets import LabelledImage
from odet_edge.errors import DatasetError, OutputError
from odet_edge.files import replacing
from odet_edge.inference.model_file import BUNDLED
from odet_edge.inference.network import Network
from odet_edge.inference.pipeline import Pipeline
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_edge.spec import METADATA_KEY, ModelSpec
from odet_edge.words import counted
from odet_export.models import ARCHITECTURES
from odet_export.sources import load_checkpoint, open_source
from odet_export.torch_network import TorchNetwork
from odet_export.training.data import Data, file_fingerprint
from odet_export.training.recipe import Recipe, Source, load_recipe

log = logging.getLogger(__name__)

_LABELS_FILE = "teacher-labels.json"
_DOUBTFUL = 0.4  # of a class's threshold: a box that scores this much is not surely background


class Teacher(NamedTuple):
    name: str
    network: Network
    spec: ModelSpec
    can_init_student: bool = False

    @classmethod
    def open(cls, name: str) -> Self:
        """Anything that `odet-export onnx` or `odet-edge -m` takes."""
        if _is_model_file(name):
            detector = Detector(name)
            return cls(name, detector.network, detector.spec)
        if name.lower().endswith(".onnx"):
            source = open_source(name)
            return cls(name, source.reference, source.spec)
        checkpoint = load_checkpoint(name)
        family = ARCHITECTURES[checkpoint.spec.architecture]
        network = TorchNetwork(checkpoint.model())
        return cls(name, network, checkpoint.spec, can_init_student=family.is_distillation_student)


def student_recipe(teacher: Teacher, init: str | None) -> Recipe:
    """From scratch or from the teacher itself, either of which keeps to the teacher's licence."""
    if not init:
        init = teacher.name if teacher.can_init_student else None
    base = load_recipe("edge" if init else "edge_scratch")
    base_keys = base.model_dump(exclude_unset=True, exclude={"architecture"})
    changes = {
        "init": init,
        "classes": teacher.spec.classes,
        "datasets": [Source(difficult="ignore")],  # the teacher's doubtful boxes
        "nms_across_classes": teacher.spec.nms_across_classes,
        "class_parts": teacher.spec.class_parts,
        "licence": teacher.spec.licence,
    }
    return Recipe.model_validate(base_keys | changes)


def teacher_data(teacher: Teacher, paths: Sequence[Path], recipe: Recipe, folder: Path) -> Data:
    """The images with the teacher's labels, some of them held out to measure the student on."""
    images = _labelled(teacher, paths, folder / _LABELS_FILE)
    count = int(sum(np.count_nonzero(~image.difficult) for image in images))
    if not count:
        raise DatasetError(f"{teacher.name} finds nothing in these images, so has nothing to teach")
    log.info("the teacher found %s in %s", counted(count, "object"), counted(len(images), "image"))
    provenance = f"images model-labelled by {Path(teacher.name).name}"
    data = Data(teacher.spec.classes, list(recipe.datasets), [images], {}, provenance)
    return data.with_hold_out(["the teacher's labels"], folder)


def _labelled(teacher: Teacher, paths: Sequence[Path], file: Path) -> list[LabelledImage]:
    """Labels are kept in `file`, so that a resumed run need not wait for a slow teacher again."""
    keys = [file_fingerprint(path).hex() for path in paths]
    identity = {"name": teacher.name, "spec": teacher.spec.to_json(), "images": sorted(keys)}
    if file.exists():
        saved = json.loads(file.read_bytes())
        if saved["teacher"] != identity:
            raise OutputError(
                f"{file.parent} holds a run of another teacher or other images: choose a new folder"
            )
        labels = saved["labels"]
    else:
        progress = tqdm(paths, "labelling", unit="image", leave=False, disable=None)
        labels = {key: _label(teacher, path) for key, path in zip(keys, progress, strict=True)}
        with replacing(file) as draft:
            draft.write_text(json.dumps({"teacher": identity, "labels": labels}), encoding="utf-8")
    return [
        LabelledImage(
            path,
            np.reshape(labels[key]["boxes"], (-1, 5)),
            np.array(labels[key]["classes"], str),
            np.array(labels[key]["doubtful"], bool),
        )
        for path, key in zip(paths, keys, strict=True)
    ]


def _label(teacher: Teacher, path: Path) -> dict[str, Any]:
    spec = teacher.spec
    thresholds = spec.thresholds()
    options = Options(score=_DOUBTFUL * float(thresholds.min()))
    with open_scene(path, options, spec.gsd_ranges) as scene:
        found = Pipeline(teacher.network, spec, options).run(scene)
    found = found[found.scores >= _DOUBTFUL * thresholds[found.labels]]
    return {
        "boxes": found.boxes.round(3).tolist(),
        "classes": [spec.classes[label] for label in found.labels],
        "doubtful": (found.scores < thresholds[found.labels]).tolist(),
    }


def _is_model_file(name: str) -> bool:
    """Whether this is one of our ONNX files, or names a bundled one, as `starter-int8` does."""
    path = Path(name)
    if path.suffix.lower() == ".onnx":
        return not path.is_file() or METADATA_KEY.encode() in path.read_bytes()
    return (BUNDLED / f"{name}.onnx").is_file()
