"""Writes nodes of an ATen graph as an ONNX model, for the importer to read.

Each tensor passes to and from the model with its axes in their order in memory, so a channels-last one is not copied.
Inside the model, float16 and bfloat16 are float. The nodes that PyTorch has in bfloat16 are listed, and run in bf16.
"""

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.fx import Node

from kernelwright.model.typical_sizes import default_symbol
from kernelwright.ops.sizes import symbol
from kernelwright.torch.compiler.values import (
    UnsupportedError,
    expression,
    first_result,
    hint,
    hints,
    is_dense,
    is_fixed,
    is_item,
    is_view,
    memory_order,
    shape_of,
    traced,
)

_OPSET = 23
_ELEMENTS = {
    torch.float32: TensorProto.FLOAT,
    torch.float16: TensorProto.FLOAT,
    torch.bfloat16: TensorProto.FLOAT,
    torch.bool: TensorProto.BOOL,
    torch.uint8: TensorProto.UINT8,
    torch.int8: TensorProto.INT8,
    torch.int16: TensorProto.INT16,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
}
# The types that differ in the model's inputs and outputs.
_PORT_ELEMENTS = {torch.float16: TensorProto.FLOAT16, torch.bfloat16: TensorProto.BFLOAT16}
_SIZE_ARITHMETIC = {operator.add: "Add", operator.sub: "Sub", operator.mul: "Mul"}


def require_served(tensor: Any, device: Any) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise UnsupportedError("an operand is computed from a dynamic size or from the data")
    if tensor.device != device or tensor.dtype not in _ELEMENTS:
        raise UnsupportedError(f"it has {tensor.dtype} on {tensor.device}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise UnsupportedError("it has a tensor that is no plain array")
    if 0 in hints(tensor):
        raise UnsupportedError("it has an empty tensor")


class Translation:
    """The model of some nodes. What else they read is a constant if it is among `constants`, and otherwise an input.

    A converter takes this object and its operator's arguments, and returns the name of each result.
    """

    def __init__(
        self,
        nodes: Sequence[Any],
        constants: Collection[Any],
        converters: Mapping[Any, Callable[..., Any]],
        device: Any,
    ) -> None:
        self._device = device  # tensors on any other are refused
        self.inputs: dict[Any, tuple[int, ...]] = {}  # the tensors, each with its memory order
        self.lengths: list[Any] = []  # nodes of sizes that no tensor has. Each is passed as the length of an array
        self.constants: list[Any] = []
        self.shapes: dict[str, tuple[Any, ...]] = {}  # of the model's inputs
        self.refused: dict[Any, str] = {}
        self.owners: dict[str, Any] = {}  # for each ONNX tensor, the node that it was written for
        self.names: dict[Any, Any] = {}
        self.in_bf16: set[str] = set()  # the names of nodes
        self._graph, self._known = onnx.GraphProto(name="part"), constants
        self._axes: dict[Any, tuple[str, int]] = {}  # for each dynamic size, the latest tensor and axis that has it
        self._symbols: dict[Any, Any] = {}
        self._roles: set[str] = set()
        for self.node in nodes:
            try:
                self._convert(self.node, converters)
            except UnsupportedError as error:
                self.refused[self.node.args[0] if is_item(self.node) else self.node] = str(error)
                self.names[self.node] = None

    def _convert(self, node: Any, converters: Mapping[Any, Callable[..., Any]]) -> None:
        if is_item(node):
            results = self.names[node.args[0]]
            if results and node.args[1] >= len(results) and node.users:
                raise UnsupportedError(f"its result {node.args[1]} is read")
            self.names[node] = results[node.args[1]] if results and node.users else None
        else:
            for source in node.all_input_nodes:
                if isinstance(traced(source), torch.Tensor):
                    self._note_sizes(source, self.name(source))
            self.names[node] = converters[node.target](self, *node.args, **node.kwargs)
        if isinstance(name := self.names[node], str):
            require_served(traced(node), self._device)
            if not is_view(node) and not is_dense(traced(node)):
                raise UnsupportedError("its result has gaps in memory")
            # With its shape, the importer can go on past a node that it refuses.
            sizes = [size if isinstance(size, int) else None for size in shape_of(node)]
            self._graph.value_info.append(helper.make_tensor_value_info(name, _ELEMENTS[traced(node).dtype], sizes))

    def _note_sizes(self, node: Any, name: str) -> None:
        self._axes |= {size: (name, axis) for axis, size in enumerate(shape_of(node)) if not isinstance(size, int)}

    @property
    def result(self) -> Any:
        """The fake result of the node at hand, or its first."""
        return first_result(self.node)

    def __call__(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(op, 1, *inputs, **attributes)[0]

    def several(self, op: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """Adds a node with `count` outputs."""
        names = list(map(self.name, inputs))
        if getattr(self.result, "dtype", None) == torch.bfloat16:
            self.in_bf16.add(self.node.name)
        outputs = [f"{self.node.name}.{len(self.owners) + i}" for i in range(count)]
        self.owners |= dict.fromkeys(outputs, self.node)
        self._graph.node.append(helper.make_node(op, names, outputs, self.node.name, **attributes))
        return outputs

    def name(self, value: Any) -> str:
        """Of a node's tensor, or of a new constant. None is an input that is left out."""
        if value is None or isinstance(value, str):
            return value or ""
        if not isinstance(value, Node):
            array, name = np.asarray(value), f"number.{len(self._graph.initializer)}"
            array = array.astype(np.float32) if array.dtype == float else array
            self._graph.initializer.append(numpy_helper.from_array(array, name))
            return name
        if value not in self.names:
            require_served(traced(value), self._device)
            self.names[value] = self._constant(value) if value in self._known else self._input(value)
        return self.names[value] or ""

    def _constant(self, node: Any) -> str:
        self.constants.append(node)
        return str(node.name)

    def _input(self, node: Any) -> str:
        tensor = traced(node)
        order = self.inputs[node] = memory_order(tensor)
        sizes = self._open(tensor.shape)
        self._add_input(node.name, tensor.dtype, [sizes[axis] for axis in order])
        name = self._transposed(node.name, np.argsort(order).tolist())
        return self("Cast", name, to=TensorProto.FLOAT) if tensor.dtype in _PORT_ELEMENTS else name

    def _open(self, shape: Sequence[Any]) -> list[Any]:
        """With a symbol of ours for each distinct dynamic size."""
        sizes = list(map(expression, shape))
        pattern = [size if isinstance(size, int) else None for size in sizes]
        for axis, size in enumerate(sizes):
            if pattern[axis] is None and size not in self._symbols:
                self._roles.add(role := default_symbol(pattern, axis, self._roles)[0])
                self._symbols[size] = symbol(role, hint(shape[axis]))
        return [self._symbols.get(size, size) for size in sizes]

    def _add_input(self, name: str, dtype: Any, shape: Sequence[Any]) -> None:
        element = (_ELEMENTS | _PORT_ELEMENTS)[dtype]
        self._graph.input.append(helper.make_tensor_value_info(name, element, None))
        self.shapes[name] = tuple(shape)

    def _transposed(self, name: str, order: Sequence[int]) -> str:
        return name if list(order) == sorted(order) else self("Transpose", name, perm=order)

    def typed(self, value: Any, dtype: Any = None) -> str:
        """A tensor or a number in a dtype, by default that of the result."""
        if (element := _ELEMENTS.get(dtype or self.result.dtype)) is None:
            raise UnsupportedError(f"it computes in {dtype or self.result.dtype}")
        if isinstance(value, Node):
            name = self.name(value)
            return name if _ELEMENTS[traced(value).dtype] == element else self("Cast", name, to=element)
        with np.errstate(over="ignore"):
            return self.name(np.array(value).astype(helper.tensor_dtype_to_np_dtype(element)))

    def has_size(self, size: Any) -> bool:
        """Whether it is fixed, or the length of an axis in the model."""
        return isinstance(expression(size), int) or expression(size) in self._axes

    def sizes(self, sizes: Sequence[Any]) -> str:
        """A vector of ints, expressions that pass `has_size`, and nodes."""
        if is_fixed(values := list(map(expression, sizes))):
            return self.name(np.array(values, np.int64))
        return self("Concat", *map(self._size, sizes), axis=0)

    def _size(self, size: Any) -> str:
        if isinstance(value := expression(size), int):
            return self.name([value])
        if value not in self._axes:
            if not isinstance(size, Node) or not isinstance(traced(size), torch.SymInt):
                raise UnsupportedError(f"the size {value} is not that of any tensor")
            if size.target in _SIZE_ARITHMETIC:
                return self(_SIZE_ARITHMETIC[size.target], *map(self._size, size.args))
            if size.target is operator.floordiv and value.is_nonnegative:  # ONNX's Div truncates
                return self("Div", *map(self._size, size.args))
            if hint(traced(size)) < 1:
                raise UnsupportedError(f"the size {value} is not positive")
            self.lengths.append(size)
            self._add_input(size.name, torch.uint8, self._open([traced(size)]))
            self._axes[value] = size.name, 0
        tensor, axis = self._axes[value]
        return self("Shape", tensor, start=axis, end=axis + 1)

    def add_output(self, node: Any) -> None:
        self.node, tensor = node, traced(node)
        name = self._transposed(self.names[node], memory_order(tensor))
        element = _PORT_ELEMENTS.get(tensor.dtype)
        name = self("Cast", name, to=element) if element else self("Identity", name)
        self._graph.output.append(helper.make_empty_tensor_value_info(name))

    def model(self, constants: Sequence[Any]) -> onnx.ModelProto:
        """With these values for `self.constants`."""
        model = helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", _OPSET)])
        for node, tensor in zip(self.constants, constants, strict=True):
            array = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
            model.graph.initializer.append(numpy_helper.from_array(array, node.name))
        return model
