"""One export for x86, Arm and a mobile GPU, built with other people's toolchains."""

import platform
import re

import pytest

from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import fallback
from kernelwright.gen.export.project import write_project
from kernelwright.gen.target import PROFILES
from kernelwright.model.export import model_project
from kernelwright.model.workload import read_model
from tests.support.exported import make, require_opencl_for_c, succeed, untuned
from tests.support.models import Builder
from tests.support.standalone import WARNINGS, require

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are an x86 machine's compilers")

NO_OPENCL = "OpenCL is left out: there is no OpenCL library"
# Other tests check optimised kernels.
QUICK = "-O0"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    net, folder = Builder(), tmp_path_factory.mktemp("toolchains")
    network = read_model(net.model(net("Relu", net.up(net.input((1, 4, "h", 6)), 4, 4, 2, 2)))).network("NCHW")
    devices = [untuned(PROFILES[name]) for name in ("avx2", "neon-dot", "neon32", "mobile-gpu")]
    write_project(folder, model_project(network, [*devices, fallback("c")], "kw", FLAGS)[1])
    return folder


def assert_runs_on_the_cpu_alone(output, profile):
    assert set(re.findall(r"ok .* on (\S+) \(chosen\)", output)) == {profile}
    assert "model on the CPU" in output and output.count(NO_OPENCL) == 2


@pytest.mark.parametrize(
    ("compiler", "flags", "emulator", "profile"),
    [
        ("aarch64-linux-gnu-gcc", "-march=armv8-a+crc -mcpu=cortex-a53+crc", "qemu-aarch64", "neon-dot"),
        ("arm-linux-gnueabihf-gcc", "-march=armv6+fp -marm", "qemu-arm", "neon32"),
        ("clang", "--target=aarch64-linux-gnu -march=armv8-a", "qemu-aarch64", "neon-dot"),
    ],
)
def test_it_cross_compiles_for_arm_and_passes_with_no_opencl(project, compiler, flags, emulator, profile):
    require(compiler, emulator)
    options = f"CC={compiler}", f"BUILD={compiler}", "LDFLAGS=-static", f"RUN={emulator}"
    assert_runs_on_the_cpu_alone(make(project, "all", "check", *options, flags=f"{QUICK} {flags}"), profile)
    built = {path.name.split("_")[0] for path in (project / compiler / "kernels").iterdir()}
    assert built == {profile.split("-")[0], "portable", "mobile"}


def test_mingw_builds_programs_and_a_dll_that_need_only_windows(project):
    require("x86_64-w64-mingw32-gcc")
    checks = "mingw/check/kernels.exe", "mingw/check/model.exe"
    make(project, "all", *checks, "CC=x86_64-w64-mingw32-gcc", "BUILD=mingw", flags=QUICK)
    for name in ("libkw_kernels.dll", "bench.exe"):
        headers = succeed("x86_64-w64-mingw32-objdump", "-p", project / "mingw" / name)
        assert set(re.findall(r"DLL Name: (\S+)", headers)) == {"KERNEL32.dll", "msvcrt.dll"}
        assert "CreateThread" in headers


def test_musl_builds_it_and_it_passes_on_threads(project):
    require("musl-gcc")
    flags = f"{QUICK} -march=x86-64-v2"
    output = make(project, "all", "check", "CC=musl-gcc", "BUILD=musl", flags=flags, OMP_NUM_THREADS="3")
    assert output.count(NO_OPENCL) == 2 and "model on the CPU" in output and "0 failed" in output
    symbols = succeed("nm", project / "musl/check/model")
    assert "pthread_create" in symbols and "GOMP" not in symbols


def test_x86_kernels_keep_out_of_the_red_zone(project):
    commands = make(project, "-n", "CC=gcc", "BUILD=listed").splitlines()
    kernels = [command for command in commands if "-c kernels/" in command]
    assert kernels and all("-mno-red-zone" in command for command in kernels)


def test_cmake_cross_compiles_from_a_toolchain_file_with_a_clang_target(project, tmp_path):
    """This is how the Android NDK's file names its compiler."""
    require("cmake", "clang", "arm-linux-gnueabihf-gcc", "qemu-arm")
    settings = {
        "SYSTEM_NAME": "Linux",
        "C_COMPILER": "clang",
        "C_COMPILER_TARGET": "arm-linux-gnueabihf",
        "C_FLAGS_INIT": f'"{" ".join(WARNINGS)} -march=armv7-a -mthumb"',
        "EXE_LINKER_FLAGS_INIT": "-static",
        "CROSSCOMPILING_EMULATOR": "qemu-arm",
    }
    (tmp_path / "toolchain").write_text("".join(f"set(CMAKE_{name} {value})\n" for name, value in settings.items()))
    succeed("cmake", "-S", project, "-B", tmp_path, f"-DCMAKE_TOOLCHAIN_FILE={tmp_path / 'toolchain'}")
    succeed("cmake", "--build", tmp_path, "-j2", "--target", "check_kernels", "check_model")
    assert_runs_on_the_cpu_alone(succeed("ctest", "-V", cwd=tmp_path), "neon32")


def test_in_cmake_only_a_program_that_calls_opencl_itself_depends_on_it(project, tmp_path):
    require_opencl_for_c()
    calls = {"plain": "kw_cl_destroy(0)", "own": "clFinish(0), kw_cl_destroy(0)"}
    lines = ["cmake_minimum_required(VERSION 3.16)", "project(app C)", f'add_subdirectory("{project}" library)']
    lines.append(f"target_compile_options(kw_kernels PRIVATE {QUICK})")
    for name, call in calls.items():
        (tmp_path / f"{name}.c").write_text(f'#include "kw_kernels.h"\nint main(void) {{ {call}; }}\n')
        lines += [f"add_executable({name} {name}.c)", f"target_link_libraries({name} PRIVATE kw_kernels)"]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    succeed("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--no-as-needed")
    succeed("cmake", "--build", tmp_path / "build", "-j2")
    assert ["libOpenCL" in succeed("readelf", "-d", tmp_path / "build" / name) for name in calls] == [False, True]
