"""The yardstick for operators that only move data: a threaded copy that moves as many bytes."""

import ctypes
from collections.abc import Callable

import numpy as np

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import load_library

_SOURCE = """
#include <string.h>

void copy(char *to, const char *from, size_t bytes, int threads) {
#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < threads; i++) {
        const size_t start = bytes * i / threads, end = bytes * (i + 1) / threads;
        memcpy(to + start, from + start, end - start);
    }
}
"""


def threaded_copy(bytes_moved: int, threads: int) -> Callable[[], object]:
    """A call that reads half of `bytes_moved` and writes the other half."""
    library = load_library(_SOURCE, ["-fopenmp"], Cache(), unload=False)
    source, result = np.ones((2, max(1, bytes_moved // 2)), np.uint8)
    arguments = result.ctypes, source.ctypes, ctypes.c_size_t(source.size), threads
    return lambda: library.copy(*arguments)
