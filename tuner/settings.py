"""What the caller of a run has asked for, on this host and on a cluster alike."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kernelwright.tuner.budget import Budget
from kernelwright.tuner.presets import Effort
from kernelwright.tuner.results import Progress
from kernelwright.tuner.sampler import SamplerChoice


class Settings(NamedTuple):
    tables: Path
    effort: Effort
    budget: Budget  # its clock is already running
    sampler: SamplerChoice
    progress: Callable[[Progress], None] | None
