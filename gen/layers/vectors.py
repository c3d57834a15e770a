"""How the templates of this package, which C and OpenCL share, spell loads, stores and offsets."""

import math
from collections.abc import Sequence


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def merge_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """The same walk over several arrays in the fewest axes, which makes the rows as long as they can be."""
    axes: list[tuple[int, tuple[int, ...]]] = []
    for size, steps in zip(shape, zip(*strides, strict=True), strict=True):
        if axes and axes[-1][1] == tuple(step * size for step in steps):
            axes[-1] = axes[-1][0] * size, steps
        elif size > 1:
            axes.append((size, steps))
    axes = axes or [(1, (1,) * len(strides))]
    return [size for size, _ in axes], [[steps[array] for _, steps in axes] for array in range(len(strides))]


def coordinates(sizes: Sequence[int]) -> list[str]:
    """Expressions for the place of `row` on each of the axes that it counts through."""
    places = []
    for axis, (size, below) in enumerate(zip(sizes, contiguous_strides(sizes), strict=True)):
        quotient = "row" if below == 1 else f"row / {below}"
        places.append("0" if size == 1 else f"(int)({quotient}{f' % {size}' if axis else ''})")
    return places


def offset(places: Sequence[str], strides: Sequence[int], start: int = 0) -> str:
    """The expression start + Σ place·stride."""
    terms = [p if s == 1 else f"{p} * {s}" for p, s in zip(places, strides, strict=True) if s and p != "0"]
    return " + ".join([str(start)] * bool(start) + terms) or "0"
