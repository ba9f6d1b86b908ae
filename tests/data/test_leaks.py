"""Test samples that were trained on are found, and those that are merely alike are not."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from opbench.core.errors import InputError
from opbench.data.dataset import Block, Pairs
from opbench.data.leaks import Form, leaked, leaked_or_refused, marks_of

X = 2 * np.pi * np.arange(16) / 16
GRID, CLOUD = Form(1), Form(1, components=2, is_scattered=True)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def marks(targets, inputs=None, form=GRID):
    """The marks of samples that are given one by one, each as (channels, points)."""
    inputs = [sample[:0] for sample in targets] if inputs is None else inputs
    pairs = (Pairs(np.float32([a]), np.float32([u])) for a, u in zip(inputs, targets, strict=True))
    return marks_of((Block(np.array([place]), one) for place, one in enumerate(pairs)), form)


def found(targets, inputs=None, form=GRID, tested=5, history=1, horizon=None):
    """Which of the last samples were trained on, if the others train."""
    whole = marks(targets, inputs, form)
    parts = whole.only(slice(-tested)), whole.only(slice(-tested, None))
    leaks = leaked_or_refused(*parts, history, horizon, source="mine.npz", validation=False)
    return np.flatnonzero(leaks).tolist()


def cuts(frames, length, step=1):
    return sliding_window_view(frames, length, axis=0)[::step].transpose(0, 2, 1)


def test_a_pair_is_known_by_all_its_inputs_together():
    inputs, targets = noise(20, 2, 16), noise(20, 1, 16, seed=1)
    inputs[:, 0] = inputs[0, 0]
    targets[15] = targets[2]
    inputs[3, 1, 0] = 0.0
    inputs[17] = inputs[3]
    inputs[17, 1, 0] = -0.0
    assert found(targets, inputs) == [2]


@pytest.mark.parametrize("state", [np.sin(X), 0.0])
def test_an_input_that_tells_nothing_needs_its_target_too(state):
    inputs, targets = noise(20, 1, 16), noise(20, 1, 16, seed=1)
    inputs[:: 1 if np.any(state) else 3] = state
    targets[18] = targets[0]
    assert found(targets, inputs) == [3]


def test_a_cloud_is_known_however_its_points_are_numbered():
    inputs = [np.vstack([np.ones(size), noise(2, size, seed=size)]) for size in range(20, 40)]
    targets = [noise(1, size) for size in range(20, 40)]
    assert found(targets, inputs, CLOUD) == []
    order = np.random.default_rng(0).permutation(22)
    inputs[16], targets[16] = inputs[2][:, order], targets[2][:, order]
    # The same coordinates, paired otherwise, are other points.
    inputs[17], targets[17] = np.vstack([inputs[2][:2], inputs[2][2:, order]]), targets[2]
    assert found(targets, inputs, CLOUD) == [1]
    targets[16] = 2 * targets[16]
    assert found(targets, [sample[1:] for sample in inputs], CLOUD) == [1]


@pytest.mark.parametrize("offset", [0, 1e4])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("history", "expected"), [(1, [0, 1, 2]), (2, [0, 1])])
def test_overlapping_cuts_leak_as_far_as_they_share_a_scored_frame(
    offset, order, history, expected
):
    assert found(cuts(offset + noise(30, 16), 5)[::order], history=history) == expected


@pytest.mark.parametrize(("length", "history"), [(2, 1), (6, 1), (6, 2)])
def test_cuts_that_share_only_their_given_frames_do_not_leak(length, history):
    samples = cuts(noise(120, 16), length, length - history)
    assert found(np.random.default_rng(0).permutation(samples), history=history) == []


def test_frames_are_found_at_any_time_and_beside_any_static_field():
    frames, static = noise(20, 9, 16), noise(20, 1, 16, seed=1)
    frames[15, :5] = frames[0, ::2]
    frames[16] = frames[1, ::-1]
    frames[17, 6] = frames[2, 3]
    frames[18, 0], static[18] = frames[3, 4], static[3]
    frames[19, 0] = frames[4, 0]
    assert found(frames, static) == [0, 1, 2, 3]
    assert found(frames, static, horizon=5) == [0, 1, 3]


def test_a_test_set_may_have_other_lengths():
    frames = noise(10, 9, 16)
    test = marks([frames[3, 4:7], noise(3, 16, seed=1)])
    assert leaked(marks(frames), test).tolist() == [True, False]


@pytest.mark.parametrize("state", [0 * X, 300 + 0 * X, np.cos(X)])
@pytest.mark.parametrize(
    "weights",
    [
        np.arange(8.0),
        np.array([0, 0, 0, 1, 2, 3]),
        np.array([3, 2, 1, 0]),
        np.array([2, 1, 0, 0, 0]),
        np.array([0, 1, 2, 1, 0]),
        np.array([1, 0.5, 0, -0.5, -1]),
        np.exp(-np.arange(150.0)),
        np.exp(-0.05 * np.arange(500)),
    ],
)
def test_trajectories_may_share_a_rest_or_a_steady_state(state, weights):
    amplitudes = np.random.default_rng(0).uniform(1, 2, (60, 1, 1))
    assert found(state + amplitudes * weights[:, None] * np.sin(X), tested=20) == []


def test_a_few_trajectories_may_share_a_rest_or_a_steady_state():
    frames = noise(20, 6, 16)
    frames[[0, 15], 0] = 0
    frames[[1, 16], :2] = np.sin(X)
    frames[[2, 17], 3:] = np.cos(X)
    frames[[3, 18], 5] = np.cos(2 * X)
    assert found(frames) == []


@pytest.mark.parametrize("counts", [2, 3, [1, 1, 2, 1, 1, 1]])
def test_frames_that_are_stored_twice_are_refused(counts):
    with pytest.raises(InputError, match=r"mine\.npz, frame \d .* a copy of the one before"):
        found(noise(20, 6, 16).repeat(counts, 1))


def test_nothing_left_to_score_is_refused():
    with pytest.raises(InputError, match=r"mine\.npz are the training samples over again"):
        found(cuts(noise(40, 16), 20))
