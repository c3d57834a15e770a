"""What the C convolutions share: their common parameters, launches and estimate of time."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.conv.c.arithmetic import Arithmetic, arithmetic
from kernelwright.gen.conv.c.tiling import Tile
from kernelwright.gen.conv.geometry import Geometry, geometry
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.problem import MAX_ELEMENTS

# One thread's scratch stays below this, unless a task of a single cell needs more.
MAX_THREAD_SCRATCH = 8 << 20

SPLITS = (1, 2, 4, 8, 16, 32, 64)


@lru_cache(maxsize=256)
def flat_geometry(problem: Convolution, share_y: bool = False, share_x: bool = False) -> Geometry:
    """As `geometry`, but an image is one long row where each output reads just the pixel in its own place."""
    shape = geometry(problem, share_y, share_x)
    if (
        problem.kernel != (1, 1)
        or problem.stride != (1, 1)
        or any(problem.pads)
        or problem.output[2:] != problem.input[2:]
    ):
        return shape
    pixels = shape.y.inputs * shape.x.inputs
    y, x = (dataclasses.replace(a, inputs=n, outputs=n) for a, n in ((shape.y, 1), (shape.x, pixels)))
    return dataclasses.replace(shape, y=y, x=x)


def step_cycles(math_: Arithmetic, target: Target, broadcasts: int, loads: float, products: int) -> float:
    """One step of a register tile: bound by its products, by its loads or by the latency of a sum."""
    if products + min(broadcasts, loads) + 1 + math_.spare_registers > target.registers:
        products += 4  # sums spill
    latency = target.rates.sum_latency if math_.name == "float" else 1
    return max(products * math_.cycles(target) + 0.3, (broadcasts + loads) * 0.55, latency)


def prefetch_space(problem: Convolution, target: Target) -> Space:
    """Fetching weights ahead hides their latency, but on some cores it starves the loads that are needed now."""
    return {"prefetch": (True, False) if math.prod(problem.weights_shape) >= 1 << 15 else (True,)}


class Work(NamedTuple):
    """The cycles of one task, for an estimate."""

    staging: float
    products: float
    output: float
    weight_bytes: int  # that it reads
    cached_bytes: int  # that it reads many times over


class Design:
    """The numbers of one variant, which a template lays out.

    Weights are packed in panels of output channels. A strip is one panel in one vertical phase, and has a
    step for each horizontal phase. A task takes some strips of one group over one tile of cells.
    """

    template: str
    smallest: bool  # whether no task could be smaller
    folded_panels = False  # a strip has all channels, and a step for each panel of (phase, channel)
    depthwise = False

    def __init__(
        self, problem: Convolution, target: Target, params: Params, shape: Geometry, across_channels: bool = True
    ) -> None:
        self.problem, self.target, self.shape = problem, target, shape
        self.lanes: int = params["lanes"]
        self.stream: bool = params["stream"]
        self.prefetch: bool = params.get("prefetch", False)
        self.math = arithmetic(problem, target, across_channels)
        self.words = self.math.words(shape.in_channels)
        # With one channel the layouts are the same.
        self.planar_input = problem.layout == "NCHW" or problem.input[1] == 1
        self.planar_output = problem.layout == "NCHW" and problem.out_channels > 1
        self.scratch: dict[str, int] = {}  # words in each of a thread's buffers

    def lay_out_panels(
        self, panel: int, depth: int, y_taps: Sequence[Sequence[Any]], steps: Sequence[Sequence[Any]], split: int
    ) -> None:
        """`y_taps` and `steps` list the taps of each vertical phase and each step; a tap has `depth` rows."""
        self.panel, self.depth, self.y_taps, self.steps = panel, depth, y_taps, steps
        self.panels = 1 if self.folded_panels else ceil_div(self.shape.out_channels, panel)
        self.strips = self.panels * len(y_taps)
        self.task_strips = ceil_div(self.strips, split)
        taps = sum(map(len, y_taps)) * sum(map(len, steps))
        self.task_taps = self.task_strips * taps / len(y_taps)
        self.pack_tasks = self.shape.groups * self.strips
        self.packed = {"packed": self.shape.groups * self.panels * taps * depth * panel}  # in words
        if self.math.raw_bytes:
            self.packed["starts"] = self.pack_tasks * len(steps) * panel

    def cut_into(self, tile: Tile) -> None:
        self.tile, self.tiles = (
            tile,
            tile.counted_in(Tile(self.shape.batch, self.shape.y.positions, self.shape.x.positions)),
        )
        self.tasks = self.shape.groups * ceil_div(self.strips, self.task_strips) * self.tiles.size

    def work(self) -> Work:
        raise NotImplementedError

    @property
    def writes_whole_lines(self) -> bool:
        """Whether outputs leave in whole cache lines, without which streaming them is slow."""
        return not self.planar_output and self.panel % 16 == 0 == self.shape.out_channels % 16

    @property
    def prefetches(self) -> bool:
        """Weights are fetched ahead only if they are too many to stay in a core's cache."""
        return self.prefetch and 4 * self.packed["packed"] > self.target.rates.l2_bytes // 2

    def output_cycles(self, vectors: float, transposed: bool) -> float:
        return vectors * (2 + (5 if transposed else 0) + (7 if self.problem.quantized else 0))

    def seconds(self) -> float:
        work, cores, rates = self.work(), self.target.cores, self.target.rates
        cache = rates.l2_bytes
        weights = 4 * self.packed["packed"]
        fetching = 0.0 if weights < cache else rates.fetch_cycles(work.weight_bytes, weights)
        crowding = 1 + (0.12 if self.target.has("avx512f") else 0.04) * math.log2(max(1, work.cached_bytes / cache * 2))
        products = work.products * crowding
        task = work.staging + max(products, fetching) + 0.3 * min(products, fetching) + work.output + 300
        output = self.problem.outputs[0].nbytes
        # Streaming saves reading the output's old content, but loses a cache that would have held it.
        in_cache = not self.stream and output <= rates.last_cache_bytes
        traffic = (
            rates.cache_cycles(output / 2) if in_cache else rates.memory_cycles(output / (3 if self.stream else 2))
        )
        # Cores are never quite equal, so the last task tends to end alone.
        rounds = ceil_div(self.tasks, cores) + 0.1
        return (task * rounds + traffic / cores + (rates.launch_cycles if self.tasks > 1 else 0)) / rates.clock


class CConvolution(Algorithm[Convolution]):
    """An algorithm whose variants are Designs."""

    def design(self, problem: Convolution, target: Target, params: Params) -> Design:
        raise NotImplementedError

    def common_space(self, problem: Convolution, target: Target) -> Space:
        lanes = target.vector_bytes // 4
        large = problem.outputs[0].nbytes > target.rates.last_cache_bytes // 4
        can_stream = target.has("sse2") and problem.dtype == "f32" and large
        return {"lanes": (lanes, lanes // 2) if lanes > 4 else (lanes,), "stream": (False, True)[: 1 + can_stream]}

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        design = self.design(problem, target, params)
        scratch = sum(design.scratch.values()) * DTYPES[design.math.dtype].itemsize
        if design.stream and not design.writes_whole_lines:
            return False
        return (design.smallest or scratch <= MAX_THREAD_SCRATCH) and design.packed["packed"] <= MAX_ELEMENTS

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        return self.design(problem, target, params).seconds()

    def starts(self, problem: Convolution, target: Target) -> Iterable[Params]:
        """Where `guesses` sets out from. A parameter that is left out has its first value."""
        raise NotImplementedError

    def first_values(self, problem: Convolution, target: Target) -> dict[str, Any]:
        return {name: values[0] for name, values in self.space(problem, target).items()}

    def can_start(self, problem: Convolution, target: Target) -> bool:
        """Whether any start is legal with the smallest tasks."""
        first = self.first_values(problem, target)
        return any(self.legal(problem, target, first | dict(start)) for start in self.starts(problem, target))

    def guesses(self, problem: Convolution, target: Target) -> Iterator[Params]:
        """From each start, the task's size and shape that the estimate likes best."""
        space = self.space(problem, target)
        for start in self.starts(problem, target):
            best = self.first_values(problem, target) | dict(start)
            for names in (("tile", "split"), ("width",), ("stream",)):
                options = itertools.product(*(_thinned(space.get(name, ())) for name in names if name in space))
                points = [best | dict(zip([n for n in names if n in space], v, strict=True)) for v in options]
                legal = [point for point in points if self.legal(problem, target, point)]
                best = min(legal, key=lambda point: self.cost(problem, target, point), default=best)
            yield best

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        design = self.design(problem, target, params)
        dtype = design.math.dtype
        buffers = [Buffer(name, dtype, size, "packed") for name, size in design.packed.items()]
        buffers += [Buffer(name, dtype, size, "thread_scratch") for name, size in design.scratch.items()]
        zero_points = ("quant",) if problem.quantized else ()
        # The epilogue gets every tensor of the problem but the convolution's own two factors.
        tensors = problem.inputs + problem.outputs + problem.constants
        epilogue = tuple(tensor.name for tensor in tensors if tensor.name not in ("x", "weights"))
        arguments = (design.shape.source, *design.packed, *design.scratch, *epilogue)
        pack = Launch("pack", ("weights", *zero_points, *design.packed), tuple(design.packed), (design.pack_tasks,))
        convolve = Launch("convolve", arguments, ("y", *design.scratch), (design.tasks,))
        context: dict[str, Any] = {"design": design, "epilogue": epilogue}
        return Blueprint(design.template, context, (convolve,), (pack,), tuple(buffers))


def _thinned(values: Sequence[Any]) -> Sequence[Any]:
    """Every other value of a long ladder, and its last: a default must be quick to find."""
    return values if len(values) <= 7 else [*values[:-1:2], values[-1]]
