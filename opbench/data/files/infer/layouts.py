"""Turns a reading into a `Layout`: a pair of times, or whole trajectories."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ....core.errors import InputError
from ..accounts import lacking
from ..arrays import Array
from ..contents import Contents
from ..layout import Field, Layout
from ..names import base_name
from .axes import Reading
from .keys import set_aside
from .request import LETTERS, Request
from .trajectories import UNEQUAL, frames_of, time_index

SPACINGS = {"dt", "dx", "dy", "dz"}

Sides = tuple[tuple[Field, ...], tuple[Field, ...]]


def layout_of(reading: Reading, contents: Contents, request: Request) -> Layout:
    """The reading's layout. Refuses times, and stacks, that do not go together."""
    stacks = [array for array in reading.all_fields if array.members]
    for stack in (one for one in stacks if one.members.keys() != stacks[0].members.keys()):
        raise lacking(stacks[0], stack)
    _require_one_mesh(reading, contents)
    for table in (one for one in reading.fields if one.has_mixed_rows and not one.members):
        if stacks and "n" in reading.fields[table].axes:
            raise InputError(
                f"{table.path.name}: its rows would be paired with the samples of {stacks[0]} in "
                f"their order ({stacks[0].parts[0].key!r} first), but its first "
                "column has another; sort the rows so, with 2 before 10"
            )
    if len({reading.fields[array].size("t") for array in reading.outputs} - {1}) > 1:
        listed = " and ".join(map(str, reading.outputs))
        raise InputError(f"{contents.path.name}: {listed} differ in their frames")
    sides = (_trajectories if request.trajectories else _pair)(reading, contents, request)
    points = reading.positions.fields if reading.positions else ()
    return Layout(contents.path, *sides, request.is_chained, points, joins_frames=request.is_timed)


def _require_one_mesh(reading: Reading, contents: Contents) -> None:
    """Refuse a sample's fields from mesh files that differ in their points, or in their order."""
    meshes = dict.fromkeys(filter(None, map(contents.points_of, reading.fields)))
    for one, other in pairwise(points for points in meshes if points.members):
        for first, second in zip(one.parts, other.parts, strict=False):
            if first.mesh != second.mesh:
                raise InputError(
                    f"{first.path} and {second.path} have different points; a sample's fields "
                    "must lie on one mesh, so interpolate them onto one"
                )


def _pair(reading: Reading, contents: Contents, request: Request) -> Sides:
    """The inputs at the first time of --times, and the outputs at the last."""
    fields, inputs, lead, name = (
        reading.fields,
        reading.roles.inputs,
        reading.lead,
        contents.path.name,
    )
    first, last, *stride = request.options.times or (0, -1)
    if stride:
        raise InputError("a stride in --times is for rollouts; add --history or --horizon")
    if (
        request.options.times
        and "t" not in reading.letters
        and (last != -1 or not reading.timed_inputs)
    ):
        raise InputError(
            f"--times needs a time axis, and {lead} in {name} was read as {reading.letters}; "
            "name one with --axes or --output-axes"
        )
    if request.options.times and not reading.timed_inputs:
        if not reading.starts and first != 0:
            raise InputError(
                f"{name}: {inputs[0]} has no time {first}; to take both times "
                f"from {lead}, add --input-key {lead.key}"
            )
        inputs = tuple(lead if array in reading.starts else array for array in inputs)

    def at(time: int, array: Array) -> Field:
        axes = fields[array].axes
        return replace(fields[array], time=time_index(array, axes, time) if "t" in axes else None)

    sides = tuple(at(first, one) for one in inputs), tuple(at(last, one) for one in reading.outputs)
    for same in (field for field in sides[1] if field in sides[0]):
        raise InputError(
            f"{name}: the input and the output are both {same.key!r} {same.shape} at the same "
            "time; choose two with --times, or two arrays with --input-key and --output-key"
        )
    return sides


def _trajectories(reading: Reading, contents: Contents, request: Request) -> Sides:
    """The static fields as inputs, and the outputs' frames as targets."""
    fields, options, name = reading.fields, request.options, contents.path.name
    timed, outputs = reading.timed_inputs, reading.outputs
    if options.input_key and not options.output_key and set(outputs) <= set(timed):
        outputs = timed
    for array in (output for output in outputs if "t" not in fields[output].axes):
        raise InputError(
            f"{name}: a rollout needs trajectories, and {array} was read as {fields[array].axes}, "
            f"with no time axis; if it has one, name it with --output-axes ({LETTERS})"
        )
    for array in (other for other in timed if other not in outputs):
        raise InputError(
            f"{name}: the input {array} varies in time but is not an output; name it with "
            "--forcing-key to give it at every frame, add it to --output-key, or leave it out "
            f"with --input-key {outputs[0].key}"
        )
    static = [array for array in reading.roles.inputs if array not in (*timed, reading.start)]
    unread = [one for one in contents.main if one not in (*static, *set_aside(contents, request))]
    targets = (
        replace(fields[one], frames=frames_of(one, fields[one].axes, options)) for one in outputs
    )
    return (*(fields[one] for one in static), *_spacings(unread, reading.field.size("n"))), (
        *targets,
    )


def _spacings(arrays: Sequence[Array], samples: int) -> Iterator[Field]:
    """Spacings such as `dt` that differ between samples, as in LPSDA. A model needs those."""
    for array in arrays:
        if base_name(array.key) in SPACINGS and array.long_shape == (samples,) and not array.fault:
            values = array.read().astype(float)
            if np.ptp(values) > UNEQUAL * np.abs(values).min():
                axes = "".join("n" if size > 1 else "1" for size in array.shape)
                yield Field(array.key, array.shape, axes)
