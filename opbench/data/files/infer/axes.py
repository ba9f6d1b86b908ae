"""Every way in which some arrays' axes fit together, in the letters of `files.layout`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from ....core.domain import SMALLEST_RESOLUTION
from ..arrays import Array, is_ragged
from ..layout import Field, grid_of, spread
from .coordinates import Positions, placings
from .keys import Roles
from .request import Request

# What a sample's axes may be. The braces stand for those of the grid.
USUAL_FORMS = ("{}", "c{}", "{}c", "t{}", "{}t", "tc{}", "t{}c")
FORMS = (*USUAL_FORMS, "{}tc", "ct{}", "c{}t", "{}ct")
# An output's axis this short can be channels. An input has no use for times, so it may have more:
# a 3 x 3 tensor, or a vector of parameters.
MOST_CHANNELS, MOST_INPUT_CHANNELS, MOST_PARAMETERS = 4, 9, 32


@dataclass(frozen=True, eq=False)
class Reading:
    """One way to read a file: what its arrays are for, and what their axes are."""

    roles: Roles
    # The largest output, which sets the samples and the grid.
    lead: Array
    # Of the inputs and the outputs.
    fields: dict[Array, Field]
    positions: Positions | None
    # The mask and the forcing, as far as they are fields that fit.
    aside: dict[Array, Field]
    # In a rollout: an input that is only the trajectory's start, and so is left out.
    start: Array | None = None

    @property
    def field(self) -> Field:
        return self.fields[self.lead]

    @property
    def letters(self) -> str:
        return self.field.axes.replace("1", "")

    @property
    def grid(self) -> tuple[int, ...]:
        return grid_of(self.field.axes, self.field.shape)

    @property
    def is_turned(self) -> bool:
        """Whether the samples come last, and not first or after the times."""
        return not self.letters.startswith(("n", "tn"))

    @property
    def timed_inputs(self) -> tuple[Array, ...]:
        return tuple(array for array in self.roles.inputs if "t" in self.fields[array].axes)

    @property
    def static_fields(self) -> list[Field]:
        """The inputs that lie on the grid and have no times."""
        inputs = (self.fields[array] for array in self.roles.inputs)
        return [field for field in inputs if "x" in field.axes and "t" not in field.axes]

    @cached_property
    def starts(self) -> list[Array]:
        """The inputs that the output's first time repeats, in the first sample, inside any mask."""
        static = [array for array in self.roles.inputs if array not in self.timed_inputs]
        if "t" not in self.letters or not static:
            return []
        masks = [
            (one.values(array, slice(1)) == 1).all(2, keepdims=True)
            for array, one in self.aside.items()
            if "t" not in one.axes
        ]

        def first(array: Array) -> np.ndarray:
            values = self.fields[array].values(array, slice(1)).astype(np.float32)
            return np.where(masks[0], values, np.nan) if masks else values

        frame = first(self.lead)
        # Constant fields agree by chance.
        varies = len(np.unique(frame[np.isfinite(frame)])) > 1
        return [
            one for one in static if varies and np.array_equal(first(one), frame, equal_nan=True)
        ]

    @property
    def outputs(self) -> tuple[Array, ...]:
        return self.roles.outputs or self.timed_inputs

    @property
    def has_own_points(self) -> bool:
        return self.positions is not None and "n" in self.positions.fields[0].axes

    @property
    def all_fields(self) -> dict[Array, Field]:
        points = self.positions.fields if self.positions else ()
        return self.fields | dict(zip(self.roles.points, points, strict=True))


def readings_of(roles: Roles, aside: dict[Array, str], request: Request) -> Iterator[Reading]:
    """The readings in which these arrays have the same samples and the same points."""
    shared = [array for array in roles.outputs if array in roles.inputs]
    lead = max(shared or roles.outputs or roles.inputs, key=lambda array: math.prod(array.shape))
    # Arrays of one shape and one role are read alike, which keeps the readings few.
    kinds = {
        one: (one.shape, one in roles.outputs, one.axes) for one in roles.inputs + roles.outputs
    }
    others = {kind: array for array, kind in kinds.items() if kind != kinds[lead]}
    if not roles.points and any(map(is_ragged, kinds)):
        return
    for axes in _lead_axes(lead, roles, request):
        field, grid = Field(lead.key, lead.shape, axes), grid_of(axes, lead.shape)
        choices = [
            axes_beside(one, field, request, one in roles.outputs) for one in others.values()
        ]
        places = placings(roles.points, field.size("n"), grid) if roles.points else [None]
        fitting = {
            array: way
            for array, letter in aside.items()
            for way in fields_aside(array, letter, field, request)
            if "x" in way.axes and ("t" in way.axes) == (letter == "t")
        }
        for positions, chosen in product(places, product(*choices)):
            by_kind = {kinds[lead]: axes, **dict(zip(others, chosen, strict=True))}
            fields = {one: Field(one.key, one.shape, by_kind[kind]) for one, kind in kinds.items()}
            reading = Reading(roles, lead, fields, positions, fitting)
            # Something must tell the samples apart, and the points alone give no trajectory.
            given = [reading.all_fields[array] for array in roles.inputs + roles.points]
            given += [] if roles.inputs else fitting.values()
            if any("n" in one.axes for one in given) and (roles.inputs or "t" not in axes):
                yield reading


def _lead_axes(array: Array, roles: Roles, request: Request) -> list[str]:
    ends = ("n{}",) if array.members else ("n{}", "{}n")
    ways = product(ends, ("x", "xy", "xyz"), FORMS)
    patterns = [end.format(form.format(grid)) for end, grid, form in ways]
    if array.hints.startswith("t"):
        # netCDF has its time first, even before the samples.
        patterns[:0] = [f"tn{pattern[2:]}" for pattern in patterns if pattern.startswith("nt")]
    found = [
        axes
        for pattern in patterns
        if (axes := spread(pattern, array.shape))
        and min(grid_of(axes, array.shape)) >= SMALLEST_RESOLUTION
        and _follows_hints(array, axes)
    ]
    known, needed = request.known_axes(array), set("nxt" if array in roles.inputs else "nx")
    found = request.given_axes(array, is_output=True) + ([known] if known else found)
    return [axes for axes in dict.fromkeys(found) if needed <= set(axes)]


def _follows_hints(array: Array, axes: str) -> bool:
    """Whether axes with times agree with the file's names. Its times may also count samples."""
    if "t" not in axes or len(array.hints) != len(axes):
        return True
    allowed = {"t": "tn", "?": axes, **dict.fromkeys("xyz", "xyz")}
    pairs = zip(array.hints, axes, strict=True)
    return all(own in allowed.get(hint, hint) + "1" for hint, own in pairs)


def axes_beside(array: Array, lead: Field, request: Request, is_output: bool = False) -> list[str]:
    """The axes that a further array can have: a field, or numbers that are spread over the grid."""

    def fits(axes: str) -> bool:
        lengths = zip(axes, array.shape, strict=True)
        return all(letter in "tc" or size in (1, lead.size(letter)) for letter, size in lengths)

    if given := list(filter(fits, request.given_axes(array, is_output))):
        return given
    if known := request.known_axes(array):
        return [known] if fits(known) else []
    space = "".join(letter for letter in "xyz" if letter in lead.axes)
    ends = ("n{}",) if array.members else ("n{}", "{}n", "{}")
    patterns = [
        end.format(form.format(grid)) for end, grid, form in product(ends, (space, ""), USUAL_FORMS)
    ]
    found = (spread(pattern, array.shape) for pattern in [lead.axes.replace("1", ""), *patterns])
    # Nearly any array could pass for times or channels alone.
    needed = {"n", "x"} | ({"t"} & set(lead.axes))
    return [axes for axes in dict.fromkeys(found) if axes and needed & set(axes) and fits(axes)]


def is_odd_beside(field: Field, lead: Field) -> bool:
    """Whether a further array's axes go against the conventions."""
    channels, sides = field.size("c"), [lead.size(axis) for axis in "xyz" if axis in lead.axes]
    if "t" in field.axes and field.size("t") != lead.size("t"):
        return True
    if "x" not in field.axes:
        lengths = (*map(lead.size, "nt" if channels > MOST_CHANNELS else "n"), *sides)
        return channels > MOST_PARAMETERS or (channels > 1 and channels in lengths)
    is_turned = field.axes.strip("1").startswith("n") != lead.axes.strip("1").startswith("n")
    may_be_time = "t" not in field.axes and channels == lead.size("t") > 1
    is_long = channels > MOST_INPUT_CHANNELS or channels >= max(2, min(sides))
    return is_long or may_be_time or ("n" in field.axes and is_turned)


def fields_aside(array: Array, varying: str, lead: Field, request: Request) -> list[Field]:
    """The ways to read a mask or a forcing, which should vary along the axis of this letter."""
    ways = [Field(array.key, array.shape, axes) for axes in axes_beside(array, lead, request)]
    ways = [way for way in ways if way.size("t") in (1, lead.size("t"))]
    ways = [way for way in ways if request.tells(array, way.axes) or not is_odd_beside(way, lead)]
    ways = [way for way in ways if varying in way.axes] or ways
    return [way for way in ways if way.axes == lead.axes] or ways
