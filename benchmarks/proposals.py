"""A trained R-CNN in INT8, with its background proposals dropped, against oriented-det's ONNX."""

from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image

from benchmarks.accuracy import average_precisions
from benchmarks.peers import oriented_det as peer
from benchmarks.scenes import grid
from benchmarks.timing import race, report
from odet_edge import Detector
from odet_edge.datasets import read_dataset
from odet_export.export.exporter import export_onnx
from odet_export.published.config import merged
from odet_export.sources import open_source
from odet_export.training.processes import Process
from odet_export.training.recipe import load_recipe
from odet_export.training.run import Run

STEPS = 400


def time_as_published(path, config, ssdd, images):
    """The two-stage model with the zoo's window and its 6,000 proposals, against their ONNX."""
    proposals = {"rpn_pre_nms_top_n": 6000, "rpn_post_nms_top_n": 6000}
    config = merged(config, {"preprocessing": {"target_size": [1024] * 2}, "production": proposals})
    config["production"]["inference_pre_nms_score_threshold"] = config["production"][
        "score_threshold"
    ]
    peer.write_config(config, copy := path.with_stem("as-published"))
    source, file = open_source(str(path), str(copy.with_suffix(".json"))), copy.with_suffix(".onnx")
    print(export_onnx(source, file, precision="int8", images=[ssdd]))
    tiles = [
        np.asarray(Image.open(image.path).convert("RGB").crop((0, 0, 256, 256))) for image in images
    ]
    window = grid(tiles, 1024)
    model = peer.load(path, copy.with_suffix(".json"))
    theirs = peer.onnx_detector(model, config, window, path.with_name("theirs.onnx"))
    ours = Detector(file, "cpu")
    work = {"INT8": partial(ours.detect, window), "oriented-det, ONNX": partial(theirs, window)}
    report(f"6,000 proposals, {len(ours.detect(window))} objects", race(work, 5), ["INT8"])
    print(average_precisions(partial(ours.detect, score=0.05, tile=512), images))


@click.command()
@click.argument("ssdd")
@click.argument("folder", type=Path)
def main(ssdd, folder):
    recipe = load_recipe("rotated_faster_rcnn_ssdd")
    wide = recipe.model | {"fpn_channels": 256}  # the only width that oriented-det loads
    recipe = recipe.model_copy(update={"model": wide, "steps": STEPS, "batch_size": 6})
    trained = Run(recipe, ssdd, folder, None, Process(torch.device("cpu"))).train()
    print(trained.training["history"][-1])

    layout = {key: wide[key] for key in ("backbone", "anchor_scales")}
    config = peer.published_config(
        "rotated_faster_rcnn_dota_le90_3x", class_names=["ship"], model=layout
    )
    config["preprocessing"] |= {k: trained.settings[k] for k in ("normalize_mean", "normalize_std")}
    model = peer.untrained(config, path := folder / "theirs.pth")
    model.load_state_dict(trained.weights, strict=False)  # it names some layers twice
    peer.save(model, path)
    time_as_published(path, config, ssdd, read_dataset(ssdd, "val"))


if __name__ == "__main__":
    main()
