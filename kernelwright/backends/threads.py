"""The C runtime, which runs kernels' tasks on OpenMP's threads, and what happens to those threads at a fork."""

import ctypes
import os
import warnings
from contextlib import suppress
from pathlib import Path

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import cached_library, load_library, precompile
from kernelwright.errors import BuildError, DeviceError

OPENMP = ("-fopenmp",)
_OMP_PAUSE_SOFT = 1


def runtime_source() -> str:
    """sequence.h, threads.c and sequence.c as one source. An exported library has the same three files."""
    files = (Path(__file__).with_name(name) for name in ("sequence.h", "threads.c", "sequence.c"))
    return "".join(file.read_text(encoding="utf-8") for file in files).replace('#include "sequence.h"', "")


def precompile_runtime(cache: Cache, machine: str) -> None:
    """Caches it with and without OpenMP, because the other machine may have no OpenMP library."""
    precompile(runtime_source(), (), cache, machine)
    with suppress(BuildError):
        precompile(runtime_source(), OPENMP, cache, machine)


class Threads:
    """The library stays loaded: OpenMP's threads outlive any kernel."""

    _library: ctypes.CDLL | None = None
    _pool_released = True
    # False in a forked child whose OpenMP would wait for ever for its parent's threads.
    usable = True

    @classmethod
    def library(cls, cache: Cache) -> ctypes.CDLL:
        cls._library = cls._library or _load(cache)
        return cls._library

    @classmethod
    def before_fork(cls) -> None:
        """Ends GNU OpenMP's threads, whoever started them; each process then starts its own. LLVM's does so itself."""
        try:
            openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
        except OSError:
            return
        pause = getattr(openmp, "omp_pause_resource_all", None)
        cls._pool_released = cls.usable and pause is not None and pause(_OMP_PAUSE_SOFT) == 0

    @classmethod
    def after_fork(cls) -> None:
        cls.usable = cls._pool_released


os.register_at_fork(before=Threads.before_fork, after_in_child=Threads.after_fork)


def _load(cache: Cache) -> ctypes.CDLL:
    source = runtime_source()
    # A serial library alone in the cache says that this compiler has been tried: it is not called again.
    if cached_library(source, OPENMP, cache) or not cached_library(source, (), cache):
        try:
            return load_library(source, OPENMP, cache, unload=False)
        except (BuildError, DeviceError):
            pass
    library = load_library(source, (), cache, unload=False)
    warnings.warn(
        f"OpenMP is missing, so kernels run on one thread; after installing it, delete {cache.folder}", stacklevel=1
    )
    return library
