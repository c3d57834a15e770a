"""How the templates of this package, which C and OpenCL share, spell loads, stores and offsets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kernelwright.gen.dialect import Dialect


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


@dataclass(frozen=True)
class Vectors:
    """Expressions of the type `vfloat`, of which the first `count` lanes matter. None touches memory beyond those."""

    dialect: Dialect
    lanes: int

    def _dtype(self, buffer: str) -> str:
        return self.dialect.buffers[buffer].dtype

    def element(self, buffer: str, at: str) -> str:
        """One element, as a float."""
        if self._dtype(buffer) == "f32":
            return f"{buffer}[{at}]"
        return f"vload_half({at}, {buffer})" if self.dialect.opencl else f"load_f16({buffer} + ({at}), 1)[0]"

    def splat(self, scalar: str) -> str:
        return f"(vfloat)({scalar})" if self.dialect.opencl else f"splat({scalar})"

    def load(self, buffer: str, at: str, count: int, stride: int = 1) -> str:
        """Elements that lie `stride` apart."""
        if count == 1 or stride == 0:
            return self.splat(self.element(buffer, at))
        if stride == 1 and not self.dialect.opencl:
            return f"load_{self._dtype(buffer)}({buffer} + ({at}), {count})"
        if stride == 1 and count == self.lanes:
            return f"vload{'_half' * (self._dtype(buffer) == 'f16')}{count}(0, {buffer} + ({at}))"
        lanes = [self.element(buffer, f"{at} + {lane * stride}" if lane else at) for lane in range(count)]
        listed = ", ".join(lanes + ["0.0f"] * (self.lanes - count))
        return f"(vfloat)({listed})" if self.dialect.opencl else f"(vfloat){{{listed}}}"

    def store(self, buffer: str, at: str, value: str, count: int) -> str:
        """Statements that store the variable `value`."""
        half = self._dtype(buffer) == "f16"
        if not self.dialect.opencl:
            return f"store_{self._dtype(buffer)}({buffer} + ({at}), {value}, {count});"
        if count == self.lanes > 1:
            return f"vstore{f'_half{count}_rte' if half else count}({value}, 0, {buffer} + ({at}));"
        statements = []
        for lane in range(count):
            scalar, place = f"{value}.s{lane:x}" if self.lanes > 1 else value, f"{at} + {lane}" if lane else at
            statements.append(
                f"vstore_half_rte({scalar}, {place}, {buffer});" if half else f"{buffer}[{place}] = {scalar};"
            )
        return "\n".join(statements)
