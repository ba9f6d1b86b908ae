"""One model's search for its settings: the space, the trials' proposals, and the winner.

Trials come in rounds, and each round depends only on those before it. So neither the number of jobs
nor an interruption changes the winner.
"""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice, product
from pathlib import Path
from statistics import median
from typing import Any

from ..config.study import ModelSpec
from ..core.errors import Failure
from ..core.io import digest, write_file
from ..core.record import Record, Tuning
from ..core.scores import MAIN_METRIC
from ..jobs.calls import Inspection
from ..scoring.metrics import METRICS, Metric

# The trials in each round. The first has the default settings alone, and the last size repeats.
ROUNDS = (1, 2, 4)
RANDOM_TRIALS = 5
# How often the sampler is asked for settings that are new, before the next untried ones are taken.
DRAWS = 20
RATE = "learning_rate"
# The rate is searched from a tenth of the model's own to ten times it.
RATE_SPAN = 10
# After a third of its epochs, a trial stops if its best error is this many times the median of the
# completed trials' at that epoch. The margin is for a high rate, which starts worse than it ends.
GRACE, MARGIN = 1 / 3, 1.5

Settings = dict[str, Any]


class Search:
    """The trials of one model so far. It is tuned at the first of `resolutions` that it takes."""

    def __init__(
        self,
        inspection: Inspection,
        resolutions: list[int],
        folder: Path,
        metric: Metric = METRICS[MAIN_METRIC],
    ) -> None:
        assert inspection.spec
        self.metric = metric
        self.spec, self.model = inspection.spec, inspection.run.model
        self._resolutions, self._folder = resolutions, folder
        self.trials: list[tuple[Settings, Record]] = []
        # The settings of the round that is under way.
        self._proposed: list[Settings] = []

        # What the user has set stays fixed, as an ablation needs. A rate is only where to start.
        model, fixed = self.model, {*self.spec.settings, *self.spec.swept, self.model.sized_option}
        if model.start_source:
            # The starting weights decide the architecture.
            fixed |= inspection.search.keys()
        free = {name: values for name, values in inspection.search.items() if name not in fixed}
        self._default: Settings = {name: model.options[name] for name in free}
        self._choices = {
            name: values if self._default[name] in values else [*values, self._default[name]]
            for name, values in free.items()
        }
        self._ranges: dict[str, tuple[float, float]] = {}
        if RATE not in model.swept and RATE not in model.options:
            self._default[RATE] = rate = model.recipe.learning_rate
            self._ranges[RATE] = _rounded(rate / RATE_SPAN), _rounded(rate * RATE_SPAN)

    @property
    def is_pointless(self) -> bool:
        """Whether it has nothing to vary, or its model is skipped or only fitted."""
        if not self._default:
            return True
        if not self.trials:
            return False
        _, first = self.trials[0]
        return first.status == "skipped" or bool(first.scores and not first.train_curve)

    @property
    def left(self) -> int:
        """The trials to come: the rest of its budget, or fewer if no settings are left to try."""
        budget = 0 if self.is_pointless else max(0, self.spec.tune - len(self.trials))
        if self._ranges:
            return budget
        return len(list(islice(self._untried([settings for settings, _ in self.trials]), budget)))

    @property
    def is_over(self) -> bool:
        return not self.left

    def next_round(self, *, keep: bool) -> Iterator[ModelSpec]:
        """The next round's trials, each as a model. With `keep`, they are noted on disk."""
        done, spec = len(self.trials), self.spec
        starts = [sum(ROUNDS[:number]) for number in range(len(ROUNDS))]
        count = min(ROUNDS[starts.index(done)] if done in starts else ROUNDS[-1], spec.tune - done)
        self._proposed = self._proposals(count, keep) if done else [self._default]
        for number, settings in enumerate(self._proposed, done + 1):
            yield replace(
                spec,
                name=f"{self.model.name} trial {number}",
                label=self.model.label,
                settings={**spec.settings, **spec.swept, **settings},
                swept={},
                resolutions=(self._resolutions[0],),
                seeds=(0,),
            )

    def limits(self) -> dict[int, float]:
        """By epoch, the error above which a trial of the next round is stopped."""
        curves = [record.test_curve for _, record in self.trials if record.scores]
        # A margin of so many times the median means nothing unless the best value is zero.
        values = (value for curve in curves for value in curve.values())
        if any(self.metric.badness(value) != value or value < 0 for value in values):
            return {}
        # Under --steps or --patience, the recipe does not tell a trial's epochs.
        epochs = max(curves[0], default=0) if curves else 0
        return {
            epoch: MARGIN * median(_best_by(curve, epoch) for curve in curves)
            for epoch in (curves[0] if curves else ())
            if GRACE * epochs <= epoch < epochs
        }

    def take(self, records: list[Record]) -> None:
        """Note the outcomes of a round. A skipped first trial moves the search to a finer grid."""
        if records[0].status == "skipped" and not self.trials and self._resolutions[1:]:
            del self._resolutions[0]
            return
        limits = self.limits()
        for settings, record in zip(self._proposed, records, strict=True):
            is_new = all(settings != earlier for earlier, _ in self.trials)
            # A stored result may have run under other limits, such as none after a lost trial.
            if is_new and (epoch := stopping_epoch(record.test_curve, limits)):
                record = _stopped(record, epoch)
            self.trials.append((settings, record))

    def misses_size(self, record: Record) -> bool:
        """Whether a trial is ruled out for missing --match-parameters, which another one meets."""
        finished = [trial for _, trial in self.trials if trial.scores]
        all_miss = all(trial.model.misses_size(trial.parameters) for trial in finished)
        return record.model.misses_size(record.parameters) and not all_miss

    def outcome(self) -> Tuning | None:
        """The winner, or None if no trial finished. The model then trains as it is."""
        finished = [
            (settings, record)
            for settings, record in self.trials
            if self.error_of(record) is not None and not self.misses_size(record)
        ]
        if self.is_pointless or not finished:
            return None
        winner, record = min(
            finished, key=lambda trial: self.metric.badness(self.error_of(trial[1]))
        )
        failures = [trial.failure.kind for _, trial in self.trials if trial.failure]
        pruned = failures.count("pruned")
        return Tuning(
            trials=len(self.trials),
            exhausted=len(self.trials) < self.spec.tune,
            pruned=pruned,
            failed=len(self.trials) - len(finished) - pruned,
            choices=self._choices,
            ranges=self._ranges,
            winner=winner,
            error=record.score(self.metric.name),
            default_error=self.error_of(self.trials[0][1]),
            resolution=record.resolution,
            validation_samples=record.protocol.test_size,
            metric=self.metric.name,
        )

    def error_of(self, record: Record) -> float | None:
        """A trial's figure on the validation samples, or None if it has none."""
        value = record.score(self.metric.name) if record.status == "ok" else math.nan
        return None if math.isnan(value) else value

    def _proposals(self, count: int, keep: bool) -> list[Settings]:
        """A round's settings. They are stored, since another Optuna may propose others."""
        history = [(settings, self.error_of(record)) for settings, record in self.trials]
        name = digest([self._choices, self._ranges, history, count])
        if (path := self._folder / "proposals" / f"{name}.json").exists():
            return json.loads(path.read_bytes())
        proposals = self._sampled(count)
        if keep:
            write_file(path, json.dumps(proposals))
        return proposals

    def _sampled(self, count: int) -> list[Settings]:
        """Ask Optuna's TPE for new settings, given the trials so far. Fewer may be left."""
        import optuna
        from optuna.distributions import CategoricalDistribution, FloatDistribution
        from optuna.trial import TrialState, create_trial

        # A choice goes by its index, since it may be a list.
        choices = self._choices
        space: dict[str, Any] = {
            name: CategoricalDistribution(range(len(values))) for name, values in choices.items()
        }
        space |= {name: FloatDistribution(*ends, log=True) for name, ends in self._ranges.items()}
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=len(self.trials), n_startup_trials=RANDOM_TRIALS)
        study = optuna.create_study(sampler=sampler)
        optuna.logging.set_verbosity(verbosity)
        for settings, record in self.trials:
            indices = {name: values.index(settings[name]) for name, values in choices.items()}
            error, badness = self.error_of(record), self.metric.badness
            trial = create_trial(
                params=settings | indices,
                distributions=space,
                value=None if error is None else badness(error),
                state=TrialState.PRUNED if error is None else TrialState.COMPLETE,
                intermediate_values={at: badness(one) for at, one in record.test_curve.items()},
            )
            study.add_trial(trial)

        def drawn() -> Settings:
            return {
                name: choices[name][value] if name in choices else _rounded(value)
                for name, value in study.ask(space).params.items()
            }

        tried = [settings for settings, _ in self.trials]
        for _ in range(count):
            draws = (settings for _ in range(DRAWS) if (settings := drawn()) not in tried)
            tried += islice(chain(draws, self._untried(tried)), 1)
        return tried[len(self.trials) :]

    def _untried(self, tried: list[Settings]) -> Iterator[Settings]:
        """Each combination of the choices that is not among those tried, at the default rate."""
        seen = list(tried)
        for values in product(*self._choices.values()):
            settings = self._default | dict(zip(self._choices, values, strict=True))
            if settings not in seen:
                seen.append(settings)
                yield settings


def stopping_epoch(curve: Mapping[int, float], limits: Mapping[int, float]) -> int | None:
    """The epoch after which a trial with these errors is stopped, if it is."""
    reached = (
        epoch for epoch in sorted(limits) if limits[epoch] and epoch <= max(curve, default=0)
    )
    return next((epoch for epoch in reached if _best_by(curve, epoch) > limits[epoch]), None)


def _best_by(curve: Mapping[int, float], epoch: int) -> float:
    return min((error for at, error in curve.items() if at <= epoch), default=math.inf)


def _stopped(record: Record, epoch: int) -> Record:
    """A trial's record as it would be had it been stopped after this epoch."""
    failure = Failure(kind="pruned", step=epoch)
    return record.replaced(
        status=failure.status,
        failure=failure,
        scores={},
        test_sets={},
        train_curve=record.train_curve[:epoch],
        test_curve={at: error for at, error in record.test_curve.items() if at <= epoch},
    )


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
