"""Operators that make integers from each element's position: ranges, sizes, random bits and a mask's coordinates.

A model casts them to floats where it needs those, so what they give is exact on every device and in every dtype.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops import fields
from kernelwright.ops.arrays import extents
from kernelwright.ops.dtypes import DTYPES, Array, Rng
from kernelwright.ops.problem import Problem, Tensor
from kernelwright.ops.sizes import Size, factored

# Philox 2×32 with ten rounds, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
PHILOX_ROUNDS, PHILOX_MULTIPLIER, PHILOX_KEY_STEP = 10, 0xD256D193, 0x9E3779B9
RANDOM_BITS = 24  # as many as a float32 holds exactly


@dataclass(frozen=True, kw_only=True)
class Generator(Problem):
    dtype: ClassVar[str] = "i64"

    @property
    def output_shape(self) -> tuple[Any, ...]:
        raise NotImplementedError

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (Tensor("y", self.output_shape, self.dtype),)

    @property
    def label(self) -> str:
        return self.name or f"{self.op} {'x'.join(map(str, self.output_shape))}"

    def _as_outputs(self, values: Any) -> list[Array]:
        return [np.array(values, DTYPES[self.dtype].numpy).reshape(self.output_shape)]


@dataclass(frozen=True, kw_only=True)
class Range(Generator):
    """0, 1, 2 and so on."""

    op: ClassVar[str] = "range"

    length: Any

    def _validate(self) -> None:
        self._set(length=fields.extent("length", self.length))

    @property
    def output_shape(self) -> tuple[Any, ...]:
        return (self.length,)

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        return self._as_outputs(np.arange(self.length))


@dataclass(frozen=True, kw_only=True)
class Sizes(Generator):
    """Writes `values`, which are numbers and open sizes. Only the factors of a size's terms must fit 32 bits."""

    op: ClassVar[str] = "sizes"

    values: Any

    def _validate(self) -> None:
        if not fields.is_sequence(self.values) or not len(self.values):
            raise InputError(f"values must be a list of whole numbers, not {self.values!r}")
        for value in self.values:
            for number, factors in factored(value) if isinstance(value, Size) else [(value, [])]:
                fields.integer("each number in values", number, -(2**63), 2**63 - 1)
                extents("its sizes", factors, least=-(2**31))
        self._set(values=tuple(value if isinstance(value, Size) else int(value) for value in self.values))

    @property
    def output_shape(self) -> tuple[Any, ...]:
        return (len(self.values),)

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        return self._as_outputs(self.values)


@dataclass(frozen=True, kw_only=True)
class RandomBits(Generator):
    """Uniform integers below 2²⁴. Each is a function of its position, the constant `key` and the input `call`."""

    op: ClassVar[str] = "random_bits"
    dtype: ClassVar[str] = "i32"

    length: Any

    def _validate(self) -> None:
        self._set(length=fields.extent("length", self.length))

    @property
    def output_shape(self) -> tuple[Any, ...]:
        return (self.length,)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (Tensor("call", (1,), "i64"),)

    @property
    def constants(self) -> tuple[Tensor, ...]:
        return (Tensor("key", (1,), "u32"),)

    def prepare(self, **operands: Any) -> dict[str, Array]:
        return {"key": np.full(1, operands.pop("key", 0), np.uint32)} | super().prepare(**operands)

    def sample_operands(self, rng: Rng) -> dict[str, Any]:
        return {"key": rng.integers(2**32)}

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        left = np.arange(self.length, dtype=np.uint64)
        right, key = np.full_like(left, inputs[0].item() % 2**32), constants["key"].item()
        for _ in range(PHILOX_ROUNDS):
            high, low = np.divmod(left * np.uint64(PHILOX_MULTIPLIER), np.uint64(2**32))
            left, right, key = high ^ right ^ np.uint64(key), low, (key + PHILOX_KEY_STEP) % 2**32
        return self._as_outputs(left >> np.uint64(32 - RANDOM_BITS))


@dataclass(frozen=True, kw_only=True)
class NonZero(Generator):
    """The coordinates of the first `count` true elements of a mask of the shape `input`, with a row for each axis.

    It takes the running total of the mask's elements. The nth true one is where that first passes n, which a bisection
    finds, so the outputs are independent and lie inside the mask whatever the totals are.
    """

    op: ClassVar[str] = "non_zero"

    input: Any
    count: Any

    def _validate(self) -> None:
        self._set(input=extents("input", self.input), count=fields.extent("count", self.count))
        fields.integer("the number of sizes in input", len(self.input))

    @property
    def output_shape(self) -> tuple[Any, ...]:
        return len(self.input), self.count

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (Tensor("totals", (math.prod(self.input),), "i32"),)

    def sample_elements(self, rng: Rng, tensor: Tensor) -> Array:
        return np.sort(rng.integers(0, self.count + 1, tensor.shape, np.int32))

    def reference(self, inputs: Sequence[Array], constants: Mapping[str, Array]) -> list[Array]:
        (totals,), wanted = inputs, np.arange(self.count)
        first, span = np.zeros_like(wanted), len(totals)
        while span > 1:
            first += np.where(totals[first + span // 2 - 1] <= wanted, span // 2, 0)
            span -= span // 2
        return self._as_outputs(np.unravel_index(first, self.input))
