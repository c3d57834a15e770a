"""Resampling along one axis, as a sweep whose steps are sums of weighted taps.

A setup launch tabulates the inputs and the weights of each position along the axis. With open sizes, each run starts
with that launch. Lanes run along the axes within the resampled one, and so share their taps. If it is the last axis,
they are neighbouring positions, and each loads its own inputs.
"""

import dataclasses
import math

from kernelwright.gen.algorithm import Blueprint
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.expressions import Expr
from kernelwright.gen.kernel import Buffer, Launch, Params, Role, ceil_div, round_up
from kernelwright.gen.layers.sweep import Segment, Sweep, Sweeping, row_coordinates
from kernelwright.gen.target import Target
from kernelwright.ops.resample import Resample
from kernelwright.ops.sizes import typical

# Positions that a thread's task tabulates.
TABLE_TASK = 256


class ResampleSweep(Sweeping[Resample]):
    name = "sweep"
    template = "sampling/resample.mako"

    def sweep(self, problem: Resample) -> Sweep:
        outer, shares_taps = math.prod(problem.input[: problem.axis]), problem.inner != 1
        if shares_taps:
            rows, width = outer * problem.size, problem.inner
            line, position = row_coordinates([outer, problem.size])
        else:
            rows, width, line, position = outer, problem.size, Expr("(int)row"), Expr("column")
        start = line * (problem.input[problem.axis] * problem.inner) + ("column" if shares_taps else 0)
        context = {"shares_taps": shares_taps, "line_start": start, "position": position, "Expr": Expr}
        return Sweep("resample", rows, [Segment(width, repeatable=True)], context, typical(problem.taps))

    def blueprint(self, problem: Resample, target: Target, params: Params) -> Blueprint:
        role: Role = "scratch" if problem.has_open_sizes else "packed"
        tables = [
            Buffer("sources", "i32", problem.taps * problem.size, role),
            *[Buffer("weights", "f32", problem.taps * problem.size, role)] * (problem.mode != "nearest"),
            *[Buffer("outside", "i32", problem.size, role)] * problem.extrapolates,
        ]
        names, blueprint = tuple(table.name for table in tables), super().blueprint(problem, target, params)
        (sweep,), table_task = blueprint.launches, 1 if DIALECTS[target.language].work_groups else TABLE_TASK
        grid = round_up(ceil_div(problem.size, table_task), params.get("local", 1))
        launches = Launch("tabulate", names, names, (grid,), sweep.local), sweep._replace(args=names + sweep.args)
        setups = 0 if problem.has_open_sizes else 1
        return dataclasses.replace(
            blueprint,
            context={**blueprint.context, "table_task": table_task},
            setup=launches[:setups],
            launches=launches[setups:],
            buffers=tuple(tables),
        )
