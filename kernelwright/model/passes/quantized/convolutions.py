"""Lets a convolution of a dequantized tensor multiply bytes, if its weights are 8-bit values times a scale.

The weights were dequantized at import, and their integers are found again from the floats. So it does not matter what
lay between the file's bytes and the convolution: a transpose, a Gemm's alpha, or a batch norm that has been folded.
"""

from typing import Any, NamedTuple

import numpy as np

from kernelwright.model.graph import Graph, Layer
from kernelwright.model.passes.quantized.levels import Levels, read_levels
from kernelwright.ops import ConvTranspose, problem_from_dict
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import Array

_SPAN = 255  # from the least 8-bit value to the greatest
# How far from a multiple of its scale a weight may lie, in steps: a few roundings in f32 of the largest.
_SLACK = 2e-4
_SAMPLED = 8  # this many weights of a channel rule out nearly every wrong scale


class _Integers(NamedTuple):
    """Rows of floats as (values - zero) · scales, with a scale for each row."""

    values: Array  # i8
    zero: int
    scales: Array


def multiply_bytes(graph: Graph) -> None:
    producers = graph.producers()
    for layer in graph.nodes:
        if isinstance(layer, Layer) and isinstance(layer.problem, Convolution) and "weights" in layer.operands:
            source = producers.get(layer.inputs[0])
            if source and (levels := read_levels(graph, source)) and _to_bytes(layer, layer.problem, levels):
                layer.inputs = list(source.inputs)
    graph.prune()


def _to_bytes(layer: Layer, problem: Convolution, levels: Levels) -> bool:
    weights, axis = layer.operands["weights"], 2 if isinstance(problem, ConvTranspose) else 1
    by_channel = np.moveaxis(weights.reshape(problem.groups, -1, *weights.shape[1:]), axis, 1)
    if not (found := _as_integers(by_channel.reshape(problem.out_channels, -1))):
        return False
    arithmetic = {"dtype": levels.dtype, "weight_symmetric": not found.zero, "output_dtype": "f32"}
    layer.problem = problem_from_dict(problem.to_dict() | arithmetic)  # type: ignore[assignment]
    layer.operands = layer.operands | {
        "weights": np.moveaxis(found.values.reshape(by_channel.shape), 1, axis).reshape(weights.shape),
        "scale": found.scales * levels.scale,
        "quant": np.array([levels.zero, found.zero], np.int32),
    }
    return True


def _as_integers(rows: Array) -> _Integers | None:
    """None also if the rows would need zero points of their own, or if a sum of products could pass 32 bits."""
    if not np.isfinite(rows).all() or (scales := _scales(rows)) is None:
        return None
    values = np.rint(rows / scales[:, None].astype(np.float32))
    if (np.abs(values).sum(axis=1, dtype=np.float64) * _SPAN >= 2**31).any():
        return None
    # A negative factor that was folded into a channel has turned its -128 into 128.
    signs = np.where(values.max(axis=1) == 128, -1, 1) if np.abs(values).max() == 128 else np.ones(len(rows), int)
    values *= signs[:, None]
    low, high = int(values.min(initial=0)), int(values.max(initial=0))
    if high - low > _SPAN:
        return None
    zero = min(max(0, -128 - low), 127 - high)
    return _Integers((values + zero).astype(np.int8), zero, scales * signs)


def _scales(rows: Array) -> Array | None:
    """For each row, the largest number of which all its values are multiples, none more than 255 times it."""
    peaks = np.abs(rows).max(axis=1)
    peaks[peaks == 0] = 1
    shares = rows / peaks[:, None]
    counts: Array = np.arange(1, _SPAN + 1, dtype=np.float32)

    def misses(multiples: Array) -> Array:
        far: Array = np.abs(multiples - np.rint(multiples)) > _SLACK
        return far

    # A row's peak is 1 to 255 steps. Testing every count on every weight would be slow, so only the least count that
    # is still possible is tested on the whole row. If a weight rules it out, all other counts are tested on that one.
    possible: Any = ~misses(shares[:, :_SAMPLED, None] * counts).any(axis=1)
    doubtful = np.arange(len(rows))
    while doubtful.size:
        if not possible[doubtful].any(axis=1).all():
            return None
        wrong = misses(shares[doubtful] * counts[possible[doubtful].argmax(axis=1), None])
        refuted = wrong.any(axis=1)
        doubtful, witnesses = doubtful[refuted], wrong[refuted].argmax(axis=1)
        possible[doubtful] &= ~misses(shares[doubtful, witnesses, None] * counts)
    scales: Array = peaks.astype(np.float64) / counts[possible.argmax(axis=1)]
    return scales
