"""Finds the test samples that were trained on, in files, users' suites and any other test set.

Samples are compared by 64-bit digests of their inputs and of each frame, so one pass over the
values is enough. Only equal values count: samples that differ in one parameter may lie as close
as rounding does.
"""

import hashlib
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.protocol import DataInfo
from .dataset import Block, Pairs

# A step is motion if it is above this share of its trajectory's largest step, and above this share
# of its frame. Trajectories that settle agree to the last bit well before they stand still.
MOTION, ROUNDING = 1e-2, 1e-6
# A step is a leap if it is above this share of its frame. Unrelated trajectories do not then meet
# by chance, as they may where float32 has few digits left for what changes.
LEAP = 1e-2


class Form(NamedTuple):
    """What a sample's channels are."""

    # The channels of a frame, or of a pair's target.
    out_channels: int
    # How many of the last input channels are coordinates, and whether the points have no order.
    components: int = 0
    is_scattered: bool = False
    # Whether a mask stands before the coordinates, and the channels in a frame of the forcing.
    has_mask: bool = False
    forcing_channels: int = 0

    @classmethod
    def of(cls, data: DataInfo) -> "Form":
        components = len(data.geometry.bounds) if data.geometry else 0
        is_scattered = bool(data.counts)
        return cls(
            data.out_channels, components, is_scattered, data.has_mask, data.forcing_channels
        )


class Marks(NamedTuple):
    """What is kept of samples in order to compare them. A pair's target counts as one frame."""

    # Digests: of the static inputs, (samples,), and of each frame, (samples, frames).
    inputs: np.ndarray
    frames: np.ndarray
    # Of the same two shapes: whether every field has one value at all points.
    uniform_inputs: np.ndarray
    uniform_frames: np.ndarray
    # (samples, frames): whether the step that leads to a frame is motion, and whether a leap.
    moved: np.ndarray
    leapt: np.ndarray
    # (samples, frames): digests of each frame with its forcing. Without one, they are `frames`.
    given: np.ndarray

    def only(self, places: np.ndarray | slice) -> "Marks":
        return Marks(*(column[places] for column in self))


def marks_of(blocks: Iterable[Block], form: Form) -> Marks:
    """The marks of a set of samples, in the order of their places."""
    return joined([(places, block_marks(pairs, form)) for places, pairs in blocks])


def joined(blocks: Sequence[tuple[np.ndarray, Marks]]) -> Marks:
    """The marks of several blocks, each given with its samples' places, in the order of those."""
    places, marks = zip(*blocks, strict=True)
    whole = Marks(*map(np.concatenate, zip(*marks, strict=True)))
    return whole.only(np.argsort(np.concatenate(places)))


def block_marks(pairs: Pairs, form: Form) -> Marks:
    """The marks of a few samples that are in memory."""
    count, _, *grid = pairs.inputs.shape
    # Adding zero turns -0.0 into 0.0.
    inputs, targets = (np.add(values, np.float32(0), order="C") for values in pairs)
    frames = targets.reshape(count, -1, form.out_channels, math.prod(grid))
    forcing, inputs = np.split(inputs, [frames.shape[1] * form.forcing_channels], axis=1)
    inputs = inputs.reshape(count, 1, inputs.shape[1], math.prod(grid))
    fields, points = np.split(inputs, [inputs.shape[2] - form.components], axis=2)
    digests = given = _digests(frames, points, form.is_scattered)
    if form.forcing_channels:
        forcing = forcing.reshape(*frames.shape[:2], form.forcing_channels, -1)
        given = _combined(digests, _digests(forcing, points, form.is_scattered))
    moved, leapt = np.zeros((2, *frames.shape[:2]), bool)
    if frames.shape[1] > 1:
        # By channel, so that units do not matter.
        steps, sizes = np.abs(np.diff(frames, axis=1)).max(3), np.abs(frames[:, 1:]).max(3)
        least = np.maximum(MOTION * steps.max(1, keepdims=True), ROUNDING * sizes)
        moved[:, 1:] = (steps > least).any(2)
        leapt[:, 1:] = (steps > np.maximum(least, LEAP * sizes)).any(2)
    # Where coordinates are a pair's only input, they are what tells it from another.
    is_uniform = _is_uniform(fields if fields.size or frames.shape[1] > 1 else inputs)
    return Marks(
        inputs=_digests(fields, points, form.is_scattered)[:, 0],
        frames=digests,
        uniform_inputs=is_uniform[:, 0],
        uniform_frames=_is_uniform(frames, fields[:, :, -1:] if form.has_mask else None),
        moved=moved,
        leapt=leapt,
        given=given,
    )


def leaked(train: Marks, test: Marks, history: int = 1, horizon: int | None = None) -> np.ndarray:
    """For each test sample, whether it was trained on.

    It was if it equals a training sample, if a model is given the same as in training, or if a
    frame that is scored was a target in training. `history` and `horizon` are a rollout's.
    """
    shared = min(train.frames.shape[1], test.frames.shape[1])
    trained, tested = (_combined(one.inputs, *one.given.T[:shared]) for one in (train, test))
    repeated = np.isin(tested, trained)
    if test.frames.shape[1] == 1:
        return repeated | (_among(test.inputs, train.inputs[:, None]) & ~test.uniform_inputs)
    if history >= shared:
        # No rollout is possible, and the protocol says so.
        return repeated
    scored = slice(history, history + horizon if horizon else None)
    targets = _trained_targets(train, test, history)[:, scored]
    return repeated | _trained_start(train, test, history) | targets.any(1)


def leaked_or_refused(
    train: Marks, test: Marks, history: int, horizon: int | None, *, source: str, validation: bool
) -> np.ndarray:
    """As `leaked`, but refuses data that leaves nothing to score, or has frames stored twice."""
    if frame := _stored_twice(train) or _stored_twice(test):
        raise InputError(
            f"in {source}, frame {frame} (counting from 0) of every trajectory is a copy of the "
            "one before it, though the trajectories go on moving, so a model would be scored on "
            "frames that it was given. Store each frame once; where a file has every frame twice, "
            "--times FIRST,LAST,2 reads every other one"
        )
    found = leaked(train, test, history, horizon)
    if found.all():
        alike = "inputs or frames" if test.frames.shape[1] > 1 else "inputs"
        raise InputError(
            f"the {'validation' if validation else 'test'} samples in {source} are the training "
            f"samples over again: each has {alike} that are trained on, so none is left to score. "
            "Make them from other random draws, or cut them from times that training does not cover"
        )
    return found


def _trained_start(train: Marks, test: Marks, history: int) -> np.ndarray:
    """Whether what a test trajectory gives a model is a training window's input, and no rest."""
    starts = train.frames.shape[1] - history
    windows = _combined(
        train.inputs[:, None], *(train.given[:, lag : lag + starts] for lag in range(history))
    )
    given = _combined(test.inputs, *test.given.T[:history])
    is_uniform = test.uniform_inputs & test.uniform_frames[:, :history].all(1)
    leaves = (test.frames[:, history] != test.frames[:, history - 1]) & test.moved.any(1)
    return _among(given, windows) & leaves & ~is_uniform


def _trained_targets(train: Marks, test: Marks, history: int) -> np.ndarray:
    """(samples, frames): whether a test frame was a target in training, and is no steady state."""
    is_target = _among(test.frames, train.frames[:, history:]) & test.moved & ~test.uniform_frames
    # Unrelated trajectories may end in one state, so it counts only if they came the same way.
    moves_on = test.moved[:, ::-1].cumsum(1)[:, ::-1] > 1
    same_way = _among(test.frames, train.frames[:, :-1]) & ~test.uniform_frames
    is_telling = test.leapt | _overlap(train.frames, test.frames)
    return is_target & is_telling & (moves_on | np.roll(same_way, 1, axis=1))


def _overlap(trained: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """Whether all test frames up to each were trained on, since either trajectory began."""
    times, is_trained = np.arange(tested.shape[1]), np.isin(tested, trained)
    begins = is_trained & ((times == 0) | np.isin(tested, trained[:, 0]))
    last_start, last_gap = (
        np.maximum.accumulate(np.where(flags, times, -1), 1) for flags in (begins, ~is_trained)
    )
    return last_start > last_gap


def _among(tested: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Whether each digest is one of `trained`, which is (samples, times).

    What most training samples have at the same time, such as a state of rest, is part of the
    problem and tells no sample from another. It does not count.
    """
    middle = np.partition(trained, len(trained) // 2, axis=0)[len(trained) // 2]
    common = middle[(trained == middle).sum(0) > max(len(trained) / 2, 1)]
    return np.isin(tested, trained) & ~np.isin(tested, common)


def _stored_twice(marks: Marks) -> int | None:
    """The frame at which all trajectories that move first stand still, if they all then go on."""
    moving = marks.only(np.flatnonzero(marks.moved.any(1)))
    # A few that have nearly settled might stand still at one time by chance.
    if len(moving.frames) < 3:
        return None
    has_moved = moving.moved.cumsum(1)[:, 1:] > 0
    stops = (moving.frames[:, 1:] == moving.frames[:, :-1]) & has_moved
    first = int(stops.any(0).argmax())
    return (
        first + 1 if stops[:, first].all() and moving.moved[:, first + 1 :].any(1).all() else None
    )


def _is_uniform(frames: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """(samples, frames): whether each channel has one value at all points inside the mask."""
    if mask is None:
        return (frames == frames[..., :1]).all((2, 3))
    first = np.take_along_axis(frames, mask.argmax(3, keepdims=True), 3)
    return ((frames == first) | (mask == 0)).all((2, 3))


def _digests(frames: np.ndarray, points: np.ndarray, is_scattered: bool) -> np.ndarray:
    """(samples, frames): digests of (samples, frames, channels, points), with the coordinates."""
    if is_scattered:
        # A sum over the points is the same however they are numbered.
        channels = (np.moveaxis(values.view(np.uint32), 2, 0) for values in (points, frames))
        return _combined(*(channel for values in channels for channel in values)).sum(2)
    digests = bytearray()
    for sample, coordinates in zip(frames, points, strict=True):
        start = hashlib.sha256(coordinates.ravel())
        for frame in sample:
            running = start.copy()
            running.update(frame.ravel())
            digests += running.digest()[:8]
    return np.frombuffer(digests, np.uint64).reshape(frames.shape[:2])


def _combined(*parts: np.ndarray) -> np.ndarray:
    """Element by element, one digest of several arrays of unsigned integers, in their order."""
    whole = np.ones(1, np.uint64)
    for part in parts:
        # SplitMix64's finaliser, in which every bit moves all the others.
        whole = whole + part
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            whole ^= whole >> np.uint64(shift)
            whole *= np.uint64(factor)
        whole ^= whole >> np.uint64(31)
    return whole
