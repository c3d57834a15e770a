"""The self-test's expected results, in a size that does not depend on the output's. check/samples.h reads them.

An output's sample is all of it or, if it is large, some windows of it. The sample is cut into stretches, and each is
stored as one sum with random weights. With random signs, a sum's error is about the norm of its elements' errors.
"""

import math
from collections.abc import Sequence

import numpy as np

from kernelwright.gen.export.seeded_arrays import draw, integers, stored_bytes
from kernelwright.ops import Tensor
from kernelwright.ops.dtypes import DTYPES, Array, Rng
from kernelwright.ops.windows import Window, dense_strides, first_offset, shape_of, whole

# With these, a stretch has at most 2,048 elements, and its weighted sum of 32-bit integers is exact in a double.
MAX_SAMPLE = 2**20
_STRETCHES = 512
# A sum may be off by this many standard deviations of a kernel that is just within its tolerance.
_MARGIN = 5
_MEAN_WEIGHT = 192


def sample_windows(rng: Rng, shape: Sequence[int]) -> list[Window]:
    """Where kernels go wrong: the first and the last corner, a strip along each axis, which crosses both borders and
    every seam between tiles, and two places at random."""
    if math.prod(shape) <= MAX_SAMPLE:
        return [whole(shape)]
    long_axes = [axis for axis, size in enumerate(shape) if size > 1]
    budget = MAX_SAMPLE // (4 + len(long_axes))
    block = _shrunk(shape, budget)
    corners = [whole(block), tuple(slice(size - length, size) for size, length in zip(shape, block, strict=True))]
    strips = [_shrunk(shape, budget, spared=axis) for axis in long_axes if block[axis] < shape[axis]]
    return corners + [_at_random(rng, shape, sizes) for sizes in (*strips, block, block)]


def _shrunk(shape: Sequence[int], budget: int, spared: int | None = None) -> list[int]:
    """Halves the longest axis until at most `budget` elements are left. The `spared` axis is cut last."""
    sizes = list(shape)
    while math.prod(sizes) > budget:
        longest = max(range(len(sizes)), key=lambda axis: 1.5 if axis == spared else sizes[axis])
        sizes[longest] = (sizes[longest] + 1) // 2
    return sizes


def _at_random(rng: Rng, shape: Sequence[int], sizes: Sequence[int]) -> Window:
    starts = rng.integers(0, np.subtract(shape, sizes), endpoint=True).tolist()
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


class Sample:
    """The values that the reference gives in some windows of an output."""

    def __init__(self, tensor: Tensor, windows: Sequence[Window], parts: Sequence[Array], by_bits: bool) -> None:
        """With `by_bits`, an element counts as the unsigned integer that has its bits, folded into 32 of them."""
        self._tensor, self._windows, self._by_bits = tensor, windows, by_bits
        flat = np.concatenate([part.ravel() for part in parts])
        if by_bits:
            bits = flat.view(DTYPES[DTYPES[tensor.dtype].bits].numpy).astype(np.uint64)
            flat = (bits + 2 * (bits >> 32)).astype(np.uint32)
        values = flat.astype(np.float64)
        self._finite = np.where(np.isfinite(values), values, 0)
        self._non_finite = np.select([np.isnan(values), np.isinf(values)], [2, np.sign(values)])
        drawn = draw(1, np.arange(flat.size), 256)
        self._weights = np.where(drawn < 128, drawn - 255, drawn)
        count = min(flat.size, _STRETCHES)
        self._starts = np.arange(count) * flat.size // count

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)

    def norms(self) -> Array:
        """Of each stretch's weighted elements."""
        norms: Array = np.sqrt(self._sums((self._finite * self._weights) ** 2))
        return norms

    def distance(self, other: "Sample") -> float:
        """The relative L2 distance of a sample of the same windows."""
        return float(np.linalg.norm(other._finite - self._finite) / (np.linalg.norm(self._finite) + 1e-30))

    def bounds(self, tolerance: float) -> Array:
        """How far each sum may be off, for a kernel with that tolerance."""
        if not tolerance:
            return np.zeros(len(self._starts))
        if DTYPES[self._tensor.dtype].is_float:
            squares = self._sums(self._finite**2)
            # A stretch of small values may carry the rounding of larger terms that cancelled.
            errors = tolerance * np.sqrt(np.maximum(squares, max(squares.mean(), 0.25**2)))
        else:  # integers with a tolerance may round a tie either way
            errors = np.sqrt(self._sums(np.ones_like(self._finite))) / 3
        bounds: Array = _MARGIN * _MEAN_WEIGHT * errors
        return bounds

    def encode(self, bounds: Array) -> bytes:
        strides = dense_strides(self._tensor.shape)
        head = integers(self._by_bits, self._finite.size, len(self._starts), len(strides))
        windows = [
            integers(first_offset(window, strides), *np.ravel([shape_of(window), strides], order="F"))
            for window in self._windows
        ]
        sums = [self._sums(values * self._weights) for values in (self._finite, self._non_finite)]
        stretches = np.stack([*sums, bounds], axis=1).astype("<f8")
        return head + stored_bytes(b"".join(windows)) + stored_bytes(stretches.tobytes())
