"""The data of `make check`: seeds for the inputs, and samples of what the NumPy references give for them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernelwright.gen.export.library import Entry
from kernelwright.gen.export.reference import Operation, Request, compute
from kernelwright.gen.export.samples import Sample, sample_windows
from kernelwright.gen.export.seeded_arrays import Encoded, generated, pooled, stored, stored_bytes
from kernelwright.ops import MaxUnpool, Problem, Quant, Tensor
from kernelwright.ops.custom import CustomProblem, sampled_arrays, tolerances
from kernelwright.ops.dtypes import ALL_DTYPES, DTYPES, Array, Rng, dtype_name
from kernelwright.ops.problem import sample_tensor
from kernelwright.ops.windows import LazyArray

# An input up to this size, such as a run-time block, is stored as it is.
_MAX_STORED = 16
# How many elements are drawn to learn the range of an input's values.
EXAMPLES = 4096
_ABSENT = stored_bytes(b"")


def kernel_test(entry: Entry) -> bytes:
    """One kernel's data, in the order in which check/kernels.c reads it."""
    problem, rng = entry.problem, np.random.default_rng(0)
    if isinstance(problem, CustomProblem):
        return _own_kernel_test(rng, entry, problem)
    inputs = _inputs(rng, problem)
    constants, raw_data, plain_data = _operands(rng, entry)
    buffers = range(len(inputs) + len(problem.outputs))
    operation = Operation(problem, lambda: constants, buffers)
    given = {buffer: array.values for buffer, array in enumerate(inputs)}
    samples = output_samples(rng, [operation], given, dict(operation.outputs), exact=not problem.tolerance)
    expected = [sample.encode(sample.bounds(problem.tolerance)) for sample in samples]
    initial = len(problem.outputs) * _ABSENT
    return b"".join([*(array.data for array in inputs), raw_data, *expected, initial, plain_data])


def _own_kernel_test(rng: Rng, entry: Entry, problem: CustomProblem) -> bytes:
    """Its reference takes whole arrays. Those that it samples itself are stored, since C cannot know their rules."""
    is_random = type(problem).sample_inputs is CustomProblem.sample_inputs
    arrays = {
        name: generated(
            rng, Tensor(name, array.shape, dtype_name(array.dtype, among=ALL_DTYPES)), array.flat[:EXAMPLES]
        )
        if is_random and array.size > _MAX_STORED
        else stored(array)
        for name, array in sampled_arrays(problem, rng).items()
    }
    constants, raw_data, plain_data = _operands(rng, entry)
    outputs = problem.reference([array.values.read() for array in arrays.values()], constants)
    expected = []
    for tensor, output, tolerance in zip(problem.outputs, outputs, tolerances(problem), strict=True):
        tensor = tensor._replace(shape=tensor.shape or (1,))
        windows = sample_windows(rng, tensor.shape)
        sample = Sample(tensor, windows, [output.reshape(tensor.shape)[window] for window in windows], not tolerance)
        expected.append(sample.encode(sample.bounds(tolerance)))
    initial = [arrays[tensor.name].data if tensor.name in arrays else _ABSENT for tensor in problem.outputs]
    return b"".join(
        [*(arrays[tensor.name].data for tensor in problem.inputs), raw_data, *expected, *initial, plain_data]
    )


def output_samples(
    rng: Rng,
    operations: Sequence[Operation],
    given: Mapping[int, LazyArray],
    outputs: Mapping[int, Tensor],
    exact: bool,
) -> list[Sample]:
    """A sample of each of the `outputs`, which are by their buffers' numbers."""
    tensors = {buffer: tensor._replace(shape=tensor.shape or (1,)) for buffer, tensor in outputs.items()}
    windows = {buffer: sample_windows(rng, tensor.shape) for buffer, tensor in tensors.items()}
    wanted = [Request(buffer, tensors[buffer].shape, window) for buffer in tensors for window in windows[buffer]]
    parts = iter(compute(operations, given, wanted))
    return [
        Sample(tensor, windows[buffer], [next(parts) for _ in windows[buffer]], by_bits=exact)
        for buffer, tensor in tensors.items()
    ]


def _inputs(rng: Rng, problem: Problem) -> list[Encoded]:
    def examples(tensor: Tensor) -> Array:
        return sample_tensor(problem, rng, tensor._replace(shape=(EXAMPLES,)))

    if isinstance(problem, MaxUnpool):
        return pooled(rng, problem, examples(problem.inputs[0]))
    return [
        generated(rng, tensor, examples(tensor))
        if tensor.size > _MAX_STORED
        else stored(sample_tensor(problem, rng, tensor))
        for tensor in problem.inputs
    ]


def _operands(rng: Rng, entry: Entry) -> tuple[dict[str, Array], bytes, bytes]:
    """The kernel's constants, the data for `kw_operands.constants`, and that for the struct's other members.

    A test gives plain weights, bias and scales where a user would, so that it covers their conversion too.
    """
    problem = entry.problem
    operands = problem.sample_operands(rng)
    if entry.takes_constants:
        prepared = problem.prepare(**operands)
        arrays = {tensor.name: _constant(rng, problem, tensor, prepared[tensor.name]) for tensor in problem.constants}
        constants = {name: array.values.read() for name, array in arrays.items()}
        return constants, b"".join(array.data for array in arrays.values()), 2 * _ABSENT + _quants({})
    weights_and_bias = 2 * _ABSENT
    if entry.takes_weights:
        weights = generated(rng, problem.constants[0], operands["weights"])
        operands["weights"] = weights.values.read()
        weights_and_bias = weights.data + stored(operands["bias"].astype(DTYPES[problem.constants[1].dtype].numpy)).data
    return problem.prepare(**operands), len(problem.constants) * _ABSENT, weights_and_bias + _quants(operands)


def _constant(rng: Rng, problem: Problem, tensor: Tensor, array: Array) -> Encoded:
    """A vector for each channel is stored, since it repeats past its end. So is what an own kernel samples itself."""
    if isinstance(problem, CustomProblem):
        independent = type(problem).sample_operands is CustomProblem.sample_operands
    else:
        independent = len(tensor.shape) > 1
    return generated(rng, tensor, array) if independent and tensor.size > _MAX_STORED else stored(array)


def _quants(operands: Mapping[str, Any]) -> bytes:
    """The weights' scales if there is one for each channel, and then three `kw_quant`."""
    quants = [operands.get(f"{role}_quant", Quant(1.0)) for role in ("input", "weight", "output")]
    scales = np.array(quants[1].scale, "<f4")
    structs = np.array([(np.ravel(quant.scale)[0], quant.zero_point) for quant in quants], "<f4,<i4")
    return (stored(scales).data if scales.ndim else _ABSENT) + stored_bytes(structs.tobytes())
