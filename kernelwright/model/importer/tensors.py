"""What is known of a file's tensors during its import: types, shapes, values, and which are inputs and outputs."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model import onnx_file
from kernelwright.model.graph import INDEX_DTYPE, Graph, Port, Shape
from kernelwright.model.importer.size_tensors import as_constant
from kernelwright.model.importer.source import ELEMENT_DTYPES
from kernelwright.model.size_rules import Dimension, SizeRules, readable
from kernelwright.model.typical_sizes import default_symbol
from kernelwright.ops.dtypes import Array, is_floating
from kernelwright.ops.problem import MAX_ELEMENTS
from kernelwright.ops.sizes import Size, symbol, symbols

_NO_TENSOR = "is a sequence or an optional, which only the nodes inside a model may pass on; use tensors"


def type_name(element: int) -> str:
    known = element in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(element)).lower() if known else str(element)


def _only_unpooled(name: str, graph: onnx.GraphProto) -> bool:
    """Whether the tensor is read as the indices of MaxUnpool nodes, and as nothing else."""
    copies, unpooled = {name}, False
    for node in graph.node:
        if copies.isdisjoint(onnx_file.tensors_read(node)):
            continue
        if node.op_type == "Identity":
            copies.update(node.output)
        elif node.op_type == "MaxUnpool" and copies.intersection(node.input[1:2]):
            unpooled = True
        else:
            return False
    return unpooled and copies.isdisjoint(value.name for value in graph.output)


class Tensors:
    """The base of the importer. It starts with the file's constants and inputs; the walk adds the other tensors."""

    def __init__(self, graph: onnx.GraphProto, shapes: Any, typical_values: Mapping[str, int]) -> None:
        self.graph = Graph(sizes=SizeRules(typical_values))
        self.faults: list[str] = []  # of inputs, outputs and constants
        self.open_inputs: list[str] = []
        self.types: dict[str, onnx.TypeProto] = {}
        self.aliases: dict[str, str] = {}
        self.computed: dict[str, Array] = {}  # the tensors that the file computes from open sizes
        self.open_sizes: dict[str, Size] = {}  # by their text, which ONNX's inference passes on as a name
        self.containers: dict[str, tuple[str, ...]] = {}  # the tensors in each sequence and optional
        self._numbers = itertools.count()
        self._typical_by_name: dict[int | str, int] = {}

        self.add_initializers(graph)
        inputs = onnx_file.graph_inputs(graph)
        inner = (name for node in graph.node for name in node.output)
        self.given = onnx_file.checked_shapes(shapes, (value.name for value in inputs), inner)
        given_sizes = [size for shape in self.given.values() for size in shape if isinstance(size, Size)]
        self.symbol_names = {name for size in given_sizes for name in symbols(size)}
        for value in inputs:
            if value.type.tensor_type.elem_type == onnx.TensorProto.INT64 and _only_unpooled(value.name, graph):
                self.graph.dtypes[value.name] = INDEX_DTYPE
            self._add_input(value.name, value.type)

    def refuse_shapes(self, fault: str) -> None:
        self.faults.append(fault)
        self.open_inputs.append(fault)

    def _set_type(self, name: str, type_: onnx.TypeProto) -> None:
        self.types[name] = type_
        if (dtype := ELEMENT_DTYPES.get(self._element(name))) and not self._is_index(name):
            self.graph.dtypes[name] = dtype
        if (sizes := onnx_file.dimensions(type_)) is not None:
            shape = tuple(self.open_sizes.get(size) if isinstance(size, str) else size for size in sizes)
            if None not in shape:
                self.graph.shapes[name] = shape

    def _set_shape(self, name: str, shape: Shape | None, element: int | None = None) -> None:
        self.open_sizes |= {str(size): size for size in shape or () if isinstance(size, Size)}
        sizes = shape and [str(size) if isinstance(size, Size) else size for size in shape]
        self._set_type(name, onnx.helper.make_tensor_type_proto(element or self._element(name), sizes))

    def _with_symbols(self, name: str, shape: Shape) -> Shape:
        """An input's shape with a symbol of its own for each None. Equal names in a file need not mean equal sizes,
        but they give equal typical values."""
        in_file = onnx_file.dimensions(self.types[name]) or []
        sizes, pattern = list(shape), [None if isinstance(size, Size) else size for size in shape]
        for axis, size in enumerate(shape):
            if pattern[axis] is None:
                ((role, value),) = (
                    [default_symbol(pattern, axis, self.symbol_names)] if size is None else symbols(size).items()
                )
                self.symbol_names.add(role)
                if size is None and len(in_file) == len(shape) and in_file[axis] not in ("?", 0):
                    value = self._typical_by_name.setdefault(in_file[axis], value)
                sizes[axis] = symbol(role, self.graph.sizes.typical_values.get(role, value))
                self.graph.sizes.dimensions.append(Dimension(sizes[axis], name, axis))
        self.graph.sizes.require(math.prod(sizes), "<=", MAX_ELEMENTS, f"the number of elements in input {name!r}")
        return tuple(sizes)

    def _element(self, name: str) -> int:
        """0 if it is not known."""
        return int(self.types[name].tensor_type.elem_type) if name in self.types else 0

    def _dtype(self, name: str) -> str | None:
        """None for a type that no kernel takes."""
        return self.graph.dtypes.get(name, ELEMENT_DTYPES.get(self._element(name)))

    def _is_index(self, name: str) -> bool:
        """Whether the tensor has pooling indices, which are int64 in the file and narrower in kernels."""
        return self._element(name) == onnx.TensorProto.INT64 and self.graph.dtypes.get(name) == INDEX_DTYPE

    def _unsupported_type(self, name: str) -> str:
        supported = "float, float16, bfloat16, double, bool or an integer type"
        return f"has the type {type_name(self._element(name))}; use {supported}"

    def _known(self, name: str) -> Array | None:
        """The value of a constant, or of a tensor that is computed from open sizes."""
        tensor = self.resolved(name)
        value: Array | None = self.graph.constants.get(tensor, self.computed.get(tensor))
        return value

    def _set_constant(self, name: str, value: Array) -> None:
        self.graph.constants[name] = value
        self._set_shape(name, value.shape, onnx.helper.np_dtype_to_tensor_dtype(value.dtype))

    def _set_computed(self, name: str, value: Array, element: int) -> None:
        if (constant := as_constant(value, onnx.helper.tensor_dtype_to_np_dtype(element))) is not None:
            return self._set_constant(name, constant)
        self.computed[name] = value
        self._set_shape(name, value.shape, element)

    def _alias(self, name: str, tensor: str) -> None:
        self.aliases[name] = tensor
        if tensor in self.graph.shapes:
            self._set_shape(name, self.graph.shapes[tensor])
        if tensor in self.graph.dtypes:
            self.graph.dtypes[name] = self.graph.dtypes[tensor]

    def resolved(self, name: str) -> str:
        """The tensor's name in the graph."""
        return self.aliases.get(name, name)

    def bind(self, name: str, other: str) -> None:
        """Makes `name` another name of a tensor or a sequence that the walk has met."""
        self.types[name] = self.types.get(other, onnx.TypeProto())
        self._alias(name, self.resolved(other))

    def new_name(self, hint: str) -> str:
        while (name := f"{hint}@{next(self._numbers)}") in self.types:
            pass
        return name

    def new_value(self, value: Any, like: str = "") -> str:
        """A constant, or a tensor of open sizes. Floats take the type of the tensor `like`."""
        name, array = self.new_name("value"), np.asarray(value)
        if array.dtype == object or not array.size:
            self._set_computed(name, array, onnx.TensorProto.INT64)
        elif is_floating(array.dtype):
            dtype = onnx.helper.tensor_dtype_to_np_dtype(self._element(like) or onnx.TensorProto.FLOAT)
            with np.errstate(over="ignore"):
                self._set_constant(name, array.astype(dtype))
        else:
            self._set_constant(name, array)
        return name

    def _settle_if_empty(self, name: str) -> None:
        """An empty tensor of a fixed shape is a constant, so that what is computed from it alone is folded."""
        shape = self.graph.shapes.get(name, ())
        if 0 in shape and not any(isinstance(size, Size) for size in shape):
            self.aliases.pop(name, None)
            self._set_constant(name, np.empty(shape, onnx.helper.tensor_dtype_to_np_dtype(self._element(name))))

    def add_initializers(self, graph: onnx.GraphProto) -> None:
        for name, tensor in onnx_file.initializers(graph).items():
            try:
                self._set_constant(name, onnx_file.array(tensor))
            except (ValueError, TypeError, KeyError, IndexError) as error:
                self.faults.append(f"the constant {name!r} is damaged: {error}")
                self.types[name] = onnx.TypeProto()

    def _add_input(self, name: str, type_: onnx.TypeProto) -> None:
        self.types[name] = type_
        if type_.WhichOneof("value") in ("sequence_type", "optional_type"):
            return self.faults.append(f"input {name!r} {_NO_TENSOR}")
        if not self._dtype(name):
            self.faults.append(f"input {name!r} {self._unsupported_type(name)}")
        try:
            shape = onnx_file.resolved_shape(name, type_, self.given.pop(name, None))
            self._set_shape(name, self._with_symbols(name, shape))
        except InputError as error:
            self.refuse_shapes(str(error))
            self.types[name] = onnx.helper.make_tensor_type_proto(self._element(name), None)
        self._add_port(self.graph.inputs, name)

    def _add_output(self, name: str) -> None:
        if name not in self.types:
            self.faults.append(f"output {name!r} is written by no node; the file is damaged")
        elif self.resolved(name) in self.containers:
            self.faults.append(f"output {name!r} {_NO_TENSOR}")
        elif self._element(name) and not self._dtype(name) and self._known(name) is not None:
            self.faults.append(f"output {name!r} {self._unsupported_type(name)}")
        elif 0 in self.graph.shapes.get(name, ()):
            self.faults.append(readable(f"output {name!r} is empty, with the shape {self.graph.shapes[name]}"))
        else:
            self._add_port(self.graph.outputs, name)

    def _add_port(self, ports: dict[str, Port], name: str) -> None:
        tensor = self.resolved(name)
        if (dtype := self._dtype(name)) and 0 not in self.graph.shapes.get(tensor, (0,)):
            is_wider = self._is_index(name) or self._element(name) == onnx.TensorProto.DOUBLE
            in_file = onnx.helper.tensor_dtype_to_np_dtype(self._element(name)).name if is_wider else None
            ports[name] = Port(tensor, dtype, in_file)

    def _check_given_shapes(self) -> None:
        for name, shape in self.given.items():
            found = self.graph.shapes.get(name, shape)
            fixed = [(own, size) for own, size in zip(found, shape, strict=False) if isinstance(size, int)]
            subject = f"to have the shape that was given, each size of {name!r}"
            if len(found) != len(shape) or not all(self.graph.sizes.require(a, "==", b, subject) for a, b in fixed):
                self.refuse_shapes(readable(f"{name!r} is no input, and has the shape {found}, not {shape}"))
