"""What a back end implements: a Device, the Program that it builds of a kernel, and a LaunchSequence."""

import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from kernelwright.backends.cache import Cache
from kernelwright.backends.ports import Ports
from kernelwright.errors import BuildError, InputError
from kernelwright.gen.kernel import CompiledCode, Kernel
from kernelwright.gen.target import Target
from kernelwright.ops import Tensor
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.tuned.table import Hardware

# A NumPy array on the CPU, a pyopencl.array.Array on OpenCL, a CudaArray on CUDA.
DeviceArray: TypeAlias = Any


class WorkGroupError(BuildError):
    """A kernel that may be sound, but whose work groups have more than `limit` work items."""

    def __init__(self, message: str, limit: int = 1) -> None:
        super().__init__(message)
        self.limit = limit


class Deviation(NamedTuple):
    """How an array differs from an expected one. The infinities and NaNs that both have are left out."""

    largest_error: float
    error_norm: float
    expected_norm: float


class Device(ABC):
    # Whether a driver builds the kernels. If so the device must be present, and the driver may refuse a legal variant,
    # so that another is worth trying. If not, the back end runs a compiler and implements `precompile`.
    driver_builds: ClassVar[bool]
    build_seconds: ClassVar[float]  # a rough time for one kernel's build
    kept_programs: ClassVar[int] = 0  # how many a runtime keeps loaded for reuse

    spec: str  # with `threads`, it opens the same device in another process
    threads: int | None = None
    hardware: Hardware
    on_host: bool  # whether kernels run on the host's cores, which compilers use too
    emulated = False
    memory: int  # bytes in all
    max_allocation: int
    alignment: int  # of the offsets that `view` takes
    float_lanes: int  # in one of its SIMD registers
    # For a device of another machine:
    board: str | None = None  # that machine's address
    details = ""  # what else it has reported, for people to read
    builders = 0  # how many processes may `compile` its kernels at once

    @classmethod
    @abstractmethod
    def specs(cls) -> list[str]:
        """One for each of this machine's devices."""

    @classmethod
    @abstractmethod
    def open(cls, selector: str, **options: Any) -> Self:
        """Opens the device that the text after a spec's colon selects. Without text, it opens the best one."""

    @classmethod
    def precompile(cls, target: Target, kernels: Iterable[Kernel], cache: Cache) -> None:
        """Caches all the binaries that a device of this target, which may be absent, needs to run the kernels."""
        raise NotImplementedError

    @classmethod
    def exported_code(cls, target: Target, kernel: Kernel, cache: Cache) -> CompiledCode:
        """The kernel compiled for a device of this target, which may be absent."""
        raise NotImplementedError

    @property
    def target(self) -> Target:
        return self.hardware.target

    @property
    @abstractmethod
    def toolchain(self) -> str:
        """The compiler's or the driver's version, for people to read."""

    @abstractmethod
    def require_compiler(self) -> None:
        """Raises DeviceError if the device can only load kernels from the cache."""

    @abstractmethod
    def build(self, kernel: Kernel, cache: Cache) -> "Program":
        """Loads the kernel's binary from the cache, or compiles it and puts it there."""

    def compile(self, kernel: Kernel, cache: Cache) -> None:
        """Only puts the kernel's binary in the cache."""
        self.build(kernel, cache)

    @abstractmethod
    def record(self, steps: Sequence["Step"], ports: Ports) -> "LaunchSequence":
        """Prepares the steps' launches to run in order, as one. The ports may have open sizes."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: str) -> DeviceArray: ...

    @abstractmethod
    def view(self, memory: DeviceArray, offset: int, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        """An array within the bytes of a whole allocation, for an arena."""

    @abstractmethod
    def to_device(self, array: Array, out: DeviceArray | None = None) -> DeviceArray:
        """A copy of the array on the device."""

    @abstractmethod
    def to_host(self, array: DeviceArray, out: Array | None = None) -> Array:
        """A copy of the array in NumPy, once the work that writes it is done."""

    def copy(self, array: DeviceArray, out: DeviceArray) -> None:
        """Copies one of its arrays to one that a sequence's `check_device_array` has passed."""
        out[...] = array

    def keep(self, array: Array) -> Any:
        """What to give `to_device` in place of an array that it will copy many times. A board is sent it once."""
        return array

    def deviation(self, array: DeviceArray, kept: Any, exact: bool) -> Deviation:
        """For a board: compares its array with one that it keeps. If `exact`, any other bit is an infinite error."""
        raise NotImplementedError

    def checksum(self, lengths: Sequence[int]) -> Callable[[Sequence[int], Any], bytes]:
        """For a GPU that shares memory with other libraries: hashes blocks of these lengths, given their addresses."""
        raise NotImplementedError

    def disconnect(self) -> None:  # noqa: B027
        """Ends the connection to a board, which frees all that the device has there. Its next use connects again."""

    @abstractmethod
    def finish(self) -> None:
        """Waits for all launches."""

    def release_cores(self) -> None:  # noqa: B027
        """Stops the host's threads from spinning for the next launch, because another library needs the cores."""


class Step(NamedTuple):
    """One kernel of a sequence, with its buffers by name."""

    program: "Program"
    arrays: Mapping[str, DeviceArray]  # the same in every run, such as packed constants
    ports: Mapping[str, int]  # the caller's, by their numbers among the sequence's ports
    placed: Sequence[str] = ()  # those in the sequence's arena, at offsets that a Geometry gives


@dataclass(frozen=True, eq=False)
class Geometry:
    """All that a sequence needs to run at one size. `extents`, `grids` and `offsets` go step by step."""

    ports: Ports
    running: Array  # the numbers of the steps that run. The others are for other sizes, or have nothing to write
    extents: Array
    grids: Array  # of each launch
    offsets: Array  # of each placed buffer
    arena_bytes: int = 0
    symbols: Mapping[str, int] = field(default_factory=dict)  # their values


class Program(ABC):
    """A kernel built on a device. If the kernel has open sizes, so may its scratch."""

    def __init__(self, device: Device, kernel: Kernel) -> None:
        self.device, self.kernel = device, kernel
        self.scratch_spans, self.scratch_bytes = kernel.scratch_layout(device.target.cores, device.alignment)

    def pack(self, constants: Mapping[str, Array], zeroed: bool = False) -> dict[str, DeviceArray]:
        """The constants and packed buffers that the launches read. If `zeroed`, any bytes left unwritten are 0."""
        device, kernel = self.device, self.kernel
        arrays = {b.name: device.to_device(constants[b.name]) for b in kernel.with_role("constant")}
        for name, dtype, size, _ in kernel.with_role("packed"):
            arrays[name] = device.empty((size,), dtype)
            if zeroed:
                device.to_device(np.zeros(size, DTYPES[dtype].numpy), arrays[name])
        self._set_up(arrays)
        needed = {name for launch in kernel.launches for name in launch.args}
        return {name: array for name, array in arrays.items() if name in needed}

    def instance(
        self, constants: Mapping[str, Array], scratch: tuple[DeviceArray, int] | None = None
    ) -> "LaunchSequence":
        """A sequence of this kernel alone, which must have fixed sizes. Its inputs and outputs count as flat arrays.

        `scratch` is an allocation and a byte offset in it, to use in place of a new allocation.
        """
        device, kernel, arrays = self.device, self.kernel, self.pack(constants)
        if self.scratch_bytes:
            memory, start = scratch or (device.empty((self.scratch_bytes,), "u8"), 0)
            for name, (offset, size) in self.scratch_spans.items():
                arrays[name] = device.view(memory, start + offset, (size,), "u8")
        ports = Ports(
            [Tensor(b.name, (b.size,), b.dtype) for b in kernel.with_role("input")],
            [Tensor(b.name, (b.size,), b.dtype) for b in kernel.with_role("output")],
        )
        step = Step(self, arrays, {tensor.name: number for number, tensor in enumerate(ports.tensors)})
        sequence = device.record([step], ports)
        running, extents, grids, offsets = (np.array(row, np.int64) for row in ([0], kernel.extents, kernel.grids, []))
        sequence.resize(Geometry(ports, running, extents, grids, offsets))
        return sequence

    @abstractmethod
    def _set_up(self, arrays: Mapping[str, DeviceArray]) -> None:
        """Runs the setup launches and waits for them."""


_sequences: "weakref.WeakSet[LaunchSequence]" = weakref.WeakSet()


def _renew_locks() -> None:
    """The thread that held a lock at a fork does not exist in the child."""
    for sequence in _sequences:
        sequence.lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


class LaunchSequence(ABC):
    """Kernels that a device has recorded, to run as one at any size. A plan has one kernel, and a model many.

    `run` and `run_simple` check the caller's arrays, acquire `lock` and resize, because all runs share the arena.
    The other methods do none of that.
    """

    stages_ports: ClassVar[bool] = False  # whether it copies NumPy arrays to and from buffers, which it keeps

    def __init__(self, device: Device, steps: Sequence[Step]) -> None:
        self.device, self.steps = device, steps
        self.geometry: Geometry | None = None  # the size that it is set to
        self.arena: DeviceArray = None
        self.arena_bytes = 0
        self.lock = threading.Lock()
        _sequences.add(self)

    def resize(self, geometry: Geometry) -> None:
        """Sets the size of later launches, and grows the arena if need be. The ports must then be bound again."""
        self.geometry = None  # in case this fails
        if geometry.arena_bytes > self.arena_bytes:
            size = grown_size(self.device, self.arena_bytes, geometry.arena_bytes)
            # The old arena goes first. A driver keeps it until the launches that use it have ended.
            self.arena, self.arena_bytes = None, 0
            self._forget_arena()
            self.arena, self.arena_bytes = self.device.empty((size,), "u8"), size
        self._resize(geometry)
        self.geometry = geometry

    def release(self) -> None:
        """Frees the memory that grows with the size. The next run allocates just what it needs."""
        self.geometry, self.arena, self.arena_bytes = None, None, 0
        self._forget_arena()

    def _forget_arena(self) -> None:  # noqa: B027
        """Drops whatever the back end has prepared for the arena that was just released."""

    @abstractmethod
    def _resize(self, geometry: Geometry) -> None:
        """Gives the launches their numbers, and their places in `arena`."""

    @abstractmethod
    def run(self, geometry: Geometry, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        """Runs on the caller's arrays and returns the outputs, which it allocates if none are given."""

    def run_simple(self, geometry: Geometry, x: Any, y: Any) -> Any:
        """A shortcut for `run` with one input and one output, which it returns. In any doubt it only returns None."""
        return None

    def check_device_array(self, ports: Ports, port: int, array: Any) -> None:
        """Checks an array of the caller's that is not NumPy's."""
        raise InputError(f"{ports.tensors[port].name} must be a NumPy array, not {type(array).__name__}")

    @abstractmethod
    def bind(self, arrays: Sequence[DeviceArray]) -> None:
        """Sets the ports. The caller keeps the arrays alive while they are in use."""

    @abstractmethod
    def launch(self) -> None:
        """Runs the geometry's steps on the bound arrays. It may return before they have ended."""

    @abstractmethod
    def launch_step(self, index: int) -> None:
        """As `launch`, for one of those steps."""

    def time(self, repeats: int = 1, step: int | None = None) -> float:
        """Seconds for the whole sequence or for one step, as the mean of `repeats` back to back."""
        launch: Callable[[], None] = self.launch if step is None else partial(self.launch_step, step)
        self.device.finish()
        start = time.perf_counter()
        for _ in range(repeats):
            launch()
        self.device.finish()
        return (time.perf_counter() - start) / repeats

    def time_steps(self, steps: Iterable[int]) -> list[float]:
        """The seconds of each of these steps, run in turn."""
        # On a GPU, one launch and wait take longer than many a kernel, so each is timed over several launches.
        repeats = 10 if self.device.target.has("gpu") else 1
        return [self.time(repeats, step) for step in steps]

    def new_outputs(self, ports: Ports) -> list[DeviceArray]:
        return [self.device.empty(tensor.shape, tensor.dtype) for tensor in ports.outputs]


def grown_size(device: Device, held: int, needed: int) -> int:
    """The bytes to allocate in place of `held`. Growing by at least an eighth keeps a rising stream of sizes cheap."""
    return max(needed, min(held + held // 8, device.max_allocation))
