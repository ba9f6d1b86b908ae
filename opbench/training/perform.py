"""The one function that turns a run into a record, in any process."""

import errno
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock

from ..errors import InputError, Unsupported, show_traceback, summary_of
from ..objectives import metrics
from ..store.layout import record_path, weights_path, work_path
from ..store.records import DamagedRecord, Metric, Record, Scores, read_record, write_record
from ..store.storage import write_file
from .batch_norm import running_norms
from .checkpoint import Position, load_checkpoint
from .devices import configured, environment, use_full_precision
from .engine.cuda_graphs import make_step
from .fit import Diverged, train
from .model import Model, Rows, weights_of
from .run import Run
from .timing import device_for, fitted_variants, timing_of

# These are no fault of the operator's, and stop the command so that it can be run again.
STORAGE_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}


def perform(
    run: Run, device: torch.device, *, alone: Container[str], on_progress: Callable[[float], None]
) -> None:
    """Train, score, and leave the record in the folder's work area for the study to collect.

    `alone` holds the kinds of device ("cpu", "cuda") that no other run shares. Only times taken on
    those are kept.
    """
    finished = work_path(run.folder, run.key, "json")
    # A job on a cluster may be working on this very run.
    with FileLock(work_path(run.folder, run.key, "lock")):
        if finished.exists() or _is_collected(run):
            return
        found: dict[str, Any] = {"environment": environment(device)}
        try:
            with configured(device, tuned=run.engine == "tuned"):
                _train_and_score(run, device, alone, on_progress, found)
            record = run.record("ok", **found)
        except Diverged as error:
            record = run.record("diverged", reason=str(error), **found)
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and error.errno in STORAGE_ERRORS:
                raise
            record = failure(run, error, **found)
        write_record(finished, record)


def _is_collected(run: Run) -> bool:
    """A job that starts late must not replace the weights behind a record."""
    try:
        record = read_record(record_path(run.folder, run.record("skipped")))
    except DamagedRecord:
        return False
    return (record.key, record.status) == (run.key, "ok")


def failure(
    run: Run, error: BaseException, *, shown: Container[str | None] = (), **fields: Any
) -> Record:
    """The record of a run that raised. Shows where, unless its reason is among those `shown`."""
    if isinstance(error, Unsupported):
        return run.record("skipped", reason=str(error), **fields)
    reason = summary_of(error)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        reason = "out of memory"
    if reason not in shown:
        show_traceback(str(run), error)
    return run.record("failed", reason=reason, **fields)


def _train_and_score(
    run: Run,
    device: torch.device,
    alone: Container[str],
    on_progress: Callable[[float], None],
    found: dict[str, Any],
) -> None:
    """Fill `found` with the record's fields as they become known, so a failure keeps them."""
    model = run.model()
    # Again, as building may have switched TF32 on.
    use_full_precision()
    device = device_for(model, device)
    training, scored = _training_rows(run, device), _scored_rows(run, run.resolution, device)
    model.to(device).fit(training)
    notes = model.declared("table_notes") or ()
    found.update(
        environment=environment(device),
        parameters=model.real_parameter_count(),
        notes=(notes,) if isinstance(notes, str) else tuple(notes),
        departures=_departures(model),
    )
    step, seconds, position = None, [], Position()
    if model.trainable:
        step = make_step(model, training, run.operator.recipe, run.engine)
        checkpoint = work_path(run.folder, run.key, "checkpoint")
        position = load_checkpoint(checkpoint, step)
        found.update(
            # The epoch that it went on in counts, however little of it was done.
            resumed_from_epoch=position.epoch or int(position.batch > 0),
            train_curve=position.train_curve,
            test_curve=position.test_curve,
        )
        step.prepare()
        seconds = train(
            step,
            position,
            seed=run.seed,
            scored=scored,
            checkpoint=checkpoint,
            on_progress=on_progress,
        )
        step.release()
    weights = safetensors.torch.save(weights_of(model.essential))
    scores = _score(run, model, training, scored)
    write_file(weights_path(run.folder, run.key), weights)

    # The first epoch in any process warms up. Where that leaves none, the study times the run.
    lone = len(seconds) == 1 and not found["resumed_from_epoch"]
    if device.type in alone and (step is None or lone or len(seconds) > 1):
        kept = seconds if lone else seconds[1:]
        # No fault in timing may cost a finished run. The study's own pass meets it, and shows it.
        with suppress(Exception):
            found["timing"] = timing_of(
                run, model, training, step, kept, engine=run.engine, includes_warm_up=lone
            )
    found["scores"] = scores


def _departures(model: Model) -> list[str]:
    if not model.trainable:
        return ["Not trained by gradient."]
    departures = []
    if model.declared("forward_subset"):
        departures.append("Trained on subsets of the points, and scored on the whole grid.")
    if running_norms(model):
        departures.append("Batch norm's statistics are recomputed on the training rows.")
    return departures


def _training_rows(run: Run, device: torch.device) -> Rows:
    pairs = run.source.read("train", run.resolution)
    return Rows(*(torch.from_numpy(each[: run.protocol.train_size]).to(device) for each in pairs))


def _scored_rows(run: Run, resolution: int, device: torch.device) -> Rows:
    pairs = run.source.read("train" if run.protocol.validation else "test", resolution)
    return Rows(*(torch.tensor(each[-run.protocol.test_size :], device=device) for each in pairs))


def _score(run: Run, model: Model, training: Rows, scored: Rows) -> Scores:
    predictions = metrics.predict(model, scored.inputs)
    if not predictions.isfinite().all():
        raise Diverged("its predictions are not finite")
    errors = metrics.row_errors(predictions, scored.targets, run.task.periodic)
    ranked = errors["rel_l2"].argsort(stable=True).tolist()
    variants = {
        name: metrics.mean_error(variant, scored)
        for name, variant in fitted_variants(run, model, training)
    }
    device = scored.inputs.device
    return Scores(
        rel_l2=errors["rel_l2"].tolist(),
        rel_h1=errors["rel_h1"].tolist(),
        max_error=errors["max_error"].tolist(),
        error_spectrum=metrics.spectrum(predictions - scored.targets),
        target_spectrum=metrics.spectrum(scored.targets),
        median=metrics.example(ranked[len(ranked) // 2], scored, predictions),
        worst=metrics.example(ranked[-1], scored, predictions),
        transfer={
            resolution: _transfer(run, model, resolution, device)
            for resolution in run.transfer
            if resolution != run.resolution
        },
        # Settings that all give one error trade nothing on this task.
        variants=variants if len(set(variants.values())) > 1 else {},
    )


def _transfer(
    run: Run, model: Model, resolution: int, device: torch.device
) -> dict[Metric, float] | str:
    try:
        rows = _scored_rows(run, resolution, device)
        if device.type == "cuda":
            # An index past the grid's end raises on a CPU, but disables a GPU for the process.
            on_host = run.model()
            on_host.load_state_dict(weights_of(model))
            metrics.predict(on_host, rows.inputs[:1].cpu())
            use_full_precision()
        predictions = metrics.predict(model, rows.inputs)
    except (Unsupported, InputError) as reason:
        return str(reason)
    except Exception as error:  # most models that are tied to a grid just fail on another
        return f"the model raises {type(error).__name__} on that grid"
    if not predictions.isfinite().all():
        return "its predictions are not finite"
    errors = metrics.row_errors(predictions, rows.targets, run.task.periodic)
    return {metric: float(values.mean()) for metric, values in errors.items()}
