"""--tune: the same number of trials for every trained model, on validation samples alone.

A trial is an ordinary run, in the folder `tuning`, so it resumes and goes to a cluster too.
"""

import csv
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from ..config.study import ModelSpec
from ..core.io import write_file
from ..core.record import Record
from ..report.frame import csv_text
from ..report.wording.facts import failure_text, missed_size_text
from ..store.layout import tuning_directory
from .console import heading
from .local import Machine
from .plan import Plan, Planned
from .problem import open_problem
from .progress import say
from .search import Search, error_of


def tune(
    plans: Sequence[Plan], machine: Machine, train: Callable[[list[Plan]], None] | None
) -> tuple[list[Plan], bool]:
    """Run every search, and return the plans made again with the winners, and whether all ended.

    `train` trains one round of trials. A dry run has none, and goes as far as finished trials do.
    """
    tuners = {
        plan: _Tuner(plan, machine)
        for plan in plans
        if any(model.tune for model in plan.experiment.models)
    }
    while True:
        rounds = {tuner: tuner.next_round(keep=bool(train)) for tuner in tuners.values()}
        if not (active := {tuner: trials for tuner, trials in rounds.items() if trials}):
            break
        if train:
            train(list(active.values()))
        for tuner, trials in active.items():
            tuner.take(trials, trained=bool(train))
    plans = [tuners[plan].final_plan() if plan in tuners else plan for plan in plans]
    return plans, not any(plan.untuned for plan in plans)


class _Tuner:
    """The searches of one problem."""

    def __init__(self, plan: Plan, machine: Machine) -> None:
        self._plan, self._machine, experiment = plan, machine, plan.experiment
        self._folder = tuning_directory(plan.problem.folder)
        first = experiment.tuned_at[0]
        options = experiment.problem.options.replaced(
            validation=True, transfer=(), resolutions=(first,)
        )
        spec = replace(experiment.problem, options=options, out=self._folder)
        self._problem = open_problem(spec, held=plan.problem.protocol)
        self._searches: dict[str, Search] = {}
        for found in plan.inspections:
            if found.spec and found.spec.tune:
                others = [
                    size for size in experiment.tuned_at[1:] if size in found.spec.resolutions
                ]
                search = Search(found, [first, *others], self._folder)
                self._searches[found.run.model.name] = search
        # The searches whose trials have not all ended. They wait for a later command.
        self._waiting: set[str] = set()
        # The search of each trial of the round that is under way, by the trial's name.
        self._round: dict[str, Search] = {}

        budgets = sorted({model.tune for model in experiment.models if model.tune})
        self._budget, protocol = " or ".join(map(str, budgets)), self._problem.protocol
        text = (
            f"Tuning: {self._budget} trials for each trained model, at s={first} if it runs there, "
            f"on {protocol.train_size} training samples and {protocol.test_size} held out of them."
        )
        say(heading(experiment.name, text))

    def next_round(self, *, keep: bool) -> Plan | None:
        """The plan of the next trials of all its searches, or None if there are none."""
        models: list[ModelSpec] = []
        self._round, limits = {}, {}
        for name, search in self._searches.items():
            if search.is_over or name in self._waiting:
                continue
            for trial in search.next_round(keep=keep):
                models.append(trial)
                self._round[trial.name], limits[trial.name] = search, search.limits()
        if not models:
            return None
        experiment = replace(self._plan.experiment, models=tuple(models), folder=self._folder)
        return Plan(self._plan.study, experiment, self._problem, self._machine, limits)

    def take(self, trials: Plan, *, trained: bool) -> None:
        """Give each search the outcomes of its round, unless one of those is still to come."""
        runs = {planned.run.model.name: planned for planned in trials.runs}
        outcomes = {name: _outcome(trials, runs[name], trained) for name in self._round}
        self._waiting |= {
            search.model.name for name, search in self._round.items() if not outcomes[name]
        }
        for name, search in self._round.items():
            if (record := outcomes[name]) and search.model.name not in self._waiting:
                search.take(record)
        if trained:
            _write_trials(self._folder / "trials.csv", self._searches)

    def final_plan(self) -> Plan:
        """Say what the searches have found, and plan the problem's runs with their winners."""
        plan, models = self._plan, []
        if self._waiting:
            counts = (
                f"{name} {len(self._searches[name].trials)}" for name in sorted(self._waiting)
            )
            say(f"  Trials done, of {self._budget}: {', '.join(counts)}.")
        for spec, found in zip(plan.experiment.models, plan.inspections, strict=True):
            search = self._searches.get(name := found.run.model.name)
            subject = f"{plan.experiment.name}: {name}" if plan.experiment.name else name
            tuning = search.outcome() if search and search.is_over else None
            if tuning:
                settings = ", ".join(f"{option}={value}" for option, value in tuning.winner.items())
                error = f"{tuning.error:.4g}"
                say(f"  {subject}: the best trial has {settings}, with validation error {error}")
            elif search and search.is_over and not search.is_pointless:
                say(f"  {subject}: no trial finished, so it is not tuned")
            models.append(replace(spec, tuning=tuning))
        experiment = replace(plan.experiment, models=tuple(models))
        final = Plan(plan.study, experiment, plan.problem, self._machine)
        final.untuned = self._waiting
        return final


def _outcome(trials: Plan, planned: Planned, trained: bool) -> Record | None:
    """A trial's record, or None if it has not ended."""
    if not trained or planned.inspection.failure:
        return trials.outcome(planned)
    if planned.job.key in trials.pending:
        return None
    record = trials.folder.current[trials.folder.cell(planned.run)]
    # A failure leaves an older trial's result in the cell, which must not pass for this one's.
    return planned.job.record(record.replacement_failure) if record.replacement_failure else record


def _write_trials(path: Path, searches: dict[str, Search]) -> None:
    """Write a line for each trial, after the lines of models that this command did not tune."""
    lines = []
    if path.exists():
        with path.open(encoding="utf-8", newline="") as file:
            earlier = csv.DictReader(file)
            lines += [line for line in earlier if line["model"].removeprefix("'") not in searches]
    for name, search in searches.items():
        for number, (settings, record) in enumerate(search.trials, 1):
            reason = failure_text(record.failure, record.protocol) if record.failure else None
            if not reason and search.misses_size(record):
                reason = missed_size_text(record.model, record.parameters)
            line = {
                "model": name,
                "trial": number,
                "settings": json.dumps(settings, ensure_ascii=False),
                "validation_rel_l2": error_of(record),
                "epochs_trained": len(record.train_curve),
                "parameters": record.parameters,
                "reason": reason,
            }
            lines.append(line)
    if lines:
        write_file(path, csv_text(pd.DataFrame(lines, dtype=object)))
