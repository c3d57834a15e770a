"""ONNX's operators and attributes mean here what they mean to ONNX Runtime."""

import random

import numpy as np
import pytest

from tests.support.models import Builder, kernels, lowered, onnx

IMAGE, SIGNAL = (2, 4, 7, 9), (2, 4, 11)


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def case(op, *constants, shape=IMAGE, opset=19, **attributes):
    label = "-".join([op, *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(op, constants, shape, opset, attributes, id=label.replace(" ", ""))


NODES = [
    case("Conv", weights(6, 2, 3, 2), weights(6), group=2, strides=[2, 1], dilations=[1, 2], pads=[0, 1, 2, 3]),
    case("Conv", weights(3, 4, 2, 4), auto_pad="SAME_UPPER", strides=[2, 2]),
    case("Conv", weights(3, 4, 2, 4), auto_pad="SAME_LOWER", opset=11),
    case("Conv", weights(3, 4, 3), shape=SIGNAL, auto_pad="VALID", kernel_shape=[3]),
    case("Conv", weights(3, 4, 3), shape=SIGNAL, pads=[1, 4], dilations=[3]),
    case("ConvTranspose", weights(4, 3, 3, 3), weights(6), group=2, strides=[2, 3], output_padding=[1, 2]),
    case("ConvTranspose", weights(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("ConvTranspose", weights(4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"),
    case("ConvTranspose", weights(4, 3, 3, 3), strides=[2, 2], output_shape=[14, 16]),
    case("ConvTranspose", weights(4, 3, 3, 3), strides=[2, 2], output_shape=[14, 20], auto_pad="SAME_UPPER"),
    case("ConvTranspose", weights(4, 3, 4), shape=SIGNAL, strides=[2], pads=[1, 2], dilations=[2]),
    case("MaxPool", kernel_shape=[2, 3]),
    case("MaxPool", kernel_shape=[7, 9]),
    case("MaxPool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, pads=[1, 0, 1, 0], storage_order=1),
    case("MaxPool", shape=SIGNAL, kernel_shape=[3], strides=[2], dilations=[2]),
    case("MaxPool", kernel_shape=[2, 2], strides=[2, 2], auto_pad="SAME_LOWER"),
    case("AveragePool", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    case("AveragePool", kernel_shape=[3, 4], strides=[3, 3], pads=[1, 1, 0, 1], ceil_mode=1, count_include_pad=1),
    case("AveragePool", kernel_shape=[2, 2], dilations=[2, 3], strides=[2, 2], ceil_mode=1),
    case("AveragePool", shape=SIGNAL, kernel_shape=[4], strides=[2], auto_pad="SAME_UPPER", opset=11),
    case("GlobalAveragePool"),
    case("GlobalAveragePool", shape=SIGNAL),
    case("ReduceMean", [-1, -2]),
    case("ReduceMean", axes=[2], keepdims=0, opset=13),
    case("ReduceMean", [1]),
    case("ReduceMean", keepdims=0),
    case("ReduceSum", [0, -1], keepdims=0),
    case("ReduceMax", axes=[1, 2], opset=11),
    case("ReduceMin", [-1]),
    case("ReduceL2", [1]),
    case("ReduceL2", noop_with_empty_axes=1),
    case("GlobalMaxPool", shape=(1, 2, 3, 4, 5)),
    case("Softmax"),
    case("Softmax", axis=1),
    case("Softmax", axis=2, opset=12),
    case("InstanceNormalization", *weights(2, 4), epsilon=0.25),
    case("InstanceNormalization", *weights(2, 4), shape=SIGNAL),
    case("GroupNormalization", *weights(2, 4), num_groups=2, opset=21),
    case("LayerNormalization", *weights(2, 9)),
    case("LayerNormalization", weights(4, 1, 1), axis=1),
    case("Gemm", weights(5, 3), weights(5), shape=(2, 3), transB=1),
    case("Gemm", weights(2, 5), weights(3, 1), shape=(2, 3), transA=1, alpha=0.5, beta=-2.0),
    case("MatMul", weights(9, 5)),
    case("MatMul", weights(9)),
    case("MatMul", weights(1, 3, 2), shape=(3,)),
    case("Resize", np.zeros(0), [1.0, 1, 2, 3], opset=11),
    case("Resize", "", [1.0, 1, 0.7, 2.3], shape=(1, 1, 10, 10), mode="linear"),
    case("Resize", np.zeros(0), np.zeros(0), [2, 4, 10, 5], mode="linear", opset=11),
    case("Resize", "", [1.0, 1, 1.5, 2.5], mode="linear", coordinate_transformation_mode="align_corners"),
    case("Resize", "", [1.0, 1, 1.5, 0.5], mode="linear", coordinate_transformation_mode="pytorch_half_pixel"),
    case("Resize", "", [1.0, 1, 1.5, 0.5], mode="linear", coordinate_transformation_mode="half_pixel_symmetric"),
    case("Resize", "", [1.0, 1, 2, 4], coordinate_transformation_mode="asymmetric", nearest_mode="ceil"),
    case("Resize", "", [2.0, 3], axes=[3, 2], mode="linear", antialias=1, exclude_outside=1),
    case("Resize", "", "", [14, 40], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    case("Resize", "", [1.0, 1, 4], shape=SIGNAL, mode="linear"),
    case("Resize", "", "", IMAGE),
    case("DepthToSpace", blocksize=2),
    case("DepthToSpace", shape=(1, 8, 3, 2), blocksize=2, mode="CRD"),
    case("SpaceToDepth", shape=(1, 3, 4, 6), blocksize=2),
    case("BatchNormalization", *weights(3, 4), weights(4) ** 2, epsilon=0.25, momentum=0.5),
    case("BatchNormalization", *weights(3, 4), weights(4) ** 2, shape=(3, 4)),
    case("LeakyRelu"),
    case("LeakyRelu", alpha=-2.0),
    case("HardSigmoid"),
    case("HardSigmoid", alpha=0.4, beta=0.1),
    case("HardSwish"),
    *(case(op) for op in ("Abs", "Neg", "Exp", "Erf", "Softplus", "Mish", "Elu", "Selu", "Reciprocal")),
    case("Elu", alpha=0.3),
    case("Selu", alpha=2.0, gamma=0.5),
    case("Swish", alpha=1.7, opset=24),
    case("Gelu", opset=20),
    case("Gelu", approximate="tanh", opset=20),
    *(case(op, weights(9), weights(4, 1, 1)) for op in ("Min", "Max", "Sum", "Mean")),
    case("Pow", 3),
    case("Sigmoid", shape=()),
    case("PRelu", weights(4, 1, 1)),
    case("PRelu", weights(9)),
    case("Clip"),
    case("Clip", "", 0.5),
    case("Clip", 1.0, -1.0),
    case("Sub", weights(3, 1, 1, 7, 1)),
    case("Div", weights(4, 1, 9)),
    case("Concat", weights(2, 4, 2, 9), np.zeros((2, 4, 0, 9)), axis=-2),
    case("Concat", axis=0),
    case("Pad", [0, 1, 2, 0, 1, 0, 0, 3], 1.5),
    case("Pad", [0, 0, 2, 1, 0, 0, 3, 3], mode="reflect", opset=11),
    case("Pad", [2, 1, 0, 3], "", [-1, 2], mode="edge"),
    case("Pad", [0, 0, 2, 0, 0, 3], shape=SIGNAL, mode="wrap"),
    case("Pad", [0, 0, -2, 1, 0, -1, 1, -3]),
    case("Slice", [1, -2], [2**62, -(2**62)], [1, 3], [2, -3]),
    case("Slice", [-100], [-200], [3], [-1]),
    case("Gather", -1, axis=1),
    case("Gather", [[6, 4], [2, 0]], axis=-2),
    case("Tile", [1, 2, 1, 3]),
    case("Transpose"),
    case("Transpose", perm=[0, 2, 3, 1]),
    case("Expand", [3, 2, 1, 5], shape=(4, 1)),
    case("Reshape", [0, -1, 3]),
    case("Flatten", axis=2),
    case("Unsqueeze", axes=[2], shape=SIGNAL, opset=11),
    case("Squeeze", [-2], shape=(2, 3, 1, 4)),
    case("Dropout", 0.5),
    case("Cast", to=1),
    case("CastLike", weights(1)),
    case("Identity"),
]


@pytest.mark.parametrize(("op", "constants", "shape", "opset", "attributes"), NODES)
def test_node_agrees_with_onnx_runtime(op, constants, shape, opset, attributes, tmp_path):
    net = Builder(opset)
    lowered(net.model(net(op, net.input(shape), *constants, **attributes)), tmp_path)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 1.0, 2.5, -2.0])
def test_power_is_made_of_products_and_a_root(exponent, tmp_path):
    net = Builder()
    y = net("Pow", net("Sqrt", net("Sum", 1.0, 2.0, net("Abs", net.input(IMAGE)))), exponent)
    assert kernels(lowered(net.model(y), tmp_path)) == ["elementwise"]


def test_linear_layers_on_the_last_axis_take_in_their_biases_and_activations(tmp_path):
    net = Builder(20)
    x = net("Transpose", net.conv(net.input(IMAGE), 4, 4, 3), perm=[0, 2, 3, 1])
    x = net("Gelu", net("Add", weights(8), net("MatMul", x, weights(4, 8))))
    x = net("Mul", net("MatMul", x, weights(8, 4)), weights(4))
    assert [problem.op for problem in lowered(net.model(x), tmp_path).problems] == ["copy", "conv", "conv", "conv"]


def test_layer_normalization_of_the_channels_needs_no_copy_in_nhwc(tmp_path):
    net = Builder()
    x = net("Transpose", net.conv(net.input(IMAGE), 4, 4, 3), perm=[0, 2, 3, 1])
    network = lowered(net.model(net("LayerNormalization", x, weights(4))), tmp_path)
    assert "copy" not in [problem.op for problem in network.problems[1:]]


@pytest.mark.parametrize("grouped", [[2, 2, -1], [2, 4, -1], [2, 7, -1], [1, 4, -1]])
def test_group_normalization_as_pytorch_writes_it_needs_no_copy_of_the_image(grouped, tmp_path):
    net, groups = Builder(), grouped[1]
    x = net("Reshape", net.conv(net.input(IMAGE), 4, 4, 3), grouped)
    x = net("Reshape", net("InstanceNormalization", x, np.ones(groups), np.zeros(groups)), IMAGE)
    network = lowered(net.model(net.conv(net("Relu", net("Mul", x, weights(4, 1, 1))), 4, 4, 3)), tmp_path)
    copies = [p for p in network.problems if p.op == "copy" and p.outputs[0].size == np.prod(IMAGE)]
    assert (len(copies) == 2) == (grouped[0] == 2 and 4 % groups == 0)  # those at the network's ends


@pytest.mark.parametrize(
    ("geometry", "kernel"),
    [
        ({"dilations": [7, 9], "pads": [7, 9, 7, 9]}, (1, 1)),
        ({"dilations": [7, 8], "pads": [7, 8, 7, 8]}, (1, 3)),
        ({"dilations": [12, 9], "pads": [24, 9, 0, 9], "strides": [2, 3]}, (1, 2)),
        ({"pads": [9, 9, 9, 9]}, (3, 3)),
    ],
)
def test_taps_that_only_meet_padding_are_dropped(geometry, kernel, tmp_path):
    net = Builder()
    network = lowered(net.model(net("Conv", net.input(IMAGE), weights(3, 4, 3, 3), **geometry)), tmp_path)
    assert [problem.kernel for problem in network.problems if problem.flops] == [kernel]


def test_long_join_stays_within_the_arguments_that_opencl_promises(tmp_path):
    net = Builder()
    network = lowered(net.model(net("Concat", *[net.input((2, 3)), weights(2, 1)] * 65, axis=1)), tmp_path)
    assert [len(problem.inputs) for problem in network.problems] == [63, 63, 6]


def test_shape_arithmetic_folds(tmp_path):
    net = Builder()
    x = net.input(("batch", 4, "height", "width"))
    shape = net("Shape", x)
    doubled = net("Cast", net("Floor", net("Mul", net("Cast", net("Shape", x, start=2), to=1), 2.0)), to=7)
    y = net("Resize", x, "", "", net("Concat", net("Slice", shape, [0], [2]), doubled, axis=0), mode="linear")
    y = net("Add", y, net("ConstantOfShape", net("Shape", y), value=onnx.numpy_helper.from_array(np.ones(1, "f"))))
    y = net("Mul", y, net("Constant", value_float=3.0))
    assert kernels(lowered(net.model(y), tmp_path, {"x": IMAGE})) == ["upsample", "elementwise"]


def test_reshaping_around_a_1d_layer_costs_no_kernel(tmp_path):
    net = Builder()
    x = net("Transpose", net.input((1, 10, 4)), perm=[0, 2, 1])
    x = net("Squeeze", net("Conv", net("Unsqueeze", x, [2]), weights(6, 4, 1, 3)), [2])
    x = net("Transpose", net("Conv", x, weights(5, 6, 3)), perm=[0, 2, 1])
    assert [problem.op for problem in lowered(net.model(x), tmp_path).problems] == ["conv", "conv"]


def test_branch_on_a_known_shape_is_taken_at_load(tmp_path):
    net = Builder()
    x = net.input((2, 3, 1))
    branches = {}
    for name, op, inputs in (("then_branch", "Squeeze", [x, net.constant([2])]), ("else_branch", "Identity", [x])):
        result = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        branches[name] = onnx.helper.make_graph([onnx.helper.make_node(op, inputs, [name])], name, [], [result])
    y = net("Relu", net("If", net("Equal", net("Shape", x, start=2), [1]), **branches))
    network = lowered(net.model(y), tmp_path)
    assert network.buffers[network.outputs[0]].shape == (2, 3)


def test_nodes_out_of_order_unused_nodes_and_listed_weights_do_no_harm(tmp_path):
    net = Builder()
    y = net("Relu", net.conv(net.input(IMAGE), 4, 3, 1))
    net("Dropout", y, 0.5, True)
    net.input((3,), net.constants[1].name)
    model = net.model(y)
    model.graph.node.reverse()
    assert kernels(lowered(model, tmp_path)) == ["conv"]


def test_outputs_may_be_inputs_constants_each_other_or_read_again(tmp_path):
    net = Builder()
    x = net.input(IMAGE)
    y = net.conv(x, 4, 3, 1)
    lowered(net.model(y, net("Identity", y), net("Relu", y), x, net("Identity", weights(2, 2))), tmp_path)


@pytest.mark.parametrize("size", [None, [2, 4, 7, 9]])
@pytest.mark.parametrize("returned", [False, True])
def test_pooling_indices_reach_unpooling_and_the_caller(size, returned, tmp_path):
    net, window = Builder(), {"kernel_shape": [2, 2], "strides": [2, 2]}
    pooled, indices = net.several("MaxPool", 2, net.input(size or (2, 4, 6, 8)), **window)
    y = net("MaxUnpool", net.conv(pooled, 4, 4, 1), net("Identity", indices), *[size] * bool(size), **window)
    network = lowered(net.model(y, *[indices] * returned), tmp_path)
    assert {p.index_mode for p in network.problems if "pool" in p.op} == {"tensor" if returned else "window"}


def grow(net, rng, tensors):
    """One more node on tensors of the shape (2, 4, 6, 6), mostly after the last."""
    x, other = tensors[-1] if rng.random() < 0.7 else rng.choice(tensors), rng.choice(tensors)
    constant = 2 + net.random(*rng.choice([(), (4, 1, 1), (1, 4, 1, 1), (6,), (2, 4, 6, 6)]), spread=0.2)
    arithmetic = rng.choice(["Add", "Sub", "Mul"])
    return rng.choice(
        [
            *[lambda: net.conv(x, 4, 4, rng.choice([1, 3]), groups=rng.choice([1, 2, 4]))] * 3,
            *[lambda: net(rng.choice(["Add", "Sub"]), *rng.sample([x, other], 2))] * 3,
            *[lambda: net("LeakyRelu", x, alpha=0.2)] * 2,
            lambda: net("ConvTranspose", x, net.random(4, 2, 3, 3, spread=0.3), pads=[1] * 4, group=2),
            lambda: net("Conv", net("Pad", x, [0, 0, 2, 0, 0, 0, 0, 1]), net.random(4, 4, 3, 2, spread=0.3)),
            lambda: net.norm(x, 4),
            lambda: net(rng.choice(["Relu", "Tanh", "Sigmoid", "HardSwish"]), x),
            lambda: net(rng.choice([arithmetic, "Div", "PRelu"]), x, constant),
            lambda: net(arithmetic, constant, x),
            lambda: net("Div", constant, net("Clip", x, 1.0, 2.0)),
            lambda: net("Mul", x, net("Sigmoid", rng.choice([x, net("GlobalAveragePool", other)]))),
            lambda: net("DepthToSpace", net.conv(x, 4, 16, 1, stride=2), blocksize=2),
            lambda: net("Resize", net("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), "", [1.0, 1, 2, 2]),
            lambda: net("Concat", *net.several("Split", 2, x, axis=(axis := rng.randrange(4)))[::-1], axis=axis),
            lambda: net("Transpose", x, perm=[0, 1, 3, 2]),
            lambda: net("MatMul", x, net.random(6, 6, spread=0.4)),
            lambda: net(rng.choice(["Add", "Max"]), net("MatMul", x, net.random(6, 6, spread=0.4)), other),
            lambda: net("Sub", x, net("ReduceMean", other, axes=rng.sample(range(4), rng.randint(1, 3)))),
            lambda: net("Reshape", net("Relu", net("Reshape", x, [8, 36])), [2, 4, 6, 6]),
            lambda: net("Reshape", net("Transpose", net("Reshape", x, [2, 2, 2, 36]), perm=[0, 2, 1, 3]), [2, 4, 6, 6]),
        ]
    )()


@pytest.mark.parametrize("seed", range(40))
def test_random_graph_survives_folding_fusion_and_layout(seed, tmp_path):
    rng, net = random.Random(seed), Builder()
    tensors = [net.input((2, 4, 6, 6)), net.input((2, 4, 6, 6), "second")]
    for _ in range(rng.randint(3, 25)):
        tensors.append(grow(net, rng, tensors))
    lowered(net.model(*dict.fromkeys([tensors[-1], rng.choice(tensors)])), tmp_path)
