"""The checkpoint file: a model's spec and weights, and, during a run, the trainer's state."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from odet_edge.errors import ModelError
from odet_edge.files import StrPath, replacing
from odet_edge.spec import ModelSpec
from odet_export.models import ARCHITECTURES, DetectorModule, build_model
from odet_export.tensor_files import read_tensors

FORMAT_VERSION = 1
RUN_FILE = "checkpoint.pt"
BUNDLED = Path(__file__).parent / "checkpoints"

_FAULTS_NAMED = 3  # the weights of another model would give hundreds


@dataclass(frozen=True)
class Checkpoint:
    spec: ModelSpec
    weights: dict[str, Tensor]
    training: dict[str, Any] | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # a published family's

    def model(self) -> DetectorModule:
        """The detector in float32, ready to run."""
        model = build_model(self.spec.architecture, len(self.spec.classes), self.settings)
        if faults := _weight_faults(self.weights, model):
            named = "; ".join(faults[:_FAULTS_NAMED])
            if len(faults) > _FAULTS_NAMED:
                named += f" (and {len(faults) - _FAULTS_NAMED} more)"
            raise ModelError(
                f"the weights do not fit {self.spec.architecture} with {len(self.spec.classes)} "
                f"classes: {named}"
            )
        model.load_state_dict(self.weights, strict=False)
        return model.eval()

    def halved(self) -> Self:
        """In half precision and without the trainer's state: a sixth of the size, for sharing."""
        # A variance can pass half precision's range; vectors are small, so they stay as they are.
        weights = {key: w.half() if w.ndim > 1 else w for key, w in self.weights.items()}
        return replace(self, weights=weights, training=None)

    def save(self, path: StrPath) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "spec": self.spec.to_json(),
            "settings": self.settings,
            "weights": self.weights,
            "training": self.training,
        }
        with replacing(path) as draft, draft.open("wb") as file:
            torch.save(content, file)

    @classmethod
    def load(cls, source: StrPath) -> Self:
        """Read a checkpoint file, a run's folder or a bundled checkpoint."""
        path = locate(source)
        return cls.parse(read_tensors(path), path)

    @classmethod
    def parse(cls, content: Any, path: Path) -> Self:
        if not is_ours(content):
            raise ModelError(f"{path} is not an odet-export checkpoint")
        if (version := content["format_version"]) != FORMAT_VERSION:
            raise ModelError(
                f"{path} has checkpoint format {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade odet-edge"
            )
        spec = ModelSpec.from_json(content["spec"], path)
        if spec.architecture not in ARCHITECTURES:
            raise ModelError(f"{path} holds an unknown architecture, {spec.architecture!r}")
        return cls(spec, content["weights"], content.get("training"), content.get("settings", {}))


def locate(source: StrPath) -> Path:
    """A file or folder of that name comes before a bundled checkpoint."""
    path = Path(source)
    if path.is_dir():
        return path / RUN_FILE
    bundled_names = {file.stem for file in BUNDLED.glob("*.pt")}
    if not path.exists() and source in bundled_names:
        return BUNDLED / f"{source}.pt"
    return path


def is_ours(content: Any) -> bool:
    return isinstance(content, dict) and {"format_version", "spec", "weights"} <= content.keys()


def _weight_faults(weights: dict[str, Tensor], model: DetectorModule) -> list[str]:
    wanted = _shapes(model.state_dict())
    given = _shapes(weights)
    faults = [f"{key} is missing" for key in wanted if key not in given]
    faults += [f"{key} is not part of it" for key in given if key not in wanted]
    for key, shape in wanted.items():
        if key in given and given[key] != shape:
            faults.append(f"{key} has shape {given[key]}, not {shape}")
    faults += [f"{key} is not finite" for key in given if not weights[key].isfinite().all()]
    return faults


def _shapes(state: dict[str, Tensor]) -> dict[str, list[int]]:
    # Frozen batch norms store no step count, and inference needs none.
    return {k: list(v.shape) for k, v in state.items() if not k.endswith("num_batches_tracked")}
