"""One allocation for all of a network's intermediate tensors and scratch, shared by lifetime.

The plan is made once, and says only which blocks lie on which. The offsets follow from it in one loop, for any sizes
of the blocks. The search visits O(n) blocks for n blocks, however many of them are alive together.
"""

import bisect
import heapq
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

from kernelwright.gen.kernel import round_up
from kernelwright.model.network import Network
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import Extent
from kernelwright.runtime.sizing import Stack

# The search for a small arena ends after this many passes, or once it is this close to the peak.
_MAX_PASSES, _CLOSE_ENOUGH = 61, 1.02
# All its passes together may visit this many blocks, and this many more for each block.
_BASE_VISITS, _VISITS_PER_BLOCK = 500_000, 30
# Blocks grow at different rates, so plans are made and judged with every symbol at these multiples of its typical
# value. Waste matters more at a large size, so the multiple is also the weight.
_MULTIPLES = (8, 2, 1)


class Block(NamedTuple):
    size: int
    first: int  # the steps during which it is alive, both included
    last: int


class ArenaPlan(NamedTuple):
    """Its blocks are numbered: first those of `buffers`, then each step's scratch.

    A step that was planned with no scratch has that block above all that is alive, so it may have any size too.
    """

    buffers: list[int]  # the network's intermediate ones
    lifetimes: list[tuple[int, int]]  # of each block
    stack: Stack

    def peak(self, sizes: Sequence[int]) -> int:
        """The most bytes that are alive at once, with blocks of these sizes. No arena can be smaller."""
        return max(_live_bytes(_blocks(sizes, self.lifetimes, self.stack.alignment)), default=0)


def plan_arena(network: Network, scratch_bytes: Sequence[Extent], alignment: int) -> ArenaPlan:
    outside = {*network.inputs, *network.outputs, *network.constants}
    uses: dict[int, list[int]] = {}
    for position, step in enumerate(network.steps):
        for buffer in step.buffers:
            if buffer not in outside:
                uses.setdefault(buffer, []).append(position)
    lifetimes = [(steps[0], steps[-1]) for steps in uses.values()] + [(i, i) for i in range(len(scratch_bytes))]
    program = SizeProgram(list(network.symbols), (), [*(network.buffers[i].nbytes for i in uses), *scratch_bytes])
    multiples = _MULTIPLES if network.symbols else (1,)
    samples = [
        [max(0, size) for size in program({name: factor * value for name, value in network.symbols.items()})]
        for factor in multiples
    ]
    plans = [
        ArenaPlan(list(uses), lifetimes, _stacked(_blocks(sizes, lifetimes, alignment), alignment)) for sizes in samples
    ]
    weights = [factor / max(1, plans[0].peak(sizes)) for factor, sizes in zip(multiples, samples, strict=True)]

    def waste(plan: ArenaPlan) -> float:
        return sum(weight * plan.stack.offsets(sizes)[1] for weight, sizes in zip(weights, samples, strict=True))

    return min(plans, key=waste)


def _blocks(sizes: Sequence[int], lifetimes: Sequence[tuple[int, int]], alignment: int) -> list[Block]:
    return [Block(round_up(size, alignment), *steps) for size, steps in zip(sizes, lifetimes, strict=True)]


def _stacked(blocks: Sequence[Block], alignment: int) -> Stack:
    """The blocks from the bottom up, as `place` puts them. Each lies on the highest ones of its steps."""
    offsets, order = place(blocks), []
    highest = [-1] * (1 + max((block.last for block in blocks), default=0))  # for each step
    for number in sorted(range(len(blocks)), key=lambda i: (not blocks[i].size, offsets[i])):
        _, first, last = blocks[number]
        order.append((number, tuple(sorted(set(highest[first : last + 1]) - {-1}))))
        highest[first : last + 1] = [number] * (last + 1 - first)
    return Stack(order, alignment)


def extent(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((offset + block.size for block, offset in zip(blocks, offsets, strict=True)), default=0)


def _live_bytes(blocks: Sequence[Block]) -> list[int]:
    """The bytes alive during each step."""
    changes = [0] * (2 + max((block.last for block in blocks), default=-1))
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return list(accumulate(changes[:-1]))


def place(blocks: Sequence[Block]) -> list[int]:
    """Offsets at which no two blocks that are alive together overlap.

    The least extent is NP-hard to find. A greedy search comes close, but each of its passes visits every pair of
    blocks that are alive together. Where there are too many such pairs, a linear scan has to do.
    """
    # Empty blocks stay at offset 0. The others are taken in the order in which they come alive.
    numbers = sorted((i for i, block in enumerate(blocks) if block.size), key=lambda i: blocks[i].first)
    ordered = [blocks[i] for i in numbers]
    firsts = [block.first for block in ordered]
    # Of the later blocks, those before this index are alive together with a block.
    reaches = [bisect.bisect_right(firsts, block.last) for block in ordered]
    visits = len(ordered) + 2 * sum(reach - i - 1 for i, reach in enumerate(reaches))
    passes = min(_MAX_PASSES, (_BASE_VISITS + _VISITS_PER_BLOCK * len(ordered)) // max(1, visits))
    candidates = [_greedy_search(ordered, reaches, passes)] if passes else []
    best = min([*candidates, _linear_scan(ordered)], key=lambda offsets: extent(ordered, offsets))
    placed = dict(zip(numbers, best, strict=True))
    return [placed.get(i, 0) for i in range(len(blocks))]


def _greedy_search(blocks: Sequence[Block], reaches: Sequence[int], passes: int) -> list[int]:
    """Takes turns among three orders of placing. After its pass, each moves to its front the block that lay highest."""
    conflicts = [list(range(i + 1, reach)) for i, reach in enumerate(reaches)]
    for i, reach in enumerate(reaches):
        for j in range(i + 1, reach):
            conflicts[j].append(i)
    live = _live_bytes(blocks)
    # The live bytes rise only where a block comes alive, so those steps have the peak of any lifetime.
    at_start = [live[block.first] for block in blocks]
    crowding = [max(at_start[i:reach]) for i, reach in enumerate(reaches)]
    priorities: list[Callable[[int], tuple[int, ...]]] = [
        lambda i: (-blocks[i].size, blocks[i].first),
        lambda i: (-crowding[i], blocks[i].first - blocks[i].last, -blocks[i].size),
        lambda i: (blocks[i].first - blocks[i].last, -blocks[i].size),
    ]
    orders = [sorted(range(len(blocks)), key=priority) for priority in priorities]
    results = []
    for number in range(passes):
        order = orders[number % len(orders)]
        offsets = _first_fit(blocks, conflicts, order)
        ends = [offset + block.size for block, offset in zip(blocks, offsets, strict=True)]
        results.append((top := max(ends, default=0), offsets))
        if top <= _CLOSE_ENOUGH * max(live, default=0):
            break
        order.insert(0, order.pop(order.index(ends.index(top))))
    return min(results, key=lambda result: result[0])[1]


def _first_fit(blocks: Sequence[Block], conflicts: Sequence[Sequence[int]], order: Sequence[int]) -> list[int]:
    offsets: dict[int, int] = {}
    for index in order:
        offset = 0
        for start, size in sorted((offsets[j], blocks[j].size) for j in conflicts[index] if j in offsets):
            if start >= offset + blocks[index].size:
                break
            offset = max(offset, start + size)
        offsets[index] = offset
    return [offsets[index] for index in range(len(blocks))]


def _linear_scan(blocks: Sequence[Block]) -> list[int]:
    """Allocates each block as it comes alive, and frees it after its last step."""
    free, offsets = _FreeList(), []
    alive: list[tuple[int, int, int]] = []  # a heap of (last step, offset, size)
    for block in blocks:
        while alive and alive[0][0] < block.first:
            free.release(*heapq.heappop(alive)[1:])
        offsets.append(free.allocate(block.size))
        heapq.heappush(alive, (block.last, offsets[-1], block.size))
    return offsets


class _FreeList:
    """A best-fit allocator over memory that has no end. It joins neighbouring holes."""

    def __init__(self) -> None:
        self._top = 0  # everything from here on is free
        self._holes: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_of: dict[int, int] = {}  # by a hole's start
        self._start_of: dict[int, int] = {}  # by a hole's end

    def allocate(self, size: int) -> int:
        index = bisect.bisect_left(self._holes, (size, 0))
        if index == len(self._holes):
            self._top += size
            return self._top - size
        start, end = self._remove(self._holes[index][1])
        if start + size < end:
            self.release(start + size, end - start - size)
        return start

    def release(self, start: int, size: int) -> None:
        end = start + size
        if start in self._start_of:
            start, _ = self._remove(self._start_of[start])
        if end in self._end_of:
            _, end = self._remove(end)
        if end == self._top:
            self._top = start
        else:
            bisect.insort(self._holes, (end - start, start))
            self._end_of[start], self._start_of[end] = end, start

    def _remove(self, start: int) -> tuple[int, int]:
        end = self._end_of.pop(start)
        del self._start_of[end], self._holes[bisect.bisect_left(self._holes, (end - start, start))]
        return start, end
