import pytest

from kernelwright.backends import open_device
from kernelwright.gen.kernel import Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.ops.averaging import AveragePool
from tests.support.draws import fault


@pytest.mark.parametrize(("layout", "dtype", "lanes", "across"), [("NHWC", "f16", 2, 4), ("NCHW", "f32", 1, 1)])
def test_an_image_that_is_split_unevenly_has_its_mean(opencl, layout, dtype, lanes, across):
    problem = AveragePool(input=(2, 10, 23, 29), kernel=(23, 29), layout=layout, dtype=dtype, quadratic=True)
    variant = Variant("group_sum", {"lanes": lanes, "across": across, "items": 32, "split": 4})
    assert not fault(open_device(opencl), PROFILES["desktop-gpu"], problem, variant)


@pytest.mark.parametrize(("size", "launches"), [(16, 1), (512, 2)])
def test_by_default_a_gpu_splits_only_large_images(size, launches):
    problem = AveragePool(input=(1, 64, size, size), kernel=size, layout="NHWC")
    space = VariantSpace(problem, PROFILES["nvidia"])
    variant = space.default()
    assert variant.algorithm == "group_sum"
    assert len(space.algorithms["group_sum"].blueprint(problem, space.target, variant.params).launches) == launches
