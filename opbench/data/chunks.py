"""A file of generated values: checked whenever it is read, and made once however many ask."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from glob import escape
from pathlib import Path

import numpy as np
from filelock import Timeout

from ..core.errors import InputError
from ..core.host import one_thread
from ..core.io import locked, write_file

STORED = np.dtype("<f4")
CHECKSUM_BYTES = 4


@dataclass(frozen=True)
class Chunk:
    path: Path
    # Gives its values, of any shape. It can be pickled.
    make: Callable[[], np.ndarray]

    def values(self) -> np.ndarray:
        """Flat, and read-only. They are made unless the file has them whole."""
        if (stored := self._load()) is None:
            with writing(self.path):
                # Another process may have made it while this one waited.
                stored = self._load() or self._store()
        return np.frombuffer(stored, STORED)

    def claim(self) -> None:
        """Make it, unless it is there or another process is making it."""
        if not self.path.exists():
            try:
                with writing(self.path, wait=False):
                    if not self.path.exists():
                        self._store()
            except Timeout:
                pass

    def _store(self) -> memoryview:
        # Threads would sum in an order that depends on their number.
        with one_thread():
            values = memoryview(self.make().astype(STORED).tobytes())
        write_file(self.path, self._checksum(values) + values)
        return values

    def _checksum(self, values: memoryview) -> bytes:
        """Covers the name too, so that a chunk cannot pass for other rows or another recipe."""
        name = f"{self.path.parent.name}/{self.path.name}".encode()
        return zlib.crc32(values, zlib.crc32(name)).to_bytes(CHECKSUM_BYTES, "little")

    def _load(self) -> memoryview | None:
        """None if it is absent or damaged."""
        try:
            content = memoryview(self.path.read_bytes())
        except OSError:
            return None
        values = content[CHECKSUM_BYTES:]
        return values if content[:CHECKSUM_BYTES] == self._checksum(values) else None


@contextmanager
def writing(path: Path, *, wait: bool = True) -> Iterator[None]:
    """The sole right to write this file of the cache."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f".{path.name}.lock"), wait=wait):
            # Only the lock's holder writes, so these were left by a process that was killed.
            for leftover in path.parent.glob(f".{escape(path.name)}.*.partial"):
                leftover.unlink(missing_ok=True)
            yield
    except Timeout:
        raise
    except OSError as error:
        raise InputError(
            f"cannot write the data cache {path.parent} ({error.strerror or error}); "
            "set OPBENCH_CACHE to another folder"
        ) from error
