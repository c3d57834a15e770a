"""The implicit product on NVIDIA's tensor cores, through inline PTX.

Asynchronous copies keep several steps of the input in flight to local memory, from where each warp multiplies its
part of the tile. The weights are packed as the instructions take them, and may go straight to registers. Warps may
also divide a step's depth, which keeps their parts large when the image is small. f16 and 8-bit data go in as they
are, and f32 as TF32: unless the problem allows that, a second product restores the lost bits.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.conv.opencl.gemm import Gemm, foldings
from kernelwright.gen.conv.opencl.launches import flat_launch, pack_launch, packed_weights, product_launches
from kernelwright.gen.conv.opencl.tensor_tiles import COPY_BYTES, MMA_BYTES, WARP, TensorTiles
from kernelwright.gen.kernel import Buffer, Params, Variant, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.problem import MAX_ELEMENTS

_Point: TypeAlias = dict[str, Any]

_WARP_COLUMNS = (8, 16, 24, 32, 40, 48, 64)
_SHAPE = "warp_rows", "warp_columns", "warps_down", "warps_across", "warps_deep"
# Good values of _SHAPE. Warps that lie side by side read each weight once, and so straight into registers.
_GOOD_SHAPES = (
    *((64, 32, 1, across, deep) for across, deep in ((8, 1), (4, 1), (4, 2), (2, 1), (2, 2), (2, 4))),
    *((32, 32, 1, across, deep) for across, deep in ((8, 1), (4, 1), (2, 1), (2, 2), (2, 4), (1, 4))),
    (64, 64, 2, 2, 1),
    (64, 32, 2, 2, 1),
    (32, 64, 1, 4, 1),
    (32, 32, 2, 2, 1),
    (32, 16, 1, 4, 1),
    (16, 16, 1, 4, 1),
    (64, 16, 2, 2, 1),
    # For narrow products.
    *((32, columns, 4, 1, 1) for columns in (48, 40, 32, 24, 16, 8)),
    (32, 40, 8, 1, 1),
    *((rows, columns, 2, 1, 1) for rows, columns in ((64, 16), (32, 16), (16, 16), (16, 8))),
)
_GUESSES = 12


def _suits(gemm: Gemm, rows: int, columns: int, down: int, across: int, deep: int) -> bool:
    """Whether the tile is worth trying: two to eight warps, and not much more padding than it must have."""
    least = round_up(gemm.columns, 8)
    return (
        2 <= across * down * deep <= 8
        and 16 <= rows * down <= max(64, min(256, 2 * gemm.rows))
        and round_up(gemm.columns, columns * across) <= max(1.3 * least, least + 8)
        and (columns & (columns - 1) == 0 or gemm.columns % 64 != 0 or gemm.store_lanes(4) < 4)
        and ((columns >= 16 and columns * across >= 32) or gemm.columns <= 64)
    )


def _fits(problem: Convolution, target: Target, params: Params) -> bool:
    gemm, deep = foldings(problem)[params["fold"]], params["warps_deep"]
    # Warps that share the depth add their sums in local memory.
    if (params["staged"] and params["split"] > 1) or (deep > 1 and not params["staged"]):
        return False
    if (params["cached"] and gemm.most_taps == 1) or params["step_bytes"] < MMA_BYTES * deep:
        return False
    # Weights are worth a stay in local memory only if several warps read them.
    if params["local_weights"] and params["warps_down"] == 1:
        return False
    tiles = TensorTiles(problem, params)
    tiling, channel_bytes = tiles.tiling, gemm.shape.in_channels * tiles.element_bytes
    return (
        tiling.chunks * tiles.step_bytes <= 1.34 * round_up(channel_bytes, MMA_BYTES)
        and (tiles.step_bytes > MMA_BYTES or channel_bytes % 64 != 0 or channel_bytes <= 64)
        and params["stages"] <= tiling.most_steps + 1
        and tiles.registers <= 255
        and tiles.input_copies <= 16
        and (deep == 1 or tiling.work_groups <= 4 * target.cores)
        and tiles.local_bytes <= target.local_memory
        and tiling.is_sound(target.cores // 2)
        and tiles.source_size <= MAX_ELEMENTS
    )


def _completions(problem: Convolution, target: Target, fold: str, shape: tuple[int, ...]) -> Iterator[Params]:
    """For each length of a step, the shape with the usual values of the other parameters, as far as they fit."""
    gemm, named = foldings(problem)[fold], dict(zip(_SHAPE, shape, strict=True))
    lanes = gemm.store_lanes(4)
    scattered = gemm.columns > 16 and (lanes == 1 or lanes * DTYPES[problem.dtype].itemsize < 4)
    fixed = {"fold": fold, **named, "split": 1, "staged": scattered or named["warps_deep"] > 1}
    fixed |= {"cached": gemm.most_taps > 1, "local_weights": named["warps_down"] > 1 and named["warp_columns"] == 64}
    for step_bytes in (256, 128, 64, 32):
        for stages, pipelined in product((3, 2), (True, False) if step_bytes < 256 else (True,)):
            params = fixed | {"step_bytes": step_bytes, "stages": stages, "pipelined": pipelined}
            if _fits(problem, target, params):
                yield params
                break


@lru_cache(maxsize=256)
def _guesses(problem: Convolution, target: Target) -> tuple[Params, ...]:
    """The cheapest, less those that differ little from a cheaper one."""
    timed = []
    for (fold, gemm), shape in product(foldings(problem).items(), _GOOD_SHAPES):
        for params in _completions(problem, target, fold, shape) if _suits(gemm, *shape) else ():
            timed.append((TensorTiles(problem, params).seconds(target), shape, params))
    best: dict[tuple[object, ...], Params] = {}
    for _, shape, params in sorted(timed, key=lambda entry: entry[0]):
        best.setdefault((shape, params["step_bytes"] > 128), params)
    return tuple(best.values())[:_GUESSES]


def _gathered(problem: Convolution, tiles: TensorTiles) -> dict[str, range]:
    """Where copies of an 8-bit problem's constants lie in `corrections`, after the columns and the padding.

    Each buffer that a launch takes costs the host time, and these kernels are often shorter than that.
    """
    spans, end = {}, tiles.all_columns + COPY_BYTES // 4
    for tensor in problem.constants:
        if tensor.name != "weights":
            start = round_up(end, 16)
            end = start + tensor.size
            spans[tensor.name] = range(start, end)
    return spans


class TensorCores(Algorithm[Convolution]):
    name = "tensor"

    def applies(self, problem: Convolution, target: Target) -> bool:
        return target.has("sm_80") and problem.input[1] // problem.groups >= 3 and bool(_guesses(problem, target))

    def space(self, problem: Convolution, target: Target) -> Space:
        return {
            "fold": tuple(foldings(problem)),
            "warp_rows": (16, 32, 64, 128),
            "warp_columns": _WARP_COLUMNS,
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

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        gemm = foldings(problem)[params["fold"]]
        return _suits(gemm, *(params[name] for name in _SHAPE)) and _fits(problem, target, params)

    def _halves(self, problem: Convolution, target: Target) -> tuple[list[_Point], list[_Point]]:
        """The shapes that suit, and the rest of the space. Most shapes do not, which makes a walk much shorter."""
        space: dict[str, Any] = dict(self.space(problem, target))
        rest = [name for name in space if name not in ("fold", *_SHAPE)]
        shapes: list[Any] = [
            {"fold": fold, **dict(zip(_SHAPE, shape, strict=True))}
            for (fold, gemm), *shape in product(foldings(problem).items(), *(space[name] for name in _SHAPE))
            if _suits(gemm, *shape)
        ]
        return shapes, [dict(zip(rest, values, strict=True)) for values in product(*(space[name] for name in rest))]

    def variants(self, problem: Convolution, target: Target) -> Iterator[Variant]:
        points = (shape | rest for shape, rest in product(*self._halves(problem, target)))
        return (Variant(self.name, params) for params in points if _fits(problem, target, params))

    def shuffled(self, problem: Convolution, target: Target) -> Iterator[Variant | None]:
        shapes, rests = self._halves(problem, target)
        for count, index in enumerate(np.random.default_rng(0).permutation(len(shapes) * len(rests)).tolist()):
            if _fits(problem, target, params := shapes[index // len(rests)] | rests[index % len(rests)]):
                yield Variant(self.name, params)
            elif count % 500 == 0:
                yield None

    def guesses(self, problem: Convolution, target: Target) -> Iterable[Params]:
        return _guesses(problem, target)

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        return TensorTiles(problem, params).seconds(target)

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        tiles = TensorTiles(problem, params)
        tiling, gemm = tiles.tiling, tiles.gemm
        reads = ["repacked" if tiles.repacks else "x", "packed"]
        setup = [pack_launch(problem, target, tiling)]
        buffers = [packed_weights(problem, tiling.packed_size, problem.weight_dtype or problem.dtype)]
        gathered = _gathered(problem, tiles) if problem.quantized else {}
        if problem.quantized:
            size = max(span.stop for span in gathered.values())
            setup.append(flat_launch("sum_weights", ("packed", *gathered), "corrections", size, target))
            buffers.append(Buffer("corrections", "i32", size, "packed"))
            reads.append("corrections")
        launches, scratch = product_launches(problem, target, tiling, tuple(reads), (WARP, tiles.items // WARP))
        multiply = launches[0]._replace(args=tuple(name for name in launches[0].args if name not in gathered))
        launches = multiply, *launches[1:]
        if tiles.repacks:
            copies = round_up(tiles.group_channels * tiles.element_bytes // COPY_BYTES, 2)
            items = tiles.source_size // tiles.group_channels * copies
            launches = flat_launch("repack_input", ("x",), "repacked", items, target), *launches
            buffers.append(Buffer("repacked", problem.dtype, tiles.source_size, "scratch"))
        context: dict[str, Any] = {
            "gemm": gemm,
            "tiling": tiling,
            "tiles": tiles,
            "staging": tiles.staging,
            "source_name": reads[0],
        }
        context |= {"gathered": gathered}
        return Blueprint("conv/opencl/tensor.mako", context, launches, tuple(setup), (*buffers, *scratch))
