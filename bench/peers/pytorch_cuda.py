"""PyTorch on an NVIDIA GPU: cuDNN with its own search on, replayed from a CUDA graph so that no Python is timed."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from bench.peers import pytorch
from bench.peers.layer import Layer, shuffle_steps
from kernelwright.ops.dtypes import Array

VERSION = f"{torch.__version__} with cuDNN {torch.backends.cudnn.version()}"
CALLS_IN_GRAPH = 20


def available() -> bool:
    return bool(torch.cuda.is_available())


class Graph:
    """One way to compute a layer. Its result is in the layer's layout."""

    def __init__(self, problem: Any, compute: Callable[[], Any]) -> None:
        order = torch.channels_last if problem.layout == "NHWC" else torch.contiguous_format
        self._problem, self._compute, self._results = problem, compute, list[Any]()

        def call() -> None:
            self._results.clear()  # first, so that the same memory serves again
            result = compute()
            self._results += [
                t.contiguous(memory_format=order) for t in (result if type(result) is tuple else [result])
            ]

        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = getattr(problem, "precision", None) == "tf32"
        call()  # cuDNN searches now
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for _ in range(CALLS_IN_GRAPH):
                call()

    def time(self, repeats: int) -> float:
        """Seconds for one call, as the mean of at least `repeats`."""
        replays = math.ceil(repeats / CALLS_IN_GRAPH)
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(replays):
            self._graph.replay()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / (replays * CALLS_IN_GRAPH)

    def outputs(self) -> list[Array]:
        return [self._problem.from_nchw(tensor.cpu().numpy()) for tensor in self._results]


def graphs(layer: Layer, with_bias: bool = True) -> list[Graph]:
    """Every way that PyTorch has, which for 8-bit data is none."""
    problem = layer.problem
    if not layer.ordinary or layer.quantized:
        return []
    # PyTorch's tensors are NCHW in name: a channels-last one has NHWC strides.
    stored = [torch.from_numpy(array).cuda() for array in layer.inputs if array.ndim == 4]
    x, *others = (tensor.permute([problem.layout.index(axis) for axis in "NCHW"]) for tensor in stored)
    if problem.op in ("conv", "conv_transpose"):
        calls = _convolution(layer, x, with_bias)
    elif problem.op in ("depth_to_space", "batch_to_space"):
        calls = _shuffle(problem, x, stored[0])
    else:
        shared: dict[str, Any] = {
            "max_pool": pytorch._max_pool,
            "max_unpool": pytorch._max_unpool,
            "upsample": pytorch._upsample,
        }
        calls = shared[problem.op](layer, x, *others) if problem.op in shared else iter(())
    return [Graph(problem, call) for call in calls]


def _convolution(layer: Layer, x: Any, with_bias: bool) -> pytorch.Calls:
    problem = layer.problem
    if geometry := pytorch._geometry(problem):
        weights, bias = (torch.from_numpy(layer.operands[name]).cuda() for name in ("weights", "bias"))
        if problem.layout == "NHWC":
            weights = weights.contiguous(memory_format=torch.channels_last)
        function = functional.conv2d if problem.op == "conv" else functional.conv_transpose2d
        yield lambda: function(x, weights, bias if with_bias else None, groups=problem.groups, **geometry)


def _shuffle(problem: Any, x: Any, stored: Any) -> pytorch.Calls:
    if getattr(problem, "order", None) == "CRD" and problem.block[0] == problem.block[1]:
        yield lambda: functional.pixel_shuffle(x, problem.block[0])
    split, order, whole = shuffle_steps(problem)
    top, left = getattr(problem, "crop", (0, 0))[:2]
    rows, columns = slice(top, top + problem.output[2]), slice(left, left + problem.output[3])
    axes = [problem.layout.index(axis) for axis in "NCHW"]
    yield lambda: stored.view(split).permute(order).reshape(whole).permute(axes)[..., rows, columns]
