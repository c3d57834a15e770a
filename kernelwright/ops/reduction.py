"""The operators that need a statistic over some axes: reductions, softmax and normalization.

The elements that share a statistic are a *set*. Kernels keep the statistics of floats in f32, whatever the dtype.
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
from kernelwright.ops.dtypes import (
    DTYPES,
    QUANTIZED,
    Array,
    Rng,
    dtype_name,
    float_tolerance,
    is_floating,
    random_array,
)
from kernelwright.ops.formula import checked_epilogue
from kernelwright.ops.problem import Tensor
from kernelwright.ops.requirements import assume
from kernelwright.ops.sizes import typical
from kernelwright.ops.windows import LazyArray, Window, WindowedReference


def ranking(x: Array, *, largest: bool, nan: float = math.inf) -> Array:
    """Keys that rise with the elements, or fall unless `largest`. A NaN gets the key `nan`."""
    if not is_floating(x.dtype):
        return x if largest else ~x
    return np.where(np.isnan(x), nan, x if largest else -x)


class Search(NamedTuple):
    """For the index of the largest or the smallest element, the first or the `last` of equals.

    A NaN counts as the infinity that wins.
    """

    largest: bool
    last: bool

    def keys(self, x: Array) -> Array:
        return ranking(x, largest=self.largest)

    def find(self, x: Array, axis: int) -> Array:
        keys = np.flip(self.keys(x), axis) if self.last else self.keys(x)
        found: Array = keys.argmax(axis, keepdims=True).astype(np.int64)
        return x.shape[axis] - 1 - found if self.last else found


SEARCHES = {
    "argmax": Search(largest=True, last=False),
    "argmin": Search(largest=False, last=False),
    "last_argmax": Search(largest=True, last=True),
    "last_argmin": Search(largest=False, last=True),
}
# Vector kernels count places in f32.
MAX_SEARCHED = 2**24
FLOAT_OPERATIONS = ("l2", "log_sum", "log_sum_exp")
OPERATIONS = ("sum", "mean", "prod", "max", "min", *FLOAT_OPERATIONS, *SEARCHES)
_COMBINATIONS = {"sum": np.add, "mean": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_STARTS = {np.add: 0.0, np.multiply: 1.0, np.maximum: -math.inf, np.minimum: math.inf}


def sample_terms(x: Array, operation: str, count: int) -> Array:
    """Random elements, changed so that the operation on `count` of them gives a result that can be checked.

    A sum's terms mostly have one sign, since a sum that cancels has no bound on its relative error. A product's factors
    are near 1, or odd, so that it does not vanish.
    """
    if not is_floating(x.dtype):
        return x | x.dtype.type(1) if operation == "prod" else x
    if operation == "prod":
        return 1 + x / (1 + math.sqrt(count))
    if operation == "log_sum":
        return x + 3
    return (x + 0.5) * min(1, 1e4 / count if operation == "sum" else 1) if operation in ("sum", "mean") else x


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
    """With `input_dtype`, the input of a mean or a variance has that 8-bit dtype, and is read as floats."""

    axes: Any
    input_dtype: str | None = None

    def _validate(self) -> None:
        self._set(axes=tuple(sorted(integers("axes", self.axes, least=0))))
        super()._validate()
        if len(set(self.axes)) < len(self.axes) or any(axis >= len(self.input) for axis in self.axes):
            raise InputError(f"the axes {self.axes} are not distinct axes of the shape {self.input}")
        if Sets.of(self.input, self.axes) is None:
            raise InputError(f"the axes {self.axes} of the shape {self.input} lie too far apart; transpose it first")
        if self.input_dtype is not None:
            self._set(input_dtype=dtype_name(self.input_dtype, "input_dtype", QUANTIZED))
            if self.statistic not in ("mean", "variance") or not DTYPES[self.dtype].is_float:
                raise InputError(f"input_dtype is for a mean or a centred norm in floats, not for this {self.op}")

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (Tensor("x", self.input, self.input_dtype or self.dtype),)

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

    def _moments(self, x: LazyArray, window: Window, *, centred: bool = True) -> tuple[Any, Array]:
        """The mean, or 0 unless `centred`, and the mean square about that, of each set that the window touches."""
        mean = self._combined(x, window, np.add, np.positive) / self.sets.size if centred else 0.0
        return mean, self._combined(x, window, np.add, np.square, mean) / self.sets.size

    def reference(self, inputs: Sequence[Any], constants: Mapping[str, Array]) -> list[Array]:
        return [self.windowed_reference(inputs, constants)(0, windows.whole(self.output_shape))]


@dataclass(frozen=True, kw_only=True)
class Reduce(Reduction):
    """One value for each set, or with one of the `SEARCHES` an index. The reduced axes stay, with the size 1.

    Integers wrap round, and their mean is rounded towards zero.
    """

    op: ClassVar[str] = "reduce"
    dtypes: ClassVar[tuple[str, ...]] = tuple(DTYPES)

    operation: str

    def _validate(self) -> None:
        self._set(operation=fields.choice("operation", self.operation, OPERATIONS))
        super()._validate()
        if self.operation in FLOAT_OPERATIONS and not DTYPES[self.dtype].is_float:
            raise InputError(f"the operation {self.operation} needs floats, not {self.dtype}")
        if self.operation in SEARCHES and len(self.axes) != 1:
            raise InputError(f"{self.operation} takes one axis, not {self.axes}")
        if self.operation in SEARCHES and typical(self.sets.size) <= MAX_SEARCHED:
            assume(self.sets.size, "<=", MAX_SEARCHED, "the open length of the axis that it searches")

    @property
    def statistic(self) -> str:
        return "extreme_place" if self.operation in SEARCHES else self.operation

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.input))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (Tensor("y", self.output_shape, "i64" if self.operation in SEARCHES else self.dtype),)

    @property
    def tolerance(self) -> float:
        if not DTYPES[self.outputs[0].dtype].is_float:
            return 0.0
        # Each factor's rounding stays in a product, in whatever order they are taken.
        return super().tolerance + (self.operation == "prod") * 2**-21 * math.sqrt(typical(self.sets.size))

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        return sample_terms(super().sample_elements(rng, tensor), self.operation, self.sets.size)

    @property
    def flushes_subnormals(self) -> bool:
        return self.statistic not in ("max", "min", "extreme_place")

    def input_windows(self, window: Window) -> list[Window]:
        return [self._whole_sets(window)]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        def compute(_: int, window: Window) -> Array:
            if self.operation in SEARCHES:
                return SEARCHES[self.operation].find(inputs[0][self._whole_sets(window)], self.axes[0])
            of_window = self._of_floats if DTYPES[self.dtype].is_float else self._of_integers
            with np.errstate(all="ignore"):
                return of_window(inputs[0], window).astype(DTYPES[self.dtype].numpy)

        return compute

    def _of_floats(self, x: LazyArray, window: Window) -> Array:
        y: Array
        if self.operation == "l2":
            y = np.sqrt(self._combined(x, window, np.add, np.square))
        elif self.operation == "log_sum":
            y = np.log(self._combined(x, window, np.add, np.positive))
        elif self.operation == "log_sum_exp":
            largest = np.nan_to_num(self._combined(x, window, np.maximum, np.positive))
            y = largest + np.log(self._combined(x, window, np.add, np.exp, largest))
        else:
            y = self._combined(x, window, _COMBINATIONS[self.operation], np.positive)
        return y / self.sets.size if self.operation == "mean" else y

    def _of_integers(self, x: LazyArray, window: Window) -> Array:
        wide = DTYPES[DTYPES[self.dtype].wide].numpy
        y: Array = _COMBINATIONS[self.operation].reduce(x[self._whole_sets(window)], self.axes, wide, keepdims=True)
        size = wide.type(self.sets.size)
        return (y - np.fmod(y, size)) // size if self.operation == "mean" else y


@dataclass(frozen=True, kw_only=True)
class Moments(Reduction):
    """The first half of a Norm: each set's mean, in `y`, and its 1 / √(variance + epsilon), in `factors`.

    Both are in f32, and hold each value `copies` times in a row: once for each channel of a group.
    """

    op: ClassVar[str] = "moments"

    epsilon: float = 1e-5
    copies: int = 1

    def _validate(self) -> None:
        super()._validate()
        self._set(epsilon=_checked_epsilon(self.epsilon), copies=fields.integer("copies", self.copies))

    @property
    def statistic(self) -> str:
        return "variance"

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.sets.outer * self.sets.across, self.copies

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return Tensor("y", self.output_shape, "f32"), Tensor("factors", self.output_shape, "f32")

    @property
    def tolerance(self) -> float:
        return float_tolerance("f32")

    @property
    def flushes_subnormals(self) -> bool:
        return True

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        return sample_terms(super().sample_elements(rng, tensor), "mean", self.sets.size)

    def reference(self, inputs: Sequence[Any], constants: Mapping[str, Array]) -> list[Array]:
        mean, variance = self._moments(inputs[0], windows.whole(self.input))
        with np.errstate(all="ignore"):
            results = mean, 1 / np.sqrt(variance + self.epsilon)
            return [values.reshape(-1, 1).repeat(self.copies, 1).astype(np.float32) for values in results]

    def windowed_reference(self, inputs: Sequence[LazyArray], constants: Mapping[str, Array]) -> WindowedReference:
        results = self.reference(inputs, constants)  # which reads a piece at a time
        return lambda output, window: results[output][window]


def _checked_epsilon(value: object) -> float:
    if not math.isfinite(epsilon := fields.number("epsilon", value)):
        raise InputError(f"epsilon must be finite, not {epsilon}")
    return epsilon


@dataclass(frozen=True, kw_only=True)
class Normalization(Reduction, Broadcasting):
    """Rescales each element by its set's statistic. The result is input0 of the `formula`, if there is one.

    The formula's operands are floats. It may round them to 8 bits, and if it ends so, that is the output's dtype.
    """

    def _validate_formula(self) -> None:
        if self.formula is not None:
            self._set(formula=checked_epilogue(self.formula, QUANTIZED))

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        result = self.epilogue.dtypes()[self.epilogue.result]
        return (Tensor("y", self.output_shape, result if result in QUANTIZED else self.dtype),)

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        if tensor.dtype in QUANTIZED:
            return random_array(rng, tensor.shape, tensor.dtype)
        return super().sample_elements(rng, tensor)

    @property
    def tolerance(self) -> float:
        return self.epilogue.tolerance(super().tolerance)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return tuple(self.input)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return *super().inputs, *self.other_inputs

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
            parts = self._constants_in(window, constants)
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
class LogSoftmax(Normalization):
    op: ClassVar[str] = "log_softmax"

    @property
    def statistic(self) -> str:
        return "log_exponentials"

    def _rescaling(self, x: LazyArray, window: Window) -> Callable[[Array], Array]:
        largest = self._combined(x, window, np.maximum, np.positive)
        logarithm = np.log(self._combined(x, window, np.add, np.exp, largest))
        return lambda values: values - largest - logarithm


@dataclass(frozen=True, kw_only=True)
class Norm(Normalization):
    """(x − mean) / √(variance + epsilon): a layer, group or instance norm, by its axes. Uncentred, an RMS norm."""

    op: ClassVar[str] = "norm"

    epsilon: float = 1e-5
    centred: bool = True

    def _validate(self) -> None:
        super()._validate()
        self._set(epsilon=_checked_epsilon(self.epsilon), centred=fields.flag("centred", self.centred))

    @property
    def statistic(self) -> str:
        return "variance" if self.centred else "mean_square"

    def _rescaling(self, x: LazyArray, window: Window) -> Callable[[Array], Array]:
        mean, variance = self._moments(x, window, centred=self.centred)
        return lambda values: (values - mean) / np.sqrt(variance + self.epsilon)
