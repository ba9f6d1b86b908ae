"""Which samples train and which test: the arrays that hold test samples, and their indices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....config.options import FileOptions
from ....core.errors import InputError
from ..arrays import Array
from ..collections import PublishedSplit
from ..contents import Contents
from ..layout import Field, Layout
from ..names import part_of, without_part
from .keys import find_all
from .reading import infer_layout
from .request import NO_POINTS, Request
from .trajectories import frames_of

DEFAULT_TEST_SIZE = 100
MOST_SAMPLES = 10_000_000


class Pool(NamedTuple):
    """A file's name, and the number of samples that it has to choose from."""

    name: str
    samples: int


class Split(NamedTuple):
    """The indices of each part's samples, in the order of their use."""

    train: np.ndarray
    test: np.ndarray
    # A collection's own validation samples, if they lie in the arrays of the training samples.
    validation: np.ndarray


def split_samples(
    train: Pool,
    test: Pool | None,
    published: PublishedSplit | None,
    train_size: int | None,
    test_size: int | None,
    shuffle: int | None,
    test_from: int | None = None,
) -> Split:
    """Choose the samples of each part. By default, the first train and the last test.

    The test samples start at `test_from` instead, if that is given and enough follow it.
    """
    for option, size in (("--train-size", train_size), ("--test-size", test_size)):
        if size is not None and size < 1:
            raise InputError(f"{option} must be at least 1, not {size}")
    own = published.parts(train.samples) if published and not test else None
    if test:
        train_size, test_size = train_size or train.samples, test_size or test.samples
        for option, size, pool in (
            ("--train-size", train_size, train),
            ("--test-size", test_size, test),
        ):
            if size > pool.samples:
                raise InputError(
                    f"{pool.name} has {pool.samples} samples, too few for {size}; lower {option}"
                )
    elif train.samples == 1:
        raise InputError(
            f"{train.name} holds one sample, too few to train and to test on without overlap; "
            "give the file or the folder that holds all the samples"
        )
    else:
        test_size = test_size or (
            len(own[2]) if own else max(1, min(DEFAULT_TEST_SIZE, train.samples // 5))
        )
        train_size = train_size or max(
            1, min(train.samples - test_size, len(own[0]) if own else train.samples)
        )
        if train_size + test_size > train.samples:
            raise InputError(
                f"{train.name} has {train.samples} samples, too few for {train_size} training and "
                f"{test_size} test samples without overlap; lower --train-size or --test-size"
            )
    is_apart, test = bool(test), test or train
    largest = max(train_size, test_size) if shuffle is None else max(train.samples, test.samples)
    if largest > MOST_SAMPLES:
        raise InputError(
            f"{train.name}: {largest:,} samples are more than the {MOST_SAMPLES:,} that can be "
            "used or shuffled; lower --train-size or --test-size"
        )
    start, test_start = 0, test.samples - test_size
    if own and published and published.tests_on_first:
        start, test_start = min(max(len(own[2]), test_size), train.samples - train_size), 0
    elif own:
        test_start = max(own[2].stop - test_size, train_size)
    test_start = test_start if test_from is None else min(test_from, test_start)
    numbers = np.arange(start, start + train_size), np.arange(test_start, test_start + test_size)
    if test_from is not None and not is_apart:
        numbers[0][test_start:] += test_size
    # Larger parts than the published ones take the place of the validation samples.
    is_free = own and train_size <= own[1].start and own[1].stop <= test_start
    validation = np.array(own[1] if own and is_free else (), int)
    if shuffle is None:
        return Split(*numbers, validation)
    # NumPy promises that this generator's stream never changes.
    orders = [np.random.RandomState(shuffle).permutation(pool.samples) for pool in (train, test)]
    return Split(orders[0][numbers[0]], orders[1][numbers[1]], orders[0][validation])


def layout_of_test_arrays(
    contents: Contents, options: FileOptions, train: Layout, own_file: bool
) -> Layout | None:
    """The layout of the test samples in a test file, or under keys such as `f_test`.

    It is None if `contents` is the training file, and has no arrays of test samples.
    """
    listed, contents = contents, train.arranged(contents)
    named = [find_all(contents, keys) for keys in (options.test_input_key, options.test_output_key)]
    if train.frames:
        # As for the training samples, the frames may be named as inputs too, or only so.
        timed = [array for array in named[0] if len(array.shape) == len(train.targets[0].shape)]
        named[1] = named[1] or timed
        named[0] = [array for array in named[0] if array not in named[1]]
    sides = [
        arrays or counterparts(contents, fields, own_file)
        for arrays, fields in zip(named, (train.inputs, train.targets), strict=True)
    ]
    points = counterparts(contents, train.points, own_file)
    if options.test_input_key and len(named[0]) == len(train.sides[0]) > len(train.inputs):
        sides[0], points = named[0][: len(train.inputs)], named[0][len(train.inputs) :]
    if not (own_file or any(sides) or points):
        return None
    if not any("n" in field.axes for field in train.points):
        points = points or counterparts(contents, train.points, True)
    if train.points and not points:
        raise InputError(
            f"the test samples need coordinates, as {train.points[0].key!r} gives for the training "
            f"samples: {contents}; name them last in --test-input-key"
        )
    if not any("n" in field.axes for field in train.inputs):
        sides[0] = sides[0] or counterparts(contents, train.inputs, True)
    whole = bool(sides[1] and (sides[0] or not train.inputs))
    if whole and (test := _read_alike(contents, sides[0] + points, sides[1], train, options)):
        return test
    if not (own_file or whole):
        raise InputError(
            f"only some of the arrays have test samples beside them: {contents}; "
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
    if sides[1]:
        # The outputs are named, so no mask or forcing can be mistaken for them.
        options = options.replaced(mask_key=None, forcing_key=())
    options = options.replaced(**update)
    test = infer_layout(listed, Request(options, {}, bool(train.frames)))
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
                f"the {what} is {one} for the training samples in {train.path.name}, "
                f"but {other} for the test samples in {test.path.name}"
            )
    return test


def layout_of_validation_arrays(
    contents: Contents, options: FileOptions, train: Layout
) -> Layout | None:
    """The layout of validation samples under keys such as `valid/u` or `u_val`, if it has any."""
    contents = train.arranged(contents)
    if not (outputs := counterparts(contents, train.targets, False, "val")):
        return None
    inputs = [
        array
        for field in train.sides[0]
        for array in counterparts(contents, [field], "n" not in field.axes, "val")
    ]
    if found := _read_alike(contents, inputs, outputs, train, options):
        return found
    raise InputError(f"{outputs[0]} does not come with arrays like those of the training samples")


def counterparts(
    contents: Contents, fields: Sequence[Field], own_file: bool, part: str = "test"
) -> list[Array]:
    """The array of this part that stands for each training field. Empty unless all have one.

    A field's own key serves too, in a file of the part's own, or if all samples share the field.
    """

    def named(field: Field, wanted: str | None) -> Array | None:
        plain = without_part(field.key)
        alike = (key for key in contents.arrays if without_part(key) == plain)
        key = next((key for key in alike if part_of(key) == wanted), None)
        return contents.arrays[key] if key and (own_file or key != field.key) else None

    def within(field: Field) -> Array | None:
        """The array of a single file, for a field that a folder's key leads to."""
        ends = [key for key in contents.arrays if field.key.endswith(f"/{key}")]
        return contents.arrays[max(ends, key=len)] if ends and own_file else None

    found = [named(field, part) for field in fields]
    if not (own_file or any(found)):
        return []
    for place, field in enumerate(fields):
        if not found[place] and (own_file or "n" not in field.axes):
            found[place] = contents.exactly(field.key) or named(field, None) or within(field)
    return [array for array in found if array] if all(found) else []


def _read_alike(
    contents: Contents,
    inputs: list[Array],
    outputs: list[Array],
    train: Layout,
    options: FileOptions,
) -> Layout | None:
    """The test arrays with the training arrays' axes, if their shapes allow that.

    Guessing anew could fail, since a test file may lack the training file's coordinates or times.
    """
    if (len(inputs), len(outputs)) != tuple(map(len, train.sides)):
        return None
    fields, free = [], "nxyzt" if train.frames else "nxyz"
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
        only=contents.only,
        inputs=tuple(fields[: len(train.inputs)]),
        points=tuple(fields[len(train.inputs) : len(inputs)]),
        targets=tuple(fields[len(inputs) :]),
    )
    whole = dict(zip("nxyz", (test.samples, *test.grid), strict=False))
    agree = all(
        ours.size(letter) == (size if theirs.size(letter) > 1 else 1)
        for ours, theirs in zip(fields, train.fields, strict=True)
        for letter, size in whole.items()
    )
    return test if agree and len({target.frames for target in test.targets}) == 1 else None
