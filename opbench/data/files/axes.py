"""What the axes of the inputs and the outputs mean, as one letter for each.

The letters are n (rows), t (time), c (channels), x, y and z, and 1 for an axis of length one.
Inference uses "?" for an axis beside the grid that may yet be time or channels. It takes an axis
for time, of which two frames are kept, only on some sign. Otherwise it asks.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ...core.domain import SMALLEST_RESOLUTION
from ...core.errors import InputError
from .arrays import Array
from .coordinates import Coordinates
from .names import base_name, names_places
from .signs import wraps

# Where the file gives no sign, an axis this short is channels, and one this long can be space.
MOST_CHANNELS = 4
FEWEST_POINTS = 16
# Numbers for each row, beside the fields.
MOST_PARAMETERS = 32

LETTERS = "n rows, t time, c channels, x, y and z the grid"
_GRIDS = ("x", "xy", "xyz")
_PATTERNS = [form.format(grid) for grid in _GRIDS for form in ("{}", "?{}", "{}?")]
_TRAJECTORIES = [form.format(grid) for grid in _GRIDS for form in ("t{}", "{}t", "t{}c", "tc{}")]

Reading = TypeVar("Reading")


def size_of(letter: str, axes: str, shape: Sequence[int]) -> int:
    return math.prod(size for each, size in zip(axes, shape, strict=True) if each == letter)


def grid_of(axes: str, shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size_of(letter, axes, shape) for letter in "xyz" if letter in axes)


def given_axes(option: str, given: Sequence[str], arrays: Sequence[Array]) -> dict[Array, str]:
    """Each text names the axes of every array that has that many."""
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
    """Whether the output's first time repeats the input, judged on the first row."""
    first, second = (
        array.read(tuple(slice(1 if letter in "nt" else None) for letter in axes)).squeeze()
        for array, axes in ((inputs, input_axes), (outputs, output_axes))
    )
    with np.errstate(over="ignore"):
        first, second = first.astype(np.float32), second.astype(np.float32)
    # Constant fields agree by chance.
    return np.array_equal(first, second) and bool(first.min() < first.max())


def has_grid(array: Array, known: Coordinates) -> bool:
    if known.grid:
        return bool(_placed(_readings(array, _PATTERNS), str, array, known))
    return bool(_readings(array, _PATTERNS, last=False))


def spread(pattern: str, shape: Sequence[int]) -> str | None:
    """The pattern over the long axes, with those of length one put back."""
    if len(pattern) != sum(size > 1 for size in shape):
        return None
    letters = iter(pattern)
    return "".join(next(letters) if size > 1 else "1" for size in shape)


def _readings(array: Array, patterns: Sequence[str], last: bool = True) -> list[str]:
    """The patterns that fit the array with rows first, and then those with rows `last`."""
    ends = [("n{}", array.shape[1:]), ("{}n", array.shape[:-1])][: 1 + last]
    readings = (
        form.format(axes)
        for form, rest in ends
        for each in patterns
        if (axes := spread(each, rest))
    )
    return [axes for axes in readings if min(grid_of(axes, array.shape)) >= SMALLEST_RESOLUTION]


def _placed(
    readings: list[Reading], axes_of: Callable[[Reading], str], array: Array, known: Coordinates
) -> list[Reading]:
    """Those that the file's coordinates allow. Rows come first unless those forbid it."""
    grids = {each: grid_of(axes_of(each), array.shape) for each in readings}
    if known.grid:
        readings = [
            each
            for each in readings
            if grids[each] == known.grid
            and known.rows in (None, size_of("n", axes_of(each), array.shape))
        ]
    # All the axes at once, or else each length, which may also be that of the cells' edges.
    agreeing = [
        each
        for each in readings
        if len(known.lengths) > 1 and sorted(grids[each]) == sorted(known.lengths)
    ]
    readings, settled = agreeing or readings, bool(agreeing)
    for length in known.lengths:
        for size in (length, length - 1):
            if agreeing := [each for each in readings if size in grids[each]]:
                readings, settled = agreeing, True
                break
    return [each for each in readings if axes_of(each)[0] == "n"] or readings * settled


def _grid_likelihood(axes: str, array: Array, known: Coordinates) -> int:
    """2 for a line, a square, a cube or a grid with coordinates; 1 for a large rectangle."""
    grid = grid_of(axes, array.shape)
    timed = any(known.time_along(array, axes.index(letter)) for letter in "xyz"[: len(grid)])
    if known.cover(grid) or (len(set(grid)) == 1 and not (timed and len(grid) > 2)):
        return 2
    # A stack's members may hold several rows each, and (S, S, N) may have its rows last.
    doubtful = timed or known.lengths or array.members or array.shape[0] == array.shape[1]
    return int(min(grid) >= FEWEST_POINTS and not doubtful)


def infer_trajectory(array: Array, known: Coordinates) -> str:
    if sum(size > 1 for size in array.shape[1:]) < 2:
        raise InputError(
            f"{array.path.name}: {array} has no time axis, so it cannot be both the input and "
            "the output; name two arrays with --input-key and --output-key. If it is a single "
            "trajectory, cut it into rows, since training and testing need separate ones"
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
        rows = array.read((slice(8),))[:, None]
        readings = [axes for axes in readings if wraps(rows, axes.index("x") + 1)] or readings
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
    """`timed` says that the user asked for times, so there are some."""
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
    """Squares and cubes come first among the suggestions."""
    return len(grid) == 1 or len(set(grid)) > 1, -len(grid)


def _on_one_grid(
    inputs: Array,
    outputs: Array,
    given: tuple[str | None, str | None],
    known: Coordinates,
    both: str,
) -> list[tuple[str, str]]:
    """The readings under which the two have the same rows and grid."""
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
    if possible or not (firsts and seconds):
        return possible
    counts = size_of("n", firsts[0], inputs.shape), size_of("n", seconds[0], outputs.shape)
    if counts[0] != counts[1]:
        raise InputError(
            f"{inputs.path.name}: {inputs} has {counts[0]} rows but {outputs} has {counts[1]}; "
            "if rows are not the first axis, say so with --axes"
        )
    raise InputError(
        f"{inputs.path.name}: {both} are on different grids, and must share one; "
        "if they do, name their axes with --axes and --output-axes"
    )


def infer_beside(array: Array, given: str | None, sizes: dict[str, int]) -> str:
    """Of a further field, or of numbers for each row, once the other letters' `sizes` are known."""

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
        f"{array.path.name}: {array} does not fit the {sizes['n']} rows on {grid} points; "
        f"if it does, name its axes with --axes ({LETTERS})"
    )


def _beside(array: Array, sizes: dict[str, int]) -> Iterator[str]:
    space = "".join(letter for letter in "xyz" if letter in sizes)
    forms = ("{}", "c{}", "{}c", "t{}", "{}t", "tc{}", "t{}c")
    inner = dict.fromkeys(form.format(grid) for form in forms for grid in (space, ""))
    ends = ("n{}", "{}n", "{}")
    for pattern in dict.fromkeys(end.format(each) for each in inner for end in ends):
        if (axes := spread(pattern, array.shape)) and ("n" in axes or "x" in axes):
            channels = size_of("c", axes, array.shape)
            most = MOST_CHANNELS if "x" in axes else MOST_PARAMETERS
            if channels == 1 or (channels <= most and channels not in sizes.values()):
                yield axes


def _unclear(array: Array, subject: str, hints: list[str]) -> InputError:
    examples = " or ".join(f"--axes {hint}" for hint in list(dict.fromkeys(hints))[:4])
    rest = "xyz"[: len(array.shape) - 2]
    chains = f"; or --axes nn{rest} if each member holds several rows" * bool(
        array.members and rest
    )
    return InputError(
        f"{array.path.name}: cannot tell the axes of {subject}; name them with "
        f"{examples or '--axes and --output-axes'} ({LETTERS}){chains}"
    )
