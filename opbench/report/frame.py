"""results.csv: a row per run."""

import json
from typing import Any

import pandas as pd

from ..store.records import Record
from .comparison import Comparison, series_value
from .naming import swept_option
from .results import Results

_REALS = (
    "test_rel_l2",
    "test_rel_h1",
    "test_max_error",
    "epoch_seconds",
    "inference_seconds",
    "clip",
)
_COUNTS = ("parameters", "peak_memory_bytes", "epochs_timed", "tuning_trials", "matched_parameters")


def results_frame(results: Results) -> pd.DataFrame:
    return _frame(_lines(results))


def comparison_frame(comparison: Comparison) -> pd.DataFrame:
    lines = []
    for name, results in comparison.recorded.items():
        if comparison.series:
            swept = {"swept_option": comparison.series, "swept_value": series_value(name)}
            lines += [line | swept for line in _lines(results)]
        else:
            lines += [{"problem": name} | line for line in _lines(results)]
    return _frame(lines)


def _frame(lines: list[dict[str, Any]]) -> pd.DataFrame:
    # Named, since a column with gaps or of nothing but gaps would be given another type.
    types = dict.fromkeys(_REALS, "float64") | dict.fromkeys(_COUNTS, "Int64")
    return pd.DataFrame(lines).astype(types)


def _lines(results: Results) -> list[dict[str, Any]]:
    rows = results.rows + results.hidden
    return [_line(record, row.operator.label) for row in rows for record in row.runs]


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
    return {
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
        **operator.recipe.model_dump(),
        "tuning_trials": operator.tuning.trials if operator.tuning else None,
        "matched_parameters": operator.matched_parameters,
    }
