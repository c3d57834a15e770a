"""A device's ceilings, as in the roofline model: its measured rates of f32 multiply-adds and of copying memory."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kernelwright.backends.cache import Cache
from kernelwright.backends.device import Device
from kernelwright.files import write_atomically
from kernelwright.gen.dialects import DIALECTS, compiler_flags
from kernelwright.gen.kernel import Buffer, Kernel, Launch, Variant
from kernelwright.tuned.table import Hardware

# The size of the copied array, which must be far larger than the caches.
COPY_BYTES = 2**27
# Only a run longer than this spends a second on measuring the device's ceilings.
LEAST_SECONDS_FOR_CEILINGS = 45


class Ceilings(NamedTuple):
    flops: float  # per second, counting a multiply-add as two
    bandwidth: float  # bytes read plus bytes written, per second


def _seconds(device: Device, function: str, items: int, floats: tuple[int, int], **context: int) -> float:
    """The best time of one of the template's functions, over `items` tasks or work items."""
    from kernelwright.gen.render import render_template, render_unit

    target = device.target
    buffers = Buffer("x", "f32", floats[0], "input"), Buffer("y", "f32", floats[1], "output")
    # One item in a group keeps a CPU driver from regrouping the vectors.
    group = min(128, target.max_work_group) if target.has("gpu") else 1
    local = (group,) if DIALECTS[target.language].work_groups else None
    launches = (Launch(function, ("x", "y"), ("y",), (items,), local),)
    dialect = DIALECTS[target.language](target, buffers, launches)
    body = render_template("ceilings.mako", target=target, dialect=dialect, function=function, **context)
    body = render_unit(dialect, body, {"setup": (), "run": launches}, flushes_subnormals=True)
    kernel = Kernel(Variant(function, {}), 1, target.language, compiler_flags(target), "", body, buffers, (), launches)
    instance = device.build(kernel, Cache()).instance({})
    arrays = [device.to_device(np.full(floats[0], 0.5, np.float32)), device.empty((floats[1],), "f32")]
    instance.bind(arrays)
    instance.time()
    repeats = int(0.01 / instance.time()) + 1
    return min(instance.time(repeats) for _ in range(10))


def measure_ceilings(device: Device) -> Ceilings:
    """Takes about a second. Nothing else should use the device meanwhile."""
    target = device.target
    if gpu := target.has("gpu"):
        lanes, chains, steps, items = 1, 8, 4096, 4096 * target.cores
    else:
        lanes = device.float_lanes
        chains, steps, items = 24 if target.has("neon") else 12, 16384, 32 * target.cores
    floats = lanes * (2 + chains), lanes * items
    seconds = _seconds(device, "multiply_add", items, floats, lanes=lanes, chains=chains, steps=steps, unroll=8)
    flops = 2 * lanes * chains * steps * items / seconds

    # A power of two, so that it divides into tasks and groups.
    size = min(COPY_BYTES * (4 if gpu else 1), 1 << (min(device.max_allocation, device.memory // 8).bit_length() - 1))
    lanes, steps = (4, 1) if gpu else (lanes, 4096)
    seconds = _seconds(device, "copy", size // (4 * lanes * steps), (size // 4, size // 4), lanes=lanes, steps=steps)
    return Ceilings(flops, 2 * size / seconds)


def ceilings_path(tables: Path, hardware: Hardware) -> Path:
    return tables / "trials" / hardware.stem / "ceilings"


def stored_ceilings(tables: Path, hardware: Hardware) -> Ceilings | None:
    """The ceilings that were recorded in a tables folder, so that a report can be made without the device."""
    try:
        stored = json.loads(ceilings_path(tables, hardware).read_bytes())
        ceilings = Ceilings(*(float(stored[name]) for name in Ceilings._fields))
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return ceilings if min(ceilings) > 0 else None


def record_ceilings(tables: Path, device: Device) -> None:
    with suppress(OSError):
        content = json.dumps(measure_ceilings(device)._asdict()).encode()
        write_atomically(ceilings_path(tables, device.hardware), content, durable=False, shared=True)
