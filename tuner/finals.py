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
from kernelwright.tuner.explore import FINALISTS, failed
from kernelwright.tuner.ledger import Ledger
from kernelwright.tuner.process import Failure, OutOfTime
from kernelwright.tuner.results import Trial
from kernelwright.tuner.timing import Race, Sampler
from kernelwright.tuner.workshop import Workshop

# A trial this many times slower than the best cannot owe that to noise.
_CONTENDS = 1.25
# A race is disturbed if it finds a kernel this many times slower than it is known to be.
_DISTURBED = 1.5
# A trial that was left out gets a race after all if its time is this much ahead of the winner's.
_OVERLOOKED = 1.1


class Winner(NamedTuple):
    entry: Entry
    table: Path


def stored_entry(tables: Path, hardware: Hardware, key: str) -> Entry | None:
    own = (table for table in read_folder(tables).values() if table.hardware.identity == hardware.identity)
    return next((table.entries[key] for table in own if key in table.entries), None)


class Finals:
    """A race takes about `seconds`, and further ones up to `spare` in all. Nothing goes on past `last_chance`."""

    def __init__(
        self, ledger: Ledger, workshop: Workshop, tables: Path, seconds: float, spare: float, last_chance: float
    ) -> None:
        self._spare, self.overtime = spare, 0.0  # the part of `spare` that was used
        self._ledger, self._candidates, self._workshop = ledger, ledger.candidates, workshop
        self._tables, self._seconds, self._last_chance = tables, seconds, last_chance
        self._kernels: dict[Variant, Kernel] = {}
        self._failed: set[Variant] = set()
        leaders = {trial.digest for trial in ledger.ranking()[:FINALISTS]}
        self._worker = max(workshop.workers, key=lambda worker: len(worker.checked & leaders))
        self._worker.deadline = lambda: last_chance

    def run(self) -> Winner | None:
        """None if nothing works."""
        # These have worked before: it takes more to call one hung, which would cost it its place in the table.
        self._worker.patience = 4
        try:
            with self._workshop.lock.held(self._worker.deadline):
                return self._decide()
        except OutOfTime:
            return self._without_a_race()
        finally:
            self._worker.patience = 1

    def _stored(self) -> tuple[Entry | None, Variant | None]:
        key = problem_key(self._candidates.problem.to_dict())
        entry = stored_entry(self._tables, self._workshop.device.hardware, key)
        return entry, self._candidates.admit(entry.variant, entry.version) if entry else None

    def _decide(self) -> Winner | None:
        stored, holder = self._stored()
        while field := self._field(holder):
            known = self._known_times(stored, holder)
            race = self._settled(self._race(field), holder, known)
            for variant in self._preferences(race, holder, race.slowdown(known) > _DISTURBED):
                if self._attempt(variant, recheck=True):
                    default = self._candidates.default
                    seconds = race.time(variant)
                    baseline = seconds * race.ratio(default, variant) if default in race.samples else None
                    entry = self._entry(variant, seconds, race.spread(variant), baseline)
                    with suppress(Failure, OutOfTime):
                        self._worker.promote(self._kernels[variant])
                    if stored and variant == holder:
                        # The entry stays as it is, unless its times are another compiler's or driver's.
                        return self._store(entry, stored if stored.toolchain != entry.toolchain else None)
                    lost = holder is not None or (stored is not None and self._candidates.outranks(stored))
                    return self._store(entry, stored if lost else None, if_faster=True)
        return None

    def _field(self, holder: Variant | None) -> list[Variant]:
        """Those that run in the race, built and checked."""
        while ranking := self._ledger.ranking():
            if self._attempt(ranking[0].variant):
                break
        best = ranking[0].time or 0 if ranking else 0
        default = [trial.variant for trial in ranking if trial.variant == self._candidates.default]
        needed = [trial.variant for trial in ranking[:1]] + ([holder] if holder else []) + default
        field = [variant for variant in dict.fromkeys(needed) if self._attempt(variant)]
        until = time.monotonic() + min(2 * self._seconds, (self._last_chance - time.monotonic()) / 4)
        for trial in ranking[1:FINALISTS]:
            wanted = trial.variant not in field and (trial.time or 0) < _CONTENDS * best and time.monotonic() < until
            if wanted and self._attempt(trial.variant):
                field.append(trial.variant)
        return field

    def _race(self, field: list[Variant]) -> Race[Variant]:
        race = Race({variant: self._sampler(variant) for variant in field})
        now = time.monotonic()
        race.run(now + self._seconds, now + min(4 * self._seconds + 1, (self._last_chance - now) / 2))
        return race

    def _known_times(self, stored: Entry | None, holder: Variant | None) -> dict[Variant, float]:
        """Times that were read off the clock. Those of later trials are scaled to the first's, and may be lucky."""
        default = self._ledger.trials.get(self._candidates.default)
        known = {default.variant: default.time} if default and default.time else {}
        if stored and holder and stored.toolchain == self._workshop.device.toolchain:
            known[holder] = min(stored.time, known.get(holder, math.inf))
        return known

    def _settled(self, race: Race[Variant], holder: Variant | None, known: dict[Variant, float]) -> Race[Variant]:
        """The race that decides: this one, unless it was disturbed or lacked a contender and there is time."""
        start, entered = time.monotonic(), set(race.samples)
        until = start + min(self._spare - self.overtime, (self._last_chance - start) / 3)
        while race.samples and time.monotonic() < until:
            if race.slowdown(known) > _DISTURBED:
                time.sleep(0.2)
                again = self._race([variant for variant in race.samples if variant not in self._failed])
                race = min(again, race, key=lambda one: one.slowdown(known))
            elif overlooked := self._overlooked(race, entered):
                entered.update(overlooked)
                staying = [v for v in race.samples if v in (race.ranking()[0], holder, self._candidates.default)]
                race = self._race(staying + [v for v in overlooked if time.monotonic() < until and self._attempt(v)])
            else:
                break
        self.overtime += time.monotonic() - start
        return race

    def _overlooked(self, race: Race[Variant], entered: set[Variant]) -> list[Variant]:
        """The next few trials whose times promise more than the race's winner has shown."""
        winner, default = race.ranking()[0], self._ledger.trials.get(self._candidates.default)
        shown = race.time(winner)
        if default and default.time and default.variant in race.samples:
            shown = default.time * race.ratio(winner, default.variant)  # as the search would have timed it
        ahead = (trial.variant for trial in self._ledger.ranking() if (trial.time or 0) * _OVERLOOKED < shown)
        return [variant for variant in ahead if variant not in entered][:FINALISTS]

    def _preferences(self, race: Race[Variant], holder: Variant | None, disturbed: bool) -> list[Variant]:
        """The ranking, except that the stored entry, or else the default, must be beaten clearly."""
        ranking = race.ranking()
        for favourite in (self._candidates.default, holder):
            if favourite is not None and favourite in ranking:
                # Against the default a narrow lead is enough: there is no entry to disturb.
                sureness = 2 if favourite == holder else 0
                ahead = [v for v in ranking[: ranking.index(favourite)] if race.beats(v, favourite, sureness)]
                if disturbed and favourite == holder:
                    ahead = [v for v in ahead if race.ratio(favourite, v) > _DISTURBED]
                ranking = list(dict.fromkeys([*ahead, favourite, *ranking]))
        return ranking

    def _attempt(self, variant: Variant, recheck: bool = False) -> bool:
        if variant in self._failed:
            return False
        try:
            if variant not in self._kernels:
                self._kernels[variant] = self._candidates.kernel(variant)
        except Error as error:
            self._failed.add(variant)
            self._ledger.record(Trial(variant, None, "build", str(error)))
            return False
        try:
            (self._worker.recheck if recheck else self._worker.check)(self._kernels[variant])
        except Failure as failure:
            self._disqualify(variant, failure)
        return variant not in self._failed

    def _disqualify(self, variant: Variant, failure: Failure) -> None:
        self._failed.add(variant)
        self._ledger.record(failed(self._kernels[variant], failure))

    def _sampler(self, variant: Variant) -> Sampler:
        sample = self._worker.sampler(self._kernels[variant])

        def guarded() -> float:
            try:
                return sample()
            except Failure as failure:
                self._disqualify(variant, failure)
                return math.inf

        return guarded

    def _without_a_race(self) -> Winner | None:
        """With no time left, the best trial may fill an empty place, but displaces nothing."""
        (stored, _), ranking = self._stored(), self._ledger.ranking()
        if stored and not self._candidates.outranks(stored):
            return self._store(stored, None)
        if not ranking or not ranking[0].time:
            return None
        default = self._ledger.trials.get(self._candidates.default)
        self._kernels[ranking[0].variant] = self._candidates.kernel(ranking[0].variant)
        return self._store(self._entry(ranking[0].variant, ranking[0].time, 0, default and default.time), stored)

    def _entry(self, variant: Variant, seconds: float, spread: float, default_time: float | None) -> Entry:
        problem, version = self._candidates.problem, self._kernels[variant].version
        seconds, default_time = float(f"{seconds:.4g}"), default_time and float(f"{default_time:.4g}")
        toolchain = self._workshop.device.toolchain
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

        table = store(self._tables, self._workshop.device.hardware, [entry], replaces)
        if kept[0].variant == entry.variant and entry.variant in self._kernels:
            self._candidates.keep(entry.variant)
        return Winner(kept[0], table)
