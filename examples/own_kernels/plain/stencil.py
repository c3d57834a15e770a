"""A stencil that updates a grid of doubles in place. Its source includes a header."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelwright as kw


class Stencil(kw.CustomProblem):
    op, language, source = "stencil", "opencl", Path(__file__).with_name("stencil.cl")
    entry = ["red_cells", "black_cells"]
    parameters = {"GROUP_X": (32, 16, 64, 128, 256), "GROUP_Y": (1, 2, 4, 8, 16), "ROWS": (1, 2, 4, 8)}
    restrictions = ["32 <= GROUP_X * GROUP_Y <= 256"]

    # A scalar is tested with the field of its name.
    height: int
    width: int
    omega: float = 1.5

    def arguments(self) -> list[kw.Argument]:
        return [
            kw.Argument("height", (), "i32", "scalar"),
            kw.Argument("width", (), "i32", "scalar"),
            kw.Argument("omega", (), "f64", "scalar"),
            kw.Argument("grid", (self.height, self.width), "f64", "inout"),
        ]

    def launch(self, p: Any) -> Any:
        return 2 * [((self.width // 2, -(-self.height // p.ROWS)), (p.GROUP_X, p.GROUP_Y))]

    def expected(self, height: int, width: int, omega: float, grid: Any) -> Any:
        inner, colours = grid[1:-1, 1:-1], np.add.outer(np.arange(height - 2), np.arange(width - 2)) % 2
        for colour in (0, 1):
            mean = (grid[1:-1, :-2] + grid[1:-1, 2:] + grid[:-2, 1:-1] + grid[2:, 1:-1]) / 4
            inner += omega * (mean - inner) * (colours == colour)
        return grid
