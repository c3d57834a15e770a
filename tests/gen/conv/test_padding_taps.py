"""The C GEMM skips taps that read only padding."""

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.conv.c.gemm import Gemm
from kernelwright.gen.kernel import Variant
from kernelwright.gen.target import PROFILES
from tests.support.draws import fault

ATROUS = kw.Conv(input=(2, 40, 9, 11), out_channels=64, kernel=3, padding=(7, 7, 7, 5), dilation=7, layout="NHWC")
WIDE = kw.ConvTranspose(input=(3, 32, 2, 3), out_channels=6, kernel=7, stride=2, padding=1, layout="NHWC")


@pytest.mark.parametrize(
    ("problem", "chosen"),
    [(ATROUS, {"direct": True}), (ATROUS.replace(layout="NCHW", dtype="f16"), {}), (WIDE, {"fold": True})],
)
def test_a_layer_that_is_mostly_padding_is_right_with_fewer_products(problem, chosen):
    # One profile on every machine: with AVX-512's taller register tiles, WIDE needs too many of its taps to skip any.
    device, target, gemm = open_device("cpu"), PROFILES["portable"], Gemm()
    guess = next(gemm.guesses(problem, target))
    params = gemm.admit(problem, target, {**guess, "direct": False, "tile": 24, **chosen}).params
    assert gemm.schedule(problem, target, params).needed_share < 0.8
    assert not fault(device, target, problem, Variant("gemm", params))
