"""Convolutions of volumes. The registry's tests draw random ones; these are sure to meet what is new with a depth."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.conv.geometry import geometry
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from tests.support.draws import fault

# The phases of its depth differ in their taps, and the last position has one of them outside the output.
UNEVEN = kw.ConvTranspose(
    input=(2, 16, 3, 6, 7), out_channels=16, kernel=3, stride=(2, 1, 1), padding=(1, 1, 1, 1, 0, 1), layout="NHWC"
)
DEPTHWISE = UNEVEN.replace(groups=16)


@pytest.mark.parametrize("problem", [UNEVEN, DEPTHWISE], ids=["dense", "depthwise"])
def test_each_algorithm_takes_uneven_phases_of_the_depth(problem, device):
    opened = open_device(device)
    guesses = {variant.algorithm: variant for variant in VariantSpace(problem, opened.target).guesses()}
    if problem.groups > 1:
        guesses = {name: variant for name, variant in guesses.items() if name in ("depthwise", "sliding")}
    assert ("depthwise" if problem.groups > 1 else "winograd") in guesses
    for variant in guesses.values():
        assert not (wrong := fault(opened, opened.target, problem, variant)), wrong


def test_a_window_along_the_depth_alone_sees_an_image():
    shape = geometry(kw.Conv(input=(1, 8, 9, 4, 5), out_channels=8, kernel=(3, 1, 1), padding=(1, 0, 0)))
    assert [(axis.inputs, axis.offsets) for axis in shape.axes] == [(9, (-1, 0, 1)), (20, (0,))]


@pytest.mark.parametrize("kernel", [3, 5, (1, 3, 3), (3, 1, 1)])
def test_winograd_is_the_default_for_wide_layers_at_stride_1(kernel):
    problem = kw.Conv(input=(1, 64, 32, 32, 32), out_channels=64, kernel=kernel, padding="same_upper", layout="NHWC")
    assert VariantSpace(problem, PROFILES["avx2"]).default().algorithm == "winograd"


def test_the_one_call_function_takes_a_volumes_spellings():
    rng = np.random.default_rng(0)
    x, weights = rng.standard_normal((1, 4, 5, 6, 3), np.float32), rng.standard_normal((2, 2, 3, 1, 3), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3, 1), (1, 2, 3))
    y = kw.conv(x, weights, layout="NDHWC", weights_order="ODHWI")
    np.testing.assert_allclose(y, np.einsum("ndhwczyx,ozyxc->ndhwo", windows, weights), atol=1e-5)
