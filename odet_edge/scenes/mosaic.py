"""A mosaic: several georeferenced files that are searched as one scene."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from odet_edge.errors import OptionError

_SUFFIX = "-mosaic.mosaic"  # results are named after a scene's stem


class MosaicPath(type(Path())):  # type: ignore[misc]  # Path itself takes subclasses from 3.12
    """Results know a scene by its path. A mosaic's is no file, and carries those of its parts."""

    parts_of_mosaic: tuple[Path, ...] = ()

    @classmethod
    def of(cls, scenes: Sequence[Path]) -> Self:
        """It is named after the first scene, beside which it would lie."""
        if not scenes:
            raise OptionError("a mosaic needs at least one scene")
        scenes = [Path(os.path.abspath(scene)) for scene in scenes]
        path = cls(scenes[0].with_name(scenes[0].stem + _SUFFIX))
        path.parts_of_mosaic = tuple(scenes)
        return path

    def __reduce__(self) -> Any:
        if self.parts_of_mosaic:
            return type(self).of, (self.parts_of_mosaic,)
        return Path, (str(self),)


def mosaic_parts(source: object) -> tuple[Path, ...]:
    """The scenes that a mosaic joins, or none if `source` is not one."""
    return source.parts_of_mosaic if isinstance(source, MosaicPath) else ()
