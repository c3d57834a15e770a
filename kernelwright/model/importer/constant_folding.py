"""Constant folding: computes a node whose inputs are all known at load.

`onnx.reference` computes most operators. It applies one opset's rules to all versions of some, and has faults in a few
others; those are written out here. The tests compare every version of every operator in FOLDED with ONNX Runtime, and
any other is refused.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model import onnx_file
from kernelwright.model.importer import constant_windows
from kernelwright.model.importer.operators.resize import resized_constant
from kernelwright.ops.dtypes import Array

# The newest opset that has been compared with ONNX Runtime.
CHECKED_OPSET = 28

_BY_REFERENCE = """
    Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh Attention BitShift BitwiseAnd BitwiseNot
    BitwiseOr BitwiseXor BlackmanWindow Cast Ceil Celu CenterCropPad Clip Col2Im Compress Concat
    ConstantOfShape Conv Cos Cosh CumProd DFT DepthToSpace Det Div DynamicQuantizeLinear Einsum Elu Equal Erf Exp
    Expand EyeLike Flatten Floor Gather GatherElements GatherND Gelu Gemm GlobalAveragePool GlobalMaxPool Greater
    GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish InstanceNormalization
    IsInf IsNaN LRN LayerNormalization LeakyRelu Less LessOrEqual Log LpNormalization MatMul MatMulInteger Max Mean
    MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Neg NonZero Not OneHot Or PRelu Pad Pow QuantizeLinear
    RMSNormalization Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum Relu Reshape ReverseSequence RotaryEmbedding Round STFT ScatterElements Selu Shape
    Shrink Sigmoid Sign Sin Sinh Size Softplus SpaceToDepth Split Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Tile TopK
    Transpose Trilu Unique Where Xor
"""


class _Node(NamedTuple):
    proto: onnx.NodeProto
    opset: int


def is_folded(op: str, opset: int) -> bool:
    return op in FOLDED and onnx.defs.get_schema(op, opset).since_version <= CHECKED_OPSET


def why_not_folded(op: str, opset: int) -> str:
    if op not in FOLDED:
        return "this operator is not supported"
    return (
        f"opset {onnx.defs.get_schema(op, opset).since_version} changed this operator, which is computed on constants "
        f"only up to opset {CHECKED_OPSET}; export the model with an earlier opset"
    )


def evaluate(proto: onnx.NodeProto, opset: int, scope: Mapping[str, Array]) -> dict[str, Array]:
    """The node's outputs by name. `scope` has its inputs."""
    if not is_folded(proto.op_type, opset):
        raise InputError(why_not_folded(proto.op_type, opset))
    node, inputs = _Node(proto, opset), [scope[name] if name else None for name in proto.input]
    try:
        with np.errstate(all="ignore"):
            if proto.op_type in _OWN:
                attributes = {each.name: onnx.helper.get_attribute_value(each) for each in proto.attribute}
                results = _OWN[proto.op_type](node, *inputs, **attributes)
            else:
                results = _reference(node, *inputs)
        if any(proto.output[len(results) :]):
            raise InputError("its outputs for training are not supported; export the model for inference")
        return {name: np.asarray(value) for name, value in zip(proto.output, results, strict=False) if name}
    except InputError:
        raise
    except Exception as error:  # the evaluator raises whatever NumPy does
        raise InputError(f"its constant value cannot be computed: {error}") from None


def _reference(node: _Node, *inputs: Array | None, **attributes: Any) -> list[Array]:
    """By onnx.reference. `attributes`, if there are any, replace the node's own."""
    # Loaded only now: it takes longer than all the rest of a small model's import.
    from onnx.reference import ReferenceEvaluator

    names = ["" if value is None else f"input{i}" for i, value in enumerate(inputs)]
    outputs = [f"output{i}" for i in range(len(node.proto.output))]
    alone = onnx.helper.make_node(node.proto.op_type, names, outputs, **attributes)
    alone.attribute.extend(() if attributes else node.proto.attribute)
    feeds = {name: value for name, value in zip(names, inputs, strict=True) if value is not None}
    given = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
        for name, value in feeds.items()
    ]
    returned = list(map(onnx.helper.make_empty_tensor_value_info, outputs))
    graph = onnx.helper.make_graph([alone], "constant", given, returned)
    results: Any = ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, feeds)
    return list(results)


def _constant(node: _Node, **attributes: Any) -> list[Array]:
    ((kind, value),) = attributes.items()
    if kind in ("value", "sparse_value"):
        return [onnx_file.array(value)]
    return [np.array(value, np.float32 if "float" in kind else np.int64 if "int" in kind else object)]


def _dropout(node: _Node, x: Array, _ratio: Any = None, training: Any = None, **inactive: Any) -> list[Array]:
    if training:
        raise InputError("training mode is not supported; export the model for inference")
    return [x, np.ones(x.shape, bool)] if node.opset >= 12 else [x]


def _batch_normalization(
    node: _Node,
    x: Array,
    *statistics: Array,
    epsilon: float = 1e-5,
    momentum: float = 0,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Array]:
    if training_mode:
        raise InputError("training mode is not supported; export the model for inference")
    shape = (-1, *(1,) * (x.ndim - 2)) if spatial else x.shape[1:]
    scale, bias, mean, variance = (each.astype(float).reshape(shape) for each in statistics)
    return [((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype)]


def _softmax(node: _Node, x: Array, axis: int = 1) -> list[Array]:
    """Also LogSoftmax and Hardmax. Before opset 13 they take all the axes from `axis` on as one."""
    if node.opset >= 13:
        return _reference(node, x)
    (rows,) = _reference(node, x.reshape(math.prod(x.shape[:axis]), -1), axis=1)
    return [rows.reshape(x.shape)]


def _slice(node: _Node, x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> list[Array]:
    axes, steps = range(len(starts)) if axes is None else axes, [1] * len(starts) if steps is None else steps
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX clamps a start before the front to the first element even when going backwards.
        index[axis] = slice(max(int(start), -x.shape[axis]), int(end), int(step))
    return [x[tuple(index)]]


def _squeeze(node: _Node, x: Array, axes: Any = None) -> list[Array]:
    return [x.squeeze(tuple(np.ravel(axes)) if axes is not None and np.size(axes) else None)]


def _scatter_nd(node: _Node, x: Array, indices: Array, updates: Array, reduction: bytes = b"none") -> list[Array]:
    """onnx.reference takes one index at a time, and an assignment to a slice has one for each element."""
    if reduction != b"none":
        return _reference(node, x, indices, updates)
    y = x.copy()
    y[tuple(np.moveaxis(indices, -1, 0))] = updates
    return [y]


def _cast_like(node: _Node, x: Array, other: Array, **attributes: Any) -> list[Array]:
    cast = node._replace(proto=onnx.helper.make_node("Cast", [], node.proto.output))
    return _reference(cast, x, to=onnx.helper.np_dtype_to_tensor_dtype(other.dtype), **attributes)


def _dequantize(node: _Node, *inputs: Array | None, **attributes: Any) -> list[Array]:
    """onnx.reference starts at opset 19, which only added types."""
    return _reference(node._replace(opset=max(node.opset, 19)), *inputs)


def _resize(node: _Node, *inputs: Any, **attributes: Any) -> list[Array]:
    """By the rules of a live Resize."""
    return [resized_constant(node.proto, node.opset, inputs)]


def _without_node(function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    return lambda node, *inputs, **attributes: function(*inputs, **attributes)


# Each takes the node, its inputs by position and its attributes by name. An unknown attribute is thus an error.
_OWN: dict[str, Callable[..., list[Array]]] = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **{op: _without_node(function) for op, function in constant_windows.OPERATORS.items()},
    "BatchNormalization": _batch_normalization,
    "CastLike": _cast_like,
    "Constant": _constant,
    "CumSum": lambda node, x, axis, **_: _reference(node, x, axis.reshape(())),
    "DequantizeLinear": _dequantize,
    "Dropout": _dropout,
    "Identity": lambda node, x: [x],
    "ReduceSumSquare": lambda node, x, *axes, **_: [_reference(node, x, *axes)[0].astype(x.dtype)],
    "Resize": _resize,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Softsign": lambda node, x: [x / (1 + np.abs(x))],
    "Squeeze": _squeeze,
    "Unsqueeze": lambda node, x, axes: [np.expand_dims(x, tuple(np.ravel(axes)))],
    "Upsample": _resize,
}
FOLDED = frozenset((*_BY_REFERENCE.split(), *_OWN))
