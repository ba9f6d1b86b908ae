"""Has workers build every model once, so that a bad option shows before anything trains."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from ..config.study import Experiment, ModelSpec
from ..core.errors import DataError, Failure, InputError
from ..core.recipe import CODE_FIELDS, is_users
from ..core.record import Fingerprint, ModelInfo, Record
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
        found = list(self._inspections(run, resolutions, describe))
        for inspection in found:
            # One traceback is enough for all the runs that fail alike.
            if inspection.failure and inspection.failure not in self._shown:
                self._shown.add(inspection.failure)
                print(inspection.traceback, end="", file=sys.stderr)
        return found

    def of_run(self, run: Run) -> Inspection:
        """An inspection of a model whose options are known."""
        return self._call(run, [run.resolution], None)[0]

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
            if found[0].spec or len(resolutions) == 1:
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
        self, run: Run, resolutions: Sequence[int], describe: Describe | None, timed: bool = False
    ) -> list[Inspection]:
        run, dataset, samples = (
            replace(run, fingerprint=None, home=None),
            self._problem.dataset,
            None,
        )
        is_probed = not run.is_built_in or bool(describe and describe.plugins)
        if is_probed:
            count = run.probed_samples
            samples = read_samples(dataset, "train", resolutions[0], count).first(count)
        job = Inspect(run, resolutions, self._machine.devices[0], dataset, samples, describe, timed)
        try:
            found = self._machine.attempt(job)
        except InputError as error:
            # In a trial, options that do not go together are no mistake of the user's.
            if isinstance(error, DataError) or not self._is_search:
                raise
            found = Failure(kind="error", message=str(error))
        if isinstance(found, Failure):
            found = [Inspection(replace(run, resolution=at), failure=found) for at in resolutions]
        return [replace(one, run=_with_fingerprint(one.run)) for one in found]

    def _operator(self, spec: ModelSpec) -> Plugin:
        try:
            return study_plugin(spec.source, self._experiment.problem)
        except InputError as error:
            if not self._experiment.problem.directory or spec.source == spec.name:
                raise
            raise InputError(f"models.{spec.name}.source: {error}") from error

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
