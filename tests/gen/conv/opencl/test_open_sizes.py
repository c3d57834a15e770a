"""What random draws of open kernels would miss: the tensor cores, the order of the tiles, and the default."""

import dataclasses
import re

import pytest

import kernelwright as kw
from kernelwright.gen.conv.opencl.estimates import MAX_SCRATCH_BYTES
from kernelwright.gen.conv.opencl.gemm import foldings
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.sizes import symbol

H100 = dataclasses.replace(PROFILES["nvidia"], cores=132, features=PROFILES["nvidia"].features | {"sm_90"})
UP = {"kernel": 3, "stride": 2, "padding": 1, "output_padding": 1}


def image(channels, side=256, batch=1):
    return batch, channels, symbol("h", side), symbol("w", side)


def test_a_tensor_core_kernel_repacks_splits_and_pads_at_every_size(fault):
    problem = kw.Conv(input=image(21, batch=symbol("n", 1)), out_channels=16, kernel=3, stride=2, padding="same_upper")
    params = {"warp_rows": 16, "warp_columns": 8, "warps_across": 2, "split": 2}
    for n, h, w in ((1, 1, 1), (2, 6, 7), (1, 5, 8)):
        assert fault(problem, "nvidia", "tensor", at={"n": n, "h": h, "w": w}, **params) is None


def test_unequal_passes_cover_the_output_with_few_waves_and_with_many(fault):
    problem = kw.ConvTranspose(input=image(4), out_channels=6, groups=2, **UP)
    for h, w in ((1, 1), (3, 5), (41, 37)):
        assert fault(problem, "cpu-driver", "direct", at={"h": h, "w": w}, local_rows=8) is None


@pytest.mark.parametrize(("stride", "lanes"), [(2, 2), (3, 1), (4, 4)])
def test_nchw_stores_are_as_wide_as_every_width_allows(stride, lanes):
    problem = kw.ConvTranspose(input=image(8), out_channels=8, kernel=stride, stride=stride)
    assert foldings(problem)["x"].store_lanes(8) == lanes
    cropped = problem.replace(padding=(0, 0, 0, 1))
    assert foldings(cropped)["x"].store_lanes(8) == 1


def test_a_variant_for_small_images_is_legal_whatever_the_typical_size():
    problem = kw.Conv(input=image(64, 1024), out_channels=64, kernel=3, padding=1, layout="NHWC")
    variant = Variant("tensor", {"warp_columns": 16, "warps_across": 4, "step_bytes": 64, "split": 4})
    assert VariantSpace(problem, H100).admit(variant)
    assert not VariantSpace(problem.at_typical_sizes, H100).admit(variant)


@pytest.mark.parametrize("target", [H100, PROFILES["desktop-gpu"], PROFILES["cpu-driver"]], ids=lambda t: t.profile)
@pytest.mark.parametrize(("channels", "side"), [(128, 256), (512, 8)])
def test_the_default_suits_an_image_twenty_times_larger(target, channels, side):
    problem = kw.Conv(input=image(channels, side), out_channels=channels, kernel=3, padding=1, layout="NHWC")
    default, larger = VariantSpace(problem, target).default(), {"h": 4 * side, "w": 5 * side}
    kernel = render(problem, target, default).at(larger)
    assert sum(buffer.nbytes for buffer in kernel.with_role("scratch")) <= MAX_SCRATCH_BYTES
    space = VariantSpace(problem.at_sizes(larger), target)
    rivals = [variant for variant in space.guesses() if variant.algorithm == default.algorithm]
    assert space.cost(default) < 1.5 * space.cost(rivals[0])


def test_no_kernel_divides_by_an_open_size(layout):
    shapes = [{"out_channels": 32}, {"out_channels": 32, "groups": 32}]
    for problem in (kw.ConvTranspose(input=image(32), kernel=4, stride=2, layout=layout, **s) for s in shapes):
        for variant in {variant.algorithm: variant for variant in VariantSpace(problem, H100).guesses()}.values():
            code = re.sub(r"//.*|#define REMAINDER.*", "", render(problem, H100, variant).body)
            names = ["extent", *re.findall(r"#define (\w+) extent\.", code)]
            divisors = " ".join(re.findall(r" [/%] (\([^)]*\)|\w+)", code))
            assert not set(names) & set(re.findall(r"\w+", divisors)), variant
