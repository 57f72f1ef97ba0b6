"""oriented-det's JSON configs: reading them, and taking from them what inference needs."""

import json
import os
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from odet_edge.errors import MissingFileError, ModelError
from odet_edge.inference.tiling import round_up
from odet_edge.spec import ModelSpec
from odet_export.models import PUBLISHED_FAMILIES, Settings
from odet_export.schemas import describe_faults

Config = dict[str, Any]

_DEFAULT_OVERLAP = 200  # px, as the published models have it
_DEFAULT_SIDE = 1024  # px, as DOTA is tiled
_RESIZE_MODES = ("fixed", "crop", "keep_ratio", "pad")
_PACKAGE_PREFIX = "@odet:"  # starts a path within oriented-det's own files


def read_config(path: Path, inheritors: tuple[Path, ...] = ()) -> Config:
    """A config merged over those that its `_base_` names."""
    if path.resolve() in inheritors:
        raise ModelError(f"{path} inherits from itself")
    if not path.is_file():
        raise MissingFileError(f"{path} does not exist")
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise ModelError(f"{path} is not a config: it holds no JSON object")
    bases = config.pop("_base_", [])
    inherited: Config = {}
    for name in bases if isinstance(bases, list) else [bases]:
        base = read_config(_find_base(str(name), path), (*inheritors, path.resolve()))
        inherited = merged(inherited, base)
    return merged(inherited, config)


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Config:
    """Sections merge key by key, and one that holds `"_delete_": true` is removed."""
    result = dict(base)
    for key, value in changes.items():
        if not isinstance(value, dict):
            result[key] = value
        elif value.get("_delete_") is True:
            result.pop(key, None)
        else:
            inherited = base[key] if isinstance(base.get(key), dict) else {}
            result[key] = merged(inherited, value)
    return result


def class_names(config: Config) -> tuple[str, ...] | None:
    class_map = section(config, "class_map")
    # Padded with zeros, labels sort by their value whether they are numbers or text.
    mapped_names = sorted(class_map, key=lambda name: str(class_map[name]).zfill(9))
    names = config.get("class_names") or mapped_names
    if not isinstance(names, list):
        raise ModelError("the config's class_names must be a list")
    return tuple(map(str, names)) or None


def family(config: Config) -> str:
    stated = str(config.get("model_type") or "oriented_rcnn")
    for name in PUBLISHED_FAMILIES:
        if name.removeprefix("rotated_") in stated.lower():
            return name
    raise ModelError(f"model_type is {stated!r}, not one of {', '.join(PUBLISHED_FAMILIES)}")


def settings(config: Config) -> Settings:
    try:
        return Settings.model_validate(_deployed(config) | section(config, "preprocessing"))
    except ValidationError as error:
        raise ModelError(f"the config has a bad value: {describe_faults(error)}") from None


def spec(config: Config, classes: Sequence[str], origin: str, licence: str = "") -> ModelSpec:
    """Where the config is silent, the values are oriented-det's defaults."""
    deployed = _deployed(config)
    preprocessing = section(config, "preprocessing")
    mode = preprocessing.get("resize_mode") or "fixed"
    size = preprocessing.get("target_size") or _DEFAULT_SIDE
    if mode not in _RESIZE_MODES:
        raise ModelError(f"the config has an unknown resize_mode, {mode!r}")
    try:
        side = int(max(size) if isinstance(size, list) else size)
        window = round_up(side)
        return ModelSpec(
            tuple(classes),
            family(config),
            window=window,
            overlap=window_overlap(window, deployed.get("overlap_pixels")),
            free_windows=mode == "keep_ratio",
            long_side=side if mode in ("keep_ratio", "pad") else None,
            score_threshold=_score_threshold(config),
            class_thresholds=dict(deployed.get("per_class_score_threshold") or {}),
            nms_iou=deployed.get("final_nms_iou_threshold", 0.5),
            nms_across_classes=bool(deployed.get("nms_class_agnostic")),
            origin=origin,
            licence=licence,
        )
    except (TypeError, ValueError) as error:
        raise ModelError(f"the config has a bad value: {error}") from None


def window_overlap(window: int, stated: int | None = None) -> int:
    """At most a quarter of the window, or small windows would compute a scene many times over."""
    return min(stated or _DEFAULT_OVERLAP, window // 4)


def _score_threshold(config: Config) -> float:
    """A box must pass both their final threshold and the one before their NMS."""
    deployed = _deployed(config)
    in_validation = section(config, "evaluation").get("val_score_threshold", 0.3)
    final = deployed.get("score_threshold", in_validation) or 0
    before_nms = deployed.get("inference_pre_nms_score_threshold", 0.05)
    return max(float(final), before_nms)


def _deployed(config: Config) -> Config:
    """The `model` section under whatever `production` sets."""
    production = section(config, "production")
    overrides = {key: value for key, value in production.items() if value is not None}
    return section(config, "model") | overrides


def section(config: Config, name: str) -> Config:
    values = config.get(name) or {}
    if not isinstance(values, dict):
        raise ModelError(f"the config's {name!r} must be a JSON object")
    return values


def _find_base(name: str, child: Path) -> Path:
    """Beside the child, or else among oriented-det's own configs, if they are on this machine."""
    package = find_spec("oriented_det")  # finding it does not import it
    installed = Path(package.origin).parent if package and package.origin else child.parent
    name = name.replace("\\", "/")
    if name.startswith(_PACKAGE_PREFIX):
        name = name.removeprefix(_PACKAGE_PREFIX)
        roots = [os.environ.get("ORIENTED_DET_ROOT"), installed.parent, installed]
    elif (child.parent / name).is_file():
        return child.parent / name
    else:
        roots = [os.environ.get("ORIENTED_DET_CONFIG_ROOT"), installed / "configs"]
    for root in filter(None, roots):
        path = Path(str(root), name.lstrip("./"))
        if path.is_file():
            return path
    raise MissingFileError(f"{child} inherits from {name}, which is not there")
