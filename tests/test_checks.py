"""`opbench check` passes every built-in, and each of its checks can fail."""

import pytest
import torch
from torch import nn

import opbench
from opbench.operators.registry import registered


def outcomes(model, **options):
    return {each.name: each for each in opbench.check(model, **options)}


@pytest.mark.parametrize("name", registered())
def test_every_registered_operator_keeps_the_contract(name):
    found = outcomes(name)
    assert [str(each) for each in found.values() if each.outcome == "FAIL"] == []
    untrained = name in ("linear", "solver")
    assert found["learning"].outcome == ("skip" if untrained else "pass")
    assert untrained or found["host reads"].detail == "none found in its step"


@pytest.mark.parametrize("name", ["mcno", "fno", "linear", "deeponet", "unet", "galerkin"])
def test_planar_operators_keep_it_on_an_odd_planar_grid(name):
    assert [each for each in opbench.check(name, grid="9,9") if each.outcome == "FAIL"] == []


class Planted(nn.Module):
    def __init__(self, task, *, fault: str = "none"):
        super().__init__()
        self.fault = fault
        self.lift, self.mix, self.head = nn.Conv1d(1, 32, 1), nn.Linear(64, 64), nn.Conv1d(32, 1, 1)
        self.gate = nn.Parameter(torch.zeros(()))
        self.loose = torch.randn(()) if fault == "unsaved" else 0
        if fault == "unseeded":
            generator = torch.Generator()
            generator.seed()
            nn.init.normal_(self.mix.weight, std=0.1, generator=generator)

    def forward(self, inputs):
        hidden = self.lift(inputs)
        mixed = self.gate * self.mix(hidden)
        outputs = self.head(hidden + (0 if self.fault == "discarded" else mixed)) + self.loose
        match self.fault:
            case "shape":
                return outputs.mT
            case "batch":
                return outputs + 0.1 * inputs.mean(0)
            case "stuck":
                return 1e-4 * outputs
            case "reads":
                return outputs * (inputs.abs().max().item() > 0)
        return outputs


@pytest.mark.parametrize(
    ("fault", "failing"),
    [
        ("none", []),
        ("shape", ["output shape"]),
        ("discarded", ["gradients", "distant input"]),
        ("batch", ["independent samples"]),
        ("unseeded", ["same seed"]),
        ("unsaved", ["saved weights"]),
        ("stuck", ["learning"]),
        ("reads", []),
    ],
)
def test_a_planted_fault_fails_its_own_checks_and_no_other(fault, failing):
    found = outcomes(Planted, set={"Planted.fault": fault})
    assert [name for name, each in found.items() if each.outcome == "FAIL"] == failing
    assert ("uses item" in found["host reads"].detail) == (fault == "reads")


def test_it_says_whether_a_model_runs_on_another_grid():
    assert outcomes(Planted)["other grid"].detail.startswith("does not run")
    assert outcomes("linear")["other grid"].detail.startswith("runs on (128,)")
