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
from ..plugins.reads import Watcher
from ..processes.workers import isolated
from ..store.run import Run
from ..training.devices import hide_gpus, set_up
from ..training.engine.counter import quick_counter
from ..training.engine.step_plan import has_exact_onednn, onednn_products
from ..training.fit import fit_without_gradients
from ..training.model import Model
from ..training.probe import given_to, probe, shapes_of
from ..training.state.snapshot import Snapshot, preserved
from ..training.timing.timer import own_seconds
from ..training.traits import Traits, find_traits
from .build import Builder, builder_of, imported
from .calls import Inspect, Inspection, read_samples
from .describe import described, search_of

# The samples in a probe's batch.
SMALL_BATCH = 4
# A run of this many steps is worth so many more timed passes, to guess its cost better.
LONG_RUN_STEPS, WARM_PASSES = 1000, 3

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
            if not job.builds:
                inspections.append(replace(found, run=_fingerprinted(builder, None)))
                continue
            timed = job.timed and not any(earlier.seconds_per_sample for earlier in inspections)
            inspections.append(_inspected(builder, job, found, timed=timed))
        return inspections


def _imported(job: Inspect, stack: ExitStack) -> tuple[Builder, Inspection]:
    """Import the model's code, and work out its options if the job asks for that."""
    run = replace(job.run, seed=0)
    if not job.describe:
        builder = stack.enter_context(builder_of(run))
        model = run.model.replaced(version=declaration_of(builder.code.build).version_on(run.kinds))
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
    run = builder.run

    def read(count: int | None) -> Pairs:
        held = job.first_samples
        if held and count and count <= job.run.probed_samples:
            return held.first(count)
        return read_samples(job.dataset, "train", run.resolution, count)

    try:
        for _ in range(job.builds - 1):
            with preserved(builder.code.build):
                builder.model()
        with one_thread(), preserved(builder.code.build):
            spares = _Spares(builder, read, torch.device(job.device))
            model = spares.first
            count = model.real_parameter_count() if model.trainable else None
            found = replace(found, parameters=count, shapes=shapes_of(model))
            probed = None if run.is_built_in else spares.probed()
            # Not every inspection is timed, so what that step imports must not be in a fingerprint.
            found = replace(found, run=_fingerprinted(builder, probed))
            return replace(found, **_cost(builder, model)) if timed else found
    except InputError as error:
        raise type(error)(f"{run.model.name}: {error}") from error
    except FAULTS as error:
        return replace(_failed(found, run, error), run=_fingerprinted(builder, None))


def traits_of(
    run: Run, read: Reader, device: torch.device, *, probed: bool
) -> tuple[Traits, Run | None]:
    """A model's traits and, if `probed`, the run with the fingerprint that its code has now.

    That fingerprint's reads are those of the probe. Call this before the process has run a model.
    """

    if device.type == "cpu":
        hide_gpus()

    def look() -> tuple[Traits, Run | None]:
        traits, now, watcher = None, None, Watcher({})
        # Whatever is wrong with the model is met again by the one that trains, which reports it.
        with (
            one_thread(),
            suppress(*FAULTS),
            builder_of(replace(run, seed=0)) as builder,
            preserved(builder.code.build),
        ):
            spares = _Spares(builder, read, device)
            if probed:
                with watcher.watching():
                    now = _fingerprinted(builder, spares.probed())
                if fingerprint := now.fingerprint:
                    reads = watcher.reads(builder.code.home)
                    now = replace(now, fingerprint=fingerprint.replaced(reads=reads))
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
    """Fitted models to try things on, as few as the model allows.

    The first is tried with a small batch on the CPU. If that raises, the model may need the run's
    device, a whole batch, or more samples to be fitted to; each further attempt builds another.
    """

    def __init__(self, builder: Builder, read: Reader, device: torch.device) -> None:
        self._builder, self._read = builder, read
        self._untouched = Snapshot(builder.code.build)
        self._given = {} if builder.run.is_built_in else given_to(builder.code.build)
        self.first = builder.model()
        self._unused = [self.first]
        recipe, few = builder.run.model.recipe, builder.run.probed_samples
        small, whole = min(SMALL_BATCH, recipe.micro_batch or SMALL_BATCH), recipe.samples_at_once
        # A device, a batch's size, and the number of samples to fit to.
        self._attempts: list[tuple[torch.device, int, int | None]]
        self._attempts = [(CPU, small, few), (device, whole, few)]
        if self.first.declared("fit_training_rows"):
            self._attempts.append((device, whole, None))
        # Once the first model has been probed: its state before that, its batch and its probe.
        self._probed: tuple[Snapshot, Batch, Probe] | None = None

    def probed(self) -> Probe:
        """The model's probe. One that always raises is known by its shapes alone."""

        def probed(model: Model, batch: Batch) -> Probe:
            start, found = Snapshot(model), _probe(self._builder, model, batch)
            if model is self.first:
                self._probed = start, batch, found
            return found

        shapes = digest(shapes_of(self.first))
        found = self._tried(probed) or Probe(
            shapes=shapes, settings={}, numbers={}, repeatable=False, state={}
        )
        return found.replaced(
            given=self._given, fitted=bool(self.first.declared("fit_training_rows"))
        )

    def traits(self) -> Traits | None:
        """The traits of a model that has never run, or None if it always raises."""
        builder, run = self._builder, self._builder.run

        def traits(model: Model, batch: Batch) -> Traits:
            return find_traits(model, builder.objective, batch, run.model.recipe, run.epoch_samples)

        if self._probed:
            start, batch, earlier = self._probed
            with suppress(*FAULTS):
                start.restore()
                # State that a snapshot cannot reach would show as another probe.
                if _probe(builder, self.first, batch) == earlier:
                    start.restore()
                    return traits(self.first, batch)
        return self._tried(traits)

    def _tried(self, action: Callable[[Model, Batch], Result]) -> Result | None:
        builder = self._builder
        for device, size, count in self._attempts:
            pairs = self._read(count)
            if device.type == "cuda":
                set_up(device, tuned=False)
            try:
                model, samples = self._new_model(), builder.training_samples(pairs, device)
                fit_without_gradients(model, builder.objective, samples)
                return action(model, sample_batch(samples, size))
            except FAULTS as error:
                failure_of(error)
        return None

    def _new_model(self) -> Model:
        if self._unused:
            return self._unused.pop()
        self._untouched.restore()
        return self._builder.model()


def _probe(builder: Builder, model: Model, batch: Batch) -> Probe:
    recipe = builder.run.model.recipe
    return probe(model, builder.objective, batch, recipe, builder.make_optimiser)


def _fingerprinted(builder: Builder, probed: Probe | None) -> Run:
    if builder.run.is_built_in:
        return builder.run
    fingerprint = Fingerprint(sources=builder.sources(), probe=probed)
    return replace(builder.run, fingerprint=fingerprint, home=builder.code.home)


def _failed(found: Inspection, subject: object, error: BaseException) -> Inspection:
    return replace(found, failure=failure_of(error), traceback=traceback_of(subject, error))


def _cost(builder: Builder, model: Model) -> dict[str, Any]:
    """A guess at a sample's seconds and bytes, from small forward and backward passes."""
    run, seconds, counter = builder.run, 0.0, quick_counter()
    count = max(2, min(20, 2**12 // math.prod(run.task.shape)))
    count = min(count, run.model.recipe.micro_batch or count)
    stored = run.stored_for(count)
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
            if run.steps >= LONG_RUN_STEPS:
                # Cold passes on torch's default kernels take up to four times a training step's.
                with onednn_products(has_exact_onednn()):
                    seconds = min(seconds, *(own_seconds(step) for _ in range(WARM_PASSES)))
    return {
        "seconds_per_sample": seconds / count,
        "bytes_per_sample": counter.peak_bytes / count,
        "on_whole_grid": not model.declared("forward_subset"),
    }
