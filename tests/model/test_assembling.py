"""A convolution takes in the Concat, the formula or the norm before it."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.runner import Model
from kernelwright.model.workload import read_model
from tests.model.test_random_graphs import assert_close
from tests.support.graphs import RandomGraph
from tests.support.models import (
    Builder,
    assert_agree,
    expected,
    kernels,
    random_inputs,
    reference_outputs,
    saved,
    with_option,
)
from tests.support.quantized import QuantizedFile
from tests.support.rewrite_motifs import dense_block

SHAPE = 2, 16, 5, 6


def fused(workload, layout):
    return with_option(workload, layout, ("prologue", "join"), "fused")


def lowered(model, folder, shape=SHAPE):
    """The NHWC network with every fusion, once both layouts' have given ONNX Runtime's results."""
    path, inputs = saved(model, folder), random_inputs({"x": shape})
    workload = read_model(path)
    for layout in ("NCHW", "NHWC"):
        assert_agree(reference_outputs(network := fused(workload, layout), inputs), expected(path, inputs), 1e-5)
    return network


@pytest.mark.parametrize("nested", [False, True])
def test_a_dense_block_has_no_concat(nested, tmp_path):
    net = Builder()
    parts = [net.input(("batch", 16, "height", 6))]
    for channels in (16, 24, 32):
        x = net("Concat", *parts, axis=1) if parts[1:] else parts[0]
        parts = [*([x] if nested else parts), net.conv(net("Relu", net.norm(x, channels)), channels, 8, 3)]
    network = lowered(net.model(parts[-1]), tmp_path)
    assert [p.source_channels for p in network.problems if p.op != "copy"] == [(16,), (16, 8), (16, 8, 8)]


def test_halves_of_a_result_that_are_joined_again_need_no_copies(tmp_path):
    net = Builder()
    first, second = net.several("Split", 2, net.conv(net.input(SHAPE), 16, 32, 1), axis=1)
    y = net.conv(net("Concat", first, second, net.conv(second, 16, 16, 3), axis=1), 48, 8, 1)
    assert [p.op for p in lowered(net.model(y), tmp_path).problems] == ["copy", *["conv"] * 4, "copy"]


def test_an_8_bit_join_with_a_residual_gives_the_same_bytes(tmp_path):
    net = Builder()
    x = net("Relu", net.conv(net.input(SHAPE), 16, 16, 3))
    y = net("Add", net.conv(net("Concat", x, net.conv(x, 16, 32, 1), axis=1), 48, 16, 3), x)
    file = QuantizedFile(net.model(y), tmp_path)
    workload = read_model(file.path)
    network = fused(workload, "NHWC")
    assert "concat" not in kernels(network)
    assert_agree(reference_outputs(network, file.inputs), reference_outputs(workload.network("NHWC"), file.inputs), 0)


@pytest.mark.parametrize("case", ["returned", "residual", "grouped", "narrow", "rows"])
def test_other_joins_stay(case, tmp_path):
    net = Builder()
    x = net.input(SHAPE)
    other, channels = (net.conv(x, 16, 4, 1), 20) if case == "narrow" else (x, 16 if case == "rows" else 32)
    joined = net("Concat", x, other, axis=2 if case == "rows" else 1)
    y = net.conv(joined, channels, channels, 3, groups=2 if case == "grouped" else 1)
    outputs = {"returned": [y, joined], "residual": [net("Add", y, joined)]}.get(case, [y])
    assert "concat" in kernels(lowered(net.model(*outputs), tmp_path))


@pytest.mark.parametrize("sides", [(7,), (5, 6), (2, 3, 4)])
@pytest.mark.parametrize("groups", [1, 4, None])
def test_only_the_moments_are_left_of_a_norm(sides, groups, tmp_path):
    net, rank = Builder(21), len(sides)
    x = net.input((2, 16, *sides[:-1], "width")), net.random(16), net.random(16)
    y = net("GroupNormalization", *x, num_groups=groups) if groups else net("InstanceNormalization", *x)
    y = net("Conv", net("Mul", y, net("Sigmoid", y)), net.random(16, 16, *[3] * rank), pads=[1] * 2 * rank)
    assert kernels(lowered(net.model(net("Add", y, x[0])), tmp_path, (2, 16, *sides))) == ["moments", "conv"]


@pytest.mark.parametrize(
    ("mode", "wanted"), [("reflect", ["moments", "pad", "conv"]), ("constant", ["norm", "pad", "conv"])]
)
def test_a_norm_passes_padding_that_repeats_pixels(mode, wanted, tmp_path):
    net = Builder()
    y = net("Relu", net("InstanceNormalization", net.input(SHAPE), net.random(16), net.random(16)))
    y = net("Pad", y, np.int64([0, 0, 1, 2, 0, 0, 2, 1]), 0.5, mode=mode)
    assert kernels(lowered(net.model(net.conv(y, 16, 8, 3)), tmp_path)) == wanted


def test_a_gate_for_each_channel_runs_in_the_next_convolution(tmp_path):
    net = Builder()
    x = net.input(SHAPE)
    gate = net("Sigmoid", net.conv(net("GlobalAveragePool", x), 16, 16, 1))
    y = net.up(net("Mul", gate, x), 16, 3, 4, 2)
    assert kernels(lowered(net.model(y), tmp_path)) == ["reduce", "conv", "conv_transpose"]


@pytest.mark.parametrize(
    ("before", "kernel"),
    [
        (lambda net, x: net("Mul", x, net.random(5, 1)), "elementwise"),
        (lambda net, x: net("Mul", x, net("Softmax", x, axis=2)), "softmax"),
        (lambda net, x: net("Mul", x, net("InstanceNormalization", x, np.ones(16), np.zeros(16))), "norm"),
        (lambda net, x: net("Floor", x), "elementwise"),
        (lambda net, x: net("LayerNormalization", x, np.ones(6), axis=3), "norm"),
    ],
)
def test_other_chains_stay(before, kernel, tmp_path):
    net = Builder()
    assert kernels(lowered(net.model(net.conv(before(net, net.input(SHAPE)), 16, 8, 3)), tmp_path)) == [kernel, "conv"]


def test_a_flat_image_far_from_zero_leaves_just_the_bias_of_a_split_norm(device, tmp_path):
    net, x = Builder(), np.full((1, 8, 300, 400), 200.3, np.float32)
    y = net("InstanceNormalization", net.input(x.shape), np.full(8, 2.0), np.arange(8.0))
    path = saved(net.model(net("Conv", y, np.ones((1, 8, 1, 1)))), tmp_path)
    runtime = kw.Runtime(device)
    model = Model(runtime, fused(read_model(path), "NCHW"))
    assert kernels(model) == ["moments", "conv"]
    assert (next(iter(model({"x": x}).values())) == 28).all()


@pytest.mark.seeds(4)
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_random_dense_blocks_agree_with_onnx_runtime(dtype, seed, tmp_path):
    graph = RandomGraph(seed, {dense_block: 1}, dtype, wide=dtype == "f16", length=3)
    path, layout = saved(graph.model(*graph.outputs), tmp_path), ("NCHW", "NHWC")[seed % 2]
    print(f"{path}\n{graph}")
    network = fused(read_model(path, dtype=dtype), layout)
    assert_close(graph, reference_outputs(network, graph.feeds), expected(path, graph.feeds), layout)
