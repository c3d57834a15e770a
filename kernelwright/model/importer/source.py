"""One ONNX node as a converter sees it: inputs by position, attributes by name, and a place for its results."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx

from kernelwright.errors import InputError
from kernelwright.model.graph import (
    Cast,
    Graph,
    Join,
    Layer,
    Node,
    Operation,
    Pointwise,
    Port,
    Reduce,
    Reshape,
    Shape,
    View,
)
from kernelwright.model.importer.size_tensors import cannot_stay_open
from kernelwright.model.onnx_file import node_label
from kernelwright.model.size_rules import READOUT, readable
from kernelwright.model.typical_sizes import SIDE
from kernelwright.ops.dtypes import DTYPES, FLOATS, Array, converted, operand_dtype
from kernelwright.ops.elementwise import OPERATORS, cast_operator
from kernelwright.ops.formula import Formula, Step
from kernelwright.ops.generators import Sizes
from kernelwright.ops.problem import MAX_ELEMENTS, Problem
from kernelwright.ops.reduction import SEARCHES
from kernelwright.ops.requirements import Relation, Requirement
from kernelwright.ops.sizes import Extent, Size, UndecidedError, larger

# The dtype for each of ONNX's element types that has one. Doubles run in f32.
ELEMENT_DTYPES: dict[int, str] = {
    onnx.TensorProto.DOUBLE: "f32",
    **{onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): name for name, dtype in DTYPES.items()},
}

_MAX_MEASURED = 64
# Of the operands that may be measured, these are typically as long as an axis. Others, such as pads, are small.
_LENGTHS = ("ends", "shape", "sizes", "split", "output_shape")


class UnknownShapeError(Exception):
    """The node needs the shape of a tensor that a faulty node or input has left open."""


class Span(NamedTuple):
    """The elements that a slice takes along one axis."""

    start: Any
    length: Any
    step: int = 1


class Source:
    """Remembers which attributes were read, so that none can be ignored by oversight.

    `computed` has the tensors that the file computes from open sizes.
    """

    def __init__(
        self, proto: onnx.NodeProto, inputs: list[str], graph: Graph, opset: int, computed: Mapping[str, Array]
    ) -> None:
        self.op, self.label, self.graph, self.opset = proto.op_type, node_label(proto), graph, opset
        self.inputs, self._names_in_file = inputs, list(proto.input)
        self.outputs: list[str] = list(proto.output)
        self.unread = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in proto.attribute}
        self.nodes: list[Node] = []
        self.sizes, self.computed, self.title = graph.sizes, computed, f"node {self.label!r} ({self.op})"

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.unread.pop(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def refuse_unread(self) -> None:
        if self.unread:
            raise InputError(f"the attribute {', '.join(map(repr, self.unread))} is not supported")

    def has_input(self, position: int) -> bool:
        return position < len(self.inputs) and bool(self.inputs[position])

    def has_output(self, position: int) -> bool:
        return position < len(self.outputs) and bool(self.outputs[position])

    def shape(self, tensor: int | str = 0) -> Shape:
        """Of an input by its position, or of any tensor by its name."""
        name = tensor if isinstance(tensor, str) else self.inputs[tensor]
        if name not in self.graph.shapes:
            raise UnknownShapeError(name)
        return self.graph.shapes[name]

    @property
    def dtype(self) -> str:
        """Of the first input."""
        return self.dtype_of(0)

    def dtype_of(self, tensor: int | str) -> str:
        """Of an input by its position, or of any tensor by its name."""
        name = tensor if isinstance(tensor, str) else self.inputs[tensor]
        if name not in self.graph.dtypes:
            raise UnknownShapeError(name)
        return self.graph.dtypes[name]

    def fixed(self, size: Extent, role: str) -> int:
        if isinstance(size, Size):
            raise UndecidedError(f"{role} cannot be open, but is {size}")
        return size

    def require(self, value: Extent, relation: Relation, limit: Extent, subject: str) -> None:
        """Refuses the node now if the relation cannot hold, and otherwise each size at which it does not."""
        self.sizes.adopt([Requirement(value, relation, limit, subject)], self.title)

    def agreed(self, size: Extent, other: Extent, subject: str) -> Any:
        """Requires `size`, which `subject` describes, to equal `other`, and returns the simpler of the two."""
        self.require(size, "==", other, subject)
        return size if size == other else self.sizes.simplest(size)

    def described(self, tensor: str) -> str:
        """Its name in the file, if it is an input of this node."""
        return repr(self._names_in_file[self.inputs.index(tensor)]) if tensor in self.inputs else "an operand"

    def broadcast(self, *operands: tuple[str, Shape]) -> Shape:
        """The shape that these have together. Each comes with its description. An open size never counts as 1."""
        rank = max(len(shape) for _, shape in operands)
        result, owners = list[Any]([1] * rank), [""] * rank
        for owner, shape in operands:
            for own_axis, size in enumerate(shape):
                axis = own_axis + rank - len(shape)
                if result[axis] == 1:
                    result[axis], owners[axis] = size, owner
                elif size not in (1, result[axis]):
                    if not isinstance(size, Size) and not isinstance(result[axis], Size):
                        shapes = " and ".join(str(shape) for _, shape in operands)
                        raise InputError(readable(f"the shapes {shapes} do not broadcast"))
                    result[axis] = self.agreed(
                        size, result[axis], f"to match {owners[axis]}, axis {own_axis} of {owner}"
                    )
        return tuple(result)

    def optional_constant(self, position: int, role: str) -> Array | None:
        """None also for an empty tensor, which older opsets use for an input that is left out."""
        if not self.has_input(position):
            return None
        name = self.inputs[position]
        if name in self.computed:
            raise cannot_stay_open(f"its {role}", self.computed[name])
        if name not in self.graph.constants:
            self.shape()
            name = self._names_in_file[position]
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

    def extents(self, position: int, role: str) -> list[Any] | None:
        """As `integers`, but each may be an open size, and one that depends on the data is measured."""
        if not self.has_input(position) or self.inputs[position] in self.graph.constants:
            return self.integers(position, role)
        return self.measured(self.inputs[position], "size", SIDE if role in _LENGTHS else 1)

    def measured(self, tensor: str, role: str, typical: int = SIDE) -> list[Any]:
        """The integers in a small tensor. Those that depend on the data become sizes that are named for `role`."""
        if (known := self.graph.constants.get(tensor, self.computed.get(tensor))) is not None:
            return list(known.ravel().tolist())
        count = self.fixed(math.prod(self.shape(tensor)), "the number of sizes that it reads")
        if count > _MAX_MEASURED:
            raise InputError(f"it reads {count} sizes from the data; the limit is {_MAX_MEASURED}")
        # Exporters join a shape from single numbers, most of which are known.
        writer = next((node for node in reversed(self.graph.nodes) if tensor in node.outputs), None)
        if isinstance(writer, Reshape) or (isinstance(writer, Join) and len(self.shape(tensor)) == 1):
            return [size for part in writer.inputs for size in self.measured(part, role, typical)]
        self.graph.outputs[output := tensor + READOUT] = Port(tensor, "i64")
        return self.sizes.measure(output, count, role, typical)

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

    def new_constant(self, value: Array | float, dtype: str = "f32") -> str:
        """Floats are held in f32, whatever their dtype."""
        name = self.graph.new_tensor(self.outputs[0], np.shape(value), dtype)
        with np.errstate(over="ignore"):
            self.graph.constants[name] = np.asarray(value, DTYPES[operand_dtype(dtype)].numpy)
        return name

    def add(self, node: Node, shape: Shape, dtype: str | None = None) -> str:
        """Adds a node, by default from the first input to a new tensor of its dtype. Returns its first output."""
        node.inputs = node.inputs or self.inputs[:1]
        dtype = dtype or self.dtype_of(node.inputs[0])
        node.outputs = node.outputs or [self.graph.new_tensor(self.outputs[0], shape, dtype)]
        node.labels = [self.label]
        if 0 in shape:  # there is nothing to compute, and a Concat passes over the result
            self.graph.shapes.update(dict.fromkeys(node.outputs, shape))
            return node.outputs[0]
        if empty := [name for name in node.inputs if 0 in self.graph.shapes.get(name, ())]:
            raise InputError(f"it makes a result of an empty tensor, whose shape is {self.shape(empty[0])}")
        if isinstance(node, Layer | Operation):  # a batch may be empty, but no image
            when = self.sizes.has_elements(shape[:1] if isinstance(node, Layer) else shape)
            self.sizes.adopt(node.problem.size_requirements, self.title, when)
        if isinstance(math.prod(shape), Size):
            self._require_valid(shape)
        self.graph.shapes.update(dict.fromkeys(node.outputs, shape))
        self.graph.dtypes[node.outputs[0]] = dtype
        self.nodes.append(node)
        return node.outputs[0]

    def _require_valid(self, shape: Shape) -> None:
        for axis, size in enumerate(shape):
            subject = f"axis {axis} of its output"
            if self.sizes.may_be_zero(size):
                self.require(size, ">=", 0, subject)
            # Where it is waived, this still keeps the typical size from being empty.
            self.sizes.adopt([Requirement(size, ">=", 1, subject)], self.title, self.sizes.has_elements([size]))
        # An empty tensor has strides too.
        elements = math.prod(larger(1, size) if self.sizes.may_be_zero(size) else size for size in shape)
        self.require(elements, "<=", MAX_ELEMENTS, "the number of elements in its output")

    def operation(self, problem: Problem, *inputs: str, **operands: Array) -> list[str]:
        """Adds a kernel on tensors in the file's order of axes. The outputs have the problem's shapes and dtypes."""
        outputs = [self.graph.new_tensor(self.outputs[0], shape, dtype) for _, shape, dtype in problem.outputs]
        node = Operation(problem=problem, operands=operands, inputs=list(inputs), outputs=list(outputs))
        self.add(node, problem.outputs[0].shape, problem.outputs[0].dtype)
        node.inputs = list(inputs)  # there may be none
        self.graph.shapes.update(zip(outputs, (tensor.shape for tensor in problem.outputs), strict=True))
        return outputs

    def named(self, result: str) -> str:
        """Gives the first output its name in the file, unless it has none or is just another tensor."""
        if not (self.nodes and self.has_output(0)) or self.nodes[-1].outputs[0] != result:
            return result
        self.nodes[-1].outputs[0], self.graph.shapes[self.outputs[0]] = self.outputs[0], self.shape(result)
        self.graph.dtypes[self.outputs[0]] = self.graph.dtypes[result]
        return self.outputs[0]

    def step(self, operator: str, *operands: str | Array | float, numbers: tuple[float, ...] = ()) -> str:
        """Adds one step of a formula, on tensors and on values. The values get the dtype of the tensors."""
        record = OPERATORS[operator]
        tensors = [operand for operand in operands[record.conditions :] if isinstance(operand, str)]
        dtype = self.dtype_of(min(tensors, key=lambda name: name in self.graph.constants)) if tensors else self.dtype
        names = [operand if isinstance(operand, str) else self.new_constant(operand, dtype) for operand in operands]
        return self._add_step(operator, names, numbers, record.result or dtype)

    def _add_step(self, operator: str, names: list[str], numbers: tuple[float, ...], dtype: str) -> str:
        """A step on constants alone gives a constant."""
        shape = self.broadcast(*((self.described(name), self.shape(name)) for name in names))
        formula = Formula([Step([operator, *(f"input{i}" for i in range(len(names))), *numbers])])
        formula.dtypes([self.dtype_of(name) for name in names])  # refuses those that the operator does not take
        if all(name in self.graph.constants for name in names):
            values = {operand: self.graph.constants[name] for operand, name in zip(formula.inputs, names, strict=True)}
            return self.new_constant(formula.evaluate(values), dtype)
        return self.add(Pointwise(operator=operator, numbers=numbers, inputs=names), shape, dtype)

    def cast(self, x: str, dtype: str) -> str:
        """The tensor in another dtype, with the values that `ops.dtypes.converted` gives."""
        if self.dtype_of(x) == dtype:
            return x
        if x in self.graph.constants:
            return self.new_constant(converted(self.graph.constants[x], dtype), dtype)
        if self.dtype_of(x) in FLOATS and dtype in FLOATS:
            return self.add(Cast(inputs=[x]), self.shape(x), dtype)
        return self._add_step(cast_operator(dtype), [x], (), dtype)

    def reshaped(self, x: str, shape: Shape) -> str:
        return x if shape == self.shape(x) else self.add(Reshape(inputs=[x]), shape)

    def as_operand(self, size: Extent) -> str | int:
        """For `step`. An open size becomes a tensor, which a kernel writes."""
        return self.operation(Sizes(values=[size]))[0] if isinstance(size, Size) else size

    def further_output(self, position: int, x: str, shape: Shape | None = None) -> None:
        """Makes x an output after the first, if the file asks for that."""
        if self.has_output(position):
            self.add(Reshape(inputs=[x], outputs=[self.outputs[position]]), self.shape(x) if shape is None else shape)

    def reduced(self, x: str, axes: Iterable[int], operation: str) -> str:
        """The reduced axes stay, with the size 1."""
        axes = tuple(sorted(axes))
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape(x)))
        dtype = "i64" if operation in SEARCHES else None
        return self.add(Reduce(axes=axes, operation=operation, inputs=[x]), shape, dtype)

    def sliced(self, x: str, taken: Mapping[int, Span], output: str = "") -> str:
        """The axes that are not in `taken` stay whole. `output` names the result."""
        spans = [taken.get(axis, Span(0, size)) for axis, size in enumerate(self.shape(x))]
        view = View(
            axes=tuple(range(len(spans))),
            steps=tuple(1 if span.length == 1 else span.step for span in spans),
            starts=tuple(span.start for span in spans),
            inputs=[x],
            outputs=[output] if output else [],
        )
        return self.add(view, tuple(span.length for span in spans))

    def transposed(self, x: str, axes: Sequence[int]) -> str:
        if list(axes) == sorted(axes):
            return x
        view = View(axes=tuple(axes), steps=(1,) * len(axes), starts=(0,) * len(axes), inputs=[x])
        return self.add(view, tuple(self.shape(x)[axis] for axis in axes))

    def expanded(self, x: str, shape: Shape) -> str:
        ranked = (1,) * (len(shape) - len(self.shape(x))) + self.shape(x)
        axes, steps = tuple(range(len(shape))), tuple(int(size != 1) for size in ranked)
        return self.add(
            View(axes=axes, steps=steps, starts=(0,) * len(shape), inputs=[self.reshaped(x, ranked)]), shape
        )


# Takes a node and its first input, and returns the tensor that is its first output. Others keep their own names.
Converter: TypeAlias = Callable[[Source, str], str]


@dataclass(frozen=True)
class AnyDType:
    """Wraps or decorates a converter that takes every dtype that ONNX allows. Others need floats as the first input."""

    convert: Converter

    def __call__(self, node: Source, x: str) -> str:
        return self.convert(node, x)
