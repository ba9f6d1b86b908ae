"""`opbench check`: the contract's tests, for any operator."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from .contract import Task
from .data.batches import CPU, Batch, take
from .errors import FAULTS, InputError, Unsupported, blame, summary_of, traceback_of
from .findings import Finding, Outcome
from .objectives.direct import Direct
from .options import arguments_for
from .registry import Code
from .store.weights import restore_or_refit
from .study.building import imported
from .study.describing import infos_of, search_of
from .study.rows import Row
from .suites import SUITES
from .training.devices import set_up, use_standard_settings
from .training.engine.counter import OperationCounter
from .training.engine.step import Step
from .training.evaluate import Diverged, predict
from .training.fit import Position, first_step, fit, fit_without_gradients
from .training.model import Model, build_model
from .training.recipe import Recipe
from .training.rehearsal import Traits, idle_parameters, rehearse
from .training.state.saving import state_of
from .training.state.snapshot import Snapshot, preserved

OBJECTIVE = Direct()
GRIDS = [(64,), (16, 16)]
ROWS, BATCH, STEPS = 32, 4, 200
RECIPE = Recipe(epochs=STEPS * BATCH // ROWS, batch_size=BATCH, stages=1)


class Fault(Exception):
    """A check's verdict against the operator."""


class Remark(Exception):
    """What a check found that is worth knowing, and no fault."""


class Subject:
    """An operator on a small task whose target is a smooth pointwise function of its input."""

    def __init__(self, row: Row, code: Code, grid: tuple[int, ...]) -> None:
        self.code, self._untouched = code, Snapshot(code.build)
        periodic = len(grid) == 1
        equation = SUITES["burgers"].equation if periodic else None
        self.task = Task(grid, periodic=periodic, equation=equation)
        shared = RECIPE.model_copy(update={"normalise": not periodic})
        (info,) = infos_of(row, code, "", shared, suite="", dimensions=len(grid))
        # The checks are of the operator, so they keep their own small recipe.
        own = info.recipe.model_dump(include={"learning_rate", "normalise"})
        self.info = info.model_copy(update={"recipe": shared.model_copy(update=own)})
        search_of(row, code)
        self.inputs = smooth_fields(grid)
        self.rows: Batch = {
            "inputs": self.inputs,
            "targets": self.inputs + 0.5 * torch.sin(2 * self.inputs),
        }
        self.traits = Traits()

    def rehearse(self) -> None:
        model = self.built()
        fit_without_gradients(model, OBJECTIVE, self.rows)
        self.traits = rehearse(
            model, OBJECTIVE, take(self.rows, slice(BATCH)), self.info.recipe, ROWS
        )

    def built(self, seed: int = 0) -> Model:
        """Each as if in a process of its own, as in a run. One model is in use at a time."""
        self.reset()
        arguments = arguments_for(self.code.parameters, self.info.options)
        normalise = self.info.recipe.normalise
        model = build_model(self.code.build, self.task, arguments, seed=seed, normalise=normalise)
        use_standard_settings()
        return model

    def reset(self) -> None:
        self._untouched.restore()

    def started(self) -> tuple[Model, Step | None]:
        model = self.built()
        return model, first_step(
            model, OBJECTIVE, self.rows, self.info.recipe, "eager", self.traits
        )

    def step(self) -> Step:
        if not (step := self.started()[1]):
            raise NotTrained
        return step

    def trained(self) -> Model:
        """An epoch opens up any layer that starts at zero."""
        model, step = self.started()
        if step:
            next(fit(step, Position(), seed=0))
        return model


class NotTrained(Exception):
    """The check needs gradients."""


def outputs_of(model: Model, inputs: Tensor) -> Tensor:
    return predict(model, OBJECTIVE, {"inputs": inputs})


def smooth_fields(grid: tuple[int, ...]) -> Tensor:
    """(ROWS, 1, *grid): the same few waves on any grid."""
    generator = torch.Generator().manual_seed(0)
    fields = torch.zeros(ROWS, 1, *grid)
    for place in torch.meshgrid(*(torch.arange(size) / size for size in grid), indexing="ij"):
        for frequency in (1, 2, 3):
            size, phase = torch.randn(2, ROWS, 1, *[1] * len(grid), generator=generator)
            fields += size / (2 * frequency) * torch.sin(2 * math.pi * (frequency * place + phase))
    return fields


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
    return f"(batch, 1, {', '.join(map(str, subject.task.grid))}) in, and the same out"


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
    model, size = subject.trained(), subject.task.grid[0]
    inputs = subject.inputs[:BATCH]
    moved = inputs.clone()
    moved[:, :, size // 4 : size // 2] += 1
    # At least an eighth of the domain away from every moved point.
    far = torch.cat([torch.arange(size // 8), torch.arange(5 * size // 8, size)])
    before, after = (outputs_of(model, each)[:, :, far] for each in (inputs, moved))
    change = float((after - before).abs().max() / before.abs().max())
    if not change > 1e-6:
        raise Fault(
            "changing a quarter of the input moved no output an eighth of the domain away: "
            "the model is local, or its kernel's result is not used"
        )
    return f"moves the output by {change:.1e} of its size"


def independent_samples(subject: Subject) -> str:
    model, inputs = subject.trained(), subject.inputs[:BATCH]
    among_others = torch.cat([inputs[:1], 3 * inputs[1:] + 1])
    first = outputs_of(model, inputs)[0]
    if not _close(first, outputs_of(model, among_others)[0]):
        raise Fault(
            "in evaluation mode, a sample's output depends on the rest of its batch: "
            "look for a mean, a norm or a reshape over axis 0"
        )
    return "in evaluation mode, the rest of the batch changes nothing"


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
    grid = subject.task.domain.refined(2).shape
    try:
        outputs_of(subject.started()[0], smooth_fields(grid)[:2])
    except Exception as error:
        return f"does not run on {grid}, so its transfer cells read n/a ({summary_of(error)})"
    return f"runs on {grid} too"


def host_reads(subject: Subject) -> str:
    step = subject.step()
    # The first step may fill caches, as a capture's warm-up does.
    step(torch.arange(BATCH))
    with OperationCounter() as counter:
        step.compute_gradients(torch.arange(BATCH))
    if reads := ", ".join(sorted(counter.host_reads)):
        return f"its step uses {reads}, so a GPU will run it eagerly"
    return "none found in its step"


def _close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-5 * first.abs().max())


# After the output's shape: each check's name, its test, and the outcome if that returns.
CHECKS: list[tuple[str, Callable[[Subject], str], Outcome]] = [
    ("gradients", gradients, "pass"),
    ("distant input", distant_input, "pass"),
    ("independent samples", independent_samples, "pass"),
    ("same seed", same_seed, "pass"),
    ("saved weights", saved_weights, "pass"),
    ("learning", learning, "pass"),
    ("other grid", other_grid, "note"),
    ("host reads", host_reads, "note"),
]


def findings_for(row: Row, grid: tuple[int, ...] | None) -> list[Finding]:
    """A job. Without a grid, it takes the first of `GRIDS` on which the operator runs."""
    set_up(CPU, tuned=False)
    try:
        with imported(row.operator) as code:
            return list(_findings(row, code, [grid] if grid else GRIDS))
    except InputError:
        raise
    except FAULTS as error:
        return [_raised("build", "FAIL", error)]


def _findings(row: Row, code: Code, grids: Sequence[tuple[int, ...]]) -> Iterator[Finding]:
    failures: dict[tuple[int, ...], tuple[str, BaseException]] = {}
    for grid in grids:
        subject, stage = Subject(row, code, grid), "build"
        try:
            subject.built()
            stage = "output shape"
            yield Finding(stage, "pass", output_shape(subject))
        except InputError:
            raise
        except FAULTS as error:
            subject.reset()
            failures[grid] = stage, error
        else:
            count = subject.started()[0].real_parameter_count()
            yield Finding("parameters", "note", f"{count:,} on {' x '.join(map(str, grid))} points")
            for other, (_, refusal) in failures.items():
                if not isinstance(refusal, Unsupported):
                    yield Finding("dimensions", "note", f"fails on {other} ({blame(refusal)})")
            yield from (_finding(subject, *check) for check in CHECKS)
            return
    faults = [each for each in failures.values() if not isinstance(each[1], Unsupported)]
    if not faults:
        raise InputError(f"{row.name}: {failures[grids[-1]][1]}; choose a --grid that it takes")
    # The one that got furthest, since a planar model may not even build in one dimension.
    stage, fault = max(faults, key=lambda each: each[0] != "build")
    yield _raised(stage, "FAIL", fault)
    if stage != "build":
        yield from (
            Finding(name, "skip", "needs an output of the right shape") for name, *_ in CHECKS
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
