"""Notices the files that a user's operator reads without importing them: a configuration, say."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .imports import is_installed, is_local

# Sets these apart from modules and libraries in a fingerprint.
FILE = "(file) "
# These open source files, to import them or to quote them in a warning.
_SOURCE_READERS = ("importlib._bootstrap_external", "tokenize")


class Opening(NamedTuple):
    path: Path
    written: bool
    # By the user's own code, not by a library.
    direct: bool


_watchers: list[set[Opening]] = []


class Reads:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        # The folder of the operator's module. Files are named from it, so a project can move.
        self.home = directory
        # A digest of each file.
        self.code: dict[str, str] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """A file that the block also writes is its output, and is not counted."""
        _listen()
        opened: set[Opening] = set()
        _watchers.append(opened)
        try:
            yield
        finally:
            _watchers.pop()
            for path in {each.path for each in opened if each.direct or self._is_near(each.path)}:
                if self._name(path) in self.code:
                    continue
                # The kernel's files under /proc change all the time, and have no size.
                if path.is_file() and path.stat().st_size and not is_installed(path):
                    self.code[self._name(path)] = _digest(path)
            for each in opened:
                if each.written:
                    self.code.pop(self._name(each.path), None)

    def on_disk(self, recorded: dict[str, str]) -> dict[str, str]:
        """What the files of a fingerprint hold now."""
        paths = {name: Path(os.path.normpath(self.home / name)) for name in files_read(recorded)}
        return {FILE + name: _digest(path) for name, path in paths.items() if path.is_file()}

    def _name(self, path: Path) -> str:
        return FILE + Path(os.path.relpath(path, self.home)).as_posix()

    def _is_near(self, path: Path) -> bool:
        """A library also opens files of its own, in hidden folders or outside the project."""
        return any(
            not any(part.startswith(".") for part in path.relative_to(folder).parts)
            for folder in (self.directory, self.home)
            if folder != folder.parent and path.is_relative_to(folder)
        )


def files_read(code: dict[str, str]) -> dict[str, str]:
    """The part of a fingerprint that `Reads` made, by the files' paths."""
    return {name.removeprefix(FILE): value for name, value in code.items() if name.startswith(FILE)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@cache
def _listen() -> None:
    """Once, since Python cannot remove a hook."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple) -> None:
    if event != "open" or not _watchers or isinstance(arguments[0], int):
        return
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("pathlib"):
        frame = frame.f_back
    opener, source = frame.f_globals.get("__name__", ""), frame.f_code.co_filename
    if opener not in _SOURCE_READERS and not opener.startswith("opbench."):
        direct = is_local(opener, Path(source)) and not source.startswith("<frozen")
        name, _, flags = arguments
        written = bool(flags & (os.O_WRONLY | os.O_RDWR))
        _watchers[-1].add(Opening(Path(os.fsdecode(name)).absolute(), written, direct))
