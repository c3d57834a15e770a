"""A checksum of blocks of the host's memory, computed by checksum.c on the kernels' threads."""

import ctypes
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import load_library
from kernelwright.backends.cpu import host
from kernelwright.backends.cpu_sequence import address
from kernelwright.backends.threads import Threads

_PIECE_BYTES = 2**16
_VECTOR_FLAGS = {"avx2": "-mavx2", "avx512f": "-mavx512f"}


@cache
def _functions() -> tuple[Any, Any]:
    source = Path(__file__).with_suffix(".c").read_text(encoding="utf-8")
    flags = ["-O3", *(flag for feature, flag in _VECTOR_FLAGS.items() if feature in host().target.features)]
    checksum = load_library(source, flags, Cache(), unload=False).kw_checksum
    checksum.argtypes = *[ctypes.c_void_p] * 3, ctypes.c_ssize_t, ctypes.c_void_p, ctypes.c_int
    checksum.restype = None
    return checksum, Threads.library(Cache()).kw_parallel_for


class Checksum:
    """For blocks of these lengths in bytes, wherever they lie."""

    def __init__(self, lengths: Sequence[int]) -> None:
        pieces = [
            (block, start, min(_PIECE_BYTES, length - start))
            for block, length in enumerate(lengths)
            for start in range(0, length, _PIECE_BYTES)
        ]
        self._pieces = np.array(pieces, np.uint64)

    def __call__(self, addresses: Sequence[int], threads: int) -> bytes:
        if not (count := len(self._pieces)):
            return b""
        checksum, parallel_for = _functions()
        blocks, results = np.array(addresses, np.uintp), np.empty((count, 2), np.uint64)
        threads = threads if Threads.usable else 1
        checksum(address(self._pieces), address(blocks), address(results), count, parallel_for, threads)
        return results.tobytes()
