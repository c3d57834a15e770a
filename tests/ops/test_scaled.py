"""8-bit convolutions with an epilogue in floats, whose fields also come from tables and workload files."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.ops import problem_from_dict

ROUNDED = [["round_to_u8", "input0"]]
FIELDS = {"op": "conv", "input": [1, 2, 1, 2], "out_channels": 1, "kernel": 1, "dtype": "u8", "output_dtype": "u8"}


def test_sums_are_scaled_rounded_to_even_and_saturated():
    problem = problem_from_dict(FIELDS | {"input": [1, 2, 1, 4], "fused": ROUNDED})
    constants = problem.prepare(weights=np.int8([[[[3]], [[-2]]]]), bias=[1.0], scale=[0.5], quant=[10, 0])
    x = np.uint8([[[[11, 13, 255, 0]], [[10, 10, 10, 255]]]])
    assert problem.reference([x], constants)[0].ravel().tolist() == [2, 6, 255, 0]
    assert problem_from_dict(problem.to_dict()) == problem


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": "f32"}, "output_dtype is for a convolution of u8 or i8 data"),
        ({}, "the formula gives f32, but output_dtype is u8"),
        ({"output_dtype": "i32"}, "output_dtype 'i32' is not supported"),
        ({"fused": [["add", "input0", "input1"]]}, "residual_dtypes must list a dtype for each"),
        ({"fused": [["to_i32", "input0"], ["to_u8", "step0"]]}, "only on floats, booleans and 8-bit integers"),
        ({"fused": [*ROUNDED, ["look_up", "step0", "step0"]]}, "a table must be the second operand of look_up"),
        ({"fused": [*ROUNDED, ["add", "step0", "table0"]]}, "a table must be the second operand of look_up"),
    ],
)
def test_wrong_fields_are_refused(changes, message):
    with pytest.raises(kw.InputError, match=message):
        problem_from_dict(FIELDS | changes)
