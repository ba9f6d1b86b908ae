"""Looks at a model before it trains: its options, its size, its cost, its probe and its traits.

All of that is found on spare models, which are thrown away.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import torch

from ..core.contract import declaration_of
from ..core.errors import FAULTS, InputError, failure_of, traceback_of
from ..core.io import digest
from ..core.record import Fingerprint, Probe
from ..data.batches import CPU, Batch, sample_batch
from ..data.dataset import Pairs, made_up_pairs
from ..processes.workers import isolated
from ..store.run import Run
from ..training.devices import set_up
from ..training.engine.counter import quick_counter
from ..training.engine.step import Step
from ..training.fit import fit_without_gradients
from ..training.model import Model
from ..training.probe import probe, probe_optimiser, shapes_of
from ..training.state.snapshot import Snapshot, preserved
from ..training.timing.timer import own_seconds
from ..training.traits import Traits, find_traits
from .build import Builder, builder_of, imported
from .calls import Inspect, Inspection, read_samples
from .describe import described, search_of

# The samples in a probe's batch.
SMALL_BATCH = 4

Result = TypeVar("Result")
# Reads the first so many training samples, or all of them.
Reader = Callable[[int | None], Pairs]


def inspect(job: Inspect) -> list[Inspection]:
    """An inspection for each of the job's resolutions. A bad option raises `InputError`."""
    if job.device == "cpu":
        set_up(CPU, tuned=False)
    found = Inspection(job.run)
    with ExitStack() as stack:
        try:
            builder, found = _imported(job, stack)
        except InputError:
            raise
        except FAULTS as error:
            found = _failed(found, job.run.model.name, error)
            return [replace(found, run=replace(job.run, resolution=at)) for at in job.resolutions]
        inspections: list[Inspection] = []
        for resolution in job.resolutions:
            builder = replace(builder, run=replace(builder.run, resolution=resolution))
            timed = job.timed and not any(earlier.seconds_per_sample for earlier in inspections)
            inspections.append(_inspected(builder, job, found, timed=timed))
        return inspections


def _imported(job: Inspect, stack: ExitStack) -> tuple[Builder, Inspection]:
    """Import the model's code, and work out its options if the job asks for that."""
    run = replace(job.run, seed=0)
    if not job.describe:
        builder = stack.enter_context(builder_of(run))
        model = run.model.replaced(version=declaration_of(builder.code.build).version)
        return replace(builder, run=replace(run, model=model)), Inspection(run)
    # Which of these it uses is known only from the operator's signature, which is imported last.
    candidates = {
        name: stack.enter_context(imported(plugin)) for name, plugin in job.describe.plugins.items()
    }
    code = stack.enter_context(imported(run.operator))
    run, spec = described(run, job.describe, code)
    recipe_code = {name[0]: candidates[name] for name in run.model.recipe.users_code().items()}
    search = search_of(code, run.protocol.data.dimension, spec.name)
    return Builder(run, code, recipe_code), Inspection(run, spec, search)


def _inspected(builder: Builder, job: Inspect, found: Inspection, *, timed: bool) -> Inspection:
    """Build one model, and take from it all that the plan needs."""
    run, probed = builder.run, None

    def read(count: int | None) -> Pairs:
        held = job.first_samples
        if held and count and count <= job.run.probed_samples:
            return held.first(count)
        return read_samples(job.dataset, "train", run.resolution, count)

    try:
        with one_thread(), preserved(builder.code.build):
            spares = _Spares(builder, read, torch.device(job.device))
            model = spares.first
            count = model.real_parameter_count() if model.trainable else None
            found = replace(found, parameters=count, shapes=shapes_of(model))
            if not run.is_built_in:
                probed = spares.probed()
            if timed:
                found = replace(found, **_cost(builder, model))
    except InputError as error:
        raise type(error)(f"{run.model.name}: {error}") from error
    except FAULTS as error:
        found = _failed(found, run, error)
    return replace(found, run=_fingerprinted(builder, probed))


def traits_of(
    run: Run, read: Reader, device: torch.device, *, probed: bool
) -> tuple[Traits, Run | None]:
    """A model's traits and, if `probed`, the run with the fingerprint that its code has now.

    Call it before this process has run any model.
    """

    def look() -> tuple[Traits, Run | None]:
        traits, now = None, None
        # Whatever is wrong with the model is met again by the one that trains, which reports it.
        with (
            one_thread(),
            suppress(*FAULTS),
            builder_of(replace(run, seed=0)) as builder,
            preserved(builder.code.build),
        ):
            spares = _Spares(builder, read, device)
            now = _fingerprinted(builder, spares.probed()) if probed else None
            traits = spares.traits()
        return traits or Traits(), now

    # A built-in keeps nothing outside its model, so it cannot change the one that trains.
    return look() if run.is_built_in else isolated(look)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep torch to one thread: rounding then ignores the cores, and the process can still fork."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class _Spares:
    """A fitted model and a batch to try things on, as cheaply as the model allows.

    One model on a small batch on the CPU serves for all, unless it raises. It may need the run's
    device, a whole batch, or more samples to be fitted to; each further attempt builds another.
    """

    def __init__(self, builder: Builder, read: Reader, device: torch.device) -> None:
        self._builder, self._read, self._device = builder, read, device
        self._untouched = Snapshot(builder.code.build)
        self.first = builder.model()
        self._attempts = self._fitted()
        self._spare: tuple[Model, Batch] | None = None

    def probed(self) -> Probe:
        """The model's probe. One that always raises is known by its shapes alone."""
        shapes = digest(shapes_of(self.first))
        unknown = Probe(shapes=shapes, settings={}, numbers={}, repeatable=False)
        return self._tried(self._probe) or unknown

    def traits(self) -> Traits | None:
        builder, run = self._builder, self._builder.run
        return self._tried(
            lambda model, batch: find_traits(
                model, builder.objective, batch, run.model.recipe, run.epoch_samples
            )
        )

    def _tried(self, action: Callable[[Model, Batch], Result]) -> Result | None:
        while spare := self._spare or next(self._attempts, None):
            try:
                self._spare = spare
                return action(*spare)
            except FAULTS as error:
                failure_of(error)
                self._spare = None
        return None

    def _fitted(self) -> Iterator[tuple[Model, Batch]]:
        builder, device = self._builder, self._device
        whole, few = builder.run.model.recipe.batch_size, builder.run.probed_samples
        attempts: list[tuple[torch.device, int, int | None]]
        attempts = [(CPU, SMALL_BATCH, few), (device, whole, few)]
        if self.first.declared("fit_training_rows"):
            attempts.append((device, whole, None))
        for number, (place, size, count) in enumerate(attempts):
            pairs = self._read(count)
            if place.type == "cuda":
                set_up(place, tuned=False)
            try:
                if number:
                    self._untouched.restore()
                model = builder.model() if number else self.first
                samples = builder.training_samples(pairs, place)
                fit_without_gradients(model, builder.objective, samples)
                batch = sample_batch(samples, size)
            except FAULTS as error:
                failure_of(error)
            else:
                yield model, batch

    def _probe(self, model: Model, batch: Batch) -> Probe:
        """Probe a model, and leave it as it was."""
        builder, numbers = self._builder, {}
        if (own := builder.make_optimiser) and model.trainable:
            with preserved(model):
                recipe = builder.run.model.recipe
                step = Step(model, builder.objective, batch, recipe, "eager", make_optimiser=own)
                numbers["optimiser's step"] = probe_optimiser(step)
            model.zero_grad()
        with preserved(model):
            found = probe(model, builder.objective, batch)
        return found.replaced(numbers=found.numbers | numbers)


def _fingerprinted(builder: Builder, probed: Probe | None) -> Run:
    if builder.run.is_built_in:
        return builder.run
    fingerprint = Fingerprint(sources=builder.sources(), probe=probed)
    return replace(builder.run, fingerprint=fingerprint, home=builder.code.home)


def _failed(found: Inspection, subject: object, error: BaseException) -> Inspection:
    return replace(found, failure=failure_of(error), traceback=traceback_of(subject, error))


def _cost(builder: Builder, model: Model) -> dict[str, Any]:
    """A guess at a sample's seconds and bytes, from one small forward and backward pass."""
    run, seconds, counter = builder.run, 0.0, quick_counter()
    count = max(2, min(20, 2**12 // math.prod(run.task.shape)))
    stored = math.ceil(count / run.windows)
    pairs = made_up_pairs(run.protocol.data, run.resolution, stored, run.error_scales)
    batch = sample_batch(builder.training_samples(pairs, CPU), count)

    def step() -> None:
        builder.objective.losses(model, batch).sum().backward()

    if model.trainable:
        # A fault here is left for the run to report.
        with suppress(Exception):
            with counter:
                step()
            seconds = own_seconds(step)
    return {
        "seconds_per_sample": seconds / count,
        "bytes_per_sample": counter.peak_bytes / count,
        "on_whole_grid": not model.declared("forward_subset"),
    }
