"""Notes which files and environment variables a user's code reads while its model trains.

A probe takes only two steps, so it cannot see a setting that is read later or that acts later.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

import h5py
import safetensors

from ..core.io import digest, file_digest
from ..core.record import Change, Reads
from .sources import is_installed, is_users_module

# What the system makes up as it is read is no setting.
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_watchers: list["Watcher"] = []


def environment_digests() -> dict[str, str]:
    """A digest of each of this process's environment variables."""
    return {name: digest(value) for name, value in os.environ.items()}


class Watcher:
    """Watches a user's code. A variable is noted with its digest in `environment`.

    That is the command's environment, which later commands compare with their own. A cluster's
    node, or the user's code itself, may set other values.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._files: dict[Path, str | None] = {}
        self._variables: dict[str, str | None] = {}
        # A file that the run writes, such as a log or a cache, is none of its settings.
        self._written: set[Path] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note what is read within this block."""
        _listen()
        environment: Any = type(os.environ)
        get_item = environment.__getitem__

        def noting(mapping: Any, name: Any) -> Any:
            if mapping is os.environ and _is_users(_caller(sys._getframe(1))):
                self._variables.setdefault(name, self._environment.get(name))
            return get_item(mapping, name)

        _watchers.append(self)
        try:
            with (
                patch.object(environment, "__getitem__", noting),
                # These two open files in compiled code, of which Python reports nothing.
                patch.object(h5py.File, "__init__", _announcing(h5py.File.__init__)),
                patch("safetensors.torch.safe_open", _announcing(safetensors.safe_open)),
            ):
                yield
        finally:
            _watchers.remove(self)

    def reads(self, home: Path) -> Reads:
        """All that has been read so far, with the files' paths leading from `home`."""
        files = {
            Path(os.path.relpath(path, home)).as_posix(): content
            for path, content in self._files.items()
            if path not in self._written
        }
        return Reads(files=files, variables=self._variables)

    def opened(self, path: Path, *, writes: bool) -> None:
        """Note a file that the user's code is about to open."""
        if writes:
            self._written.add(path)
        elif path not in self._files and not path.is_dir():
            # Taking the digest opens the file too, and must find it noted.
            self._files[path] = None
            self._files[path] = _digest_of_file(path)


def read_changes(reads: Reads, home: Path, environment: Mapping[str, str]) -> tuple[Change, ...]:
    """The files and variables that are no longer as a run read them."""
    return (
        *(
            Change(kind="file", name=path)
            for path, content in reads.files.items()
            if content != _digest_of_file(Path(os.path.normpath(home / path)))
        ),
        *(
            Change(kind="variable", name=name)
            for name, value in reads.variables.items()
            if value != environment.get(name)
        ),
    )


@cache
def _listen() -> None:
    """Have Python report every file that is opened. Such a hook cannot be removed again."""
    sys.addaudithook(_audit)


def _announcing(opener: Callable[..., Any]) -> Callable[..., Any]:
    """Have a library's function report the file that it opens, as Python's `open` does."""

    def announced(*arguments: Any, **options: Any) -> Any:
        texts = [item for item in (*arguments, *options.values()) if isinstance(item, str | Path)]
        if texts:
            writes = any(mode in ("w", "w-", "x", "a", "r+") for mode in texts[1:])
            _note_open(texts[0], sys._getframe(1), writes=writes)
        return opener(*arguments, **options)

    return announced


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _watchers and not isinstance(arguments[0], int):
        writes = bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        _note_open(arguments[0], sys._getframe(1), writes=writes)


def _note_open(file: str | bytes | Path, frame: FrameType, *, writes: bool) -> None:
    path = os.path.abspath(os.fsdecode(file))  # noqa: PTH100 (links stay as they are)
    # Modules are known by their syntax, and libraries by their versions.
    if path.startswith(_SYSTEM) or ".py" in Path(path).suffixes or "__pycache__" in path:
        return
    if _opens_for_user(frame) and not is_installed(path):
        _watchers[-1].opened(Path(path), writes=writes)


def _opens_for_user(frame: FrameType | None) -> bool:
    """Whether the user's code has asked for this, perhaps through a library such as NumPy."""
    while frame and not _is_users(frame):
        # An import, torch's compiler and the harness open files of their own.
        if _module_of(frame).startswith(("importlib", "torch._", "opbench.")):
            return False
        frame = frame.f_back
    return frame is not None


def _caller(frame: FrameType | None) -> FrameType | None:
    """The first frame outside `os.getenv`, `os.environ.get` and their like."""
    while frame and _module_of(frame) in ("os", "collections.abc", "posixpath"):
        frame = frame.f_back
    return frame


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_users(frame: FrameType | None) -> bool:
    return frame is not None and is_users_module(_module_of(frame))


def _digest_of_file(path: Path) -> str | None:
    """None if there is no such file, since a file that appears may change a result too."""
    if not path.is_file():
        return None
    try:
        return file_digest(path)
    except OSError:
        return None
