"""Slices of a convolution's result need no copies."""

import pytest

from tests.support.models import Builder, kernels, lowered


def ops(network):
    return [problem.op for problem in network.problems]


def test_a_gated_unit_is_two_products(tmp_path):
    net = Builder()
    x = net("Add", net("MatMul", net.input((2, 5, 8)), net.random(8, 48)), net.random(48))
    value, gate = net.several("Split", 2, x, axis=-1)
    assert ops(lowered(net.model(net("Mul", value, net("Sigmoid", gate))), tmp_path)) == ["conv", "conv"]


@pytest.mark.parametrize(
    ("bounds", "widths"), [((0, 16, 20, 40), [16, 20]), ((0, 8, 8, 40), [40]), ((0, 30, 10, 40), [40])]
)
def test_an_images_channels_are_split_unless_the_parts_are_narrow_or_overlap(bounds, widths, tmp_path):
    net = Builder()
    x = net.conv(net.input((1, 3, 5, 4)), 3, 40, 3)
    parts = [net("Tanh", net("Slice", x, [start], [end], [1])) for start, end in (bounds[:2], bounds[2:])]
    network = lowered(net.model(*parts), tmp_path)
    assert [problem.out_channels for problem in network.problems if problem.op == "conv"] == widths


@pytest.mark.parametrize("sides", [(6,), (3, 4), (2, 3, 4)])
def test_a_crop_becomes_a_transposed_convolutions_padding(sides, tmp_path):
    net, rank = Builder(), len(sides)
    x = net("ConvTranspose", net.input((1, 2, *sides)), net.random(2, 3, *[4] * rank), strides=[2] * rank)
    x = net("Slice", net("Slice", x, [1], [-2], [-1]), [0], [-1], [2])
    network = lowered(net.model(net("Elu", x)), tmp_path)
    assert kernels(network) == ["conv_transpose"]
    assert sum(next(problem for problem in network.problems if problem.flops).pads) == 4
