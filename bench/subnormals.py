"""What subnormal weights and activations cost: each layer's time with them, over its time with ordinary numbers."""

import argparse
from collections.abc import Callable

import numpy as np

import kernelwright as kw
from bench.table import figure, markdown
from bench.timing import interleave
from kernelwright.ops import Problem

IMAGE = (1, 32, 32, 32)
CONV = kw.Conv(input=IMAGE, out_channels=32, kernel=3, padding=1)
BILINEAR = kw.Upsample(input=IMAGE, scale=2, mode="bilinear")
TINY = np.float32(1e-40)
# (title, problem, which of its arrays is half subnormal)
CASES: list[tuple[str, Problem, str]] = [
    ("3×3 Conv", CONV, "weights"),
    ("3×3 Conv", CONV, "activations"),
    ("Bilinear upsampling", BILINEAR, "activations"),
]


def layer_call(runtime: kw.Runtime, problem: Problem, subnormal: str | None) -> Callable[[], None]:
    rng = np.random.default_rng(0)
    (x,), operands = problem.sample_inputs(rng), problem.sample_operands(rng)
    if subnormal == "weights":
        operands["weights"][::2] *= TINY
    elif subnormal == "activations":
        x[:, ::2] *= TINY
    plan, on_device = runtime.plan(problem, **operands), runtime.to_device(x)
    y = plan(on_device)

    def call() -> None:
        plan(on_device, out=y)
        runtime.finish()

    return call


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.subnormals", description=__doc__)
    parser.add_argument("--device", action="append", help="repeatable; by default cpu")
    rows = []
    for device in parser.parse_args().device or ["cpu"]:
        runtime = kw.Runtime(device)
        for title, problem, subnormal in CASES:
            usual, tiny = interleave({key: layer_call(runtime, problem, key) for key in (None, subnormal)}).values()
            rows.append([device, title, subnormal, figure(usual, 1e6), figure(tiny, 1e6), f"{tiny / usual:.2f}×"])
    print(markdown(["Device", "Layer", "Half subnormal", "Ordinary, µs", "Subnormal, µs", "Ratio"], rows))


if __name__ == "__main__":
    main()
