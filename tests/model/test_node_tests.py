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
from tests.support.node_tests import PAGE, ROWS, node_tests, onnx

# isort: split
from kernelwright.model.importer.constant_folding import FOLDED
from kernelwright.model.importer.operators import CONVERTERS, EXPANDERS
from kernelwright.model.importer.operators.generators import RANDOM
from kernelwright.model.workload import read_model
from kernelwright.ops.dtypes import DTYPES, dtype_name, is_floating

_ODD_TYPES = r"string|float[468]e\w+|u?int[24]\b"
# Why a test of any operator may be left out: the words in the docs, a pattern for the refusal, and an operator that
# shows it.
GENERAL = {
    "Strings, complex numbers": (f"(has the type|a cast to) ({_ODD_TYPES})", "Cast"),
    "no sequence and no optional": ("is a sequence or an optional", "Identity"),
    "A fixed empty output is refused": ("output .* is empty", "Split"),
    "summed from an empty tensor": ("makes a result of an empty tensor", "Gemm"),
}
# For one operator: the words in its row, and the pattern.
BY_OPERATOR = {
    "BatchNormalization": {"Training mode": "training mode"},
    "Dropout": {"Training mode": "training mode"},
    "MaxUnpool": {"More than three spatial axes": "three spatial axes"},
}
# The docs name these exceptions too. A name stands for every test whose own begins with it.
DISPUTED = (
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",  # ONNX Runtime differs from it
    "test_log1p_near_negative_one_float64",  # it needs the digits of a double
    "test_bernoulli",  # they hold NumPy's random numbers
)
# Without --long, a device runs this many of an operator's tests, from those with at most so many kernels.
SHARES, FEW_KERNELS = {"cpu": 1.5, "opencl": 0.2}, 4

each_operator = pytest.mark.parametrize("op", sorted(ROWS))


def imported(test):
    """The test, with the inputs that must be constant as initializers, and its network or the refusal."""
    arrays = {name: value for name, value in test.inputs.items() if isinstance(value, np.ndarray)}
    if empty := [name for name, array in arrays.items() if not array.size]:  # a 0 in its shape would be an open size
        return imported(test.with_constant(empty[0]))
    try:
        return test, read_model(test.model).network("NHWC")
    except kw.InputError as error:
        needed = re.search(r"\('(\w+)'\) must be constant", str(error))
        return imported(test.with_constant(needed[1])) if needed and needed[1] in arrays else (test, str(error))


@cache
def sorted_out(op, expanded):
    """The tests that load, each with its network, and the others' refusals by name."""
    results = [imported(test) for test in node_tests(op, expanded=expanded) if not test.name.startswith(DISPUTED)]
    refusals = {test.name: result for test, result in results if isinstance(result, str)}
    return [(test, network) for test, network in results if test.name not in refusals], refusals


def loaded(op, config):
    return sorted_out(op, False)[0] + (sorted_out(op, True)[0] if config.getoption("long") > 1 else [])


def assert_passes(test, results):
    for got, want in zip(results, test.outputs.values(), strict=True):
        assert got.shape == want.shape, test.name
        if is_floating(want.dtype):  # ONNX's own absolute tolerance, 1e-7, is less than a rounding error of a sum
            eps = 2.0 ** -DTYPES["f32" if want.dtype == np.float64 else dtype_name(want.dtype)].fraction_bits
            got, want = got.astype(np.float64), want.astype(np.float64)
            atol = 8 * eps * np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=test.rtol, atol=max(atol, 1e-7), err_msg=test.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=test.name)


def on_references(test, network):
    ports = [network.buffers[i] for i in network.inputs]
    with np.errstate(all="ignore"):
        return network.reference([test.inputs[port.name].astype(DTYPES[port.dtype].numpy) for port in ports])


def test_docs_list_every_operator_that_is_imported():
    assert {*CONVERTERS, *EXPANDERS, *FOLDED, *RANDOM} <= set(ROWS)


@each_operator
def test_just_what_the_docs_state_is_refused(op):
    refusals, own = sorted_out(op, False)[1], BY_OPERATOR.get(op, {})
    assert all(words in PAGE for words in GENERAL) and all(words in ROWS[op] for words in own)
    stated = "|".join([*(pattern for pattern, _ in GENERAL.values()), *own.values()])
    unstated = [f"{name}: {refusal}" for name, refusal in refusals.items() if not re.search(stated, refusal)]
    assert not unstated, "\n".join(unstated)
    for pattern in [*own.values(), *(pattern for pattern, example in GENERAL.values() if example == op)]:
        assert any(re.search(pattern, refusal) for refusal in refusals.values()), f"{pattern!r} is no longer refused"


@each_operator
def test_docs_name_the_inputs_that_must_be_constant(op):
    for test, _ in sorted_out(op, False)[0]:
        constants = {each.name for each in test.model.graph.initializer if 0 not in each.dims}
        formals = onnx.defs.get_schema(op, test.model.opset_import[0].version).inputs
        for formal, name in zip(formals, test.model.graph.node[0].input, strict=False):
            assert name not in constants or re.match(f"[^|]*(`{formal.name}`|Every input)", ROWS[op]), test.name


@each_operator
def test_passes_on_the_references(op, pytestconfig):
    for test, network in loaded(op, pytestconfig):
        assert_passes(test, on_references(test, network))


@each_operator
def test_passes_on_the_device(op, device, pytestconfig):
    tests, rng = loaded(op, pytestconfig), random.Random(f"{op} {device} {pytestconfig.getoption('seed')}")
    if pytestconfig.getoption("long") == 1:
        tests = [(test, network) for test, network in tests if len(network.steps) <= FEW_KERNELS]
        tests = rng.sample(tests, min(len(tests), int(SHARES[device] + rng.random())))
    for test, _ in tests:
        outputs = kw.Runtime(device).load_model(test.model)(test.inputs)
        assert [got.dtype for got in outputs.values()] == [want.dtype for want in test.outputs.values()], test.name
        assert_passes(test, outputs.values())
