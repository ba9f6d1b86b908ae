"""A rollout's scores by step, band and channel, against closed forms."""

import math

import numpy as np
import pytest
import torch

from opbench.core.contract import ScatteredTask
from opbench.core.domain import Points
from opbench.core.errors import Failure
from opbench.core.scores import RolloutScores
from opbench.objectives.direct import Direct
from opbench.scoring.evaluate import score_test_set
from opbench.scoring.metrics import METRICS
from opbench.training.model import Model
from tests.objectives.travelling_waves import POINTS, Acting, model_of, rollout, waves
from tests.scoring.replay import replayed


def outcome_of(model, objective, stored, **options):
    samples = objective.scored_samples(stored)
    return score_test_set(model, objective, samples, [METRICS["rel_l2"]], diagnose=True, **options)


def scored(model, objective, stored):
    return outcome_of(model, objective, stored)[1:]


def test_standing_still_on_a_travelling_wave_scores_the_closed_forms():
    scores, _, growth = scored(model_of(lambda x: x[:, -1:], 3), rollout(3, 20), waves(30))
    angles = 2 * np.pi * np.arange(1, 21) / POINTS
    errors = 2 * np.sin(angles / 2)
    assert growth.rel_l2 == pytest.approx(errors, rel=1e-5)
    assert growth.vrmse == pytest.approx(errors * math.sqrt(1 - 1 / POINTS), rel=1e-5)
    assert growth.correlation == pytest.approx(np.cos(angles), abs=1e-5)
    assert growth.correlation_time() == math.floor(math.acos(0.8) / angles[0])
    assert growth.one_step == pytest.approx(errors[0], rel=1e-5)
    # With the three given frames counted, it would be 7% lower.
    assert scores["rel_l2"] == pytest.approx([np.sqrt(np.mean(errors**2))] * 3, rel=1e-5)
    assert (growth.blow_up, growth.film.steps) == (None, list(range(1, 21)))


def test_the_true_step_from_the_oldest_frame_is_exact():
    scores, diagnostics, growth = scored(
        model_of(lambda x: x[:, :1].roll(3, 2), 3), rollout(3, 9), waves(12)
    )
    assert max(*scores["rel_l2"], growth.one_step, *growth.rel_l2) < 1e-6
    assert diagnostics.first.truth == pytest.approx(waves(12)["targets"][0, 11].tolist(), abs=1e-5)
    assert diagnostics.first.input == pytest.approx(waves(12)["targets"][0, 2].tolist(), abs=1e-5)


def test_each_band_holds_the_error_of_its_own_frequencies():
    def low_pass(inputs):
        return torch.fft.irfft(torch.fft.rfft(inputs.roll(1, 2))[..., :9], POINTS)

    growth = scored(model_of(low_pass), rollout(1, 4), waves(5, frequencies=(2, 20)))[2]
    assert [(band.lowest, band.highest) for band in growth.bands] == [(0, 3), (4, 10), (11, 32)]
    assert [band.error for band in growth.bands] == [pytest.approx(0, abs=1e-5), None, 1]


def test_of_the_rollout_scores_only_the_wells_depends_on_the_units():
    stored, model = waves(6), model_of(lambda x: x)
    small = stored | {"targets": 1e-6 * stored["targets"]}
    one, other = (scored(model, rollout(1, 5), each)[2] for each in (stored, small))
    assert other.rel_l2 == pytest.approx(one.rel_l2, rel=1e-4)
    assert other.correlation == pytest.approx(one.correlation, rel=1e-4)
    assert other.vrmse == pytest.approx(np.array(one.rel_l2) * math.sqrt(0.5e-12 / 1e-7), rel=1e-4)


def test_channels_keep_their_own_scales_from_frame_to_frame():
    frames = waves(5)["targets"]
    both = torch.stack([frames, 1000 * frames[:, :1].expand_as(frames)], 2).flatten(1, 2)
    stored = {"inputs": frames[:, :0], "targets": both}
    _, diagnostics, growth = scored(
        model_of(lambda x: x, 1, 2), rollout(1, 4, 2, (1, 1000)), stored
    )
    errors = 2 * np.sin(np.pi * np.arange(1, 5) / POINTS)
    assert growth.rel_l2 == pytest.approx(errors / np.sqrt(2), rel=1e-4)
    assert diagnostics.channel_rel_l2 == pytest.approx([np.sqrt(np.mean(errors**2)), 0], abs=1e-5)


@pytest.mark.parametrize(("factor", "step"), [(4, 4), (1e30, 1), (math.nan, 1)])
def test_a_blow_up_is_reported_with_its_step_and_all_that_came_before(factor, step):
    outcome = outcome_of(model_of(lambda x: factor * x.roll(1, 2)), rollout(1, 8), waves(9))
    assert outcome.test_set.failure == Failure(kind="blow_up", step=step)
    assert (outcome.scores, outcome.diagnostics) == ({}, None)
    growth = outcome.rollout
    assert (growth.blow_up, growth.samples_blown_up, growth.mean_vrmse) == (step, 3, None)
    assert growth.rel_l2 == pytest.approx([factor**each - 1 for each in range(1, step)], rel=1e-4)
    assert type(growth).model_validate_json(growth.model_dump_json()) == growth


def test_the_correlation_time_counts_steps_after_a_recovery_but_not_in_an_old_record():
    old = RolloutScores(one_step=0, rel_l2=[], correlation=[0.9, 0.5, 0.85, None], vrmse=[])
    assert (old.correlation_time(), old.replaced(as_published=True).correlation_time()) == (1, 2)


def test_a_band_holds_waves_of_one_true_length():
    x, y = torch.meshgrid(*[torch.arange(16) * 2 * torch.pi / 16] * 2, indexing="ij")
    # The second side is a quarter as long, so its first wave is as short as the other's fourth.
    true = (torch.sin(x) + torch.sin(4 * x) + torch.sin(y)).expand(1, 1, 1, 16, 16)
    for lengths, errors in ((), [0.5**0.5, 0, None]), ((1.0, 0.25), [0, 0.5**0.5, None]):
        outcome = replayed(true + torch.sin(y), true, [], lengths=lengths, diagnose=True)
        assert [band.error for band in outcome.rollout.bands] == pytest.approx(errors, abs=1e-5)
        assert np.argmax(outcome.diagnostics.error_spectrum) == (4 if lengths else 1)


def test_examples_have_the_mask_of_their_own_sample():
    true, mask = torch.ones(3, 1, 1, 8), torch.arange(8) < torch.tensor([[4], [5], [6]])
    found = true * torch.tensor([1.1, 3, 2]).view(3, 1, 1, 1)
    outcome = replayed(found, true, [], mask=mask, diagnose=True)
    shown = outcome.diagnostics.worst, outcome.diagnostics.median, outcome.rollout.film
    assert [example.mask for example in shown] == mask[[1, 2, 0]].tolist()


@pytest.mark.parametrize(("count", "kept"), [(2000, 2000), (7000, 1500)])
def test_a_mesh_keeps_its_cells_unless_it_must_be_thinned(count, kept):
    task = ScatteredTask(in_channels=3, points=Points(((0, 1), (0, 1)), count))
    operator = Acting(lambda x: x)
    operator.forward = lambda inputs, points: inputs
    model = Model(operator, task, False, takes_points=True)
    stored = {"inputs": torch.rand(2, 3, count), "targets": torch.rand(2, 1, count)}
    outcome = outcome_of(model, Direct(), stored, triangles=lambda at: np.array([[at, 2, 3]]))
    example = outcome.diagnostics.first
    assert (len(example.prediction), len(example.points[1])) == (kept, kept)
    assert example.triangles == ([(0, 2, 3)] if kept == count else [])
