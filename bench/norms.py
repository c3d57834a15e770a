"""Norms, softmax and reductions, each as a model of one node. It takes the flags of bench.models, and has its peers."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import onnx

from bench import models
from bench.networks import Builder

Layer = Callable[[Builder, str, tuple[int, ...]], str]


def layer_norm(net: Builder, x: str, shape: tuple[int, ...]) -> str:
    return net("LayerNormalization", x, *net.random(2, shape[-1]))


def group_norm(net: Builder, x: str, shape: tuple[int, ...]) -> str:
    return net("GroupNormalization", x, *net.random(2, shape[1]), num_groups=32)


def instance_norm(net: Builder, x: str, shape: tuple[int, ...]) -> str:
    return net("InstanceNormalization", x, *net.random(2, shape[1]))


def softmax(net: Builder, x: str, shape: tuple[int, ...]) -> str:
    return net("Softmax", x)


def channel_softmax(net: Builder, x: str, shape: tuple[int, ...]) -> str:
    return net("Softmax", x, axis=1)


def global_average(net: Builder, x: str, shape: tuple[int, ...]) -> str:
    return net("GlobalAveragePool", x)


ROWS: dict[Layer, list[tuple[int, ...]]] = {
    layer_norm: [(1, 197, 768), (1, 4096, 320), (1, 16384, 32), (1, 8, 512)],
    group_norm: [(1, 128, 256, 256), (2, 320, 32, 32), (1, 512, 16, 16)],
    instance_norm: [(1, 3, 720, 1280), (1, 64, 128, 128)],
    softmax: [(64, 1000), (8, 256, 256), (1, 50257), (65536, 2)],
    channel_softmax: [(1, 21, 256, 256)],
    global_average: [(1, 96, 56, 56)],
}


def saved(layer: Layer, shape: tuple[int, ...], folder: Path) -> str:
    net, path = Builder(21), folder / f"{layer.__name__} {'×'.join(map(str, shape))}.onnx"
    onnx.save(net.model(layer(net, net.input(shape), shape)), path)
    return str(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        paths = [saved(layer, shape, Path(temporary)) for layer, shapes in ROWS.items() for shape in shapes]
        models.main([*paths, *sys.argv[1:]])
