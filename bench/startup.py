"""What the runtime itself costs: a new process's first result from a warm cache, and a call of a tiny plan."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np

import kernelwright as kw
from bench.table import figure, markdown
from bench.timing import interleave

# NumPy's import is not counted, nor on OpenCL PyOpenCL's and the making of the context.
_FIRST_RESULT = """
import json, sys, time
import numpy as np
queue = None
if sys.argv[1] != "cpu":
    import pyopencl as cl
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([next(device for device in devices if device.name == sys.argv[1])]))
marks = [time.perf_counter()]
import kernelwright as kw
problem = kw.ConvTranspose(input=(1, 16, 8, 8), out_channels=16, kernel=4, stride=2, padding=1)
marks.append(time.perf_counter())
plan = kw.Runtime(queue=queue).plan(problem, np.ones(problem.weights_shape, np.float32))
marks.append(time.perf_counter())
y = plan(np.ones(problem.input_shape, np.float32))
marks.append(time.perf_counter())
assert y[0, 0, 1, 1] == 64
print(json.dumps([*np.diff(marks), marks[-1] - marks[0]]))
"""


def first_result(device: str, runs: int) -> list[float]:
    """Median seconds to import, to plan, to call, and in all."""
    name = "cpu" if device == "cpu" else kw.Runtime(device)._device.device.name  # type: ignore[attr-defined]
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode; a checkout may not.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        command = [sys.executable, "-c", _FIRST_RESULT, name]
        _cold, *warm = (json.loads(subprocess.check_output(command, env=environment)) for _ in range(runs + 1))
    return [statistics.median(column) for column in zip(*warm, strict=True)]


def tiny_call(device: str) -> float:
    """Seconds for a call with `out`; on OpenCL, to enqueue and run it among others."""
    runtime, calls = kw.Runtime(device), 100
    problem = kw.ConvTranspose(input=(1, 4, 4, 4), out_channels=4, kernel=4, stride=2, padding=1)
    plan = runtime.plan(problem, np.ones(problem.weights_shape, np.float32))
    x = runtime.to_device(np.ones(problem.input_shape, np.float32))
    y = plan(x)

    def many() -> None:
        for _ in range(calls):
            plan(x, out=y)
        runtime.finish()

    return interleave({"": many}, rounds=9)[""] / calls


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.startup", description=__doc__)
    parser.add_argument("--device", action="append", help="repeatable; by default cpu")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()
    rows = [
        [device, *(figure(time, 1e3) for time in first_result(device, options.runs)), figure(tiny_call(device), 1e6)]
        for device in options.device or ["cpu"]
    ]
    print(markdown(["Device", "Import, ms", "Plan, ms", "First call, ms", "In all, ms", "Tiny call, µs"], rows))


if __name__ == "__main__":
    main()
