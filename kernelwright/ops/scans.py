"""The operators that give several results for each line along one axis: running totals, and the largest elements."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields, windows
from kernelwright.ops.arrays import ArrayProblem
from kernelwright.ops.dtypes import DTYPES, Array, Rng, float_tolerance
from kernelwright.ops.problem import Tensor
from kernelwright.ops.reduction import Sets, ranking, sample_terms
from kernelwright.ops.requirements import assume
from kernelwright.ops.sizes import typical
from kernelwright.ops.windows import LazyArray, Window, WindowedReference


@dataclass(frozen=True, kw_only=True)
class AlongAxis(ArrayProblem):
    dtypes: ClassVar[tuple[str, ...]] = tuple(DTYPES)

    axis: int

    def _validate(self) -> None:
        super()._validate()
        self._set(axis=fields.integer("axis", self.axis, 0, len(self.input) - 1))

    @property
    def length(self) -> Any:
        return self.input[self.axis]

    @property
    def sets(self) -> Sets:
        """Each line is a column."""
        return Sets(math.prod(self.input[: self.axis]), self.length, math.prod(self.input[self.axis + 1 :]), 1)

    def input_windows(self, window: Window) -> list[Window]:
        return [windows.with_span(window, self.axis, slice(0, self.length))]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        def compute(output: int, window: Window) -> Array:
            lines = self.reference([inputs[0][self.input_windows(window)[0]]], constants)[output]
            return lines[(slice(None),) * self.axis + (window[self.axis],)]

        return compute


@dataclass(frozen=True, kw_only=True)
class Scan(AlongAxis):
    """Running sums or products. If `exclusive`, each leaves out its own element. Integers wrap round."""

    op: ClassVar[str] = "scan"

    operation: str = "sum"
    exclusive: bool = False
    reverse: bool = False

    def _validate(self) -> None:
        super()._validate()
        self._set(
            operation=fields.choice("operation", self.operation, ("sum", "prod")),
            exclusive=fields.flag("exclusive", self.exclusive),
            reverse=fields.flag("reverse", self.reverse),
        )

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.input)

    @property
    def tolerance(self) -> float:
        """A line may be summed one element after another, in f32."""
        if not DTYPES[self.dtype].is_float:
            return 0.0
        return float_tolerance(self.dtype) + 2**-22 * math.sqrt(typical(self.length))

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        return sample_terms(super().sample_elements(rng, tensor), self.operation, self.length)

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        x, step = np.moveaxis(inputs[0], self.axis, 0), -1 if self.reverse else 1
        combine = np.add if self.operation == "sum" else np.multiply
        terms = np.concatenate([np.full_like(x[:1], combine.identity), x[::step]])
        with np.errstate(all="ignore"):
            totals = combine.accumulate(terms, dtype=np.float64 if self.tolerance else x.dtype).astype(x.dtype)
        y = (totals[:-1] if self.exclusive else totals[1:])[::step]
        return [np.ascontiguousarray(np.moveaxis(y, 0, self.axis))]


@dataclass(frozen=True, kw_only=True)
class TopK(AlongAxis):
    """The `count` largest or smallest elements of each line, in order, and their indices.

    Of equal elements the earlier comes first. NaN ranks as infinity.
    """

    op: ClassVar[str] = "top_k"

    count: Any
    largest: bool = True

    def _validate(self) -> None:
        super()._validate()
        self._set(count=fields.extent("count", self.count), largest=fields.flag("largest", self.largest))
        if not assume(self.length, ">=", self.count, f"to hold k elements, axis {self.axis} of its input"):
            raise InputError(f"k is {self.count}, but axis {self.axis} of the shape {self.input} is shorter")

    @property
    def output_shape(self) -> tuple[int, ...]:
        return *self.input[: self.axis], self.count, *self.input[self.axis + 1 :]

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return *super().outputs, Tensor("indices", self.output_shape, "i64")

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        (x,) = inputs
        keys = ranking(x, largest=not self.largest, nan=-math.inf if self.largest else math.inf)
        indices = np.argsort(keys, self.axis, kind="stable").take(np.arange(self.count), self.axis).astype(np.int64)
        return [np.take_along_axis(x, indices, self.axis), indices]
