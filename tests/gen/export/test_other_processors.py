"""Exports for processors that are not present, under qemu."""

import platform
import random
from dataclasses import replace

import pytest

import kernelwright as kw
from kernelwright.backends.compiler import FLAGS
from kernelwright.gen.export.library import Device, Library, fallback
from kernelwright.gen.export.project import project_files, write_project
from kernelwright.gen.registry import ALGORITHMS, load
from kernelwright.gen.render import render
from kernelwright.gen.target import PROFILES
from kernelwright.ops.dtypes import DTYPES
from kernelwright.ops.problem import operators
from tests.support.exported import ARM, export, make, results, succeed, untuned
from tests.support.problems import draw_problem, draw_variant, registered
from tests.support.standalone import ARM_CORES, require

UP = kw.ConvTranspose(name="up", input=(1, 8, 3, 5), out_channels=4, kernel=2, stride=2, dtype="i8")


def small_problem(rng, path, dtype, target):
    """One to which the algorithm applies, if it takes the dtype at all."""
    listed = [op for known, ops, _ in ALGORITHMS if known == path for op in ops]
    ops = [op for op in listed if dtype in getattr(operators()[op], "dtypes", ("f32", "f16"))]
    found = []
    for _ in range(300 if ops and load(path).suits(target) else 0):
        if load(path).applies(problem := draw_problem(rng, rng.choice(ops), dtype=dtype), target):
            found.append(problem)
        if len(found) == 3:
            break
    return min(found, key=lambda problem: problem.flops + problem.bytes_moved, default=None)


def arm_cases():
    """Each C algorithm in each dtype on both profiles; where they get the same source, on each in turn.

    bf16 differs from f16 only in its conversions, so every fourth algorithm is enough for it.
    """
    profiles, cases = [PROFILES["neon"], PROFILES["neon-dot"]], {}
    for number, path in enumerate(registered("c")):
        for dtype in (name for name in DTYPES if name != "bf16" or number % 4 == 0):
            sources = set()
            profiles.reverse()
            for target in profiles:
                rng = random.Random(f"{path} {dtype}")
                if problem := small_problem(rng, path, dtype, target):
                    variant = draw_variant(rng, load(path), problem, target)
                    if (source := render(problem, target, variant).body) not in sources:
                        sources.add(source)
                        cases[path, dtype, target.profile] = problem, variant
    return cases


@pytest.mark.parametrize("profile", ["neon", "neon-dot"])
def test_every_c_algorithm_is_right_on_aarch64_in_every_dtype(profile, tmp_path, all_arm_cases):
    assert {path for path, _, _ in all_arm_cases} == {p for p in registered("c") if load(p).suits(PROFILES["neon"])}
    cases = {f"{path} {dtype}": case for (path, dtype, where), case in all_arm_cases.items() if where == profile}
    variants = dict(cases.values())
    device = Device(profile, PROFILES[profile], lambda problem: (variants[problem], "tuned"))
    library = Library({name: problem for name, (problem, _) in cases.items()}, [device])
    write_project(tmp_path, project_files(library, "kw", FLAGS))
    processor = {"neon": "cortex-a53", "neon-dot": "neoverse-n1"}[profile]
    found = results(make(tmp_path, "check", *ARM, f"RUN=qemu-aarch64 -cpu {processor}"))
    assert found == {(name, profile): "chosen" for name in cases}


@pytest.fixture(scope="module")
def all_arm_cases():
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    return arm_cases()


@pytest.fixture(scope="module")
def for_all(tmp_path_factory):
    devices = [untuned(PROFILES[name]) for name in ("avx2", "avx512-vnni", *ARM_CORES)]
    return export(tmp_path_factory.mktemp("all"), [UP], [fallback("c"), *devices])


def chosen(output):
    (profile,) = (profile for (_, profile), verdict in results(output).items() if verdict == "chosen")
    return profile


def test_an_x86_processor_gets_the_richest_kernel_that_it_runs(for_all):
    require("qemu-x86_64")
    if platform.machine() != "x86_64":
        pytest.skip("this is not an x86 machine")
    for processor, profile in {"Nehalem": "portable", "Haswell": "avx2", "Haswell,-f16c": "portable"}.items():
        output = make(for_all, "check", f"RUN=qemu-x86_64 -cpu {processor}")
        assert chosen(output) == profile
        assert results(output)["up", "avx512-vnni"] == results(output)["up", "neon"] == "skipped"


def test_the_same_project_picks_the_richest_kernel_that_an_aarch64_core_runs(for_all):
    require("aarch64-linux-gnu-gcc", "qemu-aarch64")
    for processor, profile in {"cortex-a53": "neon", "neoverse-n1": "neon-fp16", "max": "neon-bf16"}.items():
        assert chosen(make(for_all, "check", *ARM, "BUILD=arm", f"RUN=qemu-aarch64 -cpu {processor}")) == profile


def test_a_32_bit_program_gets_32_bit_kernels_even_on_a_64_bit_core(for_all):
    require("arm-linux-gnueabihf-gcc", "qemu-arm")
    tools = "CC=arm-linux-gnueabihf-gcc", "LDFLAGS=-static", "BUILD=arm32"
    for processor, profile in {"cortex-a9,neon=off": "portable", "cortex-a9": "neon32", "max": "neon32-fma"}.items():
        assert chosen(make(for_all, "check", *tools, f"RUN=qemu-arm -cpu {processor}")) == profile


def test_of_tables_for_one_instruction_set_that_with_the_nearest_threads_serves(tmp_path):
    require("gcc")
    problem, portable = kw.Upsample(name="up", input=(1, 2, 4, 16), scale=2), PROFILES["portable"]
    export(tmp_path, [problem], [untuned(replace(portable, cores=cores), f"x{cores}") for cores in (1, 16)])
    example = tmp_path / "examples/cpu.c"
    example.write_text(example.read_text().replace("->parameters", "->device"))
    make(tmp_path, "build/examples/cpu", "CC=gcc", flags="-O0")
    for threads, device in {"2": "x1", "12": "x16"}.items():
        assert succeed(tmp_path / "build/examples/cpu", OMP_NUM_THREADS=threads) == f"ran up as {device}\n"
