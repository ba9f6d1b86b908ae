"""Guesses which of a file's arrays are the inputs, and which the outputs."""

from collections.abc import Sequence

from ....core.errors import InputError
from ..arrays import Array
from ..contents import Contents
from ..names import are_siblings, base_name, part_of, without_part
from .coordinates import is_coordinate

USUAL_PAIRS = (("a", "u"), ("input", "output"), ("x", "y"), ("coeff", "sol"))
# These count only in a file without a usual pair.
RARER_PAIRS = (
    ("f", "u"),
    ("source", "solution"),
    ("input", "target"),
    ("inputs", "outputs"),
    ("inputs", "targets"),
)

Pair = tuple[Array, Array]


def choose_arrays(
    contents: Contents,
    input_keys: Sequence[str],
    output_keys: Sequence[str],
    trajectories: bool = False,
) -> tuple[list[Array], list[Array]]:
    """The input and output arrays. If there are no outputs, the inputs with times serve."""
    inputs, outputs = (find_all(contents, keys) for keys in (input_keys, output_keys))
    if inputs and outputs:
        return inputs, outputs
    given = inputs or outputs
    if known := [array for array in contents.main if array.use]:
        if not any(array.use == "both" for array in given):
            inputs = inputs or [array for array in known if array.use != "output"]
            return inputs, outputs or [array for array in known if array.use != "input"]
        return given, outputs
    pairs = _pairs(contents.main, USUAL_PAIRS) or _pairs(contents.main, RARER_PAIRS, given)
    if given:
        pairs = [pair for pair in pairs if any(array in pair for array in given)] or pairs
        if not pairs:
            return given, outputs
    if len(pairs) == 1:
        return inputs or [pairs[0][0]], outputs or [pairs[0][1]]
    fields = [array for array in contents.main if _is_field(array)]
    if not pairs and len(fields) == 1 and (len(fields[0].shape) > 2 or trajectories):
        return fields, fields
    raise InputError(
        f"cannot tell the input and the output: {contents}; "
        "name them with --input-key and --output-key, and any coordinates with --points-key"
    )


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
    if len(matches) == 1:
        return matches[0]
    problem = f"several arrays match {key!r}" if matches else f"there is no array {key!r}"
    raise InputError(f"{problem}: {contents}")


def counterpart_of(key: str, contents: Contents) -> Array | None:
    """The array whose key differs from this one only in saying "test"."""
    found = (
        array
        for other, array in contents.arrays.items()
        if part_of(other) == "test" and without_part(other) == without_part(key)
    )
    return next(found, None)


def _pairs(
    arrays: list[Array], names: Sequence[tuple[str, str]], given: Sequence[Array] = ()
) -> list[Pair]:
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


def _is_field(array: Array) -> bool:
    return len(array.long_shape) > 1 and not is_coordinate(array)
