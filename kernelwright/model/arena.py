"""One allocation for all of a network's intermediate tensors and scratch, shared by lifetime."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelwright.gen.kernel import round_up
from kernelwright.model.network import Network


class Block(NamedTuple):
    size: int
    first: int  # the steps during which it is alive, both included
    last: int


class Arena(NamedTuple):
    size: int
    peak: int  # the most bytes that are alive at once, which no arena can be below
    buffers: dict[int, int]  # the offset of each intermediate buffer
    scratch: list[int]  # the offset of each step's scratch
    tops: list[int]  # for each step, the end of the highest block that is alive


def plan_arena(network: Network, scratch_bytes: Sequence[int], alignment: int) -> Arena:
    outside = {*network.inputs, *network.outputs, *network.constants}
    uses: dict[int, list[int]] = {}
    for position, step in enumerate(network.steps):
        for buffer in step.buffers:
            if buffer not in outside:
                uses.setdefault(buffer, []).append(position)
    blocks = [Block(network.buffers[buffer].nbytes, steps[0], steps[-1]) for buffer, steps in uses.items()]
    blocks += [Block(size, position, position) for position, size in enumerate(scratch_bytes)]
    blocks = [block._replace(size=round_up(block.size, alignment)) for block in blocks]
    offsets = place(blocks)
    tops = [0] * len(network.steps)
    for block, offset in zip(blocks, offsets, strict=True):
        for position in range(block.first, block.last + 1):
            tops[position] = max(tops[position], offset + block.size)
    return Arena(
        extent(blocks, offsets),
        max(_loads(blocks), default=0),
        dict(zip(uses, offsets, strict=False)),
        offsets[len(uses) :],
        tops,
    )


def extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size for block, offset in zip(blocks, offsets, strict=True)), default=0)


def _loads(blocks: Sequence[Block]) -> list[int]:
    """The bytes alive during each step."""
    loads = [0] * (1 + max((block.last for block in blocks), default=-1))
    for block in blocks:
        for step in range(block.first, block.last + 1):
            loads[step] += block.size
    return loads


def place(blocks: Sequence[Block]) -> list[int]:
    """Offsets at which no two blocks that are alive together overlap.

    The least extent is NP-hard to find. This tries a few greedy orders, and improves each by placing first the
    block that ended highest, until one comes close to the peak.
    """
    loads = _loads(blocks)
    rivals = [[j for j, b in enumerate(blocks) if b.first <= a.last and a.first <= b.last and b.size] for a in blocks]
    priorities: list[Callable[[Block], tuple[int, ...]]] = [
        lambda block: (-block.size, block.first),
        lambda block: (-max(loads[block.first : block.last + 1]), block.first - block.last, -block.size),
        lambda block: (block.first - block.last, -block.size),
    ]
    orders = [sorted(range(len(blocks)), key=[*map(priority, blocks)].__getitem__) for priority in priorities]
    best = _first_fit(blocks, rivals, orders[0])
    for order in orders * 20:
        if extent(blocks, best) <= 1.02 * max(loads, default=0):
            break
        offsets = _first_fit(blocks, rivals, order)
        if extent(blocks, offsets) < extent(blocks, best):
            best = offsets
        ends = [offset + block.size for block, offset in zip(blocks, offsets, strict=True)]
        order.insert(0, order.pop(order.index(ends.index(max(ends)))))
    return best


def _first_fit(blocks: Sequence[Block], rivals: Sequence[Sequence[int]], order: Sequence[int]) -> list[int]:
    offsets: dict[int, int] = {}
    for index in order:
        offset = 0
        for start, size in sorted((offsets[j], blocks[j].size) for j in rivals[index] if j in offsets):
            if start >= offset + blocks[index].size:
                break
            offset = max(offset, start + size)
        offsets[index] = offset
    return [offsets[index] for index in range(len(blocks))]
