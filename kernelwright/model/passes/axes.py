"""Follows axes through reshapes and transposes, which may cut them up, merge them and reorder them.

A tensor is described by the list of axes that its elements run through, the slowest first. A reshape leaves that list
as it is. Where a shape ends a dimension inside an axis, the axis is split in two, in every list that has it.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kernelwright.model.graph import Graph, Node, Reshape, Shape, View


class MismatchError(Exception):
    """The nodes are not of the form that is being looked for."""


@dataclass(eq=False)
class Axis:
    size: Any
    parts: list["Axis"] = field(default_factory=list)  # once it is split


def finest(axes: Iterable[Axis]) -> list[Axis]:
    """The parts that the axes are now split into, less those of size 1."""
    return [part for axis in axes for part in (finest(axis.parts) if axis.parts else [axis]) if part.size != 1]


def joined(groups: Iterable[Iterable[Axis]]) -> list[Axis]:
    return finest(axis for group in groups for axis in group)


def size_of(axes: Iterable[Axis]) -> Any:
    return math.prod(axis.size for axis in axes)


class Indexed(NamedTuple):
    """A tensor, and the axes that it runs through. It broadcasts along any other."""

    tensor: str
    axes: Sequence[Axis]


class AxisTracer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def shape(self, tensor: str) -> Shape:
        return self.graph.sizes.simplest_shape(self.graph.shapes[tensor])

    def groups(self, x: Indexed) -> list[list[Axis]]:
        """The axes in each of its dimensions."""
        rest, groups = finest(x.axes), list[list[Axis]]()
        for size in reversed(self.shape(x.tensor)):
            groups.insert(0, group := list[Axis]())
            while not self.graph.sizes.agree([size], [size_of(group)]):
                if not rest:
                    raise MismatchError
                group.insert(0, axis := rest.pop())
                wanted = size // size_of(group[1:])
                if axis.size != wanted and wanted * size_of(group[1:]) == size and axis.size % wanted == 0:
                    axis.parts = [Axis(axis.size // wanted), Axis(wanted)]
                    rest.append(axis.parts[0])
                    group[0] = axis.parts[1]
        if rest:
            raise MismatchError
        return groups

    def operand(self, tensor: str, groups: Sequence[Sequence[Axis]]) -> Indexed:
        """A tensor that broadcasts to the dimensions with these axes."""
        own = [(group, size) for group, size in zip(groups[::-1], self.shape(tensor)[::-1], strict=False) if size != 1]
        if not all(self.graph.sizes.agree([size], [size_of(group)]) for group, size in own):
            raise MismatchError
        return Indexed(tensor, joined(group for group, _ in reversed(own)))

    def _check_whole(self, view: View) -> None:
        """It must only transpose and repeat."""
        before, after = self.shape(view.inputs[0]), self.shape(view.outputs[0])
        moves = zip(view.axes, view.steps, after, strict=True)
        if sorted(view.axes) != list(range(len(before))) or not all(
            before[axis] == 1 or (step, size) == (1, before[axis]) for axis, step, size in moves
        ):
            raise MismatchError

    def after(self, view: View, x: Indexed) -> Indexed:
        """The view's result, given its input. If the view repeats, `groups` refuses that result."""
        self._check_whole(view)
        groups = self.groups(x)
        return Indexed(view.outputs[0], joined(groups[axis] for axis in view.axes))

    def before(self, view: View, y: Indexed) -> Indexed:
        """The view's input, given its result."""
        self._check_whole(view)
        groups = self.groups(y)
        return self.operand(view.inputs[0], [groups[view.axes.index(axis)] for axis in range(len(groups))])

    def arranged(self, x: Indexed, groups: Sequence[Sequence[Axis]], nodes: list[Node]) -> str:
        """The tensor with a dimension for each group, of size 1 if it has none of those axes. It adds to `nodes`."""
        tensor, own = x.tensor, finest(x.axes)
        kept = [finest(group) if set(finest(group)) & set(own) else [] for group in groups]

        def add(node: Node, shape: Iterable[Any]) -> str:
            node.inputs = [tensor]
            node.outputs = [self.graph.new_tensor(x.tensor, tuple(shape), self.graph.dtypes[tensor])]
            nodes.append(node)
            return node.outputs[0]

        if (wanted := joined(kept)) != own:
            given = own + [axis for axis in wanted if axis not in own]
            tensor = add(Reshape(), (axis.size if axis in own else 1 for axis in given))
            steps = tuple(int(axis in own) for axis in wanted)
            view = View(axes=tuple(map(given.index, wanted)), steps=steps, starts=(0,) * len(given))
            tensor = add(view, (axis.size for axis in wanted))
        return add(Reshape(), map(size_of, kept))
