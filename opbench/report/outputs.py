"""Writing a report's files, and removing those of an earlier one that no longer apply."""

import json
from collections.abc import Mapping
from pathlib import Path

from ..store.storage import digest, write_file

# Names and digests of what was written, which is how our files are told from a user's.
MANIFEST = ".report.json"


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
        if not path.is_file() or path.read_bytes() != data:
            write_file(path, data)
    manifest = json.dumps({"source": source, "files": written}, indent=1, sort_keys=True)
    write_file(directory / MANIFEST, manifest + "\n")


def _read_manifest(path: Path) -> tuple[str | None, dict[str, str]]:
    try:
        manifest = json.loads(path.read_bytes())
        return manifest["source"], dict(manifest["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None, {}
