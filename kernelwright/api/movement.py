"""The one-call functions of the operators without weights."""

from typing import Any

from kernelwright.api.oneshot import image_fields, run_once
from kernelwright.errors import InputError
from kernelwright.ops import MaxUnpool, Problem, Quant, problem_from_dict
from kernelwright.ops.dtypes import Array


def max_pool(x: Array, kernel: Any, *, layout: str = "NCHW", device: str = "cpu", **options: Any) -> Any:
    """The largest value of each window; with `indices=True`, a pair of those and their u32 indices.

    Options: stride (by default the kernel), padding, dilation, ceil_mode, indices, index_mode.
    """
    return _move("max_pool", x, layout, device, options | {"kernel": kernel})


def max_unpool(
    x: Array,
    indices: Array,
    kernel: Any,
    *,
    layout: str = "NCHW",
    device: str = "cpu",
    input_quant: Quant | None = None,
    **options: Any,
) -> Array:
    """Each value at its index, and elsewhere zero or the zero point. An index out of range is an error.

    Options: stride (by default the kernel), padding, size (the spatial axes before pooling), index_mode.
    """
    problem = _problem("max_unpool", x, layout, options | {"kernel": kernel})
    assert isinstance(problem, MaxUnpool)
    y: Array = run_once(problem, device, x, problem.checked_indices(indices), input_quant=input_quant)
    return y


def upsample(x: Array, scale: Any = None, *, layout: str = "NCHW", device: str = "cpu", **options: Any) -> Array:
    """Resizes by `scale` or to `size`, with the defaults of PyTorch's `interpolate`.

    Options: size, mode ("nearest", "bilinear", "trilinear", "zeros"), align_corners, coordinates, rounding,
    input_quant.
    """
    y: Array = _move("upsample", x, layout, device, options | {"scale": scale})
    return y


def batch_to_space(x: Array, block: Any, *, layout: str = "NCHW", device: str = "cpu", **options: Any) -> Array:
    """Interleaves each block's worth of images into one. Option: crop."""
    y: Array = _move("batch_to_space", x, layout, device, options | {"block": block})
    return y


def space_to_batch(x: Array, block: Any, *, layout: str = "NCHW", device: str = "cpu", **options: Any) -> Array:
    """Makes an image of each position in a block. Options: padding, input_quant."""
    y: Array = _move("space_to_batch", x, layout, device, options | {"block": block})
    return y


def depth_to_space(x: Array, block: Any, *, layout: str = "NCHW", device: str = "cpu", **options: Any) -> Array:
    """Spreads channels over blocks of pixels. Option: order, "DCR" or "CRD" (PyTorch's pixel shuffle)."""
    y: Array = _move("depth_to_space", x, layout, device, options | {"block": block})
    return y


def space_to_depth(x: Array, block: Any, *, layout: str = "NCHW", device: str = "cpu", **options: Any) -> Array:
    """Gathers blocks of pixels into channels. Option: order, "DCR" or "CRD" (PyTorch's pixel unshuffle)."""
    y: Array = _move("space_to_depth", x, layout, device, options | {"block": block})
    return y


def _problem(op: str, x: Array, layout: str, options: dict[str, Any]) -> Problem:
    inferred = image_fields(x, layout) | {"op": op}
    for key in options.keys() & inferred.keys():
        raise InputError(f"{op} takes {key} from its array; leave it out")
    return problem_from_dict(options | inferred)


def _move(op: str, x: Array, layout: str, device: str, options: dict[str, Any]) -> Any:
    input_quant = options.pop("input_quant", None)
    problem = _problem(op, x, layout, options)
    run_time = [problem.to_dict()[tensor.name] for tensor in problem.inputs[1:]]
    return run_once(problem, device, x, *run_time, input_quant=input_quant)
