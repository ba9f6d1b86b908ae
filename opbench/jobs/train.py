"""Turns a run into a record: builds the model, trains it, scores it and times it."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import Any

import torch

from ..core.errors import FAULTS, DataError, Diverged, Failed, Failure, failure_of, traceback_of
from ..core.io import digest, locked
from ..core.record import Change, Departure, Reads, Record, SourceFile, UntrainedWeights
from ..core.scores import TEST, TestSet, resolution_test, rounded
from ..data.batches import Samples, spans, take_of
from ..data.dataset import PARTS, Pairs
from ..plugins.fingerprint import changed_files, file_changes
from ..plugins.reads import Watcher, read_changes
from ..processes.workers import WorkerDied
from ..scoring.evaluate import evaluate, mean_error
from ..scoring.fft_check import fft_difference
from ..store import work
from ..store.records import write_record
from ..store.reuse import fingerprint_changes
from ..store.weights import serialised, write_weights
from ..training.checkpoint import CannotResume, LostState, load_checkpoint, save_checkpoint
from ..training.devices import environment, is_usable, set_up
from ..training.engine.step import Step
from ..training.engine.step_search import choose_step_plan
from ..training.fit import CURVE_POINTS, Position, Stopped, fit, running_norms
from ..training.model import Model
from ..training.optimisers import ignored_settings
from ..training.state.members import held_values
from ..training.state.saving import NotPlain, stored, tensor_digest
from ..training.timing.measure import timing_of, undisturbed
from ..training.timing.timer import Timer
from ..training.traits import Traits
from .build import Builder, builder_of, device_for
from .calls import LAST_WORD, Train, read_samples, unsavable_text
from .inspect import one_thread, traits_of
from .logs import Log
from .score import score_resolution

NAMES_SHOWN = 3
# The key of a checkpoint's context that has what the user's code has read. No module has this name.
READS = "(reads)"


def train(job: Train) -> None:
    """Leave the run's record in the work area, unless its time is up or it is no longer wanted."""
    # A job on a cluster may be working on this very run.
    with locked(job.work("lock")):
        if work.is_wanted(job.folder, job.key):
            job.work(LAST_WORD).unlink(missing_ok=True)
            with suppress(Stopped):
                write_record(job.work("json"), _Training(job).outcome())
            job.work(LAST_WORD).unlink(missing_ok=True)


class _Training:
    """One run in progress. Its record gains each fact as that is found, so a failure keeps them."""

    def __init__(self, job: Train) -> None:
        self.job, self.run, self.record = job, job.run, job.record()
        self.position = Position()
        # The user's files that were imported before the run was resumed.
        self.earlier_sources: dict[str, SourceFile] = {}
        # They note what the user's code reads as it is imported and built, and as it trains.
        self.early_watcher, self.watcher = Watcher(job.variables), Watcher(job.variables)
        # What that code read before the run was resumed, and in the probe.
        self.earlier_reads, self.probed_reads = Reads(), Reads()
        # When it must stop, by `time.time`, and the state that no checkpoint can hold, if any.
        self.ends_at, self.unsavable = min(job.deadline, time.time() + job.time_limit), ""

    def outcome(self) -> Record:
        job, device = self.job, torch.device(self.job.device)
        try:
            with one_thread():
                training, test = (
                    read_samples(job.dataset, part, self.run.resolution, jobs=job.jobs)
                    for part in PARTS
                )
            traits = self._traits(training, device)
            set_up(device, tuned=job.engine == "tuned")
            with ExitStack() as stack:
                with self._watched(self.early_watcher):
                    builder = stack.enter_context(builder_of(self.run))
                try:
                    with self._watched(self.early_watcher):
                        model = builder.model()
                    with self._watched(self.watcher):
                        self._carry_out(builder, model, traits, (training, test), device)
                finally:
                    self._note_progress(builder)
            return self.record
        except Stopped:
            raise
        except WorkerDied as death:
            failure = death.failure
        except FAULTS as error:
            failure = failure_of(error)
            print(traceback_of(job, error), end="", file=sys.stderr)
        return self._failed(failure)

    def _watched(self, watcher: Watcher) -> AbstractContextManager[None]:
        return watcher.watching() if self.run.fingerprint else nullcontext()

    def _failed(self, failure: Failure) -> Record:
        unscored: dict[str, Any] = {"scores": {}, "test_sets": {}, "diagnostics": None}
        return self.record.replaced(status=failure.status, failure=failure, **unscored)

    def _note(self, **facts: Any) -> None:
        self.record = self.record.replaced(**facts)

    def _note_progress(self, builder: Builder) -> None:
        """Note the curves so far, and the files that the model has imported so far."""
        self._note(train_curve=self.position.train_curve, test_curve=self.position.test_curve)
        if planned := self.run.fingerprint:
            sources = self.earlier_sources | planned.sources | builder.sources()
            self._note(
                fingerprint=planned.replaced(
                    sources=sources,
                    reads=self._reads(builder),
                    early_reads=self.early_watcher.reads(builder.code.home),
                )
            )

    def _reads(self, builder: Builder) -> Reads:
        return self.earlier_reads.joined(self.watcher.reads(builder.code.home))

    def _traits(self, training: Pairs, device: torch.device) -> Traits:
        """Find the model's traits, and make sure that it is still the one that was planned."""
        planned = self.run.fingerprint
        traits, now = traits_of(self.run, training.first, device, probed=bool(planned))
        if planned and now and now.fingerprint and now.home:
            self.probed_reads = now.fingerprint.reads
            # A global text may be a time stamp, which differs in each process without any edit.
            # Such texts are compared only for equal numbers of GPUs, so this leaves them out.
            probe = planned.probe and planned.probe.replaced(gpus=-1)
            _refuse(fingerprint_changes(planned.replaced(probe=probe), now.fingerprint, now.home))
        return traits

    def _carry_out(
        self,
        builder: Builder,
        model: Model,
        traits: Traits,
        pairs: tuple[Pairs, Pairs],
        device: torch.device,
    ) -> None:
        job, (training, test) = self.job, pairs
        if planned := self.run.fingerprint:
            sources = builder.sources()
            loaded = {name: file for name, file in sources.items() if name in planned.sources}
            _refuse(file_changes(planned.sources, loaded, builder.code.home))
        device = device_for(model, device)
        self._note(environment=environment(device, self.run.model.recipe.precision))
        samples = builder.training_samples(training, device)
        scored = builder.scored_samples(test, device)
        if self.run.protocol.rollout:
            _refuse_blank(scored)
        step = builder.first_step(model, samples, job.engine, traits)
        notes = model.declared("table_notes") or ()
        self._note(
            parameters=model.real_parameter_count(),
            notes=(notes,) if isinstance(notes, str) else tuple(notes),
            departures=tuple(_departures(model, builder, device)),
        )
        # If the weights cannot be saved, that should show before the training and not after.
        serialised(model, device)

        timers: list[Timer] = []
        try:
            if step:
                timers = self._fit(builder, step, traits, scored)
            else:
                self._score(builder, model, scored)
        except Diverged:
            # A rollout that blows up did train, and its owner will want to look into it.
            if self.record.rollout and not job.is_trial:
                self._note(weights=write_weights(job.work("safetensors"), model, samples))
            raise
        if job.is_trial:
            return
        self._note(
            untrained=tuple(_untrained(model, step, traits, self.position)),
            weights=write_weights(job.work("safetensors"), model, samples),
        )
        variants = self._score_variants(builder, model, samples, scored)
        usual = TestSet(
            resolution=self.run.resolution, fft_difference=fft_difference(model, scored)
        )
        self._note(test_sets={TEST: usual})

        self._keep(builder)
        if device.type in job.alone:
            self._time(builder, model, step, timers, samples, variants)
        self._score_other_resolutions(builder, model, device)

    def _keep(self, builder: Builder) -> None:
        """Store the record so far, so that not even a crash from here on costs the training."""
        self._note_progress(builder)
        write_record(self.job.work("scored"), self.record)
        self.job.work(LAST_WORD).unlink(missing_ok=True)

    def _fit(self, builder: Builder, step: Step, traits: Traits, scored: Samples) -> list[Timer]:
        """Train to the last epoch, from the checkpoint if there is one, and score the model."""
        job, epochs, model = self.job, self.run.model.recipe.epochs, step.model
        start = [tensor_digest(stored(held_values(weights))) for weights in model.trainable]
        choose_step_plan(step, traits, self.run.steps, job.key)
        self._note(
            start=digest(start), step_plan=step.step_plan if step.engine == "tuned" else None
        )
        self.position.idle = None if traits.idle is None else sorted(traits.idle)
        probe = self.run.fingerprint and self.run.fingerprint.probe
        if probe and probe.unsavable:
            self._go_on_unsaved(probe.unsavable, is_news=False)
        elif not traits.restorable:
            self._go_on_unsaved("some of the model's state")
        elif job.work("checkpoint").exists():
            advances = bool(probe and (probe.loss_advances or probe.optimiser_advances))
            self._resume(builder, step, advances)
        # A run that resumes within its first epoch counts as resumed from epoch 1, and not 0.
        self._note(resumed_from_epoch=self.position.epoch or int(self.position.batch > 0))

        # A model whose state cannot be put back is run by nothing but training until the end.
        test_error = partial(mean_error, model, builder.objective, scored)
        position, timers = self.position, []
        with Log(job, position).opened() as log:
            for timer in fit(
                step,
                position,
                seed=self.run.seed,
                test_error=test_error if traits.restorable else None,
                save=partial(self._save, builder, step),
                on_progress=log.progress,
                deadline=job.deadline,
                curve_every=math.ceil(epochs / CURVE_POINTS) if job.is_trial else None,
            ):
                timers.append(timer)
                if position.epoch < epochs:
                    log.epoch_ended()
                    self._prune_if_poor()
                    # The first epoch warms up, and the fastest gives the benefit of any doubt.
                    pace = min(one.seconds for one in timers) if len(timers) > 1 else 0
                    self._require_time(pace * (epochs - position.epoch))
            self._score(builder, model, scored)
            position.test_curve[epochs] = rounded(self.record.mean())
            log.epoch_ended()
        return timers

    def _go_on_unsaved(self, state: str, *, is_news: bool = True) -> None:
        """Train on without checkpoints. If a cluster's time limit ends the job, the run fails."""
        self.unsavable = state
        self.job.work("checkpoint").unlink(missing_ok=True)
        write_record(self.job.work(LAST_WORD), self._failed(self._out_of_time()))
        if is_news:
            print(unsavable_text(self.job, state), flush=True)

    def _out_of_time(self) -> Failure:
        return Failure(kind="unsavable", message=self.unsavable)

    def _require_time(self, seconds: float) -> None:
        """Fail a run that has no checkpoints, unless it has so many seconds left."""
        if self.unsavable and time.time() + seconds >= self.ends_at:
            raise Failed(self._out_of_time())

    def _save(self, builder: Builder, step: Step) -> None:
        if not self.unsavable:
            try:
                self._write_checkpoint(builder, step)
            except NotPlain as error:
                self._go_on_unsaved(str(error))
        if self.position.epoch < self.run.model.recipe.epochs:
            self._require_time(0)

    def _write_checkpoint(self, builder: Builder, step: Step) -> None:
        sources = self.earlier_sources | builder.sources()
        reads = self._reads(builder)
        # The probe has found a variable that it reads to be harmless, such as a switch for logging.
        late = reads.variables.keys() - self.probed_reads.variables.keys()
        reads = reads.replaced(variables={name: reads.variables[name] for name in late})
        context = {name: part.model_dump() for name, part in {**sources, READS: reads}.items()}
        save_checkpoint(self.job.work("checkpoint"), step, self.position, context)

    def _resume(self, builder: Builder, step: Step, advances: bool) -> None:
        def verify(context: dict[str, Any] | None) -> None:
            context, home = dict(context or {}), builder.code.home
            reads = Reads(**context.pop(READS, {}))
            sources = {name: SourceFile(**file) for name, file in context.items()}
            edits = file_changes(sources, builder.sources(), home) if sources else ()
            if edits := edits or read_changes(reads, home, self.job.variables):
                raise CannotResume(f"{changed_files(edits)} changed")
            self.earlier_sources, self.earlier_reads = sources, reads

        path = self.job.work("checkpoint")
        try:
            self.position = load_checkpoint(path, step, verify, advances=advances)
        except CannotResume as reason:
            # It would come as far as before, and start again without end.
            if isinstance(reason, LostState) and math.isfinite(self.ends_at):
                self._go_on_unsaved("some state that it makes in training", is_news=False)
                raise Failed(self._out_of_time()) from reason
            print(f"{self.job} starts again: {reason}")

    def _prune_if_poor(self) -> None:
        epoch, errors = self.position.epoch, self.position.test_curve.values()
        limit = (self.job.limits or {}).get(epoch)
        if limit and min(errors, default=math.inf) > limit:
            raise Failed(Failure(kind="pruned", step=epoch))

    def _score(self, builder: Builder, model: Model, scored: Samples) -> None:
        scores, diagnostics = evaluate(
            model, builder.objective, scored, lambda rollout: self._note(rollout=rollout)
        )
        self.record = self.record.with_test_set(
            TEST, TestSet(resolution=self.run.resolution), scores
        )
        self._note(diagnostics=diagnostics)

    def _score_variants(
        self, builder: Builder, model: Model, samples: Samples, scored: Samples
    ) -> dict[str, Model]:
        """Score the operator's variants, and return those that are worth timing."""
        variants = builder.variants(model, samples)
        errors = {
            name: mean_error(one, builder.objective, scored) for name, one in variants.items()
        }
        # Settings that all give one error trade nothing on this task.
        if len(set(errors.values())) < 2:
            return {}
        self._note(variants=errors)
        return variants

    def _score_other_resolutions(
        self, builder: Builder, model: Model, device: torch.device
    ) -> None:
        for resolution in self.job.transfer:
            if resolution == self.run.resolution:
                continue
            self._keep(builder)
            outcome = score_resolution(builder, model, self.job.dataset, resolution, device)
            self.record = self.record.with_test_set(resolution_test(resolution), *outcome)
            # A fault may have disabled the GPU for this process. Other workers then score the rest.
            if not is_usable(device):
                break

    def _time(
        self,
        builder: Builder,
        model: Model,
        step: Step | None,
        timers: list[Timer],
        samples: Samples,
        variants: dict[str, Model],
    ) -> None:
        """Note the training's own times. Without them, the command makes a timing pass later."""
        # The first epoch in any process warms up, so it counts only if it is the whole run.
        lone = len(timers) == 1 and not self.record.resumed_from_epoch
        if step and not lone and len(timers) < 2:
            return
        with suppress(*FAULTS):
            timing = timing_of(
                model,
                builder.objective,
                samples,
                self.run.model.recipe.batch_size,
                step,
                undisturbed(timers if lone else timers[1:]),
                engine=self.job.engine,
                variants=variants,
                plain_form=builder.plain_form,
                includes_warm_up=lone,
            )
            self._note(timing=timing)


def _departures(model: Model, builder: Builder, device: torch.device) -> Iterator[Departure]:
    if model.uses_loaded:
        yield Departure(field="normalise", value=False)
    if not model.trainable:
        yield Departure(field="gradients", value=False)
        return
    if model.declared("forward_subset"):
        yield Departure(field="forward_subset", value=True)
    if running_norms(model):
        yield Departure(field="batch_norm", value=True)
    if model.declared("extra_loss"):
        yield Departure(field="extra_loss", value=True)
    for name in ignored_settings(builder.make_optimiser) if builder.make_optimiser else ():
        yield Departure(field="ignored_by_optimiser", value=name)
    if builder.run.model.recipe.precision == "tf32" and device.type != "cuda":
        yield Departure(field="precision", value="float32")


def _untrained(
    model: Model, step: Step | None, traits: Traits, position: Position
) -> Iterator[UntrainedWeights]:
    """The weights that the model has, or uses, and that training never reached."""
    if traits.unregistered:
        yield UntrainedWeights(kind="unregistered", count=traits.unregistered)
    optimised = set(map(id, step.optimiser.parameters if step else ()))
    named = {name: one for name, one in model.operator.named_parameters() if one.requires_grad}
    groups: dict[Any, list[str]] = {
        "no_gradient": [name for name in position.idle or () if name in named],
        "made_late": [name for name, weights in named.items() if id(weights) not in optimised],
    }
    for kind, names in groups.items():
        if names:
            yield UntrainedWeights(
                kind=kind,
                count=sum(named[name].numel() * (1 + named[name].is_complex()) for name in names),
                names=tuple(names[:NAMES_SHOWN]),
                has_more=len(names) > NAMES_SHOWN,
            )


def _refuse_blank(scored: Samples) -> None:
    """Refuse a trajectory that is zero in all its scored frames, though not in others."""
    for span in spans(scored):
        if blank := (~take_of(scored, "targets", span).flatten(1).any(1)).nonzero().tolist():
            raise DataError(
                f"scored trajectory {span.start + blank[0][0]} is zero throughout the horizon, so "
                "its relative error is undefined; change --history, --horizon or --times"
            )


def _refuse(changes: tuple[Change, ...]) -> None:
    """Fail the run if its model has changed since the plan was made."""
    if changes:
        subject = changed_files(changes) or "its parameters' shapes"
        is_probe = changes[0].kind == "probe"
        raise Failed(Failure(kind="edited", message=f"its {subject}" if is_probe else subject))
