"""What the C convolutions share as algorithms: their common parameters, their guesses and their launches.

Common parameters:

    lanes     32-bit lanes in a vector: the target's widest, or half of that where it fills better
    stream    write the output with non-temporal stores, which bypass the cache
    prefetch  prefetch the next panel of weights while multiplying
    tile      the most positions in a task's tile
    width     the most columns in that tile
    thickness in a volume, the images among which that tile's positions are divided, unless whole images fit
    split     the number of tasks that share a tile's output channels; with open sizes, the least number
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space, all_points, values_up_to
from kernelwright.gen.conv.c.arithmetic import SCALAR_BYTES, widest_lanes
from kernelwright.gen.conv.c.schedule import Schedule
from kernelwright.gen.conv.geometry import FLAT, Geometry, geometry, is_pointwise, joined
from kernelwright.gen.kernel import Buffer, Launch, Params, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.problem import MAX_ELEMENTS

# One thread's scratch stays below this many bytes, unless a task of a single position needs more.
MAX_THREAD_SCRATCH = 8 << 20

SPLITS = (1, 2, 4, 8, 16, 32, 64)


@lru_cache(maxsize=256)
def flat_geometry(problem: Convolution, share_y: bool = False, share_x: bool = False) -> Geometry:
    """As `geometry`, but a pointwise convolution sees its image as one long row, which is easier to tile."""
    shape = geometry(problem, share_y, share_x)
    if not all(map(is_pointwise, shape.axes)):
        return shape
    return dataclasses.replace(shape, y=FLAT, x=joined(shape.y, shape.x))


def switch(offered: bool) -> tuple[bool, ...]:
    """The values of a parameter that is off by default, and can be turned on only where it is offered."""
    return (False, True) if offered else (False,)


def prefetch_space(problem: Convolution) -> Space:
    """Prefetching weights hides their latency, but on some cores it delays the loads that are needed now."""
    return {"prefetch": (True, False) if math.prod(problem.weights_shape) >= 1 << 15 else (True,)}


def thickness_space(shape: Geometry) -> Space:
    """A thick tile shares the inputs of its depth taps among its images. The first value is a middling one."""
    if len(shape.z.offsets) == 1:
        return {}
    values = values_up_to((1, 2, 4, 8, 16), shape.z.positions)
    return {"thickness": sorted(values, key=lambda value: abs(value - 4))}


def worthwhile_lanes(target: Target, lanes: int, count: int) -> bool:
    """Whether to try vectors of `lanes` on `count` items. Half-width ones must waste clearly fewer lanes."""
    widest = widest_lanes(target)
    return lanes == widest or round_up(count, lanes) <= 0.75 * round_up(count, widest)


class CConvolution(Algorithm[Convolution]):
    """An algorithm that describes each of its variants by a Schedule."""

    open_sizes = True
    most_values = 7  # `guesses` tries all values of a parameter that has no more than these

    def schedule(self, problem: Convolution, target: Target, params: Params) -> Schedule:
        raise NotImplementedError

    def common_space(self, problem: Convolution, target: Target) -> Space:
        lanes = widest_lanes(target)
        large = problem.at_typical_sizes.outputs[0].nbytes > target.rates.last_cache_bytes // 4
        return {
            "lanes": (lanes, lanes // 2) if lanes > 4 else (lanes,),
            # A non-temporal store writes a vector of floats as it is.
            "stream": switch(target.has("sse2") and problem.dtype == "f32" and large),
        }

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        schedule = self.schedule(problem, target, params)
        if schedule.stream and not schedule.writes_whole_lines:
            return False
        scratch_fits = schedule.smallest or SCALAR_BYTES * sum(schedule.scratch.values()) <= MAX_THREAD_SCRATCH
        return scratch_fits and schedule.packed["packed"] <= MAX_ELEMENTS

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        return self.schedule(problem, target, params).typical_seconds()

    def starting_points(self, problem: Convolution, target: Target) -> Iterable[Params]:
        """The points that `guesses` improves on. A parameter that is left out has its first value."""
        raise NotImplementedError

    def first_values(self, problem: Convolution, target: Target) -> dict[str, Any]:
        return {name: values[0] for name, values in self.space(problem, target).items()}

    def can_start(self, problem: Convolution, target: Target) -> bool:
        """Whether any starting point is legal."""
        first, points = self.first_values(problem, target), self.starting_points(problem, target)
        return any(self.legal(problem, target, first | dict(point)) for point in points)

    def improvements(self, problem: Convolution) -> list[tuple[str, ...]]:
        """The parameters that `guesses` varies together, in turn."""
        task_size = ("tile",) if problem.has_open_sizes else ("tile", "split")  # an open kernel splits at run time
        return [task_size, ("thickness", "width"), ("stream",)]

    def guesses(self, problem: Convolution, target: Target) -> Iterator[Params]:
        """Each starting point, with the size and shape of task that has the lowest estimated cost."""
        space = self.space(problem, target)
        first = {name: values[0] for name, values in space.items()}
        for start in self.starting_points(problem, target):
            best = first | dict(start)
            for together in self.improvements(problem):
                varied = {name: _thinned(space[name], self.most_values) for name in together if name in space}
                points = [{**best, **changes} for changes in all_points(varied)]
                legal = [point for point in points if points != [best] and self.legal(problem, target, point)]
                best = min(legal, key=lambda point: self.cost(problem, target, point), default=best)
            yield best

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        schedule = self.schedule(problem, target, params)
        dtype = schedule.arithmetic.dtype
        buffers = [Buffer(name, dtype, size, "packed") for name, size in schedule.packed.items()]
        buffers += [Buffer(name, dtype, size, "thread_scratch") for name, size in schedule.scratch.items()]
        zero_points = ("quant",) if problem.quantized else ()
        # The epilogue gets every tensor of the problem but the input and the weights.
        tensors = problem.inputs + problem.outputs + problem.constants
        epilogue = tuple(tensor.name for tensor in tensors if tensor.name not in (*problem.input_names, "weights"))
        packed, scratch = tuple(schedule.packed), tuple(schedule.scratch)
        pack = Launch("pack", ("weights", *zero_points, *packed), packed, (schedule.pack_tasks,))
        arguments = (*schedule.input_buffers, *packed, *scratch, *epilogue)
        convolve = Launch("convolve", arguments, ("y", *scratch), (schedule.division.tasks,))
        context: dict[str, Any] = {"schedule": schedule, "epilogue": epilogue}
        return Blueprint(schedule.template, context, (convolve,), (pack,), tuple(buffers))


def _thinned(values: Sequence[Any], short: int) -> Sequence[Any]:
    """Every other value of a long list, and its last, so that a default is quick to find."""
    return values if len(values) <= short else [*values[:-1:2], values[-1]]
