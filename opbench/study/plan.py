"""Lists a study's runs. Workers build every model once, so bad options show before training."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..config.models import Row
from ..config.options import Config
from ..core.errors import DataError, InputError
from ..core.record import Fingerprint, ModelInfo, Record
from ..processes.workers import Job, WorkerDied
from ..store.folder import Folder
from ..store.layout import weights_path
from ..store.reuse import Present, agreed, can_reuse, key_of
from ..store.run import Fault, FirstRows, Inspection, ModelSpec, Run, Trial
from .local import Local
from .problem import Problem

WORKER_BYTES = 400e6


@dataclass(frozen=True)
class Planned:
    run: Run
    # A rough guess at its seconds on one core, for ordering runs and showing progress.
    cost: float
    # The record of a run that is known not to train: it is skipped, or its model does not build.
    settled: Record | None
    # None for an operator that is only fitted.
    parameters: int | None = None
    # A rough guess at the bytes that it needs, its rows apart.
    memory: float = WORKER_BYTES


@dataclass
class Plan:
    # Cheapest first.
    runs: list[Planned] = field(default_factory=list)
    # Each row of the folder as it is now, by name and resolution, where that can be told.
    present: dict[tuple[str, int], Present] = field(default_factory=dict)
    # Each row that was asked for, with each row of the table that it gives.
    described: list[tuple[Row, Present]] = field(default_factory=list)


class Planner:
    def __init__(
        self,
        config: Config,
        problem: Problem,
        folder: Folder,
        local: Local,
        device: str,
        of_runs: dict[str, Any],
    ) -> None:
        self.config, self.problem, self.folder = config, problem, folder
        self.local, self.device = local, device
        # The fields that all its runs share.
        self.of_runs = {
            "command": config.command(),
            "tensorboard": config.running.tensorboard,
            **of_runs,
        }
        self._shown: set[str] = set()
        # The records that the folder shows, by row and resolution.
        self._held: dict[str, dict[int, list[Record]]] = {}
        for record in folder.current.values():
            cells = self._held.setdefault(record.operator.name, {})
            cells.setdefault(record.resolution, []).append(record)

    def plan(self, rows: list[Row]) -> Plan:
        plan, asked = Plan(), {}
        # Every row's options are checked before any model is built.
        for row, described in [(row, self._describe(row)) for row in rows]:
            for present, fault in described:
                if present.info.name in asked:
                    raise InputError(f"the row {present.info.name} is asked for twice")
                plan.runs += self._runs(row, present, fault, plan)
                plan.described += [] if fault else [(row, present)]
                asked[present.info.name] = None if fault else (row, present)
        # Trials of earlier rounds are in no table.
        for name, cells in () if any(row.trial for row in rows) else self._held.items():
            self._look_at_the_rest(name, cells, asked.get(name), plan)
        plan.runs.sort(key=lambda each: (each.cost, each.run.seed))
        return plan

    def _describe(self, row: Row) -> list[tuple[Present, Fault | None]]:
        source, protocol = row.operator.source(self.problem.folder), self.problem.protocol
        found = self._call(
            Job("study.inspection:describe", row, source, protocol, self.problem.suite), row
        )
        if not isinstance(found, Fault):
            return [(self._with_sources(present, row), None) for present in found]
        # Its options are unknown, so a sweep's rows are named by the values as they were given.
        option, values = row.swept or ("", [None])
        label = row.label or row.operator.default_label
        info = ModelInfo(name=row.name, label=label, source=source, recipe=protocol.recipe)
        swept = [
            {
                "name": f"{row.name}[{option}={each}]",
                "swept_from": row.name,
                "swept": {option: each},
            }
            for each in values
        ]
        infos = [info.model_copy(update=each) for each in swept] if row.swept else [info]
        return [(Present(each, fingerprint=Fingerprint(sources={})), found) for each in infos]

    def _with_sources(self, present: Present, row: Row) -> Present:
        code = row.code_of(present.info)
        sources = {name: each.source(self.problem.folder) for name, each in code.items()}
        return replace(present, info=present.info.model_copy(update={"recipe_sources": sources}))

    def _runs(
        self, row: Row, described: Present, fault: Fault | None, plan: Plan
    ) -> Iterator[Planned]:
        protocol, info = self.problem.protocol, described.info
        trial: tuple[Inspection, int] | None = None
        seeds = list(dict.fromkeys(row.seeds or self.config.rows.seeds))
        specs, unknown = {}, {}
        for resolution in sorted({*(row.resolutions or self.problem.resolutions)}):
            self.problem.dataset.check_resolution(resolution)
            spec = specs[resolution] = ModelSpec(
                protocol, info, row.operator, resolution, seed=0, recipe_code=row.code_of(info)
            )
            if not fault and not (spec.is_built_in and self._is_done(described, resolution, seeds)):
                unknown[resolution] = spec
        together = self._inspect_built_in(unknown, row)
        for resolution, spec in specs.items():
            found = together.get(resolution) or Inspection(described, fault)
            if resolution in unknown.keys() - together.keys():
                found = self._inspect(spec, seeds, timed=trial is None, row=row)
            if not fault:
                plan.present[info.name, resolution] = found.present
            points = math.prod(spec.task.shape)
            trial = trial or ((found, points) if found.seconds_per_row else None)
            # A weight has a gradient and two moments.
            cost, memory = 0.0, WORKER_BYTES + 16.0 * (found.parameters or 0)
            if trial and not found.fault:
                growth = points / trial[1] if trial[0].on_whole_grid else 1
                cost = trial[0].seconds_per_row * growth * spec.epoch_rows * info.recipe.epochs
                memory += trial[0].bytes_per_row * growth * info.recipe.batch_size
            self._show(found.fault)
            for seed in seeds:
                run = self._run(replace(spec, seed=seed), found.present, row.trial)
                settled = found.fault and run.record(found.fault.status, reason=found.fault.reason)
                yield Planned(run, cost, settled, found.parameters, memory)

    def _run(self, spec: ModelSpec, present: Present, trial: Trial | None) -> Run:
        cell = spec.resolution, spec.seed
        begun = self.folder.begun(spec.protocol, present, *cell)
        return Run(
            **vars(spec),
            key=begun or key_of(present, spec.protocol.identity(), *cell),
            present=present,
            dataset=self.problem.dataset,
            transfer=self.problem.transfer,
            engine=self.config.measure.engine,
            folder=self.folder.path,
            trial=trial,
            **self.of_runs,
        )

    def _is_done(self, present: Present, resolution: int, seeds: Sequence[int]) -> bool:
        """Whether every run that was asked for there has a record that needs nothing more."""
        found = (
            self.folder.reusable(self.problem.protocol, present, resolution, seed) for seed in seeds
        )
        return not self.config.running.retrain and all(
            record and not (present.fingerprint and not record.fingerprint) for record in found
        )

    def _inspect_built_in(self, specs: dict[int, ModelSpec], row: Row) -> dict[int, Inspection]:
        """It keeps nothing outside its model, so one worker serves all its resolutions.

        Should that worker fail, each gets its own, to show which is to blame.
        """
        if not (specs and all(spec.is_built_in for spec in specs.values())):
            return {}
        found = self._call(Job("study.inspection:inspect_each", specs, self.device), row)
        return {} if isinstance(found, Fault) else found

    def _inspect(
        self,
        spec: ModelSpec,
        seeds: Sequence[int] = (),
        *,
        timed: bool = False,
        row: Row | None = None,
    ) -> Inspection:
        """`seeds` and `row` are those that were asked for, if any were."""
        rows = None if spec.is_built_in else FirstRows(self.problem.dataset, spec)

        def once(timed: bool) -> Inspection:
            found = self._call(
                Job("study.inspection:inspect", spec, rows, self.device, timed=timed), row
            )
            if isinstance(found, Fault):
                found = Inspection(Present(spec.info), found)
            return replace(found, present=_judged_by_files(found.present, spec))

        found = once(timed)
        held = self._held.get(spec.info.name, {}).get(spec.resolution, [])
        if found.present.fingerprint and not found.fault:
            found = replace(
                found,
                present=self._with_disproved(
                    spec, found.present, {*seeds, *(each.seed for each in held)}
                ),
            )
        stored_anew = any(record.harness and not record.fingerprint for record in held)
        if not (
            stored_anew or (seeds and not self._is_done(found.present, spec.resolution, seeds))
        ):
            return found
        # What is to be stored must hold twice. A third try allows for a cache that the first made.
        earlier = found.present.fingerprint
        for _ in range(2):
            later = earlier and earlier.probe and once(False).present.fingerprint
            if not (earlier and earlier.probe and later and later.probe):
                break
            probe, earlier = agreed(earlier.probe, later.probe), later
            fingerprint = later.model_copy(update={"probe": probe})
            found = replace(found, present=replace(found.present, fingerprint=fingerprint))
            if probe.repeatable or not later.probe.repeatable:
                break
        return found

    def _with_disproved(self, spec: ModelSpec, present: Present, seeds: set[int]) -> Present:
        """Format 1 has no probe, so its weights are scored again in place of one."""
        disproved = set()
        for seed in seeds:
            for _, record in self.folder.alike(spec.protocol, present, spec.resolution, seed):
                weights = weights_path(self.folder.path, record.key)
                if (
                    record.scores
                    and not record.fingerprint
                    and weights.exists()
                    and can_reuse(record, present)
                ):
                    job = Job(
                        "study.remeasuring:gives_its_error",
                        replace(spec, seed=seed),
                        record,
                        weights,
                        self.problem.dataset,
                        self.device,
                    )
                    if self._call(job) is False:
                        disproved.add(record.key)
        return replace(present, disproved=frozenset(disproved))

    def _look_at_the_rest(
        self,
        name: str,
        cells: dict[int, list[Record]],
        asked: tuple[Row, Present] | None,
        plan: Plan,
    ) -> None:
        """Cells that were not asked for stay in the tables, so they too are held to the code."""
        records = [record for held in cells.values() for record in held]
        latest = min(records, key=lambda record: bool(record.outdated))
        try:
            spec = ModelSpec.of(
                latest, self.folder.path, asked[0].operator if asked else None, trains=not asked
            )
            if asked:
                spec = replace(
                    spec, info=asked[1].info, recipe_code=asked[0].code_of(asked[1].info)
                )
            known = asked[1] if asked and spec.is_built_in else None
            for resolution in cells.keys() - {
                size for size in cells if (name, size) in plan.present
            }:
                if not known:
                    present = self._inspect(replace(spec, resolution=resolution)).present
                    known = present if spec.is_built_in else None
                plan.present[name, resolution] = known or present
        except InputError:
            return  # Its code is not here, or was an object.

    def _call(self, job: Job, row: Row | None = None) -> Any:
        try:
            return self.local.call(job)
        except InputError as error:
            # Options that do not go together are a poor trial, and no mistake of the user's.
            if isinstance(error, DataError) or not (row and row.trial):
                raise
            return Fault("failed", str(error))
        except WorkerDied as death:
            return Fault("failed", str(death))

    def _show(self, fault: Fault | None) -> None:
        """One traceback is enough for all the runs that fail alike."""
        if fault and fault.reason not in self._shown:
            self._shown.add(fault.reason)
            print(fault.traceback, end="", file=sys.stderr)


def _judged_by_files(present: Present, spec: ModelSpec) -> Present:
    """An operator that cannot even be imported here can still be seen to have been edited."""
    if present.fingerprint or spec.is_built_in:
        return present
    home = spec.operator.file.parent if spec.operator.file else None
    return replace(present, fingerprint=Fingerprint(sources={}), home=home)
