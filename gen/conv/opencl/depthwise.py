"""Convolutions whose groups have one input channel, which leaves no depth to make a matrix product of.

A work item computes a small tile of the window's positions, with all their phases (see gen/conv/geometry.py). Its taps
are written out in the source, so it loads each input and each weight once. In a volume it computes one
image of the output, and a loop repeats that code for each tap of z.

    rows, columns   the positions of a work item
    width           in NHWC, the output channels that it computes as one vector. They belong to as many groups, or else
                    all to one group, as in the first layer of a network for grey images
    local           the work items of a group
    arithmetic      "plain" or "half"; see arithmetic.py
"""

import math
from collections.abc import Iterable
from itertools import accumulate, chain, product

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.conv.geometry import Span, geometry
from kernelwright.gen.conv.opencl.arithmetic import float_arithmetics, is_half, offered, register_dtype
from kernelwright.gen.conv.opencl.context import Place, convolution_context
from kernelwright.gen.conv.opencl.estimates import bytes_moved, occupancy_penalty, scales
from kernelwright.gen.conv.opencl.images import Image
from kernelwright.gen.conv.opencl.launches import epilogue_reads, flat_launch, packed_weights, zero_points
from kernelwright.gen.kernel import Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.placed import PLACED
from kernelwright.ops.sizes import bounds, common_factor, typical

# Limits on the multiplications that are written out for one work item, and on the sums that it holds.
MAX_PRODUCTS = 256
MAX_SUMS = 64


def _spans(problem: Convolution, params: Params) -> tuple[Span, Span]:
    shape = geometry(problem)
    return Span(shape.y, params["rows"]), Span(shape.x, params["columns"])


def _image_taps(problem: Convolution) -> int:
    shape = geometry(problem)
    return shape.y.taps * shape.x.taps


def _store_pixels(problem: Convolution, x: Span) -> int:
    """The neighbours in a row that one aligned store takes."""
    return common_factor(4, x.outputs, x.axis.outputs) if problem.layout == "NCHW" else 1


def _typical_items(problem: Convolution, y: Span, x: Span, width: int) -> int:
    tiles = math.prod(ceil_div(typical(span.axis.positions), span.positions) for span in (y, x))
    return typical(problem.input[0] * geometry(problem).z.outputs) * tiles * problem.out_channels // width


def _scatters(problem: Convolution) -> bool:
    """Whether neighbouring work items would meet some array at places far apart."""
    placements = (problem.placement(tensor.name) for tensor in problem.inputs + problem.outputs)
    return any(placement and placement.strides[-1] not in (0, 1) for placement in placements)


def _is_bound_by_loads(problem: Convolution, target: Target) -> bool:
    """Whether the number of loads matters more than their lanes, as measured for floats on an H200."""
    is_per_channel = problem.layout == "NHWC" and problem.out_channels == problem.groups
    return is_per_channel and not problem.quantized and target.has("nvidia")


class Depthwise(Algorithm[Convolution]):
    name = "depthwise"
    open_sizes = True
    abilities = (PLACED,)

    def applies(self, problem: Convolution, target: Target) -> bool:
        shape = geometry(problem)
        small = _image_taps(problem) <= MAX_PRODUCTS and shape.phases <= MAX_SUMS and shape.z.taps <= MAX_PRODUCTS
        fits = small and target.max_work_group >= 32
        return problem.input[1] == problem.groups and fits and not _scatters(problem)

    def space(self, problem: Convolution, target: Target) -> Space:
        adjacent = problem.groups if problem.out_channels == problem.groups else problem.out_channels // problem.groups
        widths = (1, 2, 4, 8, 16) if target.has("cpu") else (1, 2, 4, 8)
        return {
            "width": [width for width in widths if adjacent % width == 0] if problem.layout == "NHWC" else [1],
            "rows": (1, 2, 4),
            "columns": (1, 2, 4),
            "local": [size for size in (32, 64, 128, 256) if size <= target.max_work_group],
            **offered(target, arithmetic=float_arithmetics(problem, target)),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        y, x = _spans(problem, params)
        return (
            y.positions * x.positions * _image_taps(problem) <= MAX_PRODUCTS
            and y.outputs * x.outputs * (1 if target.has("cpu") else params["width"]) <= MAX_SUMS
            and all(span.positions < 2 * bounds(span.axis.positions)[1] for span in (y, x))
        )

    def guesses(self, problem: Convolution, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        # A larger tile saves loads. There are registers for it if the lanes share one input, or load only 16 bits each.
        has_short_loads = _is_bound_by_loads(problem, target) and problem.dtype != "f32"
        larger = [(2, 4)] if problem.out_channels > problem.groups or has_short_loads else []
        # Rows of an open width may not be aligned, and then only a tile of one column has coalesced stores.
        tall = [(2, 1), (4, 1)] if problem.has_open_sizes and problem.layout == "NCHW" else []
        fixed = {"local": space["local"][:3][-1]} | {name: space[name][-1] for name in space.keys() & {"arithmetic"}}
        options = [
            {"width": width, "rows": rows, "columns": columns, **fixed}
            for width, (rows, columns) in product(space["width"], [(1, 1), (1, 2), (2, 2), (1, 4), *larger, *tall])
        ]
        legal = [params for params in options if self.legal(problem, target, params)]
        return sorted(legal, key=lambda params: self.cost(problem, target, params))[:3]

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        (y, x), rates, taps = _spans(problem, params), target.rates, _image_taps(problem)
        z = geometry(problem).z
        rounds = z.taps / len(z.phases)
        # One work item's loads and stores, and its multiplications.
        loads, stores = rounds * len(y.uses) * len(x.uses), y.outputs * x.outputs
        if problem.has_open_sizes and problem.layout == "NCHW" and not target.has("cpu"):
            stores *= x.outputs // _store_pixels(problem, x)  # narrow stores each touch all of a warp's cache lines
        accesses = loads + rounds * taps + stores
        products = rounds * y.positions * x.positions * taps
        if target.has("cpu"):
            each = (products / 2 + accesses) * ceil_div(params["width"], 8) + 20
            at_once, waiting = target.cores, 0
        elif _is_bound_by_loads(problem, target):
            # A load of up to four lanes takes as long as 18 multiply-adds, and 16-bit lanes are converted once.
            conversions = accesses * (problem.dtype != "f32")
            each = (products + conversions) * params["width"] + 18 * max(1, params["width"] / 4) * accesses + 40
            at_once, waiting = rates.lanes * target.cores, 1
        else:
            products /= 2 if is_half(params) and params["width"] > 1 else 1
            single = loads * (problem.out_channels > problem.groups)  # loads of one value
            each = (products + 3 * (accesses - single)) * params["width"] + 3 * single + 4 * accesses + 40
            each *= occupancy_penalty(target, y.outputs * x.outputs * params["width"], is_half(params))
            at_once, waiting = rates.lanes * target.cores, 4
        seconds, items = 0.0, _typical_items(problem, y, x, params["width"])
        for scale, weight in scales(problem).items():
            cycles = each * (scale * items / at_once + waiting)
            seconds += weight * (rates.launch + cycles / rates.clock + bytes_moved(problem, scale) / rates.bandwidth)
        return seconds

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        shape, (y, x), local = geometry(problem), _spans(problem, params), params["local"]
        tiles = (shape.z.outputs, y.tiles, x.tiles)[-len(shape.axes) :]
        items = problem.input[0] * math.prod(tiles) * (problem.out_channels // params["width"])
        size = math.prod(problem.weights_shape)
        # In NCHW each channel is a grid of tiles of its own.
        index, grids = ("tile", 1) if problem.layout == "NHWC" else ("item", problem.out_channels)
        context = convolution_context(problem, target) | {
            "shape": shape,
            "register_dtype": register_dtype(problem, params),
            "source": Image.input_of(shape, problem.source_layout),
            "result": Image.output_of(shape, problem.layout),
            "place": Place.of(index, problem.input[0] * grids, "TILES", tiles),
            "tiles": tiles,
            "span_y": y,
            "span_x": x,
            "taps": list(product(range(shape.y.taps), range(shape.x.taps))),
            "z_first": list(accumulate(map(len, shape.z.phases), initial=0)),
            "z_taps": list(chain(*shape.z.phases)),
            "input_lanes": 1 if problem.out_channels > problem.groups else params["width"],
            "loads_early": _is_bound_by_loads(problem, target) and y.outputs * x.outputs >= 4 and params["width"] >= 4,
            "store_pixels": _store_pixels(problem, x),
        }
        args = "x", "packed", *epilogue_reads(problem), "y"
        return Blueprint(
            "conv/opencl/depthwise.mako",
            context,
            (Launch("convolve", args, ("y",), (round_up(items, local),), (local,)),),
            (flat_launch("pack_weights", ("weights", *zero_points(problem)), "packed", size, target),),
            (packed_weights(problem, size),),
        )
