"""Walks an ONNX graph: folds what is constant, converts what is supported, and lists all else.

Shapes are inferred node by node, so that folded shape arithmetic feeds the nodes after it, and the walk goes
on past a node at fault. ONNX's own inference checks each node and gives its outputs' types. The converters work out
the shapes, which may hold open sizes.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import onnx

from kernelwright.errors import InputError
from kernelwright.model import onnx_file
from kernelwright.model.graph import INDEX_DTYPE, Graph
from kernelwright.model.importer import constant_folding, opsets, refusals, size_arithmetic
from kernelwright.model.importer.expansion import Expander, Expansion, function_body, has_function_body
from kernelwright.model.importer.operators import (
    CONVERTERS,
    EXPANDERS,
    control,
    generators,
    qlinear,
)
from kernelwright.model.importer.size_tensors import objects
from kernelwright.model.importer.source import AnyDType, Source, UnknownShapeError
from kernelwright.model.importer.tensors import Tensors, type_name
from kernelwright.model.size_rules import readable
from kernelwright.ops.dtypes import FLOATS, Array
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.sizes import UndecidedError
from kernelwright.ops.valid_sizes import values_that_meet

# Constants up to this size may be shapes, axes or scales, whose values shape inference needs.
_SHAPE_SIZED = 64
_FLOAT16, _BFLOAT16 = onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16


class Imported(NamedTuple):
    graph: Graph  # where there are faults, their nodes are cut out: what those read and write are ports
    faults: list[str]  # what is wrong with the inputs, the outputs and the nodes: a line for each cause
    blocked: list[str]  # nodes that are not at fault, but that a fault keeps from running
    open_inputs: list[str]  # those of the faults that other shapes would mend
    left_out: dict[str, str]  # each node's cause, by its key; empty for one that is not at fault itself
    known: set[str]  # the tensors that are constants, or computed from open sizes
    types: dict[str, onnx.TypeProto]


def import_model(source: onnx_file.ModelSource, shapes: Any = None, override: bool = False) -> Imported:
    """The symbols get other typical values if theirs do not meet the model's requirements.

    With `override`, `shapes` has all the inputs, and the sizes that the file gives them do not count.
    """

    def read() -> onnx.ModelProto:
        model = onnx_file.read_file(source)
        for value in onnx_file.graph_inputs(model.graph) if override else ():
            value.type.tensor_type.ClearField("shape")
        return model

    shapes = {} if shapes is None else shapes
    importer = _Importer(read(), shapes, {})
    # Some exporters leave every dimension open, the channels too.
    while not override and (fixed := importer.graph.sizes.with_channels_fixed(importer.graph.shapes)):
        shapes = {**shapes, **fixed}
        importer = _Importer(read(), shapes, {})
    rules = importer.graph.sizes
    values = values_that_meet(rules.requirements, rules.symbols)
    if isinstance(values, Requirement) and rules.readouts:  # nothing says what is typical of a measured size
        least = {name: 1 for name in rules.symbols if rules.read_from(name)}
        values = values_that_meet(rules.requirements, rules.symbols | least, nearest=True)
    if isinstance(values, Requirement):
        importer.refuse_shapes(
            rules.with_advice(f"found no size that fits: {values.demand}{values.limit}, not {values.value}")
        )
    elif values != rules.symbols:  # a typical value is part of its symbol, and so of every shape
        importer = _Importer(read(), shapes, values)
    faults = importer.faults + refusals.by_cause(importer.refused)
    open_inputs = importer.open_inputs + refusals.by_cause(importer.undecided)
    blocked = refusals.consequences(importer.blocked, importer.dependent)
    known = {name for name in importer.types if importer._known(name) is not None}
    return Imported(importer.graph, faults, blocked, open_inputs, importer.left_out, known, importer.types)


class _Importer(Tensors):
    def __init__(self, model: onnx.ModelProto, shapes: Any, typical_values: Mapping[str, int]) -> None:
        super().__init__(model.graph, shapes, typical_values)
        self.model, self.opset = model, onnx_file.opset(model)  # the opset is that of the node at hand
        self.other_domains = [entry for entry in model.opset_import if entry.domain]
        self.refused: list[tuple[onnx.NodeProto, str]] = []  # each with its cause
        self.undecided: list[tuple[onnx.NodeProto, str]] = []  # those of them that only an open size keeps out
        self.dependent: list[onnx.NodeProto] = []  # refused only because an earlier node was
        self.unfolded: set[str] = set()  # tensors that would be constants but for an earlier fault
        self.cut: set[str] = set()  # the outputs of all nodes that are left out
        self.blocked: list[tuple[onnx.NodeProto, str]] = []  # each with the tensor whose shape it lacks
        self.converted: dict[tuple[Any, ...], str] = {}  # the output of the first node with each `_repeat_key`
        self.left_out: dict[str, str] = {}  # as in Imported
        self.declared = {value.name: value.type for value in model.graph.value_info}

        self._walk(model.graph)
        for value in model.graph.output:
            self._add_output(value.name)
        self._check_given_shapes()
        self._write_sizes()
        if self.faults or self.cut:  # what passes from one node at fault to the next is no work of ours
            written = self.graph.producers()
            self.graph.outputs = {  # and measured sizes are open like any others, as the whole never runs
                port.tensor if name in self.graph.sizes.readouts else name: port
                for name, port in self.graph.outputs.items()
                if port.tensor in written
            }
        self.graph.prune()

    def _write_sizes(self) -> None:
        """Of the tensors that are computed from open sizes, those that are read as data get a kernel."""
        for tensor in [name for name in self.graph.readers() if name in self.computed]:
            source = Source(onnx.NodeProto(op_type="Shape", output=[tensor]), [], self.graph, self.opset, self.computed)
            generators.write_sizes(source, tensor)
            self.graph.nodes[:0] = source.nodes

    def _walk(self, graph: onnx.GraphProto) -> None:
        for node in onnx_file.nodes_to_import(graph):
            refused_before, cut_before = len(self.refused), len(self.cut)
            try:
                self._visit(node, self.opset)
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
            if len(self.cut) > cut_before:  # also for a node within its branch
                causes = [cause for _, cause in self.refused[refused_before:]]
                self.left_out[onnx_file.node_key(node)] = causes[0] if causes else ""
            if self.cut and (node.op_type in ("Shape", "Size") or self._would_fold(node)):
                self.unfolded.update(name for name in node.output if self._known(name) is None)

    def _would_fold(self, node: onnx.NodeProto) -> bool:
        read = onnx_file.tensors_read(node)
        return all(name in self.unfolded or self._known(name) is not None for name in read)

    def _follows_from_a_fault(self, node: onnx.NodeProto) -> bool:
        """Whether the node lacks a constant, or reads a type with no dtype, from a node which is left out."""
        read = set(onnx_file.tensors_read(node))
        if node.op_type not in {*CONVERTERS, *EXPANDERS}:
            return bool(read & self.unfolded) and node.op_type in constant_folding.FOLDED and self._would_fold(node)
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

    def _visit(self, node: onnx.NodeProto, opset: int) -> None:
        """Imports a node of the file or of an expansion, by the rules of that opset."""
        if missing := [name for name in onnx_file.tensors_read(node) if name not in self.types]:
            raise InputError(f"its input {missing[0]!r} is written by no node; the file is damaged")
        foreign = qlinear.MICROSOFT_EXPANDERS.get(node.op_type) if node.domain == qlinear.MICROSOFT else None
        if node.domain not in onnx_file.STANDARD_DOMAINS and not foreign:
            raise InputError(f"operators of the domain {node.domain!r} are not supported")
        if twice := [name for name in node.output if name in self.types]:
            raise InputError(f"its output {twice[0]!r} is written twice; the file is damaged")
        if foreign:
            return self._expand(node, foreign)
        node.domain, outer = "", self.opset
        if opsets.needs_upgrade(node.op_type, opset):
            opset = opsets.upgrade(Expansion(node, opset, self, self._visit))
        self.opset = opset
        try:
            self._import(node)
        finally:
            self.opset = outer

    def _import(self, node: onnx.NodeProto) -> None:
        if node.op_type == "CastLike" and len(node.input) == 2 and (element := self._element(node.input[1])):
            node.op_type = "Cast"
            node.attribute.append(onnx.helper.make_attribute("to", element))
            del node.input[1]
        inputs = [self.resolved(name) for name in node.input]
        read = {name: self.resolved(name) for name in onnx_file.tensors_read(node)}
        source = Source(node, inputs, self.graph, self.opset, self.computed)
        if node.op_type == "If" and source.has_input(0) and inputs[0] in self.computed:
            return self._expand(node, control.if_by_size)
        if node.op_type == "If":
            return self._inline_branch(node, bool(source.constant(0, "condition").any()))
        self._infer(node)
        if node.op_type == "Identity" and inputs[0] in self.containers:
            return self.bind(node.output[0], node.input[0])
        if node.op_type in generators.RANDOM:
            return self._add_nodes(node, source, generators.RANDOM[node.op_type](source))
        is_constant = all(tensor in self.graph.constants for tensor in read.values())
        if is_constant and constant_folding.is_folded(node.op_type, self.opset):
            return self._fold(node, {name: self.graph.constants[tensor] for name, tensor in read.items()})
        if node.op_type in EXPANDERS:
            return self._expand(node, EXPANDERS[node.op_type])
        if is_constant:
            return self._inline_function(node, constant_folding.why_not_folded(node.op_type, self.opset))
        if node.op_type in ("Shape", "Size"):
            sizes = source.shape()[source.attribute("start") : source.attribute("end")]
            values, shape = (sizes, [len(sizes)]) if node.op_type == "Shape" else ([math.prod(sizes)], [])
            return self._set_computed(node.output[0], objects(values, shape), onnx.TensorProto.INT64)
        if all(self._known(name) is not None for name in read) and self._compute(node, source):
            return None
        self._convert(node, source)

    def _compute(self, node: onnx.NodeProto, source: Source) -> bool:
        """For a node on constants and open sizes. False if it is no shape arithmetic, and so is for a converter."""
        inputs, element = [self._known(name) for name in node.input], self._element(node.output[0])
        arithmetic = size_arithmetic.Arithmetic(node, inputs, self.opset, self.graph.sizes, source.title)
        if element and (results := arithmetic.results(element)) is not None:
            for name, value in zip(node.output, results, strict=True):
                if name:
                    self._set_computed(name, value, element)
            return True
        return False

    def _inline_branch(self, node: onnx.NodeProto, condition: bool) -> None:
        """PyTorch guards a squeeze with an If on the size of the axis."""
        wanted = "then_branch" if condition else "else_branch"
        branch = next((attribute.g for attribute in node.attribute if attribute.name == wanted), onnx.GraphProto())
        if len(branch.output) != len(node.output):
            raise InputError(f"its {wanted} does not give its outputs; the file is damaged")
        onnx_file.rename_own_tensors(branch, f"@{next(iter(node.output), '')}")
        self.add_initializers(branch)
        self._walk(branch)
        for outer, inner in zip(node.output, branch.output, strict=True):
            self.bind(outer, inner.name)

    def _inline_function(self, node: onnx.NodeProto, otherwise: str) -> None:
        """`otherwise` is the refusal if the standard does not define the operator by others."""
        if not has_function_body(node.op_type, self.opset):
            raise InputError(otherwise)
        self._expand(node, function_body)

    def _expand(self, node: onnx.NodeProto, expander: Expander) -> None:
        expansion = Expansion(node, self.opset, self, self._visit)
        results = expander(expansion)
        expansion.refuse_unread()
        for name, result in zip(node.output, [results] if isinstance(results, str) else results, strict=False):
            if name not in ("", result):
                self.bind(name, result)

    def _infer(self, node: onnx.NodeProto) -> None:
        """Checks the node against its schema, and gives its outputs their types."""
        if not onnx.defs.has(node.op_type, self.opset) or onnx.defs.get_schema(node.op_type, self.opset).deprecated:
            raise InputError(f"there is no such operator in opset {self.opset}")
        names = list(onnx_file.tensors_read(node))
        if not all(self.types[name].WhichOneof("value") for name in names):
            return
        constants = {name: self.graph.constants.get(self.resolved(name)) for name in names}
        values = {
            name: onnx.numpy_helper.from_array(value, name)
            for name, value in constants.items()
            if value is not None and value.size <= _SHAPE_SIZED
        }
        if node.op_type == "Pad":  # its axes may be int32, which ONNX's inference fails to read
            values = {name: value for name, value in values.items() if value.data_type != onnx.TensorProto.INT32}
        schema, types = onnx.defs.get_schema(node.op_type, self.opset), {name: self.types[name] for name in names}
        # Most operators took bfloat16 only in opset 22, but exporters and our expansions write it in earlier ones.
        as_half = _BFLOAT16 in map(self._element, names) and _lacks_only_bfloat16(schema)
        types = _retyped(types, _BFLOAT16, _FLOAT16) if as_half else types
        try:
            inferred = onnx.shape_inference.infer_node_outputs(
                schema,
                node,
                types,
                values,
                opset_imports=[onnx.helper.make_opsetid("", self.opset), *self.other_domains],
                ir_version=self.model.ir_version,
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
            raise InputError(f"it is not valid ONNX: {error}") from None
        for name, type_ in (_retyped(inferred, _FLOAT16, _BFLOAT16) if as_half else inferred).items():
            if name:
                self._set_type(name, type_)

    def _fold(self, node: onnx.NodeProto, inputs: Mapping[str, Array]) -> None:
        for name, value in constant_folding.evaluate(node, self.opset, inputs).items():
            self._set_constant(name, value)

    def _convert(self, node: onnx.NodeProto, source: Source) -> None:
        if node.op_type not in CONVERTERS:
            return self._inline_function(node, self._why_not_converted(node))
        inputs = source.inputs
        if not inputs or not self._element(node.input[0]):
            raise UnknownShapeError(next(iter(inputs), ""))
        if (key := self._repeat_key(node)) in self.converted:
            return self.bind(node.output[0], self.converted[key])
        self._check_types(node, source)
        self._convert_indices(node, source)
        self._add_nodes(node, source, CONVERTERS[node.op_type](source, inputs[0]))
        if key:
            self.converted[key] = node.output[0]

    def _repeat_key(self, node: onnx.NodeProto) -> tuple[Any, ...]:
        """Equal for nodes that give the same indices or mask, and otherwise empty.

        Exporters write those anew for each use, and each NonZero would make the host wait for the device.
        """

        def value_or_name(name: str) -> Any:
            if (value := self._known(name)) is None or value.size > _SHAPE_SIZED:
                return self.resolved(name)
            return self._element(name), value.shape, repr(value.tolist())

        if len(node.output) != 1 or self._dtype(node.output[0]) not in ("i64", "bool"):
            return ()
        attributes = [attribute.SerializeToString() for attribute in node.attribute]
        return node.op_type, self.opset, *attributes, *map(value_or_name, node.input)

    def _why_not_converted(self, node: onnx.NodeProto) -> str:
        if node.op_type not in constant_folding.FOLDED:
            return "this operator is not supported"
        name = next(name for name in node.input if name and self.resolved(name) not in self.graph.constants)
        return f"this operator is not supported on computed data: its input ({name!r}) must be constant"

    def _add_nodes(self, node: onnx.NodeProto, source: Source, result: str) -> None:
        """Takes what a converter made of the node. `result` is the tensor that is its first output."""
        result = source.named(result)
        source.refuse_unread()
        for position, name in enumerate(node.output):
            if name:
                tensor = name if position else result
                element = self._element(name) or self._element(node.input[0])
                self._set_shape(name, self.graph.shapes.get(tensor), element)
                if tensor != name:
                    self._alias(name, tensor)
                self._settle_if_empty(name)
        self.graph.nodes += source.nodes

    def _check_types(self, node: onnx.NodeProto, source: Source) -> None:
        takes_any = isinstance(CONVERTERS[node.op_type], AnyDType)
        if self._dtype(source.inputs[0]) not in FLOATS and not takes_any:
            source.shape()  # where that is unknown too, an earlier fault is the cause
            raise InputError(f"it computes on {type_name(self._element(node.input[0]))}, but takes only floats")
        for name in node.input:
            if self._element(name) and not self._dtype(name):
                raise InputError(f"its input {name!r} {self._unsupported_type(name)}")

    def _convert_indices(self, node: onnx.NodeProto, source: Source) -> None:
        """Gives MaxUnpool its indices in INDEX_DTYPE, and other nodes pooling indices in the file's int64."""
        for position, name in enumerate(node.input):
            tensor, unpooled = source.inputs[position], (node.op_type, position) == ("MaxUnpool", 1)
            if unpooled and not self._is_index(name):  # clamped, so that none wraps around into the range
                inside = source.step("min", source.step("max", tensor, -1), 2**31 - 1)
                source.inputs[position] = source.cast(inside, INDEX_DTYPE)
            elif self._is_index(name) and not unpooled and node.op_type != "Identity":
                source.inputs[position] = source.cast(tensor, "i64")


def _lacks_only_bfloat16(schema: onnx.defs.OpSchema) -> bool:
    allowed = {name for constraint in schema.type_constraints for name in constraint.allowed_type_strs}
    return "tensor(float16)" in allowed and "tensor(bfloat16)" not in allowed


def _retyped(types: Mapping[str, onnx.TypeProto], old: int, new: int) -> dict[str, onnx.TypeProto]:
    """Copies, in which tensors of the element type `old` have `new`."""
    copies = {name: copy.deepcopy(type_) for name, type_ in types.items()}
    for type_ in copies.values():
        if type_.tensor_type.elem_type == old:
            type_.tensor_type.elem_type = new
    return copies
