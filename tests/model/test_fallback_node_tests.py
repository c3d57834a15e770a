"""With a fallback, every one of ONNX's node tests that ONNX Runtime passes gives its result.

Those that need no fallback have tests of their own, and are taken here only with `--long`.
"""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from tests.support.models import onnx, session
from tests.support.node_tests import node_tests

OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def agree(got, want, rtol):
    if isinstance(want, list):
        return len(got) == len(want) and all(agree(*pair, rtol) for pair in zip(got, want, strict=True))
    if not isinstance(want, np.ndarray):
        return got == want
    if (got.shape, got.dtype.kind) != (want.shape, want.dtype.kind):
        return False
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    atol = 8 * np.finfo(want.dtype).eps * np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol, max(atol, 1e-7), equal_nan=True)


def passes_in_onnx_runtime(test):
    try:
        results = session(test.model.SerializeToString()).run(None, test.inputs)
    except Exception:
        return False
    return agree(results, list(test.outputs.values()), test.rtol)


def needs_fallback(test):
    try:
        read_model(test.model).network("NHWC")
    except kw.InputError:
        return True
    return False


@pytest.mark.filterwarnings("ignore:ONNX Runtime runs a call")
def test_all_that_onnx_runtime_passes(pytestconfig):
    runtime, takes_all, taken, failed = kw.Runtime(), pytestconfig.getoption("long") > 1, 0, []
    for test in (test for op in OPERATORS for test in node_tests(op)):
        if (takes_all or needs_fallback(test)) and passes_in_onnx_runtime(test):
            results, taken = runtime.load_model(test.model, fallback="onnxruntime")(test.inputs), taken + 1
            failed += [] if agree(list(results.values()), list(test.outputs.values()), test.rtol) else [test.name]
    assert taken > 50 and not failed
