"""Tensors that are kept in temporary files if they are large."""

import math
import mmap
import shutil
import tempfile

import numpy as np

from kernelwright.errors import Error
from kernelwright.ops.dtypes import DTYPES, Array

IN_MEMORY_BYTES = 2**24
# Elements that are read or written before their pages are given back. Each may lie on a page of its own.
_BURST = 2**13


class TemporaryArray:
    """A flat array that starts as zeros. Its file takes room only where it is written, and goes when the array does."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        size, element = math.prod(shape), DTYPES[dtype]
        self._mapping = _mapped_file(size * element.itemsize) if size * element.itemsize > IN_MEMORY_BYTES else None
        self._array = np.frombuffer(self._mapping, element.numpy) if self._mapping else np.zeros(size, element.numpy)

    def take(self, offsets: Array) -> Array:
        flat, values = offsets.ravel(), np.empty(offsets.size, self._array.dtype)
        for start in range(0, flat.size, _BURST):
            values[start : start + _BURST] = self._array[flat[start : start + _BURST]]
            self._release_pages()
        return values.reshape(offsets.shape)

    def put(self, offsets: Array, values: Array) -> None:
        flat, values = offsets.ravel(), values.ravel()
        for start in range(0, flat.size, _BURST):
            self._array[flat[start : start + _BURST]] = values[start : start + _BURST]
            self._release_pages()

    def _release_pages(self) -> None:
        """The file keeps their content, and they stop counting as this process's memory."""
        if self._mapping:
            self._mapping.madvise(mmap.MADV_DONTNEED)


def _mapped_file(size: int) -> mmap.mmap:
    folder = tempfile.gettempdir()
    # A full disk would end the process with SIGBUS, at some later write to the mapping.
    if (free := shutil.disk_usage(folder).free) < size:
        raise Error(
            f"a temporary file needs up to {size / 1e6:,.0f} MB, but {folder} has {free / 1e6:,.0f} MB free; "
            "name another folder in TMPDIR"
        )
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return mmap.mmap(file.fileno(), size)
