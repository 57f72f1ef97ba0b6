"""The checkpoint file: a model's spec and weights, and, during a run, the trainer's state."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from odet_edge.errors import MissingFileError, ModelError
from odet_edge.files import StrPath, replacing
from odet_edge.spec import ModelSpec
from odet_export.models import ARCHITECTURES, DetectorModule, build_model

FORMAT_VERSION = 1
RUN_FILE = "checkpoint.pt"


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    weights: dict[str, Tensor]
    training: dict[str, Any] | None = None

    def model(self) -> DetectorModule:
        """The detector in float32, ready to run."""
        model = build_model(self.spec.architecture, len(self.spec.classes))
        try:
            model.load_state_dict(self.weights)
        except RuntimeError as error:
            fault = str(error).splitlines()[-1].strip()[:300]
            raise ModelError(f"the weights do not fit {self.spec.architecture}: {fault}") from None
        return model.eval()

    def save(self, path: StrPath) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "spec": self.spec.to_json(),
            "weights": self.weights,
            "training": self.training,
        }
        with replacing(path) as draft, draft.open("wb") as file:
            torch.save(content, file)

    @classmethod
    def load(cls, source: StrPath) -> Self:
        """Read a checkpoint file or a run's folder. No pickled code is run."""
        path = Path(source, RUN_FILE) if Path(source).is_dir() else Path(source)
        if not path.is_file():
            raise MissingFileError(f"{path}: no such file")
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
            version = int(content["format_version"])
            if version <= FORMAT_VERSION:
                stored, weights, training = (content[k] for k in ("spec", "weights", "training"))
        except Exception:  # torch raises a dozen types on damaged files
            raise ModelError(f"{path} is truncated, or not an odet-export checkpoint") from None
        if version > FORMAT_VERSION:
            raise ModelError(
                f"{path} has checkpoint format {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade odet-edge"
            )
        spec = ModelSpec.from_json(stored, path)
        if spec.architecture not in ARCHITECTURES:
            raise ModelError(f"{path} holds an unknown architecture, {spec.architecture!r}")
        return cls(spec, weights, training)
