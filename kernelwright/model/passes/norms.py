"""Finds the norms that a file spells out in means, squares and roots, and makes a Norm node of each.

That is one kernel in place of five, and its statistics cannot overflow f16.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelwright.model.graph import Cast, Graph, Node, Norm, Pointwise, Reduce, Reshape, Shape
from kernelwright.ops.fields import shortest_decimal
from kernelwright.ops.sizes import Size


class Variance(NamedTuple):
    """factor · mean(x²) + epsilon, over the axes. If `centred`, the mean of x is taken from it first."""

    x: str
    axes: Shape
    centred: bool
    factor: float = 1.0
    epsilon: float = 0.0


def recognize_norms(graph: Graph) -> None:
    graph.substitute(_Matcher(graph).replacement)


class _Matcher:
    """Each method asks how a tensor was computed."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.producers = graph, graph.producers()

    def replacement(self, node: Node) -> list[Node] | None:
        """The nodes that compute the same with a Norm, if this is a norm's last step."""
        if not isinstance(node, Pointwise):
            return None
        result = node.outputs[0]
        for numerator, variance in self._quotients(result):
            if self._is_deviation(numerator, variance):
                return self._nodes(node, variance)
            for deviation, scale in self._operands(numerator, "mul"):  # γ · (x − mean) / σ
                if scale in self.graph.constants and self._is_deviation(deviation, variance):
                    return self._nodes(node, variance, ("mul", scale))
        return self._tensorflow_form(node)

    def _tensorflow_form(self, node: Pointwise) -> list[Node] | None:
        """x · k + (β − mean · k), where k is γ / σ."""
        for product, shift in self._operands(node.outputs[0], "add"):
            for bias, scaled_mean in self._operands(shift, "sub"):
                for x, k in self._operands(product, "mul"):
                    means = [mean for mean, other in self._operands(scaled_mean, "mul") if other == k]
                    for scale, variance in self._quotients(k):
                        fits = variance.centred and self._source(x) == variance.x and scale in self.graph.constants
                        if fits and any(self._mean(mean) == (variance.x, variance.axes) for mean in means):
                            return self._nodes(node, variance, ("mul", scale), ("add", bias))
        return None

    def _nodes(self, last: Pointwise, variance: Variance, *steps: tuple[str, str]) -> list[Node] | None:
        """A Norm, and then steps with one more operand each. The last of them writes the output of `last`."""
        graph, result = self.graph, last.outputs[0]
        shape, dtype = graph.shapes[result], graph.dtypes[result]
        if not graph.same_shape(result, variance.x):
            return None
        if not math.isclose(variance.factor, 1, rel_tol=1e-7):
            correction = graph.new_tensor(result, (), "f32")
            graph.constants[correction] = np.array(variance.factor**-0.5, np.float32)
            steps = (("mul", correction), *steps)
        # The shortest decimal, so that a norm is the same problem whichever way a file writes it.
        epsilon = shortest_decimal(variance.epsilon / variance.factor)
        nodes: list[Node] = [Norm(axes=variance.axes, epsilon=epsilon, centred=variance.centred, inputs=[variance.x])]
        for operator, operand in steps:
            nodes[-1].outputs = [graph.new_tensor(result, shape, dtype)]
            nodes.append(Pointwise(operator=operator, inputs=[*nodes[-1].outputs, operand]))
        nodes[-1].outputs = [result]
        for node in nodes:
            node.labels = list(last.labels)
        return nodes

    def _source(self, name: str) -> str:
        """The tensor before any casts, and before any reshapings that end in the shape that they began with."""
        found = name
        while isinstance(node := self.producers.get(name), Cast | Reshape):
            name = node.inputs[0]
            found = name if self.graph.same_shape(name, found) else found
        return found

    def _operands(self, name: str, operator: str) -> list[list[str]]:
        """The operands, if the tensor comes from that operator; in both orders, if it commutes."""
        node = self.producers.get(self._source(name))
        if not isinstance(node, Pointwise) or node.operator != operator:
            return []
        return [node.inputs, node.inputs[::-1]] if operator in ("add", "mul") else [node.inputs]

    def _number(self, name: str) -> float | None:
        constant = self.graph.constants.get(name)
        return float(constant.item()) if constant is not None and constant.size == 1 else None

    def _quotients(self, name: str) -> Iterator[tuple[str, Variance]]:
        """(t, v) if the tensor is t / √v or t · (1 / √v)."""
        for numerator, root in self._operands(name, "div"):
            if variance := self._root(root):
                yield numerator, variance
        for numerator, reciprocal in self._operands(name, "mul"):
            for one, root in self._operands(reciprocal, "div"):
                if self._number(one) == 1 and (variance := self._root(root)):
                    yield numerator, variance

    def _root(self, name: str) -> Variance | None:
        for (radicand,) in self._operands(name, "sqrt"):
            for term, constant in self._operands(radicand, "add"):
                epsilon = self._number(constant)
                if epsilon is not None and math.isfinite(epsilon) and (variance := self._variance(term)):
                    return variance._replace(epsilon=epsilon)
            return self._variance(radicand)
        return None

    def _scaled(self, name: str) -> tuple[str, float]:
        """(t, k) such that the tensor is k · t for a positive number k. An unbiased variance has such a factor."""
        factor = 1.0
        while True:
            steps = [(t, k, 1) for t, c in self._operands(name, "mul") if (k := self._number(c))]
            steps += [(t, k, -1) for t, c in self._operands(name, "div") if (k := self._number(c))]
            if not steps or not 1e-12 < factor * steps[0][1] ** steps[0][2] < 1e12:
                return name, factor
            name, factor = steps[0][0], factor * steps[0][1] ** steps[0][2]

    def _scaled_mean(self, name: str) -> tuple[str, Shape, float] | None:
        """(t, axes, k) if the tensor is k times the mean of t."""
        name, factor = self._scaled(name)
        node = self.producers.get(self._source(name))
        if not isinstance(node, Reduce) or node.operation not in ("mean", "sum"):
            return None
        count = math.prod(self.graph.shapes[node.inputs[0]][axis] for axis in node.axes)
        if node.operation == "sum" and isinstance(count, Size):
            return None
        return self._source(node.inputs[0]), node.axes, factor * (count if node.operation == "sum" else 1)

    def _mean(self, name: str) -> tuple[str, Shape] | None:
        found = self._scaled_mean(name)
        return found[:2] if found and math.isclose(found[2], 1, rel_tol=1e-7) else None

    def _squared(self, name: str) -> str | None:
        return next(
            (self._source(a) for a, b in self._operands(name, "mul") if self._source(a) == self._source(b)), None
        )

    def _centred(self, name: str, axes: Shape) -> str | None:
        """x, if the tensor is x − mean(x)."""
        differences = self._operands(name, "sub")
        return next((self._source(x) for x, mean in differences if self._mean(mean) == (self._source(x), axes)), None)

    def _variance(self, name: str) -> Variance | None:
        for left, right in self._operands(name, "sub"):  # mean(x²) − mean(x)²
            squares, mean = self._mean(left), self._squared(right)
            if squares and mean and (x := self._squared(squares[0])) and self._mean(mean) == (x, squares[1]):
                return Variance(x, squares[1], centred=True)
        if not (found := self._scaled_mean(name)) or not (deviation := self._squared(found[0])):
            return None
        _, axes, factor = found
        x = self._centred(deviation, axes)
        return Variance(x or deviation, axes, x is not None, factor)

    def _is_deviation(self, name: str, variance: Variance) -> bool:
        return (self._centred(name, variance.axes) if variance.centred else self._source(name)) == variance.x
