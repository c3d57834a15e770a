"""A network as part of an exported C project: its sizes, its arena, its weights file and its self-test data."""

import hashlib
import struct
import zlib
from collections.abc import Sequence

import numpy as np

from kernelwright.errors import printable
from kernelwright.gen.export.library import Device, Library
from kernelwright.gen.export.model_part import MARK, Layer, ModelPart, Place, title
from kernelwright.gen.export.project import project_files
from kernelwright.gen.export.reference import Operation
from kernelwright.gen.export.seeded_arrays import generated, integers
from kernelwright.gen.export.self_test import EXAMPLES, output_samples
from kernelwright.gen.export.size_functions import SizeFunction, Store, size_function
from kernelwright.gen.kernel import ALIGNMENT, round_up
from kernelwright.model.arena import plan_arena
from kernelwright.model.network import Network
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.dtypes import FLOATS, Array, float_tolerance, random_input, tolerance_with_ties
from kernelwright.ops.formula import Formula
from kernelwright.ops.grid_sample import GridSample
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.sizes import MAX_SIZE, Size, symbol, symbols, typical
from kernelwright.ops.valid_sizes import values_that_meet
from kernelwright.ops.windows import LazyArray
from kernelwright.runtime.sizing import symbol_sources

# Scratch must start on a multiple of the device's base alignment, and no known device asks for more.
_OPENCL_ALIGNMENT = 4096


def model_project(
    network: Network, devices: Sequence[Device], prefix: str, flags: Sequence[str]
) -> tuple[Library, dict[str, bytes]]:
    """The network's kernels, and the files of their project with the model's added."""
    axes, rules = _input_axes(network)
    library = Library({f"{i}: {problem.name}": problem for i, problem in enumerate(network.problems)}, devices, axes)
    cases = [network.at(values) if values else network for values in self_test_sizes(network)]
    return library, project_files(library, prefix, flags, _model_part(network, library, rules, _test_data(cases)))


def self_test_sizes(network: Network) -> list[dict[str, int]]:
    """Up to three values for the symbols: small, typical and in between, so that the arena grows and is then reused.

    Where the requirements allow it, the smaller lengths are odd and differ between axes, and the last batch is 2.
    """
    sources = symbol_sources([network.buffers[i] for i in network.inputs])

    def smaller(divisor: int, batch: int) -> dict[str, int] | Requirement:
        wanted = {
            name: value * (sources[name][0][1] + 1) // divisor | 1 if value > 8 else batch
            for name, value in network.symbols.items()
        }
        return values_that_meet(network.requirements, wanted)

    found = [values for values in (smaller(24, 1), network.symbols, smaller(9, 2)) if isinstance(values, dict)]
    return [values for number, values in enumerate(found) if values not in found[:number]]


def _input_axes(network: Network) -> tuple[dict[str, int], list[Requirement]]:
    """A symbol for each axis of each input, with its typical length, and the rules for the caller's lengths.

    An axis has the network's own symbol where that first occurs. Any other gets a new one, which must equal its length.
    """
    axes: dict[str, int] = {}
    rules, sources = [], {}
    unused = max(network.symbols, key=len, default="")
    for tensor in (network.buffers[i] for i in network.inputs):
        for axis, length in enumerate(tensor.shape):
            subject = f"axis {axis} of the input {tensor.name!r}"
            if isinstance(length, Size) and length not in sources:
                (name,), sources[length] = symbols(length), subject
                rules += [Requirement(length, ">=", 1, subject), Requirement(length, "<=", MAX_SIZE, subject)]
            else:
                name = f"{unused}_{len(axes)}"
                subject += f", like {sources[length]}," if length in sources else ""
                rules.append(Requirement(symbol(name, 1), "==", length, subject))
            axes[name] = typical(length)
    return axes, rules


def _sizes(network: Network, axes: Sequence[str], rules: Sequence[Requirement], blocks: Sequence[int]) -> SizeFunction:
    """`blocks` are the buffers that lie in the arena."""
    stores = [Store(f"layout->block_bytes[{i}]", network.buffers[buffer].nbytes) for i, buffer in enumerate(blocks)]
    for port, tensor in enumerate(network.buffers[i] for i in network.inputs + network.outputs):
        stores += [Store(f"layout->shapes[{port}][{axis}]", length) for axis, length in enumerate(tensor.shape)]
        stores.append(Store(f"layout->port_bytes[{port}]", tensor.nbytes))
    return size_function(axes, [*rules, *network.requirements], stores)


def _declared(tensor: Tensor) -> Tensor:
    return tensor._replace(shape=tuple(0 if isinstance(length, Size) else length for length in tensor.shape))


def _model_part(network: Network, library: Library, rules: Sequence[Requirement], test_data: bytes) -> ModelPart:
    alignment = _OPENCL_ALIGNMENT if library.has("opencl") else ALIGNMENT
    # The graph's own constants come first in the file. Then come each layer's.
    payload = bytearray()
    resident = {buffer: _append(payload, array, alignment) for buffer, array in network.constants.items()}
    resident_bytes = len(payload)
    stored = []
    for step in network.steps:
        constants = step.constants()
        stored.append([_append(payload, constants[tensor.name], ALIGNMENT) for tensor in step.problem.constants])

    # The plan suits the first device's scratch. It holds for any other too, which is known only at run time.
    builds = [entry.builds[0] for entry in library.entries]
    scratch = [build.unit.kernel.scratch_layout(build.device.target.cores)[1] for build in builds]
    arena = plan_arena(network, scratch, alignment)
    places = {buffer: Place("IN_ARENA", block) for block, buffer in enumerate(arena.buffers)}
    places |= {buffer: Place("IN_CONSTANTS", offset) for buffer, offset in resident.items()}
    places |= {buffer: Place("IN_CALLERS_ARRAY", i) for i, buffer in enumerate([*network.inputs, *network.outputs])}
    layers = [
        Layer(printable(f"{step.problem.label}: "), [places[buffer] for buffer in step.buffers], offsets)
        for step, offsets in zip(network.steps, stored, strict=True)
    ]

    structure = repr([alignment, [(step.problem.key, step.buffers) for step in network.steps]])
    weights_title = f"{MARK}: weights for the network {hashlib.sha256(structure.encode()).hexdigest()[:16]}\n"
    return ModelPart(
        dtype=network.dtype,
        layout=network.layout,
        inputs=[_declared(network.buffers[buffer]) for buffer in network.inputs],
        outputs=[_declared(network.buffers[buffer]) for buffer in network.outputs],
        layers=layers,
        sizes=_sizes(network, list(library.axes), rules, arena.buffers),
        stack=arena.stack.order,
        alignment=alignment,
        title=weights_title,
        payload_bytes=len(payload),
        resident_bytes=resident_bytes,
        weights=title(weights_title) + payload + struct.pack("<I", zlib.adler32(payload)),
        test_data=test_data,
    )


def _append(payload: bytearray, array: Array, alignment: int) -> int:
    start = len(payload)
    payload += array.tobytes().ljust(round_up(array.nbytes, alignment), b"\0")
    return start


def _test_data(cases: Sequence[Network]) -> bytes:
    """For the network at each of some sizes, in the order in which check/model.c reads it."""
    return struct.pack("<dq", max(map(_tolerance, cases)), len(cases)) + b"".join(map(_case_data, cases))


def _case_data(network: Network) -> bytes:
    rng, tensors = np.random.default_rng(0), network.buffers
    inputs = {i: generated(rng, tensors[i], random_input(rng, (EXAMPLES,), tensors[i].dtype)) for i in network.inputs}
    given = {buffer: array.values for buffer, array in inputs.items()}
    given |= {buffer: LazyArray(array.shape, array.take) for buffer, array in network.constants.items()}
    operations = [Operation(step.problem, step.constants, step.buffers) for step in network.steps]
    samples = output_samples(rng, operations, given, {i: tensors[i] for i in network.outputs}, exact=False)
    expected = [sample.encode(sample.norms()) for sample in samples]
    return b"".join([*(integers(*tensors[i].shape) + array.data for i, array in inputs.items()), *expected])


def _tolerance(network: Network) -> float:
    """The relative L2 error allowed: ten times a convolution's, in the coarsest of the network's dtypes."""
    rounding = 10 * max(float_tolerance(tensor.dtype, roundings=2) for tensor in network.buffers)
    if any(map(_decides, network.problems)):
        return tolerance_with_ties(rounding)
    # A grid's rounding error moves its samples by a share of the whole image, and the test's pixels are noise.
    sides = [side for problem in network.problems if isinstance(problem, GridSample) for side in problem.sides]
    return min(tolerance_with_ties(rounding), rounding * max(1, max(sides, default=0) / 64))


def _decides(problem: Problem) -> bool:
    """Whether it compares or rounds floats, or makes indices of them."""
    makes_integers = any(tensor.dtype not in FLOATS for tensor in problem.outputs)
    jumps = getattr(problem, "epilogue", Formula()).jumps
    jumps |= isinstance(problem, GridSample) and problem.mode == "nearest"
    return (makes_integers or jumps) and any(tensor.dtype in FLOATS for tensor in problem.inputs)
