"""The evidence behind a table entry: its trials, its finals, and in words why the winner won and the others lost."""

import statistics
from pathlib import Path
from typing import NamedTuple

from kernelwright.cli.formatting import duration, gain
from kernelwright.gen.kernel import Variant
from kernelwright.tuned.table import Entry, Hardware
from kernelwright.tuner.finals_record import Finalist, finals_path, read_finals
from kernelwright.tuner.journal import read_history
from kernelwright.tuner.neighbours import PACKING_MARGIN
from kernelwright.tuner.results import Trial, comparable_times, within_noise
from kernelwright.tuner.trial_loop import FINALISTS


class Measured(NamedTuple):
    """All that was measured of one variant."""

    variant: Variant
    number: int | None  # of its trial, from 1. A stored entry can reach the finals without a trial
    trial: Trial | None
    final: Finalist | None

    @property
    def search_time(self) -> float | None:
        return self.trial.time if self.trial else None


class Evidence:
    def __init__(self, tables: Path, hardware: Hardware, entry: Entry) -> None:
        self.entry = entry
        self.history = read_history(tables, hardware, entry.problem)
        record = read_finals(finals_path(tables, hardware, entry.problem))
        # A table that was merged or copied since may hold another winner, which these finals do not explain.
        self.record = record if record and _completes(record.winner, entry.variant) else None
        self.winner = self.record.winner if self.record else entry.variant
        finals = {finalist.variant: finalist for finalist in self.record.finalists} if self.record else {}
        self.rows = [Measured(t.variant, n, t, finals.pop(t.variant, None)) for n, t in enumerate(self.history, 1)]
        self.rows += [Measured(variant, None, None, finalist) for variant, finalist in finals.items()]

        ratios = {row.variant: row.final.ratio for row in self.rows if row.final}
        self.finalists = sorted((row for row in self.rows if row.final), key=lambda row: ratios[row.variant])
        self._own_search_time = next((row.search_time for row in self.rows if row.variant == self.winner), None)
        own_final = next((row.final for row in self.finalists if row.variant == self.winner), None)
        self._own_final_time = own_final.time if own_final else None
        self._spread = own_final.spread if own_final else None

        # Without a record, the default is known only as the variant that a search tries first.
        default = self.record.default if self.record else next((trial.variant for trial in self.history), None)
        times = comparable_times(self.history, default, entry)
        self.median_time = statistics.median(times) if times else None
        self.slowest_time = max(times, default=None)

    def roles(self, variant: Variant) -> list[str]:
        record = self.record
        known = {"winner": self.winner, "default": record and record.default, "stored": record and record.incumbent}
        return [role for role, holder in known.items() if holder == variant]

    def against_winner(self, finalist: Finalist) -> str:
        """The finalist's time as a multiple of the winner's."""
        return "1.00×" if finalist.variant == self.winner else gain(finalist.ratio, self._spread)

    def _led_the_search(self, row: Measured) -> bool:
        """Whether the search timed this variant as faster than the winner."""
        limit = self._own_search_time or self.entry.time
        return row.variant != self.winner and row.search_time is not None and row.search_time < limit

    def outcome(self, row: Measured) -> str:
        """What became of a variant, in a few words."""
        if row.variant == self.winner:
            return "winner"
        if row.trial and row.trial.failure:
            return f"failed: {row.trial.failure}"
        if row.final:
            if within_noise(row.final.ratio, self._spread):
                return "level with the winner in the finals, within noise"
            if row.final.ratio < 1:
                return "ahead in the finals, but not clearly enough"
            return "lucky in the search, slower in the finals" if self._led_the_search(row) else "slower in the finals"
        if not self._led_the_search(row):
            return "slower than the winner in the search"
        if self.record is None:
            return "ahead in the search; the finals were not recorded"
        return "ahead in the search, but no finalist" if row.variant in self.record.left_out else "from another run"

    def explanation(self) -> list[str]:
        """Paragraphs on why the winner won, and on each kind of trial that seems faster."""
        paragraphs = [self._why_it_won(), *self._why_others_lost()]
        if self._own_search_time and not within_noise(self.entry.time / self._own_search_time, self.entry.spread):
            paragraphs.append(
                f"The winner's own trial took {duration(self._own_search_time)}, and the table says "
                f"{duration(self.entry.time)}. They were timed at different moments, so compare a search time only "
                "with other search times."
            )
        return paragraphs

    def _why_it_won(self) -> str:
        record = self.record
        if record is None:
            return "The finals that chose this winner are not recorded here. Tuning the problem again records them."
        rivals = [row for row in self.finalists if row.variant != self.winner]
        if not rivals or rivals[0].final is None:
            return "The winner was the only finalist: no other working trial came close, or there was no time for one."
        name, ratio = _name(rivals[0]), rivals[0].final.ratio
        if record.likeness in ("variant", "packing"):
            text = f"In the finals, {name} took {gain(ratio, self._spread)} the winner's time. "
            if record.likeness == "variant":
                text += "The winner also wins at a neighbouring size, so it stays while it is within noise of the best."
            else:
                text += "The winner packs the weights as a neighbouring size's winner does, so it stays while it is "
                text += f"within {PACKING_MARGIN:.0%} of the best."
        elif ratio >= 1:
            text = f"The winner was the fastest of {len(self.finalists)} finalists, timed in interleaved rounds. "
            text += f"Its speed-up over the runner-up, {name}, was {gain(ratio, self._spread)}."
        else:
            text = f"In the finals, {name} led the winner by {gain(1 / ratio, self._spread)}. "
            if self.winner == record.incumbent:
                rule = "a speed-up of 1.5× on a disturbed machine" if record.disturbed else "1% and two standard errors"
                text += f"The winner was already in the table, and it takes {rule} to replace an entry."
            elif self.winner == record.default:
                text += "The winner is the default, which stays unless it is beaten by 1%."
            else:
                text += "The winner ranks first when every finalist is compared with every other."
        if self.winner == record.default and ratio >= 1:
            text += " The winner is the default: the generator's first choice suits this device."
        if self.winner == record.incumbent:
            text += " The table keeps the times from when the entry was first stored."
        if record.disturbed:
            text += " Other work slowed the machine during these finals."
        return text

    def _why_others_lost(self) -> list[str]:
        ahead = sorted(filter(self._led_the_search, self.rows), key=lambda row: row.search_time or 0)
        if not ahead:
            return []
        paragraphs = [
            f"The search timed {len(ahead)} trial{'s' * (len(ahead) > 1)} as faster than the winner. A trial gets only "
            "a few samples, and the best of many such times is usually a lucky one, so the finals decide."
        ]
        for row in ahead:
            if row.final:
                paragraphs.append(
                    f"{_name(row).capitalize()} took {duration(row.search_time)} in the search. In the finals it took "
                    f"{duration(row.final.time)} to the winner's {duration(self._own_final_time)}, a ratio of "
                    f"{self.against_winner(row.final)} round by round."
                )
        if self.record:
            left_out = [row for row in ahead if row.variant in self.record.left_out]
            if left_out:
                paragraphs.append(
                    f"Not in the finals: {_names(left_out)}. The finals take the {FINALISTS} fastest trials as time "
                    "allows, and others only if they are 10% ahead of what the winner shows there."
                )
            if others := [row for row in ahead if not row.final and row not in left_out]:
                paragraphs.append(
                    f"Not considered by these finals: {_names(others)}. Those times are from a run with other "
                    "sources or another compiler, or from one that was stopped before its finals."
                )
        return paragraphs


def _completes(variant: Variant, stored: Variant) -> bool:
    """Whether it is the stored variant, which may lack parameters that were added since."""
    return variant.algorithm == stored.algorithm and stored.params.items() <= variant.params.items()


def _name(row: Measured) -> str:
    return "a stored entry" if row.number is None else f"trial {row.number}"


def _names(rows: list[Measured]) -> str:
    return f"trial{'s' * (len(rows) > 1)} {', '.join(str(row.number) for row in rows)}"
