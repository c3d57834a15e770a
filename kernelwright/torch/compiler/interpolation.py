"""Keeps `interpolate` in one piece. On the way to ATen, PyTorch would spell it out in gathers and arithmetic."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.nn import functional

_library = torch.library.Library("kernelwright", "DEF")
_library.define(
    "interpolate(Tensor x, SymInt[]? size, float[]? scale, str mode, bool? align_corners, bool? recompute) -> Tensor"
)


def _in_pytorch(x: Any, *arguments: Any) -> Any:
    """For fake tensors too. Both get one memory format, since later views rely on it."""
    y = functional.interpolate(x, *arguments)
    return y.contiguous(memory_format=suggest_memory_format(x))


_library.impl("interpolate", _in_pytorch, "CPU")
torch.library.register_fake("kernelwright::interpolate", _in_pytorch, lib=_library)
INTERPOLATE = torch.ops.kernelwright.interpolate.default


def keep_interpolations_whole(module: Any) -> None:
    """Replaces the calls in a graph of Dynamo's with an operator of ours, which computes the same."""
    for node in module.graph.find_nodes(op="call_function", target=functional.interpolate):
        if arguments := _arguments(node.meta["example_value"], *node.args, **node.kwargs):
            node.target, node.args, node.kwargs = INTERPOLATE, arguments, {}
    module.recompile()


def _arguments(
    result: Any,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> tuple[Any, ...] | None:
    """Those of our operator, from those of `interpolate`. None for a call that is left as it is."""
    x = input.meta["example_value"]
    if antialias or mode == "area" or not x.is_cpu or not x.is_floating_point() or x.dtype != result.dtype:
        return None
    given = scale_factor if size is None else size
    if isinstance(given, torch.fx.Node) and given.target is torch.Size:
        (given,) = given.args
    each = list(given) if isinstance(given, Sequence) else [given] * (x.dim() - 2)
    values = [item.meta.get("example_value") if isinstance(item, torch.fx.Node) else item for item in each]
    if not all(isinstance(value, int | torch.SymInt | float | torch.SymFloat) for value in values):
        return None
    size, scale = (None, each) if size is None else (each, None)
    return input, size, scale, mode, align_corners, recompute_scale_factor
