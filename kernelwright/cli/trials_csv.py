"""`show --csv`: a row for each trial of each entry."""

import csv
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from kernelwright.cli import formatting, terminal
from kernelwright.cli.evidence import Evidence
from kernelwright.errors import printable
from kernelwright.tuned.table import Table

COLUMNS = (
    *("device", "name", "problem", "trial", "algorithm", "params", "time", "failure", "message"),
    *("final_time", "final_spread", "final_rounds", "outcome"),
)
# A spreadsheet evaluates a cell that starts with one of these, or with its full-width form.
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def write_trials(folder: Path, tables: Sequence[Table]) -> None:
    # All text is quoted, so that it stays in one cell whichever separator a spreadsheet expects.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    csv.writer(sys.stdout, lineterminator="\n").writerow(COLUMNS)
    for table in tables:
        for entry in formatting.by_name(table):
            evidence = Evidence(folder, table.hardware, entry)
            if not evidence.history:
                terminal.notice(f"the trials of {formatting.label(entry)} on {table.hardware} are not in {folder}")
            for row in evidence.rows:
                if row.trial is None:
                    continue
                problem = str(table.hardware), formatting.label(entry), json.dumps(entry.problem)
                variant = row.number, row.variant.algorithm, json.dumps(dict(row.variant.params))
                search = row.trial.time, row.trial.failure, row.trial.message
                final = (row.final.time, row.final.spread, row.final.rounds) if row.final else (None, None, None)
                cells = (*problem, *variant, *search, *final, evidence.outcome(row))
                writer.writerow(_as_text(cell) if isinstance(cell, str) else cell for cell in cells)


def _as_text(text: str) -> str:
    """Escapes control characters but line breaks, and puts an apostrophe before what would be taken for a formula."""
    shown = "\n".join(map(printable, text.split("\n")))
    return f"'{shown}" if text.lstrip().startswith(_FORMULA_STARTS) else shown
