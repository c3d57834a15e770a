import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen.dialects import DIALECTS
from kernelwright.gen.dialects.opencl_vectors import ELEMENTS
from kernelwright.gen.render import render_template
from kernelwright.gen.target import PROFILES
from kernelwright.ops.dtypes import DTYPES, random_array
from tests.support.ptx import PRELUDE

LANES = 1, 2, 4, 8, 16


def dialect_of(profile):
    return DIALECTS["opencl"](PROFILES[profile], [], [])


def test_every_dtype_has_an_element():
    assert ELEMENTS.keys() == DTYPES.keys()


def test_an_unknown_dtype_is_refused():
    with pytest.raises(kw.InputError, match="cannot load or store 'f64'"):
        dialect_of("nvidia").vectors(4).load_aligned("f64", "x")


@pytest.mark.parametrize("profile", ["cpu-driver", "nvidia"])
def test_aligned_loads_and_stores_convert_every_dtype_at_every_width(opencl, profile):
    """Each row of 16 elements is halved in the wide dtype, with another width and kind of access."""
    cl = pytest.importorskip("pyopencl")
    dialect, lines = dialect_of(profile), []
    rows = [(lanes, words) for lanes in LANES for words in (False, True)]
    for name, dtype in DTYPES.items():
        element = dialect.type(name)
        lines.append(f"__kernel void halve_{name}(__global const {element} *x, __global {element} *y) {{")
        for row, (lanes, words) in enumerate(rows):
            wide = dialect.vectors(lanes, dtype.wide)
            lines += [
                f"for (int i = {16 * row}; i < {16 * row + 16}; i += {lanes}) {{",
                f"const {wide.type} value = {wide.load_aligned(name, 'x + i', words=words)} / 2;",
                wide.store_aligned(name, "y + i", "value", words=words) + " }",
            ]
        lines.append("}")
    source = PRELUDE + render_template("dialects/opencl/helpers.mako", dialect=dialect) + "\n".join(lines)
    queue = open_device(opencl).queue
    program = cl.Program(queue.context, source).build(["-w"])
    for name, dtype in DTYPES.items():
        x = random_array(np.random.default_rng(0), (16 * len(rows),), name)
        y = np.zeros_like(x)
        buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) for array in (x, y)]
        cl.Kernel(program, f"halve_{name}")(queue, (1,), (1,), *buffers)
        cl.enqueue_copy(queue, y, buffers[1])
        np.testing.assert_array_equal(y, x / 2 if dtype.is_float else (x - np.fmod(x, 2)) // 2, err_msg=name)


def test_only_the_ptx_that_a_kernel_uses_is_written():
    dialect = dialect_of("nvidia")
    dialect.vectors(8, "i32").store_aligned("u8", "y", "value")
    source = render_template("dialects/opencl/helpers.mako", dialect=dialect)
    assert "saturate8_u8" in source
    assert "widen" not in source
