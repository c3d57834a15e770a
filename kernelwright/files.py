"""Where the user's files are, and how they are replaced."""

import os
from pathlib import Path
from typing import Literal


def user_folder(kind: Literal["cache", "tables"]) -> Path:
    """KERNELWRIGHT_CACHE or KERNELWRIGHT_TABLES, or else the platform's place for such files."""
    if chosen := os.environ.get(f"KERNELWRIGHT_{kind.upper()}"):
        return Path(chosen).expanduser()
    import platformdirs

    if kind == "cache":
        return platformdirs.user_cache_path("kernelwright")
    return platformdirs.user_data_path("kernelwright") / "tables"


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
    finally:
        partial.unlink(missing_ok=True)
