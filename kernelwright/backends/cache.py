"""Files kept between runs to save rendering and compiling. Any of them may be deleted at any time."""

import hashlib
import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelwright.errors import InputError
from kernelwright.files import user_folder, write_atomically

DEFAULT_LIMIT = 2**30
# The cache's subfolders. A file's name is one of them, a slash, a `digest` and any suffix.
KINDS = ("binaries", "kernels", "choices")
# An empty file under this subfolder exempts the file of the same name from eviction.
_PINS = "pinned"
# The cache deletes nothing but its own files, and what a killed writer left of one.
_OWN_FILE = r"[0-9a-f]{32}([-.].*)?|\.[0-9a-f]{16}\.partial"
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# Measuring a cache reads its folders, so not every write does that. For each folder and limit, this has the bytes
# that this process may still write before it measures again.
_allowances: dict[tuple[Path, int], int] = {}


def digest(*parts: object) -> str:
    """A file name for whatever the parts identify."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def size_limit() -> int:
    """KERNELWRIGHT_CACHE_LIMIT, in bytes."""
    text = os.environ.get("KERNELWRIGHT_CACHE_LIMIT")
    return parse_bytes("KERNELWRIGHT_CACHE_LIMIT", text) if text else DEFAULT_LIMIT


def parse_bytes(name: str, text: str) -> int:
    """Text such as "500M" or "2 GB", in powers of 1024. `name` is for the message."""
    size = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])i?)?b?", text.strip().lower())
    if not size:
        raise InputError(f"{name}={text!r} is not a size; give one such as 500M or 2G")
    return int(float(size[1]) * 1024 ** " kmgt".index(size[2] or " "))


class CachedFile(NamedTuple):
    last_used: int  # its modification time in nanoseconds, which each read renews
    name: str
    size: int
    pinned: bool


class Cache:
    """A folder that keeps within a size limit, by evicting the least recently used files.

    With `pin`, the files that this object reads or writes are never evicted, and do not count toward the limit.
    Each file ends with a checksum, because a damaged binary can crash the loader that reads it.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None, *, pin: bool = False) -> None:
        self.folder = Path(folder or user_folder("cache")).absolute()
        self.limit, self._pin = size_limit(), pin
        self.failure: str | None = None  # why a write failed, if one has

    def read(self, name: str) -> bytes | None:
        """The content, if it is there and whole."""
        path = self.folder / name
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() != checksum:
            return None
        with suppress(OSError):  # a read-only cache serves too
            os.utime(path)
        self._add_pin(name)
        return content

    def write(self, name: str, content: bytes, *, warn: bool = True) -> bool:
        """Returns whether the content was stored. A cache that cannot be written only costs time."""
        self._add_pin(name)
        if self._store(name, content + hashlib.sha256(content).digest()):
            self._keep_within_limit(len(content) + _CHECKSUM_BYTES)
            return True
        if warn:
            warnings.warn(
                f"cannot write the kernel cache {self.folder} ({self.failure}), so kernels are built anew "
                "in each process; set KERNELWRIGHT_CACHE to a folder that can be written",
                stacklevel=1,
            )
        return False

    def files(self) -> list[CachedFile]:
        """The least recently used first."""
        found = []
        for kind in KINDS:
            pins = set(self._names(f"{_PINS}/{kind}"))
            for name in self._names(kind):
                with suppress(OSError):  # another process may be evicting too
                    status = os.stat(f"{self.folder}/{kind}/{name}")
                    found.append(CachedFile(status.st_mtime_ns, f"{kind}/{name}", status.st_size, name in pins))
        return sorted(found)

    def remove(self, file: CachedFile) -> None:
        (self.folder / file.name).unlink(missing_ok=True)
        if file.pinned:
            (self.folder / _PINS / file.name).unlink(missing_ok=True)

    def _names(self, subfolder: str) -> list[str]:
        try:
            return list(filter(re.compile(_OWN_FILE).fullmatch, os.listdir(self.folder / subfolder)))
        except OSError:
            return []

    def _add_pin(self, name: str) -> None:
        if self._pin and not os.path.exists(self.folder / _PINS / name):
            self._store(f"{_PINS}/{name}", b"")

    def _store(self, name: str, stored: bytes) -> bool:
        for attempts_left in (2, 1, 0):
            try:
                write_atomically(self.folder / name, stored, durable=False)
                return True
            except OSError as error:
                # These two are what a write sees when the cache is deleted under it.
                if not attempts_left or not isinstance(error, FileNotFoundError | FileExistsError):
                    self.failure = error.strerror
                    break
        return False

    def _keep_within_limit(self, written: int) -> None:
        key = self.folder, self.limit
        _allowances[key] = _allowances.get(key, 0) - written
        if _allowances[key] >= 0:
            return
        files = [file for file in self.files() if not file.pinned]
        total = sum(file.size for file in files)
        # Evicting a tenth more than needed leaves room for the next writes.
        goal = self.limit if total <= self.limit else self.limit * 9 // 10
        for file in files:
            if total <= goal:
                break
            with suppress(OSError):
                self.remove(file)
            total -= file.size
        # Other processes may be writing too, so no allowance is more than a small share.
        _allowances[key] = min(self.limit - total, self.limit // 16)
