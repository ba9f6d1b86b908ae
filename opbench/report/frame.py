"""The CSV files: a row for each run, score, channel, step of a rollout, comparison or gain."""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pandas as pd

from ..core.recipe import ROLLOUT_FIELDS
from ..core.record import Record
from ..core.scores import MAIN_METRIC, TEST
from ..scoring.metrics import STORED
from .comparison import Comparison, series_value
from .gains import Gain
from .naming import swept_option
from .results import ModelResults, Results, blow_up_step, correlation_steps
from .scoresheet import score_of, scored_pairs
from .significance import contrasts_of
from .wording.facts import changes_text, failure_text, fallback_text, step_plan_text

_Row = dict[str, Any]

_SCORE_COLUMNS = ["model", "resolution", "seed", "test", "metric", "value"]
_COMPARISON_COLUMNS = [
    *("model", "against", "resolution", "test", "metric"),
    *("difference", "low", "high", "p"),
]

# Without these types, pandas would choose another for a column that has gaps.
_REALS = (
    "epoch_seconds",
    "inference_seconds",
    "plain_epoch_seconds",
    "clip",
    "ema",
    "one_step_rel_l2",
    "correlation_time",
    "vrmse",
    "time_step",
)
_COUNTS = (
    "parameters",
    "peak_memory_bytes",
    "flops",
    "ranks",
    "sampled_steps",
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
    "bundle",
    "steps",
    "micro_batch",
    "patience",
    "steps_taken",
    "frozen",
    "scored_epoch",
    "last_epoch",
)


def runs_frame(content: Results | Comparison) -> pd.DataFrame:
    """The table of results.csv. It has a column for each metric that some run has."""
    problems = [content] if isinstance(content, Results) else content.recorded.values()
    held = (
        metric
        for results in problems
        for _, record in _runs(results)
        for test, metric in scored_pairs(record)
        if test == TEST
    )
    metrics = list(dict.fromkeys([*STORED, *held]))
    return _frame(
        content,
        lambda results: (_run_row(run, model.info.label, metrics) for model, run in _runs(results)),
    )


def steps_frame(content: Results | Comparison) -> pd.DataFrame:
    """The table of rollout.csv. It is empty unless something was rolled out."""
    return _frame(
        content, lambda results: (r for _, run in _runs(results) for r in _step_rows(run))
    )


def runs_text(frame: pd.DataFrame) -> str:
    """The text of results.csv. A metric that a scored run lacks is n/a, a gap to pandas."""
    figures = frame.filter(regex="^test_").drop(columns="test_size")
    scored = figures.notna().any(axis=1)
    errors = {
        str(name): column.astype(object).mask(scored & column.isna(), "n/a")
        for name, column in figures.items()
    }
    return csv_text(frame.assign(**errors))


def scores_text(content: Results | Comparison) -> str:
    """The text of scores.csv: every stored figure of every run. One that failed is n/a."""

    def rows(results: Results) -> Iterator[_Row]:
        for _, record in _runs(results):
            pairs = list(scored_pairs(record))
            failed = [test for test, test_set in record.test_sets.items() if test_set.failure]
            if blow_up_step(record):
                failed += [test for test in results.tests if test not in record.test_sets]
            pairs += [(test, metric) for test in failed for metric in results.metrics]
            for test, metric in dict.fromkeys(pairs):
                value = record.score(metric, test)
                shown = value if math.isfinite(value) else "n/a"
                yield _score_row(results, record, test, metric, value=shown)

    return csv_text(_frame(content, rows, _SCORE_COLUMNS))


def channels_frame(content: Results | Comparison) -> pd.DataFrame:
    """The table of channels.csv: each figure for each of several output channels alone."""

    def rows(results: Results) -> Iterator[_Row]:
        for _, record in _runs(results):
            for test, metric in scored_pairs(record):
                score = score_of(record, metric, test)
                for channel, value in enumerate(score.channels if score else ()):
                    shown = "n/a" if value is None else value
                    yield _score_row(results, record, test, metric, channel=channel, value=shown)

    return _frame(content, rows)


def comparisons_frame(content: Results | Comparison) -> pd.DataFrame:
    """The table of comparisons.csv. Without a claim about models, the last three are empty."""

    def rows(results: Results) -> Iterator[_Row]:
        for one in contrasts_of(results):
            names = one.model.info.name, results.against and results.against.info.name
            place = one.resolution, one.test, one.metric
            figures = one.difference.value, *one.interval, one.p
            yield dict(zip(_COMPARISON_COLUMNS, (*names, *place, *figures), strict=True))

    return _frame(content, rows, _COMPARISON_COLUMNS)


def gains_frame(gains: list[Gain], metric: str) -> pd.DataFrame:
    """The table of gains.csv. An efficiency gain that is only a bound has a column of its own."""
    return pd.DataFrame(
        {
            "model": gain.model.info.name,
            "against": gain.against.info.name,
            "resolution": gain.resolution,
            "metric": metric,
            "train_size": gain.size,
            "accuracy_gain": gain.accuracy,
            "efficiency_gain": math.nan if gain.bound else gain.efficiency,
            "efficiency_at_least": gain.efficiency if gain.bound == "at least" else math.nan,
            "efficiency_less_than": gain.efficiency if gain.bound == "less than" else math.nan,
        }
        for gain in gains
    )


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


def _frame(
    content: Results | Comparison,
    make_rows: Callable[[Results], Iterable[_Row]],
    columns: list[str] | None = None,
) -> pd.DataFrame:
    """Each problem's rows, with its name or its swept value. With no rows, it has `columns`."""
    if isinstance(content, Results):
        rows = list(make_rows(content))
    else:
        rows = []
        for name, results in content.recorded.items():
            if content.series:
                swept = {"swept_option": content.series, "swept_value": series_value(name)}
                rows += [row | swept for row in make_rows(results)]
            else:
                rows += [{"problem": name} | row for row in make_rows(results)]
    frame = pd.DataFrame(rows, columns=None if rows else columns)
    types = dict.fromkeys(_REALS, "float64") | dict.fromkeys(_COUNTS, "Int64")
    return frame.astype({name: kind for name, kind in types.items() if name in frame})


def _runs(results: Results) -> Iterator[tuple[ModelResults, Record]]:
    return ((model, run) for model in results.models + results.hidden for run in model.runs)


def _score_row(results: Results, record: Record, test: str, metric: str, **figure: Any) -> _Row:
    """A row of a tidy file. It has further columns only if the figure would mislead without."""
    row = {"model": record.model.name, "resolution": record.resolution, "seed": record.seed}
    row |= {"test": test, "metric": metric, **figure}
    if record.protocol.validation:
        row["validation"] = True
    if record.is_reference:
        row["reference"] = True
    if record.outdated:
        row["outdated"] = changes_text(record.outdated)
    elif results.versions.is_unlike(record, metric, test):
        row["outdated"] = "scored with another version of the metric, test set or ensemble"
    return row


def _run_row(record: Record, label: str, metrics: list[str]) -> _Row:
    protocol, model = record.protocol, record.model
    timing, costs = dict(record.timing or {}), dict(record.costs or {})
    option, value = swept_option(model) or (None, None)
    # A user's metric called "size" must not replace the column test_size.
    errors = {f"test_{metric}": record.score(metric) for metric in metrics if metric != "size"}
    failure = record.replacement_failure or record.failure
    channels = record.diagnostics and record.diagnostics.channel_rel_l2
    row = {
        "suite": protocol.suite,
        "model": model.name,
        "resolution": record.resolution,
        "seed": record.seed,
        # A script that asked for this run must not take the older numbers for its outcome.
        "status": "failed" if record.replacement_failure else record.status,
        f"test_{MAIN_METRIC}": record.score(),
        "epoch_seconds": timing.get("epoch_seconds"),
        "parameters": record.parameters,
        "epochs": model.recipe.epochs,
        "train_size": protocol.train_size,
        "resumed_from_epoch": record.resumed_from_epoch,
        "test_size": protocol.test_size,
        "validation": protocol.validation,
        **errors,
        "inference_seconds": timing.get("inference_seconds"),
        "peak_memory_bytes": costs.get("peak_memory_bytes"),
        "device": timing.get("device"),
        "ranks": timing.get("ranks"),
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
        "freeze": ",".join(model.recipe.freeze) or None,
        "tuning_trials": (0 if model.like else model.tuning.trials) if model.tuning else None,
        "matched_parameters": model.matched_parameters,
        "flops": costs.get("flops"),
        "plain_epoch_seconds": timing.get("plain_epoch_seconds"),
        "pace": timing.get("step_plan") and step_plan_text(timing["step_plan"]),
    }
    if (test_set := record.test_sets.get(TEST)) and test_set.fft_difference:
        row["fft_difference"] = test_set.fft_difference
    if model.recipe.steps:
        row["epochs"] = model.recipe.epochs_begun(protocol.training_windows(model.recipe))
    if model.recipe.steps or model.recipe.patience:
        row["steps_taken"] = record.steps_taken
    if selection := record.selection:
        row |= {"scored_epoch": selection.epoch, "last_epoch": selection.last_epoch}
    if record.is_reference:
        row["reference"] = True
    if timing.get("sampled_steps"):
        row["sampled_steps"] = timing["sampled_steps"]
    if record.pretraining:
        row["pretrained_on"] = record.pretraining.origin
    if record.frozen:
        row["frozen"] = record.frozen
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
        "as_published": rollout and rollout.as_published,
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
            "as_published": rollout.as_published,
            "blow_up_step": rollout.blow_up,
            "validation": record.protocol.validation,
            "outdated": changes_text(record.outdated) or None,
        }
