"""The harness leaves no trace in a model, saves all that it holds, and notices idle weights."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

import opbench
from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.study.local import Machine
from opbench.training.engine.step import Step
from opbench.training.fit import batches_of
from opbench.training.model import build_model
from opbench.training.optimisers import Schedule
from tests.studies import CHECKPOINT_EVERY_STEP, TINY, error_of, only_record, records, table, waves

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project", "hurried")]

TEMPLATE = """
import itertools, os, random, types
import numpy as np
import torch
from torch import nn

class Helper:
    def __init__(self, value): self.value = value

class Slotted:
    __slots__ = ("value",)

STEPS = 0
def bump():
    global STEPS
    STEPS += 1
    return STEPS

def counter():
    count = 0
    def advance():
        nonlocal count
        count += 1
        return count
    return advance

class Net(nn.Module):
    total = 0
    def __init__(self, task):
        super().__init__()
        self.mix = nn.Linear(16, 16)
        {init}
    def forward(self, inputs):
        if self.training and len(inputs) == 10 and os.path.exists("stop"):
            with open("stop", "a") as file:
                file.write(".")
            if os.path.getsize("stop") == 4:
                raise KeyboardInterrupt
        {advance}
        return self.mix(inputs) * (1 + 0.05 * torch.as_tensor({value}).float())
    {more}
"""

# How a model may count its calls, in either mode, or draw for itself.
STATEFUL = {
    "attribute": ("self.count = 0", "self.count += 1", "self.count"),
    "late effect": ("self.count = 0", "self.count += 1", "9 * (self.count > 14)"),
    "buffer": ("self.register_buffer('count', torch.zeros(()))", "self.count += 1", "self.count"),
    "non-persistent buffer": (
        "self.register_buffer('mean', torch.zeros(()), persistent=False)",
        "self.mean = 0.9 * self.mean + self.training * inputs.abs().mean()",
        "self.mean",
    ),
    "list": ("self.seen = []", "self.seen.append(len(inputs))", "len(self.seen)"),
    "array": ("self.sums = {'all': np.zeros(1)}", "self.sums['all'] += 1", "self.sums['all'][0]"),
    "own object": ("self.helper = Helper(0)", "self.helper.value += 1", "self.helper.value"),
    "slots": (
        "self.held = Slotted(); self.held.value = 0",
        "self.held.value += 1",
        "self.held.value",
    ),
    "class attribute": ("pass", "Net.total += 1", "Net.total"),
    "global": ("pass", "pass", "bump()"),
    "closure": ("self.advance = counter()", "pass", "self.advance()"),
    "generators": (
        "self.own = torch.Generator().manual_seed(1), np.random.default_rng(1), random.Random(1)",
        "first, second, third = self.own",
        "9 * (torch.rand((), generator=first) + second.random() + third.random())",
    ),
    "extra state": (
        "self.count = 0",
        "self.count += 1",
        "self.count",
        "def get_extra_state(self): return {'count': self.count}\n"
        "    def set_extra_state(self, state): self.count = state['count']",
    ),
}
UNSAVABLE = ("self.count = itertools.count()", "pass", "9 * (next(self.count) > 14)")
# Seven epochs have a point of the learning curve on the way.
SEVEN = {**TINY, "epochs": 7, "models": "mine.py:Net", "transfer": "none"}


def write_model(init="pass", advance="pass", value="0", more=""):
    source = TEMPLATE.format(init=init, advance=advance, value=value, more=more)
    Path("mine.py").write_text(source + CHECKPOINT_EVERY_STEP)
    return source


def plain_loop(source):
    """The test error after the recipe's steps, with nothing else ever run on the model."""
    exec(source, namespace := {"__name__": "plain"})
    inputs, targets = (torch.tensor(each[:50, None, ::2]).float() for each in waves().values())
    model, recipe = (
        build_model(namespace["Net"], Task((16,)), {}, seed=0, normalise=False),
        Recipe(epochs=7),
    )
    order = Step(model, Direct(), {"inputs": inputs}, recipe, "eager")
    adam = torch.optim.Adam(model.parameters(), weight_decay=1e-4)
    for epoch in range(7):
        adam.param_groups[0]["lr"] = 1e-3 * Schedule(recipe, 3).at(epoch, 0)[0]
        for batch in batches_of(order, 0, epoch):
            adam.zero_grad()
            misses = (model(inputs[batch]) - targets[batch]).norm(dim=-1)
            (misses / targets[batch].norm(dim=-1)).sum().backward()
            adam.step()
    return error_of(model.eval())


def interrupt():
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        opbench.run(**SEVEN)
    Path("stop").unlink()


@pytest.mark.parametrize("kind", STATEFUL)
def test_a_model_with_state_ends_as_in_a_plain_loop_also_after_a_resume_and_a_load(kind):
    expected = pytest.approx(plain_loop(write_model(*STATEFUL[kind])), rel=1e-5)
    interrupt()
    opbench.run(**SEVEN)
    record = only_record()
    assert (record.mean(), record.resumed_from_epoch) == (expected, 3)
    assert error_of(opbench.load("out")) == expected


def test_state_that_cannot_be_saved_starts_again_and_load_says_so():
    expected = pytest.approx(plain_loop(write_model(*UNSAVABLE)), rel=1e-5)
    interrupt()
    opbench.run(**SEVEN)
    assert (only_record().mean(), only_record().resumed_from_epoch) == (expected, 0)
    with pytest.raises(opbench.InputError, match="keeps state that cannot be saved"):
        opbench.load("out")


def test_a_run_that_cannot_be_saved_says_so_and_is_refused_too_short_a_limit(capsys):
    write_model(*UNSAVABLE)
    opbench.run(**SEVEN, dry_run=True, stop_after=60)
    assert "cannot be resumed, because model.count cannot be saved" in capsys.readouterr().out
    with pytest.raises(opbench.InputError, match=r"--stop-after 1 does not allow.*model\.count"):
        opbench.run(**SEVEN | {"epochs": 10**9}, stop_after=1)


@pytest.mark.parametrize("is_late", [False, True], ids=["too slow", "found on resuming"])
def test_a_run_that_cannot_be_saved_fails_at_a_limit_with_the_cause(monkeypatch, is_late):
    if is_late:
        made_late = "self.count += 1\n        if self.count == 4: self.gain = lambda: 9"
        write_model("self.count, self.gain = 0, int", made_late, "self.gain()")
        interrupt()
    else:
        write_model(*UNSAVABLE)
    # As on a cluster, where the command has no deadline.
    train = Machine.train
    monkeypatch.setattr(
        Machine,
        "train",
        lambda machine, jobs, *rest: train(
            machine, [replace(job, time_limit=600 if is_late else 0) for job in jobs], *rest
        ),
    )
    opbench.run(**SEVEN)
    assert only_record().failure.kind == "unsavable"
    assert not list(Path("out/work").glob("*.checkpoint"))


def test_a_checkpoint_that_does_not_bring_the_model_back_is_not_resumed_from(capsys):
    made_late = "if self.count == 4: self.gain = lambda: 9"
    source = write_model(
        "self.count, self.gain = 0, int", f"self.count += 1\n        {made_late}", "self.gain()"
    )
    interrupt()
    opbench.run(**SEVEN)
    assert "starts again: the model keeps state" in capsys.readouterr().out
    assert only_record().mean() == pytest.approx(plain_loop(source), rel=1e-5)


@pytest.mark.parametrize("normalise", [False, True])
def test_fitting_is_given_copies_of_the_samples(normalise):
    errors = []
    for change in ("pass", "inputs *= 3; targets /= targets.max()"):
        write_model(more=f"def fit_training_rows(self, inputs, targets): {change}")
        opbench.run(**{**SEVEN, "normalise": normalise})
        errors.append(only_record().mean())
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    ("fitted", "value"),
    [
        ("self.scale = float(targets.std())", "self.scale"),
        ("self.scale = targets.std(0)", "self.scale"),
        ("self.scale = targets.numpy().std()", "self.scale"),
        ("self.helper = Helper(targets.std())", "self.helper.value"),
        ("self.register_buffer('samples', targets[:, 0, 0].clone())", "self.samples.sum()"),
        ("self.scale = nn.Parameter(targets.std())", "self.scale"),
    ],
)
def test_load_brings_back_what_fitting_set(fitted, value):
    write_model(
        value=f"20 * {value}", more=f"def fit_training_rows(self, inputs, targets): {fitted}"
    )
    opbench.run(**SEVEN)
    assert error_of(opbench.load("out")) == pytest.approx(only_record().mean())


@pytest.mark.parametrize(
    ("buffer", "value"),
    [
        ("torch.randn(3, dtype=torch.complex128)", "self.odd.abs().sum()"),
        ("torch.rand(3, 3).to_sparse()", "self.odd.to_dense().sum()"),
    ],
    ids=["complex128", "sparse"],
)
def test_buffers_that_safetensors_lacks_are_saved_all_the_same(buffer, value):
    source = write_model(f"self.register_buffer('odd', {buffer})", "self.odd *= 1.01", value)
    interrupt()
    opbench.run(**SEVEN)
    assert (only_record().resumed_from_epoch, only_record().untimed) == (3, None)
    assert error_of(opbench.load("out")) == pytest.approx(plain_loop(source), rel=1e-5)


def test_a_model_that_cannot_be_saved_fails_before_it_trains():
    write_model(more="def get_extra_state(self): return torch.zeros(1, dtype=torch.uint3)")
    opbench.run(**SEVEN)
    assert (only_record().status, only_record().train_curve) == ("failed", [])


def test_layers_made_in_the_first_pass_are_counted_trained_resumed_and_loaded():
    made = "if self.late is None: self.late = nn.Linear(16, 16)\n        inputs = self.late(inputs)"
    write_model("self.late = None; self.mix.requires_grad_(False)", made)
    interrupt()
    opbench.run(**SEVEN)
    record = only_record()
    assert (record.parameters, record.resumed_from_epoch, record.untrained) == (2 * 272, 3, ())
    assert record.train_curve[-1] < 0.99 * record.train_curve[0]
    assert error_of(opbench.load("out")) == pytest.approx(record.mean())


@pytest.mark.parametrize(
    ("init", "advance", "note"),
    [
        (
            "self.unused = nn.Linear(2, 3)",
            "pass",
            "9 of its parameters never got a gradient (unused.bias, unused.weight).",
        ),
        (
            "self.lost = nn.Linear(16, 1)",
            "inputs = inputs + 0 * self.lost(inputs)",
            "17 of its parameters never got",
        ),
        (
            "self.layers = [nn.Linear(16, 16)]",
            "inputs = self.layers[0](inputs)",
            "It uses 272 weights that are not among",
        ),
        ("pass", "inputs = nn.Linear(16, 16)(inputs)", "It uses 272 weights that are not among"),
        (
            "self.count = 0",
            "self.count += 1\n        if self.count == 15: self.new = nn.Linear(1, 1)",
            "2 of its parameters were made during training",
        ),
    ],
    ids=["unused", "thrown away", "in a list", "made in every pass", "made late"],
)
def test_weights_that_training_never_reaches_are_noted_in_the_table(init, advance, note):
    write_model(init, advance)
    opbench.run(**SEVEN)
    assert note in table()


def test_weights_that_only_later_steps_reach_are_not_noted():
    late = "self.count += 1\n        inputs = self.late(inputs) if self.count > 15 else inputs"
    write_model("self.count, self.late = 0, nn.Linear(16, 16)", late)
    opbench.run(**SEVEN)
    assert only_record().untrained == ()


def test_seeds_that_a_model_overrides_are_marked():
    write_model("torch.manual_seed(0); self.mix.reset_parameters()")
    opbench.run(**SEVEN | {"models": "mine.py:Net,net.py:build,linear"}, seeds="0,1")
    marked = [line.split()[1] for line in table().splitlines() if "|" in line and "<sup>a" in line]
    assert (marked, len(records())) == (["Net"], 6)
    assert "Seeds 0, 1 gave the same initial weights" in table()
