"""Plain C and OpenCL files, compiled as they are."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.gen.dialects.c_source import code_of, external_names
from kernelwright.gen.target import PROFILES
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.source_file import read_source
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Hardware
from kernelwright.tuner.search_space import GPU_GUESSES, TemplateSpace
from kernelwright.workloads import read_workload
from tests.support import exported
from tests.support.cli import run, succeed
from tests.support.plain import ADD, EXAMPLES, small_examples

X = np.linspace(0, 1, 64)
SHORT = {"n": 64, "x": X, "y": {"value": X, "role": "inout"}}


@pytest.fixture
def add(tmp_path):
    """Makes a class for y += x in a language. Its file includes a header."""
    (tmp_path / "real.h").write_text("#pragma once\ntypedef double real;\n#define SIGN +\n")

    def make(language="c", text=None, **members):
        (source := tmp_path / f"add.{language}").write_text('#include "real.h"\n' * 2 + (text or ADD[language]))

        class Add(kw.CustomProblem):
            op, parameters = "add_in_place", {"STEP": (1, 2)}
            n: int = 64

            def arguments(self):
                x, y = kw.Argument("x", (self.n,), "f64"), kw.Argument("y", (self.n,), "f64", "inout")
                return [kw.Argument("n", (), "i32", "scalar"), x, y]

            def expected(self, n, x, y):
                return x + y

        launch = {"launch": lambda self, p: (self.n, p.STEP)} if language == "opencl" else {}
        return type("Add", (Add,), {"language": language, "source": source, "entry": "advance", **launch, **members})()

    return make


@pytest.mark.parametrize("language", ["c", "opencl"])
def test_a_kernel_that_adds_to_its_output_is_tuned_and_updates_it_in_place(add, language, request):
    device = "cpu" if language == "c" else request.getfixturevalue("opencl") and "opencl"
    (result,) = kw.tune(problem := add(language), device)
    assert [(m.variant.params, m.failure) for m in result.measurements] == [({"STEP": 1}, None), ({"STEP": 2}, None)]
    runtime, y = kw.Runtime(device), np.ones(64)
    plan = runtime.plan(problem)
    assert plan.origin == "tuned" and plan(64, X, y) is y
    plan(np.int32(8), X, y)
    np.testing.assert_array_equal(y, 1 + X + X * (np.arange(64) < 8))
    there = plan(64, runtime.to_device(X), runtime.to_device(X))
    np.testing.assert_array_equal(there if language == "c" else there.get(), 2 * X)
    for arguments, message in (((1.5, X, y), "whole number"), ((64, y, y), "overlaps"), ((64, X, y[::-1]), "in place")):
        with pytest.raises(kw.InputError, match=message):
            plan(*arguments)


def test_an_edited_header_rebuilds_the_kernel_and_retires_its_entry(add, tmp_path):
    kw.tune(problem := add(), trials=1)
    (tmp_path / "real.h").write_text("typedef double real;\n#define SIGN -\n")
    plan = kw.Runtime().plan(problem)
    assert plan.origin == "default" and not plan(64, X, X.copy()).any()


def test_a_file_may_have_latin_1_and_windows_line_ends(add, tmp_path):
    header = '// by René\r\ntypedef double real;\r\n#define SIGN (unsigned char)"ée"[0] *'
    (tmp_path / "real.h").write_bytes(header.encode("latin-1"))
    np.testing.assert_array_equal(kw.Runtime().plan(add())(64, X, np.zeros(64)), 0xE9 * X)
    (tmp_path / "real.h").write_bytes(header.encode("utf-16"))
    with pytest.raises(kw.InputError, match=r"real\.h is not UTF-8"):
        kw.Runtime().plan(add())


@pytest.mark.parametrize(
    "flags", [["-I", "my é", "-O1"], ["-Imy é", "-O1"], ["-I'my é' -O1"], ["-I", '"my é"', "-O1"], ["-O1 -I", "my é"]]
)
def test_a_folder_of_headers_may_have_spaces(flags, tmp_path):
    (header := tmp_path / "my é" / "h.h").parent.mkdir()
    header.write_text("")
    (path := tmp_path / "f.c").write_text("#include <h.h>")
    source = read_source("f", path, flags)
    assert source.files == (path, header) and source.flags == ("-O1",)


def test_lines_are_counted_rightly_after_a_skipped_header_and_elif(add):
    with pytest.raises(kw.BuildError, match=r"add\.c:6:"):
        kw.Runtime().plan(add("c", '#if 0\n#include "real.h"\n#elif 4 / 2 // why\n#error oops\n#endif\n' + ADD["c"]))


@pytest.mark.parametrize("language", ["c", "opencl"])
def test_a_compilers_error_has_the_users_file_and_line(add, language, request):
    device = "cpu" if language == "c" else request.getfixturevalue("opencl") and "opencl"
    text = '#if 0\n#include "real.h"\n#endif\n/*\n#include "real.h"\n*/\n\n\n\n#error oops\n' + ADD[language]
    (result,) = kw.tune(add(language, text), device)
    assert result.error.count(f"add.{language}:12:") == 1 and result.failures == {"build": 2}


@pytest.mark.parametrize(
    ("language", "old", "new", "message"),
    [
        ("c", "const real *x", "const float *x", "incompatible"),
        ("c", "real *y", "real *y, int more", "too few arguments"),
        ("c", "int n", "short n", "conver"),
        ("opencl", "const real *x", "const float4 *x", r"argument 2 of advance is an array, `float4\* x`.*of f64"),
        ("opencl", "real *y", "real *y, int more", "takes 4 arguments, but 3"),
        ("opencl", "__global real *y", "__local real *y", "is local memory"),
    ],
)
def test_arguments_that_do_not_match_the_signature_are_refused(add, language, old, new, message, request):
    device = "cpu" if language == "c" else request.getfixturevalue("opencl") and "opencl"
    with pytest.raises(kw.BuildError, match=message):
        kw.Runtime(device).plan(add(language, ADD[language].replace(old, new).replace("x[i]", "1")))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"source": Path("gone.c")}, r"cannot read.*gone\.c"),
        ({"entry": "advance(n, z)"}, "'z', which is no argument"),
        ({"flags": ["-O3; ls"]}, "no compiler option"),
        ({"restrictions": ["STEP > 2"]}, "no legal variant"),
        ({"restrictions": [lambda p: p.STOP]}, r"test_plain\.py, line \d+: AttributeError"),
        ({"baseline": {"STEP": 3}}, "not among"),
        ({"launch": lambda self, p: 4}, "needs the task's number"),
        ({"tolerance": {"x": 0.1}}, "no output"),
        ({"objective": "time"}, "minimize NAME"),
        ({"sample_inputs": lambda self, rng: [64, X, X[:3]]}, "test data for y"),
    ],
)
def test_a_mistake_in_a_definition_is_named(add, members, message):
    with pytest.raises(kw.InputError, match=message):
        kw.Runtime().plan(add(**members))
        kw.tune(add(**members), trials=1)


def test_a_template_keeps_fields_and_members_with_the_names_of_the_settings():
    class Old(kw.CustomProblem):
        op, language, metrics = "old", "c", 3
        template = "${signature} { y[0] = x[0] + ${source + entry + flags + restrictions}; }"
        restrictions: int
        flags: int
        entry: int
        source: int

        def arguments(self):
            return [kw.Argument("x", 1), kw.Argument("y", 1, role="output")]

        def launch(self, p):
            return 1

        def expected(self, x):
            return x + 10

    problem = Old(source=1, entry=2, flags=3, restrictions=4)
    assert kw.tune(problem)[0].variant and list(problem.to_dict())[1:] == ["restrictions", "flags", "entry", "source"]


@pytest.mark.parametrize("language", ["c", "opencl"])
def test_a_template_may_have_scalars_and_inout_arrays(add, language, request):
    device = "cpu" if language == "c" else request.getfixturevalue("opencl") and "opencl"
    template = "${signature} { y[${dialect.grid_index}] += n * x[${dialect.grid_index}]; }"
    problem = add(language, template=template, launch=lambda self, p: 64 if language == "c" else (64, None))
    np.testing.assert_array_equal(kw.Runtime(device).plan(problem)(2, X, np.zeros(64)), 2 * X)


def test_one_call_tunes_against_a_baseline_for_an_objective_and_writes_t4(tmp_path):
    text = "void f(int n, const double *x, double *y) { for (int i = 0; i < n; i++) y[i] += SCALE * x[i] + (A == 3); }"
    options = {"language": "c", "flags": "-DSCALE=2 -O1", "baseline": {"A": 2}, "objective": "maximize gain"}
    metrics = {"rate": "n / time", "gain": lambda p: 10**p.A}
    with pytest.warns(UserWarning, match="parameter TYPO"):
        result = kw.tune_kernel(text, "f", SHORT, {"A": [3, 1, 2, 4], "TYPO": [0]}, metrics=metrics, **options)
    assert result.variant.params["A"] == 4 and result.failures == {"wrong": 1}
    np.testing.assert_array_equal(kw.Runtime().plan(result.problem)(64, X, np.zeros(64)), 2 * X)

    result.write_t4(tmp_path / "t4.json")
    rows = {row["configuration"]["A"]: row for row in json.loads((tmp_path / "t4.json").read_text())["results"]}
    assert (rows[3]["invalidity"], rows[3]["correctness"], rows[4]["objectives"]) == ("correctness", 0, ["gain"])
    time, rate, gain = (measured["value"] for measured in rows[4]["measurements"])
    assert (rate, gain) == pytest.approx((64e3 / time, 1e4))


@pytest.mark.parametrize(
    ("body", "message"), [("*(volatile int *)0 = 1;", r"\(crash\)"), ("y[0] = 1;", "leaves 3 NaNs")]
)
def test_a_baseline_that_cannot_be_the_reference_is_named(body, message):
    with pytest.raises(kw.Error, match=f"the baseline.*{message}"):
        kw.tune_kernel(f"void f(float *y) {{ {body} }}", "f", {"y": {"shape": 4, "role": "output"}}, {}, language="c")


def test_tasks_on_several_axes_are_refused():
    with pytest.raises(kw.Error, match="tasks must be one number"):
        kw.tune_kernel("void f() {}", "f", SHORT, {}, language="c", launch={"tasks": ["n", 2]})


def test_each_output_has_its_own_tolerance():
    text = "void f(float *a, double *b, unsigned long long *c) { *a = 1.01f, *b = 1 + E * 1e-9, *c = -1ull - E / 2; }"
    outputs = {
        name: {"shape": 1, "dtype": dtype, "role": "output"}
        for name, dtype in zip("abc", ("f32", "f64", "u64"), strict=True)
    }
    options = {"language": "c", "expected": lambda: ([1], [1], [2**64 - 1])}
    assert kw.tune_kernel(text, "f", outputs, {"E": [1, 0]}, tolerance={"a": 0.1}, **options).failures == {"wrong": 1}
    assert kw.tune_kernel(text, "f", outputs, {"E": [2, 1]}, tolerance=0.1, **options).variant.params == {"E": 1}


@pytest.mark.parametrize("language", ["c", "opencl"])
def test_a_kernel_gets_bf16_as_its_bits(language, request):
    head = {
        "c": "void f(unsigned short a, const unsigned short *x, unsigned short *y)",
        "opencl": "__kernel void f(ushort a, __global const ushort *x, __global ushort *y)",
    }[language]
    text, x = head + "{ for (int i = 0; i < 64; i++) y[i] = x[i] ^ (a & 0x8000); }", X.astype(DTYPES["bf16"].numpy)
    arguments = {"a": x.dtype.type(-1), "x": x, "y": {"value": x, "role": "inout"}}
    device = "cpu" if language == "c" else request.getfixturevalue("opencl")
    launch = {} if language == "c" else {"launch": lambda p: (1, 1)}
    result = kw.tune_kernel(text, "f", arguments, {}, language=language, device=device, **launch)
    np.testing.assert_array_equal(kw.Runtime(device).plan(result.problem)(-2.0, x, x.copy()), -x)


def test_a_float_is_not_passed_for_a_double():
    with pytest.raises(kw.Error, match="declare the scalar a as f64"):
        kw.tune_kernel("void f(double a, double *y) { *y = a; }", "f", {"a": 0.1, "y": SHORT["y"]}, {}, language="c")


def test_a_gpus_search_starts_with_work_for_all_its_builders(tmp_path):
    (problem,) = read_workload(EXAMPLES / "gemm.toml").problems
    space = TemplateSpace(problem, hardware := Hardware("a GPU", PROFILES["nvidia"]))
    starts = space.warm_starts(Lookup.open(hardware, tmp_path))
    assert starts[0] == space.default and len(starts) == GPU_GUESSES and all(map(space.admit, starts))


def test_built_in_operators_have_no_f64():
    with pytest.raises(kw.InputError, match="not supported"):
        kw.DepthToSpace(input=(1, 4, 2, 2), block=2, dtype="f64")


def test_the_names_that_a_c_file_exports_are_found():
    text = """#define F(x) { x
    static int a(void) { return 0; } int b(int); extern int c; // int d;
    struct point { int x; } e, f[2] = {{1}, {2}}; typedef struct { int y; } g; struct tag { int z; };
    __attribute__((noinline)) float *h(float (*p)[3]) { if (p) { int i; } return 0; } const float j = 1;"""
    assert external_names(code_of(text)) == ["e", "f", "h", "j"]


def test_the_examples_tune_and_their_export_passes_its_test(opencl, tmp_path):
    workload = small_examples(tmp_path)
    printed = succeed("tune", workload, "--trials", 2, "--t4", tmp_path / "t4").out
    assert "Failed" not in printed and len(list((tmp_path / "t4").iterdir())) == 5

    # These are checked against their baselines, which must be right themselves.
    rng, runtime = np.random.default_rng(0), kw.Runtime("opencl")
    gemm, _, reduction, histogram, _ = map(runtime.plan, read_workload(workload).problems)
    a, b, c = rng.random((3, 64, 64), np.float32)
    np.testing.assert_allclose(gemm(64, 64, 64, 2, a, b, 3, c.copy()), 2 * a @ b + 3 * c, rtol=1e-5)
    np.testing.assert_allclose(reduction(4096, a.ravel()), a.sum(), rtol=1e-5)
    data = rng.integers(0, 256, 5000, np.uint8)
    np.testing.assert_array_equal(histogram(5000, data, np.ones(256, np.uint32)), 1 + np.bincount(data, minlength=256))

    succeed("report", "--kernels", workload, "--out", tmp_path / "report.html")
    assert "define LOADS_A" in (tmp_path / "report.html").read_text()
    only = ("--only", "reduction", "--only", "stencil")
    succeed("export", workload, *only, "--no-fallback", "--out", tmp_path / "c")
    assert "2 passed, 0 failed" in exported.make(tmp_path / "c", "check")


WORKLOAD = """
[[kernel]]
source = "sum.c"
entry = ["parts(n, x, partial)", "total(partial, y)"]
flags = ["-I", "../include", '-DNOTE="a b"']
launch = [{ tasks = "threads" }, { tasks = 1 }]
parameters = { threads = [1, 4] }
[kernel.arguments]
n = 64
x = "x.npy"
partial = { shape = "threads", dtype = "f64", role = "scratch" }
y = { shape = 1, dtype = "f64", role = "inout" }
"""
SUM = """#include <zero.h>
const char *note = NOTE;
void parts(int n, const double *x, double *partial, int task) {
    partial[task] = zero();
    for (int i = task; i < n; i += threads) partial[task] += x[i];
}
void total(const double *partial, double *y) { for (int i = 0; i < threads; i++) *y += partial[i]; }
"""


@pytest.fixture
def desk(tmp_path):
    for name, text in {
        "a/sum.toml": WORKLOAD,
        "a/sum.c": SUM,
        "include/zero.h": "int zero(void) { return 0; }",
    }.items():
        (path := tmp_path / "desk" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    np.save(tmp_path / "desk/a/x.npy", X)
    return tmp_path / "desk/a"


def test_a_workload_alone_goes_through_a_generated_folder_to_an_export(desk, tmp_path):
    succeed("generate", desk / "sum.toml", "--out", tmp_path / "folder")
    shutil.rmtree(desk.parent)
    assert "Failed" not in succeed("tune", tmp_path / "folder").out
    assert "tuned" in succeed("export", tmp_path / "folder", "--out", tmp_path / "c").out
    assert " 0 failed" in exported.make(tmp_path / "c", "check")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("source =", "sorce =", "did you mean 'source'"),
        ('"x.npy"', '"sum.c"', "as a .npy file"),
        ('"x.npy"', "[1, 2]", "a number or a NumPy array"),
        ('tasks = "threads"', 'tasks = "open(1)"', "not allowed"),
        ("shape = 1", 'shape = "m"', "unknown name 'm'"),
        ("n = 64", "n = { role = 'scalar' }", "a value"),
    ],
)
def test_a_mistake_in_a_workload_is_named(desk, old, new, message):
    (desk / "sum.toml").write_text(WORKLOAD.replace(old, new))
    assert message in " ".join(run("tune", desk / "sum.toml").err.split())


def test_a_cluster_needs_no_copy_of_the_files(desk):
    distributed = pytest.importorskip("distributed")
    (problem,) = read_workload(desk / "sum.toml").problems
    problem = pickle.loads(pytest.importorskip("cloudpickle").dumps(problem))
    shutil.rmtree(desk.parent)
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        (result,) = kw.tune(problem, "cpu", cluster=cluster.scheduler_address)
    assert (result.error, [m.failure for m in result.measurements]) == (None, [None, None])
