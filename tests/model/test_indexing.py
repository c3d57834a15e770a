"""Gathers, scatters and searches in models. ONNX's node tests and the registry's tests cover the plain cases."""

from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from tests.support.models import (
    Builder,
    assert_agree,
    expected,
    kernels,
    lowered,
    onnx,
    random_inputs,
    reference_outputs,
    saved,
)

IMAGE = (2, 5, 6, 8)
# Three convolutions with max_pool2d and max_unpool2d between them, from the default exporter of PyTorch 2.13.
SEGNETS = Path(__file__).parents[1] / "fixtures/segnet"


def fed(net, **arrays):
    """Declares an input for each array."""
    for name, array in arrays.items():
        net.input(array.shape, name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    return arrays


def assert_equal(outputs, wanted):
    for got, want in zip(outputs.values(), wanted.values(), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_an_index_out_of_range_gathers_zero_and_scatters_nothing(device):
    net = Builder()
    indices = np.int64([[1], [-1], [4], [-5], [2**32 + 1], [2**63 - 1], [-(2**63)]])
    inputs = fed(net, x=np.float32([1, 2, 3, 4]), indices=indices, updates=np.float32(range(10, 17)))
    model = net.model(net("GatherND", "x", "indices"), net("ScatterND", "x", "indices", "updates"))
    gathered, scattered = kw.Runtime(device).load_model(model)(inputs).values()
    assert (gathered.tolist(), scattered.tolist()) == ([2, 4, 0, 0, 0, 0, 0], [1, 10, 3, 11])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.int32, np.uint8, np.bool_])
def test_operators_keep_every_dtype(dtype, tmp_path):
    net, rng = Builder(18), np.random.default_rng(0)
    inputs = fed(net, x=rng.integers(0, 3, (3, 4, 5)).astype(dtype), indices=rng.integers(-3, 3, (2, 3, 2)))
    updates = net("GatherElements", "x", "indices", axis=-1)
    outputs = [updates, net("Gather", "x", "indices", axis=1), net("GatherND", "x", "indices")]
    path = saved(net.model(*outputs, net("ScatterElements", "x", "indices", updates, axis=1)), tmp_path)
    assert_equal(reference_outputs(read_model(path).network("NHWC"), inputs), expected(path, inputs))


def test_a_table_is_not_converted_at_each_call_in_f16():
    net = Builder()
    fed(net, tokens=np.zeros((1, 7), np.int64))
    table, weights = (np.float16(net.random(rows, 16)) for rows in (1000, 16))
    model = net.model(net("MatMul", net("Gather", table, "tokens"), weights))
    network = read_model(model, dtype="f16").network("NHWC")
    assert [problem.op for problem in network.problems if problem.inputs[0].size == 16000] == ["gather"]


def test_only_evenly_spaced_constant_indices_are_a_view(tmp_path):
    def gathered_by(indices):
        net = Builder()
        return kernels(lowered(net.model(net("Gather", net.input(IMAGE), indices, axis=1)), tmp_path))

    assert [gathered_by(indices) for indices in ([[-1, 3], [2, 1]], [0, 1, 3], [2, 2])] == [[], ["gather"], ["gather"]]


def assignment(net, x, *slices):
    """x[slices] = v, as PyTorch's older exporter writes it: with a tuple for each element."""
    places = [np.arange(size)[taken] for size, taken in zip(IMAGE, slices, strict=False)]
    indices = np.stack(np.meshgrid(*places, indexing="ij"), -1)
    return net("ScatterND", x, indices, net.input(indices.shape[:-1] + IMAGE[len(slices) :], "v"))


@pytest.mark.parametrize(
    ("slices", "wanted"),
    [
        (np.s_[:, :, 1:5, 2:], ["concat", "concat"]),
        (np.s_[:, 4:], ["concat"]),
        (np.s_[:, :, :, ::2], ["scatter"]),
        (np.s_[1:, ::-1], ["scatter", "concat"]),
    ],
)
def test_assigning_to_a_slice_keeps_no_index_for_each_element(slices, wanted, tmp_path):
    net = Builder()
    network = lowered(net.model(assignment(net, net.input(IMAGE), *slices)), tmp_path)
    assert kernels(network) == wanted
    assert sum(array.size for array in network.constants.values()) <= max(IMAGE)


def test_assigning_between_transposes_moves_no_axis(tmp_path):
    """The form of PyTorch's default exporter."""
    net, swap = Builder(), [3, 1, 2, 0]
    x, v = (net("Transpose", name, perm=swap) for name in (net.input(IMAGE), net.input((*IMAGE[:3], 2), "v")))
    network = lowered(net.model(net("Transpose", net("ScatterND", x, [[2], [3]], v), perm=swap)), tmp_path)
    assert [problem.axis for problem in network.problems if problem.op == "concat"] == [3]


def test_indices_and_slices_follow_an_open_axis(tmp_path):
    net = Builder()
    x = net.input(("length", 3))
    last = net("Gather", x, [-1, 0, 0])
    path = saved(net.model(last, net("ScatterND", x, [[-3], [-2], [-1]], last), net("CumSum", x, 0)), tmp_path)
    network = read_model(path).network("NHWC")
    for length in (3, 7):
        inputs = {"x": np.arange(3 * length, dtype=np.float32).reshape(-1, 3)}
        assert_equal(reference_outputs(network, inputs), expected(path, inputs))
    with pytest.raises(kw.InputError, match=r"to hold its indices, axis 0 of its input must be at least 3, not 2"):
        reference_outputs(network, {"x": np.zeros((2, 3), np.float32)})


def test_masks_by_position_follow_open_axes(tmp_path):
    net = Builder()
    x = net.input(("rows", "columns"))
    hot = net("OneHot", net("Sub", net("ArgMin", x, axis=1), 2), net("Shape", x, start=1), [0.0, 1.0])
    path = saved(net.model(net("Trilu", x, -1), net("Hardmax", x), hot), tmp_path)
    network = read_model(path).network("NHWC")
    for shape in ((1, 1), (4, 6)):
        inputs = random_inputs({"x": shape})
        assert_equal(reference_outputs(network, inputs), expected(path, inputs))


def segmentation(between=None, axis=1, shape=(1, 21, 6, 8), **resize):
    net = Builder(19)
    scores = net("Resize", net.input(shape), "", [1.0, 1, 8, 4.5], **resize)
    return net.model(net("ArgMax", between(net, scores) if between else scores, axis=axis, keepdims=0))


def test_a_resize_before_an_argmax_never_stores_the_scores(device, tmp_path):
    path, inputs = saved(segmentation(mode="linear"), tmp_path), random_inputs({"x": (1, 21, 6, 8)})
    model = kw.Runtime(device).load_model(path)
    assert_equal(model(inputs), expected(path, inputs))
    assert [problem.op for problem in model.problems] == ["resized_argmax"]
    assert model.arena_bytes == 0


@pytest.mark.parametrize(
    ("options", "merged"),
    [
        ({"mode": "nearest", "nearest_mode": "round_prefer_ceil"}, True),
        ({"mode": "linear", "coordinate_transformation_mode": "align_corners"}, True),
        ({"mode": "linear", "between": lambda net, x: net("Softmax", x, axis=1)}, True),
        ({"mode": "linear", "between": lambda net, x: net("Transpose", x, perm=[0, 3, 2, 1]), "axis": -1}, True),
        ({"mode": "linear", "between": lambda net, x: net("Softmax", x, axis=2)}, False),
        ({"mode": "linear", "between": lambda net, x: net("Neg", net("Softmax", x, axis=1))}, False),
        ({"mode": "nearest", "axis": 2}, False),
    ],
)
def test_only_a_search_over_the_resized_channels_is_merged(options, merged, tmp_path):
    path = saved(segmentation(shape=("batch", 5, "height", "width"), **options), tmp_path)
    network, inputs = read_model(path).network("NHWC"), random_inputs({"x": (2, 5, 3, 4)})
    assert_equal(reference_outputs(network, inputs), expected(path, inputs))
    assert ("resized_argmax" in kernels(network)) == merged != ("upsample" in kernels(network))


def test_a_spelled_out_unpooling_runs_as_one():
    path, inputs = SEGNETS / "fixed.onnx", random_inputs({"x": (2, 3, 8, 12)})
    model = kw.Runtime("cpu").load_model(path, layout="NCHW")
    assert_agree(model(inputs), expected(path, inputs))
    assert [problem.op for problem in model.problems] == ["conv", "max_pool", "conv", "max_unpool", "conv"]
    assert model.problems[1].index_mode == "window"


@pytest.mark.parametrize("shape", [(None, 3, None, None), (1, 3, None, None), (2, 3, None, None), (None, 3, 7, 10)])
def test_a_spelled_out_unpooling_is_found_with_open_sizes(shape):
    path, inputs = SEGNETS / "open.onnx", random_inputs({"x": (shape[0] or 3, 3, 7, 10)})
    network = read_model(path, {"x": shape}).network("NHWC")
    assert_agree(reference_outputs(network, inputs), expected(path, inputs))
    assert kernels(network) == ["conv", "max_pool", "conv", "max_unpool", "conv"]


def test_other_arithmetic_on_pooling_indices_stays_a_scatter(tmp_path):
    model = onnx.load(SEGNETS / "fixed.onnx")
    (starts,) = (tensor for tensor in model.graph.initializer if tensor.dims == [2, 8, 1, 1])
    starts.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(starts)[::-1], starts.name))
    assert "scatter" in kernels(lowered(model, tmp_path))
