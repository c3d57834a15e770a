"""Models with integers, booleans and doubles: their ports, their fusion and their precision."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import fallback
from kernelwright.gen.export.project import write_project
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from tests.support import exported
from tests.support.models import Builder, assert_agree, expected, kernels, lowered, onnx, reference_outputs

TYPES = onnx.TensorProto
IMAGE, WINDOW = (1, 4, 6, 6), {"kernel_shape": [2, 2], "strides": [2, 2]}
rng = np.random.default_rng(0)


def picture_model():
    """A uint8 NHWC picture in and out, with a second output that counts in int64 and a third that is a mask."""
    net = Builder()
    pixels = net.input((1, "height", "width", 3), element=TYPES.UINT8)
    x = net("Div", net("Cast", net("Transpose", pixels, perm=[0, 3, 1, 2]), to=TYPES.FLOAT), 255.0)
    y = net("Clip", net("Round", net("Mul", net.conv(x, 3, 3, 1), 255.0)), 0.0, 255.0)
    counts = net("Mul", net("Cast", pixels, to=TYPES.INT64), -(2**54) - 1)
    picture = net("Transpose", net("Cast", y, to=TYPES.UINT8), perm=[0, 2, 3, 1])
    return net.model(picture, counts, net("Less", pixels, np.uint8(99)))


def test_a_picture_of_bytes_goes_in_and_out_with_no_copy(device):
    file, inputs = picture_model(), {"x": rng.integers(0, 256, (1, 5, 9, 3), np.uint8)}
    model = kw.Runtime(device).load_model(file, layout="NHWC")
    assert "copy" not in [problem.op for problem in model.problems]
    for got, want in zip(model(inputs).values(), expected(file.SerializeToString(), inputs).values(), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
    assert len(model.profile(1)) == len(model.problems)
    with pytest.raises(kw.InputError, match="has dtype float16, but this plan needs uint8"):
        model({"x": inputs["x"].astype(np.float16)})


def test_an_export_with_integer_ports_passes_its_self_test(tmp_path):
    network = read_model(picture_model(), {"x": (1, 5, 9, 3)}).network("NHWC")
    write_project(tmp_path, model_project(network, [fallback("c")], "kw", FLAGS)[1])
    assert exported.make(tmp_path, "check", flags="-O0").count("has a relative error") == 3


def test_doubles_run_in_f32_and_come_back_as_doubles():
    net, x = Builder(), rng.standard_normal(5)
    model = kw.Runtime("cpu").load_model(net.model(net("Exp", net.input((5,), element=TYPES.DOUBLE))))
    (y,) = model({"x": x}).values()
    assert y.dtype == np.float64
    np.testing.assert_allclose(y, np.exp(x), rtol=1e-6)


@pytest.mark.parametrize(
    "masked",
    [
        lambda net, y: net("Where", net("Greater", y, 0.0), y, net("Mul", y, 0.1)),
        lambda net, y: net("Mul", net("Cast", net("Less", y, 0.5), to=TYPES.FLOAT), y),
    ],
    ids=["where", "product"],
)
def test_a_mask_of_floats_is_part_of_an_epilogue(masked, tmp_path):
    net = Builder()
    file = net.model(masked(net, net.conv(net.input(IMAGE), 4, 4, 1)))
    assert kernels(lowered(file, tmp_path)) == kernels(read_model(file, dtype="f16").network("NHWC")) == ["conv"]


def test_pixels_reach_a_convolution_in_f16_in_one_kernel():
    assert [problem.op for problem in read_model(picture_model(), dtype="f16").problems("NHWC")[:2]] == [
        "elementwise",
        "conv",
    ]


def test_unpooling_skips_computed_indices_that_would_wrap_into_range():
    net = Builder()
    values, indices = net.several("MaxPool", 2, net.input(IMAGE), **WINDOW)
    shifts = np.int64([0, 2**32, -(2**32), 0]).reshape(4, 1, 1)
    file = net.model(net("MaxUnpool", values, net("Add", indices, shifts), **WINDOW))
    for layout in ("NCHW", "NHWC"):
        (y,) = reference_outputs(read_model(file).network(layout), {"x": np.ones(IMAGE, np.float32)}).values()
        assert y.sum(axis=(0, 2, 3)).tolist() == [9, 0, 0, 9]


def agrees_in_f16(file, inputs):
    got = reference_outputs(read_model(file, dtype="f16").network("NHWC"), inputs)
    assert_agree(got, expected(file.SerializeToString(), inputs), 5e-3)


@pytest.mark.parametrize("fused", [False, True], ids=["softmax", "attention"])
@pytest.mark.parametrize("source", ["integers", "floats", "where"])
def test_a_wholly_masked_row_is_not_nan_in_f16(source, fused):
    net, lowest = Builder(), np.finfo(np.float32).min
    x, keep = net.input((2, 4, 8)), np.int64([[1, 1, 0, 1], [0, 0, 0, 0]])
    scores = net("MatMul", x, net("Transpose", x, perm=[0, 2, 1]))
    given = {"integers": keep, "floats": np.float32(1 - keep) * lowest, "where": keep == 1}[source]
    mask = net("Unsqueeze", net.input((2, 4), "mask", onnx.helper.np_dtype_to_tensor_dtype(given.dtype)), [1])
    if source == "integers":
        mask = net("Mul", net("Sub", 1.0, net("Cast", mask, to=TYPES.FLOAT)), lowest)
    masked = net("Where", mask, scores, -1e9) if source == "where" else net("Add", scores, mask)
    weights = net("Softmax", masked)
    inputs = {"x": rng.standard_normal((2, 4, 8), np.float32) / 2, "mask": given}
    agrees_in_f16(net.model(net("MatMul", weights, x) if fused else weights), inputs)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_timestep_reaches_its_sine_in_f32(dtype):
    net = Builder()
    step = net.input((1, 1), element=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    step = step if dtype is np.float32 else net("Cast", step, to=TYPES.FLOAT)
    angles = net("MatMul", step, np.geomspace(1, 0.01, 8)[None])
    waves = net("Concat", net("Sin", angles), net("Cos", angles), axis=1)
    agrees_in_f16(net.model(net("MatMul", waves, net.random(16, 4))), {"x": np.full((1, 1), 2999, dtype)})
