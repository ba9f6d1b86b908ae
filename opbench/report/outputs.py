"""Writing a report's files, and removing those of an earlier one that no longer apply."""

import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path

from ..core.io import digest, write_file
from ..store.layout import MANIFEST


def write_outputs(directory: Path, files: Mapping[str, str | bytes], source: str) -> None:
    """`source` identifies what the files were made from. Others made from the same still apply."""
    earlier_source, earlier = _read_manifest(directory / MANIFEST)
    written = {}
    for path in sorted([*directory.glob("*"), *directory.glob("figures/*")]):
        name = path.relative_to(directory).as_posix()
        if name in files or name not in earlier or not path.is_file():
            continue
        if source == earlier_source:
            written[name] = earlier[name]
        elif digest(path.read_bytes()) == earlier[name]:
            path.unlink()
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        written[name] = digest(data)
        path = directory / name
        held = path.read_bytes() if path.is_file() else None
        if held not in (None, data) and digest(held) != earlier.get(name):
            copy = _unused_name(path)
            path.rename(copy)
            print(f"{path} was edited, so it is kept as {copy.name}", flush=True)
        if held != data:
            write_file(path, data)
    manifest = json.dumps({"source": source, "files": written}, indent=1, sort_keys=True)
    write_file(directory / MANIFEST, manifest + "\n")


def _unused_name(path: Path) -> Path:
    """table.edited.tex, then table.edited-2.tex."""
    marks = ("edited" if number == 1 else f"edited-{number}" for number in count(1))
    copies = (path.with_name(f"{path.stem}.{mark}{path.suffix}") for mark in marks)
    return next(copy for copy in copies if not copy.exists())


def _read_manifest(path: Path) -> tuple[str | None, dict[str, str]]:
    try:
        manifest = json.loads(path.read_bytes())
        return manifest["source"], dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None, {}
