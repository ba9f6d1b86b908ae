"""The formulae of the built-in metrics. docs/metrics.md gives each with its source.

Each maps `Fields` to a table of shape (samples, ...), with NaN where a number is not defined. A
`Tally` reduces each column over the samples, and then averages the columns. The command reads this
module, so importing it does not import torch.
"""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

    from .fields import Fields, Measure

# What The Well adds to a variance, and DPOT to a norm, and what Poseidon divides by for zero.
WELL_EPSILON, DPOT_EPSILON, POSEIDON_EPSILON = 1e-7, 1e-8, 1e-10
# The share of the true values that an ensemble's interval should hold.
COVERED = 0.9
# Stands for the correlation after a blow-up. No mean that includes it passes a threshold.
_LOST = -1e30


def ratio(numerators: Tensor, denominators: Tensor) -> Tensor:
    """The quotients, with NaN where the denominator is zero."""
    return (numerators / denominators).where(denominators > 0, math.nan)


def norms(fields: Fields, order: float = 2) -> tuple[Tensor, Tensor]:
    """The norms of the errors and of the targets, each as (samples, frames, channels)."""
    errors, targets = fields.measured(_norms_of_order(order)).unbind(3)
    return errors, targets


@cache
def _norms_of_order(order: float) -> Measure:
    def norm(values: Tensor) -> Tensor:
        values = values.flatten(3)
        if order == 2:
            return values.norm(dim=3)
        # torch's own norms of these orders are several times slower.
        return values.abs().amax(3) if order == math.inf else values.abs().sum(3)

    return lambda fields: _paired(norm(fields.errors), norm(fields.targets))


def _paired(errors: Tensor, targets: Tensor) -> Tensor:
    import torch

    return torch.stack([errors, targets], 3)


def _h1_norms(fields: Fields) -> Tensor:
    from ..objectives.losses import h1_norm

    mask = None if fields.mask is None else fields.mask[:, 0]
    sides = (
        h1_norm(side.flatten(1, 2), fields.task.domain, mask, 2).view(side.shape[:3])
        for side in (fields.errors, fields.targets)
    )
    return _paired(*sides)


def _relative(fields: Fields, measure: Measure, order: float) -> Tensor:
    """Join the norms of the frames and channels, in the units of the loss, and divide."""
    weighed = fields.measured(measure) * fields.weights[:, None]
    return ratio(*weighed.flatten(1, 2).norm(order, dim=1).unbind(1))


def relative_norm(fields: Fields, order: float) -> Tensor:
    return _relative(fields, _norms_of_order(order), order)


def relative_h1(fields: Fields) -> Tensor:
    return _relative(fields, _h1_norms, 2)


def mean_square(fields: Fields) -> Tensor:
    return norms(fields)[0].square() / fields.point_count


def root_mean_square(fields: Fields) -> Tensor:
    return mean_square(fields).mean((1, 2)).sqrt()


def mean_absolute(fields: Fields) -> Tensor:
    return norms(fields, 1)[0] / fields.point_count


def pdebench_rmse(fields: Fields) -> Tensor:
    return mean_square(fields).sqrt()


def relative_by_field(fields: Fields) -> Tensor:
    """The relative L2 error of each frame and channel."""
    return ratio(*norms(fields))


def pdebench_max(fields: Fields) -> Tensor:
    return norms(fields, math.inf)[0]


def pdebench_crmse(fields: Fields) -> Tensor:
    return fields.mean(fields.errors).abs()


def pdebench_brmse(fields: Fields) -> Tensor:
    def on_faces(values: Tensor) -> Tensor:
        faces = (values.narrow(axis, end, 1) for axis in range(3, values.ndim) for end in (0, -1))
        return sum(face.flatten(3).sum(3) for face in faces)  # type: ignore[return-value]

    counted = fields.inside(fields.errors.new_ones(len(fields.errors), 1, 1, *fields.task.grid))
    squares = ratio(on_faces(fields.errors.square()), on_faces(counted))
    return (squares.sum(2) if len(fields.task.grid) == 3 else squares).sqrt()


def pdebench_frmse(fields: Fields, shells: slice) -> Tensor:
    return fields.shell_powers[..., shells].sqrt()


def _variances(fields: Fields) -> Tensor:
    centred = fields.targets - fields.spread(fields.mean(fields.targets))
    count = fields.point_count
    return fields.mean(centred.square()) * count / (count - 1).clamp_min(1)


def well_vrmse(fields: Fields) -> Tensor:
    return (mean_square(fields) / (fields.measured(_variances) + WELL_EPSILON)).sqrt()


def well_nrmse(fields: Fields) -> Tensor:
    sizes = norms(fields)[1].square() / fields.point_count
    return (mean_square(fields) / (sizes + WELL_EPSILON)).sqrt()


def cno_l1(fields: Fields) -> Tensor:
    errors, sizes = _scaled_sums(fields, "cno_l1")
    if fields.data and "cno_l1" in fields.data.published_metrics:
        # CNO sets both fields to 1 inside its airfoil, which counts in the denominator.
        sizes = sizes + math.prod(fields.targets.shape[3:]) - fields.point_count[:, 0]
    return 100 * ratio(errors.sum(1), sizes.sum(1))


def poseidon_l1(fields: Fields) -> Tensor:
    errors, sizes = _scaled_sums(fields, "poseidon_l1")
    known = fields.data.channel_groups if fields.data and fields.channel is None else ()
    channels = range(errors.shape[1])
    groups = errors.new_tensor(
        [[one in group for one in channels] for group in known or [channels]]
    )
    errors, sizes = errors @ groups.T, sizes @ groups.T
    return 100 * errors / sizes.where(sizes > 0, POSEIDON_EPSILON)


def _scaled_sums(fields: Fields, name: str) -> tuple[Tensor, Tensor]:
    """The sums of |errors| and of |targets|, as (samples, channels).

    They are in the collection's own scaling, if that collection is published in this metric.
    """
    data = fields.data
    scaling = data.published_scaling if data and name in data.published_metrics else ()
    if fields.channel is not None:
        scaling = scaling[fields.channel : fields.channel + 1]
    shifts, scales = fields.targets.new_tensor(scaling or [(0, 1)]).T
    targets = fields.inside(fields.targets - fields.spread(shifts))
    errors, sizes = (side.abs().flatten(3).sum((1, 3)) for side in (fields.errors, targets))
    return errors / scales, sizes / scales


def geometric_mean_of_sums(errors: Tensor) -> Tensor:
    """APEBench's score, from the mean errors of shape (frames, channels)."""
    defined = errors[~errors.isnan().all(1)]
    return defined.nansum(1).log().mean().exp()


def arena_mse(fields: Fields) -> Tensor:
    return mean_square(fields).sum(2)


def dpot_l2re(fields: Fields) -> Tensor:
    errors, sizes = (side.norm(dim=1) for side in norms(fields))
    return errors / (sizes + DPOT_EPSILON)


def correlations(fields: Fields) -> Tensor:
    """Pearson's r of each frame, over points and channels as one vector.

    It is NaN where the true frame is constant, and otherwise 0 where the predicted one is.
    """

    def centred(values: Tensor) -> tuple[Tensor, Tensor]:
        means = fields.spread(fields.mean(values).mean(2, keepdim=True))
        rest = fields.inside(values - means).flatten(2)
        size = rest.norm(dim=2)
        # A constant's mean may differ from it by rounding.
        return rest, size.where(size > 1e-12 * values.flatten(2).norm(dim=2), 0)

    (found, found_size), (true, true_size) = centred(fields.predictions), centred(fields.targets)
    cosines = ratio((found * true).sum(2), found_size * true_size)
    return cosines.nan_to_num(0).where(true_size > 0, math.nan)


def stable_correlations(fields: Fields) -> Tensor:
    values = correlations(fields)
    steps = values.new_tensor(range(values.shape[1]))
    return values.where(steps < fields.stable_steps[:, None], _LOST)


def steps_above(means: Tensor, threshold: float) -> Tensor:
    return (means > threshold).sum().double().where(~means.isnan().all(), math.nan)


def crps(fields: Fields) -> Tensor:
    """The fair estimate, whose mean does not depend on the number of members."""
    count, scores = len(fields.draws), fields.targets.new_empty(fields.targets.shape)
    # The sum of |x_i - x_j| over all pairs is that of the sorted members with these factors.
    factors = scores.new_tensor(range(1 - count, count, 2)) / (count * (count - 1))
    for frame in range(scores.shape[1]):
        misses = fields.draws[:, :, frame].sort(0).values - fields.targets[:, frame]
        scores[:, frame] = misses.abs().mean(0) - misses.movedim(0, -1) @ factors
    return fields.mean(scores)


def coverage(fields: Fields) -> Tensor:
    """The share of the true values that lie in the members' central interval."""
    count, members = len(fields.draws), fields.draws.sort(0).values
    # A further draw falls below the k-th smallest of N with probability k / (N + 1).
    whole, part = divmod(max((1 - COVERED) / 2 * (count + 1) - 1, 0), 1)
    rank = int(whole)
    low = members[rank].double().lerp(members[rank + 1].double(), part)
    high = members[-1 - rank].double().lerp(members[-2 - rank].double(), part)
    return fields.mean(((low <= fields.targets) & (fields.targets <= high)).double())
