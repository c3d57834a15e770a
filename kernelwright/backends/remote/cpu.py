"""A board's CPU. Its kernels are cross-compiled here, and sent there as shared libraries."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress

from kernelwright.backends import compiler
from kernelwright.backends.cache import Cache
from kernelwright.backends.cores import available_cores
from kernelwright.backends.cpu import MAX_THREADS
from kernelwright.backends.device import Program
from kernelwright.backends.processor import Processor, identify, within_compiler
from kernelwright.backends.remote.connection import EXPORTED_SOURCES, Argument, Connection, Handle, Request
from kernelwright.backends.remote.device import RemoteArray, RemoteDevice, RemoteProgram
from kernelwright.backends.threads import OPENMP, runtime_source
from kernelwright.errors import BuildError, DeviceError
from kernelwright.gen.kernel import ALIGNMENT, Kernel
from kernelwright.ops import fields

_POOL = ("-D_GNU_SOURCE", "-DKW_THREAD_POOL", "-pthread")


def _load(connection: Connection, library: bytes) -> Handle:
    handle = connection.new_handle()
    try:
        connection.ask(Request.LOAD_LIBRARY, handle, library)
    except BuildError as error:
        raise BuildError(f"the board cannot load a compiled kernel: {error}") from None
    return handle


class RemoteCpuDevice(RemoteDevice):
    driver_builds = False
    build_seconds = 0.2
    spec = "cpu"
    alignment = ALIGNMENT

    def _describe(
        self, connection: Connection, processor: Processor, selector: str, threads: int | None = None
    ) -> None:
        self.threads = len(processor.cores) if threads is None else fields.integer("threads", threads, 1, MAX_THREADS)
        self._runtime = self._working_runtime(connection)
        hardware = within_compiler(identify(processor))
        self.hardware = hardware.with_target(dataclasses.replace(hardware.target, cores=self.threads))
        self.max_allocation, self.float_lanes = self.memory, self.target.vector_bytes // 4
        self.builders, self._compiler = available_cores(), compiler.compiler_version()

    def _working_runtime(self, connection: Connection) -> bytes:
        """The library of sequence.c and threads.c. As in an export, a pool's threads stand in for a missing OpenMP."""
        with suppress(BuildError):
            _load(connection, runtime := self._library(runtime_source(), OPENMP, Cache()))
            return runtime
        source = runtime_source(EXPORTED_SOURCES / "thread_pool.c")
        try:
            _load(connection, runtime := self._library(source, _POOL, Cache()))
        except BuildError as error:
            raise DeviceError(f"{self.board} cannot run what the compiler in CC builds: {error}") from None
        return runtime

    def _library(self, source: str, flags: Sequence[str], cache: Cache) -> bytes:
        return compiler.precompile(source, flags, cache, self._runner.machine)

    def _open(self, connection: Connection) -> None:
        self._loaded = _load(connection, self._runtime)
        connection.tell(Request.OPEN_CPU, self._loaded, self.threads)

    @property
    def toolchain(self) -> str:
        return self._compiler

    def compile(self, kernel: Kernel, cache: Cache) -> None:
        self._library(kernel.body, kernel.flags, cache)

    def build(self, kernel: Kernel, cache: Cache) -> Program:
        return RemoteCpuProgram(self, kernel, self._library(kernel.body, kernel.flags, cache))


class RemoteCpuProgram(RemoteProgram):
    def __init__(self, device: RemoteCpuDevice, kernel: Kernel, library: bytes) -> None:
        super().__init__(device, kernel)
        self._library = _load(device.connection, library)

    def step(
        self, arrays: Mapping[str, RemoteArray], extents: bytes, grids: Sequence[int], setup: bool = False
    ) -> list[Argument]:
        # A C kernel computes its grids from its extents.
        kernel, entry = self.kernel, "kw_setup" if setup else "kw_run"
        places = (arrays[buffer.name].place if buffer.name in arrays else (None, 0) for buffer in kernel.buffers)
        words = [word for place in places for word in place]
        return [self._library, entry, kernel.flushes_subnormals, len(kernel.buffers), *words, extents]
