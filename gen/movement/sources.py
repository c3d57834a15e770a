"""Where each output comes from, for the operators that either copy an output from one input or fill it with zero.

The output is a matrix. Each of its entries is a run of elements that are adjacent in the input too, such as a pixel's
channels, and is read from row_offset(row) + column_offset(column). This one description serves all the operators and
both languages.

The expressions are in unsigned 32-bit arithmetic, where a position before the start wraps round to a large number, so
one comparison checks both ends. Names in capitals are the extents that templates/movement/common.mako declares.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernelwright.gen.expressions import Expr, Term, all_of, coordinates, offset
from kernelwright.gen.kernel import ceil_div
from kernelwright.gen.movement.planes import input_planes, named_extents, output_planes
from kernelwright.gen.movement.positions import AnyPosition, Position, positions
from kernelwright.ops.blocks import BatchBlocks, DepthBlocks
from kernelwright.ops.movement import Movement
from kernelwright.ops.sizes import Extent, Size, always_at_most, bounds, smaller
from kernelwright.ops.upsample import Sampling, Upsample

# The most columns in a period.
MAX_PERIOD = 256
# The most elements in a run that merges several axes. A longer one could not be divided among tasks.
MAX_RUN = 4096
# Rows get at least this many elements where the axes allow it, so that finding a row's start costs little.
SHORTEST_ROW = 64

_ROW, _COLUMN, _PLANE, _Y = map(Expr, ("row", "column", "plane", "y"))


class Period(NamedTuple):
    """A pattern that the columns from `first` up to `end` repeat."""

    first: Extent
    end: Extent
    offsets: Sequence[int | Size | None]  # in the input, of each column of one period; None for a zero
    step: Extent  # in the input, from one period to the next


class Source(NamedTuple):
    rows: Extent
    columns: Extent
    run: int  # elements in a column
    row_coordinates: Mapping[str, Expr]  # the variables that the expressions below may use, in terms of `row`
    row_offset: Expr
    column_offset: Expr
    period: Period | None
    # Conditions for an output to have a source. They are empty where all have.
    row_valid: str = ""
    column_valid: str = ""
    block: tuple[int, int] | None = None  # where the block is given at call time, the one that this describes
    block_valid: str = ""  # the condition for that block to give the output's shape, if it depends on open sizes
    positions: Mapping[str, AnyPosition] | None = None  # whose functions the offsets call

    @property
    def suffix(self) -> str:
        """For the names of its functions."""
        return "_{}x{}".format(*self.block) if self.block else ""

    @property
    def is_given(self) -> str:
        """The condition that the block given at call time is this source's."""
        return all_of([*(f"block[{axis}] == {side}" for axis, side in enumerate(self.block or ())), self.block_valid])

    def coordinates_in(self, expression: Term) -> dict[str, Expr]:
        """The row's coordinates that an expression uses."""
        used = re.findall(r"\w+", str(expression))
        return {name: value for name, value in self.row_coordinates.items() if name in used}

    def uses_row(self, expression: Term) -> bool:
        return any(value.value is None for value in self.coordinates_in(expression).values())

    def uses_column(self) -> bool:
        return "column" in str(self.column_offset)


def sources(problem: Movement) -> list[Source]:
    """One source; or, where the block is given at call time, one for each block that gives the output's shape.

    Those blocks are few, most often one, so each gets its own code. With any other block the kernel writes nothing.
    """
    if isinstance(problem, Upsample):
        return [_zeros(problem) if problem.mode == "zeros" else _nearest(problem)]
    if isinstance(problem, DepthBlocks):
        return [_transposition(problem)]
    assert isinstance(problem, BatchBlocks)
    describe = _batch_to_space if problem.to_space else _space_to_batch
    if not problem.runtime_block:
        return [describe(problem, *problem.block)]
    area, least = math.prod(problem.block), problem.least_block
    least_h, least_w = (max(1, int(bounds(side)[0])) for side in least)
    described = []
    for block in [(h, area // h) for h in range(least_h, area // least_w + 1) if area % h == 0]:
        valid = all_of(f"{side} >= {low}" for side, low in zip(block, least, strict=True) if isinstance(low, Size))
        described.append(describe(problem, *block)._replace(block=block, block_valid=valid))
    return described


def only_copies(problem: Movement) -> bool:
    """Whether the problem has `sources`."""
    return not (isinstance(problem, Upsample) and problem.mode == "bilinear")


def _by_pixels(problem: Movement, plane: Term, y: Term, x: Term, period: Period | None) -> Source:
    """The output's own rows and pixels, each of which copies the pixel (y, x) of a plane of the input."""
    result, height = output_planes(problem), named_extents(problem)["OUT_HEIGHT"]
    row_offset, column_offset = Expr(plane) * "IN_PLANE" + Expr(y) * "IN_ROW", Expr(x) * "DEPTH"
    plane_and_y = {"plane": _ROW // height, "y": _ROW % height}
    return Source(result.rows, result.width, result.depth, plane_and_y, row_offset, column_offset, period)


def _nearest_input(index: Expr, sampling: Sampling, count: Extent, axis: str) -> Expr:
    step, start, divisor, last = sampling
    repeats = sampling.is_literal and step == 1 and 0 <= start < 2**20 and divisor < 2**31
    if repeats and always_at_most((count - 1 + start) // divisor, last):
        return (index + int(start)) // int(divisor)
    if isinstance(count, Size) or isinstance(last, Size):
        return Expr(f"locate_{axis}(SIZES, {index}).before")
    position = Position.of(str(index), sampling, count)
    quotient = position.numerator // position.divisor
    return quotient if position.dtype == "u32" else quotient.cast("u32")


def _nearest_period(sampling: Sampling, width: Extent, depth: int) -> Period | None:
    step, start, divisor, last = sampling
    if not sampling.is_literal or not step or (length := divisor // math.gcd(step, divisor)) > MAX_PERIOD:
        return None
    # Outside these columns the position is clamped, which breaks the pattern.
    first, end = max(0, ceil_div(-start, step)), ceil_div((last + 1) * divisor - start, step)
    inputs = [(step * column + start) // divisor for column in range(first, first + length)]
    offsets = [(x - inputs[0]) * depth for x in inputs]
    return Period(first, smaller(end, width), offsets, step * length // divisor * depth)


def _volume_and_slice(problem: Upsample) -> tuple[Expr, Expr]:
    """For the output's `plane`: the first plane of its volume in the input, and its own slice."""
    slices = named_extents(problem)["OUT_SLICES"]
    return _PLANE // slices * "IN_SLICES", _PLANE % slices


def _nearest(problem: Upsample) -> Source:
    result, plane = output_planes(problem), _PLANE
    if problem.spatial_rank == 3:
        first, z = _volume_and_slice(problem)
        plane = first + _nearest_input(z, problem.sampling(0), result.slices, "slice")
    y = _nearest_input(_Y, problem.sampling(-2), result.height, "row")
    x = _nearest_input(_COLUMN, problem.sampling(-1), result.width, "column")
    called = {axis: at for axis, at in positions(problem).items() if f"locate_{axis}(" in f"{plane} {y} {x}"}
    period = _nearest_period(problem.sampling(-1), result.width, result.depth)
    return _by_pixels(problem, plane, y, x, period)._replace(positions=called)


def _zeros(problem: Upsample) -> Source:
    result, (back, down, across) = output_planes(problem), (1, *problem.spacing)[-3:]
    first, z = _volume_and_slice(problem) if problem.spatial_rank == 3 else (_PLANE, Expr(0))
    repeats = not isinstance(across, Size) and across <= MAX_PERIOD
    period = Period(0, result.width, [0, *[None] * (across - 1)], result.depth) if repeats else None
    return _by_pixels(problem, first + z // back, _Y // down, _COLUMN // across, period)._replace(
        row_valid=all_of(f"{at % spacing} == 0" for at, spacing in ((z, back), (_Y, down)) if spacing != 1),
        column_valid=f"{_COLUMN % across} == 0" if across != 1 else "",
    )


def _batch_to_space(problem: BatchBlocks, down: int, across: int) -> Source:
    """Each place in a block has its own slab of the input: as many planes as the output has."""
    source, result, (top, left, _, _) = input_planes(problem), output_planes(problem), problem.margins
    y, x, slab = _Y + top, _COLUMN + left, result.planes * source.plane
    slabs = [bx * slab for bx in range(across)] if across <= MAX_PERIOD else []
    period = Period(-left % across, result.width, slabs, source.depth) if slabs else None
    plane = y % down * across * "OUT_PLANES" + _PLANE
    pixels = _by_pixels(problem, plane, y // down, x // across, period)
    return pixels._replace(column_offset=x % across * "OUT_PLANES * IN_PLANE" + pixels.column_offset)


def _space_to_batch(problem: BatchBlocks, down: int, across: int) -> Source:
    """(by, bx) is a place in the block. Each has its own slab of the output: as many planes as the input has."""
    source, result, (top, left, _, _) = input_planes(problem), output_planes(problem), problem.margins
    y = _Y * down + "by" - top
    period = Period(ceil_div(left, across), (left + source.width) // across, [0], across * source.depth)
    pixels = _by_pixels(problem, _PLANE, y, _COLUMN * across - left, period)
    names, slab = named_extents(problem), _ROW // Expr.named("IN_PLANES * OUT_HEIGHT", source.planes * result.height)
    pads_rows = not always_at_most(result.height * down, source.height)
    pads_columns = not always_at_most(result.width * across, source.width)
    return pixels._replace(
        row_coordinates={
            "by": _ROW // Expr.named(str(Expr("IN_PLANES * OUT_HEIGHT") * across), result.rows // down),
            "bx": slab % across,
            "plane": _ROW // names["OUT_HEIGHT"] % names["IN_PLANES"],
            "y": _ROW % names["OUT_HEIGHT"],
        },
        row_offset=pixels.row_offset + "bx * DEPTH",
        row_valid=f"{y} < (u32)IN_HEIGHT" if pads_rows else "",
        column_valid=f"{_COLUMN * across + 'bx' - left} < (u32)IN_WIDTH" if pads_columns else "",
    )


class _Axis(NamedTuple):
    name: str
    size: Any
    stride: Any  # in the input


def _output_axes(problem: DepthBlocks) -> list[_Axis]:
    """Outermost first, without those of size 1. Neighbours that are neighbours in the input too are merged."""
    (n, _, h, w), (down, across) = problem.stack, problem.block
    sizes = {"n": n, "c": problem.space[1], "y": h, "x": w, "by": down, "bx": across}
    channel = "by bx c" if problem.order == "DCR" else "c by bx"
    if problem.layout == "NCHW":
        space, stack = "n c y by x bx", f"n {channel} y x"
    else:
        space, stack = "n y by x bx c", f"n y x {channel}"
    written, read = (space.split(), stack.split()) if problem.to_space else (stack.split(), space.split())
    axes: list[_Axis] = []
    for name in written:
        size, stride = sizes[name], math.prod(sizes[inner] for inner in read[read.index(name) + 1 :])
        if size != 1 and axes and axes[-1].stride == size * stride:
            axes[-1] = _Axis(f"{axes[-1].name}_{name}", axes[-1].size * size, stride)
        elif size != 1:
            axes.append(_Axis(name, size, stride))
    return axes


def _is_short(row: Extent) -> bool:
    return not isinstance(row, Size) and row < SHORTEST_ROW


def _transposition(problem: DepthBlocks) -> Source:
    """Depth to space and its reverse permute six axes. The inner ones become the run and the columns."""
    outer = _output_axes(problem)
    is_run = outer and outer[-1].stride == 1 and not isinstance(outer[-1].size, Size) and outer[-1].size <= MAX_RUN
    run = outer.pop().size if is_run else 1
    inner: list[_Axis] = []
    # An open axis is never short, so it is not within a period.
    while outer and (not inner or _is_short(math.prod(axis.size for axis in inner) * run)):
        inner.insert(0, outer.pop())
    row_names, row_sizes = [axis.name for axis in outer], [axis.size for axis in outer]
    column_sizes = [axis.size for axis in inner]
    # One period is one step along the outermost axis of the columns.
    places = itertools.product(*([at * axis.stride for at in range(axis.size)] for axis in inner[1:]))
    return Source(
        rows=math.prod(row_sizes),
        columns=math.prod(column_sizes),
        run=run,
        row_coordinates=dict(zip(row_names, coordinates(_ROW, row_sizes), strict=True)),
        row_offset=offset(row_names, [axis.stride for axis in outer]),
        column_offset=offset(coordinates(_COLUMN, column_sizes), [axis.stride for axis in inner]),
        period=Period(0, math.prod(column_sizes), list(map(sum, places)), inner[0].stride) if inner else None,
    )
