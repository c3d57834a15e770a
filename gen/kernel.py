"""Variants and kernels: plain data that passes between the generator, the tuner and the back ends."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias, overload

from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.requirements import Requirement, assume, gathering
from kernelwright.ops.sizes import Extent, parsed, substituted

Value: TypeAlias = int | str | bool
Params: TypeAlias = Mapping[str, Any]

# input, output and constant are the problem's tensors. packed is written by the setup launches and then
# only read. scratch lives for one call; thread_scratch too, but each C thread has a copy of its own. local is a
# work group's local memory: a launch passes only its size.
Role: TypeAlias = Literal["input", "output", "constant", "packed", "scratch", "thread_scratch", "local"]

# Packed and scratch buffers start on a cache line; the caller's arrays only on an element.
ALIGNMENT = 64
# An OpenCL kernel with this flag has a signature that a user wrote, which the back end checks.
ARGUMENT_INFO = "-cl-kernel-arg-info"


@overload
def round_up(value: int, multiple: int) -> int: ...
@overload
def round_up(value: Extent, multiple: Extent) -> Extent: ...
def round_up(value: Extent, multiple: Extent) -> Extent:
    return ceil_div(value, multiple) * multiple


@overload
def ceil_div(value: int, divisor: int) -> int: ...
@overload
def ceil_div(value: Extent, divisor: Extent) -> Extent: ...
def ceil_div(value: Extent, divisor: Extent) -> Extent:
    return (value + divisor - 1) // divisor


@overload
def even_share(total: int, most: int) -> int: ...
@overload
def even_share(total: Extent, most: int) -> Extent: ...
def even_share(total: Extent, most: int) -> Extent:
    """The size of a part when `total` is cut into the fewest equal parts of at most `most`."""
    return ceil_div(total, ceil_div(total, max(1, most)))


@dataclass(frozen=True)
class Variant:
    """An algorithm and the values of its named parameters.

    What is legal and how it is laid out may depend on the typical values of open sizes. A variant that was tuned at
    other values than its problem has carries those in `typical`, and is rendered for them.
    """

    algorithm: str
    params: Params
    typical: Mapping[str, int] = dataclasses.field(default_factory=dict, compare=False, repr=False)

    def __hash__(self) -> int:
        return hash((self.algorithm, frozenset(self.params.items())))

    def __str__(self) -> str:
        return " ".join([self.algorithm, *(f"{name}={value}" for name, value in self.params.items())])


class Buffer(NamedTuple):
    name: str
    dtype: str
    size: Any  # in elements: an Extent. Only the problem's inputs and outputs, and scratch, may have an open size
    role: Role

    @property
    def nbytes(self) -> Any:
        return self.size * DTYPES[self.dtype].itemsize

    @property
    def thread_stride(self) -> Any:
        """Bytes from one thread's copy to the next. Without a gap, a core's prefetcher would run on into
        the lines that its neighbour is writing."""
        return round_up(self.nbytes, ALIGNMENT) + 4096


class BufferImage(NamedTuple):
    """An OpenCL 2-D image over a packed buffer, with four elements of `dtype` in each texel and no gaps between rows.

    The setup launches write the buffer. The other launches get the image in its place.
    """

    buffer: str
    dtype: str
    width: int  # in texels, as is the height
    height: int

    @property
    def channel_type(self) -> int:
        """CL_FLOAT, CL_HALF_FLOAT, CL_SIGNED_INT16 or CL_UNSIGNED_INT32."""
        return {"f32": 0x10DE, "f16": 0x10DD, "i16": 0x10D8, "u32": 0x10DC}[self.dtype]

    @property
    def row_bytes(self) -> int:
        return self.width * 4 * DTYPES[self.dtype].itemsize


class Launch(NamedTuple):
    """One run of a function over a grid. `args` names its buffers, and `writes` those that it changes.

    In OpenCL `grid` is the global size, a multiple of `local` if that is given. In C it is (tasks,):
    the function gets the task's index after its buffers, on any thread and in any order.

    After its buffers, an OpenCL function gets a ulong for each of `offsets`: the byte at which that buffer's data
    starts. An arena then needs no sub-buffers, which cost NVIDIA's driver 40 µs a launch where they overlap.

    A launch is repeated if `grid` has one more axis than `local`. Its last length is then the number of runs. Each
    run ends before the next starts, and the function has the run's number as `repeat`.
    """

    function: str
    args: tuple[str, ...]
    writes: tuple[str, ...]
    grid: tuple[Any, ...]  # of Extents, each at least 1
    local: tuple[int, ...] | None = None
    offsets: tuple[str, ...] = ()
    takes_sizes: bool = False  # the kernel's `extents`, as one more argument

    @property
    def is_repeated(self) -> bool:
        return self.local is not None and len(self.grid) > len(self.local)

    @property
    def group_items(self) -> int:
        """The work items in a group."""
        return math.prod(self.local or ())

    def repeated(self, count: Extent) -> "Launch":
        """The launch, to be run `count` times in a row. With no `local`, its groups have one task or work item."""
        return self._replace(grid=(*self.grid, count), local=self.local or (1,) * len(self.grid))


class CompiledCode(NamedTuple):
    """A kernel as an export holds it, where no compiler can be expected at run time."""

    machine_code: bytes
    assembly: str  # for the driver to compile, on a device that the machine code is not for
    symbols: Mapping[str, str]  # each launched function's name in both


@dataclass(frozen=True)
class Kernel:
    """A variant rendered for a problem and a target. Its fixed sizes are literals, and its open ones arguments.

    `extents` are those arguments, as int32 in one struct. In C a pointer to it follows the buffers. In OpenCL it is a
    function's last argument, by value.
    """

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
    extents: tuple[Any, ...] = ()
    images: tuple[BufferImage, ...] = ()
    # Only a user's own kernel has these.
    scalars: tuple[str, ...] = ()  # inputs of one element, which its functions take by value
    updated: tuple[str, ...] = ()  # outputs that it reads first

    @property
    def source(self) -> str:
        return self.header + self.body

    @property
    def digest(self) -> str:
        """Equal for kernels that build and run alike, whatever variants they came from."""
        parts = [self.language, self.flags, self.body, self.buffers, self.setup, self.launches, self.extents]
        return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]

    def at(self, values: Mapping[str, Extent]) -> "Kernel":
        """The same source, with the buffers, grids and arguments for these values of its symbols."""
        return dataclasses.replace(
            self,
            buffers=tuple(buffer._replace(size=substituted(buffer.size, values)) for buffer in self.buffers),
            launches=tuple(launch._replace(grid=substituted(launch.grid, values)) for launch in self.launches),
            extents=substituted(self.extents, values),
        )

    @property
    def grids(self) -> list[Any]:
        """The lengths of each launch's grid in turn."""
        return [length for launch in self.launches for length in launch.grid]

    @property
    def requirements(self) -> list[Requirement]:
        """Its arguments, its grids and its indices into scratch have 32 bits."""
        with gathering() as requirements:
            for extent in (*self.extents, *self.grids, *(b.size for b in self.with_role("scratch", "thread_scratch"))):
                assume(extent, "<=", 2**31 - 1, "an index in its kernel")
        return requirements

    def with_role(self, *roles: Role) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.role in roles]

    def scratch_layout(self, threads: int, alignment: int = ALIGNMENT) -> tuple[dict[str, tuple[Any, Any]], Any]:
        """Each scratch buffer's start and size within one allocation, and that allocation's size: bytes, as Extents."""
        spans, end = {}, 0
        for buffer in self.with_role("scratch", "thread_scratch"):
            size = buffer.thread_stride * threads if buffer.role != "scratch" else buffer.nbytes
            start = round_up(end, alignment)
            end = start + size
            spans[buffer.name] = start, size
        return spans, end

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = json.loads(json.dumps(dataclasses.asdict(self), default=repr))
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Kernel":
        def launches(rows: list[list[Any]]) -> tuple[Launch, ...]:
            fields: list[Any] = [
                [tuple(part) if isinstance(part, list) else part for part in row] for row in parsed(rows)
            ]
            return tuple(Launch(*row) for row in fields)

        typed = {
            "variant": Variant(**data["variant"]),
            **{key: tuple(data.get(key, ())) for key in ("flags", "scalars", "updated")},
            "buffers": tuple(Buffer(*parsed(row)) for row in data["buffers"]),
            "extents": tuple(parsed(data.get("extents", []))),
            "images": tuple(BufferImage(*row) for row in data.get("images", [])),
            "setup": launches(data["setup"]),
            "launches": launches(data["launches"]),
        }
        return cls(**{**data, **typed})
