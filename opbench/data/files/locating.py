"""Where a file's values lie: at points that it gives, on a mesh, or else on a uniform grid."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...core.errors import InputError
from .arrays import Array
from .contents import MOST_LISTED, Contents
from .coordinates import Coordinates, is_coordinate
from .fields import Layout
from .keys import choose_arrays, find_all
from .layouts import Asked, grid_layout, values_layout
from .names import names_one_axis, names_only_places
from .positions import Positions, named_as_coordinates, readings, uneven
from .stacks import chained, is_ragged, ragged

NO_POINTS = ("none",)


class _Fit(NamedTuple):
    positions: Positions
    layout: Layout

    @property
    def has_rows_last(self) -> bool:
        return self.layout.targets[0].axes.rstrip("1").endswith("n")


def layout_of(contents: Contents, asked: Asked) -> Layout:
    options = asked.options
    is_chained = any(each.lower().startswith("nn") for each in options.axes + options.output_axes)
    if is_chained:
        contents = replace(contents, arrays=chained(contents.arrays))
    if options.points_key == NO_POINTS:
        return replace(grid_layout(contents, asked), is_chained=is_chained)
    loose = replace(contents, arrays=ragged(contents.arrays))
    with np.errstate(all="ignore"):  # The survey names a row that is not finite.
        layout = _named(loose, asked) if options.points_key else _found(loose, asked)
        try:
            layout = layout or grid_layout(contents, asked)
        except InputError:
            if not (options.input_key or options.output_key):
                _refuse_unmatched(loose, asked)
            raise
    if not layout.points and (array := uneven(contents.main, layout.grid)):
        raise InputError(
            f"{contents.path.name}: {array} spaces an axis unevenly, but does not place the points "
            "alone; save every axis's coordinates and name them with --points-key, or give "
            "--points-key none to take the grid as uniform"
        )
    return replace(layout, is_chained=is_chained)


def _named(contents: Contents, asked: Asked) -> Layout:
    arrays = find_all(contents, asked.options.points_key)
    for array in arrays:
        array.require_real()
    faults: list[InputError] = []
    if fits := _fits(contents, arrays, asked, faults):
        return _settled(fits, asked)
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
    others = ", ".join(str(each) for each in contents.main[:MOST_LISTED] if each not in arrays)
    return InputError(
        f"{contents.path.name}: the number of points or rows in {' and '.join(map(str, arrays))} "
        f"does not match that of the values ({others}). Points may not move in time, and a "
        "structured mesh has an axis for each of its dimensions"
    )


def _refuse_unmatched(contents: Contents, asked: Asked) -> None:
    """Where no grid could be read, a list of points that fits nothing is the likelier cause."""
    for array in (each for each in contents.main if names_only_places(each.key) and not each.fault):
        if any("c" in each.axes[0] and len(each.grid) == 1 for each in readings([array])):
            faults: list[InputError] = []
            if not names_one_axis(array.key) and not (
                _fits(contents, [array], asked, faults) or faults
            ):
                raise _unmatched(contents, [array])


def _found(contents: Contents, asked: Asked) -> Layout | None:
    """By the arrays' names, if their values agree and are no uniform grid."""
    options, data, guessed = asked.options, [], []
    with suppress(InputError):
        inputs, outputs = choose_arrays(contents, options.input_key, options.output_key)
        # A chosen x or y is data, whatever its values, unless only its name made it so.
        named = find_all(contents, options.input_key + options.output_key)
        chosen = outputs + [each for each in inputs if names_one_axis(each.key)]
        guessed = [each for each in chosen if each not in named and names_one_axis(each.key)]
        data = [each for each in chosen if each not in guessed]
    usable = (each for each in contents.main if each not in data and not each.fault)
    for rank in named_as_coordinates(usable):
        found = []
        for arrays in rank:
            fits = _fits(contents, arrays, asked, [])
            if fits and _is_plain(fits[0], asked, any(each in guessed for each in arrays)):
                found.append(fits)
        if len(found) > 1:
            raise InputError(
                f"{contents.path.name}: either {found[0][0].positions} or {found[1][0].positions} "
                "may place the points; name the coordinates with --points-key"
            )
        if found:
            return _settled(found[0], asked)
    return None


def _is_plain(fit: _Fit, asked: Asked, may_be_data: bool) -> bool:
    """Whether these can be nothing but coordinates, and place no uniform grid."""
    positions, first = fit.positions, fit.positions.arrays[0]
    if is_ragged(first):
        return True
    if may_be_data and len(positions.grid) == 1:
        return False
    if positions.is_even or len(positions.grid) > 1 or positions.is_ordered:
        return positions.is_ordered and not positions.is_even
    if positions.rows:
        return "c" in positions.axes[0] or not names_one_axis(first.key)
    # They may be a few numbers for each row.
    doubtful = fit.has_rows_last or fit.layout.rows in positions.grid
    return not doubtful or _is_told(positions, asked)


def _is_told(positions: Positions, asked: Asked) -> bool:
    texts = [each.lower() for each in asked.options.axes]
    return all(
        axes in (*texts, asked.earlier.get(str(array)), array.axes)
        for array, axes in zip(positions.arrays, positions.axes, strict=True)
    )


def _settled(fits: Sequence[_Fit], asked: Asked) -> Layout:
    """Rows come first by custom, unless the points look more alike from row to row otherwise."""
    best = fits[0].positions
    for other in (fit.positions for fit in fits[1:] if fit.has_rows_last):
        rival = best.rows and other.rows and len(other.grid) == len(best.grid)
        if rival and not _is_told(best, asked) and other.scatter < best.scatter / 2:
            raise InputError(
                f"{best.arrays[0].path.name}: cannot tell whether {best} is of {best.rows} rows "
                f"or of {other.rows}; give --axes {best.axes[0]} or --axes {other.axes[0]}"
            )
    return fits[0].layout


def _fits(
    contents: Contents, arrays: Sequence[Array], asked: Asked, faults: list[InputError]
) -> list[_Fit]:
    """The readings under which the values lie on these coordinates, the likeliest first.

    `faults` collects why the others failed, where the numbers of points were not the cause.
    """
    rest = replace(
        contents, arrays={key: each for key, each in contents.arrays.items() if each not in arrays}
    )
    named = [each for each in find_all(contents, asked.options.input_key) if each not in arrays]
    options = asked.options.model_copy(update={"input_key": tuple(each.key for each in named)})
    possible = readings(arrays)
    told = [each for each in possible if _is_told(each, asked)]
    fits = []
    for positions in sorted(possible, key=lambda each: (each not in told, -len(each.grid))):
        # Axes that were given for the coordinates may not suit values with as many.
        own = tuple(each for each in options.axes if each.lower() not in positions.axes)
        errors = []
        for axes in dict.fromkeys((options.axes, own)):
            chosen = options.model_copy(update={"axes": axes})
            try:
                layout = _layout_on(rest, positions, replace(asked, options=chosen))
            except InputError as error:
                errors.append(error)
                continue
            if layout:
                fits.append(_Fit(positions, layout))
                break
        faults += errors[-1:]
    return sorted(
        fits, key=lambda fit: (fit.positions not in told, fit.has_rows_last, -len(fit.layout.grid))
    )


def _layout_on(contents: Contents, positions: Positions, asked: Asked) -> Layout | None:
    """None if the values have another number of points or of rows."""

    def suits(array: Array) -> bool:
        sizes = Counter([*positions.grid, *filter(None, [positions.rows])])
        return sizes <= Counter(array.shape) and len(array.long_shape) > len(positions.grid)

    options = asked.options
    fields = [each for each in contents.main if suits(each) and not is_coordinate(each)]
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
    if not all(map(suits, outputs or [max(inputs, key=lambda each: len(each.shape))])):
        return None
    others = [each for each in contents.main if each not in (*inputs, *outputs)]
    known = Coordinates(others, positions.grid, positions.rows)
    faults = []
    for chosen in _choices(inputs, outputs, positions, asked):
        try:
            layout = values_layout(contents, chosen, outputs, asked, known)
        except InputError as error:
            faults.append(error)
            continue
        # Without a sign, a longer axis of one array may be channels as well as time.
        if faults and not _has_time(outputs[0], layout.targets[0].axes.replace("t", "c"), known):
            break
        if chosen == inputs or not _has_time(outputs[0], layout.targets[0].axes, known):
            agree = layout.grid == positions.grid and positions.rows in (None, layout.rows)
            return replace(layout, points=positions.fields) if agree else None
    raise faults[0]


def _has_time(array: Array, axes: str, known: Coordinates) -> bool:
    return "t" in axes or ("c" in axes and known.time_along(array, axes.index("c")))


def _choices(
    inputs: list[Array], outputs: list[Array], positions: Positions, asked: Asked
) -> Iterator[list[Array]]:
    """Of inputs. One array alone is the output of each row's own points, or else a trajectory."""
    alone = inputs == outputs and not (asked.options.input_key or asked.is_timed)
    if alone and positions.rows:
        yield []
    yield inputs
