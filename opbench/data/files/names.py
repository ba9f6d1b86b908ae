"""What the name of an array, or of a dimension, says about it."""

import posixpath
import re
from collections.abc import Hashable, Sequence

# Also in xtrain, trainX and inputTrain, but not in strain or latest.
_PART = re.compile(
    r"(?:(?<![a-z]{2})(?<![sS])|(?=[TV]))"
    r"(?:(?i:(train|test)(?:ing)?|(val)id(?:ation)?)(?![a-z]{2})|(?i:(val))(?![a-z]))"
)
_TIMES = {"t", "tt", "ts", "time", "times"}
_AXES = {"x", "y", "z", "xx", "yy", "zz", "xs", "ys", "zs", "lat", "lon", "latitude", "longitude"}
_POINTS = {"xy", "xyz", "points", "nodes", "vertices", "pos", "positions"}
_GRIDS = {"grid", "mesh", "coord", "coords", "coordinate", "coordinates"}
_ROWS = {"n", "sample", "samples", "row", "rows", "batch", "case", "member", "trajectory"}
_CHANNELS = {"c", "channel", "channels", "component", "components", "field", "variable"}


def part_of(key: str) -> str | None:
    """ "train", "test" or "val", if the key names one."""
    matches = list(_PART.finditer(key))
    return next(filter(None, matches[-1].groups())).lower() if matches else None


def without_part(key: str) -> str:
    """The same for `f_train`, `test/f` and `f`."""
    return re.sub(r"[\W_]+", "/", _PART.sub("/", key)).strip("/")


def base_name(key: str) -> str:
    """Its last name, in lower case and without the part or the number of a stack."""
    names = (_PART.sub("", each).strip("_-. *") for each in reversed(key.split("/")))
    return next(filter(None, names), "").lower()


def are_siblings(one: str, other: str) -> bool:
    def group(key: str) -> str:
        return posixpath.dirname(key.removesuffix("/*"))

    return (group(one), part_of(one)) == (group(other), part_of(other))


def _words(key: str) -> set[str]:
    return set(re.split(r"[\W_]+", base_name(key)))


def names_times(key: str) -> bool:
    return bool(_words(key) & _TIMES) and _words(key) <= _TIMES | _GRIDS


def names_places(key: str) -> bool:
    return not names_times(key) and (names_only_places(key) or bool(_words(key) & _POINTS))


def names_only_places(key: str) -> bool:
    """As `mesh_pos`, unlike `sensor_pos`."""
    return _words(key) <= _AXES | _GRIDS | _POINTS


def names_one_axis(key: str) -> bool:
    """As `x` or `y`, which is also what data is often called."""
    return base_name(key) in _AXES


def axis_named(key: str) -> str:
    """The `x` of `x_grid`. Empty for a name such as `xy`, or `grid`."""
    axes = _words(key) & _AXES
    return axes.pop() if len(axes) == 1 else ""


def natural_order(name: str) -> list[str | int]:
    return [int(each) if each.isdecimal() else each for each in re.split(r"(\d+)", name)]


def letters_of_dimensions(variables: Sequence[Sequence[Hashable]]) -> dict[Hashable, str]:
    """From each variable's dimensions, for those with usual names. Empty unless one is the rows."""
    letters: dict[Hashable, str] = {}
    space = iter("xyz")
    for dimensions in sorted(variables, key=len, reverse=True):
        for dimension in (each for each in dimensions if each not in letters):
            name = str(dimension).lower()
            for letter, names in (("n", _ROWS), ("t", _TIMES), ("c", _CHANNELS)):
                if name in names:
                    letters[dimension] = letter
            if name in _AXES and (axis := next(space, None)):
                letters[dimension] = axis
    return letters if "n" in letters.values() else {}
