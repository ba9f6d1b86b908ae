"""A folder's mesh files, taken together: frames become trajectories, and what is idle goes."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...core.errors import InputError
from .arrays import Array, Index, OnMesh, in_memory, piled, reading
from .formats.meshes import MOVING, POINTS, TIME
from .names import NUMBER

# By a file's name without its suffix, its arrays by key.
Files = dict[str, dict[str, Array]]
# A frame's name: that of its series, and its number.
_FRAME = re.compile(rf"(.*?)[\W_]*?({NUMBER.pattern})[^\d/]*")
_OF_FRAMES = re.compile(r"(?<![a-z])(t|time|(time)?step|frame|snap(shot)?)$", re.IGNORECASE)


def times_in(folder: Path, collections: Iterable[str]) -> dict[Path, float]:
    """The time of each file that these .pvd files list."""
    times = {}
    for name in collections:
        with reading(folder / name):
            for frame in ElementTree.parse(folder / name).iterfind(".//DataSet[@timestep]"):
                file = posixpath.join(posixpath.dirname(name), frame.attrib["file"])
                times[folder / posixpath.normpath(file)] = float(frame.attrib["timestep"])
    return times


def as_trajectories(files: Files, times: Mapping[Path, float], *, is_asked: bool) -> Files:
    """The files, with each series of frames as one file. Unasked, that needs a sign of time."""
    series: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for stem, arrays in files.items():
        is_frame = not any("t" in (array.axes or "") for array in arrays.values())
        if is_frame and _is_mesh(arrays) and (match := _FRAME.fullmatch(stem)):
            series[match[1] or "frames"].append((float(match[2]), stem))
    frames = {name: [files[stem] for _, stem in sorted(each)] for name, each in series.items()}
    clocks = {name: _times(each, times) for name, each in frames.items()}
    has_sign = all(
        _OF_FRAMES.search(name) or (clock is not None and (np.diff(clock) > 0).all())
        for name, clock in clocks.items()
    )
    longest = max(map(len, series.values()), default=0)
    if longest < 2 or not (is_asked or (has_sign and len(series) > 1)):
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


def _times(frames: Sequence[dict[str, Array]], listed: Mapping[Path, float]) -> np.ndarray | None:
    if all(frame[POINTS].path in listed for frame in frames):
        return np.array([listed[frame[POINTS].path] for frame in frames])
    if all(TIME in frame and not frame[TIME].shape for frame in frames):
        return np.array([frame[TIME].read() for frame in frames])
    return None


def _require_even(numbered: Sequence[tuple[float, str]]) -> None:
    steps = np.diff([number for number, _ in numbered])
    for place in np.flatnonzero(~np.isclose(steps, steps.min(initial=np.inf), rtol=0.01)).tolist():
        raise InputError(
            f"a frame seems to be missing between {numbered[place][1]} and "
            f"{numbered[place + 1][1]}; frames that store no time must be evenly numbered"
        )


def _trajectory(frames: Sequence[dict[str, Array]], times: np.ndarray | None) -> dict[str, Array]:
    points = frames[0][POINTS]
    for other in (frame[POINTS] for frame in frames if frame[POINTS].mesh != points.mesh):
        raise InputError(
            f"{other.path} has other points than {points.path.name}. As frames of one sample, "
            f"their mesh {MOVING}"
        )
    arrays = {POINTS: points}
    for key in dict.fromkeys(key for frame in frames for key in frame if key not in (POINTS, TIME)):
        found = [frame[key] for frame in frames if key in frame]
        array = replace(piled(found, points.path, key, "t"), mesh=OnMesh.common(found))
        if lacking := next((frame[POINTS].path for frame in frames if key not in frame), None):
            array = replace(array, fault=f"is missing from the frame {lacking}")
        arrays[key] = array
    if times is not None:
        arrays[TIME] = replace(in_memory(points.path, TIME, times), axes="t")
    return dict(sorted(arrays.items()))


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
