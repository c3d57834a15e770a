"""Arrays on a GPU: our own, and those that a call borrows from other libraries."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.cuda import dlpack, driver
from kernelwright.backends.cuda.context import DEFAULT_STREAM, Context, call, is_capturing
from kernelwright.backends.cuda.memory import Memory, Turn, in_turn
from kernelwright.errors import InputError
from kernelwright.ops.dtypes import Array

# The widest load or store of a kernel. An address that is no multiple of its width is a fault.
VECTOR_BYTES = 16


class CudaArray:
    """A C-contiguous array on a GPU. `get` copies it to NumPy, and other libraries take it with `from_dlpack`."""

    def __init__(self, memory: Memory, shape: Sequence[int], dtype: np.dtype[Any], offset: int = 0) -> None:
        self._memory, self._address = memory, memory.address + offset
        self.shape, self.dtype = tuple(shape), dtype
        self.size = math.prod(shape)
        self.nbytes = self.size * dtype.itemsize

    def __repr__(self) -> str:
        return f"<CudaArray {self.shape} of {self.dtype} on cuda:{self._memory.context.index}>"

    def __getitem__(self, rows: slice) -> "CudaArray":
        if not isinstance(rows, slice) or rows.step not in (None, 1) or not self.shape:
            raise InputError(f"a CudaArray takes only a range of rows as an index, not {rows!r}; use get() first")
        taken, row_bytes = range(self.shape[0])[rows], math.prod(self.shape[1:]) * self.dtype.itemsize
        offset = self._address - self._memory.address + taken.start * row_bytes
        return CudaArray(self._memory, (len(taken), *self.shape[1:]), self.dtype, offset)

    def get(self) -> Array:
        """A copy in NumPy, once the work that writes it is done."""
        return download(self, np.empty(self.shape, self.dtype), DEFAULT_STREAM)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._memory.context.index

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        """`stream` is the consumer's, whose later work will wait for ours."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"{self!r} is only shared, on its own GPU; to copy it to the host, use get()")
        memory, stream = self._memory, stream or DEFAULT_STREAM
        memory.borrowers.add(stream)
        with memory.context:
            if stream != dlpack.NO_WAIT and not is_capturing(stream):
                memory.turn.precede(stream)
        return dlpack.capsule_for(self, self._address, self.shape, self.dtype, memory.context.index)


def upload(array: Array, out: CudaArray, stream: int) -> None:
    source = np.ascontiguousarray(array)
    _copy_and_wait(driver.cuMemcpyHtoDAsync, (out._address, source.ctypes.data, source.nbytes), out._memory, stream)


def download(array: CudaArray, out: Array, stream: int) -> Array:
    _copy_and_wait(driver.cuMemcpyDtoHAsync, (out.ctypes.data, array._address, out.nbytes), array._memory, stream)
    return out


def _copy_and_wait(function: Any, arguments: tuple[int, int, int], memory: Memory, stream: int) -> None:
    if not arguments[-1]:
        return
    with memory.context:
        if is_capturing(stream):
            raise InputError("a CUDA graph is being captured, and cannot hold a copy of a NumPy array; use GPU arrays")
        memory.turn.wait()  # the copy would block too, but with other threads' calls locked out
        with in_turn(memory.context, stream, [memory.turn]):
            call(function, *arguments, stream)
    memory.turn.wait()


def is_on_gpu(array: Any) -> bool:
    return not isinstance(array, np.ndarray) and hasattr(array, "__dlpack__") and hasattr(array, "__dlpack_device__")


def callers_stream(context: Context, arrays: Iterable[Any]) -> int | None:
    """The present stream of the first array whose library tells it."""
    for array in arrays:
        if is_on_gpu(array) and not isinstance(array, CudaArray) and _is_on(context, array):
            stream = dlpack.current_stream(array, context.index)
            if stream is not None:
                return stream or DEFAULT_STREAM
    return None


def _is_on(context: Context, array: Any) -> bool:
    return tuple(array.__dlpack_device__()) in ((dlpack.CUDA, context.index), (dlpack.CUDA_MANAGED, context.index))


class Operand(NamedTuple):
    """An array as one call sees it, whoever made it."""

    address: int
    shape: tuple[int, ...]
    dtype: Any
    memory: Memory | None = None  # if it is ours
    capsule: object = None  # if its library might free it before the call has run
    home: int | None = None  # that library's stream, if it is known and is not the call's

    def hand_back(self, turn: Turn) -> None:
        """Makes its library's later work wait for the call."""
        if self.home is not None:
            turn.precede(self.home)


def operand(context: Context, name: str, array: Any, stream: int) -> Operand:
    """Checks that a kernel can use the array, and has its library order its own work before the stream's."""
    if not is_on_gpu(array):
        raise InputError(f"{name} must be an array on the GPU, like the input, not {type(array).__name__}")
    if not _is_on(context, array):
        raise InputError(f"{name} is not on cuda:{context.index}; move it there, or pass a NumPy array")
    if isinstance(array, CudaArray):
        found = Operand(array._address, array.shape, array.dtype, array._memory)
    else:
        home = callers_stream(context, [array])
        try:
            seen = dlpack.described(array.__dlpack__(stream=dlpack.NO_WAIT if home == stream else stream))
        except BufferError as error:
            raise InputError(f"{name} cannot be shared through DLPack: {error}") from error
        if not seen.is_contiguous:
            raise InputError(f"{name} must be C-contiguous; copy it first, as with contiguous() in PyTorch")
        # On its own stream, the library cannot reuse the memory before our work has run.
        lent = (None, None) if home == stream else (seen.capsule, home)
        found = Operand(seen.address, seen.shape, seen.dtype, None, *lent)
    if found.address % VECTOR_BYTES and 0 not in found.shape:
        raise InputError(
            f"{name} must start on a multiple of {VECTOR_BYTES} bytes, which a slice may not; copy it first"
        )
    return found
