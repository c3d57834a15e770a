"""A matrix product in OpenCL, straight from global memory.

A work item sums a tile of `rows` rows by `lanes` columns in registers. Its neighbours take the next columns, so they
read `b` in whole cache lines and share their reads of `a`.
"""

import math
from collections.abc import Iterable

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.expressions import coordinates
from kernelwright.gen.kernel import Launch, Params, ceil_div, round_up
from kernelwright.gen.matmul import DEPTH_BLOCK, matrices, runs_down
from kernelwright.gen.target import Target
from kernelwright.ops.matmul import MatMul


def _tile_counts(problem: MatMul, params: Params) -> tuple[int, int, int]:
    """Along the batch, the rows and the columns."""
    rows, _, columns = problem.sizes
    return math.prod(problem.batch), ceil_div(rows, params["rows"]), columns // params["lanes"]


class Direct(Algorithm[MatMul]):
    name = "direct"
    open_sizes = True

    def space(self, problem: MatMul, target: Target) -> Space:
        return {
            "rows": (4, 1, 2, 8),
            "lanes": [lanes for lanes in (1, 2, 4, 8) if problem.sizes[2] % lanes == 0],
            "local": [items for items in (128, 16, 64, 256) if items <= target.max_work_group] or [1],
        }

    def guesses(self, problem: MatMul, target: Target) -> Iterable[Params]:
        space = self.space(problem, target)
        return [{"rows": rows, "lanes": lanes} for rows in space["rows"] for lanes in space["lanes"]]

    def cost(self, problem: MatMul, target: Target, params: Params) -> float:
        """A step's loads and products, for all work items; but a lone work item waits for each load."""
        problem = problem.at_typical_sizes
        rates, depth, items = target.rates, problem.sizes[1], math.prod(_tile_counts(problem, params))
        # Neighbours read a transposed `b` in different cache lines.
        b_loads = 8 * params["lanes"] if runs_down(problem.operands[1]) else max(1, params["lanes"] / 2)
        instructions = params["rows"] * params["lanes"] + 4 * (params["rows"] + b_loads)
        busy = items * depth * instructions / (rates.lanes * rates.clock * target.cores)
        return float(rates.launch + busy + depth * (rates.load_latency / 2 + instructions / rates.clock))

    def blueprint(self, problem: MatMul, target: Target, params: Params) -> Blueprint:
        counts, local = _tile_counts(problem, params), params["local"]
        b = problem.operands[1]
        batch, row_tile, column_tile = coordinates("item", counts)
        launch = Launch("multiply", ("a", "b", "y"), ("y",), (round_up(math.prod(counts), local),), (local,))
        context = {
            "items": math.prod(counts),
            "block": DEPTH_BLOCK,
            **matrices(problem),
            "aligned": b.strides[-1] == 1 and all(at % params["lanes"] == 0 for at in (b.start, *b.strides[:-1])),
            "place": {"batch": batch, "first_row": row_tile * params["rows"], "column": column_tile * params["lanes"]},
        }
        return Blueprint("matmul/direct.mako", context, (launch,))
