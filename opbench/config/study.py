"""The `Study`: all that one command is to do, resolved and typed."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.recipe import Recipe
from ..core.record import Record, Tuning
from ..core.scores import MAIN_METRIC
from .names import Given
from .options import (
    ClusterOptions,
    FileOptions,
    MeasureOptions,
    ProblemOptions,
    RunningOptions,
    ScoringOptions,
)
from .view import View


@dataclass(frozen=True)
class ProblemSpec:
    """A data set and its protocol, as they were asked for. `study.problem` opens it."""

    options: ProblemOptions
    files: FileOptions
    # Only the fields that were given count; the suite supplies the others.
    recipe: Recipe
    suite_settings: Mapping[str, Any]
    # None for a folder that is named after the protocol.
    out: Path | None = None
    # The option of a sweep, as --param names it.
    swept: str | None = None
    # Where the user's code is found besides the current folder: in a study file's folder, or
    # among the objects that were passed from Python, by the texts that stand for them.
    directory: Path | None = None
    objects: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    # Whether a user's suite runs in the command's own process.
    debug: bool = False
    # Whether only the plan is asked for, so that no data is to be generated.
    dry_run: bool = False
    # Whole only in an `Experiment`, since the folder adds what earlier commands chose.
    scoring: ScoringOptions = field(default_factory=ScoringOptions)


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """A model as it was asked for. A sweep has one for each value, all under one name.

    Its values are as the user gave them, since only the operator's code can tell their types. A
    worker makes a `ModelInfo` of it, which has every option.
    """

    name: str
    source: Given
    resolutions: tuple[int, ...]
    # Without any it is not trained. It is there for another to be like, or is like one that is.
    seeds: tuple[int, ...]
    # The key of the study file that gave its source, such as "models.ours.source", for messages.
    source_key: str | None = None
    label: str | None = None
    # What LaTeX shows in place of the label.
    latex: str | None = None
    # Options of the operator, and fields of its own recipe.
    settings: Mapping[str, Any] = field(default_factory=dict)
    # The name of the model whose source, options, tuned settings and size lie under `settings`.
    like: str | None = None
    # The fields of the shared recipe that the user has stated, and that so hold for it too.
    stated: frozenset[str] = frozenset()
    # The fields that the fast preset has set for SOAP. They lapse if it has another optimiser.
    only_for_soap: frozenset[str] = frozenset()
    # In a sweep: the swept option, with its value for this model.
    swept: Mapping[str, Any] = field(default_factory=dict)
    # Which of the operator's declared sizes it starts from.
    sizes: str = "default"
    # The trials of --tune, and the count of --match-parameters. Zero turns either off.
    tune: int = 0
    match_parameters: int = 0
    # The outcome of its search, once that is over.
    tuning: Tuning | None = None
    # Once its starting weights are found: where they are, as `ModelInfo.start_source` has it, and
    # the options and the recipe's fields that follow from them. Both lie under `settings`.
    start_source: str | None = None
    inherited: Mapping[str, Any] = field(default_factory=dict)
    inherited_recipe: Mapping[str, Any] = field(default_factory=dict)
    lead_unit: int | None = None

    def is_entry(self, name: str, swept: Mapping[str, Any]) -> bool:
        """Whether it takes the same place in a table as a model of this name and swept value."""
        return (self.name, _typed(self.swept)) == (name, _typed(swept))

    def base_among(self, models: Iterable["ModelSpec"]) -> "ModelSpec | None":
        """The model that it is like. Of a sweep, that is the one with its own swept value."""
        named = [model for model in models if model.name == self.like]
        fitting = (
            one for swept in (self.swept, {}) for one in named if one.is_entry(one.name, swept)
        )
        return next(fitting, None)

    def following(self, base: "ModelSpec") -> "ModelSpec":
        """A copy with all that it takes from `base` and that is known before any code is run."""
        shared = ("source", "source_key", "stated", "sizes", "tune", "match_parameters")
        return replace(self, **{name: getattr(base, name) for name in shared})

    def asks_for(self, record: Record) -> bool:
        """Whether the record fills one of its cells."""
        model = record.model
        return (
            self.is_entry(model.swept_from or model.name, model.swept)
            and record.resolution in self.resolutions
            and record.seed in self.seeds
        )


def _typed(swept: Mapping[str, Any]) -> dict[str, Any]:
    """Swept values in a form in which the text "1e-3" equals 0.001, and a file is its name."""

    def typed(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        try:
            return json.loads("null" if value.lower() == "none" else value.lower())
        except ValueError:
            return Path(value).name

    return {option: typed(value) for option, value in swept.items()}


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """One problem with the models to train on it. It fills one results folder."""

    # Its name in a study of several, or nothing.
    name: str
    problem: ProblemSpec
    folder: Path
    # The protocol's: what the user has stated, over the preset's and the suite's.
    recipe: Recipe
    models: tuple[ModelSpec, ...]
    # A user's study file decides the table: these are all its models, also those that flags leave
    # out of this command. None where the command only adds to the folder.
    file_models: tuple[ModelSpec, ...] | None
    view: View
    # The resolutions at which models are tuned and sized: each at the first that it takes. They
    # are kept with the folder, so that a resolution added later changes no other's settings.
    tuned_at: tuple[int, ...]
    sized_at: tuple[int, ...]
    # The metric by which models are tuned, and by which --select and --patience choose weights.
    # It is kept with the folder once it is used, so that another first metric trains nothing.
    chosen_by: str = MAIN_METRIC
    # A command line that asks for these results, for their records.
    command: tuple[str, ...]

    @property
    def chooses(self) -> bool:
        """Whether validation samples decide anything: settings, weights or when to stop."""
        own = ({**model.settings, **model.swept} for model in self.models)
        stops = self.recipe.validates or any(one.keys() & {"select", "patience"} for one in own)
        return stops or any(model.tune for model in self.models)


@dataclass(frozen=True)
class Group:
    """A folder above results folders. It has their overview or, for a series, their curves."""

    root: Path
    # The problems' names, or the values of the series.
    members: tuple[str, ...]
    view: View
    # An option whose sweep changes the protocol, so that each value needs a folder.
    series: str | None = None
    # The values of the series in a user's study file, which decides the curves. None where the
    # command only adds values.
    file_members: tuple[str, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class Study:
    """Problems by models by seeds, and where and how to run them."""

    experiments: tuple[Experiment, ...]
    # The innermost first. A study of one problem has none.
    groups: tuple[Group, ...]
    measure: MeasureOptions
    running: RunningOptions
    cluster: ClusterOptions
    on_epoch: Callable[[dict[str, Any]], object] | None

    @property
    def folder(self) -> Path:
        """The folder that has the study's main table."""
        return self.groups[-1].root if self.groups else self.experiments[0].folder
