"""Finds every file under a folder, through links too."""

import heapq
import os
from pathlib import Path
from typing import Literal, NamedTuple

from ...core.errors import InputError
from .formats import is_store
from .names import natural_order, part_of

MOST_FILES = 500_000
Reason = Literal["arrays", "copy", "unreadable", "format", "unnamed", "link", "hidden"]


class Unread(NamedTuple):
    """A file or a subfolder whose arrays are not listed."""

    name: str
    reason: Reason
    # Of one that is unreadable: the reader's message.
    detail: str = ""


class Found(NamedTuple):
    """What lies under a folder, by names that start there. A zarr store counts as a file."""

    files: list[str]
    skipped: list[Unread]


def walk(folder: Path) -> Found:
    """The files in the order of their numbers. A folder with several names is entered once."""
    found = Found([], [])
    seen = {_identity(above) for above in (*folder.resolve().parents, *folder.absolute().parents)}
    seen.discard(_identity(folder))
    # Of a folder's names, the one that tells the split counts, or else the one that is no link.
    waiting = [(False, False, "")]
    while waiting:
        *_, above = heapq.heappop(waiting)
        if (identity := _identity(folder / above)) in seen:
            found.skipped.append(Unread(above, "link"))
            continue
        seen.add(identity)
        for entry in _entries(folder / above):
            name = above + entry.name
            if entry.name.startswith((".", "__")) or entry.name == "lost+found":
                found.skipped.append(Unread(name, "hidden"))
            elif entry.is_symlink() and not Path(entry).exists() and not Path(name).suffix:
                if part_of(name) or any(map(str.isdecimal, entry.name)):
                    raise InputError(
                        f"{entry.path} is a link to {Path(entry).readlink()}, "
                        "which does not exist; mend the link, or remove it"
                    )
                found.skipped.append(Unread(name, "link"))
            elif _is_subfolder(entry):
                heapq.heappush(waiting, (not part_of(name), entry.is_symlink(), f"{name}/"))
            else:
                found.files.append(name)
        if len(found.files) > MOST_FILES:
            raise InputError(f"{folder} holds more than {MOST_FILES:,} files")
    found.files.sort(key=lambda name: (natural_order(name), name))
    found.skipped.sort()
    return found


def _identity(folder: Path) -> tuple[int, int]:
    status = folder.stat()
    return status.st_dev, status.st_ino


def _is_subfolder(entry: os.DirEntry[str]) -> bool:
    is_folder = Path(entry).is_dir() if entry.is_symlink() else entry.is_dir()
    return is_folder and not (os.access(entry, os.X_OK) and is_store(Path(entry)))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except PermissionError as error:
        raise InputError(f"no permission to read {folder}") from error
