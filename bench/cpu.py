"""A workload on the CPU, beside PyTorch, ONNX Runtime, OpenVINO and LiteRT wherever they are installed.

Every contender gets the same threads and data and has its weights prepared. They are timed in interleaved
rounds, and each result is checked. Of a peer's ways to run a layer in a layout, the fastest counts.
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import kernelwright as kw
from bench.peers import PEERS
from bench.peers.layer import Layer, Run, convert
from bench.table import figure, geometric_mean, markdown, percent, ratio
from bench.threaded_copy import threaded_copy
from bench.timing import interleave, keep_freed_memory, sample
from kernelwright.ops.problem import LAYOUTS
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuner.ceilings import measure_ceilings
from kernelwright.tuner.check import difference
from kernelwright.workloads import read_workload

# Who ran, and in which layout.
Key = tuple[str, str]
OURS, DEFAULT, F32, COPY = "ours", "default", "f32", "copy"
# The machine drifts, so the ceiling is measured again after this long.
CEILING_SECONDS = 10


@dataclass
class Row:
    problem: Any
    times: dict[Key, float]
    origins: set[str]
    peak_flops: float

    def best(self, *who: str, layout: str | None = None) -> float | None:
        found = [time for (name, where), time in self.times.items() if name in who and layout in (None, where)]
        return min(found, default=None)

    def speedup(self, *who: str, layout: str | None = None) -> float | None:
        theirs, ours = self.best(*who, layout=layout), self.best(OURS, layout=layout)
        return theirs / ours if theirs and ours else None

    def shares(self) -> list[float | None]:
        """Of the FMA ceiling, counting the direct method's operations; of the copy's speed; the default's of ours."""
        ours = self.best(OURS)
        fma = self.problem.flops / ours / self.peak_flops if ours and self.problem.flops else None
        default = self.speedup(DEFAULT)
        return [fma, self.speedup(COPY), default and 1 / default]

    def ratios(self) -> list[float | None]:
        return [self.speedup(*PEERS), self.speedup(*PEERS, layout="NCHW"), self.speedup(F32)]


def our_run(runtime: kw.Runtime, layer: Layer) -> tuple[Run, str]:
    plan = runtime.plan(layer.problem, **layer.operands)
    inputs = [runtime.to_device(array) for array in layer.inputs]
    out = plan(*inputs)
    return Run(lambda: plan(*inputs, out=out), lambda: list(out) if isinstance(out, tuple) else [out]), plan.origin


def untuned_runtime(threads: int | None) -> kw.Runtime:
    """One that sees no table, not even a shipped one."""
    runtime = kw.Runtime("cpu", threads=threads)
    runtime._lookup = Lookup(runtime._device.hardware, [])
    return runtime


def fault(run: Run, layer: Layer, exact: bool) -> str | None:
    """Peers may round otherwise than we do."""
    tolerance = layer.problem.tolerance
    if not exact and (tolerance or layer.quantized):
        tolerance = max(tolerance, 1e-4)
    for got, expected, tensor in zip(run.outputs(), layer.expected, layer.problem.outputs, strict=True):
        if got.shape != expected.shape:
            return f"shape {got.shape}, not {expected.shape}"
        if found := difference(convert(got, tensor.dtype)[run.window], expected[run.window], tolerance):
            return found
    return None


def peer_runs(peer: str, layer: Layer, threads: int) -> Iterator[tuple[float, Run]]:
    """The peer's right ways to run the layer, each with a first time. What it gets wrong or refuses is told."""
    where = f"{layer.problem.label} {layer.problem.layout}: {PEERS[peer].title}"
    try:
        for run in PEERS[peer].load().runs(layer, threads):
            try:
                time = min(sample(run.call, 0.01))
                found = fault(run, layer, exact=False)
            except RuntimeError as error:
                found = str(error).partition("\n")[0]
            if found:
                print(f"{where}: one way is left out ({found})", file=sys.stderr)
            else:
                yield time, run
    except Exception as error:  # each library has its own classes for what it lacks
        print(f"{where} refused: {' '.join(str(error).split())[:200]}", file=sys.stderr)


def measure(problem: Any, runtime: kw.Runtime, peak_flops: float, options: argparse.Namespace) -> Row:
    threads, drawn = runtime._device.target.cores, Layer.draw(problem)
    layers = {layout: drawn.in_layout(layout) for layout in options.layouts} if hasattr(problem, "layout") else {}
    layers = layers or {"NCHW": drawn}
    runs: dict[Key, Run] = {}
    origins = set()
    for layout, layer in layers.items():
        if not options.peers_only:
            runs[OURS, layout], origin = our_run(runtime, layer)
            origins.add(origin)
        if options.default:
            runs[DEFAULT, layout], _ = our_run(untuned_runtime(threads), layer)
        if getattr(problem, "dtype", "") == "f16":
            runs[F32, layout], _ = our_run(runtime, layer.in_dtype("f32"))
        for peer in options.peers if layer.ordinary else ():
            if ways := list(peer_runs(peer, layer, threads)):
                runs[peer, layout] = min(ways, key=lambda way: way[0])[1]
    calls = {key: run.call for key, run in runs.items()}
    calls[COPY, ""] = threaded_copy(problem.bytes_moved, threads)
    times = interleave(calls, options.rounds)
    for (who, layout), run in runs.items():
        if found := fault(run, layers[layout], exact=who in (OURS, DEFAULT)):
            raise SystemExit(f"{problem.label} {layout}: the result of '{who}' is wrong: {found}")
    return Row(problem, times, origins, peak_flops)


def table(rows: Sequence[Row]) -> str:
    def peer_cell(row: Row, peer: str) -> str:
        times = [figure(row.best(peer, layout=layout), 1e3) for layout in LAYOUTS]
        return " / ".join(time or "–" for time in times) if any(times) else ""

    header = ["Row", *LAYOUTS, "Untuned", *(peer.title for peer in PEERS.values())]
    header += ["Speed-up", "NCHW only", "Speed-up on our f32", "Of FMA", "Of copy", "Untuned share", "Origin"]
    lines = [
        [
            row.problem.label,
            *(figure(row.best(OURS, layout=layout), 1e3) for layout in LAYOUTS),
            figure(row.best(DEFAULT), 1e3),
            *(peer_cell(row, peer) for peer in PEERS),
            *map(ratio, row.ratios()),
            *map(percent, row.shares()),
            ", ".join(sorted(row.origins)),
        ]
        for row in rows
    ]
    ratios = (ratio(geometric_mean(column)) for column in zip(*(row.ratios() for row in rows), strict=True))
    shares = (percent(geometric_mean(column)) for column in zip(*(row.shares() for row in rows), strict=True))
    return markdown(header, [*lines, ["Geometric mean", *[""] * (3 + len(PEERS)), *ratios, *shares, ""]])


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.cpu", description=__doc__)
    parser.add_argument("workload", nargs="?", default="decoders")
    parser.add_argument("--only", action="append", metavar="PATTERN", help="rows by name or operator; repeatable")
    parser.add_argument("--dtype")
    parser.add_argument("--layout", type=str.lower, choices=["nchw", "nhwc", "both"], default="both")
    parser.add_argument("--tables", metavar="DIR")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), help="by default all that are installed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--default", action="store_true", help="also time the variant that no table chose")
    parser.add_argument("--peers-only", action="store_true")
    options = parser.parse_args(arguments)
    options.layouts = LAYOUTS if options.layout == "both" else [options.layout.upper()]
    if options.peers is None:
        options.peers = [name for name, peer in PEERS.items() if peer.installed]
    for name in options.peers:
        if not PEERS[name].installed:
            parser.error(f"{name} needs the packages {', '.join(PEERS[name].needs)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    problems = read_workload(options.workload, dtype=options.dtype, only=options.only or ()).problems
    runtime, rows = kw.Runtime("cpu", tables=options.tables, threads=options.threads), []
    peak_flops, due = 0.0, 0.0
    for problem in problems:
        if problem.flops and monotonic() >= due:
            peak_flops, due = measure_ceilings(runtime._device).flops, monotonic() + CEILING_SECONDS
        rows.append(row := measure(problem, runtime, peak_flops, options))
        print(problem.label, figure(row.best(OURS), 1e3), "ms", ratio(row.speedup(*PEERS)), file=sys.stderr)
    versions = [f"{PEERS[name].title} {PEERS[name].load().VERSION}" for name in options.peers]
    print(f"{runtime._device.hardware}; {'; '.join([runtime._device.toolchain, *versions])}.")
    print(f"Milliseconds, the median of {options.rounds} rounds; for a peer, NCHW / NHWC.")
    if peaks := [row.peak_flops / 1e9 for row in rows if row.peak_flops]:
        print(f"The FMA ceiling, measured between rows, was {min(peaks):.0f} to {max(peaks):.0f} GFLOP/s.")
    for group in ([row for row in rows if row.problem.flops], [row for row in rows if not row.problem.flops]):
        if group:
            print(f"\n{table(group)}")


if __name__ == "__main__":
    keep_freed_memory()
    try:
        main()
    except kw.Error as error:
        sys.exit(str(error))
