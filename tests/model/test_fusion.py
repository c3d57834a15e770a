"""What ends up in a convolution's weights and epilogue."""

import json

import pytest

import kernelwright as kw
from kernelwright.ops import problem_from_dict
from kernelwright.tuned.lookup import distance
from tests.support.models import Builder, kernels, lowered

SHAPE = (1, 4, 6, 6)


def convolutions(network):
    return [problem for problem in network.problems if problem.flops]


def test_padding_scales_and_batch_norm_leave_a_plain_convolution(tmp_path):
    net = Builder()
    x = net("Pad", net("Div", net.input(SHAPE), 255.0), [0, 0, 1, 0, 0, 0, 1, 2])
    y = net("Clip", net("Sub", 1.0, net("Mul", net.norm(net.conv(x, 4, 8, 1), 8), net.random(8, 1, 1))), 0.0, 6.0)
    network = lowered(net.model(y), tmp_path)
    plain = kw.Conv(input=SHAPE, out_channels=8, kernel=1, padding=(1, 0, 1, 2), activation="relu6", layout="NHWC")
    assert kernels(network) == ["conv"] and convolutions(network) == [plain]


def test_swish_prelu_and_a_residual_run_in_the_epilogue(tmp_path):
    net = Builder()
    x = net.input(SHAPE)
    y = net.conv(x, 4, 4, 3)
    y = net("PRelu", net("Add", x, net("Mul", y, net("Sigmoid", y))), net.random(4, 1, 1))
    assert kernels(lowered(net.model(y), tmp_path)) == ["conv"]


def test_each_branch_of_a_sum_fuses_into_its_own_convolution(tmp_path):
    net = Builder()
    x = net.input(SHAPE)
    y = net("Add", net("Tanh", net.conv(x, 4, 4, 3)), net("Relu", net.conv(x, 4, 4, 1)))
    first, second = convolutions(lowered(net.model(y), tmp_path))
    assert first.activation == "tanh" and [step[0] for step in second.fused] == ["relu", "add"]


def test_residual_around_a_leaky_relu_needs_no_pass_of_its_own(tmp_path):
    net = Builder()
    x = net.conv(net.input(SHAPE), 4, 4, 1)
    for _ in range(3):
        x = net("Add", net.conv(net("LeakyRelu", x, alpha=0.1), 4, 4, 3), x)
    assert kernels(lowered(net.model(x), tmp_path)) == ["conv"] * 4


def test_activation_after_a_pixel_shuffle_moves_before_it(tmp_path):
    net = Builder()
    y = net("PRelu", net("DepthToSpace", net.conv(net.input(SHAPE), 4, 8, 3), blocksize=2), [0.25])
    assert kernels(lowered(net.model(y), tmp_path)) == ["conv", "depth_to_space"]


def test_chain_that_no_convolution_can_take_is_one_kernel(tmp_path):
    net = Builder()
    y = net("Relu", net.norm(net("Mul", net.conv(net.input(SHAPE), 4, 4, 1), net.random(6)), 4))
    assert kernels(lowered(net.model(y), tmp_path)) == ["conv", "elementwise"]


def test_layers_that_differ_only_in_learned_values_are_one_problem(tmp_path):
    net = Builder()
    x = net.input(SHAPE)
    for slope in (0.1, 0.3):
        x = net("PRelu", net.conv(x, 4, 4, 3), [slope])
    first, second = convolutions(lowered(net.model(x), tmp_path))
    assert first == second and first.name != second.name


def test_fused_problem_passes_through_a_table_and_lies_near_its_plain_twin():
    plain = kw.Conv(input=SHAPE, out_channels=4, kernel=3).to_dict()
    fused = problem_from_dict(plain | {"fused": [["add", "input0", "input1"], ["clip", "step0", 0, float("inf")]]})
    assert problem_from_dict(json.loads(json.dumps(fused.to_dict(), allow_nan=False))) == fused
    assert 0 < distance(fused.to_dict(), plain) < 0.5


@pytest.mark.parametrize(
    "formula",
    [
        [],
        [["system", "input0"]],
        [["relu", "input0); abort("]],
        [["leaky_relu", "input0", "0.1"]],
        [["add", "input0", "step0"]],
        [["add", "input0", "input2"]],
        [["relu", "input0"], ["tanh", "input0"]],
    ],
)
def test_formula_from_a_file_is_checked_before_it_reaches_a_template(formula):
    with pytest.raises(kw.InputError):
        problem_from_dict({"op": "conv", "input": SHAPE, "out_channels": 4, "kernel": 1, "fused": formula})


def test_a_segmentation_head_leaves_nhwc_before_it_is_enlarged(tmp_path):
    net = Builder()
    y = net("Resize", net.conv(net.input(SHAPE), 4, 5, 1), "", [1.0, 1.0, 8.0, 8.0], mode="linear")
    network = lowered(net.model(net("Sigmoid", y)), tmp_path)
    assert [problem.op for problem in network.problems] == ["copy", "conv", "copy", "upsample", "elementwise"]
    assert network.problems[2].input == (1, 6, 6, 5)


def test_a_division_by_a_constant_becomes_a_product_only_after_a_convolution(tmp_path):
    net = Builder()
    x = net.conv(net("Div", net("Relu", net("Div", net.input((1, 2, 3, 3)), 3.0)), net.random(3)), 2, 2, 1)
    network = lowered(net.model(net("Div", net("Mul", x, net("Clip", x, 0.0, 6.0)), 6.0)), tmp_path)
    before, conv = (problem for problem in network.problems if problem.op != "copy")
    assert [step[0] for step in before.formula] == ["div", "relu", "div"]
    assert [step[0] for step in conv.fused] == ["clip", "mul", "mul"]
