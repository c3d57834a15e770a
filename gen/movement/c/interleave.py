"""Copies between the two layouts of an image with few channels, as at a network's input and output.

Interleaving C planes is a DepthToSpace with the block 1 × C, and the reverse is a SpaceToDepth. So `gather` does the
work with whole-vector loads and shuffles, where a sweep would load each element on its own.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Params
from kernelwright.gen.movement.c.gather import Gather
from kernelwright.gen.strides import merge_axes
from kernelwright.gen.target import Target
from kernelwright.ops import DepthToSpace, SpaceToDepth
from kernelwright.ops.arrays import Copy
from kernelwright.ops.movement import Movement

# A vector of the result takes a shuffle for each plane that it draws on.
_PLANES = range(2, 9)
_GATHER = Gather()


def _block_move(copy: Copy) -> Movement | None:
    """The one that does the same, if there is one."""
    shape, (strides,) = merge_axes(copy.shape, [copy.strides])
    if len(shape) not in (2, 3) or not copy.dtype == copy.output_dtype in Movement.dtypes:
        return None
    batch, rows, columns = (1, *shape)[-3:]
    if strides != [rows * columns, 1, rows][-len(shape) :] or math.prod(shape) != math.prod(copy.input):
        return None
    if columns in _PLANES:
        return DepthToSpace(input=(batch, columns, 1, rows), block=(1, columns), dtype=copy.dtype)
    if rows in _PLANES:
        return SpaceToDepth(input=(batch, 1, 1, columns * rows), block=(1, rows), dtype=copy.dtype)
    return None


def _as_move(copy: Copy) -> Movement:
    move = _block_move(copy)
    assert move is not None
    return move


class Interleave(Algorithm[Copy]):
    name = "interleave"
    open_sizes = True

    def applies(self, problem: Copy, target: Target) -> bool:
        return _block_move(problem) is not None

    def space(self, problem: Copy, target: Target) -> Space:
        return _GATHER.space(_as_move(problem), target)

    def guesses(self, problem: Copy, target: Target) -> Iterable[Params]:
        return _GATHER.guesses(_as_move(problem), target)

    def cost(self, problem: Copy, target: Target, params: Params) -> float:
        return _GATHER.cost(_as_move(problem), target, params)

    def blueprint(self, problem: Copy, target: Target, params: Params) -> Blueprint:
        blueprint = _GATHER.blueprint(move := _as_move(problem), target, params)
        return replace(blueprint, context={**blueprint.context, "problem": move})
