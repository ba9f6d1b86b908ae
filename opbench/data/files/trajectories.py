"""A file's arrays as trajectories: which are the frames, and which ride along as static fields."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ...config.options import FileOptions
from ...core.errors import InputError
from .arrays import Array
from .axes import LETTERS, size_of, starts_with
from .clocks import UNEQUAL
from .contents import Contents
from .fields import Field, Layout
from .names import base_name

# What a trajectory's start is called, unlike `coeff` or `f`. The FNO files' `a` precedes frame 0.
STARTS = {"a", "x", "input", "inputs"}
SPACINGS = {"dt", "dx", "dy", "dz"}


def trajectory_layout(
    contents: Contents,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    axes: Mapping[Array, str],
    options: FileOptions,
) -> Layout:
    path = contents.path
    timed = [array for array in inputs if "t" in axes[array]]
    if options.input_key and not options.output_key and set(outputs) <= set(timed):
        outputs = timed
    for array in (each for each in outputs if "t" not in axes[each]):
        raise InputError(
            f"{path.name}: a rollout needs trajectories, and {array} was read as {axes[array]}, "
            f"with no time axis; if it has one, name it with --output-axes ({LETTERS})"
        )
    for array in (each for each in timed if each not in outputs):
        raise InputError(
            f"{path.name}: the input {array} varies in time but is not an output, and a rollout "
            "can feed a model only what it predicts; add it to --output-key, or leave it out "
            f"with --input-key {outputs[0].key}"
        )
    if len({size_of("t", axes[array], array.shape) for array in outputs}) > 1:
        raise InputError(f"{path.name}: {' and '.join(map(str, outputs))} differ in their frames")
    static = [
        array
        for array in inputs
        if array not in timed and (options.input_key or not _is_start(array, outputs[0], axes))
    ]
    rows = size_of("n", axes[outputs[0]], outputs[0].shape)
    spacings = _spacings([each for each in contents.main if each not in static], rows)
    return Layout(
        path,
        (*(Field(array.key, array.shape, axes[array]) for array in static), *spacings),
        tuple(
            Field(each.key, each.shape, axes[each], frames=frames_of(each, axes[each], options))
            for each in outputs
        ),
    )


def _spacings(arrays: Sequence[Array], rows: int) -> Iterator[Field]:
    """Those that differ between rows, as LPSDA's do. Without them no frame tells the next."""
    for array in arrays:
        if base_name(array.key) in SPACINGS and array.long_shape == (rows,) and not array.fault:
            values = array.read().astype(float)
            if np.ptp(values) > UNEQUAL * np.abs(values).min():
                axes = "".join("n" if size > 1 else "1" for size in array.shape)
                yield Field(array.key, array.shape, axes)


def _is_start(array: Array, trajectory: Array, axes: Mapping[Array, str]) -> bool:
    alike = all(
        size_of(letter, axes[array], array.shape)
        == size_of(letter, axes[trajectory], trajectory.shape)
        for letter in "ncxyz"
    )
    return alike and (
        base_name(array.key) in STARTS
        or starts_with(trajectory, axes[trajectory], array, axes[array])
    )


def time_index(array: Array, axes: str, time: int) -> int:
    count = size_of("t", axes, array.shape)
    if not -count <= time < count:
        raise InputError(
            f"--times: {array} in {array.path.name} has times 0 to {count - 1}, and no time {time}"
        )
    return time % count


def frames_of(array: Array, axes: str, options: FileOptions) -> range:
    first, last, *stride = options.times or (0, -1)
    frames = range(time_index(array, axes, first), time_index(array, axes, last) + 1, *stride)
    if len(frames) < 2:
        raise InputError(
            f"{array.path.name}: a rollout needs two frames or more, and {array} has {len(frames)}"
            + (f" with --times {','.join(map(str, options.times))}" if options.times else "")
        )
    return frames
