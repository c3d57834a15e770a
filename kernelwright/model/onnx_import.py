"""Walks an ONNX graph: folds what is constant, converts what is supported, and lists all else.

Shapes are inferred node by node, so that folded shape arithmetic feeds the nodes after it, and the walk goes
on past a node at fault. ONNX's own inference checks each node and gives its outputs' types. The converters work out
the shapes, which may hold open sizes.
"""

import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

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
    onnx_sizes,
)
from kernelwright.model.graph import INDEX_DTYPE, Graph, Port, Shape
from kernelwright.model.onnx_node import FLOAT_TYPES, Source, UnknownShapeError
from kernelwright.model.size_rules import Dimension, readable
from kernelwright.model.size_tensors import as_constant, cannot_stay_open, objects
from kernelwright.model.typical_sizes import default_symbol
from kernelwright.ops.dtypes import Array
from kernelwright.ops.problem import MAX_ELEMENTS
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.sizes import Size, UndecidedError, symbol, symbols
from kernelwright.ops.valid_sizes import values_that_meet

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


def import_model(path: str | os.PathLike[str], shapes: Any = None, override: bool = False) -> Imported:
    """The symbols get other typical values if theirs do not meet the model's requirements.

    With `override`, `shapes` has all the inputs, and the sizes that the file gives them do not count.
    """

    def read() -> onnx.ModelProto:
        model = onnx_file.read_file(path)
        for value in onnx_file.graph_inputs(model.graph) if override else ():
            value.type.tensor_type.ClearField("shape")
        return model

    shapes = {} if shapes is None else shapes
    importer = _Importer(read(), shapes, {})
    rules = importer.graph.sizes
    values = values_that_meet(rules.requirements, rules.symbols)
    if isinstance(values, Requirement):
        importer.refuse_shapes(
            rules.with_advice(f"found no size that fits: {values.demand}{values.limit}, not {values.value}")
        )
    elif values != rules.symbols:  # a typical value is part of its symbol, and so of every shape
        importer = _Importer(read(), shapes, values)
    faults = importer.faults + onnx_refusals.by_cause(importer.refused)
    open_inputs = importer.open_inputs + onnx_refusals.by_cause(importer.undecided)
    blocked = onnx_refusals.consequences(importer.blocked, importer.dependent)
    return Imported(importer.graph, faults, blocked, open_inputs)


def _type_name(element: int) -> str:
    known = element in onnx.TensorProto.DataType.values()
    return str(onnx.TensorProto.DataType.Name(element)).lower() if known else str(element)


class _Importer:
    def __init__(self, model: onnx.ModelProto, shapes: Any, typical_values: Mapping[str, int]) -> None:
        self.model, self.opset, self.graph = model, onnx_file.opset(model), Graph()
        self.faults: list[str] = []  # of inputs, outputs and constants
        self.refused: list[tuple[onnx.NodeProto, str]] = []  # each with its cause
        self.undecided: list[tuple[onnx.NodeProto, str]] = []  # those of them that only an open size keeps out
        self.dependent: list[onnx.NodeProto] = []  # refused only because an earlier node was
        self.unfolded: set[str] = set()  # tensors that would be constants but for an earlier fault
        self.cut: set[str] = set()  # the outputs of all nodes that are left out
        self.blocked: list[tuple[onnx.NodeProto, str]] = []  # each with the tensor whose shape it lacks
        self.open_inputs: list[str] = []
        self.types: dict[str, onnx.TypeProto] = {}
        self.aliases: dict[str, str] = {}
        self.computed: dict[str, Array] = {}  # the tensors that the file computes from open sizes
        self.open_sizes: dict[str, Size] = {}  # by their text, which ONNX's inference passes on as a name
        self.typical_values = typical_values
        self.declared = {value.name: value.type for value in model.graph.value_info}

        self._add_initializers(model.graph)
        inputs = onnx_file.graph_inputs(model.graph)
        inner = (name for node in model.graph.node for name in node.output)
        self.given = onnx_file.checked_shapes(shapes, (value.name for value in inputs), inner)
        given_sizes = [size for shape in self.given.values() for size in shape if isinstance(size, Size)]
        self.symbol_names = {name for size in given_sizes for name in symbols(size)}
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

    def refuse_shapes(self, fault: str) -> None:
        self.faults.append(fault)
        self.open_inputs.append(fault)

    def _set_type(self, name: str, type_: onnx.TypeProto) -> None:
        self.types[name] = type_
        if dtype := FLOAT_TYPES.get(self._element(name)):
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
        """An input's shape with a symbol of its own for each None. Equal names in a file need not mean equal sizes."""
        sizes, pattern = list(shape), [None if isinstance(size, Size) else size for size in shape]
        for axis, size in enumerate(shape):
            if pattern[axis] is None:
                ((role, value),) = (
                    [default_symbol(pattern, axis, self.symbol_names)] if size is None else symbols(size).items()
                )
                self.symbol_names.add(role)
                sizes[axis] = symbol(role, self.typical_values.get(role, value))
                self.graph.sizes.dimensions.append(Dimension(sizes[axis], name, axis))
        self.graph.sizes.require(math.prod(sizes), "<=", MAX_ELEMENTS, f"the number of elements in input {name!r}")
        return tuple(sizes)

    def _element(self, name: str) -> int:
        """0 if it is not known."""
        return int(self.types[name].tensor_type.elem_type) if name in self.types else 0

    def _dtype(self, name: str) -> str | None:
        """None for a type that no kernel takes. Of the int64 tensors, only pooling indices have one."""
        return self.graph.dtypes.get(name, FLOAT_TYPES.get(self._element(name)))

    def _known(self, name: str) -> Array | None:
        """The value of a constant, or of a tensor that is computed from open sizes."""
        tensor = self.aliases.get(name, name)
        value: Array | None = self.graph.constants.get(tensor, self.computed.get(tensor))
        return value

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
            shape = onnx_file.resolved_shape(name, type_, self.given.pop(name, None))
            self._set_shape(name, self._with_symbols(name, shape))
        except InputError as error:
            self.refuse_shapes(str(error))
            self.types[name] = onnx.helper.make_tensor_type_proto(self._element(name), None)
        self._add_port(self.graph.inputs, name)

    def _add_output(self, name: str) -> None:
        if name not in self.types:
            self.faults.append(f"output {name!r} is written by no node; the file is damaged")
        elif self._element(name) and not self._dtype(name) and self._known(name) is not None:
            self.faults.append(f"output {name!r} has the type {_type_name(self._element(name))}; use float or float16")
        elif (computed := self.computed.get(self.aliases.get(name, name))) is not None:
            self.refuse_shapes(self.graph.sizes.with_advice(str(cannot_stay_open(f"output {name!r}", computed))))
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
            found = self.graph.shapes.get(name, shape)
            fixed = [(own, size) for own, size in zip(found, shape, strict=False) if isinstance(size, int)]
            subject = f"to have the shape that was given, each size of {name!r}"
            if len(found) != len(shape) or not all(self.graph.sizes.require(a, "==", b, subject) for a, b in fixed):
                self.refuse_shapes(readable(f"{name!r} is no input, and has the shape {found}, not {shape}"))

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
                elif isinstance(error, UndecidedError):
                    self.refused.append((node, self.graph.sizes.with_advice(str(error))))
                    self.undecided.append(self.refused[-1])
                else:
                    self.refused.append((node, readable(str(error))))
                self._cut_out(node)
            if self.cut and (node.op_type in ("Shape", "Size") or self._would_fold(node)):
                self.unfolded.update(name for name in node.output if self._known(name) is None)

    def _would_fold(self, node: onnx.NodeProto) -> bool:
        read = onnx_file.tensors_read(node)
        return all(name in self.unfolded or self._known(name) is not None for name in read)

    def _follows_from_a_fault(self, node: onnx.NodeProto) -> bool:
        """Whether the node lacks a constant, or reads integers or a mask, that come from a node which is left out."""
        read = set(onnx_file.tensors_read(node))
        if node.op_type not in CONVERTERS:
            return bool(read & self.unfolded) and node.op_type in onnx_constants.FOLDED and self._would_fold(node)
        return bool(read & self.unfolded) or any(not self._dtype(name) for name in read & self.cut)

    def _cut_out(self, node: onnx.NodeProto) -> None:
        self.cut.update(node.output)
        for name in onnx_file.tensors_read(node):
            if self._known(name) is None:
                self._add_port(self.graph.outputs, name)
        for name in filter(None, node.output):
            if not self._element(name):
                self._set_type(name, self.declared.get(name, onnx.TypeProto()))
            if name in self.given and name not in self.graph.shapes:
                shape = self._with_symbols(name, self.given[name])
                self._set_shape(name, shape, self._element(name) or onnx.TensorProto.FLOAT)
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
        if node.op_type == "If" and inputs and inputs[0] in self.computed:
            raise cannot_stay_open("its condition", self.computed[inputs[0]])
        self._infer(node)
        if all(tensor in self.graph.constants for tensor in read.values()):
            return self._fold(node, {name: self.graph.constants[tensor] for name, tensor in read.items()})
        source = Source(node, inputs, self.graph, self.opset, self.computed)
        if node.op_type in ("Shape", "Size"):
            sizes = source.shape()[source.attribute("start") : source.attribute("end")]
            values, shape = (sizes, [len(sizes)]) if node.op_type == "Shape" else ([math.prod(sizes)], [])
            return self._set_computed(node.output[0], objects(values, shape), onnx.TensorProto.INT64)
        if all(self._known(name) is not None for name in read) and self._compute(node, source):
            return None
        self._convert(node, source)

    def _set_computed(self, name: str, value: Array, element: int) -> None:
        if (constant := as_constant(value, onnx.helper.tensor_dtype_to_np_dtype(element))) is not None:
            return self._set_constant(name, constant)
        self.computed[name] = value
        self._set_shape(name, value.shape, element)

    def _compute(self, node: onnx.NodeProto, source: Source) -> bool:
        """For a node on constants and open sizes. False if it is for a converter, as a Slice of weights is."""
        inputs, element = [self._known(name) for name in node.input], self._element(node.output[0])
        arithmetic = onnx_sizes.Arithmetic(node, inputs, self.opset, self.graph.sizes, source.title)
        if element and (results := arithmetic.results(element)) is not None:
            for name, value in zip(node.output, results, strict=True):
                if name:
                    self._set_computed(name, value, element)
            return True
        if node.op_type == "ConstantOfShape":
            self._add_nodes(node, source, onnx_arrays.constant_of_shape(source))
            return True
        if node.op_type in CONVERTERS and source.inputs[0] in self.graph.constants and self._dtype(source.inputs[0]):
            return False
        read = map(self._known, onnx_file.tensors_read(node))
        raise cannot_stay_open("its result", *(value for value in read if value is not None))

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

    def _convert(self, node: onnx.NodeProto, source: Source) -> None:
        if node.op_type not in CONVERTERS:
            raise InputError("this operator is not supported")
        inputs = source.inputs
        if not inputs or not self._element(node.input[0]):
            raise UnknownShapeError(next(iter(inputs), ""))
        self._check_types(node, source)
        self._add_nodes(node, source, CONVERTERS[node.op_type](source, inputs[0]))

    def _add_nodes(self, node: onnx.NodeProto, source: Source, result: str) -> None:
        """Takes what a converter made of the node. `result` is the tensor that is its first output."""
        result = source.named(result)
        if source.unread:
            raise InputError(f"the attribute {', '.join(map(repr, source.unread))} is not supported")
        for position, name in enumerate(node.output):
            if name:
                tensor = name if position else result
                element = self._element(name) or self._element(node.input[0])
                self._set_shape(name, self.graph.shapes.get(tensor), element)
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
