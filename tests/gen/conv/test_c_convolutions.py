import dataclasses

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.conv.c.base import MAX_THREAD_SCRATCH
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuner.check import Bench, Case


def fault(problem, algorithm, case=None, **params):
    device = open_device("cpu")
    space = VariantSpace(problem, device.target)
    guess = next(variant for variant in space.guesses() if variant.algorithm == algorithm)
    kernel = render(problem, device.target, Variant(algorithm, {**guess.params, **params}))
    return Bench(device, case or Case.draw(problem)).check(device.build(kernel, Cache()))[1]


@pytest.mark.parametrize(
    ("size", "kernel", "blocks"),
    [((8, 8), 3, (4, 4)), ((1, 64), (1, 3), (1, 6)), ((1, 64), (1, 7), (1, 2)), ((1, 64), (1, 11), (3, 4))],
)
def test_the_largest_winograd_blocks_stay_accurate_on_long_sums_of_positive_inputs(size, kernel, blocks):
    problem = kw.Conv(input=(1, 2048, *size), out_channels=16, kernel=kernel, padding="same_upper")
    case = Case.draw(problem)
    inputs = [np.abs(case.inputs[0])]
    case = dataclasses.replace(case, inputs=inputs, expected=problem.reference(inputs, case.constants))
    assert fault(problem, "winograd", case, block_y=blocks[0], block_x=blocks[1]) is None


@pytest.mark.parametrize(
    ("operator", "size", "kernel", "dilation", "layout", "algorithm", "blocks"),
    [
        (kw.Conv, (3, 77), (1, 11), (1, 5), "NHWC", "winograd", (4, 3)),
        (kw.ConvTranspose, (4, 41), (1, 7), 1, "NCHW", "winograd_points", (4, 4)),
        (kw.Conv, (4, 2, 50), (2, 1, 9), (1, 1, 2), "NCHW", "winograd", (3, 3)),
    ],
)
def test_a_long_filter_is_nested(operator, size, kernel, dilation, layout, algorithm, blocks):
    problem = operator(input=(2, 9, *size), out_channels=20, kernel=kernel, dilation=dilation, padding=1, layout=layout)
    assert fault(problem, algorithm, block_y=blocks[0], block_x=blocks[1]) is None


@pytest.mark.skipif(not open_device("cpu").target.has("avx2"), reason="streams whole cache lines, with AVX2")
@pytest.mark.parametrize(("algorithm", "layout"), [("gemm", "NHWC"), ("winograd", "NHWC"), ("rows", "NCHW")])
def test_streamed_outputs_are_right(algorithm, layout):
    problem = kw.ConvTranspose(input=(1, 8, 67, 131), out_channels=32, kernel=4, stride=2, layout=layout)
    whole_lines = {"width": 4096, "tile": 512} if algorithm == "rows" else {}
    assert fault(problem, algorithm, stream=True, **whole_lines) is None


@pytest.mark.parametrize("exponent", [-31, -9, 0, 3, 29])
def test_requantization_is_exact_at_every_scale_and_for_extreme_sums(exponent, device):
    problem = kw.Conv(input=(1, 3, 2, 9), out_channels=24, kernel=1, dtype="i8")
    rng = np.random.default_rng(1)
    operands = problem.sample_operands(rng) | {
        "bias": np.array([s * (2**b - 70000 * (b == 31)) for b in range(9, 32, 2) for s in (1, -1)], np.int32),
        "input_quant": kw.Quant(1.0, 5),
        "weight_quant": kw.Quant(rng.uniform(0.5, 1, 24) * 2.0**exponent),
        "output_quant": kw.Quant(1.0, -3),
    }
    (x,) = problem.sample_inputs(rng)
    (expected,) = problem.reference([x], problem.prepare(**operands))
    np.testing.assert_array_equal(kw.Runtime(device).plan(problem, **operands)(x), expected)


@pytest.mark.parametrize("profile", ["avx2", "avx512", "neon"])
def test_scratch_does_not_grow_with_the_image(profile):
    problem = kw.ConvTranspose(input=(1, 64, 1080, 1920), out_channels=64, kernel=4, stride=2, padding=1)
    target = PROFILES[profile]
    kernel = render(problem, target, VariantSpace(problem, target).default())
    assert kernel.scratch_layout(threads=1)[1] <= MAX_THREAD_SCRATCH


@pytest.mark.parametrize(
    "fields",
    [
        {"input": (1, 2048, 33, 33), "out_channels": 256, "kernel": 3, "dilation": 36, "padding": 36},
        {"input": (1, 4096, 40, 40), "out_channels": 8, "kernel": 32},
        {"input": (1, 1, 1, 1), "out_channels": 1, "kernel": 1},
        {"input": (512, 3, 1, 1), "out_channels": 100000, "kernel": 1},
    ],
)
def test_extreme_layers_have_a_default(fields, layout):
    assert VariantSpace(kw.Conv(**fields, layout=layout), PROFILES["avx2"]).default().algorithm


@pytest.mark.parametrize("channels", [1, 3])
def test_folded_phases_keep_a_short_source_at_the_largest_stride(channels):
    problem = kw.ConvTranspose(
        input=(1, 2, 1, 4), out_channels=channels, kernel=(1, 8192), stride=(1, 4096), layout="NHWC"
    )
    target = PROFILES["avx2"]
    folded = next(variant for variant in VariantSpace(problem, target).guesses() if variant.params.get("fold"))
    assert len(render(problem, target, folded).body) < 500_000
    assert fault(problem, "gemm", fold=True) is None


def test_weights_that_pass_the_size_limit_once_packed_are_refused_by_name():
    problem = kw.Conv(name="deep", input=(1, 2**29, 1, 1), out_channels=1, kernel=1)
    with pytest.raises(kw.InputError, match="deep is too large"):
        VariantSpace(problem, PROFILES["avx2"]).default()


def test_direct_stores_and_lookahead_are_right_on_a_large_input():
    problem = kw.ConvTranspose(
        input=(2, 70, 61, 67), out_channels=64, kernel=4, stride=2, padding=1, layout="NHWC", activation="relu"
    )
    assert fault(problem, "gemm", direct=True, lookahead=True) is None
