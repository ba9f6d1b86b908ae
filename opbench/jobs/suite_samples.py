"""Turns what a user's suite returns into one sample as it is stored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.contract import SuiteDeclaration
from ..core.errors import InputError

KEYS = ("input", "output", "mask", "forcing")
_BY_NAME = 'a mask or a forcing goes in a dictionary, as {"input": a, "output": u, "mask": inside}'


class Sample(NamedTuple):
    """One sample in float32, which is zero outside any mask."""

    # (channels, *grid): the forcing of every frame, the input or static fields, and the mask.
    inputs: np.ndarray
    # (channels, *grid), or of a trajectory (frames, channels, *grid).
    targets: np.ndarray
    has_mask: bool
    forcing_channels: int

    @property
    def fields(self) -> tuple[np.ndarray, np.ndarray]:
        return self.inputs, self.targets


def sample_of(made: Any, declared: SuiteDeclaration, name: str) -> Sample:
    """Check and arrange what the suite `name` returned. Raises `InputError` for what is wrong."""
    try:
        return _arranged(_by_name(made, declared.rolls_out), declared)
    except InputError as error:
        raise InputError(f"the suite {name} {error}") from None


def _by_name(made: Any, rolls_out: bool) -> Mapping[str, Any]:
    if isinstance(made, Mapping):
        needed = ("output",) if rolls_out else ("input", "output")
        if set(made) - set(KEYS) or any(made.get(key) is None for key in needed):
            raise InputError(
                f"returned the keys {', '.join(map(str, made))}; it should give "
                f"{' and '.join(needed)}, and no others but {', '.join(KEYS[2:])}"
                + (" and input" if rolls_out else "")
            )
        if made.get("forcing") is not None and not rolls_out:
            raise InputError("returned a forcing, so give @opbench.suite a history or a horizon")
        return {key: value for key, value in made.items() if value is not None}
    # Of a trajectory, only a tuple has two parts. Anything else, a list too, is the frames.
    if isinstance(made, tuple if rolls_out else tuple | list) and len(made) == 2:
        return dict(zip(KEYS, made, strict=False))
    if rolls_out:
        return {"output": made}
    raise InputError(
        "should return two real arrays: input and output; for a trajectory, give @opbench.suite "
        f"a history or a horizon. Numbers go beside a field, as ((a, viscosity), u), and {_BY_NAME}"
    )


def _arranged(made: Mapping[str, Any], declared: SuiteDeclaration) -> Sample:
    points, history = max(declared.resolutions), declared.history or 1
    given = _parts(made["input"], points) if "input" in made else []
    if declared.rolls_out:
        targets = _frames(made["output"], points)
        grid, fields = targets.shape[2:], given
    else:
        wanted = _parts(made["output"], points)
        fields = [*wanted, *given]
        grid = next((part.shape[1:] for part in wanted if part.ndim > 1), ())
    grids = {grid, *(part.shape[1:] for part in fields if part.ndim > 1)}
    if len(grids) > 1 or grid[:1] != (points,) or len(grid) > 3:
        raise InputError(_wrong_shapes(made, declared.rolls_out, points))
    inputs = _on_grid(given, grid)
    if not declared.rolls_out:
        targets = _on_grid(wanted, grid)
    elif len(targets) <= history:
        raise InputError(
            f"needs more frames than its history of {history}, and returned {len(targets)}"
        )
    width = 0
    if "forcing" in made:
        forcing = _forcing(made["forcing"], len(targets), grid)
        width, inputs = forcing.shape[1], np.concatenate([*forcing, inputs])
    if "mask" in made:
        mask = _mask(made["mask"], grid)
        inputs, targets = (np.where(mask, side, np.float32(0)) for side in (inputs, targets))
        inputs = np.concatenate([inputs, mask[None].astype(np.float32)])
    scored = targets[history:] if declared.rolls_out else targets
    if not (np.isfinite(inputs).all() and np.isfinite(targets).all() and scored.any()):
        raise InputError("gave a sample that is not finite, or a target of zero")
    return Sample(inputs, targets, "mask" in made, width)


def _array(values: Any) -> np.ndarray | None:
    """The values in float32, or None if their parts differ in shape."""
    try:
        array = np.asarray(values)
    except ValueError:
        return None
    if array.dtype.kind not in "biuf":
        kind = "complex numbers" if array.dtype.kind == "c" else f"a {type(values).__name__}"
        raise InputError(f"should return real arrays, and gave {kind}")
    with np.errstate(over="ignore"):
        return array.astype(np.float32)


def _parts(values: Any, points: int) -> list[np.ndarray]:
    """Fields as (channels, *grid), and numbers as (channels,)."""
    array = _array(values)
    if array is None or (isinstance(values, tuple) and len(values) != points):
        return [part for item in values for part in _parts(item, points)]
    is_one = (
        not array.ndim
        or len(array) == points
        or (array.ndim == 1 and _is_field(len(array), points))
    )
    return [array[None] if is_one else array]


def _is_field(length: int, points: int) -> bool:
    """Whether a vector is too long for some numbers, and so is a field, if of the wrong length."""
    return length > max(points // 4, 3)


def _on_grid(parts: list[np.ndarray], grid: tuple[int, ...]) -> np.ndarray:
    """The parts as (channels, *grid). A number becomes a constant channel."""
    fields = (part if part.ndim > 1 else _constant(part, grid) for part in parts)
    return np.concatenate([np.empty((0, *grid), np.float32), *fields])


def _constant(numbers: np.ndarray, grid: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(numbers[(..., *[None] * len(grid))], (*numbers.shape, *grid))


def _frames(values: Any, points: int) -> np.ndarray:
    """A stack of frames as (frames, channels, *grid)."""
    if (array := _array(values)) is None:
        raise InputError(
            "returned frames that differ in shape. Static fields and numbers go before the "
            f"frames, as ((a, viscosity), frames), and {_BY_NAME}"
        )
    return array[:, None] if array.shape[1:2] == (points,) else array


def _forcing(values: Any, frames: int, grid: tuple[int, ...]) -> np.ndarray:
    """A field or some numbers for each frame, as (frames, channels, *grid)."""
    forcing = _frames(values, grid[0])
    if forcing.ndim == 1 or (forcing.ndim == 2 and not _is_field(forcing.shape[1], grid[0])):
        forcing = _constant(forcing.reshape(len(forcing), -1), grid)
    if (*forcing.shape[:1], *forcing.shape[2:]) != (frames, *grid):
        raise InputError(
            f"returned a forcing of shape {_shape(values)}; it should have a number or a field of "
            f"shape {grid}, or several of either, for each of the {frames} frames"
        )
    return forcing


def _mask(values: Any, grid: tuple[int, ...]) -> np.ndarray:
    mask = _array(values)
    if mask is None or mask.shape not in (grid, (1, *grid)):
        raise InputError(f"returned a mask of shape {_shape(values)}, and its grid is {grid}")
    if not (np.isin(mask, (0, 1)).all() and mask.any()):
        raise InputError("should return a mask of true and false, or 1 and 0, with some point true")
    return mask.reshape(grid) == 1


def _shape(values: Any) -> str:
    array = _array(values)
    return f"({', '.join(map(_shape, values))})" if array is None else str(array.shape)


def _wrong_shapes(made: Mapping[str, Any], rolls_out: bool, points: int) -> str:
    shapes = " and ".join(_shape(made[key]) for key in KEYS[:2] if key in made)
    grid = f"on one grid whose first axis has {points} points"
    if rolls_out:
        return (
            f"returned {shapes}; it should return (frames, *grid) or (frames, channels, *grid), "
            f"alone or after static fields, {grid}"
        )
    return f"returned shapes {shapes}; each should be (*grid) or (channels, *grid), {grid}"
