"""A recurrent layer in C. A register tile holds the sums of a few sequences for one slice.

    rows     sequences in a register tile
    vectors  the width of a slice
    tiles    register tiles in a task's sequences
    split    tasks that share the slices, in a launch for each step. With 1, a task runs all steps

A thread gets the same tasks at each step, so its share of the weights stays in its core's cache. Odd steps take the
slices backwards: where the share is larger than the cache, they start with the part that is still there.
"""

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.kernel import Params, ceil_div
from kernelwright.gen.recurrent import Recurrence, phases
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.recurrent import Recurrent
from kernelwright.ops.sizes import bounds

_L2_BYTES_A_CYCLE = 32
_GATE_CYCLES = 20  # for one vector of a gate, from its sum to the new state


def _width(target: Target, params: Params) -> int:
    return int(params["vectors"] * target.vector_bytes // 4)


def _heights(rows: int) -> list[int]:
    """A register tile's, and those of the lower tiles that take the sequences which are left over."""
    return [rows, *(height for height in (4, 2, 1) if height < rows)]


class Slices(Recurrence):
    def space(self, problem: Recurrent, target: Target) -> Space:
        most = bounds(problem.batch)[1]
        splits = dict.fromkeys(split for split in (1, 2, 4, 16, target.cores) if split <= target.cores)
        return {
            "rows": [rows for rows in (1, 2, 4, 6, 8) if rows <= most],
            "vectors": (1, 2, 4),
            "tiles": [tiles for tiles in (1, 4, 16) if tiles <= most],
            "split": [split for split in splits if split <= ceil_div(problem.hidden, target.vector_bytes // 4)],
        }

    def legal(self, problem: Recurrent, target: Target, params: Params) -> bool:
        """The sums and the factors fit in registers, and each task has a slice."""
        columns = len(phases(problem)[0]) * params["vectors"]
        fits = params["rows"] * columns + min(params["rows"], columns) < target.registers
        return bool(fits and params["split"] <= ceil_div(problem.hidden, _width(target, params)))

    def step_seconds(self, problem: Recurrent, target: Target, params: Params, batch: int) -> float:
        rates, hidden, width, vectors = target.rates, problem.hidden, _width(target, params), params["vectors"]
        row_bytes = width * DTYPES[problem.dtype].itemsize

        def tile_cycles(rows: int, gates: int) -> float:
            loading = max((rows + gates * vectors) * 0.6, gates * row_bytes / _L2_BYTES_A_CYCLE)
            depth_step = max(rows * gates * width / rates.lanes, loading, rates.sum_latency) + 1
            return float(hidden * depth_step + rows * gates * vectors * _GATE_CYCLES)

        left, cycles = min(batch, params["rows"] * params["tiles"]), 0.0
        tasks = problem.directions * ceil_div(batch, left) * params["split"]
        for rows in _heights(params["rows"]):
            tiles, left = divmod(left, rows)
            cycles += tiles * sum(tile_cycles(rows, len(gates)) for gates in phases(problem))
        slices = ceil_div(ceil_div(hidden, width), params["split"])
        uncached = max(0, (slices + 0.5) * problem.gates * hidden * row_bytes - rates.l2_bytes)
        waiting = len(phases(problem)) * rates.launch if params["split"] > 1 else 0
        task = slices * cycles + rates.cache_cycles(uncached)
        return float(waiting + ceil_div(tasks, target.cores) * task / rates.clock)

    def blueprint(self, problem: Recurrent, target: Target, params: Params) -> Blueprint:
        row_tasks = ceil_div(problem.batch, params["rows"] * params["tiles"])
        context = {
            "lanes": target.vector_bytes // 4,
            "width": _width(target, params),
            "stepwise": params["split"] > 1,
            "row_tasks": row_tasks,
            "heights": [params["rows"]] if problem.batch % params["rows"] == 0 else _heights(params["rows"]),
        }
        return self.assembled(problem, "recurrent/c.mako", context, problem.directions * params["split"] * row_tasks)
