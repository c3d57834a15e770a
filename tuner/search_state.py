"""The state of one problem's search: its trials so far, and which variant to try next."""

import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from kernelwright.backends.device import Device
from kernelwright.errors import Error
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import Entry
from kernelwright.tuner.features import Config
from kernelwright.tuner.journal import Journal, journal_path
from kernelwright.tuner.objective import Objective
from kernelwright.tuner.results import (
    OUT_OF_BUDGET,
    FailureKind,
    Result,
    Trial,
    comparable_times,
    was_killed,
    with_entry,
)
from kernelwright.tuner.sampler import Search
from kernelwright.tuner.search_space import SearchSpace
from kernelwright.tuner.settings import Settings

# A large space is listed in steps: for LISTING_SECONDS, after every RELIST_TRIALS trials.
LISTING_SECONDS, RELIST_TRIALS = 0.5, 16


def as_config(variant: Variant) -> Config:
    """The variant as the sampler sees it. The algorithm is one more parameter, under a name that no other can have."""
    return {"(algorithm)": variant.algorithm, **variant.params}


class SearchState:
    def __init__(self, space: SearchSpace, device: Device, settings: Settings) -> None:
        self.space, self._effort, self._sampler = space, settings.effort, settings.sampler
        self.objective = Objective(space.problem)
        self.trials: dict[Variant, Trial] = {}
        self.exhausted = False
        self._pending: dict[Variant, Kernel] = {}
        self._passed_over: set[Variant] = set()
        self._queue: list[Variant] = []
        self._search: Search | None = None
        self._index: dict[Variant, int] = {}
        self._listed_at = 0
        path = journal_path(settings.tables, space.hardware, space.problem.to_dict())
        self._journal = Journal(path, f"{device.toolchain}, tolerance {space.problem.tolerance}", space.generator_id)
        self._resume()
        self._sources = {trial.digest: variant for variant, trial in self.trials.items()}

    def _resume(self) -> None:
        """Loads the earlier trials whose source is unchanged. Failures that may not recur are queued for a retry."""
        earlier = self._journal.earlier
        if not any(trial.time for trial, _ in earlier):
            return  # if nothing at all worked, the machine may have been at fault
        for trial, generator_id in earlier:
            if self.space.admit(trial.variant) != trial.variant:
                continue
            same_generator = generator_id is not None and generator_id == self.space.generator_id
            if trial.failure and not self._is_conclusive(trial):
                self._queue.append(trial.variant)
            elif same_generator or self._digest(trial.variant) == trial.digest:
                self.trials[trial.variant] = trial

    def _is_conclusive(self, trial: Trial) -> bool:
        """Whether a failure was the variant's own fault, rather than the machine's at that moment."""
        if trial.failure == "device" or was_killed(trial.message):
            return False
        # A compiler can run out of memory, and a busy machine can miss a time limit. These count once they recur.
        return trial.failure in ("wrong", "crash") or trial.variant in self._journal.failed_twice

    def _digest(self, variant: Variant) -> str:
        try:
            return self.space.kernel(variant).digest
        except Error:
            return ""

    @property
    def planned(self) -> int | None:
        """How many trials the problem will get, as far as is known. None means that only the budget limits them."""
        most, size = self._effort.trials, len(self._index) - len(self._passed_over)
        if self._index and self.space.all_listed and (most is None or size <= max(most, self._effort.exhaustive_up_to)):
            return size if most or math.isinf(self._effort.budget) else None
        return most

    @property
    def finished(self) -> bool:
        return self.exhausted or (self.planned is not None and len(self.trials) >= self.planned)

    @property
    def failures(self) -> dict[FailureKind, int]:
        return dict(Counter(trial.failure for trial in self.trials.values() if trial.failure))

    def ranking(self) -> list[Trial]:
        """The trials that worked, the best first."""
        return sorted((trial for trial in self.trials.values() if trial.time), key=self._score)

    def _score(self, trial: Trial) -> float:
        return self.objective.score(trial.variant, trial.time) if trial.time else math.inf

    def warm_up(self, lookup: Lookup) -> None:
        self._queue = self.space.warm_starts(lookup) + self._queue

    def propose(self, deadline: float) -> Kernel | None:
        """The next kernel to try, whose source no earlier trial had. The caller must `record` or `withdraw` it."""
        while (variant := self._next(deadline)) is not None:
            if kernel := self._new_kernel(variant):
                return kernel
            if time.monotonic() > deadline:
                break
        return None

    def offer(self, variant: Variant) -> Kernel | None:
        """As `propose`, for a variant that the caller has chosen. None if it is not new, or no trials are left."""
        if self._is_known(variant) or self._is_full:
            return None
        self._claim(variant)
        return self._new_kernel(variant)

    def _is_known(self, variant: Variant) -> bool:
        return any(variant in known for known in (self.trials, self._pending, self._passed_over))

    @property
    def _is_full(self) -> bool:
        return self.planned is not None and len(self.trials) + len(self._pending) >= self.planned

    def _new_kernel(self, variant: Variant) -> Kernel | None:
        try:
            kernel = self._pending[variant] = self.space.kernel(variant)
        except Error as error:
            self.record(Trial(variant, None, "build", str(error)))
            return None
        if self._sources.setdefault(kernel.digest, variant) != variant:
            self.pass_over(kernel)
            return None
        return kernel

    def pass_over(self, kernel: Kernel) -> None:
        """Takes back a kernel that is not worth a trial, for good."""
        del self._pending[kernel.variant]
        self._passed_over.add(kernel.variant)
        self._tell(kernel.variant, None)

    def _next(self, deadline: float) -> Variant | None:
        if self._effort.exhaustive_up_to and len(self.trials) + len(self._pending) >= (self.planned or 0):
            self._current_search()  # the space may be small enough to be measured whole
        if self._is_full:
            return None
        while self._queue:
            variant = self._queue.pop(0)
            if not self._is_known(variant):
                self._claim(variant)
                return variant
        while (index := self._current_search().ask()) is None and not self.space.all_listed:
            if time.monotonic() > deadline:
                return None
            self._search = None
        self.exhausted = index is None and not self._pending
        return None if index is None else self._variants[index]

    def _current_search(self) -> Search:
        """The sampler's search over the variants that are listed so far.

        Listing a large space takes seconds, so it starts only after the warm starts, and goes in steps. Until it is
        complete, the search covers a random part of the space and the neighbours of the best variants.
        """
        outdated = not self.space.all_listed and len(self.trials) >= self._listed_at + RELIST_TRIALS
        if self._search is None or outdated:
            endless = self._effort.trials is None and math.isinf(self._effort.budget)
            leaders = [trial.variant for trial in self.ranking()[:3]]
            self.space.extend(math.inf if endless else LISTING_SECONDS, leaders)
            self._listed_at = len(self.trials)
            known = {**self.space.listed, **{v: self.space.cost(v) for v in (*self.trials, *self._pending)}}
            self._variants = list(known)
            self._index = {variant: i for i, variant in enumerate(known)}
            configs = list(map(as_config, known))
            self._search = Search(configs, self._sampler, len(self.trials), list(known.values()))
            for variant, trial in self.trials.items():
                self._tell(variant, self._score(trial))
            for variant in self._passed_over:
                self._tell(variant, None)
            for variant in self._pending:
                self._claim(variant)
        return self._search

    def _claim(self, variant: Variant) -> None:
        if self._search and variant in self._index:
            self._search.ask(self._index[variant])

    def _tell(self, variant: Variant, value: float | None) -> None:
        if self._search and variant in self._index:
            self._search.tell(self._index[variant], value)

    def record(self, trial: Trial) -> None:
        """Adds a trial. It replaces an earlier trial of the same variant, as when a finalist fails."""
        self._pending.pop(trial.variant, None)
        self._tell(trial.variant, self._score(trial))
        self.trials[trial.variant] = trial
        self._sources.setdefault(trial.digest, trial.variant)
        self._journal.add(trial)

    def result(self, winner: tuple[Entry, Path] | None) -> Result:
        """`winner` is the problem's entry and its table."""
        trials = self.trials.values()
        result = Result(self.space.problem, self.space.hardware, trials=len(trials), failures=self.failures)
        result = replace(result, measurements=self.objective.measurements(trials))
        if winner:
            times = comparable_times(trials, self.space.default, winner[0])
            return with_entry(replace(result, _search_times=times), *winner)
        if first := next((trial for trial in trials if trial.failure), None):
            error = f"none of the {len(trials)} variants that were tried works; {first.variant} "
            return replace(result, error=f"{error}failed ({first.failure}): {first.message}")
        return replace(result, error=OUT_OF_BUDGET)

    def withdraw(self, kernel: Kernel) -> None:
        """Takes back a kernel for which the time ran out. It is proposed again in a later time slice."""
        del self._pending[kernel.variant]
        self._tell(kernel.variant, None)
        self._queue.append(kernel.variant)
