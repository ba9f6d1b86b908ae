"""Joins the files of a collection's folder into one set, with the samples file after file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from ....core.errors import InputError
from ..arrays import Array, Index, joined, with_samples
from ..names import family_of, names_places, names_times
from .collection import Arrays, Collection, Known
from .poseidon import static_chunk


def join_chunks(
    path: Path, files: Mapping[PurePosixPath, tuple[Collection | None, Arrays]]
) -> Known:
    """The folder's collection and its arrays, or None if most files are not from a collection."""
    known = {name: found for name, (found, _) in files.items() if found}
    if 2 * len(known) < len(files) or not known:
        return None
    (first_name, first), *_ = known.items()
    for name, other in known.items():
        if (other.name, other.data_set) != (first.name, first.data_set):
            raise InputError(
                f"{path} holds several data sets, such as {first_name} and {name}; name one"
            )
    # Each array's part of each file, with that file's numbers of samples and of frames.
    chunks: dict[str, list[tuple[Array, int, int]]] = defaultdict(list)
    others: Arrays = {}
    families = {family_of(name.stem) for name in known}
    for name, (collection, arrays) in files.items():
        if own := arrays if collection else static_chunk(first, arrays):
            samples, frames = next(iter(own.values())).shape[0], _frames_in(own)
            for key, array in own.items():
                chunks[str(name.parent / key)].append((array, samples, frames))
            continue
        if family_of(name.stem) in families:
            holds = ", ".join(map(str, arrays.values()))
            raise InputError(
                f"{path / name} is named like the files of {first.name} beside it, but holds "
                f"{holds}; download it again, or move it out of the folder"
            )
        # Such a file is read only if an option names it, as --mask-key may.
        for key, array in arrays.items():
            named = str(name.with_suffix("")) + (f"/{key}" if len(arrays) > 1 else "")
            others[named] = replace(array, key=named, use=None, alias=key)
    frame_counts = {
        key: tuple(frames for _, samples, frames in parts for _ in range(samples))
        for key, parts in chunks.items()
        if parts[0][0].use == "both"
    }
    is_unequal = len({count for counts in frame_counts.values() for count in counts}) > 1
    declared = {collection.periodic for collection in known.values()}
    whole = replace(
        first,
        periodic=first.periodic if len(declared) == 1 else False,
        frame_stride=min(collection.frame_stride for collection in known.values()),
        frame_counts=frame_counts if is_unequal else {},
    )
    arrays = {key: _joined(path, key, parts) for key, parts in chunks.items()}
    _refuse_missing_chunks(path, arrays)
    # The solution comes before a static input, as in an assembled file.
    ordered = sorted(arrays.values(), key=lambda array: array.key in ("c", "source"))
    return whole, {array.key: array for array in ordered} | others


def _frames_in(arrays: Arrays) -> int:
    """The number of frames in a file's trajectories, or zero if it has none."""
    timed = (array for array in arrays.values() if array.use == "both")
    return next((array.shape[(array.axes or "").index("t")] for array in timed), 0)


def _joined(path: Path, key: str, chunks: Sequence[tuple[Array, int, int]]) -> Array:
    longest = max(frames for *_, frames in chunks)
    parts = [_padded(array, frames, longest) for array, _, frames in chunks]
    # An array without samples is coordinates, or a scalar whose layout is not known.
    has_samples = (parts[0].axes or "").startswith("n") or len({part.shape for part in parts}) > 1
    is_shared = (names_places(key) or names_times(key)) and not has_samples
    if all(part.shape for part in parts) and not is_shared:
        return joined(parts, path, key)
    spread = [
        part if part.shape[1:] and part.shape[0] == samples else with_samples(part, samples)
        for part, (_, samples, _) in zip(parts, chunks, strict=True)
    ]
    by_sample = joined(spread, path, key) if names_times(key) else None
    return replace(parts[0], key=key, path=path, by_sample=by_sample)


def _padded(array: Array, frames: int, longest: int) -> Array:
    """The array with `longest` frames. A field goes on with zeros, and times at their last step."""
    is_clock = names_times(array.key) and array.shape[-1:] == (frames,) and frames > 1
    if frames == longest or not (is_clock or "t" in (array.axes or "")):
        return array
    axis = len(array.shape) - 1 if is_clock else (array.axes or "").index("t")

    def fetch(index: Index) -> np.ndarray:
        wanted = np.arange(longest)[index[axis]]
        if is_clock:
            times = array.read((*index[:-1], slice(None))).astype(float)
            beyond = np.maximum(wanted - (frames - 1), 0) * np.diff(times[..., -2:])
            return times[..., np.minimum(wanted, frames - 1)] + beyond
        held = slice(*slice(*index[axis].indices(longest)).indices(frames))
        values = array.read((*index[:axis], held, *index[axis + 1 :]))
        widths = [(0, 0)] * values.ndim
        widths[axis] = (0, len(wanted) - values.shape[axis])
        return np.pad(values, widths)

    shape = (*array.shape[:axis], longest, *array.shape[axis + 1 :])
    return replace(array, shape=shape, fetch=fetch)


def _refuse_missing_chunks(path: Path, arrays: Arrays) -> None:
    """Refuse fields of one group that differ in their number of samples."""
    first: dict[str, Array] = {}
    for array in (field for field in arrays.values() if field.use and field.axes):
        other = first.setdefault(array.key.rpartition("/")[0], array)
        if "n" in (array.axes or "") and array.shape[0] != other.shape[0]:
            raise InputError(
                f"{path.name}: the files hold {other.shape[0]} samples of {other.key!r}, but "
                f"{array.shape[0]} of {array.key!r}; a file may be missing from the download"
            )
