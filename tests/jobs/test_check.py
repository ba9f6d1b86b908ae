"""`opbench check` passes every built-in, and each of its checks can fail."""

import re

import pytest
import torch
from torch import nn

import opbench
from opbench.config.names import registered
from tests.studies import CHECKOUT

pytestmark = pytest.mark.slow


def outcomes(model, **options):
    return {finding.name: finding for finding in opbench.check(model, **options)}


@pytest.mark.parametrize("name", registered())
def test_every_registered_operator_keeps_the_contract(name):
    found = outcomes(name)
    if name == "persistence":  # It is local on purpose.
        assert found.pop("distant input").outcome == "FAIL"
        assert found.pop("points: distant input").outcome == "FAIL"
    assert [str(finding) for finding in found.values() if finding.outcome == "FAIL"] == []
    untrained = name in ("linear", "persistence", "solver")
    assert found["learning"].outcome == ("skip" if untrained else "pass")
    assert untrained or found["host reads"].detail == "none found in its step"


@pytest.mark.parametrize("name", ["mcno", "fno", "linear", "deeponet", "unet", "galerkin"])
def test_planar_operators_keep_the_contract_on_an_odd_planar_grid(name):
    assert [
        finding for finding in opbench.check(name, grid="9,9") if finding.outcome == "FAIL"
    ] == []


@pytest.mark.parametrize(
    ("name", "grid", "sizes"),
    [
        ("ffno", "9,12", "width=16 layers=2"),
        ("ffno", "6,5,7", "width=8 layers=2 padding=2"),
        ("tfno", "9,12", "width=8 n_modes=6 layers=2"),
        ("tfno", "6,5,7", "width=8 n_modes=4 layers=2"),
        ("uno", "9,12", "width=8 n_modes=6 head_width=16"),
        ("uno", "6,5,7", "width=8 n_modes=4 head_width=16"),
        ("cno", "9,12", "levels=2 units=1 neck_units=1 head_width=16"),
        ("wno", "9,12", "width=16"),
        ("mwt", "8,8", "groups=1 modes=3 blocks=2"),
    ],
)
def test_small_forms_keep_the_contract_in_each_further_dimension(name, grid, sizes):
    found = outcomes(name, grid=grid, set=[f"{name}.{size}" for size in sizes.split()])
    assert [str(finding) for finding in found.values() if finding.outcome == "FAIL"] == []
    assert found["learning"].outcome == "pass"


class Planted(nn.Module):
    def __init__(self, task, *, fault: str = "none"):
        super().__init__()
        self.fault = fault
        self.lift, self.mix, self.head = nn.Conv1d(1, 32, 1), nn.Linear(64, 64), nn.Conv1d(32, 1, 1)
        self.gate = nn.Parameter(torch.zeros(()))
        self.loose = torch.randn(()).item() if fault == "unsaved" else 0
        if fault == "spare":
            self.placeholder = nn.Parameter(torch.rand(32))
        if fault == "dead norm":
            self.norm = nn.LayerNorm(64)
        self.listed = [nn.Conv1d(1, 1, 1) if fault == "listed" else nn.Identity()]
        if fault == "listed":
            nn.init.ones_(self.listed[0].weight)
        if fault == "unseeded":
            generator = torch.Generator()
            generator.seed()
            nn.init.normal_(self.mix.weight, std=0.1, generator=generator)

    def forward(self, inputs):
        hidden = self.lift(self.listed[0](inputs))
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
        ("spare", []),
        ("dead norm", ["gradients"]),
        ("listed", ["gradients"]),
    ],
)
def test_a_planted_fault_fails_its_own_checks_and_no_other(fault, failing):
    found = outcomes(Planted, set={"Planted.fault": fault})
    assert [name for name, finding in found.items() if finding.outcome == "FAIL"] == failing
    said = re.fullmatch(r"Planted.forward:\d+ reads values .* eagerly", found["host reads"].detail)
    assert bool(said) == (fault == "reads")


def test_a_model_that_samples_and_has_a_training_loss_passes_with_a_note():
    found = outcomes(str(CHECKOUT / "examples/refiner.py:build"), set={"refiner.width": 16})
    assert not [name for name, finding in found.items() if finding.outcome == "FAIL"]
    assert "--ensemble" in found["saved weights"].detail
    assert found["learning"].detail.startswith("its training_loss fell")


@opbench.declare(points=True)
class PlantedOnPoints(nn.Module):
    def __init__(self, task, *, fault: str = "none"):
        super().__init__()
        if task.dimension != 3:
            raise opbench.Unsupported("only for solids")
        self.fault = fault
        self.lift, self.head = nn.Conv1d(task.in_channels + 3, 32, 1), nn.Conv1d(32, 1, 1)

    def forward(self, inputs, points):
        points = points[:1].expand_as(points) if self.fault == "first geometry" else points
        hidden = self.lift(torch.cat([inputs, points], 1))
        around = hidden.roll(1, 2) if self.fault == "order" else hidden.mean(2, keepdim=True)
        return self.head(hidden + 0.1 * around)


@pytest.mark.parametrize(
    ("fault", "failing"),
    [("none", []), ("order", ["order of points"]), ("first geometry", ["independent samples"])],
)
def test_a_points_operator_is_checked_on_scattered_points(fault, failing):
    found = outcomes(PlantedOnPoints, set={"PlantedOnPoints.fault": fault})
    assert [name for name, finding in found.items() if finding.outcome == "FAIL"] == failing
    assert found["other grid"].detail == "runs on 256 scattered points in 3-D too"


def test_a_spare_vector_is_noted():
    found = outcomes(Planted, set={"Planted.fault": "spare"})["gradients"]
    assert (found.outcome, "placeholder" in found.detail) == ("note", True)


@pytest.mark.parametrize("fails_in", ["build", "forward"])
def test_a_planar_model_that_just_fails_in_one_dimension_is_checked_in_two(fails_in):
    def build(task):
        height, width = task.grid if fails_in == "build" else (16, 16)
        mixing = nn.Flatten(2), nn.Linear(height * width, 256), nn.Unflatten(2, (16, 16))
        return nn.Sequential(nn.Conv2d(1, 8, 1), *mixing, nn.Conv2d(8, 1, 1))

    found = outcomes(build)
    assert [finding for finding in found.values() if finding.outcome == "FAIL"] == []
    assert "16, 16" in found["output shape"].detail
    assert found["dimensions"].detail.startswith("fails on (64,)")


def test_the_check_says_whether_a_model_runs_on_another_grid():
    assert outcomes(Planted)["other grid"].detail.startswith("does not run")
    assert outcomes("linear")["other grid"].detail.startswith("runs on (128,)")
