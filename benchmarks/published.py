"""A published checkpoint of each family, exported and compared with oriented-det before NMS.

`python -m benchmarks.published [FAMILY...]` downloads the weights from the Hugging Face Hub.
oriented-det's loader runs a file's pickled code, so it is given only files with a pinned SHA-256.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.peers import oriented_det as peer
from odet_edge import Detector
from odet_edge.geometry.iou import has_area
from odet_edge.inference.agreement import TOLERANCES, best, match
from odet_export.export.check import REQUIRED
from odet_export.export.images import built_in_window
from odet_export.published.zoo import ZOO

SIDE = 1024
LOWEST_SCORE = 0.005  # the image is a drawing, of which a model may be unsure
COMPARED_BOXES = 100


def share_in_common(slug, folder):
    """The share of each side's best boxes that the other side has too."""
    weights, exported = ZOO[slug].download(), folder / f"{slug}.onnx"
    command = [sys.executable, "-m", "odet_export", "onnx", f"hf://{slug}", "-o", exported]
    subprocess.run(command, check=True)

    config = peer.published_config(slug)
    peer.write_config(config, exported)
    model = peer.load(weights, exported.with_suffix(".json"))
    # Fresh grain on each copy of the drawing, or their scores would tie.
    copies = np.tile(built_in_window(), (4, 3, 1))[:SIDE, :SIDE]
    grain = np.random.default_rng(0).normal(0, 3, copies.shape)
    pixels = (copies + grain).clip(0, 255).astype(np.uint8)
    theirs = peer.before_nms(model, peer.normalized(pixels, config), LOWEST_SCORE)
    ours = Detector(exported, "cpu").network(pixels, LOWEST_SCORE)

    found = []
    for one, other in ((theirs, ours), (ours, theirs)):
        is_clear = has_area(one.boxes) & (one.scores >= 2 * LOWEST_SCORE)
        wanted = best(one.take(is_clear), COMPARED_BOXES)
        found.extend(match(wanted, other, TOLERANCES["float32"]).found)
    share = np.mean(found) if found else 0
    print(f"{slug}: {share:.1%} of {len(found)} boxes agree with oriented-det", flush=True)
    return share


def main(*families):
    with TemporaryDirectory() as folder:
        slugs = [peer.SLUGS[family] for family in families or peer.SLUGS]
        shares = [share_in_common(slug, Path(folder)) for slug in slugs]
    sys.exit(bool(min(shares) < REQUIRED["float32"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
