"""One pass over the chosen rows, which checks their values and notes what is needed of each."""

import hashlib
import math
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.errors import InputError
from ..dataset import Pairs
from .contents import Contents
from .fields import Layout
from .signs import row_features

# A channel's root mean square must lie within this of 1, for float32 to hold its gradients.
WIDEST_SCALE = 1e30


@dataclass(frozen=True)
class Survey:
    """Of rows in the order of their use. All but `checksums` is of the shared grid."""

    checksums: np.ndarray
    # Equal for equal rows.
    marks: np.ndarray
    # Of the inputs and of the targets, in the file's order.
    digests: list[str]
    # Of the inputs and of the targets: (rows, channels), over all frames.
    mean_squares: list[np.ndarray]
    features: np.ndarray
    # By stride: (rows, frames), true where a target is zero at every point. A pair has one frame.
    zeros: dict[int, np.ndarray]
    # Of each row's coordinates: (rows, components, 2) from least to greatest, and a checksum.
    bounds: np.ndarray
    placings: np.ndarray


def checksums_of(pairs: Pairs) -> np.ndarray:
    sums = [zlib.crc32(one) << 32 | zlib.crc32(other) for one, other in zip(*pairs, strict=True)]
    return np.array(sums, np.uint64)


def survey(
    layout: Layout,
    contents: Contents,
    numbers: np.ndarray,
    stride: int,
    strides: Collection[int],
    marked: int,
) -> Survey:
    """`stride` leads to the shared grid, and `strides` from there to the coarser ones.

    Trajectories count as equal if their first `marked` frames are, which all parts have.
    """
    hashes = [hashlib.sha256(), hashlib.sha256()]
    found, channels = [], layout.channels[1]
    for places, own in layout.blocks(contents, numbers):
        for side, values in enumerate(own):
            _refuse_infinite(layout, side, values, numbers[places])
        pairs = Pairs(*map(np.ascontiguousarray, own.strided(stride)))
        squares = []
        for values, digest in zip(pairs, hashes, strict=True):
            digest.update(values.ravel().data)
            flat = _flat(values)
            squares.append(np.einsum("rcp,rcp->rc", flat, flat, dtype=float) / flat.shape[2])
        squares[1] = squares[1].reshape(len(places), -1, channels).mean(1)
        zeros = [_zero_frames(pairs.strided(each).targets, channels) for each in strides]
        points = _flat(pairs.inputs[:, layout.channels[0] - layout.components :])
        bounds = np.stack([points.min(2), points.max(2)], 2)
        placings = np.array([zlib.crc32(row) for row in points])
        marks = checksums = checksums_of(own)
        if stride > 1 or marked < layout.frames:
            marks = checksums_of(Pairs(pairs.inputs, pairs.targets[:, : max(marked, 1) * channels]))
        if layout.frames:
            first = np.concatenate([pairs.targets[:, :channels], pairs.inputs], 1)
            pairs = Pairs(first, pairs.targets[:, (marked - 1) * channels : marked * channels])
        found.append(
            (places, checksums, marks, row_features(pairs), bounds, placings, *squares, *zeros)
        )
    places, *columns = map(np.concatenate, zip(*found, strict=True))
    checksums, marks, features, bounds, placings, *rest = (
        each[np.argsort(places)] for each in columns
    )
    digests = [each.hexdigest() for each in hashes]
    by_stride = dict(zip(strides, rest[2:], strict=True))
    return Survey(checksums, marks, digests, rest[:2], features, by_stride, bounds, placings)


def _flat(values: np.ndarray) -> np.ndarray:
    """(rows, channels, points), even of no channels."""
    return values.reshape(*values.shape[:2], math.prod(values.shape[2:]))


def _zero_frames(targets: np.ndarray, channels: int) -> np.ndarray:
    # Every coarser grid has the first point, which is seldom zero.
    corner: Any = (..., *[0] * (targets.ndim - 2))
    zeros = targets[corner][:, ::channels] == 0
    for row, frame in np.argwhere(zeros):
        zeros[row, frame] = not targets[row, frame * channels : (frame + 1) * channels].any()
    return zeros


def scales_of(layout: Layout, found: Survey, rows: int) -> tuple[float, ...]:
    """The root mean square of each target channel over the first rows."""
    scales = [np.sqrt(squares[:rows].mean(0)) for squares in found.mean_squares]
    for side, channels in enumerate(scales):
        for channel, scale in enumerate(channels):
            if scale and not 1 / WIDEST_SCALE <= scale <= WIDEST_SCALE:
                raise InputError(
                    f"{layout.path.name}: {layout.field_at(side, channel).key!r} has values of "
                    f"about {scale:.0e}, and float32 serves from {1 / WIDEST_SCALE:.0e} to "
                    f"{WIDEST_SCALE:.0e}; rescale it"
                )
    # Rounded, so that another machine's sums give the same.
    return tuple(float(f"{each:.5g}") for each in scales[1])


def _refuse_infinite(layout: Layout, side: int, values: np.ndarray, numbers: np.ndarray) -> None:
    finite = _flat(np.isfinite(values)).all(axis=2)
    if not finite.all():
        row, channel = np.argwhere(~finite)[0]
        is_nan = np.isnan(values[row, channel]).any()
        found = "NaN or a fill value" if is_nan else "infinity or a value beyond float32"
        raise InputError(f"{name_row(layout, side, channel, numbers[row])} holds {found}")


def name_row(layout: Layout, side: int, channel: int, number: int) -> str:
    field = layout.field_at(side, channel)
    time = "" if field.time is None else f" at time {field.time}"
    row = f"row {number} (counting from 0) of " if "n" in field.axes else ""
    return f"{layout.path.name}: {row}{field.key!r}{time}"
