"""Finds attention in a file's nodes, and makes one Attention node of it, which never stores the scores.

The form is a MatMul, element-wise steps, a Softmax and a second MatMul, with any reshapes, transposes and casts between
them. Nothing else may read what lies between the two products. Either factor of the first may be the keys: the
Softmax's axis decides.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernelwright.model.graph import (
    Attention,
    Cast,
    CausalMask,
    Graph,
    MatMul,
    Node,
    Pointwise,
    Reduce,
    Reshape,
    Softmax,
    View,
)
from kernelwright.model.passes.axes import Axis, AxisTracer, Indexed, MismatchError, finest, joined, size_of
from kernelwright.ops.attention import MAX_HEAD
from kernelwright.ops.dtypes import Array
from kernelwright.ops.fields import shortest_decimal
from kernelwright.ops.formula import Formula, Step
from kernelwright.ops.problem import MAX_ELEMENTS
from kernelwright.ops.sizes import Size

# Keeps a kernel's arguments and code within bounds.
MAX_STEPS = 12
# The element-wise steps before a bias or a mask that are searched for a repetition.
MAX_MASK_STEPS = 6


class _ScoreStep(NamedTuple):
    node: Pointwise
    operands: list[Indexed | None]  # None stands for the scores
    groups: list[list[Axis]]  # the axes in each dimension of its result


def recognize_attention(graph: Graph) -> None:
    finder = _Finder(graph)
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node, MatMul) and graph.is_float(node.outputs[0]) and node not in replacements:
            with suppress(MismatchError):
                match = _Match(finder, node)
                if match.last not in replacements:  # both its factors may be weights
                    replacements[match.last] = match.replacement()
                    finder.lift_limit(node.outputs[0])
    graph.substitute(replacements.get)


def _value(node: Node, inputs: list[Array]) -> Array:
    """What an element-wise node gives. A node that only moves its input gives that."""
    if not isinstance(node, Pointwise):
        return inputs[0]
    formula = Formula([Step([node.operator, *(f"input{i}" for i in range(len(inputs))), *node.numbers])])
    return formula.evaluate(dict(zip(formula.inputs, inputs, strict=True)))


class _Finder(AxisTracer):
    """What is asked about single tensors."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self.producers, self.readers = graph.producers(), graph.readers()
        # The one value of each tensor whose elements are known to be equal. At open sizes such a constant is a view.
        constants = {name: graph.constants[name] for name in self.readers if name in graph.constants}
        self.uniform = {name: x.flat[:1] for name, x in constants.items() if (x == x.flat[:1]).all()}
        for node in graph.nodes:
            if isinstance(node, Reshape | View | Cast | Pointwise) and self.uniform.keys() >= set(node.inputs):
                self.uniform[node.outputs[0]] = _value(node, [self.uniform[name] for name in node.inputs])

    def number(self, tensor: str) -> float | None:
        return float(self.uniform[tensor][0]) if tensor in self.uniform else None

    def lift_limit(self, tensor: str) -> None:
        """It will not be stored, so it may have any number of elements."""
        self.graph.sizes.lift_limit(math.prod(self.graph.shapes[tensor]), MAX_ELEMENTS)

    def scaled(self, node: Node | None) -> tuple[str, float] | None:
        """(x, k) if the node gives k · x."""
        if not isinstance(node, Pointwise):
            return None
        for x, other in {"mul": [node.inputs, node.inputs[::-1]], "div": [node.inputs]}.get(node.operator, []):
            number = self.number(other)
            if number and 1e-9 < abs(number) < 1e9 and self.graph.same_shape(x, node.outputs[0]):
                return x, number if node.operator == "mul" else 1 / number
        return None

    def origin(self, x: Indexed, *, scales: bool = False) -> tuple[Indexed, float]:
        """The tensor that x is a view of. With `scales`, x may also be a multiple of it, by the factor returned.

        A file may merge the batch with the heads, which takes a copy. Read from its origin, x needs none.
        """
        factor = 1.0
        with suppress(MismatchError):
            while node := self.producers.get(x.tensor):
                if isinstance(node, View):
                    x = self.before(node, x)
                elif isinstance(node, Reshape | Cast):
                    self.groups(source := x._replace(tensor=node.inputs[0]))
                    x = source
                elif scales and (scaled := self.scaled(node)):
                    x, factor = x._replace(tensor=scaled[0]), factor * scaled[1]
                else:
                    break
        return x, factor

    def unrepeated(self, x: Indexed, nodes: list[Node], steps: int = MAX_MASK_STEPS) -> Indexed:
        """The origin of a bias or a mask, without the axes along which it only repeats. It may add to `nodes`.

        Exporters expand a mask to the shape of the scores, and only then compute on it.
        """
        x, added = self.origin(x)[0], list[Node]()
        if not (steps and isinstance(node := self.producers.get(x.tensor), Pointwise)):
            return x
        try:
            groups = self.groups(x)
            operands = [self.unrepeated(self.operand(name, groups), added, steps - 1) for name in node.inputs]
        except MismatchError:
            return x
        used = joined(operand.axes for operand in operands)
        axes = [axis for axis in finest(x.axes) if axis in used]
        if axes == finest(x.axes) or all(operand.tensor in self.graph.constants for operand in operands):
            return x
        self.lift_limit(x.tensor)
        own = [[axis] for axis in axes]
        inputs = [self.arranged(each, own, added) if self.shape(each.tensor) else each.tensor for each in operands]
        result = self.graph.new_tensor(x.tensor, tuple(axis.size for axis in axes), self.graph.dtypes[x.tensor])
        nodes += [*added, replace(node, inputs=inputs, outputs=[result])]
        return Indexed(result, axes)

    def sole_reader(self, tensor: str) -> Node | None:
        readers = set(self.readers[tensor])
        return readers.pop() if len(readers) == 1 else None

    def softmax_after_shift(self, tensor: str) -> Softmax | None:
        """The Softmax that alone reads x − max(x), where x is the tensor. The difference changes nothing."""
        match self.readers[tensor]:
            case [Reduce(operation="max") as highest, Pointwise(operator="sub") as shift]:
                softmax = self.sole_reader(shift.outputs[0])
                subtracts = shift.inputs == [tensor, *highest.outputs] and self.sole_reader(highest.outputs[0])
                if subtracts and isinstance(softmax, Softmax) and softmax.axes == highest.axes:
                    return softmax
        return None

    def without_nans(self, tensor: str) -> str | None:
        """Where(IsNaN(x), 0, x), if that is all that becomes of the tensor x."""
        match self.readers[tensor]:
            case [Pointwise(operator="is_nan", outputs=[test]), Pointwise(operator="where") as choice]:
                is_guard = choice.inputs[::2] == [test, tensor] and self.number(choice.inputs[1]) == 0
                if is_guard and self.sole_reader(test):
                    return choice.outputs[0]
        return None


class _Match:
    """Follows the scores from a first product to a second. It raises MismatchError unless they make attention."""

    def __init__(self, finder: _Finder, first: MatMul) -> None:
        self.finder, self.graph = finder, finder.graph
        self.steps: list[_ScoreStep] = []
        self.scale, self.zero_masked_rows = 1.0, False
        *self.batch, rows, columns = map(Axis, finder.shape(first.outputs[0]))
        self.depth, outer = Axis(finder.shape(first.inputs[0])[-1]), [[axis] for axis in self.batch]
        left = finder.operand(first.inputs[0], [*outer, [rows], [self.depth]])
        right = finder.operand(first.inputs[1], [*outer, [self.depth], [columns]])

        scores, softmax = self._to_softmax(Indexed(first.outputs[0], [*self.batch, rows, columns]))
        groups = finder.groups(scores)
        normalized = set(joined(groups[axis] for axis in softmax.axes))
        if normalized == set(finest([columns])):
            self.q, self.k, self.queries, self.keys = left, right, rows, columns
        elif normalized == set(finest([rows])):
            self.q, self.k, self.queries, self.keys = right, left, columns, rows
        else:
            raise MismatchError
        weights, self.last = self._to_product(scores._replace(tensor=softmax.outputs[0]))
        self.v, self.width, self.result_axes = self._second_product(weights)
        if any(isinstance(axis.size, Size) or axis.size > MAX_HEAD for axis in (self.depth, self.width)):
            raise MismatchError
        self.labels = first.labels + softmax.labels + self.last.labels

    def _moved(self, x: Indexed) -> tuple[Indexed, Node | None]:
        """The tensor after the nodes that only move it, and the node that then reads it, if there is just one."""
        while isinstance(node := self.finder.sole_reader(x.tensor), Reshape | Cast | View):
            x = self.finder.after(node, x) if isinstance(node, View) else x._replace(tensor=node.outputs[0])
        return x, node

    def _to_softmax(self, scores: Indexed) -> tuple[Indexed, Softmax]:
        while True:
            scores, node = self._moved(scores)
            node = node or self.finder.softmax_after_shift(scores.tensor)
            if isinstance(node, Softmax):
                return scores, node
            if not isinstance(node, Pointwise) or len(self.steps) >= MAX_STEPS:
                raise MismatchError
            if not self.graph.is_float(node.outputs[0]):
                raise MismatchError
            scores = self._through_step(scores, node)

    def _through_step(self, scores: Indexed, node: Pointwise) -> Indexed:
        finder, result = self.finder, scores._replace(tensor=node.outputs[0])
        groups = finder.groups(result)
        if not self.steps and (scaled := finder.scaled(node)):
            self.scale *= scaled[1]
        elif node.operator != "add" or 0 not in map(finder.number, node.inputs):  # baddbmm adds zeros
            operands = [None if name == scores.tensor else finder.operand(name, groups) for name in node.inputs]
            self.steps.append(_ScoreStep(node, operands, groups))
        return result

    def _to_product(self, weights: Indexed) -> tuple[Indexed, MatMul]:
        weights, node = self._moved(weights)
        if guarded := self.finder.without_nans(weights.tensor):
            self.zero_masked_rows = True
            weights, node = self._moved(weights._replace(tensor=guarded))
        if not isinstance(node, MatMul) or len(set(node.inputs)) == 1:
            raise MismatchError
        return weights, node

    def _second_product(self, weights: Indexed) -> tuple[Indexed, Axis, list[Axis]]:
        """The values, the axis of their columns, and the axes of the result. The weights may be either factor."""
        (*outer, rows, columns), (left, right) = self.finder.groups(weights), self.last.inputs
        if weights.tensor == left:
            width, summed = Axis(self.finder.shape(right)[-1]), columns
            values, result = self.finder.operand(right, [*outer, summed, [width]]), [*outer, rows, [width]]
        else:
            width, summed = Axis(self.finder.shape(left)[-2]), rows
            values, result = self.finder.operand(left, [*outer, [width], summed]), [*outer, [width], columns]
        if set(finest(summed)) != set(finest([self.keys])) or set(finest(values.axes)) & set(finest([self.queries])):
            raise MismatchError
        return values, width, joined(result)

    def _diagonal(self, step: _ScoreStep) -> Any:
        """d, if all that the step does is to hide from each query i the keys after i + d."""
        node, shape = step.node, (self.queries.size, self.keys.size)
        if list(map(finest, step.groups[-2:])) != [finest([self.queries]), finest([self.keys])]:
            return None
        if isinstance(node, CausalMask):
            return node.diagonal
        constants = [self.graph.constants[x.tensor] for x in step.operands if x and x.tensor in self.graph.constants]
        if len(constants) + 1 != len(node.inputs) or node.operator not in ("add", "where"):
            return None
        if not any(constant.shape[-2:] == shape for constant in constants):
            return None
        given = iter(constants)  # what it does to one score, it does to any
        probed = Step([node.operator]).operator.reference(*(next(given) if x else math.pi for x in step.operands))
        diagonal = int(np.isfinite(probed.reshape(-1, *shape)[0, 0]).sum()) - 1
        causal = np.where(np.tri(*shape, diagonal, dtype=bool), math.pi, -math.inf).astype(probed.dtype)
        return diagonal if diagonal >= 0 and (probed == causal).all() else None

    def _formula(self) -> tuple[Formula, list[Indexed]]:
        """The steps, and their inputs other than the scores."""
        formula, others = Formula(), list[Indexed]()
        for node, operands, _ in self.steps:
            names = []
            for x in operands:
                if x:
                    others.append(x)
                names.append(f"input{len(others)}" if x else formula.result)
            formula = Formula([*formula, Step([node.operator, *names, *node.numbers])])
        return formula, others

    def _along_queries(self, x: Indexed) -> Indexed:
        """A constant with its queries innermost, which is how the kernels' vectors run. Any other tensor as it is."""
        own, constant = finest(x.axes), self.graph.constants.get(x.tensor)
        if constant is None or any(isinstance(axis.size, Size) for axis in own):
            return x
        wanted = sorted(own, key=lambda axis: axis in finest([self.queries]))
        moved = constant.reshape([axis.size for axis in own]).transpose([own.index(axis) for axis in wanted])
        name = self.graph.new_tensor(x.tensor, moved.shape, self.graph.dtypes[x.tensor])
        self.graph.constants[name] = moved
        return Indexed(name, wanted)

    def replacement(self) -> list[Node]:
        """The nodes that take the place of the second product."""
        finder, graph, nodes = self.finder, self.graph, list[Node]()
        diagonal = self._diagonal(self.steps[-1]) if self.steps else None
        if diagonal is not None:
            del self.steps[-1]
        formula, others = self._formula()
        (q, q_factor), (k, k_factor) = (finder.origin(x, scales=True) for x in (self.q, self.k))
        v, others = finder.origin(self.v)[0], [finder.unrepeated(x, nodes) for x in others]

        batch, queries, keys = [[axis] for axis in finest(self.batch)], [self.queries], [self.keys]
        matrices = [(q, queries, [self.depth]), (k, keys, [self.depth]), (v, keys, [self.width])]
        matrices += [(self._along_queries(x), queries, keys) for x in others]
        inputs = [finder.arranged(x, [*batch, rows, columns], nodes) for x, rows, columns in matrices]
        own, (output,) = [*batch, queries, [self.width]], self.last.outputs
        result = graph.new_tensor(output, tuple(map(size_of, own)), graph.dtypes[output])
        nodes.append(
            Attention(
                inputs=inputs,
                outputs=[result],
                keys=self.keys.size,
                depth=self.depth.size,
                scale=shortest_decimal(self.scale * q_factor * k_factor),
                formula=formula,
                diagonal=diagonal,
                zero_masked_rows=self.zero_masked_rows,
            )
        )
        ordered = finder.arranged(Indexed(result, joined(own)), [self.result_axes], nodes)
        nodes.append(Reshape(inputs=[ordered], outputs=[output]))
        for node in nodes:
            node.labels = list(node.labels or self.labels)
        return nodes
