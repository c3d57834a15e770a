"""An exported model with open sizes: its arithmetic in C, its reshape step, and the sizes of its self-test."""

import ctypes
import itertools
import math
import operator
from pathlib import Path

import numpy as np
import pytest

from kernelwright.backends.compiler import FLAGS
from kernelwright.backends.cpu import host
from kernelwright.gen.export.project import write_project
from kernelwright.gen.render import TEMPLATES
from kernelwright.gen.target import PROFILES
from kernelwright.model.export import model_project, self_test_sizes
from kernelwright.model.workload import read_model
from kernelwright.ops.sizes import FUNCTIONS, symbol
from tests.support import cli
from tests.support.exported import SANITIZERS, attempt, make, require_opencl_for_c, succeed, untuned
from tests.support.models import Builder, assert_agree, expected, random_inputs, saved
from tests.support.standalone import WARNINGS

OK, MEMORY, SHAPE = 0, 4, 11
N, H, W = symbol("n", 1), symbol("h", 16), symbol("w", 24)
ODD_NAME = 'skip "é" %s */ ??/ \\ \x1b'

# A shape, the reshape's status, its number of allocations, and parts of its message.
RESHAPES = [
    ("1,3,6,10", OK, 1, []),
    ("1,3,7,10", SHAPE, 0, ['skip "é" %s */ ??/ \\', r"\x1b", "must be"]),
    ("1,3,1,10", SHAPE, 0, ["maxpool", "must be at least"]),
    ("1,4,6,10", SHAPE, 0, ["axis 1 of the input 'x' must be 3, not 4"]),
    ("0,3,6,10", SHAPE, 0, ["axis 0 of the input 'x' must be at least 1, not 0"]),
    ("1,3,-6,10", SHAPE, 0, ["axis 2 of the input 'x' must be at least 1, not -6"]),
    ("1,3,6,4294967306", SHAPE, 0, ["must be at most 2147483647, not 4294967306"]),
    ("1,3,40000,40000", SHAPE, 0, ["elements", "must be at most", "not 4800000000"]),
    ("2000000000,3,2000000000,2000000000", SHAPE, 0, ["elements", "overflows 64 bits"]),
    ("!2,3,34,22", MEMORY, 1, ["bytes: out of memory"]),
    ("2,3,34,22", OK, 1, []),
    ("2,3,34,22", OK, 0, []),
    ("!1,3,2,2", OK, 0, []),
]


@pytest.mark.parametrize("language", ["c", "opencl"])
def test_one_program_runs_a_unet_at_three_sizes_and_goes_on_after_bad_ones(language, tmp_path, request):
    wraps, environment, target = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign", {}, host()[1]
    libraries = ["-fopenmp", "-lm"]
    if language == "opencl":
        request.getfixturevalue("opencl")
        require_opencl_for_c()
        wraps, target = f"{wraps},--wrap=clCreateBuffer", PROFILES["cpu-driver"]
        libraries, environment = ["-lOpenCL", "-lm"], {"ASAN_OPTIONS": "detect_leaks=0"}  # the driver's own
    net = Builder()
    skip = net.block(net.input(("n", 3, "h", "w")), 3, 4)
    low = net.block(net("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2]), 4, 8)
    joined = net("Concat", skip, net.up(low, 8, 4, 2, 2), axis=1)
    net.nodes[-1].name = ODD_NAME
    path, folder = saved(net.model(net("Sigmoid", net.conv(joined, 8, 2, 3))), tmp_path), tmp_path / "out"
    network = read_model(path, {"x": (N, 3, H, W)}).network("NCHW")
    write_project(folder, model_project(network, [untuned(target)], "kw", FLAGS)[1])
    make(folder, "build/libkw_kernels.a", "CC=gcc", flags=SANITIZERS)
    sources = Path(__file__).with_name("model_api.c"), "build/libkw_kernels.a"
    succeed("gcc", *WARNINGS, *SANITIZERS.split(), "-I.", "-Iinclude", *sources, wraps, *libraries, cwd=folder)
    (values := random_inputs({"x": 5000})["x"]).tofile(folder / "x.raw")

    output = succeed(folder / "a.out", *(row[0] for row in RESHAPES), cwd=folder, **environment)
    runs = [line.split("|")[1:] for line in output.splitlines() if line.startswith("run|")]
    for number, ((text, status, allocations, parts), (*numbers, lengths, message)) in enumerate(
        zip(RESHAPES, runs, strict=True)
    ):
        assert list(map(int, numbers)) == [status, allocations], (text, message)
        assert all(part in message for part in parts) and bool(message) == bool(parts), message
        if status == OK:
            shape = tuple(map(int, text.lstrip("!").split(",")))
        y = np.fromfile(folder / f"y{number}.raw", np.float32).reshape([*map(int, lengths.split(","))])
        wanted = expected(path, {"x": values[: math.prod(shape)].reshape(shape)})
        assert_agree(dict.fromkeys(wanted, y), wanted)


def test_the_self_test_runs_three_sizes_and_the_example_takes_shapes_that_agree(tmp_path):
    net = Builder()
    y = net("Mul", net("Add", net.input((1, 2, 5, "w")), net.input((1, 2, 5, "w"), "z")), net.random(2, 5, 1))
    path, folder = saved(net.model(y), tmp_path), tmp_path / "out"
    outcome = cli.succeed("export", path, "--no-fallback", "--prefix", "net", "--out", folder)
    assert "reshape it before its first run" in outcome.out
    report = make(folder, "all", "check", flags="-O0").splitlines()
    assert len({line.partition(" has ")[0] for line in report if line.startswith("model on the CPU")}) == 3

    inputs = random_inputs({"x": (1, 2, 5, 7), "z": (1, 2, 5, 7)})
    for name, array in inputs.items():
        array.tofile(folder / name)

    def example(*shapes):
        options = [word for shape in shapes for word in ("--shape", shape)]
        return attempt(folder / "build/examples/model", *options, "model.weights", "x", "z", "y", cwd=folder)

    assert example("1,2,5,7", "1,2,5,7").stdout == "1,2,5,7\n"
    assert_agree({y: np.fromfile(folder / "y", np.float32).reshape(1, 2, 5, 7)}, expected(path, inputs))
    assert "(Add): to match 'x', axis 3 of 'z' must be 7, not 8" in example("1,2,5,7", "1,2,5,8").stderr
    assert "a length for each of the input's axes" in example("1,2,5", "1,2,5,7").stderr
    assert "is needed for each input" in example().stderr


def test_some_layers_of_an_open_model_are_exported_at_their_typical_sizes(tmp_path):
    net = Builder()
    path = saved(net.model(net("Dropout", net("Relu", net.input((1, 1, "h", "w"))), 0.5, True)), tmp_path)
    outcome = cli.succeed("export", path, "--shape", "x=1,1,4,any", "--no-fallback", "--out", tmp_path / "out")
    assert "fixed at the typical sizes (width 256)" in " ".join(outcome.err.split())
    assert "resize" not in (tmp_path / "out/src/table.c").read_text()
    assert "0 failed" in make(tmp_path / "out", "check", flags="-O0")


def test_the_arithmetic_in_c_is_pythons_or_reports_an_overflow(tmp_path):
    class Sizing(ctypes.Structure):
        _fields_ = (("lengths", ctypes.c_void_p), ("layer", ctypes.c_void_p), ("overflowed", ctypes.c_bool))

    succeed("gcc", "-O2", "-shared", "-fPIC", TEMPLATES / "export/src/sizes.c", "-o", tmp_path / "sizes.so")
    library = ctypes.CDLL(tmp_path / "sizes.so")
    numbers = [-(2**63), 0, *(sign * n for sign in (1, -1) for n in (1, 2, 3, 7, 64, 2**31 - 1, 2**32, 2**63 - 1))]
    functions = {**FUNCTIONS, "add": operator.add, "multiply": operator.mul}
    del functions["measured"]  # it only marks a symbol, so no program calls it
    for name, function in functions.items():
        in_c = library[f"kw_size_{name}"]
        in_c.restype = ctypes.c_int64
        for operands in itertools.product(numbers, repeat=1 if name in ("multiplier", "shift") else 2):
            sizing, wanted = Sizing(), function(*operands)
            found = in_c(ctypes.byref(sizing), *map(ctypes.c_int64, operands))
            fits = -(2**63) <= wanted < 2**63 and not (name == "multiplier" and operands[0] > 2**32)
            assert (None if sizing.overflowed else found) == (wanted if fits else None), (name, operands)


def test_the_self_tests_sizes_meet_the_models_rules(tmp_path):
    net = Builder()
    x = net.input(("n", 1, "h", "w"))
    y = net("Add", x, net.up(net("MaxPool", x, kernel_shape=[8, 8], strides=[8, 8]), 1, 1, 8, 8))
    small, typical, between = self_test_sizes(read_model(saved(net.model(y), tmp_path)).network("NCHW"))
    assert (small["batch"], typical["batch"], between["batch"]) == (1, 1, 2)
    for side in ("height", "width"):
        assert small[side] < between[side] < typical[side] and small[side] % 8 == between[side] % 8 == 0
