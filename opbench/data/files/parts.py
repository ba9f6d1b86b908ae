"""Finds the layout of each part of a user's data: the training, test and validation samples."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from .contents import Contents
from .extras import with_extras, with_same_extras
from .infer import Request, infer_layout
from .infer.split import layout_of_test_arrays, layout_of_validation_arrays
from .infer.trajectories import UnevenTimes, with_time_step
from .layout import Layout
from .names import part_of

# The value of --mask-key that lets every point count, even in a collection that has a mask.
NO_MASK = "none"


class Timed(NamedTuple):
    """Two layouts, with any time step that differs between samples as an input of both."""

    train: Layout
    other: Layout | None
    time_step: float | None
    is_uneven: bool = False


@dataclass(frozen=True)
class Reader:
    """How the training samples are read. It reads other arrays and files in the same way."""

    request: Request
    # The training samples' layout as it was inferred, and as it is read.
    inferred: Layout
    train: Layout
    time_step: float | None = None
    has_uneven_times: bool = False

    @classmethod
    def of(cls, contents: Contents, request: Request) -> "Reader":
        options = request.options
        is_unmasked = options.mask_key == NO_MASK and not contents.exactly(NO_MASK)
        options = options.replaced(
            times=_times(contents, request), mask_key=None if is_unmasked else options.mask_key
        )
        if contents.collection and not any(array.members for array in contents.main):
            # A collection has made one axis of its samples already.
            axes = tuple(text.lower().replace("nn", "n") for text in options.axes)
            options = options.replaced(axes=axes)
        request = replace(request, options=options)
        inferred = infer_layout(contents, request)
        timed = _timed((contents, contents), inferred, None, request)
        train = with_extras(contents, timed.train, request, has_body=not is_unmasked)
        return cls(request, inferred, train, timed.time_step, timed.is_uneven)

    def test(self, contents: Contents, test_contents: Contents) -> Layout | None:
        """The layout of the test samples, or None if they have no file or keys of their own."""
        own_file = test_contents is not contents
        found = layout_of_test_arrays(test_contents, self.request.options, self.inferred, own_file)
        return found and self._alike((contents, test_contents), found, "test")

    def validation(self, contents: Contents) -> Layout | None:
        """The layout of the validation samples, or None if they have no keys of their own."""
        found = layout_of_validation_arrays(contents, self.request.options, self.inferred)
        return found and self._alike((contents, contents), found, "val")

    def further(self, contents: Contents, other: Contents) -> Layout:
        """The layout of another file's test samples. It need not have the usual test keys."""
        options = self.request.options
        keys = (key for text in options.test_output_key for key in text.split(","))
        if not (options.test_output_key and all(map(other.exactly, keys))):
            options = options.replaced(test_input_key=(), test_output_key=())
        found = layout_of_test_arrays(other, options, self.inferred, own_file=True)
        assert found
        if part_of(found.targets[0].key) != "test":
            found = layout_of_test_arrays(other, options, found, own_file=False) or found
        return self._alike((contents, other), found, "test")

    def check_times(self, contents: tuple[Contents, Contents], layout: Layout) -> None:
        """Refuse frames that are not as far apart as those of the training samples."""
        _timed(contents, self.inferred, layout, self.request)

    def _alike(self, contents: tuple[Contents, Contents], found: Layout, part: str) -> Layout:
        timed = _timed(contents, self.inferred, found, self.request).other
        assert timed
        own_file = contents[0] is not contents[1]
        return with_same_extras(contents[1], timed, self.request, self.train, part, own_file)


def _timed(
    contents: tuple[Contents, Contents], train: Layout, other: Layout | None, request: Request
) -> Timed:
    try:
        return Timed(*with_time_step(contents, train, other))
    except UnevenTimes:
        collection = contents[0].collection
        if not (request.options.uneven_times or (collection and collection.ignores_times)):
            raise
        return Timed(train, other, None, is_uneven=True)


def _times(contents: Contents, request: Request) -> tuple[int, ...] | None:
    """The value of --times, with a collection's own stride, and an end that all its pairs have."""
    times, collection = request.options.times, contents.collection
    if not collection:
        return times
    if request.trajectories and not times and collection.frame_stride > 1:
        return 0, -1, collection.frame_stride
    if not collection.frame_counts:
        return times
    first, last, *stride = times or (0, -1)
    shortest = min(map(min, collection.frame_counts.values()))
    longest = max(map(max, collection.frame_counts.values()))
    name = f"--times: the trajectories in {contents.path.name} have {shortest} to {longest} times"
    if first < 0 or last < -1:
        raise InputError(f"{name}, so count the times from their start")
    if request.trajectories:
        return times
    if max(first, last) >= shortest:
        raise InputError(f"{name}; choose two from 0 to {shortest - 1}, which all of them have")
    return first, shortest - 1 if last < 0 else last, *stride


def stored_frames(contents: Contents, layout: Layout, numbers: np.ndarray) -> np.ndarray:
    """The number of times that the file holds of each of these trajectories."""
    lead = layout.targets[0]
    own = contents.collection.frame_counts.get(lead.key) if contents.collection else None
    return np.array(own)[numbers] if own else np.full(len(numbers), lead.size("t"))


def frame_counts(contents: Contents, layout: Layout, numbers: np.ndarray) -> np.ndarray:
    """How many of a layout's frames each of these trajectories has."""
    return np.searchsorted(layout.targets[0].frames or (), stored_frames(contents, layout, numbers))


def cut_to(layout: Layout, count: int) -> Layout:
    """The layout with its first `count` frames, if it is of trajectories."""
    frames = layout.targets[0].frames
    if frames and count < 2:
        raise InputError(
            f"{layout.path.name}: a rollout needs two frames or more, and a trajectory of "
            f"{layout.targets[0].key!r} has {count}; lower FIRST or STRIDE in --times"
        )
    return layout.at_frames(frames[:count]) if frames else layout
