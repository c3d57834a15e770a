"""Sampling a tensor at coordinates that are themselves data."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.arrays import ArrayProblem, extents
from kernelwright.ops.dtypes import FLOATS, Array, Rng, float_tolerance, random_array
from kernelwright.ops.problem import Tensor
from kernelwright.ops.resample import RADII, filter_weights

PADDINGS = ("zeros", "border", "reflection")
CUBIC_A = -0.75
# Positions are clamped to this distance from the origin, at which float32 still holds every whole and half number.
# No axis is as long, so what lay outside the input stays outside.
FAR = 2**22
MAX_SIDE = FAR - 4


@dataclass(frozen=True, kw_only=True)
class GridSample(ArrayProblem):
    """Each output pixel is the input, interpolated at that pixel's coordinates in `grid`.

    `input` is (N, C, ...) in either layout, with one to three spatial axes, and `size` is those axes of the output.
    A pixel has a coordinate for each axis, x first. They run from -1 to 1 between the input's edges, or with
    `align_corners` between the centres of its outer pixels. NaN counts as minus infinity.

    The grid is (N, *size, coordinates), or with `planar_grid` (N, coordinates, *size).
    """

    op: ClassVar[str] = "grid_sample"

    size: Any
    layout: str = "NCHW"
    mode: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False
    planar_grid: bool = False
    grid_dtype: str = "f32"

    def _validate(self) -> None:
        super()._validate()
        if not 1 <= len(self.sides) <= 3:
            raise InputError(f"its input has the shape {self.input}, but only one to three spatial axes are supported")
        for side in self.sides:
            fields.extent("each side of the sampled input", side, most=MAX_SIDE)
        fields.integer("the number of channels", self.input[1])
        self._set(
            size=extents("size", self.size, len(self.sides)),
            layout=fields.layout(self.layout),
            mode=fields.choice("mode", self.mode, list(RADII)),
            padding=fields.choice("padding", self.padding, PADDINGS),
            align_corners=fields.flag("align_corners", self.align_corners),
            planar_grid=fields.flag("planar_grid", self.planar_grid),
            grid_dtype=fields.choice("grid_dtype", self.grid_dtype, FLOATS),
        )

    @property
    def sides(self) -> tuple[Any, ...]:
        """The input's spatial axes."""
        return tuple(self.input[2:])

    @property
    def axis_taps(self) -> int:
        """The inputs that an output reads along each axis."""
        return max(1, 2 * RADII[self.mode])

    def _in_layout(self, sides: Sequence[Any]) -> tuple[Any, ...]:
        n, c = self.input[:2]
        return (n, *sides, c) if self.layout == "NHWC" else (n, c, *sides)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._in_layout(self.size)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        grid = (len(self.size), *self.size) if self.planar_grid else (*self.size, len(self.size))
        return Tensor("x", self._in_layout(self.sides), self.dtype), Tensor(
            "grid", (self.input[0], *grid), self.grid_dtype
        )

    @property
    def tolerance(self) -> float:
        return float_tolerance(self.dtype)

    @property
    def flushes_subnormals(self) -> bool:
        return True

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        """Some of the coordinates lie outside the input."""
        return random_array(rng, tensor.shape, tensor.dtype) * (1.25 if tensor.name == "grid" else 1)

    def _taps(self, coordinates: Array, side: int) -> list[tuple[Array, Array]]:
        """Along one axis: the input that each tap reads, or -1 for a zero, and its weight."""
        # In float32, as the kernels round: the nearest input may depend on the last bit.
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = (coordinates.astype(np.float32) + 1) * np.float32((side - self.align_corners) / 2)
        position = np.fmin(np.fmax(scaled, -FAR), FAR) - np.float32(0 if self.align_corners else 0.5)
        first = np.rint(position) if self.mode == "nearest" else np.floor(position) - (self.mode == "cubic")
        taps = []
        for tap in range(self.axis_taps):
            at = first.astype(np.int64) + tap
            weight = filter_weights(self.mode, at - position, CUBIC_A if self.mode == "cubic" else None)
            if self.padding == "reflection":
                period = max(1, 2 * (side - self.align_corners))
                at = np.minimum(at % period, period - at % period - (not self.align_corners))
            inside = np.clip(at, 0, side - 1)
            taps.append((np.where(at == inside, at, -1) if self.padding == "zeros" else inside, weight))
        return taps

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        x = inputs[0] if self.layout == "NHWC" else np.moveaxis(inputs[0], 1, -1)
        coordinates = np.moveaxis(inputs[1], 1 if self.planar_grid else -1, 0)[::-1]
        image, y = np.arange(len(x)).reshape(-1, *(1,) * len(self.size)), np.zeros(())
        for taps in itertools.product(*map(self._taps, coordinates, self.sides)):
            places, weights = zip(*taps, strict=True)
            values = np.where((np.min(places, 0) >= 0)[..., None], x[image, *places], 0)
            y = y + values * np.prod(weights, 0)[..., None]
        return [np.ascontiguousarray(y if self.layout == "NHWC" else np.moveaxis(y, -1, 1), x.dtype)]
