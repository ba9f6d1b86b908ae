"""The geometry of a file's points, from the survey of its rows."""

from collections.abc import Sequence

import numpy as np

from ...core.domain import Sharing
from ...core.errors import InputError
from ...core.protocol import Geometry
from .fields import Layout
from .survey import Survey

# float32 must tell places apart that are this share of the domain's longest side apart.
FINEST = 1e-4


def geometry_of(
    layout: Layout, surveys: Sequence[Survey], counts: Sequence[np.ndarray | None], trained: int
) -> Geometry | None:
    """`counts` are each part's points by row, where those vary. The first rows are `trained`."""
    if not layout.points:
        return None
    low, high = surveys[0].bounds[:trained, :, 0].min(0), surveys[0].bounds[:trained, :, 1].max(0)
    offsets = np.maximum(np.abs(low), np.abs(high))
    if np.spacing(offsets.max()) > FINEST * (extent := (high - low).max()):
        field = layout.field_at(0, layout.channels[0] - layout.components + int(offsets.argmax()))
        raise InputError(
            f"{layout.path.name}: the points of {field.key!r} lie within {extent:.3g} of one "
            f"another at {offsets.max():.6g}, where float32 cannot tell them apart; "
            "subtract that offset"
        )
    placings = np.concatenate([each.placings for each in surveys])
    sharing: Sharing = "shared" if (placings == placings[0]).all() else "own"
    if sharing == "own" and any(each is not None for each in counts):
        sharing = "unequal"
    usual = layout.grid[0] if counts[0] is None else round(counts[0][:trained].mean())
    return Geometry(
        bounds=tuple(zip(low.tolist(), high.tolist(), strict=True)),
        sharing=sharing,
        counts={layout.grid[0]: usual} if layout.is_scattered else {},
    )
