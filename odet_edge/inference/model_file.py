"""Finding and reading a model file."""

import hashlib
import os
import shlex
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from odet_edge import spec
from odet_edge.errors import MissingFileError, ModelError, one_line
from odet_edge.files import StrPath
from odet_edge.inference import known_answer
from odet_edge.inference.known_answer import KnownAnswer
from odet_edge.inference.providers import PROVIDERS
from odet_edge.inference.sessions import cpu_session

DEFAULT_MODEL = "starter"
INPUTS = ("pixels", "score_threshold")
OUTPUTS = ("boxes", "scores", "labels")

BUNDLED = Path(__file__).parent.parent / "models"
ENDINGS = {"int8": "-int8", "float32": "-float", "float16": "-float"}  # of a bundled file's name
_LARGEST_FILE = 2 << 30  # protobuf's limit


def bundled_models() -> list[str]:
    """Each model's plain name, which leaves its precision to the provider, and its files' names."""
    stems = {path.stem for path in BUNDLED.glob("*.onnx")}
    return sorted(stems | {stem.rpartition("-")[0] for stem in stems})


def locate(model: StrPath | None, provider: str) -> Path:
    """The file for a path or a bundled model's name."""
    default = "frozen" if hasattr(sys, "frozen") else DEFAULT_MODEL  # a frozen helper has its own
    name = default if model is None else model
    if isinstance(name, str) and name in bundled_models():
        preferred = ENDINGS[PROVIDERS[provider].precisions[0]]
        paths = (BUNDLED / f"{name}{ending}.onnx" for ending in ("", preferred, *ENDINGS.values()))
        return next(path for path in paths if path.exists())
    if os.path.isdir(name):
        raise ModelError(f"{name} is a folder: `odet-export onnx` turns a run into a model file")
    if not os.path.isfile(name):
        bundled = ", ".join(bundled_models())
        raise MissingFileError(f"{name} does not exist, and is not a bundled model ({bundled})")
    return Path(name)


def ultralytics_refusal(path: Path) -> ModelError:
    """For an Ultralytics `.pt` file, which only its own pickled code can load."""
    return ModelError(
        f"{path} is an Ultralytics checkpoint, whose pickled code is never run here. "
        f"Run `yolo export model={_quoted(path)} format=onnx`, "
        f"and then `odet-export onnx {_quoted(path.with_suffix('.onnx'))}`"
    )


def _quoted(path: Path) -> str:
    """As it is typed in this system's shell."""
    return f'"{path}"' if sys.platform == "win32" else shlex.quote(str(path))


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    graph: bytes = field(repr=False)
    spec: spec.ModelSpec
    metadata: dict[str, str] = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        if path.stat().st_size > _LARGEST_FILE:
            raise ModelError(f"{path} is over 2 GB, so it is not an ONNX model")
        try:
            graph = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None
        return cls.parse(graph, path)

    @classmethod
    def parse(cls, graph: bytes, path: Path) -> Self:
        if graph.startswith((b"PK\x03\x04", b"\x80\x02")):
            if b"ultralytics.nn." in graph:  # the module of the classes that it pickles
                raise ultralytics_refusal(path)
            raise ModelError(f"{path} is a checkpoint: `odet-export onnx` turns it into a model")
        try:
            session = cpu_session(graph, threads=1, optimise=False)
        except Exception as error:  # ONNX Runtime's errors share no other base
            if "protobuf" in str(error).lower() or not graph:
                raise ModelError(f"{path} is truncated, or not an ONNX model") from None
            raise ModelError(f"{path} cannot be loaded: {one_line(error)}") from None
        metadata = session.get_modelmeta().custom_metadata_map
        if spec.METADATA_KEY not in metadata:
            raise ModelError(
                f"{path} is not an odet-edge model. If it is an Ultralytics YOLO-OBB export, "
                f"convert it: odet-export onnx {_quoted(path)}"
            )
        return cls(
            path, graph, spec.ModelSpec.from_json(metadata[spec.METADATA_KEY], path), metadata
        )

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What a result records of the model that made it."""
        return {
            "name": self.path.name,
            "sha256": hashlib.sha256(self.graph).hexdigest(),
            "architecture": self.spec.architecture,
            "precision": self.spec.precision,
            "licence": self.spec.licence,
        }

    def known_answer(self) -> KnownAnswer:
        return KnownAnswer.from_json(self.metadata.get(known_answer.METADATA_KEY, ""), self.path)
