"""Fills the cache on all cores.

Every worker walks the same chunks and makes those that it can lock, so the locks are the queue, and
two commands that share a cache share the work.
"""

import os
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait

from ..core.host import free_memory, in_callers_process, usable_cores
from .chunks import Chunk
from .dataset import OnProgress

# What takes less is not worth starting workers for.
ALONE_SECONDS = 1.0
POLL_SECONDS = 0.5
# A worker's own memory, and the copies of a chunk that making one takes, some in double precision.
WORKER_BYTES, CHUNK_COPIES = 2**28, 8


def fill(
    chunks: Sequence[tuple[Chunk, int]], chunk_bytes: int, on_progress: OnProgress, *, alone: bool
) -> None:
    """Leave every chunk whole. Each comes with the number of rows that it counts for."""
    total, shown = sum(rows for _, rows in chunks), 0
    alone = alone or not (in_callers_process() and hasattr(os, "fork"))
    deadline = time.monotonic() + ALONE_SECONDS

    def show(done: int) -> None:
        nonlocal shown
        on_progress(shown := max(shown, done), total)

    def show_files() -> None:
        show(sum(rows for chunk, rows in chunks if chunk.path.exists()))

    # Or the time left would be judged by how fast the rows of an earlier command went by.
    show_files()
    done = 0
    for index, (chunk, rows) in enumerate(chunks):
        if not alone and time.monotonic() >= deadline:
            alone = True
            missing = [each for each, _ in chunks[index:] if not each.path.exists()]
            room = free_memory() // (WORKER_BYTES + CHUNK_COPIES * chunk_bytes)
            if (count := min(usable_cores(), len(missing), room)) > 1:
                _spread(missing, count, show_files)
        # This also waits for other commands, mends damage, and raises what made a worker fail.
        chunk.values()
        show(done := done + rows)


def claim_all(chunks: Sequence[Chunk]) -> None:
    for chunk in chunks:
        chunk.claim()


def _spread(chunks: Sequence[Chunk], count: int, on_poll: Callable[[], None]) -> None:
    """A worker that fails, as for lack of memory, leaves its share to the others."""
    from ..processes.workers import Job, Worker

    workers: list[Worker] = []
    try:
        for _ in range(count):
            workers.append(Worker(Job("data.filling:claim_all", chunks), threads=1))
        while active := [worker for worker in workers if not worker.done]:
            wait([each for worker in active for each in worker.connections], POLL_SECONDS)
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
        print(f"Making the other rows in one process: {str(error).splitlines()[-1]}", flush=True)
