"""Computes windows of a network's outputs with the NumPy references, in bounded memory.

A backward pass finds the windows of each tensor that the wanted ones depend on. A forward pass computes those, a
piece at a time. After an operator that reads a whole image, such as a global pooling, the window is the whole tensor,
which then waits in a temporary file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kernelwright.ops import Problem, Tensor, windows
from kernelwright.ops.dtypes import Array
from kernelwright.ops.temporary import TemporaryArray
from kernelwright.ops.windows import LazyArray, Window, size_of


class Operation(NamedTuple):
    problem: Problem
    constants: Callable[[], Mapping[str, Array]]
    buffers: Sequence[int]  # the numbers of its inputs and then of its outputs

    @property
    def inputs(self) -> list[tuple[int, Tensor]]:
        return list(zip(self.buffers, self.problem.inputs, strict=False))

    @property
    def outputs(self) -> list[tuple[int, Tensor]]:
        return list(zip(self.buffers[len(self.problem.inputs) :], self.problem.outputs, strict=True))


class Request(NamedTuple):
    """A window of a buffer. Two operations may see one buffer in different shapes."""

    buffer: int
    shape: tuple[int, ...]
    window: Window


def compute(operations: Sequence[Operation], given: Mapping[int, LazyArray], wanted: Sequence[Request]) -> list[Array]:
    """The values in each of the `wanted` windows. `given` has the buffers that no operation writes."""
    needed = _needed_windows(operations, wanted)
    last_use = {buffer: operation for operation in operations for buffer in operation.buffers}
    kept = {request.buffer for request in wanted}
    readers = {buffer: array.take for buffer, array in given.items()}
    for operation in operations:
        inputs = [LazyArray(tensor.shape, readers[buffer]) for buffer, tensor in operation.inputs]
        readers |= _run(operation, inputs, needed)
        for buffer in set(operation.buffers) - kept:
            if last_use[buffer] is operation:
                del readers[buffer]
    return [LazyArray(shape, readers[buffer])[window] for buffer, shape, window in wanted]


def _needed_windows(operations: Sequence[Operation], wanted: Sequence[Request]) -> dict[int, list[Window]]:
    """Of each buffer that an operation writes, in the shape that it has there."""
    requests: dict[int, list[Request]] = defaultdict(list)
    for request in wanted:
        requests[request.buffer].append(request)
    needed = {}
    for operation in reversed(operations):
        for buffer, tensor in operation.outputs:
            needed[buffer] = _merged([_in_shape(request, tensor.shape) for request in requests.pop(buffer, [])])
            for window in needed[buffer]:
                reads = zip(operation.inputs, _input_windows(operation.problem, window), strict=True)
                for (source, seen), read in reads:
                    if size_of(read):
                        requests[source].append(Request(source, seen.shape, read))
    return needed


def _in_shape(request: Request, shape: tuple[int, ...]) -> Window:
    return windows.bounding_window(shape, request.window, windows.dense_strides(request.shape))


def _merged(given: Sequence[Window]) -> list[Window]:
    """Replaces two windows by the one that encloses both, wherever that is no more work."""
    merged: list[Window] = []
    pending = list(given)
    while pending:
        window = pending.pop()
        for other in merged:
            both = tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(window, other, strict=True))
            if size_of(both) <= size_of(window) + size_of(other):
                merged.remove(other)
                pending.append(both)
                break
        else:
            merged.append(window)
    return merged


def _run(
    operation: Operation, inputs: Sequence[LazyArray], needed: Mapping[int, list[Window]]
) -> dict[int, Callable[[Array], Array]]:
    """Computes the needed windows of the operation's outputs, and returns a reader for each output."""
    results = {buffer: TemporaryArray(tensor.shape, tensor.dtype) for buffer, tensor in operation.outputs}
    if any(needed[buffer] for buffer in results):
        reference = operation.problem.windowed_reference(inputs, operation.constants())
        for number, (buffer, tensor) in enumerate(operation.outputs):
            strides = windows.dense_strides(tensor.shape)
            for window in needed[buffer]:
                for piece in _pieces(operation.problem, window):
                    results[buffer].put(windows.offsets(windows.positions(piece), strides), reference(number, piece))
    return {buffer: result.take for buffer, result in results.items()}


def _pieces(problem: Problem, window: Window) -> Iterator[Window]:
    """Halves the window until it is small and reads little, each time along the axis that adds the fewest reads."""

    def reads(part: Window) -> int:
        return sum(map(size_of, _input_windows(problem, part)))

    too_large, before = size_of(window) > windows.PIECE, reads(window)
    cuts = []
    if too_large or before > 2 * windows.PIECE:
        cuts = [windows.halves(window, axis) for axis, size in enumerate(windows.shape_of(window)) if size > 1]
    useful = [cut for cut in cuts if too_large or max(map(reads, cut)) < 0.8 * before]
    if not useful:
        yield window
        return
    for half in min(useful, key=lambda cut: sum(map(reads, cut))):
        yield from _pieces(problem, half)


def _input_windows(problem: Problem, window: Window) -> list[Window]:
    return problem.input_windows(window)
