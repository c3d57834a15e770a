"""What a tuning run reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, get_args

from kernelwright.gen.kernel import Variant
from kernelwright.ops import Problem
from kernelwright.tuned.table import Entry, Hardware

FailureKind: TypeAlias = Literal["build", "crash", "timeout", "device", "wrong"]
FAILURES: tuple[FailureKind, ...] = get_args(FailureKind)
OUT_OF_BUDGET = "the budget ran out before it was measured; give the run more time"


class Trial(NamedTuple):
    """One candidate's outcome: a time in seconds, or the kind of its failure."""

    variant: Variant
    time: float | None
    failure: FailureKind | None = None
    message: str = ""
    digest: str = ""  # of its kernel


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
    trials: int = 0  # with those of the runs that this one resumed
    failures: Mapping[FailureKind, int] = field(default_factory=dict)
    table: Path | None = None
    error: str | None = None

    @property
    def speedup(self) -> float | None:
        """Over the default."""
        return self.default_time / self.time if self.default_time and self.time else None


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
