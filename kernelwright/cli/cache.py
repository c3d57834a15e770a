"""kernelwright cache"""

from collections.abc import Sequence
from typing import Annotated

import typer

from kernelwright.backends.cache import Cache, CachedFile
from kernelwright.cli import terminal
from kernelwright.errors import InputError


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete the cached files, except precompiled ones.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="With --clear, delete precompiled files too.")] = False,
) -> None:
    """Show the cache of kernels and binaries, or clear it."""
    if everything and not clear:
        raise InputError("--all says what --clear deletes; give both")
    store = Cache()
    if clear:
        deleted = [file for file in store.files() if everything or not file.pinned]
        for file in deleted:
            store.remove(file)
        terminal.say(f"Deleted {len(deleted)} file{'s' * (len(deleted) != 1)}, {_size(_total(deleted))}.")
    files = store.files()
    groups = (
        ("Built on use", [file for file in files if not file.pinned], _size(store.limit)),
        ("Precompiled", [file for file in files if file.pinned], "none"),
    )
    terminal.say(f"The cache is {store.folder}")
    rows = [[title, str(len(group)), _size(_total(group)), limit] for title, group, limit in groups]
    terminal.table(["Kind", ">Files", ">Size", ">Limit"], rows)


def _total(files: Sequence[CachedFile]) -> int:
    return sum(file.size for file in files)


def _size(count: int) -> str:
    power = min(3, max(1, (count.bit_length() - 1) // 10))
    return f"{count / 1024**power:.1f} {' KMG'[power]}iB"
