"""A folder's files, taken together: frames become trajectories, and what is idle goes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...core.errors import InputError
from .arrays import Array, Index, OnMesh, in_memory, piled, reading
from .formats import CONVERSIONS
from .formats.meshes import MOVING, POINTS, TIME
from .names import NUMBER, names_only_places, without_part

# By a file's name without its suffix, its arrays by key.
Files = dict[str, dict[str, Array]]
# A frame's name: that of its series, its number, and the rest. The number is the last of the file's
# own name; or else of its folder's, as OpenFOAM has it; or else the last but one.
_FRAMES = [
    re.compile(rf"(.*?)[\W_]*?({NUMBER.pattern}){rest}")
    for rest in (r"[^\d/]*()", r"[^\d/]*(/\D*)", r"([^\d/]+0+[^\d/]*)")
]
_OF_FRAMES = re.compile(r"(?<![a-z])(t|time|(time)?step|frame|snap(shot)?)$", re.IGNORECASE)


def times_in(folder: Path, lists: Sequence[str], read: Container[str]) -> dict[Path, float]:
    """The time of each file that the .pvd files among these `lists` name, or lead to by a .pvtu.

    Refuses a mesh that is `read` in several pieces, since each would pass for a sample.
    """

    def entries(name: str, tag: str, attribute: str) -> list[tuple[str, dict[str, str]]]:
        with reading(folder / name):
            found = [each.attrib for each in ElementTree.parse(folder / name).iterfind(f".//{tag}")]
            files = (posixpath.join(posixpath.dirname(name), each[attribute]) for each in found)
            return list(zip(map(posixpath.normpath, files), found, strict=True))

    pieces, times = {}, {}
    for name in (name for name in lists if name.lower().endswith(".pvtu")):
        files = [file for file, _ in entries(name, "Piece", "Source") if file in read]
        if len(files) > 1:
            raise InputError(
                f"{folder / name} is a mesh in {len(files)} pieces, which are not joined; "
                f"{CONVERSIONS['.pvtu']}, and move the pieces out of the folder"
            )
        pieces[name] = files[0] if files else name
    for name in (name for name in lists if name not in pieces):
        for file, frame in entries(name, "DataSet[@timestep]", "file"):
            with reading(folder / name):
                times[folder / pieces.get(file, file)] = float(frame["timestep"])
    return times


def _series(files: Files, is_asked: bool) -> dict[str, list[tuple[float, str]]]:
    """By the name of each series that the files may form: its frames' numbers and stems."""
    meshes = [stem for stem, arrays in files.items() if _is_mesh(arrays)]
    still = [stem for stem in meshes or files if not any(map(_is_timed, files[stem].values()))]
    for form in _FRAMES if len(still) == len(meshes) else _FRAMES[:1]:
        series = defaultdict(list)
        for match in filter(None, map(form.fullmatch, still if meshes or is_asked else ())):
            # Other files than meshes may hold whole trajectories, so their names must say more.
            if meshes or _OF_FRAMES.search(match[1]):
                series[(match[1] or "frames") + match[3]].append((float(match[2]), match[0]))
        has_several = len(set(map(without_part, series))) > 1
        if any(each[1:] for each in series.values()) and (meshes or has_several):
            return series
    return {}


def as_trajectories(files: Files, times: Mapping[Path, float], *, is_asked: bool) -> Files:
    """The files, with each series of frames as one file. Unasked, that needs a sign of time."""
    series = _series(files, is_asked)
    frames = {name: [files[stem] for _, stem in sorted(each)] for name, each in series.items()}
    clocks = {name: _times(each, times) for name, each in frames.items()}
    has_sign = all(
        _OF_FRAMES.search(name) or (clock is not None and (np.diff(clock) > 0).all())
        for name, clock in clocks.items()
    )
    if not series or not (is_asked or (has_sign and len(series) > 1)):
        return files
    for file, time in times.items():
        if not file.exists():
            raise InputError(f"a .pvd file lists {file} for the time {time:g}, and it is missing")
    taken = {stem for each in series.values() for _, stem in each}
    found = {stem: arrays for stem, arrays in files.items() if stem not in taken}
    for name, numbered in series.items():
        if clocks[name] is None:
            _require_even(sorted(numbered))
        found[name] = _trajectory(frames[name], clocks[name])
    return found


def _is_mesh(arrays: Mapping[str, Array]) -> bool:
    return POINTS in arrays and bool(arrays[POINTS].mesh)


def _is_timed(array: Array) -> bool:
    return "t" in (array.axes or array.hints) and len(array.long_shape) > 1


def _file_of(frame: Mapping[str, Array]) -> Path:
    return next(iter(frame.values())).path


def _times(frames: Sequence[dict[str, Array]], listed: Mapping[Path, float]) -> np.ndarray | None:
    if all(_file_of(frame) in listed for frame in frames):
        return np.array([listed[_file_of(frame)] for frame in frames])
    clocks = [next(filter(_is_time, frame.values()), None) for frame in frames]
    return np.array([each.read().item() for each in filter(None, clocks)]) if all(clocks) else None


def _is_time(array: Array) -> bool:
    return not (array.long_shape or array.fault) and array.key in (TIME, "t")


def _require_even(numbered: Sequence[tuple[float, str]]) -> None:
    steps = np.diff([number for number, _ in numbered])
    for place in np.flatnonzero(~np.isclose(steps, steps.min(initial=np.inf), rtol=0.01)).tolist():
        raise InputError(
            f"a frame seems to be missing between {numbered[place][1]} and "
            f"{numbered[place + 1][1]}; frames that store no time must be evenly numbered"
        )


def _trajectory(frames: Sequence[dict[str, Array]], times: np.ndarray | None) -> dict[str, Array]:
    path, arrays = _file_of(frames[0]), {}
    # An array without a name of its own has that of its file, and so another in each frame.
    frames = [
        {
            "data" if key == one.path.stem and not one.mesh else key: one
            for key, one in frame.items()
        }
        for frame in frames
    ]
    for key in dict.fromkeys(key for frame in frames for key in frame if not _is_time(frame[key])):
        found = [frame[key] for frame in frames if key in frame]
        if key == POINTS or (names_only_places(key) and not found[0].mesh):
            arrays[key] = _unmoved(found)
            continue
        array = piled(found, path, key, "t")
        if array.mesh:
            array = replace(array, mesh=OnMesh.common(found))
        else:
            array = replace(array, hints="t".ljust(len(array.shape), "?"))
        if lacking := next((_file_of(frame) for frame in frames if key not in frame), None):
            array = replace(array, fault=f"is missing from the frame {lacking}")
        arrays[key] = array
    if times is not None:
        arrays[TIME] = replace(in_memory(path, TIME, times), axes="t")
    return dict(sorted(arrays.items()))


def _unmoved(frames: Sequence[Array]) -> Array:
    """The coordinates that all frames must have. Only those of meshes compare without reading."""
    first = frames[0]

    def refuse(others: Iterable[Array]) -> None:
        for other in others:
            raise InputError(
                f"{other.path} has other points than {first.path.name}. As frames of one sample, "
                f"their mesh {MOVING}"
            )

    def fetch(index: Index) -> np.ndarray:
        values = first.read(index)
        refuse(one for one in frames if not np.array_equal(one.read(index), values, equal_nan=True))
        return values

    refuse(other for other in frames if (other.mesh, other.shape) != (first.mesh, first.shape))
    return first if first.mesh else replace(first, fetch=fetch)


def without_idle(files: Files) -> Files:
    """The files without what is idle in all of them.

    That is the time axis of a field that never changes, and the third component of a flat vector.
    """
    alike = defaultdict(list)
    for held in files.values():
        for key, array in held.items():
            if array.mesh:
                alike[key].append(array)
    smaller: dict[Array, Array] = {}
    for arrays in alike.values():
        is_steady = all(array.mesh and array.mesh.checksum is not None for array in arrays)
        in_plane = OnMesh.common(arrays).in_plane
        for array in arrays:
            steady = _first_frame(array) if is_steady and "t" in (array.axes or "") else array
            smaller[array] = _components(steady, in_plane) if in_plane else steady
    return {
        stem: {key: smaller.get(array, array) for key, array in arrays.items()}
        for stem, arrays in files.items()
    }


def _first_frame(array: Array) -> Array:
    def fetch(index: Index) -> np.ndarray:
        return array.read((slice(1), *index))[0]

    return replace(array, shape=array.shape[1:], fetch=fetch, axes=(array.axes or "")[1:])


def _components(array: Array, kept: tuple[int, ...]) -> Array:
    def fetch(index: Index) -> np.ndarray:
        return array.read(index[:-1])[..., list(kept[index[-1]])]

    return replace(array, shape=(*array.shape[:-1], len(kept)), fetch=fetch)
