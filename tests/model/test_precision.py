"""In f16, a network agrees with its file wherever the file's own tensors are in range."""

import numpy as np
import pytest

from kernelwright.model.workload import read_model
from tests.support.models import Builder, expected, kernels, onnx, random_inputs, reference_outputs, saved

IMAGE = (1, 8, 6, 6)
FLOAT, HALF = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def in_f16(model, folder, spread, dtype=np.float32):
    """The network, once it has agreed with ONNX Runtime on inputs of that spread."""
    path, x = saved(model, folder), (random_inputs({"x": IMAGE})["x"] * spread).astype(dtype)
    network = read_model(path, dtype="f16").network("NHWC")
    (got,), (want,) = network.reference([x]), expected(path, {"x": x}).values()
    assert np.linalg.norm(got.astype(float) - want) <= 2e-3 * np.linalg.norm(want.astype(float))
    return network


def conv(net, x, spread):
    return net("Conv", x, net.random(8, 8, 3, 3, spread=spread), pads=[1] * 4)


def one_channel(value):
    return np.float32([value] + [1] * 7)[:, None, None]


@pytest.mark.parametrize(
    ("layers", "spread"),
    [
        (lambda net, x: conv(net, net("Div", x, 32768.0), 0.002), 9000),
        (lambda net, x: net("Mul", conv(net, x, 0.002), 1e-4), 9000),
        (lambda net, x: conv(net, net("Mul", x, 3e5), 1), 1e-3),
        (lambda net, x: net("Mul", conv(net, x, 1), 1e5), 1e-3),
        (lambda net, x: conv(net, net("Mul", x, one_channel(1e-4)), 0.002), one_channel(1e4)),
    ],
    ids=["small input scale", "small output scale", "large input scale", "large output scale", "one channel"],
)
def test_a_scale_is_not_folded_into_weights_that_f16_cannot_hold(layers, spread, tmp_path):
    net = Builder()
    in_f16(net.model(layers(net, net.input(IMAGE))), tmp_path, spread)


def test_an_ordinary_scale_is_still_folded(tmp_path):
    net = Builder()
    network = in_f16(net.model(net.norm(conv(net, net("Div", net.input(IMAGE), 255.0), 0.3), 8)), tmp_path, 100)
    assert kernels(network) == ["conv"] and not network.problems[1].epilogue


def test_a_residual_is_not_recovered_from_a_leaky_relu_that_lost_its_digits(tmp_path):
    net = Builder()
    x = conv(net, net.input(IMAGE), 0.1)
    in_f16(net.model(net("Add", x, conv(net, net("LeakyRelu", x, alpha=0.01), 0.01))), tmp_path, 3e-4)


def test_no_step_within_an_operator_is_stored(tmp_path):
    """The chain would be full just after the square, which is far beyond f16."""
    net = Builder()
    y = net("Pow", net("Add", net("Abs", net.input(IMAGE)), 300.0), 2.0)
    y = net("Pow", net("Div", y, 1000.0), -2.0)
    for _ in range(15):
        y = net("Mul", y, 1.5)
    in_f16(net.model(y), tmp_path, 1)
    net = Builder()
    x = net("Add", net("Abs", net.input(IMAGE)), 50000.0)
    in_f16(net.model(net("Mean", net("ReduceMax", x, axes=[1]), net("ReduceMin", x, axes=[1]), x)), tmp_path, 100)


@pytest.mark.parametrize("element", [FLOAT, HALF], ids=["float", "float16"])
def test_the_files_casts_to_float_are_obeyed(element, tmp_path):
    net = Builder()
    wide = net("Cast", net("Relu", net.input(IMAGE, element=element)), to=FLOAT)
    y = net("Pow", net("ReduceMax", net("Pow", wide, 3.0), axes=[1]), 0.5)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(element)
    in_f16(net.model(net("Cast", y, to=element)), tmp_path, 300, dtype)


def test_a_norm_between_casts_needs_no_conversion(tmp_path):
    net = Builder()
    wide = net("Cast", net("Relu", net.input(IMAGE, element=HALF)), to=FLOAT)
    y = net("Cast", net("LayerNormalization", wide, net.random(6), net.random(6)), to=HALF)
    network = in_f16(net.model(y), tmp_path, 300, np.float16)
    assert [(problem.op, problem.dtype) for problem in network.problems] == [("elementwise", "f16"), ("norm", "f16")]


def test_a_variance_outside_any_norm_stays_in_f32(tmp_path):
    net = Builder()
    x = net.input(IMAGE)
    d = net("Sub", x, net("ReduceMean", x, axes=[1]))
    spread = net("Add", net("Sqrt", net("ReduceMean", net("Mul", d, d), axes=[1])), 1e-5)
    in_f16(net.model(net("Div", d, spread)), tmp_path, 300)


def test_casts_at_the_ends_leave_the_convolutions_in_f16(tmp_path):
    net = Builder()
    x = conv(net, net("Cast", net.input(IMAGE, element=HALF), to=FLOAT), 0.1)
    network = in_f16(net.model(net("Cast", conv(net, net("Relu", x), 0.1), to=HALF)), tmp_path, 1, np.float16)
    assert {problem.dtype for problem in network.problems if problem.flops} == {"f16"}


def mean_square(net, x, axes, keepdims=0):
    return net("ReduceMean", net("Mul", x, x), axes=axes, keepdims=keepdims)


def scaled_gemm(net, x, other=None):
    rows = net("Reshape", x, [8, 36])
    return net("Gemm", rows, rows if other is None else other, net.random(8, 8), transB=1, alpha=1e-6)


@pytest.mark.parametrize(
    ("layers", "spread"),
    [
        (lambda net, x: net("Sqrt", mean_square(net, x, [2, 3])), 300),
        (lambda net, x: net("Div", x, net("Sqrt", mean_square(net, x, [0, 1, 2, 3]))), 300),
        (lambda net, x: net("Sqrt", net("ReduceMean", mean_square(net, x, [3]), axes=[2])), 300),
        (lambda net, x: net("Sqrt", net("ReduceMean", net("Reshape", net("Mul", x, x), [8, -1]), axes=[1])), 300),
        (lambda net, x: net("Div", x, net("Sqrt", net("Expand", mean_square(net, x, [1], 1), list(IMAGE)))), 300),
        (scaled_gemm, 300),
        (lambda net, x: scaled_gemm(net, x, net.random(8, 36, spread=300)), 300),
        (lambda net, x: net("MatMul", net.random(3, 6, spread=1e5), x), 1e-2),
    ],
    ids=["axes dropped", "all axes", "two means", "reshaped", "expanded", "Gemm", "Gemm of weights", "large factor"],
)
def test_squares_and_products_beyond_f16_stay_in_f32(layers, spread, tmp_path):
    net = Builder()
    in_f16(net.model(layers(net, net.input(IMAGE))), tmp_path, spread)


def test_a_wide_product_is_not_rounded_on_its_way_to_an_integer(tmp_path):
    net = Builder()
    x = net("Cast", net.input((4,), element=HALF), to=FLOAT)
    digit = net("Mod", net("Cast", net("Mul", x, 7.0), to=onnx.TensorProto.INT64), np.int64(10))
    y = net("Where", net("Equal", digit, np.int64(7)), net.input((4,), "other"), x)
    path = saved(net.model(y), tmp_path)
    inputs = {"x": np.float16([1, 1001, 2, 30000]), "other": np.zeros(4, np.float32)}
    assert reference_outputs(read_model(path, dtype="f16").network("NCHW"), inputs)[y].tolist() == [0, 0, 2, 30000]
