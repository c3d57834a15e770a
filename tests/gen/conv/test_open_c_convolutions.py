"""C convolutions with open sizes: their defaults, and the paths that random draws seldom reach."""

import dataclasses

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.conv.c.base import MAX_THREAD_SCRATCH
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.problem import problem_from_dict
from kernelwright.ops.sizes import smaller, symbol
from kernelwright.tuner.check import Bench, Case


def conv(channels, side=32, **fields):
    image = (symbol("n", 1), channels, symbol("h", side), symbol("w", side))
    return kw.Conv(**{"input": image, "out_channels": channels, "kernel": 3, "layout": "NHWC"} | fields)


def with_residual(problem):
    return problem_from_dict(problem.to_dict() | {"fused": [["add", "input0", "input1"]]})


def default_kernel(problem, cores):
    target = dataclasses.replace(PROFILES["avx2"], cores=cores)
    return render(problem, target, VariantSpace(problem, target).default())


def test_the_defaults_scratch_is_the_same_at_every_size():
    # At its typical size, this layer's default is the algorithm whose scratch holds the whole image.
    problem = conv(512, side=14, padding=1)
    assert default_kernel(problem.at_typical_sizes, cores=32).variant.algorithm == "winograd_points"
    kernel = default_kernel(problem, cores=32)
    small, large = (kernel.at({"n": 1, "h": side, "w": side}).scratch_layout(threads=1)[1] for side in (1, 1500))
    assert small == large <= MAX_THREAD_SCRATCH


@pytest.mark.parametrize(("channels", "groups", "side"), [(16, 1, 40), (512, 1, 7), (64, 64, 40)])
def test_a_small_image_still_gives_each_core_a_task(channels, groups, side):
    kernel = default_kernel(conv(channels, side=256, padding=1, groups=groups), cores=8)
    assert kernel.at({"n": 1, "h": side, "w": side}).launches[0].grid[0] >= 8


def test_an_open_input_may_have_a_fixed_output():
    problem = conv(8, input=(1, 8, 4, smaller(symbol("w", 3), 4)), stride=4, padding="same_upper")
    assert problem.output == (1, 8, 1, 1)
    assert default_kernel(problem, cores=2).launches[0].grid == (1,)


@pytest.mark.parametrize(
    ("problem", "algorithm", "params"),
    [
        (conv(32, side=256, stride=2), "gemm", {"in_place": True, "direct": False, "lookahead": True}),
        (conv(16, side=4, dilation=7, stride=2, padding="same_upper"), "gemm", {}),  # skips taps
        (conv(20, groups=20, stride=2, padding="same_upper"), "sliding", {"prefetch": True}),
        (conv(128, padding=1, layout="NCHW"), "winograd", {}),  # shares slices, and prefetches weights
        (with_residual(conv(16, padding=1)), "winograd", {}),
    ],
)
def test_one_kernel_is_right_at_many_sizes(problem, algorithm, params):
    device = open_device("cpu")
    target = dataclasses.replace(device.target, cores=6)
    guess = next(variant for variant in VariantSpace(problem, target).guesses() if variant.algorithm == algorithm)
    kernel = render(problem, target, Variant(algorithm, {**guess.params, **params}))
    for sizes in [(1, 3, 3), (2, 4, 9), (1, 23, 70)]:
        values = dict(zip("nhw", sizes, strict=True))
        bench = Bench(device, Case.draw(problem.at_sizes(values)))
        assert bench.check(device.build(kernel.at(values), Cache()))[1] is None, values
