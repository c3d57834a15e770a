"""Tunes the variants of a network's layers, in rounds.

A round builds the advisor's candidates, for many layers at once, and times them in *heats*: a few passes through the
network. Those that lead are checked against the reference and timed afresh, in the *finals*. One replaces its layer's
incumbent only if it clearly wins there, and if the network as a whole gains.
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress

from kernelwright.gen.kernel import Kernel
from kernelwright.model.tuning.advisor import Advisor
from kernelwright.model.tuning.bench import Lineup, Samples, contest, saving
from kernelwright.model.tuning.layers import TunedLayer
from kernelwright.model.tuning.session import STANDARD_ERRORS, Session
from kernelwright.tuner.ceilings import Ceilings
from kernelwright.tuner.finals_record import Finalist, FinalsRecord, finals_path, write_finals
from kernelwright.tuner.process import Failure
from kernelwright.tuner.timing import MIN_ROUNDS, Race
from kernelwright.tuner.trial_loop import failed_trial

_LEAST_HEAT_PASSES = 3
# A short network gets more passes than the least, for about this long.
_HEAT_SECONDS, _FINALS_SECONDS = 0.3, 0.4
# A round builds for about this many times as long as it times, within these bounds on its candidates for each builder.
_BUILDING_RATIO, _LEAST_BATCH, _MOST_BATCH = 2.5, 6, 24
# Even a layer that runs at the device's ceiling counts with this share of its time, since ceilings are rough.
_LEAST_HEADROOM = 0.25

Candidates = Mapping[TunedLayer, Sequence[Kernel]]


class Rounds:
    """With `keep_packing`, a candidate must pack the weights as its incumbent does."""

    def __init__(self, session: Session, lineup: Lineup, ceilings: Ceilings, keep_packing: bool) -> None:
        self._session, self._lineup, self._ceilings, self._keep_packing = session, lineup, ceilings, keep_packing
        self._layers = list(lineup.counts)
        self._advisor = Advisor(self._layers)
        self._pace = session.device.build_seconds  # seconds for each candidate, with all builders at work
        self._timing = 0.0  # the seconds of the last round's heats and finals
        self.tried = 0

    def run_one(self, seconds: float) -> bool:
        """Runs a round that should end within `seconds`. Returns False if there is no time or nothing left to try."""
        timing = self._timing or 2 * (_LEAST_HEAT_PASSES + MIN_ROUNDS) * self._lineup.seconds + _FINALS_SECONDS
        builders = len(self._session.builders)
        count = min(max(_BUILDING_RATIO * timing / self._pace, _LEAST_BATCH * builders), _MOST_BATCH * builders)
        if (building := seconds - timing) < self._pace:
            return False
        if building < timing + 1.5 * count * self._pace:  # there is no room for another round
            count = _MOST_BATCH * builders
        start = time.monotonic()
        candidates, count = self._build(math.ceil(count), start + building)
        built = time.monotonic()
        if count:
            self._pace, self.tried = (built - start) / count, self.tried + count
        if candidates:
            self._heats(candidates)
        has_finals = self._finals()
        self._timing = max(time.monotonic() - built, self._timing / 2)
        return bool(count) or has_finals

    def _stake(self, layer: TunedLayer) -> float:
        """The layer's seconds in the network, times its distance from the ceiling or from its estimate."""
        problem, ceilings = layer.fixed, self._ceilings
        roofline = max(problem.flops / ceilings.flops, problem.bytes_moved / ceilings.bandwidth)
        floor = min(roofline, layer.variants.cost(layer.variant))  # Winograd and narrow dtypes beat the roofline
        return self._lineup.counts[layer] * max(layer.seconds - floor, _LEAST_HEADROOM * layer.seconds)

    def _build(self, count: int, until: float) -> tuple[Candidates, int]:
        """Returns the candidates that built, and how many were tried. Rendering overlaps with compiling."""
        session, compiling = self._session, list[tuple[TunedLayer, Kernel, "Future[None]"]]()
        for advice in self._advisor.advice({layer: self._stake(layer) for layer in self._layers}):
            layer, variant = advice
            kernel = layer.state.offer(variant) if variant else layer.state.propose(until)
            if kernel and self._keep_packing and not layer.packs_alike(kernel):
                layer.state.pass_over(kernel)
                kernel = None
            if kernel:
                compiling.append((layer, kernel, session.compile(kernel)))
            else:
                self._advisor.refuse(advice)
            # With no long queue, the round can end on time.
            if len(compiling) > len(session.builders):
                compiling[-len(session.builders) - 1][2].exception()
            if len(compiling) == count or time.monotonic() + self._pace * len(session.builders) > until:
                break
        built = defaultdict(list)
        for layer, kernel, future in compiling:
            try:
                future.result()
                built[layer].append(kernel)
            except Failure as failure:
                layer.state.record(failed_trial(kernel, failure))
        return built, len(compiling)

    def _heats(self, candidates: Candidates) -> None:
        """Only if a pass fails is each candidate checked alone, which finds the one at fault."""
        try:
            return self._time_heats(candidates)
        except Failure:
            check = self._session.passes_check
            sound = {layer: [k for k in kernels if check(layer, k)] for layer, kernels in candidates.items()}
        for layer, kernels in sound.items():
            for kernel in kernels:
                try:
                    self._time_heats({layer: [kernel]})
                except Failure as failure:
                    layer.state.record(failed_trial(kernel, failure))

    def _time_heats(self, candidates: Candidates) -> None:
        """One lineup has the first candidate of every layer, the next has the second, and so on."""
        own, rivals = self._lineup, []
        for rank in range(max(map(len, candidates.values()))):
            challengers = {layer: kernels[rank] for layer, kernels in candidates.items() if rank < len(kernels)}
            rivals.append(own._replace(challengers=challengers))
        entrants = [(own, own.around(candidates)), *((rival, own.around(rival.challengers)) for rival in rivals)]
        # The incumbents go in the middle, so that no rival's pass is far from theirs.
        entrants.insert(middle := len(rivals) // 2, entrants.pop(0))
        samples = self._session.bench.passes(entrants, _LEAST_HEAT_PASSES, _HEAT_SECONDS)
        before = samples.pop(middle)
        for rival, after in zip(rivals, samples, strict=True):
            for layer, kernel in rival.challengers.items():
                layer.record(kernel, contest(before, after, [layer]).ratio("after", "before"))

    def _finals(self) -> bool:
        """Returns whether there were any finalists."""
        own, finalists, leaders = self._lineup, {}, 0
        for layer in self._layers:
            if variant := layer.finalist():
                layer.finals[variant], leaders = layer.finals[variant] + 1, leaders + 1
                finalists[layer] = layer.state.space.kernel(variant)
        # A check takes longer than a place in the race, so only the winners get one.
        if finalists:
            layers = own.around(finalists)
            entrants = [(own, layers), (own._replace(challengers=finalists), layers)]
            try:
                before, after = self._session.bench.passes(entrants, MIN_ROUNDS, _FINALS_SECONDS)
            except Failure:
                for layer, kernel in finalists.items():
                    self._session.passes_check(layer, kernel)
            else:
                if not self._session.bench.disturbed:
                    self._judge(finalists, before, after)
        return bool(leaders)

    def _judge(self, finalists: Mapping[TunedLayer, Kernel], before: Samples, after: Samples) -> None:
        self._lineup.note_times(before)
        races, winners = {layer: contest(before, after, [layer]) for layer in finalists}, []
        for layer, race in races.items():
            layer.record(finalists[layer], race.ratio("after", "before"))
            with_followers = {layer} | (self._lineup.followers([layer]) - finalists.keys())
            if race.beats("after", "before", STANDARD_ERRORS) and saving(before, after, with_followers) > 0:
                winners.append(layer)
        if saving(before, after, {*winners, *(before.keys() - finalists.keys())}) <= 0:
            return
        for layer in winners:
            if self._session.passes_check(layer, finalists[layer]):
                self._adopt(layer, finalists[layer], races[layer])

    def _adopt(self, layer: TunedLayer, kernel: Kernel, race: Race[str]) -> None:
        session, loser, count = self._session, layer.variant, self._lineup.counts[layer]
        layer.adopt(kernel, race.ratio("after", "before"), race.spread("after"))
        self._advisor.note_win(layer, loser)
        with suppress(Failure):
            session.pool.workers[0].cache_binary(kernel)
        finalists = [
            Finalist(
                variant, race.time(key) / count, race.spread(key), len(race.samples[key]), race.ratio(key, "after")
            )
            for variant, key in ((kernel.variant, "after"), (loser, "before"))
        ]
        record = FinalsRecord(kernel.variant, layer.state.space.default, loser, False, finalists, [])
        write_finals(finals_path(session.settings.tables, session.device.hardware, layer.problem.to_dict()), record)
