"""--tune: the same number of trials for every trained row, on validation rows alone.

A trial is an ordinary run, in the folder `tuning`, so it resumes and goes to a cluster too.
Trials come in rounds, and each round depends only on those before it. So neither the number of jobs
nor an interruption changes the winner.
"""

import csv
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd

from ..config.models import Row
from ..core.io import digest, write_file
from ..core.record import Record, Tuning
from ..report.frame import csv_text
from ..store.reuse import Present
from ..store.run import STOPPED_EARLY, Trial

# The first is the default settings alone. The last size repeats.
ROUNDS = (1, 2, 4)
RANDOM_TRIALS = 5
RATE = "learning_rate"
# The rate is searched from a tenth of the row's own to ten times it.
RATE_SPAN = 10
# After a third of its epochs, a trial stops if its best error is this many times the median of the
# completed trials' at that epoch. A margin, since a high rate starts noisier and may end better.
GRACE, MARGIN = 1 / 3, 1.5

Settings = dict[str, Any]


@dataclass
class Search:
    """That of one row of the table."""

    row: Row
    present: Present
    budget: int
    folder: Path
    # It is tuned at the first of these that its operator takes.
    resolutions: list[int]
    trials: list[tuple[Settings, Record]] = field(default_factory=list)
    # Of the round that is under way.
    proposed: list[Settings] = field(default_factory=list)

    def __post_init__(self) -> None:
        info = self.present.info
        # What the user has set stays so, as an ablation needs; a rate is only where to start.
        fixed = {*self.row.settings, *info.swept, info.sized_option}
        free = {name: each for name, each in self.present.search.items() if name not in fixed}
        self.default: Settings = {name: info.options[name] for name in free}
        self.choices = {
            name: [*each, *[self.default[name]] * (self.default[name] not in each)]
            for name, each in free.items()
        }
        self.ranges: dict[str, tuple[float, float]] = {}
        if RATE not in info.swept and RATE not in info.options:
            self.default[RATE] = rate = info.recipe.learning_rate
            self.ranges[RATE] = _rounded(rate / RATE_SPAN), _rounded(rate * RATE_SPAN)

    @property
    def is_pointless(self) -> bool:
        """With nothing to vary, or for an operator that is only fitted, or skipped."""
        first = self.trials[0][1] if self.trials else None
        untrained = first and (
            first.status == "skipped" or (first.scores and not first.train_curve)
        )
        return bool(untrained or not self.default)

    @property
    def is_over(self) -> bool:
        return self.is_pointless or len(self.trials) >= self.budget

    def next_rows(self, *, keep: bool) -> Iterator[Row]:
        """The next round's trials, as rows. With `keep`, they are noted on disk."""
        done = len(self.trials)
        starts = [sum(ROUNDS[:number]) for number in range(len(ROUNDS))]
        count = min(
            ROUNDS[starts.index(done)] if done in starts else ROUNDS[-1], self.budget - done
        )
        self.proposed = self._proposals(count, keep) if done else [self.default]
        for number, settings in enumerate(self.proposed, done + 1):
            yield replace(
                self.row,
                name=trial_name(self.present, number),
                settings=self.row.settings | self.present.info.swept | settings,
                swept=None,
                resolutions=(self.resolutions[0],),
                seeds=None,
                trial=Trial(self._limits()),
            )

    def take(self, record: Record) -> None:
        """The outcome of the next trial of the round."""
        settings = self.proposed.pop(0)
        if record.status == "skipped" and not self.trials and self.resolutions[1:]:
            del self.resolutions[0]
        else:
            self.trials.append((settings, record))

    def _proposals(self, count: int, keep: bool) -> list[Settings]:
        """Kept, since another version of Optuna may propose others, and so void a finished row."""
        history = [(settings, _error(record)) for settings, record in self.trials]
        path = (
            self.folder
            / "proposals"
            / f"{digest([self.choices, self.ranges, history, count])}.json"
        )
        if path.exists():
            return json.loads(path.read_bytes())
        proposals = self._sampled(count)
        if keep:
            write_file(path, json.dumps(proposals))
        return proposals

    def _sampled(self, count: int) -> list[Settings]:
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution
        from optuna.trial import TrialState, create_trial

        # By their places, since a choice may be a list.
        space: dict[str, Any] = {
            name: CategoricalDistribution(range(len(each))) for name, each in self.choices.items()
        }
        space |= {name: FloatDistribution(*ends, log=True) for name, ends in self.ranges.items()}
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(
            sampler=optuna.samplers.TPESampler(
                seed=len(self.trials), n_startup_trials=RANDOM_TRIALS
            )
        )
        optuna.logging.set_verbosity(verbosity)
        for settings, record in self.trials:
            error = _error(record)
            study.add_trial(
                create_trial(
                    params=settings
                    | {name: each.index(settings[name]) for name, each in self.choices.items()},
                    distributions=space,
                    value=error,
                    state=TrialState.PRUNED if error is None else TrialState.COMPLETE,
                    intermediate_values=record.test_curve,
                )
            )
        return [
            {
                name: self.choices[name][each] if name in self.choices else _rounded(each)
                for name, each in study.ask(space).params.items()
            }
            for _ in range(count)
        ]

    def _limits(self) -> dict[int, float]:
        curves = [record.test_curve for _, record in self.trials if record.scores]
        epochs = self.present.info.recipe.epochs
        return {
            epoch: MARGIN
            * median(
                min((error for at, error in curve.items() if at <= epoch), default=math.inf)
                for curve in curves
            )
            for epoch in (curves[0] if curves else ())
            if GRACE * epochs <= epoch < epochs
        }

    def fault_of(self, record: Record) -> str | None:
        """Why a trial cannot win. Missing the size counts, unless every finished trial does."""
        misses = [
            each.operator.missed_size(each.parameters) for _, each in self.trials if each.scores
        ]
        return record.reason or (
            None if all(misses) else record.operator.missed_size(record.parameters)
        )

    def outcome(self) -> Tuning | None:
        """None if no trial finished. The row then trains as it is, and shows its own fault."""
        finished = [each for each in self.trials if not self.fault_of(each[1])]
        if self.is_pointless or not finished:
            return None
        winner, record = min(finished, key=lambda each: _error(each[1]) or 0)
        assert record.scores
        pruned = sum((each.reason or "").startswith(STOPPED_EARLY) for _, each in self.trials)
        return Tuning(
            trials=self.budget,
            pruned=pruned,
            failed=len(self.trials) - len(finished) - pruned,
            choices=self.choices,
            ranges=self.ranges,
            winner=winner,
            error=record.scores.mean(),
            default_error=_error(self.trials[0][1]),
            resolution=record.resolution,
            validation_rows=record.protocol.test_size,
        )


def trial_name(present: Present, number: int) -> str:
    return f"{present.info.name} trial {number}"


def write_trials(folder: Path, searches: list[Search]) -> None:
    """Beside those of the rows that this command did not ask for."""
    lines = [
        {
            "model": search.present.info.name,
            "trial": number,
            "settings": json.dumps(settings, ensure_ascii=False),
            "validation_rel_l2": _error(record),
            "epochs_trained": len(record.train_curve),
            "parameters": record.parameters,
            "reason": search.fault_of(record),
        }
        for search in searches
        for number, (settings, record) in enumerate(search.trials, 1)
    ]
    if (path := folder / "trials.csv").exists():
        names = {search.present.info.name for search in searches}
        with path.open(encoding="utf-8", newline="") as file:
            lines[:0] = [
                each
                for each in csv.DictReader(file)
                if each["model"].removeprefix("'") not in names
            ]
    if lines:
        write_file(path, csv_text(pd.DataFrame(lines, dtype=object)))


def _error(record: Record) -> float | None:
    return record.scores.mean() if record.scores else None


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
