"""Quantized files agree with ONNX Runtime, and their tensors stay in 8 bits."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import fallback
from kernelwright.gen.export.project import write_project
from kernelwright.model.export import model_project
from kernelwright.model.onnx_runtime import Session
from kernelwright.model.quantized_comparison import is_quantized
from kernelwright.model.workload import read_model
from kernelwright.ops.arrays import Elementwise
from tests.support import exported, quantized
from tests.support.graphs import distance
from tests.support.models import Builder, expected, kernels, onnx, random_inputs, reference_outputs, saved
from tests.support.quantized import I8, QOPERATOR, U8, QuantizedFile

ZERO, WEIGHT_ZERO = np.uint8(100), np.int8(0)
NETWORKS = [quantized.segmenter, quantized.classifier, quantized.vocoder, quantized.volumes, quantized.decoder]
FORMS = {
    "unsigned": {},
    "signed": {"activation_type": I8, "per_channel": False},
    "symmetric": {"activation_type": I8, "reduce_range": True, "extra_options": {"ActivationSymmetric": True}},
    "unsigned weights": {"weight_type": U8, "per_channel": False},
    "float weights": {"extra_options": {"AddQDQPairToWeight": True, "QuantizeBias": False, "DedicatedQDQPair": True}},
    "microsoft's pairs": {"extra_options": {"UseQDQContribOps": True}},
    "operators": QOPERATOR | {"reduce_range": True},  # without VNNI, ONNX Runtime's products would saturate
    "signed operators": QOPERATOR | {"activation_type": I8, "per_channel": False, "reduce_range": True},
}


def convolutions(network):
    return [problem for problem in network.problems if problem.op.startswith("conv")]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_right_and_multiplies_bytes(form, tmp_path, pytestconfig):
    """Without --long, each form gets two of the networks."""
    chosen = (NETWORKS * 4)[2 * list(FORMS).index(form) :][:2]
    for model in NETWORKS if pytestconfig.getoption("long") > 1 else chosen:
        assert_multiplies_bytes(QuantizedFile(model(), tmp_path, **FORMS[form]), form)


def assert_multiplies_bytes(file, form):
    for layout, dtype in (("NHWC", "f32"), ("NCHW", "f16"), ("NHWC", "bf16")):
        network = read_model(file.path, dtype=dtype).network(layout)
        file.assert_close(reference_outputs(network, file.inputs))
        # There is no QLinearConvTranspose.
        layers = [problem for problem in convolutions(network) if problem.op == "conv" or "operators" not in form]
        assert {problem.dtype for problem in layers} == {"u8"}


def test_a_segmenter_has_floats_only_at_its_ends(tmp_path):
    network = read_model(QuantizedFile(quantized.segmenter(), tmp_path).path).network("NHWC")
    assert "pad" not in kernels(network)
    inner = network.problems[1:-2]
    assert {tensor.dtype for problem in inner for tensor in problem.inputs + problem.outputs} == {"u8"}


def rounded(net, x, scale=0.05, zero=ZERO, **attributes):
    return net("DequantizeLinear", net("QuantizeLinear", x, scale, zero, **attributes), scale, zero, **attributes)


def weights(net, *shape, scale=0.003, zero=WEIGHT_ZERO, **attributes):
    limits = np.iinfo(zero.dtype)
    values = net.rng.integers(limits.min, limits.max, shape, zero.dtype, endpoint=True)
    return net("DequantizeLinear", values, scale, zero, **attributes)


def checked(net, y, folder, step=0.0, inputs=None):
    """The NHWC network, once its results are ONNX Runtime's, or in a few places one `step` from them."""
    path = saved(net.model(y), folder)
    network = read_model(path).network("NHWC")
    inputs = inputs or random_inputs({network.buffers[i].name: network.buffers[i].shape for i in network.inputs})
    got, want = reference_outputs(network, inputs)[y], expected(path, inputs)[y]
    assert got.dtype == want.dtype
    error, slack = np.abs(got - want.astype(float)), 1e-5 * np.abs(want).max()
    assert error.max() <= step + slack and np.mean(error > slack) <= 0.02
    return network


@pytest.mark.parametrize("layers", [1, 2], ids=["own weights", "shared weights"])
def test_the_fallbacks_onnx_runtime_does_not_saturate(layers):
    """By default it would, on a processor without VNNI."""
    net = Builder()
    y = rounded(net, net.input((1, 8, 2, 2)), 1.0, np.uint8(0))
    largest = net("DequantizeLinear", np.full((8, 8, 1, 1), 127, np.int8), 1 / (8 * 127), WEIGHT_ZERO)
    for _ in range(layers):
        y = rounded(net, net("Conv", y, largest), 1.0, np.uint8(0))
    assert (Session(net.model(y))({"x": np.full((1, 8, 2, 2), 250, np.float32)})[y] == 250).all()


def test_checks_onnx_runtime_does_not_saturate_in_a_qoperator_file(tmp_path):
    file = QuantizedFile(quantized.vocoder(), tmp_path, **QOPERATOR)
    ours = reference_outputs(read_model(file.path).network("NHWC"), file.inputs)
    assert distance(*ours.values(), *Session(file.path, exact=True)(file.inputs).values()) < 0.05


def test_a_residual_block_is_one_kernel_whose_key_has_no_scale(tmp_path):
    def block(scale):
        net = Builder()
        x = rounded(net, net.input((1, 8, 6, 6)), scale)
        y = rounded(net, net("Conv", x, weights(net, 8, 8, 3, 3), pads=[1] * 4), 3 * scale)
        y = rounded(net, net("HardSwish", y), 1.7 * scale, np.uint8(9))
        y = net("QuantizeLinear", net("Relu", net("Add", x, y)), 2.3 * scale, np.uint8(0))
        return checked(net, y, tmp_path, 1)

    assert kernels(block(0.05)) == ["elementwise", "conv"]
    assert block(0.05).problems == block(0.031).problems


def test_a_convolution_writes_bytes_where_it_cannot_take_in_all_that_follows(tmp_path):
    net = Builder()
    y = rounded(net, net("Conv", rounded(net, net.input((1, 8, 6, 6))), weights(net, 8, 8, 1, 1)))
    y = rounded(net, net("Mul", y, rounded(net, net.input((1, 1, 6, 6), "gate"), 0.037)), 0.071)
    (layer,) = convolutions(checked(net, y, tmp_path, 0.071))
    assert layer.output_dtype == "u8"


def test_a_norm_keeps_its_activation_where_it_cannot_take_in_a_residual(tmp_path):
    net = Builder()
    x = rounded(net, net.input((1, 4, 6, 6)))
    y = rounded(net, net("InstanceNormalization", x, np.ones(4), np.zeros(4)), 0.031)
    y = rounded(net, net("PRelu", y, np.full((4, 1, 1), 0.23)), 0.017)
    network = checked(net, net("QuantizeLinear", net("Add", y, x), 0.071, ZERO), tmp_path, 1)
    (norm,) = (problem for problem in network.problems if problem.op == "norm")
    assert "prelu" in [step[0] for step in norm.epilogue] and kernels(network) == ["elementwise", "norm", "elementwise"]


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"scale": np.linspace(0.001, 0.004, 6), "zero": np.zeros(6, np.int8), "axis": 0}, "u8"),
        ({"zero": np.uint8(31)}, "u8"),
        ({"scale": np.full(6, 0.003), "zero": np.arange(0, 240, 40, np.uint8), "axis": 0}, "f32"),
        ({"scale": np.linspace(0.001, 0.004, 8), "zero": np.zeros(8, np.int8), "axis": 1}, "f32"),
        ({"scale": 1e-5, "zero": np.int16(0)}, "f32"),
    ],
)
def test_weights_run_in_8_bits_just_where_they_fit(options, dtype, tmp_path):
    net = Builder(21)
    y = net("Conv", rounded(net, net.input((1, 8, 6, 6))), weights(net, 6, 8, 3, 3, **options))
    assert convolutions(checked(net, y, tmp_path))[0].dtype == dtype


def test_a_batch_norm_folds_into_8_bit_weights_whatever_its_signs(tmp_path):
    net = Builder()
    values = np.int8([[-128, 127, 0, 3], [127, -128, 1, 0], [0, 0, 0, 0], [0, 0, 0, -5]])[..., None, None]
    y = net("Conv", rounded(net, net.input((1, 4, 6, 6))), net("DequantizeLinear", values, 0.01))
    y = net("BatchNormalization", y, [0.7, -1.3, 1, -0.2], net.random(4), net.random(4), np.full(4, 0.9))
    (layer,) = convolutions(checked(net, y, tmp_path))
    assert (layer.dtype, layer.weight_symmetric, layer.fused) == ("u8", True, None)


@pytest.mark.parametrize(
    "pair",
    [
        {"scale": 3e-4, "zero": np.uint16(30000)},
        {"scale": np.linspace(0.03, 0.06, 4), "zero": np.int8([0, 5, -9, 1]), "axis": 1},
        {"scale": np.full((1, 2, 6, 6), 0.04), "zero": np.zeros((1, 2, 6, 6), np.int8), "axis": 1, "block_size": 2},
    ],
)
def test_unusual_activations_are_right_in_floats(pair, tmp_path):
    net = Builder(21)
    y = net("Conv", rounded(net, net.input((1, 4, 6, 6)), **pair), weights(net, 6, 4, 3, 3))
    assert convolutions(checked(net, y, tmp_path))[0].dtype == "f32"


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(77), np.int8(-128), np.int8(5)])
def test_padding_and_unpooling_fill_in_what_stands_for_their_value(zero, tmp_path):
    net = Builder()
    x = net("Pad", rounded(net, net.input((1, 2, 5, 4)), 0.25, zero), [0, 0, 1, 0, 0, 0, 0, 2], 1.5)
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = rounded(net, net("MaxUnpool", *net.several("MaxPool", 2, x, **window), **window), 0.11, zero)
    checked(net, net("Pad", x, [0, 0, 1, 1, 0, 0, 0, 0], 0.3), tmp_path)


def test_a_signed_tensor_that_the_caller_sees_stays_signed(tmp_path):
    net = Builder()
    stored = net("QuantizeLinear", net.input((1, 2, 4, 4)), 0.05, np.int8(-3))
    checked(net, net("Transpose", net("MaxPool", stored, kernel_shape=[2, 2])), tmp_path)


def test_a_zero_point_is_exact_beside_a_far_finer_scale(tmp_path):
    net = Builder()
    x = net("DequantizeLinear", net.input((3,), element=onnx.TensorProto.UINT8), 0.37, np.uint8(201))
    y = net("QuantizeLinear", x, 1.1e-9, np.uint8(50))
    checked(net, y, tmp_path, inputs={"x": np.uint8([200, 201, 202])})


def microsoft(op, net, x):
    """One node whose operands are given, with the attributes and the inputs that the quantizer seldom writes."""
    a, b, result = (0.05, np.uint8(100)), (0.031, np.uint8(7)), (0.043, np.uint8(61))
    matrix = net.rng.integers(-64, 64, (4, 3), np.int8), np.linspace(0.01, 0.02, 3), np.zeros(3, np.int8)
    operands, attributes = {
        "QLinearAdd": ([x, *a, x, *b, result[0]], {}),
        "QLinearWhere": ([net.rng.random(4) < 0.5, x, *a, x, *b, *result], {}),
        "QLinearConcat": ([*result, x, *a, x, *b], {"axis": -1}),
        "QLinearSoftmax": ([x, *a, 1 / 256, np.uint8(0)], {"axis": 2, "opset": 11}),
        "QLinearGlobalAveragePool": ([x, *a, *result], {"channels_last": 1}),
        "QLinearAveragePool": ([x, *a, *result], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
        "QGemm": ([net("Reshape", x, [4, -1]), *a, *matrix, np.int32([500, -90, 0])], {"transA": 1, "alpha": 0.5}),
    }[op]
    return net(op, *operands, domain="com.microsoft", **attributes)


@pytest.mark.parametrize(
    "op",
    ["QGemm", *(f"QLinear{op}" for op in ("Add", "Where", "Concat", "Softmax", "GlobalAveragePool", "AveragePool"))],
)
def test_microsofts_operators_agree_with_onnx_runtime(op, tmp_path):
    net = Builder()
    y = microsoft(op, net, net.input((2, 5, 3, 4), element=onnx.TensorProto.UINT8))
    checked(net, y, tmp_path, op != "QGemm", {"x": net.rng.integers(0, 256, (2, 5, 3, 4), np.uint8)})


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("QLinearAdd", [0.1, np.uint8(0)], {}, "its input 4 is missing"),
        ("QLinearSigmoid", [0.1, "", [0.1, 0.2]], {}, "must be single numbers, not of the shape"),
        ("QLinearLeakyRelu", [0.1, "", 0.1], {"beta": 1.0}, "beta"),
        ("QLinearMul", [0.1, "", [1.0], 0.1, "", 0.1], {}, "takes int8 or uint8 data, but 'given1' is float32"),
        ("QAttention", [], {}, "operators of the domain 'com.microsoft' are not supported"),
    ],
)
def test_a_wrong_node_is_refused_by_cause(op, operands, attributes, message):
    net = Builder()
    y = net(op, net.input((2, 2), element=onnx.TensorProto.UINT8), *operands, domain="com.microsoft", **attributes)
    with pytest.raises(kw.InputError, match=message):
        read_model(net.model(y))


@pytest.mark.parametrize("model", [quantized.classifier, quantized.vocoder])
def test_a_dynamically_quantized_file_is_right_in_any_dtype(model, tmp_path):
    file = QuantizedFile(model(), tmp_path, dynamic=True, weight_type=U8)
    assert {"DynamicQuantizeLinear", "ConvInteger", "MatMulInteger"} <= file.operators
    for dtype in ("f32", "f16"):
        network = read_model(file.path, dtype=dtype).network("NHWC")
        file.assert_close(reference_outputs(network, file.inputs))
        assert convolutions(network)[-1].dtype == "u8"


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_product_with_a_computed_zero_point_is_exact(dtype):
    net, element = Builder(), onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    matrix, x = net.rng.integers(-128, 128, (300, 5), np.int8), net.rng.integers(0, 256, (2, 3, 300)).astype(dtype)
    y = net("MatMulInteger", net.input(x.shape, element=element), matrix, net.input((), "zero", element), np.int8(-7))
    result = reference_outputs(read_model(net.model(y)).network("NHWC"), {"x": x, "zero": np.array(99, dtype)})[y]
    np.testing.assert_array_equal(result, (x.astype(int) - 99) @ (matrix.astype(int) + 7))


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_lstm_is_right(per_channel, tmp_path):
    net = Builder()
    operands = net.random(2, 32, 6, spread=0.4), net.random(2, 32, 8, spread=0.3), net.random(2, 64)
    y = net("LSTM", net.input((5, 2, 6)), *operands, hidden_size=8, direction="bidirectional")
    file = QuantizedFile(net.model(y), tmp_path, dynamic=True, per_channel=per_channel, reduce_range=True)
    assert "DynamicQuantizeLSTM" in file.operators and is_quantized(onnx.load(file.path))
    file.assert_close(reference_outputs(read_model(file.path).network("NHWC"), file.inputs))


@pytest.mark.parametrize("op", ["Sigmoid", "Tanh", "HardSigmoid", "Erf"])
def test_a_gated_activation_is_one_look_up(op, tmp_path):
    net = Builder()
    x = rounded(net, net("Conv", rounded(net, net.input((1, 8, 6, 6))), weights(net, 8, 8, 1, 1)), 0.031)
    y = net("Mul", x, rounded(net, net(op, net("Mul", x, 1.7)), 0.0083, np.uint8(128)))
    (layer,) = convolutions(checked(net, net("QuantizeLinear", y, 0.019, np.uint8(20)), tmp_path, 2))
    assert [step[0] for step in layer.epilogue] == ["round_to_u8", "look_up"]


def test_a_kernel_looks_up_every_byte(device):
    problem = Elementwise(input=(259,), formula=[["look_up", "input0", "table0"]], dtype="u8", operand_dtypes=["u8"])
    table, x = np.random.default_rng(0).permutation(256).astype(np.uint8), np.arange(259).astype(np.uint8)
    assert kw.Runtime(device).plan(problem, table0=table)(x).tolist() == table[x].tolist()


def small_open_file(folder):
    net = Builder()
    x = net.conv(net.input((1, 3, "height", "width")), 3, 8, 3)
    y = net("Add", x, net("Tanh", net.conv(x, 8, 8, 3)))
    return QuantizedFile(net.model(y), folder, (1, 3, 24, 20))


def test_it_runs_at_any_size_and_in_tiles(device, tmp_path):
    file, runtime = small_open_file(tmp_path), kw.Runtime(device, threads=1 if device == "cpu" else None)
    model = runtime.load_model(file.path, layout="NHWC")
    for shape in ((1, 3, 9, 37), (1, 3, 40, 40)):
        inputs = random_inputs({"x": shape})
        file.assert_close(model(inputs), inputs)
    limited = runtime.load_model(file.path, layout="NHWC", memory_limit=model.arena_bytes + 200_000)
    inputs = random_inputs({"x": (1, 3, 300, 200)})
    np.testing.assert_array_equal(*limited(inputs).values(), *model(inputs).values())


def test_an_export_passes_its_self_test(tmp_path):
    network = read_model(small_open_file(tmp_path).path, {"x": (1, 3, 12, 10)}).network("NHWC")
    write_project(tmp_path / "out", model_project(network, [fallback("c")], "kw", FLAGS)[1])
    assert "model on the CPU" in exported.make(tmp_path / "out", "check", flags="-O0")


def test_pytorchs_seven_bits_and_float_weights_stay_in_8_bits(tmp_path):
    def fake_quantized(x, scale, zero, *bounds):
        return net("DequantizeLinear", net("Clip", net("QuantizeLinear", x, scale, zero), *bounds), scale, zero)

    net = Builder()
    matrix = net("Transpose", fake_quantized(net.random(6, 8), 0.02, np.int8(0), np.int8(-127)))
    y = net("MatMul", fake_quantized(net.input((2, 5, 8)), 0.03, np.uint8(60), "", np.uint8(127)), matrix)
    network = checked(net, fake_quantized(y, 0.04, np.int8(-3), np.int8(-64), np.int8(63)), tmp_path, 0.04)
    assert [problem.dtype for problem in network.problems] == ["u8", "u8", "f32"]


def test_a_group_norm_and_its_activation_are_one_kernel_on_bytes(tmp_path):
    network = read_model(QuantizedFile(quantized.decoder(), tmp_path).path).network("NHWC")
    assert [problem.op for problem in network.problems] == ["elementwise", "copy", "conv", "norm", "conv", "copy"]
    assert {tensor.dtype for tensor in network.problems[3].inputs + network.problems[3].outputs} == {"u8"}


@pytest.mark.parametrize("model", [quantized.decoder, quantized.segmenter])
def test_a_devices_rewrites_keep_it_right(model, tmp_path):
    file = QuantizedFile(model(), tmp_path)
    network = read_model(file.path).network_for(kw.Runtime("cpu")._lookup, "NHWC")
    file.assert_close(reference_outputs(network, file.inputs))


def test_a_long_run_of_steps_and_roundings_is_cut_at_bytes(tmp_path):
    net = Builder()
    x = net.input((40,))
    for _ in range(80):
        x = rounded(net, rounded(net, x, 0.25), 0.125)
    for _ in range(30):
        x = rounded(net, net("Mul", -1.0, x), 0.125)
    *inner, _ = checked(net, x, tmp_path).problems
    assert inner and {problem.dtype for problem in inner} == {"u8"}
