"""Shape arithmetic on open sizes: computes a node whose inputs are constants and `size_tensors`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np
import onnx

from kernelwright.model.importer import constant_folding
from kernelwright.model.importer.size_tensors import Ratio, as_ratio, cannot_stay_open, objects, require_exact_product
from kernelwright.model.size_rules import SizeRules
from kernelwright.ops.dtypes import Array
from kernelwright.ops.sizes import Extent, Size, common_factor, factored

# Larger tensors are data, not shapes.
_MAX_ELEMENTS = 256

# These only select and move the elements of their first input, or in Concat of all inputs.
_MOVING = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze"}
_MOVING |= {"Tile", "Transpose", "Unsqueeze", "GatherElements", "GatherND", "ScatterElements", "ScatterND"}
_REDUCTIONS = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


Operation: TypeAlias = Callable[..., Ratio]


def _ratio(item: Any) -> Ratio:
    if isinstance(item, float):
        return as_ratio(item)
    return item if isinstance(item, Ratio) else Ratio(item if isinstance(item, Size) else int(item))


def _is_modest(ratio: Ratio) -> bool:
    """Whether its terms leave room in 64 bits for the sizes, which those of a product of several constants may not."""
    return all(abs(number) < 2**40 for part in (ratio.numerator, ratio.denominator) for number, _ in factored(part))


def as_ratios(array: Array) -> Array:
    return objects(map(_ratio, array.reshape(-1).tolist()), array.shape)


def _reduced(numerator: Any, denominator: Any) -> Ratio:
    if numerator % denominator == 0:
        return Ratio(numerator // denominator)
    common = common_factor(numerator, denominator)
    return Ratio(numerator // common, denominator // common)


class Arithmetic:
    """Computes one node. `inputs` are constants and arrays of objects, with None for one that is left out."""

    def __init__(self, node: onnx.NodeProto, inputs: Sequence[Any], opset: int, rules: SizeRules, owner: str) -> None:
        self.node, self.inputs, self.opset, self.rules, self.owner = node, inputs, opset, rules, owner
        self.attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}

    def results(self, element: int) -> list[Array] | None:
        """The outputs, which have that ONNX element type; None if this is no arithmetic that can stay open."""
        op, given = self.node.op_type, [array for array in self.inputs if array is not None]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
        holds_sizes = dtype.kind == "b" or (dtype.kind in "iuf" and dtype.itemsize >= 4)
        if not holds_sizes or any(array.size > _MAX_ELEMENTS for array in given):
            return None
        if op in _MOVING:
            return self._moved(dtype.kind == "f")
        operation = self._operations(dtype.kind).get(_REDUCTIONS.get(op, op))
        if operation is None or not all(np.isfinite(array).all() for array in given if array.dtype != object):
            return None
        operands = list(map(as_ratios, given))
        if op in _REDUCTIONS:
            if any(axes.dtype == object for axes in given[1:]):
                return None
            result = self._reduction(operation, operands[0])
        else:
            result = np.asarray(np.frompyfunc(operation, len(operands), 1)(*operands), object)
        if dtype.kind == "f" and not all(map(_is_modest, result.flat)):
            return None
        return [result if dtype.kind == "f" else objects((item.numerator for item in result.flat), result.shape)]

    def range_length(self) -> Extent:
        """Of a Range with these inputs. It may be negative."""
        start, limit, delta = (as_ratios(array).item() for array in self.inputs)
        length: Extent = self._ceil(self._divide(self._subtract(limit, start), delta)).numerator
        return length

    def _moved(self, is_float: bool) -> list[Array] | None:
        """Runs the node on the elements' positions in a list, so that the rules for constants apply."""
        op, elements, scope = self.node.op_type, list[Any](), {}
        data = range(len(self.inputs)) if op == "Concat" else (0, 2) if op.startswith("Scatter") else (0,)
        if self.attributes.get("reduction", b"none") != b"none":
            return None
        for position, array in enumerate(self.inputs):
            if position in data:
                items = array.reshape(-1).tolist()
                if not all(math.isfinite(item) for item in items if isinstance(item, float)):
                    return None
                scope[f"input{position}"] = np.arange(len(elements), len(elements) + array.size).reshape(array.shape)
                elements += map(_ratio, items) if is_float else items
            elif array is not None:
                if array.dtype == object:
                    return None
                scope[f"input{position}"] = array
        names = ["" if array is None else f"input{position}" for position, array in enumerate(self.inputs)]
        alone = onnx.helper.make_node(op, names, [f"output{i}" for i in range(len(self.node.output))])
        alone.attribute.extend(self.node.attribute)
        places = constant_folding.evaluate(alone, self.opset, scope).values()
        return [objects((elements[place] for place in each.flat), each.shape) for each in places]

    def _reduction(self, operation: Operation, x: Array) -> Array:
        axes = self.attributes.get("axes", self.inputs[1] if len(self.inputs) > 1 else None)
        if axes is None or not len(axes):
            axes = () if self.attributes.get("noop_with_empty_axes") else range(x.ndim)
        axes = tuple(map(int, axes))
        for axis in axes:
            x = np.frompyfunc(operation, 2, 1).reduce(x, axis, keepdims=True)
        return x if self.attributes.get("keepdims", 1) else x.squeeze(axes)

    def _operations(self, kind: str) -> dict[str, Operation]:
        """By operator, for a result of this NumPy kind."""

        def divide(a: Ratio, b: Ratio) -> Ratio:
            return self._divide(a, b) if kind == "f" else self._truncate(self._divide(a, b))

        def is_not(a: Ratio) -> Ratio:
            return Ratio(1 - a.numerator)

        def differ(a: Ratio, b: Ratio) -> Ratio:
            return Ratio(self._less(a, b).numerator + self._less(b, a).numerator)

        def extreme(pick: Any, *items: Ratio) -> Ratio:
            def of_two(a: Ratio, b: Ratio) -> Ratio:
                crossed = a.numerator * b.denominator, b.numerator * a.denominator
                return _reduced(pick(*crossed), a.denominator * b.denominator)

            return reduce(of_two, items)

        casts: dict[str, Operation] = {"f": lambda a: a, "b": lambda a: differ(a, Ratio(0))}
        return {
            "Abs": lambda a: extreme(self.rules.larger, a, self._negate(a)),
            "Add": self._add,
            "And": self._multiply,
            "Cast": casts.get(kind, self._truncate),
            "Ceil": self._ceil,
            "Div": divide,
            "Equal": lambda a, b: is_not(differ(a, b)),
            "Floor": self._floor,
            "Greater": lambda a, b: self._less(b, a),
            "GreaterOrEqual": lambda a, b: is_not(self._less(a, b)),
            "Less": self._less,
            "LessOrEqual": lambda a, b: is_not(self._less(b, a)),
            "Max": partial(extreme, self.rules.larger),
            "Min": partial(extreme, self.rules.smaller),
            "Mod": self._modulo,
            "Mul": self._multiply,
            "Neg": self._negate,
            "Not": is_not,
            "Or": lambda a, b: is_not(self._multiply(is_not(a), is_not(b))),
            "Reciprocal": lambda a: divide(Ratio(1), a),
            "Sub": self._subtract,
            "Sum": lambda *items: reduce(self._add, items),
            "Where": lambda condition, a, b: self._add(b, self._multiply(condition, self._subtract(a, b))),
            "Xor": differ,
        }

    def _signed(self, result: Ratio, *operands: Ratio) -> Ratio:
        """Notes that the result is not negative if no operand is, which settles later comparisons with 0 and -1."""
        if all(self.rules.least(operand.numerator) >= 0 for operand in operands):
            self.rules.note_least(result.numerator, 0)
        return result

    def _add(self, a: Ratio, b: Ratio) -> Ratio:
        numerator = a.numerator * b.denominator + b.numerator * a.denominator
        return self._signed(_reduced(numerator, a.denominator * b.denominator), a, b)

    def _negate(self, a: Ratio) -> Ratio:
        return Ratio(-a.numerator, a.denominator)

    def _subtract(self, a: Ratio, b: Ratio) -> Ratio:
        return self._add(a, self._negate(b))

    def _multiply(self, a: Ratio, b: Ratio) -> Ratio:
        product = _reduced(a.numerator * b.numerator, a.denominator * b.denominator)
        error = a.error + b.error if 1 in (a.denominator, b.denominator) else None
        return self._signed(replace(product, error=error) if error else product, a, b)

    def _divide(self, a: Ratio, b: Ratio) -> Ratio:
        if self.rules.least(-b.numerator) > 0:
            a, b = self._negate(a), self._negate(b)
        if not self.rules.require(b.numerator, ">=", 1, f"{self.owner}: its divisor"):
            raise cannot_stay_open("a division by zero", *self.inputs)
        return self._multiply(a, Ratio(b.denominator, b.numerator))

    def _floor(self, a: Ratio) -> Ratio:
        require_exact_product(self.rules, a, self.owner)
        return self._signed(Ratio(a.numerator // a.denominator), a)

    def _ceil(self, a: Ratio) -> Ratio:
        require_exact_product(self.rules, a, self.owner, upwards=True)
        return self._negate(self._floor(self._negate(a)))

    def _truncate(self, a: Ratio) -> Ratio:
        """Towards zero, as ONNX divides and casts to integers."""
        if a.denominator == 1 or self.rules.least(a.numerator) >= 0:
            return self._floor(a)
        above, below = (self.rules.larger(0, side) // a.denominator for side in (a.numerator, -a.numerator))
        return Ratio(above - below)

    def _modulo(self, a: Ratio, b: Ratio) -> Ratio:
        truncates = self.attributes.get("fmod") and min(self.rules.least(each.numerator) for each in (a, b)) < 0
        quotient = self._divide(a, b)
        if not truncates and a.denominator == b.denominator == 1:
            return Ratio(a.numerator % b.numerator)
        return self._subtract(a, self._multiply(b, (self._truncate if truncates else self._floor)(quotient)))

    def _less(self, a: Ratio, b: Ratio) -> Ratio:
        return Ratio(self.rules.is_negative(a.numerator * b.denominator - b.numerator * a.denominator))
