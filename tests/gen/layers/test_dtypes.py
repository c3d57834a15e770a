"""Kernels on integers and booleans, with the values at which C's own operators overflow, trap or are undefined."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.ops.arrays import Elementwise
from kernelwright.ops.dtypes import DTYPES, converted
from kernelwright.ops.elementwise import ANY, OPERATORS

FLOATS = [0, -0.0, 0.5, -0.99, 1, -1, 2.5, 3.5, -7.5, 255.9, 300, -129, 7e4, 2**31, -(2**31), 3e9, 2**63, -1e19, 2e19]


def edges(dtype):
    if DTYPES[dtype].is_float:
        return converted(np.array([*FLOATS, np.inf, -np.inf, np.nan]), dtype)
    low, high = DTYPES[dtype].limits
    wanted = {low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 100, 2**32 + 5, high - 1, high}
    return np.array(sorted(value for value in wanted if low <= value <= high), DTYPES[dtype].numpy)


def test_a_float_is_truncated_and_an_integer_wraps_around():
    values = np.float32([-1.9, 300.7, np.nan, 3e9, -np.inf])
    assert converted(values, "i32").tolist() == [-1, 300, 0, 2**31 - 1, -(2**31)]
    assert converted(values, "u8").tolist() == [255, 44, 0, 255, 0]
    assert converted(values, "bool").all()
    assert converted(np.int64([2**32 + 5, -1]), "u32").tolist() == [5, 2**32 - 1]


@pytest.mark.seeds(3)
def test_every_operator_gives_its_reference_at_the_edges_of_a_dtype(seed, device):
    dtype = ("f32", "i8", "i64", "bool", "u8", "u32", "i32", "u64", "i16", "u16")[seed % len(ANY)]
    formula, results = [], []

    def add(operator, *operands):
        formula.append([operator, *operands])
        return f"step{len(formula) - 1}"

    # One kernel computes them all: row i of its output is operator i, in 64 bits.
    exact = [op for op in OPERATORS.values() if dtype in op.dtypes and (dtype != "f32" or op.jumps or op.result)]
    exact = [op for op in exact if not (op.conditions or op.numbers)]
    for operator in exact:
        value = add(operator.name, *["input0", "input1"][: operator.operands])
        results.append(value if (operator.result or dtype) == "i64" else add("to_i64", value))
    result = results[0]
    for row, value in enumerate(results[1:]):
        result = add("where", add("equal", "input2", f"constant{row}"), value, result)
    x, rows = edges(dtype), np.arange(len(results), dtype=np.int32).reshape(-1, 1, 1)
    inputs = [x.reshape(1, 1, -1), x.reshape(1, -1, 1), rows]
    constants = {f"constant{i}": row[None] for i, row in enumerate(rows[1:])}
    problem = Elementwise(
        input=inputs[0].shape,
        others=[array.shape for array in inputs[1:]],
        constant_shapes=[(1, 1, 1)] * len(constants),
        formula=formula,
        dtype="i64",
        operand_dtypes=[dtype, dtype] + ["i32"] * len(results),
    )
    got, (expected,) = kw.Runtime(device).plan(problem, **constants)(*inputs), problem.reference(inputs, constants)
    for operator, row, wanted in zip(exact, got, expected, strict=True):
        np.testing.assert_array_equal(row, wanted, err_msg=operator.name)
