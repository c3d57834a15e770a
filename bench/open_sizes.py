"""Models with open sizes: what a new size costs, and how their kernels compare with fixed ones.

stream   every input has a new size; beside ONNX Runtime, with both sides' set-up for that size counted
fixed    each network with its image or length open, over the same network with fixed sizes; both untuned
resize   the time for a new size, on a network of 200 kernels
memory   the process's memory after 1,000 sizes, over that after the largest alone
"""

import argparse
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import kernelwright as kw
from bench import gpu, models, networks
from bench.table import figure, geometric_mean, markdown, ratio
from bench.timing import interleave, wait_until_idle
from kernelwright.backends.cores import available_cores
from kernelwright.tuned.lookup import Lookup

Shape = tuple[int, ...]
# A network, and a random shape of its input.
STREAMS: dict[str, tuple[str, Callable[[random.Random], Shape]]] = {
    "detector": ("mobile_fpn", lambda rng: (1, 3, 32 * rng.randint(8, 30), 32 * rng.randint(8, 30))),
    "vocoder": ("piper", lambda rng: (1, 192, rng.randint(30, 400))),
    "upscaler": ("fsrcnn", lambda rng: (1, 1, rng.randint(100, 500), rng.randint(100, 500))),
}


def opened(path: Path, folder: Path) -> Path:
    """The file with its image or its length open, or its batch if its input is a single pixel."""
    model = onnx.load(path)
    dimensions = model.graph.input[0].type.tensor_type.shape.dim
    for axis in [0] if dimensions[-1].dim_value == 1 else range(2, len(dimensions)):
        dimensions[axis].dim_param = f"axis{axis}"
    del model.graph.value_info[:]
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    onnx.save(model, result := folder / f"open {path.name}")
    return result


def untuned(options: Any) -> kw.Runtime:
    runtime = kw.Runtime(options.device, threads=options.threads if options.device == "cpu" else None)
    runtime._lookup = Lookup(runtime._device.hardware, [])
    return runtime


def _file(name: str, options: Any) -> Path:
    return models.saved(dict(given.split("=", 1) for given in options.model).get(name, name), options.folder)


def stream(options: Any) -> str:
    rows, speedups, settings = [], [], onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = options.threads, 3
    for name, draw in STREAMS.values():
        path, rng = opened(file := _file(name, options), options.folder), random.Random(0)
        model, session = untuned(options).load_model(path), onnxruntime.InferenceSession(path, settings)
        (port,), totals, error = model.inputs, [0.0, 0.0], 0.0
        for shape in list(dict.fromkeys(draw(rng) for _ in range(10 * options.inputs)))[: options.inputs]:
            inputs, results = {port: np.random.default_rng(0).standard_normal(shape, np.float32)}, []
            for side, call in enumerate((partial(model, inputs), partial(session.run, None, inputs))):
                wait_until_idle()
                start = time.perf_counter()
                results.append(call())
                totals[side] += time.perf_counter() - start
            got, wanted = next(iter(results[0].values())), results[1][0]
            error = max(error, float(np.abs(got - wanted).max() / max(np.abs(wanted).max(), 1e-2)))
        speedups.append(totals[1] / totals[0])
        times = [figure(total / options.inputs, 1e3) for total in totals]
        rows.append([file.stem, *times, ratio(speedups[-1]), f"{error:.0e}"])
    mean = ["Geometric mean", "", "", ratio(geometric_mean(speedups)), ""]
    return markdown(["Network", "Ours, ms", "ONNX Runtime, ms", "Speed-up", "Largest error"], [*rows, mean])


def fixed(options: Any) -> str:
    rows, shares, runtime = [], [], untuned(options)
    for name in models.NETWORKS:
        path = _file(name, options)
        both = {"fixed": runtime.load_model(path), "open": runtime.load_model(opened(path, options.folder))}
        rng = np.random.default_rng(0)
        shapes: dict[str, Any] = both["fixed"].inputs
        inputs = {port: rng.standard_normal(shape, np.float32) for port, shape in shapes.items()}
        runs = {kind: models.ours(runtime, model, inputs) for kind, model in both.items()}
        if options.device == "cpu":
            times: Any = interleave({kind: run.call for kind, run in runs.items()}, options.rounds, 0.05)
        else:
            timers: dict[Any, gpu.Timer] = {kind: partial(models.back_to_back, run) for kind, run in runs.items()}
            times = gpu.interleave(timers, options.rounds)
        error = np.linalg.norm(runs["open"].output() - runs["fixed"].output()) / np.linalg.norm(runs["fixed"].output())
        shares.append(times["fixed"] / times["open"])
        rows.append(
            [name, figure(times["fixed"], 1e3), figure(times["open"], 1e3), f"{shares[-1]:.0%}", f"{error:.0e}"]
        )
    mean = ["Geometric mean", "", "", f"{geometric_mean(shares):.0%}", ""]
    return markdown(["Network", "Fixed, ms", "Open, ms", "Open speed", "Difference"], [*rows, mean])


def resize(options: Any) -> str:
    """A first call at each size, less a second one. Each layer of a level has another width, so none repeats."""
    net, channels = networks.Builder(), 4
    x = net.input((1, channels, "height", "width"))
    for layer in range(196):
        x = net("Relu", net.conv(x, channels, channels := 4 + 4 * (layer % 3), 3, stride=1 + (layer % 49 == 48)))
    for _ in range(4):
        x = net.up(x, channels, channels, 2, 2)
    onnx.save(net.model(x), path := options.folder / "deep.onnx")
    model, extra = untuned(options).load_model(path), []
    for side in range(16, 56):
        inputs, seconds = {"x": np.ones((1, 4, side, 70 - side), np.float32)}, []
        for _ in range(2):
            start = time.perf_counter()
            model(inputs)
            seconds.append(time.perf_counter() - start)
        extra.append(seconds[0] - seconds[1])
    times = f"{statistics.median(extra) * 1e3:.1f} ms, and at most {max(extra[1:]) * 1e3:.1f} ms"
    return f"With {len(model.problems)} kernels, a new size costs a median of {times}."


def _resident_after(path: Path, shapes: Sequence[Shape], options: Any) -> int:
    """Bytes that the process gains from before the load until after the calls."""

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    runtime, before = untuned(options), resident()
    model = runtime.load_model(path)
    for shape in shapes:
        model({"x": np.ones(shape, np.float32)})
    return resident() - before


def memory(options: Any) -> str:
    path, rng = opened(_file("fsrcnn", options), options.folder), random.Random(0)
    sides = rng.sample([(height, width) for height in range(8, 100) for width in range(8, 400)], 999)
    shapes = [(1, 1, *pair) for pair in sides]
    shapes.insert(500, largest := (1, 1, 400, 400))
    untuned(options).load_model(path)  # so that neither process compiles
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        alone, after = (pool.apply(_resident_after, (path, given, options)) for given in ([largest], shapes))
    return f"After 1,000 sizes: {after / 2**20:.1f} MiB. After the largest alone: {alone / 2**20:.1f} MiB."


PARTS = {"stream": stream, "fixed": fixed, "resize": resize, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"of: {', '.join(PARTS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--inputs", type=int, default=30, help="in each stream")
    parser.add_argument("--model", action="append", default=[], metavar="NAME=FILE", help="a file in a network's place")
    options = parser.parse_args()
    print(f"{untuned(options)._device.hardware}; ONNX Runtime {onnxruntime.__version__}.")
    with tempfile.TemporaryDirectory() as folder:
        options.folder = Path(folder)
        for part in options.parts:
            print(f"\n{PARTS[part](options)}", flush=True)


if __name__ == "__main__":
    main()
