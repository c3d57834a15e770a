"""Resize, GridSample and pooling in three dimensions mean here what they mean to ONNX Runtime."""

import itertools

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

IMAGE, VOLUME = (2, 3, 7, 9), (2, 3, 5, 6, 8)
COORDINATES = "coordinate_transformation_mode"
CROP = {COORDINATES: "tf_crop_and_resize", "extrapolation_value": 3.0}


def case(op, *constants, shape=IMAGE, opset=19, runs=None, **attributes):
    label = "-".join([op, str(len(shape)), *(f"{key}={value}" for key, value in attributes.items())])
    return pytest.param(op, constants, shape, opset, attributes, runs, id=label.replace(" ", ""))


NODES = [
    *(
        case("Resize", "", [1.0, 1, 1.7, 0.6], mode="cubic", runs=["resample"] * 2, **{COORDINATES: coordinates})
        for coordinates in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")
    ),
    case("Resize", "", "", [2, 3, 20, 4], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1),
    *(
        case("Resize", "", "", [2, 3, 3, 4], mode=mode, antialias=1, exclude_outside=excluded)
        for mode, excluded in itertools.product(("linear", "cubic"), (0, 1))
    ),
    case("Resize", "", [1.0, 1, 0.3, 2.5], mode="linear", antialias=1),
    case("Resize", "", [2.0, 1.5, 1, 3], runs=["resample"] * 3),
    case("Resize", "", [2.0, 0.5], shape=(5, 8), mode="linear"),
    case("Resize", "", [3.0], shape=(5,)),
    case("Resize", "", "", [1, 16, 20, 3], shape=(1, 8, 10, 3), mode="linear", runs=["upsample"]),
    case("Resize", "", "", [10, 10], axes=[2, 3], mode="linear", keep_aspect_ratio_policy="not_larger"),
    case("Resize", "", "", [10, 10], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    *(
        case("Resize", [0.0, 0, 0.15, 0.27, 1, 1, 0.83, 1.3], "", [2, 3, 4, 6], mode=mode, **CROP)
        for mode in ("nearest", "linear", "cubic")
    ),
    case("Resize", [0.0, 0, 0.9, 0.2, 1, 1, 0.1, 0.7], "", [2, 3, 5, 1], mode="linear", **CROP),
    case("Resize", [1.0, 1, 0.6, 2.5], opset=10),
    case("Resize", [1.0, 1, 1.5, 0.6], opset=10, mode="linear", runs=["upsample"]),
    case("Upsample", [1.0, 1, 2, 1.5], opset=9, mode="linear", runs=["upsample"]),
    case("Upsample", opset=7, scales=[1.0, 1, 2, 3], runs=["upsample"]),
    case("Resize", "", [1.0, 1, 2, 1.5, 0.5], shape=VOLUME, runs=["upsample"]),
    case("Resize", "", "", [2, 3, 9, 4, 16], shape=VOLUME, mode="linear", runs=["upsample"]),
    case("MaxPool", shape=VOLUME, kernel_shape=[3, 2, 3], strides=[2, 1, 2], pads=[1, 0, 1, 1, 1, 0], ceil_mode=1),
    case("MaxPool", shape=VOLUME, kernel_shape=[5, 6, 8], runs=["reduce"]),
    case("AveragePool", shape=VOLUME, kernel_shape=[3, 2, 2], dilations=[2, 1, 2], pads=[1, 0, 1, 1, 1, 0]),
    case("AveragePool", shape=VOLUME, kernel_shape=[3] * 3, strides=[2] * 3, pads=[1] * 6, count_include_pad=1),
    *(case("LpPool", kernel_shape=[2, 3], strides=[2, 2], pads=[1, 0, 0, 1], p=p) for p in (1, 2, 3)),
    *(case("GlobalLpPool", shape=VOLUME, p=p) for p in (1, 2, 3)),
]


@pytest.mark.parametrize(("op", "constants", "shape", "opset", "attributes", "runs"), NODES)
def test_node(op, constants, shape, opset, attributes, runs, tmp_path):
    net = Builder(opset=opset)
    network = lowered(net.model(net(op, net.input(shape), *constants, **attributes)), tmp_path)
    assert runs in (None, kernels(network))


def agree_at(sizes, model, folder, dtype=np.float32, tolerance=1e-5):
    """At each list of the inputs' shapes, with the references of one open network in each layout."""
    path = saved(model, folder)
    for layout, shapes in itertools.product(("NCHW", "NHWC"), sizes):
        inputs = random_inputs(dict(zip((port.name for port in model.graph.input), shapes, strict=True)))
        inputs = {name: x if dtype == np.float32 else (40 * abs(x)).astype(dtype) for name, x in inputs.items()}
        network = read_model(path).network(layout)
        assert_agree(reference_outputs(network, inputs), expected(path, inputs), tolerance)
    return network


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_resize_with_the_channels_last_needs_no_copy(layout):
    net = Builder()
    model = net.model(net("Resize", net.input((1, 8, 10, 3)), "", "", [1, 16, 20, 3], mode="linear"))
    assert [(p.op, p.layout) for p in read_model(model).network(layout).problems] == [("upsample", "NHWC")]


@pytest.mark.parametrize("by_scales", [False, True])
def test_a_constant_table_is_resized_to_an_open_size(by_scales, tmp_path):
    net = Builder()
    x, table = net.input((1, 3, "height", "width")), np.random.default_rng(0).standard_normal((1, 3, 6, 6))
    target = ["", net("Shape", x)]
    if by_scales:  # a tenth is added, so that rounding down cannot lose a pixel
        sides = net("Add", net("Cast", net("Shape", x, start=2), to=onnx.TensorProto.FLOAT), 0.1)
        target = [net("Concat", [1.0, 1], net("Div", sides, 6.0), axis=0)]
    y = net("Add", x, net("Resize", table, "", *target, mode="cubic"))
    agree_at([[(1, 3, 4, 13)], [(1, 3, 9, 1)]], net.model(y), tmp_path)


def test_antialiasing_follows_an_open_size(tmp_path):
    net = Builder(opset=18)
    y = net("Resize", net.input((1, 3, "height", "width")), "", "", [1, 3, 8, 8], mode="cubic", antialias=1)
    agree_at([[(1, 3, 50, 13)], [(1, 3, 5, 23)]], net.model(y), tmp_path)


def test_upsample_takes_scales_that_are_computed_from_shapes(tmp_path):
    net = Builder(opset=9)
    x, other = net.input((1, 3, "height", "width")), net.input((1, 3, "rows", "columns"), "other")
    scales = net("Div", *(net("Cast", net("Shape", each), to=onnx.TensorProto.FLOAT) for each in (other, x)))
    network = agree_at([[(1, 3, 4, 8), (1, 3, 10, 16)]], net.model(net("Upsample", x, scales, mode="linear")), tmp_path)
    assert kernels(network) == ["upsample"]


def test_an_old_nearest_resize_is_refused_where_its_open_scale_would_change_its_rounding():
    net = Builder(opset=10)
    x = net.input((1, 1, "length"))
    scales = net("Div", [1.0, 1, 300], net("Cast", net("Shape", x), to=onnx.TensorProto.FLOAT))
    model = kw.Runtime().load_model(net.model(net("Resize", x, scales)))
    (y,) = model({"x": np.float32([[[1, 2]]])}).values()
    assert y.ravel().tolist() == [1] * 150 + [2] * 150
    with pytest.raises(kw.InputError, match="before opset 11"):
        model({"x": np.ones((1, 1, 301), np.float32)})


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_integers_are_resized(dtype, mode, tmp_path):
    net = Builder()
    x = net.input(IMAGE, "x", onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
    model = net.model(net("Resize", x, "", [1.0, 1 + (mode == "nearest"), 2, 3], mode=mode))
    model.graph.output[0].type.CopyFrom(
        onnx.helper.make_tensor_type_proto(model.graph.input[0].type.tensor_type.elem_type, None)
    )
    # ONNX Runtime truncates what is rounded here.
    agree_at([[IMAGE]], model, tmp_path, dtype, tolerance=0 if mode == "nearest" else 0.015)


@pytest.mark.parametrize("storage_order", [0, 1])
def test_indices_of_a_pooled_volume(storage_order, tmp_path):
    net, window = Builder(), {"kernel_shape": [2, 3, 2], "strides": [2, 3, 2]}
    x = net.input((2, 3, "depth", "height", "width"))
    y = net("MaxUnpool", *net.several("MaxPool", 2, x, storage_order=storage_order, **window), **window)
    agree_at([[(2, 3, 4, 6, 8)], [(2, 3, 2, 3, 2)]], net.model(y), tmp_path)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "shape", "opset"),
    [("bilinear", IMAGE, 16), ("bicubic", IMAGE, 16), ("nearest", IMAGE, 20), ("linear", VOLUME, 20)],
)
def test_grid_sample(mode, shape, opset, padding, align_corners, tmp_path):
    net = Builder(opset=opset)
    x, grid = net.input(shape), net.input((2, *(4, 5, 6)[: len(shape) - 2], len(shape) - 2), "grid")
    y = net("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=align_corners)
    assert [problem.op for problem in lowered(net.model(y), tmp_path).problems] == ["grid_sample"]


@pytest.mark.parametrize(("groups", "offset_groups"), [(1, 1), (2, 3)])
def test_deformable_convolution(groups, offset_groups, tmp_path):
    net, geometry = Builder(opset=19), {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 2]}
    x, offsets = net.input((2, 6, 7, 9)), net.input((2, 12 * offset_groups, 4, 9), "offsets")
    mask, weights = net.input((2, 6 * offset_groups, 4, 9), "mask"), net.random(4, 6 // groups, 3, 2)
    y = net(
        "DeformConv", x, weights, offsets, net.random(4), mask, group=groups, offset_group=offset_groups, **geometry
    )
    lowered(net.model(y), tmp_path)


def test_wild_regions_read_inside_the_input(device):
    net = Builder()
    rois = np.float32([[0, 0, 2, 2]] * 3 + [[np.nan, 0, 2, 2], [-np.inf, 0, np.inf, 2], [1e9, 1e9, 3e38, 3e38]])
    images = np.array([0, -1, 2**32, 0, 0, 0])
    given = net.input((1, 2, 3, 5)), net.input(rois.shape, "rois"), net.input((6,), "images", onnx.TensorProto.INT64)
    model = kw.Runtime(device).load_model(net.model(net("RoiAlign", *given)))
    (y,) = model({"x": np.ones((1, 2, 3, 5), np.float32), "rois": rois, "images": images}).values()
    assert y[:, 0].ravel().tolist() == [1, 0, 0, 0, 0, 0]


def warp(net, x):
    """As RIFE does it: by a flow that a convolution gives."""
    flow = net("Mul", net.conv(x, 3, 2, 3), 0.3)
    return net("GridSample", x, net("Transpose", flow, perm=[0, 2, 3, 1]), padding_mode="border")


def test_a_flow_is_read_as_it_lies(tmp_path):
    net = Builder()
    workload = read_model(saved(net.model(warp(net, net.input(IMAGE))), tmp_path))
    for layout in ("NCHW", "NHWC"):
        *_, before, sampling = workload.network(layout).problems
        assert (before.op, sampling.op, sampling.planar_grid) == ("conv", "grid_sample", layout == "NCHW")


def test_coordinates_that_are_stacked_last_are_not_transposed(tmp_path):
    net = Builder()
    x, flow = net.input(IMAGE), net.input((2, 2, 7, 9), "flow")
    planes = (net("Unsqueeze", net("Mul", net("Gather", flow, axis, axis=1), 0.5), [3]) for axis in (0, 1))
    network = lowered(net.model(net("GridSample", x, net("Concat", *planes, axis=3))), tmp_path)
    assert all(problem.strides[-1] == 1 for problem in network.problems if problem.op == "copy")


def test_coordinates_stay_in_f32_in_an_f16_network(tmp_path):
    net = Builder(opset=20)
    grid = net("AffineGrid", net.input((1, 2, 3), "theta"), [1, 3, 2, 2000])
    path = saved(net.model(net("GridSample", net.input((1, 3, 2, 2000)), grid)), tmp_path)
    (sampling,) = (p for p in read_model(path, dtype="f16").network("NCHW").problems if p.op == "grid_sample")
    assert (sampling.dtype, sampling.grid_dtype) == ("f16", "f32")


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("shape", [IMAGE, VOLUME])
def test_an_affine_grid_follows_an_open_size(shape, align_corners, tmp_path):
    net, theta = Builder(opset=20), (2, len(shape) - 2, len(shape) - 1)
    x = net.input((*shape[:2], *"dhw"[2 - len(shape) :]))
    grid = net("AffineGrid", net.input(theta, "theta"), net("Shape", x), align_corners=align_corners)
    agree_at([[shape, theta]], net.model(grid, net("GridSample", x, grid)), tmp_path)


@pytest.mark.parametrize(("mode", "padding"), [("linear", "zeros"), ("nearest", "border"), ("cubic", "reflection")])
def test_coordinates_that_are_not_finite_read_inside_the_input(mode, padding, device):
    net, wild = Builder(opset=20), np.array([np.nan, np.inf, -np.inf, 3e38, -1e9, 2.0**31, 0], np.float32)
    grid = np.stack(np.meshgrid(wild, wild), -1)[None]
    y = net("GridSample", net.input((1, 2, 3, 5), "x"), net.input(grid.shape, "grid"), mode=mode, padding_mode=padding)
    (result,) = (
        kw.Runtime(device).load_model(net.model(y))({"x": np.ones((1, 2, 3, 5), np.float32), "grid": grid}).values()
    )
    inside = (grid == 0).all(-1) | (padding != "zeros")
    np.testing.assert_allclose(result, np.broadcast_to(inside[:, None], result.shape), atol=1e-6)


def test_the_sides_of_an_affine_grids_matrices_may_be_open_in_the_file(tmp_path):
    net = Builder(opset=20)
    agree_at([[(2, 2, 3)]], net.model(net("AffineGrid", net.input((2, "rows", "columns")), [2, 1, 4, 5])), tmp_path)
