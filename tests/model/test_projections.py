"""1×1 convolutions run where they cost the fewest products."""

import itertools

import pytest

from kernelwright.model.workload import read_model
from tests.support.models import Builder, assert_agree, expected, lowered, random_inputs, reference_outputs, saved


def projections(network):
    """(input channels, output channels, pixels)"""
    convolutions = [problem.at_typical_sizes for problem in network.problems if problem.op == "conv"]
    return sorted((p.input[1], p.out_channels, p.input[2] * p.input[3]) for p in convolutions)


def enlarged(net, x, scale, mode="linear"):
    return net("Resize", x, "", [1.0, 1.0, float(scale), float(scale)], mode=mode)


def linear(net, x, inputs, outputs):
    """As a transformer's head writes it: on tokens, and back to an image."""
    tokens = net("Transpose", net("Reshape", x, [0, 0, -1]), perm=[0, 2, 1])
    tokens = net("Add", net("MatMul", tokens, net.random(inputs, outputs, spread=0.3)), net.random(outputs))
    shape = net("Concat", [1, outputs], net("Shape", x, start=2), axis=0)
    return net("Reshape", net("Transpose", tokens, perm=[0, 2, 1]), shape)


def pyramid(height=8):
    net = Builder()
    levels = [net.input((1, 8, height, 8))]
    for _ in range(2):
        levels.append(net("MaxPool", levels[-1], kernel_shape=[2, 2], strides=[2, 2]))
    parts = [linear(net, x, 8, 48) for x in levels]
    parts = [enlarged(net, parts[2], 4), enlarged(net, parts[1], 2, "nearest"), parts[0]]
    return net.model(net("Relu", net.norm(net.conv(net("Concat", *parts, axis=1), 144, 24, 1), 24)))


def test_a_pyramids_head_projects_each_level_once_at_its_own_size(tmp_path):
    network = lowered(pyramid(), tmp_path)
    assert projections(network) == [(8, 24, 4), (8, 24, 16), (8, 24, 64)]
    assert not {"concat", "elementwise"} & {problem.op for problem in network.problems}


def test_so_it_does_at_open_sizes(tmp_path):
    path, inputs = saved(pyramid("height"), tmp_path), random_inputs({"x": (1, 8, 12, 8)})
    network = read_model(path).network("NHWC")
    assert [channels for *channels, _ in projections(network)] == [[8, 24]] * 3
    assert_agree(reference_outputs(network, inputs), expected(path, inputs), 1e-5)


def test_the_parts_that_are_not_resized_stay_joined(tmp_path):
    net = Builder()
    x, small = net.input((1, 3, 4, 4)), net.input((1, 40, 2, 2), "small")
    joined = net("Concat", x, enlarged(net, small, 2), net("Relu", x), x, axis=1)
    assert projections(lowered(net.model(net.conv(joined, 49, 5, 1)), tmp_path)) == [(9, 5, 16), (40, 5, 4)]


@pytest.mark.parametrize(
    ("widths", "remaining"),
    [((6, 20, 30, 7), [(6, 7, 9)]), ((16, 2, 16), [(2, 16, 9), (16, 2, 9)])],
    ids=["a chain", "a bottleneck"],
)
def test_projections_in_a_row_are_merged_where_that_is_cheaper(widths, remaining, tmp_path):
    net = Builder()
    x = net.input((1, widths[0], 3, 3))
    for inputs, outputs in itertools.pairwise(widths):
        x = net.conv(x, inputs, outputs, 1)
    assert projections(lowered(net.model(x), tmp_path)) == remaining


@pytest.mark.parametrize("between", ["transposed", "reversed", "shared"])
def test_projections_stay_apart_where_the_channels_do_not_pass_whole_or_are_needed(between, tmp_path):
    net = Builder()
    first = net.conv(net.input((1, 4, 4, 4)), 4, 4, 1)
    x = {
        "transposed": lambda: net("Transpose", first, perm=[0, 2, 1, 3]),
        "reversed": lambda: net("Slice", first, [-1], [-9], [1], [-1]),
        "shared": lambda: first,
    }[between]()
    outputs = [net.conv(x, 4, 4, 1), *([first] if between == "shared" else [])]
    assert len(projections(lowered(net.model(*outputs), tmp_path))) == 2


def test_a_projection_that_widens_few_channels_stays_after_the_resize(tmp_path):
    net = Builder()
    model = net.model(net.conv(enlarged(net, net.input((1, 3, 4, 4)), 2), 3, 32, 1))
    assert projections(lowered(model, tmp_path)) == [(3, 32, 64)]
