"""Outdated versions of operators, brought up to date so that converters and constant folding need not know them.

Opset 11 allows whatever opsets 7 to 10 do, and means the same by it, except as this module says. A few nodes that
ONNX's own checks refuse, though PyTorch writes them or the specification allows them, are mended here too.
"""

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model.importer.expansion import Expansion
from kernelwright.ops import fields

# The opset in which an operator's attributes became inputs, and those attributes in the order of the inputs.
_BECAME_INPUTS = {
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value")),
    "Slice": (10, ("starts", "ends", "axes")),
    "TopK": (10, ("k",)),
}
# These changed in other ways, and their converters know every version. A subgraph is of its node's opset.
_READ_AS_THEY_ARE = {"BatchNormalization", "Dropout", "If", "Loop", "Resize", "Scan", "Upsample"}


def needs_upgrade(op: str, opset: int) -> bool:
    return op in (*_MENDERS, "GroupNormalization") or (opset < 11 and op not in _READ_AS_THEY_ARE)


def upgrade(node: Expansion) -> int:
    """Changes the node in place, and returns the opset that it is then of."""
    if node.op == "GroupNormalization" and 18 <= node.opset < 21:
        _spread_over_channels(node)
        return 21
    if node.op in _MENDERS:
        _MENDERS[node.op](node)
    if node.op == "Scatter" and node.opset < 11:
        node.proto.op_type = "ScatterElements"
    since, attributes = _BECAME_INPUTS.get(node.op, (0, ()))
    if node.opset < since:
        _require_inputs(node, 1)
        for attribute in attributes:
            _turn_into_input(node, attribute)
    return max(node.opset, 11)


def _require_inputs(node: Expansion, count: int) -> None:
    if len(node.inputs) != count or not all(node.inputs):
        raise InputError(f"it is not valid ONNX: in opset {node.opset} its number of inputs must be {count}")


def _turn_into_input(node: Expansion, name: str) -> None:
    """One of another type stays an attribute, which the newer schema then refuses."""
    numeric = (onnx.AttributeProto.INT, onnx.AttributeProto.INTS, onnx.AttributeProto.FLOAT)
    given = [each for each in node.proto.attribute if each.name == name and each.type in numeric]
    if given:
        node.proto.attribute.remove(given[0])
    value = node.attribute(name)
    value = [value] if isinstance(value, int) else value
    node.proto.input.append(node.tensors.new_value(value, node.proto.input[0]) if given else "")


def _spread_over_channels(node: Expansion) -> None:
    """In opsets 18 to 20, a group norm's scale and bias have a value for each group."""
    _require_inputs(node, 3)
    groups = fields.integer("num_groups", node.attribute("num_groups"))
    if len(node.shape()) < 2 or not node.shape(1) == node.shape(2) == (groups,):
        raise InputError(f"in opset {node.opset} its scale and bias must have a value for each of {groups} groups")
    for position in (1, 2):
        column = node("Unsqueeze", node.inputs[position], [1])
        node.proto.input[position] = node("Reshape", node("Expand", column, [node.shape()[1] // groups]), [-1])


def _count_axes_from_the_front(node: Expansion) -> None:
    for attribute in node.proto.attribute:
        attribute.ints[:] = [axis + len(attribute.ints) if axis < 0 else axis for axis in attribute.ints]


def _add_axis_of_parts(node: Expansion) -> None:
    """A real signal must end in an axis of size 1."""
    if node.has_input(0) and len(node.shape()) == 2:
        node.proto.input[0] = node("Unsqueeze", node.inputs[0], [2])


def _widen_axes(node: Expansion) -> None:
    """ONNX's shape inference reads them only as int64."""
    if node.has_input(3) and (axes := node.value(node.inputs[3])) is not None and axes.dtype == np.int32:
        node.proto.input[3] = node.tensors.new_value(axes.astype(np.int64))


_MENDERS = {"Pad": _widen_axes, "STFT": _add_axis_of_parts, "Transpose": _count_axes_from_the_front}
