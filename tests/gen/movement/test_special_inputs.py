"""Inputs that random valid data never has: stray indices, bad blocks, NaN and ties, and offsets near the limit."""

import random

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.movement.c.shuffles import plan_shuffles
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.pooling import INDEX_MODES
from kernelwright.tuner.check import Bench, Case
from tests.support.draws import fault


def default_fault(spec, problem, inputs, algorithm=None):
    device, constants = open_device(spec), problem.prepare(**problem.sample_operands(np.random.default_rng(0)))
    variant = next(v for v in VariantSpace(problem, device.target).guesses() if algorithm in (None, v.algorithm))
    case = Case(inputs, constants, problem.reference(inputs, constants), problem.tolerance)
    return fault(device, device.target, problem, variant, case)


@pytest.mark.parametrize(("mode", "depth"), [*((mode, ()) for mode in INDEX_MODES), ("window", (3,)), ("plane", (3,))])
def test_every_index_in_range_lands_and_no_other_writes(device, mode, depth):
    # Each mode meets both layouts and both algorithms, between the two back ends.
    turn = INDEX_MODES.index(mode) + (device == "cpu")
    for algorithm, layout in zip(
        ("unpool_select", "unpool_scatter"), ("NCHW", "NHWC", "NCHW")[turn % 2 :], strict=False
    ):
        padding, dtype = int(algorithm == "unpool_scatter"), ("f32", "u8", "f16")[turn % 3]
        sizes = {"input": (2, 12, *depth, 5, 20), "size": (*(2 * side for side in depth), 11, 41)}
        problem = kw.MaxUnpool(**sizes, kernel=2, padding=padding, index_mode=mode, layout=layout, dtype=dtype)
        rng, limit = np.random.default_rng(0), problem.index_limit
        _, indices = problem.sample_inputs(rng)
        odd = np.concatenate(
            [rng.integers(0, limit, 24), [0, limit - 1, limit, limit + 1, 2**31 - 1, 2**31, 2**32 - 1]]
        )
        indices.flat[rng.choice(indices.size, odd.size, replace=False)] = odd
        # Duplicates hold one value, so that there is one right answer.
        x = rng.integers(1, 100, problem.outputs[0].size).astype(DTYPES[dtype].numpy)[problem.destinations(indices)]
        assert not (wrong := default_fault(device, problem, [x, indices], algorithm)), wrong


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_pooling_keeps_pytorch_s_rules_for_ties_zeros_and_nan(device, layout, dtype):
    problem = kw.MaxPool(
        input=(1, 9, 9, 38), kernel=3, stride=2, padding=1, dilation=(1, 2), indices=True, layout=layout, dtype=dtype
    )
    values = np.array([-np.inf, -1, -0.0, 0, 6e-8, np.inf, np.nan, -np.nan], DTYPES[dtype].numpy)
    x = np.random.default_rng(0).choice(values, problem.input_shape, p=[0.76, *[0.05] * 4, 0.02, 0.01, 0.01])
    assert not (wrong := default_fault(device, problem, [x])), wrong


def test_moved_floats_keep_all_their_bits(device):
    bits = np.random.default_rng(0).integers(0x7F800000, 0x7FFFFFFF, (1, 4, 2, 16), dtype=np.uint32)
    (expected,) = kw.DepthToSpace(input=bits.shape, block=2, dtype="u32").reference([bits], {})
    np.testing.assert_array_equal(kw.depth_to_space(bits.view(np.float32), 2, device=device).view(np.uint32), expected)


def test_signed_bilinear_rounds_to_nearest_below_zero_too(device):
    x = np.random.default_rng(0).integers(-128, 128, (1, 2, 7, 9), dtype=np.int8)
    (exact,) = kw.Upsample(input=x.shape, size=(17, 31), mode="bilinear").reference([x.astype(np.float32)], {})
    assert np.abs(kw.upsample(x, size=(17, 31), mode="bilinear", device=device) - exact).max() <= 0.5001


# Cropped so far that three blocks give its output's shape.
CROPPED = kw.BatchToSpace(input=(4, 3, 6, 20), block=2, crop=(1, 1, 6, 21), runtime_block=True)


def test_one_plan_serves_each_block_that_gives_its_output(device):
    plan, (x, _) = kw.Runtime(device).plan(CROPPED), Case.draw(CROPPED).inputs
    for h, w in ((2, 2), (1, 4), (4, 1)):
        fixed = kw.BatchToSpace(input=x.shape, block=(h, w), crop=(1, 1, 6 * h - 6, 20 * w - 19))
        np.testing.assert_array_equal(plan(x, np.int32([h, w])), fixed.reference([x], {})[0])
    for block in ((2, 3), (-2, -2), (0, 4), (65536, 65536)):
        with pytest.raises(kw.InputError, match="does not give this plan's output shape"):
            plan(x, block)


def test_a_bad_block_that_only_the_kernel_sees_writes_nothing(device):
    opened, case = open_device(device), Case.draw(CROPPED)
    program = opened.build(render(CROPPED, opened.target, VariantSpace(CROPPED, opened.target).default()), Cache())
    untouched = [np.full_like(case.expected[0], np.nan)]
    for block in ((0, 0), (-2, -2), (2, 3), (2**31 - 1, 2), (-(2**31), -1), (2**30 + 1, 4)):
        assert Bench(opened, Case([case.inputs[0], np.int32(block)], {}, untouched, 0)).check(program)[1] is None


def test_offsets_near_the_size_limit_are_right():
    # Untouched pages of zeros take no memory, and the output is small.
    x = np.zeros((1, 1, 46000, 46000), np.uint8)
    x[0, 0, 45000, 45000], x[0, 0, 45001, 45001] = 7, 9
    assert kw.upsample(x, size=46)[0, 0, -1, -1] == 7
    y, indices = kw.max_pool(x, 2, stride=1000, indices=True)
    assert (y[0, 0, -1, -1], indices[0, 0, -1, -1]) == (9, 45001 * 46000 + 45001)


def test_shuffles_give_the_wanted_elements_from_loads_within_them():
    rng, planned = random.Random(0), 0
    for _ in range(200):
        wanted = [[rng.choice([None, *range(5, 30)]) for _ in range(8)] for _ in range(3)]
        if shuffles := plan_shuffles(wanted):
            vectors = {name: list(range(start, start + 8)) for name, start in shuffles.loads.items()}
            names = vectors | {"zeros": [None] * 8, "MIX": lambda a, b, *lanes: [(a + b)[lane] for lane in lanes]}
            assert [eval(result, names) for result in shuffles.results] == wanted
            offsets = [offset for vector in wanted for offset in vector if offset is not None]
            assert all(min(offsets) <= start <= max(offsets) - 7 for start in shuffles.loads.values())
            planned += 1
    assert planned > 100


def test_window_indices_unpool_in_one_launch_on_a_gpu():
    target, problem = PROFILES["desktop-gpu"], kw.MaxUnpool(input=(1, 8, 6, 8), kernel=2, index_mode="window")
    kernel = render(problem, target, VariantSpace(problem, target).default())
    assert [launch.function for launch in kernel.launches] == ["select_taps"]
