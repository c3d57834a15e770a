"""Gathering and scattering by indices. One form of each serves all of ONNX's operators of that kind.

An index is a tuple of places on neighbouring axes of the input, from `axis` on. The *selection* is what a gather gives
and a scatter takes: it has one axis, with an entry for each index, in place of those.

    input      (outer…, length₁ … lengthₖ, inner…)
    selection  (outer…, count, inner…)               outer and inner axes may be shorter than the input's
    indices    (outer…, count, inner…, k)            outer and inner axes may have the size 1, and then broadcast

A negative place counts from the end of its axis. An index that is out of range gathers zero and scatters nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields, windows
from kernelwright.ops.arrays import ArrayProblem, extents
from kernelwright.ops.dtypes import DTYPES, Array, Rng, float_tolerance
from kernelwright.ops.problem import Tensor
from kernelwright.ops.requirements import assume
from kernelwright.ops.sizes import typical
from kernelwright.ops.windows import LazyArray, Window, WindowedReference

INDEX_DTYPES = ("i32", "i64")
SCATTER_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


@dataclass(frozen=True, kw_only=True)
class Indexing(ArrayProblem):
    dtypes: ClassVar[tuple[str, ...]] = tuple(DTYPES)

    axis: int
    selection: Any
    indices: Any
    index_dtype: str = "i64"

    def _validate(self) -> None:
        super()._validate()
        self._set(selection=extents("selection", self.selection, least=0))
        self._set(
            axis=fields.integer("axis", self.axis, 0, len(self.selection) - 1),
            indices=extents("indices", self.indices, len(self.selection) + 1, least=0),
            index_dtype=fields.choice("index_dtype", self.index_dtype, INDEX_DTYPES),
        )
        # A scatter of no updates still has an output to write.
        extents("selection", [n for axis, n in enumerate(self.selection) if axis != self.axis or self.op != "scatter"])
        if self.indices[-1] != len(self.input) - len(self.selection) + 1:
            raise InputError(f"indices of the shape {self.indices} make no {self.selection} of an input {self.input}")
        whole = self._by_selection_axis(self.input, self.count)
        for axis, (size, given, limit) in enumerate(zip(self.selection, self.indices, whole, strict=False)):
            if given != size and (given != 1 or axis == self.axis):
                raise InputError(f"indices of the shape {self.indices} do not broadcast to {self.selection}")
            if not assume(size, "<=", limit, f"to fit its data, axis {axis} of its indices"):
                raise InputError(f"the selection {self.selection} exceeds the input {self.input} on axis {axis}")

    @property
    def count(self) -> Any:
        return self.selection[self.axis]

    @property
    def indexed(self) -> slice:
        """The input's axes that an index has places on."""
        return slice(self.axis, self.axis + self.indices[-1])

    def _by_selection_axis(self, by_input_axis: Sequence[Any], at_count: Any) -> list[Any]:
        return [*by_input_axis[: self.axis], at_count, *by_input_axis[self.indexed.stop :]]

    @property
    def strides(self) -> list[Any]:
        """How far each axis of the selection moves in the input, before the index adds its own offset."""
        return self._by_selection_axis(windows.dense_strides(self.input), 0)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return Tensor("x", self.input, self.dtype), Tensor("indices", self.indices, self.index_dtype)

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        """Indices repeat, half are negative, and a few are out of range: just so, or only by a high bit."""
        if tensor.name != "indices":
            return super().sample_elements(rng, tensor)
        dtype, lengths = DTYPES[tensor.dtype].numpy, np.resize(self.input[self.indexed], tensor.shape[-1])
        places = rng.integers(-lengths, lengths, tensor.shape)
        high = 1 << 8 * dtype.itemsize - 2
        outside = [lengths, -lengths - 1, places + high, np.full_like(places, -2 * high)]
        kinds = (rng.permutation(tensor.size).reshape(tensor.shape) - 4) % 100  # any eight have all of them
        return np.select([kinds == kind for kind in range(len(outside))], outside, places).astype(dtype)

    def _offsets(self, indices: Array, window: Window) -> Array:
        """In the input, of each element in a window of the selection, whose indices these are. -1 is out of range."""
        lengths = np.array(self.input[self.indexed])
        inside = ((indices >= -lengths) & (indices < lengths)).all(-1)
        moved = indices % lengths @ np.array(windows.dense_strides(self.input)[self.indexed])
        return np.where(inside, moved + windows.offsets(windows.positions(window), self.strides), -1)


@dataclass(frozen=True, kw_only=True)
class Gather(Indexing):
    op: ClassVar[str] = "gather"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.selection)

    @property
    def bytes_moved(self) -> int:
        """Of a large table it reads only a part."""
        nbytes: int = 2 * self.outputs[0].nbytes + self.inputs[1].nbytes
        return nbytes

    def reference(self, inputs: Sequence[Any], constants: Mapping[str, Array]) -> list[Array]:
        return [self.windowed_reference(inputs, constants)(0, windows.whole(self.selection))]

    def input_windows(self, window: Window) -> list[Window]:
        x = *window[: self.axis], *windows.whole(self.input[self.indexed]), *window[self.axis + 1 :]
        return [x, windows.broadcast_window((*window, slice(0, self.indices[-1])), self.indices)]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        def compute(_: int, window: Window) -> Array:
            offsets = self._offsets(inputs[1][self.input_windows(window)[1]], window)
            y = np.zeros(offsets.shape, DTYPES[self.dtype].numpy)
            y[offsets >= 0] = inputs[0].take(offsets[offsets >= 0])
            return y

        return compute


@dataclass(frozen=True, kw_only=True)
class Scatter(Indexing):
    """The input with the selection replaced by `updates`, or combined with them by a `reduction`.

    Where indices repeat, a reduction takes in all their updates. Without one, the last wins.
    """

    op: ClassVar[str] = "scatter"

    reduction: str | None = None

    def _validate(self) -> None:
        super()._validate()
        if self.reduction is not None:
            self._set(reduction=fields.choice("reduction", self.reduction, list(SCATTER_REDUCTIONS)))

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.input)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return *super().inputs, Tensor("updates", self.selection, self.dtype)

    @property
    def tolerance(self) -> float:
        """Updates are combined one after another in f32, in any order."""
        if self.reduction not in ("sum", "prod") or not DTYPES[self.dtype].is_float:
            return 0.0
        return float_tolerance(self.dtype) + 2**-22 * math.sqrt(typical(self.count))

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        """Updates keep a long sum from cancelling, and a long product from vanishing."""
        x = super().sample_elements(rng, tensor)
        if tensor.name != "updates" or not self.tolerance:
            return x
        return (x + 0.5) * min(1, 1e4 / self.count) if self.reduction == "sum" else 1 + x / (1 + self.count**0.5)

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        x, indices, updates = inputs
        offsets = self._offsets(indices, windows.whole(self.selection))
        places, values = offsets[offsets >= 0], updates[offsets >= 0]
        y = x.astype(np.float64 if self.tolerance else x.dtype).reshape(-1)
        with np.errstate(all="ignore"):
            if self.reduction:
                SCATTER_REDUCTIONS[self.reduction].at(y, places, values)
            else:
                y[places] = values
            return [y.reshape(x.shape).astype(x.dtype, copy=False)]
