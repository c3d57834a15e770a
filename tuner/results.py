"""What a tuning run reports."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, get_args

from kernelwright.backends.compiler import KILLED
from kernelwright.backends.remote.connection import LOST
from kernelwright.gen.kernel import Variant
from kernelwright.ops import Problem
from kernelwright.tuned.table import Entry, Hardware

FailureKind: TypeAlias = Literal["build", "crash", "timeout", "device", "wrong"]
FAILURES: tuple[FailureKind, ...] = get_args(FailureKind)
OUT_OF_BUDGET = "the budget ran out before it was measured; give the run more time"

# No difference below this share of a time is taken seriously, however steady the samples were.
LEAST_NOISE = 0.02
# The noise that is assumed of a time whose spread was not measured, such as a trial's in the search.
UNMEASURED_NOISE = 0.1

# How a failure's message says that a worker or its compiler was ended by a signal that no kernel raises, or
# that the connection to a board dropped.
_KILLED = re.compile(
    rf"^the worker ended \((Killed|Terminated|Interrupt|Hangup|Quit|Alarm clock)|^.* ({KILLED}|{LOST}),"
)


def was_killed(message: str) -> bool:
    """Whether a failure came from outside: from a user, a job scheduler, the out-of-memory killer or a network."""
    return _KILLED.search(message) is not None


def noise(spread: float | None) -> float:
    """The share by which two times must differ for the difference to count, given the spread of their samples."""
    return max(spread, LEAST_NOISE) if spread else UNMEASURED_NOISE


def within_noise(ratio: float, spread: float | None) -> bool:
    """Whether a ratio of two times is too near 1 to be told from it."""
    return max(ratio, 1 / ratio) <= 1 + noise(spread)


class Trial(NamedTuple):
    """One candidate's outcome: a time in seconds, or the kind of its failure."""

    variant: Variant
    time: float | None
    failure: FailureKind | None = None
    message: str = ""
    digest: str = ""  # of its kernel


class Measurement(NamedTuple):
    """One trial of a search: a time in seconds and the problem's own metrics, or the kind of its failure."""

    variant: Variant
    time: float | None
    failure: FailureKind | None
    message: str
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class Result:
    """One problem's outcome on one kind of device. Times are in seconds.

    If no variant was found to work, `variant` is None and `error` says why.
    """

    problem: Problem
    hardware: Hardware
    variant: Variant | None = None
    time: float | None = None
    spread: float | None = None  # the interquartile range of the time's samples, as a share of it
    default_time: float | None = None  # None if the default failed
    trials: int = 0  # including those of the runs that this one resumed
    failures: Mapping[FailureKind, int] = field(default_factory=dict)
    table: Path | None = None
    error: str | None = None
    measurements: Sequence[Measurement] = field(default=(), repr=False)  # every trial, in order
    _search_times: tuple[float, ...] = field(default=(), repr=False)  # as `comparable_times` gives them

    @property
    def speedup(self) -> float | None:
        """The default's time over the winner's."""
        return self.default_time / self.time if self.default_time and self.time else None

    @property
    def within_noise(self) -> bool:
        """Whether the speed-up is too small to be told from the noise of the measurement."""
        return self.speedup is not None and within_noise(self.speedup, self.spread)

    def write_t4(self, path: str | os.PathLike[str]) -> None:
        """Writes the measurements as JSON, in the T4 format that other autotuners read and write."""
        from kernelwright.tuner.t4 import write_t4

        write_t4(self, Path(path))


def comparable_times(trials: Iterable[Trial], default: Variant | None, entry: Entry) -> tuple[float, ...]:
    """The working trials' times, scaled so that they can stand beside an entry's.

    The machine's speed may differ between the search and the finals. The default ran in both, and so gives the
    factor. If it did not, the winner does. No time ends below the winner's: the finals have compared the fastest
    trials with it, and found none faster.
    """
    times = {trial.variant: trial.time for trial in trials if trial.time}
    links = ((default, entry.default_time), (entry.variant, entry.time))
    scale = next((stored / times[variant] for variant, stored in links if stored and variant and variant in times), 1.0)
    return tuple(max(entry.time, time * scale) for time in times.values())


def with_entry(result: Result, entry: Entry, table: Path) -> Result:
    """The result with the variant and the times that the table holds."""
    return replace(
        result,
        variant=entry.variant,
        time=entry.time,
        spread=entry.spread,
        default_time=entry.default_time,
        table=table,
    )


class Progress(NamedTuple):
    """A problem's state, after each trial and whenever a winner is stored."""

    problem: Problem
    trials: int
    planned: int | None  # None where only the budget limits them
    best: float | None
    default_time: float | None
    failures: int
    fraction: float  # of the whole run
    result: Result | None
