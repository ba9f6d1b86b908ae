"""The arrays in a folder's files, by keys that start with the files' names."""

import math
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ...core.errors import InputError
from .arrays import FEWEST_MEMBERS, Array
from .collections import Collection, join_chunks
from .formats import ARRAY_FILES, CONVERSIONS, LISTERS, MESHES, TABLES
from .formats.meshes import PolygonalData
from .listings import Listing, Listings, sources_of
from .names import ROLES, base_name, family_of, names_coordinates
from .series import Files, as_trajectories, times_in, without_idle
from .stacks import stacked
from .walking import Unread, walk

# Where array files hold no more than so many numbers for each mesh file, the meshes are the data.
FEW_NUMBERS = 32
_XDMF = (".xdmf", ".xmf")


class Folder:
    """Lists every file under a folder, or says why not. `stack` keeps the arrays readable."""

    def __init__(self, path: Path, only: tuple[str, ...], frames: bool, stack: ExitStack) -> None:
        self.path, self._listings = path, Listings(path)
        stack.callback(self._listings.close)
        names, self.unread = walk(path)
        if only:
            self.unread += [Unread(name, "unnamed") for name in names if name not in only]
        # By their names: the files that hold the data, and the tables and meshes beside them.
        self._listed: dict[str, Listing] = {}
        self._spare: dict[str, Listing] = {}
        others = self._list(list(only) or names)
        series = [name for name in others if _suffix(name) in (".pvd", ".pvtu")]
        series = series if any(_suffix(name) in MESHES for name in self._listed) else []
        self._pass_over(sorted(set(others).difference(series)))
        self.files = tuple(self._listed | self._spare)
        self.stamp = self._listings.finish(*(path / name for name in series))

        self.collection: Collection | None = None
        joined = None
        if any(listing.collection for listing in self._listed.values()):
            chunks = {PurePosixPath(name): listing for name, listing in self._listed.items()}
            joined = join_chunks(path, chunks)
        if joined:
            self.collection, arrays = joined
        else:
            times = times_in(path, series, self._listed)
            files = as_trajectories(_by_stem(self._listed), times, is_asked=frames)
            arrays = self._keyed(files, is_spare=False)
        spare = self._keyed(_by_stem(self._spare), is_spare=True)
        self.arrays = arrays | {key: array for key, array in spare.items() if key not in arrays}

    def _list(self, names: list[str]) -> list[str]:
        """List the data files, and return the names of all others."""
        suffixes = {name: _suffix(name) for name in names}
        for name in (name for name in names if suffixes[name] not in LISTERS):
            suffixes[name] = ".zarr" if (self.path / name).is_dir() else suffixes[name]

        def among(kinds: Iterable[str]) -> list[str]:
            return [name for name in names if suffixes[name] in kinds]

        # An XDMF file's HDF5 files are read through it, so it comes first.
        described = self._tried(among(_XDMF))
        readable = {name: one for name, one in described.items() if isinstance(one, Listing)}
        families = set(map(family_of, readable))
        for name, error in described.items():
            if isinstance(error, InputError) and family_of(name) in families:
                raise error
        taken = {source for listing in readable.values() for source in sources_of(listing.arrays)}
        for name in among(ARRAY_FILES):
            if self.path / name not in taken:
                self._listed[name] = self._listings.of(name)
        arrays = (array for listing in self._listed.values() for array in listing.arrays.values())
        values = sum(math.prod(array.shape) for array in arrays)
        self._add(among(MESHES), described, is_data=values <= FEW_NUMBERS * len(among(MESHES)))
        self._add(among(TABLES), {}, is_data=not self._listed)
        return [name for name in names if suffixes[name] not in LISTERS]

    def _tried(self, names: Iterable[str]) -> dict[str, Listing | InputError]:
        found: dict[str, Listing | InputError] = {}
        for name in names:
            try:
                found[name] = self._listings.of(name)
            except InputError as error:
                found[name] = type(error)(str(error))
        return found

    def _add(self, names: list[str], tried: dict[str, Listing | InputError], is_data: bool) -> None:
        """List meshes or tables. Such files also serve as pictures, logs and notes."""
        stems = set(map(_stem, self._listed | self._spare))
        copies = {name for name in names if _stem(name) in stems and name not in tried}
        self.unread += [Unread(name, "copy") for name in names if name in copies]
        names = [name for name in names if name not in copies]
        tried = tried | self._tried(name for name in names if name not in tried)
        families = {family_of(name) for name in names if isinstance(tried[name], Listing)}
        homes = {posixpath.dirname(name) for name in names if isinstance(tried[name], Listing)}
        for name in names:
            listing, home = tried[name], posixpath.dirname(name)
            # OpenFOAM writes the patches of a mesh's boundary into subfolders beside the mesh.
            is_patch = isinstance(listing, PolygonalData) and home not in homes
            is_patch &= posixpath.dirname(home) in homes
            is_named = _suffix(name) in TABLES and base_name(family_of(_stem(name))) in ROLES
            if isinstance(listing, Listing):
                (self._listed if is_data or is_named else self._spare)[name] = listing
            elif (is_data and (is_named or (_suffix(name) in MESHES and not is_patch))) or (
                (is_data or is_named) and family_of(name) in families
            ):
                raise listing
            else:
                self.unread.append(Unread(name, "unreadable", str(listing)))

    def _pass_over(self, names: list[str]) -> None:
        """Name the files of other formats. Refuses a folder of nothing else, and a lost sample."""
        stems = set(map(_stem, self._listed))
        families = Counter(map(family_of, stems))
        for name in names:
            stem, suffix = _stem(name), _suffix(name)
            # As in case7.pkl, or a download's case7.npz.part.
            is_data = suffix in CONVERSIONS or _suffix(stem) in LISTERS
            stem = _stem(stem) if _suffix(stem) in LISTERS else stem
            if is_data and stem not in stems and families[family_of(stem)] > 1:
                remedy = CONVERSIONS.get(suffix, "finish or rename it")
                raise InputError(
                    f"{self.path / name} is named like the samples beside it, but {suffix} files "
                    f"are not read; {remedy}, or move it out of the folder"
                )
        if not self._listed:
            hints = [unread.detail for unread in self.unread if unread.detail] + [
                f"{name}: {_suffix(name)} files are not read; {CONVERSIONS[_suffix(name)]}"
                for name in names
                if _suffix(name) in CONVERSIONS
            ]
            message = f"the folder {self.path} holds no data file ({', '.join(LISTERS)})"
            raise InputError(". ".join([message, *hints[:1]]))
        self.unread += [Unread(name, "format") for name in names]

    def _keyed(self, files: Files, *, is_spare: bool) -> dict[str, Array]:
        arrays: dict[str, Array] = {}
        stems = {}
        for stem, key, own, array in _keys(without_idle(files)):
            if key in arrays:
                raise InputError(f"{arrays[key].path} and {array.path} are both {key!r}; keep one")
            arrays[key] = replace(array, key=key, use=None, alias=own, is_spare=is_spare)
            stems[key] = stem
        return stacked(arrays, self.path, stems)


def _suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def _stem(name: str) -> str:
    # A store may have no suffix, and a decimal in its name.
    return name if _suffix(name)[1:].isdecimal() else posixpath.splitext(name)[0]


def _by_stem(listed: dict[str, Listing]) -> Files:
    """The files' arrays by the files' stems. Two files of one stem are taken as one."""
    files: Files = {}
    for name, (_, arrays) in listed.items():
        other = files.get(stem := _stem(name), {})
        if other and (other.keys() & arrays.keys() or len(other) == len(arrays) == 1):
            first, second = (next(iter(each.values())).path for each in (other, arrays))
            raise InputError(f"{first} and {second} are both {stem!r}; keep one")
        files[stem] = other | arrays
    return files


def _keys(files: Files) -> Iterator[tuple[str, str, str, Array]]:
    """Each array with its file's stem, its key in the folder, and its key in the file."""
    lone = {stem: _lone_key(arrays) for stem, arrays in files.items()}
    several = [stem for stem, own in lone.items() if own is None]
    families = set(map(family_of, several))
    usual = Counter(
        (key, len(array.shape)) for stem in several for key, array in files[stem].items()
    )
    for stem, arrays in files.items():
        only = lone[stem]
        if only is not None and several:
            # It may be a sample that lacks what the others have.
            count = usual[only, len(arrays[only].shape)]
            is_like = count >= FEWEST_MEMBERS and not names_coordinates(only)
            only = None if is_like or (count and family_of(stem) in families) else only
        for own, array in arrays.items():
            yield stem, stem if own == only else f"{stem}/{own}", own, array


def _lone_key(arrays: dict[str, Array]) -> str | None:
    """The key of a file's only data, which goes by the file's name even beside coordinates."""
    if any(array.mesh for array in arrays.values()):
        return None
    data = [key for key in arrays if len(arrays) == 1 or not names_coordinates(key)]
    vectors = (len(array.long_shape) == 1 for key, array in arrays.items() if key not in data)
    return data[0] if len(data) == 1 and all(vectors) else None
