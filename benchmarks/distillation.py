"""From images to a model in minutes, through the commands: distilling, and fine-tuning.

Runs are kept in FOLDER, and one that has finished is not trained again.
"""

import shutil
import subprocess
from contextlib import chdir
from functools import partial
from pathlib import Path

import click

from benchmarks.accuracy import average_precisions
from benchmarks.eager import in_pytorch
from benchmarks.fitting import fit
from benchmarks.interfaces import COMMAND
from benchmarks.scenes import grid, rgb
from benchmarks.timing import race, report
from odet_edge import Detector
from odet_edge.datasets import read_dataset
from odet_export.training.data import Data
from odet_export.training.recipe import Recipe, load_recipe

NEW_CLASS = "bridge"  # which the starter was never taught
TILES = 40
OTHER_VAL_TILES_EVERY = 20  # those without the class, so that false alarms count
CHIP = 256  # px


def export_command(*arguments):
    subprocess.run([COMMAND.with_name("odet-export"), *map(str, arguments)], check=True)


def int8_of(source, images):
    path = Path(f"{Path(source).stem}-int8.onnx")
    if not path.exists():
        export_command("onnx", source, "--int8", images, "-o", path)
    return Detector(path, "cpu")


def print_score(name, detector, dataset):
    scores = average_precisions(partial(detector.detect, score=0.01), read_dataset(dataset, "val"))
    print(f"{name}: AP50 {scores['mAP50']}, AP75 {scores['mAP75']}", flush=True)


def radar_scene(ssdd):
    """1024 px of SSDD's validation images."""
    images = (rgb(image.path) for image in read_dataset(ssdd, "val"))
    chips = [image[:CHIP, :CHIP] for image in images if min(image.shape[:2]) >= CHIP]
    return grid(chips, 1024)


def from_faster_rcnn(ssdd, corpus):
    export_command("train", "rotated_faster_rcnn_ssdd", "--data", ssdd, "-o", "teacher")
    export_command("distill", "teacher", "--images", ssdd, "-o", "student", "--minutes", 20)
    teacher, student = (int8_of(run, ssdd) for run in ("teacher", "student"))
    print_score("the teacher in INT8", teacher, ssdd)
    print_score("its student in INT8", student, ssdd)
    pixels = radar_scene(ssdd)
    work = {
        "student, INT8": partial(student.detect, pixels),
        "teacher, INT8": partial(teacher.detect, pixels),
        "teacher, PyTorch eager": in_pytorch("teacher", pixels),
    }
    report("1024 px of radar", race(work, 5), ["student, INT8"])


def from_sar_ships(ssdd, corpus):
    # As a model file, so that the student cannot start from its weights.
    export_command("distill", "sar-ships-int8", "--images", ssdd, "-o", "second", "--minutes", 10)
    print_score("the student of sar-ships in INT8", int8_of("second", ssdd), ssdd)


def small_dataset(corpus):
    """Links to 40 tiles of the new class and to validation tiles, with only that class's labels."""
    root = Path(NEW_CLASS)
    shutil.rmtree(root, ignore_errors=True)
    for split in ("train", "val"):
        images = read_dataset(corpus / "dota-tiles", split)
        chosen = [image for image in images if NEW_CLASS in image.names[~image.difficult]]
        if split == "train":
            chosen = chosen[:TILES]
        else:
            others = [image for image in images if NEW_CLASS not in image.names]
            chosen += others[::OTHER_VAL_TILES_EVERY]
        for part in ("images", "labelTxt"):
            (root / split / part).mkdir(parents=True)
        for image in chosen:
            labels = Path("labelTxt", f"{image.path.stem}.txt")
            lines = (image.path.parent.parent / labels).read_text().splitlines(keepends=True)
            (root / split / labels).write_text("".join(x for x in lines if NEW_CLASS in x))
            (root / split / "images" / image.path.name).symlink_to(image.path)
    return root


def fine_tuning(ssdd, corpus):
    dataset = small_dataset(corpus)
    export_command("train", "edge", "--data", dataset, "-o", "fine-tuned", "--minutes", 5)
    print_score("the starter, fine-tuned, in INT8", int8_of("fine-tuned", dataset), dataset)


def yolo_from_scratch(ssdd, corpus):
    from benchmarks.peers import ultralytics  # which takes seconds to import

    dataset = small_dataset(corpus)
    if not Path("yolo26n-obb.onnx").exists():
        keys = load_recipe("edge_scratch").model_dump(exclude_unset=True)
        recipe = Recipe(**keys, coarse_pass=False)
        data = Data.read(recipe, dataset, Path("yolo"))
        fit(ultralytics.InOurLoop("yolo26n-obb", data.classes), recipe, data, 5).export(512)
    if not Path("yolo.onnx").exists():
        export_command("onnx", "yolo26n-obb.onnx", "-o", "yolo.onnx")
    print_score("YOLO26n-obb from scratch, in float", Detector("yolo.onnx", "cpu"), dataset)


PARTS = {
    part.__name__: part
    for part in (from_faster_rcnn, from_sar_ships, fine_tuning, yolo_from_scratch)
}


@click.command()
@click.argument("ssdd", type=click.Path(path_type=Path, resolve_path=True))
@click.argument("corpus", type=click.Path(path_type=Path, resolve_path=True))
@click.argument("folder", type=Path)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True, default=list(PARTS))
def main(ssdd, corpus, folder, only):
    folder.mkdir(parents=True, exist_ok=True)
    with chdir(folder):
        for name in only:
            PARTS[name](ssdd, corpus)


if __name__ == "__main__":
    main()
