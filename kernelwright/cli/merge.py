"""kernelwright merge"""

from pathlib import Path
from typing import Annotated

import typer

from kernelwright.cli import terminal
from kernelwright.cli.options import existing_tables, output_folder
from kernelwright.errors import InputError
from kernelwright.gen.registry import ALGORITHMS
from kernelwright.tuned.table import Entry, read_table, store


def merge(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of tables, or single tables.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to merge into. Its own entries take part.")],
) -> None:
    """Join tables from several machines. Where two have the same problem and device, the faster entry stays."""
    out = output_folder(out)
    # All are read before any is written, so that a damaged one changes nothing.
    tables = [t for path in folders for t in ([read_table(path)] if path.is_file() else existing_tables(path))]
    if not any(table.entries for table in tables):
        raise InputError(f"there are no tuned entries in {', '.join(map(str, folders))}")
    paths = [store(out, table.hardware, table.entries.values(), _replaces) for table in tables if table.entries]
    merged = {path: read_table(path) for path in paths}
    rows = [[str(table.hardware), str(len(table.entries)), str(path)] for path, table in merged.items()]
    terminal.table(["Device", ">Entries", "Table"], rows)


def _replaces(new: Entry, old: Entry) -> bool:
    """A later version of a built-in algorithm wins, as the lookup would pass the earlier one over."""
    # The version of a user's own kernel is a hash of its template, which tells no order.
    built_in = any(new.problem["op"] in ops for _, ops, _ in ALGORITHMS)
    if built_in and new.variant.algorithm == old.variant.algorithm and new.version != old.version:
        return new.version > old.version
    return new.time < old.time
