"""Values that the random problems lack: NaNs, infinities and ties."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.ops.indexing import Gather
from kernelwright.ops.reduction import Reduce
from kernelwright.ops.resized_argmax import ResizedArgMax
from kernelwright.ops.scans import TopK

NAN, INF = np.nan, np.inf
LINES = np.float32([[1, NAN, 3, NAN], [2, 5, 5, 2], [-INF] * 4, [0.0, -0.0, -1, INF]])


@pytest.mark.parametrize(
    ("problem", "wanted"),
    [
        (Reduce(input=(4, 4), axes=[1], operation="argmax"), [1, 1, 0, 3]),
        (Reduce(input=(4, 4), axes=[0], operation="argmin"), [2, 0, 2, 0]),
        (ResizedArgMax(input=(1, 4, 1, 4), layout="NHWC", scale=1, operation="last_argmax"), [3, 2, 3, 3]),
        (TopK(input=(4, 4), axis=1, count=2), [1, 3, 1, 2, 0, 1, 3, 0]),
    ],
    ids=["rows", "columns", "resized", "top_k"],
)
def test_a_nan_ranks_as_infinity_and_ties_go_by_place(problem, wanted, device):
    x = LINES.reshape(problem.inputs[0].shape)
    result = kw.Runtime(device).plan(problem)(x)
    indices = result[1] if isinstance(result, tuple) else result
    assert indices.ravel().tolist() == problem.reference([x], {})[-1].ravel().tolist() == wanted


@pytest.mark.parametrize(("dtype", "bits"), [("i32", 32), ("i64", 64)])
def test_the_indices_that_run_under_the_sanitizers_leave_the_range_in_every_way(dtype, bits):
    problem = Gather(input=(5,), axis=0, selection=(8,), indices=(8, 1), index_dtype=dtype)
    indices = np.sort(problem.sample_inputs(np.random.default_rng(0))[1].ravel()).tolist()
    assert indices[:2] == [-(2 ** (bits - 1)), -6] and indices[-2] == 5 and indices[-1] > 2 ** (bits - 3)


def test_scores_without_near_ties_are_found_even_at_a_large_scale():
    problem = ResizedArgMax(input=(1, 3, 2, 2), size=(400, 400), mode="bilinear")
    (x,) = problem.sample_inputs(np.random.default_rng(0))
    scores = np.sort(kw.Upsample(input=problem.input, size=problem.size, mode="bilinear").reference([x], {})[0], 1)
    assert (scores[:, -1] - scores[:, -2]).min() > 1e-6
