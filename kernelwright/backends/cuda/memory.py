"""Allocations on a GPU, and the order of the work that uses them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from kernelwright.backends.cuda import driver
from kernelwright.backends.cuda.context import PER_THREAD_STREAM, Context, CudaError, Event, Resource, call
from kernelwright.errors import DeviceError

# The driver takes long to allocate, and waits for the GPU when it frees. So a few freed outputs are kept for reuse.
_SPARE_BLOCKS, _SPARE_BYTES = 16, 2**30


class _Spare(NamedTuple):
    context: Context
    nbytes: int
    last: Event | None
    borrowers: set[int]


_spares: dict[int, _Spare] = {}  # by address, the oldest first. Whoever pops one owns it


class Ordered:
    """Something that work on several streams may use, one after another."""

    last: Event | None = None  # the end of the latest work that used it


@contextmanager
def in_turn(context: Context, stream: int, used: Collection[Ordered], borrowed: object = None) -> Iterator[None]:
    """What is enqueued on the stream within this follows all earlier work on `used`, and precedes all later work.

    `borrowed` stays alive until it has run. The context must be current.
    """
    with context.order:
        for event in {each.last for each in used if each.last}:
            event.precede(stream)
        try:
            yield
        finally:
            end = Event(context, stream)
            for each in used:
                each.last = end
            if borrowed:
                context.hold(borrowed, end)


class Memory(Resource, Ordered):
    """With `stream` it is a call's output, which is first written there, and may be a recycled one."""

    def __init__(self, context: Context, nbytes: int, stream: int | None = None) -> None:
        self.context, self.nbytes, self._recycled = context, max(1, nbytes), stream is not None
        # The streams on which other libraries have taken it. No event marks the end of their work.
        self.borrowers: set[int] = set()
        if stream is None or not self._take_spare(stream):
            self.handle = self._allocate()

    def _take_spare(self, stream: int) -> bool:
        for address, spare in _spares.copy().items():
            fits = spare[:2] == (self.context, self.nbytes) and spare.borrowers <= {stream} - {PER_THREAD_STREAM}
            if fits and (taken := _spares.pop(address, None)):
                if taken is spare:
                    self.handle, self.last, self.borrowers = address, spare.last, spare.borrowers
                    return True
                _spares[address] = taken  # another thread has used it meanwhile
        return False

    def _allocate(self) -> int:
        while True:
            try:
                with self.context.beside_captures():
                    return int(call(driver.cuMemAlloc, self.nbytes))
            except CudaError as error:
                if error.name != "CUDA_ERROR_OUT_OF_MEMORY":
                    raise
                if not _spares:
                    raise DeviceError(
                        f"cuda:{self.context.index} has no room for {self.nbytes / 2**20:,.0f} MiB more; "
                        "free some of its memory, or split the batch or the image"
                    ) from error
                _free_spares(keep=0)

    def release(self) -> None:
        spare = _Spare(self.context, self.nbytes, self.last, self.borrowers)
        if self._recycled:
            _spares[self.handle] = spare
            _free_spares(keep=_SPARE_BLOCKS)
        else:
            _free(self.handle, spare)


def _free_spares(keep: int) -> None:
    spares = _spares.copy()
    count, nbytes = len(spares), sum(spare.nbytes for spare in spares.values())
    for address, spare in spares.items():
        if count <= keep and nbytes <= _SPARE_BYTES:
            return
        count, nbytes = count - 1, nbytes - spare.nbytes
        if taken := _spares.pop(address, None):
            _free(address, taken)


def _free(address: int, block: _Spare) -> None:
    if block.last:
        block.last.wait()
    with block.context.beside_captures():
        call(driver.cuMemFree, address)
