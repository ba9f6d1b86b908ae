"""SOAP, Muon and optimisers with a closure, each against a plain version written here."""

import copy

import pytest
import torch
from torch import nn

from opbench.core.errors import Diverged
from opbench.core.recipe import Recipe
from opbench.objectives.direct import Direct
from opbench.training import soap
from opbench.training.engine.cuda_graphs import GraphStep
from opbench.training.engine.step import Step
from opbench.training.fit import Position, batches_of, fit
from opbench.training.muon import Muon
from opbench.training.optimisers import users_optimiser
from opbench.training.soap import Soap
from tests.training.recorded_graph import record
from tests.training.test_recipes import BASE, SAMPLES, flat, relative, small

RECIPE = Recipe(learning_rate=0.02, weight_decay=0.1)


def real(tensor):
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class PlainSoap:
    """The published algorithm for one weight, an axis at a time."""

    def __init__(self, weight, longest):
        self.weight, self.updates = real(weight), 0
        self.mean, self.square = torch.zeros_like(self.weight), torch.zeros_like(self.weight)
        axes = range(self.weight.ndim if weight.ndim > 1 else 0)
        self.covariances = {axis: 0 for axis in axes if self.weight.shape[axis] <= longest}
        self.bases = None

    def project(self, values, side=0):
        for axis, basis in self.bases.items():
            values = torch.tensordot(values, basis, ([axis], [side])).movedim(-1, axis)
        return values

    def step(self, gradient, rate):
        gradient = real(gradient)
        if self.bases is not None:
            self.updates += 1
            rotated, correction = self.project(gradient), 1 - 0.95**self.updates
            self.mean = 0.95 * self.mean + 0.05 * rotated
            self.square = 0.95 * self.square + 0.05 * rotated**2
            direction = self.project(self.mean / (self.square.sqrt() + 1e-8), side=1)
            self.weight -= rate * correction**0.5 / correction * direction
            self.weight -= rate * RECIPE.weight_decay * self.weight
        for axis, covariance in self.covariances.items():
            rows = gradient.movedim(axis, 0).flatten(1)
            self.covariances[axis] = 0.95 * covariance + 0.05 * rows @ rows.T
        if self.bases is None:
            found = self.covariances.items()
            self.bases = {axis: torch.linalg.eigh(one)[1].flip(1) for axis, one in found}
        elif self.updates % 10 == 0:
            mean = self.project(self.mean, side=1)
            for axis, covariance in self.covariances.items():
                basis = self.bases[axis]
                order = torch.diag(basis.T @ covariance @ basis).argsort(descending=True)
                self.square = self.square.index_select(axis, order)
                self.bases[axis] = torch.linalg.qr(covariance @ basis[:, order]).Q
            self.mean = self.project(mean)


def weights_of_all_kinds():
    """No axis is longer than the others together, so that the first bases are unique."""
    torch.manual_seed(0)
    shapes = [(5, 5), (5, 5), (5, 5), (5, 5, 1), (8, 7, 3, 3), (6,), (6,), ()]
    weights = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    weights += [torch.randn(shape, dtype=torch.complex128) for shape in [(4, 3, 5), (3,)]]
    weights.append(torch.randn(5, 4, 3, dtype=torch.complex128).permute(1, 2, 0))
    return nn.ParameterList(weights)


def has_gradient(number, step):
    """The second weight has one at times, and the third never."""
    return number != 2 and (number != 1 or step % 4 > 0)


@pytest.mark.parametrize("longest", [10_000, 7])
def test_soap_is_the_published_algorithm(monkeypatch, longest):
    monkeypatch.setattr(soap, "LONGEST_AXIS", longest)
    monkeypatch.setattr(soap, "FEW_ENTRIES", min(longest, soap.FEW_ENTRIES))
    weights, twins = weights_of_all_kinds(), weights_of_all_kinds().requires_grad_(False)
    optimiser, plain = Soap(weights, RECIPE), [PlainSoap(twin, longest) for twin in twins]
    for step in range(24):
        optimiser.set_rate(0.9**step, momentum=0.5)
        optimiser.clear_gradients()
        for number, weight in enumerate(weights):
            if has_gradient(number, step):
                weight.grad = torch.randn_like(weight) + weight.detach()
                plain[number].step(weight.grad, RECIPE.learning_rate * 0.9**step)
        optimiser.step()
        optimiser.between_steps()
    torch.testing.assert_close(list(weights), list(twins), rtol=1e-8, atol=1e-8)
    assert torch.equal(weights[2], weights_of_all_kinds()[2])


def test_soap_solves_what_adam_cannot_scale_away():
    """A complex least-squares problem whose poor conditioning lies along no axis."""
    torch.manual_seed(0)
    basis = torch.linalg.qr(torch.randn(8, 8)).Q
    factor = (basis * torch.logspace(0, -2, 8) @ basis.T).cfloat()
    wanted, losses = torch.randn(8, 6, dtype=torch.cfloat), []
    recipe = Recipe(learning_rate=0.1, weight_decay=0)
    for make in (Soap, lambda *given: users_optimiser(torch.optim.Adam, *given)):
        weights = nn.ParameterList([torch.zeros_like(wanted)])
        optimiser = make(weights, recipe)
        for step in range(300):
            optimiser.set_rate(1 - step / 300)
            optimiser.clear_gradients()
            (loss := (factor @ (weights[0] - wanted)).abs().square().sum()).backward()
            optimiser.step()
            optimiser.between_steps()
        losses.append(float(loss.detach()))
    assert losses[0] < losses[1] / 100


def test_muon_is_torchs_on_matrices_and_adamw_on_the_rest():
    weights, twins = weights_of_all_kinds(), weights_of_all_kinds().requires_grad_(False)
    optimiser, plain = Muon(weights, RECIPE, fused=True), []

    def seen(tensor):
        return real(tensor).flatten(1).clone() if tensor.ndim > 1 else tensor.clone()

    held = list(map(seen, twins))
    for twin, copied in zip(twins, held, strict=True):
        settings = {"lr": RECIPE.learning_rate, "weight_decay": RECIPE.weight_decay}
        if twin.ndim > 1:
            plain.append(torch.optim.Muon([copied], adjust_lr_fn="match_rms_adamw", **settings))
        else:
            plain.append(torch.optim.AdamW([copied], **settings))
    for step in range(6):
        optimiser.set_rate(0.9**step, momentum=0.5)
        optimiser.clear_gradients()
        for number, weight in enumerate(weights):
            if has_gradient(number, step):
                weight.grad = torch.randn_like(weight)
                held[number].grad = seen(weight.grad)
                plain[number].param_groups[0]["lr"] = RECIPE.learning_rate * 0.9**step
                plain[number].step()
        optimiser.step()
    torch.testing.assert_close([seen(weight.detach()) for weight in weights], held)


@pytest.mark.parametrize("kind", [Soap, lambda *given: Muon(*given, fused=True)])
@pytest.mark.parametrize("shape", [(3,), (3, 3)])
def test_a_model_may_have_only_vectors_or_only_matrices(kind, shape):
    optimiser = kind(weights := nn.ParameterList([torch.ones(shape)]), RECIPE)
    for _ in range(2):
        weights[0].grad = torch.ones(shape)
        optimiser.step()
        optimiser.between_steps()
    assert weights[0].sum() < 0.995 * weights[0].numel()


@pytest.mark.parametrize("optimiser", ["soap", "muon"])
def test_a_graph_replays_the_step_under_a_moving_rate(optimiser):
    recipe = Recipe(**BASE, optimiser=optimiser, schedule="one-cycle", clip=1.0)
    graph = GraphStep(small(), Direct(), SAMPLES, recipe, record)
    eager, start = Step(small(), Direct(), SAMPLES, recipe, "tuned"), flat(graph.model)
    for step in (graph, eager):
        list(fit(step, Position(), seed=0))
    assert (graph.engine, graph.fallback) == ("graph", None)
    moved = (flat(eager.model) - start).norm()
    assert (flat(graph.model) - flat(eager.model)).norm() < 1e-2 * moved


def test_soap_reports_a_loss_that_is_not_finite():
    samples = SAMPLES | {"inputs": SAMPLES["inputs"] * torch.nan}
    step = Step(small(), Direct(), samples, Recipe(batch_size=1, optimiser="soap"), "eager")
    with pytest.raises(Diverged):
        list(fit(step, Position(), seed=0))


class Sharpness(torch.optim.SGD):
    """It climbs along the gradient that it finds, and descends along the one that it meets."""

    def step(self, closure=None):
        weights = self.param_groups[0]["params"]
        climbs = [0.05 * weight.grad for weight in weights]
        for weight, climb in zip(weights, climbs, strict=True):
            weight.data += climb
        closure()
        for weight, climb in zip(weights, climbs, strict=True):
            weight.data -= climb
        super().step()


def lbfgs(parameters):
    return torch.optim.LBFGS(parameters, max_iter=3, line_search_fn="strong_wolfe")


@pytest.mark.parametrize("make", [lbfgs, lambda parameters: Sharpness(parameters, 0.01)])
def test_an_optimiser_with_a_closure_trains_as_in_a_plain_loop(make):
    recipe = Recipe(epochs=1, batch_size=4, schedule="constant")
    step = Step(small(), Direct(), SAMPLES, recipe, "tuned", make_optimiser=make)
    twin, losses = copy.deepcopy(step.model), []
    optimiser, start = make(twin.parameters()), flat(twin)
    for batch in batches_of(step, 0, 0):

        def closure(batch=batch):
            twin.zero_grad()
            (loss := relative(twin(SAMPLES["inputs"][batch]), SAMPLES["targets"][batch])).backward()
            for weight in twin.parameters():
                weight.grad = weight.grad.contiguous()
            return loss.detach()

        losses.append(closure())
        optimiser.step(closure)
    list(fit(step, position := Position(), seed=0))
    assert (flat(step.model) - flat(twin)).norm() < 1e-3 * (flat(twin) - start).norm()
    assert position.train_curve == pytest.approx([float(sum(losses)) / 10], rel=1e-4)


def test_a_closure_that_is_called_at_once_costs_no_second_pass():
    model, passes = small(), []
    model.operator.register_forward_hook(lambda *_: passes.append(1))
    step = Step(model, Direct(), SAMPLES, RECIPE, "tuned", make_optimiser=torch.optim.SGD)
    step(torch.arange(4))
    assert len(passes) == 1


def test_a_group_may_keep_its_momentum_from_cycling():
    def make(model, lr):
        groups = [{"params": [model[0]], "cycle_momentum": False}, {"params": [model[1]]}]
        return torch.optim.Adam(groups, lr, betas=(0.7, 0.99))

    optimiser = users_optimiser(make, weights_of_all_kinds(), RECIPE)
    optimiser.set_rate(0.5, momentum=0.85)
    assert [group["betas"] for group in optimiser.inner.param_groups] == [(0.7, 0.99), (0.85, 0.99)]


@pytest.mark.parametrize(("name", "lengths"), [("soap", {3, 513}), ("soap-512", {3})])
def test_soap_512_gives_no_basis_to_a_longer_axis(name, lengths):
    state = Soap(torch.nn.Linear(513, 3), Recipe(optimiser=name)).tensors()
    assert {value.shape[-1] for key, value in state.items() if "basis" in key} == lengths
