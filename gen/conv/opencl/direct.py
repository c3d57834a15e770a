"""The implicit product with no local memory, for mobile GPUs and CPU drivers. It computes every convolution.

A work item keeps `rows` cells by `vectors` × `width` columns in registers, and leaves all other reuse to
the caches. With the phases folded into the columns it is also the kernel for narrow outputs.
"""

from collections.abc import Iterable
from itertools import product

from kernelwright.gen.algorithm import Algorithm, Blueprint, Space
from kernelwright.gen.conv.opencl.gemm import Gemm, Tiling, foldings
from kernelwright.gen.conv.opencl.launches import pack_launch, packed_weights, product_launches
from kernelwright.gen.kernel import Params, ceil_div
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution


class Direct(Algorithm[Convolution]):
    name = "direct"
    template = "conv/opencl/direct.mako"

    def forms(self, problem: Convolution) -> dict[str, Gemm]:
        return foldings(problem)

    def space(self, problem: Convolution, target: Target) -> Space:
        cpu = target.has("cpu")
        return {
            "fold": tuple(self.forms(problem)),
            "rows": (1, 2, 4, 6, 8) if cpu else (1, 2, 4, 8),
            "width": (1, 4, 8, 16) if cpu else (1, 2, 4),
            "vectors": (1, 2, 3, 4),
            "local_rows": (1, 8, 32) if cpu else (1, 4, 8, 16, 32, 64, 128),
            "local_columns": (1,) if cpu else (1, 2, 4, 8, 16, 32),
        }

    def tiling(self, problem: Convolution, params: Params) -> Tiling:
        gemm = self.forms(problem)[params["fold"]]
        columns = params["width"] * params["vectors"] * params["local_columns"]
        return Tiling(gemm, params["rows"] * params["local_rows"], columns, gemm.shape.in_channels)

    def legal(self, problem: Convolution, target: Target, params: Params) -> bool:
        items = params["local_rows"] * params["local_columns"]
        vectors = params["rows"] * params["vectors"]
        if target.has("cpu"):
            if vectors > 24 or items > target.max_work_group:
                return False
        elif vectors * params["width"] > 64 or not min(32, target.max_work_group) <= items <= min(
            256, target.max_work_group
        ):
            return False
        tiling = self.tiling(problem, params)
        return tiling.columns < 2 * tiling.gemm.columns + 2 and tiling.is_sound(target.cores)

    def guesses(self, problem: Convolution, target: Target) -> Iterable[Params]:
        if target.has("cpu"):
            tiles = [(6, 8, 2), (4, 8, 3), (8, 8, 1), (8, 4, 1), (4, 1, 1)]
            groups = [(min(8, target.max_work_group), 1)]
        else:
            tiles = [(4, 4, 2), (4, 4, 1), (2, 4, 3), (1, 4, 3), (1, 4, 1), (2, 1, 1)]
            groups = [(64, 1), (16, 4), (8, 16)] if target.max_work_group >= 64 else [(32, 1), (16, 1), (8, 1), (1, 1)]
        names = "rows", "width", "vectors", "local_rows", "local_columns"
        options = [
            {"fold": fold, **dict(zip(names, tile + group, strict=True))}
            for fold, tile, group in product(self.forms(problem), tiles, groups)
        ]
        legal = [params for params in options if self.legal(problem, target, params)]
        return sorted(legal, key=lambda params: self.cost(problem, target, params))[:4]

    def cost(self, problem: Convolution, target: Target, params: Params) -> float:
        tiling, speed = self.tiling(problem, params), target.rates
        gemm, rows, vectors, width = tiling.gemm, params["rows"], params["vectors"], params["width"]
        items = params["local_rows"] * params["local_columns"]
        depth = tiling.mean_steps * tiling.channels
        stores = rows * vectors * width / gemm.store_lanes(width * vectors)
        if target.has("cpu"):
            registers = vectors * ceil_div(width, 8)
            spilled = 1.6 if registers * (rows + 1) > 15 else 1
            step = max(rows * registers / 2 * spilled, rows + registers / 2, 4)
            cycles = items * (depth * step + 4 * stores + 10 * rows * tiling.mean_steps)
        else:
            # A load costs by the cache lines that a wave's work items touch.
            lines = min(params["local_rows"], max(1, 32 // params["local_columns"])) if gemm.layout == "NHWC" else 1
            loads = rows * max(2, lines) / gemm.load_lanes(4) + vectors * max(1, params["local_columns"] * width / 16)
            step = max(rows * vectors * width * (2 if problem.quantized else 1) + rows + vectors, 4 * loads)
            cycles = 1.5 * items / speed.lanes * (depth * step + 40 * stores + 40 * rows)
        cycles *= ceil_div(tiling.work_groups, target.cores)
        if not target.has("cpu"):
            cycles += tiling.most_steps * tiling.channels * 60  # a work item waits for its own loads
        return float(speed.launch + cycles / speed.clock + problem.bytes_moved / speed.bandwidth)

    def blueprint(self, problem: Convolution, target: Target, params: Params) -> Blueprint:
        tiling = self.tiling(problem, params)
        # A GPU's neighbouring work items should touch neighbouring addresses.
        columns_first = problem.layout == "NHWC" and not target.has("cpu")
        local = (params["local_rows"], params["local_columns"])[:: -1 if columns_first else 1]
        launches, _ = product_launches(problem, target, tiling, (tiling.gemm.shape.source, "packed"), local)
        return Blueprint(
            self.template,
            {"gemm": tiling.gemm, "tiling": tiling, "columns_first": columns_first},
            launches,
            (pack_launch(problem, target, tiling),),
            (packed_weights(problem, tiling.packed_size),),
        )
