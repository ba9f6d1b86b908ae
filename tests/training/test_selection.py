"""Averaged and best weights, budgets in steps and micro-batches, each against a plain loop."""

import copy
from functools import partial
from itertools import count, islice

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler, swa_utils

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.training.checkpoint import load_checkpoint, save_checkpoint
from opbench.training.engine.cuda_graphs import GraphStep
from opbench.training.engine.step import Step
from opbench.training.fit import Position, Stopped, batches_of, first_step, fit
from opbench.training.model import build_model
from opbench.training.selection import Validation
from opbench.training.traits import Traits
from tests.training.recorded_graph import record
from tests.training.test_optimisers import lbfgs
from tests.training.test_recipes import SAMPLES, relative

# Three batches in an epoch, the last one short.
BASE = {"epochs": 4, "batch_size": 4, "learning_rate": 0.05, "schedule": "constant"}
ENGINES = pytest.mark.parametrize("engine", ["eager", "graph"])


class Net(nn.Module):
    """It has complex weights, and may have batch norm."""

    def __init__(self, task, norm=True):
        super().__init__()
        self.lift, self.head = nn.Conv1d(1, 3, 1, bias=False), nn.Conv1d(3, 1, 1)
        self.norm = nn.BatchNorm1d(3) if norm else nn.Identity()
        self.phase = nn.Parameter(torch.randn(3, 17, dtype=torch.cfloat))

    def forward(self, inputs):
        hidden = torch.fft.irfft(torch.fft.rfft(self.lift(inputs)) * self.phase)
        return self.head(torch.tanh(self.norm(hidden)))


def step_of(engine="eager", build=Net, loss="rel_l2", make=None, options=None, **fields):
    model = build_model(build, Task((32,)), options or {}, seed=0, normalise=False)
    given = model, Direct(loss=loss), SAMPLES, Recipe(**BASE | fields)
    if engine == "graph":
        return GraphStep(*given, record)
    return Step(*given, engine, make_optimiser=make)


def batches(step):
    """The inputs and targets of each update in turn, without end."""
    for epoch in count():
        for batch in batches_of(step, 0, epoch):
            yield SAMPLES["inputs"][batch], SAMPLES["targets"][batch]


def plain_loop(step, updates, schedule=None, loss=relative):
    """Yields a twin of the step's model after each update."""
    model = copy.deepcopy(step.model.operator)
    adam = torch.optim.Adam(model.parameters(), BASE["learning_rate"], weight_decay=1e-4)
    scheduler = schedule and schedule(adam)
    for inputs, targets in islice(batches(step), updates):
        adam.zero_grad()
        loss(model(inputs), targets).backward()
        adam.step()
        if scheduler:
            scheduler.step()
        yield model


def refreshed(model, step, epoch):
    model = copy.deepcopy(model)
    swa_utils.update_bn([SAMPLES["inputs"][one] for one in batches_of(step, 0, epoch - 1)], model)
    return model


def assert_ends_as(step, expected, **options):
    list(fit(step, position := Position(), seed=0, **options))
    found = step.model.operator.state_dict()
    torch.testing.assert_close(found, expected.state_dict(), rtol=1e-3, atol=1e-4)
    assert step.fallback is None
    return position


def averages(step, updates, decay):
    """Yields torch's own average after each update."""
    averaged = swa_utils.AveragedModel(
        step.model.operator, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(decay)
    )
    for model in plain_loop(step, updates):
        averaged.update_parameters(model)
        yield copy.deepcopy(averaged.module)


def scripted(*figures):
    return Validation(iter(figures).__next__)


@ENGINES
def test_the_average_is_torchs_with_batch_norm_refreshed(engine):
    step = step_of(engine, ema=0.8)
    *_, expected = averages(step, 12, 0.8)
    # The learning curve and validation see the average too, and must leave training alone.
    assert_ends_as(step, refreshed(expected, step, 4), test_error=lambda: 1.0, curve_every=1)


@ENGINES
@pytest.mark.parametrize("ema", [None, 0.8])
def test_the_weights_of_the_best_epoch_are_kept(engine, ema):
    step = step_of(engine, select="best", ema=ema)
    *_, expected = averages(step, 9, ema) if ema else plain_loop(step, 9)
    # Of equal epochs the later is kept, although it is no improvement.
    validation = scripted(1.0, None, 1.0, 3.0)
    position = assert_ends_as(step, refreshed(expected, step, 3), validation=validation)
    assert (position.best_epoch, position.kept_epoch) == (1, 3)
    assert position.validation_curve == {1: 1.0, 3: 1.0, 4: 3.0}


def test_validation_judges_the_very_model_that_is_kept():
    step = step_of(select="best", ema=0.8)

    def error():
        return float(relative(step.model.eval()(SAMPLES["inputs"]), SAMPLES["targets"]).detach())

    list(fit(step, position := Position(), seed=0, validation=Validation(error, lambda x: -x)))
    assert position.best_epoch < 4
    assert error() == max(position.validation_curve.values())


@pytest.mark.parametrize(("select", "kept"), [("best", 3), ("last", 5)])
def test_patience_counts_the_epochs_since_the_best(select, kept):
    step = step_of(epochs=50, select=select, patience=2)
    *_, expected = plain_loop(step, 3 * kept)
    validation = scripted(None, None, 2.0, 2.5, None)
    position = assert_ends_as(step, refreshed(expected, step, kept), validation=validation)
    assert (position.epoch, position.best_epoch) == (5, 3)


def test_without_any_validation_figure_the_last_weights_are_kept():
    step = step_of(select="best", patience=1)
    *_, expected = plain_loop(step, 12)
    assert_ends_as(step, refreshed(expected, step, 4), validation=Validation(lambda: None))


@pytest.mark.parametrize(
    ("schedule", "plain"),
    [
        ("step", lambda adam: lr_scheduler.StepLR(adam, 2, 0.5)),
        ("cosine", lambda adam: lr_scheduler.CosineAnnealingLR(adam, 10)),
        ("one-cycle", lambda adam: lr_scheduler.OneCycleLR(adam, 0.05, 10)),
    ],
)
def test_the_schedule_runs_over_a_budget_of_steps(schedule, plain):
    step = step_of(steps=10, epochs=500, schedule=schedule)
    *_, expected = plain_loop(step, 10, plain)
    curve = assert_ends_as(step, refreshed(expected, step, 4)).train_curve
    # The last epoch has four samples, and its loss is the mean over those.
    assert len(curve) == 4
    assert curve[3] == pytest.approx(curve[2], rel=0.3)


def test_no_epochs_leave_nothing_to_step():
    model, recipe = step_of().model, Recipe(epochs=0, steps=5, ema=0.9, select="best")
    before = copy.deepcopy(model.state_dict())
    assert first_step(model, Direct(), SAMPLES, recipe, "tuned", Traits()) is None
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def refuse_whole_batches(layer, given):
    assert len(given[0]) <= 3


def mean_of_batch(predictions, targets):
    return (predictions - targets).square().mean()


def sum_of_batch(predictions, targets):
    return (predictions - targets).square().sum()


@ENGINES
@pytest.mark.parametrize(
    ("loss", "plain"),
    [
        ("rel_l2", relative),
        ("mse", mean_of_batch),
        *((one,) * 2 for one in (mean_of_batch, sum_of_batch)),
    ],
)
def test_micro_batches_add_up_to_the_batch(engine, loss, plain):
    step = step_of(engine, loss=loss, options={"norm": False}, micro_batch=3, epochs=2)
    *_, expected = plain_loop(step, 6, loss=plain)
    step.model.operator.register_forward_pre_hook(refuse_whole_batches)
    whole = step_of(loss=loss, options={"norm": False}, epochs=2)
    list(fit(whole, position := Position(), seed=0))
    assert assert_ends_as(step, expected).train_curve == pytest.approx(position.train_curve, 1e-4)


@pytest.mark.parametrize("loss", ["rel_l2", "mse"])
@pytest.mark.parametrize("term", ["weights", "mean", "sum", "each"])
def test_a_models_own_term_counts_as_in_the_whole_batch(loss, term):
    class Penalised(Net):
        def forward(self, inputs):
            self.outputs = super().forward(inputs)
            return self.outputs

        def extra_loss(self):
            each = self.outputs.square().mean((1, 2))
            terms = {"mean": each.mean(), "sum": each.sum(), "each": each}
            return terms.get(term, self.head.weight.square().sum())

    found = []
    for micro_batch in (None, 3):
        step = step_of(build=Penalised, loss=loss, options={"norm": False}, micro_batch=micro_batch)
        step.compute_gradients(torch.arange(4))
        found.append([weight.grad for weight in step.model.parameters()])
    torch.testing.assert_close(*found)


@pytest.mark.parametrize(
    "fields",
    [
        {"ema": 0.8, "select": "best", "patience": 2, "epochs": 9, "micro_batch": 3},
        {"optimiser": "soap", "steps": 14, "schedule": "one-cycle"},
        {"optimiser": "muon", "ema": 0.8, "steps": 5},
        {"make": lbfgs, "epochs": 1},
    ],
)
def test_stopping_after_every_step_changes_no_bit(tmp_path, fields):
    def finish(step, position, **options):
        figures = {1: 2.0, 2: 1.0}
        validation = Validation(lambda: figures.get(position.epoch, 3.0))
        list(fit(step, position, seed=0, validation=validation, **options))

    finish(straight := step_of("tuned", **fields), whole := Position())
    path = tmp_path / "checkpoint"
    for stops in count():
        step = step_of("tuned", **fields)
        position = load_checkpoint(path, step) if stops else Position()
        try:
            finish(step, position, save=partial(save_checkpoint, path, step, position), deadline=0)
            break
        except Stopped:
            pass
    # The last checkpoint follows the last epoch, and a run may be resumed from that one too.
    finish(again := step_of("tuned", **fields), load_checkpoint(path, again))
    assert stops > 1
    assert position == whole
    for one in (step, again):
        found, expected = one.model.state_dict(), straight.model.state_dict()
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
