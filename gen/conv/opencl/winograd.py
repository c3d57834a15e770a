"""Winograd's minimal filtering, in three launches: transform the input, multiply, transform back.

The phases share the input's transform. Each point of the transform is a group of a 1 × 1 convolution in f32, which
the device's best matrix kernel computes. It pays where channels are many: the transforms' traffic is then small
beside the products that they save.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product, zip_longest
from typing import NamedTuple

from kernelwright.errors import InputError
from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.conv.geometry import Axis, geometry
from kernelwright.gen.conv.opencl.direct import Direct
from kernelwright.gen.conv.opencl.gemm import Strides
from kernelwright.gen.conv.opencl.launches import epilogue_reads, flat_launch
from kernelwright.gen.conv.opencl.tensor import TensorCores
from kernelwright.gen.conv.opencl.tiled import Tiled
from kernelwright.gen.conv.transforms import Transform, can_transform, transform
from kernelwright.gen.kernel import Buffer, Launch, Params, Variant, ceil_div
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import CHANNEL_OVERHANG, Conv, Convolution

MIN_CHANNELS, MAX_PHASES = 16, 16
# Rounding errors grow with the points. The tensor cores start from larger ones, so they get fewer.
MAX_POINTS_ON_AXIS, MAX_POINTS, MAX_TENSOR_POINTS = 6, 25, 16

_OWN = "outputs_y", "outputs_x"
# The 1 × 1 convolution's tensors, among this kernel's buffers.
_RENAMED = {"x": "transformed", "y": "products", "weights": "transformed_weights", "bias": "no_bias"}


class Cut(NamedTuple):
    """An axis in tiles."""

    axis: Axis
    transform: Transform

    @property
    def tiles(self) -> int:
        return ceil_div(self.axis.positions, self.transform.span) * self.transform.spacing

    @property
    def offsets(self) -> list[int]:
        """Of a tile's inputs."""
        if self.transform.outputs == 1:
            return list(self.axis.offsets)
        return [self.axis.offsets[0] + point * self.transform.spacing for point in range(self.transform.points)]

    def shares(self, kernel: int) -> list[float]:
        """For each phase, each point and each position along the kernel: that weight's share in the point's."""
        columns = [
            {tap.kernel_index: self.axis.offsets.index(tap.offset) for tap in phase} for phase in self.axis.phases
        ]
        rows = self.transform.weight_matrix
        return [row[column[k]] if k in column else 0.0 for column in columns for row in rows for k in range(kernel)]


class Plan(NamedTuple):
    y: Cut
    x: Cut
    inner: Conv


def _multiplier(target: Target) -> Algorithm[Convolution]:
    return TensorCores() if target.has("sm_80") else Tiled() if target.has("local_memory") else Direct()


@lru_cache(maxsize=256)
def _plans(problem: Convolution, target: Target) -> dict[tuple[int, int], Plan]:
    """By the outputs of a tile on each axis: those that are accurate enough and save a quarter of the products."""
    shape, plans = geometry(problem, True, True), {}
    columns = shape.phases * shape.out_channels
    if problem.quantized or min(shape.in_channels, columns) < MIN_CHANNELS or shape.phases > MAX_PHASES:
        return {}

    def cuts(axis: Axis) -> list[Cut]:
        sizes = (1, 2, 3, 4) if can_transform(axis) else (1,)
        return [Cut(axis, transform(axis, n)) for n in sizes if n + len(axis.offsets) - 1 <= MAX_POINTS_ON_AXIS]

    for y, x in product(cuts(shape.y), cuts(shape.x)):
        points, tiles = y.transform.points * x.transform.points, shape.batch * y.tiles * x.tiles
        saves = 2 * points * tiles * problem.input[1] * columns <= 0.75 * problem.flops
        if saves and points <= (MAX_TENSOR_POINTS if target.has("sm_80") else MAX_POINTS):
            groups = points * shape.groups
            image = 1, groups * shape.in_channels, 1, tiles
            try:
                inner = Conv(input=image, out_channels=groups * columns, kernel=1, groups=groups, layout="NHWC")
            except InputError:  # its tensors are too large
                continue
            if _multiplier(target).applies(inner, target):
                plans[y.transform.outputs, x.transform.outputs] = Plan(y, x, inner)
    return plans


def _divide(problem: Convolution, target: Target, params: Params) -> tuple[Plan, Params]:
    plan = _plans(problem, target)[params["outputs_y"], params["outputs_x"]]
    return plan, {name: value for name, value in params.items() if name not in _OWN}


def _joined(outputs: tuple[int, int], rest: Params) -> Params:
    return {**dict(zip(_OWN, outputs, strict=True)), **rest}


def _renamed(launches: Iterable[Launch]) -> Iterator[Launch]:
    for launch in launches:
        args, writes = (tuple(_RENAMED.get(name, name) for name in names) for names in (launch.args, launch.writes))
        yield launch._replace(args=args, writes=writes)


class Winograd(Algorithm[Convolution]):
    name = "winograd"

    def applies(self, problem: Convolution, target: Target) -> bool:
        # Against the tensor cores' own f16 and TF32, products in f32 cannot win.
        outrun = target.has("sm_80") and (problem.dtype != "f32" or problem.precision == "tf32")
        return not outrun and bool(_plans(problem, target))

    def space(self, problem: Convolution, target: Target) -> Space:
        plans = _plans(problem, target)
        own = {name: sorted({outputs[axis] for outputs in plans}) for axis, name in enumerate(_OWN)}
        return {**own, **_multiplier(target).space(next(iter(plans.values())).inner, target)}

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        if (params["outputs_y"], params["outputs_x"]) not in _plans(problem, target):
            return False
        plan, rest = _divide(problem, target, params)
        return _multiplier(target).legal(plan.inner, target, rest)

    def variants(self, problem: Convolution, target: Target) -> Iterator[Variant]:
        for outputs, plan in _plans(problem, target).items():
            for variant in _multiplier(target).variants(plan.inner, target):
                yield Variant(self.name, _joined(outputs, variant.params))

    def shuffled(self, problem: Convolution, target: Target) -> Iterator[Variant | None]:
        plans = _plans(problem, target)
        for turn in zip_longest(*(_multiplier(target).shuffled(plan.inner, target) for plan in plans.values())):
            for outputs, variant in zip(plans, turn, strict=True):
                yield variant and Variant(self.name, _joined(outputs, variant.params))

    def guesses(self, problem: Convolution, target: Target) -> Iterator[Params]:
        for outputs, plan in sorted(_plans(problem, target).items(), key=lambda item: item[1].inner.flops)[:2]:
            for params in list(_multiplier(target).guesses(plan.inner, target))[:4]:
                yield _joined(outputs, params)

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        (plan, rest), speed = _divide(problem, target, params), target.rates
        traffic = sum(tensor.nbytes for side in (problem, plan.inner) for tensor in side.inputs + side.outputs)
        transforms = 2 * speed.launch + traffic * (1 if problem.layout == "NHWC" else 2) / speed.bandwidth
        return _multiplier(target).cost(plan.inner, target, rest) + transforms

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        (y, x, inner), rest = _divide(problem, target, params)
        multiplier, shape = _multiplier(target), geometry(problem, True, True)
        multiplying = multiplier.blueprint(inner, target, rest)
        widths = (8, 4, 2, 1) if target.has("cpu") else (4, 2, 1)
        in_lanes, out_lanes = (next(w for w in widths if n % w == 0) for n in (shape.in_channels, shape.out_channels))
        tiles, weights = inner.input[3], inner.constants[0].size
        counts = {
            "weights": weights,
            "input": tiles * problem.input[1] // in_lanes,
            "output": tiles * shape.phases * problem.out_channels // out_lanes,
        }
        prepare = flat_launch("transform_weights", ("weights", "no_bias"), "transformed_weights", weights, target)
        launches = (
            flat_launch("transform_input", ("x",), "transformed", counts["input"], target),
            *_renamed(multiplying.launches),
            flat_launch("transform_output", ("products", *epilogue_reads(problem)), "y", counts["output"], target),
        )
        buffers = (
            Buffer("transformed_weights", "f32", weights, "packed"),
            Buffer("no_bias", "f32", inner.out_channels + CHANNEL_OVERHANG, "packed"),
            Buffer("transformed", "f32", inner.inputs[0].size, "scratch"),
            Buffer("products", "f32", inner.outputs[0].size, "scratch"),
            *multiplying.buffers,
        )
        context = {
            "shape": shape,
            "ys": y,
            "xs": x,
            "counts": counts,
            "in_lanes": in_lanes,
            "out_lanes": out_lanes,
            "source": Strides.of(problem.layout, *problem.input[1:]),
            "out": Strides.of(problem.layout, *problem.output[1:]),
            "multiplication": (inner, target, Variant(multiplier.name, rest), multiplier.version, multiplying),
        }
        setup = prepare._replace(writes=("no_bias", "transformed_weights")), *_renamed(multiplying.setup)
        return Blueprint("conv/opencl/winograd.mako", context, launches, setup, buffers)
