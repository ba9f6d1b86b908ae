"""From a file's contents and the user's options to the layout of the values in its rows."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from ...config.options import FileOptions
from ...core.errors import InputError
from .arrays import Array
from .axes import (
    LETTERS,
    given_axes,
    has_grid,
    infer_beside,
    infer_pair,
    infer_trajectory,
    size_of,
    starts_with,
)
from .contents import Contents
from .coordinates import Coordinates, refuse_scattered
from .fields import Field, Layout
from .keys import choose_arrays
from .names import names_one_axis, names_places
from .stacks import FEWEST_MEMBERS
from .trajectories import time_index, trajectory_layout

Axes = dict[Array, str]


@dataclass(frozen=True)
class Asked:
    options: FileOptions
    # The axes with which a results folder read arrays, by their keys and shapes.
    earlier: Mapping[str, str]
    trajectories: bool

    @property
    def is_timed(self) -> bool:
        return self.trajectories or bool(self.options.times)


def grid_layout(contents: Contents, asked: Asked) -> Layout:
    options = asked.options
    inputs, outputs = choose_arrays(
        contents, options.input_key, options.output_key, asked.trajectories
    )
    others = [array for array in contents.main if array not in (*inputs, *outputs)]
    layout = values_layout(contents, inputs, outputs, asked, Coordinates(others))
    # A chosen x or y is data, whatever its values.
    suspects = others + [
        array for array in inputs if names_places(array.key) and not names_one_axis(array.key)
    ]
    told = bool(_given(inputs, outputs or inputs, options, asked.earlier))
    refuse_scattered(suspects, layout.rows, layout.grid, told)
    return layout


def values_layout(
    contents: Contents, inputs: list[Array], outputs: list[Array], asked: Asked, known: Coordinates
) -> Layout:
    """Without any coordinates. No outputs stand for those inputs that are trajectories."""
    for array in (*inputs, *outputs):
        array.require_real()
        if 0 in array.shape:
            raise InputError(f"{array.path.name}: {array} is not rows of values on a grid")
    given = _given(inputs, outputs or inputs, asked.options, asked.earlier)
    _refuse_misaligned(contents, [*inputs, *outputs], given)
    axes = _axes(inputs, outputs or inputs, given, known, asked)
    outputs = outputs or [array for array in inputs if "t" in axes[array]] or inputs
    if asked.trajectories:
        return trajectory_layout(contents, inputs, outputs, axes, asked.options)
    return _timed(contents, inputs, outputs, axes, asked.options.times)


def _given(
    inputs: list[Array], outputs: list[Array], options: FileOptions, earlier: Mapping[str, str]
) -> Axes:
    """By the user, by the results folder or by the file, in that order."""
    arrays = list(dict.fromkeys(inputs + outputs))
    axes, output_axes = (
        [text[1:] if text.lower().startswith("nn") else text for text in texts]
        for texts in (options.axes, options.output_axes)
    )
    of_outputs = given_axes("--output-axes", output_axes, outputs)
    of_any = given_axes(
        "--axes", axes, [each for each in arrays if each in inputs or each not in of_outputs]
    )
    for array in inputs:
        if array in of_any and of_outputs.get(array, of_any[array]) != of_any[array]:
            raise InputError(f"{array} is the input and the output, so it must be read one way")
    usual = {each: told for each in arrays if (told := earlier.get(str(each)) or each.axes)}
    return usual | of_any | of_outputs


def _refuse_misaligned(contents: Contents, arrays: list[Array], given: Axes) -> None:
    for stack in (each for each in contents.arrays.values() if each.members and not each.fault):
        for member in (each for each in stack.members.values() if each in arrays):
            if member not in given and (
                len(stack.members) >= FEWEST_MEMBERS or len(set(member.shape)) == 1
            ):
                raise InputError(
                    f"{contents.path.name}: {member} is one of {len(stack.members)} alike. If each "
                    f"is a sample, name them all, as {stack.key!r}; to read it alone, give --axes"
                )
    stacks = [array for array in arrays if array.members]
    for stack in (
        each for each in stacks if len(each.members) < FEWEST_MEMBERS and each not in given
    ):
        first = next(iter(stack.members.values()))
        raise InputError(
            f"{contents.path.name}: {stack.key!r} stands for {len(stack.members)} arrays such as "
            f"{first}. Give --axes with n first if each is a sample, or with nn first to join "
            "their rows, or name one with --input-key and --output-key"
        )
    for stack in stacks[1:]:
        if odd := stack.members.keys() ^ stacks[0].members.keys():
            raise InputError(
                f"{contents.path.name}: only one of {stacks[0]} and {stack} has a member {min(odd)}"
            )


def _axes(
    inputs: list[Array], outputs: list[Array], given: Axes, known: Coordinates, asked: Asked
) -> Axes:
    """The largest array of each side settles the rows and the grid, and the others follow."""

    def largest(arrays: list[Array]) -> Array:
        return max(arrays, key=lambda array: math.prod(array.shape))

    shared = [array for array in outputs if array in inputs]
    second = largest(shared or outputs)
    first = second if shared else largest(inputs or outputs)
    if len(second.shape) < 2:
        raise InputError(f"{second.path.name}: {second} is not rows of values on a grid")
    if second in given and not set("nx") <= set(given[second]):
        raise InputError(f"the axes {given[second]} of {second} lack n or x ({LETTERS})")
    if shared:
        axes = {second: given.get(second) or infer_trajectory(second, known)}
    else:
        # The inputs may be nothing but numbers for each row.
        spatial = set("nx") <= set(given[first]) if first in given else has_grid(first, known)
        first = first if spatial and max(first.long_shape[1:], default=0) > 1 else second
        axes = _pair_axes(first, second, given, known, asked)
    sizes = {
        letter: size_of(letter, letters, array.shape)
        for array, letters in axes.items()
        for letter in letters
        if letter in "ntxyz"
    }
    for array in (each for each in inputs + outputs if each not in axes):
        leads = (first, second) if array in inputs else (second, first)
        alike = next(
            (axes[lead] for lead in leads if lead in axes and lead.shape == array.shape), None
        )
        axes[array] = infer_beside(array, given.get(array, alike), sizes)
    return axes


def _pair_axes(first: Array, second: Array, given: Axes, known: Coordinates, asked: Asked) -> Axes:
    """In a rollout, the output may be known for a trajectory without the input's help."""
    alone: Axes = {}
    if asked.trajectories and second not in given:
        with suppress(InputError):
            alone = {second: infer_trajectory(second, known)}
    # Two arrays of one shape would seem a grid with a further axis, or channels.
    if alone and first.shape == second.shape and first not in given:
        return alone
    try:
        pair = infer_pair(
            first, second, (given.get(first), given.get(second)), known, asked.is_timed
        )
    except InputError:
        if alone:
            return alone
        raise
    return {first: pair[0], second: pair[1]}


def _timed(
    contents: Contents,
    inputs: list[Array],
    outputs: list[Array],
    axes: Axes,
    times: tuple[int, ...] | None,
) -> Layout:
    name, (first, last, *stride), output = contents.path.name, times or (0, -1), outputs[0]
    lead = (inputs or outputs)[0]
    if stride:
        raise InputError("a stride in --times is for rollouts; add --history or --horizon")
    if times and not any("t" in each for each in axes.values()):
        raise InputError(
            f"--times needs a time axis, and {lead} and {output} in {name} were read as "
            f"{axes[lead]} and {axes[output]}; name one with --axes or --output-axes"
        )
    if times and not any("t" in axes[array] for array in inputs):
        starts = [each for each in inputs if starts_with(output, axes[output], each, axes[each])]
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
