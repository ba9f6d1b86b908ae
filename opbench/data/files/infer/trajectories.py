"""The times of a file's trajectories: which frames are read, and the step between them."""

from dataclasses import dataclass, replace

import numpy as np

from ....config.options import FileOptions
from ....core.errors import InputError
from ..arrays import Array
from ..contents import Contents
from ..layout import Field, Layout, TimeStep, size_of
from ..names import base_name, names_times, part_of, without_part
from .coordinates import is_clock

# Steps within a sample may differ by this share beyond rounding, as times with few digits do.
UNEVEN = 0.01
# Samples' mean steps may differ by this share. It is less, since a mean spreads that error out.
UNEQUAL = 0.001


class UnevenTimes(InputError):
    """The frames of a trajectory are not equally far apart."""


def time_index(array: Array, axes: str, time: int) -> int:
    """A time of --times as an index from zero. A negative one counts from the end."""
    count = size_of("t", axes, array.shape)
    if not -count <= time < count:
        raise InputError(
            f"--times: {array} in {array.path.name} has times 0 to {count - 1}, and no time {time}"
        )
    return time % count


def frames_of(array: Array, axes: str, options: FileOptions) -> range:
    """The indices of the frames that --times chooses."""
    first, last, *stride = options.times or (0, -1)
    frames = range(time_index(array, axes, first), time_index(array, axes, last) + 1, *stride)
    if len(frames) < 2:
        raise InputError(
            f"{array.path.name}: a rollout needs two frames or more, and {array} has {len(frames)}"
            + (f" with --times {','.join(map(str, options.times))}" if options.times else "")
        )
    return frames


@dataclass(frozen=True)
class _Clock:
    """The least and the greatest time step that a file's samples have."""

    # Gives each sample's step as an input.
    field: Field
    least: float
    greatest: float
    # How far a step may be off through rounding.
    rounding: float


def with_time_step(
    contents: tuple[Contents, Contents], train: Layout, test: Layout | None
) -> tuple[Layout, Layout | None, float | None]:
    """The layouts and their time step. If samples differ in it, it becomes an input instead."""
    if not train.frames or not (own := _clock_of(contents[0], train)):
        return train, test, None
    theirs = _clock_of(contents[1], test) if test else None
    if _agree(own, own):
        if test and theirs and not _agree(own, theirs):
            raise InputError(
                f"the time step is {_spelled(own)} for the training samples in {train.path.name}, "
                f"but {_spelled(theirs)} for the test samples in {test.path.name}"
            )
        return train, test, float(f"{(own.least + own.greatest) / 2:.6g}")
    if any(base_name(field.key) == "dt" for field in train.inputs):
        return train, test, None
    if test and not theirs:
        raise InputError(
            f"the training samples differ in their time step, {_spelled(own)}, so the test samples "
            f"need theirs too, and {test.path.name} has no array such as {own.field.key!r}"
        )
    if test and theirs:
        test = replace(test, inputs=(*test.inputs, theirs.field))
    return replace(train, inputs=(*train.inputs, own.field)), test, None


def _agree(one: _Clock, other: _Clock) -> bool:
    least, greatest = min(one.least, other.least), max(one.greatest, other.greatest)
    return greatest - least <= UNEQUAL * least + one.rounding + other.rounding


def _spelled(clock: _Clock) -> str:
    if _agree(clock, clock):
        return f"{clock.least:.4g}"
    return f"{clock.least:.4g} to {clock.greatest:.4g}"


def _clock_of(contents: Contents, layout: Layout) -> _Clock | None:
    """The time steps of a layout's frames, if the file has an array of times for them."""
    lead = layout.targets[0]
    assert lead.frames
    part = part_of(lead.key)
    near = [
        array.by_sample or array
        for key, array in layout.arranged(contents).arrays.items()
        if part_of(key) in (part, None) and not array.fault
    ]
    # Prefer times from the frames' own part of the split, and then from their own group.
    group = without_part(lead.key).rpartition("/")[0]
    near.sort(key=lambda array: (part_of(array.key) != part, not array.key.startswith(group)))
    for array in (other for other in near if names_times(other.key)):
        # An array as large as the frames may be a temperature.
        if (axes := _clock_axes(array, lead)) and ("x" not in axes or is_clock(array)):
            return _from_times(array, axes, lead.frames)
    return None


def _clock_axes(array: Array, lead: Field) -> str | None:
    """The axes of an array of times that fits these frames, or None if it does not."""
    samples, frames = lead.size("n"), lead.size("t")
    long = [(letter, size) for letter, size in zip(lead.axes, lead.shape, strict=True) if size > 1]
    forms = [
        # PDEBench keeps one time more than it has frames.
        *([("t", count)] for count in (frames, frames + 1)),
        *([("n", samples), ("t", count)] for count in (frames, frames + 1)),
        [("t", frames), ("n", samples)],
        # As `meshgrid` spreads them.
        *([axis for axis in long if axis[0] not in without] for without in ("nc", "c")),
    ]
    for form in forms:
        if tuple(size for _, size in form) == array.long_shape:
            letters = (letter for letter, _ in form)
            return "".join(next(letters) if size > 1 else "1" for size in array.shape)
    return None


def _from_times(array: Array, axes: str, frames: range) -> _Clock:
    field = TimeStep(array.key, array.shape, axes, frames=frames)
    times = field.times(array, slice(None))
    steps = np.diff(times, axis=1)
    means = steps.mean(1, keepdims=True)
    with np.errstate(all="ignore"):
        single = np.array_equal(times.astype(np.float32), times) and (times % 1).any()
        rounding = 2 * np.finfo(np.float32 if single else float).eps * np.abs(times).max()
        even = (np.abs(steps - means) <= UNEVEN * means + rounding) & (means > 0)
    if not even.all():
        sample = int(np.argmin(even.all(1)))
        where = f" in sample {sample}" if len(steps) > 1 else ""
        raise UnevenTimes(
            f"{array.path.name}: {array} has uneven time steps, from {steps[sample].min():.4g} to "
            f"{steps[sample].max():.4g}{where}, and a rollout takes "
            "equal steps forward; choose such frames with --times FIRST,LAST,STRIDE, or give "
            "--uneven-times to count each frame as one step"
        )
    return _Clock(field, means.min(), means.max(), rounding / steps.shape[1])
