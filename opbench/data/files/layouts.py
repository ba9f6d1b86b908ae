"""From a file's contents and the user's options to the layout of its training and test pairs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...config import FileOptions
from ...errors import InputError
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
from .keys import choose_arrays, find_all, test_array_of
from .names import names_one_axis, names_places
from .stacks import FEWEST_MEMBERS, chained

Axes = dict[Array, str]


def layout_of(contents: Contents, options: FileOptions, earlier: Mapping[str, str]) -> Layout:
    """`earlier` has the axes with which a results folder read arrays, by their keys and shapes."""
    is_chained = any(each.lower().startswith("nn") for each in options.axes + options.output_axes)
    if is_chained:
        contents = replace(contents, arrays=chained(contents.arrays))
    inputs, outputs = choose_arrays(contents, options.input_key, options.output_key)
    for array in (*inputs, *outputs):
        array.require_real()
        if 0 in array.shape:
            raise InputError(f"{array.path.name}: {array} is not rows of values on a grid")
    given = _given(inputs, outputs or inputs, options, earlier)
    _refuse_misaligned(contents, [*inputs, *outputs], given)
    others = [array for array in contents.main if array not in (*inputs, *outputs)]
    axes = _axes(inputs, outputs or inputs, given, Coordinates(others), bool(options.times))
    outputs = outputs or [array for array in inputs if "t" in axes[array]] or inputs
    layout = replace(_timed(contents, inputs, outputs, axes, options.times), is_chained=is_chained)
    # A chosen x or y is data, whatever its values.
    suspects = others + [
        array for array in inputs if names_places(array.key) and not names_one_axis(array.key)
    ]
    refuse_scattered(suspects, layout.rows, layout.grid, told=bool(given))
    return layout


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
    inputs: list[Array], outputs: list[Array], given: Axes, known: Coordinates, timed: bool
) -> Axes:
    """The largest array of each side settles the rows and the grid, and the others follow."""

    def largest(arrays: list[Array]) -> Array:
        return max(arrays, key=lambda array: math.prod(array.shape))

    shared = [array for array in outputs if array in inputs]
    second = largest(shared or outputs)
    first = second if shared else largest(inputs)
    if len(second.shape) < 2:
        raise InputError(f"{second.path.name}: {second} is not rows of values on a grid")
    if second in given and not set("nx") <= set(given[second]):
        raise InputError(f"the axes {given[second]} of {second} lack n or x ({LETTERS})")
    if shared:
        axes = {second: given.get(second) or infer_trajectory(second, known)}
    else:
        # The inputs may be nothing but numbers for each row.
        spatial = set("nx") <= set(given[first]) if first in given else has_grid(first)
        first = first if spatial and max(first.long_shape[1:], default=0) > 1 else second
        pair = infer_pair(first, second, (given.get(first), given.get(second)), known, timed)
        axes = {first: pair[0], second: pair[1]}
    sizes = {
        letter: size_of(letter, letters, array.shape)
        for array, letters in axes.items()
        for letter in letters
        if letter in "ntxyz"
    }
    for array in (each for each in inputs + outputs if each not in axes):
        leads = (first, second) if array in inputs else (second, first)
        alike = next((axes[lead] for lead in leads if lead.shape == array.shape), None)
        axes[array] = infer_beside(array, given.get(array, alike), sizes)
    return axes


def _timed(
    contents: Contents,
    inputs: list[Array],
    outputs: list[Array],
    axes: Axes,
    times: tuple[int, int] | None,
) -> Layout:
    name, (first, last), output = contents.path.name, times or (0, -1), outputs[0]
    if times and not any("t" in each for each in axes.values()):
        raise InputError(
            f"--times needs a time axis, and {inputs[0]} and {output} in {name} were read as "
            f"{axes[inputs[0]]} and {axes[output]}; name one with --axes or --output-axes"
        )
    if times and not any("t" in axes[array] for array in inputs):
        starts = [each for each in inputs if starts_with(output, axes[output], each, axes[each])]
        if not starts and first != 0:
            raise InputError(
                f"{name}: {inputs[0]} has no time {first}; to take both times "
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
    count = size_of("t", axes, array.shape)
    if "t" in axes and not -count <= time < count:
        raise InputError(
            f"--times: {array} in {array.path.name} has times 0 to {count - 1}, and no time {time}"
        )
    return Field(array.key, array.shape, axes, time % count if "t" in axes else None)


def test_layout_of(
    contents: Contents, options: FileOptions, train: Layout, *, by_name: bool
) -> Layout | None:
    """The test pairs in `contents`: a test file, or the training file, which may hold none.

    `by_name` lets `f_test` stand for `f_train`.
    """
    own_file = options.test_data is not None
    if train.is_chained:
        contents = replace(contents, arrays=chained(contents.arrays))
    sides = [
        find_all(contents, keys) or _counterparts(contents, fields, by_name, own_file)
        for keys, fields in (
            (options.test_input_key, train.inputs),
            (options.test_output_key, train.targets),
        )
    ]
    if all(sides) and (test := _read_alike(contents, sides[0], sides[1], train)):
        return test
    if not (own_file or any(sides)):
        return None
    if not (own_file or all(sides)):
        raise InputError(
            f"only some of the arrays have test rows beside them: {contents}; "
            "name them with --test-input-key and --test-output-key"
        )
    keys = [
        tuple(array.key for array in arrays) or given
        for arrays, given in zip(sides, (options.input_key, options.output_key), strict=True)
    ]
    options = options.model_copy(update={"input_key": keys[0], "output_key": keys[1]})
    test = layout_of(contents, options, {})
    for what, one, other in (
        ("number of dimensions", len(train.grid), len(test.grid)),
        ("number of input channels", train.channels[0], test.channels[0]),
        ("number of output channels", train.channels[1], test.channels[1]),
        *(
            ("time chosen (--times)", a.time, b.time)
            for a, b in zip(train.fields, test.fields, strict=False)
        ),
    ):
        if one != other:
            raise InputError(
                f"the {what} is {one} for the training rows in {train.path.name}, "
                f"but {other} for the test rows in {test.path.name}"
            )
    return test


def _counterparts(
    contents: Contents, fields: Sequence[Field], by_name: bool, own_file: bool
) -> list[Array]:
    """For all of these fields, or for none."""
    named = [test_array_of(field.key, contents) if by_name else None for field in fields]
    named = [
        None if each is None or (each.key == field.key and not own_file) else each
        for each, field in zip(named, fields, strict=True)
    ]
    if not (own_file or any(named)):
        return []
    arrays = [
        array or (contents.exactly(field.key) if own_file or "n" not in field.axes else None)
        for array, field in zip(named, fields, strict=True)
    ]
    return [array for array in arrays if array] if all(arrays) else []


def _read_alike(
    contents: Contents, inputs: list[Array], outputs: list[Array], train: Layout
) -> Layout | None:
    """With the training pairs' axes, if the shapes allow: a test file may lack their signs."""
    if (len(inputs), len(outputs)) != (len(train.inputs), len(train.targets)):
        return None
    fields = []
    for array, field in zip(inputs + outputs, train.fields, strict=True):
        sizes = zip(field.axes, array.shape, field.shape, strict=False)
        if len(array.shape) != len(field.shape) or not all(
            size > 0 if letter in "nxyz" and usual > 1 else size == usual
            for letter, size, usual in sizes
        ):
            return None
        array.require_real()
        fields.append(replace(field, key=array.key, shape=array.shape))
    test = Layout(
        contents.path, tuple(fields[: len(inputs)]), tuple(fields[len(inputs) :]), train.is_chained
    )
    whole = dict(zip("nxyz", (test.rows, *test.grid), strict=False))
    agree = all(
        ours.size(letter) == (size if theirs.size(letter) > 1 else 1)
        for ours, theirs in zip(fields, train.fields, strict=True)
        for letter, size in whole.items()
    )
    return test if agree else None
