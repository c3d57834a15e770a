"""Kernels on integers and booleans, with the values at which C's own operators overflow, trap or are undefined."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.ops.arrays import Elementwise
from kernelwright.ops.dtypes import DTYPES, converted
from kernelwright.ops.elementwise import ANY, OPERATORS
from kernelwright.ops.formula import Formula, Step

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


def exact_operators(dtype):
    """Those whose results, as whole numbers, no rounding can change."""
    taking = [operator for operator in OPERATORS.values() if dtype in operator.dtypes and not operator.conditions]
    return [
        operator
        for operator in taking
        if not operator.numbers and (dtype != "f32" or operator.jumps or operator.result)
    ]


def table(dtype, count):
    """A formula on every pair of `count` values, whose row i is operator i in i64. It spares a kernel for each."""
    formula = []

    def add(operator, *operands):
        formula.append([operator, *operands])
        return f"step{len(formula) - 1}"

    def result(operator):
        value = add(operator.name, *["input0", "input1"][: operator.operands])
        return value if (operator.result or dtype) == "i64" else add("to_i64", value)

    first, *others = exact_operators(dtype)
    chosen = result(first)
    for row, operator in enumerate(others):
        chosen = add("where", f"constant{row}", result(operator), chosen)
    return Elementwise(
        input=(1, 1, count),
        others=[(1, count, 1)],
        constant_shapes=[(1 + len(others), 1, 1)] * len(others),
        formula=formula,
        dtype="i64",
        operand_dtypes=[dtype] * 2 + ["bool"] * len(others),
    )


def test_integer_operators_have_a_result_where_c_has_none():
    def of(name, x, y):
        return (
            Formula([Step([name, "input0", "input1"])]).evaluate({"input0": np.int8(x), "input1": np.int8(y)}).tolist()
        )

    assert of("div", [-7, 7, -128], [2, 0, -1]) == [-3, 0, -128]
    assert of("mod", [-7, 7, -128], [2, 0, -1]) == [1, 0, 0]
    assert of("pow", [2, -1, 3, -1], [-1, -3, 4, 100]) == [0, -1, 81, 1]


@pytest.mark.seeds(2)
def test_every_operator_gives_its_reference_at_the_edges_of_a_dtype(seed, device):
    dtype = ("f32", "i8", "bool", "i64", "u8", "u32", "i32", "u64", "i16", "u16")[seed % len(ANY)]
    x, operators = edges(dtype), exact_operators(dtype)
    problem, inputs = table(dtype, len(x)), [x[None, None], x[None, :, None]]
    constants = {f"constant{i}": row[:, None, None] for i, row in enumerate(np.eye(len(operators), dtype=bool)[1:])}
    got = kw.Runtime(device).plan(problem, **constants)(*inputs)
    for operator, row, wanted in zip(operators, got, problem.reference(inputs, constants)[0], strict=True):
        np.testing.assert_array_equal(row, wanted, err_msg=operator.name)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"formula": [["sqrt", "input0"]], "operand_dtypes": ["i32"]}, "sqrt cannot take i32"),
        ({"formula": [["is_nan", "input0"]]}, "gives bool, but dtype is f32"),
        ({"formula": [["is_nan", "input0"]], "dtype": "bool"}, "needs operand_dtypes"),
    ],
)
def test_a_formula_whose_dtypes_do_not_fit_is_refused(fields, words):
    with pytest.raises(kw.InputError, match=words):
        Elementwise(input=(4,), **fields)
