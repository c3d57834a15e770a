"""The self-test's inputs. A small array is stored; a large one is a seed, from which check/arrays.h generates it."""

import math
from typing import NamedTuple

import numpy as np

from kernelwright.ops import MaxUnpool, Tensor
from kernelwright.ops.dtypes import ALL_DTYPES, DTYPES, Array, Rng, dtype_name, is_floating
from kernelwright.ops.windows import LazyArray, dense_strides

_STORED, _UNIFORM, _POOLED_VALUES, _POOLED_INDICES = range(4)
_MULTIPLIER = np.uint32(0x9E3779B1)


class Encoded(NamedTuple):
    """An array's values, and the bytes from which the C program gets the same."""

    values: LazyArray
    data: bytes


def integers(*values: int) -> bytes:
    return np.array(values, "<i8").tobytes()


def _head(kind: int, dtype: str, length: int) -> bytes:
    return integers(kind, list(ALL_DTYPES).index(dtype), length)


def stored(array: Array) -> Encoded:
    return Encoded(
        LazyArray(array.shape, array.take),
        _head(_STORED, dtype_name(array.dtype, among=ALL_DTYPES), array.size) + array.tobytes(),
    )


def stored_bytes(data: bytes) -> bytes:
    """For C structs. The C program gets NULL for no bytes."""
    return _head(_STORED, "u8", len(data)) + data


def draw(seed: int, indices: Array, count: int) -> Array:
    """Those numbers of a seed's random sequence, from 0 to count - 1."""
    mixed = (indices + seed).astype(np.uint32) * _MULTIPLIER
    mixed = (mixed ^ mixed >> 15) * _MULTIPLIER
    mixed = (mixed ^ mixed >> 13) * _MULTIPLIER
    drawn: Array = mixed.astype(np.uint64) * np.uint64(count) >> np.uint64(32)
    return drawn.view(np.int64)


def _seed(rng: Rng) -> int:
    return int(rng.integers(2**32))


class _Uniform(NamedTuple):
    """Values (low + draw) × 2^exponent, all of which the dtype holds exactly: no rounding can differ in C."""

    seed: int
    low: int
    choices: int
    exponent: int

    @classmethod
    def like(cls, rng: Rng, examples: Array) -> "_Uniform":
        """Over the range that the examples span, and on their grid: exact sums and ties stay as likely as there."""
        lowest, highest, exponent = float(examples.min()), float(examples.max()), 0
        if is_floating(examples.dtype):
            dtype = ALL_DTYPES[dtype_name(examples.dtype, among=ALL_DTYPES)]
            exponent = max(math.frexp(max(-lowest, highest))[1] - dtype.fraction_bits - 1, 1 - dtype.max_exponent)
            used_bits = int(np.bitwise_or.reduce(np.ldexp(examples.astype(float), -exponent).astype(np.int64), None))
            exponent += max(0, (used_bits & -used_bits).bit_length() - 1)
        elif highest - lowest >= 2**32 or max(-lowest, highest) > 2**53:  # `draw` gives 32 bits, and `at` needs doubles
            lowest = -(2**31) if lowest < 0 else 0
            highest = lowest + 2**32 - 1
        low, high = (math.trunc(math.ldexp(value, -exponent)) for value in (lowest, highest))
        return cls(_seed(rng), low, high - low + 1, exponent)

    def at(self, offsets: Array, dtype: str) -> Array:
        values: Array = (draw(self.seed, offsets, self.choices) + self.low) * 2.0**self.exponent
        return values.astype(DTYPES[dtype].numpy)


def generated(rng: Rng, tensor: Tensor, examples: Array) -> Encoded:
    """Independent random elements, over the range of the examples."""
    uniform = _Uniform.like(rng, examples)
    values = LazyArray(tensor.shape, lambda offsets: uniform.at(offsets, tensor.dtype))
    return Encoded(values, _head(_UNIFORM, tensor.dtype, tensor.size) + integers(*uniform))


class _PoolingAxis(NamedTuple):
    size: int
    full_size: int
    kernel: int
    stride: int
    pad: int
    index_stride: int
    seed: int


def pooled(rng: Rng, problem: MaxUnpool, examples: Array) -> list[Encoded]:
    """Values and indices as a pooling gives them: each index in its own window, and equal values at equal indices."""
    columns = [
        problem.input,
        problem.output,
        (1, 1, *problem.kernel),
        (1, 1, *problem.stride),
        (0, 0, *problem.pads_before),
        problem.index_strides,
        [_seed(rng) for _ in problem.input],
    ]
    axes = [_PoolingAxis(*row) for row in zip(*map(problem.in_layout, columns), strict=True)]
    relative, uniform, (x, indices) = problem.index_mode == "window", _Uniform.like(rng, examples), problem.inputs

    def origins(elements: Array) -> tuple[Array, Array]:
        """Each element's offset in the full-size tensor, and its index."""
        offset, index = np.zeros_like(elements), np.zeros_like(elements)
        for axis, step, full_step in zip(
            axes, dense_strides(x.shape), dense_strides(problem.output_shape), strict=True
        ):
            start = elements // step % axis.size * axis.stride - axis.pad
            position = np.clip(start + draw(axis.seed, elements, axis.kernel), 0, axis.full_size - 1)
            offset += position * full_step
            index += (np.clip(position - start, 0, axis.kernel - 1) if relative else position) * axis.index_stride
        return offset, index.astype(DTYPES[indices.dtype].numpy)

    single = [_PoolingAxis(1, 1, 1, 1, 0, 0, 0)] * (5 - len(axes))
    pooling = integers(relative, *(number for axis in single + axes for number in axis))
    return [
        Encoded(
            LazyArray(x.shape, lambda elements: uniform.at(origins(elements)[0], x.dtype)),
            _head(_POOLED_VALUES, x.dtype, x.size) + integers(*uniform) + pooling,
        ),
        Encoded(
            LazyArray(x.shape, lambda elements: origins(elements)[1]),
            _head(_POOLED_INDICES, indices.dtype, x.size) + pooling,
        ),
    ]
