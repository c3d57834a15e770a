"""Compares two engines on a quantized model.

A value near the middle of two steps may round either way, and each one that does turns many more in the next layer. So
the results of two right engines lie so far apart that a wrong layer could hide in the difference. Layers are therefore
also compared one by one, with the same bytes as their inputs.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import onnx

from kernelwright.model import onnx_file
from kernelwright.model.comparison import Departure, relative_error
from kernelwright.ops.dtypes import Array, is_floating

Inputs: TypeAlias = Mapping[str, Array]
# Runs a model on the given inputs, and gives its outputs by name.
Engine: TypeAlias = Callable[[onnx.ModelProto, Inputs], Mapping[str, Array]]

_ROUNDINGS = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm")  # how the names of such operators start
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "QGemm", "QLinearConv", "QLinearMatMul")
# Many of their results are exact ties, which the steps after them could magnify. So a layer ends with them.
_AVERAGES = ("AveragePool", "QLinearAveragePool", "Resize")
# The share of a layer's results that may be more than one step off, where an activation has magnified a tie.
_ALLOWED_SHARE = 0.01


def is_quantized(model: onnx.ModelProto) -> bool:
    return any(node.op_type.startswith(_ROUNDINGS) for node in onnx_file.all_nodes(model.graph.node))


def rounding_noise(call: Callable[[Inputs], Mapping[str, Array]], inputs: Inputs) -> float:
    """How far a model's results move if some of its inputs round the other way."""

    def nudged(x: Array) -> Any:
        if _is_bytes(x):
            return x ^ (np.random.default_rng(0).random(x.shape) < 1 / 8).astype(x.dtype)
        return x * x.dtype.type(1 + 2**-9) if is_floating(x.dtype) else x

    expected, results = call(inputs), call({name: np.asarray(nudged(x)) for name, x in inputs.items()})
    return max(filter(math.isfinite, (relative_error(results[name], expected[name]) for name in expected)), default=0)


def first_wrong_layer(model: onnx.ModelProto, inputs: Inputs, ours: Engine, theirs: Engine) -> Departure | None:
    """The last node of the first layer that is wrong on their bytes, and the share of its results that are.

    A layer reaches from one product's input to the next one's, so a convolution keeps the epilogue that it has in the
    whole model.
    """
    if not (ends := _layer_ends(model, inputs)):
        return None
    expected = {name: x for name, x in theirs(onnx_file.with_outputs(model, ends), inputs).items() if _is_bytes(x)}
    if not expected:
        return None
    layers, given = _cut_at(model, expected)
    results = ours(layers, {**inputs, **given})
    for name, x in expected.items():
        if (share := float(np.mean(np.abs(results[name].astype(np.int16) - x) > 1))) > _ALLOWED_SHARE:
            return Departure(ends[name], share)
    return None


def _is_bytes(x: Array) -> bool:
    return x.itemsize == 1 and x.dtype.kind in "iu" and x.size > 0


def _layer_ends(model: onnx.ModelProto, inputs: Inputs) -> dict[str, onnx.NodeProto]:
    """The tensors that products read, and that averages and the model give, with their nodes. Some are floats."""
    ends = {value.name for value in model.graph.output}
    nodes = onnx_file.needed_nodes(model.graph.node, ends)
    ends |= {node.input[0] for node in nodes if node.op_type in _PRODUCTS}
    ends |= {node.input[0] for node in nodes if node.op_type == "DequantizeLinear" and node.output[0] in ends}
    averages = {node.output[0] for node in nodes if node.op_type in _AVERAGES}
    averages |= {node.output[0] for node in nodes if node.op_type == "QuantizeLinear" and node.input[0] in averages}
    ends |= averages
    computed = set(inputs)  # which leaves out weights that the file quantizes itself
    for node in nodes:
        if computed.intersection(onnx_file.tensors_read(node)):
            computed.update(node.output)
    ends &= computed
    return {name: node for node in nodes if node.op_type != "DequantizeLinear" for name in node.output if name in ends}


def _cut_at(model: onnx.ModelProto, values: Inputs) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """A copy that gives these tensors, and whose nodes read new inputs in their place. Also those inputs' values."""
    copy, twins = onnx_file.with_outputs(model, values), {name: f"{name} (given)" for name in values}
    for node in onnx_file.all_nodes(copy.graph.node):
        node.input[:] = [twins.get(name, name) for name in node.input]
    for name, x in values.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        copy.graph.input.append(onnx.helper.make_tensor_value_info(twins[name], element, x.shape))
    return copy, {twins[name]: x for name, x in values.items()}
