"""An OpenCL kernel of one's own: a matrix transpose through local memory. Run this file to tune and use it."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelwright as kw


class Transpose(kw.CustomProblem):
    op = "transpose"
    language = "opencl"
    template = Path(__file__).with_name("transpose.cl.mako")
    parameters = {"tile": (16, 8, 32, 64), "rows_per_item": (4, 1, 2, 8, 16), "skew": (1, 0)}

    rows: int
    columns: int

    def arguments(self) -> list[kw.Argument]:
        return [
            kw.Argument("x", (self.rows, self.columns)),
            kw.Argument("y", (self.columns, self.rows), role="output"),
        ]

    def legal(self, p: Any) -> bool:
        return bool(p.rows_per_item <= p.tile)

    def launch(self, p: Any) -> tuple[tuple[int, int], tuple[int, int]]:
        return (self.columns, -(-self.rows // p.rows_per_item)), (p.tile, p.tile // p.rows_per_item)

    def expected(self, x: Any) -> Any:
        return x.T


if __name__ == "__main__":
    problem = Transpose(rows=1000, columns=700)
    (result,) = kw.tune([problem], device="opencl", trials=4)
    plan = kw.Runtime("opencl").plan(problem)
    x = np.random.default_rng(0).random((1000, 700), np.float32)
    assert np.array_equal(plan(x), x.T)
    print(f"{plan.variant} ({plan.origin}): {result.time:.2g} s, where the default takes {result.default_time:.2g} s")
