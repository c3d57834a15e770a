"""The cores that this process may use.

With OMP_PROC_BIND or OMP_PLACES set, OpenMP binds the thread that loads it to one core, as `import torch` does.
That thread's affinity then says nothing about the process, and the threads and processes that it starts inherit it.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
# GNU's, Intel's and LLVM's. A wheel's own copy may have a suffix.
_OPENMP_LIBRARY = re.compile(r"/.*/lib(?:g|i|)omp[^/\n]*\.so[\d.]*$", re.MULTILINE)


def usable_cores() -> frozenset[int]:
    if not hasattr(os, "sched_getaffinity"):
        return frozenset(range(os.cpu_count() or 1))
    return frozenset(_cores_before_binding() or os.sched_getaffinity(0))


def available_cores() -> int:
    return len(usable_cores())


@contextmanager
def unbound() -> Iterator[None]:
    """Lifts OpenMP's binding of the calling thread, so that what it starts meanwhile may use all the cores."""
    cores = _cores_before_binding()
    if not cores:
        yield
        return
    bound = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, bound)


def _cores_before_binding() -> set[int] | None:
    """The cores of all OpenMP's places, if the calling thread is bound to one of those places."""
    if not hasattr(os, "sched_getaffinity") or not any(name in os.environ for name in _BINDING_VARIABLES):
        return None
    own = os.sched_getaffinity(0)
    places = [place for listed in map(_places, _loaded_openmp()) if own in listed for place in listed]
    return set[int]().union(*places) or None


def _loaded_openmp() -> list[ctypes.CDLL]:
    with suppress(FileNotFoundError), open("/proc/self/maps", encoding="utf-8", errors="surrogateescape") as maps:
        return [ctypes.CDLL(path, os.RTLD_NOLOAD) for path in set(_OPENMP_LIBRARY.findall(maps.read()))]
    return []


def _places(openmp: ctypes.CDLL) -> list[set[int]]:
    places = []
    for place in range(openmp.omp_get_num_places() if hasattr(openmp, "omp_get_num_places") else 0):
        cores = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cores)
        places.append(set(cores))
    return places
