"""Guesses the layout of a file's values on a grid, from its contents and the user's options."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from ....config.options import FileOptions
from ....core.errors import InputError
from ..arrays import FEWEST_MEMBERS, Array
from ..contents import Contents
from ..layout import Field, Layout, size_of
from ..names import names_one_axis, names_places
from .axes import (
    LETTERS,
    given_axes,
    has_grid,
    infer_beside,
    infer_pair,
    infer_trajectory,
    starts_with,
)
from .coordinates import Coordinates, refuse_scattered
from .keys import choose_arrays
from .trajectories import time_index, trajectory_layout

Axes = dict[Array, str]


@dataclass(frozen=True)
class Request:
    """What the user and the results folder say about how to read a file."""

    options: FileOptions
    # The axes with which a results folder read arrays, by their keys and shapes.
    earlier: Mapping[tuple[str, tuple[int, ...]], str]
    trajectories: bool

    def earlier_axes(self, array: Array) -> str | None:
        return self.earlier.get((array.key, array.shape))

    @property
    def is_timed(self) -> bool:
        return self.trajectories or bool(self.options.times)


def grid_layout(contents: Contents, request: Request) -> Layout:
    """The layout of values on a uniform grid. Refuses a file that seems to have none."""
    options = request.options
    inputs, outputs = choose_arrays(
        contents, options.input_key, options.output_key, request.trajectories
    )
    others = [array for array in contents.main if array not in (*inputs, *outputs)]
    layout = values_layout(contents, inputs, outputs, request, Coordinates(others))
    # A chosen x or y is data, whatever its values.
    suspects = others + [
        array for array in inputs if names_places(array.key) and not names_one_axis(array.key)
    ]
    told = bool(_given(inputs, outputs or inputs, request))
    refuse_scattered(suspects, layout.samples, layout.grid, told)
    return layout


def values_layout(
    contents: Contents,
    inputs: list[Array],
    outputs: list[Array],
    request: Request,
    known: Coordinates,
) -> Layout:
    """The layout of these arrays, without points. Without outputs, inputs with times serve."""
    for array in (*inputs, *outputs):
        array.require_real()
        if 0 in array.shape:
            raise InputError(
                f"{array.path.name}: {array} does not hold samples of values on a grid"
            )
    given = _given(inputs, outputs or inputs, request)
    _refuse_misaligned(contents, [*inputs, *outputs], given)
    axes = _axes(inputs, outputs or inputs, given, known, request)
    outputs = outputs or [array for array in inputs if "t" in axes[array]] or inputs
    if request.trajectories:
        return trajectory_layout(contents, inputs, outputs, axes, request.options)
    return _pair_layout(contents, inputs, outputs, axes, request.options.times)


def _given(inputs: list[Array], outputs: list[Array], request: Request) -> Axes:
    """The axes that need no guess: the user's, else the results folder's, else the file's."""
    arrays = list(dict.fromkeys(inputs + outputs))
    axes, output_axes = (
        [text[1:] if text.lower().startswith("nn") else text for text in texts]
        for texts in (request.options.axes, request.options.output_axes)
    )
    of_outputs = given_axes("--output-axes", output_axes, outputs)
    of_any = given_axes(
        "--axes", axes, [array for array in arrays if array in inputs or array not in of_outputs]
    )
    for array in inputs:
        if array in of_any and of_outputs.get(array, of_any[array]) != of_any[array]:
            raise InputError(f"{array} is the input and the output, so it must be read one way")
    usual = {array: told for array in arrays if (told := request.earlier_axes(array) or array.axes)}
    return usual | of_any | of_outputs


def _refuse_misaligned(contents: Contents, arrays: list[Array], given: Axes) -> None:
    """Refuse stacks whose members may not be samples, or do not line up with one another."""
    for stack in (array for array in contents.arrays.values() if array.members and not array.fault):
        for member in (member for member in stack.members.values() if member in arrays):
            if member not in given and (
                len(stack.members) >= FEWEST_MEMBERS or len(set(member.shape)) == 1
            ):
                raise InputError(
                    f"{contents.path.name}: {member} is one of {len(stack.members)} alike. If each "
                    f"is a sample, name them all, as {stack.key!r}; to read it alone, give --axes"
                )
    stacks = [array for array in arrays if array.members]
    for stack in (
        other for other in stacks if len(other.members) < FEWEST_MEMBERS and other not in given
    ):
        first = next(iter(stack.members.values()))
        raise InputError(
            f"{contents.path.name}: {stack.key!r} stands for {len(stack.members)} arrays such as "
            f"{first}. Give --axes with n first if each is a sample, or with nn first to join "
            "their samples, or name one with --input-key and --output-key"
        )
    for stack in stacks[1:]:
        if odd := stack.members.keys() ^ stacks[0].members.keys():
            raise InputError(
                f"{contents.path.name}: only one of {stacks[0]} and {stack} has a member {min(odd)}"
            )


def _axes(
    inputs: list[Array], outputs: list[Array], given: Axes, known: Coordinates, request: Request
) -> Axes:
    """Every array's axes. The largest input and output settle the samples and the grid."""

    def largest(arrays: list[Array]) -> Array:
        return max(arrays, key=lambda array: math.prod(array.shape))

    shared = [array for array in outputs if array in inputs]
    second = largest(shared or outputs)
    first = second if shared else largest(inputs or outputs)
    if len(second.shape) < 2:
        raise InputError(f"{second.path.name}: {second} does not hold samples of values on a grid")
    if second in given and not set("nx") <= set(given[second]):
        raise InputError(f"the axes {given[second]} of {second} lack n or x ({LETTERS})")
    if shared:
        axes = {second: given.get(second) or infer_trajectory(second, known)}
    else:
        # The inputs may be nothing but numbers for each sample.
        spatial = set("nx") <= set(given[first]) if first in given else has_grid(first, known)
        first = first if spatial and max(first.long_shape[1:], default=0) > 1 else second
        axes = _pair_axes(first, second, given, known, request)
    sizes = {
        letter: size_of(letter, letters, array.shape)
        for array, letters in axes.items()
        for letter in letters
        if letter in "ntxyz"
    }
    for array in (other for other in inputs + outputs if other not in axes):
        leads = (first, second) if array in inputs else (second, first)
        alike = next(
            (axes[lead] for lead in leads if lead in axes and lead.shape == array.shape), None
        )
        axes[array] = infer_beside(array, given.get(array, alike), sizes)
    return axes


def _pair_axes(
    first: Array, second: Array, given: Axes, known: Coordinates, request: Request
) -> Axes:
    """The axes of the main input and output, or in a rollout maybe of the output alone."""
    alone: Axes = {}
    if request.trajectories and second not in given:
        with suppress(InputError):
            alone = {second: infer_trajectory(second, known)}
    # Two arrays of one shape would seem a grid with a further axis, or channels.
    if alone and first.shape == second.shape and first not in given:
        return alone
    try:
        pair = infer_pair(
            first, second, (given.get(first), given.get(second)), known, request.is_timed
        )
    except InputError:
        if alone:
            return alone
        raise
    return {first: pair[0], second: pair[1]}


def _pair_layout(
    contents: Contents,
    inputs: list[Array],
    outputs: list[Array],
    axes: Axes,
    times: tuple[int, ...] | None,
) -> Layout:
    """The layout with the inputs at the first of `times`, and the outputs at the last."""
    name, (first, last, *stride), output = contents.path.name, times or (0, -1), outputs[0]
    lead = (inputs or outputs)[0]
    if stride:
        raise InputError("a stride in --times is for rollouts; add --history or --horizon")
    if times and not any("t" in letters for letters in axes.values()):
        raise InputError(
            f"--times needs a time axis, and {lead} and {output} in {name} were read as "
            f"{axes[lead]} and {axes[output]}; name one with --axes or --output-axes"
        )
    if times and not any("t" in axes[array] for array in inputs):
        starts = [
            array for array in inputs if starts_with(output, axes[output], array, axes[array])
        ]
        if not starts and first != 0:
            raise InputError(
                f"{name}: {lead} has no time {first}; to take both times "
                f"from {output}, add --input-key {output.key}"
            )
        inputs = [output if array in starts else array for array in inputs]
    if last != -1 and not any("t" in axes[array] for array in outputs):
        raise InputError(f"{name}: {output} has no time axis; use --times {first},-1")
    layout = Layout(
        contents.path,
        tuple(_field(array, axes[array], first) for array in inputs),
        tuple(_field(array, axes[array], last) for array in outputs),
    )
    if same := next((field for field in layout.targets if field in layout.inputs), None):
        raise InputError(
            f"{name}: the input and the output are both {same.key!r} {same.shape} at the same "
            "time; choose two times with --axes and --times, or two arrays with --input-key and "
            "--output-key"
        )
    return layout


def _field(array: Array, axes: str, time: int) -> Field:
    return Field(
        array.key, array.shape, axes, time_index(array, axes, time) if "t" in axes else None
    )
