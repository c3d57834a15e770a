"""A problem whose variants are as slow, or as broken, as their one parameter says."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import kernelwright as kw
from kernelwright.backends import open_device
from kernelwright.gen import render, space
from kernelwright.gen.algorithm import Algorithm, Blueprint
from kernelwright.gen.kernel import Buffer, Launch
from kernelwright.ops import Problem, Tensor
from kernelwright.tuned.table import read_folder
from kernelwright.tuner.journal import read_history

TEMPLATE = """
<% space = dialect.global_ %>
% if how == "misrender":
${1 // 0}
% endif
${dialect.begin("twice")}
    volatile int idle = 0;
    for (int i = 0; i < ${delay}; i++) idle += 1;
% if how == "segfault":
    *(volatile ${space}float *)(size_t)(x[0] > 100) = 1;
% elif how == "hang":
    while (idle >= 0) idle = 1;
% elif how == "misbuild":
    this is not C;
% elif how == "once":
    static int calls;
    if (calls++) return;
% endif
% if how != "nothing":
    for (int i = 0; i < ${problem.size // 8 * 8 if how == "no tail" else problem.size}; i++)
        y[i] = ${3 if how == "wrong" else 2} * x[i];
% endif
% if how == "overrun":
    y[${problem.size}] = 0;
% elif how == "vandal":
    ((${space}float *)x)[0] = 77;
% endif
}
"""


@dataclass(frozen=True, kw_only=True)
class Toy(Problem):
    size: int = 64

    @property
    def inputs(self):
        return (Tensor("x", (self.size,), "f32"),)

    @property
    def outputs(self):
        return (Tensor("y", (self.size,), "f32"),)

    def reference(self, inputs, constants):
        return [2 * inputs[0]]


Toy.op = "toy"  # set afterwards, which keeps it out of the list of operators


class Fatal(kw.CustomProblem):
    """Computing its reference ends the process, as running out of memory would."""

    op, language, parameters = "fatal", "c", {"unused": (1,)}
    template = "${signature} { y[0] = x[0]; }"

    def arguments(self):
        return [kw.Argument("x", 1), kw.Argument("y", 1, role="output")]

    def launch(self, p):
        return 1

    def expected(self, x):
        os._exit(1)


class Twice(Algorithm):
    """A number is a right kernel with that much delay; "5b" has the source of 5. The first is the default."""

    name = "twice"
    open_sizes = True

    def __init__(self, *ways):
        self.ways = ways

    def space(self, problem, target):
        return {"how": self.ways}

    def guesses(self, problem, target):
        return [{"how": self.ways[0]}]

    def cost(self, problem, target, params):
        return 1.0

    def blueprint(self, problem, target, params):
        number = str(params["how"]).removesuffix("b")
        delay = 1000 * int(number) * problem.at_typical_sizes.size // 64 if number.isdecimal() else 0
        launch = Launch("twice", ("x", "y"), ("y",), (1,))
        return Blueprint("toy.mako", {"delay": delay}, (launch,), buffers=(Buffer("spare", "f32", 4, "scratch"),))


def install(*ways, patch=setattr, template=TEMPLATE):
    render._lookup().put_string("/toy.mako", template)
    patch(space, "algorithms", lambda problem, target: {"twice": Twice(*ways)})


def entries(tables):
    return [entry for table in read_folder(Path(tables)).values() for entry in table.entries.values()]


def history(tables, problem=None, device="cpu"):
    return read_history(Path(tables), open_device(device).hardware, (problem or Toy()).to_dict())


def script(folder, ways, call, **options):
    """Starts a plain script, with no __main__ guard, that tunes toys."""
    path = folder / f"script{len(list(folder.glob('script*')))}.py"
    path.write_text(f"import kernelwright as kw\nfrom tests.tuner.toy import *\ninstall(*{ways!r})\n{call}\n")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    return subprocess.Popen([sys.executable, path], env=environment, cwd=folder, text=True, **options)


def workers_under(folder):
    """The live workers and compilers of the runs whose temporary files are in the folder."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"TMPDIR={folder}/kernelwright-tune-".encode() in (process / "environ").read_bytes():
                found[int(process.name)] = (process / "cmdline").read_text()
    return found


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
