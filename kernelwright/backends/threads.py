"""The C runtime, which runs kernels' tasks on OpenMP's threads, and what happens to those threads at a fork."""

import ctypes
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import (
    build_library,
    open_library,
    optional_library,
    precompile,
)
from kernelwright.backends.cores import unbound
from kernelwright.errors import BuildError

OPENMP = ("-fopenmp",)
_OMP_PAUSE_SOFT = 1


def runtime_source(*more: Path) -> str:
    """sequence.h, threads.c, sequence.c and any more as one source. An exported library has the same files."""
    files = (Path(__file__).with_name(name) for name in ("sequence.h", "threads.c", "sequence.c"))
    return "".join(file.read_text(encoding="utf-8") for file in (*files, *more)).replace('#include "sequence.h"', "")


def precompile_runtime(cache: Cache, machine: str) -> None:
    """Caches it with and without OpenMP, because the other machine may have no OpenMP library."""
    precompile(runtime_source(), (), cache, machine)
    with suppress(BuildError):
        precompile(runtime_source(), OPENMP, cache, machine)


class Threads:
    """The process's one copy of the C runtime. It is never unloaded, because OpenMP's threads outlive any kernel."""

    _library: ctypes.CDLL | None = None
    _loading = threading.Lock()
    _pool_released = True
    # False in a forked child whose OpenMP would wait forever for its parent's threads. Kernels then use one thread.
    usable = True

    @classmethod
    def library(cls, cache: Cache) -> ctypes.CDLL:
        with cls._loading:  # a model's kernels are built in parallel
            cls._library = cls._library or _load(cache)
            return cls._library

    @classmethod
    def pause(cls) -> None:
        """After a kernel, OpenMP's threads spin for milliseconds. This ends that; the next kernel starts them again."""
        if cls.usable and (pause := getattr(cls._library, "omp_pause_resource_all", None)):
            pause(_OMP_PAUSE_SOFT)

    @classmethod
    def before_fork(cls) -> None:
        """Ends GNU OpenMP's threads, so that parent and child each start new ones. LLVM's OpenMP needs no help."""
        try:
            openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
        except OSError:
            return
        pause = getattr(openmp, "omp_pause_resource_all", None)
        cls._pool_released = cls.usable and pause is not None and pause(_OMP_PAUSE_SOFT) == 0

    @classmethod
    def after_fork(cls) -> None:
        cls.usable, cls._loading = cls._pool_released, threading.Lock()


os.register_at_fork(before=Threads.before_fork, after_in_child=Threads.after_fork)


@contextmanager
def taking_turns_with(library: str) -> Iterator[None]:
    """For kernels that run between calls of a loaded library that uses OpenMP too.

    Usually both have GNU's, and so one pool of threads. Otherwise each pool is stopped while the other works.
    """
    if pause_other := Threads.usable and _pause_of_other_pool(library):
        pause_other(_OMP_PAUSE_SOFT)
    try:
        yield
    finally:
        if pause_other:
            Threads.pause()


@lru_cache
def _pause_of_other_pool(library: str) -> Any:
    own, other = (
        getattr(each, "omp_pause_resource_all", None) for each in (Threads.library(Cache()), ctypes.CDLL(library))
    )
    is_shared = own and other and len({ctypes.cast(each, ctypes.c_void_p).value for each in (own, other)}) == 1
    return None if is_shared else other


def _load(cache: Cache) -> ctypes.CDLL:
    source = runtime_source()
    if binary := optional_library(source, OPENMP, cache):
        # OpenMP counts the cores when it is loaded. It does not load on a machine that lacks its library.
        with suppress(BuildError), unbound():
            return open_library(binary)
    library = open_library(build_library(source, (), cache))
    warnings.warn(
        "OpenMP is missing, so kernels run on one thread; after installing it, run `kernelwright cache --clear`",
        stacklevel=1,
    )
    return library
