"""The options of a tuning run. A run on this host, a run on a cluster and each Dask task all take this one object."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kernelwright.backends.remote.board import Board
from kernelwright.tuner.budget import Budget
from kernelwright.tuner.presets import Effort
from kernelwright.tuner.results import Progress
from kernelwright.tuner.sampler import SamplerChoice


class Settings(NamedTuple):
    device: str | None
    threads: int | None
    tables: Path
    effort: Effort
    budget: Budget  # its clock is already running
    sampler: SamplerChoice
    progress: Callable[[Progress], None] | None
    board: Board | None = None  # the other machine that has the device
