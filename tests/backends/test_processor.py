"""A processor is named by the cores that the process may use, and keeps the tables of its former name."""

import dataclasses
import pickle
import platform
from pathlib import Path

import pytest

import kernelwright as kw
from kernelwright.backends.cache import Cache
from kernelwright.backends.cpu import CpuDevice
from kernelwright.backends.processor import APPLE_HWCAP, Processor, identify, within_compiler
from kernelwright.gen.render import render
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import EXTENSIONS, PROFILES
from kernelwright.ops import problem_from_dict
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Entry, Hardware, own_entries, read_table, store

NEON, DOT = 1 << 1, 1 << 20
RK3588 = "".join(
    f"processor\t: {core}\nFeatures\t: fp asimd asimddp\nCPU implementer\t: 0x41\nCPU part\t: {part}\n\n"
    for core, part in enumerate(["0xd05"] * 4 + ["0xd0b"] * 4)
)
INTEL = "processor : 0\ncpu family : 6\nmodel : 183\nmodel name : Core  i7\nflags : sse2 sse4_1 avx2 fma f16c\n\n"


def seen(cpuinfo, cores, architecture="aarch64", hwcap=NEON | DOT, files=()):
    files = {"/proc/cpuinfo": cpuinfo, **dict(files)}
    machine = "x86_64" if architecture == "x86_64" else "aarch64"
    return identify(Processor(architecture, machine, frozenset(cores), hwcap, lambda p: files.get(p, "").splitlines()))


@pytest.mark.parametrize(
    ("cores", "name"),
    [(range(4), "Cortex-A55"), (range(4, 8), "Cortex-A76"), (range(2, 8), "2 Cortex-A55 + 4 Cortex-A76")],
)
def test_big_and_little_cores_are_different_devices(cores, name):
    assert seen(RK3588, cores) == (name, PROFILES["neon-dot"])


def test_an_unknown_core_is_named_by_its_numbers():
    assert seen(RK3588.replace("0x41", "0x51"), [7]).name == "aarch64 (0x51/0xd0b)"


def test_intels_little_cores_are_a_device_of_their_own():
    hybrid = {"/sys/devices/cpu_atom/cpus": "4-6,7\n"}
    assert seen(INTEL, range(8), "x86_64") == ("Core i7 (6/183)", PROFILES["avx2"])
    assert seen(INTEL, range(4), "x86_64", files=hybrid).name == "Core i7 (6/183)"
    assert seen(INTEL, range(4, 8), "x86_64", files=hybrid).name == "Core i7 (6/183) E-core"


def test_a_32_bit_process_on_a_64_bit_core_gets_no_aarch64_profile():
    assert seen(RK3588, range(4), "arm", hwcap=2**32 - 1).target.profile not in ("neon", "neon-dot")


@pytest.mark.parametrize(
    ("architecture", "hwcap", "profile"),
    [
        ("aarch64", 0x887, "neon"),  # a Cortex-A72
        ("aarch64", 0x10119FFF, "neon-fp16"),  # a Neoverse N1
        ("aarch64", 0x10119FFF | 0x2000 << 64, "neon-i8mm"),
        ("aarch64", APPLE_HWCAP, "neon-fp16"),
        ("arm", 0x81D6, "portable"),  # an ARM11
        ("arm", 0x8B8D6, "neon32"),  # a Cortex-A9
        ("arm", 0x3FB0D6, "neon32-fma"),  # a Cortex-A53 under a 32-bit system
    ],
)
def test_the_hwcaps_give_the_best_profile_and_the_former_ones_table_stays(architecture, hwcap, profile):
    hardware = seen(RK3588, range(4), architecture, hwcap)
    assert hardware.target == PROFILES[profile]
    assert hardware.owns(Hardware("aarch64 (0x41/0xd05)", PROFILES["neon-dot"]))


def test_an_emulator_has_its_own_features_and_is_no_real_processor():
    assert seen(INTEL, [0], hwcap=NEON) == ("aarch64 emulated on Core i7 (6/183)", PROFILES["neon"])


def test_a_system_with_no_cpuinfo_gets_its_architectures_baseline():
    assert seen("", [0], hwcap=0) == ("aarch64", PROFILES["neon"])


def test_a_table_under_the_former_name_stays_the_devices_own_until_it_has_a_newer_entry(tmp_path):
    big = pickle.loads(pickle.dumps(seen(RK3588, range(4, 8))))
    old = Hardware("aarch64 (0x41/0xd05)", PROFILES["neon-dot"])
    problem = kw.Conv(input=(1, 8, 8, 8), out_channels=8, kernel=3)
    space = VariantSpace(problem, big.target)
    for hardware, variant in zip((old, big), space.guesses()[1:3], strict=True):
        entry = Entry(problem.to_dict(), "", variant, space.algorithms[variant.algorithm].version, 1.0, 0.0, None, "")
        store(tmp_path, hardware, [entry])
        assert Lookup.open(big, tmp_path).choose(problem) == (variant, "tuned")
        assert [entry.variant for entry in own_entries(tmp_path, big).values()] == [variant]
    assert not big.with_target(dataclasses.replace(big.target, cores=2)).owns(old)


AVX2 = "sse2 sse4_1 avx2 fma f16c"
COOPER_LAKE = f"{AVX2} avx512f avx512bw avx512dq avx512vl avx512_vnni avx512_bf16"
SAPPHIRE_RAPIDS = f"{COOPER_LAKE} avx_vnni amx_bf16 amx_tile amx_int8"


def xeon(flags=SAPPHIRE_RAPIDS, model=143, may_use_amx=True, name="Intel(R) Xeon(R) Processor"):
    files = {"/proc/cpuinfo": ["cpu family : 6", f"model : {model}", f"model name : {name}", f"flags : {flags}"]}
    hardware = identify(Processor("x86_64", "x86_64", frozenset([0]), 0, lambda p: files.get(p, ()), may_use_amx))
    return hardware.with_target(dataclasses.replace(hardware.target, cores=16))


@pytest.mark.parametrize(
    ("flags", "may_use_amx", "profile", "former"),
    [
        (f"{AVX2} avx_vnni", False, "avx2-vnni", "avx2"),
        (COOPER_LAKE, False, "avx512-bf16", "avx512-vnni"),
        (SAPPHIRE_RAPIDS, False, "avx512-bf16", "avx512-vnni"),
        (SAPPHIRE_RAPIDS, True, "amx", "avx512-vnni"),
        (SAPPHIRE_RAPIDS, True, "amx", "avx512-bf16"),
    ],
)
def test_a_processor_with_extensions_keeps_the_table_of_its_profile_without_them(flags, may_use_amx, profile, former):
    hardware = xeon(flags, may_use_amx=may_use_amx)
    assert hardware.target.profile == profile
    assert hardware.owns(Hardware(hardware.name, dataclasses.replace(PROFILES[former], cores=16)))


def test_an_arm_core_with_bf16_keeps_the_table_of_its_profile_without_it():
    hardware = seen(RK3588, range(4), hwcap=0x10119FFF | 0x6000 << 64)
    assert hardware.target.profile == "neon-bf16"
    assert hardware.owns(Hardware("Cortex-A55", PROFILES["neon-i8mm"]))


@pytest.mark.parametrize("model", [143, 207])
def test_each_released_entry_of_a_xeon_with_amx_still_chooses_its_variant(model):
    (path,) = (Path(__file__).parents[1] / "fixtures/release1/shipped_tables").glob(f"*-6-{model}-*")
    table = read_table(path)
    lookup = Lookup(xeon(model=model), [table])
    for entry in table.entries.values():
        problem = problem_from_dict(entry.problem)
        stored = VariantSpace(problem, table.hardware.target).admit(entry.variant, entry.version)
        variant, origin = lookup.choose(problem)
        assert (origin, variant.algorithm) == ("tuned", stored.algorithm)
        assert stored.params.items() <= variant.params.items()
    assert Lookup(xeon(name="Xeon Platinum"), [table]).has_entry(problem)


@pytest.mark.parametrize(("unknown", "profile"), [("-mamx-tile", "avx512-bf16"), ("-mavx512bf16", "avx512-vnni")])
def test_an_old_compiler_gets_a_lesser_profile_and_is_asked_once(unknown, profile, tmp_path, monkeypatch):
    if platform.machine() != "x86_64":
        pytest.skip("this is not an x86 machine")
    assert within_compiler(xeon()).target.profile == "amx"
    old, calls = tmp_path / "cc", tmp_path / "calls"
    old.write_text(f'#!/bin/sh\necho >>"{calls}"\ncase "$*" in *{unknown}*) exit 1;; esac\nexec cc "$@"\n')
    old.chmod(0o755)
    monkeypatch.setenv("CC", str(old))
    hardware, asked = within_compiler(xeon()), calls.read_text()
    assert (hardware.target.profile, hardware.target.cores, hardware.former) == (profile, 16, xeon().former)
    assert (within_compiler(xeon()), calls.read_text()) == (hardware, asked)


@pytest.mark.parametrize("profile", ["avx512-vnni", "amx"])
def test_with_no_compiler_a_device_gets_the_profile_that_its_cache_was_filled_for(profile, tmp_path, monkeypatch):
    if platform.machine() != "x86_64":
        pytest.skip("this is not an x86 machine")
    monkeypatch.setenv("KERNELWRIGHT_CACHE", str(tmp_path))
    CpuDevice.precompile(PROFILES[profile], [], Cache())
    monkeypatch.setenv("CC", "no-such-compiler")
    assert within_compiler(xeon()).target.profile == profile


def test_a_kernel_that_uses_no_extension_is_that_of_the_profile_without_them():
    problem = kw.Upsample(input=(1, 2, 4, 16), scale=2)
    for profile in ("avx2-vnni", "amx", "neon-bf16"):
        targets = PROFILES[profile], PROFILES[profile].without(EXTENSIONS)
        first, second = (render(problem, target, VariantSpace(problem, target).default()) for target in targets)
        assert (first.body, first.flags) == (second.body, second.flags)
