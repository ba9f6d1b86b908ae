"""`opbench check`: the contract's tests, for any operator."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from ..core.contract import declaration_of
from ..core.domain import Points
from ..core.errors import FAULTS, InputError, Unsupported, failure_of, summary_of, traceback_of
from ..data.batches import CPU, take
from ..plugins.registry import Code
from ..store.weights import restore_or_refit
from ..training.devices import set_up
from ..training.engine.coupling import samples_interact
from ..training.engine.meta_device import obstacles_to_capture, verdict_on
from ..training.fit import Position, fit
from ..training.model import Model
from ..training.state.saving import state_of
from ..training.state.snapshot import preserved
from ..training.traits import idle_parameters
from .build import imported
from .calls import Check, Finding, Outcome
from .check_task import (
    BATCH,
    OBJECTIVE,
    SAMPLES,
    STEPS,
    Candidate,
    NotTrained,
    Place,
    coordinates_of,
    outputs_of,
    scattered,
    smooth_fields,
    spelled,
)

GRIDS: list[Place] = [(64,), (16, 16)]
CLOUDS: list[Place] = [scattered(2), scattered(1), scattered(3)]


class Violation(Exception):
    """The operator breaks the contract. The message says how."""


class Remark(Exception):
    """What a check found that is worth knowing, and no fault."""


def output_shape(candidate: Candidate) -> str:
    with suppress(*FAULTS):  # The model below raises the same, and is reported.
        candidate.find_traits()
    model = candidate.started()[0]
    for count in (3, 1):
        outputs = outputs_of(model, candidate.inputs[:count])
        if outputs.dtype != torch.float32 or not outputs.isfinite().all():
            raise Violation(
                f"the output should be finite float32; it is {outputs.dtype}, from "
                f"{outputs.abs().min():.3g} to {outputs.abs().max():.3g} in size"
            )
    return f"(batch, 1, {', '.join(map(str, candidate.task.shape))}) in, and the same out"


def gradients(candidate: Candidate) -> str:
    step = candidate.step()
    operator, idle = step.model.operator, sorted(idle_parameters(step, BATCH))
    if candidate.traits.unregistered:
        raise Violation(
            f"it uses {candidate.traits.unregistered} weights that are not among its parameters: "
            "make layers in __init__, and keep them in nn.ModuleList"
        )
    named = dict(operator.named_parameters())

    def is_spare(name: str) -> bool:
        """Whether this is a vector, such as a bias, in a layer whose other weights do learn."""
        layer = name.rpartition(".")[0]
        within = [other for other in named if not layer or other.startswith(f"{layer}.")]
        beside = [other for other in within if other not in idle and named[other].requires_grad]
        return named[name].squeeze().ndim <= 1 and bool(beside)

    if dead := [name for name in idle if not is_spare(name)]:
        raise Violation(
            f"none reaches {', '.join(dead[:5])}{' and more' if dead[5:] else ''}: "
            "is a layer unused, detached, or its result thrown away?"
        )
    if idle:
        raise Remark(f"none reaches the spare {', '.join(idle[:5])}, which the table will note")
    return f"all {len(step.model.trainable)} parameter tensors get one"


def distant_input(candidate: Candidate) -> str:
    model, inputs = candidate.trained(), candidate.inputs[:BATCH]
    along, moved = coordinates_of(candidate.place)[:BATCH, :1], inputs.clone()
    moved[:, :1] += (along >= 1 / 4) & (along < 1 / 2)
    # At least an eighth of the domain away from every moved point.
    far = (along < 1 / 8) | (along >= 5 / 8)
    before, after = (outputs_of(model, batch)[far] for batch in (inputs, moved))
    change = float((after - before).abs().max() / before.abs().max())
    if not change > 1e-6:
        raise Violation(
            "changing a quarter of the input moved no output an eighth of the domain away: "
            "the model is local, or its kernel's result is not used"
        )
    return f"moves the output by {change:.1e} of its size"


def independent_samples(candidate: Candidate) -> str:
    if samples_interact(candidate.trained(), OBJECTIVE, take(candidate.samples, slice(BATCH))):
        raise Violation(
            "in evaluation mode, a sample's output depends on other samples: look for a mean, "
            "a norm or a reshape over axis 0, or a value kept from an earlier call"
        )
    return "in evaluation mode, the rest of the batch changes nothing"


def order_of_points(candidate: Candidate) -> str:
    model, inputs = candidate.trained(), candidate.inputs[:BATCH]
    order = torch.randperm(inputs.shape[2], generator=torch.Generator().manual_seed(0))
    # Sums over the points round differently in another order.
    if not _close(
        outputs_of(model, inputs)[..., order], outputs_of(model, inputs[..., order]), 1e-4
    ):
        if _samples(model, inputs):
            raise Remark("its effect cannot be told, since the model draws random numbers")
        raise Violation(
            "shuffling the points changes the output at them: look for a convolution, a transform "
            "or an index along the points' axis"
        )
    return "shuffling them changes nothing"


def same_seed(candidate: Candidate) -> str:
    first, second = (outputs_of(candidate.trained(), candidate.inputs[:BATCH]) for _ in range(2))
    if not _close(first, second):
        raise Violation(
            "two models from one seed differ: draw from torch's, NumPy's or Python's global "
            "generator, and keep no state between calls of build"
        )
    return "gives the same model"


def saved_weights(candidate: Candidate) -> str:
    model, inputs = candidate.trained(), candidate.inputs[:BATCH]
    state = state_of(model.exported, model.initial_state, CPU)
    expected = outputs_of(model, inputs)
    # From another seed, so that whatever was drawn and is not saved shows.
    other = candidate.built(seed=1)
    restore_or_refit(other, state, CPU, lambda: candidate.samples, BATCH)
    if not (candidate.traits.restorable and _close(expected, outputs_of(other, inputs))):
        raise Violation(
            "a fresh model with these weights gives another output: keep whatever is random or "
            "fitted in register_buffer and layers in nn.ModuleList"
        )
    if _samples(other, inputs):
        raise Remark(
            "reproduce the output, but it draws random numbers in evaluation: score it with "
            "--ensemble N if it is meant to sample, and otherwise look for dropout that stays on"
        )
    return "reproduce the output in a fresh model"


def learning(candidate: Candidate) -> str:
    """Whether the loss falls. Whole epochs are compared, so that no lucky batch decides."""
    step, position = candidate.step(), Position()
    name = "its training_loss" if step.model.declared("training_loss") else "the loss"
    with torch.no_grad(), preserved(step.model):
        batches = (take(candidate.samples, part) for part in torch.arange(SAMPLES).split(BATCH))
        start = sum(float(OBJECTIVE.losses(step.model, batch).sum()) for batch in batches) / SAMPLES
    for _ in fit(step, position, seed=0):
        # A model's own loss, such as a likelihood's logarithm, may be negative.
        if (loss := position.train_curve[-1]) <= start - abs(start) / 5:
            steps = position.epoch * SAMPLES // BATCH
            return f"{name} fell from {start:.3g} to {loss:.3g} in {steps} steps"
    raise Violation(
        f"{name} went from {start:.3g} to {loss:.3g} in {STEPS} steps, not down by a fifth: "
        "check the scale of the initial weights, and the learning rate"
    )


def other_grid(candidate: Candidate) -> str:
    place: Place = (
        replace(candidate.place, count=2 * candidate.place.count)
        if isinstance(candidate.place, Points)
        else candidate.task.domain.refined(2).shape
    )
    try:
        outputs_of(candidate.started()[0], smooth_fields(place)[:2])
    except Exception as error:
        return (
            f"does not run on {spelled(place)}, so its transfer cells read n/a "
            f"({summary_of(error)})"
        )
    return f"runs on {spelled(place)} too"


def host_reads(candidate: Candidate) -> str:
    candidate.step()
    try:
        found = obstacles_to_capture(
            candidate.built(), OBJECTIVE, candidate.samples, candidate.info.recipe
        )
    except FAULTS as error:
        return f"unknown, since its step does not run on torch's meta device ({_reason(error)})"
    finally:
        candidate.reset()
    return verdict_on(found) or "none found in its step"


def _samples(model: Model, inputs: Tensor) -> bool:
    """Whether its output follows from random numbers."""
    return not _close(outputs_of(model, inputs), outputs_of(model, inputs, seed=1))


def _close(first: Tensor, second: Tensor, tolerance: float = 1e-5) -> bool:
    return bool((first - second).abs().max() <= tolerance * first.abs().max())


# After the output's shape: each check's name, its test, and the outcome if that returns.
Test = tuple[str, Callable[[Candidate], str], Outcome]
CHECKS: list[Test] = [
    ("gradients", gradients, "pass"),
    ("distant input", distant_input, "pass"),
    ("independent samples", independent_samples, "pass"),
    ("same seed", same_seed, "pass"),
    ("saved weights", saved_weights, "pass"),
    ("learning", learning, "pass"),
    ("other grid", other_grid, "note"),
    ("host reads", host_reads, "note"),
]
POINTS_CHECKS: list[Test] = [("order of points", order_of_points, "pass"), *CHECKS]


def findings_for(job: Check) -> list[Finding]:
    """Every check's finding, on the job's grid or on the first place that the operator takes."""
    grid = job.grid
    set_up(CPU, tuned=False)
    try:
        with imported(job.operator) as code:
            points = declaration_of(code.build).points
            places = [grid] if grid else CLOUDS if points is True else GRIDS
            found = list(_findings(job, code, places))
            if points == "off-grid" and not grid:
                found += [
                    replace(finding, name=f"points: {finding.name}")
                    for finding in _findings(job, code, CLOUDS)
                ]
            return found
    except InputError:
        raise
    except FAULTS as error:
        return [_raised("build", "FAIL", error)]


def _findings(job: Check, code: Code, places: Sequence[Place]) -> Iterator[Finding]:
    failures: dict[Place, tuple[str, BaseException]] = {}
    checks = POINTS_CHECKS if isinstance(places[0], Points) else CHECKS
    for place in places:
        candidate, stage = Candidate(job.spec, job.operator, code, place), "build"
        try:
            candidate.built()
            stage = "output shape"
            yield Finding(stage, "pass", output_shape(candidate))
        except InputError:
            raise
        except FAULTS as error:
            candidate.reset()
            failures[place] = stage, error
        else:
            count = candidate.started()[0].real_parameter_count()
            where = (
                spelled(place)
                if isinstance(place, Points)
                else f"{' x '.join(map(str, place))} points"
            )
            yield Finding("parameters", "note", f"{count:,} on {where}")
            for other, (_, refusal) in failures.items():
                if not isinstance(refusal, Unsupported):
                    yield Finding(
                        "dimensions", "note", f"fails on {spelled(other)} ({_reason(refusal)})"
                    )
            yield from (_finding(candidate, *check) for check in checks)
            return
    faults = [pair for pair in failures.values() if not isinstance(pair[1], Unsupported)]
    if not faults:
        raise InputError(
            f"{job.spec.name}: {failures[places[-1]][1]}; choose a --grid that it takes"
        )
    # The one that got furthest, since a planar model may not even build in one dimension.
    stage, fault = max(faults, key=lambda pair: pair[0] != "build")
    yield _raised(stage, "FAIL", fault)
    if stage != "build":
        yield from (
            Finding(name, "skip", "needs an output of the right shape") for name, *_ in checks
        )


def _finding(
    candidate: Candidate, name: str, test: Callable[[Candidate], str], outcome: Outcome
) -> Finding:
    try:
        return Finding(name, outcome, test(candidate))
    except NotTrained:
        return Finding(name, "skip", "not trained by gradient")
    except Remark as remark:
        return Finding(name, "note", str(remark))
    except FAULTS as error:
        return _raised(name, "note" if outcome == "note" else "FAIL", error)


def _raised(name: str, outcome: Outcome, error: BaseException) -> Finding:
    if isinstance(error, Violation):
        return Finding(name, outcome, str(error))
    reason = _reason(error)
    print(traceback_of(f"The check of {name}", error), end="", file=sys.stderr)
    return Finding(name, outcome, reason)


def _reason(error: BaseException) -> str:
    """Why a check could not go on, in a line."""
    failure = failure_of(error)
    if failure.kind in ("error", "unsupported"):
        return failure.message
    if failure.kind == "loss_not_finite":
        return f"the loss was {failure.message} in epoch {failure.step}"
    return failure.kind.replace("_", " ")
