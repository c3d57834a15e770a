"""What the back ends have in common."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from kernelwright.backends.cache import Cache
from kernelwright.errors import BuildError
from kernelwright.gen.kernel import Buffer, Kernel
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import Array
from kernelwright.tuned.table import Hardware

# A NumPy array on the CPU, a pyopencl.array.Array on OpenCL.
DeviceArray: TypeAlias = Any


class WorkGroupError(BuildError):
    """A kernel that may be sound, but whose work groups have more than `limit` work items."""

    def __init__(self, message: str, limit: int = 1) -> None:
        super().__init__(message)
        self.limit = limit


class Device(ABC):
    spec: str  # opens the same device in another process
    hardware: Hardware
    memory: int  # bytes in all
    max_allocation: int
    alignment: int  # of the offsets that `view` takes

    @property
    def target(self) -> Target:
        return self.hardware.target

    @property
    @abstractmethod
    def toolchain(self) -> str:
        """The compiler's or the driver's version, for people to read."""

    @abstractmethod
    def build(self, kernel: Kernel, cache: Cache) -> "Program":
        """The kernel's binary from the cache, or compiled and put there."""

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

    @abstractmethod
    def finish(self) -> None:
        """Waits for all launches."""


class Program(ABC):
    """A kernel built on a device."""

    def __init__(self, device: Device, kernel: Kernel) -> None:
        self.device, self.kernel = device, kernel
        self._scratch_spans, self.scratch_bytes = kernel.scratch_layout(device.target.cores, device.alignment)

    def instance(self, constants: Mapping[str, Array], scratch: tuple[DeviceArray, int] | None = None) -> "Instance":
        """Packs the constants. `scratch` lends an allocation from a byte offset on, in place of a new one."""
        device, kernel = self.device, self.kernel
        held = {b.name: device.to_device(constants[b.name]) for b in kernel.with_role("constant")}
        held |= {b.name: device.empty((b.size,), b.dtype) for b in kernel.with_role("packed")}
        if self.scratch_bytes:
            memory, start = scratch or (device.empty((self.scratch_bytes,), "u8"), 0)
            for name, span in self._scratch_spans.items():
                held[name] = device.view(memory, start + span.start, (len(span),), "u8")
        self._set_up(held)
        needed = {name for launch in kernel.launches for name in launch.args}
        return self._instance({name: array for name, array in held.items() if name in needed})

    @abstractmethod
    def _set_up(self, held: Mapping[str, DeviceArray]) -> None:
        """Runs the setup launches to their end."""

    @abstractmethod
    def _instance(self, held: Mapping[str, DeviceArray]) -> "Instance": ...


class Instance(ABC):
    """A program with its packed constants and its scratch. For one thread at a time."""

    reads_outputs = False

    def __init__(self, program: Program, held: Mapping[str, DeviceArray]) -> None:
        self.program, self._held = program, held
        self.arguments: list[Buffer] = program.kernel.with_role("input", "output")

    @abstractmethod
    def bind(self, arrays: Sequence[DeviceArray]) -> None:
        """Sets the inputs and then the outputs, unchecked. The caller keeps them alive while they are in use."""

    @abstractmethod
    def launch(self) -> None:
        """Runs on the bound arrays. On OpenCL it only enqueues."""

    def time(self, repeats: int = 1) -> float:
        """Seconds for one launch, as the mean of `repeats` back to back."""
        self.program.device.finish()
        start = time.perf_counter()
        for _ in range(repeats):
            self.launch()
        self.program.device.finish()
        return (time.perf_counter() - start) / repeats
