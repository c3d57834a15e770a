"""The three ways from an implicit GEMM's sums to the output. Each is a file in templates/conv/opencl/output/."""

import math
from typing import NamedTuple

from kernelwright.gen.conv.opencl.gemm import Tiling

# Beside its sums, a staged row keeps its place in the output: one uint4.
ROW_PLACE_BYTES = 16


class Staging(NamedTuple):
    """A tile of sums in local memory, and how the work items share its stores so that those coalesce.

    The work items form `teams` rectangles of `across` × `down`, side by side. Neighbours in a team take adjacent
    outputs: in NHWC those of a row's columns, and in NCHW a row's folded phases and then the next row's.
    """

    store_lanes: int  # of a store to the output
    write_lanes: int  # of a write to the tile
    pitch: int  # from one row of the tile to the next; the gap avoids bank conflicts
    across: int
    down: int
    teams: int
    nbytes: int

    @classmethod
    def of(cls, tiling: Tiling, items: int, element_bytes: int) -> "Staging":
        gemm = tiling.gemm
        lanes = gemm.store_lanes(math.gcd(tiling.columns, 8 if element_bytes < 4 else 4))
        if gemm.layout == "NHWC":
            write_lanes, across = 4, min(items, tiling.columns // lanes)
            down = min(tiling.rows, items // across)
        else:
            write_lanes, across = min(4, max(2, lanes)), min(items, tiling.columns // lanes, gemm.x.folded // lanes)
            down = min(tiling.rows, max(1, min(items, 32) // across))
        pitch = tiling.columns + write_lanes
        nbytes = tiling.rows * (4 * pitch + ROW_PLACE_BYTES)
        return cls(lanes, write_lanes, pitch, across, down, items // (across * down), nbytes)


class Stores(NamedTuple):
    """What a work item does with its `rows` × `columns` sums."""

    template: str
    rows: int
    columns: int
    lanes: int  # the sums that leave its registers at once
    staging: Staging | None = None
    depth_parts: int = 1  # how many work items hold sums for the same outputs, which the staging adds up

    @classmethod
    def of(
        cls, tiling: Tiling, rows: int, columns: int, run: int, staging: Staging | None = None, depth_parts: int = 1
    ) -> "Stores":
        """The work item's columns come in runs of `run` adjacent ones."""
        if tiling.split > 1:
            return cls("output/split_depth.mako", rows, columns, run)
        if staging:
            lanes = min(run, staging.write_lanes)
            return cls("output/through_local_memory.mako", rows, columns, lanes, staging, depth_parts)
        return cls("output/from_registers.mako", rows, columns, tiling.gemm.store_lanes(run))
