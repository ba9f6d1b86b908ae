"""Optimisers and learning-rate schedules: torch's own, behind the interface that training needs."""

import inspect
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import lr_scheduler

from ..core.recipe import Recipe
from .state.members import held_values
from .state.saving import Tracked, decode

# A user's optimiser: its class, or a function that makes one.
Maker = Callable[..., torch.optim.Optimizer]
# Computes a batch's gradients, and returns its loss.
Closure = Callable[[], Tensor]
# torch's default share of rising steps, for a one-cycle schedule without --warmup.
ONE_CYCLE_RISE = 0.3


class Optimiser(ABC):
    """Moves a module's trainable weights. It clips gradients, and has a rate and a state."""

    # All the state of a user's optimiser.
    tracked: Tracked | None = None
    # Any so many steps in a row do the same work. None if that is not known.
    period: int | None = 1

    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        self.parameters = [weight for weight in module.parameters() if weight.requires_grad]
        self.clip = recipe.clip

    @abstractmethod
    def set_rate(self, share: float, momentum: float | None = None) -> None:
        """Set the rate to a share of its peak, and the momentum if the optimiser lets it cycle."""

    def clear_gradients(self) -> None:
        for tensor in self.parameters:
            tensor.grad = None

    def step(self, loss: Tensor | None = None, again: Closure | None = None) -> None:
        """Update the weights from their gradients, which are those of `loss`.

        `again` computes both anew, for an optimiser that tries other weights within a step.
        """
        self._clip()
        self._update()

    def between_steps(self) -> None:  # noqa: B027
        """Called after every step, for work that a graph cannot replay."""

    def _clip(self) -> None:
        if self.clip:
            # torch cannot scale a lazy conjugate, which a model's `weight.conj()` leaves.
            for weight in self.parameters:
                if weight.grad is not None and weight.grad.is_conj():
                    weight.grad = weight.grad.resolve_conj()
            nn.utils.clip_grad_norm_(self.parameters, self.clip)

    @abstractmethod
    def _update(self) -> None: ...

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]:
        """The live moments and step counts, under names such as "3.exp_avg"."""

    def saved(self) -> tuple[dict[str, Tensor], Any]:
        """The tensors and the JSON data that a checkpoint needs beside what is `tracked`."""
        return {name: value.cpu() for name, value in self.tensors().items()}, None

    @abstractmethod
    def load(self, tensors: dict[str, Tensor], tree: Any) -> None:
        """Load a saved state. This may replace its tensors, so do it before a graph is captured."""


class DeviceRate(Optimiser):
    """An optimiser whose rate is a tensor, which a graph reads anew. Its momentum never cycles."""

    def __init__(self, module: nn.Module, recipe: Recipe) -> None:
        super().__init__(module, recipe)
        self._peak, self.weight_decay = recipe.learning_rate, recipe.weight_decay
        self.live_rate = torch.full(
            (), self._peak, dtype=torch.float64, device=self.parameters[0].device
        )

    def set_rate(self, share: float, momentum: float | None = None) -> None:
        self.live_rate.fill_(self._peak * share)


class _Wrapped(Optimiser):
    """Any of torch's kind of optimiser."""

    def __init__(self, module: nn.Module, recipe: Recipe, inner: torch.optim.Optimizer) -> None:
        super().__init__(module, recipe)
        self.inner = inner
        # A user's optimiser may give each group its own rate. The schedule scales them all.
        self._peaks = [float(group["lr"]) for group in inner.param_groups]
        # The share of the peak rate and the momentum that were set last.
        self._set: tuple[float, float | None] = (1.0, None)

    def set_rate(self, share: float, momentum: float | None = None) -> None:
        if self._set == (share, momentum):
            return
        self._set = share, momentum
        for group, peak in zip(self.inner.param_groups, self._peaks, strict=True):
            group["lr"] = _assigned(group["lr"], peak * share)
            if momentum is None or not group.get("cycle_momentum", True):
                continue
            if "betas" in group:
                group["betas"] = _assigned(group["betas"][0], momentum), *group["betas"][1:]
            elif "momentum" in group:
                group["momentum"] = _assigned(group["momentum"], momentum)

    def _update(self) -> None:
        self.inner.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{index}.{name}": value
            for index, state in self.inner.state_dict()["state"].items()
            for name, value in state.items()
            if isinstance(value, Tensor)
        }


class _Users(_Wrapped):
    """A user's optimiser. It finds the gradients ready, and also gets a closure if it takes one."""

    period = None

    def __init__(self, module: nn.Module, recipe: Recipe, inner: torch.optim.Optimizer) -> None:
        super().__init__(module, recipe, inner)
        self.tracked = Tracked("optimiser", inner, module)
        self._closure = inspect.signature(inner.step).parameters.get("closure")

    def step(self, loss: Tensor | None = None, again: Closure | None = None) -> None:
        if self._closure is None:
            super().step()
            return
        self._ready_gradients()
        given, is_first = self._norms(), True

        def closure() -> Tensor:
            nonlocal is_first
            # Most optimisers call it at once, for the very pass that has just been made.
            is_repeat, is_first = is_first and torch.equal(given, self._norms()), False
            if is_repeat or again is None:
                return torch.zeros(()) if loss is None else loss
            with torch.enable_grad():
                found = again()
            self._ready_gradients()
            return found

        self.inner.step(closure=closure)  # type: ignore[arg-type]

    def _ready_gradients(self) -> None:
        self._clip()
        if self._closure and self._closure.default is self._closure.empty:
            # LBFGS takes flat views, which a spectral weight's gradient may not allow.
            for weight in self.parameters:
                if weight.grad is not None and not weight.grad.is_sparse:
                    weight.grad = weight.grad.resolve_conj().contiguous()

    @torch.no_grad()
    def _norms(self) -> Tensor:
        """The norms of the weights and their gradients, which show a change to either."""
        gradients = (weight.grad for weight in self.parameters if weight.grad is not None)
        tensors = [held_values(tensor) for tensor in (*self.parameters, *gradients)]
        real = [real_view(tensor.resolve_conj(), tensor) for tensor in tensors]
        return torch.stack(torch._foreach_norm(real))

    def saved(self) -> tuple[dict[str, Tensor], Any]:
        return {}, {"set": self._set}

    def load(self, tensors: dict[str, Tensor], tree: Any) -> None:
        if isinstance(tree, dict):
            # Setting the rate anew would undo what the optimiser's own scheduler has made of it.
            self._set = tuple(tree["set"])
            return
        # Release 0.2.0 saved the `state_dict` and the public attributes.
        device = self.parameters[0].device
        listed = [tensors[str(index)] for index in range(len(tensors))]
        state, attributes = decode(tree, listed, {device.type: device}, None)
        self.inner.load_state_dict(state)
        vars(self.inner).update(attributes)
        self._set = (-1.0, None)


class Adam(_Wrapped):
    """Adam or AdamW on real, contiguous views of the parameters, which the fused kernel needs.

    Real and imaginary parts keep separate moments, as they do in torch's plain Adam.
    """

    def __init__(
        self, module: nn.Module, recipe: Recipe, *, fused: bool, replayed: bool = False
    ) -> None:
        trainable = [weight for weight in module.parameters() if weight.requires_grad]
        self.views, device = (
            [real_view(weight, weight) for weight in trainable],
            trainable[0].device,
        )

        def number(value: float) -> Any:
            # A graph would freeze a float; it reads a tensor again on every replay.
            return torch.tensor(value, device=device) if replayed else value

        inner = (torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam)(
            self.views,
            lr=number(recipe.learning_rate),
            weight_decay=recipe.weight_decay,
            fused=(fused and all(view.is_contiguous() for view in self.views)) or None,
            capturable=replayed and device.type != "cpu",
        )
        self._cycle = _Cycle(inner) if replayed and recipe.schedule == "one-cycle" else None
        # Adam warns of any step outside a capture, and every capture needs some.
        vars(inner)["_warned_capturable_if_run_uncaptured"] = True
        super().__init__(module, recipe, inner)
        self._peaks = [recipe.learning_rate]

    def set_rate(self, share: float, momentum: float | None = None) -> None:
        if not self._cycle:
            super().set_rate(share, momentum)
            return
        self._cycle.rate.fill_(self._peaks[0] * share)
        if momentum is not None:
            self._cycle.momentum.fill_(momentum)

    def clear_gradients(self) -> None:
        for tensor in (*self.parameters, *self.views):
            tensor.grad = None

    def _update(self) -> None:
        for parameter, view in zip(self.parameters, self.views, strict=True):
            if view is not parameter and parameter.grad is not None:
                view.grad = real_view(parameter.grad.resolve_conj(), parameter).contiguous()
        (self._cycle or self.inner).step()

    def load(self, tensors: dict[str, Tensor], tree: Any) -> None:
        """Only the moments are saved, so a run can be resumed with another engine or device."""
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, value in tensors.items():
            index, name = key.split(".")
            state[int(index)][name] = value
        self.inner.load_state_dict({**self.inner.state_dict(), "state": state})
        if self._cycle:
            self._cycle.split(lambda weight: float(self.inner.state.get(weight, {}).get("step", 0)))


class _Cycle:
    """Adam with a momentum that a graph reads anew, in a few kernels for all the weights.

    The fused kernel takes its momentum only as a float, b. Adam's mean for another momentum, c, is
    that kernel's mean if it is multiplied by c (1 - b) / (b (1 - c)) before, and by
    (1 - c) / (1 - b) after. The rate makes up for that factor and for the bias correction.
    """

    def __init__(self, adam: torch.optim.Optimizer) -> None:
        self._adam, (group,) = adam, adam.param_groups
        self.rate: Tensor = group["lr"].clone()
        self.momentum = torch.full_like(self.rate, group["betas"][0])
        # AdamW's decay goes by the true rate, so it is applied here.
        self._decay = group["weight_decay"] if group["decoupled_weight_decay"] else 0
        group["weight_decay"] -= self._decay
        # Weights that have had the same number of updates, and so have one bias correction.
        self._cohorts: list[list[Tensor]] = [group["params"]]

    def split(self, key: Callable[[Tensor], object]) -> None:
        """Part the weights that differ in this key, for good."""
        parts = defaultdict(list)
        for place, cohort in enumerate(self._cohorts):
            for weight in cohort:
                parts[place, key(weight)].append(weight)
        self._cohorts = list(parts.values())

    @torch.no_grad()
    def step(self) -> None:
        self.split(lambda weight: weight.grad is None)
        (group,), state = self._adam.param_groups, self._adam.state
        everything, fixed = group["params"], group["betas"][0]
        after = (1 - self.momentum) / (1 - fixed)
        for cohort in (one for one in self._cohorts if one[0].grad is not None):
            count = state.get(cohort[0], {}).get("step", 0) + 1
            if means := [state[weight]["exp_avg"] for weight in cohort if state.get(weight)]:
                torch._foreach_mul_(means, self.momentum / (fixed * after))
            if self._decay:
                torch._foreach_mul_(cohort, 1 - self.rate * self._decay)
            group["lr"].copy_(self.rate * after * (1 - fixed**count) / (1 - self.momentum**count))
            group["params"] = cohort
            try:
                self._adam.step()
            finally:
                group["params"] = everything
            torch._foreach_mul_([state[weight]["exp_avg"] for weight in cohort], after)


def users_optimiser(make: Maker, module: nn.Module, recipe: Recipe) -> Optimiser:
    """Make a user's optimiser from the parameters, or from the module if it asks for that."""
    first = next(iter(inspect.signature(make).parameters), "")
    trainable = [weight for weight in module.parameters() if weight.requires_grad]
    settings = {name: getattr(recipe, field) for field, name in _taken(make)}
    inner = make(module if first in ("model", "module") else trainable, **settings)
    if not isinstance(inner, torch.optim.Optimizer):
        raise TypeError(f"the optimiser returned {type(inner).__name__}, not a torch Optimizer")
    return _Users(module, recipe, inner)


def ignored_settings(make: Maker) -> list[str]:
    """The recipe's fields that a user's optimiser does not take."""
    return [name for name in ("learning_rate", "weight_decay") if name not in dict(_taken(make))]


def _taken(make: Maker) -> Iterator[tuple[str, str]]:
    """Each recipe field that a user's optimiser takes, with the name of its parameter."""
    own = inspect.signature(make).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own.values())
    for names in (("lr", "learning_rate"), ("weight_decay",)):
        named = [name for name in names if name in own]
        if named or takes_any:
            yield names[-1], (named or names)[0]


def _assigned(held: Tensor | float, value: float) -> Tensor | float:
    return held.fill_(value) if isinstance(held, Tensor) else value


def real_view(tensor: Tensor, like: Tensor) -> Tensor:
    """`tensor`'s memory as real numbers, with its axes in the order in which `like` stores them."""
    if like.is_contiguous() and not like.is_complex():
        return tensor
    view = tensor.detach().permute(sorted(range(like.ndim), key=like.stride, reverse=True))
    return torch.view_as_real(view) if view.is_complex() else view


class Schedule:
    """The learning rate as a function of the step alone, so that resuming cannot restart it."""

    def __init__(self, recipe: Recipe, epoch_steps: int) -> None:
        self._recipe, self._epoch_steps = recipe, epoch_steps
        total = recipe.steps or recipe.epochs * epoch_steps
        self._warm = 0 if recipe.schedule == "one-cycle" else int(recipe.warmup * total + 1e-9)
        moving = recipe.schedule in ("cosine", "one-cycle")
        self._table = _tabulated(recipe, total - self._warm) if moving else None

    def at(self, epoch: int, batch: int) -> tuple[float, float | None]:
        """A share of the recipe's rate, and the momentum if the schedule moves that too."""
        recipe, step = self._recipe, epoch * self._epoch_steps + batch
        share, momentum = 1.0, None
        if self._table is not None:
            share, cycled = self._table[max(step - self._warm, 0)].tolist()
            momentum = cycled if recipe.schedule == "one-cycle" else None
        elif recipe.schedule == "step" and recipe.steps:
            share = 0.5 ** (step * recipe.stages // recipe.steps)
        elif recipe.schedule == "step":
            share = 0.5 ** (epoch * recipe.stages // recipe.epochs)
        return share * min(1, (step + 1) / max(self._warm, 1)), momentum


def _tabulated(recipe: Recipe, steps: int) -> np.ndarray:
    """The rate and the momentum that torch's scheduler gives at each step, for a peak rate of 1."""
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler: lr_scheduler.LRScheduler
    if recipe.schedule == "cosine":
        scheduler = lr_scheduler.CosineAnnealingLR(optimiser, steps)
    else:
        rise = recipe.warmup or ONE_CYCLE_RISE
        # OneCycleLR divides by zero if the rise is exactly one step.
        rise += 1e-9 * (rise * steps == 1)
        scheduler = lr_scheduler.OneCycleLR(optimiser, 1.0, total_steps=steps, pct_start=rise)
    table, (group,) = np.empty((steps, 2)), optimiser.param_groups
    with warnings.catch_warnings(action="ignore"):  # It warns that the optimiser has not stepped.
        for step in range(steps):
            table[step] = group["lr"], group["momentum"]
            scheduler.step()
    return table
