"""One problem and its results folder: what is done, and what is left to train."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from ..config.models import rows_of
from ..config.resolve import Single
from ..config.view import View
from ..core.errors import InputError
from ..core.record import Record
from ..data.dataset import PARTS
from ..report import Summary
from ..store import layout, work
from ..store.folder import Folder, refuse_foreign
from ..store.records import write_record
from ..store.run import Run
from . import slurm
from .console import announce_plan, announce_problem
from .local import Local
from .plan import Planned, Planner
from .problem import Problem, problem_of
from .progress import data_progress, outcome, say
from .reconciling import released_checkpoints, retitled, review, upgraded
from .repeating import (
    Cell,
    cells_of,
    document_in,
    keep_study,
    labels_in,
    options_of,
    series_of,
    view_of,
)
from .reports import rewrite

# Between runs, rewriting a large folder's tables may take this share of the time.
TABLES_SHARE = 0.1
QUICK_TABLES_SECONDS = 0.3


@dataclass(frozen=True)
class Machine:
    local: Local
    # Each chosen device, with its full name.
    names: dict[str, str]
    threads: int
    # By `time.time`.
    deadline: float

    @property
    def devices(self) -> list[str]:
        return list(self.names)

    @property
    def is_out_of_time(self) -> bool:
        return time.time() >= self.deadline


class Study:
    """Constructing one checks its whole configuration, and changes no folder."""

    view: View

    def __init__(self, single: Single, machine: Machine) -> None:
        self._set_up(single, machine, problem_of(single.config))
        document = document_in(self.path) or {}
        if series_of(document) or "problems" in document:
            raise InputError(f"{self.path} holds a study of several folders; choose another --out")
        # A study file says all of its rows' names. Flags leave the rest as the folder has it.
        defined, earlier = dict(self.config.rows.entries), view_of(document)
        self.labels = {
            name: text for name, text in labels_in(document).items() if name not in defined
        }
        self.rows = rows_of(self.config, self.problem.default_models, self.labels)
        self.labels |= {name: entry.label for name, entry in defined.items() if entry.label}
        self.labels |= {
            row.name: row.label for row in self.rows if row.label and row.label != row.name
        }
        latex = {
            name: text for name, text in earlier.latex.items() if name not in defined
        } | self.view.latex
        for row in (each for each in self.rows if each.is_relabelled):
            latex.pop(row.name, None)
        self.view = (self.view if self.config.directory else earlier).model_copy(
            update={"latex": latex}
        )
        # A resolution that is added later must not change the sizes at the others.
        held = [record.resolution for record in self.folder.current.values()]
        cluster = self.config.cluster
        on_gpu = cluster.gpus if cluster.slurm else "cpu" not in machine.devices
        for row in self.rows:
            asked = row.resolutions or self.problem.resolutions
            row.sized_at = tuple(dict.fromkeys([*sorted(held), *sorted(asked)]))
            if row.sizes == "published-on-gpu":
                row.sizes = "published" if on_gpu else "default"
        self.replan()

    def _set_up(self, single: Single, machine: Machine, problem: Problem) -> None:
        self.name, self.config, self.machine = single.name, single.config, machine
        self.view = single.view
        self.problem: Problem = problem
        self.path: Path = problem.folder
        refuse_foreign(self.path)
        self.folder: Folder = self._open_folder()
        # The runs that have yet to end, by their keys. Rows with equal settings share one.
        self.pending: dict[str, list[Planned]] = {}
        # The rows whose settings are not known until their trials have ended.
        self.untuned: set[str] = set()
        self._tables_at, self._tables_seconds = 0.0, 0.0

    def replan(self) -> None:
        config, machine = self.config, self.machine
        shared = {"problem": self.name, "deadline": machine.deadline}
        planner = Planner(
            config, self.problem, self.folder, machine.local, machine.devices[0], shared
        )
        self.plan = planner.plan(self.rows)
        for cell in [each for each in self.plan.present if each[0] in self.untuned]:
            del self.plan.present[cell]
        # Once jobs are out, the same command is there to collect them.
        submitted = config.cluster.slurm and any(slurm.job_of(each.run) for each in self.plan.runs)
        self.retraining = config.running.retrain and not submitted

    def left(self) -> list[Planned]:
        return [each for each in self.plan.runs if not (each.settled or self._reusable(each.run))]

    def keep(self) -> None:
        """Write the folder's study file."""
        options, protocol = options_of(self.config), self.problem.protocol
        if protocol.data.is_read_as_released:
            # What the folder has kept from 0.1.0's defaults.
            options["periodic"] = protocol.data.periodic
            switches = protocol.recipe.model_dump(include={"normalise", "weigh_channels"})
            options["recipe"] = options.get("recipe", {}) | switches
        rows = {present.info.name: row for row, present in self.plan.described}
        planned = [
            Cell(
                run.info,
                run.resolution,
                run.seed,
                row.tune if (row := rows.get(run.info.name)) else None,
            )
            for run in (each.run for each in self.plan.runs)
        ]
        keep_study(
            self.path,
            options,
            planned + cells_of(self.folder.current.values()),
            self.labels,
            self.view,
        )

    def report(self) -> Summary | None:
        return (
            rewrite(self.path, self.config.measure.metric, figures=True)
            if self.folder.current
            else None
        )

    @property
    def succeeded(self) -> bool:
        records = (self.folder.current.get(each.run.cell) for each in self.plan.runs)
        return not any(
            record and (record.status in ("failed", "diverged") or record.replacement_failure)
            for record in records
        )

    def _open_folder(self) -> Folder:
        folder = Folder(self.path.resolve())
        folder.require(self.problem.protocol)
        return folder

    def _reusable(self, run: Run) -> Record | None:
        if self.retraining or run.info.name in self.untuned:
            return None
        return self.folder.reusable(run.protocol, run.present, run.resolution, run.seed)

    def announce(self) -> list[Planned]:
        left = self.left()
        keys = {each.run.key for each in left}
        released = released_checkpoints(self.folder, [each.run for each in left])

        def state_of(planned: Planned) -> str:
            if planned.settled:
                return outcome(planned.settled)
            if planned.run.info.name in self.untuned:
                return "to tune, and then to train"
            if planned.run.key not in keys:
                return "done"
            saved = planned.run.work("checkpoint").exists() or planned.run.key in released
            return "to resume" if saved and not self.retraining else "to train"

        machine = self.machine
        where = "SLURM" if self.config.cluster.slurm else " and ".join(machine.names.values())
        announce_problem(self.name, self.problem, self.config.running.jobs or len(machine.devices))
        say(
            f"Plan: {len(left)} of {len(self.plan.runs)} runs to train, cheapest first, on {where}."
        )
        announce_plan(self.problem, self.plan, self.folder, state_of)
        return left

    def prepare_data(self) -> None:
        if not self.left():
            return
        dataset = self.problem.dataset
        with data_progress() as on_progress:
            dataset.prepare(PARTS, on_progress)
        # Generating may have added its checks to the data's recipe.
        protocol = self.problem.protocol.model_copy(update={"data": dataset.info})
        self.plan.runs = [
            replace(each, run=replace(each.run, protocol=protocol)) for each in self.plan.runs
        ]

    def reconcile(self) -> list[Planned]:
        """Mark what is out of date, and show what is known. Returns the runs to train."""
        # Another command may have changed the folder in the meantime.
        self.folder = self._open_folder()
        layout.records_directory(self.path).mkdir(exist_ok=True)
        if self.retraining:
            for run in (each.run for each in self.plan.runs if not each.settled):
                self.folder.withdraw(run.protocol, run.present, run.resolution, run.seed)
                work.clear(run.folder, run.key)
            self.folder = self._open_folder()
        review(self.folder, self.plan, title := self.problem.protocol.data.title)
        left, uncollected = defaultdict(list), defaultdict(list)
        for each in self.plan.runs:
            run = each.run
            record = each.settled or self._reusable(run)
            if record is None:
                left[run.key].append(each)
            elif self.folder.is_uncollected(record):
                uncollected[record.key].append(run.present)
            else:
                self.folder.settle(upgraded(retitled(record, title), run.present), run.present)
        for key, rows in uncollected.items():
            self.folder.collect(key, rows)
        runs = [group[0].run for group in left.values()]
        for key, path in (
            {} if self.retraining else released_checkpoints(self.folder, runs)
        ).items():
            path.replace(layout.work_path(self.folder.path, key, "checkpoint"))
        for run in runs:
            write_record(run.work("run"), run.record("failed", reason="it has not finished"))
        self.rewrite_tables()
        self.pending = dict(left)
        return [group[0] for group in left.values()]

    def rewrite_tables(self, wait: float = 0) -> None:
        """Unless the next chance comes too soon, in `wait` seconds, for so large a folder."""
        began = time.monotonic()
        too_soon = TABLES_SHARE * (began - self._tables_at + wait) < self._tables_seconds
        if self.folder.current and not (too_soon and self._tables_seconds > QUICK_TABLES_SECONDS):
            rewrite(self.path, self.config.measure.metric, figures=False)
            self._tables_at = time.monotonic()
            self._tables_seconds = self._tables_at - began

    def collect(self, run: Run) -> Record | None:
        rows = [each.run.present for each in self.pending.get(run.key, ())]
        if rows and (record := self.folder.collect(run.key, rows)):
            del self.pending[run.key]
            return record
        return None
