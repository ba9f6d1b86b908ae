"""Guesses what the axes of the inputs and the outputs mean, in the letters of `files.layout`.

A "reading" is one candidate string of letters. In it, "?" marks an axis beside the grid that may be
time or channels. Taking it for time discards all but two frames, so that needs some sign in the
file. Where more than one reading remains, the user is asked for `--axes`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ....core.domain import SMALLEST_RESOLUTION
from ....core.errors import InputError
from ..arrays import Array
from ..layout import grid_of, size_of, spread
from ..names import base_name, names_places
from .coordinates import Coordinates
from .signs import wraps

# Where the file gives no sign, an axis this short is channels, and one this long can be space.
MOST_CHANNELS = 4
FEWEST_POINTS = 16
# The longest vector of numbers that a sample may have beside its fields.
MOST_PARAMETERS = 32
# How many lines of a matrix show which of its axes holds the samples.
JUDGED_LINES = 256

LETTERS = "n samples, t time, c channels, x, y and z the grid"
_GRIDS = ("x", "xy", "xyz")
_PATTERNS = [form.format(grid) for grid in _GRIDS for form in ("{}", "?{}", "{}?")]
_TRAJECTORIES = [form.format(grid) for grid in _GRIDS for form in ("t{}", "{}t", "t{}c", "tc{}")]

Reading = TypeVar("Reading")


def given_axes(option: str, given: Sequence[str], arrays: Sequence[Array]) -> dict[Array, str]:
    """The axes that an option gives. Each of its texts applies to all arrays with that many."""
    found = {}
    for text in given:
        axes = text.lower()
        named = axes.replace("1", "").replace("c", "")
        space = "".join(sorted(set(named) & set("xyz")))
        if len(set(named)) < len(named) or set(named) - set("ntxyz") or space not in ("", *_GRIDS):
            raise InputError(f"{option} {text}: use n, x and each other letter once ({LETTERS})")
        if not (fitting := [array for array in arrays if len(array.shape) == len(axes)]):
            shapes = " or ".join(dict.fromkeys(map(str, arrays)))
            raise InputError(f"{option} {text} names {len(axes)} axes, which does not fit {shapes}")
        for array in fitting:
            if size_of("1", axes, array.shape) > 1:
                raise InputError(f"{option} {text}: 1 stands for an axis of length one, in {array}")
            found[array] = axes
    return found


def starts_with(outputs: Array, output_axes: str, inputs: Array, input_axes: str) -> bool:
    """Whether the output's first time repeats the input, judged on the first sample."""
    first, second = (
        array.read(tuple(slice(1 if letter in "nt" else None) for letter in axes)).squeeze()
        for array, axes in ((inputs, input_axes), (outputs, output_axes))
    )
    with np.errstate(over="ignore"):
        first, second = first.astype(np.float32), second.astype(np.float32)
    # Constant fields agree by chance.
    return np.array_equal(first, second) and bool(first.min() < first.max())


def has_grid(array: Array, known: Coordinates) -> bool:
    """Whether the array can be read as samples of values on a grid."""
    if known.grid:
        return bool(_placed(_readings(array, _PATTERNS), str, array, known))
    return bool(_readings(array, _PATTERNS, last=False))


def _readings(array: Array, patterns: Sequence[str], last: bool = True) -> list[str]:
    """The readings that fit the array with samples first, then (if `last`) with samples last."""
    ends = [("n{}", array.shape[1:]), ("{}n", array.shape[:-1])][: 1 + last]
    readings = (
        form.format(axes)
        for form, rest in ends
        for pattern in patterns
        if (axes := spread(pattern, rest))
    )
    return [axes for axes in readings if min(grid_of(axes, array.shape)) >= SMALLEST_RESOLUTION]


def _placed(
    readings: list[Reading], axes_of: Callable[[Reading], str], array: Array, known: Coordinates
) -> list[Reading]:
    """The readings that the file's coordinates allow, with samples first if they allow that."""
    grids = {reading: grid_of(axes_of(reading), array.shape) for reading in readings}
    if known.grid:
        readings = [
            reading
            for reading in readings
            if grids[reading] == known.grid
            and known.samples in (None, size_of("n", axes_of(reading), array.shape))
        ]
    # Match all axes at once, or else one by one. Coordinates of cells' edges are one longer.
    agreeing = [
        reading
        for reading in readings
        if len(known.lengths) > 1 and sorted(grids[reading]) == sorted(known.lengths)
    ]
    readings, settled = agreeing or readings, bool(agreeing)
    for length in known.lengths:
        for size in (length, length - 1):
            if agreeing := [reading for reading in readings if size in grids[reading]]:
                readings, settled = agreeing, True
                break
    return [reading for reading in readings if axes_of(reading)[0] == "n"] or readings * settled


def _grid_likelihood(axes: str, array: Array, known: Coordinates) -> int:
    """How likely it is that a reading's grid is the true one.

    It is 2 for a line, a square, a cube or a grid with coordinates, 1 for a large rectangle, and
    otherwise 0.
    """
    grid = grid_of(axes, array.shape)
    timed = any(known.time_along(array, axes.index(letter)) for letter in "xyz"[: len(grid)])
    if known.cover(grid) or (len(set(grid)) == 1 and not (timed and len(grid) > 2)):
        return 2
    # A stack's members may hold several samples each, and (S, S, N) may have its samples last.
    doubtful = timed or known.lengths or array.members or array.shape[0] == array.shape[1]
    return int(min(grid) >= FEWEST_POINTS and not doubtful)


def infer_trajectory(array: Array, known: Coordinates) -> str:
    """The axes of an array that is both the input and the output, at two different times."""
    if sum(size > 1 for size in array.shape[1:]) < 2:
        raise InputError(
            f"{array.path.name}: {array} has no time axis, so it cannot be both the input and "
            "the output; name two arrays with --input-key and --output-key. If it is a single "
            "trajectory, cut it into samples, since training and testing need separate ones"
        )
    possible = _placed(_readings(array, _TRAJECTORIES), str, array, known)
    readings = [axes for axes in possible if size_of("c", axes, array.shape) <= MOST_CHANNELS]
    likelihoods = {axes: _grid_likelihood(axes, array, known) for axes in readings}
    best = max(1, *likelihoods.values(), 0)
    readings = [axes for axes in readings if likelihoods[axes] == best]
    clocked = [axes for axes in readings if known.time_along(array, axes.index("t"))]
    readings = clocked or readings
    if [axes.replace("1", "") for axes in readings] == ["ntx", "nxt"]:
        # Time comes first by custom. It needs some support: PDEBench's key; too few values for a
        # grid; or, if neither axis alone wraps, a clock that fits both, as in DeepXDE's files.
        times, points = (size_of(letter, readings[0], array.shape) for letter in "tx")
        if base_name(array.key) == "tensor" or times < min(points, FEWEST_POINTS):
            return readings[0]
        samples = array.read((slice(8),))[:, None]
        readings = [axes for axes in readings if wraps(samples, axes.index("x") + 1)] or readings
        readings = readings[:1] if clocked else readings
    # Times, points and channels look just like a rectangular grid with a few times.
    if len(readings) == 1 and (
        clocked or known.grid or "y" in readings[0] or "c" not in readings[0]
    ):
        return readings[0]
    raise _unclear(array, f"{array}", readings + possible)


def infer_pair(
    inputs: Array,
    outputs: Array,
    given: tuple[str | None, str | None],
    known: Coordinates,
    timed: bool,
) -> tuple[str, str]:
    """The axes of an input and an output array. `timed` says that the user asked for times."""
    both = f"{inputs} and {outputs}" if inputs is not outputs else str(outputs)
    possible = _on_one_grid(inputs, outputs, given, known, both)
    readings = [pair for pair in possible if any(given) or _grid_likelihood(pair[0], inputs, known)]
    dimensions = [len(grid_of(one, inputs.shape)) for one, _ in readings]
    readings = [
        pair for pair, count in zip(readings, dimensions, strict=True) if count == max(dimensions)
    ]

    # Signs in the file or the request come first, and only then the lengths of the axes.
    repeating, clocked, by_length = [], [], []
    for one, other in readings:
        before, after = size_of("?", one, inputs.shape), size_of("?", other, outputs.shape)
        if before > MOST_CHANNELS and (before == after or before > 2 * MOST_CHANNELS + 1):
            continue
        one, as_time = one.replace("?", "c"), other.replace("?", "t")
        if "?" not in other or (before == after and not timed):
            by_length.append((one, other.replace("?", "c")))
        elif starts_with(outputs, as_time, inputs, one):
            repeating.append((one, as_time))
        elif known.time_along(outputs, as_time.index("t")):
            # Two times may only be the start and the end, beside an output with two channels.
            if after > 2 or timed:
                clocked.append((one, as_time))
        elif timed:
            by_length.append((one, as_time))
        elif after <= MOST_CHANNELS:
            by_length.append((one, other.replace("?", "c")))
    if len(chosen := repeating or clocked or by_length) == 1:
        return chosen[0]
    hints = [
        one.replace("?", letter)
        if one == other
        else f"{one.replace('?', 'c')} --output-axes {other.replace('?', letter)}"
        for one, other in sorted(
            possible, key=lambda pair: _oddness(grid_of(pair[0], inputs.shape))
        )
        for letter in "ct"
    ]
    raise _unclear(outputs, both, hints)


def _oddness(grid: tuple[int, ...]) -> tuple[bool, int]:
    """A sort key that puts squares and cubes first among the suggested axes."""
    return len(grid) == 1 or len(set(grid)) > 1, -len(grid)


def _on_one_grid(
    inputs: Array,
    outputs: Array,
    given: tuple[str | None, str | None],
    known: Coordinates,
    both: str,
) -> list[tuple[str, str]]:
    """The readings under which the two have the same samples and grid."""
    firsts, seconds = (
        [axes] if axes else _readings(array, _PATTERNS)
        for array, axes in zip((inputs, outputs), given, strict=True)
    )
    possible = [
        (one, other)
        for one in firsts
        for other in seconds
        if grid_of(one, inputs.shape) == grid_of(other, outputs.shape)
        and size_of("n", one, inputs.shape) == size_of("n", other, outputs.shape)
        and (any(given) or (one[0] == "n") == (other[0] == "n"))
    ]
    possible = possible if any(given) else _placed(possible, lambda pair: pair[0], inputs, known)
    if not any(given) and possible == [("xn", "xn")] and _has_samples_first(inputs):
        # What passed for the grid's coordinates is a number for each sample.
        return [("nx", "nx")]
    if possible or not (firsts and seconds):
        return possible
    counts = size_of("n", firsts[0], inputs.shape), size_of("n", seconds[0], outputs.shape)
    if counts[0] != counts[1]:
        raise InputError(
            f"{inputs.path.name}: {inputs} has {counts[0]} samples but {outputs} has {counts[1]}; "
            "if samples are not the first axis, say so with --axes"
        )
    raise InputError(
        f"{inputs.path.name}: {both} are on different grids, and must share one; "
        "if they do, name their axes with --axes and --output-axes"
    )


def _has_samples_first(array: Array) -> bool:
    """Whether a matrix's values are unrelated along its first axis, and smooth along the other."""
    values = array.read((slice(JUDGED_LINES),)).astype(float)
    with np.errstate(all="ignore"):  # The survey names a sample that is not finite.
        # Each is 1 for independent values, and near 0 for smooth ones.
        first, second = (
            np.square(np.diff(values, axis=axis)).mean() / (2 * values.var(axis).mean())
            for axis in (0, 1)
        )
    return bool(len(values) >= FEWEST_POINTS and first > 0.7 and second < 0.3)


def infer_beside(array: Array, given: str | None, sizes: dict[str, int]) -> str:
    """The axes of a further field or of numbers for each sample, given the letters' `sizes`."""

    def fits(axes: str) -> bool:
        lengths = zip(axes, array.shape, strict=True)
        return all(letter in "c1" or size in (1, sizes.get(letter)) for letter, size in lengths)

    if given and fits(given):
        return given
    readings = [axes for axes in _beside(array, sizes) if fits(axes)]
    if names_places(array.key):
        readings = [axes for axes in readings if "x" in axes]
    if len(readings) == 1:
        return readings[0]
    if readings:
        raise _unclear(array, str(array), readings)
    grid = " x ".join(str(sizes[letter]) for letter in "xyz" if letter in sizes)
    raise InputError(
        f"{array.path.name}: {array} does not fit the {sizes['n']} samples on {grid} points; "
        f"if it does, name its axes with --axes ({LETTERS})"
    )


def _beside(array: Array, sizes: dict[str, int]) -> Iterator[str]:
    """Every reading that an array beside the main input and output could have."""
    space = "".join(letter for letter in "xyz" if letter in sizes)
    forms = ("{}", "c{}", "{}c", "t{}", "{}t", "tc{}", "t{}c")
    inner = dict.fromkeys(form.format(grid) for form in forms for grid in (space, ""))
    ends = ("n{}", "{}n", "{}")
    for pattern in dict.fromkeys(end.format(middle) for middle in inner for end in ends):
        if (axes := spread(pattern, array.shape)) and ("n" in axes or "x" in axes):
            channels = size_of("c", axes, array.shape)
            most = MOST_CHANNELS if "x" in axes else MOST_PARAMETERS
            if channels == 1 or (channels <= most and channels not in sizes.values()):
                yield axes


def _unclear(array: Array, subject: str, hints: list[str]) -> InputError:
    """The error for axes that cannot be told, with up to four suggestions."""
    examples = " or ".join(f"--axes {hint}" for hint in list(dict.fromkeys(hints))[:4])
    rest = "xyz"[: len(array.shape) - 2]
    chains = ""
    if array.members and rest:
        chains = f"; or --axes nn{rest} if each member holds several samples"
    return InputError(
        f"{array.path.name}: cannot tell the axes of {subject}; name them with "
        f"{examples or '--axes and --output-axes'} ({LETTERS}){chains}"
    )
