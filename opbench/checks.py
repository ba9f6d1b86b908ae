"""`opbench check`: the contract's tests, for any operator."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import safetensors.torch
import torch
from torch import Tensor

from .config import parse_request
from .contract import Task
from .errors import InputError, Unsupported, show_traceback, summary_of
from .objectives.metrics import predict
from .options import arguments_for
from .store.protocol import Recipe
from .study.rows import Entry, apply_settings, make_entries
from .suites import SUITES
from .training.devices import configured
from .training.engine.counter import OperationCounter
from .training.engine.step import Step
from .training.model import Model, Rows, build_model, weights_of

GRIDS = [(64,), (16, 16)]
ROWS, BATCH, STEPS = 32, 4, 200
Outcome = Literal["pass", "FAIL", "skip", "note"]


@dataclass(frozen=True)
class Finding:
    name: str
    outcome: Outcome
    detail: str

    def __str__(self) -> str:
        return f"{self.outcome}  {self.name}: {self.detail}"


class Fault(Exception):
    """A check's verdict against the operator."""


class Subject:
    """An operator on a small task whose target is a smooth pointwise function of its input."""

    def __init__(self, entry: Entry, grid: tuple[int, ...]) -> None:
        self.build = entry.operator
        periodic = len(grid) == 1
        self.task = Task(
            grid, periodic=periodic, equation=SUITES["burgers"].equation if periodic else None
        )
        shared = Recipe(batch_size=BATCH, normalise=not periodic)
        options, _, self.recipe = entry.resolved(shared, suite="", dimensions=len(grid))
        self.arguments = arguments_for(self.build, options)
        inputs = smooth_fields(grid)
        self.rows = Rows(inputs, inputs + 0.5 * torch.sin(2 * inputs))
        self.trainable = bool(self.model().trainable)

    def model(self, seed: int = 0, *, fitted: bool = True) -> Model:
        normalise = self.recipe.normalise
        model = build_model(self.build, self.task, self.arguments, seed=seed, normalise=normalise)
        if fitted:
            model.fit(self.rows)
        return model

    def trained(self, steps: int = 3) -> Model:
        """A few steps open up any layer that starts at zero."""
        model = self.model()
        if self.trainable:
            for _ in zip(range(steps), self.losses(model), strict=False):
                pass
        return model

    def losses(self, model: Model) -> Iterator[float]:
        """Train for as long as asked, yielding each step's mean loss."""
        step = Step(model, self.rows, self.recipe, "eager")
        while True:
            for batch in torch.arange(ROWS).split(BATCH):
                step.loss_total.zero_()
                step(batch)
                yield float(step.loss_total) / BATCH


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
    model = subject.model()
    for count in (3, 1):
        outputs = predict(model, subject.rows.inputs[:count])
        if outputs.dtype != torch.float32 or not outputs.isfinite().all():
            raise Fault(
                f"the output should be finite float32; it is {outputs.dtype}, from "
                f"{outputs.abs().min():.3g} to {outputs.abs().max():.3g} in size"
            )
    return f"(batch, 1, {', '.join(map(str, subject.task.grid))}) in, and the same out"


def gradients(subject: Subject) -> str:
    model = subject.model()
    idle = {name: each for name, each in model.operator.named_parameters() if each.requires_grad}
    count = len(idle)
    # Over several steps, since a layer that starts at zero hides those before it at first.
    for _ in zip(range(10), subject.losses(model), strict=False):
        idle = {
            name: each for name, each in idle.items() if each.grad is None or not each.grad.any()
        }
        if not idle:
            return f"all {count} parameter tensors get one"
    raise Fault(
        f"none reaches {', '.join(list(idle)[:5])}{' and more' * (len(idle) > 5)}: "
        "is a layer unused, detached, or its result thrown away?"
    )


def distant_input(subject: Subject) -> str:
    model, size = subject.trained(), subject.task.grid[0]
    inputs = subject.rows.inputs[:BATCH]
    moved = inputs.clone()
    moved[:, :, size // 4 : size // 2] += 1
    # At least an eighth of the domain away from every moved point.
    far = torch.cat([torch.arange(size // 8), torch.arange(5 * size // 8, size)])
    before, after = (predict(model, each)[:, :, far] for each in (inputs, moved))
    change = float((after - before).abs().max() / before.abs().max())
    if not change > 1e-6:
        raise Fault(
            "changing a quarter of the input moved no output an eighth of the domain away: "
            "the model is local, or its kernel's result is not used"
        )
    return f"moves the output by {change:.1e} of its size"


def independent_samples(subject: Subject) -> str:
    model, inputs = subject.trained(), subject.rows.inputs[:BATCH]
    among_others = torch.cat([inputs[:1], 3 * inputs[1:] + 1])
    first = predict(model, inputs)[0]
    if not _close(first, predict(model, among_others)[0]):
        raise Fault(
            "in evaluation mode, a sample's output depends on the rest of its batch: "
            "look for a mean, a norm or a reshape over axis 0"
        )
    return "in evaluation mode, the rest of the batch changes nothing"


def same_seed(subject: Subject) -> str:
    first, second = (predict(subject.trained(), subject.rows.inputs[:BATCH]) for _ in range(2))
    if not _close(first, second):
        raise Fault(
            "two models from one seed differ: draw from torch's, NumPy's or Python's global "
            "generator, and keep no state between calls of build"
        )
    return "gives the same model"


def saved_weights(subject: Subject) -> str:
    model, inputs = subject.trained(), subject.rows.inputs[:BATCH]
    expected = predict(model, inputs)
    other = subject.model(seed=1, fitted=False)
    saved = safetensors.torch.save(weights_of(model.essential))
    other.essential.load_state_dict(safetensors.torch.load(saved))
    if not _close(expected, predict(other, inputs)):
        raise Fault(
            "a fresh model with these weights gives another output: keep whatever is random or "
            "fitted in register_buffer and layers in nn.ModuleList, and draw nothing in evaluation"
        )
    return "reproduce the output in a fresh model"


def learning(subject: Subject) -> str:
    """Losses are compared over whole passes through the rows, so that no lucky batch decides."""
    model, window = subject.model(), ROWS // BATCH
    with torch.no_grad():
        pieces = zip(*(each.split(BATCH) for each in subject.rows), strict=True)
        start = sum(float(model.loss(given.clone(), wanted)) for given, wanted in pieces) / ROWS
    losses = []
    for _, loss in zip(range(STEPS), subject.losses(model), strict=False):
        losses.append(loss)
        recent = sum(losses[-window:]) / window
        if len(losses) >= window and recent <= 0.8 * start:
            return f"the loss fell from {start:.3g} to {recent:.3g} in {len(losses)} steps"
    raise Fault(
        f"the loss went from {start:.3g} to {recent:.3g} in {STEPS} steps, not down by a fifth: "
        "check the scale of the initial weights, and the learning rate"
    )


def other_grid(subject: Subject) -> str:
    end = 0 if subject.task.periodic else 1
    grid = tuple(2 * size - end for size in subject.task.grid)
    try:
        predict(subject.model(), smooth_fields(grid)[:2])
    except Exception as error:
        return f"does not run on {grid}, so its transfer cells read n/a ({summary_of(error)})"
    return f"runs on {grid} too"


def host_reads(subject: Subject) -> str:
    step = Step(subject.model(), subject.rows, subject.recipe, "eager")
    # The first step may fill caches, as a capture's warm-up does.
    step(torch.arange(BATCH))
    with OperationCounter() as counter:
        step.compute_gradients(torch.arange(BATCH))
    if counter.host_reads:
        return (
            f"its step uses {', '.join(sorted(counter.host_reads))}, so a GPU will run it eagerly"
        )
    return "none found in its step"


def _close(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-5 * first.abs().max())


# Name, test, whether it needs gradients, and the outcome if it returns.
CHECKS: list[tuple[str, Callable[[Subject], str], bool, Outcome]] = [
    ("output shape", output_shape, False, "pass"),
    ("gradients", gradients, True, "pass"),
    ("distant input", distant_input, False, "pass"),
    ("independent samples", independent_samples, False, "pass"),
    ("same seed", same_seed, False, "pass"),
    ("saved weights", saved_weights, False, "pass"),
    ("learning", learning, True, "pass"),
    ("other grid", other_grid, False, "note"),
    ("host reads", host_reads, True, "note"),
]


def check(model: str | Callable[..., Any], *, set: Any = (), grid: Any = None) -> list[Finding]:
    """One finding for each check. `set` is as in `run`; `grid` is a list of one or two sizes."""
    request = parse_request({"models": [model], "set": set, "resolutions": grid})
    entries = make_entries(request.models or ())
    if len(entries) != 1 or len(request.resolutions or ()) > 2:
        raise InputError("check takes one operator, and a grid of one or two sizes")
    apply_settings(entries, request.settings)
    with configured(torch.device("cpu"), tuned=False):
        try:
            subject = _subject(entries[0], [request.resolutions] if request.resolutions else GRIDS)
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            show_traceback(entries[0].name, error)
            return [Finding("build", "FAIL", summary_of(error))]
        return list(_findings(subject))


def _subject(entry: Entry, grids: list[tuple[int, ...]]) -> Subject:
    """On the first grid that the operator takes."""
    try:
        return Subject(entry, grids[0])
    except Unsupported as reason:
        if len(grids) == 1:
            raise InputError(f"{entry.name}: {reason}; choose a --grid that it takes") from reason
        return _subject(entry, grids[1:])


def _findings(subject: Subject) -> Iterator[Finding]:
    usable = True
    for name, test, needs_gradients, outcome in CHECKS:
        if not usable:
            yield Finding(name, "skip", "needs an output of the right shape")
        elif needs_gradients and not subject.trainable:
            yield Finding(name, "skip", "not trained by gradient")
        else:
            try:
                yield Finding(name, outcome, test(subject))
            except Fault as fault:
                yield Finding(name, "FAIL", str(fault))
                usable = test is not output_shape
            except Exception as error:
                show_traceback(f"The check of {name}", error)
                yield Finding(name, "note" if outcome == "note" else "FAIL", summary_of(error))
                usable = test is not output_shape
