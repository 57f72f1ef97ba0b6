"""`odet-edge eval`."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import numpy as np
from tqdm import tqdm

from odet_edge.cli.console import abridge_scene_messages, say
from odet_edge.cli.detect import detect
from odet_edge.cli.shared import model_option, overwrite_option, provider_option, threads_option
from odet_edge.detections import Detections
from odet_edge.detector import Detector
from odet_edge.errors import DatasetError, OptionError
from odet_edge.files import refuse_to_replace, replacing, require_replaceable, require_writable
from odet_edge.inference.network import Candidates
from odet_edge.options import Options
from odet_edge.selection import select
from odet_edge.words import counted

# Every command loads this module, so the readers and metrics are imported where they are used.
if TYPE_CHECKING:
    from odet_edge.datasets import LabelledImage

_FILTERS = ("aoi", "exclude", "length")
_REPORT_ORIGIN = "eval"  # a report replaces an earlier report, but not the results of `detect`


class _Split(NamedTuple):
    name: str
    paths: list[Path]
    labelled: "list[LabelledImage]"  # empty if the split has no objects to score


def _scene_options() -> list[click.Parameter]:
    """Those of `detect` that say how a scene is read and searched."""
    names = {field.name for field in fields(Options)} - {"score", "classes"}
    return [option for option in detect.params if option.name in names]


@click.command("eval")
@click.argument("dataset", type=Path)
@model_option
@click.option(
    "-o",
    "--output",
    type=Path,
    metavar="REPORT",
    help="Also write a report: .html to look at the mistakes, or .json.",
)
@click.option(
    "--split",
    metavar="NAME",
    help="The split to score.  [default: val, or else test, or else all images]",
)
@click.option(
    "--score",
    type=float,
    default=0.01,
    show_default=True,
    metavar="S",
    help="Ignore detections with a lower confidence than this.",
)
@click.option(
    "--rename",
    multiple=True,
    metavar="OLD=NEW",
    help="Rename a class of the dataset to match the model's. May be repeated.",
)
@click.option(
    "--predictions",
    type=Path,
    metavar="JSON",
    help="Score this .json result of `odet-edge detect` or oriented-det, and run no model.",
)
@click.option(
    "--task1",
    type=Path,
    metavar="DIR",
    help="Write a submission for DOTA's Task 1 (oriented boxes) to this folder.",
)
@overwrite_option
@provider_option
@threads_option
def evaluate(
    dataset: Path,
    model: str | None,
    output: Path | None,
    split: str | None,
    rename: tuple[str, ...],
    predictions: Path | None,
    task1: Path | None,
    overwrite: bool,
    provider: str,
    threads: int | None,
    **settings: Any,
) -> None:
    """Measure a model's mAP, precision and recall on labelled images.

    DATASET is a YOLO data.yaml, or a folder of images and labels. The labels may be DOTA, YOLO,
    COCO, CVAT, labelme, Pascal VOC or a QGIS layer.

    \b
    Examples:
      odet-edge eval my-dataset -m mine-int8.onnx -o mistakes.html
      odet-edge eval my-dataset --rename car=small-vehicle
    """
    from odet_edge.evaluation import summarize
    from odet_edge.evaluation.exchange import predictions_for, task1_files, write_task1
    from odet_edge.evaluation.tables import as_text

    abridge_scene_messages()
    options = Options(**settings)
    lowest_score = settings["score"]
    if model and predictions:
        raise OptionError("give a model or --predictions, not both")
    if predictions and (unused := sorted(options.given().keys() - {"score"})):
        raise OptionError(f"--{unused[0].replace('_', '-')} needs a model, not --predictions")
    if output:
        _check_report_path(output, predictions, overwrite)
    if task1:
        require_writable(task1, is_folder=True)
    may_lack_labels = task1 is not None and output is None
    chosen = _read_split(dataset, split, _parse_renames(rename), may_lack_labels)

    found: Sequence[Detections | Candidates]
    if predictions:
        class_names, found = predictions_for(predictions, chosen.paths)
        found = [part.take(part.scores >= lowest_score) for part in found]
        source = predictions.name
        thresholds = None
    else:
        detector = Detector(model, provider, threads)
        spec = detector.spec
        source = detector.network.model.path.name
        class_names = list(spec.classes)
        thresholds = [max(spec.threshold_of(name), lowest_score) for name in class_names]
    if chosen.labelled:
        _require_shared_class(class_names, chosen.labelled)
    task1_paths = task1_files(task1, class_names, chosen.paths) if task1 else []
    for path in task1_paths:
        require_replaceable(path, overwrite=overwrite)
    if not predictions:
        results = detector.detect_many(chosen.paths, **settings)
        progress = tqdm(results, total=len(chosen.paths), unit="image", leave=False, disable=None)
        detected = list(progress)
        found = detected
        filters = {name: settings[name] for name in _FILTERS if settings.get(name) is not None}
        if filters and chosen.labelled:
            labelled = [
                _ignore_filtered_labels(image, result, filters)
                for image, result in zip(chosen.labelled, detected, strict=True)
            ]
            chosen = chosen._replace(labelled=labelled)
            _require_shared_class(class_names, chosen.labelled)

    if chosen.labelled:
        pairs = list(zip(found, chosen.labelled, strict=True))
        summary = {
            "detections": source,
            "dataset": _dataset_name(dataset),
            "split": chosen.name,
            "least_score": lowest_score,
            **summarize(class_names, pairs, thresholds),
        }
        say(f"{source} on the {chosen.name} split of {dataset}")
        click.echo(as_text(summary))
        if output:
            _write_report(summary, output, chosen.paths, options)
    else:
        say(f"the {chosen.name} split of {dataset} has no labelled objects, so it is not scored")
    if task1:
        write_task1(task1_paths, chosen.paths, found)
        say(f"wrote Task 1 files for {counted(len(chosen.paths), 'image')} to {task1}")


evaluate.params += _scene_options()


def _check_report_path(path: Path, predictions: Path | None, overwrite: bool) -> None:
    if path.suffix.lower() not in (".json", ".html"):
        raise OptionError(f"a report's name ends in .json or .html, and {path} does not")
    if predictions:
        refuse_to_replace([predictions], [path])
    require_replaceable(path, overwrite=overwrite, origin=_REPORT_ORIGIN)


def _parse_renames(pairs: Sequence[str]) -> dict[str, str]:
    for pair in pairs:
        if pair.count("=") != 1:
            raise OptionError(f"--rename takes OLD=NEW, not {pair!r}")
    return dict(pair.split("=") for pair in pairs)


def _read_split(
    source: Path, split: str | None, new_names: Mapping[str, str], may_lack_labels: bool
) -> _Split:
    from odet_edge.datasets.layouts import Dataset, UnlabelledError

    dataset = Dataset(source)
    problem: DatasetError | None = None
    for name in [split] if split else ["val", "test", "train"]:
        display_name = name if split or dataset.is_divided else "only"
        try:
            images = [image.renamed(new_names) for image in dataset.read(name)]
        except UnlabelledError as error:
            if may_lack_labels:
                return _Split(display_name, dataset.images(name), [])
            problem = problem or error
            continue
        paths = [image.path for image in images]
        if any(len(image.boxes) for image in images):
            if problem and name == "train":  # a score on it would pass for the test's
                raise DatasetError(f"{problem}: use --task1, or score --split train")
            return _Split(display_name, paths, images)
        if images and may_lack_labels:
            return _Split(display_name, paths, [])
        if images:
            problem = problem or DatasetError(
                f"the {display_name} split of {source} has no objects"
            )
    raise problem or DatasetError(f"{source} has no images in a {split or 'val'} split")


def _ignore_filtered_labels(
    image: "LabelledImage", found: Detections, filters: Mapping[str, Any]
) -> "LabelledImage":
    """Objects that `detect` was told to leave out become difficult, and so are not misses."""
    rows = np.arange(len(image.boxes))
    objects = Detections(
        boxes=image.boxes,
        scores=np.ones(len(rows)),
        labels=np.zeros_like(rows),
        class_names=("",),
        scene=found.scene,
        columns={"row": rows},
    )
    is_wanted = np.isin(rows, select(objects, **filters).columns["row"])
    return replace(image, difficult=image.difficult | ~is_wanted)


def _require_shared_class(class_names: Sequence[str], images: "Sequence[LabelledImage]") -> None:
    if any((image.labels(class_names)[~image.difficult] >= 0).any() for image in images):
        return
    if any((image.labels(class_names) >= 0).any() for image in images):
        raise DatasetError("every object of the model's classes is difficult or out of bounds")
    labelled = sorted({str(name) for image in images for name in image.names})
    raise DatasetError(
        f"the dataset's classes ({', '.join(labelled[:20])}) include none of "
        f"{', '.join(class_names)}: see --rename"
    )


def _dataset_name(dataset: Path) -> str:
    path = dataset.resolve()
    return path.name if path.is_dir() else f"{path.parent.name}/{path.name}"


def _write_report(
    summary: Mapping[str, Any], path: Path, images: Sequence[Path], options: Options
) -> None:
    from odet_edge.evaluation.page import as_html

    if path.suffix.lower() == ".html":
        text = as_html(summary, images, options)
    else:
        text = json.dumps(summary, indent=1) + "\n"
    with replacing(path, sealed=True, origin=_REPORT_ORIGIN) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")
