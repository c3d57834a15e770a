"""How a kernel with open sizes divides its work among tasks.

Its buffers, and the pitches within them, are literals that suit its *largest tile*. At run time it cuts each axis into
the fewest nearly equal parts that fit that tile. If that leaves cores idle, it cuts the image into more tiles, or
shares the slices of each tile among more tasks. So only counts are arguments, and a thread's scratch never grows.

Tiles are measured in *units* here: the positions that an algorithm computes together, such as a Winograd block.
"""

import dataclasses
from functools import lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.conv.c.tiling import Tile, all_positions, even_share, fit_tile
from kernelwright.gen.conv.geometry import Axis, Geometry
from kernelwright.gen.kernel import ceil_div, round_up
from kernelwright.ops.sizes import Extent, Size, larger, smaller, typical

# Real sizes stray far from the typical one, and large ones take most of the time. So a variant is rated at the typical
# size and at one with GROWTH² times the positions. Choices that need a single size take the one halfway.
GROWTH = 3

# With this many tasks for each core, the odd one at the end no longer matters.
TASKS_PER_CORE = 4


class Division(NamedTuple):
    """The tasks of a launch. Any of the numbers may be an open size."""

    tiles: Tile
    task_slices: Any
    parts: Any  # tasks that share the slices of one group and tile
    tasks: Any


def expected(extent: Extent) -> int:
    """The value for which to make a choice that affects only speed."""
    return typical(extent) * GROWTH if isinstance(extent, Size) else extent


@lru_cache(maxsize=256)
def rated_shapes(shape: Geometry) -> tuple[Geometry, Geometry]:
    """The shape at its typical size and at a large one. A fixed shape stands for both."""
    _, open_y, open_x = (isinstance(count, Size) for count in all_positions(shape))

    def grown(extent: Extent, factor: int) -> int:
        return typical(extent) * factor if isinstance(extent, Size) else extent

    def fixed(axis: Axis, factor: int) -> Axis:
        outputs = max(1, grown(axis.outputs, factor))
        return dataclasses.replace(axis, inputs=grown(axis.inputs, factor), outputs=outputs, origin=0)

    def at(growth: int) -> Geometry:
        side = growth if open_y and open_x else growth**2
        batch = grown(shape.batch, 1 if open_y or open_x else side)
        return dataclasses.replace(shape, batch=batch, y=fixed(shape.y, side), x=fixed(shape.x, side))

    return (at(1), at(GROWTH)) if all_positions(shape).is_open else (shape, shape)


def largest_tile(whole: Tile, size: int, width: int, unit_columns: int) -> Tile:
    """As `fit_tile`, for a `whole` with open sizes. Along those the tile takes all the room that `size` leaves."""

    def fit(total: Extent, most: int) -> int:
        return most if isinstance(total, Size) else even_share(total, most)

    usual = Tile(*(max(1, typical(count)) for count in whole))
    if (tile := fit_tile(usual, size, width)).images == 1:
        if isinstance(whole.rows, Size):
            # Columns far beyond the typical width would mostly stay empty, so that room goes to rows.
            widest = min(width, size, round_up(2 * usual.columns, ceil_div(16, unit_columns)))
        else:
            widest = max(min(width, size), size // whole.rows)
        columns = fit(whole.columns, widest)
        tile = Tile(1, fit(whole.rows, size // columns), columns)
    return tile._replace(images=fit(whole.images, size // (tile.rows * tile.columns)))


@lru_cache(maxsize=1024)
def count_tiles(whole: Tile, largest: Tile, least: int, groups: int, cores: int, sharers: int) -> Tile:
    """How many tiles each axis is cut into: the fewest, or more if all cores then get an equal number.

    It makes no more tiles than leave each `least` units. Up to `sharers` cores may share one tile's slices instead.
    """
    tiles = largest.counted_in(whole)
    if cores == 1:
        return tiles
    fewest = groups * tiles.size
    wanted = smaller(round_up(fewest, cores), TASKS_PER_CORE * cores, groups * (whole.size // least))
    if sharers > 1:
        wanted = smaller(wanted, larger(ceil_div(cores, sharers), 2 * fewest - 1))
    axis = next((name for name in ("rows", "columns") if getattr(largest, name) > 1), "images")
    across = groups * tiles._replace(**{axis: 1}).size
    count = larger(getattr(tiles, axis), smaller(getattr(whole, axis), (wanted - 1) // across + 1))
    return tiles._replace(**{axis: count})


def slices_per_task(slices: int, most: int, tiles: Extent, cores: int) -> Extent:
    """At most `most`, and fewer if that gives work to cores that have no tile."""
    return smaller(most, ceil_div(slices * tiles, cores))
