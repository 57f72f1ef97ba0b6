"""Turning an oriented-det checkpoint and its config into one of ours."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from odet_edge.errors import ModelError
from odet_export.checkpoint import Checkpoint
from odet_export.models import ARCHITECTURES
from odet_export.published import config as configs
from odet_export.published import zoo
from odet_export.published.config import Config
from odet_export.tensor_files import read_tensors

log = logging.getLogger(__name__)

# The region head stores each layer under two names.
_ALIASES = {
    "shared_fcs.0": "fc6",
    "shared_fcs.2": "fc7",
    "cls_head": "fc_cls",
    "bbox_head": "fc_reg",
}


def from_zoo(entry: zoo.Entry, path: Path | None = None) -> Checkpoint:
    path = path or entry.download()
    origin = f"oriented-det's {entry.slug}, by DL4EO"
    licence = f"Trained on {zoo.TERMS[entry.dataset]}."
    return _convert(read_tensors(path), entry.config(), origin, licence)


def from_file(content: Any, path: Path, config_path: Path | None) -> Checkpoint:
    """With no config named, take the one beside the weights or in their run, or the zoo's."""
    if config_path is None:
        for entry in zoo.ZOO.values():
            if entry.file == path.name:
                return from_zoo(entry, path)
        config_path = _config_near(path)
        log.info("using %s", config_path)
    return _convert(content, configs.read_config(config_path), f"oriented-det weights, {path.name}")


def _config_near(weights: Path) -> Path:
    folders = weights.absolute().parents[:2]  # a run may keep its weights in a folder of their own
    for path in [weights.with_suffix(".json"), *(folder / "config.json" for folder in folders)]:
        if path.is_file():
            return path
    raise ModelError(f"{weights} does not say which model it is for: give --config")


def _convert(content: Any, config: Config, origin: str, licence: str = "") -> Checkpoint:
    weights = _weights(content)
    count = _class_count(weights, configs.family(config))
    classes = configs.class_names(config)
    if classes is None:
        classes = _guess_classes(config, count)
        log.warning("the config has no class_names, so they are: %s", ", ".join(classes))
    if len(classes) != count:
        raise ModelError(f"the config's class_names has {len(classes)} names, for {count} classes")
    spec = configs.spec(config, classes, origin, licence)
    return Checkpoint(spec, weights, settings=configs.settings(config).model_dump())


def _weights(content: Any) -> dict[str, Tensor]:
    """The state to deploy: the moving average, where the file keeps one beside the raw weights."""
    if not isinstance(content, Mapping):
        raise ModelError("the checkpoint holds no state dict")
    state = content.get("model_state_dict", content)
    ema_state = content.get("ema_state_dict") or {}
    average = ema_state.get("shadow") or {}
    if average:
        log.info("using the checkpoint's EMA weights")
    weights = {}
    for key, value in [*state.items(), *average.items()]:
        if not isinstance(value, Tensor):
            raise ModelError(f"the checkpoint holds no state dict: {key!r} is not a tensor")
        name = key.removeprefix("module.")  # from DistributedDataParallel
        for alias, layer in _ALIASES.items():
            name = name.replace(f"roi_head.{alias}.", f"roi_head.{layer}.")
        weights[name] = value
    return weights


def _class_count(weights: Mapping[str, Tensor], family: str) -> int:
    def outputs(layer: str) -> int:
        if f"{layer}.weight" not in weights:
            raise ModelError(f"the weights do not fit {family}: {layer}.weight is missing")
        return len(weights[f"{layer}.weight"])

    count_classes = ARCHITECTURES[family].count_published_classes
    assert count_classes is not None
    return count_classes(outputs)


def _guess_classes(config: Config, count: int) -> tuple[str, ...]:
    """Recipes name no classes, but those for the public datasets name their data."""
    dataset = configs.section(config, "dataset")
    folder = Path(str(dataset.get("data_root"))).name.lower()
    if count == len(zoo.DOTA_CLASSES) and folder.startswith("dota"):
        return tuple(zoo.DOTA_CLASSES)
    if count == 1 and str(dataset.get("format")).startswith(("hrsc", "ssdd", "hrsid")):
        return ("ship",)
    return tuple(f"class-{number}" for number in range(1, count + 1))
