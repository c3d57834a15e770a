"""The shapes of the Arm Compute Library's own tests.

Each shape is a kernel to build, so the suite runs a spread that has every value of every field, going round the
back ends and layouts. KERNELWRIGHT_TEST_ALL=1 runs each shape in all four.
"""

import itertools
import os

import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.space import VariantSpace
from tests.support.draws import fault

INPUTS = [(2, 3, 4, 5), (1, 3, 5, 5), (3, 4, 13, 11)]
KERNELS = [1, 2, 3, 4, (1, 5)]
PLACES = [("cpu", "NCHW"), ("cpu", "NHWC"), ("opencl", "NCHW"), ("opencl", "NHWC")]


def deconvolutions():
    for (k, kernel), stride, padding, i in itertools.product(enumerate(KERNELS), (1, 2, 3), (0, 1, 2), range(3)):
        try:
            problem = kw.ConvTranspose(input=INPUTS[i], out_channels=3, kernel=kernel, stride=stride, padding=padding)
        except kw.InputError:  # the padding leaves no output
            continue
        yield problem, padding == (k + stride) % 3 and i == (k + 2 * stride) % 3


def others():
    yield kw.ConvTranspose(input=(1, 4, 9, 10), out_channels=1, kernel=9, stride=2, padding=(3, 3, 4, 4)), True
    for stride in ((2, 2), (1, 2)):
        yield kw.MaxUnpool(input=(2, 3, 7, 9), kernel=2, stride=stride, index_mode="image", dtype="u8"), True
    for h, w, crop in itertools.product(range(1, 6), range(1, 5), (0, (1, 2, 1, 0))):
        yield (
            kw.BatchToSpace(input=(2 * h * w, 3, 4, 5), block=(h, w), crop=crop),
            w == min(h, 4) and bool(crop) == (h > 2),
        )


def runs():
    shapes = [*deconvolutions(), *others()]
    if os.environ.get("KERNELWRIGHT_TEST_ALL"):
        return [(problem, *place) for problem, _ in shapes for place in PLACES]
    spread = [problem for problem, chosen in shapes if chosen]
    return [(problem, *place) for problem, place in zip(spread, itertools.cycle(PLACES))]


@pytest.mark.parametrize(("problem", "kind", "layout"), runs(), ids=lambda value: getattr(value, "op", None))
def test_the_default_kernel_matches_the_reference(problem, kind, layout, request):
    device = open_device(request.getfixturevalue("opencl") if kind == "opencl" else kind)
    problem = problem.replace(layout=layout)
    assert not (wrong := fault(device, device.target, problem, VariantSpace(problem, device.target).default())), wrong
