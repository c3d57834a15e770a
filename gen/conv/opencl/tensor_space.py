"""The tensor-core kernel's search space: which points are legal, and which are likely to be fast.

tensor.py explains the parameters. The space has millions of points, so legality is decided in two rounds: first
for the warps' layout alone, which rules out most, and then for the rest.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernelwright.gen.algorithm import Space, all_points
from kernelwright.gen.conv.opencl.gemm import Gemm, foldings
from kernelwright.gen.conv.opencl.tensor_cost import estimated_seconds
from kernelwright.gen.conv.opencl.tensor_tiles import TensorTiles
from kernelwright.gen.kernel import Params, round_up
from kernelwright.gen.mma import MAX_REGISTERS, MMA_BYTES, MMA_COLUMNS
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.problem import MAX_ELEMENTS
from kernelwright.ops.sizes import bounds

_Point: TypeAlias = dict[str, Any]


class WarpLayout(NamedTuple):
    """The parameters that give the tile its shape."""

    warp_rows: int
    warp_columns: int
    warps_down: int
    warps_across: int
    warps_deep: int


_GOOD_LAYOUTS = [
    WarpLayout(*values)
    for values in (
        # Warps that lie side by side read each weight once, straight into registers.
        *((64, 32, 1, across, deep) for across, deep in ((8, 1), (4, 1), (4, 2), (2, 1), (2, 2), (2, 4))),
        *((32, 32, 1, across, deep) for across, deep in ((8, 1), (4, 1), (2, 1), (2, 2), (2, 4), (1, 4))),
        (64, 64, 2, 2, 1),
        (64, 32, 2, 2, 1),
        (32, 64, 1, 4, 1),
        (32, 32, 2, 2, 1),
        (32, 16, 1, 4, 1),
        (16, 16, 1, 4, 1),
        (64, 16, 2, 2, 1),
        # For products with few columns.
        *((32, columns, 4, 1, 1) for columns in (48, 40, 32, 24, 16, 8)),
        (32, 40, 8, 1, 1),
        *((rows, columns, 2, 1, 1) for rows, columns in ((64, 16), (32, 16), (16, 16), (16, 8))),
    )
]
_GUESSES = 12


def space(problem: Convolution) -> Space:
    return {
        "fold": tuple(foldings(problem)),
        "warp_rows": (16, 32, 64, 128),
        "warp_columns": (8, 16, 24, 32, 40, 48, 64),
        "warps_down": (1, 2, 4, 8),
        "warps_across": (1, 2, 4, 8),
        "warps_deep": (1, 2, 4),
        "step_bytes": (32, 64, 128, 256),
        "stages": (2, 3, 4, 6),
        "split": (1, 2, 4),
        "staged": (False, True),
        "cached": (False, True),
        "pipelined": (False, True),
        "local_weights": (False, True),
    }


def is_legal(problem: Convolution, target: Target, params: Params) -> bool:
    layout = WarpLayout(*(params[name] for name in WarpLayout._fields))
    return _layout_suits(foldings(problem)[params["fold"]], layout) and _rest_fits(problem, target, params)


def _layout_suits(gemm: Gemm, layout: WarpLayout) -> bool:
    rows, columns, down, across, deep = layout
    least_columns = round_up(gemm.columns, MMA_COLUMNS)
    return (
        2 <= across * down * deep <= 8
        # The tile has little more padding than it must.
        and 16 <= rows * down <= max(64, min(256, 2 * bounds(gemm.rows)[1]))
        and round_up(gemm.columns, columns * across) <= max(1.3 * least_columns, least_columns + MMA_COLUMNS)
        # Widths other than powers of two, and narrow tiles, are only for the products that need them.
        and (columns.bit_count() == 1 or gemm.columns % 64 != 0 or gemm.store_lanes(4) < 4)
        and ((columns >= 16 and columns * across >= 32) or gemm.columns <= 64)
    )


def _rest_fits(problem: Convolution, target: Target, params: Params) -> bool:
    gemm, deep = foldings(problem)[params["fold"]], params["warps_deep"]
    if params["staged"] and params["split"] > 1:  # partial sums are stored straight from registers
        return False
    if deep > 1 and not params["staged"]:  # warps that share the depth add up their sums in local memory
        return False
    if params["step_bytes"] < MMA_BYTES * deep:  # each of those warps needs an mma of its own
        return False
    if params["cached"] and gemm.most_taps == 1:  # no other tap would read the same input
        return False
    if params["local_weights"] and params["warps_down"] == 1:  # no other warp would read the same weights
        return False
    tiles = TensorTiles(problem, params)
    tiling, channel_bytes = tiles.tiling, gemm.shape.in_channels * tiles.element_bytes
    return (
        # Whole steps pad the channels by at most a third, and the shortest is only for channels that need it.
        tiling.chunks * tiles.step_bytes <= 1.34 * round_up(channel_bytes, MMA_BYTES)
        and (tiles.step_bytes > MMA_BYTES or channel_bytes % 64 != 0 or channel_bytes <= 64)
        and params["stages"] <= tiling.most_steps + 1
        # Warps share the depth only where there are few tiles, or may be with open sizes.
        and (deep == 1 or tiling.scaled(0).work_groups <= 4 * target.cores)
        and tiles.input_copies <= 16
        and tiles.registers <= MAX_REGISTERS
        and tiles.local_bytes <= target.local_memory
        and tiling.is_sound(target.cores // 2)
        and tiles.typical_source_size <= MAX_ELEMENTS
    )


def _layouts_and_rests(problem: Convolution) -> tuple[list[_Point], list[_Point]]:
    """The pairs of a fold and a layout that suit, and all values of the other parameters."""
    values: dict[str, Any] = dict(space(problem))
    layouts = [WarpLayout(*layout) for layout in product(*(values[name] for name in WarpLayout._fields))]
    suitable = [
        {"fold": fold, **layout._asdict()}
        for (fold, gemm), layout in product(foldings(problem).items(), layouts)
        if _layout_suits(gemm, layout)
    ]
    others = {name: values[name] for name in values if name not in ("fold", *WarpLayout._fields)}
    return suitable, list(map(dict, all_points(others)))


def legal_points(problem: Convolution, target: Target) -> Iterator[Params]:
    points = (layout | rest for layout, rest in product(*_layouts_and_rests(problem)))
    return (params for params in points if _rest_fits(problem, target, params))


def shuffled_points(problem: Convolution, target: Target) -> Iterator[Params | None]:
    """The legal points in random order. None stands for a run of illegal ones, as in `Algorithm.shuffled`."""
    layouts, rests = _layouts_and_rests(problem)
    for count, index in enumerate(np.random.default_rng(0).permutation(len(layouts) * len(rests)).tolist()):
        params = layouts[index // len(rests)] | rests[index % len(rests)]
        if _rest_fits(problem, target, params):
            yield params
        elif count % 500 == 0:
            yield None


@lru_cache(maxsize=256)
def guesses(problem: Convolution, target: Target) -> tuple[Params, ...]:
    """The good layouts with the lowest estimates. Each appears at most twice: with the longest step, and another."""
    best: dict[tuple[WarpLayout, bool], Params] = {}
    for layout, tiles in sorted(candidates(problem, target), key=lambda pair: estimated_seconds(pair[1], target)):
        best.setdefault((layout, tiles.step_bytes > 128), tiles.params)
    return tuple(best.values())[:_GUESSES]


def candidates(problem: Convolution, target: Target) -> Iterator[tuple[WarpLayout, TensorTiles]]:
    """The legal points that `guesses` chooses from."""
    for (fold, gemm), layout in product(foldings(problem).items(), _GOOD_LAYOUTS):
        if _layout_suits(gemm, layout):
            yield from ((layout, TensorTiles(problem, point)) for point in _usual_points(problem, target, fold, layout))


def _usual_points(problem: Convolution, target: Target, fold: str, layout: WarpLayout) -> Iterator[Params]:
    """For each length of a step: the layout with the usual values of the other parameters, as far as those fit."""
    gemm = foldings(problem)[fold]
    lanes = gemm.store_lanes(4)
    stores_scatter = gemm.columns > 16 and (lanes == 1 or lanes * DTYPES[problem.dtype].itemsize < 4)
    fixed = {
        "fold": fold,
        **layout._asdict(),
        "split": 1,
        "staged": stores_scatter or layout.warps_deep > 1,
        "cached": gemm.most_taps > 1,
        "local_weights": layout.warps_down > 1 and layout.warp_columns == 64,
    }
    for step_bytes in (256, 128, 64, 32):
        for stages, pipelined in product((3, 2), (True, False) if step_bytes < 256 else (True,)):
            params = fixed | {"step_bytes": step_bytes, "stages": stages, "pipelined": pipelined}
            if _rest_fits(problem, target, params):
                yield params
                break
