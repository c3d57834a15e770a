"""Made-up devices and table entries."""

import dataclasses

import kernelwright as kw
from kernelwright.gen.space import VariantSpace
from kernelwright.gen.target import PROFILES
from kernelwright.tuned.table import Entry, Hardware


def hardware(name="Chip", profile="avx2", cores=4):
    return Hardware(name, dataclasses.replace(PROFILES[profile], cores=cores))


def layer(size=16, **fields):
    return kw.ConvTranspose(**{"input": (1, 16, size, size), "out_channels": 16, "kernel": 2, "stride": 2} | fields)


def entry(problem, device, variant=None, time=1e-3, **changes):
    space = VariantSpace(problem, device.target)
    variant = variant or space.default()
    version = space.algorithms[variant.algorithm].version
    made = Entry(problem.to_dict(), problem.name, variant, version, time, 0.01, 2e-3, "cc 1.0")
    return made._replace(**changes)
