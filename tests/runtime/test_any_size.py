"""The one-call functions compile once for all sizes."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.api.any_size import AnySize
from kernelwright.gen.registry import ALGORITHMS, load
from kernelwright.ops.dtypes import random_array

RNG = np.random.default_rng(0)
WEIGHTS = random_array(RNG, (4, 4, 3, 3), "f32")
SIZES = [(1, 2, 2), (4, 6, 10), (2, 34, 18), (1, 8, 130)]


def unpool(x):
    values, indices = kw.max_pool(x, 2, indices=True)
    problem = kw.MaxUnpool(input=values.shape, kernel=2, size=x.shape[2:])
    return kw.max_unpool(values, indices, 2, size=x.shape[2:]), problem.reference([values, indices], {})[0]


def against(kind, function, **options):
    def run(x):
        problem = kind(input=x.shape, **options)
        return function(x, **options), problem.reference([x], problem.prepare())[0]

    return run


def convolve(x):
    weights = WEIGHTS * x.shape[3]  # others in each call
    problem = kw.ConvTranspose(input=x.shape, out_channels=4, kernel=3, stride=2)
    return kw.conv_transpose(x, weights, stride=2), problem.reference([x], problem.prepare(weights=weights))[0]


def resize_to_size(x):
    return against(kw.Upsample, kw.upsample, size=(x.shape[3] + 1, 3 * x.shape[2]), mode="bilinear")(x)


@pytest.mark.parametrize(
    "call",
    [
        convolve,
        unpool,
        resize_to_size,
        against(kw.Upsample, kw.upsample, scale=1.5),
        against(kw.SpaceToBatch, kw.space_to_batch, block=3, padding="same_upper"),
        against(kw.SpaceToDepth, kw.space_to_depth, block=2),
    ],
)
def test_only_the_first_size_builds_a_kernel(call, builds):
    for number, (batch, height, width) in enumerate(SIZES):
        builds.clear()
        got, wanted = call(random_array(RNG, (batch, 4, height, width), "f32"))
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
        assert bool(builds) == (number == 0)


def test_a_kept_plan_serves_sizes_that_return(device):
    for side in (4, 30, 4, 4, 30):
        x = random_array(RNG, (1, 4, side, side), "f32")
        np.testing.assert_array_equal(kw.upsample(x, 2, device=device), x.repeat(2, 2).repeat(2, 3))


def test_a_tuned_size_keeps_its_fixed_variant(tmp_path):
    problem = kw.DepthToSpace(input=(1, 4, 6, 6), block=2)
    (result,) = kw.tune([problem], tables=tmp_path, trials=1)
    layers = AnySize(kw.Runtime(tables=tmp_path))
    plan = layers.kernels(problem).plan({})
    assert (plan.problem, plan.variant, plan.origin) == (problem, result.variant, "tuned")
    assert layers.kernels(problem.replace(input=(1, 4, 6, 7))).problem.has_open_sizes


def test_the_fixed_kernel_serves_where_no_algorithm_takes_open_sizes(monkeypatch, tmp_path):
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path))
    for path, ops, _ in ALGORITHMS:
        if "depth_to_space" in ops:
            monkeypatch.setattr(load(path), "open_sizes", False)
    np.testing.assert_array_equal(*against(kw.DepthToSpace, kw.depth_to_space, block=2)(WEIGHTS))
