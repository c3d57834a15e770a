"""Every way to convert between floats and bf16 gives the bits that ml_dtypes gives."""

import subprocess
import sys

import numpy as np
import pytest

from kernelwright.backends import open_device
from kernelwright.backends.cache import Cache
from kernelwright.backends.cpu import CpuDevice
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.arrays import Copy
from kernelwright.ops.dtypes import DTYPES
from kernelwright.tuner.check import Bench, Case
from tests.support.draws import c_profiles
from tests.support.standalone import arm_tools, standalone_fault

# Each bf16, subnormals and NaNs too, and the floats around the tie between it and the next. The last vector is partial.
LOW_HALVES = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
FLOATS = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | LOW_HALVES).ravel()[1:].view(np.float32)


def rounding(target):
    problem = Copy(input=FLOATS.shape, shape=FLOATS.shape, strides=(1,), dtype="f32", output_dtype="bf16")
    with np.errstate(invalid="ignore"):
        case = Case([FLOATS], {}, [FLOATS.astype(DTYPES["bf16"].numpy)], 0)
    return render(problem, target, VariantSpace(problem, target).default()), case


@pytest.mark.parametrize("where", [*(target.profile for target in c_profiles()), "opencl"])
def test_a_store_rounds_to_the_nearest_even_and_keeps_nans(where, request):
    device = open_device(request.getfixturevalue(where)) if where == "opencl" else CpuDevice(1, PROFILES[where])
    kernel, case = rounding(device.target)
    assert not Bench(device, case).check(device.build(kernel, Cache()))[1]


@pytest.mark.parametrize("profile", ["neon32", "neon", "neon-bf16"])
def test_arm_rounds_alike(profile, tmp_path):
    assert not standalone_fault(*rounding(PROFILES[profile]), tmp_path, *arm_tools(PROFILES[profile]))


def test_a_kernel_that_keeps_subnormals_avoids_the_instruction_that_drops_them():
    assert "vcvtneps2bf16" not in rounding(PROFILES["avx512-bf16"])[0].body


def test_a_program_without_bf16_does_not_import_its_numpy_type():
    program = (
        "import sys, numpy, kernelwright as kw;"
        "kw.upsample(numpy.ones((1, 1, 2, 2), 'f'), scale=2, device='cpu');"
        "assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
