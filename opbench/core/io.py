"""Storing things safely: validated data, digests, whole-file writes, locks and the cache."""

import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import platformdirs
from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout
from pydantic import BaseModel, ConfigDict

# A holder renews its lease all the time, so one that stands still for this long has died.
LEASE_SECONDS = 20.0
# What `flock` gives where a file system lacks it. 524 is Linux's own ENOTSUPP, which Python lacks.
NO_FLOCK = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524}


class Frozen(BaseModel):
    """Validated data. A misplaced key is an error, and so is a number that JSON cannot hold."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def replaced(self, **fields: Any) -> Self:
        """A copy with other values in these fields. They are not validated."""
        return self.model_copy(update=fields)


def digest(value: object) -> str:
    """Sixteen hexadecimal digits that identify bytes, or anything that JSON can hold."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def file_digest(path: Path) -> str:
    """The `digest` of a file's bytes, which are never all in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def file_name(text: str) -> str:
    """A name that every file system takes, and that differs wherever the text does."""
    safe = re.sub(r"[^a-z0-9_.]+", "-", text.lower())[:60].strip("-.")
    return safe if safe == text else f"{safe}-{digest(text)[:6]}".lstrip("-")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place once the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Write a file so that a crash leaves either the old content or the new."""
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock that no dead process keeps: flock, or a lease where the file system lacks it.

    Without `wait`, a lock that another process holds raises `filelock.Timeout`.
    """
    try:
        lock = _acquired(FileLock(path, fallback_to_soft=False), wait)
    except OSError as error:
        if error.errno not in NO_FLOCK:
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


def cache_folder() -> Path:
    """Where generated data and this machine's choices are kept."""
    chosen = os.environ.get("OPBENCH_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("opbench")


def can_store_choices() -> bool:
    """Whether `store_choice` has a place to write to."""
    with suppress(OSError):
        (cache_folder() / "choices").mkdir(parents=True, exist_ok=True)
    return os.access(cache_folder() / "choices", os.W_OK)


def stored_choice(name: object) -> Any:
    """The choice that was stored under this name, or None."""
    try:
        return json.loads(_choice_path(name).read_bytes())
    except (OSError, ValueError):
        return None


def store_choice(name: object, choice: Any) -> Any:
    """Keep a choice that a clock made, and return the one to follow: the first that was stored.

    Such choices, as of a run's threads, change its rounding. A run that is resumed or repeated on
    this machine must therefore make the same ones.
    """
    if (earlier := stored_choice(name)) is not None:
        return earlier
    write_file(_choice_path(name), json.dumps(choice))
    return choice


def _choice_path(name: object) -> Path:
    return cache_folder() / "choices" / f"{digest(name)}.json"
