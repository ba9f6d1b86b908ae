"""The appendix table of tuning: each row's space, budget and winner."""

from ...core.record import Tuning
from ..comparison import Parts
from ..naming import listed
from ..results import Results
from .captions import as_sentences
from .entries import dated_entry, name_entry, sentence
from .fairness import fairness_notes, setting_text
from .numerals import error_text
from .table import DASH, Column, Entry, Table
from .training_modes import mode_flags, mode_note, rollout_phrases

_LOGARITHMIC = "Ranges are searched in their logarithm."


def tuning_tables(parts: Parts) -> list[Table]:
    return [_table(results, name) for name, results in parts.items() if results.budgets]


def _table(results: Results, name: str) -> Table:
    lines: list[list[Entry]] = []
    rules, remarks, digits = set(), [], results.view.digits
    for row in results.rows:
        record = min(row.records, key=lambda each: (not each.operator.tuning, bool(each.outdated)))
        remarks += [sentence(f"{row.label}: {note}") for note in fairness_notes(record, results)]
        remarks += [f"{row.label}: {note}" for note in [mode_note(record, results)] if note]
        if tuning := record.operator.tuning:
            first, *others = _settings(tuning) or [[Entry(DASH)] * 3]
            errors = [
                dated_entry("failed" if error is None else error_text(error, 2, digits), record)
                for error in (tuning.default_error, tuning.error)
            ]
            rules.add(len(lines))
            model = name_entry(row, tuple(mode_flags(row, results)))
            lines.append([model, *first, Entry(str(tuning.trials)), *errors])
            lines += [[Entry(""), *setting, *[Entry("")] * 3] for setting in others]
    title = results.protocol.data.title
    caption = (
        f"Hyperparameter search on {f'{name} ({title})' if name else title}. Each model's first "
        "trial has its default settings, and the trial of lowest validation error is retrained on "
        "all training samples for each seed."
    ) + as_sentences(rollout_phrases(results))
    return Table(
        title=f"Tuning: {name}" if name else "Tuning",
        label=results.anchor.label("tuning"),
        caption=caption,
        brief=caption,
        columns=[
            *map(Column, ("Model", "Setting", "Space", "Chosen", "Trials")),
            *(Column(title, "Validation error") for title in ("Default", "Chosen")),
        ],
        rows=lines,
        key=[_LOGARITHMIC],
        explanations=[_LOGARITHMIC],
        remarks=remarks,
        rules=frozenset(rules - {0}),
    )


def _settings(tuning: Tuning) -> list[list[Entry]]:
    spaces = {name: listed(map(setting_text, values)) for name, values in tuning.choices.items()}
    spaces |= {name: " to ".join(map(setting_text, ends)) for name, ends in tuning.ranges.items()}
    return [
        [
            Entry(name),
            Entry(spaces.get(name, DASH)),
            Entry(setting_text(tuning.winner[name]) if name in tuning.winner else "default"),
        ]
        for name in sorted({*spaces, *tuning.winner})
    ]
