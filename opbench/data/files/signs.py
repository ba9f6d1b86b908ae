"""What the values show of themselves: whether a grid wraps around, and whether rows are sorted."""

import numpy as np

from ..dataset import Pairs

# Points at each end of a line that are looked at.
EDGE = 5
# Lines that wrap show a break by chance less than a tenth of the time.
BROKEN_SHARE = 0.25
SAMPLED_POINTS = 256
# A trend counts from so many rows, this rank correlation, and so many of its standard errors.
FEWEST_ROWS, TREND, STANDARD_ERRORS = 10, 0.3, 6


def wraps(fields: np.ndarray, axis: int) -> bool | None:
    """Whether each channel of (rows, channels, ...) goes on from its last point to its first.

    A line does not if it jumps or bends there far more than nearby, or holds the same point twice.
    None if nothing shows either way, as in noise, or in fields that are flat at both ends.
    """
    edge = min(EDGE, fields.shape[axis] // 2)
    if edge < 2:
        return None
    seam = np.moveaxis(fields.take(range(-edge, edge), axis), axis, 0).astype(float)
    noise = 1e-5 * np.abs(seam).max(0)
    steps, bends = (np.abs(np.diff(seam, order, axis=0)) for order in (1, 2))
    broken = 20 * steps[edge - 1] + noise < np.minimum(steps[edge - 2], steps[edge])
    if edge > 2:
        across = [edge - 2, edge - 1]
        broken |= bends[across].max(0) > 2 * np.delete(bends, across, 0).max(0) + noise
    if len(fields) > 1:
        seam -= seam.mean(1, keepdims=True)
        fixed = (np.abs(seam) <= noise).all(1)
        # An end that is pinned, as an antiderivative's is. A sine series is too, and is odd there.
        for end in (edge - 1, edge) if edge > 2 else ():
            is_odd = np.abs(seam[end - 1] + seam[end + 1]) <= 2 * noise
            broken |= fixed[end] & ~is_odd
        # What all rows share, such as a channel of coordinates, says nothing of the problem.
        broken &= ~fixed.all(0)
    # Each (channels, lines).
    broken, last, first, noise = (
        each.swapaxes(0, 1).reshape(fields.shape[1], -1)
        for each in (broken, seam[edge - 1], seam[edge], noise)
    )
    if (broken.mean(1) > BROKEN_SHARE + 0.5 / np.sqrt(broken.shape[1])).any():
        return False
    sizes = (last**2 + first**2).sum(1)
    alike = (((last - first) ** 2).sum(1) < sizes / 2) & (sizes > (noise**2).sum(1))
    return True if alike.any() else None


def is_periodic(pairs: Pairs) -> bool:
    """Where the values show nothing, a line is taken as periodic, and any other grid as not."""
    sides = [fields for fields in pairs if fields.size]
    axes = [[wraps(fields, axis) for fields in sides] for axis in range(2, pairs.inputs.ndim)]
    return all(False not in found and (True in found or len(axes) == 1) for found in axes)


def row_features(pairs: Pairs) -> np.ndarray:
    """(rows, features): numbers that a parameter of the problem is likely to move."""
    features, samples = [], []
    for fields in pairs:
        flat = fields.reshape(*fields.shape[:2], -1)
        step = max(1, flat.shape[2] // SAMPLED_POINTS) | 1
        values = flat[..., :-1:step].astype(float)
        changes = flat[..., 1::step] - values
        size, change = (np.sqrt(np.einsum("rcp,rcp->rc", each, each)) for each in (values, changes))
        features += [values.mean(2), size, change / (size + 1e-300)]
        samples.append((values[:, 0], size[:, :1] + 1e-150))
    (inputs, input_size), (targets, target_size) = samples
    overlap = np.einsum("rp,rp->r", inputs, targets)[:, None] / (input_size * target_size)
    return np.hstack([*features, target_size / input_size, overlap])


def has_trend(numbers: np.ndarray, features: np.ndarray) -> bool:
    """Whether any column of (rows, features) rises or falls with the rows' numbers."""
    if len(numbers) < FEWEST_ROWS:
        return False
    spread = np.ptp(features, axis=0) > 1e-4 * np.abs(features).max(0)
    import pandas as pd  # Workers import this module, and need no pandas.

    ranks = pd.DataFrame(np.column_stack([numbers, features[:, spread]])).rank().to_numpy()
    ranks = ranks - ranks.mean(0)
    ranks /= np.linalg.norm(ranks, axis=0)
    strongest = np.abs(ranks[:, 0] @ ranks[:, 1:]).max(initial=0)
    significant = strongest**2 * (len(numbers) - 2) > STANDARD_ERRORS**2 * (1 - strongest**2)
    return bool(strongest > TREND and significant)
