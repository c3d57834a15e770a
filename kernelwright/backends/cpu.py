"""The C back end: kernels are shared libraries, and arrays are NumPy's."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Self

import numpy as np

from kernelwright.backends import compiler
from kernelwright.backends.cache import Cache
from kernelwright.backends.cores import available_cores
from kernelwright.backends.cpu_sequence import CpuProgram, CpuSequence, address
from kernelwright.backends.device import Device, LaunchSequence, Program, Step
from kernelwright.backends.ports import Ports
from kernelwright.backends.threads import precompile_runtime
from kernelwright.errors import DeviceError, InputError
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
        name, best = host()
        self.threads = available_cores() if threads is None else fields.integer("threads", threads, 1, MAX_THREADS)
        self.hardware = Hardware(name, dataclasses.replace(profile or best, cores=self.threads))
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
            raise InputError(
                f"{target.profile} code needs a compiler for {needed}, but this one builds for {machine}; "
                f"name one in CC, such as {needed}-linux-gnu-gcc"
            )
        for kernel in kernels:
            compiler.precompile(kernel.body, kernel.flags, cache, machine)
        precompile_runtime(cache, machine)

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
