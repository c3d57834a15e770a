"""The tile of positions that one task computes, and the patch of inputs that it reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, overload

from kernelwright.gen.conv.geometry import Axis, Geometry, RowTap
from kernelwright.gen.kernel import ceil_div, even_share, round_up
from kernelwright.ops.sizes import Extent, Size, bounds


class Tile(NamedTuple):
    """A box of positions, or the number of tiles along each axis. Those of a whole problem may be open sizes."""

    images: Any
    rows: Any
    columns: Any

    @property
    def size(self) -> Any:
        return self.images * self.rows * self.columns

    def counted_in(self, whole: "Tile") -> "Tile":
        """How many such tiles cover `whole`, along each axis."""
        return Tile(*(ceil_div(total, part) for total, part in zip(whole, self, strict=True)))


def all_positions(shape: Geometry) -> Tile:
    """Those of the whole batch of images, or of one volume."""
    return Tile(shape.z.positions if shape.is_volume else shape.batch, shape.y.positions, shape.x.positions)


def volumes(shape: Geometry) -> Any:
    """How often `all_positions` repeats."""
    return shape.batch if shape.is_volume else 1


def upper_bound(extent: Extent) -> int:
    """A fixed size is its own bound."""
    return int(bounds(extent)[1])


def most_positions(shape: Geometry) -> int:
    return math.prod(map(upper_bound, all_positions(shape)))


@lru_cache(maxsize=1024)
def all_units(shape: Geometry, unit: Tile) -> Tile:
    """How many boxes of `unit` positions cover the problem, along each axis."""
    return unit.counted_in(all_positions(shape))


def fit_tile(whole: Tile, size: int, width: int) -> Tile:
    """A tile of at most `size` items that divides `whole` evenly. It is wider than `width` only if rows run out."""
    columns = even_share(whole.columns, max(min(width, size), size // whole.rows))
    rows = even_share(whole.rows, size // columns)
    return Tile(even_share(whole.images, size // (rows * columns)), rows, columns)


class Segment(NamedTuple):
    """A run of inputs that lie side by side in the patch, and one step apart in the image."""

    start: int  # the first one's input offset
    length: int
    at: int  # the first one's index in the patch


@dataclass(frozen=True)
class PatchAxis:
    """The images, rows or columns of a patch. The tile's position j finds a tap's input at `index[tap.offset] + j`.

    Only inputs that are read are held. With a stride they are sorted by their remainder, so that neighbouring
    positions read neighbouring entries, and the gaps of a wide dilation are left out.
    """

    segments: tuple[Segment, ...]
    index: dict[int, int]
    length: int
    step: int

    @property
    def offsets(self) -> list[int]:
        """The input offset of each entry."""
        return [segment.start + i * self.step for segment in self.segments for i in range(segment.length)]

    @property
    def following(self) -> list[int]:
        """How many entries follow each in its segment."""
        return [i for segment in self.segments for i in reversed(range(segment.length))]


@lru_cache(maxsize=1024)
def patch_axis(offsets: tuple[int, ...], step: int, positions: int) -> PatchAxis:
    """The inputs that this many positions read through taps at these offsets."""
    segments: list[Segment] = []
    index, length = {}, 0
    for offset in sorted(offsets, key=lambda offset: (offset % step, offset)):
        ahead, remainder = divmod(offset - segments[-1].start, step) if segments else (0, 1)
        if remainder or ahead > segments[-1].length:
            segments.append(Segment(offset, 0, length))
            ahead = 0
        segments[-1] = last = segments[-1]._replace(length=ahead + positions)
        index[offset], length = last.at + ahead, last.at + last.length
    return PatchAxis(tuple(segments), index, length, step)


@overload
def padded_pitch(scalars: int) -> int: ...
@overload
def padded_pitch(scalars: Extent) -> Extent: ...
def padded_pitch(scalars: Extent) -> Extent:
    """A pitch of at least this many scalars. Multiples of 512 bytes are avoided: they share a few cache sets."""
    if isinstance(scalars, Size):
        return round_up(scalars, 32) + 16
    return scalars + 16 if scalars % 128 == 0 else scalars


class Patch(NamedTuple):
    """The copy of a tile's inputs, in scalars: [image][row][column][depth], or [row][depth][column] if planar."""

    z: PatchAxis
    y: PatchAxis
    x: PatchAxis
    depth: int  # scalars of each pixel
    planar: bool
    lanes: int
    overhang: int = 0  # scalars that may be written after a pixel's last vector

    @classmethod
    def of(cls, shape: Geometry, tile: Tile, depth: int, lanes: int, planar: bool = False) -> "Patch":
        z = patch_axis(shape.z.offsets, shape.z.step, tile.images)
        y = patch_axis(shape.y.offsets, shape.y.step, tile.rows)
        x = patch_axis(shape.x.offsets, shape.x.step, tile.columns)
        return cls(z, y, x, depth, planar, lanes)

    @property
    def pitch(self) -> int:
        """The length of the innermost axis, with room for the whole vectors that are stored along it."""
        length = self.x.length + self.lanes - 1 if self.planar else self.depth + self.overhang
        return padded_pitch(round_up(length, self.lanes))

    @property
    def row_pitch(self) -> int:
        return self.pitch * (self.depth if self.planar else self.x.length)

    @property
    def image_pitch(self) -> int:
        return self.row_pitch * self.y.length

    @property
    def size(self) -> int:
        """With room for the columns that a transposed block puts past the end."""
        return self.z.length * self.image_pitch + self.lanes * self.pitch

    @property
    def vectors(self) -> int:
        """How many vector stores fill it."""
        across, along = (self.depth, self.x.length) if self.planar else (self.x.length, self.depth)
        return math.prod((self.z.length, self.y.length, across, ceil_div(along, self.lanes)))

    def rows_at(self, offsets: Sequence[int]) -> list[int]:
        """Where the tile's first position finds the inputs at these vertical offsets."""
        return [self.y.index[offset] * self.row_pitch for offset in offsets]

    def row_taps_at(self, taps: Sequence[RowTap]) -> list[int]:
        """The same for taps that also have an offset in depth."""
        return [self.z.index[tap.dz] * self.image_pitch + self.y.index[tap.dy] * self.row_pitch for tap in taps]

    def columns_at(self, offsets: Sequence[int]) -> list[int]:
        """The same for horizontal offsets."""
        return [self.x.index[offset] * (1 if self.planar else self.pitch) for offset in offsets]


class JoinedPatch(Patch):
    """[image][row][scalar]. A row is a copy of the input's, so `depth` is a whole row's, and there is one column."""

    @classmethod
    def of(cls, shape: Geometry, tile: Tile, depth: int, lanes: int, planar: bool = False) -> "Patch":
        z = patch_axis(shape.z.offsets, shape.z.step, tile.images)
        y = patch_axis(shape.y.offsets, shape.y.step, tile.rows)
        # A vector is stored at any place in the row, so it needs room for one more.
        return cls(z, y, patch_axis(shape.x.offsets[:1], 1, 1), depth + lanes, planar, lanes)


@lru_cache(maxsize=256)
def stays_inside(axis: Axis) -> bool:
    """Whether it is certain that no position reads padding."""
    overhang = axis.offsets[0] + axis.reach(axis.positions) - axis.inputs
    return axis.origin == 0 and axis.offsets[0] >= 0 and upper_bound(overhang) <= 0


@lru_cache(maxsize=256)
def inside_share(axis: Axis, run: int) -> float:
    """The share of the taps that a run of neighbouring positions needs: those that read more than padding."""
    inside = 0
    for tap in (tap for phase in axis.phases for tap in phase):
        first, end = max(0, ceil_div(-tap.offset, axis.step)), ceil_div(axis.inputs - tap.offset, axis.step)
        if (positions := min(end, axis.positions) - first) > 0:
            inside += min(axis.positions, positions + run - 1)
    return inside / int(axis.taps * axis.positions)


@lru_cache(maxsize=256)
def phase_offsets(axis: Axis) -> list[tuple[int, ...]]:
    """The input offsets of each phase's taps."""
    return [tuple(tap.offset for tap in phase) for phase in axis.phases]
