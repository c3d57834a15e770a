"""The functions of formulas over the whole range of a float, where random tests only see -1 to 1."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.ops.arrays import Elementwise

SIZES = np.concatenate([np.geomspace(1e-30, 1e30, 200), np.linspace(0, 12, 500), [50, 87, 89, 200, np.inf, np.nan]])
VALUES = np.float32([*SIZES, *-SIZES])


@pytest.mark.parametrize("step", [["exp"], ["erf"], ["softplus"], ["sqrt"], ["elu", 0.5], ["min", "input1"]], ids=str)
def test_function_is_accurate_and_keeps_nan_and_infinity(step, device):
    inputs = [VALUES, VALUES[::-1].copy()][: 1 + ("input1" in step)]
    formula = [[step[0], "input0", *step[1:]]]
    problem = Elementwise(input=VALUES.shape, formula=formula, others=[x.shape for x in inputs[1:]])
    (expected,) = problem.reference(inputs, {})
    np.testing.assert_allclose(kw.Runtime(device).plan(problem)(*inputs), expected, rtol=1e-6, atol=1e-37)
