"""Norms, softmax, reductions and products are one kernel each, however the file writes them and however large."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.model.workload import read_model
from tests.support.models import Builder, assert_agree, expected, kernels, lowered, onnx, random_inputs, saved

IMAGE = (2, 16, 5, 6)


def mean(net, x):
    return net("ReduceMean", x, axes=[1])


def centred(net, x):
    return net("Sub", x, mean(net, x))


def deviation(net, variance):
    return net("Sqrt", net("Add", variance, 1e-5))


def by_powers(net, x):
    return net("Div", centred(net, x), deviation(net, mean(net, net("Pow", centred(net, x), 2.0))))


def by_products(net, x):
    d = centred(net, x)
    return net("Div", d, net("Sqrt", mean(net, net("Mul", d, d))))


def unbiased_and_scaled_first(net, x):
    d = centred(net, x)
    variance = net("Div", net("ReduceSum", net("Mul", d, d), [1]), 15.0)
    return net("Div", net("Mul", net.random(16, 1, 1), d), deviation(net, variance))


def by_two_means(net, x):
    m = mean(net, x)
    variance = net("Sub", mean(net, net("Mul", x, x)), net("Mul", m, m))
    return net("Mul", net("Sub", x, m), net("Pow", net("Add", variance, 1e-5), -0.5))


def as_tensorflow_does(net, x):
    m = mean(net, x)
    d = net("Sub", x, m)
    k = net("Mul", net("Reciprocal", deviation(net, mean(net, net("Mul", d, d)))), net.random(16, 1, 1))
    return net("Add", net("Mul", x, k), net("Sub", net.random(16, 1, 1), net("Mul", m, k)))


def root_mean_square_with_casts(net, x):
    wide = net("Cast", x, to=onnx.TensorProto.FLOAT)
    y = net("Mul", x, net("Div", 1.0, deviation(net, mean(net, net("Pow", wide, 2.0)))))
    return net("Mul", y, net.random(16, 1, 1))


SPELLINGS = [
    by_powers,
    by_products,
    unbiased_and_scaled_first,
    by_two_means,
    as_tensorflow_does,
    root_mean_square_with_casts,
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_norm_that_is_spelled_out_is_one_kernel_and_does_not_overflow_f16(spelling, tmp_path):
    net = Builder()
    model = net.model(spelling(net, net.input(IMAGE)))
    assert kernels(lowered(model, tmp_path)) == ["norm"]
    x, path = random_inputs({"x": IMAGE})["x"] * 300, saved(model, tmp_path)
    (y,) = read_model(path, dtype="f16").network("NCHW").reference([x])
    assert_agree({model.graph.output[0].name: y}, expected(path, {"x": x}), 3e-3)


def test_a_norm_over_other_axes_than_its_mean_is_not_taken_for_a_centred_one(tmp_path):
    net = Builder()
    x = net.input(IMAGE)
    d = net("Sub", x, net("ReduceMean", x, axes=[2]))
    network = lowered(net.model(net("Div", d, deviation(net, mean(net, net("Mul", d, d))))), tmp_path)
    assert kernels(network) == ["reduce", "elementwise", "norm"] and not network.problems[-1].centred


@pytest.mark.parametrize(
    "operator",
    [
        lambda net, x: net("LayerNormalization", x, net.random(5, 6), net.random(5, 6), axis=2),
        lambda net, x: net("RMSNormalization", x, net.random(6)),
        lambda net, x: net("GroupNormalization", x, net.random(16), net.random(16), num_groups=4),
        lambda net, x: net("InstanceNormalization", x, net.random(16), net.random(16)),
        lambda net, x: net("Softmax", x, axis=1),
    ],
    ids=["layer", "rms", "group", "instance", "softmax"],
)
def test_a_normalization_takes_in_what_follows_it_and_is_at_most_two_launches(operator, tmp_path):
    net = Builder(23)
    x = net.conv(net.input(IMAGE), 16, 16, 1)
    y = operator(net, x)
    network = lowered(net.model(net("Add", net("Mul", y, net("Sigmoid", y)), x)), tmp_path)
    (problem,) = [problem for problem in network.problems if problem.op not in ("conv", "copy")]
    for target in (PROFILES["avx2"], PROFILES["nvidia"]):
        space = VariantSpace(problem, target)
        blueprints = (space.algorithms[v.algorithm].blueprint(problem, target, v.params) for v in space.all())
        assert {len(blueprint.launches) for blueprint in blueprints} <= {1, 2}


def test_a_constant_frame_normalizes_to_the_bias(device, tmp_path):
    net, shape = Builder(), (1, 3, 720, 1280)
    path = saved(net.model(net("InstanceNormalization", net.input(shape), np.ones(3), [1.0, 2.0, 3.0])), tmp_path)
    (y,) = kw.Runtime(device).load_model(path)({"x": np.full(shape, 200.3, np.float32)}).values()
    assert (y == np.float32([1, 2, 3])[:, None, None]).all()


@pytest.mark.parametrize(
    ("shape", "operator", "reference"),
    [
        ((1, 3, 1440, 2560), lambda net, x: net("ReduceMax", x), np.max),
        ((1, 1, 5_000_000), lambda net, x: net("ReduceSum", x), np.sum),
        ((1, 2_000_000, 3), lambda net, x: net("ReduceMean", x, axes=[1]), lambda x: x.mean(1)),
        (
            (1, 1, 5_000_000),
            lambda net, x: net("InstanceNormalization", x, [1.0], [0.0]),
            lambda x: (x - x.mean()) / np.sqrt(x.var() + 1e-5),
        ),
        (
            (1, 1, 100_000),
            lambda net, x: net("AveragePool", x, kernel_shape=[99_999]),
            lambda x: [x[..., :-1].mean(), x[..., 1:].mean()],
        ),
    ],
    ids=["max", "sum", "columns", "norm", "window"],
)
def test_a_long_reduction_keeps_its_digits(shape, operator, reference, device, tmp_path):
    net, x = Builder(), random_inputs({"x": shape})["x"] / 8 + np.float32(3.3)
    (y,) = kw.Runtime(device).load_model(saved(net.model(operator(net, net.input(shape))), tmp_path))({"x": x}).values()
    np.testing.assert_allclose(y.ravel(), np.ravel(reference(x.astype(float))), rtol=5e-6, atol=2e-5)


@pytest.mark.parametrize("shape", [(4, 9000), (1, 3000, 5)], ids=["rows", "columns"])
def test_softmax_gives_masked_elements_exactly_zero_and_keeps_a_nan(shape, device, tmp_path):
    net, x = Builder(), random_inputs({"x": shape})["x"]
    x[:, :-7] = -np.inf
    x.flat[-1] = np.nan
    path = saved(net.model(net("Softmax", net.input(shape), axis=1)), tmp_path)
    (y,) = kw.Runtime(device).load_model(path)({"x": x}).values()
    powers = np.exp(x.astype(float))
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("a", "b"),
    [((2, 3, 5, 7), (2, 3, 7, 4)), ((2, 1, 5, 7), (3, 7, 4)), ((7,), (2, 7, 4)), ((5, 7), (7,)), ((7,), (7,))],
)
def test_product_of_two_tensors_broadcasts_as_numpy_does(a, b, tmp_path):
    net = Builder()
    assert kernels(lowered(net.model(net("MatMul", net.input(a, "a"), net.input(b, "b"))), tmp_path)) == ["matmul"]
