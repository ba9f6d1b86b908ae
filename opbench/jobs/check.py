"""`opbench check`: the contract's tests, for any operator."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from ..config.models import Row
from ..core.contract import declaration_of
from ..core.domain import Points
from ..core.errors import FAULTS, Diverged, InputError, Unsupported, blame, summary_of, traceback_of
from ..data.batches import CPU, take
from ..plugins.registry import Code
from ..store.weights import restore_or_refit
from ..training.devices import set_up
from ..training.engine.meta_device import obstacles_to_capture, verdict_on
from ..training.fit import Position, fit
from ..training.state.saving import state_of
from ..training.state.snapshot import preserved
from ..training.traits import idle_parameters
from .build import imported
from .calls import Finding, Outcome
from .check_task import (
    BATCH,
    OBJECTIVE,
    ROWS,
    STEPS,
    NotTrained,
    Place,
    Subject,
    coordinates_of,
    outputs_of,
    scattered,
    smooth_fields,
    spelled,
)

GRIDS: list[Place] = [(64,), (16, 16)]
CLOUDS: list[Place] = [scattered(2), scattered(1), scattered(3)]


class Fault(Exception):
    """A check's verdict against the operator."""


class Remark(Exception):
    """What a check found that is worth knowing, and no fault."""


def output_shape(subject: Subject) -> str:
    with suppress(*FAULTS):  # What follows tells why.
        subject.rehearse()
    model = subject.started()[0]
    for count in (3, 1):
        outputs = outputs_of(model, subject.inputs[:count])
        if outputs.dtype != torch.float32 or not outputs.isfinite().all():
            raise Fault(
                f"the output should be finite float32; it is {outputs.dtype}, from "
                f"{outputs.abs().min():.3g} to {outputs.abs().max():.3g} in size"
            )
    return f"(batch, 1, {', '.join(map(str, subject.task.shape))}) in, and the same out"


def gradients(subject: Subject) -> str:
    step = subject.step()
    operator, idle = step.model.operator, sorted(idle_parameters(step, BATCH))
    if subject.traits.unregistered:
        raise Fault(
            f"it uses {subject.traits.unregistered} weights that are not among its parameters: "
            "make layers in __init__, and keep them in nn.ModuleList"
        )
    named = dict(operator.named_parameters())

    def is_spare(name: str) -> bool:
        """A vector, beside weights that do learn."""
        layer = name.rpartition(".")[0]
        within = [each for each in named if not layer or each.startswith(f"{layer}.")]
        beside = [each for each in within if each not in idle and named[each].requires_grad]
        return named[name].squeeze().ndim <= 1 and bool(beside)

    if dead := [name for name in idle if not is_spare(name)]:
        raise Fault(
            f"none reaches {', '.join(dead[:5])}{' and more' * (len(dead) > 5)}: "
            "is a layer unused, detached, or its result thrown away?"
        )
    if idle:
        raise Remark(f"none reaches the spare {', '.join(idle[:5])}, which the table will note")
    return f"all {len(step.model.trainable)} parameter tensors get one"


def distant_input(subject: Subject) -> str:
    model, inputs = subject.trained(), subject.inputs[:BATCH]
    along, moved = coordinates_of(subject.place)[:BATCH, :1], inputs.clone()
    moved[:, :1] += (along >= 1 / 4) & (along < 1 / 2)
    # At least an eighth of the domain away from every moved point.
    far = (along < 1 / 8) | (along >= 5 / 8)
    before, after = (outputs_of(model, each)[far] for each in (inputs, moved))
    change = float((after - before).abs().max() / before.abs().max())
    if not change > 1e-6:
        raise Fault(
            "changing a quarter of the input moved no output an eighth of the domain away: "
            "the model is local, or its kernel's result is not used"
        )
    return f"moves the output by {change:.1e} of its size"


def independent_samples(subject: Subject) -> str:
    model, inputs = subject.trained(), subject.inputs[:BATCH]
    among_others = subject.inputs[BATCH : 2 * BATCH].clone()
    among_others[:, 0] = 3 * among_others[:, 0] + 1
    # Not the first, whose points a model may be using for the whole batch.
    among_others[1] = inputs[1]
    if not _close(outputs_of(model, inputs)[1], outputs_of(model, among_others)[1]):
        raise Fault(
            "in evaluation mode, a sample's output depends on the rest of its batch: "
            "look for a mean, a norm or a reshape over axis 0"
        )
    return "in evaluation mode, the rest of the batch changes nothing"


def order_of_points(subject: Subject) -> str:
    model, inputs = subject.trained(), subject.inputs[:BATCH]
    order = torch.randperm(inputs.shape[2], generator=torch.Generator().manual_seed(0))
    # Sums over the points round differently in another order.
    if not _close(
        outputs_of(model, inputs)[..., order], outputs_of(model, inputs[..., order]), 1e-4
    ):
        raise Fault(
            "shuffling the points changes the output at them: look for a convolution, a transform "
            "or an index along the points' axis"
        )
    return "shuffling them changes nothing"


def same_seed(subject: Subject) -> str:
    first, second = (outputs_of(subject.trained(), subject.inputs[:BATCH]) for _ in range(2))
    if not _close(first, second):
        raise Fault(
            "two models from one seed differ: draw from torch's, NumPy's or Python's global "
            "generator, and keep no state between calls of build"
        )
    return "gives the same model"


def saved_weights(subject: Subject) -> str:
    model, inputs = subject.trained(), subject.inputs[:BATCH]
    state = state_of(model.essential, model.baseline, CPU)
    expected = outputs_of(model, inputs)
    # From another seed, so that whatever was drawn and is not saved shows.
    other = subject.built(seed=1)
    restore_or_refit(other, state, CPU, lambda: subject.rows, BATCH)
    if not (subject.traits.restorable and _close(expected, outputs_of(other, inputs))):
        raise Fault(
            "a fresh model with these weights gives another output: keep whatever is random or "
            "fitted in register_buffer and layers in nn.ModuleList, and draw nothing in evaluation"
        )
    return "reproduce the output in a fresh model"


def learning(subject: Subject) -> str:
    """Losses are compared over whole epochs, so that no lucky batch decides."""
    step, position = subject.step(), Position()
    with torch.no_grad(), preserved(step.model):
        batches = (take(subject.rows, rows) for rows in torch.arange(ROWS).split(BATCH))
        start = sum(float(OBJECTIVE.losses(step.model, each).sum()) for each in batches) / ROWS
    for _ in fit(step, position, seed=0):
        if (loss := position.train_curve[-1]) <= 0.8 * start:
            steps = position.epoch * ROWS // BATCH
            return f"the loss fell from {start:.3g} to {loss:.3g} in {steps} steps"
    raise Fault(
        f"the loss went from {start:.3g} to {loss:.3g} in {STEPS} steps, not down by a fifth: "
        "check the scale of the initial weights, and the learning rate"
    )


def other_grid(subject: Subject) -> str:
    place: Place = (
        replace(subject.place, count=2 * subject.place.count)
        if isinstance(subject.place, Points)
        else subject.task.domain.refined(2).shape
    )
    try:
        outputs_of(subject.started()[0], smooth_fields(place)[:2])
    except Exception as error:
        return (
            f"does not run on {spelled(place)}, so its transfer cells read n/a "
            f"({summary_of(error)})"
        )
    return f"runs on {spelled(place)} too"


def host_reads(subject: Subject) -> str:
    subject.step()
    try:
        found = obstacles_to_capture(subject.built(), OBJECTIVE, subject.rows, subject.info.recipe)
    except FAULTS as error:
        return f"unknown, since its step does not run on torch's meta device ({blame(error)})"
    finally:
        subject.reset()
    return verdict_on(found) or "none found in its step"


def _close(first: Tensor, second: Tensor, tolerance: float = 1e-5) -> bool:
    return bool((first - second).abs().max() <= tolerance * first.abs().max())


# After the output's shape: each check's name, its test, and the outcome if that returns.
Check = tuple[str, Callable[[Subject], str], Outcome]
CHECKS: list[Check] = [
    ("gradients", gradients, "pass"),
    ("distant input", distant_input, "pass"),
    ("independent samples", independent_samples, "pass"),
    ("same seed", same_seed, "pass"),
    ("saved weights", saved_weights, "pass"),
    ("learning", learning, "pass"),
    ("other grid", other_grid, "note"),
    ("host reads", host_reads, "note"),
]
POINTS_CHECKS: list[Check] = [("order of points", order_of_points, "pass"), *CHECKS]


def findings_for(row: Row, grid: tuple[int, ...] | None) -> list[Finding]:
    """A job. Without a grid, it takes the first of `GRIDS` or `CLOUDS` that the operator does."""
    set_up(CPU, tuned=False)
    try:
        with imported(row.operator) as code:
            points = declaration_of(code.build).points
            places = [grid] if grid else CLOUDS if points is True else GRIDS
            found = list(_findings(row, code, places))
            if points == "off-grid" and not grid:
                found += [
                    replace(each, name=f"points: {each.name}")
                    for each in _findings(row, code, CLOUDS)
                ]
            return found
    except InputError:
        raise
    except FAULTS as error:
        return [_raised("build", "FAIL", error)]


def _findings(row: Row, code: Code, places: Sequence[Place]) -> Iterator[Finding]:
    failures: dict[Place, tuple[str, BaseException]] = {}
    checks = POINTS_CHECKS if isinstance(places[0], Points) else CHECKS
    for place in places:
        subject, stage = Subject(row, code, place), "build"
        try:
            subject.built()
            stage = "output shape"
            yield Finding(stage, "pass", output_shape(subject))
        except InputError:
            raise
        except FAULTS as error:
            subject.reset()
            failures[place] = stage, error
        else:
            count = subject.started()[0].real_parameter_count()
            where = (
                spelled(place)
                if isinstance(place, Points)
                else f"{' x '.join(map(str, place))} points"
            )
            yield Finding("parameters", "note", f"{count:,} on {where}")
            for other, (_, refusal) in failures.items():
                if not isinstance(refusal, Unsupported):
                    yield Finding(
                        "dimensions", "note", f"fails on {spelled(other)} ({blame(refusal)})"
                    )
            yield from (_finding(subject, *check) for check in checks)
            return
    faults = [each for each in failures.values() if not isinstance(each[1], Unsupported)]
    if not faults:
        raise InputError(f"{row.name}: {failures[places[-1]][1]}; choose a --grid that it takes")
    # The one that got furthest, since a planar model may not even build in one dimension.
    stage, fault = max(faults, key=lambda each: each[0] != "build")
    yield _raised(stage, "FAIL", fault)
    if stage != "build":
        yield from (
            Finding(name, "skip", "needs an output of the right shape") for name, *_ in checks
        )


def _finding(
    subject: Subject, name: str, test: Callable[[Subject], str], outcome: Outcome
) -> Finding:
    try:
        return Finding(name, outcome, test(subject))
    except NotTrained:
        return Finding(name, "skip", "not trained by gradient")
    except Remark as remark:
        return Finding(name, "note", str(remark))
    except FAULTS as error:
        return _raised(name, "note" if outcome == "note" else "FAIL", error)


def _raised(name: str, outcome: Outcome, error: BaseException) -> Finding:
    if isinstance(error, Fault | Diverged):
        return Finding(name, outcome, str(error))
    reason = blame(error)
    print(traceback_of(f"The check of {name}", error), end="", file=sys.stderr)
    return Finding(name, outcome, reason)
