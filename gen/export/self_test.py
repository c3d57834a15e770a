"""The data of `make check`: small enough to ship, yet every element of every output is checked.

Inputs and weights repeat a short random pattern. Each stretch of an output is stored as one weighted sum:
with random signs, the error of that sum is about the norm of the stretch's errors.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kernelwright.gen.export.library import Entry
from kernelwright.ops import MaxUnpool, Problem, Quant
from kernelwright.ops.dtypes import Array
from kernelwright.ops.problem import ImageProblem

# A prime, so that the pattern lines up with no row or channel.
PERIOD = 4093
# Weighted sums of this many 32-bit integers are exact in a double.
MAX_STRETCH = 1024
MULTIPLIER = 0x9E3779B1
# How many times the tolerance a sum may be off, in standard deviations of a kernel that is just within it.
MARGIN = 5


class Stored(NamedTuple):
    """An array as a pattern whose elements each stand `repeats` times, again and again."""

    pattern: Array
    shape: tuple[int, ...]
    repeats: int = 1

    @classmethod
    def whole(cls, array: Array) -> "Stored":
        return cls(array.ravel(), array.shape)

    @classmethod
    def periodic(cls, array: Array) -> "Stored":
        return cls(array.ravel()[:PERIOD], array.shape)

    def array(self) -> Array:
        return np.resize(np.repeat(self.pattern, self.repeats), self.shape)

    def encode(self) -> bytes:
        head = [math.prod(self.shape), self.pattern.size, self.pattern.itemsize, self.repeats]
        return np.array(head, "<u8").tobytes() + self.pattern.tobytes()


_ABSENT = Stored.whole(np.empty(0))


def case_data(entry: Entry) -> bytes:
    """One kernel's arrays, in the order in which the self-test reads them."""
    problem, rng = entry.problem, np.random.default_rng(0)
    inputs, operands = _inputs(problem, problem.sample_inputs(rng)), problem.sample_operands(rng)
    plain = entry.takes_weights or entry.takes_zero_point
    if plain:
        given = {"weights": Stored.periodic(operands["weights"])} if entry.takes_weights else {}
        constants = problem.prepare(**operands | {name: stored.array() for name, stored in given.items()})
        raw = [_ABSENT] * len(constants)
    else:
        given, prepared = {}, problem.prepare(**operands)
        shorten = isinstance(problem, ImageProblem)
        raw = [
            (Stored.periodic if shorten and name == "weights" else Stored.whole)(prepared[name])
            for name, _, _ in problem.constants
        ]
        constants = {tensor.name: stored.array() for tensor, stored in zip(problem.constants, raw, strict=True)}
    outputs = problem.reference([stored.array() for stored in inputs], constants)
    sums = [Stored.whole(_sums(output, problem.tolerance)) for output in outputs]
    bias = Stored.whole(constants["bias"][: operands["bias"].size]) if entry.takes_weights else _ABSENT
    arrays = [*inputs, *raw, *sums, given.get("weights", _ABSENT), bias, *_quants(operands if plain else {})]
    return b"".join(stored.encode() for stored in arrays)


def _inputs(problem: Problem, samples: list[Array]) -> list[Stored]:
    if isinstance(problem, MaxUnpool):
        # One plane of indices can serve all, unless they count across planes or some collide.
        repeats = problem.input[1] if problem.layout == "NHWC" else 1
        indices = Stored(problem.to_nchw(samples[1])[0, 0].ravel(), problem.input_shape, repeats)
        places = problem.to_nchw(problem.destinations(samples[1]))[0, 0]
        if problem.index_mode in ("plane", "window") and np.unique(places).size == places.size:
            return [Stored.periodic(samples[0]), indices]
    elif isinstance(problem, ImageProblem):
        return [Stored.periodic(sample) for sample in samples]
    # Nothing is known of the rules that other kernels' inputs obey.
    return [Stored.whole(sample) for sample in samples]


def _quants(operands: dict[str, Any]) -> list[Stored]:
    """The weights' scales if there is one for each channel, and three of the C struct."""
    quants = [operands.get(f"{role}_quant", Quant(1.0)) for role in ("input", "weight", "output")]
    scales = np.array(quants[1].scale, "<f4")
    structs = np.array([(np.ravel(quant.scale)[0], quant.zero_point) for quant in quants], "<f4,<i4")
    return [Stored.whole(scales) if scales.ndim else _ABSENT, Stored.whole(structs)]


def _weights(count: int) -> Array:
    """As the self-test's `weight` gives them."""
    mixed = np.arange(1, count + 1, dtype=np.uint32) * np.uint32(MULTIPLIER)
    top = ((mixed ^ mixed >> 15) * np.uint32(MULTIPLIER) >> 24).astype(np.float64)
    return np.where(top < 128, top - 255, top)


def _sums(output: Array, tolerance: float) -> Array:
    """The stretches' length, whether floats count by their bits, and then each stretch's sum and bound."""
    floating, stretch = output.dtype.kind == "f", min(MAX_STRETCH, max(1, output.size // 256))
    bits = floating and not tolerance
    values = np.zeros((-(-output.size // stretch), stretch))
    values.reshape(-1)[: output.size] = (output.view(f"u{output.itemsize}") if bits else output).ravel()
    with np.errstate(invalid="ignore"):
        sums = values @ _weights(stretch)
    if not tolerance:
        errors = np.zeros(len(values))
    elif floating:
        values[~np.isfinite(values)] = 0
        squares = np.einsum("ij,ij->i", values, values)
        # A stretch of small values may carry the rounding of larger terms that cancelled.
        errors = tolerance * np.sqrt(np.maximum(squares, max(squares.mean(), 0.25**2)))
    else:  # integers with a tolerance may round a tie either way
        errors = np.full(len(values), math.sqrt(stretch) / 3)
    bounds = MARGIN * 192 * errors  # 192 is the mean size of a weight
    return np.concatenate([[stretch, bits], np.stack([sums, bounds], axis=1).ravel()]).astype("<f8")
