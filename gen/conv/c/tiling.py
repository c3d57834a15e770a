"""The tile of cells that one task computes, and the patch of inputs that it reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.conv.geometry import Axis, Geometry
from kernelwright.gen.kernel import ceil_div, round_up


def even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most`."""
    return ceil_div(total, ceil_div(total, max(1, most)))


def ladder(values: Sequence[int], enough: int) -> tuple[int, ...]:
    """The values up to the first that reaches `enough`; larger ones would repeat its kernel."""
    return tuple(value for i, value in enumerate(values) if i == 0 or values[i - 1] < enough)


class Tile(NamedTuple):
    """Images, rows and columns of one task, or how many tasks there are along each."""

    images: int
    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.images * self.rows * self.columns

    def counted_in(self, whole: "Tile") -> "Tile":
        return Tile(*(ceil_div(total, part) for total, part in zip(whole, self, strict=True)))


def fit_tile(whole: Tile, size: int, width: int) -> Tile:
    """Up to `size` items and `width` columns, or wider where the rows run out, in equal parts of the whole."""
    columns = even_share(whole.columns, max(min(width, size), size // whole.rows))
    rows = even_share(whole.rows, size // columns)
    return Tile(even_share(whole.images, size // (rows * columns)), rows, columns)


class Segment(NamedTuple):
    """`length` inputs, a step apart from the offset `start` on, kept from the patch's position `at` on."""

    start: int
    length: int
    at: int


@dataclass(frozen=True)
class Window:
    """One axis of a patch. Cell j finds the input of a tap at `positions[tap.offset] + j`.

    It holds only what is read: strided inputs are sorted by remainder, and the gaps of a wide dilation left out.
    """

    segments: tuple[Segment, ...]
    positions: dict[int, int]
    length: int
    step: int

    @property
    def offsets(self) -> list[int]:
        """The input offset at each position."""
        return [segment.start + i * self.step for segment in self.segments for i in range(segment.length)]


@lru_cache(maxsize=1024)
def window(offsets: tuple[int, ...], step: int, cells: int) -> Window:
    segments: list[Segment] = []
    positions, length = {}, 0
    for offset in sorted(offsets, key=lambda offset: (offset % step, offset)):
        ahead, remainder = divmod(offset - segments[-1].start, step) if segments else (0, 1)
        if remainder or ahead > segments[-1].length:
            segments.append(Segment(offset, 0, length))
            ahead = 0
        segments[-1] = last = segments[-1]._replace(length=ahead + cells)
        positions[offset], length = last.at + ahead, last.at + last.length
    return Window(tuple(segments), positions, length, step)


def spread(words: int) -> int:
    """A pitch of at least `words` whose multiples do not crowd into a few of the cache's sets."""
    return words + 16 if words % 128 == 0 else words


class Patch(NamedTuple):
    """The staged inputs of a tile, as words: [image][row][column][word], or [row][word][column] if planar."""

    images: int
    y: Window
    x: Window
    words: int
    planar: bool
    lanes: int

    @classmethod
    def of(cls, shape: Geometry, cells: Tile, words: int, planar: bool, lanes: int) -> "Patch":
        y, x = (window(a.offsets, a.step, n) for a, n in ((shape.y, cells.rows), (shape.x, cells.columns)))
        return cls(cells.images, y, x, words, planar, lanes)

    @property
    def pitch(self) -> int:
        """Between columns, or between words if planar. Whole vectors are stored, so there is room for them."""
        return spread(round_up(self.x.length + self.lanes - 1 if self.planar else self.words, self.lanes))

    @property
    def row_pitch(self) -> int:
        return self.pitch * (self.words if self.planar else self.x.length)

    @property
    def image_pitch(self) -> int:
        return self.row_pitch * self.y.length

    @property
    def size(self) -> int:
        """With room for the columns that a transposed block puts past the end."""
        return self.images * self.image_pitch + self.lanes * self.pitch

    @property
    def vectors(self) -> int:
        """How many are stored to fill it."""
        across, along = (self.words, self.x.length) if self.planar else (self.x.length, self.words)
        return math.prod((self.images, self.y.length, across, ceil_div(along, self.lanes)))


def stays_inside(axis: Axis) -> bool:
    """Whether no cell reads padding."""
    return axis.offsets[0] >= 0 and axis.offsets[0] + axis.reach(axis.positions) <= axis.inputs


@lru_cache(maxsize=256)
def inside_share(axis: Axis, run: int) -> float:
    """Of the taps of a run of cells, the share that meet an input for at least one cell."""
    inside = 0
    for tap in (tap for phase in axis.phases for tap in phase):
        first, end = max(0, ceil_div(-tap.offset, axis.step)), ceil_div(axis.inputs - tap.offset, axis.step)
        if (cells := min(end, axis.positions) - first) > 0:
            inside += min(axis.positions, cells + run - 1)
    return inside / (axis.taps * axis.positions)


@lru_cache(maxsize=256)
def phase_offsets(axis: Axis) -> list[tuple[int, ...]]:
    return [tuple(tap.offset for tap in phase) for phase in axis.phases]
