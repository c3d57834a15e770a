"""PyTorch: its eager operators, oneDNN with weights packed ahead, and its quantized engines."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from bench.peers.layer import Layer, Run, shuffle_steps
from kernelwright.ops.dtypes import Array

VERSION = torch.__version__
Calls = Iterator[Callable[[], Any]]


def runs(layer: Layer, threads: int) -> Iterator[Run]:
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    layer = layer.in_dtype("u8" if layer.quantized else "f32")
    problem = layer.problem
    # PyTorch's tensors are NCHW in name: a channels-last one has NHWC strides.
    x, *others = (torch.from_numpy(problem.to_nchw(a)) for a in layer.inputs if a.ndim == 4)
    calls = {
        "conv": _convolution,
        "conv_transpose": _quantized if layer.quantized else _convolution,
        "max_pool": _max_pool,
        "max_unpool": _max_unpool,
        "upsample": _upsample,
        "depth_to_space": _shuffle,
        "batch_to_space": _shuffle,
    }
    if problem.op in calls and not (layer.quantized and problem.op == "conv"):
        for call in calls[problem.op](layer, x, *others):  # type: ignore[operator]
            yield _run(problem, call)


def _run(problem: Any, compute: Callable[[], Any]) -> Run:
    order = torch.channels_last if problem.layout == "NHWC" else torch.contiguous_format
    results: list[Any] = []

    def call() -> None:
        results.clear()  # first, so that the same memory serves again
        result = compute()
        results.extend(t.contiguous(memory_format=order) for t in (result if type(result) is tuple else [result]))

    def outputs() -> list[Array]:
        return [problem.from_nchw((t.int_repr() if t.is_quantized else t).numpy()) for t in results]

    return Run(call, outputs)


def _geometry(problem: Any) -> dict[str, Any] | None:
    """PyTorch pads both sides alike, and can then add to the far side of a transposed convolution."""
    top, left, bottom, right = problem.pads
    geometry = {"stride": problem.stride, "padding": (top, left), "dilation": problem.dilation}
    if problem.op != "conv_transpose":
        return geometry if (top, left) == (bottom, right) else None
    extra = problem.output_padding[0] + top - bottom, problem.output_padding[1] + left - right
    fits = all(0 <= more < stride for more, stride in zip(extra, problem.stride, strict=True))
    return geometry | {"output_padding": extra} if fits else None


def _convolution(layer: Layer, x: Any) -> Calls:
    if not (geometry := _geometry(layer.problem)):
        return
    weights, bias = (torch.from_numpy(layer.operands[name]) for name in ("weights", "bias"))
    groups, onednn = layer.problem.groups, torch.ops.mkldnn
    if layer.problem.op == "conv":
        eager, pack, packed_call = functional.conv2d, onednn._reorder_convolution_weight, onednn._convolution_pointwise
    else:
        eager, pack = functional.conv_transpose2d, onednn._reorder_convolution_transpose_weight
        packed_call = onednn._convolution_transpose_pointwise
    own = weights.contiguous(memory_format=torch.channels_last) if layer.problem.layout == "NHWC" else weights
    yield lambda: eager(x, own, bias, groups=groups, **geometry)
    if torch.backends.mkldnn.is_available():
        ordered = [geometry[key] for key in ("padding", "output_padding", "stride", "dilation") if key in geometry]
        packed = pack(weights, *ordered, groups, list(x.shape))
        yield lambda: packed_call(x, packed, bias, *ordered, groups, "none", [], "")


def _quantized(layer: Layer, x: Any) -> Calls:
    if not (geometry := _geometry(layer.problem)):
        return
    source, weight, result = (layer.operands[f"{role}_quant"] for role in ("input", "weight", "output"))
    with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated, but have no successor here
        stored = torch._make_per_tensor_quantized_tensor(x, source.scale, source.zero_point)
        weights = torch._make_per_tensor_quantized_tensor(torch.from_numpy(layer.operands["weights"]), weight.scale, 0)
    bias = torch.from_numpy((layer.operands["bias"] * (source.scale * weight.scale)).astype(np.float32))
    ordered = [geometry[key] for key in ("stride", "padding", "output_padding", "dilation")]
    for engine in sorted({"onednn", "fbgemm", "qnnpack"} & set(torch.backends.quantized.supported_engines)):
        torch.backends.quantized.engine = engine
        try:
            packed = torch.ops.quantized.conv_transpose2d_prepack(weights, bias, *ordered, layer.problem.groups)
        except RuntimeError:  # not every engine takes every geometry
            continue
        arguments = stored, packed, result.scale, result.zero_point
        yield lambda arguments=arguments: torch.ops.quantized.conv_transpose2d(*arguments)  # type: ignore[misc]


def _max_pool(layer: Layer, x: Any) -> Calls:
    problem = layer.problem
    if geometry := _geometry(problem):
        options = {"ceil_mode": problem.ceil_mode, "return_indices": problem.indices}
        yield lambda: functional.max_pool2d(x, problem.kernel, **geometry, **options)


def _max_unpool(layer: Layer, x: Any, indices: Any) -> Calls:
    wide = indices.to(torch.int64)
    yield lambda: torch.ops.aten.max_unpool2d(x, wide, layer.problem.output[2:])


def _upsample(layer: Layer, x: Any) -> Calls:
    problem = layer.problem
    if problem.mode != "zeros" and not problem.coordinates and not problem.rounding:
        corners = problem.align_corners if problem.mode == "bilinear" else None
        extent = {"size": problem.size} if problem.size else {"scale_factor": tuple(map(float, problem.scale))}
        yield lambda: functional.interpolate(x, mode=problem.mode, align_corners=corners, **extent)


def _shuffle(layer: Layer, x: Any) -> Calls:
    problem = layer.problem
    if getattr(problem, "order", None) == "CRD" and problem.block[0] == problem.block[1]:
        yield lambda: functional.pixel_shuffle(x, problem.block[0])
    split, order, whole = shuffle_steps(problem)
    top, left = getattr(problem, "crop", (0, 0))[:2]
    stored, axes = torch.from_numpy(layer.inputs[0]), [problem.layout.index(axis) for axis in "NCHW"]
    rows, columns = slice(top, top + problem.output[2]), slice(left, left + problem.output[3])
    yield lambda: stored.view(split).permute(order).reshape(whole).permute(axes)[..., rows, columns]
