"""Implicit GEMM, with vectors along the output channels.

Each phase is a matrix product: cells × (taps · input channels) × output channels. The weights are packed in
panels of `vectors` vectors, and a register tile multiplies one panel by `cells` cells. Where the channels
are few, `fold` lets the horizontal phases share vectors, as they lie side by side in NHWC. Where all
cells and panels are whole, `direct` stores the sums straight from their registers. With `lookahead` a task
fetches the next one's inputs from memory while it multiplies. Where many taps meet padding, as with a wide
dilation on a small image, a register tile passes over those that none of its cells needs.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache

from kernelwright.gen.algorithm import Space
from kernelwright.gen.conv.c.arithmetic import Arithmetic, arithmetic
from kernelwright.gen.conv.c.base import (
    SPLITS,
    CConvolution,
    Design,
    Work,
    flat_geometry,
    prefetch_space,
    step_cycles,
)
from kernelwright.gen.conv.c.tiling import Patch, Tile, fit_tile, inside_share, ladder, phase_offsets, stays_inside
from kernelwright.gen.conv.geometry import Axis, Geometry
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution

TILES = (1, 12, 24, 36, 48, 72, 96, 144, 192, 288, 384, 576, 768, 1536)
WIDTHS = (16, 64, 2048)
# Taps are passed over if at most this share of the products is then left, and a tap is deep enough to repay its test.
SKIPPING_SHARE, SKIPPING_DEPTH = 0.8, 16


def register_tiles(target: Target, math: Arithmetic) -> list[tuple[int, int]]:
    """(cells, vectors) that keep the multipliers busy and fit in the registers."""
    if target.registers == 32:
        return [(6, 4), (5, 4), (4, 4), (8, 3), (7, 3), (4, 6), (5, 5), (12, 2), (10, 2), (8, 2), (12, 1), (8, 1)]
    roomy = [(4, 3), (2, 5)] if not math.spare_registers else [(3, 3)]
    return [(6, 2), (5, 2), (4, 2), *roomy, (10, 1), (8, 1)]


def tile_space(target: Target, math: Arithmetic) -> Space:
    cells, vectors = zip(*register_tiles(target, math), strict=True)
    return {"cells": sorted(set(cells)), "vectors": sorted(set(vectors))}


def fitting_tiles(target: Target, math: Arithmetic, columns: int, lanes: int) -> list[tuple[int, int]]:
    """The register tiles that are no wider than the columns, the most efficient first."""

    def cycles(tile: tuple[int, int]) -> float:
        cells, vectors = tile
        return step_cycles(math, target, cells, vectors, cells * vectors) * ceil_div(columns, vectors * lanes) / cells

    return sorted((t for t in register_tiles(target, math) if t[1] <= ceil_div(columns, lanes)), key=cycles)


@lru_cache(maxsize=256)
def folded_offsets(x: Axis, channels: int, panel: int) -> list[tuple[int, ...]]:
    """For each panel of the columns (phase, channel): the offsets that any of its phases reads."""
    spans = (
        x.phases[at // channels : (at + panel - 1) // channels + 1] for at in range(0, len(x.phases) * channels, panel)
    )
    return [tuple(sorted({tap.offset for phase in span for tap in phase})) for span in spans]


class GemmDesign(Design):
    template = "conv/c/gemm.mako"

    def __init__(
        self, problem: Convolution, target: Target, params: Params, shape: Geometry, depthwise: bool = False
    ) -> None:
        super().__init__(problem, target, params, shape, across_channels=not depthwise)
        self.depthwise, self.cells, self.vectors = depthwise, params["cells"], params["vectors"]
        self.in_place, self.direct = params.get("in_place", False), params.get("direct", False)
        self.lookahead = params.get("lookahead", False)
        self.folded_panels = params.get("fold", False)
        panel = self.vectors * self.lanes
        steps = folded_offsets(shape.x, shape.out_channels, panel) if self.folded_panels else phase_offsets(shape.x)
        self.lay_out_panels(panel, 1 if depthwise else self.words, shape.y.phases, steps, params.get("split", 1))

        whole = Tile(shape.batch, shape.y.positions, shape.x.positions)
        self.cut_into(fit_tile(whole, params["tile"], params["width"]))
        self.patch = Patch.of(shape, self.tile, self.words, False, self.lanes)
        self.smallest = self.tile.size == 1
        if not self.in_place:
            self.scratch["patch"] = self.patch.size
        if self.planar_output:
            self.scratch["sums"] = (round_up(self.tile.size, self.cells) * len(steps) + self.lanes) * panel

    @cached_property
    def live_share(self) -> float:
        """Roughly, of the products that are computed. It is below 1 only if taps are passed over."""
        y, x = self.shape.y, self.shape.x
        # A raw byte's padding is not zero, and a mask has 32 bits.
        if self.math.raw_bytes or self.depth < SKIPPING_DEPTH or max(y.taps, sum(map(len, self.steps))) > 32:
            return 1.0
        share = inside_share(y, ceil_div(self.cells, self.tile.columns)) * inside_share(x, self.cells)
        return share if share <= SKIPPING_SHARE else 1.0

    @property
    def step_phases(self) -> int:
        """The most horizontal phases that a folded panel touches."""
        return min(len(self.shape.x.phases), ceil_div(self.panel - 1, self.shape.out_channels) + 1)

    def folded_positions(self) -> Iterator[int]:
        """The kernel's column for each step, each of its offsets and each of its phases; -1 where there is none."""
        columns = [{tap.offset: tap.kernel_index for tap in phase} for phase in self.shape.x.phases]
        columns += [{}] * self.step_phases
        for step, offsets in enumerate(self.steps):
            first = step * self.panel // self.shape.out_channels
            for offset in offsets:
                yield from (phase.get(offset, -1) for phase in columns[first : first + self.step_phases])

    def work(self) -> Work:
        blocks = ceil_div(self.tile.size, self.cells)
        taps = self.task_taps
        products = self.cells * self.vectors
        step = step_cycles(self.math, self.target, self.cells, self.vectors, products)
        if self.depthwise:
            step = 0.6 * (products + self.vectors)
        calls = self.task_strips * len(self.steps)
        if 4 * taps / calls * self.depth * self.panel > self.target.rates.l1_bytes:
            step = max(1.02 * step, self.panel / 5)  # the panel streams from the second-level cache
        staging = self.patch.vectors * (4 if self.planar_input else 2.5) * (0.5 if self.in_place else 1)
        return Work(
            staging + 4 * self.tile.size,
            blocks * (self.live_share * taps * (self.depth * step + 4) + calls * (20 + 4 * self.cells)),
            self.output_cycles(self.tile.size * calls * self.vectors, self.planar_output),
            int(4 * taps * self.depth * self.panel),
            4 * self.patch.size,
        )


class Gemm(CConvolution):
    name = "gemm"

    def geometry(self, problem: Convolution, fold: bool = False) -> Geometry:
        return flat_geometry(problem, share_x=fold)

    def design(self, problem: Convolution, target: Target, params: Params) -> GemmDesign:
        return GemmDesign(problem, target, params, self.geometry(problem, params["fold"]))

    def space(self, problem: Convolution, target: Target) -> Space:
        shape, common = self.geometry(problem), self.common_space(problem, target)
        interleaved = problem.layout == "NHWC"
        can_fold = (
            (interleaved or problem.out_channels == 1)
            and shape.groups == 1
            and len(shape.x.phases) > 1
            and shape.out_channels % 64 > 0
        )
        in_place = interleaved and problem.dtype == "f32" and stays_inside(shape.y) and stays_inside(shape.x)
        whole_cells = all(axis.outputs % len(axis.phases) == 0 for axis in (shape.y, shape.x))
        large_input = interleaved and shape.groups == 1 and problem.inputs[0].nbytes > 2 << 20
        direct = interleaved and whole_cells and not problem.quantized and shape.out_channels % 8 == 0
        return {
            **common,
            **prefetch_space(problem, target),
            **tile_space(target, arithmetic(problem, target)),
            "tile": ladder(TILES, shape.batch * shape.y.positions * (shape.x.positions + can_fold)),
            "width": ladder(WIDTHS, shape.x.positions if shape.y.positions > 1 else 1),
            "split": ladder(SPLITS, ceil_div(shape.out_channels, 16) * len(shape.y.phases)),
            "fold": (False, True)[: 1 + can_fold],
            "in_place": (False, True)[: 1 + in_place],
            "direct": (False, True)[: 1 + direct],
            "lookahead": (False, True)[: 1 + large_input],
        }

    def _columns(self, problem: Convolution, fold: bool) -> int:
        shape = self.geometry(problem)
        return shape.out_channels * (len(shape.x.phases) if fold else 1)

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        columns = self._columns(problem, params["fold"])
        return (
            (params["cells"], params["vectors"]) in register_tiles(target, arithmetic(problem, target))
            and params["vectors"] <= ceil_div(columns, params["lanes"])
            and worthwhile_lanes(target, params["lanes"], columns)
            and not (params["fold"] and params["in_place"] and not stays_inside(self.geometry(problem, True).x))
            and not (params["direct"] and (params["fold"] or columns % (params["vectors"] * params["lanes"])))
            and super().legal(problem, target, params)
        )

    def guesses(self, problem: Convolution, target: Target) -> Iterator[Params]:
        # The estimate does not see these two. They mostly pay, so the guess that has them comes first.
        space = self.space(problem, target)
        for guess in super().guesses(problem, target):
            yield {**guess, "direct": space["direct"][-1], "lookahead": space["lookahead"][-1]}
            yield guess

    def starts(self, problem: Convolution, target: Target) -> Iterable[Params]:
        space, lanes = self.space(problem, target), target.vector_bytes // 4
        for fold in space["fold"]:
            columns = self._columns(problem, bool(fold))
            cells, vectors = fitting_tiles(target, arithmetic(problem, target), columns, lanes)[0]
            in_place = space["in_place"][-1] and not fold and problem.input[1] % 256 > 0
            yield {"cells": cells, "vectors": vectors, "fold": fold, "in_place": in_place, "width": space["width"][-1]}


def worthwhile_lanes(target: Target, lanes: int, count: int) -> bool:
    """Half-width vectors are offered only where they fill better than whole ones."""
    whole = target.vector_bytes // 4
    return lanes == whole or round_up(count, lanes) <= 0.75 * round_up(count, whole)
