"""Plain kernel files for tests."""

import json

from tests.support.checkout import ROOT

EXAMPLES = ROOT / "examples" / "own_kernels" / "plain"
# Mako would take the line that starts with a percent sign. The C library has a function `advance` too.
ADD = {
    "c": "void advance(int n, const real *x, real *y) { for (int i = 0\n% STEP; i < n; i++) y[i] += SIGN x[i]; }",
    "opencl": """__kernel void advance(int n, __global const real *x, __global real *y) {
    const int i = get_global_id(0)
% 1024;
    if (i < n) y[i] += SIGN x[i];
}""",
}


def small_examples(folder):
    """A workload of the five examples."""
    kernels = [
        str(EXAMPLES / name) for name in ("gemm.toml", "stencil.py", "reduction.toml", "histogram.toml", "spmv.py")
    ]
    (path := folder / "small.toml").write_text(f"""
kernels = {json.dumps(kernels)}
problem = [
    {{ op = "gemm", m = 64, n = 64, k = 64 }},
    {{ op = "stencil", height = 37, width = 51 }},
    {{ op = "reduction", n = 4096 }},
    {{ op = "histogram", n = 5000 }},
    {{ op = "spmv", rows = 300, entries = 4000 }},
]""")
    return path
