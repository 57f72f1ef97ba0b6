"""The checkpoints that oriented-det publishes, pinned by file name and SHA-256.

Their slugs get pointed at new weights and their configs get edited, so both are recorded here.
"""

import hashlib
import json
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from odet_edge.errors import MissingFileError, ModelError, one_line
from odet_export.models import ARCHITECTURES

REPOSITORY = "dl4eo/oriented-det-pretrained"
PREFIX = "hf://"

DOTA_CLASSES = (
    "baseball-diamond basketball-court bridge ground-track-field harbor helicopter large-vehicle "
    "plane roundabout ship small-vehicle soccer-ball-field storage-tank swimming-pool tennis-court"
).split()  # alphabetical, which is not the order of DOTA's own list
TERMS = {"dota": "DOTA: academic use only", "hrsc2016": "HRSC2016: terms not stated"}

_WITHDRAWN = {"rotated_faster_rcnn_dota_le90_3x_ce": "rotated_faster_rcnn_dota_le90_3x"}
# The normalisation that most of their models have, in place of ImageNet's.
_DOTA_COLOURS = {
    "normalize_mean": [0.307941, 0.311986, 0.297761],
    "normalize_std": [0.192315, 0.187769, 0.181551],
}


@dataclass(frozen=True)
class Entry:
    slug: str
    file: str
    sha256: str
    family: str
    dataset: str
    score_threshold: float
    task1: float | None = None  # mAP50 on DOTA's test server, as published
    imagenet_colours: bool = False

    @property
    def classes(self) -> list[str]:
        return DOTA_CLASSES if self.dataset == "dota" else ["ship"]

    def config(self) -> dict[str, Any]:
        """The part of the published config that bears on inference."""
        if self.dataset == "dota":
            preprocessing: dict[str, Any] = {"resize_mode": "fixed", "target_size": 1024}
            proposal_count = 6000
        else:
            preprocessing = {"resize_mode": "keep_ratio", "target_size": 800}
            proposal_count = 2000
        if not self.imagenet_colours:
            preprocessing |= _DOTA_COLOURS
        return {
            "model_type": self.family,
            "class_names": self.classes,
            "model": ARCHITECTURES[self.family].default_settings,
            "preprocessing": preprocessing,
            "production": {
                "score_threshold": self.score_threshold,
                "final_nms_iou_threshold": 0.1,
                "rpn_pre_nms_top_n": proposal_count,
                "rpn_post_nms_top_n": proposal_count,
            },
        }

    def download(self) -> Path:
        """The verified weights, from the Hub's cache if they are there: that needs no network."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(REPOSITORY, self.file)
        is_cached = isinstance(cached, str)
        if is_cached and self._matches(Path(str(cached))):
            return Path(str(cached))
        try:
            path = Path(hf_hub_download(REPOSITORY, self.file, force_download=is_cached))
        except Exception as error:  # the Hub client's errors, and its HTTP library's
            cause = one_line(error)[:200]  # the Hub's messages run to pages
            raise MissingFileError(
                f"cannot download {self.file} from {REPOSITORY}: {cause}"
            ) from None
        if not self._matches(path):
            raise ModelError(f"{self.file} does not have its pinned SHA-256, {self.sha256}")
        return path

    def _matches(self, path: Path) -> bool:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256


ZOO = {
    slug: Entry(slug, **fields)
    for slug, fields in json.loads(Path(__file__).with_suffix(".json").read_bytes()).items()
}


def find(slug: str) -> Entry:
    if slug in _WITHDRAWN:
        raise MissingFileError(f"{slug} is no longer published: use {PREFIX}{_WITHDRAWN[slug]}")
    if slug not in ZOO:
        guess = "".join(f" Did you mean {near}?" for near in get_close_matches(slug, ZOO, 1))
        raise MissingFileError(f"{slug} is not in the zoo, which `odet-export zoo` lists.{guess}")
    return ZOO[slug]
