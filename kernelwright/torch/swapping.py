"""Which layers are swapped, and how. A swap changes a layer's class, so its parameters, hooks and references stay."""

from functools import cache
from typing import Any

from torch import nn

from kernelwright.torch import layers

REPLACEMENTS = {
    original: type(f"Tuned{original.__name__}", (mixin, original), {"__module__": "kernelwright.torch"})
    for mixin, originals in (
        (layers.SwappedConvTranspose, (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)),
        (layers.SwappedMaxUnpool, (nn.MaxUnpool1d, nn.MaxUnpool2d, nn.MaxUnpool3d)),
        (layers.SwappedUpsample, (nn.UpsamplingNearest2d, nn.UpsamplingBilinear2d, nn.Upsample)),
        (layers.SwappedPixelShuffle, (nn.PixelShuffle,)),
    )
    for original in originals
}


def _original(kind: type) -> Any:
    """The class of PyTorch's that has a replacement and that `kind` is or extends, or None."""
    return next((known for known in REPLACEMENTS if issubclass(kind, known)), None)


def obstacle(layer: Any) -> str | None:
    """Why an upsampling layer cannot be swapped; None if it can, or is another kind of layer."""
    if (original := _original(type(layer))) is None:
        return None
    if type(layer).forward is not original.forward:
        return "it has its own forward"
    if isinstance(layer, nn.modules.lazy.LazyModuleMixin):  # its first call changes its class again
        return "it is lazy and has not run yet"
    if isinstance(layer, nn.Upsample) and layer.mode not in layers.RESIZE_MODES:
        return f"mode {layer.mode}"
    return None


def swap(layer: Any) -> bool:
    """Swaps the layer if it can, and says whether it now runs on kernelwright."""
    kind: Any = type(layer)
    if isinstance(layer, layers.Swapped):
        return True
    if _original(kind) is None or obstacle(layer):
        return False
    if nn.utils.parametrize.is_parametrized(layer):
        # PyTorch made this class to hold the parametrizations, and goes back to its first base when they are removed.
        # Deep copies of the layer share the class, so it must not be altered.
        layer.__class__ = type(kind.__name__, (_replacement(kind.__bases__[0]),), dict(vars(kind)))
    else:
        layer.__class__ = _replacement(kind)
    return True


@cache
def _replacement(kind: type) -> type:
    if kind in REPLACEMENTS:
        return REPLACEMENTS[kind]

    def reduce(layer: Any, _: int) -> tuple[Any, ...]:
        """pickle cannot find this class by name, but it can find the user's."""
        return _blank_layer, (kind,), layer.__getstate__()

    return type(kind.__name__, (kind, REPLACEMENTS[_original(kind)]), {"__reduce_ex__": reduce})


def _blank_layer(kind: type) -> Any:
    return object.__new__(_replacement(kind))
