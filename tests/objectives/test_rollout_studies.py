"""Rollouts of a user's file, through the whole command."""

from pathlib import Path

import numpy as np
import pytest
import torch

import opbench
from opbench.core.scores import IN_STEPS, resolution_test
from opbench.data import holding
from tests.studies import CHECKPOINT_EVERY_STEP, NET, only_record, records, table, weights

FLOW = {"data": "flow.npz", "axes": "ntx", "history": 2, "horizon": 4, "test_size": 3, "out": "out"}
FLOW |= {"resolutions": [16], "epochs": 2, "batch_size": 8}

GROWING = """
from torch import nn
import opbench

@opbench.declare(normalise=False)
class Growing(nn.Module):
    def __init__(self, task):
        super().__init__()

    def forward(self, inputs):
        return 6 * inputs[:, -1:]
"""


def travelling(samples=12, frames=8):
    """Around 300, so that the data's units are not the model's."""
    generator = np.random.default_rng(0)
    places = (np.arange(32) - 2 * np.arange(frames)[:, None]) / 32 + generator.random(
        (samples, 1, 1)
    )
    return 300 + generator.uniform(50, 150, (samples, 1, 1)) * np.sin(2 * np.pi * places)


@pytest.fixture(autouse=True)
def flow(project, hurried):
    np.savez("flow.npz", u=travelling())


def test_a_loaded_model_rolls_out_to_the_tables_number_and_a_blow_up_spoils_nothing():
    Path("growing.py").write_text(GROWING)
    frame = opbench.run(models="net.py:build,growing.py:Growing,linear", unroll=2, **FLOW)
    by_name = {name: record for (name, *_), record in records().items()}
    inputs, targets = opbench.test_rows("out")
    assert np.allclose(inputs, travelling()[-3:, :2, ::2])
    assert np.allclose(targets[:, :, 0], travelling()[-3:, 2:6, ::2])
    with torch.no_grad():
        misses = opbench.load("out", "net").rollout(inputs, 4) - targets
        grown = opbench.load("out", "growing").rollout(inputs, 4)
    error = (misses.flatten(1).norm(dim=1) / targets.flatten(1).norm(dim=1)).mean()
    assert frame.set_index("model").test_rel_l2["net.py:build"] == pytest.approx(
        float(error), rel=1e-5
    )
    assert by_name["linear"].mean() < 1e-4
    assert by_name["linear"].mean(test=resolution_test(32)) < 1e-4

    blown = by_name["growing.py:Growing"]
    assert (blown.status, blown.rollout.blow_up, len(blown.rollout.rel_l2)) == ("diverged", 3, 2)
    assert "step 3" in table()
    torch.testing.assert_close(grown[:, 3], 6**4 * inputs[:, -1:])


def test_streamed_trajectories_give_the_same_result_bit_for_bit(monkeypatch):
    options = FLOW | {"models": "net.py:build", "pushforward": 1, "noise": 0.01, "debug": True}
    opbench.run(**options | {"out": "held"})
    monkeypatch.setattr(holding, "BLOCK_VALUES", 1)
    monkeypatch.setattr(holding, "HELD_SHARE", 0)
    opbench.run(**options)
    held, streamed = only_record("held"), only_record()
    assert (streamed.status, streamed.scores, streamed.rollout) == ("ok", held.scores, held.rollout)
    assert streamed.diagnostics == held.diagnostics
    assert weights(streamed) == weights(held, "held")


def test_an_interrupted_rollout_resumes_to_the_same_weights(monkeypatch):
    Path("net.py").write_text(NET + CHECKPOINT_EVERY_STEP)
    options = FLOW | {"models": "net.py:build", "pushforward": 1, "noise": 0.01}
    opbench.run(**options | {"out": "whole"})
    monkeypatch.setenv("STOP_AT", "17")
    with pytest.raises(KeyboardInterrupt):
        opbench.run(**options)
    monkeypatch.delenv("STOP_AT")
    opbench.run(**options)
    assert only_record().resumed_from_epoch
    assert weights(only_record()) == weights(only_record("whole"), "whole")


def test_a_folder_keeps_its_history_and_horizon_and_times_them_again():
    opbench.run(models="linear", **FLOW)
    with pytest.raises(opbench.InputError, match="horizon"):
        opbench.run(models="linear", **FLOW | {"horizon": 3})
    opbench.run("out/study.toml", out="again")
    assert only_record("again").scores == only_record().scores


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 7}, "2 frames given and 7 scored need 9, and the scored trajectories have 8"),
        ({"history": 8, "horizon": None}, "8 frames given and 1 scored need 9"),
        ({"unroll": 5, "pushforward": 2}, "need 9, and the training trajectories have 8"),
        ({"set": {"fno.unroll": 7}}, "lower --history, fno.bundle, fno.unroll"),
        ({"history": None, "horizon": None, "unroll": 2}, "--unroll is for rollouts"),
        (
            {"history": None, "horizon": None, "set": {"fno.noise": 0.1}},
            "fno.noise is for rollouts",
        ),
        ({"data": None, "axes": None, "suite": "burgers"}, "no trajectories"),
    ],
)
def test_what_cannot_be_rolled_out_is_refused_before_any_training(options, message):
    with pytest.raises(opbench.InputError, match=message):
        opbench.run(models="fno", **FLOW | options)
    assert not list(Path("out").glob("records/*"))


def test_a_horizon_of_zeros_is_refused():
    values = travelling()
    values[-1, 2:6] = 0
    np.savez("flow.npz", u=values)
    with pytest.raises(opbench.InputError, match="zero"):
        opbench.run(models="linear", **FLOW)


def test_what_an_operator_declares_for_rollouts_lapses_on_a_pair_of_times():
    declared = "import opbench\nbuild = opbench.declare(recipe={'noise': 0.1})(build)\n"
    Path("net.py").write_text(NET + declared)
    opbench.run(models="net.py:build", **FLOW | {"history": None, "horizon": None, "epochs": 1})
    assert (only_record().status, only_record().model.recipe.noise) == ("ok", 0)


FORCED = """
import numpy as np
import opbench

@opbench.suite(resolutions=(16,), periodic=True, history=2, lengths=(4.0,))
def forced(rng, points, *, time_step: float = 0.25, decay: float = 0.5):
    forcing, frames = rng.normal(size=(7, points)), [rng.normal(size=points)]
    for given in forcing[:-1]:
        frames.append(decay * frames[-1] + given)
    inside = np.arange(points) > rng.integers(2, 9)
    frames = np.where(inside, frames, np.nan)
    return {"input": rng.random(), "output": frames, "mask": inside, "forcing": forcing}
"""


def mean_error(frames, targets):
    return float(
        ((frames - targets).flatten(1).norm(dim=1) / targets.flatten(1).norm(dim=1)).mean()
    )


def test_a_suite_with_a_mask_and_a_forcing_is_trained_in_bundles_and_loaded():
    Path("forced.py").write_text(FORCED)
    sizes = {"epochs": 1, "train_size": 10, "test_size": 3, "out": "out", "debug": True}
    opbench.run("forced.py:forced", models="net.py:build,linear", set="net.bundle=3", **sizes)
    by_name = {name: record for (name, *_), record in records().items()}
    inputs, targets, forcing = opbench.test_rows("out")
    model = opbench.load("out", "net")
    with torch.no_grad():
        frames = model.rollout(inputs, 5, forcing=forcing)
    assert by_name["net.py:build"].mean() == pytest.approx(mean_error(frames, targets), rel=1e-5)
    assert torch.equal(frames != 0, targets != 0) and by_name["linear"].mean() < 1e-4
    task = model.task
    assert (task.spacing, task.time_step, task.parameters["decay"]) == ((0.25,), 0.25, 0.5)


def test_a_lead_time_has_two_scores_which_the_loaded_model_gives():
    options = {"lead_time": True, "set": "linear.lead_time=false", "transfer": "none"}
    opbench.run(models="net.py:build,linear", debug=True, **options, **FLOW)
    (inputs, targets), model = opbench.test_rows("out"), opbench.load("out", "net")
    assert mean_error(opbench.load("out", "linear").rollout(inputs, 4), targets) < 1e-4
    record = records()["net.py:build", 16, 0]
    for test, in_steps in ("test", False), (IN_STEPS, True):
        with torch.no_grad():
            error = mean_error(model.rollout(inputs, 4, in_steps=in_steps), targets)
        assert record.mean(test=test) == pytest.approx(error, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lead_time": True, "bundle": 2}, "--lead-time .* cannot be combined with --bundle"),
        ({"lead_time": True, "unroll": 2}, "--lead-time .* cannot be combined with --unroll"),
        ({"bundle": 4, "unroll": 2}, "8 trained on need 10, .* have 8; lower .*--bundle"),
    ],
)
def test_modes_that_do_not_go_together_are_refused_in_the_plan(options, message):
    with pytest.raises(opbench.InputError, match=message):
        opbench.run(models="persistence", **FLOW, **options)
