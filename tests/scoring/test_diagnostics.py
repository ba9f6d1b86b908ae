"""A rollout's scores by step, band and channel, against closed forms."""

import math

import numpy as np
import pytest
import torch

from opbench.core.errors import Diverged, Failure
from opbench.scoring.evaluate import evaluate
from tests.objectives.travelling_waves import POINTS, model_of, rollout, waves


def scored(model, objective, stored):
    found = []
    return *evaluate(model, objective, objective.scored_samples(stored), found.append), found[0]


def test_standing_still_on_a_travelling_wave_scores_the_closed_forms():
    scores, _, growth = scored(model_of(lambda x: x[:, -1:], 3), rollout(3, 20), waves(30))
    angles = 2 * np.pi * np.arange(1, 21) / POINTS
    errors = 2 * np.sin(angles / 2)
    assert growth.rel_l2 == pytest.approx(errors, rel=1e-5)
    assert growth.vrmse == pytest.approx(errors, rel=1e-5)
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


def test_rollout_scores_do_not_depend_on_the_units():
    stored, model = waves(6), model_of(lambda x: x)
    small = stored | {"targets": 1e-6 * stored["targets"]}
    one, other = (scored(model, rollout(1, 5), each)[2] for each in (stored, small))
    assert other.vrmse == pytest.approx(one.vrmse, rel=1e-4)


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
    objective, found = rollout(1, 8), []
    with pytest.raises(Diverged) as caught:
        model = model_of(lambda x: factor * x.roll(1, 2))
        evaluate(model, objective, objective.scored_samples(waves(9)), found.append)
    assert caught.value.failure == Failure(kind="blow_up", step=step)
    (growth,) = found
    assert (growth.blow_up, growth.samples_blown_up, growth.mean_vrmse) == (step, 3, None)
    assert growth.rel_l2 == pytest.approx([factor**each - 1 for each in range(1, step)], rel=1e-4)
    assert type(growth).model_validate_json(growth.model_dump_json()) == growth
