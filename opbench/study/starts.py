"""Fine-tuning in a plan: the weights that each run starts from, and the order of problems."""

import math
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.names import nicknames, split_start
from ..config.study import Experiment, ModelSpec
from ..config.test_sets import NONE
from ..core.errors import Failure, InputError
from ..core.protocol import Protocol
from ..core.record import Departure, Pretraining, Record
from ..jobs.start import HasScaling, TryStart
from ..report.wording.facts import suite_option
from ..report.wording.phrases import so_many
from ..store import layout
from ..store.folder import results_in
from ..store.records import read_records
from ..store.run import Run
from .inheritance import CALL_FIELDS, has_operator, inheriting, scaling_fields
from .local import Machine
from .pretraining_leaks import refuse_leaks
from .problem import Problem

if TYPE_CHECKING:
    from .plan import Plan

# Stands for the digest of weights that are yet to be trained, so that no record matches.
AWAITED = Pretraining(checksum="", origin="")
NAMES_SHOWN = 8
_SCALING = {
    "pretrained": "keeps the scaling that they were trained with (--rescale changes that)",
    "own": "fits its scaling to this data",
    "none": "leaves the data unscaled (--rescale changes that)",
}


def in_stages(
    experiments: Sequence[Experiment], plan: Callable[[Experiment, frozenset[Path]], "Plan"]
) -> tuple[list["Plan"], list["Plan"]]:
    """The plans that can train now, and those that start from weights which one of them will make.

    `plan` is given an experiment, and the folders that it starts from and has to wait for.
    """
    by_folder = {one.folder.resolve(): one for one in experiments}
    plans: dict[Path, Plan] = {}
    waiting: set[Path] = set()

    def is_unfinished(folder: Path, path: tuple[Path, ...]) -> bool:
        experiment = by_folder[folder]
        if folder in path:
            raise InputError(
                f"{experiment.name or experiment.folder} would start from its own results; "
                "give start_from only to the problem that is fine-tuned, with another folder"
            )
        if folder not in plans:
            texts = (start_text(model, experiment) for model in experiment.models)
            sources = {split_start(text)[0].resolve() for text in texts if text} & by_folder.keys()
            awaited = frozenset(one for one in sources if is_unfinished(one, (*path, folder)))
            plans[folder] = plan(experiment, awaited)
            if awaited:
                waiting.add(folder)
        # A search may yet choose other settings, and only its own stage can tell.
        is_tuned = any(model.tune for model in experiment.models)
        return bool(path) and (folder in waiting or is_tuned or bool(plans[folder].left()))

    for folder in by_folder:
        is_unfinished(folder, ())
    ready = [plans[folder] for folder in by_folder if folder not in waiting]
    return ready, [plans[folder] for folder in by_folder if folder in waiting]


def start_text(spec: ModelSpec, experiment: Experiment) -> str | None:
    """The value of `start_from` that holds for a model, if any."""
    own = {**spec.settings, **spec.swept}
    if "start_from" not in own and (base := spec.base_among(experiment.models)):
        return start_text(base, experiment)
    text = own.get("start_from", experiment.problem.recipe.start_from)
    return None if str(text).lower() == NONE else str(text)


class Starts:
    """Finds the starting weights of one problem's runs. `held` are its folder's records."""

    def __init__(
        self,
        experiment: Experiment,
        problem: Problem,
        machine: Machine,
        held: Collection[Record],
        awaited: Collection[Path] = (),
        *,
        is_search: bool = False,
    ) -> None:
        self._experiment, self._problem, self._machine = experiment, problem, machine
        # The folder from which `start_source` leads. Trials lie in a folder below it.
        self._home = problem.folder.resolve().parent if is_search else problem.folder.resolve()
        self._held, self._awaited, self._is_search = held, awaited, is_search
        self._read = cache(read_records)
        self._records_in, self._checksum = cache(results_in), cache(layout.weights_checksum)
        self._refuse_leaks, self.owner = cache(self._leaks_checked), cache(self._owner)
        # The models and resolutions whose weights have been loaded and frozen for a trial.
        self._tried: set[tuple[str, int]] = set()
        # The models whose pretraining samples could not be compared with a further test set's.
        self.unchecked: set[str] = set()
        self._lines: dict[str, None] = {}
        if experiment.recipe.rescale and not any(self._text(one) for one in experiment.models):
            raise InputError("--rescale needs --start-from")

    def resolved(self, spec: ModelSpec) -> ModelSpec:
        """A model with the place of its starting weights, and with what it inherits from them."""
        if spec.start_source:
            return spec
        if not (text := self._text(spec)):
            return self._from_scratch(spec)
        path, part = split_start(text)
        source = Path(os.path.relpath(path.resolve(), self._home)).as_posix()
        if path.resolve() in self._awaited:
            return replace(spec, start_source=source)
        if not path.exists():
            return self._as_trained(spec, path)
        record = self._counterpart(spec, path, part) if path.is_dir() else self.owner(path)
        if path.is_dir() and not record:
            # It is refused later, unless it turns out to have no weights to train.
            return replace(spec, start_source=source)
        part = record.model.name if record and path.is_dir() else part
        stated = self._experiment.problem.recipe.model_dump(exclude_unset=True)
        stated |= {**spec.settings, **spec.swept}
        is_scaled = record.model.recipe.normalise if record else self._has_scaling(path)
        spec = replace(
            spec,
            start_source=f"{source}#{part}" if part else source,
            inherited_recipe=scaling_fields(spec.name, stated, is_scaled=is_scaled),
        )
        return inheriting(spec, record, self._problem.protocol, stated) if record else spec

    def _from_scratch(self, spec: ModelSpec) -> ModelSpec:
        """A model without starting weights, as a fair baseline for any that has them."""
        tuned = [one for one in self._experiment.models if self._text(one)]
        # A command may ask for the baseline alone.
        if not (
            tuned
            or self._experiment.recipe.start_from
            or any(one.pretraining for one in self._held)
        ):
            return spec
        # A shared --freeze is meant for trained weights, and would cripple it.
        spec = replace(spec, inherited_recipe={"freeze": ()})
        swept = [one for one in tuned if one.name == spec.name]
        return replace(spec, inherited=self.resolved(swept[0]).inherited) if swept else spec

    def _as_trained(self, spec: ModelSpec, gone: Path) -> ModelSpec:
        """A model whose starting weights are gone, as in a copied folder. Its results hold."""
        for model in (record.model for record in self._held):
            earlier = split_start(model.start_source or "")[0]
            if (model.swept_from or model.name, earlier.name) == (spec.name, gone.name):
                return replace(
                    spec,
                    start_source=model.start_source,
                    inherited=model.options,
                    inherited_recipe=model.recipe.model_dump(
                        include={"normalise", "rescale", *CALL_FIELDS}
                    ),
                    lead_unit=model.lead_unit,
                )
        raise InputError(f"--start-from {gone}: there is no such folder or file")

    def seeded(self, run: Run, seed: int) -> Run:
        """The run with this seed, and with the weights that it then starts from, if it has any."""
        run = replace(run, seed=seed)
        if not run.model.start_source:
            return run
        path = self._path(run)
        if path in self._awaited:
            return replace(run, pretraining=AWAITED)
        try:
            record = self._source(run)
        except InputError:
            # It is refused only if it has to be trained.
            cell = run.model.name, run.resolution, seed
            same = (one for one in self._held if (one.model.name, one.resolution, one.seed) == cell)
            return replace(run, pretraining=next((one.pretraining for one in same), None))
        if not record:
            found = Pretraining(checksum=self._checksum(path), origin=path.name, is_file=True)
            return replace(run, start=path, pretraining=found)
        path = path if path.is_file() else layout.weights_path(path, record.key)
        checksum = record.weights.checksum if record.weights else self._checksum(path)
        found = Pretraining(
            checksum=checksum,
            origin=record.protocol.data.title,
            other_options=_other_options(record.protocol, run.protocol),
            samples=record.protocol.train_size,
            epochs=len(record.train_curve),
        )
        return replace(run, start=path, pretraining=found)

    def checked(self, run: Run) -> Run:
        """A run that has weights to train, once its start is known to fit and to leak nothing."""
        if self.is_awaited(run):
            return run
        record = self._source(run) if run.model.start_source else None
        cell = run.model.name, run.resolution
        if cell not in self._tried:
            found = self._machine.attempt(TryStart(run))
            self._tried.add(cell)
            if isinstance(found, tuple):
                self._lines |= dict.fromkeys(self._described(run, record, *found))
        if record and run.start and run.pretraining and not self._is_search:
            is_checked = self._refuse_leaks(run.start.parents[1], record.model.name)
            return replace(run, pretraining=run.pretraining.replaced(leaks_checked=is_checked))
        return run

    def marked(self, record: Record) -> Record:
        """A record that says so if a further test set may hold samples of its pretraining."""
        if not (record.pretraining and record.model.name in self.unchecked):
            return record
        return record.replaced(pretraining=record.pretraining.replaced(leaks_checked=False))

    def is_awaited(self, run: Run) -> bool:
        return bool(run.model.start_source) and run.pretraining == AWAITED

    def lines(self) -> list[str]:
        """What the plan says of the runs that were `checked`."""
        return list(self._lines)

    def _text(self, spec: ModelSpec) -> str | None:
        return start_text(spec, self._experiment)

    def _path(self, run: Run) -> Path:
        source = split_start(run.model.start_source or "")[0]
        return (self._home / source).resolve()

    def _has_scaling(self, path: Path) -> bool:
        found = self._machine.attempt(HasScaling(path))
        if isinstance(found, Failure):
            raise InputError(f"{path} cannot be read: {found.message}")
        return found

    def _trained(self, folder: Path) -> list[Record]:
        """A folder's runs that have trained weights."""
        only_fitted = Departure(field="gradients", value=False)
        return [
            record
            for record in self._records_in(folder.resolve())
            if record.status == "ok" and only_fitted not in record.departures
        ]

    def _counterpart(self, spec: ModelSpec, folder: Path, name: str) -> Record | None:
        """A run of the folder's model that is named, has this one's name, or has its operator."""
        models = {record.model.name: record for record in self._trained(folder)}
        swept = "".join(f"[{option}={value}]" for option, value in spec.swept.items())
        for wanted in [name] if name else [spec.name + swept, spec.name, spec.like]:
            if wanted in models:
                return models[wanted]
        alike = [
            record
            for record in models.values()
            if (_is_called(record, name) if name else has_operator(record, spec))
        ]
        if len(alike) > 1 or (name and not alike):
            choices = ", ".join(record.model.name for record in alike or models.values())
            raise InputError(
                f"{spec.name} cannot tell which model of {folder} to start from; give "
                f"{folder}#MODEL, with one of {choices}"
            )
        return alike[0] if alike else None

    def _owner(self, file: Path) -> Record | None:
        """The record whose weights a file holds, if it lies in a results folder."""
        folder = file.resolve().parents[1] if len(file.resolve().parents) > 1 else file
        places = layout.records_directory(folder), layout.superseded_directory(folder)
        records = (record for place in places for record in self._read(place)[0].values())
        return next(
            (one for one in records if layout.weights_path(folder, one.key) == file.resolve()), None
        )

    def _source(self, run: Run) -> Record | None:
        """The run whose weights it starts from; None for a file from elsewhere."""
        path, name = self._path(run), split_start(run.model.start_source or "")[1]
        if not path.exists():
            raise InputError(f"{run} starts from {path}, and there is no such folder or file")
        if path.is_file():
            return self.owner(path)
        records = [record for record in self._trained(path) if record.model.name == name]
        if not records:
            own = run.model.swept_from or run.model.name
            raise InputError(
                f"{path} has no trained model for {own} to start from; name one as {path}#MODEL, "
                f"or train it from scratch with --set {own}.start_from=none"
            )
        # Trials all have seed 0, whichever seeds the study has.
        seed = min(record.seed for record in records) if self._is_search else run.seed
        paired = [record for record in records if record.seed == seed]
        if not paired:
            raise InputError(
                f"seeds pair with seeds, and {path} has no finished run of {name} with seed "
                f"{seed}. Train that one, or start every seed from one file, such as "
                f"{layout.weights_path(path, records[0].key)}"
            )
        record = min(
            paired,
            key=lambda one: (abs(math.log(one.resolution / run.resolution)), -one.resolution),
        )
        if record.outdated or not layout.weights_path(path, record.key).is_file():
            fault = "are out of date" if record.outdated else "are missing"
            flag = "" if record.outdated else " --retrain"
            raise InputError(
                f"the weights of {name} in {path} {fault}; `opbench run --out {path}{flag}` "
                "trains them again"
            )
        return record

    def _leaks_checked(self, folder: Path, name: str) -> bool:
        return refuse_leaks(self._problem, folder, name, self._experiment.problem)

    def _described(
        self, run: Run, record: Record | None, found: Pretraining | None, frozen: int
    ) -> Iterator[str]:
        name = run.model.name
        if found:
            origin = found.origin
            if record:
                origin = f"{record.model.name} at s={record.resolution} on {origin}"
            yield f"{name} starts from the weights of {origin}, and {_SCALING[found.scaling]}"
        if found and found.fresh:
            more = len(found.fresh) - NAMES_SHOWN
            names = ", ".join(found.fresh[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
            yield f"{name} starts afresh in {names}, which those weights lack or shape otherwise"
        if frozen:
            yield f"{name} keeps {so_many(frozen, 'parameter')} frozen"


def _other_options(earlier: Protocol, now: Protocol) -> dict[str, Any]:
    """The suite's options that tell the earlier data from this data, with their earlier values."""
    cuts = now.cuts if earlier.suite == now.suite else ()
    before = {suite_option(cut): cut.usual for cut in cuts if cut.has_usual}
    before |= {suite_option(cut): cut.value for cut in earlier.cuts}
    after = {suite_option(cut): cut.value for cut in cuts}
    return {name: value for name, value in before.items() if name and value != after.get(name)}


def _is_called(record: Record, name: str) -> bool:
    return name in nicknames(record.model.name, record.model.source)
