"""Recipes: everything that decides a training run, but for where its data lies."""

import json
from importlib.resources import files
from math import inf
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from odet_edge.errors import MissingFileError, OptionError
from odet_edge.spec import WINDOW_MULTIPLE
from odet_export.models import ARCHITECTURES, Objective, Settings
from odet_export.published.config import merged
from odet_export.schemas import describe_faults

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Side = Annotated[int, Field(ge=64, le=4096, multiple_of=WINDOW_MULTIPLE)]

_BUILT_IN = Path(str(files("odet_export") / "recipes"))
_OPTIMIZER_DEFAULTS = {
    "muon": {"learning_rate": 2e-3, "weight_decay": 0.05},
    "adamw": {"learning_rate": 2e-4, "weight_decay": 0.05},
    "sgd": {"learning_rate": 5e-3, "weight_decay": 1e-4},
}


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Augmentation(_Section):
    """The share of crops that gets each change, and its range."""

    rotate: Share = 0.7
    scale: tuple[Positive, Positive] = (0.7, 1.4)
    far_scale: tuple[Positive, Positive] = (0.5, 2.5)
    far_scale_share: Share = 0.15
    colour: Share = 0.8
    haze: Share = 0.12  # of those that change colour
    hue: Share = 0
    paint: Share = 0
    shadow: Share = 0
    sharpen: Share = 0
    grey: Share = 0.15
    degrade: Share = 0.15
    speckle: Share = 0
    sidelobes: Share = 0
    background: Share = 0.15
    blank: Share = 0.02


class Source(_Section):
    """One dataset of the mix."""

    path: str = "."
    weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 1  # at 0 it is only scored
    rename: dict[str, str] = {}
    # Added to the training labels. Flips would turn a constant error in them into noise.
    offset: tuple[FiniteFloat, FiniteFloat] = (0, 0)
    # Taken off again after the flips, so that the model draws its boxes where these labels do.
    keep_offset: bool = False
    scale: Annotated[float, Field(ge=1 / 64, le=16)] = 1
    focus: tuple[str, ...] | None = None  # the classes that crops are drawn around
    focus_from: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0  # px: their least length
    labelled: tuple[str, ...] | None = None
    labelled_from: dict[str, Positive] = {}
    difficult: Literal["object", "ignore"] = "object"
    augmentation: dict[str, Any] = {}

    @field_validator("augmentation")
    @classmethod
    def _is_augmentation(cls, changes: dict[str, Any]) -> dict[str, Any]:
        return Augmentation.model_validate(changes).model_dump(include=set(changes))

    def unlabelled_below(self, name: str) -> float:
        """The length in pixels under which objects of this class may have no label."""
        if name in self.labelled_from:
            return self.labelled_from[name]
        is_labelled = self.labelled is None or name in self.labelled
        return 0 if is_labelled else inf


class Recipe(_Section):
    architecture: str = "edge-s"
    model: dict[str, Any] = {}
    init: str | None = None
    imagenet: bool = False
    frozen_norms: bool = False
    classes: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    datasets: Annotated[tuple[Source, ...], Field(min_length=1)] = (Source(),)
    steps: Annotated[int, Field(gt=0)] = 20_000
    epochs: Annotated[int, Field(gt=0)] | None = None
    milestones: tuple[Positive, ...] = ()
    crops: Annotated[tuple[Side, ...], Field(min_length=1)] = (256,)
    batch_size: Annotated[int, Field(ge=2, le=4096)] = 16
    optimizer: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: Positive = 2e-3
    weight_decay: Share = 0.05
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    loss: Objective = Objective()
    augmentation: Augmentation = Augmentation()
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    gsd_ranges: dict[Literal["optical", "sar"], tuple[Positive, Positive]] = {}
    class_lengths: dict[str, tuple[Positive, Positive]] = {}
    class_parts: dict[str, list[str]] = {}
    nms_across_classes: bool = False
    coarse_pass: bool | None = None  # by default, as the family has it
    licence: str = ""

    @field_validator("architecture")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in ARCHITECTURES:
            raise ValueError(f"choose from {', '.join(ARCHITECTURES)}")
        return name

    @field_validator("model")
    @classmethod
    def _are_settings(cls, changes: dict[str, Any]) -> dict[str, Any]:
        Settings.model_validate(changes, extra="forbid")
        return changes

    @field_validator("classes")
    @classmethod
    def _are_distinct(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and len({name.casefold() for name in names}) < len(names):
            raise ValueError("a class is listed twice")
        return names

    @model_validator(mode="after")
    def _milestones_are_epochs(self) -> Self:
        if any(epoch >= (self.epochs or 0) for epoch in self.milestones):
            raise ValueError("milestones are counted in epochs, and must be under `epochs`")
        return self

    @model_validator(mode="after")
    def _has_data_and_sound_ranges(self) -> Self:
        if not any(source.weight for source in self.datasets):
            raise ValueError("some dataset needs a weight above 0")
        ranges = [*self.gsd_ranges.values(), *self.class_lengths.values()]
        if any(low > high for low, high in ranges):
            raise ValueError("in gsd_ranges and class_lengths, the lower value comes first")
        return self

    def augmentation_of(self, source: Source) -> Augmentation:
        return self.augmentation.model_copy(update=source.augmentation)

    def with_model_defaults(self, architecture: str) -> Self:
        """With the defaults that depend on the model, which `init` may be the one to name."""
        stated = {key: getattr(self, key) for key in self.model_fields_set}
        if "optimizer" in stated:
            optimizer = self.optimizer
        elif self.init or self.imagenet:
            optimizer = ARCHITECTURES[architecture].fine_tuning_optimizer
        else:
            optimizer = "muon"
        defaults = {"architecture": architecture, "optimizer": optimizer}
        return self.model_copy(update=defaults | _OPTIMIZER_DEFAULTS[optimizer] | stated)


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.json"))


def load_recipe(name_or_path: str) -> Recipe:
    """A built-in recipe by name, or a JSON file."""
    built_in = built_in_recipes()
    path = _BUILT_IN / f"{name_or_path}.json" if name_or_path in built_in else Path(name_or_path)
    if not path.is_file():
        raise MissingFileError(f"{path}: no such file or built-in recipe ({', '.join(built_in)})")
    try:
        return Recipe.model_validate(_read_keys(path))
    except ValidationError as error:
        raise OptionError(f"{path}: {describe_faults(error)}") from None


def _read_keys(path: Path) -> Any:
    """A recipe's keys, over those of the built-in one that it `extends`."""
    try:
        keys = json.loads(path.read_bytes())
    except ValueError as error:
        raise OptionError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(keys, dict) or "extends" not in keys:
        return keys
    base = keys.pop("extends")
    if base not in built_in_recipes():
        raise OptionError(f"{path} extends {base!r}, which is not a built-in recipe")
    return merged(_read_keys(_BUILT_IN / f"{base}.json"), keys)
