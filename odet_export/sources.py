"""Telling what `odet-export onnx` was given."""

import logging
from pathlib import Path

from odet_edge.errors import OptionError
from odet_export.checkpoint import Checkpoint, is_ours, locate
from odet_export.export.exporter import Source
from odet_export.published import oriented_det, ultralytics, zoo
from odet_export.tensor_files import read_tensors

log = logging.getLogger(__name__)


def open_source(name: str, config: str | None = None) -> Source:
    """A run, our checkpoint or oriented-det's, `hf://SLUG`, or an Ultralytics ONNX file."""
    if name.lower().endswith(".onnx"):
        _refuse_config(name, config)
        return ultralytics.rewrap(Path(name))
    return Source.from_checkpoint(load_checkpoint(name, config))


def load_checkpoint(name: str, config: str | None = None) -> Checkpoint:
    if name.startswith(zoo.PREFIX):
        _refuse_config(name, config)
        return oriented_det.from_zoo(zoo.find(name.removeprefix(zoo.PREFIX)))
    path = locate(name)
    content = read_tensors(path)
    if not is_ours(content):
        config_path = None if config is None else Path(config)
        return oriented_det.from_file(content, path, config_path)
    _refuse_config(name, config)
    checkpoint = Checkpoint.parse(content, path)
    if checkpoint.training and (progress := checkpoint.training["progress"]) < 1:
        log.warning(
            "%s is only %.0f%% trained: `odet-export train` resumes it", name, 100 * progress
        )
    return checkpoint


def _refuse_config(name: str, config: str | None) -> None:
    if config is not None:
        raise OptionError(f"{name} describes itself: --config is for oriented-det's .pth files")
