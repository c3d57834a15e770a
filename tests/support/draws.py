"""Random problems × random legal variants of one algorithm, checked against the reference.

The test suite runs a few draws of each algorithm. For more:

    python -m tests.support.draws conv.opencl.direct --draws 50 [--first 100] [--set dtype=u8] [--profile avx2]
"""

import argparse
import random
import sys

from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.backends.cpu import CpuDevice, host
from kernelwright.gen.render import render
from kernelwright.gen.target import PROFILES
from kernelwright.tuner.check import Bench, Case
from tests.support.problems import draw_pair, registered


def c_profiles():
    """The C profiles that this processor runs, the best first."""
    return [target for target in reversed(PROFILES.values()) if host()[1].runs(target)]


def places(language, spec="opencl"):
    """(device, target to generate for). An OpenCL device also runs what was made for other classes of device."""
    if language == "c":
        devices = [CpuDevice(3, profile) for profile in c_profiles()]
        return [(device, device.target) for device in devices]
    device = open_device(spec)
    others = [t for t in reversed(PROFILES.values()) if device.target.runs(t) and t.profile != device.target.profile]
    fitting = [t for t in others if t.max_work_group <= device.target.max_work_group]
    return [(device, target) for target in (device.target, *fitting)]


def draw(path, number, where, **fixed):
    """(device, target, problem, variant) of an algorithm's numbered draw; None if it applies nowhere there."""
    rng = random.Random(f"{path} {number}")
    # Every other draw is for the device's own target, and the rest go round all of them.
    start = number // 2 + 1 if number % 2 else 0
    for turn in range(len(where)):
        device, target = where[(start + turn) % len(where)]
        if pair := draw_pair(rng, path, target, **fixed):
            return device, target, *pair
    return None


def fault(device, target, problem, variant, case=None):
    """What is wrong with the variant's result, with all that it takes to repeat it; or None."""
    program = device.build(render(problem, target, variant), Cache())
    _, wrong = Bench(device, case or Case.draw(problem)).check(program)
    return wrong and f"{wrong}\n  {problem.key}\n  {variant} on {target.profile}"


def command_line(description, draws):
    """The options that this command and open_sizes.py share."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("algorithm", help="part of a path in the registry")
    parser.add_argument("--draws", type=int, default=draws)
    parser.add_argument("--first", type=int, default=0, help="the number of the first draw")
    parser.add_argument("--set", action="append", default=[], metavar="FIELD=TEXT", help="such as layout=NHWC")
    parser.add_argument("--language", choices=["c", "opencl"])
    parser.add_argument("--profile")
    parser.add_argument("--device", default="opencl", help="for OpenCL algorithms")
    return parser


def run_draws(options, draw_one, check):
    """Prints each fault and returns the exit status. `draw_one` and `check` take what `draw` and `fault` take."""
    passed, failed = 0, 0
    fixed = dict(setting.split("=") for setting in options.set)
    for language in [options.language] if options.language else ["c", "opencl"]:
        for path in (path for path in registered(language) if options.algorithm.lower() in path.lower()):
            where = [place for place in places(language, options.device) if options.profile in (None, place[1].profile)]
            for number in range(options.first, options.first + options.draws):
                if not (drawn := draw_one(path, number, where, **fixed)):
                    print(f"{path}: applies to no such problem here")
                    break
                try:
                    wrong = check(*drawn)
                except Exception as error:
                    wrong = f"{type(error).__name__}: {str(error)[:1200]}\n  {drawn[2].key}\n  {drawn[3]}"
                passed, failed = passed + (not wrong), failed + bool(wrong)
                if wrong:
                    print(f"{path}, draw {number}: {wrong}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0 or not passed)


if __name__ == "__main__":
    sys.exit(run_draws(command_line(__doc__, draws=20).parse_args(), draw, fault))
