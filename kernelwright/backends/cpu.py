"""The C back end: kernels are shared libraries, and arrays are NumPy's."""

import _ctypes
import ctypes
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import compiler_version, find_compiler, load_library
from kernelwright.backends.device import Device, Instance, Program
from kernelwright.backends.threads import Threads
from kernelwright.errors import DeviceError
from kernelwright.gen.kernel import ALIGNMENT, Kernel
from kernelwright.gen.target import PROFILES, Target
from kernelwright.ops import fields
from kernelwright.ops.dtypes import DTYPES, Array
from kernelwright.tuned.table import Hardware

MAX_THREADS = 1024

# Where Linux's name for a feature is not the compiler's.
_FEATURE_NAMES = {"sse4_1": "sse4.1", "avx512_vnni": "avx512vnni", "asimd": "neon", "asimddp": "dotprod"}
# Where a container sees its own control group, in versions 2 and 1.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def host() -> tuple[str, Target]:
    """This processor's name, and the best profile that it runs."""
    facts: dict[str, str] = {}
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo", encoding="utf-8") as file:
            while (line := file.readline()).strip():
                key, _, value = line.partition(":")
                facts[key.strip()] = value.strip()
    features = {_FEATURE_NAMES.get(f, f) for f in facts.get("flags", facts.get("Features", "")).split()}
    best = [t for t in PROFILES.values() if t.language == "c" and t.features <= features][-1]
    # Virtual machines give several generations one name, and Arm gives none: the numbers tell them apart.
    numbers = [facts[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in facts]
    name = " ".join(facts.get("model name", os.uname().machine).split())
    return f"{name} ({'/'.join(numbers)})" if numbers else name, best


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_memory() -> int:
    """In bytes: the machine's, or the container's limit if that is lower."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError), open(path, "rb") as file:  # "max" is no limit
            sizes.append(int(file.read()))
    return min(sizes)


def address(array: Array) -> int:
    return array.ctypes.data


class CpuDevice(Device):
    spec = "cpu"
    alignment = ALIGNMENT

    def __init__(self, threads: int | None = None, profile: Target | None = None) -> None:
        name, best = host()
        cores = available_cores() if threads is None else fields.integer("threads", threads, 1, MAX_THREADS)
        self.hardware = Hardware(name, dataclasses.replace(profile or best, cores=cores))
        self.memory = self.max_allocation = available_memory()

    @cached_property
    def toolchain(self) -> str:
        return compiler_version() if find_compiler() else "no C compiler"

    def build(self, kernel: Kernel, cache: Cache) -> Program:
        return CpuProgram(self, kernel, cache)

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


class CpuProgram(Program):
    def __init__(self, device: CpuDevice, kernel: Kernel, cache: Cache) -> None:
        super().__init__(device, kernel)
        self.library = load_library(kernel.body, kernel.flags, cache)
        self.parallel_for = Threads.parallel_for(cache)

    def pointers(self, held: Mapping[str, Array]) -> "ctypes.Array[ctypes.c_void_p]":
        addresses = [address(held[b.name]) if b.name in held else None for b in self.kernel.buffers]
        return (ctypes.c_void_p * len(addresses))(*addresses)

    def entry(self, name: str) -> Any:
        # ctypes releases the GIL for the call. A function that it looked up by name would be part of a
        # reference cycle, and keep the library loaded until the collector ran.
        return ctypes.CFUNCTYPE(None)(_ctypes.dlsym(self.library._handle, name))

    def _set_up(self, held: Mapping[str, Array]) -> None:
        threads = self.device.target.cores if Threads.usable else 1
        self.entry("kw_setup")(self.pointers(held), self.parallel_for, threads)

    def _instance(self, held: Mapping[str, Array]) -> Instance:
        return CpuInstance(self, held)


class CpuInstance(Instance):
    def __init__(self, program: CpuProgram, held: Mapping[str, Array]) -> None:
        super().__init__(program, held)
        self.pointers = program.pointers(held)
        self._run, self._parallel_for = program.entry("kw_run"), program.parallel_for
        self._threads = program.device.target.cores

    def bind(self, arrays: Sequence[Array]) -> None:
        for index, array in enumerate(arrays):
            self.pointers[index] = address(array)

    def launch(self) -> None:
        self._run(self.pointers, self._parallel_for, self._threads if Threads.usable else 1)
