"""The exported CPU library, as a C programmer builds and calls it."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kernelwright as kw
from bench.c_library import CLibrary, StatusError
from kernelwright.backends.cpu import host
from kernelwright.gen.export.library import fallback
from kernelwright.ops.dtypes import DTYPES
from tests.support.exported import SANITIZERS, attempt, export, make, results, succeed, untuned
from tests.support.standalone import WARNINGS, require

UP = kw.ConvTranspose(name="up", input=(1, 8, 5, 6), out_channels=4, kernel=4, stride=2, padding=1)
POOL = kw.MaxPool(name="pool", input=(1, 3, 6, 10), kernel=2, indices=True, dtype="f16")
BLOCKS = kw.BatchToSpace(name="blocks", input=(4, 2, 3, 5), block=2, runtime_block=True)
BILINEAR = kw.Upsample(name="bilinear", input=(1, 1, 4, 4), scale=2, mode="bilinear")
GROUPED = {"input": (1, 6, 3, 4), "out_channels": 4, "kernel": (2, 3), "groups": 2, "layout": "NHWC"}
OPERAND_CASES = [
    kw.ConvTranspose(name="per channel", **GROUPED, stride=2, dtype="u8", activation=("clip", -0.525, 0.875)),
    kw.Conv(name="asymmetric", **GROUPED, dtype="i8", weight_dtype="u8", activation="relu6"),
    kw.Conv(name="half", **GROUPED, dtype="f16"),
    kw.Upsample(name='zeros "é" */ ??/ \\', input=(1, 2, 3, 3), scale=2, mode="zeros", dtype="i16"),
]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder with spaces")
    return export(folder, [UP, POOL, BLOCKS], [untuned(host()[1]), fallback("c")])


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = export(tmp_path_factory.mktemp("shared"), [*OPERAND_CASES, BILINEAR], [untuned(host()[1])])
    make(folder, "all", "check", flags="-O1")
    return CLibrary(folder / "build/libkw_kernels.so")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_it_builds_without_warnings_and_passes_its_self_test(project, compiler):
    require(compiler)
    found = results(make(project, "all", "check", f"CC={compiler}", f"BUILD={compiler}"))
    for name in ("up", "pool", "blocks"):
        assert (found[name, host()[1].profile], found[name, "portable"]) == ("chosen", "ok")
    assert succeed(project / compiler / "examples/cpu").startswith("ran up as ")


def test_misuse_gets_a_status_and_nothing_leaks_or_strays_under_sanitizers(project):
    require("gcc")
    assert "0 failed" in make(project, "check", "CC=gcc", "BUILD=sanitized", flags=SANITIZERS)
    wraps = "-Wl,--wrap=malloc,--wrap=calloc,--wrap=posix_memalign"
    sources = Path(__file__).with_name("api.c"), "sanitized/libkw_kernels.a"
    succeed("gcc", *WARNINGS, *SANITIZERS.split(), "-Iinclude", *sources, wraps, "-fopenmp", "-lm", cwd=project)
    succeed(project / "a.out")


def test_two_exports_link_into_one_cpp_program_through_cmake(tmp_path):
    require("g++", "cmake")
    for prefix, scale in (("near", 2), ("far", 3)):
        problem = kw.Upsample(name="up", input=(1, 1, 1, 2), scale=scale)
        export(tmp_path / prefix, [problem], [untuned(host()[1]), fallback("c")], prefix)
    calls = "".join(
        f"""{{
            const {p}_kernel *kernel;
            {p}_plan *plan;
            if ({p}_find("up", &kernel) != {p.upper()}_OK || {p}_create(kernel, nullptr, nullptr, &plan)) return 1;
            if ({p}_run(plan, inputs, outputs, scratch, sizeof scratch)) return 2;
            std::printf("%g %zu\\n", y[2], kernel->outputs[0].bytes);
            {p}_destroy(plan);
        }}"""
        for p in ("near", "far")
    )
    (tmp_path / "main.cpp").write_text(
        '#include <cstdio>\n#include "near_kernels.h"\n#include "far_kernels.h"\n'
        "static float x[] = {5, 7}, y[18], scratch[4096];\n"
        f"int main() {{ const void *inputs[] = {{x}}; void *outputs[] = {{y}}; {calls} }}\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.16)\nproject(app C CXX)\nadd_compile_options({' '.join(WARNINGS)})\n"
        "add_subdirectory(near)\nadd_subdirectory(far)\nadd_executable(app main.cpp)\n"
        "target_compile_options(app PRIVATE -std=c++11 -Wpedantic)\n"
        "target_link_libraries(app PRIVATE near_kernels far_kernels)\n"
    )
    succeed("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DFAR_OPENMP=OFF")
    succeed("cmake", "--build", tmp_path / "build", "-j2")
    assert succeed(tmp_path / "build/app") == "7 32\n5 72\n"
    for prefix in ("near", "far"):
        symbols = succeed("nm", "-gj", "--defined-only", tmp_path / f"build/{prefix}/lib{prefix}_kernels.a").split()
        assert all(symbol.startswith(f"{prefix}_") for symbol in symbols if symbol.isidentifier())


@pytest.mark.parametrize(("name", "dtype"), [("up", "float"), ("pool", "uint16_t")])
def test_the_self_test_notices_one_wrong_element(project, tmp_path, name, dtype):
    require("gcc")
    make(project, "check", "CC=gcc", "BUILD=gcc")
    copy = shutil.copytree(project, tmp_path / "copy")
    runtime, call = copy / "src/cpu.c", "run_alone(step, plan->threads);"
    spoil = f'if (!strcmp(kernel->name, "{name}")) (({dtype} *)outputs[0])[17] += 1;'
    runtime.write_text(runtime.read_text().replace(call, f"{call} {spoil}"))
    run = attempt("make", "-s", "check", "CC=gcc", "BUILD=gcc", cwd=copy)
    assert run.returncode != 0
    assert {kernel for (kernel, _), verdict in results(run.stdout).items() if verdict == "FAILED"} == {name}


def computed(library, problem, operands, inputs):
    y = np.empty(problem.output_shape, DTYPES[problem.dtype].numpy)
    library.bind(problem.name, operands, inputs, [y])()
    return y


@pytest.mark.parametrize("order", ["IOHW", "OIHW", "OHWI"])
@pytest.mark.parametrize("problem", OPERAND_CASES[:3], ids=lambda problem: problem.name)
def test_plain_weights_bias_and_scales_give_what_python_gives(library, problem, order):
    rng = np.random.default_rng(1)
    inputs, operands = problem.sample_inputs(rng), problem.sample_operands(rng)
    shape = {"IOHW": (6, 2, 2, 3), "OIHW": (4, 3, 2, 3), "OHWI": (4, 2, 3, 3)}[order]
    operands |= {"weights": operands["weights"].reshape(shape), "weights_order": order}
    if order == "OHWI":
        del operands["bias"]
    (expected,) = problem.reference(inputs, problem.prepare(**operands))
    slack = 0 if problem.quantized else 5e-3
    np.testing.assert_allclose(computed(library, problem, operands, inputs), expected, rtol=slack, atol=slack)


@pytest.mark.parametrize(
    ("case", "change"),
    [
        (0, {"input_quant": None}),
        (0, {"input_quant": kw.Quant(0.1, 256)}),
        (0, {"output_quant": kw.Quant(1e30)}),
        (0, {"weight_quant": kw.Quant(0.1, 3)}),
        (1, {"weight_quant": kw.Quant([0.1] * 4)}),
        (3, {"input_quant": kw.Quant(1, 40000)}),
    ],
)
def test_quantization_that_python_refuses_is_refused(library, case, change):
    problem, rng = OPERAND_CASES[case], np.random.default_rng(1)
    operands = problem.sample_operands(rng) | change
    with pytest.raises(kw.InputError):
        problem.prepare(**operands)
    with pytest.raises(StatusError, match="a scale or a zero point"):
        computed(library, problem, operands, problem.sample_inputs(rng))


def test_a_kernel_that_multiplies_flushes_subnormals_and_leaves_the_callers_mode(library):
    tiny = np.full(BILINEAR.input_shape, 1e-40, np.float32)
    assert not computed(library, BILINEAR, {}, [tiny]).any()
    assert (tiny * 2).all()


def test_a_problem_is_found_in_any_spelling_but_never_with_another_meaning(library):
    text = "op=conv input=1,6,3,4 out_channels=4 kernel=2,3 groups=2 layout=NHWC dtype=f16"
    for same in (text, f" {text.upper()}\n", f"stride=1 padding=0,0 {text} dilation=1,1"):
        assert library.name_of(same) == "half"
    assert library.name_of("op=upsample input=1,2,3,3 scale=2 mode=zeros dtype=i16") == OPERAND_CASES[3].name
    for other in (text.replace(" groups=2", ""), f"{text} stride=2", f"{text} strides=1", text.replace("2,3", "2"), ""):
        with pytest.raises(StatusError, match="no exported kernel"):
            library.name_of(other)
