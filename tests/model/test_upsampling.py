"""A nearest upsample before a convolution becomes a transposed convolution."""

import numpy as np
import pytest

from kernelwright.model.workload import read_model
from tests.support.models import (
    Builder,
    assert_agree,
    expected,
    kernels,
    lowered,
    random_inputs,
    reference_outputs,
    saved,
)

PYTORCH = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def enlarged(net, x, *scales, **conventions):
    return net("Resize", x, "", [1.0, 1.0, *map(float, scales)], **conventions)


@pytest.mark.parametrize(
    ("scales", "kernel", "options"),
    [
        ((2, 2), (3, 3), {"pads": [1] * 4}),
        ((3, 1), (4, 2), {"pads": [3, 0, 1, 1], "group": 2}),
        ((4,), (7,), {"auto_pad": "SAME_UPPER"}),
        ((2, 2, 2), (3, 3, 3), {"group": 4}),
    ],
)
@pytest.mark.parametrize("conventions", [{}, PYTORCH])
def test_it_is_folded_on_any_number_of_axes(scales, kernel, options, conventions, tmp_path):
    net = Builder()
    x = enlarged(net, net.input((2, 4, *(3, 4, 5)[: len(scales)])), *scales, **conventions)
    y = net("Conv", x, net.random(8, 4 // options.get("group", 1), *kernel), net.random(8), **options)
    assert kernels(lowered(net.model(net("Relu", y)), tmp_path)) == ["conv_transpose"]


@pytest.mark.parametrize(
    ("scale", "resize", "convolution"),
    [
        (1.5, {}, {}),
        (2, {"mode": "linear"}, {}),
        (2, {"nearest_mode": "floor"}, {}),  # which makes three copies of the first input
        (2, {"coordinate_transformation_mode": "align_corners", "nearest_mode": "floor"}, {}),
        (8, {}, {}),
        (2, {}, {"strides": [2, 2]}),
        (2, {}, {"dilations": [2, 1]}),
        (2, {}, {"pads": [3, 0, 0, 0]}),
    ],
)
def test_other_pairs_stay_apart(scale, resize, convolution, tmp_path):
    net = Builder()
    x = enlarged(net, net.input((1, 2, 4, 6)), scale, scale, **resize)
    y = net("Conv", x, net.random(3, 2, 3, 3), **convolution)
    assert kernels(lowered(net.model(y), tmp_path)) == ["upsample", "conv"]


def test_weights_are_not_summed_beyond_the_range_of_their_dtype(tmp_path):
    net = Builder()
    y = net("Conv", enlarged(net, net.input((1, 1, 4, 4)), 2, 2), np.full((1, 1, 3, 3), 3e4))
    path = saved(net.model(y), tmp_path)
    assert kernels(read_model(path).network("NCHW")) == ["conv_transpose"]
    assert kernels(read_model(path, dtype="f16").network("NCHW")) == ["upsample", "conv"]


def test_the_enlarged_part_of_a_join_gets_its_own_convolution_at_open_sizes(tmp_path):
    net = Builder()
    skip = net.input((1, 3, "height", "width"))
    x = net("Concat", skip, enlarged(net, net.conv(skip, 3, 64, 3, stride=2), 2, 2, **PYTORCH), axis=1)
    path, inputs = saved(net.model(net.block(x, 67, 5)), tmp_path), random_inputs({"x": (1, 3, 6, 10)})
    network = read_model(path).network("NHWC")
    assert sorted(kernels(network)) == ["conv", "conv", "conv_transpose"]
    assert_agree(reference_outputs(network, inputs), expected(path, inputs), 1e-5)
