"""Files kept between runs to save rendering and compiling. Any of them may be deleted at any time."""

import hashlib
import os
import warnings
from pathlib import Path

from kernelwright.files import user_folder, write_atomically

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def digest(*parts: object) -> str:
    """A file name for whatever the parts identify."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


class Cache:
    """Each file ends with a checksum, because a damaged binary can crash the loader that reads it."""

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        self.folder = Path(folder or user_folder("cache")).absolute()
        self.failure: str | None = None  # why a write failed, if one has

    def read(self, name: str) -> bytes | None:
        """The content, if it is there and whole."""
        try:
            stored = (self.folder / name).read_bytes()
        except OSError:
            return None
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        return content if hashlib.sha256(content).digest() == checksum else None

    def write(self, name: str, content: bytes, *, warn: bool = True) -> bool:
        """Whether the content could be kept; a cache that cannot be written only costs time."""
        try:
            write_atomically(self.folder / name, content + hashlib.sha256(content).digest(), durable=False)
        except OSError as error:
            self.failure = error.strerror
            if not warn:
                return False
            warnings.warn(
                f"cannot write the kernel cache {self.folder} ({error.strerror}), so kernels are built anew "
                "in each process; set KERNELWRIGHT_CACHE to a folder that can be written",
                stacklevel=1,
            )
            return False
        return True
