"""How the time to load a model grows with its nodes, when its kernels are in the cache."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

import kernelwright as kw
from bench.networks import Builder
from bench.table import markdown

SHAPE, NODES = (1, 8, 6, 6), (500, 1000, 2500, 5000)


def group_norm(net: Builder, x: str) -> str:
    """As PyTorch writes it."""
    y = net("InstanceNormalization", net("Reshape", x, [1, 2, -1]), np.ones(2), np.zeros(2))
    return net("Add", net("Mul", net("Reshape", y, SHAPE), net.random(8, 1, 1)), x)


def batch_norm(net: Builder, x: str) -> str:
    return net.block(x, 8, 8)


def residual(net: Builder, x: str) -> str:
    return net("Add", net.conv(net("LeakyRelu", x, alpha=0.1), 8, 8, 3), x)


def seconds(block: Callable[[Builder, str], str], nodes: int, path: Path) -> float:
    net = Builder()
    x = net.input(SHAPE)
    while len(net.nodes) < nodes:
        x = block(net, x)
    onnx.save(net.model(x), path)
    runtime, start = kw.Runtime(), time.process_time()
    runtime.load_model(path)
    return time.process_time() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file, rows = Path(folder, "model.onnx"), []
        for kind in (group_norm, batch_norm, residual):
            seconds(kind, 20, file)  # fills the cache
            rows.append([kind.__name__, *(f"{seconds(kind, nodes, file):.2f}" for nodes in NODES)])
    print(markdown(["Blocks", *(f"{nodes:,} nodes, s" for nodes in NODES)], rows))
