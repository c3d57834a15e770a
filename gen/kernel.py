"""Variants and kernels: plain data that passes between the generator, the tuner and the back ends."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from kernelwright.ops.dtypes import DTYPES

Value: TypeAlias = int | str | bool
Params: TypeAlias = Mapping[str, Any]

# input, output and constant are the problem's tensors. packed is written by the setup launches and then
# only read. scratch lives for one call; thread_scratch too, but each C thread has a copy of its own.
Role: TypeAlias = Literal["input", "output", "constant", "packed", "scratch", "thread_scratch"]

# Packed and scratch buffers start on a cache line; the caller's arrays only on an element.
ALIGNMENT = 64


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


@dataclass(frozen=True)
class Variant:
    """An algorithm and the values of its named parameters."""

    algorithm: str
    params: Params

    def __hash__(self) -> int:
        return hash((self.algorithm, frozenset(self.params.items())))

    def __str__(self) -> str:
        return " ".join([self.algorithm, *(f"{name}={value}" for name, value in self.params.items())])


class Buffer(NamedTuple):
    name: str
    dtype: str
    size: int  # in elements
    role: Role

    @property
    def nbytes(self) -> int:
        return self.size * DTYPES[self.dtype].itemsize

    @property
    def thread_stride(self) -> int:
        """Bytes from one thread's copy to the next. Without a gap, a core's prefetcher would run on into
        the lines that its neighbour is writing."""
        return round_up(self.nbytes, ALIGNMENT) + 4096


class Launch(NamedTuple):
    """One run of a function over a grid. `args` names its buffers, and `writes` those that it changes.

    In OpenCL `grid` is the global size, a multiple of `local` if that is given. In C it is (tasks,):
    the function gets the task's index after its buffers, on any thread and in any order.

    After its buffers, an OpenCL function gets a ulong for each of `offsets`: the byte at which that buffer's data
    starts. An arena then needs no sub-buffers, which cost NVIDIA's driver 40 µs a launch where they overlap.
    """

    function: str
    args: tuple[str, ...]
    writes: tuple[str, ...]
    grid: tuple[int, ...]
    local: tuple[int, ...] | None = None
    offsets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """A variant rendered for a problem and a target, with its shapes baked in."""

    variant: Variant
    version: int  # of the algorithm
    language: str
    flags: tuple[str, ...]
    header: str  # a comment that gives the problem and the variant
    body: str
    buffers: tuple[Buffer, ...]  # inputs, outputs, constants, then the algorithm's own
    setup: tuple[Launch, ...]  # run once for each plan, to pack the constants
    launches: tuple[Launch, ...]
    flushes_subnormals: bool = False  # as its problem says; the back end sets the mode

    @property
    def source(self) -> str:
        return self.header + self.body

    @property
    def digest(self) -> str:
        """Equal for kernels that build and run alike, whatever variants they came from."""
        parts = [self.language, self.flags, self.body, self.buffers, self.setup, self.launches]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def with_role(self, *roles: Role) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.role in roles]

    def scratch_layout(self, threads: int, alignment: int = ALIGNMENT) -> tuple[dict[str, range], int]:
        """The bytes that each scratch buffer takes within one allocation, and that allocation's size."""
        spans, end = {}, 0
        for buffer in self.with_role("scratch", "thread_scratch"):
            size = buffer.thread_stride * threads if buffer.role != "scratch" else buffer.nbytes
            start = round_up(end, alignment)
            end = start + size
            spans[buffer.name] = range(start, end)
        return spans, end

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Kernel":
        def launches(rows: list[list[Any]]) -> tuple[Launch, ...]:
            return tuple(
                Launch(
                    function, tuple(args), tuple(writes), tuple(grid), tuple(local) if local else None, tuple(offsets)
                )
                for function, args, writes, grid, local, offsets in rows
            )

        typed = {
            "variant": Variant(**data["variant"]),
            "flags": tuple(data["flags"]),
            "buffers": tuple(Buffer(*row) for row in data["buffers"]),
            "setup": launches(data["setup"]),
            "launches": launches(data["launches"]),
        }
        return cls(**{**data, **typed})
