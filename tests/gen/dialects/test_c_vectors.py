import ctypes

import numpy as np
import pytest

from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import load_library
from kernelwright.errors import BuildError
from kernelwright.gen.dialects.c import CDialect
from kernelwright.gen.kernel import Buffer
from kernelwright.gen.render import render_template
from kernelwright.gen.target import PROFILES
from kernelwright.ops.dtypes import DTYPES, random_array
from tests.support.draws import c_profiles

HEADERS = "#include <stdint.h>\n#include <string.h>\n"
COPY = """
void copy_NAME(const void *from, void *to, float *wide, int count) {
    store_NAME(to, load_NAME(from, count), count);
    store(wide, __builtin_convertvector(load_NAME(from, count), vfloat));
}
"""


def vocabulary(target, dtypes):
    dialect = CDialect(target, [Buffer(name, name, 1, "input") for name in dtypes], ())
    return render_template("dialects/c/floats.mako", target=target, dialect=dialect, lanes=target.vector_bytes // 4)


@pytest.mark.parametrize("profile", [target.profile for target in c_profiles()])
def test_every_dtype_is_widened_to_its_value_and_stored_back_in_just_the_counted_lanes(profile):
    target = PROFILES[profile]
    source = HEADERS + vocabulary(target, DTYPES) + "".join(COPY.replace("NAME", name) for name in DTYPES)
    library, lanes = load_library(source, CDialect.flags(target), Cache()), target.vector_bytes // 4
    for name in DTYPES:
        values = random_array(np.random.default_rng(0), (lanes,), name)
        expected = (values.view(np.int32) if name == "u32" else values).astype(np.float32)  # a vint is signed
        for count in range(1, lanes + 1):
            copy, wide = np.zeros_like(values), np.zeros(lanes, np.float32)
            library[f"copy_{name}"](*(ctypes.c_void_p(array.ctypes.data) for array in (values, copy, wide)), count)
            np.testing.assert_array_equal(wide[:count], expected[:count])
            np.testing.assert_array_equal(copy, np.where(np.arange(lanes) < count, values, 0))


def test_a_dtype_without_conversions_is_an_error_that_says_where_to_add_them():
    with pytest.raises(BuildError, match=r"cannot load or store f8: .*conversions\.mako"):
        vocabulary(PROFILES["avx2"], ["f8"])
