"""Where the user's files are, and how they are replaced."""

import os
from pathlib import Path
from typing import Literal

from kernelwright.errors import InputError


def user_folder(kind: Literal["cache", "tables"]) -> Path:
    """KERNELWRIGHT_CACHE or KERNELWRIGHT_TABLES, or else the platform's place for such files."""
    if chosen := os.environ.get(f"KERNELWRIGHT_{kind.upper()}"):
        return Path(chosen).expanduser()
    import platformdirs

    if kind == "cache":
        return platformdirs.user_cache_path("kernelwright")
    return platformdirs.user_data_path("kernelwright") / "tables"


def tables_folder(given: str | os.PathLike[str] | None) -> Path:
    """The folder that the caller names, or else the user's own. It need not exist."""
    if not isinstance(given, str | os.PathLike | None):
        raise InputError(f"tables must be the path of one folder, not {given!r}")
    folder = user_folder("tables") if given is None else Path(given).expanduser()
    if os.path.isfile(folder):
        raise InputError(f"{folder} is a file; name the folder that holds the tables")
    return folder


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new, whatever stops the writer; if `durable`, even a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # the name that the user knows
    finally:
        partial.unlink(missing_ok=True)
