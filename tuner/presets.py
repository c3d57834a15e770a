"""The limits of a run's search: its budget, its number of trials and the presets for that number."""

import math
from typing import NamedTuple

from kernelwright.errors import InputError
from kernelwright.ops import fields

# The trials for each problem; None is the whole space.
PRESETS = {"rapid": 16, "normal": 60, "exhaustive": None}


class Effort(NamedTuple):
    budget: float  # seconds for the whole run, or inf
    trials: int | None  # for each problem
    exhaustive_up_to: int  # a space with at most this many variants is measured completely

    @classmethod
    def of(cls, budget: float | None, trials: int | None, preset: str | None) -> "Effort":
        """`trials` overrides the preset's. A budget alone sets no limit on trials."""
        seconds = math.inf if budget is None else fields.number("budget", budget)
        if budget is not None and not 0 < seconds < math.inf:
            raise InputError(f"budget must be a positive number of seconds, not {budget!r}")
        if preset is None:
            preset = "normal" if budget is None else "exhaustive"
        usual = PRESETS[fields.choice("preset", preset, list(PRESETS))]
        if trials is not None:
            return cls(seconds, fields.integer("trials", trials), 0)
        return cls(seconds, usual, 3 * (usual or 0) // 2)
