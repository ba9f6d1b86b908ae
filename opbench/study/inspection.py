"""Has workers build every model once, so that a bad option shows before anything trains."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from ..config.study import Experiment, ModelSpec
from ..core.errors import DataError, Failure, InputError
from ..core.recipe import CODE_FIELDS, is_users
from ..core.record import Fingerprint, ModelInfo, Record
from ..core.scores import MAIN_METRIC
from ..jobs.calls import Describe, Inspect, Inspection, read_samples
from ..plugins.registry import Plugin, study_plugin
from ..store.reuse import agreed
from ..store.run import Run
from .local import Machine
from .problem import Problem


class Inspector:
    """Inspects the models of one problem. In a search, `is_search`, the models are trials."""

    def __init__(
        self, experiment: Experiment, problem: Problem, machine: Machine, *, is_search: bool
    ) -> None:
        self._experiment, self._problem, self._machine = experiment, problem, machine
        self._is_search = is_search
        self._shown: set[Failure] = set()

    def of_spec(self, spec: ModelSpec) -> list[Inspection]:
        """An inspection at each of a model's resolutions, from the coarsest."""
        problem, resolutions = self._problem, sorted(set(spec.resolutions))
        for resolution in resolutions:
            problem.dataset.check_resolution(resolution)
        operator, plugins = self._operator(spec), self._recipe_plugins(spec)
        # The worker fills in the options. This much names a model whose code does not import.
        named = ModelInfo(
            name=spec.name + "".join(f"[{name}={value}]" for name, value in spec.swept.items()),
            label=spec.label or operator.default_label,
            source=operator.source(problem.folder),
            recipe=problem.protocol.recipe,
            swept_from=spec.name if spec.swept else None,
            swept=dict(spec.swept),
        )
        run = Run(problem.protocol, named, operator, resolutions[0], seed=0)
        describe = Describe(spec, problem.suite, plugins, problem.folder, self._experiment.sized_at)
        found = [
            # A worker knows the source by its name alone.
            replace(one, spec=one.spec and replace(one.spec, source=spec.source))
            for one in self._inspections(run, resolutions, describe)
        ]
        for inspection in found:
            # One traceback is enough for all the runs that fail alike.
            if inspection.failure and inspection.failure not in self._shown:
                self._shown.add(inspection.failure)
                print(inspection.traceback, end="", file=sys.stderr)
        return found

    def of_run(self, run: Run, builds: int = 1) -> Inspection:
        """An inspection of a model whose options are known: the last of so many `builds`."""
        return self._call(run, [run.resolution], None, builds=builds)[0]

    def confirmed(self, run: Run) -> Run:
        """The run with a probe that a second process has given too, as one that is stored must be.

        If the two differ, a third decides, since the first may have filled a cache on disk.
        """
        earlier = run.fingerprint
        for _ in range(2):
            if not (earlier and earlier.probe):
                break
            later = self.of_run(run).run.fingerprint
            if not (later and later.probe):
                break
            probe, earlier = agreed(earlier.probe, later.probe), later
            run = replace(run, fingerprint=later.replaced(probe=probe))
            if probe.repeatable or not later.probe.repeatable:
                break
        return run

    def run_of(self, record: Record, spec: ModelSpec | None) -> Run:
        """A record's run. Its code is found where the study has it, if that is the same file."""
        folder = self._problem.folder
        try:
            return Run.of(record, folder.resolve())
        except InputError:
            if not spec:
                raise
        operator = self._operator(spec)
        if PurePath(operator.source(folder)).name != PurePath(record.model.source).name:
            raise InputError(f"{record.model.source} is gone")
        model = record.model.replaced(source=operator.source(folder))
        return Run.of(record.replaced(model=model), folder.resolve(), operator)

    def _inspections(
        self, run: Run, resolutions: Sequence[int], describe: Describe
    ) -> Iterator[Inspection]:
        # A built-in keeps nothing outside its model, so one worker serves all its resolutions.
        # Should that worker die, each resolution gets its own, to show which is to blame.
        if run.operator.built_in and not describe.plugins:
            found = self._call(run, resolutions, describe, timed=True)
            died = found[0].failure and found[0].failure.kind == "died"
            if not died or len(resolutions) == 1:
                yield from found
                return
        first: Inspection | None = None
        timed = True
        for resolution in resolutions:
            known = replace(first.run if first else run, resolution=resolution)
            (inspection,) = self._call(
                known, [resolution], None if first else describe, timed=timed
            )
            if first:
                inspection = replace(inspection, spec=first.spec, search=first.search)
            first = first or (inspection if inspection.spec else None)
            timed = timed and not inspection.seconds_per_sample
            yield inspection

    def _call(
        self,
        run: Run,
        resolutions: Sequence[int],
        describe: Describe | None,
        *,
        timed: bool = False,
        builds: int = 1,
    ) -> list[Inspection]:
        """Inspect a model in one worker. If that dies, every resolution has the failure."""
        run, dataset = replace(run, fingerprint=None, home=None), self._problem.dataset
        samples = None
        if not run.is_built_in or (describe and describe.plugins):
            count = run.probed_samples
            samples = read_samples(dataset, "train", resolutions[0], count).first(count)
        device = self._machine.devices[0]
        job = Inspect(run, resolutions, device, dataset, samples, describe, timed, builds)
        found = self._attempt(job)
        if isinstance(found, Failure):
            # The failure's record should still have the model's options and files.
            failure, found = found, self._attempt(replace(job, builds=0))
            if isinstance(found, Failure):
                found = [Inspection(replace(run, resolution=size)) for size in resolutions]
            found = [replace(inspection, failure=failure) for inspection in found]
        return [replace(one, run=self._with_selection(_with_fingerprint(one.run))) for one in found]

    def _with_selection(self, run: Run) -> Run:
        """Note the metric of a run whose outcome depends on one: a trial, or one that validates."""
        metric = self._problem.scoring.chosen_by
        depends = metric.name != MAIN_METRIC and (self._is_search or run.model.recipe.validates)
        selected_by = (metric.name, metric.version) if depends else None
        return replace(run, model=run.model.replaced(selected_by=selected_by))

    def _attempt(self, job: Inspect) -> list[Inspection] | Failure:
        try:
            return self._machine.attempt(job)
        except InputError as error:
            # In a trial, options that do not go together are no mistake of the user's.
            if isinstance(error, DataError) or not self._is_search:
                raise
            return Failure(kind="error", message=str(error))

    def _operator(self, spec: ModelSpec) -> Plugin:
        try:
            return study_plugin(spec.source, self._experiment.problem)
        except InputError as error:
            if not spec.source_key:
                raise
            raise InputError(f"{spec.source_key}: {error}") from error

    def _recipe_plugins(self, spec: ModelSpec) -> dict[tuple[str, str], Plugin]:
        """The users' losses and optimisers that a model may use, by field and file name."""
        problem, plugins = self._experiment.problem, dict[tuple[str, str], Plugin]()
        for role in CODE_FIELDS:
            for text in (getattr(problem.recipe, role), {**spec.settings, **spec.swept}.get(role)):
                if isinstance(text, str) and is_users(text):
                    found, name = study_plugin(text, problem, role), PurePath(text).name
                    if plugins.setdefault((role, name), found).file != found.file:
                        raise InputError(f"two files are both the {role} {name}; rename one")
        return plugins


def _with_fingerprint(run: Run) -> Run:
    """Give code that does not import an empty fingerprint, so that edits to it still show."""
    if run.fingerprint or run.is_built_in:
        return run
    home = run.operator.file.parent if run.operator.file else None
    return replace(run, fingerprint=Fingerprint(sources={}), home=home)
