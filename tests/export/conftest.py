import json
import shutil
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.peers import oriented_det as peer
from odet_edge import Detector
from odet_edge.geometry import box_corners
from odet_export import cli
from odet_export.export.exporter import export_onnx
from odet_export.export.images import built_in_window
from odet_export.published.config import merged
from odet_export.sources import open_source
from tests.support import invoke

FAMILIES = list(peer.SLUGS)
_TIMM = {"backbone": "test_resnet", "fpn_channels": 32}
# The region head costs most, and a 128 px window with four objects needs no 1,000 proposals.
_TWO_STAGE = _TIMM | {"rpn_post_nms_top_n": 300}
SMALL_MODELS = {
    "rotated_faster_rcnn": _TWO_STAGE,
    "oriented_rcnn": _TWO_STAGE,
    "rotated_fcos": _TIMM | {"fcos_stacked_convs": 1, "fpn_channels": 64},
    "rotated_retinanet": _TIMM | {"retinanet_stacked_convs": 1},
    "rotated_rtmdet": {"backbone": "cspnext_tiny"},
    "yolo_obb": {"backbone": "yolo_obb_n"},
}
PLAIN = {"colour": 0, "grey": 0, "degrade": 0, "blank": 0}
RECIPE = {"architecture": "edge-n", "crops": [96], "batch_size": 6, "augmentation": PLAIN}


# A worker runs a family's tests together, and a ResNet's session is slow to make and large to keep.
_open_detector = lru_cache(maxsize=1)(Detector)


class Published:
    """Generated weights in oriented-det's format, its model of them, and our exports."""

    def __init__(self, folder, slug, image, **changes):
        self.folder = folder
        self.path = folder / "weights.pth"
        self._expected = {}
        self.config = peer.published_config(slug, **changes)
        self.theirs = peer.generate(self.config, self.path, image[:256, :256], firing_share=0.1)
        self.source = open_source(str(self.path))
        Image.fromarray(image[:256, :256]).save(folder / "calibration.png")

    def expected(self, pixels, threshold):
        """Their candidates. Several tests ask about the same window."""
        key = pixels.shape, pixels.tobytes(), threshold
        if key not in self._expected:
            image = peer.normalized(pixels, self.config)
            self._expected[key] = peer.before_nms(self.theirs, image, threshold)
        return self._expected[key]

    def detector(self):
        return _open_detector(self.exported())

    def exported(self, precision="float32"):
        path = self.folder / f"{precision}.onnx"
        if not path.exists():
            is_int8 = precision == "int8"  # noise for weights has no margin to lose to INT8
            images = [self.folder / "calibration.png"] * is_int8
            export_onnx(self.source, path, precision=precision, images=images, force=is_int8)
        return path


@pytest.fixture(scope="session")
def crowded():
    """A drawn image with objects all over it."""
    return np.tile(built_in_window(), (2, 2, 1))


@pytest.fixture(scope="session")
def published(tmp_path_factory, crowded):
    @cache
    def make(family):
        changes = {
            "production": {"rpn_pre_nms_top_n": 400, "rpn_post_nms_top_n": 150},
            "preprocessing": {"target_size": 256},
        }
        return Published(tmp_path_factory.mktemp(family), peer.SLUGS[family], crowded, **changes)

    return make


def train(*arguments):
    return invoke("train", *arguments, command=cli.main)


def recipe_file(**changes):
    Path("recipe.json").write_text(json.dumps(merged(RECIPE, changes)))
    return "recipe.json"


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    """Red and green bars on a dark ground, four to an image."""
    root, rng = tmp_path_factory.mktemp("bars"), np.random.default_rng(0)
    for split, count in (("train", 12), ("val", 4)):
        for folder in ("images", "labelTxt"):
            (root / split / folder).mkdir(parents=True)
        for number in range(count):
            pixels, lines = rng.integers(0, 40, (128, 128, 3), "u1"), []
            for index, (x, y) in enumerate([(32, 32), (96, 32), (32, 96), (96, 96)]):
                corners = box_corners([x, y, rng.uniform(30, 44), 14, rng.uniform(0, 3.14)])
                name, colour = [("green", (0, 200, 0)), ("red", (0, 0, 200))][index % 2]
                cv2.fillConvexPoly(
                    pixels, np.round((corners - 0.5) * 16).astype("i4"), colour, shift=4
                )
                lines.append(" ".join(map(str, corners.ravel())) + f" {name} 0")
            cv2.imwrite(str(root / split / f"images/{number}.png"), pixels)
            (root / split / f"labelTxt/{number}.txt").write_text("\n".join(lines))
    return root


@pytest.fixture(scope="session")
def one_image(bars, tmp_path_factory):
    root = tmp_path_factory.mktemp("one")
    for name in ("images/0.png", "labelTxt/0.txt"):
        shutil.copy(bars / "train" / name, root)
    return root
