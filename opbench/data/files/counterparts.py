"""The layout of the test rows: the arrays that stand for the training ones, read alike."""

from collections.abc import Sequence
from dataclasses import replace

from ...config.options import FileOptions
from ...core.errors import InputError
from .arrays import Array
from .contents import Contents
from .fields import Field, Layout
from .keys import find_all, test_array_of
from .layouts import Asked
from .locating import NO_POINTS, layout_of
from .trajectories import frames_of


def test_layout_of(
    contents: Contents, options: FileOptions, train: Layout, *, by_name: bool
) -> Layout | None:
    """The test rows in `contents`: a test file, or the training file, which may hold none.

    `by_name` lets `f_test` stand for `f_train`.
    """
    own_file = options.test_data is not None
    listed, contents = contents, train.arranged(contents)
    named = [find_all(contents, keys) for keys in (options.test_input_key, options.test_output_key)]
    if train.frames:
        # As for the training rows, the frames may be named as inputs too, or only so.
        timed = [each for each in named[0] if len(each.shape) == len(train.targets[0].shape)]
        named[1] = named[1] or timed
        named[0] = [each for each in named[0] if each not in named[1]]
    sides = [
        arrays or _counterparts(contents, fields, by_name, own_file)
        for arrays, fields in zip(named, (train.inputs, train.targets), strict=True)
    ]
    points = _counterparts(contents, train.points, by_name, own_file)
    if options.test_input_key and len(named[0]) == len(train.sides[0]) > len(train.inputs):
        sides[0], points = named[0][: len(train.inputs)], named[0][len(train.inputs) :]
    if not (own_file or any(sides) or points):
        return None
    if not any("n" in field.axes for field in train.points):
        points = points or _counterparts(contents, train.points, by_name, True)
    if train.points and not points:
        raise InputError(
            f"the test rows need coordinates, as {train.points[0].key!r} gives for the training "
            f"rows: {contents}; name them last in --test-input-key"
        )
    if not any("n" in field.axes for field in train.inputs):
        sides[0] = sides[0] or _counterparts(contents, train.inputs, by_name, True)
    whole = bool(sides[1] and (sides[0] or not train.inputs))
    if whole and (test := _read_alike(contents, sides[0] + points, sides[1], train, options)):
        return test
    if not (own_file or whole):
        raise InputError(
            f"only some of the arrays have test rows beside them: {contents}; "
            "name them with --test-input-key and --test-output-key"
        )
    if train.frames and whole:
        sides[0] = sides[1] + sides[0]
    keys = [
        tuple(array.key for array in arrays) or given
        for arrays, given in zip(sides, (options.input_key, options.output_key), strict=True)
    ]
    keys.append(tuple(array.key for array in points) or NO_POINTS)
    update = dict(zip(("input_key", "output_key", "points_key"), keys, strict=True))
    test = layout_of(listed, Asked(options.model_copy(update=update), {}, bool(train.frames)))
    for what, one, other in (
        ("number of dimensions", len(train.grid), len(test.grid)),
        ("number of coordinates", train.components, test.components),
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
    contents: Contents,
    inputs: list[Array],
    outputs: list[Array],
    train: Layout,
    options: FileOptions,
) -> Layout | None:
    """With the training rows' axes, if the shapes allow: a test file may lack their signs."""
    if (len(inputs), len(outputs)) != tuple(map(len, train.sides)):
        return None
    fields, free = [], "nxyz" + "t" * bool(train.frames)
    for array, field in zip(inputs + outputs, train.fields, strict=True):
        sizes = zip(field.axes, array.shape, field.shape, strict=False)
        if len(array.shape) != len(field.shape) or not all(
            size > 0 if letter in free and usual > 1 else size == usual
            for letter, size, usual in sizes
        ):
            return None
        array.require_real()
        frames = field.frames and frames_of(array, field.axes, options)
        fields.append(replace(field, key=array.key, shape=array.shape, frames=frames))
    test = replace(
        train,
        path=contents.path,
        inputs=tuple(fields[: len(train.inputs)]),
        points=tuple(fields[len(train.inputs) : len(inputs)]),
        targets=tuple(fields[len(inputs) :]),
    )
    whole = dict(zip("nxyz", (test.rows, *test.grid), strict=False))
    agree = all(
        ours.size(letter) == (size if theirs.size(letter) > 1 else 1)
        for ours, theirs in zip(fields, train.fields, strict=True)
        for letter, size in whole.items()
    )
    return test if agree and len({each.frames for each in test.targets}) == 1 else None
