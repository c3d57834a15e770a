"""The benchmark's networks under torch.compile: our back end, untuned, beside eager PyTorch and Inductor.

Eager PyTorch and Inductor each count with the better of the two memory formats, and Inductor freezes the weights.
Ours is shown for a contiguous input, and for a channels-last module and input. Each result is checked against eager's.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx
import torch

from bench.models import NETWORKS
from bench.peers.pytorch_model import as_module
from bench.table import figure, geometric_mean, markdown, ratio
from bench.timing import interleave, keep_freed_memory
from kernelwright.torch.compiler.backend import compile_graph

EAGER, INDUCTOR, OURS = "Eager", "Inductor", "kernelwright"
FORMATS = {"contiguous": torch.contiguous_format, "channels last": torch.channels_last}


def measure(name: str, model: onnx.ModelProto, compilers: dict[str, Callable[[Any], Any]], rounds: int) -> list[Any]:
    """The seconds of eager PyTorch, of Inductor, of ours in each format and of our first call, and our error."""
    torch.manual_seed(0)
    shape = [size.dim_value for size in model.graph.input[0].type.tensor_type.shape.dim]
    x, calls, errors, first_call = torch.randn(shape), {}, {}, {}
    expected = as_module(model)(x)
    torch.compiler.reset()
    for title, memory_format in FORMATS.items() if x.dim() == 4 else [("contiguous", torch.contiguous_format)]:
        for who, compiler in compilers.items():
            module = as_module(model).to(memory_format=memory_format) if x.dim() == 4 else as_module(model)
            calls[who, title] = call = partial(compiler(module), x.clone(memory_format=memory_format))
            start = time.perf_counter()
            errors[who, title] = error = float((call() - expected).norm() / expected.norm())
            first_call[who, title] = time.perf_counter() - start
            if not error <= 1e-4:
                print(f"{name}: {who}, {title}, differs from eager PyTorch by {error:.1e}", file=sys.stderr)
    times = interleave(calls, rounds, 0.05)
    peers = [min((t for (who, _), t in times.items() if who == peer), default=None) for peer in (EAGER, INDUCTOR)]
    error = max(value for (who, _), value in errors.items() if who == OURS)
    return [*peers, *(times.get((OURS, title)) for title in FORMATS), first_call[OURS, "contiguous"], error]


def table(rows: dict[str, list[Any]]) -> str:
    header = ["Network", EAGER, INDUCTOR, "Ours", "Ours, channels last", "Over eager", "Over Inductor"]
    speedups = {name: [peer and peer / row[2] for peer in row[:2]] for name, row in rows.items()}
    lines = [
        [name, *(figure(t, 1e3) for t in times), *map(ratio, speedups[name]), f"{first:.1f}", f"{error:.0e}"]
        for name, (*times, first, error) in rows.items()
    ]
    means = [ratio(geometric_mean(column)) for column in zip(*speedups.values(), strict=True)]
    return markdown([*header, "First call, s", "Error"], [*lines, ["Geometric mean", *[""] * 4, *means, "", ""]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", help=f"of {', '.join(NETWORKS)}; by default all but piper, a download")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--no-inductor", action="store_true", help="leave out Inductor, which compiles for minutes")
    options = parser.parse_args()
    if unknown := set(options.networks).difference(NETWORKS):
        parser.error(f"there is no network {min(unknown)!r}")
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as no_tables, torch.no_grad():
        compilers: dict[str, Callable[[Any], Any]] = {
            EAGER: lambda module: module,
            OURS: partial(torch.compile, backend=compile_graph, dynamic=False, options={"tables": no_tables}),
        }
        if not options.no_inductor:
            from torch._inductor import config

            config.freezing = True  # Dynamo reads it too, so it cannot be one of the call's options
            compilers[INDUCTOR] = partial(torch.compile, dynamic=False)
        names = options.networks or [name for name in NETWORKS if name != "piper"]
        rows = {name: measure(name, NETWORKS[name](), compilers, options.rounds) for name in names}
    print(f"Milliseconds, with PyTorch {torch.__version__} on {options.threads} threads.\n\n{table(rows)}")


if __name__ == "__main__":
    main()
