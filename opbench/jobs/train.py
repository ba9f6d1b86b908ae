"""Turns a run into a record: builds the model, trains it, scores it and times it."""

import math
import sys
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple

import torch

from ..core.errors import FAULTS, DataError, Diverged, Failed, Failure, failure_of, traceback_of
from ..core.io import digest, locked
from ..core.record import Change, Departure, Record, Selection
from ..core.scores import MAIN_METRIC, TEST, rounded
from ..data.batches import Samples, sample_count, shape_of, spans, take_of
from ..data.dataset import Pairs, Part
from ..plugins.fingerprint import changed_files, file_changes
from ..plugins.reads import Watcher
from ..processes.workers import WorkerDied
from ..scoring.evaluate import figure_of, mean_error, score_test_set
from ..scoring.fft_check import fft_difference
from ..scoring.metrics import METRICS, Metric, leading
from ..store import work
from ..store.records import write_record
from ..store.reuse import fingerprint_changes
from ..store.weights import serialised, write_weights
from ..training.devices import environment, set_up
from ..training.engine.step import Step
from ..training.engine.step_search import choose_step_plan
from ..training.fit import CURVE_POINTS, Budget, Position, Stopped, budget_of, fit
from ..training.model import Model
from ..training.ranks import Ranks
from ..training.selection import Validation
from ..training.state.members import held_values
from ..training.state.saving import stored, tensor_digest
from ..training.timing.costs import costs_of
from ..training.timing.measure import timing_of, undisturbed
from ..training.timing.timer import Timer
from ..training.traits import Traits
from .build import Builder, builder_of, device_for
from .calls import LAST_WORD, Train, read_samples
from .facts import departures, untrained_weights
from .inspect import one_thread, traits_of
from .logs import Log
from .ranks import Meet, run_ranks, unsplit_text
from .resuming import Checkpoints
from .score import further_scores
from .validation import validation_pairs, validation_samples


def train(job: Train) -> None:
    """Leave the run's record in the work area, unless its time is up or it is no longer wanted."""
    if job.node.number:
        # Only node 0 writes. What goes wrong on another is in its log.
        run_ranks(job, _read(job, "train", job.run.train_size), None)
        return
    # A job on a cluster may be working on this very run.
    with locked(job.work("lock")):
        if work.is_wanted(job.folder, job.key):
            job.work(LAST_WORD).unlink(missing_ok=True)
            if job.ranks == 1:
                _lead(job)
            else:
                parts = _read_parts(job)
                if failure := run_ranks(job, parts.training, partial(_lead, job, parts)):
                    work.record_loss(job.folder, job.record(failure))
            job.work(LAST_WORD).unlink(missing_ok=True)


def _lead(job: Train, parts: "_Parts | None" = None, meet: Meet | None = None) -> None:
    # It outlives the writing, since the other ranks end when it lets go of them.
    training = _Training(job)
    with suppress(Stopped):
        write_record(job.work("json"), training.outcome(parts, meet))


class _Parts(NamedTuple):
    training: Pairs
    # None unless the recipe validates.
    validation: Pairs | None
    test: Pairs


def _read(job: Train, part: Part, count: int | None = None) -> Pairs:
    with one_thread():
        return read_samples(job.dataset, part, job.run.resolution, count, job.jobs)


def _read_parts(job: Train) -> _Parts:
    training = _read(job, "train", job.run.train_size)
    with one_thread():
        return _Parts(
            training, validation_pairs(job.dataset, job.run, job.jobs), _read(job, "test")
        )


class _Training:
    """One run in progress. Its record gains each fact as that is found, so a failure keeps them."""

    def __init__(self, job: Train) -> None:
        self.job, self.run, self.record = job, job.run, job.record()
        self.position = Position()
        self.ranks: Ranks | None = None
        self.checkpoints = Checkpoints(job, self._failed)
        # It notes what the user's code reads as it is imported and built.
        self.early_watcher = Watcher(job.variables)

    def outcome(self, parts: _Parts | None, meet: Meet | None) -> Record:
        """Carry the run out. The leader of several ranks is given the samples, and `meet`."""
        job, device = self.job, torch.device(self.job.devices[0])
        try:
            parts = parts or _read_parts(job)
            traits = self._traits(parts.training, device)
            set_up(device, tuned=job.engine == "tuned")
            self.ranks = meet() if meet else None
            with ExitStack() as stack:
                with self._watched(self.early_watcher):
                    builder = stack.enter_context(builder_of(self.run))
                try:
                    with self._watched(self.early_watcher):
                        model = builder.model()
                    with self._watched(self.checkpoints.watcher):
                        self._carry_out(builder, model, traits, parts, device)
                finally:
                    self._note_progress(builder)
                self._score_further(builder, model, device_for(model, device))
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
        # A rollout that blew up keeps the metrics that end before that.
        kept = {name: one for name, one in self.record.test_sets.items() if one.failure == failure}
        unscored: dict[str, Any] = {"scores": {}, "test_sets": kept, "diagnostics": None}
        return self.record.replaced(status=failure.status, failure=failure, **unscored)

    def _note(self, **facts: Any) -> None:
        self.record = self.record.replaced(**facts)

    def _note_progress(self, builder: Builder) -> None:
        """Note the curves so far, and the files that the model has imported so far."""
        test_curve = dict(sorted(self.position.test_curve.items()))
        self._note(train_curve=self.position.train_curve, test_curve=test_curve)
        if planned := self.run.fingerprint:
            sources = self.checkpoints.earlier_sources | planned.sources | builder.sources()
            self._note(
                fingerprint=planned.replaced(
                    sources=sources,
                    reads=self.checkpoints.reads(builder),
                    early_reads=self.early_watcher.reads(builder.code.home),
                )
            )

    def _traits(self, training: Pairs, device: torch.device) -> Traits:
        """Find the model's traits, and make sure that it is still the one that was planned."""
        run, planned = self.run, self.run.fingerprint

        def read(count: int | None) -> Pairs:
            # A probe is fitted to the same samples as the plan's, even if some are held out.
            if len(range(run.protocol.train_size)[:count]) > run.train_size:
                return read_samples(self.job.dataset, "train", run.resolution, count)
            return training.first(count)

        traits, now = traits_of(run, read, device, probed=bool(planned))
        if planned and now and now.fingerprint and now.home:
            self.checkpoints.probed_reads = now.fingerprint.reads
            # A global text may be a time stamp, which differs in each process without any edit.
            # Such texts are compared only for equal numbers of GPUs, so this leaves them out.
            probe = planned.probe and planned.probe.replaced(gpus=-1)
            _refuse(fingerprint_changes(planned.replaced(probe=probe), now.fingerprint, now.home))
        return traits

    def _carry_out(
        self, builder: Builder, model: Model, traits: Traits, parts: _Parts, device: torch.device
    ) -> None:
        job, (training, validation, test) = self.job, parts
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
        step = builder.first_step(model, samples, job.engine, traits, self.ranks)
        if step and step.ranks > 1:
            self._note(environment=self.record.environment | {"ranks": str(step.ranks)})
        elif step and step.splitting and step.splitting.obstacle:
            print(unsplit_text(job, step.splitting.obstacle), flush=True)
        notes = model.declared("table_notes") or ()
        start = [tensor_digest(stored(held_values(weights))) for weights in model.trainable]
        self._note(
            start=digest(start) if start else None,
            parameters=model.real_parameter_count(),
            notes=(notes,) if isinstance(notes, str) else tuple(notes),
            departures=tuple(departures(model, builder, device)),
            pretraining=builder.start.pretraining,
            frozen=builder.start.frozen,
        )
        # If the weights cannot be saved, that should show before the training and not after.
        serialised(model, device)

        timers: list[Timer] = []
        try:
            if step:
                held = validation_samples(builder, validation, device) if validation else None
                timers = self._fit(builder, step, traits, held, scored)
            else:
                self._note(steps_taken=0 if model.trainable else None)
                self._score(builder, model, scored)
        except Diverged:
            # A rollout that blows up did train, and its owner will want to look into it.
            if self.record.rollout and not job.is_trial:
                self._note(weights=write_weights(job.work("safetensors"), model, samples))
            raise
        if job.is_trial:
            return
        self._note(
            untrained=tuple(untrained_weights(model, step, traits, self.position)),
            weights=write_weights(job.work("safetensors"), model, samples),
        )
        variants = self._score_variants(builder, model, samples, scored)
        usual = self.record.test_sets[TEST].replaced(fft_difference=fft_difference(model, scored))
        self._note(test_sets={TEST: usual})

        self._keep(builder)
        with suppress(*FAULTS):
            size = self.run.model.recipe.samples_at_once
            costs = costs_of(model, builder.objective, samples, size, step, builder.plain_form)
            self._note(counted=costs)
            self._keep(builder)
        if job.timed and device.type in job.alone:
            self._time(builder, model, step, timers, samples, variants)

    def _keep(self, builder: Builder) -> None:
        """Store the record so far, so that not even a crash from here on costs the training."""
        self._note_progress(builder)
        write_record(self.job.work("scored"), self.record)
        self.job.work(LAST_WORD).unlink(missing_ok=True)

    def _fit(
        self, builder: Builder, step: Step, traits: Traits, held: Samples | None, scored: Samples
    ) -> list[Timer]:
        """Train to the end, from the checkpoint if there is one, and score the model."""
        job, budget, model = self.job, budget_of(step), step.model
        # Other ranks could not follow a plan that was found by timing here.
        if step.ranks == 1:
            choose_step_plan(step, traits, self.run.steps, job.key)
        self._note(step_plan=step.step_plan if step.engine == "tuned" else None)
        self.position.idle = None if traits.idle is None else sorted(traits.idle)
        position = self.position = self.checkpoints.resumed(builder, step, traits) or self.position
        # A run that resumes within its first epoch counts as resumed from epoch 1, and not 0.
        self._note(resumed_from_epoch=position.epoch or int(position.batch > 0))

        # A trial is pruned by its curve, so that is in the metric that the search goes by.
        on_curve = self._chosen_metric(model, scored) if job.is_trial else METRICS[MAIN_METRIC]
        test_error = partial(self._figure, builder, model, scored, on_curve)
        validation = None
        if held is not None:
            metric = self._chosen_metric(model, held)
            validation = Validation(
                partial(self._figure, builder, model, held, metric), metric.badness
            )
        timers: list[Timer] = []
        with Log(job, position).opened() as log:
            for timer in fit(
                step,
                position,
                seed=self.run.seed,
                # A model whose state cannot be put back has no curve, which would disturb it.
                test_error=test_error if traits.restorable else None,
                validation=validation,
                save=partial(self.checkpoints.save, builder, step, position),
                on_progress=log.progress,
                deadline=job.deadline,
                curve_every=math.ceil(budget.epochs / CURVE_POINTS) if job.is_trial else None,
            ):
                timers.append(timer)
                if not budget.is_spent(position):
                    log.epoch_ended()
                    self._prune_if_poor()
                    self.checkpoints.require_time(_seconds_left(budget, position, timers))
            if position.drew_by_rank:
                drew = Departure(field="draws_by_rank", value=True)
                self._note(departures=(*self.record.departures, drew))
            kept = position.kept_epoch or position.epoch
            self._note(steps_taken=budget.steps_in(position.epoch))
            if held is not None:
                self._note_selection(sample_count(held), metric, kept)
            self._score(builder, model, scored)
            error = test_error() if on_curve.plugin else self.record.score(on_curve.name)
            if error is not None and math.isfinite(error):
                position.test_curve[kept] = rounded(error)
            log.epoch_ended()
        return timers

    def _chosen_metric(self, model: Model, samples: Samples) -> Metric:
        """The metric that choices go by, or the relative L2 error if it has no figure here."""
        task = model.task
        horizon = shape_of(samples, "targets")[1] // task.frame_channels if task.history else 0
        return leading([self.job.chosen_by], task, horizon, self.job.scoring.ensemble)

    def _figure(
        self, builder: Builder, model: Model, samples: Samples, metric: Metric
    ) -> float | None:
        return figure_of(
            model,
            builder.objective,
            samples,
            metric,
            data=self.run.protocol.data,
            seed=self.run.seed,
            draws=self.job.scoring.ensemble if metric.needs == "ensemble" else 1,
            at_once=self.run.model.recipe.micro_batch,
        )

    def _note_selection(self, samples: int, metric: Metric, kept: int) -> None:
        curve = self.position.validation_curve
        selection = Selection(
            validation_samples=samples,
            held_out=bool(self.run.protocol.held_out(self.run.model.recipe)),
            metric=metric.name,
            metric_version=metric.version,
            epoch=kept,
            last_epoch=self.position.epoch,
            curve={epoch: rounded(figure) for epoch, figure in curve.items()},
        )
        self._note(selection=selection)

    def _prune_if_poor(self) -> None:
        epoch, errors = self.position.epoch, self.position.test_curve.values()
        limit = (self.job.limits or {}).get(epoch)
        if limit and min(errors, default=math.inf) > limit:
            raise Failed(Failure(kind="pruned", step=epoch))

    def _score(self, builder: Builder, model: Model, scored: Samples) -> None:
        run = self.run
        outcome = score_test_set(
            model,
            builder.objective,
            scored,
            self.job.metrics,
            data=run.protocol.data,
            seed=run.seed,
            diagnose=True,
            resolution=run.resolution,
            at_once=run.model.recipe.micro_batch,
            triangles=partial(self.job.dataset.triangles, "test"),
        )
        self.record = self.record.with_test_set(TEST, outcome.test_set, outcome.scores)
        self._note(diagnostics=outcome.diagnostics, rollout=outcome.rollout)
        if outcome.test_set.failure:
            raise Diverged(outcome.test_set.failure)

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

    def _score_further(self, builder: Builder, model: Model, device: torch.device) -> None:
        """Score users' metrics and the other test sets, and store the record before each."""
        for record in further_scores(builder, model, self.record, self.job.scoring, device):
            self.record = record
            write_record(self.job.work("scored"), record)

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
        whole = timers if lone else timers[1:]
        # Nor does a last epoch that --steps has cut short.
        if step and (self.record.steps_taken or 0) % budget_of(step).epoch_steps:
            whole = whole[:-1]
        if step and not whole:
            return
        with suppress(*FAULTS):
            timing = timing_of(
                model,
                builder.objective,
                samples,
                self.run.model.recipe.samples_at_once,
                step,
                undisturbed(whole),
                engine=self.job.engine,
                variants=variants,
                plain_form=builder.plain_form,
                includes_warm_up=lone,
                costs=self.record.counted,
            )
            if step and step.ranks > 1:
                # One device's plain epoch is no measure for several devices' own.
                timing = timing.replaced(ranks=step.ranks, plain_epoch_seconds=None)
            self._note(timing=timing)


def _seconds_left(budget: Budget, position: Position, timers: list[Timer]) -> float:
    """The least time that the rest of training can take, by the epochs so far."""
    # The first epoch warms up, and the fastest gives the benefit of any doubt.
    pace = min(timer.seconds for timer in timers) if len(timers) > 1 else 0
    last = min(budget.epochs, position.best_epoch + (budget.recipe.patience or budget.epochs))
    steps = budget.steps_in(last) - budget.steps_in(position.epoch)
    return pace * max(steps, 0) / budget.epoch_steps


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
