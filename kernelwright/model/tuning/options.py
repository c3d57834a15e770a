"""Settles a network's choices: times the network with each other option, and stores the winner."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from kernelwright.errors import BuildError
from kernelwright.gen.kernel import Variant
from kernelwright.model.choices import Decision, Subject, estimate, stored_option
from kernelwright.model.tuning.bench import Lineup, contest, saving
from kernelwright.model.tuning.session import STANDARD_ERRORS, Session
from kernelwright.ops.problem import LAYOUTS
from kernelwright.tuned.table import Entry, rounded, store
from kernelwright.tuner.process import Failure
from kernelwright.tuner.timing import MIN_ROUNDS

# The most that building the other layout, and that all choices, may take of a budget.
_LAYOUT_SHARE, _CHOICES_SHARE = 0.15, 0.4
# With a budget, a layout that is estimated at this many times the other's time is not built.
_HOPELESS = 1.3
_RACE_SECONDS = 0.2
# The kernels of so many options are built at once.
_BATCH = 4


class Settled(NamedTuple):
    subject: Subject
    decision: Decision  # as it was before
    winner: str
    seconds: Mapping[str, float]  # of the layers that differ, for each option that worked


class OptionTuner:
    def __init__(self, session: Session, lineup: Lineup) -> None:
        self._session, self.lineup = session, lineup
        self.settled: list[Settled] = []
        self._postponed: set[Subject] = set()

    def settle_layout(self) -> None:
        session, workload, own = self._session, self._session.workload, self.lineup.layout
        lookup, subject, (other,) = session.loader._lookup, workload.layout_subject, set(LAYOUTS) - {own}
        if stored_option(lookup, subject, LAYOUTS):
            return
        if session.seconds < math.inf:
            ours, theirs = (workload.network_for(lookup, layout).problems for layout in (own, other))
            building = len(set(theirs) - set(ours)) * session.device.build_seconds
            if building > _LAYOUT_SHARE * session.seconds:
                return
            if estimate(theirs, session.device.target) > _HOPELESS * estimate(ours, session.device.target):
                return
        self._settle(subject, Decision(own, LAYOUTS, own, False, workload.name))

    def settle_rewrites(self) -> None:
        """Those that have no entry, in the network's order. One option may bring up further choices."""
        session = self._session
        until = session.end - (1 - _CHOICES_SHARE) * session.seconds if session.seconds < math.inf else math.inf
        while (waiting := list(self._unsettled())[:_BATCH]) and time.monotonic() < until:
            with suppress(BuildError):  # it is met again below, for its own option
                session.lineups(self._form(subject, option) for subject, made in waiting for option in made.options)
            for subject, _ in waiting:
                if subject in self.lineup.decisions and time.monotonic() < until:
                    self._settle(subject, self.lineup.decisions[subject])

    def _unsettled(self) -> Iterator[tuple[Subject, Decision]]:
        done = {each.subject for each in self.settled} | self._postponed
        for subject, decision in self.lineup.decisions.items():
            if len(decision.options) > 1 and not decision.is_stored and subject not in done:
                yield subject, decision

    def _form(self, subject: Subject, option: str) -> tuple[str, dict[Subject, str]]:
        if subject.kind == "layout":
            return option, {}
        return self.lineup.layout, {each.subject: each.winner for each in self.settled} | {subject: option}

    def _settle(self, subject: Subject, decision: Decision) -> None:
        first = self.lineup
        winner, seconds, spread = decision.option, dict[str, float](), 0.0
        for option in (option for option in decision.options if option != decision.option):
            try:
                (rival,) = self._session.lineups([self._form(subject, option)])
                times, spread, wins = self._compare(rival)
            except (BuildError, Failure):
                continue
            if self._session.bench.disturbed:  # a later run settles it
                self._postponed.add(subject)
                self.lineup = first
                return
            seconds |= {winner: times[0], option: times[1]}
            if wins:
                winner, self.lineup = option, rival
        self.settled.append(settled := Settled(subject, decision, winner, seconds))
        self.store(settled, spread)

    def _compare(self, rival: Lineup) -> tuple[tuple[float, float], float, bool]:
        """Returns the times of the layers that the two lineups differ in, their spread, and whether the rival wins."""
        session, own = self._session, self.lineup
        differing = {*(own.counts - rival.counts), *(rival.counts - own.counts)}
        # Where one only lacks some layers of the other, their neighbours give it a time.
        if not all(differing.intersection(each.steps) for each in (own, rival)):
            differing = {*own.steps, *rival.steps}
        layers = own.around(differing) | rival.around(differing)
        before, after = session.bench.passes([(own, layers), (rival, layers)], MIN_ROUNDS, _RACE_SECONDS)
        race, new = contest(before, after, differing), set(rival.steps).difference(own.steps)
        wins = race.beats("after", "before", STANDARD_ERRORS) and saving(before, after, layers) > 0
        rival.note_times({layer: after[layer] for layer in new})
        # A layout's kernels are as ordinary as those that it replaces, and too many to check now.
        if wins and rival.layout == own.layout:
            wins = all(session.passes_check(layer, layer.kernel) for layer in new)
        return (race.time("before"), race.time("before") * race.ratio("after", "before")), race.spread("after"), wins

    def store(self, settled: Settled, spread: float = 0.0) -> None:
        subject, decision, winner, seconds = settled
        taken, default_time = seconds.get(winner, self.lineup.seconds), seconds.get(decision.default)
        times = rounded(taken), round(spread, 4), default_time and rounded(default_time)
        device = self._session.device
        entry = Entry(subject.to_dict(), decision.name, Variant(winner, {}), 1, *times, device.toolchain)
        store(self._session.settings.tables, device.hardware, [entry], lambda *_: True)
