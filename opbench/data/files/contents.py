"""All the arrays in a data file, or in a folder of them."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

import numpy as np

from ...core.errors import InputError
from .arrays import Array, Index, joined, stacked, with_samples
from .collections import Collection, recognise
from .formats import LISTERS, list_arrays
from .names import names_places, names_times, natural_order, part_of, without_part

MOST_FILES = 500_000
MOST_OPEN_FILES = 8
MOST_LISTED = 12


@dataclass(frozen=True)
class Contents:
    """The arrays in a file or a folder by key, and the public collection that it is from."""

    path: Path
    arrays: dict[str, Array]
    collection: Collection | None = None
    # Of a folder: the files that were opened, if not all were.
    only: tuple[str, ...] = ()

    @cached_property
    def main(self) -> list[Array]:
        """The arrays, without any that hold test or validation samples under keys of their own."""
        others = {key for key in self.arrays if part_of(key) in ("test", "val")}
        rest = self.arrays.keys() - others
        if "train" not in map(part_of, rest):
            plain = set(map(without_part, rest))
            others = {key for key in others if without_part(key) in plain}
        return [array for key, array in self.arrays.items() if key not in others]

    def __str__(self) -> str:
        listed = list(self.arrays.values())
        more = f" and {len(listed) - MOST_LISTED} more" if len(listed) > MOST_LISTED else ""
        return f"{self.path.name} holds {', '.join(map(str, listed[:MOST_LISTED]))}{more}"

    def exactly(self, key: str) -> Array | None:
        """The array of this key, or the member of a stack that had it."""
        members = (member for array in self.arrays.values() for member in array.members.values())
        return self.arrays.get(key) or next(
            (member for member in members if member.key == key), None
        )


@contextmanager
def open_contents(path: Path, only: tuple[str, ...] = ()) -> Iterator[Contents]:
    """List the arrays of a file, or of a folder's files (`only` those, if any are named)."""
    with ExitStack() as stack:
        yield (
            replace(_folder(path, only, stack), only=only) if path.is_dir() else _file(path, stack)
        )


def _file(path: Path, stack: ExitStack) -> Contents:
    collection, arrays = recognise(stacked(list_arrays(path, stack), path), path)
    return Contents(path, arrays, collection)


class _OpenFiles:
    """Keeps the last few files of a folder open, since a process cannot keep thousands open."""

    def __init__(self) -> None:
        self._held: OrderedDict[Path, tuple[Contents, ExitStack]] = OrderedDict()

    def contents(self, path: Path) -> Contents:
        if path not in self._held:
            self.close(keep=MOST_OPEN_FILES - 1)
            with ExitStack() as stack:
                self._held[path] = _file(path, stack), stack.pop_all()
        self._held.move_to_end(path)
        return self._held[path][0]

    def listed(self, path: Path) -> Contents:
        """A file's contents, whose arrays open the file again if it has been closed meanwhile."""
        found = self.contents(path)
        arrays = {
            key: replace(array, fetch=partial(self._fetch, path, key), attributes=dict, members={})
            for key, array in found.arrays.items()
        }
        return replace(found, arrays=arrays)

    def _fetch(self, path: Path, key: str, index: Index) -> np.ndarray:
        return self.contents(path).arrays[key].read(index)

    def close(self, keep: int = 0) -> None:
        while len(self._held) > keep:
            self._held.popitem(last=False)[1][1].close()


def _folder(path: Path, only: tuple[str, ...], stack: ExitStack) -> Contents:
    files = _OpenFiles()
    stack.callback(files.close)
    names = list(map(PurePosixPath, only)) or _data_files(path)
    listed = {name: files.listed(path / name) for name in names}
    if all(contents.collection for contents in listed.values()):
        return _chunks_joined(path, listed)
    arrays: dict[str, Array] = {}
    for name, contents in listed.items():
        stem, keys = str(name.with_suffix("")), list(contents.arrays)
        data = [key for key in keys if not (names_places(key) or names_times(key))]
        # A file's only data goes by the file's name, even beside vectors of coordinates.
        is_lone = len(data) == 1 and all(
            len(contents.arrays[key].long_shape) == 1 for key in keys if key not in data
        )
        for own, array in contents.arrays.items():
            key = stem if len(keys) == 1 or (is_lone and own in data) else f"{stem}/{own}"
            if key in arrays:
                raise InputError(f"{arrays[key].path} and {array.path} are both {key!r}; keep one")
            arrays[key] = replace(array, key=key, use=None, alias=own)
    return Contents(path, stacked(arrays, path))


def _data_files(folder: Path) -> list[PurePosixPath]:
    names = []
    for path in folder.rglob("*"):
        name = PurePosixPath(path.relative_to(folder).as_posix())
        hidden = any(level.startswith((".", "__")) for level in name.parts)
        if path.suffix.lower() in LISTERS and not hidden and not path.is_dir():
            names.append(name)
        if len(names) > MOST_FILES:
            raise InputError(f"{folder} holds more than {MOST_FILES:,} data files")
    if not names:
        raise InputError(f"the folder {folder} holds no data file ({', '.join(LISTERS)})")
    return sorted(names, key=lambda name: natural_order(str(name)))


def _chunks_joined(path: Path, files: dict[PurePosixPath, Contents]) -> Contents:
    """The files of a public collection as one, with each array's samples file after file."""
    (first_name, first), *_ = files.items()
    chunks: dict[str, list[Array]] = defaultdict(list)
    samples: dict[str, list[int]] = defaultdict(list)
    for name, contents in files.items():
        count = next(iter(contents.arrays.values())).shape[0]
        if contents.collection != first.collection:
            raise InputError(
                f"{path} holds several data sets, such as {first_name} and {name}; name one"
            )
        for key, array in contents.arrays.items():
            chunks[str(name.parent / key)].append(array)
            samples[str(name.parent / key)].append(count)
    arrays = {}
    for key, parts in chunks.items():
        # An array without samples is coordinates, or a scalar whose layout is not known.
        has_samples = (parts[0].axes or "").startswith("n") or len(
            {part.shape for part in parts}
        ) > 1
        is_shared = (names_places(key) or names_times(key)) and not has_samples
        if is_shared or not all(part.shape for part in parts):
            spread = [
                part if part.shape[1:] and part.shape[0] == count else with_samples(part, count)
                for part, count in zip(parts, samples[key], strict=True)
            ]
            by_sample = joined(spread, path, key) if names_times(key) else None
            arrays[key] = replace(parts[0], key=key, path=path, by_sample=by_sample)
        else:
            arrays[key] = joined(parts, path, key)
    return Contents(path, arrays, first.collection)
