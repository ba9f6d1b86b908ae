"""Whether drawing a report again would give the files that are there. Drawing takes seconds."""

import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..store.layout import MANIFEST, records_directory, work_path
from ..store.storage import digest, write_file


def _digests(paths: Iterable[Path]) -> dict[str, str]:
    found = {}
    for path in paths:
        with suppress(OSError):  # To be missing is a state too.
            found[str(path)] = digest(path.read_bytes())
    return found


def _installation() -> str:
    """opbench by its files, since an edit moves no version, and the libraries by their versions."""
    own = (
        path for path in Path(__file__).parents[1].rglob("*.*") if "__pycache__" not in path.parts
    )
    libraries = (each.name for folder in sys.path for each in Path(folder).glob("*.dist-info"))
    return digest([sys.version, _digests(own), sorted(libraries)])


# As it was imported, which is the code that draws.
_INSTALLATION = _installation()


class Drawing:
    """Make one before the records are read, so that a change in the meantime counts as one."""

    def __init__(self, target: Path, sources: Iterable[Path], *settings: object) -> None:
        self._target, self._stamp = target.resolve(), work_path(target, "report", "drawn")
        records = {
            str(folder): _digests(records_directory(folder).glob("*.json"))
            for folder in map(Path.resolve, (target, *sources))
        }
        self._inputs = digest([records, settings, _INSTALLATION])

    @property
    def is_current(self) -> bool:
        try:
            return self._stamp.read_text() == self._state()
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def note(self) -> None:
        with suppress(OSError):
            write_file(self._stamp, self._state())

    def _state(self) -> str:
        names = json.loads((self._target / MANIFEST).read_bytes())["files"]
        return digest([self._inputs, _digests(self._target / name for name in names)])
