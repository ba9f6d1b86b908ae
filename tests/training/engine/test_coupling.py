"""Samples that affect one another are found, kept in one batch, and scored alone."""

import pytest
import torch
from torch import nn

from opbench import Task
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.scoring.evaluate import score_test_set
from opbench.scoring.metrics import METRICS
from opbench.training.engine import step_plan
from opbench.training.engine.coupling import may_split, samples_interact
from opbench.training.model import build_model
from opbench.training.traits import find_traits

INPUTS = torch.randn(4, 1, 16, generator=torch.Generator().manual_seed(0))
SAMPLES = {"inputs": INPUTS, "targets": INPUTS.roll(1, -1) + 2}


class Net(nn.Module):
    """Adds `branch(hidden)` behind a gate, and has a head that starts as the gate does."""

    def __init__(self, branch, gate):
        super().__init__()
        self.lift, self.branch, self.head = nn.Conv1d(1, 4, 1), branch, nn.Conv1d(4, 1, 1)
        self.gate = nn.Parameter(torch.tensor(gate))
        nn.init.constant_(self.head.weight, gate)

    def forward(self, inputs):
        hidden = self.lift(inputs)
        return self.head(hidden + self.gate * self.branch(hidden))


def model_of(branch, gate=0.0):
    return build_model(lambda task: Net(branch, gate), Task((16,)), {}, seed=0, normalise=False)


class Remembering(nn.Module):
    """Keeps a running mean of what it has seen, in evaluation too."""

    mean = 0.0

    def forward(self, hidden):
        earlier, self.mean = self.mean, 0.5 * self.mean + hidden.detach().mean()
        return hidden - earlier


def written_in_place(hidden):
    result = hidden.clone()
    result[1:, 0].copy_(hidden[:-1, 0])
    return result


def clipped_gradient(hidden):
    hidden = hidden.clone()
    hidden.register_hook(lambda gradient: gradient / (gradient.norm() / 1e6).clamp_min(1))
    return hidden


def neighbours_in_one_graph(hidden):
    nodes = hidden.mT.flatten(0, 1)
    nearest = torch.cdist(hidden.mT, hidden.mT).topk(2, largest=False).indices[..., 1]
    nearest = (nearest + 16 * torch.arange(len(hidden))[:, None]).flatten()
    return torch.zeros_like(nodes).index_add(0, nearest, nodes).view(-1, 16, 4).mT


MIXING = {
    "batch statistics": nn.BatchNorm1d(4, track_running_stats=False),
    "guard": lambda h: h / (h.detach().abs().max() / 1e9).clamp_min(1),
    "nan_to_num": lambda h: h.nan_to_num().mean(0),
    "comparison": lambda h: (h > 1e9).float().mean(0),
    "where": lambda h: torch.where(h.abs().amax() > 1e9, h / 2, h),
    "unchosen": lambda h: torch.where(h > 1e9, h.mean(0), h),
    "any": lambda h: h * (h > 1e9).any(0),
    "count": lambda h: torch.cat([(h > 1e9).long()] * 2).sum(0),
    "sort": lambda h: h.sort(0).values[0],
    "nanmedian": lambda h: h.nanmedian(0).values,
    "argmax": lambda h: h.argmax(0).float(),
    "no_grad": torch.no_grad()(lambda h: h.mean(0)),
    "first": lambda h: h[:1],
    "last": lambda h: h[-1:],
    "spectrum": lambda h: torch.view_as_real(torch.fft.rfft(h).mean(0))[:, :1, 1],
    "in place": written_in_place,
    "batch_first forgotten": nn.TransformerEncoderLayer(16, 1, 4, dropout=0),
    "memory": Remembering(),
}
BRANCHING = {
    "if": lambda h: h / h.abs().max() if h.abs().max() > 30 else h,
    "numpy": lambda h: h - float(h.detach().numpy().mean()),
    "list": lambda h: h - h[0, 0].tolist()[0],
    "shape": lambda h: h * len(h[h > 0]),
}
RECURRENT = nn.LSTM(16, 16, batch_first=True)
APART = {
    "norm": nn.GroupNorm(1, 4),
    "nan_to_num": lambda h: torch.where(h > 0, h.nan_to_num(), h.sqrt().nan_to_num()),
    "sort": lambda h: h.gather(2, h.argsort(2)) + h.max(2, keepdim=True).values,
    "spectrum": lambda h: torch.fft.irfft(torch.fft.rfft(h)[..., :3], 16),
    "loop": lambda h: torch.stack([one - one.mean() for one in h]),
    "constant": lambda h: h * torch.ones(3).sum().item(),
    "attention": nn.TransformerEncoderLayer(16, 1, 4, dropout=0, batch_first=True),
    "recurrent": lambda h: RECURRENT(h)[0],
    "graph": neighbours_in_one_graph,
}


@pytest.mark.parametrize("name", MIXING)
def test_mixing_is_found_behind_a_shut_gate(name):
    model = model_of(MIXING[name])
    assert samples_interact(model, Direct(), SAMPLES)
    assert not may_split(model, Direct(), SAMPLES)


@pytest.mark.parametrize("name", BRANCHING)
def test_a_step_that_branches_on_a_value_is_not_split(name):
    assert not may_split(model_of(BRANCHING[name]), Direct(), SAMPLES)
    assert samples_interact(model_of(BRANCHING[name], gate=1.0), Direct(), SAMPLES)


@pytest.mark.parametrize("name", APART)
def test_samples_that_stay_apart_may_be_split(name):
    model = model_of(APART[name], gate=1.0)
    assert not samples_interact(model, Direct(), SAMPLES)
    assert may_split(model, Direct(), SAMPLES)


def test_a_branch_on_a_weight_or_a_hook_on_the_gradient_keeps_the_batch_whole():
    gated = model_of(lambda h: h.mean(0) if gated.operator.gate > 0.1 else h)
    assert not may_split(gated, Direct(), SAMPLES)
    assert not may_split(model_of(clipped_gradient), Direct(), SAMPLES)


def test_only_a_real_effect_of_other_samples_counts_as_interacting():
    model = model_of(nn.BatchNorm1d(4))
    assert not samples_interact(model, Direct(), SAMPLES)
    assert samples_interact(model, Direct(), SAMPLES, training=True)
    assert not samples_interact(model_of(torch.randn_like, gate=1.0), Direct(), SAMPLES)
    assert samples_interact(model_of(len, gate=1.0), Direct(), SAMPLES)
    checked = model_of(lambda h: h if h.isfinite().all() else None, gate=1.0)
    assert not samples_interact(checked, Direct(), SAMPLES)


@pytest.mark.parametrize(
    ("branch", "size"),
    [
        (torch.tanh, 1),
        (MIXING["batch statistics"], 20),
        (MIXING["guard"], 20),
        (BRANCHING["if"], 20),
    ],
)
def test_the_engine_splits_only_a_batch_whose_samples_stay_apart(monkeypatch, branch, size):
    monkeypatch.setattr(step_plan, "MICRO_BATCH_BYTES", 1)
    monkeypatch.setattr(step_plan, "OVERHEAD", 1e9)
    assert find_traits(model_of(branch), Direct(), SAMPLES, Recipe(), 20).micro_batch == size


@pytest.mark.parametrize(
    "branch", [MIXING["batch statistics"], MIXING["memory"], BRANCHING["numpy"], len]
)
def test_a_score_is_what_the_model_gives_for_the_sample_alone(branch):
    expected = []
    for inputs, targets in zip(INPUTS, SAMPLES["targets"], strict=True):
        model = model_of(Remembering() if isinstance(branch, Remembering) else branch, gate=1.0)
        expected.append(((model.eval()(inputs[None]) - targets).norm() / targets.norm()).item())
    found = score_test_set(
        model_of(branch, gate=1.0), Direct(), SAMPLES, [METRICS["rel_l2"]]
    ).scores
    assert found["rel_l2"] == pytest.approx(expected, rel=1e-5)


def test_a_model_that_cannot_take_one_sample_is_still_scored():
    squeezing = model_of(lambda h: h.squeeze().permute(0, 1, 2), gate=1.0)
    found = score_test_set(squeezing, Direct(), SAMPLES, [METRICS["rel_l2"]]).scores["rel_l2"]
    expected = score_test_set(
        model_of(lambda h: h, gate=1.0), Direct(), SAMPLES, [METRICS["rel_l2"]]
    ).scores["rel_l2"]
    assert found == pytest.approx(expected, rel=1e-5)
