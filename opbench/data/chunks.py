"""The cache's files of generated values, and how they are made on all cores.

Every worker walks the same chunks and makes those that it can lock. The locks are thus the queue,
and two commands that share a cache share the work.
"""

import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import escape
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np
from filelock import Timeout

from ..core.errors import InputError
from ..core.host import free_memory, in_callers_process, one_thread, usable_cores
from ..core.io import locked, write_file
from ..processes.job import Job
from .dataset import OnProgress

STORED = np.dtype("<f4")
CHECKSUM_BYTES = 4
# Work that takes less time than this is not worth starting workers for.
ALONE_SECONDS = 1.0
POLL_SECONDS = 0.5
# A worker's own memory, and the copies of a chunk that making one takes, some in double precision.
WORKER_BYTES, CHUNK_COPIES = 2**28, 8


@dataclass(frozen=True)
class Chunk:
    """A file of generated values. It is made once, and checked whenever it is read."""

    path: Path
    # Generates the values, in any shape. It must be picklable.
    make: Callable[[], np.ndarray]

    def values(self) -> np.ndarray:
        """The values, flat and read-only. They are generated if the file is absent or damaged."""
        if (stored := self._load()) is None:
            with writing(self.path):
                # Another process may have made it while this one waited.
                stored = self._load() or self._store()
        return np.frombuffer(stored, STORED)

    def claim(self) -> None:
        """Make the file, unless it exists or another process is making it."""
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
        """A checksum of the values and the file's name, so that no chunk passes for another."""
        name = f"{self.path.parent.name}/{self.path.name}".encode()
        return zlib.crc32(values, zlib.crc32(name)).to_bytes(CHECKSUM_BYTES, "little")

    def _load(self) -> memoryview | None:
        """The stored values, or None if the file is absent or damaged."""
        try:
            content = memoryview(self.path.read_bytes())
        except OSError:
            return None
        values = content[CHECKSUM_BYTES:]
        return values if content[:CHECKSUM_BYTES] == self._checksum(values) else None


@contextmanager
def writing(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold the lock that a process needs to write this file of the cache."""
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


def fill(
    chunks: Sequence[tuple[Chunk, int]], chunk_bytes: int, on_progress: OnProgress, *, alone: bool
) -> None:
    """Make every chunk that is missing or damaged, on all cores unless `alone`.

    Each chunk comes with the number of samples that it adds to the progress.
    """
    total, shown = sum(count for _, count in chunks), 0
    alone = alone or not (in_callers_process() and hasattr(os, "fork"))
    deadline = time.monotonic() + ALONE_SECONDS

    def show(done: int) -> None:
        nonlocal shown
        on_progress(shown := max(shown, done), total)

    def show_files() -> None:
        show(sum(count for chunk, count in chunks if chunk.path.exists()))

    # Cached samples are counted at once, so that they do not distort the estimate of the time left.
    show_files()
    done = 0
    for index, (chunk, count) in enumerate(chunks):
        if not alone and time.monotonic() >= deadline:
            alone = True
            missing = [later for later, _ in chunks[index:] if not later.path.exists()]
            room = free_memory() // (WORKER_BYTES + CHUNK_COPIES * chunk_bytes)
            if (workers := min(usable_cores(), len(missing), room)) > 1:
                _make_in_workers(missing, workers, show_files)
        # This also waits for other commands, mends damage, and raises what made a worker fail.
        chunk.values()
        show(done := done + count)


@dataclass(frozen=True)
class MakeChunks(Job[None]):
    """Make those of the chunks that no other process is making."""

    chunks: Sequence[Chunk]

    def __call__(self) -> None:
        for chunk in self.chunks:
            chunk.claim()


def _make_in_workers(chunks: Sequence[Chunk], count: int, on_poll: Callable[[], None]) -> None:
    """Share chunks out among workers. One that fails leaves its share to the others."""
    # Listing the suites imports this module, and starts no worker.
    from ..processes.workers import Worker

    workers: list[Worker[None]] = []
    try:
        for _ in range(count):
            workers.append(Worker(MakeChunks(chunks), threads=1))
        while active := [worker for worker in workers if not worker.done]:
            wait([pipe for worker in active for pipe in worker.connections], POLL_SECONDS)
            for worker in active:
                worker.receive()
            on_poll()
    finally:
        for worker in workers:
            worker.stop()
    try:
        for worker in workers:
            worker.result()
    except Exception as error:
        print(f"Making the other samples in one process: {str(error).splitlines()[-1]}", flush=True)
