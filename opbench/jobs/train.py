"""The job that turns a run into a record, in a local worker or on a cluster."""

import math
import sys
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

import torch

from ..core.errors import FAULTS, DataError, Diverged, InputError
from ..core.io import digest, locked
from ..core.record import Record, SourceFile
from ..core.scores import Scores, rounded
from ..data.batches import Samples, spans, take_of
from ..data.dataset import PARTS, Pairs
from ..objectives.objective import Objective
from ..processes.workers import WorkerDied
from ..scoring.evaluate import evaluate, mean_error
from ..scoring.fft_check import fft_difference
from ..store import work
from ..store.records import write_record
from ..store.reuse import edited_sources, fingerprint_change
from ..store.run import STOPPED_EARLY, Fault, Run, Update, read_rows
from ..store.weights import serialised, write_weights
from ..study.notes import declared_notes, departures, untrained_notes
from ..training.checkpoint import CannotResume, load_checkpoint, save_checkpoint
from ..training.devices import environment, is_usable, set_up
from ..training.engine.step import Step
from ..training.engine.step_search import choose_step_plan
from ..training.fit import CURVE_POINTS, Position, Stopped, first_step, fit
from ..training.model import Model
from ..training.probe import without_global_texts
from ..training.state.encoding import NotPlain, stored
from ..training.state.members import held_values
from ..training.state.saving import tensor_digest
from ..training.timing.measure import Disturbed, timing_of, undisturbed
from ..training.timing.timer import Timer
from ..training.traits import Traits
from .build import Builder, builder_of, device_for
from .inspect import one_thread, rehearsed
from .logs import Log
from .score import transfer_errors


def execute(
    run: Run,
    device_name: str,
    *,
    alone: Container[str],
    jobs: int = 1,
    on_progress: Callable[[Update], None] = lambda update: None,
) -> None:
    """Train, score, and leave the record in the folder's work area for the command to collect.

    `alone` holds the kinds of device ("cpu", "cuda") that no other run shares. Only times taken on
    those are kept. `jobs` runs share the machine's memory.
    """
    # A job on a cluster may be working on this very run.
    with locked(run.work("lock")):
        if work.is_wanted(run.folder, run.key):
            execution = _Execution(run, torch.device(device_name), alone, on_progress)
            with suppress(Stopped):
                write_record(run.work("json"), execution.record(jobs))


class _Execution:
    def __init__(
        self,
        run: Run,
        device: torch.device,
        alone: Container[str],
        on_progress: Callable[[Update], None],
    ) -> None:
        self.run, self.device, self.alone, self.on_progress = run, device, alone, on_progress
        # The record's fields as they become known, so that a failure keeps them.
        self.found: dict[str, Any] = {}
        self.position = Position()
        # Files that were imported before a resume.
        self.earlier_sources: dict[str, SourceFile] = {}

    def record(self, jobs: int) -> Record:
        run = self.run
        try:
            with one_thread():
                pairs = [read_rows(run.dataset, part, run.resolution, jobs=jobs) for part in PARTS]
            traits = self._rehearse(pairs[0])
            set_up(self.device, tuned=run.engine == "tuned")
            with builder_of(run) as builder:
                return self._finished(builder, traits, *pairs)
        except Stopped:
            raise
        except Diverged as error:
            return self._record("diverged", reason=str(error))
        except WorkerDied as death:
            return self._record("failed", reason=str(death))
        except FAULTS as error:
            fault = Fault.of(run, error)
            print(fault.traceback, end="", file=sys.stderr)
            return self._record(fault.status, reason=fault.reason)

    def _record(self, status: Any, **fields: Any) -> Record:
        curves = {"train_curve": self.position.train_curve, "test_curve": self.position.test_curve}
        return self.run.record(status, **curves, **self.found, **fields)

    def _rehearse(self, training: Pairs) -> Traits:
        planned = self.run.present.fingerprint
        traits, present = rehearsed(self.run, training.first, self.device, probed=bool(planned))
        if planned and present and present.fingerprint and present.home:
            probe = planned.probe and without_global_texts(planned.probe)
            planned = planned.model_copy(update={"probe": probe})
            _refuse_edit(fingerprint_change(planned, present.fingerprint, present.home))
        return traits

    def _finished(self, builder: Builder, traits: Traits, *pairs: Pairs) -> Record:
        run, model, objective = self.run, builder.model(), builder.objective
        if planned := run.present.fingerprint:
            loaded = {
                name: each for name, each in builder.sources().items() if name in planned.sources
            }
            _refuse_edit(edited_sources(planned.sources, loaded, builder.code.home))
        device = device_for(model, self.device)
        self.found["environment"] = environment(device, run.info.recipe.precision)
        training, scored = (
            builder.training_samples(pairs[0], device),
            builder.scored_samples(pairs[1], device),
        )
        if run.protocol.rollout:
            _refuse_blank(scored)
        step = first_step(
            model, objective, training, run.info.recipe, run.engine, traits, builder.make_optimiser
        )
        self.found.update(
            parameters=model.real_parameter_count(),
            notes=tuple(declared_notes(model)),
            departures=list(departures(model, builder, device)),
        )
        # Now, so that what cannot be saved costs no training.
        serialised(model, device)
        try:
            timers, scores = (
                self._train(builder, step, traits, scored)
                if step
                else ([], self._evaluate(model, objective, scored))
            )
        except Diverged:
            # It did train, and its owner will want to look at why it blows up.
            if "rollout" in self.found and not run.trial:
                self.found["weights"] = write_weights(run.work("safetensors"), model, training)
            raise
        finally:
            self._note_sources(builder)
        if run.trial:
            return self._record("ok", scores=scores)
        self.found["notes"] += tuple(untrained_notes(model, step, traits, self.position))
        self.found["weights"] = write_weights(run.work("safetensors"), model, training)
        variants = builder.variants(model, training)
        errors = {name: mean_error(each, objective, scored) for name, each in variants.items()}
        # Settings that all give one error trade nothing on this task.
        if len(set(errors.values())) < 2:
            variants, errors = {}, {}
        scores = scores.model_copy(update={"variants": errors})
        scores = scores.with_fft_difference(run.resolution, fft_difference(model, scored))

        def keep() -> Record:
            """Nothing that follows may cost the finished run, not even the death of the process."""
            self._note_sources(builder)
            record = self._record("ok", scores=scores)
            write_record(run.work("scored"), record)
            return record

        keep()
        if device.type in self.alone:
            self._time(builder, model, step, timers, training, variants)
        for resolution in (each for each in run.transfer if each != run.resolution):
            keep()
            outcome = transfer_errors(model, objective, run.dataset, resolution, device)
            scores = scores.with_transfer(resolution, outcome)
            # A fault may have disabled the GPU for this process, so others score the rest.
            if not is_usable(device):
                break
        return keep()

    def _evaluate(self, model: Model, objective: Objective, scored: Samples) -> Scores:
        return evaluate(model, objective, scored, lambda found: self.found.update(rollout=found))

    def _train(
        self, builder: Builder, step: Step, traits: Traits, scored: Samples
    ) -> tuple[list[Timer], Scores]:
        path = self.run.work("checkpoint")
        self.found["start"] = digest(
            [tensor_digest(stored(held_values(each))) for each in step.model.trainable]
        )

        def save() -> None:
            sources = self.earlier_sources | builder.sources()
            context = {name: each.model_dump() for name, each in sources.items()}
            # An optimiser whose state only pickle could save has no checkpoints.
            with suppress(NotPlain):
                save_checkpoint(path, step, self.position, context)

        def verify(context: dict[str, Any] | None) -> None:
            sources = {name: SourceFile(**each) for name, each in (context or {}).items()}
            if changed := edited_sources(
                sources, builder.sources() if sources else {}, builder.code.home
            ):
                raise CannotResume(changed)
            self.earlier_sources = sources

        choose_step_plan(step, traits, self.run.steps, self.run.key)
        if step.engine == "tuned":
            self.found["environment"]["pace"] = step.pace_phrase
        self.position.idle = None if traits.idle is None else sorted(traits.idle)
        if path.exists():
            try:
                if not traits.restorable:
                    raise CannotResume("the model keeps state that cannot be saved")
                self.position = load_checkpoint(path, step, verify)
            except CannotResume as reason:
                print(f"{self.run} starts again: {reason}")
        # The epoch that it goes on in counts, however little of it was done.
        self.found["resumed_from_epoch"] = self.position.epoch or int(self.position.batch > 0)
        observers: dict[str, Any] = {"scored": scored, "save": save} if traits.restorable else {}
        run, position, timers = self.run, self.position, []
        epochs = run.info.recipe.epochs
        every = math.ceil(epochs / CURVE_POINTS) if run.trial else None
        with Log(run, position, self.on_progress).opened() as log:
            observers |= {"on_progress": log.progress, "deadline": run.deadline}
            for timer in fit(step, position, seed=run.seed, curve_every=every, **observers):
                timers.append(timer)
                if position.epoch < epochs:
                    log.epoch_ended()
                    self._stop_if_poor()
            scores = self._evaluate(step.model, step.objective, scored)
            position.test_curve[epochs] = rounded(scores.mean())
            log.epoch_ended()
        return timers, scores

    def _stop_if_poor(self) -> None:
        epoch, errors = self.position.epoch, self.position.test_curve.values()
        limit = self.run.trial.limits.get(epoch) if self.run.trial else None
        if limit and min(errors, default=math.inf) > limit:
            raise Diverged(f"{STOPPED_EARLY} in epoch {epoch}, far behind earlier trials")

    def _note_sources(self, builder: Builder) -> None:
        if planned := self.run.present.fingerprint:
            sources = self.earlier_sources | planned.sources | builder.sources()
            self.found["fingerprint"] = planned.model_copy(update={"sources": sources})

    def _time(
        self,
        builder: Builder,
        model: Model,
        step: Step | None,
        timers: list[Timer],
        rows: Samples,
        variants: dict[str, Model],
    ) -> None:
        """Where this gives no time, the command makes a pass of its own, which says why not."""
        # The first epoch in any process warms up.
        lone = len(timers) == 1 and not self.found["resumed_from_epoch"]
        if step is None or lone or len(timers) > 1:
            with suppress(Disturbed, *FAULTS):
                self.found["timing"] = timing_of(
                    model,
                    builder.objective,
                    rows,
                    self.run.info.recipe.batch_size,
                    step,
                    undisturbed(timers if lone else timers[1:]),
                    engine=self.run.engine,
                    variants=variants,
                    plain_form=builder.plain_form,
                    includes_warm_up=lone,
                )


def _refuse_blank(scored: Samples) -> None:
    """The data's own checks cover whole trajectories, and not the frames that a horizon picks."""
    for span in spans(scored):
        if blank := (~take_of(scored, "targets", span).flatten(1).any(1)).nonzero().tolist():
            raise DataError(
                f"scored trajectory {span.start + blank[0][0]} is zero throughout the horizon, so "
                "its relative error is undefined; change --history, --horizon or --times"
            )


def _refuse_edit(change: str) -> None:
    if change:
        raise InputError(f"{change} after the command began; run it again")
