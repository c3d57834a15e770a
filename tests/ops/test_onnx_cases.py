"""The ONNX package's own node test cases, through the one-call functions."""

import re
import warnings
from importlib import import_module

import numpy as np
import pytest

import kernelwright as kw

onnx = pytest.importorskip("onnx")

MODULES = ("conv", "convtranspose", "maxpool", "maxunpool", "resize", "upsample", "depthtospace", "spacetodepth")
# What is outside the operators, by a part of the case's name, and the words that refuse it.
REFUSED = {"_4d": "3-D", "antialias": "antialias", "cubic": "cubic", "crop_and_resize": "tf_crop_and_resize"}


def node_cases():
    # Each module registers its cases as it loads. Asking for the whole collection would load some two hundred.
    with warnings.catch_warnings(action="ignore"):
        for module in MODULES:
            import_module(f"onnx.backend.test.case.node.{module}")
    cases = import_module("onnx.backend.test.case.node")._NodeTestCases
    nodes = ((case, case.model.graph.node) for case in cases)
    return {case.name: case for case, node in nodes if len(node) == 1 and node[0].op_type.lower() in MODULES}


CASES = node_cases()
OUTSIDE = {name: words for name in CASES for part, words in reversed(REFUSED.items()) if re.search(part, name)}


def lifted(array):
    """1-D data as an image of one row."""
    return array[:, :, None] if array.ndim == 3 else array


def window(attributes, kernel=True):
    names = {"strides": "stride", "dilations": "dilation"} | ({"kernel_shape": "kernel"} if kernel else {})
    options = {"stride": 1} | {
        field: [1] * (len(attributes[key]) == 1) + attributes[key] for key, field in names.items() if key in attributes
    }
    if pads := attributes.get("pads"):
        options["padding"] = (0, pads[0], 0, pads[1]) if len(pads) == 2 else pads
    return options | ({"padding": attributes["auto_pad"]} if "SAME" in attributes.get("auto_pad", "") else {})


def conv_transpose(attributes, x, weights, **options):
    options |= window(attributes, kernel=False) | {"groups": attributes.get("group", 1)}
    options["output_padding"] = attributes.get("output_padding", 0)
    if wanted := attributes.get("output_shape"):
        spans = zip(x.shape[2:], options["stride"], weights.shape[2:], strict=True)
        options["output_padding"] = [side - (i - 1) * s - k for side, (i, s, k) in zip(wanted, spans, strict=True)]
    return kw.conv_transpose(x, weights, **options)


def max_pool(attributes, x, indices, **options):
    options |= window(attributes) | {"ceil_mode": bool(attributes.get("ceil_mode"))}
    mode = "column_major" if attributes.get("storage_order") else "tensor"
    return kw.max_pool(x, indices=indices, index_mode=mode, **options)


def max_unpool(attributes, x, indices, shape=None, **options):
    size = None if shape is None else shape[2:]
    return kw.max_unpool(x, indices, size=size, index_mode="tensor", **window(attributes), **options)


def resize(attributes, x, scales, sizes, **options):
    axes, policy = attributes.get("axes", range(4)), attributes.get("keep_aspect_ratio_policy", "stretch")
    values = [dict(zip(axes, (sizes if scales is None else scales).tolist(), strict=True))[axis] for axis in (2, 3)]
    if policy != "stretch":
        ratio = (min if policy == "not_larger" else max)(np.divide(values, x.shape[2:]))
        values = [int(side * ratio + 0.5) for side in x.shape[2:]]
    options |= {"size" if scales is None else "scale": values}
    options |= {"coordinates": attributes.get("coordinate_transformation_mode", "half_pixel")}
    options |= {"antialias": True} if attributes.get("antialias") else {}
    if (mode := attributes.get("mode", "nearest")) == "nearest":
        options["rounding"] = attributes.get("nearest_mode", "round_prefer_floor")
    return kw.upsample(x, mode={"linear": "bilinear"}.get(mode, mode), **options)


def run(case, device):
    (node,), (given, _) = case.model.graph.node, case.data_sets[0]
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    attributes = {key: value.decode() if isinstance(value, bytes) else value for key, value in attributes.items()}
    arrays = iter(map(lifted, given))
    x, *more = [next(arrays) if name else None for name in node.input]
    match node.op_type:
        case "Conv":
            return kw.conv(x, *more, **window(attributes, kernel=False), device=device)
        case "ConvTranspose":
            return conv_transpose(attributes, x, *more, device=device)
        case "MaxPool":
            return max_pool(attributes, x, len(node.output) > 1, device=device)
        case "MaxUnpool":
            return max_unpool(attributes, x, *more, device=device)
        case "Resize":
            return resize(attributes, x, *[*more, None][1:3], device=device)
        case "Upsample":
            return kw.upsample(x, more[0][2:], device=device)
    function = kw.depth_to_space if node.op_type == "DepthToSpace" else kw.space_to_depth
    return function(x, attributes["blocksize"], order=attributes.get("mode", "DCR"), device=device)


@pytest.mark.parametrize("name", [name for name in CASES if name not in OUTSIDE])
def test_a_case_within_the_operators_passes(name, device):
    results = run(CASES[name], device)
    for got, expected in zip(
        results if isinstance(results, tuple) else [results], CASES[name].data_sets[0][1], strict=True
    ):
        assert got.shape == lifted(expected).shape
        np.testing.assert_allclose(got, lifted(expected), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", OUTSIDE)
def test_a_case_outside_them_is_refused_by_name(name):
    with pytest.raises(kw.InputError, match=OUTSIDE[name]):
        run(CASES[name], "cpu")
