"""What a board's CPU and its OpenCL devices share: their arrays and their sequences, which live in the runner."""

import math
import struct
import threading
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernelwright.backends.cpu import read_lines
from kernelwright.backends.device import Deviation, Device, Geometry, LaunchSequence, Program, Step
from kernelwright.backends.ports import Ports
from kernelwright.backends.processor import Processor, cache_sizes
from kernelwright.backends.remote.board import Board
from kernelwright.backends.remote.connection import Argument, Connection, Handle, Request, Runner
from kernelwright.ops.dtypes import DTYPES, Array

# The same for all processes of one running Linux, in a container too.
_BOOT_ID = "/proc/sys/kernel/random/boot_id"
# The runner's `enum element`. Arrays of any other dtype are compared bit by bit.
_ELEMENTS = {"int8": 1, "uint8": 2, "float16": 3, "float32": 4, "float64": 5, "bfloat16": 6}
_connecting = threading.Lock()


@dataclass(frozen=True)
class RemoteArray:
    memory: Handle
    offset: int  # in bytes
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def place(self) -> tuple[Handle, int]:
        return self.memory, self.offset

    def __getitem__(self, part: slice) -> "RemoteArray":
        """A contiguous part of a flat array."""
        start, stop, _ = part.indices(*self.shape)
        return replace(self, offset=self.offset + start * self.dtype.itemsize, shape=(stop - start,))


class RemoteDevice(Device):
    """A copy that is pickled makes a connection of its own, when it first needs one."""

    def __init__(self, board: Board, selector: str, **options: Any) -> None:
        self.board, self._board, self._runner = board.address, board, Runner.build(board)
        self._connection: Connection | None = None
        connection = Connection(board, self._runner)

        def lines(path: str) -> Iterator[str]:
            return iter(connection.ask(Request.READ_FILE, path).decode(errors="replace").splitlines(keepends=True))

        try:
            architecture, *numbers = connection.description.decode().split()
            low, high, amx, self.memory, *cores = map(int, numbers)
            hwcap = low | high << 64
            processor = Processor(architecture, connection.machine, frozenset(cores), hwcap, lines, bool(amx))
            # If the board is this very machine, the compilers compete with its kernels.
            self.on_host = "".join(lines(_BOOT_ID)) == "".join(read_lines(_BOOT_ID)) != ""
            self.details = ", ".join([self._runner.machine, *cache_sizes(processor)])
            self._describe(connection, processor, selector, **options)
        finally:
            connection.close()

    @abstractmethod
    def _describe(self, connection: Connection, processor: Processor, selector: str) -> None:
        """Selects the device, and sets the attributes that describe it."""

    @abstractmethod
    def _open(self, connection: Connection) -> None:
        """Opens the device in a new runner."""

    @property
    def connection(self) -> Connection:
        with _connecting:
            if self._connection is None:
                self._open(connection := Connection(self._board, self._runner))
                self._connection = connection
            return self._connection

    def disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_connection": None}

    @classmethod
    def specs(cls) -> list[str]:
        return []

    @classmethod
    def open(cls, selector: str, **options: Any) -> Self:
        return cls(selector=selector, **options)

    def require_compiler(self) -> None:
        """A device without one does not open."""

    def record(self, steps: Sequence[Step], ports: Ports) -> LaunchSequence:
        return RemoteSequence(self, steps)

    def empty(self, shape: tuple[int, ...], dtype: str) -> RemoteArray:
        return self._empty(shape, DTYPES[dtype].numpy)

    def _empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> RemoteArray:
        array = RemoteArray(self.connection.new_handle(), 0, shape, dtype)
        self.connection.tell(Request.ALLOCATE, array.memory, array.nbytes)
        return array

    def view(self, memory: RemoteArray, offset: int, shape: tuple[int, ...], dtype: str) -> RemoteArray:
        return RemoteArray(memory.memory, offset, shape, DTYPES[dtype].numpy)

    def to_device(self, array: Array | RemoteArray, out: RemoteArray | None = None) -> RemoteArray:
        out = out or self._empty(array.shape, array.dtype)
        if isinstance(array, RemoteArray):
            self.connection.tell(Request.COPY, *out.place, *array.place, array.nbytes)
            return out
        bits = np.ascontiguousarray(array).reshape(-1).view(f"u{array.itemsize}")
        if bits.size and bits.min() == bits.max():  # as guards and poison are, which need not cross the network
            pattern = int.from_bytes(bits[:1].tobytes() * (8 // array.itemsize), "little")
            self.connection.tell(Request.FILL, *out.place, pattern, array.nbytes)
        else:
            self.connection.tell(Request.WRITE, *out.place, bits.view(np.uint8).data)
        return out

    def to_host(self, array: RemoteArray, out: Array | None = None) -> Array:
        out = np.empty(array.shape, array.dtype) if out is None else out
        content = self.connection.ask(Request.READ, *array.place, array.nbytes)
        out[...] = np.frombuffer(content, array.dtype).reshape(array.shape)
        return out

    def keep(self, array: Array) -> RemoteArray:
        return self.to_device(array)

    def deviation(self, array: RemoteArray, kept: RemoteArray, exact: bool) -> Deviation:
        element = 0 if exact else _ELEMENTS.get(array.dtype.name, 0)
        answer = self.connection.ask(Request.COMPARE, *array.place, *kept.place, element, array.nbytes)
        return Deviation(*struct.unpack("<3d", answer))

    def finish(self) -> None:
        self.connection.ask(Request.FINISH)


class RemoteProgram(Program):
    device: RemoteDevice

    @abstractmethod
    def step(
        self, arrays: Mapping[str, RemoteArray], extents: bytes, grids: Sequence[int], setup: bool = False
    ) -> list[Argument]:
        """The launches, or those of the setup, as the runner records a step."""

    def _set_up(self, arrays: Mapping[str, RemoteArray]) -> None:
        connection, grids = self.device.connection, [length for launch in self.kernel.setup for length in launch.grid]
        recorded = connection.new_handle()
        connection.tell(Request.RECORD, recorded, 1, *self.step(arrays, b"", grids, setup=True))
        connection.tell(Request.LAUNCH, recorded, 0, 1)
        self.device.finish()


class RemoteSequence(LaunchSequence):
    """The runner records it anew when its size or its arrays have changed, and times it on the board's own clock."""

    stages_ports = True

    def __init__(self, device: RemoteDevice, steps: Sequence[Step]) -> None:
        super().__init__(device, steps)
        self._connection = device.connection
        self._ports: list[RemoteArray] = []
        self._recorded: Handle | None = None

    def _resize(self, geometry: Geometry) -> None:
        self._recorded = None

    def bind(self, arrays: Sequence[RemoteArray]) -> None:
        if list(arrays) != self._ports:
            self._ports, self._recorded = list(arrays), None

    def run(self, geometry: Geometry, inputs: Sequence[Any], outputs: Sequence[Any] | None) -> Sequence[Any]:
        """It takes and gives NumPy arrays."""
        device, ports = self.device, geometry.ports
        given = [device.to_device(ports.host_input(*pair)) for pair in zip(ports.inputs, inputs, strict=True)]
        results = self.new_outputs(ports)
        with self.lock:
            self.resize(geometry)
            self.bind([*given, *results])
            self.launch()
            return list(map(device.to_host, results, outputs or [None] * len(results)))

    def _steps(self, geometry: Geometry) -> Iterator[list[Argument]]:
        extents, grids, offsets = geometry.extents.astype("<i4"), geometry.grids.tolist(), geometry.offsets.tolist()
        for step in self.steps:
            assert isinstance(step.program, RemoteProgram)
            kernel = step.program.kernel
            arrays = {**step.arrays, **{name: self._ports[port] for name, port in step.ports.items()}}
            if self.arena_bytes:
                arrays |= {name: self.arena[offset:] for name, offset in zip(step.placed, offsets, strict=False)}
            yield step.program.step(arrays, extents[: len(kernel.extents)].tobytes(), grids[: len(kernel.grids)])
            extents, grids = extents[len(kernel.extents) :], grids[len(kernel.grids) :]
            offsets = offsets[len(step.placed) :]

    def _span(self, step: int | None) -> tuple[Handle, int, int]:
        """The recorded steps, with the first and the count of those that are meant."""
        assert self.geometry
        running = self.geometry.running.tolist()
        if self._recorded is None:
            steps, self._recorded = list(self._steps(self.geometry)), self._connection.new_handle()
            arguments = (argument for number in running for argument in steps[number])
            self._connection.tell(Request.RECORD, self._recorded, len(running), *arguments)
        return (self._recorded, 0, len(running)) if step is None else (self._recorded, step, 1)

    def launch(self) -> None:
        self._connection.tell(Request.LAUNCH, *self._span(None))

    def launch_step(self, index: int) -> None:
        self._connection.tell(Request.LAUNCH, *self._span(index))

    def time(self, repeats: int = 1, step: int | None = None) -> float:
        nanoseconds = int.from_bytes(self._connection.ask(Request.TIME, *self._span(step), repeats), "little")
        return max(nanoseconds, 1) / 1e9 / repeats  # a short kernel may fall between two ticks of a board's clock
