"""Loads a model under a memory limit. Tiles need open sizes, so dimensions that are fixed are opened if need be."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias

from kernelwright.backends.cache import parse_bytes
from kernelwright.errors import DeviceError, InputError
from kernelwright.model import onnx_file
from kernelwright.model.arena import plan_arena
from kernelwright.model.network import Network
from kernelwright.model.size_rules import READOUT
from kernelwright.model.tiling.runner import TiledModel
from kernelwright.model.workload import ModelWorkload, read_model
from kernelwright.runtime import KernelLoader

Shapes: TypeAlias = dict[str, tuple[Any, ...]]


def load_tiled(
    loader: KernelLoader, source: onnx_file.ModelSource, shapes: Any, dtype: Any, layout: str | None, given: Any
) -> TiledModel:
    """`given` is the limit as the caller wrote it."""
    limit = parse_bytes("memory_limit", given) if isinstance(given, str) else given
    if isinstance(limit, bool) or not isinstance(limit, Real) or not 1 <= float(limit) < math.inf:
        raise InputError(f'memory_limit must be a positive number of bytes or text such as "2GB", not {given!r}')
    limit = int(float(limit))
    declared = onnx_file.input_shapes(source, shapes)
    visible = {name: tuple(n if isinstance(n, int) else None for n in shape) for name, shape in declared.items()}

    def lowered(workload: ModelWorkload) -> Network:
        if readout := next(iter(workload.graph.sizes.readouts), None):
            raise InputError(
                f"its sizes depend on the values in {readout.removesuffix(READOUT)!r}, so the memory that a "
                "call needs is not known before it runs; load it without memory_limit"
            )
        return workload.network_for(loader._lookup, layout)

    def built(workload: ModelWorkload, hindrance: str = "") -> TiledModel:
        return TiledModel(loader, workload.graph, lowered(workload), limit, visible, hindrance)

    # Fixed kernels are the faster, so fixed inputs that fit keep them.
    if not any(None in shape for shape in visible.values()):
        with suppress(InputError, DeviceError):
            workload = read_model(source, shapes, dtype)
            if _least_bytes(lowered(workload)) <= limit:
                return built(workload)
    hindrance = ""
    for opened, opens_images, likely in _openings(declared):
        try:
            workload = read_model(source, opened, dtype, override=True)
            lowered(workload)
        except InputError as error:
            if likely:  # an unlikely opening mostly fails because it opens the channels, which tiles do not need
                hindrance = hindrance or f"Tiles need the network at other sizes, but {error}"
        else:
            return built(workload, "" if opens_images else hindrance)
    try:
        workload = read_model(source, shapes, dtype)
    except InputError as error:  # it may be too large for one piece
        raise InputError(f"{error}\n{hindrance}" if hindrance and str(error) not in hindrance else str(error)) from None
    return built(workload, hindrance)


def _least_bytes(network: Network) -> int:
    """The arena of a fixed network, less the scratch, which is known only once the kernels are built."""
    plan = plan_arena(network, [0] * len(network.steps), 1)
    return plan.peak([*(network.buffers[i].nbytes for i in plan.buffers), *[0] * len(network.steps)])


def _openings(declared: Mapping[str, tuple[Any, ...]]) -> Iterator[tuple[Shapes, bool, bool]]:
    """Shapes in which all dimensions of signals, images and volumes are open but the channels, the likeliest first.

    The channels come second or last. A graph that fixes the batch may still leave the rest open, or the reverse.
    Each comes with whether it opens more than the batch, and whether it takes the likelier axis for the channels.
    """

    def opened(shape: tuple[Any, ...], batch: bool, image: bool, likely: bool) -> tuple[Any, ...]:
        axes = {0} if batch and len(shape) > 1 else set()
        if image and len(shape) in (3, 4, 5):
            channels_last = isinstance(shape[-1], int) and not (isinstance(shape[1], int) and shape[1] <= shape[-1])
            axes |= set(range(1, len(shape))) - {len(shape) - 1 if channels_last == likely else 1}
        return tuple(None if axis in axes and isinstance(n, int) and n > 1 else n for axis, n in enumerate(shape))

    tried = [dict(declared)]
    for choice in [
        *((batch, True, likely) for likely in (True, False) for batch in (True, False)),
        (True, False, True),
    ]:
        if (shapes := {name: opened(shape, *choice) for name, shape in declared.items()}) not in tried:
            tried.append(shapes)
            yield shapes, choice[1], choice[2]
