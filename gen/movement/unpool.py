"""Max unpooling.

`unpool_scatter` fills the output and then stores each value at its index. `unpool_select` is for windows that
tile the output, and writes it once: each cell of a window gets the value if the index names that cell, and zero if
not. It notes where an index names no cell of its own window, and a second launch scatters only from there.
"""

import math
from collections.abc import Iterable

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.kernel import Buffer, Launch, Params, ceil_div, round_up
from kernelwright.gen.movement.pool import pooling_context
from kernelwright.gen.movement.rows import (
    CRows,
    OpenCLRows,
    Pieces,
    Planes,
    element_bytes,
    memory_seconds,
    stage,
    tensor_names,
)
from kernelwright.gen.movement.shuffles import shuffle
from kernelwright.gen.target import Target
from kernelwright.ops import MaxUnpool

MAX_WINDOW = 16
# A work item of the second launch reads so many notes at once.
NOTES = 16


def _windows_tile(problem: MaxUnpool) -> bool:
    whole = all(problem.input[2 + axis] * problem.stride[axis] <= problem.output[2 + axis] for axis in (0, 1))
    small = problem.kernel == problem.stride and math.prod(problem.kernel) <= MAX_WINDOW
    return whole and small and not any(problem.pads[:2])


def _along(problem: MaxUnpool) -> int:
    """The length of the axis that vectors run along."""
    source = Planes.of(problem, problem.input)
    return source.depth if source.depth > 1 else source.width


class Scatter(Algorithm[MaxUnpool]):
    name = "unpool_scatter"

    def space(self, problem: MaxUnpool, target: Target) -> Space:
        if target.language == "c":
            return {"task_kib": [64, 4, 16, 256]}
        sizes = [size for size in (256, 128, 64, 32, 512, 8) if size <= target.max_work_group] or [1]
        return {"fill_local": sizes, "scatter_local": sizes}

    def guesses(self, problem: MaxUnpool, target: Target) -> Iterable[Params]:
        if target.language == "c":
            return [{"task_kib": 64 if problem.inputs[0].nbytes > 2**19 * target.cores else 4}]
        return [{"fill_local": size, "scatter_local": size} for size in self.space(problem, target)["fill_local"][:3]]

    def cost(self, problem: MaxUnpool, target: Target, params: Params) -> float:
        return 2 * memory_seconds(problem, target)

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        in_c, size = target.language == "c", element_bytes(problem)
        shares = [params["task_kib"] * 1024 // size] * 2 if in_c else [16 // size, 1]

        def launch(step: str, args: tuple[str, ...], items: int) -> Launch:
            local = None if in_c else (params[f"{step}_local"],)
            return Launch(step, (*args, "y"), ("y",), (round_up(items, local[0]) if local else items,), local)

        launches = (
            launch("fill", tuple(t.name for t in problem.constants), ceil_div(problem.outputs[0].size, shares[0])),
            launch("scatter", ("x", "indices"), ceil_div(problem.inputs[0].size, shares[1])),
        )
        context = {"fill_share": shares[0], "scatter_share": shares[1]}
        return Blueprint("movement/unpool_scatter.mako", context | pooling_context(problem), launches)


class CSelect(CRows[MaxUnpool]):
    name = "unpool_select"

    def applies(self, problem: MaxUnpool, target: Target) -> bool:
        return _windows_tile(problem) and _along(problem) >= 4

    def legal(self, problem: MaxUnpool, target: Target, params: Params) -> bool:
        return bool(params["vector_bytes"] // 4 <= _along(problem))

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        source, result = Planes.of(problem, problem.input), Planes.of(problem, problem.output)
        lanes, across, size = params["vector_bytes"] // 4, problem.stride[1], element_bytes(problem)
        # A piece's cells are windows; the last of a row also has the columns beyond all windows.
        pieces = Pieces.of(result.rows, source.width, across * source.depth * size, params["task_kib"], 1)
        if source.depth == 1 and 0 < source.width % pieces.cells < lanes:
            pieces = pieces._replace(cells=source.width, cuts=1)
        margin = result.row - source.row * across
        own = [Buffer("strays", "u8", pieces.tasks, "scratch")]
        own += [stage("stage", (pieces.cells * across * source.depth + margin) * size)] * params["stream"]
        args, writes = ((*names, *(buffer.name for buffer in own)) for names in tensor_names(problem))
        woven = [(f"cell{at % across}", at // across) for at in range(across * lanes)]
        context = {
            "lanes": lanes,
            "pieces": pieces,
            "margin": margin,
            "woven": [shuffle(woven[start : start + lanes]) for start in range(0, len(woven), lanes)],
        }
        launches = [
            Launch("select_cells", args, writes, (pieces.tasks,)),
            Launch("land_strays", ("x", "indices", "strays", "y"), ("y",), (ceil_div(pieces.tasks, NOTES),)),
        ]
        return self._blueprint("unpool", context | pooling_context(problem) | {"notes": NOTES}, launches, own)


class OpenCLSelect(OpenCLRows[MaxUnpool]):
    name = "unpool_select"

    def applies(self, problem: MaxUnpool, target: Target) -> bool:
        # The last work items fill what lies beyond the windows, so there must be little of it.
        near = all(problem.output[2 + a] < (problem.input[2 + a] + 1) * problem.stride[a] for a in (0, 1))
        return _windows_tile(problem) and near

    def extent(self, problem: MaxUnpool) -> tuple[int, int]:
        source = Planes.of(problem, problem.input)
        return source.rows, source.row

    def widths(self, problem: MaxUnpool) -> list[int]:
        spread = problem.stride[1] if Planes.of(problem, problem.input).depth == 1 else 1
        fitting = [width for width in super().widths(problem) if _along(problem) % width == 0 and width <= 8]
        # Neighbouring work items' stores should touch, which they do not once each makes several.
        return sorted(fitting, key=lambda width: width * spread * element_bytes(problem) > 16)

    def blueprint(self, problem: MaxUnpool, target: Target, params: Params) -> Blueprint:
        groups, result, width = self._groups(problem, params), Planes.of(problem, problem.output), params["width"]
        vectors, local = groups.rows * groups.vectors, min(64, target.max_work_group)
        args, writes = ((*names, "strays") for names in tensor_names(problem))
        readers = round_up(ceil_div(vectors, NOTES), local)
        launches = (
            groups.launch("select_cells", args, writes),
            Launch("land_strays", ("x", "indices", "strays", "y"), ("y",), (readers,), (local,)),
        )
        woven = math.gcd(16 // element_bytes(problem), width * problem.stride[1], result.width)
        context = {
            "groups": groups,
            "length": self.extent(problem)[1],
            "notes": NOTES,
            "store_width": width if result.depth > 1 else woven,
        }
        strays = Buffer("strays", "u8", vectors, "scratch")
        return Blueprint("movement/opencl/unpool.mako", context | pooling_context(problem), launches, buffers=(strays,))
