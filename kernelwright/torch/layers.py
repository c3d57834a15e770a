"""The forward passes of swapped layers."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from kernelwright.errors import InputError
from kernelwright.ops import ConvTranspose, DepthToSpace, MaxUnpool, Upsample
from kernelwright.ops.dtypes import Array
from kernelwright.ops.windows import dense_strides
from kernelwright.torch.arrays import as_array
from kernelwright.torch.plans import LayerPlans

_DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16", torch.uint8: "u8", torch.int8: "i8"}
RESIZE_MODES: dict[str, dict[str, str]] = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest", "coordinates": "tf_half_pixel_for_nn"},
    "linear": {"mode": "bilinear"},
    "bilinear": {"mode": "bilinear"},
    "trilinear": {"mode": "bilinear"},
}


class _NoKernelError(Exception):
    """kernelwright cannot serve this call. The text says why."""


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Lets a forward pass run outside no_grad, and stops a backward one, which would silently miss the layer."""

    @staticmethod
    def forward(context: Any, compute: Callable[[], Any], *_: Any) -> Any:
        return compute()

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        raise InputError(
            "kernelwright's layers are for inference and give no gradients; "
            "train a module that has not been through kernelwright.torch.accelerate"
        )


def _as_image(tensor: Any, axes: int) -> Any:
    """A view of four axes, or five for volumes: 1-D data gets one row, and unbatched data a batch."""
    tensor, axes = (tensor.unsqueeze(-2), 2) if axes == 1 else (tensor, axes)
    return tensor.unsqueeze(0) if tensor.dim() == axes + 1 else tensor.flatten(0, -axes - 2)


def _layout(image: Any) -> str:
    _, channels, *sides = image.shape
    if image.is_contiguous():  # with one channel or one pixel both are, and only the strides tell what was meant
        whole, *along_sides, _ = dense_strides((1, *sides, channels))
        meant = image.stride() == (whole, 1, *along_sides)
        return "NHWC" if meant and image[0].numel() > 1 else "NCHW"
    return "NHWC" if image.stride(1) == 1 else "NCHW"


def _array(image: Any, layout: str) -> Array:
    """The tensor's own memory."""
    array = as_array(image)
    return np.moveaxis(array, 1, -1) if layout == "NHWC" else array


def _per_axis(values: Any, axes: int, neutral: int) -> tuple[Any, ...]:
    values = tuple(values) if isinstance(values, Sequence) else (values,) * axes
    return *(neutral,) * (2 - axes), *values


def _autocast_dtype() -> Any:
    """That of convolutions under `torch.autocast`, or None outside it."""
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None


def _as_autocast(x: Any, dtype: Any) -> Any:
    """What autocast hands a layer that it runs in `dtype`. It leaves doubles alone."""
    is_cast = _autocast_dtype() and x.is_cpu and x.is_floating_point() and x.dtype != torch.float64
    return x.to(dtype) if is_cast else x


def _require_served(x: Any, parameters: Sequence[Any]) -> None:
    for tensor in (x, *parameters):
        if not tensor.is_cpu or tensor.dtype not in _DTYPES:
            raise _NoKernelError(f"{tensor.dtype} on {tensor.device}")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise _NoKernelError("a tensor that is not a dense array")
    if parameters and parameters[0].dtype not in (x.dtype, *[torch.float32] * (x.dtype == _autocast_dtype())):
        raise _NoKernelError(f"{x.dtype} data with {parameters[0].dtype} weights")


class Swapped:
    """Comes before a PyTorch layer's own class, which keeps the parameters and attributes."""

    _kernels: LayerPlans

    def forward(self, *arguments: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling():  # a decorator would cost every user the import of the compiler
            return torch.compiler.disable(self._forward)(*arguments, **named)
        return self._forward(*arguments, **named)

    def _forward(self, *arguments: Any, **named: Any) -> Any:
        name = type(self).__name__
        if torch.jit.is_tracing():
            raise InputError(f"{name} cannot be traced; trace or export the module before accelerate")
        try:
            return self._on_kernelwright(*arguments, **named)
        except _NoKernelError as error:
            reason = str(error)
        result = super().forward(*arguments, **named)  # type: ignore[misc]
        if not self._kernels.warned:
            self._kernels.warned = True
            warnings.warn(f"{name} runs on PyTorch where kernelwright has no kernel: {reason}", stacklevel=1)
        return result

    def _on_kernelwright(self, *arguments: Any, **named: Any) -> Any:
        """Takes the arguments of the layer's own `forward`."""
        raise NotImplementedError

    def _run(
        self,
        x: Any,
        axes: int,
        operator: Callable[..., Any],
        fields: dict[str, Any],
        parameters: Sequence[Any] = (),
        indices: Any = None,
    ) -> Any:
        _require_served(x, parameters)
        if x.dim() <= axes or (x.dim() > axes + 2 and operator is not DepthToSpace):
            raise _NoKernelError(f"the shape {tuple(x.shape)} is not {axes}-D data with channels")
        image = _as_image(x, axes)
        try:
            if not len(image):  # as in a detector's mask head when nothing was found
                _, channels, *size = operator(**fields, input=(1, *image.shape[1:])).output
                return x.new_empty((*x.shape[: -axes - 1], channels, *size[-axes:]))
            layout = _layout(image)
            fields |= {"input": tuple(image.shape), "dtype": _DTYPES[x.dtype], "layout": layout}
            problem, plan = self._kernels.plan(tuple(fields.values()), lambda: operator(**fields), parameters)
        except InputError as error:  # past one of kernelwright's limits, or wrong for PyTorch too
            raise _NoKernelError(error) from None

        def compute() -> Any:
            arrays = [_array(image, layout)]
            if indices is not None:
                arrays.append(problem.checked_indices(_array(_as_image(indices, axes), layout)))
            channels_last = torch.channels_last_3d if axes == 3 else torch.channels_last
            memory_format = channels_last if layout == "NHWC" else torch.contiguous_format
            y = torch.empty(problem.output, dtype=x.dtype, device="cpu", memory_format=memory_format)
            plan(*arrays, out=_array(y, layout))
            return y

        tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *parameters))
        y = _NoGradient.apply(compute, x, *parameters) if tracked else compute()
        shape = (*x.shape[: -axes - 1], y.shape[1], *y.shape[-axes:])
        return y if y.shape == shape else y.view(shape)


class SwappedConvTranspose(Swapped):
    def _on_kernelwright(self: Any, input: Any, output_size: Any = None) -> Any:
        axes, weight, bias = len(self.kernel_size), self.weight, self.bias
        geometry = self.stride, self.padding, self.kernel_size, axes, self.dilation
        fields = {
            "out_channels": self.out_channels,
            "groups": self.groups,
            "kernel": _per_axis(self.kernel_size, axes, 1),
            "stride": _per_axis(self.stride, axes, 1),
            "padding": _per_axis(self.padding, axes, 0),
            "dilation": _per_axis(self.dilation, axes, 1),
            "output_padding": _per_axis(self._output_padding(input, output_size, *geometry), axes, 0),
        }
        if input.dim() > axes and input.shape[-axes - 1] != self.in_channels:
            raise InputError(f"{self} takes {self.in_channels} channels, not the shape {tuple(input.shape)}")
        x = _as_autocast(input, _autocast_dtype())
        return self._run(x, axes, ConvTranspose, fields, [weight] if bias is None else [weight, bias])


class SwappedMaxUnpool(Swapped):
    def _on_kernelwright(self: Any, input: Any, indices: Any, output_size: Any = None) -> Any:
        axes = len(self.kernel_size)
        fields = {
            "kernel": _per_axis(self.kernel_size, axes, 1),
            "stride": _per_axis(self.stride, axes, 1),
            "padding": _per_axis(self.padding, axes, 0),
            "size": None if output_size is None else _per_axis(output_size[-axes:], axes, 1),
        }
        return self._run(_as_autocast(input, torch.float32), axes, MaxUnpool, fields, indices=indices)


class SwappedUpsample(Swapped):
    def _on_kernelwright(self: Any, input: Any) -> Any:
        axes = {"linear": 1, "bilinear": 2, "trilinear": 3}.get(self.mode, input.dim() - 2)
        if axes not in (1, 2, 3) or input.dim() != axes + 2:
            raise _NoKernelError(f"the shape {tuple(input.shape)} is not a batch of 1-D, 2-D or 3-D data")
        size, scale = (None if given is None else _per_axis(given, axes, 1) for given in (self.size, self.scale_factor))
        if scale and self.recompute_scale_factor:
            lengths = _per_axis(input.shape[2:], axes, 1)
            size, scale = tuple(math.floor(n * factor) for n, factor in zip(lengths, scale, strict=True)), None
        fields = {"size": size, "scale": scale, "align_corners": bool(self.align_corners), **RESIZE_MODES[self.mode]}
        return self._run(input, axes, Upsample, fields)


class SwappedPixelShuffle(Swapped):
    def _on_kernelwright(self: Any, input: Any) -> Any:
        return self._run(input, 2, DepthToSpace, {"block": self.upscale_factor, "order": "CRD"})
