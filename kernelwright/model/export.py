"""A network as part of an exported C project: its sizes, its arena, its weights file and its self-test data."""

import copy
import hashlib
import struct
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernelwright.errors import InputError, printable
from kernelwright.gen.export.library import Device, Library
from kernelwright.gen.export.model_part import MARK, Layer, ModelPart, Place, Stage, title
from kernelwright.gen.export.project import project_files
from kernelwright.gen.export.reference import Operation
from kernelwright.gen.export.samples import Sample
from kernelwright.gen.export.seeded_arrays import Encoded, generated, integers, stored
from kernelwright.gen.export.self_test import EXAMPLES, output_samples
from kernelwright.gen.export.size_functions import Store, size_function
from kernelwright.gen.kernel import ALIGNMENT, round_up
from kernelwright.model.arena import ArenaPlan, plan_arena
from kernelwright.model.network import Network
from kernelwright.ops import Problem, Tensor
from kernelwright.ops.arrays import Copy
from kernelwright.ops.dtypes import DTYPES, FLOATS, Array, Rng, float_tolerance, random_input, tolerance_with_ties
from kernelwright.ops.formula import Formula
from kernelwright.ops.grid_sample import GridSample
from kernelwright.ops.requirements import Requirement
from kernelwright.ops.scaled import Scaled
from kernelwright.ops.sizes import MAX_SIZE, Size, is_measured, substituted, symbol, symbols, typical
from kernelwright.ops.valid_sizes import values_that_meet
from kernelwright.ops.windows import LazyArray
from kernelwright.runtime.sizing import symbol_sources

# Scratch must start on a multiple of the device's base alignment, and no known device asks for more.
_GPU_ALIGNMENT = 4096
# So many random inputs are tried for each size, since those of a model that reads sizes from them may be refused.
_ATTEMPTS = 4
_NUDGE = 1 + 2**-11  # this factor moves a byte by an eighth of a step at most


def model_project(
    network: Network, devices: Sequence[Device], prefix: str, flags: Sequence[str]
) -> tuple[Library, dict[str, bytes]]:
    """The network's kernels, and the files of their project with the model's added."""
    axes, rules = _input_axes(network)
    axes |= {name: network.symbols[name] for names in network.readouts.values() for name in names}
    library = Library({f"{i}: {problem.name}": problem for i, problem in enumerate(network.problems)}, devices, axes)
    return library, project_files(library, prefix, flags, _model_part(network, library, rules, _test_data(network)))


def self_test_sizes(network: Network) -> list[dict[str, int]]:
    """Up to three values for the symbols: small, typical and in between, so that the arena grows and is then reused.

    Where the requirements allow it, the smaller lengths are odd and differ between axes, and the last batch is 2.
    """
    sources = symbol_sources([network.buffers[i] for i in network.inputs])

    def smaller(divisor: int, batch: int) -> dict[str, int] | Requirement:
        wanted = {
            name: value * (sources[name][0][1] + 1) // divisor | 1 if value > 8 else batch
            for name, value in network.symbols.items()
            if name in sources
        }
        return values_that_meet(network.requirements, network.symbols | wanted)

    found = [values for values in (smaller(24, 1), network.symbols, smaller(9, 2)) if isinstance(values, dict)]
    return [dict(items) for items in dict.fromkeys(tuple((n, values[n]) for n in sources) for values in found)]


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


def _stage_rows(
    network: Network,
    stages: Sequence[Network],
    axes: list[str],
    input_rules: Sequence[Requirement],
    arena: ArenaPlan,
    places: Mapping[int, Place],
) -> tuple[list[tuple[int, tuple[int, ...]]], list[Stage]]:
    """The arena's blocks stage by stage, and the stages. No block lies on one of another stage."""
    stack: list[tuple[int, tuple[int, ...]]] = []
    rows, layer, allocation = list[Stage](), 0, 1
    for stage in stages:
        layers = range(layer, layer + len(stage.steps))
        blocks = [row for row in arena.stack.order if arena.lifetimes[row[0]][0] in layers]
        held = [i for i in stage.outputs if places[i].where == "IN_ALLOCATION"]
        rules = [*(() if rows else input_rules), *stage.requirements]
        rows.append(
            Stage(
                layers=(layers.start, layers.stop),
                stack=(len(stack), len(stack) + len(blocks)),
                allocations=(allocation, allocation + len(held)),
                sizes=size_function(axes, rules, _stores(network, stage, layers, places)),
                readouts=[(places[i].at, axes.index(names[0]), len(names)) for i, names in stage.readouts.items()],
            )
        )
        stack, layer, allocation = stack + blocks, layers.stop, allocation + len(held)
    return stack, rows


def _stores(network: Network, stage: Network, layers: range, places: Mapping[int, Place]) -> list[Store]:
    """The members of a `struct layout` that the stage sets. The first stage has the ports that the caller sizes."""
    written = dict.fromkeys(buffer for step in stage.steps for buffer in step.outputs)
    members = {"IN_ARENA": "block_bytes", "IN_ALLOCATION": "allocation_bytes"}
    stores = [
        Store(f"layout->{members[places[i].where]}[{places[i].at}]", network.buffers[i].nbytes)
        for i in written
        if places[i].where in members
    ]
    waivable = ((number, step) for number, step in zip(layers, stage.steps, strict=True) if step.when != 1)
    stores += [Store(f"layout->skipped[{number}]", 1 - step.when) for number, step in waivable]
    for port, buffer in enumerate(network.inputs + network.outputs):
        if buffer in written if places[buffer].where == "IN_ALLOCATION" else layers.start == 0:
            tensor = network.buffers[buffer]
            stores += [Store(f"layout->shapes[{port}][{axis}]", length) for axis, length in enumerate(tensor.shape)]
            stores.append(Store(f"layout->port_bytes[{port}]", tensor.nbytes))
    return stores


def _declared(tensor: Tensor) -> Tensor:
    return tensor._replace(shape=tuple(0 if isinstance(length, Size) else length for length in tensor.shape))


def _model_part(network: Network, library: Library, rules: Sequence[Requirement], test_data: bytes) -> ModelPart:
    alignment = _GPU_ALIGNMENT if library.has("opencl") or library.has("cuda") else ALIGNMENT
    # The graph's own constants come first in the file. Then come each layer's.
    payload = bytearray()
    resident = {buffer: _append(payload, array, alignment) for buffer, array in network.constants.items()}
    resident_bytes = len(payload)
    constant_offsets = []
    for step in network.steps:
        constants = step.constants()
        constant_offsets.append(
            [_append(payload, constants[tensor.name], ALIGNMENT) for tensor in step.problem.constants]
        )

    # The plan suits the first device's scratch. It holds for any other too, which is known only at run time.
    builds = [entry.builds[0] for entry in library.entries]
    scratch = [build.unit.kernel.scratch_layout(build.device.target.cores)[1] for build in builds]
    # The model holds what outlives its stage, unless the caller knows its size and brings an array for it.
    stages = network.stages()
    sized = [i for i in network.outputs if not is_measured(network.buffers[i].size)]
    held = [i for stage in stages for i in stage.outputs if i not in sized]
    arena = plan_arena(replace(network, outputs=sized + held), scratch, alignment)
    places = {buffer: Place("IN_ARENA", block) for block, buffer in enumerate(arena.buffers)}
    places |= {buffer: Place("IN_CONSTANTS", offset) for buffer, offset in resident.items()}
    places |= {buffer: Place("IN_CALLERS_ARRAY", i) for i, buffer in enumerate([*network.inputs, *network.outputs])}
    places |= {buffer: Place("IN_ALLOCATION", number) for number, buffer in enumerate(held, 1)}
    stack, stage_rows = _stage_rows(network, stages, list(library.axes), rules, arena, places)
    layers = [
        Layer(printable(f"{step.problem.label}: "), [places[buffer] for buffer in step.buffers], offsets)
        for step, offsets in zip(network.steps, constant_offsets, strict=True)
    ]

    structure = repr([alignment, [(step.problem.key, step.buffers) for step in network.steps]])
    weights_title = f"{MARK}: weights for the network {hashlib.sha256(structure.encode()).hexdigest()[:16]}\n"
    return ModelPart(
        dtype=network.dtype,
        layout=network.layout,
        inputs=[_declared(network.buffers[buffer]) for buffer in network.inputs],
        outputs=[_declared(network.buffers[buffer]) for buffer in network.outputs],
        layers=layers,
        stages=stage_rows,
        symbol_count=len(library.axes),
        held_outputs=[places[i].at if i in held else 0 for i in network.outputs],
        stack=stack,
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


def _test_data(network: Network) -> bytes:
    """For the network at each of some sizes, in the order in which check/model.c reads it."""
    cases, tolerance = list[bytes](), 0.0
    for values in self_test_sizes(network):
        if network.call_counter is not None:  # each case is one more call
            network = replace(network, constants=network.constants | {network.call_counter: np.array([len(cases)])})
        for rng in map(np.random.default_rng, range(_ATTEMPTS)):
            inputs = {i: _input(rng, network, i, values) for i in network.inputs}
            if fixed := _fixed(network, values, inputs):
                same_draws = copy.deepcopy(rng)  # so that the noise is measured in the same windows
                samples = _samples(rng, fixed, inputs)
                cases.append(_case_data(fixed, inputs, samples))
                tolerance = max(tolerance, _tolerance(fixed), 2 * _rounding_noise(same_draws, fixed, inputs, samples))
                break
    return struct.pack("<dq", tolerance, len(cases)) + b"".join(cases)


def _fixed(network: Network, values: Mapping[str, int], inputs: Mapping[int, Encoded]) -> Network | None:
    """The network at the sizes that these inputs give it, or None if it cannot take those."""
    if not network.readouts:
        return network.at(values) if values else network
    with suppress(InputError):
        return network.at(network.sizes_for([array.values.read() for array in inputs.values()]))
    return None


def _input(rng: Rng, network: Network, buffer: int, values: Mapping[str, int]) -> Encoded:
    """Integers that are read as sizes get their typical values. Those that may lead to sizes are small, but not 0."""
    tensor = network.buffers[buffer]._replace(shape=substituted(network.buffers[buffer].shape, values))
    element = DTYPES[tensor.dtype].numpy
    if not network.readouts or tensor.dtype not in ("i32", "i64"):
        return generated(rng, tensor, random_input(rng, (EXAMPLES,), tensor.dtype))
    for copied in (step.buffers[1] for step in network.steps if step.problem.op == Copy.op and buffer in step.buffers):
        if len(names := network.readouts.get(copied, ())) == tensor.size:
            return stored(np.array([network.symbols[name] for name in names], element).reshape(tensor.shape))
    return generated(rng, tensor, np.array([1, 8], element))


def _samples(rng: Rng, network: Network, inputs: Mapping[int, Encoded]) -> dict[int, Sample]:
    """The reference's result in some windows of each output that is not empty."""
    tensors, given = network.buffers, {buffer: array.values for buffer, array in inputs.items()}
    given |= {i: LazyArray(array.shape, array.take) for i, array in (network.constants | network.empty_arrays).items()}
    operations = [Operation(step.problem, step.constants, step.buffers) for step in network.steps]
    filled = {i: tensors[i] for i in network.outputs if tensors[i].size}
    return dict(zip(filled, output_samples(rng, operations, given, filled, exact=False), strict=True))


def _rounding_noise(rng: Rng, network: Network, inputs: Mapping[int, Encoded], samples: Mapping[int, Sample]) -> float:
    """How far a quantized network's outputs move if some values in each layer round the other way.

    One such value turns many more in the next layer, so in a deep network a single tie moves them as far.
    """
    if not any(isinstance(problem, Scaled) for problem in network.problems):
        return 0.0
    steps = [
        step._replace(operands={**step.operands, "scale": step.operands["scale"] * _NUDGE})
        if isinstance(step.problem, Scaled)
        else step
        for step in network.steps
    ]
    nudged = _samples(rng, replace(network, steps=steps), inputs)
    return max((sample.distance(nudged[i]) for i, sample in samples.items()), default=0.0)


def _case_data(network: Network, inputs: Mapping[int, Encoded], samples: Mapping[int, Sample]) -> bytes:
    tensors = network.buffers
    data = [integers(*tensors[i].shape) + array.data for i, array in inputs.items()]
    for i in network.outputs:
        data.append(integers(*tensors[i].shape) + (samples[i].encode(samples[i].norms()) if i in samples else b""))
    return b"".join(data)


def _tolerance(network: Network) -> float:
    """The relative L2 error allowed: ten times a convolution's, in the coarsest of the network's dtypes."""
    rounding = 10 * max(float_tolerance(tensor.dtype, roundings=2) for tensor in network.buffers)
    rounding = max([rounding, *(10 * p.tolerance for p in network.problems if getattr(p, "precision", None))])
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
