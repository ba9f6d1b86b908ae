"""Which of a file's arrays can be the inputs, the outputs and the coordinates."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ....core.errors import InputError
from ..arrays import Array
from ..contents import Contents
from ..names import are_siblings, base_name, names_one_axis, part_of, without_part
from .coordinates import MOST_COMPONENTS, is_coordinate, sets_of_coordinates
from .request import NO_POINTS, Request

USUAL_PAIRS = (("a", "u"), ("input", "output"), ("x", "y"), ("coeff", "sol"))
# These count only in a file without a usual pair.
RARER_PAIRS = (
    ("f", "u"),
    ("source", "solution"),
    ("input", "target"),
    ("inputs", "outputs"),
    ("inputs", "targets"),
)

# Where the names say nothing, so many of the largest arrays are tried.
MOST_TRIED = 5

Arrays = tuple[Array, ...]


class Roles(NamedTuple):
    """What some arrays are for. If there are no outputs, the inputs with times serve."""

    inputs: Arrays
    outputs: Arrays
    points: Arrays
    # Whether the one input was chosen only because its name pairs with the output's.
    is_pair: bool = False

    @property
    def arrays(self) -> Arrays:
        return self.inputs + self.outputs + self.points


def roles_of(contents: Contents, request: Request, *, widely: bool = False) -> list[Roles]:
    """The roles that the options, the results folder, a collection or the usual names give.

    With `widely`, there are also those that only the user could choose.
    """
    options, aside = request.options, set_aside(contents, request)
    inputs, outputs = (
        tuple(array for array in find_all(contents, keys) if array not in aside)
        for keys in (options.input_key, options.output_key)
    )
    if stored := _stored(contents, request, Roles(inputs, outputs, ())):
        return [stored]
    free = [array for array in contents.main if array not in aside]
    if set(options.points_key) == set(NO_POINTS):
        places: list[Arrays] = [()]
    elif options.points_key:
        places = [tuple(find_all(contents, options.points_key))]
    else:
        # An x or y that the user chose is data, whatever its values.
        data = [*outputs, *(array for array in inputs if names_one_axis(array.key))]
        places = [(), *sets_of_coordinates([one for one in free if one not in data], widely)]
    # Naming only the points or the mask as inputs says that there are no others.
    has_inputs = bool(inputs or (options.input_key and not request.trajectories))
    found = []
    for points in places:
        rest = [array for array in free if array not in points]
        named = Roles(tuple(array for array in inputs if array not in points), outputs, points)
        found += _completed(named, rest, has_inputs=has_inputs, widely=widely)
    return list(dict.fromkeys(found))


def set_aside(contents: Contents, request: Request) -> dict[Array, str]:
    """The mask and the forcing, which have no other role, with the axis along which each varies."""
    mask, forcing = request.options.mask_key, request.options.forcing_key
    masks = find_all(contents, [mask] if mask else [])
    return dict.fromkeys(masks, "x") | dict.fromkeys(find_all(contents, forcing), "t")


def _stored(contents: Contents, request: Request, named: Roles) -> Roles | None:
    """The roles that a results folder stored, unless the file or the options differ from them."""
    if not (part := request.stored):
        return None
    sides = [
        dict.fromkeys(contents.arrays.get(one.key) for one in side if not one.is_time_step)
        for side in (part.inputs, part.targets, part.points)
    ]
    if any(None in side for side in sides):
        return None
    inputs, outputs, points = (tuple(filter(None, side)) for side in sides)
    keys = tuple(array.key for array in points) or NO_POINTS
    if set(named.inputs) - set(points) or named.outputs not in ((), outputs):
        return None
    if request.options.points_key not in ((), keys):
        return None
    return Roles(outputs + inputs if request.trajectories else inputs, outputs, points)


def _completed(named: Roles, arrays: list[Array], *, has_inputs: bool, widely: bool) -> list[Roles]:
    """The roles with the sides filled in that the user did not name."""
    inputs, outputs, points, _ = named
    given = inputs or outputs
    if has_inputs and outputs:
        return [named]
    if any(array.use == "both" for array in given):
        return [Roles(given, outputs, points)]
    if known := [array for array in arrays if array.use]:
        inputs = inputs or tuple(array for array in known if array.use != "output")
        return [Roles(inputs, outputs or tuple(one for one in known if one.use != "input"), points)]
    fields = [array for array in arrays if _is_field(array, points)]
    fields = [array for array in fields if not array.fault] or fields
    pairs = _pairs(arrays, USUAL_PAIRS) or _pairs(arrays, RARER_PAIRS, given)
    pairs = [pair for pair in pairs if set(pair) & set(given)] or pairs
    places = [pair for pair in pairs if not given and _may_be_points(pair, fields)]
    if found := [
        Roles(inputs if has_inputs else (first,), outputs or (second,), points, not has_inputs)
        for first, second in pairs
        if (first, second) not in places
    ]:
        return found
    lone = tuple(fields) if len(fields) == 1 else ()
    if inputs:
        found = [Roles(inputs, lone if points and not set(lone) & set(inputs) else (), points)]
    elif alone := outputs or lone:
        # The array is a trajectory, or else its points or its mask are the only input.
        found = [] if has_inputs else [Roles(alone, alone, points)]
        found.append(Roles((), alone, points))
    if widely:
        if not any(base_name(one.key) == name for one in fields for _, name in USUAL_PAIRS[:2]):
            found += [Roles((first,), (second,), points) for first, second in places]
        data = [array for array in arrays if not any(array in pair for pair in places)]
        for first, second in _suggested(data, points):
            found.append(Roles(inputs if has_inputs else first, outputs or second, points))
    return found


def _may_be_points(pair: tuple[Array, Array], fields: Sequence[Array]) -> bool:
    """Whether an x and a y may be each sample's scattered points, with other values on them."""
    x, y = pair
    is_alike = x.shape == y.shape and len(x.long_shape) == 2
    others = (array for array in fields if array not in pair)
    return is_alike and names_one_axis(x.key) and any(_is_field(one, pair) for one in others)


def _suggested(arrays: list[Array], points: Arrays) -> Iterator[tuple[Arrays, Arrays]]:
    """Inputs and outputs that are worth trying in a file whose names say nothing."""
    data = [one for one in arrays if one.long_shape and not (one.fault or is_coordinate(one))]
    data = sorted(data, key=lambda array: -math.prod(array.shape))[:MOST_TRIED]
    data.sort(key=arrays.index)
    fields = tuple(array for array in data if _is_field(array, points) and not is_boolean(array))
    for outputs in [fields, *((array,) for array in reversed(fields))] if fields else ():
        others = tuple(array for array in data if array not in outputs)
        for inputs in (others, *((array,) for array in others), outputs, ()):
            yield inputs, outputs


def is_boolean(array: Array) -> bool:
    """Whether an array seems a mask: by its name, or as truth values or integers 0 and 1."""
    if array.fault or not array.shape or 0 in array.shape:
        return False
    if "mask" in base_name(array.key):
        return True
    # MATLAB's older format would load the whole array, and may only then find it complex.
    if array.path.suffix.lower() != ".mat" or math.prod(array.shape) <= 2**22:
        with suppress(InputError):
            values = array.read((slice(1),))
            return values.dtype.kind in "biu" and bool(np.isin(values, (0, 1)).all())
    return False


def find_all(contents: Contents, keys: Sequence[str]) -> list[Array]:
    """The arrays that the user named. Each text is a key, or several separated by commas."""
    names = (
        name for text in keys for name in ([text] if contents.exactly(text) else text.split(","))
    )
    return list(dict.fromkeys(_find(contents, name.strip()) for name in names))


def _find(contents: Contents, key: str) -> Array:
    """The array with this key, or the only one whose key ends so, with or without "train"."""
    if found := contents.exactly(key) or contents.exactly(key.lstrip("/")):
        return found
    plain = without_part(key)
    among = contents.arrays.values() if part_of(key) else contents.main
    alike = [array for array in among if part_of(key) in (None, part_of(array.key))]
    matches = (
        [array for array in alike if without_part(array.key) == plain]
        or [
            array for array in alike if array.key.endswith(f"/{key}") or base_name(array.key) == key
        ]
        or [array for array in alike if array.alias == key]
    )
    # OpenFOAM writes each field twice, for the points and for the cells.
    matches = [array for array in matches if not array.fault] or matches
    if len(matches) == 1:
        return matches[0]
    problem = f"several arrays match {key!r}" if matches else f"there is no array {key!r}"
    raise InputError(f"{problem}: {contents}")


def _pairs(
    arrays: list[Array], names: Sequence[tuple[str, str]], given: Sequence[Array] = ()
) -> list[tuple[Array, Array]]:
    """Input and output arrays with these names in one group; readable, exact matches if any."""
    pairs = [
        (first, second)
        for input_name, output_name in names
        for first in arrays
        if base_name(first.key) == input_name
        for second in arrays
        if base_name(second.key) == output_name
        and are_siblings(first.key, second.key)
        # An unreadable array stays in, so that the user hears why it is refused.
        and all(array.fault or _has_samples(array) for array in (first, second))
        and (not given or first in given)
    ]
    pairs = [pair for pair in pairs if not any(array.fault for array in pair)] or pairs
    exact = [pair for pair in pairs if (pair[0].key, pair[1].key) in names]
    return exact or pairs


def _has_samples(array: Array) -> bool:
    return any(size > 1 for size in array.shape[1:]) and not is_coordinate(array)


def _is_field(array: Array, points: Arrays) -> bool:
    """Whether an array can be samples of values, on these points if there are any."""
    sizes: Counter[int] = Counter()
    for coordinates in points:
        sizes |= Counter(size for size in coordinates.shape if size > MOST_COMPONENTS)
    return len(array.long_shape) > 1 and sizes <= Counter(array.shape) and not is_coordinate(array)
