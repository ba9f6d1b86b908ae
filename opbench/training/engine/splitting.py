"""Finds whether ranks can share a model's batches, and still compute what one process would."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.modules import batchnorm

from ...core.errors import FAULTS
from ...core.recipe import Recipe
from ...data.batches import Batch, Samples, is_unequal, sample_batch, sample_count, take
from ...objectives.objective import ExtraLoss, Objective
from ..model import Model
from ..randomness import random_state, set_random_state
from ..state.members import content_of, held_values, holds, owners
from ..state.saving import InitialState, stored, tensor_digest
from ..state.snapshot import preserved
from .batch_terms import extra_loss_kind
from .coupling import samples_interact

# What keeps a batch on one rank:
Obstacle = Literal[
    # samples affect one another, other than through batch norm, or leave a trace in the model;
    "interaction",
    # its `extra_loss` is neither a sum nor a mean over the samples;
    "extra_loss",
    # a batch comes in parts, and each changes the model or the loss for the next;
    "state",
    # the ranks would draw the same numbers from its own generator;
    "generator",
    # a hook would be given one rank's gradient in place of the batch's;
    "hook",
    # chance decides which batch norm layers run, so the ranks could not sum their statistics;
    "random_layers",
    # or its state cannot be copied, or these trials failed.
    "unknown",
]
# Passes in which a model that draws random numbers must call the same batch norm layers.
PASSES = 12
# The size of the noise that is added to weights, so that no term is zero just because it is new.
NUDGE = 1e-2
# How closely an `extra_loss` must follow the rules of a sum.
TOLERANCE = 1e-5
_GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random


@dataclass(frozen=True)
class Splitting:
    """How the ranks share a model's batches."""

    obstacle: Obstacle | None = None
    # If one process would take a batch in parts of this size, the ranks take whole parts.
    part: int | None = None
    extra_loss: ExtraLoss = "each"
    # Whether a training step draws random numbers.
    draws: bool = False


@contextmanager
def batch_norm_as(function: Callable[..., Tensor]) -> Iterator[None]:
    """Have torch's batch norm layers call this function. Other callers keep torch's own."""
    batchnorm.F = SimpleNamespace(batch_norm=function)  # type: ignore[assignment]
    try:
        yield
    finally:
        batchnorm.F = functional


def find_splitting(
    model: Model, objective: Objective, samples: Samples, recipe: Recipe, *, restorable: bool = True
) -> Splitting:
    """Try a fitted model, if a snapshot can restore it. It is left as it was."""
    if not restorable:
        return Splitting("unknown")
    part = 1 if is_unequal(samples) else recipe.micro_batch
    is_parted = part and part < min(recipe.batch_size, sample_count(samples))
    try:
        with preserved(model):
            return _tried(model.train(), objective, samples, part if is_parted else None)
    except FAULTS:
        return Splitting("unknown")


def _tried(model: Model, objective: Objective, samples: Samples, part: int | None) -> Splitting:
    if any(one._backward_hooks or one._post_accumulate_grad_hooks for one in model.trainable):
        return Splitting("hook")
    norms = [layer for layer in model.modules() if isinstance(layer, batchnorm._BatchNorm)]
    # Training never reads their running statistics, which are computed anew before any scoring.
    for norm in norms:
        norm.track_running_stats = False
    batch, calls = sample_batch(samples, min(part or 2, 2)), list[int]()

    def apart(inputs: Tensor, _: Any, __: Any, weight: Any, bias: Any, *rest: Any) -> Tensor:
        """Batch norm with fixed statistics, so that only other paths between samples are seen."""
        calls.append(id(weight))
        zeros = torch.zeros(inputs.shape[1], device=inputs.device)
        return functional.batch_norm(inputs, zeros, zeros + 1, weight, bias)

    def one_pass() -> tuple[int, ...]:
        calls.clear()
        objective.losses(model, take(batch, slice(None)))
        return tuple(calls)

    with batch_norm_as(apart):
        held = (member for owner in owners(model) for member in owner.members.values())
        own = [(one, content_of(one)) for one in held if isinstance(one, _GENERATORS)]
        before = random_state()
        one_pass()
        draws = before != random_state()
        if not all(content is None or holds(one, content) for one, content in own):
            return Splitting("generator")
        if part:
            # Within a part all is as in one process, batch norm and its kin included.
            return Splitting("state" if _advances(model, one_pass) else None, part, draws=draws)
        if norms and draws and len({one_pass() for _ in range(PASSES)}) > 1:
            return Splitting("random_layers")
        if (norms or not model.built_in) and _interacts(model, batch):
            return Splitting("interaction")
        kind = _kind_of_sum(model, batch, draws) if model.declared("extra_loss") else "each"
    return Splitting(extra_loss=kind, draws=draws) if kind else Splitting("extra_loss")


def _advances(model: Model, one_pass: Callable[[], object]) -> bool:
    """Whether the same pass leaves the model and its loss in another state the second time."""

    def state() -> list[Any]:
        before = random_state()
        one_pass()
        set_random_state(before)
        buffers = [tensor_digest(stored(held_values(one))) for one in model.buffers()]
        loss = model.held_loss and model.held_loss.digests()
        return [InitialState(model.exported).digests, buffers, loss]

    return state() != state()


def _outputs(model: Model, batch: Batch) -> Tensor:
    """What one call gives in training, as (samples, numbers)."""
    inputs = batch["inputs"].clone()
    if model.declared("training_loss"):
        return model.own_losses(inputs, batch["targets"][:, : model.task.out_channels])[:, None]
    has_subset = model.declared("forward_subset") and not model.task.history
    return (model.on_subset(inputs)[0] if has_subset else model(inputs)).flatten(1)


def _interacts(model: Model, batch: Batch) -> bool:
    """Whether other samples reach a sample's outputs, in training or in evaluation after that."""

    def both(model: Model, batch: Batch) -> Tensor:
        trained = _outputs(model.train(), batch)
        # Evaluation is the leader's, and may mix samples as it likes: so they come one by one.
        scored = [model.eval()(one.clone()).flatten(1) for one in batch["inputs"].split(1)]
        return torch.cat([trained, torch.cat(scored)], 1)

    # The search below would take a fault for a no.
    with torch.no_grad():
        both(model, batch)
    outputs: Any = SimpleNamespace(losses=both)
    return samples_interact(model, outputs, batch, training=True)


def _kind_of_sum(model: Model, batch: Batch, draws: bool) -> ExtraLoss | None:
    """What an `extra_loss` gives, or None unless each sample is seen to add a term of its own."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.trainable:
            noise = torch.randn(weight.shape, generator=generator, device="cpu")
            weight.add_(noise.to(weight.device), alpha=NUDGE)
        # Two samples that are much alike would hide a term that is not a sum.
        points = model.task.points
        batch["inputs"][-1, : -points.dimension if points else None] *= 3

    def term(*numbers: int) -> float:
        with preserved(model):
            _outputs(model.train(), {name: one[[*numbers]] for name, one in batch.items()})
            return float(model.declared("extra_loss")().detach().sum())

    kind, twice = extra_loss_kind(model, batch), term(0, 0)
    # Each place in the batch gets the same random draws in all four, so those cancel too.
    alike, mixed = twice + term(-1, -1), term(0, -1) + term(-1, 0)
    is_sum = alike != 0 and math.isclose(alike, mixed, rel_tol=TOLERANCE)
    # A sum over the samples plus a penalty on the weights is of neither kind.
    expected = term(0) * (1 if kind == "once" else 2)
    return kind if is_sum and (draws or math.isclose(twice, expected, rel_tol=TOLERANCE)) else None
