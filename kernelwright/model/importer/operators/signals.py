"""Fourier transforms, as products with constant matrices. Complex numbers have a last axis of two.

A product takes n² steps where a fast transform takes n·log n. But it runs at a convolution's rate, and frames of
speech are short.
"""

import math

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.importer.expansion import Expander, Expansion
from kernelwright.ops.dtypes import Array

MAX_LENGTH = 4096
_TURN = 2**-30


def _waves(length: int, samples: int, frequencies: int, sign: int) -> Array:
    """exp(±2πi · sample · frequency / length), with a row for each sample."""
    if not 1 <= length <= MAX_LENGTH:
        raise InputError(f"a transform must have from 1 to {MAX_LENGTH} points, not {length}")
    # The lowest and the highest frequency of a real signal are real. Where one is negative, PyTorch gives it the phase
    # +π, but the atan2 that its exporter spells out gives -π if the imaginary part is exactly 0. Turning all waves by
    # far less than a rounding error makes that part positive.
    roots: Array = np.exp(sign * 1j * (2 * np.pi * np.arange(length) / length + _TURN)).astype(np.complex64)
    return roots[np.outer(np.arange(samples), np.arange(frequencies)) % length]


def _as_real(node: Expansion, waves: Array) -> Array:
    """The real matrix that has the same effect: (sample, its part, frequency, its part)."""
    if (parts := node.shape()[-1]) not in (1, 2):
        raise InputError(f"the last axis of its input must have the size 1 (real) or 2 (complex), not {parts}")
    return np.stack([np.stack([each.real, each.imag], -1) for each in (waves, 1j * waves)[:parts]], 1)


def dft(node: Expansion) -> str:
    x, shape = node.inputs[0], node.shape()
    (axis,) = node.axes([int(node.scalar(2, "axis", -2)) if node.opset >= 20 else node.attribute("axis", 1)])
    if axis == len(shape) - 1:
        raise InputError("its axis cannot be the last, which holds the parts of each number")
    inverse, onesided = node.attribute("inverse"), node.attribute("onesided")
    size = node.fixed(shape[axis], "the length of the axis that it transforms")
    length = int(node.scalar(1, "dft_length", 2 * (size - 1) if inverse and onesided else size))
    half = length // 2 + 1
    samples = min(size, half if inverse and onesided else length)
    waves = _waves(length, samples, half if onesided and not inverse else length, 1 if inverse else -1)
    matrix = _as_real(node, waves / length if inverse else waves)
    if inverse and onesided:  # each frequency stands for its mirror image too, unless it is its own
        matrix = matrix[..., :1]
        matrix[1 : (length + 1) // 2] *= 2
    if samples < size:
        x = node("Slice", x, [0], [samples], [axis])
    others = [other for other in range(len(shape) - 1) if other != axis]
    order, outer = [*others, axis, len(shape) - 1], [shape[other] for other in others]
    rows = node("Reshape", node("Transpose", x, perm=order), [*outer, samples * shape[-1]])
    product = node("MatMul", rows, matrix.reshape(samples * shape[-1], -1))
    return node("Transpose", node("Reshape", product, [*outer, *matrix.shape[2:]]), perm=np.argsort(order).tolist())


def stft(node: Expansion) -> str:
    """A convolution whose channels are blocks of samples, as long as divides both a frame and the step."""
    if len(node.shape()) != 3:
        raise InputError(f"its signal must have the axes (batch, samples, 1 or 2), not the shape {node.shape()}")
    (batch, size, parts), step = node.shape(), int(node.scalar(1, "frame_step", 0))
    window = node.optional_constant(2, "window")
    given = node.integers(3, "frame_length") or [size if window is None else window.size]
    length = node.fixed(given[0], "with no window and no frame_length, the length of its signal")
    if step < 1 or (window is not None and window.shape != (length,)):
        raise InputError(f"its frame_step must be positive, and its window must have frame_length = {length} values")
    waves = _waves(length, length, length // 2 + 1 if node.attribute("onesided", 1) else length, -1)
    node.require(size, ">=", length, "to hold a frame, the length of its signal")
    matrix, block = _as_real(node, waves if window is None else waves * window[:, None]), math.gcd(length, step)
    weights = matrix.reshape(length // block, block * parts, -1).T
    whole = node("Slice", node.inputs[0], [0], [size // block * block], [1])
    blocks = node("Transpose", node("Reshape", whole, [batch, size // block, block * parts]), perm=[0, 2, 1])
    frames = node("Transpose", node("Conv", blocks, weights, strides=[step // block]), perm=[0, 2, 1])
    return node("Reshape", frames, [0, 0, *matrix.shape[2:]])


EXPANDERS: dict[str, Expander] = {"DFT": dft, "STFT": stft}
