"""A node that is written as other ONNX nodes: those of a loop's body, of a function, or of a definition of our own.

The importer takes each new node at once, as it takes the file's. So an expansion serves constants, open sizes and
computed tensors alike, and can ask for the shape or the value of what it has written so far.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import onnx

from kernelwright.errors import InputError
from kernelwright.model import onnx_file
from kernelwright.model.importer.source import Source, UnknownShapeError
from kernelwright.model.importer.tensors import Tensors
from kernelwright.ops.dtypes import Array

# The opset in which expansions are written.
OPSET = 21


class Expansion(Source):
    """`visit` imports a node in an opset."""

    def __init__(
        self, proto: onnx.NodeProto, opset: int, tensors: Tensors, visit: Callable[[onnx.NodeProto, int], None]
    ) -> None:
        super().__init__(proto, list(map(tensors.resolved, proto.input)), tensors.graph, opset, tensors.computed)
        self.proto, self.tensors, self._visit = proto, tensors, visit

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        """Writes a node, and returns its output."""
        return self.several(op, 1, *operands, **attributes)[0]

    def several(self, op: str, count: int, *operands: Any, **attributes: Any) -> list[str]:
        """An operand is a tensor's name or a value. Floats take the type of the first named operand."""
        in_file = dict(zip(self.inputs, self.proto.input, strict=True))
        names = [in_file.get(operand, operand) if isinstance(operand, str) else operand for operand in operands]
        like = next((name for name in names if isinstance(name, str)), "")
        names = [name if isinstance(name, str) else self.tensors.new_value(name, like) for name in names]
        outputs = [self.tensors.new_name(self.label) for _ in range(count)]
        self._visit(onnx.helper.make_node(op, names, outputs, self.label, **attributes), OPSET)
        return outputs

    def stacked(self, parts: Sequence[str], axis: int) -> str:
        return self("Concat", *(self("Unsqueeze", part, [axis]) for part in parts), axis=axis)

    def value(self, tensor: str) -> Array | None:
        """None if it is no constant."""
        return self.graph.constants.get(self.tensors.resolved(tensor))

    def items(self, position: int = 0) -> list[str]:
        """The tensors in an input that is a sequence. An optional is a sequence of at most one."""
        if self.inputs[position] not in self.tensors.containers:
            raise UnknownShapeError(self.inputs[position])
        return list(self.tensors.containers[self.inputs[position]])

    def container(self, items: Sequence[str], position: int = 0) -> str:
        """Makes an output the sequence of these tensors."""
        self.tensors.containers[self.outputs[position]] = tuple(items)
        return self.outputs[position]

    def run(self, graph: onnx.GraphProto, inputs: Sequence[str], outputs: int, opset: int | None = None) -> list[str]:
        """Writes a copy of a subgraph's nodes, and returns its outputs, of which it must have that many."""
        if (len(graph.input), len(graph.output)) != (len(inputs), outputs):
            raise InputError(f"its body must have {len(inputs)} inputs and {outputs} outputs; the file is damaged")
        body = onnx.GraphProto()
        body.CopyFrom(graph)
        onnx_file.rename_own_tensors(body, self.tensors.new_name(""))
        self.tensors.add_initializers(body)
        for port, name in zip(body.input, inputs, strict=True):
            self.tensors.bind(port.name, name)
        for inner in onnx_file.nodes_to_import(body):
            inner.name = inner.name or self.label
            try:
                self._visit(inner, opset or self.opset)
            except InputError as error:
                raise type(error)(f"the {inner.op_type} inside it: {error}") from None
        return [port.name for port in body.output]


# Takes a node, and returns the tensors that are its outputs, or the only one.
Expander: TypeAlias = Callable[[Expansion], str | Sequence[str]]


def has_function_body(op: str, opset: int) -> bool:
    schema: Any = onnx.defs.get_schema(op, opset)
    return bool(schema.has_function or schema.has_context_dependent_function)


def function_body(node: Expansion) -> list[str]:
    """The standard defines some operators by others. That serves wherever we have nothing better."""
    schema: Any = onnx.defs.get_schema(node.op, node.opset)
    call = node.proto
    given = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.name}
    given |= {each.name: each for each in call.attribute}
    node.unread.clear()
    if schema.has_context_dependent_function:
        for name in filter(None, node.inputs):
            node.shape(name)
        types = [node.tensors.types.get(name, onnx.TypeProto()).SerializeToString() for name in call.input]
        opset = min(schema.context_dependent_function_opset_versions)
        text = schema.get_context_dependent_function_with_opset_version(opset, call.SerializeToString(), types)
    else:
        opset = min(schema.function_opset_versions)
        text = schema.get_function_with_opset_version(opset)
    function = onnx.FunctionProto.FromString(text)
    if not function.node:
        raise InputError("this operator is not supported with these types and attributes")
    arguments = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    for inner in onnx_file.all_nodes(function.node):
        inner.input[:] = [name if arguments.get(name, name) else "" for name in inner.input]
        _fill_in_attributes(inner, given)
    wanted = [formal for formal, name in zip(function.output, call.output, strict=False) if name]
    body = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=formal) for formal, name in arguments.items() if name],
        output=[onnx.ValueInfoProto(name=formal) for formal in wanted],
    )
    results = iter(node.run(body, list(filter(None, arguments.values())), len(wanted), opset))
    return [name and next(results) for name in call.output]


def _fill_in_attributes(inner: onnx.NodeProto, given: dict[str, onnx.AttributeProto]) -> None:
    """Those that refer to the function's own."""
    for attribute in [each for each in inner.attribute if each.ref_attr_name]:
        if attribute.ref_attr_name in given:
            name = attribute.name
            attribute.CopyFrom(given[attribute.ref_attr_name])
            attribute.name = name
        else:
            inner.attribute.remove(attribute)
