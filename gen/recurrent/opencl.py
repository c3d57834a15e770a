"""A recurrent layer in OpenCL. A work group multiplies the states of a few sequences by a slice.

rows      sequences of a work group
lanes     units of a work item
across    work items along a slice, which read adjacent weights
parts     work items that share each sum, and add up their parts in local memory
stepwise  a work group for each slice, in a launch for each step. Otherwise one group runs all slices and steps
"""

from typing import Any

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.recurrent import Recurrence, phases
from kernelwright.gen.target import Target
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.recurrent import Recurrent
from kernelwright.ops.sizes import Extent, bounds

_WARP = 32
_UNROLL = 8  # steps of the depth whose loads are in flight together
_GATE_INSTRUCTIONS = 40


def _slices(problem: Recurrent, params: Params) -> int:
    return ceil_div(problem.hidden, int(params["across"] * params["lanes"]))


def _groups(problem: Recurrent, params: Params, batch: Extent) -> Any:
    return (
        problem.directions * ceil_div(batch, params["rows"]) * (_slices(problem, params) if params["stepwise"] else 1)
    )


class Slices(Recurrence):
    def space(self, problem: Recurrent, target: Target) -> Space:
        return {
            "rows": [rows for rows in (1, 4, 8) if rows <= bounds(problem.batch)[1]],
            "lanes": [lanes for lanes in (1, 4, 8) if problem.hidden % lanes == 0],
            "across": [items for items in (1, 8, 32, 64) if items <= target.max_work_group],
            "parts": [items for items in (1, 4, 8, 32) if items <= target.max_work_group],
            "stepwise": (False, True),
        }

    def legal(self, problem: Recurrent, target: Target, params: Params) -> bool:
        items, sums = params["across"] * params["parts"], params["rows"] * problem.gates * params["lanes"]
        fits = params["parts"] == 1 or 4 * items * sums <= target.local_memory
        return bool(fits and items <= target.max_work_group and (sums <= 64 or target.has("cpu")))

    def step_seconds(self, problem: Recurrent, target: Target, params: Params, batch: int) -> float:
        """A compute unit is bound by instructions or by its reads of the weights. On a GPU it also waits for loads."""
        rates, rows, lanes, gates = target.rates, params["rows"], params["lanes"], problem.gates
        items, depth = params["across"] * params["parts"], ceil_div(problem.hidden, params["parts"])
        finishing = ceil_div(rows, params["parts"]) * gates * (_GATE_INSTRUCTIONS + 2 * params["parts"])
        products, loads = depth * rows * gates + finishing, depth * (rows + gates)
        if target.has("gpu"):
            busy = round_up(items, _WARP) * (products * lanes + 3 * loads) / rates.lanes / rates.clock
            waiting = (depth / _UNROLL + 3) * rates.load_latency + (products * lanes + loads) / rates.clock
        else:
            busy, waiting = items * (products + loads + depth * rates.sum_latency) / 2 / rates.clock, 0
        row_bytes = params["across"] * lanes * DTYPES[problem.dtype].itemsize
        reading = problem.hidden * gates * max(row_bytes, 32) / rates.cache_bandwidth
        one_slice = ceil_div(_groups(problem, params, batch), target.cores) * max(busy, reading) + waiting
        if params["stepwise"]:
            return float(len(phases(problem)) * rates.launch + one_slice)
        return float(_slices(problem, params) * one_slice)

    def blueprint(self, problem: Recurrent, target: Target, params: Params) -> Blueprint:
        items = params["across"] * params["parts"]
        context = {
            **params,
            "width": params["across"] * params["lanes"],
            "unroll": _UNROLL,
        }
        grid = _groups(problem, params, problem.batch) * items
        return self.assembled(problem, "recurrent/opencl.mako", context, grid, (items,))
