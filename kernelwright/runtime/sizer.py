"""Records layers as one sequence, and computes its geometry at each size, in the steps that `sizing` lists."""

import bisect
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from kernelwright.backends.device import Device, DeviceArray, Geometry, Program, Step
from kernelwright.backends.ports import Ports
from kernelwright.errors import DeviceError, InputError
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.dtypes import Array
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.size_programs import SizeProgram
from kernelwright.ops.sizes import Extent, Size
from kernelwright.runtime.layers import InArena, Layer, Port
from kernelwright.runtime.sizing import Stack, labelled, symbol_sources
from kernelwright.tuned.layers import elements
from kernelwright.tuned.lookup import Choice

# The geometries of so many sizes are kept. One takes about 100 bytes for each kernel.
_KEPT_SIZES = 64


class _Ranges(NamedTuple):
    """A layer that has several variants."""

    layer: int
    elements: int  # the number of the program's output that is compared with `starts`
    starts: list[int]  # of all variants but the first
    checks: list[SizeProgram]  # of each variant's kernel


def open_shape(tensor: Tensor) -> tuple[int | None, ...]:
    """The shape as users see it, with None for each open size."""
    return tuple(None if isinstance(length, Size) else length for length in tensor.shape)


class Sizer:
    """`steps` has one for each variant of each layer. With no symbols there is just one geometry, `fixed`.

    The stack's blocks are those of `block_bytes`, and then each layer's scratch. `make_ports` takes the symbols'
    values, the inputs and the outputs. Any thread may call any method at any time.
    """

    def __init__(
        self,
        device: Device,
        layers: Sequence[Layer],
        ports: Ports,
        stack: Stack,
        block_bytes: Sequence[Extent] = (),
        symbols: Mapping[str, int] = {},
        requirements: Iterable[Requirement] = (),
        make_ports: Callable[[Mapping[str, int], Sequence[Tensor], Sequence[Tensor]], Ports] | None = None,
    ) -> None:
        self._device, self._layers, self._ports, self._stack = device, layers, ports, stack
        self._symbols, self._make_ports = symbols, make_ports
        self._outputs: dict[Extent, int] = {}  # all that the program computes, numbered
        self.steps: list[Step] = []
        self.choices: list[Choice] = []  # for each step
        self.layer_numbers: list[int] = []  # for each step
        first_steps, slots = [], []
        for number, layer in enumerate(layers):
            first_steps.append(len(self.steps))
            for (_, program, choice), packed in zip(layer.variants, layer.packed, strict=True):
                step, placed = _step(program, packed, layer.places, scratch_block=len(block_bytes) + number)
                self.steps.append(step)
                self.choices.append(choice)
                self.layer_numbers.append(number)
                slots += placed
        programs = [step.program for step in self.steps]
        self._first_steps = np.array(first_steps, np.intp)
        self._slot_blocks = np.array([block for block, _ in slots], np.intp)
        # Each of these picks its numbers from the program's outputs.
        self._slot_offsets = self._wanted(offset for _, offset in slots)
        self._extents = self._wanted(extent for program in programs for extent in program.kernel.extents)
        self._grids = self._wanted(length for program in programs for length in program.kernel.grids)
        self._scratch_bytes = self._wanted(program.scratch_bytes for program in programs)
        self._block_bytes = self._wanted(block_bytes)
        self._whens = self._wanted(layer.when for layer in layers)
        self._lengths = self._wanted(length for tensor in ports.tensors for length in tensor.shape)
        self._ranges = [self._ranges_of(number) for number, layer in enumerate(layers) if len(layer.variants) > 1]
        self._program = SizeProgram(list(symbols), [*requirements, *self._layer_requirements()], self._outputs)

        arrays = {id(array): array for step in self.steps for array in step.arrays.values()}
        self.weights_bytes = sum(array.nbytes for array in arrays.values())
        self._sources = symbol_sources(ports.tensors)
        self._open_ports = [i for i, tensor in enumerate(ports.tensors) if None in open_shape(tensor)]
        self._known: OrderedDict[tuple[Any, ...], Geometry] = OrderedDict()  # by open shapes, or by symbols' values
        self.fixed = None if symbols else self.at({})

    def _wanted(self, extents: Iterable[Extent]) -> Array:
        return np.array([self._outputs.setdefault(extent, len(self._outputs)) for extent in extents], np.intp)

    def _ranges_of(self, number: int) -> _Ranges:
        """A variant's own requirements apply only at the sizes that it serves."""
        problem, variants, *_ = layer = self._layers[number]
        checks = [
            SizeProgram(list(self._symbols), labelled(problem, variant.program.kernel.requirements, layer.when), ())
            for variant in variants
        ]
        return _Ranges(number, self._wanted([elements(problem)]).item(), [v.start for v in variants[1:]], checks)

    def _layer_requirements(self) -> Iterable[Requirement]:
        distinct: dict[Problem, Layer] = {}
        for layer in self._layers if self._symbols else ():
            distinct.setdefault(layer.problem, layer)
        for problem, layer in distinct.items():
            yield from labelled(problem, problem.size_requirements, layer.when)
        for problem, layer in distinct.items():
            if len(layer.variants) == 1:
                yield from labelled(problem, layer.variants[0].program.kernel.requirements, layer.when)

    def for_arrays(self, arrays: Sequence[Any]) -> Geometry:
        """For the caller's inputs, which the outputs must follow if a symbol occurs in no input's shape."""
        shapes = tuple([getattr(arrays[i], "shape", None) for i in self._open_ports if i < len(arrays)])
        try:
            return self._known[shapes]
        except (KeyError, TypeError):  # what is not an array may have any shape
            pass
        return self._kept(shapes, self.at(self.values(arrays)))

    def for_values(self, values: Mapping[str, int]) -> Geometry:
        """As `at`, but the geometry is kept for the next call. `values` may have other symbols too."""
        key = tuple([values[name] for name in self._symbols])
        return self._known.get(key) or self._kept(key, self.at(dict(zip(self._symbols, key, strict=True))))

    def _kept(self, key: tuple[Any, ...], geometry: Geometry) -> Geometry:
        self._known[key] = geometry
        if len(self._known) > _KEPT_SIZES:
            self._known.popitem(last=False)
        return geometry

    def values(self, arrays: Sequence[Any]) -> dict[str, int]:
        """Reads the symbols from the arrays' shapes."""
        tensors, values = self._ports.tensors, {}
        names = [f"{'input' if i < len(self._ports.inputs) else 'output'} {t.name!r}" for i, t in enumerate(tensors)]
        for i in self._open_ports:
            if i < len(arrays):
                check_shape(names[i], arrays[i], open_shape(tensors[i]))
        for name in self._symbols:
            sources = [(i, axis, arrays[i].shape[axis]) for i, axis in self._sources.get(name, ()) if i < len(arrays)]
            if not sources:
                raise InputError(f"the open size {name!r} is not the length of an axis of any array in this call")
            first, first_axis, values[name] = sources[0]
            for i, axis, length in sources:
                if length != values[name]:
                    raise InputError(
                        f"axis {axis} of {names[i]} has length {length}, but axis {first_axis} of {names[first]} "
                        f"has {values[name]}; the two must be equal"
                    )
        return values

    def at(self, values: Mapping[str, int]) -> Geometry:
        """Computes a geometry. It raises InputError if a requirement fails, and DeviceError if memory is too small."""
        numbers, running = self._computed(values)
        blocks = self._blocks(numbers, running)
        starts, arena_bytes = self._stack.offsets(blocks)
        lengths, count = iter(numbers[self._lengths].tolist()), len(self._ports.inputs)
        tensors = [tensor._replace(shape=tuple(islice(lengths, len(tensor.shape)))) for tensor in self._ports.tensors]
        inputs, outputs = tensors[:count], tensors[count:]
        ports = self._make_ports(values, inputs, outputs) if self._make_ports else Ports(inputs, outputs)
        self._require_memory(ports, arena_bytes, blocks)
        offsets = np.array(starts, np.int64)[self._slot_blocks] + numbers[self._slot_offsets]
        extents, running = numbers[self._extents].astype(np.int32), running[numbers[self._whens] > 0]
        if len(running) < len(self._layers):  # an empty tensor needs an address too
            arena_bytes = max(1, arena_bytes)
        return Geometry(ports, running, extents, numbers[self._grids], offsets, arena_bytes, values)

    def block_bytes(self, values: Mapping[str, int]) -> list[int]:
        """The size of each of the stack's blocks."""
        return self._blocks(*self._computed(values))

    def _computed(self, values: Mapping[str, int]) -> tuple[Array, Array]:
        """The program's outputs, and the step that runs for each layer."""
        outputs, running = self._program(values), self._first_steps.copy()
        for ranges in self._ranges:
            variant = bisect.bisect_right(ranges.starts, outputs[ranges.elements])
            ranges.checks[variant](values)
            running[ranges.layer] += variant
        return np.array(outputs, np.int64), running

    def _blocks(self, numbers: Array, running: Array) -> list[int]:
        scratch_bytes = numbers[self._scratch_bytes[running]] * numbers[self._whens]
        return [*numbers[self._block_bytes].tolist(), *scratch_bytes.tolist()]

    def _require_memory(self, ports: Ports, arena_bytes: int, blocks: Sequence[int]) -> None:
        """Allocating would not show a shortage: drivers and Linux overcommit memory, and fail at its first use."""
        device = self._device
        for needed, limit, what in (
            (max(arena_bytes, *ports.sizes), device.max_allocation, "in one piece"),
            (arena_bytes + sum(ports.sizes) + self.weights_bytes, device.memory, "in all"),
        ):
            if needed > limit:
                shapes = ", ".join(str(tensor.shape) for tensor in ports.inputs)
                raise DeviceError(
                    f"a call with {shapes} needs {needed / 2**30:.1f} GiB {what}, but {device.hardware.name} allows "
                    f"{limit / 2**30:.1f} GiB; {self._largest_layer(ports, blocks).label} needs the most. "
                    "Use a smaller batch or image"
                )

    def _largest_layer(self, ports: Ports, blocks: Sequence[int]) -> Problem:
        sizes = [
            blocks[len(self._block_bytes) + number]
            + sum(blocks[place.block] for place in layer.places if isinstance(place, InArena))
            + sum(ports.sizes[place.number] for place in layer.places if isinstance(place, Port))
            for number, layer in enumerate(self._layers)
        ]
        return self._layers[sizes.index(max(sizes))].problem


def _step(
    program: Program, packed: Mapping[str, DeviceArray], places: Sequence[Any], scratch_block: int
) -> tuple[Step, list[tuple[int, Extent]]]:
    """The step, and for each of its placed buffers the block and the offset within it."""
    arrays, ports = dict(packed), {}
    slots = {name: (scratch_block, start) for name, (start, _) in program.scratch_spans.items()}
    for buffer, place in zip(program.kernel.with_role("input", "output"), places, strict=True):
        if isinstance(place, Port):
            ports[buffer.name] = place.number
        elif isinstance(place, InArena):
            slots[buffer.name] = place.block, 0
        else:
            arrays[buffer.name] = place
    return Step(program, arrays, ports, list(slots)), list(slots.values())


def check_shape(name: str, array: Any, wanted: tuple[int | None, ...]) -> None:
    shape = getattr(array, "shape", None)
    if not (isinstance(shape, tuple) and all(isinstance(length, int) for length in shape)):
        raise InputError(f"{name} must be a NumPy array, not {type(array).__name__}")
    if len(shape) != len(wanted) or any(fixed not in (None, n) for fixed, n in zip(wanted, shape, strict=True)):
        raise InputError(f"{name} has shape {shape}, but it must have {wanted}, where None is any length")
    if 0 in shape:
        raise InputError(f"{name} has shape {shape}, but each length must be at least 1")
