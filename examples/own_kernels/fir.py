"""A C kernel of one's own: a FIR filter on vector registers. Run this file to tune and use it."""

from pathlib import Path
from typing import Any

import numpy as np

import kernelwright as kw


class Fir(kw.CustomProblem):
    op = "fir"
    language = "c"
    template = Path(__file__).with_name("fir.c.mako")
    parameters = {"lanes": (4, 8, 16), "vectors": (2, 1, 4, 8, 12), "blocks_per_task": (64, 16, 256)}

    length: int
    taps: int

    def arguments(self) -> list[kw.Argument]:
        return [
            kw.Argument("x", (self.length + self.taps - 1,)),
            kw.Argument("weights", (self.taps,), role="constant"),
            kw.Argument("y", (self.length,), role="output"),
        ]

    def launch(self, p: Any) -> int:
        return int(-(-self.length // (p.lanes * p.vectors * p.blocks_per_task)))

    def expected(self, x: Any, weights: Any) -> Any:
        return np.correlate(x, weights)

    @property
    def flops(self) -> int:
        return 2 * self.length * self.taps


if __name__ == "__main__":
    problem = Fir(length=480_000, taps=63)
    (result,) = kw.tune([problem], trials=12)
    weights = np.hanning(63).astype(np.float32)
    plan = kw.Runtime().plan(problem, weights=weights)
    x = np.random.default_rng(0).random(480_062, np.float32)
    assert np.allclose(plan(x), np.correlate(x, weights), rtol=1e-4)
    print(f"{plan.variant} ({plan.origin}): {result.time:.2g} s, where the default takes {result.default_time:.2g} s")
