"""A blocked matrix product in C.

A task takes a few rows of `a` and one panel of the columns of `b`. For each block of the depth it copies the panel
to scratch as floats, and multiplies it by `a` in register tiles of `rows` rows by `vectors` vectors.
"""

import math
from collections.abc import Iterable
from typing import Any

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div
from kernelwright.gen.matmul import DEPTH_BLOCK, matrix_starts
from kernelwright.gen.target import Target
from kernelwright.ops.matmul import MatMul
from kernelwright.ops.sizes import bounds


def _tasks(problem: MatMul, target: Target, params: Params) -> Any:
    rows, _, columns = problem.sizes
    panels = ceil_div(columns, params["vectors"] * target.vector_bytes // 4)
    return math.prod(problem.batch) * panels * ceil_div(rows, params["rows"] * params["tiles"])


class Blocked(Algorithm[MatMul]):
    name = "blocked"
    open_sizes = True

    def space(self, problem: MatMul, target: Target) -> Space:
        return {"rows": (6, 1, 4, 12), "vectors": (2, 1, 4), "tiles": (16, 4, 64)}

    def legal(self, problem: MatMul, target: Target, params: Params) -> bool:
        """The sums, one row of the panel and one element of `a` fit in registers."""
        return bool((params["rows"] + 1) * params["vectors"] < target.registers)

    def guesses(self, problem: MatMul, target: Target) -> Iterable[Params]:
        variants = [variant.params for variant in self.variants(problem, target)]
        return sorted(variants, key=lambda params: self.cost(problem, target, params))[:3]

    def cost(self, problem: MatMul, target: Target, params: Params) -> float:
        problem = problem.at_typical_sizes
        (rows, depth, _), rates = problem.sizes, target.rates
        products = params["rows"] * params["vectors"] * target.vector_bytes / 4 / rates.lanes
        step = max(products, (params["rows"] + params["vectors"]) * 0.6, rates.sum_latency) + params["rows"] / 8
        tiles = min(params["tiles"], ceil_div(rows, params["rows"]))
        task = depth * (tiles * step + 2 * params["vectors"]) + tiles * 4 * params["rows"] * params["vectors"]
        return rates.launch + float(
            task * (ceil_div(_tasks(problem, target, params), target.cores) + 0.2) / rates.clock
        )

    def blueprint(self, problem: MatMul, target: Target, params: Params) -> Blueprint:
        lanes, block = target.vector_bytes // 4, int(min(DEPTH_BLOCK, bounds(problem.sizes[1])[1]))
        width, pitch = params["vectors"] * lanes, block + lanes
        sizes = {
            "panel": block * width,
            "strip": params["rows"] * pitch,
            "sums": params["rows"] * params["tiles"] * width,
        }
        scratch = tuple(Buffer(name, "f32", size, "thread_scratch") for name, size in sizes.items())
        launch = Launch("multiply", ("a", "b", "y", *sizes), ("y", *sizes), (_tasks(problem, target, params),))
        context = {"lanes": lanes, "block": block, "starts": matrix_starts(problem)}
        context["panels"] = ceil_div(problem.sizes[2], width)
        context["row_tasks"] = ceil_div(problem.sizes[0], params["rows"] * params["tiles"])
        return Blueprint("matmul/c.mako", context, (launch,), buffers=scratch)
