"""What was learnt by reading a user's files, kept in the cache for as long as they are unchanged.

A file's stamp is its size, its inode and the times of its last changes. No program can set the
second of those times, so even a copy that keeps the first one shows. A file that changed within
its clock's last tick could change again unseen, so it has no stamp, and nothing is kept of it.
"""

import io
import json
import os
import shutil
import time
import zipfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...core.io import cache_folder, digest, write_file

# In nanoseconds, with room for a file server's clock: the tick of times that are kept in whole
# seconds (FAT counts in twos), and of finer ones.
COARSE_TICK, FINE_TICK = 3 * 10**9, 25 * 10**7
# Data with fewer files and fewer bytes is read again as quickly as it is looked up.
FEWEST_FILES, FEWEST_BYTES = 100, 2**25


class Stamps:
    """Stamps files that have not changed since some time before this object was made.

    So a file may be stamped after it was read, and what was read is what the stamp stands for.
    """

    def __init__(self) -> None:
        self._since = time.time_ns()
        self._files = self._bytes = 0

    def of(self, paths: Iterable[Path]) -> str | None:
        """One stamp for these files and stores, or None if any is missing or has just changed."""
        try:
            statuses = [file.stat() for path in paths for file in _within(path)]
        except OSError:
            return None
        self._files += len(statuses)
        self._bytes += sum(status.st_size for status in statuses)
        if not all(map(self._is_settled, statuses)):
            return None
        facts = [
            (each.st_size, each.st_mtime_ns, each.st_ctime_ns, each.st_ino) for each in statuses
        ]
        return digest(repr(facts).encode())

    def _is_settled(self, status: os.stat_result) -> bool:
        tick = FINE_TICK if status.st_ctime_ns % 10**9 else COARSE_TICK
        return min(self._since - status.st_ctime_ns, abs(self._since - status.st_mtime_ns)) > tick

    @property
    def are_many(self) -> bool:
        """Whether the files that were stamped are worth a place in the cache."""
        return self._files >= FEWEST_FILES or self._bytes >= FEWEST_BYTES


def _within(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [path, *(file for entry in sorted(path.iterdir()) for file in _within(entry))]


@cache
def _code() -> str:
    """Changes with the code that reads files, so that no release trusts what another found."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    # Which of HDF5's filters there are decides which arrays can be read.
    filters = bool(find_spec("hdf5plugin")), os.environ.get("HDF5_PLUGIN_PATH")
    return digest([digest(b"".join(source.read_bytes() for source in sources)), filters])


def _home(path: Path) -> Path:
    return cache_folder() / "files" / digest(str(path.absolute()))


def forget(path: Path) -> None:
    """Drop all that is kept of a file or a folder."""
    shutil.rmtree(_home(path), ignore_errors=True)


def stored_listings(folder: Path) -> dict[str, Any]:
    """What `store_listings` was last given for this folder, or nothing."""
    try:
        stored = json.loads((_home(folder) / "listings.json").read_bytes())
        return stored["files"] if stored["code"] == _code() else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def store_listings(folder: Path, listings: Mapping[str, Any]) -> None:
    with suppress(OSError):  # A cache that cannot be written only costs time.
        write_file(
            _home(folder) / "listings.json", json.dumps({"code": _code(), "files": listings})
        )


def _survey_file(path: Path, stamp: str, question: bytes) -> Path:
    return _home(path) / f"{digest([stamp, _code()])}-{digest(question)}.npz"


def stored_survey(path: Path, stamp: str, question: bytes) -> list[np.ndarray] | None:
    """The arrays that were stored for this question about files with this stamp, or None."""
    try:
        with np.load(_survey_file(path, stamp, question)) as stored:
            return [stored[f"arr_{place}"] for place in range(len(stored))]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None


def store_survey(path: Path, stamp: str, question: bytes, arrays: Iterable[np.ndarray]) -> None:
    """Keep a survey's arrays, and drop those of the files as they were before."""
    file, content = _survey_file(path, stamp, question), io.BytesIO()
    np.savez(content, *arrays)
    with suppress(OSError):
        write_file(file, content.getvalue())
        for other in file.parent.glob("*.npz"):
            if other.name.partition("-")[0] != file.name.partition("-")[0]:
                other.unlink()
