"""One 1024 px window, pixels to final boxes, for each published family against oriented-det."""

import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import onnxruntime
import torch
from PIL import Image

from benchmarks.memory import peak_megabytes
from benchmarks.peers import oriented_det as peer
from benchmarks.timing import mosaic, race, report
from odet_edge import Detector
from odet_export.export.exporter import export_onnx
from odet_export.sources import open_source

SIDE = 1024
EXPORTED_BY_PEER = ("rotated_faster_rcnn", "oriented_rcnn", "rotated_rtmdet", "rotated_fcos")


def their_onnx(model, family, image, path):
    """Their graph, by their wrapper. Their command fails, so this is the call that it makes."""
    from export.scripts.export_onnx import _build_wrapper

    wrapper = _build_wrapper(
        model, f"{family}_pre_nms".replace("rotated_faster", "faster"), SIDE, SIDE
    )
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        is_dense = not family.endswith("rcnn")  # each with the exporter that suits it best
        torch.onnx.export(
            wrapper.eval(),
            image[None],
            path,
            input_names=["images"],
            dynamo=is_dense,
            verbose=False,
        )
    return onnxruntime.InferenceSession(path)


def contenders(family, pixels, folder):
    from export.postprocess import finalize_detections_numpy

    config = peer.published_config(peer.SLUGS[family])
    score = config["production"]["score_threshold"]
    # No floor below the score that is asked for, so that neither side's NMS has more to do.
    config["production"]["inference_pre_nms_score_threshold"] = score
    config["production"] |= {"final_nms_use_cpu": True, "max_detections_per_image": 3000}
    weights = folder / "weights.pth"
    peer.generate(config, weights, pixels, firing_share=0.002)
    model = peer.load(weights)
    Image.fromarray(pixels).save(folder / "window.png")
    source, work = open_source(str(weights)), {}
    for name, precision in (("float", "float32"), ("INT8", "int8")):
        path, images = folder / f"{name}.onnx", [folder / "window.png"]
        export_onnx(source, path, precision=precision, images=images, force=True)
        work[name] = partial(Detector(path, "cpu").detect, pixels)

    work["oriented-det, PyTorch eager"] = torch.no_grad()(
        lambda: model([peer.normalized(pixels, config)])
    )
    if family in EXPORTED_BY_PEER:
        session = their_onnx(model, family, peer.normalized(pixels, config), folder / "theirs.onnx")
        finish = partial(
            finalize_detections_numpy,
            nms_class_agnostic=False,
            final_nms_iou_threshold=0.1,
            max_detections_per_image=3000,
            score_threshold=score,
            per_class_score_threshold=None,
            class_id_to_name={},
            max_output_slots=3000,
        )
        work["oriented-det, ONNX"] = lambda: finish(
            *session.run(None, {"images": peer.normalized(pixels, config)[None].numpy()})
        )
    return work


@click.command()
@click.argument("images")
@click.option("--family", "families", multiple=True, default=list(peer.SLUGS))
@click.option("--rounds", default=3)
def main(images, families, rounds):
    if len(families) > 1:  # a process each: their graphs hold gigabytes
        for family in families:
            arguments = [images, "--family", family, "--rounds", str(rounds)]
            subprocess.run([sys.executable, "-m", __spec__.name, *arguments], check=True)
        return
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        work = contenders(families[0], mosaic(images, SIDE), folder)
        title = f"{families[0]}: {len(work['float']())} objects"
        report(title, race(work, rounds), ["float", "INT8"])
        for name in ("float", "INT8"):
            peak, _ = peak_megabytes(folder / "window.png", "-m", folder / f"{name}.onnx")
            print(f"  odet-edge detect, {name}: peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
