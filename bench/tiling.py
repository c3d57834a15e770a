"""The peak memory and the time of a 4× upscaler that takes a large picture in tiles. It needs Linux."""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

import kernelwright as kw
from bench.networks import Builder

SCALE = 4
# The side of the crop on which the result is checked, and of the part of it that is clear of the crop's own border.
CROP, CLEAR = 160, 64


def upscaler(width: int, blocks: int) -> onnx.ModelProto:
    """In the manner of EDSR: residual blocks, and two pixel shuffles that keep all the channels."""
    net = Builder()
    x = first = net.conv(net.input((1, 3, "height", "width")), 3, width, 3)
    for _ in range(blocks):
        x = net("Add", x, net("Mul", net.conv(net("Relu", net.conv(x, width, width, 3)), width, width, 3), 0.1))
    x = net("Add", net.conv(x, width, width, 3), first)
    for _ in range(2):
        x = net("DepthToSpace", net.conv(x, width, 4 * width, 3), blocksize=2, mode="CRD")
    return net.model(net.conv(x, width, 3, 3))


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(3840, 2160), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--memory-limit", default="1.5GB")
    parser.add_argument("--channels", type=int, default=64)
    parser.add_argument("--blocks", type=int, default=4, choices=range(21), metavar="0..20")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    width, height = options.size
    if min(width, height) < CROP:
        parser.error(f"each side must be at least {CROP}")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(upscaler(options.channels, options.blocks), path := Path(folder, "upscaler.onnx"))
        model = kw.Runtime(options.device).load_model(path, memory_limit=options.memory_limit)
    x = np.random.default_rng(0).random((1, 3, height, width), np.float32)
    start = time.perf_counter()
    (y,) = model({"x": x}).values()
    seconds, beyond = time.perf_counter() - start, peak_bytes() - x.nbytes - y.nbytes
    *_, tile_height, tile_width = model._geometry.ports.inputs[0].shape
    print(f"{width}×{height} in tiles of {tile_width}×{tile_height} on {options.device}: {seconds:.1f} s")
    print(f"input and output {(x.nbytes + y.nbytes) / 1e9:.2f} GB, arena {model.arena_bytes / 1e9:.2f} GB")
    print(f"the whole process's peak beyond input and output: {beyond / 1e9:.2f} GB")

    # The first tile's far corner is where four tiles meet.
    top, left = (max(0, min(tile - CROP // 2, n - CROP)) for tile, n in ((tile_height, height), (tile_width, width)))
    (alone,) = model({"x": x[..., top : top + CROP, left : left + CROP]}).values()
    clear = slice((CROP - CLEAR) // 2 * SCALE, (CROP + CLEAR) // 2 * SCALE)
    error = np.abs(y[..., top * SCALE :, left * SCALE :][..., clear, clear] - alone[..., clear, clear]).max()
    print(
        f"where tiles meet, it differs from a crop run alone by {error / np.abs(alone).max():.1e} of the largest value"
    )


if __name__ == "__main__":
    main()
