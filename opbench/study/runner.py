"""Carries out a request: plan, reuse, train, time and report."""

from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch

from ..config import Request
from ..data.files.pairs import FileDataset
from ..errors import InputError
from ..report import Summary
from ..report.outputs import write_outputs
from ..store.folder import Folder, exclusively, refuse_foreign
from ..store.layout import records_directory, work_path
from ..store.records import Record
from ..training.devices import device_name, parse_devices
from ..training.run import Run
from .executors import local, slurm
from .plan import Planned, plan_runs
from .problem import Setting, setting_for
from .progress import Bars, StudyProgress, data_progress, duration, outcome, say
from .retiming import retime_record
from .rows import entries_for
from .summary import rewrite


class Study:
    """Constructing one checks the whole request, and changes nothing."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.devices = _devices(request)
        self.setting = setting_for(request)
        self.path: Path = self.setting.folder
        refuse_foreign(self.path)
        self.folder = self._open_folder()
        entries = entries_for(request, self.setting)
        self.plan = plan_runs(request, self.setting, entries, list(self.folder.current.values()))

    def conduct(self) -> Summary | None:
        """The report, unless there is nothing to report yet."""
        self._describe()
        if self.request.dry_run:
            return None
        if self._left():
            self._prepare_data()
        with exclusively(self.path, say):
            # Another command may have changed it in the meantime.
            self.folder = self._open_folder()
            self._reconcile()
            if self.request.slurm:
                self._submit()
            else:
                self._train()
                self._time()
            if not self.folder.current:
                return None
            return rewrite(self.path, self.request.metric, figures=True)

    @property
    def succeeded(self) -> bool:
        records = (self.folder.record_of(each.run) for each in self.plan)
        return not any(record and record.status in ("failed", "diverged") for record in records)

    def _open_folder(self) -> Folder:
        folder = Folder(self.path)
        folder.require(self.setting.protocol)
        return folder

    def _left(self) -> list[Planned]:
        return [each for each in self.plan if not (each.settled or self.folder.reusable(each.run))]

    def _left_by_key(self) -> dict[str, list[Run]]:
        """Rows that differ only in name share one training."""
        groups = defaultdict(list)
        for each in self._left():
            groups[each.run.key].append(each.run)
        return groups

    def _describe(self) -> None:
        _describe_setting(self.setting)
        left = self._left()
        rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for each in self.plan:
            if each.settled:
                state = outcome(each.settled)
            elif self.folder.reusable(each.run):
                state = "done"
            elif work_path(self.path, each.run.key, "checkpoint").exists():
                state = "to resume"
            else:
                state = "to train"
            rows[each.run.operator.name][state].append(each.run.resolution)
        where = "SLURM" if self.request.slurm else " and ".join(map(device_name, self.devices))
        seeds = ", ".join(map(str, dict.fromkeys(self.request.seeds)))
        say(f"Plan: {len(left)} of {len(self.plan)} runs to train, cheapest first, on {where}.")
        say(f"  seeds: {seeds}")
        for name, states in rows.items():
            for state, sizes in states.items():
                say(f"  {name} at s={', '.join(map(str, sorted(set(sizes))))}: {state}")
        for outdated in self.folder.outdated([each.run for each in self.plan]):
            say(f"  {outdated.path.name} is superseded, because {outdated.reason}")
        for damage in self.folder.damaged:
            say(f"  {damage}")
        seconds = sum(each.cost for each in left)
        if seconds > 60 and self.devices[0].type == "cpu" and not self.request.slurm:
            say(f"Roughly {duration(seconds)}. After Ctrl-C, the same command goes on.")

    def _prepare_data(self) -> None:
        source = self.setting.source
        with data_progress() as on_progress:
            source.prepare(
                ("train",) if self.request.validation else ("train", "test"), on_progress
            )
        # Generating may have added its checks to the data's recipe.
        protocol = self.setting.protocol.model_copy(update={"data": source.info})
        self.plan = [replace(each, run=replace(each.run, protocol=protocol)) for each in self.plan]

    def _reconcile(self) -> None:
        """Before anything trains, leave no stale record in the tables, and show what is known."""
        records_directory(self.path).mkdir(exist_ok=True)
        for outdated in self.folder.outdated([each.run for each in self.plan]):
            self.folder.retire(outdated.path)
        for run in {each.run.operator.name: each.run for each in self.plan}.values():
            self.folder.rename(run)
        for each in self.plan:
            if record := self.folder.reusable(each.run) or each.settled:
                self.folder.show(record.model_copy(update={"operator": each.run.operator}))
        self._rewrite_tables()

    def _rewrite_tables(self) -> None:
        if self.folder.current:
            rewrite(self.path, self.request.metric, figures=False)
        else:
            # With no record left to show, the last tables must not stay behind.
            write_outputs(self.path, {}, source="")

    def _train(self) -> None:
        groups = self._left_by_key()
        runs = [group[0] for group in groups.values()]
        jobs = self.request.jobs or len(self.devices)
        with Bars().shown() as bars:
            progress = StudyProgress(bars, {each.run.key: each.cost for each in self._left()})
            if jobs > 1 and runs:
                finishing = local.side_by_side(runs, self.devices, jobs, progress.advance)
            else:
                finishing = local.in_turn(runs, self.devices[0], progress.advance)
            with closing(finishing) as finished:
                for run in finished:
                    if record := self.folder.collect(groups[run.key]):
                        progress.finish(run, record)
                    self._rewrite_tables()

    def _untimed(self) -> list[tuple[Run, Record]]:
        """Finished runs that have no time yet, or have one from the other engine."""
        eager, untimed = self.request.engine == "eager", []
        for each in self.plan:
            record = self.folder.record_of(each.run)
            if record and record.status == "ok":
                timing = record.timing
                if not timing or eager != (timing.engine == "eager" and not timing.fallback):
                    untimed.append((each.run, record))
        return untimed

    def _time(self) -> None:
        for run, record in self._untimed():
            retime_record(self.folder, record, run, self.devices[0], self.request.engine)

    def _submit(self) -> None:
        # The queue is read first, so that a job which ends in between is not taken for lost.
        queued = slurm.queued_jobs()
        fresh, waiting = [], 0
        for runs in self._left_by_key().values():
            job = slurm.job_of(runs[0])
            if job and job not in queued:
                local.record_loss(runs[0], f"SLURM job {job} ended without a result")
            if record := self.folder.collect(runs):
                say(f"{runs[0]}: {outcome(record)}")
            elif job:
                waiting += 1
            else:
                fresh.append(runs[0])
        if fresh:
            slurm.submit(fresh, self.request)
        if fresh or waiting:
            say(
                f"SLURM: {len(fresh)} submitted, {waiting} already queued or running. "
                "Run the same command again to collect them."
            )
        elif untimed := self._untimed():
            say(
                f"Runs without a time from the {self.request.engine} engine: {len(untimed)}. On a "
                f"quiet node, run `opbench time {self.path} --engine {self.request.engine}`."
            )


def _devices(request: Request) -> list[torch.device]:
    if request.slurm:
        if request.device or request.jobs:
            raise InputError("--slurm takes --gpus and --cpus in place of --device and --jobs")
        slurm.require_slurm()
    elif given := request.model_fields_set & {"partition", "time_limit", "gpus", "cpus"}:
        raise InputError(f"--{min(given).replace('_', '-')} needs --slurm")
    return parse_devices(request.device)


def _describe_setting(setting: Setting) -> None:
    protocol = setting.protocol
    scored = "validation" if protocol.validation else "test"
    say(
        f"{protocol.data.title}: {protocol.train_size} training rows, "
        f"{protocol.test_size} {scored} rows, epochs: {protocol.recipe.epochs}. "
        f"Results go to {setting.folder}"
    )
    if isinstance(setting.source, FileDataset):
        normalised = protocol.recipe.normalise
        for line in setting.source.understood():
            say(f"  {line}")
        if protocol.validation:
            say(f"  Scored: the last {protocol.test_size} training rows, held out (--validate)")
        say(f"  Normalised: {'yes (--no-normalise)' if normalised else 'no (--normalise)'}")
        say(f"  Resolutions: {', '.join(map(str, setting.resolutions))} (--resolutions)")
