"""Everything that is computed for a new size. An export writes the same steps as C.

1. Each symbol is read from the inputs' shapes (`symbol_sources`). Its other occurrences must agree.
2. One SizeProgram checks the network's requirements and then the kernels'. It computes the outputs' shapes,
   each kernel's extents and grids, and the bytes of each block of the arena.
3. A `Stack` turns the blocks' sizes into offsets.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernelwright.ops import Problem, Tensor
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.sizes import Extent, symbol_name


class Stack(NamedTuple):
    """The blocks of an arena, from the bottom up. Each starts where the highest of those below it ends."""

    order: Sequence[tuple[int, tuple[int, ...]]]  # a block's number, and those of the blocks right below it
    alignment: int

    def offsets(self, sizes: Sequence[int]) -> tuple[list[int], int]:
        """Each block's offset and the arena's size, for blocks of these sizes. All are in bytes."""
        starts, ends, alignment = [0] * len(sizes), [0] * len(sizes), self.alignment
        for block, below in self.order:
            start = 0
            for other in below:
                if ends[other] > start:
                    start = ends[other]
            starts[block], ends[block] = start, start + sizes[block] + -sizes[block] % alignment
        return starts, max(ends, default=0)


def symbol_sources(tensors: Sequence[Tensor]) -> dict[str, list[tuple[int, int]]]:
    """For each symbol, every (tensor's number, axis) whose length is that symbol and nothing else."""
    sources: dict[str, list[tuple[int, int]]] = {}
    for number, tensor in enumerate(tensors):
        for axis, length in enumerate(tensor.shape):
            if name := symbol_name(length):
                sources.setdefault(name, []).append((number, axis))
    return sources


def labelled(problem: Problem, requirements: Iterable[Requirement], when: Extent) -> list[Requirement]:
    """A layer's or its kernel's requirements, with the layer's name in each subject."""
    return [rule._replace(subject=f"{problem.label}: {rule.subject}", when=when) for rule in requirements]
