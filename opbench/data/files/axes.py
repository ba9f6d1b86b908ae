"""What the axes of the input and the output mean, as one letter for each.

The letters are n (rows), t (time), c (channels), x and y. Inference adds "1", an axis of length
one, and uses "?" for an axis beside the grid that may yet be time or channels.
"""

import math
from collections.abc import Iterable

import numpy as np

from ...domain import SMALLEST_RESOLUTION
from ...errors import InputError
from .keys import TIME_NAMES, base_name, long_axes
from .readers import Array

# Where the file gives no sign, an axis this short is channels, and one this long is time.
MOST_CHANNELS = 4
FEWEST_TIMES = 10

_LETTERS = "n rows, t time, c channels, x and y the grid"
_PATTERNS = ("x", "?x", "x?", "xy", "?xy", "xy?")
_TRAJECTORY_PATTERNS = ("tx", "xt", "txy", "xyt", "txc", "tcx", "txyc", "tcxy")


def size_of(letter: str, axes: str, shape: tuple[int, ...]) -> int:
    return shape[axes.index(letter)] if letter in axes else 1


def grid_of(axes: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size_of(letter, axes, shape) for letter in "xy" if letter in axes)


def choose_axes(
    inputs: Array,
    outputs: Array,
    others: Iterable[Array],
    *,
    axes: str | None,
    output_axes: str | None,
    timed: bool,
) -> tuple[str, str]:
    """The letters of both arrays. `timed` says that the user asked for times, so there are some."""
    for array in (inputs, outputs):
        array.require_real()
        if len(array.shape) < 2 or 0 in array.shape:
            raise InputError(f"{array.path.name}: {array} is not rows of values on a grid")
    first, second = _given(inputs, outputs, axes, output_axes)
    clocks = [array for array in others if base_name(array) in TIME_NAMES and not array.fault]
    if inputs is outputs:
        if first and first != second:
            raise InputError(f"{inputs} is the input and the output, so it must be read one way")
        both = second or _infer_trajectory(inputs, clocks)
        return both, both

    counts = size_of("n", first or "n", inputs.shape), size_of("n", second or "n", outputs.shape)
    if counts[0] != counts[1]:
        raise InputError(
            f"{inputs.path.name}: {inputs} has {counts[0]} rows but {outputs} has {counts[1]}; "
            "if rows are not the first axis, say so with --axes"
        )
    return _infer_pair(inputs, outputs, first, second, clocks, timed)


def starts_with(outputs: Array, output_axes: str, inputs: Array, input_axes: str) -> bool:
    """Whether the output's first time repeats the input, judged on the first row."""
    first, second = (
        array.read(tuple(slice(1 if letter in "nt" else None) for letter in axes)).squeeze()
        for array, axes in ((inputs, input_axes), (outputs, output_axes))
    )
    with np.errstate(over="ignore"):
        first, second = first.astype(np.float32), second.astype(np.float32)
    # Constant fields agree by chance.
    return np.array_equal(first, second) and bool(first.min() < first.max())


def _given(
    inputs: Array, outputs: Array, axes: str | None, output_axes: str | None
) -> tuple[str | None, str | None]:
    """`--axes` names each array that has that many axes, unless `--output-axes` does."""
    first = second = None
    if output_axes is not None:
        second = _checked("--output-axes", output_axes, [outputs])
    if axes is not None:
        axes = _checked("--axes", axes, [inputs] if second else [inputs, outputs])
        first = axes if len(axes) == len(inputs.shape) else None
        second = second or (axes if len(axes) == len(outputs.shape) else None)
    return first, second


def _checked(option: str, given: str, arrays: list[Array]) -> str:
    axes = given.lower()
    named = axes.replace("1", "")
    if len(set(named)) < len(named) or not set("nx") <= set(named) <= set("ntcxy"):
        raise InputError(f"{option} {given}: use n, x and each other letter once ({_LETTERS})")
    fitting = [array for array in arrays if len(array.shape) == len(axes)]
    if not fitting:
        shapes = " or ".join(dict.fromkeys(map(str, arrays)))
        raise InputError(f"{option} {given} names {len(axes)} axes, which does not fit {shapes}")
    for array in fitting:
        if any(letter == "1" and size > 1 for letter, size in zip(axes, array.shape, strict=True)):
            raise InputError(f"{option} {given}: 1 stands for an axis of length one, in {array}")
    return axes


def _readings(array: Array, patterns: tuple[str, ...]) -> list[str]:
    """The patterns that fit the array, with rows first and its axes of length one put back."""
    readings = []
    for pattern in patterns:
        if len(pattern) == sum(size > 1 for size in array.shape[1:]):
            letters = iter(pattern)
            axes = "n" + "".join(next(letters) if size > 1 else "1" for size in array.shape[1:])
            if min(grid_of(axes, array.shape)) >= SMALLEST_RESOLUTION:
                readings.append(axes)
    return readings


def _is_square(axes: str, array: Array) -> bool:
    return len(set(grid_of(axes, array.shape))) == 1


def _matches_clock(axes: str, array: Array, clocks: list[Array]) -> bool:
    """Whether an array of times in the file runs along the axis called t."""
    position = axes.index("t")
    for clock in clocks:
        if long_axes(clock) == 1:
            if math.prod(clock.shape) == array.shape[position]:
                return True
        elif clock.shape == array.shape[1:] and np.ptp(clock.read(), axis=position - 1).all():
            return True
    return False


def _infer_trajectory(array: Array, clocks: list[Array]) -> str:
    if sum(size > 1 for size in array.shape[1:]) < 2:
        raise InputError(
            f"{array.path.name}: {array} has no time axis, so it cannot be both the input and "
            "the output; name two arrays with --input-key and --output-key"
        )
    possible = _readings(array, _TRAJECTORY_PATTERNS)
    readings = [
        axes
        for axes in possible
        if _is_square(axes, array) and size_of("c", axes, array.shape) <= MOST_CHANNELS
    ]
    clocked = [axes for axes in readings if _matches_clock(axes, array, clocks)]
    readings = clocked or readings
    if [axes.replace("1", "") for axes in readings] == ["ntx", "nxt"]:
        # Time comes first by custom. It needs some support: a clock that fits either way, as in
        # DeepXDE's files; PDEBench's key, as its clock can miscount; or fewer times than points.
        times, points = (size_of(letter, readings[0], array.shape) for letter in "tx")
        if clocked or base_name(array) == "tensor" or times < points:
            return readings[0]
    # Times, points and channels look just like a rectangular grid with a few times.
    if len(readings) == 1 and (clocked or "y" in readings[0] or "c" not in readings[0]):
        return readings[0]
    hints = readings + possible
    raise _unclear(f"{array.path.name}: cannot tell the axes of {array}", hints)


def _infer_pair(
    inputs: Array,
    outputs: Array,
    first: str | None,
    second: str | None,
    clocks: list[Array],
    timed: bool,
) -> tuple[str, str]:
    both = f"{inputs} and {outputs}"
    input_readings = [first] if first else _readings(inputs, _PATTERNS)
    output_readings = [second] if second else _readings(outputs, _PATTERNS)
    possible = [
        (one, other)
        for one in input_readings
        for other in output_readings
        if grid_of(one, inputs.shape) == grid_of(other, outputs.shape)
    ]
    if input_readings and output_readings and not possible:
        raise InputError(
            f"{inputs.path.name}: {both} are on different grids, and must share one; "
            "if they do, name their axes with --axes and --output-axes"
        )
    readings = [pair for pair in possible if first or second or _is_square(pair[0], inputs)]
    readings = [pair for pair in readings if "y" in pair[0]] or readings

    # Signs in the file or the request come first, and only then the lengths of the axes.
    repeating, clocked, by_length = [], [], []
    for one, other in readings:
        before, after = size_of("?", one, inputs.shape), size_of("?", other, outputs.shape)
        if before > MOST_CHANNELS and (before == after or before >= FEWEST_TIMES):
            continue
        one, as_time = one.replace("?", "c"), other.replace("?", "t")
        if "?" not in other or (before == after and not timed):
            by_length.append((one, other.replace("?", "c")))
        elif starts_with(outputs, as_time, inputs, one):
            repeating.append((one, as_time))
        elif _matches_clock(as_time, outputs, clocks):
            # Two times may only be the start and the end, beside an output with two channels.
            if after > 2 or timed:
                clocked.append((one, as_time))
        elif timed or after >= FEWEST_TIMES:
            by_length.append((one, as_time))
        elif after <= MOST_CHANNELS:
            by_length.append((one, other.replace("?", "c")))
    if len(chosen := repeating or clocked or by_length) == 1:
        return chosen[0]
    hints = [
        one.replace("?", letter)
        if one == other
        else f"{one.replace('?', 'c')} --output-axes {other.replace('?', letter)}"
        for one, other in sorted(possible, key=lambda pair: "y" not in pair[0])
        for letter in "ct"
    ]
    raise _unclear(f"{inputs.path.name}: cannot tell the axes of {both}", hints)


def _unclear(problem: str, hints: list[str]) -> InputError:
    examples = " or ".join(f"--axes {hint}" for hint in list(dict.fromkeys(hints))[:3])
    return InputError(
        f"{problem}; name them with {examples or '--axes and --output-axes'} "
        f"({_LETTERS}, in one or two dimensions)"
    )
