"""Walks an ONNX graph: folds what is constant, converts what is supported, and lists all else.

Shapes are inferred node by node, so that folded shape arithmetic feeds the nodes after it, and the walk goes
on past a node at fault.
"""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model import onnx_file  # first, because it explains a missing onnx package

# isort: split
import onnx

from kernelwright.model import (
    onnx_arrays,
    onnx_constants,
    onnx_formulas,
    onnx_layers,
    onnx_products,
    onnx_reductions,
    onnx_refusals,
)
from kernelwright.model.graph import INDEX_DTYPE, Graph, Port, Shape
from kernelwright.model.onnx_node import FLOAT_TYPES, Source, UnknownShapeError
from kernelwright.ops.dtypes import Array

CONVERTERS = (
    onnx_layers.CONVERTERS
    | onnx_products.CONVERTERS
    | onnx_arrays.CONVERTERS
    | onnx_formulas.CONVERTERS
    | onnx_reductions.CONVERTERS
)

# Constants up to this size may be shapes, axes or scales, whose values shape inference needs.
_SHAPE_SIZED = 64


class Imported(NamedTuple):
    graph: Graph  # where there are faults, their nodes are cut out: what those read and write are ports
    faults: list[str]  # what is wrong with the inputs, the outputs and the nodes: a line for each cause
    blocked: list[str]  # nodes that are not at fault, but that a fault keeps from running
    open_inputs: list[str]  # those of the faults that other shapes would mend


def import_model(path: str | os.PathLike[str], shapes: Any = None) -> Imported:
    importer = _Importer(onnx_file.read_file(path), {} if shapes is None else shapes)
    faults = importer.faults + onnx_refusals.by_cause(importer.refused)
    blocked = onnx_refusals.consequences(importer.blocked, importer.dependent)
    return Imported(importer.graph, faults, blocked, importer.open_inputs)


def _type_name(element: int) -> str:
    known = element in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(element)).lower() if known else str(element)


class _Importer:
    def __init__(self, model: onnx.ModelProto, shapes: Any) -> None:
        self.model, self.opset, self.graph = model, onnx_file.opset(model), Graph()
        self.faults: list[str] = []  # of inputs, outputs and constants
        self.refused: list[tuple[onnx.NodeProto, str]] = []  # each with its cause
        self.dependent: list[onnx.NodeProto] = []  # refused only because an earlier node was
        self.unfolded: set[str] = set()  # tensors that would be constants but for an earlier fault
        self.cut: set[str] = set()  # the outputs of all nodes that are left out
        self.blocked: list[tuple[onnx.NodeProto, str]] = []  # each with the tensor whose shape it lacks
        self.open_inputs: list[str] = []
        self.types: dict[str, onnx.TypeProto] = {}
        self.aliases: dict[str, str] = {}
        self.declared = {value.name: value.type for value in model.graph.value_info}

        self._add_initializers(model.graph)
        inputs = onnx_file.graph_inputs(model.graph)
        inner = (name for node in model.graph.node for name in node.output)
        self.given = onnx_file.checked_shapes(shapes, (value.name for value in inputs), inner)
        for value in inputs:
            self._add_input(value.name, value.type)
        self._walk(model.graph)
        for value in model.graph.output:
            self._add_output(value.name)
        self._check_given_shapes()
        if self.faults or self.cut:  # what passes from one node at fault to the next is no work of ours
            written = self.graph.producers()
            self.graph.outputs = {name: port for name, port in self.graph.outputs.items() if port.tensor in written}
        self.graph.prune()

    def _set_type(self, name: str, type_: onnx.TypeProto) -> None:
        self.types[name] = type_
        if dtype := FLOAT_TYPES.get(self._element(name)):
            self.graph.dtypes[name] = dtype
        if (shape := onnx_file.fixed_shape(type_)) is not None:
            self.graph.shapes[name] = shape

    def _set_shape(self, name: str, shape: Shape, element: int | None = None) -> None:
        self._set_type(name, onnx.helper.make_tensor_type_proto(element or self._element(name), shape))

    def _element(self, name: str) -> int:
        """0 if it is not known."""
        return int(self.types[name].tensor_type.elem_type) if name in self.types else 0

    def _dtype(self, name: str) -> str | None:
        """None for a type that no kernel takes. Of the int64 tensors, only pooling indices have one."""
        return self.graph.dtypes.get(name, FLOAT_TYPES.get(self._element(name)))

    def _set_constant(self, name: str, value: Array) -> None:
        self.graph.constants[name] = value
        self._set_shape(name, value.shape, onnx.helper.np_dtype_to_tensor_dtype(value.dtype))

    def _add_initializers(self, graph: onnx.GraphProto) -> None:
        for name, tensor in onnx_file.initializers(graph).items():
            try:
                self._set_constant(name, onnx_file.array(tensor))
            except (ValueError, TypeError, KeyError, IndexError) as error:
                self.faults.append(f"the constant {name!r} is damaged: {error}")
                self.types[name] = onnx.TypeProto()

    def _add_input(self, name: str, type_: onnx.TypeProto) -> None:
        self.types[name] = type_
        if self._element(name) == onnx.TensorProto.INT64:
            self.graph.dtypes[name] = INDEX_DTYPE
        elif not self._dtype(name):
            self.faults.append(f"input {name!r} has the type {_type_name(self._element(name))}; use float or float16")
        try:
            self._set_shape(name, onnx_file.resolved_shape(name, type_, self.given.pop(name, None)))
        except InputError as error:
            self.faults.append(str(error))
            self.open_inputs.append(str(error))
            self.types[name] = onnx.helper.make_tensor_type_proto(self._element(name), None)
        self._add_port(self.graph.inputs, name)

    def _add_output(self, name: str) -> None:
        if name not in self.types:
            self.faults.append(f"output {name!r} is written by no node; the file is damaged")
        elif self._element(name) and not self._dtype(name) and self.aliases.get(name, name) in self.graph.constants:
            self.faults.append(f"output {name!r} has the type {_type_name(self._element(name))}; use float or float16")
        elif 0 in self.graph.shapes.get(name, ()):
            self.faults.append(f"output {name!r} is empty, with the shape {self.graph.shapes[name]}")
        else:
            self._add_port(self.graph.outputs, name)

    def _add_port(self, ports: dict[str, Port], name: str) -> None:
        tensor = self.aliases.get(name, name)
        if (dtype := self._dtype(name)) and 0 not in self.graph.shapes.get(tensor, (0,)):
            ports[name] = Port(tensor, dtype)

    def _check_given_shapes(self) -> None:
        for name, shape in self.given.items():
            if (found := self.graph.shapes.get(name, shape)) != shape:
                self.open_inputs.append(f"{name!r} is no input, and has the shape {found}, not {shape}")
                self.faults.append(self.open_inputs[-1])

    def _walk(self, graph: onnx.GraphProto) -> None:
        outputs = [value.name for value in graph.output]
        nodes = onnx_file.needed_nodes(graph.node, outputs)
        read = {name for node in nodes for name in onnx_file.tensors_read(node)}.union(outputs)
        for node in nodes:
            if node.op_type in ("MaxPool", "Dropout", "LayerNormalization") and not read.intersection(node.output[1:]):
                del node.output[1:]
            try:
                self._visit(node)
            except UnknownShapeError as error:
                self.blocked.append((node, error.args[0]))
                self._cut_out(node)
            except InputError as error:
                if self._follows_from_a_fault(node):
                    self.dependent.append(node)
                else:
                    self.refused.append((node, str(error)))
                self._cut_out(node)
            if self.cut and (node.op_type in ("Shape", "Size") or self._would_fold(node)):
                self.unfolded.update(name for name in node.output if name not in self.graph.constants)

    def _would_fold(self, node: onnx.NodeProto) -> bool:
        read = onnx_file.tensors_read(node)
        return all(name in self.unfolded or self.aliases.get(name, name) in self.graph.constants for name in read)

    def _follows_from_a_fault(self, node: onnx.NodeProto) -> bool:
        """Whether the node lacks a constant, or reads integers or a mask, that come from a node which is left out."""
        read = set(onnx_file.tensors_read(node))
        if node.op_type not in CONVERTERS:
            return bool(read & self.unfolded) and node.op_type in onnx_constants.FOLDED and self._would_fold(node)
        return bool(read & self.unfolded) or any(not self._dtype(name) for name in read & self.cut)

    def _cut_out(self, node: onnx.NodeProto) -> None:
        self.cut.update(node.output)
        for name in onnx_file.tensors_read(node):
            if self.aliases.get(name, name) not in self.graph.constants:
                self._add_port(self.graph.outputs, name)
        for name in filter(None, node.output):
            if not self._element(name):
                self._set_type(name, self.declared.get(name, onnx.TypeProto()))
            if name in self.given and name not in self.graph.shapes:
                self._set_shape(name, self.given[name], self._element(name) or onnx.TensorProto.FLOAT)
            if node.op_type == "MaxPool" and self._element(name) == onnx.TensorProto.INT64:
                self.graph.dtypes[name] = INDEX_DTYPE
            self._add_port(self.graph.inputs, name)

    def _visit(self, node: onnx.NodeProto) -> None:
        if missing := [name for name in onnx_file.tensors_read(node) if name not in self.types]:
            raise InputError(f"its input {missing[0]!r} is written by no node; the file is damaged")
        if node.domain not in onnx_file.STANDARD_DOMAINS:
            raise InputError(f"operators of the domain {node.domain!r} are not supported")
        if twice := [name for name in node.output if name in self.types]:
            raise InputError(f"its output {twice[0]!r} is written twice; the file is damaged")
        node.domain = ""
        if node.op_type == "CastLike" and len(node.input) == 2 and (element := self._element(node.input[1])):
            node.op_type = "Cast"
            node.attribute.append(onnx.helper.make_attribute("to", element))
            del node.input[1]
        inputs = [self.aliases.get(name, name) for name in node.input]
        read = {name: self.aliases.get(name, name) for name in onnx_file.tensors_read(node)}
        if node.op_type == "If" and inputs and inputs[0] in self.graph.constants:
            return self._inline_branch(node, bool(self.graph.constants[inputs[0]].any()))
        self._infer(node)
        if all(tensor in self.graph.constants for tensor in read.values()):
            return self._fold(node, {name: self.graph.constants[tensor] for name, tensor in read.items()})
        if node.op_type in ("Shape", "Size"):
            shape = Source(node, inputs, self.graph, self.opset).shape()
            return self._fold(node, {node.input[0]: np.broadcast_to(np.float32(0), shape)})
        self._convert(node, inputs)

    def _inline_branch(self, node: onnx.NodeProto, condition: bool) -> None:
        """PyTorch guards a squeeze with an If on the size of the axis."""
        wanted = "then_branch" if condition else "else_branch"
        branch = next((attribute.g for attribute in node.attribute if attribute.name == wanted), onnx.GraphProto())
        if len(branch.output) != len(node.output):
            raise InputError(f"its {wanted} does not give its outputs; the file is damaged")
        onnx_file.rename_own_tensors(branch, f"@{next(iter(node.output), '')}")
        self._add_initializers(branch)
        self._walk(branch)
        for outer, inner in zip(node.output, branch.output, strict=True):
            self.types[outer] = self.types.get(inner.name, onnx.TypeProto())
            self._alias(outer, self.aliases.get(inner.name, inner.name))

    def _alias(self, name: str, tensor: str) -> None:
        self.aliases[name] = tensor
        if tensor in self.graph.shapes:
            self._set_shape(name, self.graph.shapes[tensor])
        if tensor in self.graph.dtypes:
            self.graph.dtypes[name] = self.graph.dtypes[tensor]

    def _infer(self, node: onnx.NodeProto) -> None:
        """Checks the node against its schema, and gives its outputs their types."""
        if not onnx.defs.has(node.op_type, self.opset) or onnx.defs.get_schema(node.op_type, self.opset).deprecated:
            raise InputError(f"there is no such operator in opset {self.opset}")
        names = list(onnx_file.tensors_read(node))
        if not all(self.types[name].WhichOneof("value") for name in names):
            return
        constants = {name: self.graph.constants.get(self.aliases.get(name, name)) for name in names}
        values = {
            name: onnx.numpy_helper.from_array(value, name)
            for name, value in constants.items()
            if value is not None and value.size <= _SHAPE_SIZED
        }
        schema, types = onnx.defs.get_schema(node.op_type, self.opset), {name: self.types[name] for name in names}
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                schema,
                node,
                types,
                values,
                opset_imports=list(self.model.opset_import),
                ir_version=self.model.ir_version,
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
            raise InputError(f"it is not valid ONNX: {error}") from None
        for name, type_ in inferred.items():
            if name:
                self._set_type(name, type_)

    def _fold(self, node: onnx.NodeProto, inputs: Mapping[str, Array]) -> None:
        for name, value in onnx_constants.evaluate(node, self.opset, inputs).items():
            self._set_constant(name, value)

    def _convert(self, node: onnx.NodeProto, inputs: list[str]) -> None:
        if node.op_type not in CONVERTERS:
            raise InputError("this operator is not supported")
        source = Source(node, inputs, self.graph, self.opset)
        if not inputs or not self._element(node.input[0]):
            raise UnknownShapeError(next(iter(inputs), ""))
        self._check_types(node, source)
        result = source.named(CONVERTERS[node.op_type](source, inputs[0]))
        if source.unread:
            raise InputError(f"the attribute {', '.join(map(repr, source.unread))} is not supported")
        for position, name in enumerate(node.output):
            if name:
                tensor = name if position else result
                element = self._element(name) or self._element(node.input[0])
                self._set_type(name, onnx.helper.make_tensor_type_proto(element, self.graph.shapes.get(tensor)))
                if tensor != name:
                    self._alias(name, tensor)
        self.graph.nodes += source.nodes

    def _check_types(self, node: onnx.NodeProto, source: Source) -> None:
        if self._dtype(source.inputs[0]) is None:
            source.shape()  # where that is unknown too, an earlier fault is the cause
        if node.op_type == "MaxUnpool" and self._dtype(source.inputs[1]) != INDEX_DTYPE:
            raise InputError(f"its indices ({node.input[1]!r}) must come straight from a MaxPool or from an input")
        element = self._element(node.input[0])
        if element not in FLOAT_TYPES and not (
            node.op_type == "Identity" and self._dtype(source.inputs[0]) == INDEX_DTYPE
        ):
            raise InputError(f"it computes on {_type_name(element)}, but only float and float16 are supported")
