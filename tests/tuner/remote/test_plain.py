"""Plain kernel files on a board."""

import numpy as np

import kernelwright as kw
from kernelwright.workloads import read_workload
from tests.support.plain import small_examples


def test_scalars_scratch_and_local_memory_reach_a_boards_opencl_device(board, opencl, tmp_path):
    reduction = read_workload(small_examples(tmp_path)).only(["reduction"]).problems
    (result,) = kw.tune(reduction, "opencl", trials=2, remote=board.address)
    assert (result.error, result.failures) == (None, {})


def test_a_board_restores_an_inout_array_before_each_check(board):
    text = "void add(int n, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] += x[i] + ERROR * 1e-9; }"
    arguments = {"n": 9, "x": np.ones(9), "y": {"value": np.ones(9), "role": "inout"}}
    result = kw.tune_kernel(
        text, "add", arguments, {"ERROR": [1, 0]}, language="c", expected=lambda n, x, y: x + y, remote=board.address
    )
    assert (result.variant.params, result.failures) == ({"ERROR": 0}, {"wrong": 1})
