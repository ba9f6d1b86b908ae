"""Tables that set models against one another: tested differences, and gains from pretraining."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from ...core.scores import TEST
from ...scoring.test_sets import ENSEMBLE
from ..comparison import Comparison
from ..gains import Gain
from ..results import ModelResults, Results
from ..significance import Contrast, contrasts_of
from ..wording import marks
from ..wording.caveats import caveats_of
from ..wording.errors import measure_in, scored_samples
from ..wording.notes import model_flags
from ..wording.phrases import figure_text, joined, listed, p_text, significant
from .entries import marked_entry, name_entry
from .scores import heading_of, place_phrase
from .table import DASH, Column, Entry, Table

_BOUNDS = {"": "", "at least": "≥ ", "less than": "< "}


def comparison_tables(results: Results, problem: str) -> Iterator[Table]:
    """Differences in every metric on the usual test set, and in the leading one on the others."""
    if not (against := results.against):
        return
    # An ensemble of the seeds has no test, and its figures have tables of their own.
    alone = {name for name, test_set in results.tests.items() if test_set.family != ENSEMBLE}
    shown = (
        one
        for one in contrasts_of(results)
        if one.test == TEST or (one.test in alone and one.metric == results.metrics[0])
    )
    for resolution, group in groupby(shown, lambda contrast: contrast.resolution):
        contrasts = list(group)
        rows: list[list[Entry]] = []
        rules = set()
        for model in results.models:
            own = [_row(contrast, results) for contrast in contrasts if contrast.model is model]
            if own[1:] and rows:
                rules.add(len(rows))
            name = name_entry(model, model_flags(model, results))
            rows += [
                [name if row is own[0] else replace(name, flags=(), footnotes=()), *row]
                for row in own
            ]
        caption = (
            f"Each model minus {against.label} {place_phrase(results, problem, resolution)}, with "
            "95% intervals and p-values over seeds and samples, corrected for the number of models"
        )
        needed = {
            "Bold: p < 0.05.": any(row[-1].standing for row in rows),
            "Dash: too few seeds for a test.": any(row[-1].text == DASH for row in rows),
        }
        key = [phrase for phrase, is_needed in needed.items() if is_needed]
        untested = [
            model.label
            for model in results.models
            if model is not against and not any(c.model is model for c in contrasts)
        ]
        missing = [f"No figure to compare: {listed(untested)}."] if untested else []
        yield Table(
            title=f"{joined(f'Against {against.label}', problem, by=': ')} at s={resolution}",
            label=results.anchor.label("comparisons", topic=f"s{resolution}"),
            caption=caption,
            caveats=caveats_of({"": results.only_at(resolution)}),
            columns=[
                *map(Column, ("Model", "Test set", "Metric", "Difference")),
                *(Column(end, "95% interval") for end in ("Low", "High")),
                Column("p"),
            ],
            rows=rows,
            key=key,
            explanations=[marks.CONTRAST_RULE, *key],
            remarks=missing,
            short_notes=[f"{caption}.", *(k.replace("Bold:", "* marks") for k in key), *missing],
            rules=frozenset(rules),
        )


def _row(contrast: Contrast, results: Results) -> list[Entry]:
    """A row without its model's name."""
    found, digits = contrast.difference, results.view.digits
    tested = [Entry(DASH)] * 3
    if found.errors:
        notes = () if found.counts_samples else (marks.SEEDS_ALONE,)
        tested = [Entry(figure_text(end, decimals=digits)) for end in contrast.interval]
        # A bold difference would read as a win, also where it is a loss.
        p = marked_entry(p_text(contrast.p), "", *notes)
        tested.append(replace(p, standing="best" if found.is_real(contrast.count) else ""))
    return [
        Entry(_test_name(contrast.test, results)),
        Entry(results.measure(contrast.metric).heading),
        Entry(figure_text(found.value, decimals=digits)),
        *tested,
    ]


def _test_name(test: str, results: Results) -> str:
    """A test set's name, short enough for a column: "noisy: 0.01" in a family."""
    if test == TEST:
        return scored_samples(results)
    if (test_set := results.tests[test]).varied:
        return f"{test_set.family}: {heading_of(test, results).title}"
    return test


def _name_over(comparison: Comparison, model: ModelResults) -> Entry:
    """A model's name, with the flags that it has at any size of a series."""
    flags = (
        flag
        for results in comparison.recorded.values()
        for one in results.models + results.hidden
        if one.info.name == model.info.name
        for flag in model_flags(one, results)
    )
    return name_entry(model, tuple(dict.fromkeys(flags)))


def gain_tables(comparison: Comparison, gains: list[Gain], metric: str) -> list[Table]:
    """Poseidon's accuracy and efficiency gains, with a row for each of the baseline's sizes."""
    if not gains:
        return []
    several = len({gain.resolution for gain in gains}) > 1
    rows: list[list[Entry]] = []
    rules = set()
    for _, group in groupby(
        gains, lambda one: (one.model.label, one.against.label, one.resolution)
    ):
        rules.add(len(rows))
        pair = list(group)
        names = [_name_over(comparison, model) for model in (pair[0].model, pair[0].against)]
        for gain in pair:
            accuracy = DASH if math.isnan(gain.accuracy) else significant(gain.accuracy)
            rows.append(
                [
                    *names,
                    *([Entry(str(gain.resolution))] if several else []),
                    Entry(str(gain.size)),
                    Entry(accuracy),
                    Entry(_BOUNDS[gain.bound] + significant(gain.efficiency)),
                ]
            )
    problems = comparison.problems
    label = measure_in(problems.values(), metric).label
    at = "" if several else f" at s={gains[0].resolution}"
    caption = (
        f"Gains over a baseline with S training samples{at} ({label}). Accuracy: the baseline's "
        "error divided by the model's. Efficiency: S divided by the samples that the model needs "
        "to match the baseline"
    )
    key = ["≥, <: bounds, since the match lies outside the sweep."] * any(g.bound for g in gains)
    explanations = [
        "These are Poseidon's gains, taken from means over the seeds. The model's error is "
        "interpolated linearly between sizes, in the logarithms of both, and it matches the "
        "baseline from the size on which it stays at least as good. Nothing is extrapolated.",
        *key,
    ]
    titles = ["Model", "Baseline", *(["s"] if several else []), "S"]
    table = Table(
        title="Gains",
        label=comparison.anchor.label("gains", metric),
        caption=caption,
        caveats=caveats_of(problems, comparison.series),
        columns=[*map(Column, titles), Column("Accuracy", "Gain"), Column("Efficiency", "Gain")],
        rows=rows,
        key=key,
        explanations=explanations,
        short_notes=[f"{caption}.", *key],
        rules=frozenset(rules - {0}),
    )
    return [table]
