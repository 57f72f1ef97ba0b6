"""One dense and one two-stage model, trained by oriented-det's losses, through both packages."""

from functools import partial
from pathlib import Path

import click

from benchmarks.accuracy import average_precisions
from benchmarks.peers import oriented_det as peer
from benchmarks.peers.oriented_det_training import train
from odet_edge import Detector
from odet_edge.datasets import read_dataset
from odet_edge.inference.pipeline import Pipeline
from odet_edge.options import Options
from odet_edge.scenes import open_scene
from odet_export.export.check import Check
from odet_export.export.exporter import export_onnx
from odet_export.export.images import sample_windows
from odet_export.sources import open_source

_SSDD = {"class_names": ["ship"], "preprocessing": {"target_size": 512}}
_FEW_PROPOSALS = {"rpn_pre_nms_top_n": 600, "rpn_post_nms_top_n": 200}
RUNS = {
    "rotated_rtmdet": ({"model": {"box_reg_weight": 2.0, "rtmdet_angle_weight": 0.2}}, 3e-3),
    "oriented_rcnn": (
        {
            "model": {"backbone": "resnet18", "roi_batch_size_per_image": 32}
            | {"rpn_pre_nms_top_n": 200, "rpn_post_nms_top_n": 60},
            "production": _FEW_PROPOSALS,
        },
        4e-4,
    ),
}


class PeerNetwork:
    def __init__(self, path, config):
        self._model, self._config = peer.load(path), config

    def __call__(self, pixels, score_threshold):
        return peer.before_nms(self._model, peer.normalized(pixels, self._config), score_threshold)


def detect_with(network, spec, path):
    with open_scene(path) as scene:
        return Pipeline(network, spec, Options(score=0.05)).run(scene)


@click.command()
@click.argument("ssdd")
@click.argument("folder", type=Path)
@click.option("--minutes", default=10.0, help="Of CPU time to train each model not yet in FOLDER.")
@click.option("--family", "families", multiple=True, default=list(RUNS))
def main(ssdd, folder, minutes, families):
    folder.mkdir(parents=True, exist_ok=True)
    images = read_dataset(ssdd, "val")
    for family in families:
        changes, rate = RUNS[family]
        config = peer.published_config(peer.SLUGS[family], **_SSDD, **changes)
        path = folder / f"{family}.pth"
        if not path.exists() or path.stat().st_size < 1e6:
            training = {key: value for key, value in config.items() if key != "production"}
            train(training, ssdd, path, minutes, rate)
            peer.write_config(config, path)

        source, theirs = open_source(str(path)), PeerNetwork(path, config)
        networks = {"oriented-det": theirs}
        for precision in ("float32", "float16", "int8"):
            file = folder / f"{family}-{precision}.onnx"
            calibration = [ssdd] if precision == "int8" else []
            print(family, export_onnx(source, file, precision=precision, images=calibration))
            networks[precision] = Detector(file, "cpu").network
        check = Check(theirs, source.spec, sample_windows([ssdd], source.spec, 8))
        print(family, "float32 against oriented-det's", check(networks["float32"]))
        for name, network in networks.items():
            scores = average_precisions(partial(detect_with, network, source.spec), images)
            print(family, name, scores, flush=True)


if __name__ == "__main__":
    main()
