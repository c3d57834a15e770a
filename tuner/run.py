"""A tuning run on one device of this host."""

import dataclasses
import math
import time
from collections.abc import Sequence
from contextlib import suppress

from kernelwright.backends.compiler import require_compiler
from kernelwright.backends.device import Device
from kernelwright.errors import Error
from kernelwright.runtime.runtime import require_memory
from kernelwright.tuned.lookup import Lookup
from kernelwright.tuned.table import store
from kernelwright.tuner.budget import Slot
from kernelwright.tuner.candidates import Generated, Item, candidates_of, problem_of
from kernelwright.tuner.ceilings import record_ceilings, stored_ceilings
from kernelwright.tuner.explore import Exploration
from kernelwright.tuner.finals import Finals, Winner
from kernelwright.tuner.ledger import Ledger
from kernelwright.tuner.process import OutOfTime
from kernelwright.tuner.results import OUT_OF_BUDGET, Progress, Result, with_entry
from kernelwright.tuner.settings import Settings
from kernelwright.tuner.workshop import Limits, Workshop, require_room_to_check

# The finals take this share of a visit, within these bounds in seconds.
_FINALS_SHARE, _FINALS_LEAST, _FINALS_MOST = 0.1, 0.2, 2.0
# Seconds for further races on a disturbed machine: in one visit, and in a run, up to this share of its budget.
SPARE_A_VISIT, _SPARE_A_RUN, _SPARE_SHARE = 5.0, 60.0, 0.1
# A run of this many seconds can spare the time to measure the device's ceilings.
_CEILINGS_AFFORDED = 45


class _Job:
    """One distinct problem's part in the run."""

    def __init__(self, item: Item, device: Device) -> None:
        self.problem = problem_of(item)
        require_memory(self.problem, device)
        require_room_to_check(self.problem)
        self.candidates = candidates_of(item, device.target)
        self.limits = Limits(self.problem, device)
        self.count = 0  # how often the workload has it
        self.ledger: Ledger | None = None
        self.winner: Winner | None = None
        self.overhead = 0.0

    @property
    def stake(self) -> float:
        if self.ledger and self.ledger.finished:
            return 0.0
        if not self.ledger or not self.winner:
            # One that had no turn comes first. One on which all has failed gets what the others leave.
            return 1e-9 if self.ledger and self.ledger.trials else 1.0
        # A problem that has had many trials, in this run or before, has less left to gain.
        return self.count * self.winner.entry.time / (1 + len(self.ledger.trials) / 50) ** 2


class Run:
    def __init__(self, items: Sequence[Item], device: Device, settings: Settings) -> None:
        self._device, self._settings = device, settings
        self._tables, self._budget = settings.tables, settings.budget
        self._jobs: dict[str, _Job] = {}
        for item in items:
            key = problem_of(item).key
            if key not in self._jobs:
                self._jobs[key] = _Job(item, device)
            self._jobs[key].count += 1
        self._visited = 0
        self._spare = min(_SPARE_A_RUN, _SPARE_SHARE * self._budget.seconds)

    def results(self) -> dict[str, Result]:
        """Tunes. The results are by the problems' keys."""
        if self._device.target.language == "c":
            require_compiler()
        store(self._tables, self._device.hardware, [])  # finds a damaged or read-only table before any work
        with Workshop(self._device, self._settings.effort.trials) as workshop:
            if _CEILINGS_AFFORDED < self._budget.seconds < math.inf:
                self._record_ceilings(workshop)
            for job, slot in self._budget.visits(list(self._jobs.values())):
                if time.monotonic() < self._budget.last_chance - 0.5:
                    with suppress(OutOfTime):
                        self._visit(job, slot, workshop)
                self._visited += 1
                self._report(job, self._result(job))
            if math.isinf(self._budget.seconds) and time.monotonic() - self._budget.start > _CEILINGS_AFFORDED:
                self._record_ceilings(workshop)
        return {key: self._result(job) for key, job in self._jobs.items()}

    def _record_ceilings(self, workshop: Workshop) -> None:
        """Only the report needs them, so no failure here may cost a tuning run."""
        has_templates = any(isinstance(job.candidates, Generated) for job in self._jobs.values())
        if has_templates and not stored_ceilings(self._tables, self._device.hardware):
            until = time.monotonic() + 3
            with suppress(Error, OutOfTime), workshop.lock.held(lambda: until):
                record_ceilings(self._tables, self._device)

    def _visit(self, job: _Job, slot: Slot, workshop: Workshop) -> None:
        start, last_chance = time.monotonic(), self._budget.last_chance
        self._report(job)
        if workshop.on_host:
            # Computing a reference would disturb another tuner's timing.
            with workshop.lock.held(lambda: last_chance):
                ledger = self._take_up(job, workshop)
        else:
            ledger = self._take_up(job, workshop)
        finals = min(max(_FINALS_SHARE * (slot.aim - start), _FINALS_LEAST), _FINALS_MOST)
        finals = 1.0 if math.isinf(slot.aim) else finals
        # Even a problem on which nothing works yet must leave time for those after it.
        ahead = len(self._jobs) - self._visited - 1
        limit = min(last_chance - 0.3, slot.cutoff + self._budget.left / 3 + 2) if ahead > 0 else last_chance - 0.3
        before, searching = len(ledger.trials), time.monotonic()
        Exploration(ledger, workshop, lambda: self._report(job), slot.aim - finals, slot.cutoff - finals, limit).run()
        tried, searched = len(ledger.trials) - before, time.monotonic() - searching
        if tried or not job.winner:
            contest = Finals(ledger, workshop, self._tables, finals, min(self._spare, SPARE_A_VISIT), last_chance)
            job.winner = contest.run()
            self._spare -= contest.overtime
        job.overhead = 2 * _FINALS_LEAST + 2 * len(workshop.workers) * searched / max(tried, 1)

    def _take_up(self, job: _Job, workshop: Workshop) -> Ledger:
        workshop.take_up(job.problem, job.limits)
        if job.ledger is None:
            job.ledger = Ledger(job.candidates, self._device, self._settings)
        job.ledger.warm_up(Lookup.open(self._device.hardware, self._tables))
        return job.ledger

    def _result(self, job: _Job) -> Result:
        trials, failures = (job.ledger.trials, job.ledger.failures) if job.ledger else ({}, {})
        result = Result(job.problem, self._device.hardware, trials=len(trials), failures=failures)
        if job.winner:
            return with_entry(result, *job.winner)
        error = OUT_OF_BUDGET
        if first := next((trial for trial in trials.values() if trial.failure), None):
            error = f"none of the {len(trials)} variants that were tried works; {first.variant} "
            error += f"failed ({first.failure}): {first.message}"
        return dataclasses.replace(result, error=error)

    def _report(self, job: _Job, result: Result | None = None) -> None:
        if not self._settings.progress:
            return
        trials, planned = (job.ledger.trials, job.ledger.planned) if job.ledger else ({}, self._settings.effort.trials)
        best = min((trial.time for trial in trials.values() if trial.time), default=None)
        default = trials[job.candidates.default].time if job.candidates.default in trials else None
        if result and result.time:
            best, default = result.time, result.default_time
        part = min(len(trials) / planned, 1) if planned and not result else 0
        fraction = (self._visited + part) / len(self._jobs)
        if self._budget.seconds < math.inf:
            fraction = 1 - self._budget.left / self._budget.seconds
        failures = sum(trial.failure is not None for trial in trials.values())
        self._settings.progress(
            Progress(job.problem, len(trials), planned, best, default, failures, min(fraction, 1), result)
        )
