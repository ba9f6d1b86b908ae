"""Whether a user's suite still makes the same values, apart from another machine's rounding.

A fingerprint is a digest, which must be exact, so it cannot hold these. Two protocols with one
identity are therefore the same only if `same_values` also says so.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..core.record import TOLERANCE, Checksum, Record, close
from ..core.scores import Example
from .dataset import Dataset

PROJECTIONS, WIDTH = 8, 1024
# A channel is measured by its variation, so that an offset hides no change. This share of its
# whole norm is added, since the offset is rounded too.
OFFSET_SHARE = 0.03
# The points along an axis that the examples of a record without checksums have, by dimension.
_EXAMPLE_POINTS = {1: 256, 2: 48, 3: 48}


def checksum_of(values: np.ndarray) -> Checksum:
    """The size of one channel's values, and fixed random projections of them."""
    flat = values.astype(float).ravel()
    folded = np.pad(flat, (0, -len(flat) % WIDTH)).reshape(-1, WIDTH)
    # NumPy promises that this generator's stream never changes.
    draw = np.random.RandomState(0).standard_normal
    across, along = draw((PROJECTIONS, WIDTH)), draw((PROJECTIONS, len(folded)))
    projections = ((np.sign(along) @ folded) * across).sum(1) / math.sqrt(PROJECTIONS)
    return tuple(float(f"{number:.9g}") for number in (_size(flat), *projections))


def all_close(first: Sequence[Checksum], second: Sequence[Checksum]) -> bool:
    """Whether two suites' checksums agree as far as both go. A slow machine takes fewer."""
    return all(map(close, first, second))


def same_values(first: Record, second: Record) -> bool:
    """Whether two records whose protocols have one identity are of the same values.

    A record without checksums is judged by its examples, where the other has the same ones.
    """
    ours, theirs = (record.protocol.data.checksums for record in (first, second))
    if ours and theirs:
        return all_close(ours, theirs)
    if not first.protocol.data.is_users_suite or first.resolution != second.resolution:
        return True
    return all(
        _agree(one.input, other.input) and _agree(one.truth, other.truth)
        for one in _examples(first)
        for other in _examples(second)
        if (one.sample, one.shape) == (other.sample, other.shape)
    )


def made_from(record: Record, dataset: Dataset) -> bool:
    """Whether a record is of a user's suite's present values, given that their protocols agree."""
    data, rollout = record.protocol.data, record.protocol.rollout
    if data.checksums:
        return all_close(data.checksums, dataset.info.checksums)
    examples = list(_examples(record))
    count = max((example.sample + 1 for example in examples), default=0)
    for places, (inputs, targets) in dataset.blocks("test", record.resolution, count):
        for example in (one for one in examples if one.sample in places):
            given, true = inputs[example.sample - places[0]], targets[example.sample - places[0]]
            if rollout:
                ends = rollout.history - 1, rollout.history + rollout.horizon - 1
                given, true = (true[frame * data.out_channels :] for frame in ends)
            pairs = (example.input, given[0]), (example.truth, true[0])
            if not all(_agree(stored, _thinned(field)) for stored, field in pairs):
                return False
    return True


def _examples(record: Record) -> Iterator[Example]:
    if found := record.diagnostics:
        yield from filter(None, (found.first, found.median, found.worst))


def _thinned(field: np.ndarray) -> list[float]:
    """A field at the points that an example keeps."""
    steps = (math.ceil(size / _EXAMPLE_POINTS[field.ndim]) for size in field.shape)
    field = field[tuple(slice(None, None, step) for step in steps)]
    return (field[len(field) // 2] if field.ndim == 3 else field).ravel().tolist()


def _agree(first: list[float], second: list[float]) -> bool:
    if not first or len(first) != len(second):
        return first == second
    return math.dist(first, second) <= TOLERANCE * _size(np.array(first))


def _size(values: np.ndarray) -> float:
    return float(np.linalg.norm(values - values.mean()) + OFFSET_SHARE * np.linalg.norm(values))
