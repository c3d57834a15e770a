"""Users' own kernels."""

import json
import pickle
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from tests.support.cli import run, succeed

EXAMPLES = Path(__file__).parents[2] / "examples" / "own_kernels"
SCALE = "${signature} { for (int i = task; i < ${size}; i += ${tasks}) y[i] = x[i] * 2; }"
X = np.arange(8, dtype=np.float32)


class Scale(kw.CustomProblem):
    op = "scale_by_two"
    language = "c"
    template = SCALE
    parameters = {"tasks": (1, 2)}

    size: int
    dtype: str = "f32"
    axes: tuple = ()

    def arguments(self):
        return [kw.Argument("x", self.size), kw.Argument("y", self.size, role="output")]

    def launch(self, p):
        return p.tasks

    def expected(self, x):
        x *= 2
        return x


@pytest.mark.parametrize(("example", "needs"), [("fir", ()), ("transpose", ("opencl",))])
def test_the_worked_examples_run(example, needs, request, capsys):
    for fixture in needs:
        request.getfixturevalue(fixture)
    runpy.run_path(str(EXAMPLES / f"{example}.py"), run_name="__main__")
    assert "(tuned)" in capsys.readouterr().out


def test_an_own_kernel_goes_from_a_workload_through_a_generated_folder_to_a_warm_runtime(tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "desk")
    succeed("generate", tmp_path / "desk" / "fir.toml", "--variants", 2, "--out", tmp_path / "folder")
    shutil.rmtree(tmp_path / "desk")
    assert "GFLOP/s" in succeed("tune", tmp_path / "folder").out
    code = """
import sys, numpy as np, kernelwright as kw
from fir import Fir
plan = kw.Runtime().plan(Fir(length=480_000, taps=63), weights=np.ones(63, np.float32))
print(plan.origin, set(plan(np.ones(480_062, np.float32)).tolist()), {"mako", "optuna"} & set(sys.modules))
"""
    command = [sys.executable, "-B", "-c", f"import sys; sys.path.append({str(EXAMPLES)!r})\n{code}"]
    cold, warm = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert cold.startswith("tuned {63.0}") and warm == "tuned {63.0} set()\n"


def test_editing_the_template_retires_the_binary_and_the_entry(tmp_path, monkeypatch):
    monkeypatch.setattr(Scale, "template", tmp_path / "scale.mako")
    Scale.template.write_text(SCALE)
    kw.tune([Scale(size=8)], trials=1)
    assert kw.Runtime().plan(Scale(size=8)).origin == "tuned"

    Scale.template.write_bytes(SCALE.replace("* 2", "* 3").encode("utf-8-sig"))
    plan = kw.Runtime().plan(Scale(size=8))
    assert plan.origin == "default"
    np.testing.assert_array_equal(plan(X), 3 * X)

    monkeypatch.setattr(Scale, "expected", lambda self, x: 3 * x)
    kw.tune([Scale(size=8)], trials=1)
    assert kw.Runtime().plan(Scale(size=8)).origin == "tuned"
    assert len(json.loads(succeed("show", "--json", "--tables", kw.files.user_folder("tables")).out)) == 1


def test_editing_the_launch_leaves_no_stale_kernel(monkeypatch):
    monkeypatch.setattr(Scale, "template", "${signature} { y[task] = x[task]; }")
    for tasks in (2, 8):
        monkeypatch.setattr(Scale, "launch", lambda self, p, tasks=tasks: tasks)
        y = kw.Runtime().plan(Scale(size=8))(X + 1, out=np.zeros_like(X))
        assert np.count_nonzero(y) == tasks


def test_a_pickled_problem_carries_its_template(tmp_path, monkeypatch):
    monkeypatch.setattr(Scale, "template", tmp_path / "scale.mako")
    Scale.template.write_text(SCALE)
    sent = pickle.dumps(Scale(size=8))
    Scale.template.unlink()
    np.testing.assert_array_equal(kw.Runtime().plan(pickle.loads(sent))(X), 2 * X)


def test_fields_have_one_form_however_they_are_given():
    assert Scale(size=np.int64(8), dtype="Float32", axes=[1, 2]) == Scale(size=8, axes=(1, 2))
    with pytest.raises(kw.InputError, match="size must be a whole number"):
        Scale(size="8")


def test_work_groups_beyond_the_device_are_not_legal():
    transpose = runpy.run_path(str(EXAMPLES / "transpose.py"))["Transpose"](rows=9, columns=9)
    variants = VariantSpace(transpose, PROFILES["mobile-gpu"]).all()
    assert max(v.params["tile"] ** 2 // v.params["rows_per_item"] for v in variants) == 256


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("language", "metal", "must be 'c', 'opencl' or 'cuda'"),
        ("language", "opencl", "has no c kernel"),
        ("template", "scale.mako", "must be given as a Path"),
        ("template", Path("gone.mako"), r"cannot read.*gone\.mako"),
        ("template", "${signature} { ${sise} }", "'sise' is not defined"),
        ("template", "${signature} {\n${1 // 0} }", "at line 2: ZeroDivisionError"),
        ("template", "${signature} {\n% for i in range(2):\n}", "SyntaxException"),
        ("template", "${signature} { oops }", "could not compile"),
        ("parameters", {"tasks": 4}, "must list whole numbers"),
        ("parameters", {"local": (1,)}, "cannot have a parameter named 'local'"),
        ("legal", lambda self, p: False, "no legal variant"),
        ("launch", lambda self, p: p.task, r"test_custom\.py, line \d+: AttributeError"),
        ("launch", lambda self, p: 1.5, "number of tasks must be a whole number"),
        ("arguments", lambda self: [kw.Argument("x", 8)], "role='output'"),
    ],
)
def test_a_mistake_in_a_definition_is_named(monkeypatch, setting, value, message):
    monkeypatch.setattr(Scale, setting, value)
    with pytest.raises(kw.Error, match=message):
        kw.Runtime().plan(Scale(size=8))


def test_a_built_in_operator_cannot_be_redefined():
    with pytest.raises(kw.InputError, match="built-in"):
        type("Mine", (kw.CustomProblem,), {"op": "conv"})


def test_a_fault_in_a_workloads_script_gets_its_line_and_no_traceback(tmp_path):
    (tmp_path / "mine.py").write_text("import kernelwright\nundefined\n")
    (tmp_path / "work.toml").write_text('kernels = "mine.py"\n[[problem]]\nop = "mine"\n')
    outcome = run("tune", tmp_path / "work.toml")
    assert outcome.status == 2 and "mine.py, line 2: NameError" in outcome.err


def test_a_method_that_would_hide_one_of_kernelwrights_is_refused():
    with pytest.raises(kw.InputError, match=r"cannot define 'reference'.*expected"):
        type("Mistaken", (kw.CustomProblem,), {"op": "mistaken", "reference": lambda self, x: x})


class Namesake(Scale):
    """Its members and its template use words that built-in problems and templates use too."""

    op = "namesake"
    template = """
enum { SIZES = ${size}, SIZES_PARAMETER = ${periods} };
${signature} { for (int extent = task; extent < SIZES; extent += ${size_symbols}) y[extent] = x[extent] * ${at_sizes}; }
"""
    parameters = {"size_symbols": (1, 2)}
    _fields = ("mine",)

    periods: int = 1
    at_sizes: int
    with_typical: bool = False
    sample_elements: int = 5

    def launch(self, p):
        return p.size_symbols

    def input_windows(self, x):
        return x.reshape(2, -1)

    def windowed_reference(self, x):
        return self.input_windows(x) * self.at_sizes

    def expected(self, x):
        return self.windowed_reference(x).ravel()


def test_an_own_kernel_may_use_the_words_of_built_in_ones(tmp_path):
    problem = Namesake(size=8, at_sizes=3)
    (result,) = kw.tune([problem], tables=tmp_path, trials=1)
    assert result.variant and not result.failures
    assert np.array_equal(kw.Runtime(tables=tmp_path).plan(problem)(X), 3 * X)
    (tmp_path / "work.toml").write_text('[[problem]]\nop = "namesake"\nsize = 8\nat_sizes = 3\n')
    succeed("export", tmp_path / "work.toml", "--no-fallback", "--out", tmp_path / "project")
    subprocess.run(["make", "-C", tmp_path / "project", "check", "CFLAGS=-O0"], capture_output=True, check=True)
