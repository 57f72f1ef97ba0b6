"""`odet-edge eval`."""

import json
from collections.abc import Sequence
from pathlib import Path

import click
from tqdm import tqdm

from odet_edge.cli.console import say
from odet_edge.cli.shared import model_option, provider_option, threads_option
from odet_edge.datasets import LabelledImage, read_dataset
from odet_edge.datasets.polygons import is_coco, read_json
from odet_edge.detector import Detector
from odet_edge.errors import DatasetError, OptionError
from odet_edge.evaluation import summarize
from odet_edge.evaluation.exchange import read_predictions, write_task1
from odet_edge.evaluation.metrics import Result
from odet_edge.evaluation.presentation import as_html, as_text
from odet_edge.files import refuse_to_replace, replacing, require_writable

_WRITERS = {".json": lambda summary: json.dumps(summary, indent=1) + "\n", ".html": as_html}


@click.command("eval")
@click.argument("dataset", type=Path)
@model_option
@click.option("-o", "--output", type=Path, metavar="REPORT", help="A .json or .html report.")
@click.option("--split", metavar="NAME", help="[default: val, or else test, or else all there is]")
@click.option("--score", type=float, default=0.01, show_default=True, help="Least score.")
@click.option("--rename", multiple=True, metavar="OLD=NEW", help="Rename a class of the dataset.")
@click.option("--predictions", type=Path, metavar="JSON", help="Score these, and run no model.")
@click.option("--task1", type=Path, metavar="DIR", help="Write DOTA Task 1 files here.")
@provider_option
@threads_option
def evaluate(
    dataset: Path,
    model: str | None,
    output: Path | None,
    split: str | None,
    score: float,
    rename: tuple[str, ...],
    predictions: Path | None,
    task1: Path | None,
    provider: str,
    threads: int | None,
) -> None:
    """Score a model on labelled images."""
    if model and predictions:
        raise OptionError("give a model or --predictions, not both")
    if output:
        if output.suffix.lower() not in _WRITERS:
            raise OptionError(f"a report's name ends in .json or .html, and {output} does not")
        refuse_to_replace([predictions] if predictions else [], [output])
        if output.suffix.lower() == ".json" and output.is_file() and _holds_labels(output):
            raise OptionError(f"cannot write {output}: it holds COCO labels")
        require_writable(output)
    if task1:
        require_writable(task1, is_folder=True)
    split, images = _read_split(dataset, split, rename)

    results: list[Result]
    if predictions:
        class_names, found = read_predictions(predictions, images)
        _require_shared_class(class_names, images)
        results = [
            (f.take(f.scores >= score), image) for f, image in zip(found, images, strict=True)
        ]
        source = predictions.name
    else:
        detector = Detector(model, provider, threads)
        class_names, source = list(detector.spec.classes), detector.network.model.path.name
        _require_shared_class(class_names, images)
        each = detector.detect_many([image.path for image in images], score)
        progress = tqdm(each, total=len(images), unit="image", leave=False, disable=None)
        results = list(zip(progress, images, strict=True))

    described = {"detections": source, "dataset": dataset.resolve().name, "split": split}
    summary = described | {"least_score": score} | summarize(class_names, results)
    say(f"{source} on the {split} split of {dataset}")
    click.echo(as_text(summary))
    if output:
        with replacing(output) as draft:
            draft.write_text(_WRITERS[output.suffix.lower()](summary), encoding="utf-8")
    if task1:
        write_task1(task1, class_names, results)


def _holds_labels(path: Path) -> bool:
    try:
        return is_coco(read_json(path))
    except DatasetError:
        return False


def _read_split(
    dataset: Path, split: str | None, rename: Sequence[str]
) -> tuple[str, list[LabelledImage]]:
    if unclear := [pair for pair in rename if pair.count("=") != 1]:
        raise OptionError(f"--rename takes OLD=NEW, not {unclear[0]!r}")
    new_names = dict(pair.split("=") for pair in rename)
    for name in [split] if split else ["val", "test", "train"]:
        if images := read_dataset(dataset, name):
            is_divided = split or name != "train" or any(dataset.rglob("train*"))
            return name if is_divided else "only", [image.renamed(new_names) for image in images]
    raise DatasetError(f"{dataset} has no images in a {split or 'val'} split")


def _require_shared_class(class_names: Sequence[str], images: Sequence[LabelledImage]) -> None:
    if not any((image.labels(class_names)[~image.difficult] >= 0).any() for image in images):
        labelled = sorted({str(name) for image in images for name in image.names})
        raise DatasetError(
            f"the dataset's classes ({', '.join(labelled[:20]) or 'none'}) include none of "
            f"{', '.join(class_names)}: see --rename"
        )
