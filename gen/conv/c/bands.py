"""A depthwise block in one pass: its widest tensors never leave the first-level cache.

A task takes a tile of the output and some *chunks* of the depthwise channels. For each chunk it goes down the tile in
*bands* of a few rows, and for each band it runs all stages:

1. It expands the input rows that the band newly needs into the *ring*, a buffer of as many rows as a band reads.
   So no row of a tile is expanded twice. A block with no expand stage copies them there.
2. It filters the ring's rows, a *run* of neighbouring positions at a time, as `sliding` does.
3. It projects the filtered band, and adds that to the tile's sums. After the last chunk those pass through the
   epilogue. A block with no project stage writes the filtered values instead.

Steps 1 and 3 use the register tile of `gemm`. The packed weights of a chunk lie together, in the order of use.

A small image has more weights than pixels, so its tasks share the chunks rather than the image, and each core reads
only its own weights. Each then has partial sums, which a second launch adds up.

Parameters:

    vectors          the columns of step 1's register tile, in vectors. With no expand stage it only sizes a chunk
    panels           a chunk's channels, as a multiple of those columns
    project_vectors  the columns of step 3's register tile
    height, width    the most rows and columns in a tile
    band             the most rows in a band
    split            the number of tasks that share a tile's chunks; with open sizes, the least number
"""

from collections.abc import Iterator

from kernelwright.gen.algorithm import Algorithm, Blueprint, Include, Space, all_points, values_up_to
from kernelwright.gen.conv.c.arithmetic import SCALAR_BYTES, widest_lanes
from kernelwright.gen.conv.c.bands_cost import RatedBands
from kernelwright.gen.conv.c.bands_schedule import BandsSchedule, offered_vectors
from kernelwright.gen.conv.c.base import MAX_THREAD_SCRATCH, SPLITS
from kernelwright.gen.dialects.c import CDialect
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div
from kernelwright.gen.target import Target
from kernelwright.ops.depthwise_block import DepthwiseBlock
from kernelwright.ops.problem import MAX_ELEMENTS, Problem

HEIGHTS = (1, 4, 8, 16, 32, 64)
WIDTHS = (16, 32, 64, 128, 256)
BANDS = (1, 2, 4, 8, 16)
MAX_ROW_TAPS = 64  # they are unrolled

# The parameters that a guess varies together, in this order.
_ROUNDS = (("height", "split"), ("vectors", "panels"), ("width", "band"), ("project_vectors", "band"))


class Bands(Algorithm[DepthwiseBlock]):
    name = "bands"
    open_sizes = True

    def applies(self, problem: DepthwiseBlock, target: Target) -> bool:
        return self.legal(problem, target, self._smallest(problem, target))

    def _smallest(self, problem: DepthwiseBlock, target: Target) -> Params:
        return {name: values[0] for name, values in self.space(problem, target).items()}

    def space(self, problem: DepthwiseBlock, target: Target) -> Space:
        _, channels, height, width = problem.stages["depthwise"].output
        vectors = ceil_div(channels, widest_lanes(target))
        project = {"project_vectors": offered_vectors(target, problem.projected)} if problem.projected else {}
        return {
            "vectors": offered_vectors(target, channels) if problem.expanded else values_up_to((1, 3, 5), vectors),
            "panels": values_up_to((1, 2, 4, 8), vectors),
            **project,
            "height": values_up_to(HEIGHTS, height),
            "width": values_up_to(WIDTHS, width),
            "band": values_up_to(BANDS, height),
            "split": values_up_to(SPLITS[:5], vectors),
        }

    def legal(self, problem: DepthwiseBlock, target: Target, params: Params) -> bool:
        if params["band"] > params["height"] or problem.kernel[1] > MAX_ROW_TAPS:
            return False
        schedule = BandsSchedule(problem, target, params)
        # Partial sums may not take much more memory than the tensor that the block spares.
        few_partials = schedule.parts == 1 or schedule.parts * (problem.projected or 0) <= 4 * schedule.channels
        return (
            few_partials
            and schedule.chunk < 2 * max(schedule.lanes, schedule.channels)
            and SCALAR_BYTES * sum(schedule.scratch.values()) <= MAX_THREAD_SCRATCH
            and schedule.packed["packed"] <= MAX_ELEMENTS
        )

    def cost(self, problem: DepthwiseBlock, target: Target, params: Params) -> float:
        return RatedBands(problem, target, params).typical_seconds()

    def guesses(self, problem: DepthwiseBlock, target: Target) -> Iterator[Params]:
        """From a middling point, it improves a few parameters at a time, twice over."""
        space, costs = self.space(problem, target), dict[tuple[object, ...], float]()

        def cost(point: Params) -> float:
            if (key := tuple(point.values())) not in costs:
                costs[key] = self.cost(problem, target, point) if self.legal(problem, target, point) else float("inf")
            return costs[key]

        middling = {"vectors": 1, "panels": 1, "project_vectors": 1, "height": 3, "width": 2, "band": 2, "split": 0}
        start = {name: values[: middling[name] + 1][-1] for name, values in space.items()}
        best = min(start, self._smallest(problem, target), key=cost)
        for together in _ROUNDS * 2:
            varied = {name: space[name] for name in together if name in space}
            best = min(({**best, **changes} for changes in all_points(varied)), key=cost)
        yield best

    def blueprint(self, problem: DepthwiseBlock, target: Target, params: Params) -> Blueprint:
        schedule, last = BandsSchedule(problem, target, params), problem.last
        buffers = [Buffer("packed", "f32", schedule.packed["packed"], "packed")]
        buffers += [
            Buffer(name, "i32" if name.endswith("_at") else "f32", size, "thread_scratch")
            for name, size in schedule.scratch.items()
        ]
        # The last stage's epilogue reads its own constants. All others are packed.
        tensors = last.inputs + last.outputs + last.constants
        epilogue = tuple(tensor.name for tensor in tensors if tensor.name not in ("x", "weights"))
        sources = tuple(tensor.name for tensor in problem.constants if tensor.name not in epilogue)
        pack = Launch("pack", (*sources, "packed"), ("packed",), (schedule.slices,))
        scratch = (*schedule.scratch, *["partial_sums"] * schedule.sums_parts)
        launches = [
            Launch("convolve", ("x", "packed", *scratch, *epilogue), ("y", *scratch), (schedule.division.tasks,))
        ]
        if schedule.sums_parts:
            buffers += [Buffer("partial_sums", "f32", schedule.partial_sums, "scratch")]
            launches += [Launch("add_parts", ("partial_sums", *epilogue), ("y",), (schedule.adding_tasks,))]
        context, includes = {"schedule": schedule}, _includes(schedule, epilogue)
        return Blueprint(schedule.template, context, tuple(launches), (pack,), tuple(buffers), includes=includes)


def _includes(schedule: BandsSchedule, epilogue: tuple[str, ...]) -> tuple[Include, ...]:
    """The shared templates read `problem` and `schedule`. So each part that needs those of one stage is included."""
    block, vectors = schedule.block, CDialect(schedule.target, (), ()).vectors(schedule.lanes)
    *inner, last = (vectors.formula(layer.epilogue).calls_functions for layer in block.stages.values())

    def part(template: str, layer: Problem, **context: object) -> Include:
        return Include(layer, {}, Blueprint(f"conv/c/bands/{template}.mako", context, ()))

    lacks_functions = any(inner) and not last  # the epilogue defines the math functions only if it calls one
    parts = [part("vocabulary", block.last, schedule=schedule, epilogue=epilogue, lacks_functions=lacks_functions)]
    if expand := schedule.expand:
        inputs = {"window": schedule.window, "pitch": schedule.patch_pitch, "prefetched_lines": schedule.input_lines}
        parts += [part("expand", expand.problem, schedule=expand, **inputs)]
    if project := schedule.project:
        parts += [part("project", project.problem, schedule=project, sums_pitch=schedule.sums_pitch)]
    return tuple(parts)
