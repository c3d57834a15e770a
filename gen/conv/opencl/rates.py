"""Rough speeds of a class of device. They rank variants before any is timed, and need be no better than that."""

from functools import lru_cache
from typing import NamedTuple

from kernelwright.gen.target import Target


class Rates(NamedTuple):
    clock: float  # cycles a second
    lanes: int  # multiply-adds a cycle in one compute unit
    bandwidth: float  # bytes a second, to and from the device's memory
    launch: float  # seconds


@lru_cache(maxsize=16)
def rates(target: Target) -> Rates:
    if target.has("cpu"):
        return Rates(3e9, 16, 1e10 * target.cores**0.5, 1e-5)
    if target.has("nvidia"):
        return Rates(1.7e9, 128, 2.3e10 * target.cores, 3e-6)
    if target.has("local_memory"):
        return Rates(1.5e9, 64, 1e10 * target.cores, 5e-6)
    return Rates(8e8, 32, 3e9 * target.cores, 3e-5)
