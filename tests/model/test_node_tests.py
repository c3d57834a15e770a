"""ONNX's node tests pass for every operator that docs/onnx.md lists, but for the refusals that it states.

Every test runs on the problems' NumPy references. A seeded share of each operator's runs on each device. With `--long`
all do, and so do the twins that spell an operator out.
"""

import random
import re
from functools import cache

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.model.workload import read_model
from kernelwright.ops.dtypes import DTYPES
from tests.support.node_tests import PAGE, ROWS, node_tests

# Why a test may be left out: the words in the docs, and a pattern for the refusal.
ANY_OPERATOR = {
    "float, float16, double, bool or an integer": "has the type|takes only floats|a cast to",
    "No input or output is a sequence or an optional": "is a sequence or an optional",
    "opset 7": r"has opset \d+, but",
    "empty results": "empty|has no shape|cannot turn",
}
# The same, where the words are in the operator's row. Each of these must keep some test out.
BY_OPERATOR = {
    "MaxUnpool": {"More than three spatial axes": "three spatial axes"},
    "Dropout": {"Training mode": "training mode"},
    "BatchNormalization": {"Training mode": "training mode"},
}
# These have refusals that are still to be lifted or listed. `--runxfail` shows them.
INCOMPLETE = {"ConstantOfShape", "LayerNormalization"}
INCOMPLETE |= {"Gemm", "Split"}
# The docs list it among the cases where the specification and ONNX Runtime differ.
DISPUTED = {"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"}
# These hold NumPy's random numbers.
DISPUTED |= {"test_bernoulli", "test_bernoulli_double", "test_bernoulli_seed"}
# Its pads, which are an input, remove a whole axis. So it is the call that is refused.
DISPUTED |= {"test_constant_pad_negative_pads"}
# Of an operator's tests, how many run on a device without --long.
SHARES = {"cpu": 2, "opencl": 0.25}

pytestmark = pytest.mark.parametrize("op", sorted(ROWS))


def imported(test):
    """The test, with the inputs that must be constant as initializers, and its network or the refusal."""
    if any(np.size(value) == 0 for value in test.inputs.values()):  # a 0 in an input's shape would be an open size
        return imported(test.with_constant(next(name for name, value in test.inputs.items() if np.size(value) == 0)))
    try:
        return test, read_model(test.model).network("NHWC")
    except kw.InputError as error:
        needed = re.search(r"\('(\w+)'\) must be constant", str(error))
        return imported(test.with_constant(needed[1])) if needed and needed[1] in test.inputs else (test, str(error))


@cache
def sorted_out(op, expanded):
    """The tests that load, each with its network, and the others' refusals by name."""
    results = [imported(test) for test in node_tests(op, expanded=expanded) if test.name not in DISPUTED]
    refusals = {test.name: result for test, result in results if isinstance(result, str)}
    return [(test, network) for test, network in results if test.name not in refusals], refusals


def loaded(op, config):
    return sorted_out(op, False)[0] + (sorted_out(op, True)[0] if config.getoption("long") > 1 else [])


def assert_passes(test, results):
    for got, want in zip(results, test.outputs.values(), strict=True):
        assert got.shape == want.shape, test.name
        if want.dtype.kind == "f":  # ONNX's own absolute tolerance, 1e-7, is less than a rounding error of a sum
            atol = 8 * np.finfo(want.dtype).eps * np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=test.rtol, atol=max(atol, 1e-7), err_msg=test.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=test.name)


def on_references(test, network):
    ports = [network.buffers[i] for i in network.inputs]
    with np.errstate(all="ignore"):
        return network.reference([test.inputs[port.name].astype(DTYPES[port.dtype].numpy) for port in ports])


def test_only_what_the_docs_state_is_refused(op):
    refusals, own = sorted_out(op, False)[1], BY_OPERATOR.get(op, {})
    assert all(words in PAGE for words in ANY_OPERATOR) and all(words in ROWS[op] for words in own)
    stated = "|".join([*ANY_OPERATOR.values(), *own.values()])
    unstated = [f"{name}: {refusal}" for name, refusal in refusals.items() if not re.search(stated, refusal)]
    if unstated and op in INCOMPLETE:
        pytest.xfail("some of its tests are refused")
    assert not unstated, "\n".join(unstated)
    for words, pattern in own.items():
        assert any(re.search(pattern, refusal) for refusal in refusals.values()), f"{words!r} is no longer refused"


def test_passes_on_the_references(op, pytestconfig):
    for test, network in loaded(op, pytestconfig):
        ports = [network.buffers[i] for i in network.inputs]
        inputs = [test.inputs[port.name].astype(DTYPES[port.dtype].numpy) for port in ports]
        with np.errstate(all="ignore"):
            assert_passes(test, network.reference(inputs))


def test_passes_on_the_device(op, device, pytestconfig):
    tests, rng = loaded(op, pytestconfig), random.Random(f"{op} {device} {pytestconfig.getoption('seed')}")
    if pytestconfig.getoption("long") == 1:
        tests = rng.sample(tests, min(len(tests), int(SHARES[device] + rng.random())))
    runtime = kw.Runtime(device)
    for test, _ in tests:
        outputs = runtime.load_model(test.model)(test.inputs)
        assert [got.dtype for got in outputs.values()] == [want.dtype for want in test.outputs.values()], test.name
        assert_passes(test, outputs.values())
