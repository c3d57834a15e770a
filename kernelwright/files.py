"""Where the user's files are, how they are replaced, and how several users share a folder."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal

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


def write_atomically(path: Path, content: bytes, *, durable: bool = True, shared: bool = False) -> None:
    with atomic_file(path, durable=durable, shared=shared) as file:
        file.write(content)


@contextmanager
def atomic_file(path: Path, *, durable: bool = True, shared: bool = False) -> Iterator[BinaryIO]:
    """A file to write in place of `path`.

    Readers see the old content or the new, whatever stops the writer; if `durable`, even a power cut.
    If `shared`, all who may write to the folder may also write to the file, and to the folders made for it.
    """
    if shared:
        make_shared_folder(path.parent)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if shared:
            _share(partial)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # the name that the user knows
    finally:
        partial.unlink(missing_ok=True)


def make_shared_folder(folder: Path) -> None:
    """Makes the folder and its missing parents, each writable for all who may write to the one above it."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        missing.mkdir(exist_ok=True)
        _share(missing)


def _share(path: Path) -> None:
    """Gives a new file or folder the access that its parent gives to other writers, whatever the umask."""
    parent = path.parent.stat()
    if parent.st_mode & stat.S_ISVTX:
        return  # in a sticky folder, such as /tmp, each user's files are private to that user
    group = stat.S_IRWXG if parent.st_mode & stat.S_IWGRP else 0
    others = stat.S_IRWXO if parent.st_mode & stat.S_IWOTH else 0
    granted = parent.st_mode & (group | others) & (0o777 if path.is_dir() else 0o666)
    with suppress(OSError):  # we are not in the group, or the file system has no permissions
        if group and not others:
            os.chown(path, -1, parent.st_gid)
        path.chmod(path.stat().st_mode | granted)


class FolderLock:
    """Lets one writer at a time change a shared folder. The system releases it if its holder is killed.

    The holder may acquire it again, as Optuna does for a journal. An instance is for one thread at a time.
    """

    def __init__(self, folder: Path) -> None:
        self._path, self._depth = folder / ".lock", 0

    def acquire(self) -> bool:
        if not self._depth:
            self._descriptor = self._open_locked()
        self._depth += 1
        return True

    def _open_locked(self) -> int:
        import fcntl

        make_shared_folder(self._path.parent)
        # A lock file that another user keeps read-only can still be locked, except on NFS.
        read_only = self._path.exists() and not os.access(self._path, os.W_OK, effective_ids=True)
        descriptor = os.open(self._path, os.O_NOFOLLOW | (os.O_RDONLY if read_only else os.O_RDWR | os.O_CREAT), 0o666)
        try:
            _share(self._path)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def release(self) -> None:
        self._depth -= 1
        if not self._depth:
            os.close(self._descriptor)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()
