"""How a kernel with open sizes divides its work among tasks.

Its buffers, and the pitches within them, are literals that suit its *largest tile*. At run time it cuts each axis into
the fewest nearly equal parts that fit that tile. If that leaves cores idle, it cuts the image into more tiles, or
shares the slices of each tile among more tasks. So only counts are arguments, and a thread's scratch never grows.

Tiles are measured in *units* here: the positions that an algorithm computes together, such as a Winograd block.
"""

import dataclasses
from functools import lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.conv.c.tiling import Tile, all_positions, fit_tile, volumes
from kernelwright.gen.conv.geometry import Axis, Geometry
from kernelwright.gen.kernel import ceil_div, even_share, round_up
from kernelwright.ops.sizes import Extent, Size, larger, smaller, typical

# Real sizes stray far from the typical one, and large ones take most of the time. So variants are rated on an image
# whose sides are this many times as long, or on a single open axis that has grown as much as that image.
GROWTH = 2

# With this many tasks for each core, the odd one at the end no longer matters.
TASKS_PER_CORE = 4


class Division(NamedTuple):
    """The tasks of a launch. Any of the numbers may be an open size."""

    tiles: Tile
    task_slices: Any
    parts: Any  # tasks that share the slices of one group and tile
    tasks: Any


def expected(extent: Extent) -> int:
    """The value of a length or an area for which to make a choice that affects only speed."""
    return typical(extent) * GROWTH**2 if isinstance(extent, Size) else extent


@lru_cache(maxsize=256)
def rated_shape(shape: Geometry) -> Geometry:
    """The fixed shape that stands for this one in estimates."""
    open_axes = sum(isinstance(axis.positions, Size) for axis in shape.axes)
    side = GROWTH if open_axes > 1 else GROWTH**2

    def fixed(axis: Axis) -> Axis:
        if not isinstance(axis.inputs, Size):
            return axis
        inputs, outputs = (side * max(1, typical(length)) for length in (axis.inputs, axis.outputs))
        return dataclasses.replace(axis, inputs=inputs, outputs=outputs, origin=0)

    batch = typical(shape.batch) if open_axes else expected(shape.batch)
    return dataclasses.replace(shape, batch=batch, z=fixed(shape.z), y=fixed(shape.y), x=fixed(shape.x))


@lru_cache(maxsize=1024)
def typical_share(shape: Geometry, unit: Tile) -> float:
    """The work at the typical size as a share of that on `rated_shape`.

    An open axis may end anywhere within a unit, so on average it wastes half of one, however round its typical size.
    """
    share: float = typical(volumes(shape)) / volumes(rated_shape(shape))
    for count, rated, length in zip(all_positions(shape), all_positions(rated_shape(shape)), unit, strict=True):
        if isinstance(count, Size):
            share *= max(1, count.typical) / rated * (rated + (length - 1) / 2) / round_up(rated, length)
    return share


def fit(total: Extent, most: int) -> int:
    """A tile's length along an axis: an even share of a fixed one, and all that is allowed along an open one."""
    return most if isinstance(total, Size) else even_share(total, most)


def largest_tile(whole: Tile, size: int, width: int, unit_columns: int) -> Tile:
    """As `fit_tile`, for a `whole` with open sizes. Along those the tile takes all the room that `size` leaves."""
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
def count_tiles(whole: Tile, largest: Tile, least: int, groups: Extent, cores: int, sharers: int) -> Tile:
    """How many tiles each axis is cut into: the fewest, or more if all cores then get an equal number.

    It makes no more tiles than leave each `least` units. Up to `sharers` cores may share one tile's slices instead.
    `groups` is how often the tiles repeat.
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
