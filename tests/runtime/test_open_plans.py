"""Plans of problems with open sizes, and variants for ranges of sizes."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.gen.kernel import Variant
from kernelwright.gen.space import VariantSpace
from kernelwright.ops.arrays import Elementwise, Pad
from kernelwright.ops.sizes import symbol
from kernelwright.tuned.table import store
from tests.support.entries import entry


def check(plan, operands, **values):
    """Returns the step that ran."""
    problem = plan.problem.at_sizes(values)
    inputs = problem.sample_inputs(np.random.default_rng(0))
    np.testing.assert_allclose(plan(*inputs), problem.reference(inputs, problem.prepare(**operands))[0], atol=1e-3)
    return plan._sequence.steps[plan._sequence.geometry.running[0]]


def tuned_plan(device, tables, layer, winners):
    """A plan of `layer(100)`, with a table that has a winner for each of some typical sizes."""
    hardware = kw.Runtime(device)._device.hardware
    store(tables, hardware, [entry(layer(size), hardware, variant) for size, variant in winners.items()])
    operands = layer(100).sample_operands(np.random.default_rng(0))
    return kw.Runtime(device, tables=tables).plan(layer(100), **operands), operands


def test_a_symbol_that_no_input_has_is_read_from_out(device):
    plan = kw.Runtime(device).plan(Pad(input=(symbol("n", 9),), before=(2,), after=(0,)))
    np.testing.assert_array_equal(plan(np.ones(3, np.float32)), [0, 0, 1, 1, 1])
    n, total = symbol("n", 9), symbol("total", 12)
    plan = kw.Runtime(device).plan(Pad(name="fill", input=(n,), before=(0,), after=(total - n,)))
    for length in (2, 5):
        y = plan(np.ones(2, np.float32), out=np.empty(length, np.float32))
        np.testing.assert_array_equal(y, np.arange(length) < 2)
    with pytest.raises(kw.InputError, match=r"fill: .* at least 0, not -1"):
        plan(np.ones(2, np.float32), out=np.empty(1, np.float32))
    with pytest.raises(kw.InputError, match="'total' is not the length of an axis"):
        plan(np.ones(2, np.float32))


def test_each_range_runs_its_variant_on_one_copy_of_the_weights(device, tmp_path):
    def layer(rows):
        formula = [("mul", "input0", "constant0")]
        return Elementwise(input=(symbol("rows", rows), 2000), constant_shapes=[(1, 2000)], formula=formula)

    small, large, *_ = VariantSpace(layer(100), kw.Runtime(device)._device.target).guesses()
    plan, operands = tuned_plan(device, tmp_path, layer, {4: small, 100: large})
    steps = [check(plan, operands, rows=rows) for rows in (1, 21, 20, 50)]
    assert [step.program.kernel.variant for step in steps] == [small, large, small, large]
    assert steps[0].arrays["constant0"] is steps[1].arrays["constant0"]
    assert (plan.variant, plan.origin) == (large, "tuned")


def test_a_variant_that_packs_the_weights_in_another_way_is_dropped(opencl, tmp_path):
    def layer(width):
        return kw.Conv(input=(1, 16, 4, symbol("width", width)), out_channels=16, kernel=3, layout="NHWC")

    guesses = VariantSpace(layer(100), kw.Runtime(opencl)._device.target).guesses()
    direct, winograd = (next(v for v in guesses if v.algorithm == name) for name in ("direct", "winograd"))
    alike = Variant("direct", {**direct.params, "rows": 2 if direct.params["rows"] == 4 else 4})
    plan, operands = tuned_plan(opencl, tmp_path, layer, {4: winograd, 100: direct, 400: alike})
    steps = [check(plan, operands, width=width) for width in (4, 300)]
    assert [step.program.kernel.variant for step in steps] == [direct, alike] and len(plan._sequence.steps) == 2
    assert set(map(id, steps[0].arrays.values())) == set(map(id, steps[1].arrays.values()))
