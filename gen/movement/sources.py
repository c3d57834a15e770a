"""Where each output comes from, for the operators that copy every output from one input or fill it.

One description serves all of them, in both languages. Its expressions are in unsigned 32-bit arithmetic, in which a
position before the start wraps round to a large number, so that one comparison checks both ends.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from kernelwright.gen.kernel import ceil_div
from kernelwright.gen.movement.rows import PIECE_BYTES, Planes
from kernelwright.ops.blocks import BatchBlocks, DepthBlocks
from kernelwright.ops.movement import Movement
from kernelwright.ops.upsample import Sampling, Upsample

MAX_PERIOD = 256
# Rows are made at least this long where the axes allow it, so that finding a row's start costs little.
SHORTEST_ROW = 64


class Period(NamedTuple):
    """From cell `first` up to `end`, sources repeat `offsets` (None is a fill), `step` further on each time."""

    first: int
    end: int
    offsets: Sequence[int | None]
    step: int


class Source(NamedTuple):
    """The output as rows of cells. Each cell copies `run` elements from row_offset + cell_offset, if it is valid."""

    axes: dict[str, int]  # the digits of a row's number, outermost first
    cells: int
    run: int
    row_offset: str
    cell_offset: str
    period: Period | None
    row_valid: str = ""
    cell_valid: str = ""

    @property
    def rows(self) -> int:
        return math.prod(self.axes.values())

    def coordinates(self, expression: str) -> dict[str, str]:
        """Those digits of `row` that the expression names."""
        used = re.findall(r"\w+", expression)
        return {name: digit for name, digit in digits("row", self.axes).items() if name in used}


def digits(number: str, sizes: dict[str, int]) -> dict[str, str]:
    """Expressions for the digits of a number, whose radices are `sizes`."""
    result: dict[str, str] = {}
    below = math.prod(sizes.values())
    for name, size in sizes.items():
        below //= size
        result[name] = number + (f" / {below}" if below > 1 else "") + (f" % {size}" if result else "")
    return result


def _sum(*terms: tuple[str, int]) -> str:
    return " + ".join(text if factor == 1 else f"{text} * {factor}" for text, factor in terms) or "0"


def _plus(text: str, constant: int) -> str:
    return f"({text} {'+' if constant > 0 else '-'} {abs(constant)})" if constant else text


def numerator(name: str, sampling: Sampling, count: int) -> str:
    """The unsigned expression for a clamped position times its divisor; in 64 bits only where it must be."""
    step, start, divisor, last = sampling
    highest = step * (count - 1) + start
    bits = 32 if max(step, highest + abs(start), abs(start), divisor) < 2**31 else 64
    text = _plus(_sum((f"(i{bits}){name}", step)), start)
    text = f"MAX({text}, 0)" if start < 0 else text
    text = f"MIN({text}, {last * divisor})" if highest > last * divisor else text
    return f"(u{bits})({text})"


def _nearest(problem: Upsample) -> Source:
    x, y = Planes.of(problem, problem.input), Planes.of(problem, problem.output)

    def position(name: str, sampling: Sampling, count: int) -> str:
        step, start, divisor, last = sampling
        if step == 1 and 0 <= start < 2**20 and (count - 1 + start) // divisor <= last and divisor < 2**31:
            return f"{_plus(name, start)} / {divisor}"
        return f"(u32)({numerator(name, sampling, count)} / {divisor})"

    step, start, divisor, last = columns = problem.sampling(1)
    period, length = None, divisor // math.gcd(step, divisor)
    if step and length <= MAX_PERIOD:
        first, end = max(0, ceil_div(-start, step)), ceil_div((last + 1) * divisor - start, step)
        reads = [(step * cell + start) // divisor for cell in range(first, first + length)]
        offsets = [(read - reads[0]) * x.depth for read in reads]
        period = Period(first, min(end, y.width), offsets, step * length // divisor * x.depth)
    row_offset = _sum(("plane", x.plane), (position("y", problem.sampling(0), y.height), x.row))
    cell_offset = _sum((position("cell", columns, y.width), x.depth))
    return Source({"plane": y.planes, "y": y.height}, y.width, y.depth, row_offset, cell_offset, period)


def _zeros(problem: Upsample) -> Source:
    x, y, (sy, sx) = Planes.of(problem, problem.input), Planes.of(problem, problem.output), problem.spacing
    return Source(
        {"plane": y.planes, "y": y.height},
        y.width,
        y.depth,
        _sum(("plane", x.plane), (f"y / {sy}", x.row)),
        _sum((f"cell / {sx}", x.depth)),
        Period(0, y.width, [0, *[None] * (sx - 1)], x.depth) if sx <= MAX_PERIOD else None,
        f"y % {sy} == 0",
        f"cell % {sx} == 0",
    )


def _batch_to_space(problem: BatchBlocks, bh: int, bw: int) -> Source:
    x, y = Planes.of(problem, problem.input), Planes.of(problem, problem.output)
    (top, left, _, _), phase = problem.margins, y.planes * x.plane
    row, cell = _plus("y", top), _plus("cell", left)
    return Source(
        {"plane": y.planes, "y": y.height},
        y.width,
        y.depth,
        _sum((f"{row} % {bh}", bw * phase), ("plane", x.plane), (f"{row} / {bh}", x.row)),
        _sum((f"{cell} % {bw}", phase), (f"{cell} / {bw}", x.depth)),
        Period(-left % bw, y.width, range(0, bw * phase, phase), x.depth) if bw <= MAX_PERIOD else None,
    )


def _space_to_batch(problem: BatchBlocks, bh: int, bw: int) -> Source:
    x, y = Planes.of(problem, problem.input), Planes.of(problem, problem.output)
    (top, left, _, _), row = problem.margins, _plus(f"y * {bh} + by", -problem.margins[0])
    return Source(
        {"by": bh, "bx": bw, "plane": x.planes, "y": y.height},
        y.width,
        y.depth,
        _sum(("plane", x.plane), (row if top else f"({row})", x.row), ("bx", x.depth)),
        _sum((_plus(f"cell * {bw}", -left), x.depth)),
        Period(ceil_div(left, bw), (left + x.width) // bw, [0], bw * x.depth),
        f"{row} < {x.height}" if y.height * bh > x.height else "",
        f"{_plus(f'cell * {bw} + bx', -left)} < {x.width}" if y.width * bw > x.width else "",
    )


def _transposition(problem: DepthBlocks) -> Source:
    (n, _, h, w), (bh, bw) = problem.stack, problem.block
    sizes = {"n": n, "c": problem.space[1], "y": h, "x": w, "by": bh, "bx": bw}
    channel = "by bx c" if problem.order == "DCR" else "c by bx"
    orders = (
        ["n c y by x bx", f"n {channel} y x"] if problem.layout == "NCHW" else ["n y by x bx c", f"n y x {channel}"]
    )
    written, read = (order.split() for order in (orders if problem.to_space else orders[::-1]))
    # (name, size, stride in the input) of the output's axes, with neighbours merged that the input has too.
    axes: list[tuple[str, int, int]] = []
    for name in written:
        size, stride = sizes[name], math.prod(sizes[inner] for inner in read[read.index(name) + 1 :])
        if size > 1 and axes and axes[-1][2] == size * stride:
            axes[-1] = f"{axes[-1][0]}_{name}", axes[-1][1] * size, stride
        elif size > 1:
            axes.append((name, size, stride))
    run = axes.pop()[1] if axes and axes[-1][2] == 1 and axes[-1][1] <= PIECE_BYTES else 1
    along: list[tuple[str, int, int]] = []
    while axes and (not along or math.prod(size for _, size, _ in along) * run < SHORTEST_ROW):
        along.insert(0, axes.pop())
    cell = digits("cell", {name: size for name, size, _ in along})
    cells = math.prod(size for _, size, _ in along)
    offsets = [sum(parts) for parts in itertools.product(*(range(0, s * step, step) for _, s, step in along[1:]))]
    return Source(
        {name: size for name, size, _ in axes},
        cells,
        run,
        _sum(*((name, stride) for name, _, stride in axes)),
        _sum(*((cell[name], stride) for name, _, stride in along)),
        Period(0, cells, offsets, along[0][2]) if along else None,
    )


def sources(problem: Movement) -> dict[tuple[int, int] | None, Source]:
    """One source; or, where the block comes at call time, one for each block that gives the output's shape.

    Those blocks are few, most often one, so each gets code with its sizes baked in, and any other runs no code.
    """
    if isinstance(problem, Upsample):
        return {None: _zeros(problem) if problem.mode == "zeros" else _nearest(problem)}
    if isinstance(problem, DepthBlocks):
        return {None: _transposition(problem)}
    assert isinstance(problem, BatchBlocks)
    describe = _batch_to_space if problem.to_space else _space_to_batch
    if not problem.runtime_block:
        return {None: describe(problem, *problem.block)}
    area, (least_h, least_w) = math.prod(problem.block), problem.least_block
    heights = [h for h in range(least_h, area // least_w + 1) if area % h == 0]
    return {(h, area // h): describe(problem, h, area // h) for h in heights}
