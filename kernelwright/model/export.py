"""A network as part of an exported C project: one function that runs it, and its weights in a file beside it."""

import hashlib
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelwright.gen.export.library import Device, Library
from kernelwright.gen.export.project import MARK, c_string, project_files
from kernelwright.gen.kernel import ALIGNMENT, round_up
from kernelwright.gen.render import render_template
from kernelwright.model.arena import plan_arena
from kernelwright.model.network import Network
from kernelwright.ops import MaxPool
from kernelwright.ops.dtypes import Array, random_array

WEIGHTS_PATH = "model.weights"
_CASE_PATH = "check/model.bin"
_TITLE_BYTES = 128
# Scratch must start on a multiple of the device's base alignment, and no known device asks for more.
_OPENCL_ALIGNMENT = 4096


def model_project(
    network: Network, devices: Sequence[Device], prefix: str, flags: Sequence[str]
) -> tuple[Library, dict[str, bytes]]:
    """The network's kernels, and the files of their project with the model's added."""
    library = Library({f"{i}: {problem.name}": problem for i, problem in enumerate(network.problems)}, devices)
    alignment = _OPENCL_ALIGNMENT if library.has("opencl") else ALIGNMENT

    # The graph's own constants come first, in the file and in the arena alike. Then come each layer's.
    payload, resident = bytearray(), {}
    for buffer, array in network.constants.items():
        resident[buffer] = _append(payload, array, alignment)
    resident_bytes = len(payload)
    stored = []
    for step in network.steps:
        constants = step.constants()
        stored.append([_append(payload, constants[tensor.name], ALIGNMENT) for tensor in step.problem.constants])

    # Scratch is sized at start-up, with the variant and the threads. It lies above the tensors alive in its step.
    arena = plan_arena(network, [0] * len(network.steps), alignment)
    places = {buffer: ("ARENA", resident_bytes + offset) for buffer, offset in arena.buffers.items()}
    places |= {buffer: ("ARENA", offset) for buffer, offset in resident.items()}
    places |= {buffer: ("INPUT", position) for position, buffer in enumerate(network.inputs)}
    places |= {buffer: ("OUTPUT", position) for position, buffer in enumerate(network.outputs)}

    structure = repr([alignment, [(step.problem.key, step.buffers) for step in network.steps]])
    context: dict[str, Any] = {
        "kw": prefix,
        "KW": prefix.upper(),
        "cpu": library.has("c"),
        "opencl": library.has("opencl"),
        "text": c_string,
        "network": network,
        "places": places,
        "stored": stored,
        "scratch_offsets": [resident_bytes + top for top in arena.tops],
        "resident_bytes": resident_bytes,
        "payload_bytes": len(payload),
        "title": f"{MARK.decode()}: weights for the network {hashlib.sha256(structure.encode()).hexdigest()[:16]}\n",
        "title_bytes": _TITLE_BYTES,
        "weights_path": WEIGHTS_PATH,
        "case_path": _CASE_PATH,
        "tolerance": _tolerance(network),
    }

    def rendered(template: str) -> str:
        return render_template(f"export/model/{template}.mako", **context)

    extra = {
        WEIGHTS_PATH: _title(context["title"]) + payload + struct.pack("<I", zlib.adler32(payload)),
        _CASE_PATH: _title(f"{MARK.decode()}: the model's self-test data\n") + _case(network),
        "src/model.c": rendered("source").encode(),
        "check/model.c": rendered("check").encode(),
    }
    if context["cpu"]:
        extra["examples/model.c"] = rendered("example").encode()
    return library, project_files(library, prefix, flags, rendered("declarations"), extra)


def _title(text: str) -> bytes:
    return text.encode().ljust(_TITLE_BYTES, b"\0")


def _append(payload: bytearray, array: Array, alignment: int) -> int:
    start = len(payload)
    payload += array.tobytes().ljust(round_up(array.nbytes, alignment), b"\0")
    return start


def _case(network: Network) -> bytes:
    """Random inputs, and the outputs that the NumPy references give for them, as floats."""
    rng = np.random.default_rng(0)
    inputs = [random_array(rng, *network.buffers[i][1:]) for i in network.inputs]
    outputs = [output.astype(np.float32) for output in network.reference(inputs)]
    return b"".join(array.tobytes() for array in inputs + outputs)


def _tolerance(network: Network) -> float:
    """The relative L2 error allowed. Where two values of a window nearly tie, rounding moves a pooling index."""
    halves = any(tensor.dtype == "f16" for tensor in network.buffers)
    if any(isinstance(problem, MaxPool) and problem.indices for problem in network.problems):
        return 0.3 if halves else 0.05
    return 2e-2 if halves else 1e-4
