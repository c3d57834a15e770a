"""How a work group's sums pass through local memory on their way out, so that its stores coalesce."""

import math
from typing import NamedTuple

from kernelwright.gen.conv.opencl.gemm import Tiling

PLACE_BYTES = 16


class Staging(NamedTuple):
    """Work items form `teams` of `across` × `down`: neighbours take neighbouring columns, and then rows."""

    items: int
    store_lanes: int
    write_lanes: int  # of a write to the tile
    pitch: int  # of the tile's rows, which is off the banks' period
    across: int
    down: int
    teams: int
    nbytes: int  # the tile and a place for each row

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
        nbytes = tiling.rows * (4 * pitch + PLACE_BYTES)
        return cls(items, lanes, write_lanes, pitch, across, down, items // (across * down), nbytes)
