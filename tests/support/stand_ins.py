"""Runs kernels for x86's extensions, such as AMX, on a processor that lacks them. stand_ins.h has the instructions."""

import dataclasses
from pathlib import Path

from kernelwright.backends.cpu import CpuDevice, host
from kernelwright.gen.dialects import compiler_flags
from kernelwright.gen.target import EXTENSIONS, PROFILES, Target

HEADER = Path(__file__).with_suffix(".h").read_text()


class WideTarget(Target):
    """AVX-512's vectors and rates, and so its indexing, without its instructions. The compiler splits the vectors."""

    vector_bytes, registers = 64, 32

    @property
    def rates(self):
        return dataclasses.replace(PROFILES[self.profile], cores=self.cores).rates


def stand_in_target(target):
    """What to render for in place of an x86 target with extensions: itself, if this processor has all the rest."""
    if host().target.runs(target.without(EXTENSIONS)):
        return target
    return WideTarget("c", target.profile, target.features.intersection(EXTENSIONS), target.cores)


def with_stand_ins(kernel):
    """A kernel that was rendered for a `stand_in_target`, as this processor can build and run it."""
    extensions = {f"-m{feature}" for feature in EXTENSIONS}
    flags = [flag for flag in kernel.flags if flag not in extensions]
    flags = flags or [*compiler_flags(host().target.without(EXTENSIONS)), "-Wno-psabi"]
    return dataclasses.replace(kernel, body=HEADER + kernel.body, flags=(*flags, "-O1"))  # which builds sooner


class StandInDevice(CpuDevice):
    """This processor, posing as one of the profile. Render for its `target`."""

    def __init__(self, profile, threads=3):
        super().__init__(threads, stand_in_target(PROFILES[profile]))

    def build(self, kernel, cache):
        return super().build(with_stand_ins(kernel), cache)
