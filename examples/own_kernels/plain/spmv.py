"""A sparse matrix times a vector. Random integers would be no valid matrix, so the class makes its own test data."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelwright as kw


class Spmv(kw.CustomProblem):
    op, language, source = "spmv", "opencl", Path(__file__).with_name("spmv.cl")
    parameters = {"GROUP": (64, 32, 128, 256), "TEAM": (1, 2, 4, 8, 16, 32, 64)}
    restrictions = [lambda p: p.TEAM <= p.GROUP]
    flags = ["-cl-mad-enable"]

    rows: int
    entries: int

    def arguments(self) -> list[kw.Argument]:
        return [
            kw.Argument("rows", (), "i32", "scalar"),
            kw.Argument("starts", (self.rows + 1,), "i32"),
            kw.Argument("columns", (self.entries,), "i32"),
            kw.Argument("values", (self.entries,)),
            kw.Argument("x", (self.rows,)),
            kw.Argument("y", (self.rows,), role="output"),
        ]

    def launch(self, p: Any) -> tuple[int, int]:
        return self.rows * p.TEAM, p.GROUP

    def sample_inputs(self, rng: np.random.Generator) -> list[Any]:
        starts = np.r_[0, np.sort(rng.integers(0, self.entries, self.rows - 1)), self.entries].astype(np.int32)
        columns = rng.integers(0, self.rows, self.entries, np.int32)
        return [self.rows, starts, columns, rng.random(self.entries, np.float32), rng.random(self.rows, np.float32)]

    def expected(self, rows: int, starts: Any, columns: Any, values: Any, x: Any) -> Any:
        return np.bincount(np.repeat(np.arange(rows), np.diff(starts)), values * x[columns], rows)

    @property
    def flops(self) -> int:
        return 2 * self.entries
