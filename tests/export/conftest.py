from functools import cache

import numpy as np
import pytest
from PIL import Image

from benchmarks.peers import oriented_det as peer
from odet_export.export.exporter import export_onnx
from odet_export.export.images import built_in_window
from odet_export.sources import open_source
from tests.support import DATA

FAMILIES = list(peer.SLUGS)


class Published:
    """Generated weights in oriented-det's format, its model of them, and our exports."""

    def __init__(self, folder, slug, image, **changes):
        self.folder, self.path = folder, folder / "weights.pth"
        self.config = peer.published_config(slug, **changes)
        self.theirs = peer.generate(self.config, self.path, image[:256, :256], firing_share=0.1)
        self.source = open_source(str(self.path))
        Image.fromarray(image[:256, :256]).save(folder / "calibration.png")

    def expected(self, pixels, threshold):
        return peer.before_nms(self.theirs, peer.normalized(pixels, self.config), threshold)

    def exported(self, precision="float32"):
        path = self.folder / f"{precision}.onnx"
        if not path.exists():
            is_int8 = precision == "int8"  # noise for weights has no margin to lose to INT8
            images = [self.folder / "calibration.png"] * is_int8
            export_onnx(self.source, path, precision=precision, images=images, force=is_int8)
        return path


@pytest.fixture(scope="session")
def crowded():
    """A real image where there is one, or else the drawn one."""
    marina = DATA / "rasters/marina.tif"
    return (
        np.asarray(Image.open(marina)) if marina.exists() else np.tile(built_in_window(), (2, 2, 1))
    )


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
