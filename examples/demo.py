"""Loads a table that `kernelwright tune demo` wrote, and runs FSRCNN's last layer: 320 × 180 up to 960 × 540.

Usage: python examples/demo.py DEVICE TABLES
"""

import sys
import time

import numpy as np

import kernelwright as kw


def main(device: str, tables: str) -> None:
    problem = kw.ConvTranspose(input=(1, 56, 180, 320), out_channels=1, kernel=9, stride=3, padding=4, output_padding=2)
    rng = np.random.default_rng(0)
    x = rng.standard_normal(problem.input_shape, np.float32)
    weights = rng.standard_normal((56, 1, 9, 9), np.float32)

    start = time.perf_counter()
    runtime = kw.Runtime(device, tables=tables)
    plan = runtime.plan(problem, weights=weights)
    print(f"A new process loaded a {plan.origin} plan on {device} in {1e3 * (time.perf_counter() - start):.0f} ms:")
    print(f"  {plan.variant}")

    y = plan(x)
    times = []
    for _ in range(20):
        start = time.perf_counter()
        plan(x, out=y)
        times.append(time.perf_counter() - start)

    # The definition: each input pixel adds its 9 × 9 patch, three pixels on from its neighbour's.
    expected = np.zeros((3 * 180 + 8, 3 * 320 + 8))
    for (row, column), _ in np.ndenumerate(weights[0, 0]):
        expected[row : row + 540 : 3, column : column + 960 : 3] += np.tensordot(weights[:, 0, row, column], x[0], 1)
    expected = expected[4:-4, 4:-4]
    error = np.linalg.norm(y[0, 0] - expected) / np.linalg.norm(expected)
    print(f"  {x.shape} -> {y.shape} in {1e3 * np.median(times):.2f} ms, {error:.1e} from NumPy's result")
    if not error < 1e-5:
        sys.exit("That result is wrong.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
