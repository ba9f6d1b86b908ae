"""results.csv, with a row per run, and rollout.csv, with a row per step of each run."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from ..core.recipe import ROLLOUT_FIELDS
from ..core.record import Record
from .comparison import Comparison, series_value
from .naming import swept_option
from .results import Results
from .tables.rollout_table import correlation_steps

# From a run's record and its row's label.
_Lines = Callable[[Record, str], Iterable[dict[str, Any]]]

_REALS = (
    "test_rel_l2",
    "test_rel_h1",
    "test_max_error",
    "epoch_seconds",
    "inference_seconds",
    "plain_epoch_seconds",
    "clip",
    "one_step_rel_l2",
    "correlation_time",
    "vrmse",
    "time_step",
)
_COUNTS = (
    "parameters",
    "peak_memory_bytes",
    "flops",
    "epochs_timed",
    "tuning_trials",
    "matched_parameters",
    "points",
    "history",
    "horizon",
    "blow_up_step",
    "rows_blown_up",
    "correlation_steps",
    "unroll",
    "pushforward",
)


def runs_frame(subject: Results | Comparison) -> pd.DataFrame:
    return _frame(subject, lambda record, label: [_line(record, label)])


def steps_frame(subject: Results | Comparison) -> pd.DataFrame:
    """Empty unless something was rolled out."""
    return _frame(subject, lambda record, _: _steps(record))


def _frame(subject: Results | Comparison, lines_of: _Lines) -> pd.DataFrame:
    if isinstance(subject, Results):
        lines = _lines(subject, lines_of)
    else:
        lines = []
        for name, results in subject.recorded.items():
            if subject.series:
                swept = {"swept_option": subject.series, "swept_value": series_value(name)}
                lines += [line | swept for line in _lines(results, lines_of)]
            else:
                lines += [{"problem": name} | line for line in _lines(results, lines_of)]
    frame = pd.DataFrame(lines)
    # Named, since a column with gaps or of nothing but gaps would be given another type.
    types = dict.fromkeys(_REALS, "float64") | dict.fromkeys(_COUNTS, "Int64")
    return frame.astype({name: kind for name, kind in types.items() if name in frame})


def _lines(results: Results, lines_of: _Lines) -> list[dict[str, Any]]:
    runs = ((record, row) for row in results.rows + results.hidden for record in row.runs)
    return [line for record, row in runs for line in lines_of(record, row.operator.label)]


def runs_text(frame: pd.DataFrame) -> str:
    """A metric that the domain does not have reads n/a, which pandas reads back as a gap."""
    absent = frame["test_rel_h1"].isna() & frame["test_rel_l2"].notna()
    return csv_text(
        frame.assign(test_rel_h1=frame["test_rel_h1"].astype(object).mask(absent, "n/a"))
    )


def csv_text(frame: pd.DataFrame) -> str:
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = frame[name].map(_defused)
    return safe.to_csv(index=False, lineterminator="\n")


def _defused(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    # Before Python 3.13, a lone carriage return is not quoted, and would start a new row.
    text = value.replace("\r", "\n")
    formula = text.startswith("\t") or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula else text


def _line(record: Record, label: str) -> dict[str, Any]:
    protocol, operator, scores = record.protocol, record.operator, record.scores
    timing = record.timing.model_dump() if record.timing else {}
    option, value = swept_option(operator) or (None, None)
    line = {
        "suite": protocol.suite,
        "model": operator.name,
        "resolution": record.resolution,
        "seed": record.seed,
        # A script that asked for this run must not take the older numbers for its outcome.
        "status": "failed" if record.replacement_failure else record.status,
        "test_rel_l2": scores.mean("rel_l2") if scores else None,
        "epoch_seconds": timing.get("epoch_seconds"),
        "parameters": record.parameters,
        "epochs": operator.recipe.epochs,
        "train_size": protocol.train_size,
        "resumed_from_epoch": record.resumed_from_epoch,
        "test_size": protocol.test_size,
        "validation": protocol.validation,
        "test_rel_h1": scores.mean("rel_h1") if scores else None,
        "test_max_error": scores.mean("max_error") if scores else None,
        "inference_seconds": timing.get("inference_seconds"),
        "peak_memory_bytes": timing.get("peak_memory_bytes"),
        "device": timing.get("device"),
        "engine": timing.get("engine"),
        "epochs_timed": timing.get("epochs_timed"),
        "includes_warm_up": timing.get("includes_warm_up"),
        "fast_form": timing.get("fast_form"),
        "fallback": timing.get("fallback"),
        "label": label,
        "source": operator.source,
        "options": json.dumps(operator.options, sort_keys=True, ensure_ascii=False),
        "swept_from": operator.swept_from,
        "swept_option": option,
        "swept_value": value,
        "reason": record.replacement_failure or record.reason,
        "data_fingerprint": protocol.data.fingerprint,
        "key": record.key,
        "outdated": record.outdated,
        "untimed": record.untimed,
        "channel_rel_l2": json.dumps(scores.channel_rel_l2)
        if scores and scores.channel_rel_l2
        else None,
        **operator.recipe.model_dump(exclude=None if protocol.rollout else {*ROLLOUT_FIELDS}),
        "tuning_trials": operator.tuning.trials if operator.tuning else None,
        "matched_parameters": operator.matched_parameters,
        "flops": timing.get("flops"),
        "plain_epoch_seconds": timing.get("plain_epoch_seconds"),
        "pace": timing.get("pace"),
    }
    if scores and record.resolution in scores.fft_differences:
        line["fft_difference"] = scores.fft_differences[record.resolution]
    if protocol.data.counts:
        line["points"] = protocol.data.counts.get(record.resolution)
    return line | _rollout_fields(record)


def _rollout_fields(record: Record) -> dict[str, Any]:
    if not record.protocol.rollout:
        return {}
    rollout, time_step = record.rollout, record.protocol.data.time_step
    steps, fell = (rollout and correlation_steps(rollout)) or (None, None)
    bands = [band.model_dump() for band in rollout.bands] if rollout and record.scores else []
    return {
        **record.protocol.rollout.model_dump(),
        "time_step": time_step,
        "blow_up_step": rollout and rollout.blow_up,
        "rows_blown_up": rollout and rollout.rows_blown_up,
        "one_step_rel_l2": rollout and rollout.one_step,
        "correlation_steps": steps,
        "correlation_time": steps * time_step if time_step and steps is not None else None,
        "correlation_fell": fell,
        "vrmse": rollout and rollout.mean_vrmse,
        "band_rel_l2": json.dumps(bands) if bands else None,
    }


def _steps(record: Record) -> Iterator[dict[str, Any]]:
    if not (rollout := record.rollout):
        return
    time_step = record.protocol.data.time_step
    scores = zip(rollout.rel_l2, rollout.correlation, rollout.vrmse, strict=True)
    for step, (error, correlation, vrmse) in enumerate(scores, 1):
        yield {
            "suite": record.protocol.suite,
            "model": record.operator.name,
            "resolution": record.resolution,
            "seed": record.seed,
            "step": step,
            "time": time_step and float(f"{step * time_step:.12g}"),
            "rel_l2": error,
            "correlation": correlation,
            "vrmse": vrmse,
            "blow_up_step": rollout.blow_up,
            "validation": record.protocol.validation,
            "outdated": record.outdated,
        }
