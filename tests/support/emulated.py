"""Runs small draws of OpenCL algorithms on Oclgrind, which must have started this process:

oclgrind --data-races --uniform-writes python -m tests.support.emulated DRAWS PATH...
"""

import random
import sys

import numpy as np

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.render import render
from kernelwright.tuner.check import Case, difference
from tests.support.problems import draw_pair


def _has_duplicates(problem):
    """Duplicate unpooling indices race by design."""
    if not isinstance(problem, kw.MaxUnpool):
        return False
    places = problem.destinations(Case.draw(problem).inputs[1])
    return len(np.unique(places)) < places.size


def main(draws, *paths):
    device, faults = open_device("opencl:name=oclgrind"), []
    for path in paths:
        for number in range(int(draws)):
            rng, layout = random.Random(f"{path} {number}"), ("NHWC", "NCHW")[number % 2]
            if not (first := draw_pair(rng, path, device.target, layout=layout)):
                continue
            # The emulator is some thousand times slower than a device.
            pairs = [first, *filter(None, (draw_pair(rng, path, device.target, layout=layout) for _ in range(12)))]
            pairs.sort(key=lambda pair: abs(np.log((pair[0].flops + 20 * pair[0].bytes_moved) / 1e5)))
            problem, variant = next(pair for pair in pairs if not _has_duplicates(pair[0]))
            case = Case.draw(problem)
            # No guards here: in allocations of their exact size, the emulator sees a stray read too.
            outputs = [device.empty(tensor.shape, tensor.dtype) for tensor in problem.outputs]
            arrays = [*map(device.to_device, case.inputs), *outputs]
            instance = device.build(render(problem, device.target, variant), Cache()).instance(case.constants)
            instance.bind(arrays)
            instance.launch()
            for output, expected in zip(outputs, case.expected, strict=True):
                if wrong := difference(device.to_host(output), expected, case.tolerance):
                    faults.append(f"{wrong}\n  {problem.key}\n  {variant}")
            print(path)
    return "\n".join(faults) or 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
