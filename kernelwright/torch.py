"""kernelwright's kernels inside a PyTorch module, for inference on the CPU."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from kernelwright.api.runtime import Runtime
from kernelwright.errors import InputError
from kernelwright.ops import ConvTranspose, DepthToSpace, MaxUnpool, Problem, Upsample
from kernelwright.ops.dtypes import Array
from kernelwright.runtime import Plan

try:
    import torch
    from torch import nn
except ImportError as error:
    raise ImportError("kernelwright.torch needs PyTorch: pip install 'kernelwright[torch]'") from error

__all__ = ["accelerate"]

_M = TypeVar("_M", bound=nn.Module)

# A plan holds a packed copy of the weights, so a layer that meets ever new shapes must let old ones go.
_PLANS_KEPT = 8
_DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.uint8: "u8", torch.int8: "i8"}
_RESIZE_MODES: dict[str, dict[str, str]] = {
    "nearest": {"mode": "nearest"},
    "nearest-exact": {"mode": "nearest", "coordinates": "tf_half_pixel_for_nn"},
    "linear": {"mode": "bilinear"},
    "bilinear": {"mode": "bilinear"},
}


def accelerate(
    module: _M,
    *example: Any,
    budget: float | None = None,
    tables: str | os.PathLike[str] | None = None,
    threads: int | None = None,
) -> _M:
    """Swaps the module's 1-D and 2-D ConvTranspose, MaxUnpool, Upsample and PixelShuffle layers in place.

    A layer builds its best known kernel when it first meets a shape. With `example` inputs that happens now, and
    with a `budget` in seconds too, the layers are tuned for those inputs first. `threads` is by default PyTorch's.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"accelerate needs a torch.nn.Module, not {type(module).__name__}")
    if budget is not None and not example:
        raise InputError("tuning needs the layers' shapes: give example inputs, as in accelerate(module, x, budget=60)")
    threads = torch.get_num_threads() if threads is None else threads
    settings = _Settings(tables, threads)
    settings.runtime  # noqa: B018 (bad tables or threads are refused before any layer changes)
    layers = [layer for layer in module.modules() if _swap(layer)]
    for layer in layers:
        layer._kernels = _Kernels(settings)
    if budget is not None:
        from kernelwright.tuner.tune import tune

        _try_out(module, example)
        problems = [plan.problem for layer in layers for plan in layer._kernels.plans.values()]
        tune(problems, tables=tables, budget=budget, threads=threads)
        return accelerate(module, *example, tables=tables, threads=threads)
    if example:
        _try_out(module, example)
    return module


def _try_out(module: nn.Module, example: Sequence[Any]) -> None:
    """In evaluation mode, so that batch norm's statistics stay as they are."""
    modes = {layer: layer.training for layer in module.modules()}
    try:
        with torch.no_grad():
            module.eval()(*example)
    finally:
        for layer, training in modes.items():
            layer.training = training


@dataclass
class _Settings:
    tables: str | os.PathLike[str] | None
    threads: int

    @cached_property
    def runtime(self) -> Runtime:
        return Runtime("cpu", tables=self.tables, threads=self.threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Settings, (self.tables, self.threads)


@dataclass
class _Kernels:
    """One layer's plans. A copied or pickled module builds its own."""

    settings: _Settings
    plans: dict[Hashable, Plan] = field(default_factory=dict)
    packed: Sequence["_Snapshot"] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Kernels, (self.settings,)

    def plan(self, key: Hashable, problem: Callable[[], Problem], parameters: Sequence[Any]) -> Plan:
        if len(self.packed) != len(parameters) or not all(map(_Snapshot.shows, self.packed, parameters)):
            self.plans, self.packed = {}, list(map(_Snapshot, parameters))
        if (plan := self.plans.get(key)) is None:
            built: Any = problem()
            arrays = [parameter.detach().numpy() for parameter in parameters]
            if arrays:
                arrays[0] = arrays[0].reshape(built.weights_shape)
            plan = self.settings.runtime.plan(built, *arrays)
            self.plans = dict([*self.plans.items(), (key, plan)][-_PLANS_KEPT:])
        return plan


class _Snapshot:
    """Tells cheaply whether a parameter still has the values that were packed."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.array = tensor, tensor.detach().numpy()
        self.places = np.linspace(0, self.array.size - 1, 32).astype(np.intp)
        self.state = self._state()

    def _state(self) -> tuple[Any, ...]:
        # A write through `.data` leaves the version as it is, hence the sample.
        version = None if self.tensor.is_inference() else self.tensor._version
        return version, self.tensor.data_ptr(), self.array.flat[self.places].tobytes()

    def shows(self, tensor: Any) -> bool:
        # Weight norm makes a new, equal tensor at each call.
        same = tensor is self.tensor or (tensor.dtype == self.tensor.dtype and torch.equal(tensor, self.tensor))
        return same and self._state() == self.state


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
    """A view of four axes: 1-D data gets one row, and unbatched data a batch."""
    tensor = tensor.unsqueeze(-2) if axes == 1 else tensor
    return tensor.unsqueeze(0) if tensor.dim() == 3 else tensor.flatten(0, -4)


def _layout(image: Any) -> str:
    _, channels, height, width = image.shape
    if image.is_contiguous():  # with one channel or one pixel both are, and only the strides tell what was meant
        meant = image.stride() == (height * width * channels, 1, width * channels, channels)
        return "NHWC" if meant and image[0].numel() > 1 else "NCHW"
    return "NHWC" if image.stride(1) == 1 else "NCHW"


def _array(image: Any, layout: str) -> Array:
    """The tensor's own memory."""
    array: Array = image.detach().numpy()
    return array.transpose(0, 2, 3, 1) if layout == "NHWC" else array


def _pair(values: Any, axes: int, neutral: int) -> tuple[Any, ...]:
    values = tuple(values) if isinstance(values, Sequence) else (values,) * axes
    return *(neutral,) * (2 - axes), *values


class _Swapped:
    """Comes before a PyTorch layer's own class, which keeps the parameters and attributes."""

    _kernels: _Kernels

    def _run(
        self,
        x: Any,
        axes: int,
        operator: Callable[..., Any],
        fields: dict[str, Any],
        parameters: Sequence[Any] = (),
        indices: Any = None,
    ) -> Any:
        if torch.compiler.is_compiling():  # a decorator would cost every user the import of the compiler
            return torch.compiler.disable(self._run)(x, axes, operator, fields, parameters, indices)
        name = type(self).__name__
        for tensor in (x, *parameters):
            if not tensor.is_cpu or tensor.dtype not in _DTYPES:
                raise InputError(f"{name} takes float32 or float16 on the CPU, not {tensor.dtype} on {tensor.device}")
        if x.dim() <= axes or (x.dim() > axes + 2 and operator is not DepthToSpace):
            raise InputError(f"{name} takes {axes}-D data with channels, not the shape {tuple(x.shape)}")
        if torch.jit.is_tracing():
            raise InputError(f"{name} cannot be traced; trace or export the module before accelerate")
        image = _as_image(x, axes)
        if not len(image):  # as in a detector's mask head when nothing was found
            _, channels, *size = operator(**fields, input=(1, *image.shape[1:])).output
            return x.new_empty((*x.shape[: -axes - 1], channels, *size[-axes:]))
        layout = _layout(image)
        fields |= {"input": tuple(image.shape), "dtype": _DTYPES[x.dtype].numpy, "layout": layout}
        plan = self._kernels.plan(tuple(fields.values()), lambda: operator(**fields), parameters)
        problem: Any = plan.problem

        def compute() -> Any:
            arrays = [_array(image, layout)]
            if indices is not None:
                arrays.append(problem.checked_indices(_array(_as_image(indices, axes), layout)))
            memory_format = torch.channels_last if layout == "NHWC" else torch.contiguous_format
            y = torch.empty(problem.output, dtype=x.dtype, device="cpu", memory_format=memory_format)
            plan(*arrays, out=_array(y, layout))
            return y

        tracked = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (x, *parameters))
        y = _NoGradient.apply(compute, x, *parameters) if tracked else compute()
        shape = (*x.shape[: -axes - 1], y.shape[1], *y.shape[-axes:])
        return y if y.shape == shape else y.view(shape)


class _ConvTranspose(_Swapped):
    def forward(self: Any, input: Any, output_size: Any = None) -> Any:
        axes, weight, bias = len(self.kernel_size), self.weight, self.bias
        geometry = self.stride, self.padding, self.kernel_size, axes, self.dilation
        fields = {
            "out_channels": self.out_channels,
            "groups": self.groups,
            "kernel": _pair(self.kernel_size, axes, 1),
            "stride": _pair(self.stride, axes, 1),
            "padding": _pair(self.padding, axes, 0),
            "dilation": _pair(self.dilation, axes, 1),
            "output_padding": _pair(self._output_padding(input, output_size, *geometry), axes, 0),
        }
        if input.dim() > axes and input.shape[-axes - 1] != self.in_channels:
            raise InputError(f"{self} takes {self.in_channels} channels, not the shape {tuple(input.shape)}")
        return self._run(input, axes, ConvTranspose, fields, [weight] if bias is None else [weight, bias])


class _MaxUnpool(_Swapped):
    def forward(self: Any, input: Any, indices: Any, output_size: Any = None) -> Any:
        axes = len(self.kernel_size)
        fields = {
            "kernel": _pair(self.kernel_size, axes, 1),
            "stride": _pair(self.stride, axes, 1),
            "padding": _pair(self.padding, axes, 0),
            "size": None if output_size is None else _pair(output_size[-axes:], axes, 1),
        }
        return self._run(input, axes, MaxUnpool, fields, indices=indices)


class _Upsample(_Swapped):
    def forward(self: Any, input: Any) -> Any:
        axes = {"linear": 1, "bilinear": 2}.get(self.mode, input.dim() - 2)
        if axes not in (1, 2) or input.dim() != axes + 2:
            raise InputError(f"{self} takes a batch of 1-D or 2-D data, not the shape {tuple(input.shape)}")
        size, scale = (None if given is None else _pair(given, axes, 1) for given in (self.size, self.scale_factor))
        if scale and self.recompute_scale_factor:
            lengths = _pair(input.shape[2:], axes, 1)
            size, scale = tuple(math.floor(n * factor) for n, factor in zip(lengths, scale, strict=True)), None
        fields = {"size": size, "scale": scale, "align_corners": bool(self.align_corners), **_RESIZE_MODES[self.mode]}
        return self._run(input, axes, Upsample, fields)


class _PixelShuffle(_Swapped):
    def forward(self: Any, input: Any) -> Any:
        return self._run(input, 2, DepthToSpace, {"block": self.upscale_factor, "order": "CRD"})


def _replacement(mixin: type, original: type) -> type:
    """Among this module's names, where pickle looks for it."""
    name = f"Tuned{original.__name__}"
    return globals().setdefault(name, type(name, (mixin, original), {}))  # type: ignore[no-any-return]


_REPLACEMENTS = {
    original: _replacement(mixin, original)
    for mixin, originals in (
        (_ConvTranspose, (nn.ConvTranspose1d, nn.ConvTranspose2d)),
        (_MaxUnpool, (nn.MaxUnpool1d, nn.MaxUnpool2d)),
        (_Upsample, (nn.UpsamplingNearest2d, nn.UpsamplingBilinear2d, nn.Upsample)),
        (_PixelShuffle, (nn.PixelShuffle,)),
    )
    for original in originals
}


def _swap(layer: Any) -> bool:
    """Changing the class keeps the layer's parameters, its hooks and every reference to it."""
    kind = type(layer)
    if isinstance(layer, _Swapped):
        return True
    original = next((known for known in _REPLACEMENTS if isinstance(layer, known)), None)
    if original is None or kind.forward is not original.forward:
        return False
    if isinstance(layer, nn.Upsample) and layer.mode not in _RESIZE_MODES:
        return False
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):  # its first call changes its class again
        return False
    replacement = _REPLACEMENTS[original]
    if torch.nn.utils.parametrize.is_parametrized(layer):
        # Its class is its own, and removing the parametrization goes back to that class's first base.
        if kind.__bases__ != (original,):
            return False
        kind.__bases__ = (replacement,)
    else:
        layer.__class__ = replacement if kind is original else type(kind.__name__, (kind, replacement), {})
    return True
