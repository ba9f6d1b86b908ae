"""Writes a report's files into their folder, and loses nothing that a user has put there."""

import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from ..core.io import digest, write_file
from ..store.layout import MANIFEST

# For files that the manifest does not list, so that nothing tells whether they were edited.
_REPLACED = "replaced-files"


def write_files(directory: Path, files: Mapping[str, str | bytes], source: str) -> None:
    """Write a report's files, and remove those of an earlier report that no longer apply.

    `source` is a digest of the tables. Earlier files with the same digest, such as figures, stay.
    A file that the user may have edited is never removed or overwritten.
    """
    earlier_source, earlier = _read_manifest(directory / MANIFEST)
    written, unlisted = {}, False
    for path in sorted([*directory.glob("*"), *directory.glob("figures/*")]):
        name = path.relative_to(directory).as_posix()
        if name in files or name not in earlier or not path.is_file():
            continue
        if source == earlier_source:
            written[name] = earlier[name]
        elif earlier[name] in _digests(path):
            path.unlink()
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        written[name] = digest(data)
        path = directory / name
        held = _digests(path) if path.is_file() else set()
        if written[name] in held:
            continue
        if held and name not in earlier:
            (directory / _REPLACED).mkdir(exist_ok=True)
            path.rename(_unused_name(directory / _REPLACED / path.name, "old"))
            unlisted = True
        elif held and earlier[name] not in held:
            copy = path.rename(_unused_name(path, "edited"))
            print(f"{path} was edited, so it is kept as {copy.name}", flush=True)
        write_file(path, data)
    if unlisted:
        print(f"The files that this report replaces are in {directory / _REPLACED}", flush=True)
    manifest = json.dumps({"source": source, "files": written}, indent=1, sort_keys=True)
    write_file(directory / MANIFEST, manifest + "\n")


def _digests(path: Path) -> set[str]:
    """A file's digest, and the one that it had before git or Windows changed its line ends."""
    data = path.read_bytes()
    return {digest(data), digest(data.replace(b"\r\n", b"\n"))}


def _unused_name(path: Path, mark: str) -> Path:
    """A free name for a file that is kept: table.edited.tex, then table.edited-2.tex."""
    marks = (mark if number == 1 else f"{mark}-{number}" for number in count(1))
    copies = (path.with_name(f"{path.stem}.{one}{path.suffix}") for one in marks)
    return next(copy for copy in copies if not copy.exists())


def _read_manifest(path: Path) -> tuple[str | None, dict[str, str]]:
    try:
        manifest = json.loads(path.read_bytes())
        return manifest["source"], dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None, {}
