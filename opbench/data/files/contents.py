"""All the arrays in a data file, or in a folder of them."""

import posixpath
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from ...core.io import digest
from .arrays import Array
from .collections import Collection
from .folders import Folder
from .formats import is_store
from .formats.meshes import POINTS
from .index import Stamps
from .listings import list_file, sources_of
from .names import part_of, without_part
from .stacks import matching
from .walking import Unread

MOST_LISTED = 12


@dataclass(frozen=True)
class Contents:
    """The arrays in a file or a folder by key, and the public collection that it is from."""

    path: Path
    arrays: dict[str, Array]
    collection: Collection | None = None
    # Of a folder: the files that were opened, if not all were.
    only: tuple[str, ...] = ()
    # Of a folder: the files whose arrays are listed, and all else that lies in it.
    files: tuple[str, ...] = ()
    unread: tuple[Unread, ...] = ()
    # Changes whenever a file does. None if nothing about them is to be kept in the cache.
    stamp: str | None = None

    @cached_property
    def main(self) -> list[Array]:
        """The arrays, but for spare ones and those that hold test or validation samples apart."""
        others = {key for key in self.arrays if part_of(key) in ("test", "val")}
        rest = {key for key, array in self.arrays.items() if not array.is_spare} - others
        if "train" not in map(part_of, rest):
            plain = set(map(without_part, rest))
            others = {key for key in others if without_part(key) in plain}
        return [
            array for key, array in self.arrays.items() if key not in others and not array.is_spare
        ]

    def __str__(self) -> str:
        listed = list(self.arrays.values())
        more = f" and {len(listed) - MOST_LISTED} more" if len(listed) > MOST_LISTED else ""
        more += next((f" ({unread.detail})" for unread in self.unread if unread.detail), "")
        if self.has_cells and not self.files:
            more += " (a mesh file is usually one sample; if so, give the folder of them all)"
        return f"{self.path.name} holds {', '.join(map(str, listed[:MOST_LISTED]))}{more}"

    def exactly(self, key: str) -> Array | None:
        """The array of this key, a stack's member that had it, or the samples that a * matches."""
        if key in self.arrays or "*" not in key:
            return self.arrays.get(key) or self._members.get(key)
        if key not in self._members and (found := matching(key, self.arrays, self.path)):
            self._members[key] = found
        return self._members.get(key)

    @cached_property
    def _members(self) -> dict[str, Array]:
        members = (member for array in self.arrays.values() for member in array.members.values())
        return {member.key: member for member in members}

    @property
    def has_cells(self) -> bool:
        """Whether the arrays are from mesh files."""
        return any(array.mesh for array in self.arrays.values())

    def points_of(self, array: Array) -> Array | None:
        """The points of the mesh files that hold this array, if it has a value for each."""
        is_on_points = array.mesh and "x" in (array.axes or "")
        key = posixpath.join(posixpath.dirname(array.key), POINTS)
        return self.arrays.get(key) if is_on_points else None

    def triangles(self, key: str, number: int) -> np.ndarray | None:
        """(triangles, 3): the cells that join a sample's points, where its file has a surface."""
        points = self.exactly(key)
        if not (points and points.mesh):
            return None
        own = points.parts[number] if points.members else points
        return own.attributes().get("triangles")


@contextmanager
def open_contents(
    path: Path, only: tuple[str, ...] = (), frames: bool = False
) -> Iterator[Contents]:
    """List the arrays of a file, or of a folder's files (`only` those, if any are named).

    With `frames`, numbered mesh files are the frames of trajectories even without a sign of time.
    """
    with ExitStack() as stack:
        if path.is_dir() and not is_store(path):
            folder = Folder(path, only, frames, stack)
            stamp = folder.stamp and digest([folder.stamp, frames])
            unread = tuple(folder.unread)
            yield Contents(
                path, folder.arrays, folder.collection, only, folder.files, unread, stamp
            )
        else:
            stamps = Stamps()
            collection, arrays = list_file(path, stack, is_alone=True)
            stamp = stamps.of([path, *sources_of(arrays)])
            yield Contents(path, arrays, collection, stamp=stamp if stamps.are_many else None)
