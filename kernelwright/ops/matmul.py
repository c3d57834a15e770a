"""The matrix product of two computed tensors. A product with one constant matrix is a 1×1 convolution instead."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import windows
from kernelwright.ops.arrays import ArrayProblem, broadcast_shape, extents
from kernelwright.ops.dtypes import DTYPES, Array, float_tolerance
from kernelwright.ops.problem import Tensor
from kernelwright.ops.windows import LazyArray, Window, WindowedReference


@dataclass(frozen=True, kw_only=True)
class MatMul(ArrayProblem):
    """`input` (…, rows, depth) times `other` (…, depth, columns). They have one rank, and their batches broadcast."""

    op: ClassVar[str] = "matmul"

    other: Any

    def _validate(self) -> None:
        super()._validate()
        self._set(other=extents("other", self.other, len(self.input)))
        batches = zip(self.input[:-2], self.other[:-2], strict=True)
        if len(self.input) < 2 or self.input[-1] != self.other[-2] or any(1 != a != b != 1 for a, b in batches):
            raise InputError(f"the shapes {self.input} and {self.other} have no matrix product")

    @property
    def batch(self) -> tuple[int, ...]:
        return broadcast_shape(self.input[:-2], self.other[:-2])

    @property
    def sizes(self) -> tuple[Any, Any, Any]:
        """(rows, depth, columns) of one product."""
        return self.input[-2], self.input[-1], self.other[-1]

    @property
    def output_shape(self) -> tuple[int, ...]:
        return *self.batch, self.input[-2], self.other[-1]

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return Tensor("a", self.input, self.dtype), Tensor("b", self.other, self.dtype)

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.batch) * math.prod(self.sizes)

    @property
    def tolerance(self) -> float:
        return float_tolerance(self.dtype)

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        a, b = (x.astype(np.float64) for x in inputs)
        with np.errstate(all="ignore"):
            return [(a @ b).astype(DTYPES[self.dtype].numpy)]

    def input_windows(self, window: Window) -> list[Window]:
        (*batch, rows, columns), depth = window, slice(0, self.input[-1])
        reads = ((*batch, rows, depth), self.input), ((*batch, depth, columns), self.other)
        return [windows.broadcast_window(read, shape) for read, shape in reads]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        def compute(_: int, window: Window) -> Array:
            return self.reference([x[read] for x, read in zip(inputs, self.input_windows(window), strict=True)], {})[0]

        return compute
