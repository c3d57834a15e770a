"""Turns a fused graph into problems, for one layout.

Each tensor is a strided view of a buffer. So reshaping, transposing and slicing cost nothing until a kernel needs
the tensor dense in some order of its axes, and then one copy does all of them, with any change of dtype.

Open sizes that are required to be equal may be written differently in a buffer and in a problem that reads it.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwright.errors import InputError
from kernelwright.model.array_problems import array_problem, attention_problem, memory_orders
from kernelwright.model.graph import (
    Attention,
    Cast,
    Chain,
    Graph,
    Layer,
    MatMul,
    Node,
    Operation,
    Port,
    Reshape,
    Shape,
    View,
)
from kernelwright.model.network import Network, Step
from kernelwright.model.passes.coordinates import coordinate_nodes
from kernelwright.model.views import Order, Strided, order_of, permuted
from kernelwright.ops import MaxPool, Problem, Tensor, Upsample, matmul
from kernelwright.ops.arrays import Copy, Elementwise
from kernelwright.ops.averaging import AveragePool
from kernelwright.ops.dtypes import DTYPES, constant_dtype, converted
from kernelwright.ops.grid_sample import GridSample
from kernelwright.ops.resample import Resample
from kernelwright.ops.resized_argmax import MAX_PLANES, ResizedArgMax
from kernelwright.ops.sizes import Extent, Size, UndecidedError, is_measured, symbols, typical

_TRANSPOSING_COST = 3  # of a copy that transposes, against one that moves whole rows


def lower(graph: Graph, layout: str, dtype: str) -> Network:
    return _Lowering(graph, layout, dtype).network


class _Lowering:
    def __init__(self, graph: Graph, layout: str, dtype: str) -> None:
        self.graph, self.network = graph, Network(layout, dtype)
        self.readers, self.sizes = graph.readers(), graph.sizes.copy()
        self.coordinates = coordinate_nodes(graph)
        self.counts: list[set[Extent]] = []  # each buffer's number of elements, in all the ways that it is written
        self.values: dict[str, Strided] = {}
        self.copies: dict[tuple[Strided, str], int] = {}
        for name, port in graph.inputs.items():
            self.values[port.tensor] = self._new(name, graph.shapes[port.tensor], None, port.dtype)
            self.network.inputs.append(self.values[port.tensor].buffer)
        if graph.call_number and self.readers[graph.call_number]:
            self._count_call(graph.call_number)
        for node in graph.nodes:
            try:
                self._lower(node)
            except InputError as error:
                cause = self.sizes.with_advice(str(error)) if isinstance(error, UndecidedError) else error
                raise InputError(f"node {' + '.join(map(repr, node.labels))}: {cause}") from None
        for name, port in graph.outputs.items():
            if name not in self.sizes.readouts:
                self.network.outputs.append(self._output(name, port))
        for name in filter(graph.outputs.__contains__, self.sizes.readouts):
            names = [symbol for size in self.sizes.readouts[name] for symbol in symbols(size)]
            self.network.readouts[self._output(name, graph.outputs[name])] = names
        self.network.host_dtypes = {name: p.in_file for name, p in (graph.inputs | graph.outputs).items() if p.in_file}
        self.network.symbols, self.network.requirements = self.sizes.symbols, self.sizes.requirements
        self.network.order_stages()

    def _add_step(self, step: Step) -> None:
        when = self.sizes.has_elements(self.network.buffers[step.outputs[0]].shape)
        self.sizes.adopt(step.problem.size_requirements, f"kernel {step.problem.name!r}", when)
        self.network.steps.append(step._replace(when=when))

    def _count_call(self, tensor: str) -> None:
        """The first two kernels add 1 to a constant and store the sum back, so no back end need know of it."""
        counter, self.values[tensor] = (self._new(tensor, (1,), None, "i64") for _ in range(2))
        self.network.constants[counter.buffer], self.network.call_counter = np.zeros(1, np.int64), counter.buffer
        alike: dict[str, Any] = {"name": "the count of calls", "input": (1,), "dtype": "i64"}
        formula = [["add", "input0", "constant0"]]
        add = Elementwise(**alike, formula=formula, constant_shapes=[(1,)], operand_dtypes=("i64", "i64"))
        buffers = counter.buffer, self.values[tensor].buffer
        self._add_step(Step(add, {"constant0": np.ones(1, np.int64)}, buffers))
        self._add_step(Step(Copy(**alike, shape=(1,), strides=(1,)), {}, buffers[::-1]))

    def _new(self, name: str, shape: Shape, order: Order, dtype: str) -> Strided:
        self.network.buffers.append(Tensor(name, permuted(shape, order), dtype))
        self.counts.append({math.prod(shape)})
        return Strided.whole(len(self.network.buffers) - 1, shape, order)

    def _value(self, name: str) -> Strided:
        if name not in self.values:
            constant = self.graph.constants[name]
            self.values[name] = self._new(name, constant.shape, None, dtype := constant_dtype(constant))
            self.network.constants[self.values[name].buffer] = converted(constant, dtype)
        return self.values[name]

    def _is_float(self, value: Strided) -> bool:
        return DTYPES[self.network.buffers[value.buffer].dtype].is_float

    def _is_dense(self, value: Strided, order: Order) -> bool:
        return value.lies_in(order) and math.prod(value.shape) in self.counts[value.buffer]

    def _copy(self, value: Strided, order: Order, dtype: str) -> int:
        source = self.network.buffers[value.buffer]
        problem = Copy(
            name=f"copy of {source.name}",
            input=source.shape or (1,),
            dtype=source.dtype,
            shape=permuted(value.shape, order) or (1,),
            strides=permuted(value.strides, order) or (1,),
            start=value.start,
            output_dtype=dtype,
        )
        copy = self._new(source.name, value.shape, order, dtype).buffer
        self._add_step(Step(problem, {}, (value.buffer, copy)))
        return copy

    def _dense(self, value: Strided, order: Order, dtype: str) -> int:
        """A buffer that holds just the value, with its axes in that order and in that dtype."""
        if self._is_dense(value, order) and self.network.buffers[value.buffer].dtype == dtype:
            return value.buffer
        key = value._replace(shape=permuted(value.shape, order), strides=permuted(value.strides, order)), dtype
        if key not in self.copies:
            self.copies[key] = self._copy(value, order, dtype)
        return self.copies[key]

    def _output(self, name: str, port: Port) -> int:
        network, value = self.network, self._value(port.tensor)
        buffer = self._dense(value, None, port.dtype)
        is_taken = buffer in (*network.constants, *network.inputs, *network.outputs, *network.readouts)
        # A buffer may be written before the sizes that it is reshaped to are measured.
        if is_taken or not set(filter(is_measured, value.shape)) <= set(network.buffers[buffer].shape):
            buffer = self._copy(value, None, port.dtype)
        network.buffers[buffer] = Tensor(name, value.shape, port.dtype)
        return buffer

    def _lower(self, node: Node) -> None:
        result, dtype = node.outputs[0], self.graph.dtype_of(node)
        shape, values = self.graph.shapes[result], [self._value(name) for name in node.inputs]
        match node:
            case Cast():  # whichever kernel reads it gets it converted
                self.values[result] = values[0]
            case Reshape():
                self.values[result] = self._reshaped(values[0], shape, dtype)
            case View(axes=axes, steps=steps, starts=starts):
                self.values[result] = self._in_terms_of(values[0], shape).viewed(shape, axes, steps, starts)
            case Layer():
                layout = self._layer_layout(node, values)
                dtype = dtype if self.graph.is_float(result) else self._input_dtypes(node)[0]
                problem = node.problem.replace(layout=layout, dtype=dtype)
                self._emit(node, problem, node.operands, values, order_of(layout, len(shape)))
            case Operation(problem=Resample() as resample):
                order = self._fewest_copies(values, [order_of(self.network.layout, len(shape)), None])
                axis = resample.axis if order is None else order.index(resample.axis)
                resample = resample.replace(input=permuted(resample.input, order), axis=axis, dtype=dtype)
                self._emit(node, resample, node.operands, values, order)
            case Operation(problem=GridSample() as sampling):
                self._sample_grid(node, sampling.replace(dtype=dtype), *values)
            case Attention():
                self._attend(node, values, dtype)
            case Operation():
                self._emit(node, self._in_chosen_dtype(node), node.operands, values, None)
            case MatMul():
                self._multiply(node, values, dtype)
            case _:
                values = [value.ranked(len(shape)) for value in values]
                orders = memory_orders(node, values[0], self.network.layout)
                order = self._fewest_copies(values, orders[::-1] if node in self.coordinates else orders)
                shapes = [permuted(self.graph.sizes.simplest_shape(value.shape), order) or (1,) for value in values]
                self._emit(node, *array_problem(node, shapes, order, dtype, self._input_dtypes(node)), values, order)

    def _attend(self, node: Attention, values: Sequence[Strided], dtype: str) -> None:
        """Its inputs are read where they lie."""
        order = self._order_for_readers(node.outputs[0])
        views = [x.view_of(self.network.buffers[x.buffer]) for x in values]
        problem = attention_problem(node, self.graph.shapes[node.outputs[0]], order, dtype, views)
        self._add_kernel(node, problem, {}, [value.buffer for value in values], order)

    def _multiply(self, node: MatMul, values: Sequence[Strided], dtype: str) -> None:
        """A factor is read where it lies, unless neither its rows nor its columns are contiguous."""
        factors = [
            value
            if 1 in value.shape[-2:] or {0, 1}.intersection(value.strides[-2:])
            else Strided.whole(self._dense(value, None, dtype), value.shape)
            for value in values
        ]
        views = [value.view_of(self.network.buffers[value.buffer]) for value in factors]
        dense = all(self._is_dense(x, None) and self.network.buffers[x.buffer].dtype == dtype for x in factors)
        a, b = (self.graph.sizes.simplest_shape(value.shape) for value in factors)
        problem = matmul.MatMul(input=a, other=b, dtype=dtype, views=None if dense else views)
        self._add_kernel(node, problem, {}, [value.buffer for value in factors], None)

    def _input_dtypes(self, node: Node) -> list[str]:
        """As they are stored, for floats: a cast between those converts nothing until a kernel asks for it."""
        return [
            self.network.buffers[self.values[name].buffer].dtype
            if self.graph.is_float(name)
            else self.graph.dtypes[name]
            for name in node.inputs
        ]

    def _in_chosen_dtype(self, node: Operation) -> Problem:
        """Its problem, in the float dtype that was chosen for its tensors."""
        dtypes = (self.graph.dtypes[name] for name in node.outputs + node.inputs)
        chosen = next((dtype for dtype in dtypes if DTYPES[dtype].is_float), None)
        changes = chosen and DTYPES[node.problem.to_dict()["dtype"]].is_float  # one with no floats may have no dtype
        return node.problem.replace(dtype=chosen) if changes else node.problem

    def _sample_grid(self, node: Node, problem: GridSample, x: Strided, grid: Strided) -> None:
        """The input and the grid are each read as they lie, if a kernel can. The grid keeps its dtype."""
        rank, dtype = len(x.shape), self.network.buffers[grid.buffer].dtype
        order = self._fewest_copies([x], [order_of(self.network.layout, rank), None, order_of("NHWC", rank)])
        planar = self._fewest_copies([grid], [None, (0, rank - 1, *range(1, rank - 1))])
        problem = problem.replace(layout="NHWC" if order else "NCHW", planar_grid=bool(planar), grid_dtype=dtype)
        # Described as lying in the input's order, the grid's buffer is passed on as it is.
        grid = Strided.whole(self._dense(grid, planar, dtype), grid.shape, order)
        self._emit(node, problem, {}, [x, grid], order)

    def _reshaped(self, value: Strided, shape: Shape, dtype: str) -> Strided:
        view = value.reshaped(shape) or self._in_terms_of(value, shape).reshaped(shape)
        if view is None:
            view = Strided.whole(self._dense(value, None, dtype), shape)
        elif math.prod(value.shape) not in self.counts[value.buffer]:
            return view
        self.counts[view.buffer].add(math.prod(shape))
        return view

    def _in_terms_of(self, value: Strided, shape: Shape) -> Strided:
        """The value with each open size written as the product of sizes in `shape` that is required to equal it."""
        simplest, ends = self.graph.sizes.simplest, itertools.combinations(range(len(shape) + 1), 2)
        products = {simplest(product): product for product in (math.prod(shape[start:end]) for start, end in ends)}
        own = tuple(products.get(simplest(size), size) if isinstance(size, Size) else size for size in value.shape)
        if own == value.shape or not self._is_dense(value, value.order):
            return value._replace(shape=own)
        self.counts[value.buffer].add(math.prod(own))
        return Strided.whole(value.buffer, own, value.order)

    def _layer_layout(self, layer: Layer, values: Sequence[Strided]) -> str:
        """The network's, unless another spares a copy, or its indices pass to or from the caller in NCHW."""
        layout, rank = self.network.layout, len(values[0].shape)
        if rank == 2:  # a matrix has a row for each pixel
            return "NHWC"
        order = order_of(layout, rank)
        if isinstance(layer.problem, ResizedArgMax) and layer.problem.input[1] > MAX_PLANES:
            return "NHWC"
        # Pooling in either layout costs less than a copy to the other.
        if layer.any_layout or (isinstance(layer.problem, AveragePool | MaxPool) and len(layer.outputs) == 1):
            return layout if self._fewest_copies(values, [order, None]) == order else "NCHW"
        if isinstance(layer.problem, Upsample) and self._is_channels_last_in_file(layer, values[0]):
            return "NHWC"
        if isinstance(layer.problem, Upsample) and self._leaves_larger(layer):
            return "NCHW"
        returned = any(None in self.readers[name] for name in layer.outputs[1:])
        indices_fit = all(self._is_dense(value, order) for value in values if not self._is_float(value))
        return layout if indices_fit and not returned else "NCHW"

    def _is_channels_last_in_file(self, layer: Layer, x: Strided) -> bool:
        """Whether its input lies in NHWC, and its readers transpose its result to that."""
        order, readers = order_of("NHWC", len(x.shape)), self.readers[layer.outputs[0]]
        return self._is_dense(x, order) and all(isinstance(view, View) and view.axes == order for view in readers)

    def _leaves_larger(self, layer: Layer) -> bool:
        """Whether its result goes only to the caller, but for an activation, and its input is the smaller to copy."""
        readers = self.readers[layer.outputs[0]]
        if len(readers) == 1 and isinstance(chain := readers[0], Chain) and len(chain.inputs) == 1:
            readers = self.readers[chain.outputs[0]]
        return not any(readers) and typical(layer.problem.outputs[0].size - layer.problem.inputs[0].size) > 0

    def _order_for_readers(self, name: str) -> Shape:
        """For a batch of matrices that may be written in any order: one in which the views of it are dense."""
        *batch, rows, columns = range(len(self.graph.shapes[name]))
        orders = [(*batch[:at], rows, *batch[at:], columns) for at in range(len(batch), -1, -1)]
        orders += [(*batch, columns, rows)]

        def needs_copy(order: Shape) -> bool:
            value: Strided | None = Strided.whole(0, self.graph.shapes[name], order)
            reader = self.readers[name][0]
            while value and isinstance(reader, Cast | Reshape | View):
                shape = self.graph.sizes.simplest_shape(self.graph.shapes[reader.outputs[0]])
                if isinstance(reader, View):
                    value = value.viewed(shape, reader.axes, reader.steps, reader.starts)
                else:
                    value = value.reshaped(shape)
                reader = self.readers[reader.outputs[0]][0]
            layout = self.network.layout if isinstance(reader, Layer) else "NCHW"
            return not (value and value.lies_in(order_of(layout, len(value.shape))))

        return min(orders, key=needs_copy)

    def _fewest_copies(self, values: Sequence[Strided], orders: Sequence[Order]) -> Order:
        """The order that leaves the least to copy; the first in a tie."""

        def cost(value: Strided, order: Order) -> int:
            if self._is_dense(value, order):
                return 0
            sizes, strides = permuted(value.shape, order), permuted(value.strides, order)
            innermost = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1][-1:]
            return typical(math.prod(value.shape)) * (1 if innermost in ([], [0], [1]) else _TRANSPOSING_COST)

        return min(orders, key=lambda order: sum(cost(value, order) for value in values))

    def _emit(
        self, node: Node, problem: Problem, operands: dict[str, Any], values: Sequence[Strided], order: Order
    ) -> None:
        buffers = [
            self._dense(value, None if taken.name == "weights" else order, taken.dtype)  # weights have no layout
            for value, taken in zip(values, problem.inputs, strict=True)
        ]
        self._add_kernel(node, problem, operands, buffers, order)

    def _add_kernel(
        self, node: Node, problem: Problem, operands: dict[str, Any], buffers: list[int], order: Order
    ) -> None:
        """It reads `buffers`, and writes new ones."""
        for name, given in zip(node.outputs, problem.outputs, strict=True):
            self.values[name] = self._new(name, self.graph.shapes[name], order, given.dtype)
            buffers.append(self.values[name].buffer)
        named = problem.replace(name=" + ".join(dict.fromkeys(node.labels)))
        self._add_step(Step(named, operands, tuple(buffers)))
