"""Turns a fused graph into problems, for one layout and one dtype.

Each tensor is a strided view of a buffer. So reshaping, transposing and slicing cost nothing until a kernel needs
the tensor dense in some order of its axes, and then one copy does all of them, with any change of dtype.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.gen.layers.vectors import contiguous_strides, merge_axes
from kernelwright.model.graph import Chain, Graph, Join, Layer, Node, Padding, Port, Reshape, Shape, View
from kernelwright.model.network import Network, Step
from kernelwright.ops import MaxPool, Problem, Tensor, Upsample
from kernelwright.ops.arrays import Concat, Copy, Elementwise, Pad
from kernelwright.ops.averaging import AveragePool
from kernelwright.ops.dtypes import DTYPES


class Strided(NamedTuple):
    buffer: int
    shape: Shape
    strides: Shape
    start: int = 0

    def ranked(self, rank: int) -> "Strided":
        """With the leading axes that broadcasting implies."""
        more = rank - len(self.shape)
        return self._replace(shape=(1,) * more + self.shape, strides=(0,) * more + self.strides)

    def reshaped(self, shape: Shape) -> "Strided | None":
        """The same elements in another shape, if strides can express that."""
        sizes, (steps,) = merge_axes(self.shape or (1,), [self.strides or (1,)])
        strides = []
        for size in reversed(shape):
            if sizes[-1] == 1 and len(sizes) > 1:
                del sizes[-1], steps[-1]
            if sizes[-1] % size:
                return None
            strides.append(steps[-1])
            sizes[-1], steps[-1] = sizes[-1] // size, steps[-1] * size
        return self._replace(shape=shape, strides=tuple(strides[::-1]))


def _order(rank: int, layout: str) -> Shape:
    """The axes as they lie in memory, the slowest first."""
    return (0, *range(2, rank), 1) if layout == "NHWC" and rank > 2 else tuple(range(rank))


def _permuted(values: Sequence[int], layout: str) -> Shape:
    return tuple(values[axis] for axis in _order(len(values), layout))


def _whole(buffer: int, shape: Shape, layout: str) -> Strided:
    strides = dict(zip(_order(len(shape), layout), contiguous_strides(_permuted(shape, layout)), strict=True))
    return Strided(buffer, shape, tuple(strides[axis] for axis in range(len(shape))))


def lower(graph: Graph, layout: str, dtype: str) -> Network:
    return _Lowering(graph, layout, dtype).network


class _Lowering:
    def __init__(self, graph: Graph, layout: str, dtype: str) -> None:
        self.graph, self.dtype, self.network = graph, dtype, Network(layout, dtype)
        self.readers = graph.readers()
        self.values: dict[str, Strided] = {}
        self.copies: dict[tuple[Strided, str], int] = {}
        for name, port in graph.inputs.items():
            self.values[port.tensor] = self._new(name, graph.shapes[port.tensor], "NCHW", port.dtype)
            self.network.inputs.append(self.values[port.tensor].buffer)
        for node in graph.nodes:
            try:
                self._lower(node)
            except InputError as error:
                raise InputError(f"node {' + '.join(map(repr, node.labels))}: {error}") from None
        for name, port in graph.outputs.items():
            self._output(name, port)

    def _new(self, name: str, shape: Shape, layout: str, dtype: str) -> Strided:
        self.network.buffers.append(Tensor(name, _permuted(shape, layout), dtype))
        return _whole(len(self.network.buffers) - 1, shape, layout)

    def _value(self, name: str) -> Strided:
        if name not in self.values:
            constant = self.graph.constants[name]
            self.values[name] = self._new(name, constant.shape, "NCHW", "f32")
            self.network.constants[self.values[name].buffer] = np.array(constant, DTYPES["f32"].numpy, order="C")
        return self.values[name]

    def _is_dense(self, value: Strided, layout: str) -> bool:
        wanted = _whole(value.buffer, value.shape, layout).strides
        alike = all(size == 1 or a == b for size, a, b in zip(value.shape, value.strides, wanted, strict=True))
        return alike and math.prod(value.shape) == self.network.buffers[value.buffer].size

    def _copy(self, value: Strided, layout: str, dtype: str) -> int:
        source = self.network.buffers[value.buffer]
        problem = Copy(
            name=f"copy of {source.name}",
            input=source.shape or (1,),
            dtype=source.dtype,
            shape=_permuted(value.shape, layout) or (1,),
            strides=_permuted(value.strides, layout) or (1,),
            start=value.start,
            output_dtype=dtype,
        )
        copy = self._new(source.name, value.shape, layout, dtype).buffer
        self.network.steps.append(Step(problem, {}, (value.buffer, copy)))
        return copy

    def _dense(self, value: Strided, layout: str, dtype: str | None = None) -> int:
        """A buffer that holds just the value, in the layout. Indices never change their dtype or their layout."""
        stored, dtype = self.network.buffers[value.buffer].dtype, dtype or self.dtype
        if stored in (dtype, "u32") and self._is_dense(value, layout):
            return value.buffer
        key = value._replace(shape=_permuted(value.shape, layout), strides=_permuted(value.strides, layout)), dtype
        if key not in self.copies:
            self.copies[key] = self._copy(value, layout, dtype)
        return self.copies[key]

    def _output(self, name: str, port: Port) -> None:
        network, value = self.network, self._value(port.tensor)
        buffer = self._dense(value, "NCHW", port.dtype)
        if buffer in (*network.inputs, *network.outputs, *network.constants):
            if port.dtype == "u32":
                raise InputError(f"output {name!r} repeats indices that are an input or an output already")
            buffer = self._copy(value, "NCHW", port.dtype)
        network.buffers[buffer] = Tensor(name, value.shape, port.dtype)
        network.outputs.append(buffer)

    def _lower(self, node: Node) -> None:
        shape = self.graph.shapes[node.outputs[0]]
        values = [self._value(name) for name in node.inputs]
        match node:
            case Reshape():
                x = values[0]
                self.values[node.outputs[0]] = x.reshaped(shape) or _whole(self._dense(x, "NCHW"), shape, "NCHW")
            case View(axes=axes, steps=steps, starts=starts):
                x = values[0]
                strides = tuple(x.strides[axis] * step for axis, step in zip(axes, steps, strict=True))
                start = x.start + sum(at * stride for at, stride in zip(starts, x.strides, strict=True))
                self.values[node.outputs[0]] = Strided(x.buffer, shape, strides, start)
            case Layer():
                layout = self._layer_layout(node, values)
                self._emit(node, node.problem.replace(layout=layout, dtype=self.dtype), node.operands, values, layout)
            case _:
                values = [value.ranked(len(shape)) for value in values]
                layout = self._array_layout(values)
                self._emit(node, *self._array_problem(node, values, layout), values, layout)

    def _layer_layout(self, layer: Layer, values: Sequence[Strided]) -> str:
        """The network's, unless another spares a copy, or its indices pass to or from the caller in NCHW."""
        if len(values[0].shape) == 2:  # a matrix has a row for each pixel
            return "NHWC"
        if isinstance(layer.problem, AveragePool | MaxPool) and len(layer.outputs) == 1:
            return self._array_layout(values)  # reducing costs less than a copy to the other layout
        if isinstance(layer.problem, Upsample) and self._leaves_larger(layer):
            return "NCHW"
        layout, returned = self.network.layout, any(None in self.readers[name] for name in layer.outputs[1:])
        indices = [value for value in values if self.network.buffers[value.buffer].dtype == "u32"]
        kept = all(self._is_dense(value, layout) for value in indices) and not returned
        return layout if kept else "NCHW"

    def _leaves_larger(self, layer: Layer) -> bool:
        """Whether its result goes only to the caller, but for an activation, and its input is the smaller to copy."""
        readers = self.readers[layer.outputs[0]]
        if len(readers) == 1 and isinstance(chain := readers[0], Chain) and len(chain.inputs) == 1:
            readers = self.readers[chain.outputs[0]]
        return not any(readers) and layer.problem.outputs[0].size > layer.problem.inputs[0].size

    def _array_layout(self, values: Sequence[Strided]) -> str:
        """Whichever leaves fewer elements to copy; the network's in a tie."""

        def copied(layout: str) -> int:
            return sum(math.prod(value.shape) for value in values if not self._is_dense(value, layout))

        return min((self.network.layout, "NCHW"), key=copied)

    def _array_problem(self, node: Node, values: Sequence[Strided], layout: str) -> tuple[Problem, dict[str, Any]]:
        first, *others = (_permuted(value.shape, layout) or (1,) for value in values)
        shared: dict[str, Any] = {"input": first, "dtype": self.dtype}
        order = _order(len(first), layout)
        if isinstance(node, Join):
            axis = order.index(node.axis)
            return Concat(**shared, axis=axis, others=[shape[axis] for shape in others]), {}
        if isinstance(node, Padding):
            before, after = _permuted(node.before, layout), _permuted(node.after, layout)
            operands = {"fill": node.fill} if node.mode == "constant" else {}
            return Pad(**shared, before=before, after=after, mode=node.mode), operands
        assert isinstance(node, Chain)
        constants = [np.array(constant, ndmin=len(first)).transpose(order) for constant in node.constants]
        problem = Elementwise(
            **shared, formula=node.formula, others=others, constant_shapes=[c.shape for c in constants]
        )
        return problem, {f"constant{i}": constant for i, constant in enumerate(constants)}

    def _emit(
        self, node: Node, problem: Problem, operands: dict[str, Any], values: Sequence[Strided], layout: str
    ) -> None:
        buffers = [self._dense(value, layout) for value in values]
        for name, tensor in zip(node.outputs, problem.outputs, strict=True):
            self.values[name] = self._new(name, self.graph.shapes[name], layout, tensor.dtype)
            buffers.append(self.values[name].buffer)
        named = problem.replace(name=" + ".join(dict.fromkeys(node.labels)))
        self.network.steps.append(Step(named, operands, tuple(buffers)))
