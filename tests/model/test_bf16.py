"""Models in bf16: what stays in f32, files that have bfloat16 tensors, and the ways to run them."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import fallback
from kernelwright.gen.export.project import write_project
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from kernelwright.ops.dtypes import DTYPES
from tests.model.test_random_graphs import assert_close
from tests.support import exported
from tests.support.cli import succeed
from tests.support.graphs import RandomGraph
from tests.support.models import Builder, expected, kernels, onnx, random_inputs, reference_outputs, saved
from tests.support.motifs import MOTIFS

BF16, TYPES, IMAGE = DTYPES["bf16"].numpy, onnx.TensorProto, (1, 8, 6, 6)


def results(file, shape=IMAGE):
    """The first output in bf16, on the references, and ONNX Runtime's in f32."""
    inputs = random_inputs({"x": shape})
    got = reference_outputs(read_model(file, dtype="bf16").network("NHWC"), inputs)
    return next(iter(got.values())), next(iter(expected(file.SerializeToString(), inputs).values()))


@pytest.mark.seeds(20)
def test_a_random_graph_agrees_with_onnx_runtime(seed, tmp_path):
    graph = RandomGraph(seed, MOTIFS, dtype="bf16")
    path, layout = saved(graph.model(*graph.outputs), tmp_path), ("NCHW", "NHWC")[seed % 2]
    print(f"{path}\n{graph}")
    outputs = reference_outputs(read_model(path, dtype="bf16").network(layout), graph.feeds)
    assert_close(graph, outputs, expected(path, graph.feeds), layout)


def row(net, length):
    """A convolution's result, in a row of that length."""
    return net.conv(net.input((1, 8, 1, length)), 8, 1, 1)


def test_durations_add_up_to_the_same_frames_as_in_f32():
    net = Builder()
    ends = net("CumSum", net("Ceil", net("Mul", net("Sigmoid", row(net, 200)), 9.0)), np.int64(3))
    frames = net("Cast", net("Less", np.arange(1200, dtype=np.float32)[:, None], ends), to=TYPES.FLOAT)
    np.testing.assert_array_equal(*results(net.model(net("MatMul", frames, np.ones((200, 1), "f"))), (1, 8, 1, 200)))


def test_a_phase_keeps_its_digits_up_to_its_sine():
    net = Builder()
    steps = net("Add", net("Mul", net("Tanh", row(net, 2000)), 1e-6), 0.75)
    waves = net("Sin", net("Mul", net("CumSum", steps, np.int64(3)), 3.0))
    file = net.model(net("Conv", waves, np.ones((1, 1, 1, 1), "f")))
    np.testing.assert_allclose(*results(file, (1, 8, 1, 2000)), atol=0.02)


def test_boxes_keep_their_fractions_of_a_pixel():
    net = Builder()
    offsets = net("Sigmoid", net("Reshape", net.conv(net.input(IMAGE), 8, 2, 1), [1, 2, 36]))
    corners = net("Mul", net("Add", offsets, np.arange(40, 76, dtype=np.float32)), 8.0)
    np.testing.assert_allclose(*results(net.model(net("Concat", corners, offsets, axis=1))), atol=0.1)


def test_the_last_convolution_keeps_its_epilogue():
    net = Builder()
    y = net("Mul", net("Relu", net.conv(net.input(IMAGE), 8, 8, 3)), 1e5)
    network = read_model(net.model(net("Tanh", net("DepthToSpace", y, blocksize=2))), dtype="bf16").network("NHWC")
    assert kernels(network) == ["conv", "depth_to_space"] and network.problems[1].dtype == "bf16"


def bfloat16_file():
    """Its input, its weights and its output are bfloat16. A Relu runs in float.

    Conv takes that type only from opset 22 on, but exporters write it earlier.
    """
    net = Builder(17)
    x, weights = net.input(IMAGE, element=TYPES.BFLOAT16), net.random(8, 8, 1, 1)
    wide = net("Relu", net("Cast", net("Conv", x, weights.astype(BF16)), to=TYPES.FLOAT))
    return net.model(net("Cast", wide, to=TYPES.BFLOAT16)), weights.astype(BF16).astype(np.float32)[..., 0, 0]


def assert_convolved(y, weights, x):
    want = np.maximum(np.einsum("oi,nihw->nohw", weights, x.astype(np.float32)), 0)
    np.testing.assert_allclose(y.astype(np.float32), want, rtol=2**-7, atol=1e-6)


def test_a_file_in_bfloat16_takes_and_gives_such_arrays(device):
    (file, weights), x = bfloat16_file(), random_inputs({"x": IMAGE})["x"].astype(BF16)
    model = kw.Runtime(device).load_model(file, dtype="bf16", layout="NCHW")
    (y,) = model({"x": x}).values()
    assert y.dtype == BF16 and {problem.dtype for problem in model.problems} == {"bf16"}
    assert_convolved(y, weights, x)
    with pytest.raises(kw.InputError, match="has dtype float16, but this plan needs bfloat16"):
        model({"x": x.astype(np.float16)})


def test_run_writes_a_bfloat16_output_as_float32(tmp_path):
    (file, weights), x = bfloat16_file(), random_inputs({"x": IMAGE})["x"]
    np.save(tmp_path / "x.npy", x)
    flags = "--out", tmp_path / "y.npz", "--dtype", "bf16", "--layout", "nchw", "--device", "cpu"
    succeed("run", saved(file, tmp_path), tmp_path / "x.npy", *flags)
    (y,) = np.load(tmp_path / "y.npz").values()
    assert y.dtype == np.float32
    assert_convolved(y, weights, x.astype(BF16))


@pytest.mark.parametrize("result", [TYPES.BFLOAT16, TYPES.FLOAT])
def test_the_fallback_takes_and_gives_bfloat16(result):
    net, x = Builder(22), np.arange(6).astype(BF16)
    text = net("Cast", net("Cast", net.input((6,), element=TYPES.BFLOAT16), to=TYPES.INT64), to=TYPES.STRING)
    file = net.model(net("Cast", net("Cast", text, to=TYPES.INT64), to=result))
    (y,) = kw.Runtime("cpu").load_model(file, fallback="onnxruntime")({"x": x}).values()
    assert y.dtype == onnx.helper.tensor_dtype_to_np_dtype(result) and y.tolist() == x.tolist()


def test_an_export_passes_its_self_test_and_numbers_bf16_last(tmp_path):
    network = read_model(bfloat16_file()[0], dtype="bf16").network("NCHW")
    write_project(tmp_path, model_project(network, [fallback("c")], "kw", FLAGS)[1])
    assert "has a relative error" in exported.make(tmp_path, "check", flags="-O0")
    assert "KW_F64,\n    KW_BF16,\n}" in (tmp_path / "include/kw_kernels.h").read_text()
