"""A network as part of an exported C project: where its tensors lie, its weights file and its self-test data."""

import hashlib
import math
import struct
import zlib
from collections.abc import Sequence

import numpy as np

from kernelwright.gen.export.library import Device, Library
from kernelwright.gen.export.model_part import MARK, Layer, ModelPart, Place, title
from kernelwright.gen.export.project import project_files
from kernelwright.gen.export.reference import Operation
from kernelwright.gen.export.seeded_arrays import generated
from kernelwright.gen.export.self_test import EXAMPLES, output_samples
from kernelwright.gen.kernel import ALIGNMENT, round_up
from kernelwright.model.arena import plan_arena
from kernelwright.model.network import Network
from kernelwright.ops import MaxPool
from kernelwright.ops.dtypes import Array, float_tolerance, random_array
from kernelwright.ops.windows import LazyArray

# Scratch must start on a multiple of the device's base alignment, and no known device asks for more.
_OPENCL_ALIGNMENT = 4096


def model_project(
    network: Network, devices: Sequence[Device], prefix: str, flags: Sequence[str]
) -> tuple[Library, dict[str, bytes]]:
    """The network's kernels, and the files of their project with the model's added."""
    library = Library({f"{i}: {problem.name}": problem for i, problem in enumerate(network.problems)}, devices)
    alignment = _OPENCL_ALIGNMENT if library.has("opencl") else ALIGNMENT
    return library, project_files(library, prefix, flags, _model_part(network, alignment))


def _model_part(network: Network, alignment: int) -> ModelPart:
    # The graph's own constants come first, in the file and in the arena alike. Then come each layer's.
    payload = bytearray()
    resident = {buffer: _append(payload, array, alignment) for buffer, array in network.constants.items()}
    resident_bytes = len(payload)
    stored = []
    for step in network.steps:
        constants = step.constants()
        stored.append([_append(payload, constants[tensor.name], ALIGNMENT) for tensor in step.problem.constants])

    # Scratch is sized at start-up, with the variant and the threads. It lies above the tensors alive in its step.
    arena = plan_arena(network, [0] * len(network.steps), alignment)
    starts, _ = arena.stack.offsets([network.buffers[i].nbytes for i in arena.buffers] + [0] * len(network.steps))
    places = {i: Place("IN_ARENA", resident_bytes + start) for i, start in zip(arena.buffers, starts, strict=False)}
    places |= {buffer: Place("IN_ARENA", offset) for buffer, offset in resident.items()}
    places |= {buffer: Place("IN_CALLERS_ARRAY", i) for i, buffer in enumerate([*network.inputs, *network.outputs])}
    layers = [
        Layer([places[buffer] for buffer in step.buffers], offsets, resident_bytes + top)
        for step, offsets, top in zip(network.steps, stored, starts[len(arena.buffers) :], strict=True)
    ]

    structure = repr([alignment, [(step.problem.key, step.buffers) for step in network.steps]])
    weights_title = f"{MARK}: weights for the network {hashlib.sha256(structure.encode()).hexdigest()[:16]}\n"
    return ModelPart(
        dtype=network.dtype,
        layout=network.layout,
        inputs=[network.buffers[buffer] for buffer in network.inputs],
        outputs=[network.buffers[buffer] for buffer in network.outputs],
        layers=layers,
        title=weights_title,
        payload_bytes=len(payload),
        resident_bytes=resident_bytes,
        weights=title(weights_title) + payload + struct.pack("<I", zlib.adler32(payload)),
        test_data=_test_data(network),
    )


def _append(payload: bytearray, array: Array, alignment: int) -> int:
    start = len(payload)
    payload += array.tobytes().ljust(round_up(array.nbytes, alignment), b"\0")
    return start


def _test_data(network: Network) -> bytes:
    """In the order in which check/model.c reads it."""
    rng, tensors = np.random.default_rng(0), network.buffers
    inputs = {i: generated(rng, tensors[i], random_array(rng, (EXAMPLES,), tensors[i].dtype)) for i in network.inputs}
    given = {buffer: array.values for buffer, array in inputs.items()}
    given |= {buffer: LazyArray(array.shape, array.take) for buffer, array in network.constants.items()}
    operations = [Operation(step.problem, step.constants, step.buffers) for step in network.steps]
    samples = output_samples(rng, operations, given, {i: tensors[i] for i in network.outputs}, exact=False)
    expected = [sample.encode(sample.norms()) for sample in samples]
    return b"".join([struct.pack("<d", _tolerance(network)), *(array.data for array in inputs.values()), *expected])


def _tolerance(network: Network) -> float:
    """The relative L2 error allowed: ten times a convolution's, in the coarsest of the network's dtypes."""
    rounding = 10 * max(float_tolerance(tensor.dtype, roundings=2) for tensor in network.buffers)
    if any(isinstance(problem, MaxPool) and problem.indices for problem in network.problems):
        # Where two values of a window nearly tie, rounding moves an index. The share of such windows grows with the
        # rounding error, and the L2 error with the root of that share.
        return 0.03 + 2 * math.sqrt(rounding)
    return rounding
