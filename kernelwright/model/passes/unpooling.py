"""Finds the MaxUnpool that PyTorch's exporter spells out as a ScatterND into zeros.

PyTorch counts pooling indices within a plane, and ONNX within the whole tensor. So the exporter subtracts each plane's
start, which it gets from the indices of a second, 1 × 1 pooling. To unpool it adds the starts again:

    scatter(zeros, (indices − starts of the 1 × 1 pooling) + plane number · plane size, values)
"""

import math
from collections.abc import Iterator
from typing import Any

from kernelwright.model.graph import Graph, Layer, Node, Operation, Pointwise, Reshape, Shape, View
from kernelwright.ops import MaxPool, MaxUnpool, Problem
from kernelwright.ops.elementwise import cast_operator
from kernelwright.ops.generators import Range, Sizes
from kernelwright.ops.indexing import Scatter


def recognize_unpooling(graph: Graph) -> None:
    graph.substitute(_Matcher(graph).replacement)


class _Matcher:
    """Each method asks how a tensor was computed."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.producers = graph, graph.producers()

    def replacement(self, node: Node) -> list[Node] | None:
        scatter, graph = node.problem if isinstance(node, Operation) else None, self.graph
        if not isinstance(scatter, Scatter) or scatter.reduction or len(scatter.input) != 1:
            return None
        zeros, indices, values = node.inputs
        if not (self._is_zero(zeros) and graph.is_float(values) and (layer := self._restored_indices(indices))):
            return None
        pool, full, pooled = layer.problem, graph.shapes[layer.inputs[0]], graph.shapes[layer.outputs[0]]
        assert isinstance(pool, MaxPool)
        # Overlapping windows repeat indices, and of those only a scatter takes the last.
        overlaps = any(extent > stride for extent, stride in zip(pool.extent, pool.stride, strict=True))
        if overlaps or not graph.sizes.agree(scatter.input, [math.prod(full)]):
            return None
        window = {"kernel": pool.kernel, "stride": pool.stride, "padding": pool.padding, "index_mode": pool.index_mode}
        unpool = MaxUnpool(input=pool.output, size=pool.input[2:], **window)
        small, large = (graph.new_tensor(values, shape, graph.dtype_of(node)) for shape in (pooled, full))
        return [
            Reshape(inputs=[values], outputs=[small], labels=node.labels),
            Layer(problem=unpool, inputs=[small, layer.outputs[1]], outputs=[large], labels=node.labels),
            Reshape(inputs=[large], outputs=node.outputs, labels=node.labels),
        ]

    def _before(self, name: str, kinds: Any) -> str:
        """The tensor before any nodes of these kinds."""
        while isinstance(node := self.producers.get(name), kinds):
            name = node.inputs[0]
        return name

    def _is_zero(self, name: str) -> bool:
        constant = self.graph.constants.get(self._before(name, Reshape | View))
        return constant is not None and not constant.any()

    def _operands(self, name: str, operator: str) -> Iterator[list[str]]:
        """In each order that gives the same result."""
        if isinstance(node := self.producers.get(name), Pointwise) and node.operator == operator:
            yield from [node.inputs] if operator == "sub" else [node.inputs, node.inputs[::-1]]

    def _pooling(self, name: str) -> Layer | None:
        """The MaxPool whose indices these are, in the file's int64."""
        for (narrow,) in self._operands(name, cast_operator("i64")):
            layer = self.producers.get(narrow)
            if isinstance(layer, Layer) and layer.outputs[1:] == [narrow] and isinstance(layer.problem, MaxPool):
                return layer if layer.problem.index_mode == "tensor" else None
        return None

    def _restored_indices(self, name: str) -> Layer | None:
        """The MaxPool whose indices these are once more, after the planes' starts were subtracted and added."""
        for within_plane, added in self._operands(self._before(name, Reshape), "add"):
            for indices, subtracted in self._operands(within_plane, "sub"):
                if layer := self._pooling(indices):
                    full = self.graph.shapes[layer.inputs[0]]
                    return layer if self._are_starts(added, full) and self._are_starts(subtracted, full) else None
        return None

    def _are_starts(self, name: str, full: Shape) -> bool:
        """Whether it has the offset of each plane in a tensor of the shape `full`."""
        graph, shape = self.graph, self.graph.shapes[name]
        if not graph.sizes.agree((1,) * (len(full) - len(shape)) + shape, full[:2] + (1,) * len(full[2:])):
            return False
        if isinstance(corners := self.producers.get(name), View):
            return self._takes_first_indices(corners, full)
        step = self._step(name)
        return step is not None and (math.prod(shape) == 1 or graph.sizes.agree([step], [math.prod(full[2:])]))

    def _step(self, name: str) -> Any:
        """n, if the tensor's elements are 0, n, 2n and so on."""
        if values := self._values(name):
            step = values[1] if len(values) > 1 else 0
            return step if values == [i * step for i in range(len(values))] else None
        for counted, factor in self._operands(self._before(name, Reshape), "mul"):
            if (step := self._step(counted)) is not None and len(factors := self._values(factor)) == 1:
                return step * factors[0]
        return 1 if isinstance(self._problem(name), Range) else None

    def _values(self, name: str) -> list[Any]:
        """Its elements, if they are numbers and open sizes. Otherwise there are none."""
        if isinstance(problem := self._problem(name), Sizes):
            return list(problem.values)
        constant = self.graph.constants.get(self._before(name, Reshape))
        return [] if constant is None else list(constant.ravel().tolist())

    def _problem(self, name: str) -> Problem | None:
        node = self.producers.get(self._before(name, Reshape))
        return node.problem if isinstance(node, Operation) else None

    def _takes_first_indices(self, view: View, full: Shape) -> bool:
        """Whether it takes the first index in each plane of a pooling that leaves every element where it is."""
        graph, layer = self.graph, self._pooling(view.inputs[0])
        if layer is None or not all(graph.sizes.agree(graph.shapes[x], full) for x in layer.inputs + layer.outputs):
            return False
        is_slice = view.axes == tuple(range(len(full))) and set(view.steps) == {1} and set(view.starts) == {0}
        return is_slice and isinstance(layer.problem, MaxPool) and set(layer.problem.extent) == {1}
