"""The shape of a tensor-core variant: how its warps divide a tile, what that takes, and how long it may run.

The instructions' operands have the same layout in bytes for every type, so sizes along the depth are in bytes.
"""

import math

from kernelwright.gen.conv.opencl.gemm import Strides, Tiling, foldings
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
        spare = self.params["pipelined"] + self.compensated / 2  # sets of operands beside the one in use
        inputs = 4 * min(self.down, 4) * spare + 4 * min(self.down, 8 if self.params["pipelined"] else 4)
        weights = 2 * self.across * (spare + (1 if self.params["local_weights"] else 2 * self.deep))
        return int(4 * self.down * self.across + inputs + weights + 2 * self.input_copies + 24)

    def seconds(self, target: Target) -> float:
        """An estimate: a multiprocessor's work, or else the time that its work groups take in turn.

        The constants were fitted to some 3,000 timings of 18 layers on an H100, and err by about a fifth.
        """
        params, tiling, speed, warps = self.params, self.tiling, target.rates, self.items // WARP
        groups = ceil_div(tiling.work_groups, target.cores)
        (shared, alone), finish = self._step_cycles(groups), self._finish_cycles()
        resident = min(
            speed.shared_memory // (self.local_bytes + 1024),
            speed.register_file // (self.items * min(self.registers, 255)),
        )
        busy = groups * (tiling.mean_steps * shared + finish)
        waiting = ceil_div(groups, max(resident, 1)) * (tiling.most_steps * alone + finish * 8 / min(warps, 4) + 200)
        if resident <= 1 < groups:
            busy *= 1.25  # nothing runs while a group starts and ends
        seconds = speed.launch + _blend(4.5, busy, waiting) / speed.clock
        traffic = 0.6 * self.problem.bytes_moved
        if params["split"] > 1:
            seconds, traffic = seconds + speed.launch, traffic + 4 * tiling.split * tiling.padded_outputs
        if self.repacks:
            seconds, traffic = seconds + speed.launch, traffic + 2 * self.source_size * self.element_bytes
        return seconds + traffic / speed.bandwidth

    def _step_cycles(self, groups: int) -> tuple[float, float]:
        """Of one work group's step: what it takes from the multiprocessor, and how long it lasts when alone."""
        params, tiling, warps = self.params, self.tiling, self.items // WARP
        products, fragments = self.down * self.across * self.deep, (4 * self.down + 2 * self.across) * self.deep
        multiplying = products * (4.4 if self.compensated else 0.75)
        issuing = 6 * products + 1.7 * fragments if self.compensated else products + 0.3 * fragments
        issuing += 32 * self.input_copies + 9 + (8 * self.down * self.deep if self.problem.precision else 0)
        # The first-level cache serves neighbouring taps, and weights that are few enough to stay in it.
        reuse = min(max(self.gemm.taps / self.gemm.passes, 1), 4) if params["cached"] else 1
        kept = not params["local_weights"] and groups > 1 and tiling.packed_size * self.element_bytes < 200_000
        fetched = tiling.rows * (self.step_bytes + 180) / reuse + tiling.columns * self.step_bytes * (
            0.1 if kept else 1
        )
        reading = 1.1 * (warps * fragments + self.stage_bytes / 128)
        shared = _blend(2.3, warps * multiplying, warps * issuing / 4, reading, fetched / 80)
        stalls = 150 + (0 if params["pipelined"] else 25 * self.deep)
        return shared, math.hypot((multiplying + issuing) * max(1, warps / 4) + stalls, 300 / (params["stages"] - 1))

    def _finish_cycles(self) -> float:
        staged = self.params["staged"]
        lanes = self.gemm.store_lanes(8 if staged else self.run)
        each = 14 / lanes + (12 if self.problem.quantized else 1)
        if staged:
            each += 9 * self.params["warps_deep"]
        elif lanes * self.element_bytes < 8:
            each += 66 / lanes
        return self.tiling.rows * self.tiling.columns * each / 128 + self.items / 5


def _blend(sharpness: float, *cycles: float) -> float:
    """Between the sum and the largest: for parts that overlap, but not fully."""
    return float(sum(part**sharpness for part in cycles) ** (1 / sharpness))
