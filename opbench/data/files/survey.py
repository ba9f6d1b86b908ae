"""One pass over the chosen samples, which checks their values, and what follows from it."""

import hashlib
import math
import os
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.domain import Sharing
from ...core.errors import InputError
from ...core.protocol import Geometry
from ..dataset import Pairs
from ..leaks import Marks, block_marks, joined
from . import index
from .arrays import origin
from .contents import Contents
from .layout import Layout

# A channel's root mean square must lie within this of 1, for float32 to hold its gradients.
WIDEST_SCALE = 1e30
# float32 must tell points apart whose distance is this share of the domain's longest side.
FINEST = 1e-4
# About so many points of a sample enter its features.
FEATURE_POINTS = 256


@dataclass(frozen=True)
class Survey:
    """Facts about each of some samples, in the order of their use.

    `checksums` are of the file's own grid. All else is of the grid that the training and the test
    samples share.
    """

    checksums: np.ndarray
    # By which test samples that were trained on are found.
    marks: Marks
    # Of the inputs and of the targets, in the file's order.
    digests: list[str]
    # Of the inputs and of the targets: (samples, channels), over all frames.
    mean_squares: list[np.ndarray]
    # (samples, features): numbers by which sorted samples are noticed.
    features: np.ndarray
    # By stride: (samples, frames), true where a target is zero everywhere. A pair has one frame.
    zeros: dict[int, np.ndarray]
    # Of each sample's coordinates: (samples, components, 2) from least to greatest, and a checksum.
    bounds: np.ndarray
    point_checksums: np.ndarray
    # How many of each sample's scattered points, at its end, lie where its last one does.
    padding: np.ndarray

    def flattened(self) -> list[np.ndarray]:
        """The survey as the cache keeps it."""
        return [
            *(self.checksums, self.features, self.bounds, self.point_checksums, self.padding),
            *(np.array(self.digests), *self.mean_squares),
            *(np.array(list(self.zeros)), *self.zeros.values(), *self.marks),
        ]

    @classmethod
    def restored(cls, arrays: Sequence[np.ndarray]) -> "Survey":
        checksums, features, *of_points, digests, inputs, targets, strides = arrays[:9]
        zeros = dict(zip(strides.tolist(), arrays[9:], strict=False))
        marks = Marks(*arrays[9 + len(zeros) :])
        return cls(
            checksums, marks, digests.tolist(), [inputs, targets], features, zeros, *of_points
        )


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
    """Read the samples with these indices once, and refuse values that are not finite.

    `stride` leads to the shared grid, and `strides` from there to the coarser ones. The features
    of trajectories are of their first `marked` frames, which all parts have. A survey of files that
    have not changed since comes from the cache.
    """
    question = repr((layout, numbers.tolist(), stride, list(strides), marked)).encode()
    if contents.stamp and (stored := index.stored_survey(contents.path, contents.stamp, question)):
        return Survey.restored(stored)
    hashes = [hashlib.sha256(), hashlib.sha256()]
    found, marks, channels = [], [], layout.channels[1]
    for places, own in layout.blocks(contents, numbers):
        for side, values in enumerate(own):
            _refuse_infinite(layout, contents, side, values, numbers[places])
        pairs = Pairs(*map(np.ascontiguousarray, own.strided(stride)))
        squares = []
        for values, digest in zip(pairs, hashes, strict=True):
            digest.update(values.ravel().data)
            flat = _flat(values)
            squares.append(np.einsum("rcp,rcp->rc", flat, flat, dtype=float) / flat.shape[2])
        squares[1] = squares[1].reshape(len(places), -1, channels).mean(1)
        zeros = [_zero_frames(pairs.strided(coarser).targets, channels) for coarser in strides]
        points = _flat(pairs.inputs[:, layout.stored_inputs - layout.components :])
        bounds = np.stack([points.min(2), points.max(2)], 2)
        point_checksums = np.array([zlib.crc32(sample) for sample in points])
        marks.append((places, block_marks(pairs, layout.form)))
        padding = np.zeros(len(places), int)
        if layout.is_scattered:
            padding = (points == points[..., -1:]).all(1)[:, ::-1].cumprod(1).sum(1)
        of_points = bounds, point_checksums, padding
        if layout.frames:
            first = np.concatenate([pairs.targets[:, :channels], pairs.inputs], 1)
            pairs = Pairs(first, pairs.targets[:, (marked - 1) * channels : marked * channels])
        found.append((places, checksums_of(own), _features(pairs), *of_points, *squares, *zeros))
    places, *columns = map(np.concatenate, zip(*found, strict=True))
    checksums, features, bounds, point_checksums, padding, *rest = (
        column[np.argsort(places)] for column in columns
    )
    digests = [running.hexdigest() for running in hashes]
    by_stride = dict(zip(strides, rest[2:], strict=True))
    of_points = bounds, point_checksums, padding
    whole = Survey(checksums, joined(marks), digests, rest[:2], features, by_stride, *of_points)
    if contents.stamp:
        index.store_survey(contents.path, contents.stamp, question, whole.flattened())
    return whole


def _flat(values: np.ndarray) -> np.ndarray:
    """The values as (samples, channels, points), even if there are no channels."""
    return values.reshape(*values.shape[:2], math.prod(values.shape[2:]))


def _zero_frames(targets: np.ndarray, channels: int) -> np.ndarray:
    """(samples, frames): whether a frame is zero at every point."""
    # The first point is seldom zero, so testing it first rules out most frames at once.
    corner: Any = (..., *[0] * (targets.ndim - 2))
    zeros = targets[corner][:, ::channels] == 0
    for sample, frame in np.argwhere(zeros):
        zeros[sample, frame] = not targets[sample, frame * channels : (frame + 1) * channels].any()
    return zeros


def scales_of(layout: Layout, found: Survey, count: int) -> tuple[float, ...]:
    """The root mean square of each target channel over the first `count` samples."""
    scales = [np.sqrt(squares[:count].mean(0)) for squares in found.mean_squares]
    for side, channels in enumerate(scales):
        for channel, scale in enumerate(channels):
            if scale and not 1 / WIDEST_SCALE <= scale <= WIDEST_SCALE:
                raise InputError(
                    f"{layout.path.name}: {layout.field_at(side, channel).key!r} has values of "
                    f"about {scale:.0e}, and float32 serves from {1 / WIDEST_SCALE:.0e} to "
                    f"{WIDEST_SCALE:.0e}; rescale it"
                )
    # Rounded, so that another machine's sums give the same.
    return tuple(float(f"{scale:.5g}") for scale in scales[1])


def _refuse_infinite(
    layout: Layout, contents: Contents, side: int, values: np.ndarray, numbers: np.ndarray
) -> None:
    finite = _flat(np.isfinite(values)).all(axis=2)
    if not finite.all():
        sample, channel = np.argwhere(~finite)[0]
        name = name_sample(layout, side, channel, numbers[sample], contents)
        if not np.isnan(values[sample, channel]).any():
            raise InputError(f"{name} holds infinity or a value beyond float32")
        way_out = "; if those points lie outside the domain, give a mask with --mask-key"
        has_way_out = not layout.mask and not np.isnan(values[sample, channel]).all()
        raise InputError(f"{name} holds NaN or a fill value{way_out if has_way_out else ''}")


def name_sample(
    layout: Layout, side: int, channel: int, number: int, contents: Contents | None = None
) -> str:
    """A sample's file, index, array and time, for an error message.

    With the `contents` of a folder, it also names the file there that holds the sample.
    """
    field = layout.field_at(side, channel)
    time = "" if field.time is None else f" at time {field.time}"
    sample = f"sample {number} (counting from 0) of " if "n" in field.axes else ""
    name = f"{layout.path.name}: {sample}{field.key!r}{time}"
    if not (contents and (array := layout.arranged(contents).exactly(field.key))):
        return name
    part, within = origin(array, number) if field.axes[0] == "n" else (array, None)
    if part.mesh and part.parts and "t" in (part.axes or ""):
        part = part.parts[field.time or 0]
    if part.path == layout.path:
        return name if part is array else f"{name}, which is {part.key!r},"
    place = f"sample {within} of " if within is not None and part is not array else "in "
    return f"{name}, which is {place}{os.path.relpath(part.path, layout.path)},"


def _features(pairs: Pairs) -> np.ndarray:
    """(samples, features): numbers that a parameter of the problem is likely to move."""
    features, first_channels = [], []
    for fields in pairs:
        flat = fields.reshape(*fields.shape[:2], -1)
        step = max(1, flat.shape[2] // FEATURE_POINTS) | 1
        values = flat[..., :-1:step].astype(float)
        changes = flat[..., 1::step] - values
        size, change = (
            np.sqrt(np.einsum("rcp,rcp->rc", series, series)) for series in (values, changes)
        )
        features += [values.mean(2), size, change / (size + 1e-300)]
        first_channels.append((values[:, 0], size[:, :1] + 1e-150))
    (inputs, input_size), (targets, target_size) = first_channels
    overlap = np.einsum("rp,rp->r", inputs, targets)[:, None] / (input_size * target_size)
    return np.hstack([*features, target_size / input_size, overlap])


def geometry_of(
    layout: Layout, surveys: Sequence[Survey], counts: Sequence[np.ndarray | None], trained: int
) -> Geometry | None:
    """Where the points lie, or None on a uniform grid. The `trained` samples set the bounds.

    `counts` has each part's numbers of points by sample, where those vary.
    """
    if not layout.points:
        return None
    low, high = surveys[0].bounds[:trained, :, 0].min(0), surveys[0].bounds[:trained, :, 1].max(0)
    offsets = np.maximum(np.abs(low), np.abs(high))
    if np.spacing(offsets.max()) > FINEST * (extent := (high - low).max()):
        field = layout.field_at(0, layout.stored_inputs - layout.components + int(offsets.argmax()))
        raise InputError(
            f"{layout.path.name}: the points of {field.key!r} lie within {extent:.3g} of one "
            f"another at {offsets.max():.6g}, where float32 cannot tell them apart; "
            "subtract that offset"
        )
    padding = np.concatenate([found.padding for found in surveys])
    if np.ptp(padding) and padding.max() > 1 and not layout.mask:
        raise InputError(
            f"{layout.path.name}: samples of {layout.points[0].key!r} end in copies of one "
            f"point, up to {padding.max()}, so they seem padded to one size, and the padding "
            "would be trained on and scored. Store each sample's own points, in a file, a group "
            "or a list entry for each, since they may differ in number; or give --mask-key"
        )
    point_checksums = np.concatenate([found.point_checksums for found in surveys])
    sharing: Sharing = "shared" if (point_checksums == point_checksums[0]).all() else "own"
    if sharing == "own" and any(part is not None for part in counts):
        sharing = "unequal"
    usual = layout.grid[0] if counts[0] is None else round(counts[0][:trained].mean())
    return Geometry(
        bounds=tuple(zip(low.tolist(), high.tolist(), strict=True)),
        sharing=sharing,
        counts={layout.grid[0]: usual} if layout.is_scattered else {},
    )
