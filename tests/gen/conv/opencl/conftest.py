import pytest

from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.gen.kernel import Variant
from kernelwright.gen.render import render
from kernelwright.gen.target import PROFILES
from kernelwright.tuner.check import Bench, Case
from tests.support.ptx import emulated


@pytest.fixture
def fault(opencl):
    """What is wrong with a variant that was generated for a profile. PTX is emulated where the device lacks it."""
    device = open_device(opencl)

    def check(problem, profile, algorithm, case=None, at=None, **params):
        kernel = render(problem, PROFILES[profile], Variant(algorithm, params))
        if not device.target.runs(PROFILES[profile]):
            kernel = emulated(kernel)
        if at:  # the values of its open sizes
            kernel, problem = kernel.at(at), problem.at_sizes(at)
        return Bench(device, case or Case.draw(problem)).check(device.build(kernel, Cache()))[1]

    return check
