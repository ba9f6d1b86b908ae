"""Whether a table's rows were treated alike: in recipe, tuning and size."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...core.recipe import ROLLOUT_FIELDS
from ...core.record import Record, is_near
from ..naming import listed, value_text
from ..results import Results, Row, own_recipe, varied
from . import marks
from .training_modes import mode_flags


def row_flags(row: Row, results: Results) -> tuple[str, ...]:
    records = row.records
    tunings = [record.operator.tuning for record in records]
    needed = {
        marks.OWN_RECIPE: any(map(_departs, records)),
        marks.UNTUNED: any(_is_untuned(record, results) for record in records),
        marks.FEWER_TRIALS: any(each and each.trials < results.budgets[-1] for each in tunings),
        marks.UNMATCHED: _is_unmatched(row, results),
    }
    return (*(flag for flag, raised in needed.items() if raised), *mode_flags(row, results))


def tuning_phrase(results: Results) -> str:
    if not (budgets := results.budgets):
        return ""
    some = any(_is_untuned(record, results) for row in results.rows for record in row.records)
    budget = f"{budgets[0]} trial{'s' * (budgets[0] != 1)} each"
    if budgets[1:]:
        budget = f"unequal budgets of {budgets[0]} to {budgets[-1]} trials"
    return f"{'only some' if some else 'the'} trained models were tuned, with {budget}"


def size_phrase(results: Results) -> str:
    sizes = " or ".join(f"{size:,}" for size in _sizes(results))
    return sizes and f"models were sized to about {sizes} parameters"


def fairness_notes(record: Record, results: Results) -> Iterator[str]:
    operator = record.operator
    if tuning := operator.tuning:
        yield (
            f"Tuned with {tuning.trials} trial{'s' * (tuning.trials != 1)} ({tuning.pruned} "
            f"stopped early, {tuning.failed} failed) on {tuning.validation_rows} validation rows "
            f"at s={tuning.resolution}, which chose {_settings_text(tuning.winner)}"
        )
    if _is_untuned(record, results):
        yield "Not tuned, unlike others"
    if operator.matched_parameters and record.train_curve:
        sized = f"Sized to about {operator.matched_parameters:,} parameters"
        yield operator.missed_size(record.parameters) or sized


def setting_text(value: Any) -> str:
    """A drawn rate has sixteen digits, which results.csv keeps."""
    return f"{value:.3g}" if isinstance(value, float) else value_text(value)


def _settings_text(settings: Mapping[str, Any]) -> str:
    chosen = (f"{name}={setting_text(value)}" for name, value in sorted(settings.items()))
    return listed(chosen) or "the defaults"


def _is_untuned(record: Record, results: Results) -> bool:
    return bool(results.budgets and record.train_curve and not record.operator.tuning)


def _departs(record: Record) -> bool:
    """A swept or tuned field is no departure: the table is about it, or its caption says so.

    A rollout's training mode has a flag of its own, and a row without parameters has no training.
    """
    if record.parameters == 0:
        return False
    if own := own_recipe(record):
        return bool(own.keys() - varied(record.operator) - {*ROLLOUT_FIELDS})
    return bool(record.departures and record.train_curve)


def _sizes(results: Results) -> list[int]:
    return sorted({size for row in results.rows if (size := row.operator.matched_parameters)})


def _is_unmatched(row: Row, results: Results) -> bool:
    """One resolution within reach is enough, since a row is sized at one."""
    counts = [record.parameters for record in row.records if record.train_curve]
    sizes = _sizes(results)
    near = (is_near(count or 0, size) for count in counts for size in sizes)
    return bool(sizes and counts) and not any(near)
