"""kernelwright's kernels inside a PyTorch module, for inference on the CPU."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

try:
    import torch
    from torch import nn
    from torch.utils._pytree import tree_map_only
except ImportError as error:
    raise ImportError("kernelwright.torch needs PyTorch: pip install 'kernelwright[torch]'") from error

from kernelwright.errors import InputError
from kernelwright.torch.plans import LayerPlans, Settings
from kernelwright.torch.swapping import REPLACEMENTS, obstacle, swap

__all__ = ["accelerate"]

_M = TypeVar("_M", bound=nn.Module)

# Pickled modules look for these names here.
_Kernels, _Settings = LayerPlans, Settings
globals().update({replacement.__name__: replacement for replacement in REPLACEMENTS.values()})


def accelerate(
    module: _M,
    *example: Any,
    budget: float | None = None,
    tables: str | os.PathLike[str] | None = None,
    threads: int | None = None,
) -> _M:
    """Swaps the module's ConvTranspose, MaxUnpool, Upsample and PixelShuffle layers in place.

    At its first call a layer builds one kernel for all sizes. With `example` inputs that happens now, and with
    a `budget` in seconds too, the layers are tuned for those inputs first. `threads` is by default PyTorch's.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"accelerate needs a torch.nn.Module, not {type(module).__name__}")
    if budget is not None and not example:
        raise InputError("tuning needs the layers' shapes: give example inputs, as in accelerate(module, x, budget=60)")
    settings = Settings(tables, torch.get_num_threads() if threads is None else threads)
    settings.layers  # noqa: B018 (bad tables or threads are refused before any layer changes)
    layers = [layer for layer in module.modules() if swap(layer)]
    if not layers:
        warnings.warn(_nothing_swapped(module), stacklevel=2)
        return module
    _start(module, layers, settings, example)
    problems = [problem for layer in layers for problem in layer._kernels.examples]
    if example and not problems:
        warnings.warn(f"no layer of {type(module).__name__} ran on kernelwright for the example", stacklevel=2)
    elif budget is not None:
        from kernelwright.tuner.tune import tune

        tune(problems, tables=tables, budget=budget, threads=settings.threads)
        _start(module, layers, Settings(tables, settings.threads), example)  # a new runtime reads the new tables
    return module


def _start(module: nn.Module, layers: Sequence[Any], settings: Settings, example: Sequence[Any]) -> None:
    """Gives the swapped layers empty sets of plans, and builds those that the example needs."""
    for layer in layers:
        layer._kernels = LayerPlans(settings, takes_examples=bool(example))
    if not example:
        return
    # The run must change nothing of the caller's. Evaluation mode keeps batch norm's statistics; it is set without
    # `eval`, which a module may override to alter its weights. In-place layers get copies of the inputs.
    modes = {layer: layer.training for layer in module.modules()}
    try:
        for layer in modes:
            layer.training = False
        with torch.no_grad():
            module(*tree_map_only(torch.Tensor, torch.clone, example))
    finally:
        for layer, training in modes.items():
            layer.training = training
        for layer in layers:
            layer._kernels.takes_examples = False


def _nothing_swapped(module: nn.Module) -> str:
    left = Counter(f"{type(layer).__name__} ({reason})" for layer in module.modules() if (reason := obstacle(layer)))
    listing = ", ".join(f"{count} × {text}" for text, count in left.items())
    return (
        f"accelerate swapped no layer of {type(module).__name__}, which runs as before. It takes ConvTranspose, "
        "MaxUnpool, Upsample and PixelShuffle layers, and cannot see calls such as "
        f"torch.nn.functional.interpolate. {f'It left {listing}. ' if left else ''}"
        'To run the whole network on kernelwright, use torch.compile(module, backend="kernelwright")'
    )
