"""The operators that need a statistic over some axes: reductions, softmax and normalization.

The elements that share a statistic are a *set*. Kernels keep statistics in f32, whatever the dtype.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields, windows
from kernelwright.ops.arrays import ArrayProblem, Broadcasting, integers
from kernelwright.ops.dtypes import DTYPES, Array, Rng, float_tolerance
from kernelwright.ops.problem import Tensor
from kernelwright.ops.windows import LazyArray, Window, WindowedReference

OPERATIONS = ("sum", "mean", "max", "min", "l2")
_EXTREMES = {"max": np.maximum, "min": np.minimum}
_STARTS = {np.add: 0.0, np.maximum: -math.inf, np.minimum: math.inf}


class Sets(NamedTuple):
    """An array seen as four axes, of which `length` and `run` are reduced.

    Reducing the last axes gives (outer, 1, 1, run): each set is contiguous. Reducing axes in the middle gives
    (outer, length, across, 1): each set is a column. A group normalization in NHWC is (N, H·W, groups, C/groups).
    """

    outer: Any  # these are Extents
    length: Any
    across: Any
    run: Any

    @classmethod
    def of(cls, shape: Sequence[Any], axes: Sequence[int]) -> "Sets | None":
        """None if kept and reduced axes alternate too often."""
        long_axes = [(axis in axes, size) for axis, size in enumerate(shape) if size != 1]
        merged = [
            (reduced, math.prod(size for _, size in group))
            for reduced, group in itertools.groupby(long_axes, key=lambda pair: pair[0])
        ]
        if not any(reduced for reduced, _ in merged):
            return cls(math.prod(shape), 1, 1, 1)
        sizes = [1] * merged[0][0] + [size for _, size in merged]
        if len(sizes) == 2:
            return cls(sizes[0], 1, 1, sizes[1])
        return cls(*(*sizes, 1)[:4]) if len(sizes) <= 4 else None

    @property
    def size(self) -> Any:
        """The elements in one set."""
        return self.length * self.run

    @property
    def contiguous(self) -> bool:
        return bool(self.length == 1)

    @property
    def row(self) -> Any:
        """The elements from one step along `length` to the next."""
        return self.across * self.run


@dataclass(frozen=True, kw_only=True)
class Reduction(ArrayProblem):
    axes: Any

    def _validate(self) -> None:
        self._set(axes=tuple(sorted(integers("axes", self.axes, least=0))))
        super()._validate()
        if len(set(self.axes)) < len(self.axes) or any(axis >= len(self.input) for axis in self.axes):
            raise InputError(f"the axes {self.axes} are not distinct axes of the shape {self.input}")
        if Sets.of(self.input, self.axes) is None:
            raise InputError(f"the axes {self.axes} of the shape {self.input} lie too far apart; transpose it first")

    @property
    def sets(self) -> Sets:
        sets = Sets.of(self.input, self.axes)
        assert sets is not None
        return sets

    @property
    def statistic(self) -> str:
        """What a kernel gathers from each set: the name of a def in templates/reduction/statistics.mako."""
        raise NotImplementedError

    @property
    def tolerance(self) -> float:
        return float_tolerance(self.dtype)

    def _whole_sets(self, window: Window) -> Window:
        return tuple(slice(0, self.input[axis]) if axis in self.axes else span for axis, span in enumerate(window))

    def _combined(
        self, x: LazyArray, window: Window, combine: Any, term: Callable[[Array], Array], centre: Array | float = 0
    ) -> Array:
        """The terms of x − centre, combined over each set that the window touches. It reads x a piece at a time."""
        sets = self._whole_sets(window)
        shape = [1 if axis in self.axes else size for axis, size in enumerate(windows.shape_of(sets))]
        combined, centres = np.full(shape, _STARTS[combine]), np.broadcast_to(centre, shape)
        with np.errstate(all="ignore"):
            for piece in windows.pieces(sets):
                at = windows.broadcast_window(windows.relative(piece, sets), shape)
                terms = term(x[piece].astype(np.float64) - centres[at])
                combined[at] = combine(combined[at], combine.reduce(terms, self.axes, keepdims=True))
        return combined

    def reference(self, inputs: Sequence[Any], constants: Mapping[str, Array]) -> list[Array]:
        return [self.windowed_reference(inputs, constants)(0, windows.whole(self.output_shape))]


@dataclass(frozen=True, kw_only=True)
class Reduce(Reduction):
    """One value for each set. The reduced axes stay, with the size 1."""

    op: ClassVar[str] = "reduce"

    operation: str

    def _validate(self) -> None:
        super()._validate()
        self._set(operation=fields.choice("operation", self.operation, OPERATIONS))

    @property
    def statistic(self) -> str:
        return self.operation

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.input))

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        """A sum's terms mostly have one sign, since a sum that cancels has no bound on its relative error."""
        x = super().sample_elements(rng, tensor)
        if self.operation not in ("sum", "mean"):
            return x
        return (x + 0.5) * min(1, 1e4 / self.sets.size if self.operation == "sum" else 1)

    @property
    def flushes_subnormals(self) -> bool:
        return self.operation not in _EXTREMES

    def input_windows(self, window: Window) -> list[Window]:
        return [self._whole_sets(window)]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        def compute(_: int, window: Window) -> Array:
            if self.operation == "l2":
                y = np.sqrt(self._combined(inputs[0], window, np.add, np.square))
            else:
                y = self._combined(inputs[0], window, _EXTREMES.get(self.operation, np.add), np.positive)
            with np.errstate(over="ignore"):
                return (y / self.sets.size if self.operation == "mean" else y).astype(DTYPES[self.dtype].numpy)

        return compute


@dataclass(frozen=True, kw_only=True)
class Normalization(Reduction, Broadcasting):
    """Rescales each element by its set's statistic. The result is input0 of the `formula`, if there is one."""

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.input)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return Tensor("x", self.input, self.dtype), *self.other_inputs

    @property
    def flushes_subnormals(self) -> bool:
        return all(step.operator.subnormals != "keep" for step in self.epilogue)

    def input_windows(self, window: Window) -> list[Window]:
        return [self._whole_sets(window), *(windows.broadcast_window(window, shape) for shape in self.others)]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        rescalings: dict[str, Callable[[Array], Array]] = {}  # many windows lie in the same sets

        def compute(_: int, window: Window) -> Array:
            sets = repr(self._whole_sets(window))
            x, *others = (array[windows.broadcast_window(window, array.shape)] for array in inputs)
            parts = {name: array[windows.broadcast_window(window, array.shape)] for name, array in constants.items()}
            with np.errstate(all="ignore"):
                if sets not in rescalings:
                    rescalings[sets] = self._rescaling(inputs[0], window)
                return self._evaluate([rescalings[sets](x.astype(np.float64)), *others], parts)[0]

        return compute

    def _rescaling(self, x: LazyArray, window: Window) -> Callable[[Array], Array]:
        """The function that normalizes elements of the sets that the window touches."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Softmax(Normalization):
    op: ClassVar[str] = "softmax"

    @property
    def statistic(self) -> str:
        return "exponentials"

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        """Spread widely, so that even a large set has a few results that are large enough to check."""
        return super().sample_elements(rng, tensor) * (8 if tensor.name == "x" else 1)

    def _rescaling(self, x: LazyArray, window: Window) -> Callable[[Array], Array]:
        largest = self._combined(x, window, np.maximum, np.positive)
        total = self._combined(x, window, np.add, np.exp, largest)
        return lambda values: np.exp(values - largest) / total


@dataclass(frozen=True, kw_only=True)
class Norm(Normalization):
    """(x − mean) / √(variance + epsilon): a layer, group or instance norm, by its axes. Uncentred, an RMS norm."""

    op: ClassVar[str] = "norm"

    epsilon: float = 1e-5
    centred: bool = True

    def _validate(self) -> None:
        super()._validate()
        self._set(epsilon=fields.number("epsilon", self.epsilon), centred=fields.flag("centred", self.centred))
        if not math.isfinite(self.epsilon):
            raise InputError(f"epsilon must be finite, not {self.epsilon}")

    @property
    def statistic(self) -> str:
        return "variance" if self.centred else "mean_square"

    def _rescaling(self, x: LazyArray, window: Window) -> Callable[[Array], Array]:
        mean = self._combined(x, window, np.add, np.positive) / self.sets.size if self.centred else 0.0
        variance = self._combined(x, window, np.add, np.square, mean) / self.sets.size
        return lambda values: (values - mean) / np.sqrt(variance + self.epsilon)
