"""Compares a model's results with another engine's, and finds the node at which they part."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from kernelwright.model import onnx_file
from kernelwright.ops.dtypes import Array, Rng, is_floating

# Runs a model on the inputs that are being compared, and gives its outputs by name.
Engine: TypeAlias = Callable[[onnx.ModelProto], Mapping[str, Any]]

# ONNX Runtime's sigmoid is right only to about 1e-7, which is all that there is in a mask where nothing was found.
# So values are taken to have at least this size.
_LEAST_SCALE = 1e-3


class Departure(NamedTuple):
    node: onnx.NodeProto
    error: float


def made_up_input(rng: Rng, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Floats from 0 to 1 and any bytes, as pictures have them. Other integers are 1: an index, a length or a mask."""
    if is_floating(dtype) or dtype == np.uint8:
        return np.asarray(rng.random(shape) * (1 if is_floating(dtype) else 256), dtype)
    return np.ones(shape, dtype)


def relative_error(result: Array, expected: Array) -> float:
    """The relative L2 distance. Of integers and booleans, such as classes, the share that differs."""
    if result.shape != expected.shape:
        return math.inf
    if not is_floating(expected.dtype):
        return float(np.mean(result != expected)) if expected.size else 0.0
    finite = np.isfinite(expected)
    if not np.isfinite(result[finite]).all() or not np.array_equal(result[~finite], expected[~finite], equal_nan=True):
        return math.inf
    result, expected = result[finite].astype(np.float64), expected[finite].astype(np.float64)
    scale = max(float(np.linalg.norm(expected)), _LEAST_SCALE * math.sqrt(expected.size or 1))
    return float(np.linalg.norm(result - expected)) / scale


def first_departure(model: onnx.ModelProto, ours: Engine, theirs: Engine, tolerance: float) -> Departure | None:
    """Bisects over the models that end after each node, with all that is alive there as their outputs.

    The nodes before the cut are fused as they are in the whole model, so a fault of a fused kernel shows too, at the
    last of its nodes. That would not be so with every tensor as an output.
    """
    outputs = [value.name for value in model.graph.output]
    nodes = onnx_file.needed_nodes(model.graph.node, outputs)
    last_read = {name: position for position, node in enumerate(nodes) for name in onnx_file.tensors_read(node)}
    last_read |= dict.fromkeys(outputs, len(nodes))
    errors: dict[int, float] = {}

    def departs(last: int) -> bool:
        alive = [name for node in nodes[: last + 1] for name in node.output if last_read.get(name, 0) > last]
        expected = theirs(onnx_file.with_outputs(model, alive))
        # Sequences and empty tensors cannot be outputs of ours.
        names = [name for name in alive if isinstance(expected[name], np.ndarray) and expected[name].size]
        results = ours(onnx_file.with_outputs(model, names)) if names else {}
        errors[last] = max((relative_error(results[name], expected[name]) for name in names), default=0)
        return errors[last] > tolerance

    first = bisect.bisect_left(range(len(nodes)), True, key=departs)
    return Departure(nodes[first], errors[first]) if first < len(nodes) else None
