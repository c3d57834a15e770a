"""One ONNX node as a converter sees it: inputs by position, attributes by name, and a place for its results."""

from typing import Any

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import Graph, Node, Shape
from kernelwright.model.onnx_file import node_label
from kernelwright.ops.dtypes import Array


class UnknownShapeError(Exception):
    """The node needs the shape of a tensor that a faulty node or input has left open."""


class Source:
    """Remembers which attributes were read, so that none can be ignored by oversight."""

    def __init__(self, proto: onnx.NodeProto, inputs: list[str], graph: Graph) -> None:
        self.op, self.label, self.graph = proto.op_type, node_label(proto), graph
        self.inputs, self.outputs = inputs, list(proto.output)
        self.unread = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in proto.attribute}
        self.nodes: list[Node] = []
        self.same_as: str | None = None  # set if the output is just this tensor

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.unread.pop(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def has_input(self, position: int) -> bool:
        return position < len(self.inputs) and bool(self.inputs[position])

    def has_output(self, position: int) -> bool:
        return position < len(self.outputs) and bool(self.outputs[position])

    def _shape(self, name: str) -> Shape:
        if name not in self.graph.shapes:
            raise UnknownShapeError(name)
        return self.graph.shapes[name]

    def shape(self, position: int = 0) -> Shape:
        return self._shape(self.inputs[position])

    @property
    def inferred_shape(self) -> Shape:
        """Of the first output, as ONNX's shape inference has it."""
        self.shape()
        if self.outputs[0] not in self.graph.shapes:
            raise InputError("the shape of its output cannot be inferred")
        return self.graph.shapes[self.outputs[0]]

    def optional_constant(self, position: int, role: str) -> Array | None:
        """None also for an empty tensor, which older opsets use for an input that is left out."""
        if not self.has_input(position):
            return None
        name = self.inputs[position]
        if name not in self.graph.constants:
            self.shape()
            raise InputError(f"its {role} ({name!r}) must be constant, not computed from the model's inputs")
        value: Array = self.graph.constants[name]
        return value if value.size else None

    def constant(self, position: int, role: str) -> Array:
        value = self.optional_constant(position, role)
        if value is None:
            raise InputError(f"it has no {role}")
        return value

    def integers(self, position: int, role: str) -> list[int] | None:
        value = self.optional_constant(position, role)
        return None if value is None else [int(item) for item in value.reshape(-1)]

    def scalar(self, position: int, role: str, default: float) -> float:
        value = self.optional_constant(position, role)
        if value is not None and value.size != 1:
            raise InputError(f"its {role} must be one number, not an array of shape {value.shape}")
        return default if value is None else float(value.item())

    def axes(self, given: Any) -> list[int]:
        """Axes of the first input, counted from the front."""
        rank = len(self.shape())
        if not all(-rank <= axis < rank for axis in given) or len({axis % rank for axis in given}) != len(given):
            raise InputError(f"the axes {list(given)} are not distinct axes of the shape {self.shape()}")
        return [axis % rank for axis in given]

    def new_constant(self, value: Array) -> str:
        name = self.graph.new_tensor(self.outputs[0], value.shape)
        self.graph.constants[name] = np.asarray(value, np.float32)
        return name

    def add(self, node: Node, shape: Shape, *, last: bool = True) -> str:
        """Adds a node, by default from the first input to the first output, and returns its first output.

        One that is not `last` gets a new tensor instead.
        """
        node.inputs = node.inputs or self.inputs[:1]
        node.outputs = node.outputs or [self.outputs[0] if last else self.graph.new_tensor(self.outputs[0], shape)]
        node.labels = [self.label]
        if 0 in shape:
            raise InputError(f"its output would be empty, with the shape {shape}")
        self.graph.shapes.update(dict.fromkeys(node.outputs, shape))
        self.nodes.append(node)
        return node.outputs[0]
