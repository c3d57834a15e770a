"""The buffers of a network, and the copies that make a view dense where a kernel needs that."""

import itertools
import math
from collections.abc import Sequence

from kernelwright.model.graph import (
    Shape,
)
from kernelwright.model.lowering.views import Order, Strided, permuted
from kernelwright.model.network import Network, Step
from kernelwright.model.size_rules import SizeRules
from kernelwright.ops import Tensor
from kernelwright.ops.arrays import Copy
from kernelwright.ops.sizes import Extent, Size, typical

_TRANSPOSING_COST = 3  # of a copy that transposes, against one that moves whole rows


class Buffers:
    """Adds buffers and steps to `network`. `sizes` has the graph's requirements, and gathers those of the steps."""

    def __init__(self, network: Network, graph_sizes: SizeRules) -> None:
        self.network, self._graph_sizes, self.sizes = network, graph_sizes, graph_sizes.copy()
        self._counts: list[set[Extent]] = []  # each buffer's number of elements, in all the ways that it is written
        self._copies: dict[tuple[Strided, str], int] = {}

    def dtype_of(self, value: Strided) -> str:
        return self.network.buffers[value.buffer].dtype

    def add_step(self, step: Step) -> None:
        when = self.sizes.has_elements(self.network.buffers[step.outputs[0]].shape)
        self.sizes.adopt(step.problem.size_requirements, f"kernel {step.problem.name!r}", when)
        self.network.steps.append(step._replace(when=when))

    def new(self, name: str, shape: Shape, order: Order, dtype: str) -> Strided:
        self.network.buffers.append(Tensor(name, permuted(shape, order), dtype))
        self._counts.append({math.prod(shape)})
        return Strided.whole(len(self.network.buffers) - 1, shape, order)

    def is_dense(self, value: Strided, order: Order) -> bool:
        return value.lies_in(order) and math.prod(value.shape) in self._counts[value.buffer]

    def copy(self, value: Strided, order: Order, dtype: str) -> int:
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
        copy = self.new(source.name, value.shape, order, dtype).buffer
        self.add_step(Step(problem, {}, (value.buffer, copy)))
        return copy

    def dense(self, value: Strided, order: Order, dtype: str) -> int:
        """A buffer that holds just the value, with its axes in that order and in that dtype."""
        if self.is_dense(value, order) and self.dtype_of(value) == dtype:
            return value.buffer
        key = value._replace(shape=permuted(value.shape, order), strides=permuted(value.strides, order)), dtype
        if key not in self._copies:
            self._copies[key] = self.copy(value, order, dtype)
        return self._copies[key]

    def reshaped(self, value: Strided, shape: Shape, dtype: str) -> Strided:
        view = value.reshaped(shape) or self.in_terms_of(value, shape).reshaped(shape)
        if view is None:
            view = Strided.whole(self.dense(value, None, dtype), shape)
        elif math.prod(value.shape) not in self._counts[value.buffer]:
            return view
        self._counts[view.buffer].add(math.prod(shape))
        return view

    def in_terms_of(self, value: Strided, shape: Shape) -> Strided:
        """The value with each open size written as the product of sizes in `shape` that is required to equal it."""
        simplest, ends = self._graph_sizes.simplest, itertools.combinations(range(len(shape) + 1), 2)
        products = {simplest(product): product for product in (math.prod(shape[start:end]) for start, end in ends)}
        own = tuple(products.get(simplest(size), size) if isinstance(size, Size) else size for size in value.shape)
        if own == value.shape or not self.is_dense(value, value.order):
            return value._replace(shape=own)
        self._counts[value.buffer].add(math.prod(own))
        return Strided.whole(value.buffer, own, value.order)

    def fewest_copies(self, values: Sequence[Strided], orders: Sequence[Order]) -> Order:
        """The order that leaves the least to copy; the first in a tie."""

        def cost(value: Strided, order: Order) -> int:
            if self.is_dense(value, order):
                return 0
            sizes, strides = permuted(value.shape, order), permuted(value.strides, order)
            innermost = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1][-1:]
            return typical(math.prod(value.shape)) * (1 if innermost in ([], [0], [1]) else _TRANSPOSING_COST)

        return min(orders, key=lambda order: sum(cost(value, order) for value in values))
