import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.kernel import Variant
from tests.support.draws import fault


@pytest.mark.parametrize(("groups", "dtype"), [(1, "f16"), (3, "f32"), (2, "u8")])
def test_a_vector_of_one_groups_channels_shares_its_input(opencl, groups, dtype):
    geometry = {"out_channels": 12 * groups, "groups": groups, "kernel": 3, "padding": 1}
    problem = kw.Conv(input=(2, groups, 7, 9), **geometry, dtype=dtype, layout="NHWC")
    device = open_device(opencl)
    variant = Variant("depthwise", {"width": 4, "rows": 2, "columns": 4, "local": 32})
    assert not fault(device, device.target, problem, variant)
