"""The time between a trajectory's frames, from the file's times."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.errors import InputError
from .arrays import Array
from .contents import Contents
from .fields import Field, Layout, Step
from .names import names_times, part_of, without_part

# Steps within a row may differ by this share beyond rounding, as times printed to few digits do.
UNEVEN = 0.01
# The same for the rows' mean steps, in which that error is spread over all frames.
UNEQUAL = 0.001


@dataclass(frozen=True)
class _Clock:
    # What gives each row's step as an input.
    field: Field
    least: float
    greatest: float
    # Of those two.
    rounding: float


def clocked(
    contents: tuple[Contents, Contents], train: Layout, test: Layout | None
) -> tuple[Layout, Layout | None, float | None]:
    """The layouts and their time step. Where the rows differ in it, it is an input instead."""
    if not train.frames or not (own := _clock_of(contents[0], train)):
        return train, test, None
    theirs = _clock_of(contents[1], test) if test else None
    if _agree(own, own):
        if test and theirs and not _agree(own, theirs):
            raise InputError(
                f"the time step is {_spelled(own)} for the training rows in {train.path.name}, "
                f"but {_spelled(theirs)} for the test rows in {test.path.name}"
            )
        return train, test, float(f"{(own.least + own.greatest) / 2:.6g}")
    if train.step:
        return train, test, None
    if test and not theirs:
        raise InputError(
            f"the training rows differ in their time step, {_spelled(own)}, so the test rows "
            f"need theirs too, and {test.path.name} has no array such as {own.field.key!r}"
        )
    if test and theirs:
        test = replace(test, inputs=(*test.inputs, theirs.field))
    return replace(train, inputs=(*train.inputs, own.field)), test, None


def _agree(one: _Clock, other: _Clock) -> bool:
    least, greatest = min(one.least, other.least), max(one.greatest, other.greatest)
    return greatest - least <= UNEQUAL * least + one.rounding + other.rounding


def _spelled(clock: _Clock) -> str:
    return f"{clock.least:.4g}" + f" to {clock.greatest:.4g}" * (not _agree(clock, clock))


def _clock_of(contents: Contents, layout: Layout) -> _Clock | None:
    lead = layout.targets[0]
    assert lead.frames
    part = part_of(lead.key)
    near = [
        array.by_row or array
        for key, array in layout.arranged(contents).arrays.items()
        if part_of(key) in (part, None) and not array.fault
    ]
    # Its own part's first, and of those the ones in its group.
    group = without_part(lead.key).rpartition("/")[0]
    near.sort(key=lambda each: (part_of(each.key) != part, not each.key.startswith(group)))
    for array in (each for each in near if names_times(each.key)):
        if axes := _clock_axes(array, lead):
            return _from_times(array, axes, lead.frames)
    return None


def _clock_axes(array: Array, lead: Field) -> str | None:
    """PDEBench keeps one time more than it has frames."""
    rows, frames = lead.size("n"), lead.size("t")
    long = [(each, size) for each, size in zip(lead.axes, lead.shape, strict=True) if size > 1]
    forms = [
        *([("t", count)] for count in (frames, frames + 1)),
        *([("n", rows), ("t", count)] for count in (frames, frames + 1)),
        [("t", frames), ("n", rows)],
        # As `meshgrid` spreads them.
        *([each for each in long if each[0] not in without] for without in ("nc", "c")),
    ]
    for form in forms:
        if tuple(size for _, size in form) == array.long_shape:
            letters = (letter for letter, _ in form)
            return "".join(next(letters) if size > 1 else "1" for size in array.shape)
    return None


def _from_times(array: Array, axes: str, frames: range) -> _Clock:
    field = Step(array.key, array.shape, axes, frames=frames)
    times = field.times(array, slice(None))
    steps = np.diff(times, axis=1)
    means = steps.mean(1, keepdims=True)
    with np.errstate(all="ignore"):
        single = np.array_equal(times.astype(np.float32), times) and (times % 1).any()
        rounding = 2 * np.finfo(np.float32 if single else float).eps * np.abs(times).max()
        even = (np.abs(steps - means) <= UNEVEN * means + rounding) & (means > 0)
    if not even.all():
        row = int(np.argmin(even.all(1)))
        raise InputError(
            f"{array.path.name}: {array} has uneven time steps, from {steps[row].min():.4g} to "
            f"{steps[row].max():.4g}{f' in row {row}' * (len(steps) > 1)}, and a rollout takes "
            "equal steps forward; choose such frames with --times FIRST,LAST,STRIDE"
        )
    return _Clock(field, means.min(), means.max(), rounding / steps.shape[1])
