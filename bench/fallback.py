"""Networks with nodes that only ONNX Runtime has: with the fallback, beside ONNX Runtime alone.

Each network gets such a node after its middle convolution, after every fourth, and after every one.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import kernelwright as kw
from bench import models
from bench.table import geometric_mean, markdown, ratio
from bench.timing import interleave, keep_freed_memory
from kernelwright.model.comparison import relative_error
from kernelwright.model.onnx_runtime import Session

# From the number of convolutions to those that get such a node.
PLACES: dict[str, Callable[[int], Sequence[int]]] = {
    "One node": lambda n: [n // 2],
    "Every fourth layer": lambda n: range(1, n, 4),
    "Every layer": range,
}


def with_foreign_nodes(model: onnx.ModelProto, place: str) -> onnx.ModelProto:
    layers = [index for index, node in enumerate(model.graph.node) if node.op_type.startswith("Conv")]
    for number in reversed(PLACES[place](len(layers))):
        node = model.graph.node[layers[number]]
        result, node.output[0] = node.output[0], f"{node.output[0]} before"
        foreign = onnx.helper.make_node("QuickGelu", [node.output[0]], [result], domain="com.microsoft")
        model.graph.node.insert(layers[number] + 1, foreign)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def speedup(path: Path, place: str, rounds: int) -> float:
    model = with_foreign_nodes(onnx.load(path), place)
    inputs = models.saved_inputs(path)
    ours = kw.Runtime().load_model(model, {name: x.shape for name, x in inputs.items()}, fallback="onnxruntime")
    rng = np.random.default_rng(0)
    inputs = inputs or {name: rng.standard_normal(shape, np.float32) for name, shape in ours._footprint.inputs.items()}
    alone = Session(model, shares_cores=False)
    error = max(map(relative_error, ours(inputs).values(), alone(inputs).values()))
    if not error < 1e-3:
        print(f"{path.stem}, {place.lower()}: it differs from ONNX Runtime by {error:.1e}", file=sys.stderr)
    times = interleave({"ours": partial(ours, inputs), "alone": partial(alone, inputs)}, rounds, 0.05)
    return times["alone"] / times["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.fallback", description=__doc__)
    parser.add_argument("models", nargs="*", default=list(models.NETWORKS), help="as bench.models takes them")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        paths = [models.saved(name, Path(folder)) for name in options.models]
        rows = {path.stem: [speedup(path, place, options.rounds) for place in PLACES] for path in paths}
    means = list(map(geometric_mean, zip(*rows.values(), strict=True)))
    lines = [[name, *map(ratio, row)] for name, row in rows.items()]
    print(markdown(["Network", *PLACES], [*lines, ["Geometric mean", *map(ratio, means)]]))


if __name__ == "__main__":
    main()
