"""The small test that every model file carries: an image, and the best boxes it must give."""

import base64
import io
import json
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from odet_edge.errors import ModelError
from odet_edge.inference.agreement import TOLERANCES, best, match
from odet_edge.inference.network import Candidates, Network, pad_to
from odet_edge.spec import WINDOW_MULTIPLE, ModelSpec

METADATA_KEY = "odet_edge.known_answer"
_BOX_COUNT = 12  # enough that one tie which breaks the other way is no failure
_CANDIDATES = 1000  # that go into NMS: a threshold of 0 gives one for every point
_LEAST_SHARE = 0.8
_ABOVE_ANY_SCORE = 2


@dataclass(frozen=True, eq=False)
class KnownAnswer:
    pixels: np.ndarray  # padded with black to the model's window before it is run
    expected: Candidates

    @classmethod
    def record(cls, network: Network, spec: ModelSpec, pixels: np.ndarray) -> Self:
        """The best boxes however low they score, so the answer is never empty."""
        pixels = pixels[: spec.window, : spec.window]
        found = best(network(pad_to(pixels, spec.window, spec.window), 0), _CANDIDATES)
        expected = best(found.after_nms(spec), _BOX_COUNT)
        if not len(expected.scores):
            raise ModelError("the model gives no valid box at any score: its weights are broken")
        return cls(pixels, expected)

    def failure(self, network: Network, spec: ModelSpec) -> str | None:
        """What is wrong with `network`'s answer, or None."""
        floor = float(self.expected.scores.min()) / 3
        window = pad_to(self.pixels, spec.window, spec.window)
        found = network(window, floor)
        tolerance = TOLERANCES["int8" if spec.precision == "int8" else "float16"]
        matched = match(self.expected, best(found, 3 * _CANDIDATES), tolerance).found
        if matched.mean() < _LEAST_SHARE:
            return f"it finds {matched.sum()} of the {len(matched)} known boxes"
        if not found.scores.max() <= self.expected.scores.max() + tolerance.logit / 4:
            return "it finds boxes that are not there"
        # Most windows of a real scene are empty, and runtimes mishandle tensors with no rows.
        smallest = window[:WINDOW_MULTIPLE, :WINDOW_MULTIPLE] if spec.free_windows else window
        if len(network(smallest, _ABOVE_ANY_SCORE).scores):
            return "it finds boxes in an empty window"
        return None

    def to_json(self) -> str:
        png = io.BytesIO()
        Image.fromarray(self.pixels).save(png, "PNG")
        columns = {name: column.tolist() for name, column in self.expected._asdict().items()}
        return json.dumps({"png": base64.b64encode(png.getvalue()).decode(), **columns})

    @classmethod
    def from_json(cls, text: str, source: object) -> Self:
        try:
            fields = json.loads(text)
            image = Image.open(io.BytesIO(base64.b64decode(fields["png"])), formats=["PNG"])
            expected = Candidates(*(np.array(fields[name]) for name in Candidates._fields))
            return cls(np.asarray(image.convert("RGB")), expected)
        except (ValueError, TypeError, KeyError, OSError):
            raise ModelError(f"{source} has no readable known-answer test") from None
