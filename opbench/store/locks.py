"""Locks that say when they are waited for, and that no dead process keeps."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

# A holder renews its lease all the while, so one that stands still for this long has died.
LEASE_SECONDS = 20.0
_NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """By flock or, on the network file systems that lack it, by a lease.

    Without `wait`, a lock that another holds raises `Timeout`.
    """
    try:
        lock = _acquired(FileLock(path, fallback_to_soft=False), wait)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        lock = _acquired(SoftFileLease(f"{path}.lease", lease_duration=LEASE_SECONDS), wait)
    try:
        yield
    finally:
        lock.release()


def _acquired(lock: BaseFileLock, wait: bool) -> BaseFileLock:
    try:
        lock.acquire(timeout=1 if wait else 0)
    except Timeout:
        if not wait:
            raise
        print(f"Waiting for another opbench process, which holds {lock.lock_file} ...", flush=True)
        lock.acquire()
    return lock
