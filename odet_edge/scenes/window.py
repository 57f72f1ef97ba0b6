"""A rectangle of whole pixels."""

from typing import NamedTuple


class Window(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def slices(self) -> tuple[slice, slice]:
        """Rows, then columns."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def split(self, side: int) -> list["Window"]:
        """Squares that cover this window row by row, cut short at its right and bottom."""
        return [
            Window(left, top, left + side, top + side).within(self.right, self.bottom)
            for top in range(self.top, self.bottom, side)
            for left in range(self.left, self.right, side)
        ]

    def grown(self, margin: int, grid: int = 1) -> "Window":
        """Larger by at least `margin` on every side, with its edges on multiples of `grid`."""
        left, top = ((side - margin) // grid * grid for side in (self.left, self.top))
        right, bottom = (-(-(side + margin) // grid) * grid for side in (self.right, self.bottom))
        return Window(left, top, right, bottom)

    def intersection(self, other: "Window") -> "Window":
        return Window(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def relative_to(self, outer: "Window") -> "Window":
        x = outer.left
        y = outer.top
        return Window(self.left - x, self.top - y, self.right - x, self.bottom - y)

    def within(self, width: int, height: int) -> "Window":
        return self.intersection(Window(0, 0, width, height))
