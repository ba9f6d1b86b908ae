"""What went wrong in a report's runs. The terminal and the page never fold this away."""

from collections import defaultdict
from collections.abc import Iterator

from ...core.scores import TEST
from ..comparison import Problems
from ..results import Cell, Results, status_of
from ..scoresheet import score_of
from .facts import changes_text, failure_text
from .phrases import capitalised, listed, sentence, so_many

# By what happened and then by its reason: the models, each with its problem if there are several.
Alerts = dict[str, dict[str, list[str]]]


def alerts_of(problems: Problems, damaged: list[str]) -> Alerts:
    alerts: Alerts = defaultdict(lambda: defaultdict(list))
    for problem, results in problems.items():
        for model in results.models:
            name = f"{model.label} on {problem}" if problem else model.label
            found = (one for cell in model.cells.values() for one in _troubles(cell, results))
            for kind, reason in dict.fromkeys(found):
                alerts[kind][reason].append(name)
    for line in damaged:
        alerts["damaged"][line].append("a record that is left out")
    return alerts


def alert_lines(alerts: Alerts) -> list[str]:
    """A line for each reason, as in "Failed: FNO, LNO (out of memory)"."""
    return [
        f"{capitalised(kind)}: {listed(names)} ({reason})."
        for kind, reasons in alerts.items()
        for reason, names in reasons.items()
    ]


def alert_summaries(alerts: Alerts) -> list[str]:
    """All alerts in one line without their reasons: first with the models' names, then counted."""
    named, counts = [], []
    for kind, reasons in alerts.items():
        names = dict.fromkeys(name for found in reasons.values() for name in found)
        count = so_many(len(reasons), "record") if kind == "damaged" else len(names)
        named.append(f"{kind}: {count if kind == 'damaged' else listed(names)}")
        counts.append(f"{kind}: {count}")
    return [sentence(capitalised("; ".join(parts))) for parts in (named, counts)]


def _troubles(cell: Cell, results: Results) -> Iterator[tuple[str, str]]:
    """What happened to a cell's runs, and why. What only the reference lacks has its own note."""
    for record in cell.records + cell.left_out:
        if record.outdated:
            yield "out of date", changes_text(record.outdated)
        if failure := record.replacement_failure:
            yield "failed", failure_text(failure, record.protocol)
        elif (failure := record.failure) and failure.kind != "no_reference":
            yield status_of(record), failure_text(failure, record.protocol)
        for metric in results.metrics if record.status == "ok" else ():
            failure = ((score := score_of(record, metric)) and score.failure) or None
            if failure and not (record.is_reference and failure.kind == "no_weights"):
                yield "not scored", f"{metric}: {failure_text(failure, record.protocol)}"
            if (TEST, metric) in cell.unlike:
                yield "out of date", f"scored with another version of {metric}"
