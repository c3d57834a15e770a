"""kernelwright show"""

import json
from typing import Annotated

import typer

from kernelwright.cli import formatting, terminal
from kernelwright.cli.options import KernelsOption, TablesOption, existing_tables, load_kernels
from kernelwright.errors import InputError
from kernelwright.files import tables_folder
from kernelwright.tuned.lookup import in_force
from kernelwright.tuned.table import SHIPPED, Entry, Table, read_folder

_ROOM_FOR_PARAMETERS = 120


def show(
    tables: TablesOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a list with one object for each entry.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print every trial of your entries as CSV.")] = False,
    kernels: KernelsOption = None,
) -> None:
    """List tuned entries: those in --tables, or else your own and then the shipped ones."""
    if as_json and as_csv:
        raise InputError("--json lists entries and --csv lists trials; give only one of them")
    load_kernels(kernels)
    own = existing_tables(tables)
    if as_csv:
        from kernelwright.cli.trials_csv import write_trials

        write_trials(tables_folder(tables), own)
        return
    shipped = list(read_folder(SHIPPED).values()) if tables is None else []
    listed = [(table, False) for table in own] + [(table, True) for table in shipped]
    if as_json:
        objects = [
            {"device": {"name": table.hardware.name, **table.hardware.target.to_dict()}, "shipped": is_shipped}
            | entry.to_dict()
            for table, is_shipped in listed
            for entry in (*formatting.by_name(table), *table.choices.values())
        ]
        print(json.dumps(objects, indent=2))
        return
    if not own:
        terminal.say(f"There are no tables in {tables_folder(tables)}. `kernelwright tune` makes them.")
    for table, is_shipped in listed:
        headings = ["Problem", "Data", ">Default", ">Tuned", "Speed-up", ">Rate", "Variant"]
        terminal.table(
            headings, map(_row, formatting.by_name(table)), f"{table.hardware}{' (shipped)' if is_shipped else ''}"
        )
        if table.choices:
            terminal.table(["Choice", "For", "Option", "Speed-up"], map(_choice_row, table.choices.values()))
        if not is_shipped and (stale := _stale(table)):
            terminal.notice(
                f"plans ignore these entries, whose kernels have changed; tune them again: {', '.join(stale)}"
            )
        terminal.say("")


def _stale(table: Table) -> list[str]:
    known = ((entry, formatting.known_problem(entry.problem)) for entry in formatting.by_name(table))
    return [formatting.label(e) for e, problem in known if problem and not in_force(e, problem, table.hardware.target)]


def _choice_row(entry: Entry) -> list[str]:
    speedup = formatting.speedup(entry.default_time, entry.time, entry.spread)
    option, tolerance = entry.variant.algorithm, entry.problem.get("tolerance")
    if tolerance:
        option += f", with an error of {entry.variant.params.get('error')} within {tolerance}"
    return [str(entry.problem.get("kind")), entry.name, option, speedup]


def _row(entry: Entry) -> list[str]:
    narrow = terminal.is_narrower_than(_ROOM_FOR_PARAMETERS)
    return [
        formatting.label(entry),
        formatting.form(entry.problem),
        formatting.duration(entry.default_time),
        formatting.duration(entry.time),
        formatting.speedup(entry.default_time, entry.time, entry.spread),
        formatting.rate(formatting.known_problem(entry.problem), entry.time),
        entry.variant.algorithm if narrow else str(entry.variant),
    ]
