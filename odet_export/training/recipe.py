"""Recipes: everything that decides a training run, but for where its data lies."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from odet_edge.errors import MissingFileError, OptionError
from odet_export.models import EDGE_SIZES
from odet_export.schemas import describe_faults

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Side = Annotated[int, Field(ge=64, le=4096, multiple_of=32)]

_BUILT_IN = Path(str(files("odet_export") / "recipes"))


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Source(_Section):
    """One dataset of the mix."""

    path: str = "."
    weight: Positive = 1
    rename: dict[str, str] = {}
    # Added to the training labels. Flips would turn a constant error in them into noise.
    offset: tuple[FiniteFloat, FiniteFloat] = (0, 0)


class Augmentation(_Section):
    """The share of crops that gets each change, and its range."""

    rotate: Share = 0.7
    scale: tuple[Positive, Positive] = (0.7, 1.4)
    far_scale: tuple[Positive, Positive] = (0.5, 2.5)
    far_scale_share: Share = 0.15
    colour: Share = 0.8
    grey: Share = 0.15
    degrade: Share = 0.15
    background: Share = 0.15
    blank: Share = 0.02


class Recipe(_Section):
    architecture: str = "edge-s"
    init: str | None = None
    classes: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    datasets: Annotated[tuple[Source, ...], Field(min_length=1)] = (Source(),)
    steps: Annotated[int, Field(gt=0)] = 20_000
    crops: Annotated[tuple[Side, ...], Field(min_length=1)] = (256,)
    batch_size: Annotated[int, Field(ge=2, le=4096)] = 16
    learning_rate: Positive = 2e-3
    weight_decay: Share = 0.05
    augmentation: Augmentation = Augmentation()
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    gsd_ranges: dict[Literal["optical", "sar"], tuple[Positive, Positive]] = {}
    licence: str = ""

    @field_validator("architecture")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in EDGE_SIZES:
            raise ValueError(f"choose from {', '.join(EDGE_SIZES)}")
        return name

    @field_validator("classes")
    @classmethod
    def _are_distinct(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and len({name.casefold() for name in names}) < len(names):
            raise ValueError("a class is listed twice")
        return names


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.json"))


def load_recipe(name_or_path: str) -> Recipe:
    """A built-in recipe by name, or a JSON file."""
    built_in = built_in_recipes()
    path = _BUILT_IN / f"{name_or_path}.json" if name_or_path in built_in else Path(name_or_path)
    if not path.is_file():
        raise MissingFileError(f"{path}: no such file or built-in recipe ({', '.join(built_in)})")
    try:
        return Recipe.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise OptionError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except ValidationError as error:
        raise OptionError(f"{path}: {describe_faults(error)}") from None
