"""Recurrent layers.

A step multiplies the state by the weights, and passes the sums through the cell. The weights are packed in *slices*:
all gates of a few hidden units, so that whoever multiplies by a slice can also finish its units.

Sequences and directions are independent, so one task or work group can take a few sequences through all steps. Where
those are too few to occupy the device, or the weights too large for one core's cache, the slices are shared out. Every
step then needs the whole of the last, so the launch is repeated for each.
"""

from collections.abc import Mapping
from statistics import geometric_mean
from typing import Any

from kernelwright.gen.algorithm import Algorithm, Blueprint
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.recurrent import FUNCTIONS, Recurrent
from kernelwright.ops.sizes import Extent, Size, typical

# An open batch may be one sequence or many, whatever its typical value, so variants are also rated on these.
_OPEN_BATCHES = (1, 64)


def phases(problem: Recurrent) -> list[range]:
    """The gates of each of a step's products. Most GRUs have one, but ONNX's default needs all reset gates first."""
    if problem.cell == "gru" and not problem.linear_before_reset:
        return [range(2), range(2, 3)]
    return [range(problem.gates)]


class Recurrence(Algorithm[Recurrent]):
    """What the two languages share: the packed weights, the state, and the launches but for the grid of `advance`."""

    name = "slices"
    open_sizes = True

    def step_seconds(self, problem: Recurrent, target: Target, params: Params, batch: int) -> float:
        raise NotImplementedError

    def cost(self, problem: Recurrent, target: Target, params: Params) -> float:
        usual = typical(problem.batch)
        batches = {usual, *_OPEN_BATCHES} if isinstance(problem.batch, Size) else {usual}
        step = geometric_mean(self.step_seconds(problem, target, params, batch) * usual / batch for batch in batches)
        return 2 * target.rates.launch + typical(problem.steps) * step

    def assembled(
        self,
        problem: Recurrent,
        template: str,
        context: Mapping[str, Any],
        grid: Extent,
        local: tuple[int] | None = None,
    ) -> Blueprint:
        """`context` has the `lanes` of a vector, the `width` of a slice, and whether the launch is `stepwise`."""
        hidden, lanes, products = problem.hidden, context["lanes"], len(phases(problem))
        slices, pitch = ceil_div(hidden, context["width"]), round_up(hidden, lanes)
        packed_rows = problem.directions * slices * problem.gates * hidden
        sequences = problem.directions * problem.batch
        span = lanes if local else pitch  # the units that a work item or a task of `start` sets
        planes = ["EVEN", "ODD", *(["CELL"] if problem.cell == "lstm" else ["UPDATE", "RESET"] * (products > 1))]
        buffers = (
            Buffer("packed", problem.dtype, packed_rows * context["width"], "packed"),
            Buffer("state", "f32", len(planes) * sequences * pitch, "scratch"),
        )

        def flat(function: str, reads: list[str], output: str, items: Extent) -> Launch:
            return Launch(function, (*reads, output), (output,), (round_up(items, local[0] if local else 1),), local)

        initial = [name for name in problem.given if name.startswith("initial")]
        reads = [tensor.name for tensor in problem.inputs if tensor.name not in ("weights", *initial)]
        writes = (*(tensor.name for tensor in problem.outputs), "state")
        advance = Launch("advance", ("packed", *reads, *writes), writes, (grid,), local)
        advance = advance.repeated(problem.steps * products) if context["stepwise"] else advance
        shared = {
            "phases": phases(problem),
            "planes": planes,
            "slices": slices,
            "pitch": pitch,
            "span": span,
            "packed_rows": packed_rows,
            "count": "HIDDEN - unit" if hidden % lanes else None,  # of the lanes that hold units
            "cell_buffers": (*reads, *writes),
            "cell_writes": writes,
            "functions": {
                name: list(dict.fromkeys(problem.functions(way)[name] for way in range(problem.directions)))
                for name in FUNCTIONS[problem.cell]
            },
        }
        launches = flat("start", initial, "state", sequences * (pitch // span)), advance
        pack = flat("pack", ["weights"], "packed", packed_rows)
        return Blueprint(template, {**context, **shared}, launches, (pack,), buffers)
