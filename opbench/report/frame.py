"""results.csv, with a row for each run, and rollout.csv, with a row for each step of each run."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from ..core.recipe import ROLLOUT_FIELDS
from ..core.record import Record
from ..core.scores import MAIN_METRIC, TEST
from ..scoring.metrics import METRICS
from .comparison import Comparison, series_value
from .naming import swept_option
from .results import Results, correlation_steps
from .wording.facts import changes_text, failure_text, fallback_text, step_plan_text

# Makes the CSV's rows from a run's record and its model's label.
_RowMaker = Callable[[Record, str], Iterable[dict[str, Any]]]

# Without these types, pandas would choose another for a column that has gaps.
_REALS = (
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


def runs_frame(content: Results | Comparison) -> pd.DataFrame:
    """The table of results.csv."""
    return _frame(content, lambda record, label: [_run_row(record, label)])


def steps_frame(content: Results | Comparison) -> pd.DataFrame:
    """The table of rollout.csv. It is empty unless something was rolled out."""
    return _frame(content, lambda record, _: _step_rows(record))


def runs_text(frame: pd.DataFrame) -> str:
    """The text of results.csv. A metric that a scored run lacks is n/a, a gap to pandas."""
    scored = frame[f"test_{MAIN_METRIC}"].notna()
    errors = {
        name: frame[name].astype(object).mask(scored & frame[name].isna(), "n/a")
        for name in _metric_columns()
    }
    return csv_text(frame.assign(**errors))


def csv_text(frame: pd.DataFrame) -> str:
    """A table as CSV in which a spreadsheet takes no text for a formula."""
    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        safe[name] = frame[name].map(_not_a_formula)
    return safe.to_csv(index=False, lineterminator="\n")


def _not_a_formula(value: Any) -> Any:
    """The value, after an apostrophe if it is text that a spreadsheet would run."""
    if not isinstance(value, str):
        return value
    # Before Python 3.13, a lone carriage return is not quoted, and would start a new row.
    text = value.replace("\r", "\n")
    formula = text.startswith("\t") or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula else text


def _metric_columns() -> dict[str, str]:
    return {f"test_{metric}": metric for metric in METRICS}


def _frame(content: Results | Comparison, make_rows: _RowMaker) -> pd.DataFrame:
    if isinstance(content, Results):
        rows = _rows(content, make_rows)
    else:
        rows = []
        for name, results in content.recorded.items():
            if content.series:
                swept = {"swept_option": content.series, "swept_value": series_value(name)}
                rows += [row | swept for row in _rows(results, make_rows)]
            else:
                rows += [{"problem": name} | row for row in _rows(results, make_rows)]
    frame = pd.DataFrame(rows)
    types = dict.fromkeys([*_metric_columns(), *_REALS], "float64")
    types |= dict.fromkeys(_COUNTS, "Int64")
    return frame.astype({name: kind for name, kind in types.items() if name in frame})


def _rows(results: Results, make_rows: _RowMaker) -> list[dict[str, Any]]:
    return [
        row
        for model in results.models + results.hidden
        for record in model.runs
        for row in make_rows(record, model.info.label)
    ]


def _run_row(record: Record, label: str) -> dict[str, Any]:
    protocol, model = record.protocol, record.model
    timing = dict(record.timing or {})
    option, value = swept_option(model) or (None, None)
    errors = {name: record.mean(metric) for name, metric in _metric_columns().items()}
    failure = record.replacement_failure or record.failure
    channels = record.diagnostics and record.diagnostics.channel_rel_l2
    row = {
        "suite": protocol.suite,
        "model": model.name,
        "resolution": record.resolution,
        "seed": record.seed,
        # A script that asked for this run must not take the older numbers for its outcome.
        "status": "failed" if record.replacement_failure else record.status,
        f"test_{MAIN_METRIC}": record.mean(),
        "epoch_seconds": timing.get("epoch_seconds"),
        "parameters": record.parameters,
        "epochs": model.recipe.epochs,
        "train_size": protocol.train_size,
        "resumed_from_epoch": record.resumed_from_epoch,
        "test_size": protocol.test_size,
        "validation": protocol.validation,
        **errors,
        "inference_seconds": timing.get("inference_seconds"),
        "peak_memory_bytes": timing.get("peak_memory_bytes"),
        "device": timing.get("device"),
        "engine": timing.get("engine"),
        "epochs_timed": timing.get("epochs_timed"),
        "includes_warm_up": timing.get("includes_warm_up"),
        "fast_form": timing.get("fast_form"),
        "fallback": timing.get("fallback") and fallback_text(timing["fallback"]),
        "label": label,
        "source": model.source,
        "options": json.dumps(model.options, sort_keys=True, ensure_ascii=False),
        "swept_from": model.swept_from,
        "swept_option": option,
        "swept_value": value,
        "reason": failure and failure_text(failure, protocol),
        "data_fingerprint": protocol.data.fingerprint,
        "key": record.key,
        "outdated": changes_text(record.outdated) or None,
        "untimed": record.untimed and failure_text(record.untimed),
        "channel_rel_l2": json.dumps(channels) if channels else None,
        **model.recipe.model_dump(exclude=None if protocol.rollout else {*ROLLOUT_FIELDS}),
        "tuning_trials": (0 if model.like else model.tuning.trials) if model.tuning else None,
        "matched_parameters": model.matched_parameters,
        "flops": timing.get("flops"),
        "plain_epoch_seconds": timing.get("plain_epoch_seconds"),
        "pace": timing.get("step_plan") and step_plan_text(timing["step_plan"]),
    }
    if (test_set := record.test_sets.get(TEST)) and test_set.fft_difference:
        row["fft_difference"] = test_set.fft_difference
    if protocol.data.counts:
        row["points"] = protocol.data.counts.get(record.resolution)
    return row | _rollout_columns(record)


def _rollout_columns(record: Record) -> dict[str, Any]:
    if not record.protocol.rollout:
        return {}
    rollout, time_step = record.rollout, record.protocol.data.time_step
    steps, fell = (rollout and correlation_steps(rollout)) or (None, None)
    bands = [band.model_dump() for band in rollout.bands] if rollout and record.scores else []
    return {
        **record.protocol.rollout.model_dump(),
        "time_step": time_step,
        "blow_up_step": rollout and rollout.blow_up,
        "rows_blown_up": rollout and rollout.samples_blown_up,
        "one_step_rel_l2": rollout and rollout.one_step,
        "correlation_steps": steps,
        "correlation_time": steps * time_step if time_step and steps is not None else None,
        "correlation_fell": fell,
        "vrmse": rollout and rollout.mean_vrmse,
        "band_rel_l2": json.dumps(bands) if bands else None,
    }


def _step_rows(record: Record) -> Iterator[dict[str, Any]]:
    if not (rollout := record.rollout):
        return
    time_step = record.protocol.data.time_step
    scores = zip(rollout.rel_l2, rollout.correlation, rollout.vrmse, strict=True)
    for step, (error, correlation, vrmse) in enumerate(scores, 1):
        yield {
            "suite": record.protocol.suite,
            "model": record.model.name,
            "resolution": record.resolution,
            "seed": record.seed,
            "step": step,
            "time": time_step and float(f"{step * time_step:.12g}"),
            "rel_l2": error,
            "correlation": correlation,
            "vrmse": vrmse,
            "blow_up_step": rollout.blow_up,
            "validation": record.protocol.validation,
            "outdated": changes_text(record.outdated) or None,
        }
