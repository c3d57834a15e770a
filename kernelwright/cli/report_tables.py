"""The report's tables, as rows of cells that are ready to show and to sort."""

from typing import NamedTuple

from kernelwright.cli import formatting, models
from kernelwright.cli.evidence import Evidence, Measured
from kernelwright.cli.formatting import MISSING
from kernelwright.errors import printable
from kernelwright.model.profiles import Profile
from kernelwright.ops import Problem
from kernelwright.tuner.ceilings import Ceilings


class Column(NamedTuple):
    heading: str
    style: str = ""  # "number" aligns right; "text" and "code" may wrap


class Cell(NamedTuple):
    text: str = MISSING
    value: float | None = None  # what it sorts by, if not its text
    bars: tuple[float, ...] = ()  # their lengths, where 1 is the full width
    link: str = ""

    @property
    def bar_widths(self) -> list[str]:
        return [f"{min(length, 1):.1%}" for length in self.bars]


class Row(NamedTuple):
    cells: list[Cell]
    style: str = ""


class Grid(NamedTuple):
    columns: list[Column]
    rows: list[Row]


def _numbers(*headings: str) -> list[Column]:
    return [Column(heading, "number") for heading in headings]


def _time(seconds: float | None) -> Cell:
    return Cell(formatting.duration(seconds), seconds)


def _count(number: int | None) -> Cell:
    return Cell() if number is None else Cell(str(number), number)


def _rate(problem: Problem | None, seconds: float) -> Cell:
    return Cell(
        formatting.rate(problem, seconds), (problem.flops or problem.bytes_moved) / seconds if problem else None
    )


OVERVIEW_COLUMNS = [
    Column("Problem", "text"),
    Column("Data"),
    *_numbers("Slowest", "Median", "Default", "Tuned"),
    Column("Speed-up"),
    *_numbers("Rate"),
    Column("Share of the ceiling"),
    *_numbers("Trials", "Failed"),
]


def ceiling_share(problem: Problem | None, seconds: float, ceilings: Ceilings | None) -> Cell:
    """How near the time is to the least that the ceilings allow, and which of them sets that limit."""
    if problem is None or ceilings is None:
        return Cell()
    least = {"FMA": problem.flops / ceilings.flops, "copy": problem.bytes_moved / ceilings.bandwidth}
    ceiling = max(least, key=least.__getitem__)
    share = least[ceiling] / seconds
    return Cell(f"{share:.0%} of {ceiling}", share, (share,))


def overview_row(evidence: Evidence, problem: Problem | None, share: Cell, anchor: str) -> Row:
    entry, history = evidence.entry, evidence.history
    speedup = Cell()
    if entry.default_time:
        ratio, longest = entry.default_time / entry.time, max(entry.time, entry.default_time)
        speedup = Cell(
            formatting.gain(ratio, entry.spread), ratio, (entry.default_time / longest, entry.time / longest)
        )
    return Row(
        [
            Cell(printable(formatting.label(entry)), link=f"#{anchor}"),
            Cell(formatting.form(entry.problem)),
            *map(_time, (evidence.slowest_time, evidence.median_time, entry.default_time, entry.time)),
            speedup,
            _rate(problem, entry.time),
            share,
            _count(len(history) if history else None),
            _count(sum(trial.failure is not None for trial in history) if history else None),
        ]
    )


def _variant(row: Measured) -> list[Cell]:
    params = " ".join(f"{name}={value}" for name, value in row.variant.params.items())
    return [Cell(row.variant.algorithm), Cell(params)]


def _final_time(row: Measured) -> Cell:
    return Cell(formatting.with_spread(row.final.time, row.final.spread), row.final.time) if row.final else Cell()


def _row(evidence: Evidence, row: Measured, cells: list[Cell]) -> Row:
    return Row(cells, "winner" if row.variant == evidence.winner else "")


def finals_grid(evidence: Evidence) -> Grid:
    columns = [*_numbers("Trial"), Column("Finalist"), Column("Algorithm"), Column("Parameters", "code")]
    columns += [*_numbers("In the search", "In the finals", "Rounds"), Column("Against the winner")]
    rows = []
    for row in evidence.finalists:
        assert row.final
        cells = [_count(row.number), Cell(", ".join(evidence.roles(row.variant))), *_variant(row)]
        cells += [_time(row.search_time), _final_time(row), _count(row.final.rounds)]
        rows.append(_row(evidence, row, [*cells, Cell(evidence.against_winner(row.final), row.final.ratio)]))
    return Grid(columns, rows)


def trials_grid(evidence: Evidence) -> Grid:
    columns = [*_numbers("Trial"), Column("Algorithm"), Column("Parameters", "code")]
    columns += [*_numbers("Time", "In the finals"), Column("Outcome", "text")]
    rows = []
    for row in evidence.rows:
        if row.trial:
            cells = [_count(row.number), *_variant(row), _time(row.search_time), _final_time(row)]
            rows.append(_row(evidence, row, [*cells, Cell(evidence.outcome(row))]))
    return Grid(columns, rows)


def layers_grid(profile: Profile) -> Grid:
    """The table that the terminal shows, with numbers to sort by and a bar for each share."""
    headings = [heading.lstrip(">") for heading in models.PROFILE_HEADINGS]
    styles = {"Nodes": "text", "Time": "number", "Rate": "number"}
    slowest = max((layer.seconds for layer in profile.layers), default=0)
    rows = []
    for layer, texts in zip(profile.layers, models.profile_rows(profile), strict=True):
        cells = dict(zip(headings, map(Cell, texts), strict=True))
        cells["Time"] = _time(layer.seconds)
        cells["Share"] = Cell(cells["Share"].text, layer.seconds, (layer.seconds / slowest,))
        cells["Rate"] = _rate(formatting.known_problem(layer.problem), layer.seconds)
        rows.append(Row(list(cells.values())))
    return Grid([Column(heading, styles.get(heading, "")) for heading in headings], rows)
