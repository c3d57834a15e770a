"""The finals: choosing a problem's winner among its best trials, and storing it.

The best of many noisy times is usually a lucky one. So the fastest trials, the default and the incumbent (the variant
that the table already holds) are timed again in a race of interleaved rounds. The incumbent stays unless it is beaten.

Interleaving is not enough while other work occupies a core, because that slows some kernels far more than others.
Two signs of it lead to another race:
- A kernel of known speed runs slowly. The race was disturbed, so it is repeated.
- The finalists are slower than in the search. The search was disturbed, so the next best trials are raced too.

With open sizes, the winners of the neighbouring sizes race too, and are preferred: see `neighbours`.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from kernelwright.errors import Error
from kernelwright.gen.kernel import Kernel, Variant
from kernelwright.tuned.layers import problem_key
from kernelwright.tuned.table import Entry, Hardware, own_entries, rounded, store
from kernelwright.tuner.finals_record import Finalist, FinalsRecord, finals_path, write_finals
from kernelwright.tuner.neighbours import Likeness, like_neighbours, neighbours
from kernelwright.tuner.pool import WorkerPool
from kernelwright.tuner.process import Failure, OutOfTime
from kernelwright.tuner.results import Trial
from kernelwright.tuner.search_state import SearchState
from kernelwright.tuner.settings import Settings
from kernelwright.tuner.timing import Race, Timer
from kernelwright.tuner.trial_loop import FINALISTS, failed_trial

T = TypeVar("T")

# A trial is no finalist if it takes this many times as long as the best: noise cannot explain that gap.
_FINALIST_RATIO = 1.25
# A race is disturbed if a kernel takes this many times its known time.
_DISTURBED_RATIO = 1.5
# A trial that was left out is raced after all if the race's winner takes this many times the trial's search time.
_OVERLOOKED_RATIO = 1.1


class Winner(NamedTuple):
    entry: Entry
    table: Path


def stored_entry(tables: Path, hardware: Hardware, key: str) -> Entry | None:
    return own_entries(tables, hardware).get(key)


class Finals:
    """The first race takes about `race_seconds`. Further races take at most `retry_seconds` together."""

    def __init__(
        self, state: SearchState, pool: WorkerPool, settings: Settings, race_seconds: float, retry_seconds: float
    ) -> None:
        self._state, self._space, self._pool = state, state.space, pool
        self._tables, self._hard_deadline = settings.tables, settings.budget.hard_deadline
        self._race_seconds, self._retry_seconds, self.retry_seconds_used = race_seconds, retry_seconds, 0.0
        self._kernels: dict[Variant, Kernel] = {}
        self._failed: set[Variant] = set()
        self._earlier_races: list[Race[Variant]] = []  # those that only chose who goes on to the deciding race
        self._incumbent: Variant | None = None
        self.neighbours = neighbours(self._tables, self._space)
        self._incumbent_retried = self._incumbent_killed = False
        # The worker that has built the most finalists saves the most builds.
        leaders = {trial.digest for trial in state.ranking()[:FINALISTS]}
        self._worker = max(pool.workers, key=lambda worker: len(worker.checked & leaders))
        self._worker.deadline = lambda: self._hard_deadline

    def run(self) -> Winner | None:
        """Returns None if no variant works."""
        # These kernels have worked before, and a false timeout could cost one its place in the table.
        self._worker.timeout_factor = 4
        try:
            with self._pool.lock.held(self._worker.deadline):
                return self._decide()
        except OutOfTime:
            return self._without_a_race()
        finally:
            self._worker.timeout_factor = 1

    def _stored_entry(self) -> Entry | None:
        return stored_entry(self._tables, self._space.hardware, problem_key(self._space.problem.to_dict()))

    def _decide(self) -> Winner | None:
        stored = self._stored_entry()
        self._incumbent = self._space.admit(stored.variant, stored.version) if stored else None
        while not self._incumbent_killed and (finalists := self._finalists()):
            known = self._known_times(stored)
            race = self._repeat_if_needed(self._race(finalists), known)
            disturbed = race.slowdown(known) > _DISTURBED_RATIO
            ranking = self._preferences(race, disturbed)
            winners = [] if disturbed and self._incumbent else self.neighbours
            alike = like_neighbours(race, ranking, winners, self._packing)
            winner = next((v for v in (*alike, *ranking) if self._passes(v, recheck=True)), None)
            if winner is not None and not self._incumbent_killed:
                self._keep_record(winner, race, disturbed, None if winner == ranking[0] else alike.get(winner))
                return self._store_winner(winner, race, stored)
        # An incumbent that was killed from outside at every attempt has not lost to anything.
        return self._store(stored, None) if stored and self._incumbent_killed else None

    def _finalists(self) -> list[Variant]:
        """Builds and checks the best trial, the incumbent and the default, and then others as time allows."""
        while ranking := self._state.ranking():
            if self._passes(ranking[0].variant):
                break
        best = ranking[0].time or 0 if ranking else 0
        default = [trial.variant for trial in ranking if trial.variant == self._space.default]
        needed = [trial.variant for trial in ranking[:1]] + ([self._incumbent] if self._incumbent else []) + default
        finalists = [variant for variant in dict.fromkeys(needed) if self._passes(variant)]
        until = time.monotonic() + min(2 * self._race_seconds, (self._hard_deadline - time.monotonic()) / 4)
        finalists += [variant for variant in self.neighbours if variant not in finalists and self._passes(variant)]
        close = [trial.variant for trial in ranking if (trial.time or 0) < _FINALIST_RATIO * best]
        for variant in (*self._first_packed_alike(close[: 4 * FINALISTS]), *close[1:FINALISTS]):
            if variant not in finalists and time.monotonic() < until and self._passes(variant):
                finalists.append(variant)
        return finalists

    def _first_packed_alike(self, variants: list[Variant]) -> list[Variant]:
        """The first of the variants, if any, whose packed buffers and setup launches are a neighbouring winner's.

        That needs no build, and makes equal bytes likely.
        """

        def outline(variant: Variant) -> object:
            kernel = self._kernels.get(variant) or self._space.kernel(variant)
            return kernel.with_role("packed"), kernel.setup

        outlines = [outline(variant) for variant in self.neighbours if variant not in self._failed]
        for variant in variants if outlines else ():
            with suppress(Error):
                if outline(variant) in outlines:
                    return [variant]
        return []

    def _packing(self, variant: Variant) -> str | None:
        return self._attempt(variant, partial(self._worker.packing, self._kernels[variant]))

    def _race(self, finalists: list[Variant]) -> Race[Variant]:
        race = Race({variant: self._timer(variant) for variant in finalists}, self._state.objective.score)
        now = time.monotonic()
        race.run(now + self._race_seconds, now + min(4 * self._race_seconds + 1, (self._hard_deadline - now) / 2))
        return race

    def _known_times(self, stored: Entry | None) -> dict[Variant, float]:
        """The default's and the incumbent's earlier times. Other trials' times are relative, and may be lucky."""
        default = self._state.trials.get(self._space.default)
        known = {default.variant: default.time} if default and default.time else {}
        if stored and self._incumbent and stored.toolchain == self._pool.device.toolchain:
            known[self._incumbent] = min(stored.time, known.get(self._incumbent, math.inf))
        return known

    def _repeat_if_needed(self, race: Race[Variant], known: dict[Variant, float]) -> Race[Variant]:
        """Races again while there is time and a race was disturbed or lacked a contender. Returns the deciding race."""
        start, entered = time.monotonic(), set(race.samples)
        until = start + min(self._retry_seconds - self.retry_seconds_used, (self._hard_deadline - start) / 3)
        while race.samples and time.monotonic() < until:
            if race.slowdown(known) > _DISTURBED_RATIO:
                time.sleep(0.2)
                again = self._race([variant for variant in race.samples if variant not in self._failed])
                race = min(again, race, key=lambda one: one.slowdown(known))
            elif overlooked := self._overlooked(race, entered):
                entered.update(overlooked)
                self._earlier_races.append(race)
                needed = race.ranking()[0], self._incumbent, self._space.default, *self.neighbours
                staying = [variant for variant in race.samples if variant in needed]
                race = self._race(staying + [v for v in overlooked if time.monotonic() < until and self._passes(v)])
            else:
                break
        self.retry_seconds_used += time.monotonic() - start
        return race

    def _overlooked(self, race: Race[Variant], entered: set[Variant]) -> list[Variant]:
        """The next few trials that have not raced, although their search times are well ahead of the race's winner."""
        winner, default = race.ranking()[0], self._state.trials.get(self._space.default)
        seconds = race.time(winner)
        if default and default.time and default.variant in race.samples:
            seconds = default.time * race.ratio(winner, default.variant)  # on the scale of the search's times
        ahead = (trial.variant for trial in self._state.ranking() if (trial.time or 0) * _OVERLOOKED_RATIO < seconds)
        return [variant for variant in ahead if variant not in entered][:FINALISTS]

    def _preferences(self, race: Race[Variant], disturbed: bool) -> list[Variant]:
        """The race's ranking, with the default and the incumbent moved ahead of all that do not clearly beat them."""
        ranking = race.ranking()
        for preferred in (self._space.default, self._incumbent):
            if preferred is not None and preferred in ranking:
                # A narrow lead is enough against the default. To replace a table entry it must be significant.
                standard_errors = 2 if preferred == self._incumbent else 0
                ahead = [v for v in ranking[: ranking.index(preferred)] if race.beats(v, preferred, standard_errors)]
                if disturbed and preferred == self._incumbent:
                    ahead = [v for v in ahead if race.ratio(preferred, v) > _DISTURBED_RATIO]
                ranking = list(dict.fromkeys([*ahead, preferred, *ranking]))
        return ranking

    def _passes(self, variant: Variant, recheck: bool = False) -> bool:
        """Builds and checks a variant. If that fails, the failure is recorded and the variant is out."""
        if variant in self._failed:
            return False
        try:
            if variant not in self._kernels:
                self._kernels[variant] = self._space.kernel(variant)
        except Error as error:
            self._failed.add(variant)
            self._state.record(Trial(variant, None, "build", str(error)))
            return False
        check = self._worker.recheck if recheck else self._worker.check
        self._attempt(variant, partial(check, self._kernels[variant]))
        return variant not in self._failed

    def _timer(self, variant: Variant) -> Timer:
        timer = self._worker.timer(self._kernels[variant])
        return lambda: self._attempt(variant, timer) or math.inf

    def _attempt(self, variant: Variant, step: Callable[[], T]) -> T | None:
        """Runs a step, or records its failure. The incumbent gets one more try, unless its result was wrong."""
        try:
            return step()
        except Failure as failure:
            if variant == self._incumbent:
                if failure.kind != "wrong" and not self._incumbent_retried:
                    self._incumbent_retried = True
                    return self._attempt(variant, step)
                self._incumbent_killed = failure.killed
            self._failed.add(variant)
            self._state.record(failed_trial(self._kernels[variant], failure))
            return None

    def _keep_record(
        self, winner: Variant, deciding: Race[Variant], disturbed: bool, likeness: Likeness | None
    ) -> None:
        """Writes down each finalist's times, from the last race that it ran in."""
        finalists: dict[Variant, Finalist] = {}
        for race in reversed([*self._earlier_races, deciding]):
            # The winner may have missed an earlier race. Those in it are then compared through one that ran in both.
            link = next((variant for variant in (winner, *finalists) if variant in race.samples), None)
            if link is None:
                continue
            scale = finalists[link].ratio if link in finalists else 1.0
            for variant, samples in race.samples.items():
                ratio = scale * race.ratio(variant, link)
                finalists.setdefault(
                    variant, Finalist(variant, race.time(variant), race.spread(variant), len(samples), ratio)
                )
        own = self._state.trials.get(winner)
        limit = own.time if own and own.time else deciding.time(winner)
        ahead = [trial.variant for trial in self._state.ranking() if (trial.time or 0) < limit]
        record = FinalsRecord(
            winner=winner,
            default=self._space.default,
            incumbent=self._incumbent,
            disturbed=disturbed,
            finalists=[finalist for finalist in finalists.values() if finalist.variant not in self._failed],
            left_out=[variant for variant in ahead if variant not in finalists],
            likeness=likeness,
        )
        write_finals(finals_path(self._tables, self._space.hardware, self._space.problem.to_dict()), record)

    def _store_winner(self, winner: Variant, race: Race[Variant], stored: Entry | None) -> Winner:
        default = self._space.default
        gain = race.ratio(default, winner) if default in race.samples else None
        entry = self._entry(winner, race.time(winner), race.spread(winner), gain and gain * race.time(winner))
        with suppress(Failure, OutOfTime):
            self._worker.cache_binary(self._kernels[winner])
        if stored is None:
            return self._store(entry, None, if_faster=True)
        if winner != self._incumbent:
            lost = self._incumbent is not None or self._space.is_stale(stored)
            return self._store(entry, stored if lost else None, if_faster=True)
        # The incumbent's entry keeps its times, unless they are from another compiler or driver.
        if stored.toolchain != entry.toolchain:
            return self._store(entry, stored)
        if gain and stored.default_time is None:  # the default failed then, but works now
            return self._store(stored._replace(default_time=rounded(gain * stored.time)), stored)
        return self._store(entry, None)

    def _without_a_race(self) -> Winner | None:
        """With no time left for a race, the best trial is stored only if the table has no usable entry."""
        stored, ranking = self._stored_entry(), self._state.ranking()
        if stored and not self._space.is_stale(stored):
            return self._store(stored, None)
        if not ranking or not ranking[0].time:
            return None
        default = self._state.trials.get(self._space.default)
        self._kernels[ranking[0].variant] = self._space.kernel(ranking[0].variant)
        return self._store(self._entry(ranking[0].variant, ranking[0].time, 0, default and default.time), stored)

    def _entry(self, variant: Variant, seconds: float, spread: float, default_time: float | None) -> Entry:
        return Entry(
            problem=self._space.problem.to_dict(),
            name=self._space.problem.name,
            variant=variant,
            version=self._kernels[variant].version,
            time=rounded(seconds),
            spread=round(spread, 4),
            default_time=default_time and rounded(default_time),
            toolchain=self._pool.device.toolchain,
        )

    def _store(self, entry: Entry, beaten: Entry | None, if_faster: bool = False) -> Winner:
        """Stores `entry` in place of `beaten`, and returns the entry that the table holds afterwards.

        The table may hold another entry, which could not be raced: another tuner stored it meanwhile, or its variant
        is not among a generated folder's sources. With `if_faster`, that one is replaced if its recorded time is worse.
        """
        kept = [entry]

        def replaces(new: Entry, old: Entry) -> bool:
            if old == beaten or (if_faster and new.time < old.time * (1 - max(new.spread, old.spread))):
                return True
            kept[0] = old
            return False

        table = store(self._tables, self._space.hardware, [entry], replaces)
        if kept[0].variant == entry.variant and entry.variant in self._kernels:
            self._space.cache_source(entry.variant)
        return Winner(kept[0], table)
