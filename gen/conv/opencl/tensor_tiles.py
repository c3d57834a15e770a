"""The shape of a tensor-core variant: how its warps divide a tile, what that takes, and how long it may run.

The instructions' operands have the same layout in bytes for every type, so sizes along the depth are in bytes.
"""

import math

from kernelwright.gen.conv.opencl.gemm import Strides, Tiling, foldings
from kernelwright.gen.conv.opencl.rates import rates
from kernelwright.gen.conv.opencl.staging import Staging
from kernelwright.gen.kernel import Params, ceil_div, round_up
from kernelwright.gen.target import Target
from kernelwright.ops.convolution import Convolution
from kernelwright.ops.dtypes import DTYPES

WARP = 32
# One instruction multiplies 16 rows by 8 columns over 32 bytes. One copy moves 16 bytes.
MMA_ROWS, MMA_COLUMNS, MMA_BYTES = 16, 8, 32
COPY_BYTES = 16


class TensorTiles:
    def __init__(self, problem: Convolution, params: Params) -> None:
        self.problem, self.params = problem, params
        self.gemm = gemm = foldings(problem)[params["fold"]]
        self.element_bytes = DTYPES[problem.dtype].itemsize
        self.step_bytes: int = params["step_bytes"]
        self.tiling = Tiling(
            gemm,
            params["warp_rows"] * params["warps_down"],
            params["warp_columns"] * params["warps_across"],
            self.step_bytes // self.element_bytes,
            params["split"],
        )
        self.items: int = WARP * params["warps_down"] * params["warps_across"] * params["warps_deep"]
        # Instructions of one warp in one step, along each dimension.
        self.down: int = params["warp_rows"] // MMA_ROWS
        self.across: int = params["warp_columns"] // MMA_COLUMNS
        self.deep: int = self.step_bytes // MMA_BYTES // params["warps_deep"]
        # f32 is split into a TF32 part and a remainder, which takes a second instruction.
        self.compensated = problem.dtype == "f32" and problem.precision != "tf32"
        self.stage_bytes = (self.tiling.rows + self.tiling.columns * params["local_weights"]) * self.step_bytes
        self.buffers: int = min(params["stages"], self.tiling.most_steps)

    @property
    def staging(self) -> Staging | None:
        return Staging.of(self.tiling, self.items, self.element_bytes) if self.params["staged"] else None

    @property
    def local_bytes(self) -> int:
        staging = self.staging
        return max(self.buffers * self.stage_bytes, staging.nbytes if staging else 0)

    @property
    def group_channels(self) -> int:
        """Of the tensor that is read: whole copies."""
        return round_up(self.gemm.shape.in_channels, COPY_BYTES // self.element_bytes)

    @property
    def repacks(self) -> bool:
        """Whether the input must first be brought to NHWC with that many channels."""
        return self.problem.layout != "NHWC" or self.group_channels != self.gemm.shape.in_channels

    @property
    def all_columns(self) -> int:
        """Of all products, with the tiles' padding."""
        return self.gemm.products * self.tiling.column_tiles * self.tiling.columns

    @property
    def source(self) -> Strides:
        return Strides.of("NHWC", self.problem.groups * self.group_channels, *self.problem.input[2:])

    @property
    def source_size(self) -> int:
        return self.gemm.shape.batch * self.source.image

    @property
    def run(self) -> int:
        """How many adjacent columns a work item holds. Packing permutes the weights' columns to make it so."""
        widest = math.gcd(2 * self.across, 8 if self.element_bytes < 4 else 4)
        if self.tiling.split > 1:
            return min(widest, 4)
        staging = self.staging
        return min(widest, staging.write_lanes) if staging else max(2, self.gemm.store_lanes(widest))

    @property
    def input_copies(self) -> int:
        """Of one work item in one step."""
        return ceil_div(self.tiling.rows * self.step_bytes // COPY_BYTES, self.items)

    @property
    def copy_turns(self) -> int:
        """Over how many rows of instructions a step's copies are spread: fewer, the sooner they are needed."""
        return self.down * (self.deep if self.params["stages"] > 3 else ceil_div(self.deep, 2))

    @property
    def registers(self) -> int:
        """An estimate, for one work item."""
        sets = 1 + self.params["pipelined"] + self.compensated / 2
        weights = 2 * self.across * (sets if self.params["local_weights"] else 2 * self.deep + sets - 1)
        operands = int(
            4 * min(self.down, 4) * (sets - 1) + 4 * min(self.down, 4 + 4 * self.params["pipelined"]) + weights
        )
        return 4 * self.down * self.across + operands + 2 * self.input_copies + 24

    def seconds(self, target: Target) -> float:
        """An estimate: the busiest part of a multiprocessor, or else the time that its work groups wait."""
        params, tiling, gemm, speed = self.params, self.tiling, self.gemm, rates(target)
        warps = self.items // WARP
        instructions = self.down * self.across * self.deep * (2 if self.compensated else 1)
        fragments = (4 * self.down + 2 * self.across) * self.deep
        issued = instructions * (3 if self.compensated else 1) + fragments * (3.3 if self.compensated else 0.3)
        issued += 10 * self.input_copies + 25
        reuse = min(gemm.taps / gemm.passes, 3) if params["cached"] else 1
        step = math.hypot(
            warps * instructions * 1.7,
            warps * issued / 4,
            warps * fragments + self.stage_bytes / 128,
            (tiling.rows / max(reuse, 1) + tiling.columns) * self.step_bytes / 45,
        )
        lanes = gemm.store_lanes(8 if params["staged"] else self.run)
        per_output = (
            10 / lanes + (8 if self.problem.quantized else 1) + (3 * params["warps_deep"] if params["staged"] else 0)
        )
        if not params["staged"] and lanes * self.element_bytes < 8:
            per_output += 20 / lanes
        finish = tiling.rows * tiling.columns * per_output / 100 + 40 * warps
        groups = ceil_div(tiling.work_groups, target.cores)
        resident = max(1, min(200_000 // (self.local_bytes + 1024), 65536 // (self.items * self.registers), 16))
        alone = max(step, 6.5 * instructions + issued / 2 + 60, 600 / (params["stages"] - 1))
        busy = groups * (tiling.mean_steps * step + finish)
        waiting = ceil_div(groups, resident) * (tiling.most_steps * alone + finish * 4 / min(warps, 4) + 1200)
        total = speed.launch + math.hypot(busy, waiting) / speed.clock + self.problem.bytes_moved / speed.bandwidth / 2
        if tiling.split > 1:
            total += speed.launch + 8 * tiling.split * tiling.padded_outputs / speed.bandwidth
        if self.repacks:
            total += speed.launch + 2 * self.source_size * self.element_bytes / speed.bandwidth
        return total
