"""What the C vocabulary in templates/dialects/c computes: lane indices for shuffles, and operands for assembly.

A shuffle picks from two vectors laid end to end, so the second one's lanes start at `lanes`.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from kernelwright.errors import BuildError
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES

# By the dtype of their lanes.
VECTOR_TYPES = {"f32": "vfloat", "i32": "vint", "u32": "vuint", "i64": "vint64", "u64": "vuint64"}


def listed(values: Iterable[object], pattern: str = "{}") -> str:
    """The values as a C list, sixteen to a line. Each is put into `pattern`."""
    items = [pattern.format(value) for value in values]
    return ",\n    ".join(", ".join(items[i : i + 16]) for i in range(0, len(items), 16))


def x86_register(target: Target) -> str:
    """The assembly constraint for a vector register. "v" includes the 16 that AVX-512 adds."""
    return "v" if target.has("avx512f") else "x"


class Elements(NamedTuple):
    """One vector's worth of a dtype in memory."""

    itemsize: int
    nbytes: int
    wide: str  # the vector type that it is computed in

    @classmethod
    def of(cls, dtype: str, lanes: int) -> "Elements":
        record = DTYPES[dtype]
        return cls(record.itemsize, record.itemsize * lanes, "vfloat" if record.is_float else "vint")


def conversion(table: object, dtype: str) -> Callable[[int], str]:
    """The dtype's def in the namespace of conversions.mako."""
    if not hasattr(table, dtype):
        raise BuildError(f"C kernels cannot load or store {dtype}: add a def for it to dialects/c/conversions.mako")
    write: Callable[[int], str] = getattr(table, dtype)
    return write


def even_lanes(lanes: int) -> list[int]:
    """Every second lane of both vectors."""
    return list(range(0, 2 * lanes, 2))


def alternating_lanes(lanes: int) -> list[int]:
    """The even lanes of the first vector and the odd lanes of the second, each in its own place."""
    return [i + i % 2 * lanes for i in range(lanes)]


def zipped_lanes(lanes: int, half: int) -> list[int]:
    """The lower (0) or upper (1) halves of both vectors, interleaved."""
    return [half * lanes // 2 + i // 2 + i % 2 * lanes for i in range(lanes)]


def packed_lanes(lanes: int) -> list[int]:
    """Puts the bytes of four vectors in order, after x86's packs have interleaved them in each 128 bits."""
    return [4 * block + vector for vector in range(4) for block in range(lanes // 4)]


class TransposeStage(NamedTuple):
    """Each pair of rows that lie `distance` apart is replaced by two shuffles of it."""

    distance: int
    first: list[int]
    second: list[int]


def transpose_stages(lanes: int) -> list[TransposeStage]:
    """Two stages transpose each 4 × 4 block, with cheap shuffles inside 128 bits. The others exchange whole blocks."""

    def within_blocks(*pattern: int) -> list[int]:
        return [block + p % 4 + lanes * (p // 4) for block in range(0, lanes, 4) for p in pattern]

    def across_blocks(span: int, start: int) -> list[int]:
        return [side + at + i for at in range(start, lanes, 2 * span) for side in (0, lanes) for i in range(span)]

    return [
        TransposeStage(1, within_blocks(0, 4, 1, 5), within_blocks(2, 6, 3, 7)),
        TransposeStage(2, within_blocks(0, 1, 4, 5), within_blocks(2, 3, 6, 7)),
        *(TransposeStage(span, across_blocks(span, 0), across_blocks(span, span)) for span in (4, 8) if span < lanes),
    ]
