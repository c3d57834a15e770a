"""The estimated time of a variant of `bands`. It only ranks variants, and its bare numbers are rough cycle counts."""

import math
from functools import lru_cache

from kernelwright.gen.conv.c.arithmetic import SCALAR_BYTES
from kernelwright.gen.conv.c.bands_schedule import BandsSchedule
from kernelwright.gen.kernel import ceil_div
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.formula import Formula


@lru_cache(maxsize=256)
def _instructions(formula: Formula) -> int:
    """Roughly, for one vector."""
    slow = ("sigmoid", "tanh", "erf", "exp", "gelu", "softplus")
    return sum(20 if step.operator.name in slow else 1 + len(step.numbers) // 2 for step in formula)


class RatedBands(BandsSchedule):
    """The private methods give the cycles for one chunk of one tile."""

    def _vector_cycles(self, instructions: float) -> float:
        return instructions * self.arithmetic.cycles(self.target)

    def _expanding(self) -> float:
        vectors = self.region_pixels * self.chunk / self.lanes
        if not (self.expand and self.window):
            return 2 * vectors
        call = self.window.rows * (self.window.depth * self.expand.step_cycles() + 2) + 20 + self.expand.mr
        finishing = self._vector_cycles(1 + _instructions(self.expand.problem.epilogue))
        return self.calls(self.expand) * call + vectors * finishing

    def _filtering(self) -> float:
        run, y, x = self.run.positions, self.shape.y, self.shape.x
        row = max(self._vector_cycles(run * x.taps), 0.6 * (int(x.reach(run)) + x.taps), 4 * x.taps)
        finishing = self._vector_cycles(run * (2 + _instructions(self.block.stages["depthwise"].epilogue)))
        runs: float = self.tile_units.size * self.chunk / self.lanes
        return runs * (y.taps * (row + 2) + finishing + 8) + 30 * int(self.tile.rows)

    def _projecting(self) -> float:
        if not self.project:
            return 0
        return self.calls(self.project) * (self.chunk * self.project.step_cycles() + 20 + len(self.project.sums))

    def _cache_misses(self) -> float:
        """What a band uses should stay in the first-level cache, and what a tile uses in the second."""
        rates, positions = self.target.rates, int(self.tile.size)
        # Bytes: of a band's buffers, of a chunk's weights, and those that every chunk of the tile goes through.
        band = SCALAR_BYTES * (self.scratch["ring"] + self.scratch.get("filtered", 0))
        weights = SCALAR_BYTES * self.chunk_scalars
        inputs: float = SCALAR_BYTES * self.region_pixels * (self.block.input[1] if self.window else 0)
        sums = SCALAR_BYTES * positions * self.project_rows

        overflow = math.log2(max(1, (band + weights + (inputs + sums) / self.bands) / rates.l1_bytes)) / 2
        written = (self.region_pixels + positions * bool(self.project)) * self.chunk
        read = min(1, overflow) * self.bands * weights + inputs + 2 * sums
        spilled = max(0, 2 * weights + inputs + sums + band - 0.75 * rates.l2_bytes) if self.task_slices > 1 else 0
        return float(overflow * written / 6 + read / 96 + rates.cache_cycles(min(spilled, inputs + sums)))

    def seconds(self) -> float:
        rates, cores, block, division = self.target.rates, self.target.cores, self.block, self.division
        chunk = self._expanding() + self._filtering() + self._projecting() + self._cache_misses()
        outputs = self.tile.size * (block.projected or self.task_slices * self.chunk)
        inputs = self.region_pixels * (block.input[1] if self.window else self.task_slices * self.chunk)
        moving = (3 * self.scratch.get("patch", 0) + 2 * outputs) / self.lanes
        moving += rates.cache_cycles(DTYPES[block.dtype].itemsize * (inputs + outputs)) / 2
        if division.tiles.images * division.tiles.rows < cores:  # other cores wrote its inputs, or read its outputs
            moving *= 1.5
        task = self.task_slices * chunk + moving + 4 * self.region_pixels + 500

        # A core fetches the weights of its chunks once. Prefetching hides most of that, but for the first chunk.
        fetching = rates.cache_cycles(SCALAR_BYTES * self.chunk_scalars)
        fetching += (self.task_slices - 1) * max(0.15 * fetching, fetching - chunk)
        cycles = task * (ceil_div(division.tasks, cores) + 0.05) + fetching + rates.launch_cycles * (division.tasks > 1)
        if self.sums_parts:
            cycles += rates.launch_cycles + rates.cache_cycles(SCALAR_BYTES * self.partial_sums) / cores
        return float(cycles / rates.clock)
