"""Guesses where a file's values lie: at scattered points, on a mesh, or on a uniform grid."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....core.errors import InputError
from ..arrays import Array, chained, is_ragged, ragged
from ..contents import MOST_LISTED, Contents
from ..layout import Layout
from ..names import names_one_axis, names_only_places
from .coordinates import (
    Coordinates,
    Positions,
    is_coordinate,
    named_as_coordinates,
    readings,
    uneven_axis,
)
from .grids import Request, grid_layout, values_layout
from .keys import choose_arrays, find_all

# The value of --points-key that takes any grid as uniform.
NO_POINTS = ("none",)


class _Fit(NamedTuple):
    """A reading of some coordinates, and the layout of the values on them."""

    positions: Positions
    layout: Layout

    @property
    def has_samples_last(self) -> bool:
        return self.layout.targets[0].axes.rstrip("1").endswith("n")


def layout_of(contents: Contents, request: Request) -> Layout:
    """The layout of a file's samples, with their coordinates unless those are a uniform grid."""
    options = request.options
    is_chained = any(text.lower().startswith("nn") for text in options.axes + options.output_axes)
    if is_chained:
        contents = replace(contents, arrays=chained(contents.arrays))
    if options.points_key == NO_POINTS:
        return replace(grid_layout(contents, request), is_chained=is_chained)
    loose = replace(contents, arrays=ragged(contents.arrays))
    with np.errstate(all="ignore"):  # The survey names a sample that is not finite.
        layout = _named(loose, request) if options.points_key else _found(loose, request)
        try:
            layout = layout or grid_layout(contents, request)
        except InputError:
            if not (options.input_key or options.output_key):
                _refuse_unmatched(loose, request)
            raise
    if not layout.points and (array := uneven_axis(contents.main, layout.grid)):
        raise InputError(
            f"{contents.path.name}: {array} spaces an axis unevenly, but does not place the points "
            "alone; save every axis's coordinates and name them with --points-key, or give "
            "--points-key none to take the grid as uniform"
        )
    return replace(layout, is_chained=is_chained)


def _named(contents: Contents, request: Request) -> Layout:
    """The layout on the coordinates that --points-key names."""
    arrays = find_all(contents, request.options.points_key)
    for array in arrays:
        array.require_real()
    faults: list[InputError] = []
    if fits := _fits(contents, arrays, request, faults):
        return _settled(fits, request)
    if faults:
        raise faults[0]
    named = " and ".join(map(str, arrays))
    if not readings(arrays):
        raise InputError(
            f"{contents.path.name}: {named} cannot be coordinates, which are one array with an "
            "axis of up to three components, or up to three arrays for as many points"
        )
    raise _unmatched(contents, arrays)


def _unmatched(contents: Contents, arrays: Sequence[Array]) -> InputError:
    others = ", ".join(str(array) for array in contents.main[:MOST_LISTED] if array not in arrays)
    return InputError(
        f"{contents.path.name}: the number of points or samples in "
        f"{' and '.join(map(str, arrays))} does not match that of the values ({others}). Points "
        "may not move in time, and a structured mesh has an axis for each of its dimensions"
    )


def _refuse_unmatched(contents: Contents, request: Request) -> None:
    """Refuse a list of points that fits no values: the likely reason why no grid was found."""
    for array in (
        other for other in contents.main if names_only_places(other.key) and not other.fault
    ):
        if any("c" in way.axes[0] and len(way.grid) == 1 for way in readings([array])):
            faults: list[InputError] = []
            if not names_one_axis(array.key) and not (
                _fits(contents, [array], request, faults) or faults
            ):
                raise _unmatched(contents, [array])


def _found(contents: Contents, request: Request) -> Layout | None:
    """The layout on coordinates that are found by their names, unless they are a uniform grid."""
    options, data, guessed = request.options, [], []
    with suppress(InputError):
        inputs, outputs = choose_arrays(contents, options.input_key, options.output_key)
        # A chosen x or y is data, whatever its values, unless only its name made it so.
        named = find_all(contents, options.input_key + options.output_key)
        chosen = outputs + [array for array in inputs if names_one_axis(array.key)]
        guessed = [array for array in chosen if array not in named and names_one_axis(array.key)]
        data = [array for array in chosen if array not in guessed]
    usable = (array for array in contents.main if array not in data and not array.fault)
    for rank in named_as_coordinates(usable):
        found = []
        for arrays in rank:
            fits = _fits(contents, arrays, request, [])
            if fits and _is_plain(fits[0], request, any(array in guessed for array in arrays)):
                found.append(fits)
        if len(found) > 1:
            raise InputError(
                f"{contents.path.name}: either {found[0][0].positions} or {found[1][0].positions} "
                "may place the points; name the coordinates with --points-key"
            )
        if found:
            return _settled(found[0], request)
    return None


def _is_plain(fit: _Fit, request: Request, may_be_data: bool) -> bool:
    """Whether the arrays can be nothing but coordinates, and place no uniform grid."""
    positions, first = fit.positions, fit.positions.arrays[0]
    if is_ragged(first):
        return True
    if may_be_data and len(positions.grid) == 1:
        return False
    if positions.is_even or len(positions.grid) > 1 or positions.is_ordered:
        return positions.is_ordered and not positions.is_even
    if positions.samples:
        return "c" in positions.axes[0] or not names_one_axis(first.key)
    # What seem shared points may instead be a few numbers for each sample.
    doubtful = fit.has_samples_last or fit.layout.samples in positions.grid
    return not doubtful or _is_told(positions, request)


def _is_told(positions: Positions, request: Request) -> bool:
    """Whether the user, the results folder or the file gave these axes for the coordinates."""
    texts = [text.lower() for text in request.options.axes]
    return all(
        axes in (*texts, request.earlier_axes(array), array.axes)
        for array, axes in zip(positions.arrays, positions.axes, strict=True)
    )


def _settled(fits: Sequence[_Fit], request: Request) -> Layout:
    """The likeliest layout. Asks for --axes if the points look more alike with samples last."""
    best = fits[0].positions
    for other in (fit.positions for fit in fits[1:] if fit.has_samples_last):
        comparable = best.samples and other.samples and len(other.grid) == len(best.grid)
        if comparable and not _is_told(best, request) and other.scatter < best.scatter / 2:
            raise InputError(
                f"{best.arrays[0].path.name}: cannot tell whether {best} is of {best.samples} "
                f"samples or of {other.samples}; give --axes {best.axes[0]} "
                f"or --axes {other.axes[0]}"
            )
    return fits[0].layout


def _fits(
    contents: Contents, arrays: Sequence[Array], request: Request, faults: list[InputError]
) -> list[_Fit]:
    """The readings under which the values lie on these coordinates, the likeliest first.

    `faults` collects why the others failed, where the numbers of points were not the cause.
    """
    rest = replace(
        contents,
        arrays={key: array for key, array in contents.arrays.items() if array not in arrays},
    )
    named = [
        array for array in find_all(contents, request.options.input_key) if array not in arrays
    ]
    options = request.options.model_copy(update={"input_key": tuple(array.key for array in named)})
    possible = readings(arrays)
    told = [way for way in possible if _is_told(way, request)]
    fits = []
    for positions in sorted(possible, key=lambda one: (one not in told, -len(one.grid))):
        # Axes that were given for the coordinates may not suit values with as many.
        own = tuple(text for text in options.axes if text.lower() not in positions.axes)
        errors = []
        for axes in dict.fromkeys((options.axes, own)):
            chosen = options.model_copy(update={"axes": axes})
            try:
                layout = _layout_on(rest, positions, replace(request, options=chosen))
            except InputError as error:
                errors.append(error)
                continue
            if layout:
                fits.append(_Fit(positions, layout))
                break
        faults += errors[-1:]
    return sorted(
        fits,
        key=lambda fit: (fit.positions not in told, fit.has_samples_last, -len(fit.layout.grid)),
    )


def _layout_on(contents: Contents, positions: Positions, request: Request) -> Layout | None:
    """The layout of the values on these points, or None if their sizes do not match."""

    def suits(array: Array) -> bool:
        sizes = Counter([*positions.grid, *filter(None, [positions.samples])])
        return sizes <= Counter(array.shape) and len(array.long_shape) > len(positions.grid)

    options = request.options
    fields = [array for array in contents.main if suits(array) and not is_coordinate(array)]
    if not (fields or options.output_key):
        return None
    if len(fields) == 1 and not (options.input_key or options.output_key):
        inputs, outputs = fields, fields
        with suppress(InputError):
            inputs, outputs = choose_arrays(contents, (), ())
    else:
        inputs, outputs = choose_arrays(contents, options.input_key, options.output_key)
    if not outputs and len(fields) == 1 and fields[0] not in inputs:
        outputs = fields
    if not all(map(suits, outputs or [max(inputs, key=lambda array: len(array.shape))])):
        return None
    others = [array for array in contents.main if array not in (*inputs, *outputs)]
    known = Coordinates(others, positions.grid, positions.samples)
    faults = []
    for chosen in _input_choices(inputs, outputs, positions, request):
        try:
            layout = values_layout(contents, chosen, outputs, request, known)
        except InputError as error:
            faults.append(error)
            continue
        # Without a sign, a longer axis of one array may be channels as well as time.
        if faults and not _has_time(outputs[0], layout.targets[0].axes.replace("t", "c"), known):
            break
        if chosen == inputs or not _has_time(outputs[0], layout.targets[0].axes, known):
            agree = layout.grid == positions.grid and positions.samples in (None, layout.samples)
            return replace(layout, points=positions.fields) if agree else None
    raise faults[0]


def _has_time(array: Array, axes: str, known: Coordinates) -> bool:
    return "t" in axes or ("c" in axes and known.time_along(array, axes.index("c")))


def _input_choices(
    inputs: list[Array], outputs: list[Array], positions: Positions, request: Request
) -> Iterator[list[Array]]:
    """The inputs to try. A lone array is the output on a sample's own points, or a trajectory."""
    alone = inputs == outputs and not (request.options.input_key or request.is_timed)
    if alone and positions.samples:
        yield []
    yield inputs
