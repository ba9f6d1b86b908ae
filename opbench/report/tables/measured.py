"""The tables of one protocol: errors, sweeps, transfer between resolutions, costs and tuning."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from ...core.record import Tuning
from ...core.scores import MAIN_METRIC, TEST, resolution_test
from ..naming import CONTROLS, Heading, option_title
from ..results import Cell, ModelResults, Results, other_resolutions
from ..wording.caveats import caveats_of, remarks
from ..wording.data import place_word
from ..wording.errors import error_clause, error_sentence
from ..wording.marks import COST_RULE, PLAIN_RULE, version_marks
from ..wording.notes import (
    are_all_reduced,
    fairness_notes,
    label_of,
    mode_flags,
    mode_notes,
    model_flags,
    size_flags,
)
from ..wording.phrases import (
    error_text,
    joined,
    listed,
    megabytes_text,
    milliseconds_text,
    prefixed,
    tuned_value_text,
    value_text,
)
from ..wording.times import clock_phrases, clock_sentence, time_phrases
from ..wording.training import protocol_sentences, rollout_phrases
from .entries import (
    cost_entry,
    error_column,
    error_entry,
    explanations_of,
    key_of,
    marked_entry,
    name_entry,
    size_entry,
    time_entry,
)
from .published import NO_QUOTATIONS, Quotations, quotations
from .table import DASH, Column, Entry, FilledColumn, Table, rows_of

# The kinds of column that hold times: each one's field of `Timing`, and its heading.
TIMES = {
    "time": ("epoch_seconds", "Time per epoch"),
    "plain_time": ("plain_epoch_seconds", "Plain time per epoch"),
}


def main_table(results: Results, metric: str, ranked: bool = True) -> Table:
    """Times per epoch and errors by resolution, as in the MCNO paper's Tables 1 and 2."""
    models = results.models
    names = Column("Model"), [name_entry(model, model_flags(model, results)) for model in models]
    kinds = results.view.columns or _usual_columns(results)
    quoted = NO_QUOTATIONS
    if "error" in kinds:
        quoted = quotations(results.view, {"": results}, (), metric)
    table = _table(results, models, metric, names, kinds, "at resolution s", quoted, ranked)
    rules = control_rule(models) | ({len(models)} if quoted.models else set())
    return replace(table, label=results.anchor.label("errors", metric), rules=rules)


def sweep_tables(results: Results, metric: str) -> list[Table]:
    """A table for each sweep, with a row for each value."""
    tables = []
    for sweep in results.sweeps:
        option, models = sweep.option, sweep.models
        title = option_title(models[0].info, option)
        topic = f"{sweep.label} against {title}"
        values = [
            replace(
                name_entry(model, model_flags(model, results)),
                text=value_text(model.info.swept[option]),
                latex=None,
            )
            for model in models
        ]
        kinds: Sequence[str] = ("parameters", *_usual_columns(results))
        kinds = results.view.columns or kinds
        table = _table(
            results, models, metric, (Column(title), values), kinds, f"at resolution s, for {topic}"
        )
        label = results.anchor.label("sweep", metric, sweep.subject)
        tables.append(replace(table, title=topic, label=label))
    return tables


def transfer_tables(results: Results, metric: str) -> list[Table]:
    """The table of errors at other resolutions than that of training, if any were tested."""
    models = [model for model in results.models if other_resolutions(model.records)]
    if not models:
        return []
    trained_at = {s for model in models for s in model.cells}
    scored_at = sorted(trained_at.union(*(other_resolutions(model.records) for model in models)))
    several = len(trained_at) > 1
    rows = []
    for model in models:
        name = name_entry(model, model_flags(model, results))
        for trained, cell in model.cells.items():
            at = f", s={trained}" if several else ""
            rows.append(
                [replace(name, text=name.text + at, latex=name.latex and name.latex + at)]
                + [_transfer_entry(cell, trained, s, results, metric) for s in scored_at]
            )
    where = "one resolution" if several else f"s={min(trained_at)}"
    topic = f"trained at {where} and scored at others without retraining"
    counts = [len(model.cells) for model in models]
    table = Table(
        title="Resolution transfer",
        label=results.anchor.label("transfer", metric),
        caption=_opening(results, metric, f"of models {topic}"),
        caveats=caveats_of({"": results}, transfer=True),
        description=joined(
            error_sentence(results, metric), protocol_sentences(results, transfer=True)
        ),
        columns=[
            Column("Model, trained at" if several else "Model"),
            *(Column(f"s={s}", "Scored at") for s in scored_at),
        ],
        rows=rows,
        key=key_of(rows, place_word(results.protocol.data)),
        remarks=remarks(results, models, timed=False),
        rules=frozenset(accumulate(counts[:-1]) if min(counts) > 1 else ()),
    )
    return [table]


def cost_table(results: Results) -> Table:
    """Sizes, times, memory and operations at the lowest and the highest resolution."""
    ends = _ends(results.models)
    groups = {
        "Parameters": size_entry,
        "Inference per sample": lambda cell: time_entry(
            cell, results, "inference_seconds", milliseconds_text
        ),
        "Peak memory": lambda cell: cost_entry(cell, "peak_memory_bytes", megabytes_text),
        "FLOPs per sample": lambda cell: cost_entry(cell, "flops", prefixed),
        "Plain epoch": lambda cell: time_entry(cell, results, "plain_epoch_seconds"),
    }
    if not results.is_timed:
        del groups["Inference per sample"], groups["Plain epoch"]
    rows = [
        [name_entry(model, size_flags(model, results) + mode_flags(model, results))]
        + [entry_of(model.at(s)) for entry_of in groups.values() for s in ends]
        for model in results.models
    ]
    caveats = [
        "the models are at reduced sizes" if are_all_reduced(results) else "",
        *clock_phrases(results, ["inference_seconds", "plain_epoch_seconds"]),
        *time_phrases(results, "inference_seconds"),
        *time_phrases(results),
        *rollout_phrases(results),
    ]
    return Table(
        title="Costs",
        label=results.anchor.label("costs"),
        caption=f"Costs on {results.protocol.data.title} at resolution s, with FLOPs "
        "counted without specialised kernels",
        caveats=list(filter(None, caveats)),
        description=joined(
            clock_sentence(results, "inference_seconds"), protocol_sentences(results)
        ),
        explanations=[COST_RULE],
        columns=[Column("Model"), *(Column(f"s={s}", group) for group in groups for s in ends)],
        rows=rows,
        key=key_of(rows),
        remarks=remarks(results, results.models),
    )


def tuning_table(results: Results, problem: str) -> Table:
    """Each tuned model's search space, budget and winner."""
    rows: list[list[Entry]] = []
    rules, notes = set(), []
    for model in results.models:
        record = min(model.records, key=lambda run: (not run.model.tuning, bool(run.outdated)))
        found = (*fairness_notes(record, results), *mode_notes(record, results))
        notes += [f"{model.label}: {note}" for note in found]
        if not (tuning := record.model.tuning):
            continue
        rules.add(len(rows))
        name = name_entry(model, mode_flags(model, results))
        if like := record.model.like:
            # The search and its errors are the other model's.
            taken = Entry(f"as {label_of(like, results)}")
            rows.append([name, Entry(DASH), Entry(DASH), taken, Entry("0"), *[Entry(DASH)] * 2])
            continue
        first, *others = _setting_rows(tuning) or [[Entry(DASH)] * 3]
        texts = (
            "failed" if error is None else error_text(error, decimals=results.view.digits)
            for error in (tuning.default_error, tuning.error)
        )
        errors = [marked_entry(text, "", *version_marks(Cell((record,)))) for text in texts]
        rows.append([name, *first, Entry(str(tuning.trials)), *errors])
        rows += [[Entry(""), *setting, *[Entry("")] * 3] for setting in others]
    title = results.protocol.data.title
    caption = (
        f"Hyperparameter search on {f'{problem} ({title})' if problem else title}. Each model's "
        "first trial has its default settings, and the trial of best validation error is "
        "retrained on all training samples for each seed"
    )
    key = ["Ranges are searched in their logarithm."]
    judges = [results.measure(name) for name in sorted({one.metric for one in results.tunings})]
    if {results.metrics[0], *(measure.name for measure in judges)} != {MAIN_METRIC}:
        key.append(f"Validation errors: {listed(measure.heading for measure in judges)}.")
    return Table(
        title=f"Tuning: {problem}" if problem else "Tuning",
        label=results.anchor.label("tuning"),
        caption=caption,
        caveats=rollout_phrases(results),
        columns=[
            *map(Column, ("Model", "Setting", "Space", "Chosen", "Trials")),
            *(Column(title, "Validation error") for title in ("Default", "Chosen")),
        ],
        rows=rows,
        key=key,
        explanations=key,
        remarks=notes,
        rules=frozenset(rules - {0}),
    )


def measured_columns(
    results: Results, models: list[ModelResults], metric: str, kind: str
) -> list[FilledColumn]:
    """Errors at every resolution, times at the two ends, or parameters at the lowest."""
    if kind == "error":
        return [
            (
                Column(f"s={s}", results.measure(metric).heading),
                error_column(models, s, results, metric),
            )
            for s in _resolutions(models)
        ]
    if kind in TIMES:
        field, heading = TIMES[kind]
        return [
            (Column(f"s={s}", heading), [time_entry(m.at(s), results, field) for m in models])
            for s in _ends(models)
        ]
    # Each model shows its own lowest resolution, which the heading names if they all agree.
    lowest = [min(model.cells, default=0) for model in models]
    resolutions = set(lowest) - {0}
    title = f"s={resolutions.pop()}" if len(resolutions) == 1 else "at lowest s"
    sizes = [size_entry(model.at(s)) for model, s in zip(models, lowest, strict=True)]
    return [(Column(title, "Parameters"), sizes)]


def time_caveats(results: Results, kinds: Sequence[str]) -> Iterator[str]:
    """What a caption says of the times among these kinds of column."""
    if fields := [TIMES[kind][0] for kind in kinds if kind in TIMES]:
        yield from clock_phrases(results, fields)
        yield from time_phrases(results)


def plain_key(kinds: Sequence[str]) -> list[str]:
    return [PLAIN_RULE] if "plain_time" in kinds else []


def with_quoted(
    columns: list[FilledColumn],
    models: list[ModelResults],
    kind: str,
    quoted: Quotations,
    problem: str,
) -> list[FilledColumn]:
    """The columns that `measured_columns` gave, with the quoted models' entries below."""
    below = [quoted.blank] * len(columns)
    if kind == "error":
        resolutions = _resolutions(models)
        below = [quoted.under(problem, s, first=s == resolutions[0]) for s in resolutions]
    return [(column, own + more) for (column, own), more in zip(columns, below, strict=True)]


def control_rule(models: Sequence[Heading]) -> frozenset[int]:
    """The place of the rule above the controls, if they come last."""
    count = sum(model.info.source not in CONTROLS for model in models)
    last = all(model.info.source in CONTROLS for model in models[count:])
    return frozenset({count} if last and 0 < count < len(models) else ())


def _table(
    results: Results,
    models: list[ModelResults],
    metric: str,
    first: FilledColumn,
    kinds: Sequence[str],
    topic: str,
    quoted: Quotations = NO_QUOTATIONS,
    ranked: bool = True,
) -> Table:
    def caveats(_: Results) -> Iterator[str]:
        yield from quoted.brief_caveats(results)
        yield from time_caveats(results, kinds)

    columns = [(first[0], first[1] + quoted.names)]
    for kind in dict.fromkeys(kinds):
        measured = measured_columns(results, models, metric, kind)
        columns += with_quoted(measured, models, kind, quoted, "")
    rows = rows_of(columns)
    if not ranked:
        rows = [[replace(entry, standing="", tied=False) for entry in row] for row in rows]
    costs = f"Costs on {results.protocol.data.title} {topic}"
    opening = _opening(results, metric, topic) if "error" in kinds else costs
    return Table(
        title="Errors and times",
        label="",
        caption=opening,
        caveats=caveats_of({"": results}, more=caveats),
        description=joined(
            error_sentence(results, metric), protocol_sentences(results), clock_sentence(results)
        ),
        columns=[column for column, _ in columns],
        rows=rows,
        key=key_of(rows) + quoted.key + plain_key(kinds),
        explanations=explanations_of(rows) + plain_key(kinds) + quoted.explanations({"": results}),
        remarks=remarks(results, models),
        citations=quoted.citations,
    )


def _usual_columns(results: Results) -> tuple[str, ...]:
    return ("time", "error") if results.is_timed else ("error",)


def _opening(results: Results, metric: str, topic: str) -> str:
    return error_clause([results], metric, f"on {results.protocol.data.title} {topic}")


def _resolutions(models: list[ModelResults]) -> list[int]:
    return sorted({resolution for model in models for resolution in model.cells})


def _ends(models: list[ModelResults]) -> list[int]:
    resolutions = _resolutions(models)
    return sorted({min(resolutions), max(resolutions)})


def _transfer_entry(cell: Cell, trained: int, scored: int, results: Results, metric: str) -> Entry:
    is_usual = scored == trained or not cell.scored
    return error_entry(cell, results, metric, TEST if is_usual else resolution_test(scored))


def _setting_rows(tuning: Tuning) -> list[list[Entry]]:
    """Each searched setting's name, its space and the value that won."""
    spaces = {name: listed(map(tuned_value_text, vs)) for name, vs in tuning.choices.items()}
    for name, ends in tuning.ranges.items():
        spaces[name] = " to ".join(map(tuned_value_text, ends))
    return [
        [
            Entry(name),
            Entry(spaces.get(name, DASH)),
            Entry(tuned_value_text(tuning.winner[name]) if name in tuning.winner else "default"),
        ]
        for name in sorted({*spaces, *tuning.winner})
    ]
