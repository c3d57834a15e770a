"""A processor's name and profile, from what a process can see of it. This machine and a board share these rules."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kernelwright.backends import compiler
from kernelwright.backends.cache import Cache
from kernelwright.errors import BuildError, DeviceError
from kernelwright.gen.target import AMX, EXTENSIONS, PROFILES, Target, best_profile
from kernelwright.tuned.table import Hardware

# Arm's features by their bits in AT_HWCAP, and from 64 on in AT_HWCAP2. Unlike /proc/cpuinfo, those describe the
# process: they are right for a 32-bit program on a 64-bit core, and under an emulator.
HWCAP_BITS: dict[str, dict[str, int]] = {
    "aarch64": {"neon": 1, "fp16": 10, "dotprod": 20, "i8mm": 64 + 13, "bf16": 64 + 14},
    "arm": {"neon32": 12, "vfpv4": 16},
}
# macOS has no hwcaps. These stand for what all of Apple's processors have.
APPLE_HWCAP = sum(1 << HWCAP_BITS["aarch64"][feature] for feature in PROFILES["neon-fp16"].features)
# What every processor of an architecture has. It is all that is known on a system other than Linux.
_BASELINES = {"x86_64": {"sse2"}, "aarch64": {"neon"}}
# Where the name of a feature in /proc/cpuinfo is not the compiler's.
_FEATURE_NAMES = {
    "sse4_1": "sse4.1",
    "avx_vnni": "avxvnni",
    "avx512_vnni": "avx512vnni",
    "avx512_bf16": "avx512bf16",
    "amx_tile": "amx-tile",
    "amx_bf16": "amx-bf16",
    "amx_int8": "amx-int8",
    "asimd": "neon",
    "asimddp": "dotprod",
}

# Arm's own cores, by their part numbers.
_ARM_IMPLEMENTER = "0x41"
_ARM_CORES = {
    "0xc07": "Cortex-A7",
    "0xc09": "Cortex-A9",
    "0xc0f": "Cortex-A15",
    "0xd03": "Cortex-A53",
    "0xd04": "Cortex-A35",
    "0xd05": "Cortex-A55",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd09": "Cortex-A73",
    "0xd0a": "Cortex-A75",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
    "0xd0d": "Cortex-A77",
    "0xd40": "Neoverse-V1",
    "0xd41": "Cortex-A78",
    "0xd44": "Cortex-X1",
    "0xd46": "Cortex-A510",
    "0xd47": "Cortex-A710",
    "0xd48": "Cortex-X2",
    "0xd49": "Neoverse-N2",
    "0xd4d": "Cortex-A715",
    "0xd4e": "Cortex-X3",
    "0xd4f": "Neoverse-V2",
    "0xd80": "Cortex-A520",
    "0xd81": "Cortex-A720",
    "0xd82": "Cortex-X4",
}
# The little cores of a hybrid Intel processor, as in "16-23". /proc/cpuinfo does not tell them from the big ones.
_INTEL_LITTLE_CORES = "/sys/devices/cpu_atom/cpus"


class Processor(NamedTuple):
    """What a process sees."""

    architecture: str  # of the process, as compilers name it
    machine: str  # of the system, as `uname -m` names it
    cores: frozenset[int]  # those that it may use
    hwcap: int  # AT_HWCAP, with AT_HWCAP2 from bit 64 on
    lines: Callable[[str], Iterator[str]]  # reads one of the system's files. A missing one is empty
    may_use_amx: bool = False  # whether the system granted the process's request


def identify(processor: Processor) -> Hardware:
    """The cores that the process may use as one device, with the best profile that they run."""
    first = next(_listed_cores(processor), {})
    if processor.architecture in HWCAP_BITS:
        bits = HWCAP_BITS[processor.architecture]
        features = {feature for feature, bit in bits.items() if processor.hwcap >> bit & 1}
    else:
        features = _listed_features(first) - (set() if processor.may_use_amx else AMX)
    best = best_profile(features | _BASELINES.get(processor.architecture, set()))
    if processor.architecture in HWCAP_BITS and "flags" in first:  # /proc/cpuinfo is that of an x86 host
        return Hardware(f"{processor.architecture} emulated on {_numbered_name(processor, first)}", best)
    kinds = _arm_kinds(processor) if processor.architecture in HWCAP_BITS else _x86_kinds(processor, first)
    name = " + ".join(kind if len(kinds) == 1 else f"{count} {kind}" for kind, count in sorted(kinds.items()))
    hardware = Hardware(name or processor.machine, best)
    # An earlier system may have refused AMX, and earlier releases knew no extension.
    for lacking in (AMX, EXTENSIONS):
        if (lesser := best.without(lacking)) != best:
            hardware = hardware.formerly(hardware.name, lesser.profile)
    return hardware.formerly(_numbered_name(processor, first), _first_profile(_listed_features(first)))


def within_compiler(hardware: Hardware) -> Hardware:
    """The device with a lesser profile, if the compiler or its assembler is too old for an extension."""
    for lacking in ((), AMX, EXTENSIONS):
        if _compiler_knows(target := hardware.target.without(lacking)):
            break
    lesser = Hardware(hardware.name, target)
    lesser.former = hardware.former
    return lesser


def _compiler_knows(target: Target) -> bool:
    """With no compiler, whether the cache was filled for the target's extensions, and so holds their probe."""
    probe = extension_probe(target)
    try:
        return not probe or compiler.optional_library(*probe, Cache()) is not None
    except (BuildError, DeviceError):  # it builds nothing now. If that lasts, the first kernel will report it
        return True


def extension_probe(target: Target) -> tuple[str, tuple[str, ...]] | None:
    """A source and flags that build only if the compiler knows the target's extensions; None if it has none."""
    features = sorted(target.features & EXTENSIONS.keys())
    statements = "".join(f'__asm__("{EXTENSIONS[feature].sample}");' for feature in features)
    flags = [f"-march=armv8.2-a+{feature}" if target.is_arm else f"-m{feature}" for feature in features]
    source = f"void tried(void) {{\n#ifdef TRIED\n{statements}\n#endif\n}}\n"
    return (source, (*flags, "-DTRIED")) if features else None


def cache_sizes(processor: Processor) -> list[str]:
    """The data caches of the last core, which is usually a big one, as in "L2 512K"."""
    found = []
    for index in range(5):
        folder = f"/sys/devices/system/cpu/cpu{max(processor.cores)}/cache/index{index}"
        kind, level, size = ("".join(processor.lines(f"{folder}/{name}")).strip() for name in ("type", "level", "size"))
        if size and kind != "Instruction":
            found.append(f"L{level} {size}")
    return found


def _listed_cores(processor: Processor) -> Iterator[dict[str, str]]:
    """The paragraphs of /proc/cpuinfo. Each takes Linux a while to write, so they are read only as needed."""
    facts: dict[str, str] = {}
    for line in processor.lines("/proc/cpuinfo"):
        if line.strip():
            key, _, value = line.partition(":")
            facts[key.strip()] = value.strip()
        elif facts:
            yield facts
            facts = {}
    if facts:
        yield facts


def _listed_features(facts: dict[str, str]) -> set[str]:
    return {_FEATURE_NAMES.get(name, name) for name in facts.get("flags", facts.get("Features", "")).split()}


def _numbered_name(processor: Processor, facts: dict[str, str]) -> str:
    """Virtual machines give several generations one name, and Arm gives none: the numbers tell them apart."""
    numbers = [facts[key] for key in ("cpu family", "model", "CPU implementer", "CPU part") if key in facts]
    name = " ".join(facts.get("model name", processor.machine).split())
    return f"{name} ({'/'.join(numbers)})" if numbers else name


def _first_profile(features: set[str]) -> str:
    """The profile under which the first tables of a processor were stored, when Arm had only two."""
    if "neon" in features:
        return "neon-dot" if "dotprod" in features else "neon"
    return best_profile(features - EXTENSIONS.keys()).profile


def _arm_kinds(processor: Processor) -> Counter[str]:
    """How many cores of each kind the process may use."""
    kinds: Counter[str] = Counter()
    for facts in _listed_cores(processor):
        # Old kernels describe all cores in one last paragraph, which has no number.
        if "CPU part" in facts and ("processor" not in facts or int(facts["processor"]) in processor.cores):
            implementer, part = facts.get("CPU implementer"), facts["CPU part"]
            known = _ARM_CORES.get(part) if implementer == _ARM_IMPLEMENTER else None
            kinds[known or f"{processor.architecture} ({implementer}/{part})"] += 1
    return kinds


def _x86_kinds(processor: Processor, first: dict[str, str]) -> Counter[str]:
    name, little = _numbered_name(processor, first), set[int]()
    for span in "".join(processor.lines(_INTEL_LITTLE_CORES)).replace(",", " ").split():
        low, _, high = span.partition("-")
        little.update(range(int(low), int(high or low) + 1))
    return Counter(f"{name} E-core" if core in little else name for core in processor.cores)
