"""What the values themselves show, such as that a grid is periodic or that samples are sorted."""

from collections.abc import Iterable

import numpy as np

from ...dataset import Pairs
from ..arrays import Array
from ..layout import Field

# Points at each end of a line that are looked at.
EDGE = 5
# Lines that wrap show a break by chance less than a tenth of the time.
BROKEN_SHARE = 0.25
# A trend needs this many samples, this rank correlation, and this many of its standard errors.
FEWEST_SAMPLES, TREND, STANDARD_ERRORS = 10, 0.3, 6


def _seam(fields: np.ndarray, axis: int) -> np.ndarray:
    """The points at an axis's end and then at its start, with that axis first."""
    edge = min(EDGE, fields.shape[axis] // 2)
    return np.moveaxis(fields.take(range(-edge, edge), axis), axis, 0)


def wraps(fields: np.ndarray, axis: int, counted: np.ndarray | bool = True) -> bool | None:
    """Whether (samples, channels, ...) runs smoothly from an axis's last point to its first.

    A line does not if it jumps or bends there far more than nearby, or holds the same point twice.
    None if nothing shows either way, as in noise, or in fields that are flat at both ends.
    `counted` is (samples, 1, *other axes), and true for the lines that are looked at.
    """
    seam = _seam(fields, axis).astype(float)
    if (edge := len(seam) // 2) < 2:
        return None
    counted = np.broadcast_to(counted, seam.shape[1:])
    noise = 1e-5 * np.abs(seam).max(0)
    steps, bends = (np.abs(np.diff(seam, order, axis=0)) for order in (1, 2))
    broken = 20 * steps[edge - 1] + noise < np.minimum(steps[edge - 2], steps[edge])
    if edge > 2:
        across = [edge - 2, edge - 1]
        broken |= bends[across].max(0) > 2 * np.delete(bends, across, 0).max(0) + noise
    if len(fields) > 1:
        seam -= seam.sum(1, keepdims=True, where=counted) / np.maximum(counted.sum(0), 1)
        fixed = (np.abs(seam) <= noise).all(1, where=counted)
        # An end with the same value in all samples, as an antiderivative has, breaks the wrap.
        # A sine series has such an end too, but is odd about it.
        for end in (edge - 1, edge) if edge > 2 else ():
            is_odd = np.abs(seam[end - 1] + seam[end + 1]) <= 2 * noise
            broken |= fixed[end] & ~is_odd
        # What all samples share, such as a channel of coordinates, says nothing of the problem.
        broken &= ~fixed.all(0)
    # Each of these becomes (channels, lines).
    broken, last, first, noise = (
        values.swapaxes(0, 1)[:, counted[:, 0]]
        for values in (broken, seam[edge - 1], seam[edge], noise)
    )
    if (broken.mean(1) > BROKEN_SHARE + 0.5 / np.sqrt(broken.shape[1])).any():
        return False
    sizes = (last**2 + first**2).sum(1)
    alike = (((last - first) ** 2).sum(1) < sizes / 2) & (sizes > (noise**2).sum(1))
    return True if alike.any() else None


def is_periodic(pairs: Pairs, inside: np.ndarray | None = None) -> bool:
    """Whether the grid wraps along every axis. Where nothing shows, only a line is taken to.

    `inside` is a mask, (samples, 1, *grid). A line that it cuts near an end shows nothing, and an
    axis with only such lines has no say. The targets may have several frames for each sample.
    """
    sides, axes = [fields for fields in pairs if fields.size], []
    if inside is None:
        inside = np.ones((1, 1, *pairs.inputs.shape[2:]), bool)
    for axis in range(2, inside.ndim):
        if (whole := np.asarray(_seam(inside, axis).all(0))).any():
            counted = (whole.repeat(len(fields) // len(whole), 0) for fields in sides)
            axes.append([wraps(one, axis, own) for one, own in zip(sides, counted, strict=True)])
    if inside.ndim == 3:
        return not any(False in found for found in axes)
    return bool(axes) and all(False not in found and True in found for found in axes)


def are_samples(array: Array, field: Field) -> bool | None:
    """True if a field's samples are unrelated and each is smooth, and False for the reverse."""
    values = field.values(array, slice(64)).astype(float)
    # Each is 1 for unrelated values, and near 0 for smooth ones.
    across, along = (
        np.square(np.diff(values, axis=axis)).mean() / (2 * values.var(axis).mean())
        for axis in (0, 3)
    )
    is_clear = min(across, along) < 0.3 and max(across, along) > 0.7
    return bool(across > along) if is_clear and len(values) >= FEWEST_SAMPLES else None


def sorting_key(arrays: Iterable[Array], total: int, numbers: np.ndarray) -> str | None:
    """The key of a parameter, one for each of `total` samples, by which `numbers` are sorted."""
    for array in arrays:
        if array.long_shape == (total,) and not array.fault:
            values = array.read().astype(float).reshape(-1, 1)
            is_index = (np.diff(values, axis=0) == 1).all()
            if not is_index and np.isfinite(values).all() and has_trend(numbers, values[numbers]):
                return array.key
    return None


def has_trend(numbers: np.ndarray, features: np.ndarray) -> bool:
    """Whether any column of (samples, features) rises or falls with the samples' numbers."""
    if len(numbers) < FEWEST_SAMPLES:
        return False
    spread = np.ptp(features, axis=0) > 1e-4 * np.abs(features).max(0)
    import pandas as pd  # Imported here, because workers import this module and need no pandas.

    ranks = pd.DataFrame(np.column_stack([numbers, features[:, spread]])).rank().to_numpy()
    ranks = ranks - ranks.mean(0)
    ranks /= np.linalg.norm(ranks, axis=0)
    strongest = np.abs(ranks[:, 0] @ ranks[:, 1:]).max(initial=0)
    significant = strongest**2 * (len(numbers) - 2) > STANDARD_ERRORS**2 * (1 - strongest**2)
    return bool(strongest > TREND and significant)
