"""The C back end: kernels are shared libraries, and arrays are NumPy's."""

import ctypes
import dataclasses
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from kernelwright.backends import compiler
from kernelwright.backends.cache import Cache
from kernelwright.backends.cores import available_cores, usable_cores
from kernelwright.backends.cpu_sequence import CpuProgram, CpuSequence, address, request_amx
from kernelwright.backends.device import Device, LaunchSequence, Program, Step
from kernelwright.backends.ports import Ports
from kernelwright.backends.processor import (
    APPLE_HWCAP,
    HWCAP_BITS,
    Processor,
    extension_probe,
    identify,
    within_compiler,
)
from kernelwright.backends.threads import Threads, precompile_runtime
from kernelwright.errors import DeviceError, InputError
from kernelwright.gen.kernel import ALIGNMENT, Kernel
from kernelwright.gen.target import Target
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.tuned.table import Hardware

MAX_THREADS = 1024

_AT_HWCAP, _AT_HWCAP2 = 16, 26
# Where a container sees its own control group, in versions 2 and 1.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def host() -> Hardware:
    """The cores that this process may use, with the best profile that they run."""
    return _host(usable_cores())


@cache
def _host(cores: frozenset[int]) -> Hardware:
    architecture, hwcap = compiler.process_machine(), 0
    if architecture in HWCAP_BITS:
        if os.uname().sysname == "Darwin":
            hwcap = APPLE_HWCAP
        elif getauxval := getattr(ctypes.CDLL(None), "getauxval", None):
            getauxval.restype = ctypes.c_ulong
            hwcap = getauxval(_AT_HWCAP) | getauxval(_AT_HWCAP2) << 64
    return identify(Processor(architecture, os.uname().machine, cores, hwcap, read_lines, request_amx()))


def read_lines(path: str) -> Iterator[str]:
    """Of one of the system's files, which may be missing."""
    with suppress(OSError), open(path, encoding="utf-8") as file:
        yield from file


def available_memory() -> int:
    """In bytes: the machine's, or the container's limit if that is lower."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError), open(path, "rb") as file:  # "max" is no limit
            sizes.append(int(file.read()))
    return min(sizes)


class CpuDevice(Device):
    driver_builds = False
    build_seconds = 0.2
    spec = "cpu"
    on_host = True
    alignment = ALIGNMENT

    def __init__(self, threads: int | None = None, profile: Target | None = None) -> None:
        self.threads = available_cores() if threads is None else fields.integer("threads", threads, 1, MAX_THREADS)
        hardware = host() if profile else within_compiler(host())
        self.hardware = hardware.with_target(dataclasses.replace(profile or hardware.target, cores=self.threads))
        self.memory = self.max_allocation = available_memory()
        self.float_lanes = self.target.vector_bytes // 4

    @classmethod
    def specs(cls) -> list[str]:
        return [cls.spec]

    @classmethod
    def open(cls, selector: str, **options: Any) -> Self:
        return cls(**options)

    @classmethod
    def precompile(cls, target: Target, kernels: Iterable[Kernel], cache: Cache) -> None:
        from kernelwright.gen.export.library import architecture_of

        needed, machine = architecture_of(target), compiler.compiler_machine()
        if needed not in ("", machine):
            example = "arm-linux-gnueabihf-gcc" if needed == "arm" else f"{needed}-linux-gnu-gcc"
            raise InputError(
                f"{target.profile} code needs a compiler for {needed}, but this one builds for {machine}; "
                f"name one in CC, such as {example}"
            )
        for kernel in kernels:
            compiler.precompile(kernel.body, kernel.flags, cache, machine)
        precompile_runtime(cache, machine)
        if probe := extension_probe(target):
            compiler.precompile(*probe, cache, machine)

    @cached_property
    def toolchain(self) -> str:
        return compiler.compiler_version() if compiler.find_compiler() else "no C compiler"

    def require_compiler(self) -> None:
        compiler.require_compiler()

    def build(self, kernel: Kernel, cache: Cache) -> Program:
        return CpuProgram(self, kernel, cache)

    def record(self, steps: Sequence[Step], ports: Ports) -> LaunchSequence:
        return CpuSequence(self, steps, ports)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Array:
        try:
            memory = np.empty(math.prod(shape) * DTYPES[dtype].itemsize + ALIGNMENT, np.uint8)
        except MemoryError as error:
            raise DeviceError(f"out of memory for an array of shape {shape} and dtype {dtype}") from error
        return self.view(memory, -address(memory) % ALIGNMENT, shape, dtype)

    def view(self, memory: Array, offset: int, shape: tuple[int, ...], dtype: str) -> Array:
        return np.ndarray(shape, DTYPES[dtype].numpy, memory, offset)

    def to_device(self, array: Array, out: Array | None = None) -> Array:
        if out is None:
            out = self.empty((array.nbytes,), "u8").view(array.dtype).reshape(array.shape)
        np.copyto(out, array)
        return out

    def to_host(self, array: Array, out: Array | None = None) -> Array:
        return self.to_device(array, out)

    def finish(self) -> None:
        pass

    def release_cores(self) -> None:
        Threads.pause()
