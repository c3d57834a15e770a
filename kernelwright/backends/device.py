"""What a back end implements: a Device, the Program that it builds of a kernel, and a LaunchSequence."""

import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from kernelwright.backends.cache import Cache
from kernelwright.backends.ports import Ports
from kernelwright.errors import BuildError
from kernelwright.gen.kernel import Kernel
from kernelwright.gen.target import Target
from kernelwright.ops import Tensor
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

    @abstractmethod
    def record(self, steps: Sequence["Step"], ports: Ports) -> "LaunchSequence":
        """Prepares the steps' launches to run in order, as one."""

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


class Step(NamedTuple):
    """One kernel of a sequence, with its buffers by name."""

    program: "Program"
    arrays: Mapping[str, DeviceArray]  # the same in every run: packed constants, scratch, parts of an arena
    ports: Mapping[str, int]  # the caller's, by their numbers among the sequence's ports


class Program(ABC):
    """A kernel built on a device."""

    def __init__(self, device: Device, kernel: Kernel) -> None:
        self.device, self.kernel = device, kernel
        self._scratch_spans, self.scratch_bytes = kernel.scratch_layout(device.target.cores, device.alignment)

    def step(
        self,
        constants: Mapping[str, Array],
        arguments: Iterable[DeviceArray | int],
        scratch: tuple[DeviceArray, int] | None = None,
    ) -> Step:
        """Packs the constants. `arguments` has an array or a port's number for each input, and then each output.

        `scratch` is an allocation and a byte offset in it, to use in place of a new allocation.
        """
        device, kernel = self.device, self.kernel
        arrays = {b.name: device.to_device(constants[b.name]) for b in kernel.with_role("constant")}
        arrays |= {b.name: device.empty((b.size,), b.dtype) for b in kernel.with_role("packed")}
        if self.scratch_bytes:
            memory, start = scratch or (device.empty((self.scratch_bytes,), "u8"), 0)
            for name, (offset, size) in self._scratch_spans.items():
                arrays[name] = device.view(memory, start + offset, (size,), "u8")
        self._set_up(arrays)
        needed = {name for launch in kernel.launches for name in launch.args}
        arrays = {name: array for name, array in arrays.items() if name in needed}
        given = dict(zip((b.name for b in kernel.with_role("input", "output")), arguments, strict=True))
        ports = {name: number for name, number in given.items() if isinstance(number, int)}
        return Step(self, arrays | {name: array for name, array in given.items() if name not in ports}, ports)

    def instance(
        self, constants: Mapping[str, Array], scratch: tuple[DeviceArray, int] | None = None, ports: Ports | None = None
    ) -> "LaunchSequence":
        """A sequence of this kernel alone. Without `ports`, its inputs and outputs count as flat arrays."""
        ports = ports or Ports(
            [Tensor(b.name, (b.size,), b.dtype) for b in self.kernel.with_role("input")],
            [Tensor(b.name, (b.size,), b.dtype) for b in self.kernel.with_role("output")],
        )
        return self.device.record([self.step(constants, range(len(ports.tensors)), scratch)], ports)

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
    """Kernels that a device has recorded, to run as one. A plan is a sequence of one kernel, and a model of many.

    `run` and `run_simple` check the caller's arrays and acquire `lock`, because all runs share the scratch.
    The other methods do neither.
    """

    def __init__(self, device: Device, steps: Sequence[Step], ports: Ports) -> None:
        self.device, self.steps, self.ports = device, steps, ports
        self.lock = threading.Lock()
        _sequences.add(self)

    @abstractmethod
    def run(self, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        """Runs on the caller's arrays and returns the outputs, which it allocates if none are given."""

    def run_simple(self, x: Any, y: Any) -> Any:
        """A shortcut for `run([x], [y])` that returns the output. It returns None, without running, if in any doubt."""
        return None

    @abstractmethod
    def bind(self, arrays: Sequence[DeviceArray]) -> None:
        """Sets the ports. The caller keeps the arrays alive while they are in use."""

    @abstractmethod
    def launch(self) -> None:
        """Runs every step on the bound arrays. It may return before they have ended."""

    @abstractmethod
    def launch_step(self, index: int) -> None:
        """As `launch`, for one step."""

    def time(self, repeats: int = 1, step: int | None = None) -> float:
        """Seconds for the whole sequence or for one step, as the mean of `repeats` back to back."""
        launch: Callable[[], None] = self.launch if step is None else partial(self.launch_step, step)
        self.device.finish()
        start = time.perf_counter()
        for _ in range(repeats):
            launch()
        self.device.finish()
        return (time.perf_counter() - start) / repeats

    def _new_outputs(self) -> list[DeviceArray]:
        return [self.device.empty(tensor.shape, tensor.dtype) for tensor in self.ports.outputs]
