"""Kernels that multiply take subnormal f32 numbers for zero. Nothing else does, and no thread's mode changes."""

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.backends.cache import Cache
from kernelwright.backends.compiler import load_library
from kernelwright.gen.target import PROFILES
from kernelwright.ops.arrays import Elementwise
from kernelwright.tuned.table import Hardware
from tests.support.exported import export, make, succeed, untuned
from tests.support.standalone import require

TINY = np.float32(1e-40)
IMAGE = (1, 8, 40, 40)
CONV = kw.Conv(input=IMAGE, out_channels=8, kernel=3, padding=1)
X = np.random.default_rng(0).uniform(-1, 1, IMAGE).astype(np.float32) * TINY

COUNT_FLUSHING_THREADS = """
int count_flushing_threads(void) {
    int count = 0;
#pragma omp parallel num_threads(2) reduction(+ : count)
    {
        volatile float tiny = 1e-40f;
        count += tiny * 2 == 0;
    }
    return count;
}
"""

EXPORTED_PROGRAM = """
#include <stdio.h>
#include <stdlib.h>
#include "kw_kernels.h"

static float x[4096], y[4 * 4096];

int main(void) {
    for (int i = 0; i < 4096; i++) x[i] = 1e-40f;
    for (size_t i = 0; i < 2; i++) {
        kw_plan *plan;
        if (kw_create(kw_kernel_at(i), NULL, &(kw_options){.threads = 2}, &plan)) return 1;
        const size_t bytes = kw_scratch_bytes(plan);
        if (kw_run(plan, (const void *[]){x}, (void *[]){y}, malloc(bytes), bytes)) return 1;
        int zeros = 0;
        for (int j = 0; j < 1024; j++) zeros += y[j] == 0;
        printf("%s: %d zeros, %d threads flush\\n", kw_kernel_at(i)->name, zeros, count_flushing_threads());
    }
}
"""


@pytest.fixture
def runtime(device):
    runtime = kw.Runtime(device, threads=2 if device == "cpu" else None)
    if not runtime._device.on_host:
        pytest.skip("a GPU decides for itself what to do with subnormal numbers")
    return runtime


def formula(*steps, shape=IMAGE, dtype="f32"):
    return Elementwise(input=shape, dtype=dtype, formula=steps)


def test_subnormal_weights_and_activations_count_as_zero(runtime):
    weights = np.ones(CONV.weights_shape, np.float32)
    weights[::2] = TINY
    plan = runtime.plan(CONV, weights)
    y = plan(np.ones(IMAGE, np.float32))
    assert not y[:, ::2].any() and y[:, 1::2].all()
    assert not plan(X).any()


def test_other_kernels_that_multiply_flush_too(runtime):
    assert not runtime.plan(kw.Upsample(input=IMAGE, scale=2, mode="bilinear"))(X).any()
    assert not runtime.plan(formula(("mul", "input0", "input0")))(np.sqrt(np.abs(X))).any()


@pytest.mark.parametrize(
    "problem",
    [
        kw.MaxPool(input=IMAGE, kernel=2),
        kw.Upsample(input=IMAGE, scale=2),
        formula(("relu", "input0")),
        formula(("leaky_relu", "input0", 1.0), ("div", "step0", "input0")),
    ],
    ids=["max pool", "nearest", "relu", "a divisor"],
)
def test_kernels_that_need_subnormals_keep_them_after_one_that_flushed(runtime, problem):
    runtime.plan(CONV, np.ones(CONV.weights_shape, np.float32))(X)
    x = np.where(X == 0, TINY, X)
    np.testing.assert_array_equal(runtime.plan(problem)(x), problem.reference([x], {})[0])


def test_the_caller_and_openmps_threads_keep_their_mode():
    probe = load_library(COUNT_FLUSHING_THREADS, ["-fopenmp"], Cache(), unload=False)
    for threads in (1, 2):
        assert not kw.Runtime(threads=threads).plan(CONV, np.ones(CONV.weights_shape, np.float32))(X).any()
        assert probe.count_flushing_threads() == 0


def test_a_caller_that_flushes_still_does_afterwards():
    torch = pytest.importorskip("torch")
    plan = kw.Runtime(threads=1).plan(CONV, np.ones(CONV.weights_shape, np.float32))
    torch.set_flush_denormal(True)
    try:
        plan(X)
        assert not np.abs(X * 2).view(np.int32).any()
    finally:
        torch.set_flush_denormal(False)


def assert_every_half_survives(runtime):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    problem = formula(("leaky_relu", "input0", 0.5), shape=x.shape, dtype="f16")
    assert problem.flushes_subnormals
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(runtime.plan(problem)(x), problem.reference([x], {})[0])


def test_f16_subnormals_convert_exactly_while_f32s_are_flushed(runtime):
    assert_every_half_survives(runtime)


def test_f16_subnormals_convert_exactly_without_conversion_instructions(monkeypatch):
    monkeypatch.setattr("kernelwright.backends.cpu.host", lambda: Hardware("plain", PROFILES["portable"]))
    assert_every_half_survives(kw.Runtime())


@pytest.mark.parametrize("profile", ["portable", "neon"])
def test_an_exported_library_flushes_only_while_it_multiplies(tmp_path, profile):
    compiler, runner = ("aarch64-linux-gnu-gcc", ["qemu-aarch64"]) if profile == "neon" else ("gcc", ["env"])
    require(compiler, *runner)
    image = (1, 4, 32, 32)
    problems = [
        kw.Upsample(name="bilinear", input=image, scale=2, mode="bilinear"),
        kw.MaxPool(name="pool", input=image, kernel=2),
    ]
    export(tmp_path, problems, [untuned(PROFILES[profile])])
    make(tmp_path, "build/libkw_kernels.a", f"CC={compiler}", flags="-O0")
    (tmp_path / "main.c").write_text(COUNT_FLUSHING_THREADS + EXPORTED_PROGRAM)
    succeed(compiler, "-static", "-fopenmp", "-Iinclude", "main.c", "build/libkw_kernels.a", "-lm", cwd=tmp_path)
    assert succeed(*runner, "./a.out", cwd=tmp_path).splitlines() == [
        "bilinear: 1024 zeros, 0 threads flush",
        "pool: 0 zeros, 0 threads flush",
    ]
