"""Choosing a problem's winner, and storing it.

The best of many noisy times is usually a lucky one. So the finalists, the default and the stored entry are
timed afresh, side by side, and the stored entry stays unless it is beaten.

Side by side is not enough while other work holds a core: that slows some kernels far more than others. Such a
spell shows when a kernel of known speed runs slow, and then the race is run again. One during the search shows
when the leaders fall short of their times, and then those that they kept out get a race too.
"""

import math
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelwright.errors import Error
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.tuned.table import Entry, Hardware, problem_key, read_folder, store
from kernelwright.tuner.pool import WorkerPool
from kernelwright.tuner.process import Failure, OutOfTime
from kernelwright.tuner.results import Trial
from kernelwright.tuner.search_state import SearchState
from kernelwright.tuner.timing import Race, Timer
from kernelwright.tuner.trial_loop import FINALISTS, failed

# A trial this many times slower than the best cannot owe that to noise.
_FINALIST_RATIO = 1.25
# A race is disturbed if it finds a kernel this many times slower than it is known to be.
_DISTURBED_RATIO = 1.5
# A trial that was left out gets a race after all if its time is this much ahead of the winner's.
_OVERLOOKED_RATIO = 1.1


class Winner(NamedTuple):
    entry: Entry
    table: Path


def stored_entry(tables: Path, hardware: Hardware, key: str) -> Entry | None:
    own = (table for table in read_folder(tables).values() if table.hardware.identity == hardware.identity)
    return next((table.entries[key] for table in own if key in table.entries), None)


class Finals:
    """A race takes about `seconds`, and further ones up to `spare` in all. Nothing goes on past `last_chance`."""

    def __init__(
        self,
        state: SearchState,
        pool: WorkerPool,
        tables: Path,
        seconds: float,
        retry_seconds: float,
        hard_deadline: float,
    ) -> None:
        self._retry_seconds, self.retry_seconds_used = retry_seconds, 0.0  # the part of `spare` that was used
        self._state, self._space, self._pool = state, state.space, pool
        self._tables, self._seconds, self._hard_deadline = tables, seconds, hard_deadline
        self._kernels: dict[Variant, Kernel] = {}
        self._failed: set[Variant] = set()
        leaders = {trial.digest for trial in state.ranking()[:FINALISTS]}
        self._worker = max(pool.workers, key=lambda worker: len(worker.checked & leaders))
        self._worker.deadline = lambda: hard_deadline

    def run(self) -> Winner | None:
        """None if nothing works."""
        # These have worked before: it takes more to call one hung, which would cost it its place in the table.
        self._worker.timeout_factor = 4
        try:
            with self._pool.lock.held(self._worker.deadline):
                return self._decide()
        except OutOfTime:
            return self._without_a_race()
        finally:
            self._worker.timeout_factor = 1

    def _stored(self) -> tuple[Entry | None, Variant | None]:
        key = problem_key(self._space.problem.to_dict())
        entry = stored_entry(self._tables, self._pool.device.hardware, key)
        return entry, self._space.admit(entry.variant, entry.version) if entry else None

    def _decide(self) -> Winner | None:
        stored, incumbent = self._stored()
        while finalists := self._finalists(incumbent):
            known = self._known_times(stored, incumbent)
            race = self._repeat_if_needed(self._race(finalists), incumbent, known)
            for variant in self._preferences(race, incumbent, race.slowdown(known) > _DISTURBED_RATIO):
                if self._attempt(variant, recheck=True):
                    default = self._space.default
                    seconds = race.time(variant)
                    baseline = seconds * race.ratio(default, variant) if default in race.samples else None
                    entry = self._entry(variant, seconds, race.spread(variant), baseline)
                    with suppress(Failure, OutOfTime):
                        self._worker.cache_binary(self._kernels[variant])
                    if stored and variant == incumbent:
                        # The entry stays as it is, unless its times are another compiler's or driver's.
                        return self._store(entry, stored if stored.toolchain != entry.toolchain else None)
                    lost = incumbent is not None or (stored is not None and self._space.outranks(stored))
                    return self._store(entry, stored if lost else None, if_faster=True)
        return None

    def _finalists(self, incumbent: Variant | None) -> list[Variant]:
        """Those that run in the race, built and checked."""
        while ranking := self._state.ranking():
            if self._attempt(ranking[0].variant):
                break
        best = ranking[0].time or 0 if ranking else 0
        default = [trial.variant for trial in ranking if trial.variant == self._space.default]
        needed = [trial.variant for trial in ranking[:1]] + ([incumbent] if incumbent else []) + default
        finalists = [variant for variant in dict.fromkeys(needed) if self._attempt(variant)]
        until = time.monotonic() + min(2 * self._seconds, (self._hard_deadline - time.monotonic()) / 4)
        for trial in ranking[1:FINALISTS]:
            wanted = (
                trial.variant not in finalists
                and (trial.time or 0) < _FINALIST_RATIO * best
                and time.monotonic() < until
            )
            if wanted and self._attempt(trial.variant):
                finalists.append(trial.variant)
        return finalists

    def _race(self, finalists: list[Variant]) -> Race[Variant]:
        race = Race({variant: self._timer(variant) for variant in finalists})
        now = time.monotonic()
        race.run(now + self._seconds, now + min(4 * self._seconds + 1, (self._hard_deadline - now) / 2))
        return race

    def _known_times(self, stored: Entry | None, incumbent: Variant | None) -> dict[Variant, float]:
        """Times that were read off the clock. Those of later trials are scaled to the first's, and may be lucky."""
        default = self._state.trials.get(self._space.default)
        known = {default.variant: default.time} if default and default.time else {}
        if stored and incumbent and stored.toolchain == self._pool.device.toolchain:
            known[incumbent] = min(stored.time, known.get(incumbent, math.inf))
        return known

    def _repeat_if_needed(
        self, race: Race[Variant], incumbent: Variant | None, known: dict[Variant, float]
    ) -> Race[Variant]:
        """The race that decides: this one, unless it was disturbed or lacked a contender and there is time."""
        start, entered = time.monotonic(), set(race.samples)
        until = start + min(self._retry_seconds - self.retry_seconds_used, (self._hard_deadline - start) / 3)
        while race.samples and time.monotonic() < until:
            if race.slowdown(known) > _DISTURBED_RATIO:
                time.sleep(0.2)
                again = self._race([variant for variant in race.samples if variant not in self._failed])
                race = min(again, race, key=lambda one: one.slowdown(known))
            elif overlooked := self._overlooked(race, entered):
                entered.update(overlooked)
                staying = [v for v in race.samples if v in (race.ranking()[0], incumbent, self._space.default)]
                race = self._race(staying + [v for v in overlooked if time.monotonic() < until and self._attempt(v)])
            else:
                break
        self.retry_seconds_used += time.monotonic() - start
        return race

    def _overlooked(self, race: Race[Variant], entered: set[Variant]) -> list[Variant]:
        """The next few trials whose times promise more than the race's winner has shown."""
        winner, default = race.ranking()[0], self._state.trials.get(self._space.default)
        shown = race.time(winner)
        if default and default.time and default.variant in race.samples:
            shown = default.time * race.ratio(winner, default.variant)  # as the search would have timed it
        ahead = (trial.variant for trial in self._state.ranking() if (trial.time or 0) * _OVERLOOKED_RATIO < shown)
        return [variant for variant in ahead if variant not in entered][:FINALISTS]

    def _preferences(self, race: Race[Variant], incumbent: Variant | None, disturbed: bool) -> list[Variant]:
        """The ranking, except that the stored entry, or else the default, must be beaten clearly."""
        ranking = race.ranking()
        for preferred in (self._space.default, incumbent):
            if preferred is not None and preferred in ranking:
                # Against the default a narrow lead is enough: there is no entry to disturb.
                standard_errors = 2 if preferred == incumbent else 0
                ahead = [v for v in ranking[: ranking.index(preferred)] if race.beats(v, preferred, standard_errors)]
                if disturbed and preferred == incumbent:
                    ahead = [v for v in ahead if race.ratio(preferred, v) > _DISTURBED_RATIO]
                ranking = list(dict.fromkeys([*ahead, preferred, *ranking]))
        return ranking

    def _attempt(self, variant: Variant, recheck: bool = False) -> bool:
        if variant in self._failed:
            return False
        try:
            if variant not in self._kernels:
                self._kernels[variant] = self._space.kernel(variant)
        except Error as error:
            self._failed.add(variant)
            self._state.record(Trial(variant, None, "build", str(error)))
            return False
        try:
            (self._worker.recheck if recheck else self._worker.check)(self._kernels[variant])
        except Failure as failure:
            self._disqualify(variant, failure)
        return variant not in self._failed

    def _disqualify(self, variant: Variant, failure: Failure) -> None:
        self._failed.add(variant)
        self._state.record(failed(self._kernels[variant], failure))

    def _timer(self, variant: Variant) -> Timer:
        sample = self._worker.timer(self._kernels[variant])

        def guarded() -> float:
            try:
                return sample()
            except Failure as failure:
                self._disqualify(variant, failure)
                return math.inf

        return guarded

    def _without_a_race(self) -> Winner | None:
        """With no time left, the best trial may fill an empty place, but displaces nothing."""
        (stored, _), ranking = self._stored(), self._state.ranking()
        if stored and not self._space.outranks(stored):
            return self._store(stored, None)
        if not ranking or not ranking[0].time:
            return None
        default = self._state.trials.get(self._space.default)
        self._kernels[ranking[0].variant] = self._space.kernel(ranking[0].variant)
        return self._store(self._entry(ranking[0].variant, ranking[0].time, 0, default and default.time), stored)

    def _entry(self, variant: Variant, seconds: float, spread: float, default_time: float | None) -> Entry:
        problem, version = self._space.problem, self._kernels[variant].version
        seconds, default_time = float(f"{seconds:.4g}"), default_time and float(f"{default_time:.4g}")
        toolchain = self._pool.device.toolchain
        return Entry(
            problem.to_dict(), problem.name, variant, version, seconds, round(spread, 4), default_time, toolchain
        )

    def _store(self, entry: Entry, beaten: Entry | None, if_faster: bool = False) -> Winner:
        """An entry that could not be raced, having come from elsewhere, is judged by its recorded time.

        The winner is what the table holds afterwards, with the table's times.
        """
        kept = [entry]

        def replaces(new: Entry, old: Entry) -> bool:
            if old == beaten or (if_faster and new.time < old.time * (1 - max(new.spread, old.spread))):
                return True
            kept[0] = old
            return False

        table = store(self._tables, self._pool.device.hardware, [entry], replaces)
        if kept[0].variant == entry.variant and entry.variant in self._kernels:
            self._space.keep(entry.variant)
        return Winner(kept[0], table)
