"""The options of one detection, checked once for every interface."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import inf
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any

from odet_edge.errors import OptionError
from odet_edge.spec import LARGEST_WINDOW

STRETCHES = ("auto", "optical", "sar")
UNITS = ("amplitude", "power", "db")
SMALLEST_WINDOW = 64
SMALLEST_SCALE = 1 / 1024
LARGEST_SCALE = 16


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the model or the scene. `docs/detect.md` describes each."""

    score: float | None = None
    classes: Sequence[str] | None = None
    tile: int | None = None
    overlap: int | None = None
    gsd: float | None = None
    scale: float | None = None
    aoi: Any = None
    bands: Sequence[int] | None = None
    range: Sequence[float] | None = None
    stretch: str = "auto"
    pixel_size: float | None = None
    units: str | None = None
    height: float | None = None
    exclude: Any = None
    length: Any = None  # the shortest and the longest, of which either may be None
    exhaustive: bool = False

    def __post_init__(self) -> None:
        self._parse_list("classes", str, "class names")
        self._parse_list("bands", int, "band numbers")
        self._parse_list("range", float, "numbers")
        self._parse_length()
        self._check_number("score", float, 0, 1)
        self._check_number("tile", int, SMALLEST_WINDOW, LARGEST_WINDOW)
        self._check_number("overlap", int, 0, LARGEST_WINDOW)
        self._check_number("scale", float, SMALLEST_SCALE, LARGEST_SCALE)
        self._check_number("gsd", float, 0.001, 100_000)
        self._check_number("pixel_size", float, 0.001, 100_000)
        self._check_number("height", float, -1000, 10_000)
        if not isinstance(self.exhaustive, bool):
            raise OptionError(f"exhaustive must be true or false, not {self.exhaustive!r}")
        if self.gsd is not None and self.scale is not None:
            raise OptionError("give gsd or scale, not both")
        if self.classes == ():
            raise OptionError("classes must name at least one class")
        if self.bands is not None and (len(self.bands) not in (1, 3) or min(self.bands) < 1):
            raise OptionError("bands must be one band or three, counted from 1, such as 3,2,1")
        if self.range is not None and not (
            len(self.range) == 2 and -inf < self.range[0] < self.range[1] < inf
        ):
            raise OptionError("range must be a low and a higher value, such as 0,4095")
        if self.stretch not in STRETCHES:
            raise OptionError(f"stretch must be one of {', '.join(STRETCHES)}")
        if self.units is not None and self.units not in UNITS:
            raise OptionError(f"units must be one of {', '.join(UNITS)}")
        if self.units is not None and self.stretch == "optical":
            raise OptionError("units are those of radar, so stretch cannot be optical")
        if self.units is not None and self.range is not None:
            raise OptionError("give units or range, not both: range maps stored values as they are")

    def given(self) -> dict[str, Any]:
        """The options that were set, as JSON values."""
        values = {
            field.name: value
            for field in fields(self)
            if (value := getattr(self, field.name)) is not None
            and value is not False
            and not (isinstance(value, str) and value == "auto")
        }
        for name in ("aoi", "exclude"):
            if (layer := getattr(self, name)) is not None:
                values[name] = fspath(layer) if isinstance(layer, str | PathLike) else "geometry"
        return values

    def _parse_length(self) -> None:
        if self.length is not None:
            shortest, longest = parse_length(self.length)
            object.__setattr__(self, "length", (shortest, longest if longest < inf else None))

    def _parse_list(self, name: str, convert: type, what: str) -> None:
        value = getattr(self, name)
        if value is None:
            return
        try:
            items = value.split(",") if isinstance(value, str) else value
            parsed = tuple(convert(text) for item in items if (text := str(item).strip()))
        except (TypeError, ValueError):
            raise OptionError(f"{name} must be a list of {what}, not {value!r}") from None
        object.__setattr__(self, name, parsed)

    def _check_number(self, name: str, kind: type, low: float, high: float) -> None:
        value = getattr(self, name)
        if value is None:
            return
        if (
            not isinstance(value, Integral if kind is int else Real)
            or not low <= float(value) <= high
        ):
            what = "a whole number" if kind is int else "a number"
            raise OptionError(f"{name} must be {what} from {low:g} to {high:g}, not {value!r}")
        object.__setattr__(self, name, kind(value))


def parse_length(length: Sequence[float | None] | str) -> tuple[float, float]:
    """The shortest and the longest length to keep. Either may be left out, as in `"20,"`."""
    try:
        shortest, longest = length.split(",") if isinstance(length, str) else length
        limits = float(shortest or 0), inf if longest in (None, "") else float(longest or 0)
    except (TypeError, ValueError):
        limits = inf, 0
    if not 0 <= limits[0] <= limits[1]:
        raise OptionError(f"length must be MIN,MAX in metres, such as 20,400, not {length!r}")
    return limits
