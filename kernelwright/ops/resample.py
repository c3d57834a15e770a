"""Resampling along one axis of any array. One after another, these make every resize that Upsample does not."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields, windows
from kernelwright.ops.arrays import ArrayProblem
from kernelwright.ops.dtypes import DTYPES, FLOATS, Array, Rng, converted, float_tolerance, operand_dtype, random_array
from kernelwright.ops.problem import MAX_ELEMENTS, Tensor
from kernelwright.ops.requirements import assume
from kernelwright.ops.sizes import Size, larger
from kernelwright.ops.upsample import ROUNDINGS
from kernelwright.ops.windows import LazyArray, Window, WindowedReference

# How far each filter reaches to either side, in inputs.
RADII = {"nearest": 0, "linear": 1, "cubic": 2}


def filter_weights(mode: str, distance: Array, cubic_a: float | None) -> Array:
    """The weight of an input at each distance. The cubic is Keys' kernel, with the slope `cubic_a` at distance 1."""
    x = np.abs(distance)
    if cubic_a is None:
        return np.maximum(1 - x, 0) if mode == "linear" else np.ones_like(x)
    near, far = ((cubic_a + 2) * x - (cubic_a + 3)) * x * x + 1, cubic_a * (x - 1) * (x - 2) * (x - 2)
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


class Taps(NamedTuple):
    """Each array has a row for each output."""

    sources: Array
    weights: Array
    outside: Array  # whether the output lies outside the input


@dataclass(frozen=True, kw_only=True)
class Resample(ArrayProblem):
    """Gives `axis` the length `size`. Output i is the filtered input at the position (step·i + start) / divisor.

    A tap beyond an end of the input takes the value at that end, or with `exclude_outside` has no weight. `antialias`
    is a ratio (inputs, outputs): if it is above 1, it widens the filter. With `extrapolates`, an output whose own
    position is outside the input is the operand `fill`.
    """

    op: ClassVar[str] = "resample"
    dtypes: ClassVar[tuple[str, ...]] = tuple(DTYPES)

    axis: int
    size: Any
    step: Any
    start: Any
    divisor: Any
    mode: str = "linear"
    rounding: str | None = None
    cubic_a: float | None = None
    exclude_outside: bool = False
    antialias: Any = None
    extrapolates: bool = False

    def _validate(self) -> None:
        super()._validate()
        mode = fields.choice("mode", self.mode, list(RADII))
        if mode != "nearest" and self.dtype not in FLOATS:
            raise InputError(f"{mode} resampling does not support dtype {self.dtype}; use one of {', '.join(FLOATS)}")
        self._set(
            axis=fields.integer("axis", self.axis, 0, len(self.input) - 1),
            size=fields.extent("the output's size", self.size),
            step=_coefficient("step", self.step),
            start=_coefficient("start", self.start),
            divisor=_coefficient("divisor", self.divisor, least=1),
            mode=mode,
            rounding=fields.choice("rounding", self.rounding, ROUNDINGS) if mode == "nearest" else None,
            cubic_a=fields.number("cubic_a", self.cubic_a) if mode == "cubic" else None,
            exclude_outside=fields.flag("exclude_outside", self.exclude_outside) and mode != "nearest",
            extrapolates=fields.flag("extrapolates", self.extrapolates),
        )
        if self.antialias is not None:
            if mode == "nearest" or not fields.is_sequence(self.antialias) or len(self.antialias) != 2:
                raise InputError(f"antialias must be (inputs, outputs) of a linear or cubic mode, not {self.antialias}")
            self._set(antialias=tuple(fields.extent("each number in antialias", n) for n in self.antialias))
        if not assume(self.size * self.taps, "<=", MAX_ELEMENTS, "the number of a resize's weights"):
            raise InputError(f"{self.size} outputs of {self.taps} taps each are more than {MAX_ELEMENTS:,} weights")

    @property
    def output_shape(self) -> tuple[int, ...]:
        return *self.input[: self.axis], self.size, *self.input[self.axis + 1 :]

    @property
    def widening(self) -> tuple[Any, Any]:
        """The filter's width over its usual width, as a fraction."""
        inputs, outputs = self.antialias or (1, 1)
        return larger(inputs, outputs), outputs

    @property
    def reach(self) -> Any:
        """The taps on either side of a position."""
        wider, usual = self.widening
        return (RADII[self.mode] * wider + usual - 1) // usual

    @property
    def taps(self) -> Any:
        return 1 if self.mode == "nearest" else 2 * self.reach

    @property
    def rounding_bias(self) -> Any:
        """What is added to a position, in units of 1 / (2·divisor), before it is rounded down."""
        biases = {
            "ceil": 2 * self.divisor - 1,
            "round_prefer_ceil": self.divisor,
            "round_prefer_floor": self.divisor - 1,
        }
        return biases.get(self.rounding or "floor", 0)

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return (Tensor("fill", (1,), operand_dtype(self.dtype)),) * self.extrapolates

    def prepare(self, **operands: Any) -> dict[str, Array]:
        constants = {t.name: converted(np.full(1, operands.pop(t.name, 0)), t.dtype) for t in self.constants}
        return constants | super().prepare(**operands)

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        return {tensor.name: random_array(rng, tensor.shape, tensor.dtype) for tensor in self.constants}

    @property
    def tolerance(self) -> float:
        return 0.0 if self.mode == "nearest" else float_tolerance(self.dtype)

    @property
    def flushes_subnormals(self) -> bool:
        return self.mode != "nearest"

    def _taps(self, outputs: slice) -> Taps:
        numerators = np.arange(outputs.start, outputs.stop, dtype=np.int64)[:, None] * self.step + self.start
        whole = (2 * numerators + self.rounding_bias) // (2 * self.divisor)
        places, last = np.arange(self.taps) - max(0, self.reach - 1), self.input[self.axis] - 1
        distances = (places - numerators % self.divisor / self.divisor) * self.widening[1] / self.widening[0]
        weights, sources = filter_weights(self.mode, distances, self.cubic_a), np.clip(whole + places, 0, last)
        if self.exclude_outside:
            weights = np.where(sources == whole + places, weights, 0)
        totals = weights.sum(1, keepdims=True)
        outside = (numerators < 0) | (numerators > last * self.divisor)
        return Taps(sources, weights / np.where(totals == 0, 1, totals), outside)

    def _filtered(self, x: Array, taps: Taps, fill: Any) -> Array:
        along_axis, y = (-1, *(1,) * (x.ndim - 1 - self.axis)), x.take(taps.sources[:, 0], self.axis)
        if self.mode != "nearest":
            with np.errstate(invalid="ignore"):
                y = y * taps.weights[:, 0].reshape(along_axis)
                for sources, weights in zip(taps.sources.T[1:], taps.weights.T[1:], strict=True):
                    y += x.take(sources, self.axis) * weights.reshape(along_axis)
        return np.where(taps.outside.reshape(along_axis), fill, y) if self.extrapolates else y

    def filtered(self, x: Array, fill: Any = None) -> Array:
        """The result for an array of any type. A linear or cubic one is left in float64."""
        return self._filtered(x, self._taps(slice(0, self.size)), fill)

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        return [converted(self.filtered(inputs[0], constants.get("fill")), self.dtype)]

    def input_windows(self, window: Window) -> list[Window]:
        return [windows.with_span(window, self.axis, windows.span_of(self._taps(window[self.axis]).sources))]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        def compute(_: int, window: Window) -> Array:
            (read,), taps = self.input_windows(window), self._taps(window[self.axis])
            taps = taps._replace(sources=taps.sources - read[self.axis].start)
            return converted(self._filtered(inputs[0][read], taps, constants.get("fill")), self.dtype)

        return compute

    @property
    def inner(self) -> Any:
        """The elements between neighbours along the axis."""
        return math.prod(self.input[self.axis + 1 :])


def _coefficient(field: str, value: Any, least: int | None = None) -> Any:
    """Positions are computed in 64 bits, but an open size reaches a kernel in 32."""
    most = 2**31 - 1 if isinstance(value, Size) else 2**60
    return fields.extent(f"the {field} of a resize's positions", value, least or -most, most)
