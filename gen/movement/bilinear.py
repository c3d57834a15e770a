"""Bilinear resizing.

In C it is separable: an input row is stretched to the output's width once, and kept while output rows blend it
with its neighbour. OpenCL's `bilinear_walk` does the same in registers, for a few columns that a work item walks down.
Its `bilinear` blends the four neighbours of each element of one aligned vector, which suits images that do not grow.
"""

from collections.abc import Iterable
from typing import Any

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.movement.rows import CRows, OpenCLRows, Planes, element_bytes
from kernelwright.gen.movement.sources import numerator
from kernelwright.gen.target import Target
from kernelwright.ops import Upsample

TABLE_TASK = 4096


def _context(problem: Upsample) -> dict[str, Any]:
    axes = {"row": 0, "column": 1}
    return {
        "source": Planes.of(problem, problem.input),
        "result": Planes.of(problem, problem.output),
        "size": element_bytes(problem),
        "lines": {
            name: (numerator("at", problem.sampling(axis), problem.output[2 + axis]), problem.sampling(axis).divisor)
            for name, axis in axes.items()
        },
    }


class CBilinear(CRows[Upsample]):
    """A task is a strip of `strip_kib` as floats, by as many rows as make `task_kib`."""

    name = "bilinear"

    def stream_bytes(self, target: Target) -> int:
        # Its input is small, which leaves the whole cache to the output.
        return 2 * target.rates.last_cache_bytes

    def applies(self, problem: Upsample, target: Target) -> bool:
        return problem.mode == "bilinear"

    def space(self, problem: Upsample, target: Target) -> Space:
        space = {**super().space(problem, target), "task_kib": [64, 4, 16, 256, 1024], "strip_kib": [16, 2, 4, 8, 64]}
        # Only floats fill a whole register, which is what a streaming store writes.
        return space if problem.dtype == "f32" else space | {"stream": [False]}

    def guesses(self, problem: Upsample, target: Target) -> Iterable[Params]:
        # Each task starts by stretching two rows, which only many rows of output repay.
        share = problem.outputs[0].nbytes // (4 * 1024 * target.cores)
        task_kib = next((kib for kib in (1024, 256, 64) if kib <= share), 16)
        return [{**guess, "task_kib": task_kib} for guess in super().guesses(problem, target)]

    def blueprint(self, problem: Upsample, target: Target, params: Params) -> Blueprint:
        result, lanes, size = Planes.of(problem, problem.output), params["vector_bytes"] // 4, element_bytes(problem)
        strips = max(1, round(result.row * 4 / (params["strip_kib"] * 1024)))
        cells = ceil_div(result.width, strips)
        strips = ceil_div(result.width, cells)
        rows = min(result.rows, max(1, params["task_kib"] * 1024 // (cells * result.depth * size)))
        step, _, divisor, last = problem.sampling(1)
        reach = min(last, ceil_div((cells - 1) * step, divisor)) + 2
        # Vectors may overhang the end of every buffer here.
        stretched = round_up(cells * result.depth + lanes, 16)
        tables = (
            Buffer("lefts", "i32", result.width + lanes, "packed"),
            Buffer("weights", "f32", result.width + lanes, "packed"),
        )
        scratch = [
            Buffer("widened", "f32", reach * result.depth + 2 * lanes, "thread_scratch"),
            Buffer("stretched", "f32", 2 * stretched, "thread_scratch"),
        ]
        writes = ("y", *(buffer.name for buffer in scratch))
        context = {
            "cells": cells,
            "strips": strips,
            "task_rows": rows,
            "stretched": stretched,
            "table_task": TABLE_TASK,
            # Where the image grows, the inputs of one vector lie within one vector.
            "permutes": step <= divisor and (target.has("avx2") or target.has("neon")),
        }
        names = ("lefts", "weights")
        return Blueprint(
            "movement/c/bilinear.mako",
            context | _context(problem),
            (Launch("bilinear", ("x", *names, *writes), writes, (strips * ceil_div(result.rows, rows),)),),
            (Launch("locate_columns", names, names, (ceil_div(tables[0].size, TABLE_TASK),)),),
            (*tables, *scratch),
        )


class OpenCLBilinear(OpenCLRows[Upsample]):
    name = "bilinear"

    def applies(self, problem: Upsample, target: Target) -> bool:
        return problem.mode == "bilinear"

    def blueprint(self, problem: Upsample, target: Target, params: Params) -> Blueprint:
        groups = self._groups(problem, params)
        context = {"groups": groups, "length": self.extent(problem)[1]} | _context(problem)
        launch = groups.launch(self.name, ("x", "y"), ("y",))
        return Blueprint(f"movement/opencl/{self.name}.mako", context, (launch,))


class OpenCLBilinearWalk(OpenCLBilinear):
    name = "bilinear_walk"

    def widths(self, problem: Upsample) -> list[int]:
        depth = Planes.of(problem, problem.input).depth
        # Unless they are channels of one cell, each lane holds its own positions in registers.
        return sorted(super().widths(problem), key=lambda width: width > 4 and depth % width > 0)

    def space(self, problem: Upsample, target: Target) -> Space:
        return {**super().space(problem, target), "item_rows": [8, 2, 4, 16, 32]}

    def guesses(self, problem: Upsample, target: Target) -> Iterable[Params]:
        for guess in super().guesses(problem, target):
            per_unit = problem.outputs[0].size // (guess["width"] * target.cores)
            yield {**guess, "item_rows": next((rows for rows in (8, 4) if per_unit >= 512 * rows), 2)}

    def cost(self, problem: Upsample, target: Target, params: Params) -> float:
        return super().cost(problem, target, params) * (0.9 if problem.output[2] > problem.input[2] else 1.1)
