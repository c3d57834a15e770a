"""Bilinear resizing, one axis after the other.

An input row is stretched to the output's width once, and kept while output rows blend it with its neighbour. A task
takes a strip of the output: `strip_kib` wide as floats, and as many rows as make `task_kib`. A setup launch tabulates
the left input and the weight of each output column. With open sizes, each run starts with that launch.

In a volume, the row that is stretched is itself a blend, of the same row in two neighbouring slices.
"""

from collections.abc import Iterable

from kernelwright.gen.algorithm import Blueprint, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, Role, ceil_div, round_up
from kernelwright.gen.movement.c.base import TABLE_TASK, CMovement
from kernelwright.gen.movement.planes import base_context, element_bytes, output_planes
from kernelwright.gen.movement.positions import positions
from kernelwright.gen.target import Target
from kernelwright.ops import Upsample
from kernelwright.ops.sizes import Extent, always_at_most, larger, smaller, typical


def _rounded_quotient(dividend: Extent, divisor: int) -> Extent:
    """A tie goes to the even number."""
    return (2 * dividend + divisor - 1 + dividend // divisor % 2) // (2 * divisor)


class Bilinear(CMovement[Upsample]):
    name = "bilinear"

    def stream_bytes(self, target: Target) -> int:
        # The input is small, which leaves the whole cache to the output.
        return 2 * target.rates.last_cache_bytes

    def applies(self, problem: Upsample, target: Target) -> bool:
        return problem.mode == "bilinear"

    def space(self, problem: Upsample, target: Target) -> Space:
        space = {**super().space(problem, target), "task_kib": [64, 4, 16, 256, 1024], "strip_kib": [16, 2, 4, 8, 64]}
        # A streaming store writes a whole register, which only 32-bit results fill.
        return space if element_bytes(problem) == 4 else space | {"stream": [False]}

    def guesses(self, problem: Upsample, target: Target) -> Iterable[Params]:
        # Each task starts by stretching two rows, so it should have many rows of output.
        most_kib = typical(problem.outputs[0].nbytes) // (4 * 1024 * target.cores)
        task_kib = next((kib for kib in (1024, 256, 64) if kib <= most_kib), 16)
        return [{**guess, "task_kib": task_kib} for guess in super().guesses(problem, target)]

    def blueprint(self, problem: Upsample, target: Target, params: Params) -> Blueprint:
        result, lanes = output_planes(problem), params["vector_bytes"] // 4
        wanted_strips = larger(1, _rounded_quotient(result.row * 4, params["strip_kib"] * 1024))
        strip_width = ceil_div(result.width, wanted_strips)
        strips = ceil_div(result.width, strip_width)
        strip_bytes = strip_width * result.depth * element_bytes(problem)
        task_rows = smaller(result.rows, larger(1, params["task_kib"] * 1024 // strip_bytes))
        step, _, divisor, last = problem.sampling(-1)
        strip_inputs = smaller(last, ceil_div((strip_width - 1) * step, divisor)) + 2
        can_permute = target.has("avx2") or target.has("neon")
        table_role: Role = "scratch" if problem.has_open_sizes else "packed"

        # Each of these buffers has room for a vector that overhangs its end.
        stretched_pitch = round_up(strip_width * result.depth + lanes, 16)
        buffers = (
            Buffer("lefts", "i32", result.width + lanes, table_role),
            Buffer("weights", "f32", result.width + lanes, table_role),
            Buffer("widened", "f32", strip_inputs * result.depth + 2 * lanes, "thread_scratch"),
            Buffer("stretched", "f32", 2 * stretched_pitch, "thread_scratch"),
        )
        tables, writes = ("lefts", "weights"), ("y", "widened", "stretched")
        tabulate = Launch("locate_columns", tables, tables, (ceil_div(result.width + lanes, TABLE_TASK),))
        resize = Launch("bilinear", ("x", *tables, *writes), writes, (strips * ceil_div(result.rows, task_rows),))
        context = {
            "lanes": lanes,
            "positions": positions(problem),
            "strip_width": strip_width,
            "strips": strips,
            "task_rows": task_rows,
            "stretched_pitch": stretched_pitch,
            "table_task": TABLE_TASK,
            # Where the image grows, the inputs of one vector lie within one vector. Open sizes may need both ways.
            "permutes": can_permute and not always_at_most(divisor + 1, step),
            "gathers": not can_permute or not always_at_most(step, divisor),
        }
        launches, setup = ((tabulate, resize), ()) if problem.has_open_sizes else ((resize,), (tabulate,))
        return Blueprint("movement/c/bilinear.mako", context | base_context(problem), launches, setup, buffers)
