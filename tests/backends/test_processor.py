"""A processor is named by the cores that the process may use, and keeps the tables of its former name."""

import dataclasses
import pickle

import pytest

import kernelwright as kw
from kernelwright.backends.processor import APPLE_HWCAP, Processor, identify
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Entry, Hardware, own_entries, store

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
