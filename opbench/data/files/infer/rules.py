"""Which readings count: the conventions, what a file shows, and when the user must be asked.

A reading is usual if it breaks no convention. Of the usual ones, those that the file supports best
are kept. If that is one, and there is no doubt about it, it is read.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from ..arrays import FEWEST_MEMBERS, Array, is_ragged
from ..contents import Contents
from ..formats import is_table
from ..names import axis_named, base_name, names_one_axis, names_only_places
from .axes import MOST_CHANNELS, USUAL_FORMS, Reading, is_odd_beside, readings_of
from .coordinates import clock_along, is_place, sets_of_coordinates, sides_of, uneven_axis
from .keys import Roles, set_aside
from .request import Request
from .signs import are_samples, wraps

# Where the file gives no sign, an axis this long can be space.
FEWEST_POINTS = 16
# What a trajectory's start may be called, unlike `coeff` or `f`.
STARTS = {"a", "x", "input", "inputs"}


@dataclass(frozen=True)
class Rules:
    """The rules, for one file and one request."""

    contents: Contents
    request: Request

    def readings(self, all_roles: Sequence[Roles]) -> list[Reading]:
        """All readings that are possible, and that follow the user's axes as far as any does."""
        aside = set_aside(self.contents, self.request)
        of_any, of_outputs = self.request.axes
        found = [
            variant
            for roles in all_roles
            for reading in readings_of(roles, aside, self.request)
            if all(
                _count(reading, text) or any(len(one.shape) == len(text) for one in aside)
                for text in of_any
            )
            and {reading.fields[array].axes for array in reading.outputs} >= set(of_outputs)
            and self._has_real_points(reading)
            for variant in self._with_starts(reading)
        ]
        return _best(found, lambda one: sum(_count(one, text) for text in of_any + of_outputs))

    def _has_real_points(self, reading: Reading) -> bool:
        """False if unnamed coordinates are a uniform grid, no mesh at all, or another file's."""
        places = reading.positions
        if self.request.options.points_key:
            return True
        if own := self.contents.points_of(reading.lead):
            return reading.roles.points == (own,)
        if not places or is_ragged(places.arrays[0]):
            return True
        return not places.is_even and (len(reading.grid) == 1 or places.is_ordered)

    def _with_starts(self, reading: Reading) -> list[Reading]:
        """In a rollout, an input that was not named is a static field, the start, or either."""
        if not (self.request.trajectories and reading.roles.is_pair and "t" in reading.letters):
            return [reading]
        first, clock = reading.roles.inputs[0], self._clock(reading)
        as_start, name = replace(reading, start=first), base_name(first.key)
        if reading.starts:
            return [as_start]
        is_alike = all(reading.fields[first].size(a) == reading.field.size(a) for a in "ncxyz")
        times = clock.read((slice(2),)).astype(float).ravel() if clock else (math.nan, math.nan)
        if reading.timed_inputs or not is_alike or name not in STARTS or times[0] == 0:
            return [reading]
        # The Navier-Stokes files of the FNO paper hold time 0 in `a`, and times 1, 2, ... in `u`.
        is_fno = (name, reading.letters) == ("a", "nxyt") and abs(times[1] / times[0] - 2) < 0.01
        return [as_start] if is_fno else [reading, as_start]

    def _clock(self, reading: Reading, letter: str = "t") -> Array | None:
        position = reading.field.axes.find(letter)
        return clock_along(self.contents.main, reading.lead, position) if position >= 0 else None

    def _unread(self, reading: Reading) -> list[Array]:
        usable = (one for one in self.contents.main if not one.fault and all(one.shape))
        return [array for array in usable if array not in reading.fields and array.long_shape]

    def _sides(self, reading: Reading) -> list[int]:
        """The sizes of a grid's axes, as the coordinates of its points or edges tell them."""
        places, shape = filter(is_place, self._unread(reading)), reading.lead.shape
        sides = (size for array in places for size in sides_of(array))
        return [size - (size not in shape and size - 1 in shape) for size in sides]

    def objections(self, reading: Reading) -> list[Array]:
        """The array at fault, for each convention that the reading breaks."""
        lead, letters, points = reading.lead, reading.letters, reading.roles.points
        sides = self._sides(reading)
        # One vector of coordinates may serve all axes of a square or a cube.
        is_covered = Counter(reading.grid) <= Counter(sides) or any(
            {side} == {*reading.grid} for side in sides
        )
        is_turned = reading.is_turned and not self._has_own_or_named_points(reading)
        form = letters.strip("n").replace("xyz"[: len(reading.grid)], "{}")
        is_named = lead.hints == reading.field.axes
        broken = [
            (lead, form not in USUAL_FORMS or reading.field.axes.startswith("1")),
            (lead, is_turned and (not is_covered or are_samples(lead, reading.field) is False)),
            (lead, not (points or is_covered or is_named or self._is_plain_grid(reading))),
            (lead, "t" in letters and not self._has_sign_of_time(reading)),
            (lead, self._may_have_time(reading)),
            # The file calls another axis time.
            (lead, ("?", "t") in zip(lead.hints, reading.field.axes, strict=False)),
        ]
        for array, field in reading.fields.items():
            is_odd = is_odd_beside(field, reading.field)
            if array in reading.outputs:
                is_odd |= field.size("c") > MOST_CHANNELS or not set("nx") <= set(field.axes)
            broken.append((array, is_odd or ("x" not in field.axes and "t" in field.axes)))
        if reading.has_own_points and not self.request.options.points_key:
            # An `x` beside an output `y` is its input.
            broken.append((points[0], names_one_axis(points[0].key) and names_one_axis(lead.key)))
        return [array for array, is_broken in broken if is_broken]

    def is_usual(self, reading: Reading) -> bool:
        """Whether it breaks a convention only with axes that are no guess."""
        faulty = self.objections(reading)
        return all(
            one in reading.fields and self.request.tells(one, reading.fields[one].axes)
            for one in faulty
        )

    def _has_own_or_named_points(self, reading: Reading) -> bool:
        return reading.has_own_points or bool(reading.positions and self.request.options.points_key)

    def _is_plain_grid(self, reading: Reading) -> bool:
        """Whether it is a line, a square, a cube or a large rectangle, and nothing else."""
        grid, shape = reading.grid, reading.lead.shape
        is_clocked = any(self._clock(reading, axis) for axis in "xyz")
        if len(set(grid)) == 1:
            return len(grid) < 3 or not is_clocked
        # A stack's members may hold several samples each, and (S, S, N) may have its samples last.
        is_odd = is_clocked or self._sides(reading) or reading.lead.members or shape[0] == shape[1]
        return min(grid) >= FEWEST_POINTS and not is_odd

    def _has_sign_of_time(self, reading: Reading) -> bool:
        """Taking an axis for time discards all but two frames, so something must speak for it."""
        if self.request.is_timed:
            return True
        if reading.lead in reading.roles.inputs:
            # On each sample's own points, a lone array may just as well be the output.
            is_named = self.request.options.input_key
            return bool(is_named or self._clock(reading) or not reading.has_own_points)
        # Two times may only be the start and the end, beside an output with two channels.
        is_clocked = bool(self._clock(reading)) and reading.field.size("t") > 2
        return not reading.timed_inputs and (is_clocked or bool(reading.starts))

    def _may_have_time(self, reading: Reading) -> bool:
        """Whether times fit only the output's channels, and are no mere start and end of a pair."""
        counts = [field.size("c") for field in reading.static_fields]
        is_pair = reading.field.size("c") == 2 and 2 in counts
        return bool(self._clock(reading, "c")) and not (self._clock(reading) or is_pair)

    def narrowed(self, readings: Sequence[Reading]) -> Sequence[Reading]:
        """The readings for which the file speaks most. Each sign decides before those after it."""
        known = self.request.known_axes
        signs: list[Callable[[Reading], Any]] = [
            lambda one: sum(known(array) == field.axes for array, field in one.all_fields.items()),
            lambda one: (Counter(one.grid) & Counter(self._sides(one))).total(),
            lambda one: one.letters[0] == "n",
            # Points before a uniform grid, and `xy` before `x` with `y`.
            lambda one: [not axis_named(array.key) for array in one.roles.points[:1]],
            lambda one: -len(self.objections(one)),
            lambda one: bool(one.starts),
            lambda one: bool(self._clock(one)),
            lambda one: len(one.aside),
            lambda one: self.request.is_timed and "t" in one.letters,
            lambda one: set(one.timed_inputs) <= set(one.outputs),
            lambda one: len(set(one.grid)) == 1,
            _has_time_by_custom,
        ]
        for sign in signs:
            readings = _best(readings, sign)
        return readings

    def doubts(self, reading: Reading, usual: Sequence[Reading]) -> Iterator[str]:
        """Why the one reading that is left may still not be what the file's owner means."""
        lead, places, options = reading.lead, reading.positions, self.request.options
        if not self.request.tells(lead, reading.field.axes):
            yield from self._doubts_of_axes(reading)
        if places and not self.request.known_axes(places.arrays[0]):
            yield from self._doubts_of_points(reading, usual)
        is_uniform = not (places or options.points_key)
        if is_uniform and (array := uneven_axis(self._unread(reading), reading.grid)):
            yield f"{array} spaces an axis unevenly, and the other axes have no coordinates"
        if not (places or reading.static_fields or reading.timed_inputs):
            for array, field in reading.fields.items():
                is_guess = "x" not in field.axes and not self.request.tells(array, field.axes)
                if is_guess and field.size("c") >= MOST_CHANNELS:
                    yield f"{array} and {lead} are on different grids, unless the first is numbers"

    def _doubts_of_axes(self, reading: Reading) -> Iterator[str]:
        lead, letters, count = reading.lead, reading.letters, len(reading.lead.members)
        for stack in self.contents.arrays.values():
            is_many = len(stack.members) >= FEWEST_MEMBERS or len(set(lead.shape)) == 1
            if is_many and not stack.fault and lead in stack.members.values():
                yield f"{lead} is one of {len(stack.members)} alike, whose key is {stack.key!r}"
        if 0 < count < FEWEST_MEMBERS:
            yield f"{lead.key!r} stands for {count} arrays, which may each hold several samples"
        heads = {(field.axes[:2], field.shape[:2]) for field in reading.all_fields.values()}
        if count and heads == {("nc", lead.shape[:2])} and lead.shape[1] <= MOST_CHANNELS:
            yield f"each member of {lead} may hold {lead.shape[1]} channels, or as many samples"
        is_timed = self.request.is_timed or base_name(lead.key) == "tensor"
        is_short = reading.field.size("t") <= MOST_CHANNELS and not is_timed
        # Times, points and channels look just like a grid with a few times.
        is_line = "c" in letters and "y" not in letters and not reading.positions
        is_unsure = (is_short and lead in reading.roles.inputs) or (
            is_line and not reading.static_fields
        )
        # A table's columns are more often fields than times.
        is_unsure |= is_table(lead) and letters.endswith("t") and not is_timed
        if "t" in letters and is_unsure and not self._clock(reading):
            yield f"cannot tell the axes of {lead}, whose shortest may be times or channels"
        spare = Counter(self._sides(reading)) - Counter(reading.grid)
        if "t" in letters and spare[reading.field.size("t")] and not self._clock(reading):
            yield f"cannot tell the axes of {lead}, since coordinates fit what would be its times"
        places = filter(is_place, self._unread(reading))
        counted = [array for array in places if lead.shape[0] in array.shape]
        # Coordinates for two axes are a grid's. Those for one may be sorted parameters.
        may_be_parameters = counted and 1 in (len(reading.grid), len(self._sides(reading)))
        is_settled = self._has_own_or_named_points(reading) or letters[0] == "n"
        if may_be_parameters and not (is_settled or are_samples(lead, reading.field)):
            yield f"cannot tell the axes of {lead}: {counted[0]} may be coordinates or a parameter"
        if not self.request.options.points_key:
            yield from self.strays(reading)

    def _doubts_of_points(self, reading: Reading, usual: Sequence[Reading]) -> Iterator[str]:
        places, samples, first = reading.positions, reading.field.size("n"), reading.roles.points[0]
        if not places or len(reading.grid) > 1 or places.is_ordered or is_ragged(first):
            return
        for other in (one for one in usual if one.roles.points == places.arrays):
            count = other.field.size("n")
            if other.positions and reading.has_own_points and count != samples:
                has_more = any(
                    one.shape[0] == count and samples not in one.shape
                    for one in self.contents.main
                    if one.shape
                )
                if has_more or other.positions.scatter < places.scatter / 2:
                    yield f"cannot tell whether {first} is of {samples} samples or of {count}"
        may_be_data = names_one_axis(first.key) and "c" not in places.fields[0].axes
        # In a table of named columns, each line is a point.
        may_be_data &= not (is_table(first) and _share_files(places.arrays))
        is_unclear = may_be_data if reading.has_own_points else samples in reading.grid
        if is_unclear and not self.request.options.points_key:
            yield f"{first} may be data, or place {reading.grid[0]} points at scattered coordinates"

    def strays(self, reading: Reading) -> Iterator[str]:
        """The coordinates that a reading as a uniform grid leaves unexplained."""
        if reading.positions:
            return
        grid, samples, sides = reading.grid, reading.field.size("n"), self._sides(reading)
        if len(sides) > 1 and grid == (math.prod(sides),):
            yield f"the points seem a flattened grid of {' x '.join(map(str, sides))}; reshape them"
        for first, *rest in sets_of_coordinates(self._unread(reading), widely=True):
            if not (rest or {2, 3} & set(first.shape)) or sides_of(first):
                continue
            points, is_list = max(first.shape), len(first.long_shape) == 2
            if names_only_places(first.key) and (len(grid) == 1 or (points in grid and not rest)):
                yield f"{first} may place {points} points, but does not match {reading.lead}"
            elif is_list and points in grid and samples not in first.shape:
                yield f"{first} may place {points} points at scattered coordinates"


def _share_files(stacks: Sequence[Array]) -> bool:
    files = {stack.parts[0].path if stack.parts else None for stack in stacks}
    return len(stacks) > len(files) and None not in files


def _count(reading: Reading, text: str) -> int:
    """How many arrays have the user's letters. Any letter will do for a point's unused axis."""
    points = reading.positions.fields[:1] if reading.positions else ()
    count = sum(fnmatchcase(text, field.axes.replace("1", "?")) for field in points)
    return count + sum(field.axes == text for field in reading.fields.values())


def _has_time_by_custom(reading: Reading) -> tuple[bool, bool]:
    """Whether a trajectory has PDEBench's key or few times first; and whether space wraps."""
    lead, letters = reading.lead, reading.letters
    if reading.static_fields or letters not in ("ntx", "nxt"):
        return False, False
    is_short = reading.field.size("t") < min(*reading.grid, FEWEST_POINTS)
    if letters == "ntx" and (is_short or base_name(lead.key) == "tensor"):
        return True, True
    return False, bool(wraps(lead.read((slice(8),))[:, None], reading.field.axes.index("x") + 1))


def _best(readings: Sequence[Reading], score: Callable[[Reading], Any]) -> list[Reading]:
    scores = [score(reading) if len(readings) > 1 else 0 for reading in readings]
    return [one for one, own in zip(readings, scores, strict=True) if own == max(scores)]
