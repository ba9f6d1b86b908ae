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
from ..core.record import Record, Tuning
from ..core.scores import MAIN_METRIC
from ..report.frame import csv_text
from ..report.wording.facts import failure_text, missed_size_text
from ..store.folder import exclusively
from ..store.layout import tuning_directory
from ..store.reuse import same_file
from ..store.run import Run
from .attempts import ATTEMPTS, Attempts, is_lost
from .console import estimate, heading
from .local import Machine
from .plan import Plan, Planned
from .problem import open_problem
from .progress import say
from .search import Search

Trainer = Callable[[list[Plan]], None]


def tune(plans: Sequence[Plan], machine: Machine, train: Trainer | None) -> tuple[list[Plan], bool]:
    """Run every search, and return the plans made again with the winners, and whether all ended.

    `train` trains one round of trials. A dry run has none, and goes as far as finished trials do.
    """
    for attempt in range(1, ATTEMPTS + 1):
        tuners = {
            plan: _Tuner(plan, machine)
            for plan in plans
            if any(model.tune for model in plan.experiment.models)
        }
        # Finished trials come first, so that the estimate has only what is left.
        _play(list(tuners.values()), _collect if train else None)
        if train and any(tuner.waiting for tuner in tuners.values()):
            so_far = [tuners[plan].final_plan() if plan in tuners else plan for plan in plans]
            estimate(plans[0].study, so_far, machine)
            _play(list(tuners.values()), train)
            for tuner in tuners.values():
                tuner.look_for_edits()
        final = [tuners[plan].final_plan() if plan in tuners else plan for plan in plans]
        if attempt == ATTEMPTS or not any(tuner.is_edited for tuner in tuners.values()):
            break
        say("A model's code has changed, so the searches begin again, with the trials that hold.")
        plans = [Plan(plan.study, plan.experiment, plan.problem, machine) for plan in plans]
    for tuner in tuners.values():
        tuner.report()
    return final, not any(tuner.waiting or tuner.is_edited for tuner in tuners.values())


def _play(tuners: Sequence["_Tuner"], train: Trainer | None) -> None:
    """Take rounds of trials until every search is over, or waits for a trial that has not ended."""
    for tuner in tuners:
        tuner.waiting.clear()
    while not any(tuner.is_edited for tuner in tuners):
        rounds = {tuner: tuner.next_round(keep=bool(train)) for tuner in tuners}
        if not (active := {tuner: trials for tuner, trials in rounds.items() if trials}):
            return
        if train:
            train(list(active.values()))
        for tuner, trials in active.items():
            tuner.take(trials, trained=bool(train))


def _collect(plans: list[Plan]) -> None:
    """A trainer that only collects the trials that have ended."""
    for plan in plans:
        with exclusively(plan.folder.path):
            plan.begin()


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
        problem = open_problem(spec, held=plan.problem.protocol)
        self._problem = replace(problem, scoring=problem.scoring.for_trials(plan.problem.scoring))
        self._searches: dict[str, Search] = {}
        # Each model as it was when the searches began.
        self._models = {found.run.model.name: found.run for found in plan.inspections}
        for found in plan.inspections:
            if found.spec and found.spec.tune and not found.spec.like:
                others = [
                    size for size in experiment.tuned_at[1:] if size in found.spec.resolutions
                ]
                search = Search(
                    found, [first, *others], self._folder, self._problem.scoring.chosen_by
                )
                self._searches[found.run.model.name] = search
        # The searches that wait for a trial to end, each with such a trial.
        self.waiting: dict[str, Planned] = {}
        # Whether a searched model's code has changed, so that its trials are not of one model.
        self.is_edited = False
        # The names of the trials of each search's round, and the outcomes of all that have ended.
        self._rounds: dict[str, list[str]] = {}
        self._ended: dict[str, Record] = {}
        # The first trial of each search that has finished, with its plan.
        self._firsts: dict[str, tuple[Plan, Run, Record]] = {}
        # The tallies that --retrain has cleared.
        self._cleared: set[Path] = set()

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
        limits: dict[str, dict[int, float]] = {}
        for name, search in self._searches.items():
            if search.is_over or name in self.waiting:
                continue
            trials = list(search.next_round(keep=keep))
            self._rounds[name] = [trial.name for trial in trials]
            limits |= dict.fromkeys(self._rounds[name], search.limits())
            models += [trial for trial in trials if trial.name not in self._ended]
        if not models:
            return None
        experiment = replace(self._plan.experiment, models=tuple(models), folder=self._folder)
        plan = Plan(self._plan.study, experiment, self._problem, self._machine, limits)
        if keep and plan.retraining:
            for path in {Attempts(planned.job).path for planned in plan.runs} - self._cleared:
                path.unlink(missing_ok=True)
                self._cleared.add(path)
        return plan

    def take(self, trials: Plan, *, trained: bool) -> None:
        """Give each search the outcomes of its round, once all of those are in."""
        runs = {planned.run.model.name: planned for planned in trials.runs}
        outcomes = {name: _outcome(trials, planned, trained) for name, planned in runs.items()}
        # Trials with equal settings share one training, and so one loss.
        losses = {
            runs[name].job.key: (runs[name].job, record.failure)
            for name, record in outcomes.items()
            if trained and record and record.failure and is_lost(record)
        }
        for job, failure in losses.values():
            Attempts(job).add(failure)
        for name, names in list(self._rounds.items()):
            for trial in (trial for trial in names if trial in runs):
                self._note(name, runs[trial], record := outcomes[trial], trained=trained)
                if record and record.scores:
                    self._firsts.setdefault(name, (trials, runs[trial].run, record))
            if all(trial in self._ended for trial in names):
                self._searches[name].take([self._ended.pop(trial) for trial in names])
                del self._rounds[name]
        if trained:
            _write_trials(self._folder / "trials.csv", self._searches)

    def _note(self, name: str, planned: Planned, record: Record | None, *, trained: bool) -> None:
        """Note how a trial of this search has ended. One that was lost is in the next plan too."""
        self.is_edited |= _is_edited(self._models[name], planned.run)
        if record and (not is_lost(record) or Attempts(planned.job).final()):
            self._ended[planned.run.model.name] = record
        elif not (record and record.failure and trained):
            self.waiting[name] = planned
        elif record.failure.kind == "edited":
            self.is_edited = True
        else:
            say(f"{planned.job} was lost, and is repeated: {failure_text(record.failure)}")

    def look_for_edits(self) -> None:
        """Note any edit since the first trials. One to a file of settings shows only in a probe."""
        self.is_edited |= any(
            plan.has_changed(run, record) for plan, run, record in self._firsts.values()
        )

    def final_plan(self) -> Plan:
        """The plan of the problem's runs, with the winners of the searches that are over."""
        plan, tunings = self._plan, self._tunings()
        names = [found.run.model.name for found in plan.inspections]
        if any(tunings.values()) or not self.waiting:
            specs = zip(plan.experiment.models, names, strict=True)
            models = tuple(replace(spec, tuning=tunings.get(name)) for spec, name in specs)
            experiment = replace(plan.experiment, models=models)
            plan = Plan(plan.study, experiment, plan.problem, self._machine)

        untuned, specs_now = self._untuned(), plan.experiment.models
        name_of = {id(spec): name for spec, name in zip(specs_now, names, strict=True)}
        plan.untuned = set()
        for spec in specs_now:
            searched = spec
            while base := searched.base_among(specs_now):
                searched = base
            if name_of[id(searched)] in untuned:
                plan.untuned.add(name_of[id(spec)])
        plan.trials_left = [
            self.waiting[name]
            for name in untuned
            for _ in range(self._searches[name].left - self._ended_in_round(name))
        ]
        return plan

    def report(self) -> None:
        """Say what the searches have found, and how far the others have come."""
        problem = self._plan.experiment.name
        if untuned := self._untuned():
            done = {name: len(self._searches[name].trials) for name in untuned}
            counts = (f"{name} {done[name] + self._ended_in_round(name)}" for name in untuned)
            say(f"  Trials done, of {self._budget}: {', '.join(counts)}.")
        if self.is_edited:
            say(
                "  A model's code keeps changing, so its search is not over; run the command again."
            )
            return
        for name, tuning in self._tunings().items():
            subject = f"{problem}: {name}" if problem else name
            if tuning:
                settings = ", ".join(f"{option}={value}" for option, value in tuning.winner.items())
                figure = "error" if tuning.metric == MAIN_METRIC else tuning.metric
                outcome = f"with validation {figure} {tuning.error:.4g}"
                say(f"  {subject}: the best trial has {settings}, {outcome}")
            elif not self._searches[name].is_pointless:
                say(f"  {subject}: no trial finished, so it is not tuned")

    def _tunings(self) -> dict[str, Tuning | None]:
        """The outcome of each search that is over."""
        return {name: search.outcome() for name, search in self._searches.items() if search.is_over}

    def _untuned(self) -> list[str]:
        """The models that wait for trials. One that is only fitted has none but the first."""
        found = {name: trial.inspection for name, trial in self.waiting.items()}
        return sorted(name for name, one in found.items() if one.parameters or one.failure)

    def _ended_in_round(self, name: str) -> int:
        return sum(trial in self._ended for trial in self._rounds.get(name, ()))


def _is_edited(before: Run, after: Run) -> bool:
    """Whether a file that both runs' code has is no longer the same."""
    old, new = (run.fingerprint.sources if run.fingerprint else {} for run in (before, after))
    return any(same_file(old[name], new[name]) is False for name in old.keys() & new.keys())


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
                f"validation_{search.metric.name}": search.error_of(record),
                "epochs_trained": len(record.train_curve),
                "parameters": record.parameters,
                "reason": reason,
            }
            lines.append(line)
    if lines:
        write_file(path, csv_text(pd.DataFrame(lines, dtype=object)))
