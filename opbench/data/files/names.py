"""What the name of an array, or of a dimension, says about it."""

import posixpath
import re
from collections.abc import Hashable, Sequence
from typing import TypeVar

Member = TypeVar("Member")

# Also in xtrain, trainX and inputTrain, but not in strain, latest or oval.
_PART = re.compile(
    r"(?:(?<![a-z]{2})(?<![sS])|(?=[TV]))"
    r"(?:(?i:(train|test)(?:ing)?|(val)id(?:ation)?)(?![a-z]{2})|(?i:(?<!\bo)(?<!_o)(val))(?![a-z]))"
)
_TIMES = {"t", "tt", "ts", "time", "times"}
_AXES = {"x", "y", "z", "xx", "yy", "zz", "xs", "ys", "zs", "lat", "lon", "latitude", "longitude"}
_POINTS = {"xy", "xyz", "points", "nodes", "vertices", "pos", "positions"}
_GRIDS = {"grid", "mesh", "coord", "coords", "coordinate", "coordinates"}
_SAMPLES = {"n", "sample", "samples", "row", "rows", "batch", "case", "member", "trajectory"}
_CHANNELS = {"c", "channel", "channels", "component", "components", "field", "variable"}
# What inputs and outputs are usually called. A letter may as well tell samples apart.
SIDES = {"input", "inputs", "output", "outputs", "target", "targets", "initial", "final"}
SIDES |= {"coeff", "sol", "source", "solution"}
ROLES = SIDES | _POINTS | _GRIDS | {"a", "u", "f", "x", "y", "z"}
# A whole number or a decimal, with its sign unless that is a hyphen after a word.
NUMBER = re.compile(r"(?:(?<![^\W_])[-+])?\d+(?:\.\d+)?(?:e[-+]\d+)?")


def part_of(key: str) -> str | None:
    """The part of the split that the key names: "train", "test", "val" or None."""
    matches = list(_PART.finditer(key))
    return next(filter(None, matches[-1].groups())).lower() if matches else None


def without_part(key: str) -> str:
    """The key without the part that it names, so that `f_train`, `test/f` and `f` agree."""
    return re.sub(r"[\W_]+", "/", _PART.sub("/", key)).strip("/")


def base_name(key: str) -> str:
    """The key's last component, in lower case and without its part or a stack's *."""
    names = (_PART.sub("", name).strip("_-. *") for name in reversed(key.split("/")))
    return next(filter(None, names), "").lower()


def are_siblings(one: str, other: str) -> bool:
    """Whether two keys are in the same group, and of the same part of the split."""

    def group(key: str) -> str:
        return posixpath.dirname(key.removesuffix("/*"))

    return (group(one), part_of(one)) == (group(other), part_of(other))


def _words(key: str) -> set[str]:
    return set(re.split(r"[\W_]+", base_name(key)))


def names_times(key: str) -> bool:
    return bool(_words(key) & _TIMES) and _words(key) <= _TIMES | _GRIDS


def names_places(key: str) -> bool:
    """Whether the key suggests coordinates in space."""
    return not names_times(key) and (names_only_places(key) or bool(_words(key) & _POINTS))


def names_coordinates(key: str) -> bool:
    """Whether the key suggests coordinates in space or time."""
    return names_places(key) or names_times(key)


def names_only_places(key: str) -> bool:
    """Whether all the key's words suggest coordinates, as in `mesh_pos` but not `sensor_pos`."""
    return _words(key) <= _AXES | _GRIDS | _POINTS


def names_one_axis(key: str) -> bool:
    """Whether the key is one axis's name, such as `x` or `y`. Data is often called so too."""
    return base_name(key) in _AXES


def axis_named(key: str) -> str:
    """The axis that the key names, such as the `x` of `x_grid`. Empty for `xy` or `grid`."""
    axes = _words(key) & _AXES
    return axes.pop() if len(axes) == 1 else ""


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `case2` before `case10`."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]


def in_order(members: dict[str, Member]) -> dict[str, Member]:
    """The members in the order of their names and numbers."""
    are_numbers = all(map(NUMBER.fullmatch, members))
    return {
        label: members[label]
        for label in sorted(members, key=float if are_numbers else natural_order)
    }


def family_of(name: str) -> str:
    """The name with * for the numbers in its last level that has any: `van_*` for `van_3`."""
    levels = name.split("/")
    for place in reversed(range(len(levels))):
        levels[place], count = NUMBER.subn("*", levels[place])
        if count:
            break
    return "/".join(levels)


def letters_of_dimensions(variables: Sequence[Sequence[Hashable]]) -> dict[Hashable, str]:
    """The axis letter of each netCDF dimension with a usual name."""
    letters: dict[Hashable, str] = {}
    space = iter("xyz")
    for dimensions in sorted(variables, key=len, reverse=True):
        for dimension in (name for name in dimensions if name not in letters):
            name = str(dimension).lower()
            for letter, names in (("n", _SAMPLES), ("t", _TIMES), ("c", _CHANNELS)):
                if name in names:
                    letters[dimension] = letter
            if name in _AXES and (axis := next(space, None)):
                letters[dimension] = axis
    return letters
