"""Open kernels at the sizes that random draws seldom reach."""

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.ops.sizes import symbol
from kernelwright.tuner.check import Bench, Case

H, W = symbol("h", 32), symbol("w", 64)


def assert_right(spec, problem, sizes, algorithm=None):
    device = open_device(spec)
    variant = next(v for v in VariantSpace(problem, device.target).guesses() if algorithm in (None, v.algorithm))
    kernel = render(problem, device.target, variant)
    for pair in sizes:
        values = dict(zip("hw", pair, strict=True))
        bench = Bench(device, Case.draw(problem.at_sizes(values)))
        assert not (wrong := bench.check(device.build(kernel.at(values), Cache()))[1]), f"{wrong} at {values}"


def test_unpooling_to_the_size_before_the_pooling_selects_its_taps(device, layout):
    problem = kw.MaxUnpool(input=(1, 8, H // 2, W // 2), kernel=2, size=(H, W), index_mode="tensor", layout=layout)
    assert_right(device, problem, [(2, 2), (3, 3), (4, 40), (5, 41), (6, 38), (2, 131)], "unpool_select")


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_a_resize_is_exact_where_length_times_ratio_passes_32_bits(device, mode):
    problem = kw.Upsample(input=(1, 1, 1, W), size=(1, H), mode=mode, coordinates="half_pixel")
    assert_right(device, problem, [(150_001, 70_003), (70_003, 150_001), (1, 5), (5, 1), (40, 3)])


def test_pooling_that_rounds_up_reads_no_further_than_an_odd_row(device):
    problem = kw.MaxPool(input=(1, 2, H, W), kernel=2, ceil_mode=True, indices=True)
    assert_right(device, problem, [(1, 1), (4, 64), (3, 63), (3, 66), (5, 7)], "pool")
