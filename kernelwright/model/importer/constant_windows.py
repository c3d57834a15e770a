"""ONNX's pooling operators and ConvTranspose in NumPy, with any number of spatial axes, for constant folding."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kernelwright.errors import InputError
from kernelwright.ops.dtypes import Array


class _Axis(NamedTuple):
    size: int  # of the input
    taps: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded(self, total: int, auto_pad: bytes) -> "_Axis":
        """With this much padding in all. A negative total extends the far side."""
        before = max(0, total // 2 if auto_pad == b"SAME_UPPER" else total - total // 2)
        return self._replace(before=before, after=total - before)


def _axes(
    x: Array,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> list[_Axis]:
    ones, pads = [1] * (x.ndim - 2), pads or [0] * 2 * (x.ndim - 2)
    columns = x.shape[2:], kernel_shape, strides or ones, dilations or ones, pads[: len(ones)], pads[len(ones) :]
    return list(map(_Axis._make, zip(*columns, strict=True)))


class _Windows(NamedTuple):
    """Each array's last axis runs over a window's taps, and those before it over the output's positions."""

    values: Array
    offsets: Array  # within one channel of the input
    inside: Array  # whether a tap is in the input
    counted: Array  # whether it is in the input or its padding, which ceil_mode can overhang


def _windows(x: Array, auto_pad: bytes = b"NOTSET", ceil_mode: int = 0, **geometry: Any) -> _Windows:
    axes, offsets, inside, counted = _axes(x, **geometry), np.zeros((), np.int64), [], []
    for index, axis in enumerate(axes):
        if auto_pad.startswith(b"SAME"):
            reach = (math.ceil(axis.size / axis.stride) - 1) * axis.stride + axis.extent
            axis = axis.padded(max(0, reach - axis.size), auto_pad)
        steps = (axis.before + axis.size + axis.after - axis.extent) / axis.stride
        starts = np.arange((math.ceil(steps) if ceil_mode else math.floor(steps)) + 1) * axis.stride - axis.before
        places = starts[starts < axis.size, None] + np.arange(axis.taps) * axis.dilation
        places = np.expand_dims(places, [other for other in range(2 * len(axes)) if other % len(axes) != index])
        offsets = offsets * axis.size + places.clip(0, axis.size - 1)
        inside.append((places >= 0) & (places < axis.size))
        counted.append(places < axis.size + axis.after)
    shape = (*offsets.shape[: len(axes)], -1)
    offsets, masks = offsets.reshape(shape), (reduce(np.logical_and, m).reshape(shape) for m in (inside, counted))
    return _Windows(x.reshape(*x.shape[:2], -1)[:, :, offsets].astype(float), offsets, *masks)


def _max_pool(x: Array, storage_order: int = 0, **geometry: Any) -> list[Array]:
    windows = _windows(x, **geometry)
    best = np.where(windows.inside, windows.values, -np.inf).argmax(-1, keepdims=True)
    planes = np.arange(0, x.size, x[0, 0].size).reshape(*x.shape[:2], *(1,) * (x.ndim - 2))
    indices = planes + np.take_along_axis(windows.offsets[None, None], best, -1)[..., 0]
    if not storage_order:
        return [x.take(indices), indices]
    coordinates = np.unravel_index(indices - planes, x.shape[2:])
    return [x.take(indices), planes + np.ravel_multi_index(coordinates, x.shape[2:], order="F")]


def _average_pool(x: Array, count_include_pad: int = 0, **geometry: Any) -> list[Array]:
    windows = _windows(x, **geometry)
    counts = (windows.counted if count_include_pad else windows.inside).sum(-1)
    return [(windows.values.sum(-1, where=windows.inside) / counts).astype(x.dtype)]


def _lp_pool(x: Array, p: int = 2, **geometry: Any) -> list[Array]:
    windows = _windows(x, **geometry)
    return [((np.abs(windows.values) ** p).sum(-1, where=windows.inside) ** (1 / p)).astype(x.dtype)]


def _max_unpool(x: Array, indices: Array, output_shape: Array | None = None, **geometry: Any) -> list[Array]:
    sizes = [(axis.size - 1) * axis.stride + axis.taps - axis.before - axis.after for axis in _axes(x, **geometry)]
    y = np.zeros((*x.shape[:2], *sizes) if output_shape is None else output_shape.tolist(), x.dtype)
    y.put(indices, x)
    return [y]


def _conv_transpose(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    group: int = 1,
    auto_pad: bytes = b"NOTSET",
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **geometry: Any,
) -> list[Array]:
    if tuple(geometry.pop("kernel_shape", weights.shape[2:])) != weights.shape[2:]:
        raise InputError(f"kernel_shape differs from the weights' shape {weights.shape}")
    axes, unpadded, kept = _axes(x, weights.shape[2:], **geometry), [], [slice(None)] * 2
    for index, axis in enumerate(axes):
        size = (axis.size - 1) * axis.stride + axis.extent + (output_padding[index] if output_padding else 0)
        if output_shape:
            axis = axis.padded(size - output_shape[index - len(axes)], auto_pad)
        elif auto_pad.startswith(b"SAME"):
            axis = axis.padded(size - axis.size * axis.stride, auto_pad)
        unpadded.append(size - min(0, axis.after))
        kept.append(slice(axis.before, size - axis.after))
    inputs = x.astype(float).reshape(len(x), group, -1, *x.shape[2:])
    filters = weights.reshape(group, -1, *weights.shape[1:])
    y = np.zeros((len(x), group, weights.shape[1], *unpadded))
    for tap in np.ndindex(weights.shape[2:]):
        starts = [k * axis.dilation for k, axis in zip(tap, axes, strict=True)]
        places = [slice(i, i + (a.size - 1) * a.stride + 1, a.stride) for i, a in zip(starts, axes, strict=True)]
        y[(slice(None),) * 3 + tuple(places)] += np.einsum("ngc...,gco->ngo...", inputs, filters[..., *tap])
    y = y.reshape(len(x), -1, *unpadded)[tuple(kept)]
    return [(y if bias is None else y + bias.reshape(-1, *(1,) * len(axes))).astype(x.dtype)]


OPERATORS: dict[str, Callable[..., list[Array]]] = {
    "AveragePool": _average_pool,
    "ConvTranspose": _conv_transpose,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
