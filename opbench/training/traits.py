"""Finds what must be known of a model before it trains, by trial steps on a spare copy."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor, nn

from ..core.recipe import Recipe
from ..core.record import close
from ..data.batches import Batch, sample_count, take
from ..objectives.objective import Objective
from .engine.step import Step
from .engine.step_plan import micro_batch_size
from .model import Model, real_count
from .state.checksums import output_checksum
from .state.members import owners
from .state.snapshot import Snapshot, preserved

# Trial steps. A layer that starts at zero keeps gradients from earlier layers for the first few.
STEPS = 10


@dataclass(frozen=True)
class Traits:
    """What trial steps showed of a model. The defaults are safe for one on which they failed."""

    # Whether its first forward pass makes layers.
    makes_layers: bool = False
    # Whether a snapshot holds all its state. If not, only training steps may run it until the end.
    restorable: bool = True
    # How many samples fit in the CPU's cache, or the batch size if a batch may not be split.
    micro_batch: int | None = None
    # The parameters that got no gradient, by name. None if that is unknown.
    idle: frozenset[str] | None = None
    # The count of real numbers in weights that it uses but does not list among its parameters.
    unregistered: int = 0


def find_traits(
    model: Model, objective: Objective, samples: Batch, recipe: Recipe, train_size: int
) -> Traits:
    """Take trial steps with a fitted model on one batch of samples. This changes its weights."""
    start, known = Snapshot(model), list(model.parameters())
    with torch.no_grad():
        objective.losses(model, take(samples, slice(None)))
    makes_layers = not {*map(id, model.parameters())} <= {*map(id, known)}
    if not makes_layers:
        start.restore()
    restorable = _is_restorable(model, samples["inputs"])
    with preserved(model):
        own = {id(weight) for weight in model.parameters()}
        used = set(_parameters_behind(objective.losses(model, take(samples, slice(None)))))
    unregistered = real_count(weight for weight in used if id(weight) not in own)
    if not model.trainable:
        return Traits(makes_layers, restorable, unregistered=unregistered)
    size = None
    if objective.is_additive(model) and not recipe.micro_batch:
        size = micro_batch_size(model, objective, samples, min(recipe.batch_size, train_size))
    # SOAP's bases would take minutes on one thread for a wide layer.
    step = Step(model, objective, samples, recipe.replaced(optimiser="adam", ema=None), "eager")
    idle = idle_parameters(step, sample_count(samples))
    return Traits(makes_layers, restorable, size if restorable else None, idle, unregistered)


def idle_parameters(step: Step, size: int) -> frozenset[str]:
    """Train for a few batches of this size, and name the parameters that got no gradient."""
    idle = trainable_names(step.model)
    batches = torch.arange(sample_count(step.samples), device=step.device).split(size)
    for batch in islice(cycle(batches), STEPS):
        step(batch)
        if not (idle := still_idle(step.model, idle)):
            break
    return idle


def trainable_names(model: Model) -> frozenset[str]:
    return frozenset(
        name for name, weight in model.operator.named_parameters() if weight.requires_grad
    )


def still_idle(model: Model, idle: frozenset[str]) -> frozenset[str]:
    """The idle parameters to which the last step gave no gradient either."""
    named = dict(model.operator.named_parameters()) if idle else {}
    gradients = {name: named[name].grad for name in idle if name in named}
    return frozenset(name for name, found in gradients.items() if found is None or not found.any())


def _is_restorable(model: Model, inputs: Tensor) -> bool:
    """Whether a snapshot undoes a forward pass, so that a second one gives the same outputs."""
    members = (member for owner in owners(model) for member in owner.members.values())
    # An iterator cannot be rewound. An open file is one too, but does not affect the outputs.
    if any(isinstance(member, Iterator) and not hasattr(member, "write") for member in members):
        return False
    first, second = (
        [output_checksum(model, inputs, training=mode) for mode in (bool(model.trainable), False)]
        for _ in range(2)
    )
    return all(close(one[0], other[0], 1e-5) for one, other in zip(first, second, strict=True))


def _parameters_behind(losses: Tensor) -> Iterator[nn.Parameter]:
    """The parameters that autograd's graph of these losses leads back to."""
    seen, waiting = set(), [losses.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), nn.Parameter):
                yield leaf
