"""The options of `opbench run`. Flags, Python arguments and a study file's keys all become these.

An option is declared once, as a field with a `Flag`. None leaves the choice to the suite, the
preset or the data file.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)
from pydantic.fields import FieldInfo

from ..core.errors import InputError, complaint
from ..core.flags import Assignments, Flag, Listed, Split
from ..core.io import Frozen
from ..core.recipe import BUDGETS, CALLABLE, CODE_FIELDS, Engine, Recipe
from .names import Given, default_name, metric_name, metric_texts, named_models
from .test_sets import Tests, TestSpec, joined, parsed_tests, specs_of

MOST_DRAWS = 10_000
SUITE_HELP = "One that `opbench list` shows, or your own as file.py:name."
METRIC_HELP = "Names that `opbench list` shows, or file.py:name. The first leads the main table."
TEST_HELP = "A further test set. KEY is suite.OPTION, data, noise or horizon. Or: shifted."
ENGINE_HELP = "eager is a plain loop, timed as the paper did."
DEBUG_HELP = "Run models in this process, so that breakpoint() works."
PRESET_HELP = "fast is a shorter, stronger recipe; quick is only a first look. [default: paper]"
SIZES_HELP = "default, quick, published or published-on-gpu. [default: by the preset]"
SET_HELP = "Set a model's option or a field of its recipe, or suite.OPTION. Repeatable."


def _none_as_empty(value: Any) -> Any:
    return () if value == ["none"] else value


class ProblemOptions(Frozen):
    """The suite, and how much of its data is used."""

    suite: Annotated[str | None, Flag("NAME", SUITE_HELP)] = None
    preset: Annotated[Literal["paper", "fast", "quick"], Flag("paper|fast|quick", PRESET_HELP)] = (
        "paper"
    )
    resolutions: Annotated[
        Listed[PositiveInt] | None, Flag("LIST", "Grid sizes, such as 256,512.", repeatable=True)
    ] = None
    train_size: Annotated[PositiveInt | None, Flag("N", "Training samples.")] = None
    test_size: Annotated[PositiveInt | None, Flag("N", "Test samples.")] = None
    history: Annotated[
        PositiveInt | None, Flag("K", "Roll out: the frames given. [default: the suite's, or 1]")
    ] = None
    horizon: Annotated[
        PositiveInt | None, Flag("T", "Roll out: the frames scored. [default: the suite's, or all]")
    ] = None
    validation: Annotated[
        bool,
        Field(alias="validate"),
        Flag("", "Score on the last tenth of the training samples, held out."),
    ] = False
    reference: Annotated[
        bool | None, Flag("", "Take the baselines' errors from opbench's reference results.")
    ] = None
    transfer: Annotated[
        Annotated[tuple[PositiveInt, ...], BeforeValidator(_none_as_empty), Split] | None,
        Flag("none|LIST", "Other grids to score on. [default: the problem's]", repeatable=True),
    ] = None


Seed = Annotated[int, Field(ge=0, lt=2**32)]
Sizes = Literal["default", "quick", "published", "published-on-gpu"]


class ModelOptions(Frozen):
    """Which models are trained, and what is set for them."""

    # Each with its alias, or None.
    models: Annotated[
        Annotated[
            tuple[tuple[str | None, Given], ...],
            BeforeValidator(named_models),
            Field(min_length=1),
        ]
        | None,
        Flag("LIST", "Names, file.py:name, package.module:name, ALIAS=any of those, or all.", True),
    ] = None
    seeds: Annotated[
        Listed[Seed],
        Flag("LIST", "Such as 0,1,2. [default: 0]", repeatable=True),
    ] = (0,)
    settings: Annotated[
        Assignments, Field(alias="set"), Flag("MODEL.OPTION=VALUE", SET_HELP, repeatable=True)
    ] = ()
    label: Annotated[Assignments, Flag("MODEL=TEXT", "A model's label. Repeatable.", True)] = ()
    param: Annotated[
        Assignments,
        Flag(
            "OPTION=LIST", "For sweep: MODEL.OPTION, a recipe's field, train_size or suite.OPTION."
        ),
    ] = ()
    tune: Annotated[
        Annotated[int, Field(ge=1, le=10_000)] | None,
        Flag("TRIALS", "Tune every trained model with so many trials, on validation samples."),
    ] = None
    match_parameters: Annotated[
        Annotated[int, Field(ge=1, le=10**9)] | None,
        Flag("N", "Size every model to about N parameters."),
    ] = None
    sizes: Annotated[Sizes | None, Flag("NAME", SIZES_HELP)] = None


def _one_or_more(value: Any) -> Any:
    """A single key as a list of one. It is not split at commas, since a key may hold them."""
    return [value] if isinstance(value, str) else value


def _times(times: tuple[int, ...]) -> tuple[int, ...]:
    if len(times) not in (2, 3) or min(times[2:], default=1) < 1:
        raise ValueError("should be FIRST,LAST or FIRST,LAST,STRIDE, with a stride of 1 or more")
    return times


Keys = Annotated[tuple[str, ...], BeforeValidator(_one_or_more)]
Axes = Annotated[tuple[str, ...], Split]


class FileOptions(Frozen):
    """A user's data files, and how to read them."""

    data: Annotated[
        Path | None,
        Flag("PATH", "Your data: .mat, .npy, .npz, .pt, .nc, HDF5, or a folder of them."),
    ] = None
    test_data: Annotated[Path | None, Flag("PATH", "The test samples, if in their own file.")] = (
        None
    )
    input_key: Annotated[Keys, Flag("LIST", "The arrays of inputs, such as a,f,nu.", True)] = ()
    output_key: Annotated[Keys, Flag("LIST", "The arrays of outputs.", True)] = ()
    points_key: Annotated[
        Keys, Flag("LIST", "The coordinates, such as xy or x,y; or none.", True)
    ] = ()
    mask_key: Annotated[
        str | None, Flag("KEY", "The array that is true or 1 where the loss and scores count.")
    ] = None
    forcing_key: Annotated[Keys, Flag("LIST", "Inputs that are given at every frame.", True)] = ()
    channels: Annotated[
        Listed[NonNegativeInt] | None, Flag("LIST", "The outputs' channels to use, such as 0,1,3.")
    ] = None
    test_input_key: Annotated[
        Keys, Flag("LIST", "The test samples' inputs, if named apart.", True)
    ] = ()
    test_output_key: Annotated[Keys, Flag("LIST", "The test samples' outputs.", True)] = ()
    axes: Annotated[Axes, Flag("LETTERS", "n samples, t time, c channel, x, y, z: as ntx.")] = ()
    output_axes: Annotated[Axes, Flag("LETTERS", "The outputs' axes, if they differ.")] = ()
    title: Annotated[str | None, Flag("TEXT", "For captions. [default: the file's name]")] = None
    shuffle: Annotated[
        Annotated[int, Field(ge=0, lt=2**32)] | None,
        Flag("SEED", "Shuffle the file's samples before they are split."),
    ] = None
    times: Annotated[
        Annotated[tuple[int, ...], Split, AfterValidator(_times)] | None,
        Flag("FIRST,LAST[,STRIDE]", "A trajectory's times. [default: 0,-1]"),
    ] = None
    uneven_times: Annotated[
        bool, Flag("", "In a rollout, take frames at uneven times as they come.")
    ] = False
    skip_zero_targets: Annotated[
        bool, Flag("", "Leave out the samples whose target is zero everywhere.")
    ] = False
    periodic: Annotated[
        bool | None, Flag("", "Whether the grid wraps. [default: as the samples show]")
    ] = None


class MeasureOptions(Frozen):
    """Where runs are trained and timed."""

    device: Annotated[
        tuple[str, ...],
        Split,
        Flag("LIST", "cpu, cuda or cuda:0,cuda:1. [default: a GPU if any]", repeatable=True),
    ] = ()
    engine: Annotated[Engine, Flag("tuned|eager", ENGINE_HELP)] = "tuned"
    ranks: Annotated[
        Annotated[int, Field(ge=1, le=4096)] | None,
        Flag("N", "Split each batch over N devices, or N processes on a CPU. [default: 1]"),
    ] = None
    timing: Annotated[bool | None, Flag("", "Whether to take times. [default: yes]")] = None


def _named_apart(metrics: tuple[str, ...]) -> tuple[str, ...]:
    names = [metric_name(text).rstrip("'") for text in metrics]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"has two metrics called {twice[0]}; give each function its own name")
    return metrics


def _ensemble(value: Any) -> Any:
    if value != "seeds" and not (str(value).isdecimal() and 0 < int(value) <= MOST_DRAWS):
        raise ValueError(f"should be seeds, or a number from 1 to {MOST_DRAWS}, not {value!r}")
    return value


class ScoringOptions(Frozen):
    """How trained models are scored. A change of these trains nothing."""

    metric: Annotated[
        tuple[str, ...],
        BeforeValidator(metric_texts),
        AfterValidator(_named_apart),
        Flag("LIST", METRIC_HELP, repeatable=True),
    ] = ()
    test: Annotated[
        Tests, BeforeValidator(parsed_tests), Flag("NAME.KEY=VALUE", TEST_HELP, repeatable=True)
    ] = {}
    against: Annotated[
        str | None, Flag("MODEL", "Give every model's difference from this one; or none.")
    ] = None
    ensemble: Annotated[
        Annotated[int | Literal["seeds"], BeforeValidator(_ensemble)] | None,
        Flag("N|seeds", "Score the mean of N predictions of a model that samples, or of seeds."),
    ] = None

    def test_sets(self) -> tuple[TestSpec, ...]:
        return tuple(specs_of(self.test))

    def over(self, earlier: "ScoringOptions") -> "ScoringOptions":
        """These options, with the earlier ones where these say nothing. Test sets add up."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        if tests := joined(earlier.test, self.test):
            given["test"] = tests
        return earlier.replaced(**given)


class RunningOptions(Frozen):
    """How the command goes about its work. None of these changes a result."""

    out: Annotated[Path | None, Flag("DIR", "[default: under results/, by protocol]")] = None
    jobs: Annotated[
        Annotated[int, Field(ge=1, le=256)] | None,
        Flag(
            "N", "Runs to train side by side. [default: one a GPU; on a CPU, by cores and memory]"
        ),
    ] = None
    retrain: Annotated[bool, Flag("", "Train these runs again, though they are done.")] = False
    stop_after: Annotated[
        PositiveFloat | None, Flag("MINUTES", "Save checkpoints then, and end; again to go on.")
    ] = None
    tensorboard: Annotated[bool, Flag("", "Also log the curves for TensorBoard.")] = False
    verbose: Annotated[bool, Flag("", "Print the table's caption and all its notes.")] = False
    debug: Annotated[bool, Flag("", DEBUG_HELP)] = False
    dry_run: Annotated[bool, Flag("", "Print the plan and stop.")] = False


class ClusterOptions(Frozen):
    """What each run asks of a SLURM cluster."""

    slurm: Annotated[bool, Flag("", "Submit to SLURM; again to collect.")] = False
    partition: Annotated[str | None, Flag("NAME", "SLURM partition.")] = None
    account: Annotated[str | None, Flag("NAME", "SLURM account.")] = None
    qos: Annotated[str | None, Flag("NAME", "SLURM quality of service.")] = None
    memory: Annotated[
        Annotated[str, Field(pattern=r"(?i)^\d+([KMGT]B?)?$", coerce_numbers_to_str=True)] | None,
        Flag("SIZE", "For each node of a job, such as 16G. [default: the cluster's]"),
    ] = None
    time_limit: Annotated[PositiveInt, Flag("MINUTES", "For each SLURM job. [default: 240]")] = 240
    nodes: Annotated[int, Field(ge=1, le=512), Flag("N", "For each SLURM job. [default: 1]")] = 1
    gpus: Annotated[int, Field(ge=0, le=64), Flag("N", "On each node of a job. [default: 0]")] = 0
    gpu_type: Annotated[str | None, Flag("NAME", "SLURM's name of the GPU, such as h100.")] = None
    constraint: Annotated[str | None, Flag("TEXT", "The features that SLURM's nodes need.")] = None
    cpus: Annotated[PositiveInt, Flag("N", "For each rank of a SLURM job. [default: 2]")] = 2


class Options(Frozen):
    """Every option, validated, in sections."""

    problem: ProblemOptions = ProblemOptions()
    models: ModelOptions = ModelOptions()
    # Only the fields that were given count; the problem supplies the others.
    recipe: Recipe = Recipe()
    files: FileOptions = FileOptions()
    measure: MeasureOptions = MeasureOptions()
    scoring: ScoringOptions = ScoringOptions()
    running: RunningOptions = RunningOptions()
    cluster: ClusterOptions = ClusterOptions()
    # The user's code that was passed from Python, by the texts that stand for it.
    objects: dict[str, Callable[..., Any]] = {}
    on_epoch: Callable[[dict[str, Any]], object] | None = None

    def words(self) -> list[str]:
        """These options as flags, without those that only say where and how to run."""
        words = []
        for option in OPTIONS.values():
            section = getattr(self, option.section)
            placement = option.section in ("running", "cluster")
            if option.field in section.model_fields_set and not placement:
                words += _spelled(option, getattr(section, option.field))
        return words


class Option(NamedTuple):
    """One option, and the field of `Options` that holds it."""

    # As a Python argument.
    name: str
    section: str
    field: str
    flag: Flag
    # Whether a switch also has a form that turns it off.
    negatable: bool

    @property
    def word(self) -> str:
        return flag_word(self.name)


def flag_word(name: str) -> str:
    """An option as a flag: "--train-size" for "train_size"."""
    return f"--{name.replace('_', '-')}"


def _options() -> Iterator[Option]:
    for section, holder in Options.model_fields.items():
        fields: dict[str, FieldInfo] = getattr(type(holder.default), "model_fields", {})
        for name, field in fields.items():
            for flag in (mark for mark in field.metadata if isinstance(mark, Flag)):
                negatable = section == "recipe" or field.default is None
                yield Option(field.alias or name, section, name, flag, negatable)


OPTIONS = {option.name: option for option in _options()}


class InvalidOption(InputError):
    """An option's bad value. Its parts are kept, so that a study file can name its key instead."""

    def __init__(self, option: str, fault: str) -> None:
        super().__init__(f"{flag_word(option)} {fault}")
        self.option, self.fault = option, fault


def parse_flags(given: Mapping[str, Any]) -> Options:
    """Validate options that are given by their Python names. A value of None is not given."""
    sections: dict[str, Any] = defaultdict(dict)
    for name, value in given.items():
        if name == "on_epoch":
            sections[name] = value
        elif name not in OPTIONS:
            raise InputError(f"unknown option {name!r}; choose from {', '.join(OPTIONS)}")
        elif value is not None:
            value = _with_objects_named(name, value, sections["objects"])
            sections[OPTIONS[name].section][name] = value
    if sections["recipe"].keys() >= BUDGETS:
        raise InvalidOption("steps", "is a budget in place of the epochs; give one of the two")
    try:
        return Options.model_validate(sections)
    except ValidationError as error:
        first = error.errors()[0]
    fault = complaint(first["msg"])
    if first["type"] == "too_short":
        fault = "should name at least one"
    elif first["type"] == "string_pattern_mismatch":
        fault = f"should be a size such as 16G, not {first['input']!r}"
    elif first["type"] not in ("value_error", "missing"):
        fault += f", not {first['input']!r}"
    raise InvalidOption(str(first["loc"][:2][-1]), fault)


def _with_objects_named(name: str, value: Any, objects: dict[str, Callable[..., Any]]) -> Any:
    """Put a text in place of each object of the user's code, and note it in `objects`."""
    if name in ("set", "param") and isinstance(value, Mapping):
        return {
            target: _with_objects_named(target.rpartition(".")[2], item, objects)
            for target, item in value.items()
        }
    if name in ("metric", *CODE_FIELDS) and isinstance(value, list | tuple):
        return [_with_objects_named(name, item, objects) for item in value]
    if isinstance(value, os.PathLike) and name == "start_from":
        return os.fspath(value)
    if name not in ("suite", "metric", *CODE_FIELDS) or not callable(value):
        return value
    text = f"{CALLABLE} {default_name(value)}"
    # Two objects may have one name.
    while objects.setdefault(text, value) is not value:
        text += "'"
    return text


def _spelled(option: Option, value: Any) -> list[str]:
    """The words that give an option this value on a command line."""
    if value is False:
        return [f"--no-{option.word[2:]}"] if option.negatable else []
    if value is True:
        return [option.word]
    if option.name == "models":
        texts = [_model_text(*model) for model in value]
        # In flags of their own, a comma in a path or an alias is not taken for a separator.
        texts = texts if any("," in text for text in texts) else [",".join(texts)]
    elif option.name == "param":
        texts = [f"{name}={_values_text(values)}" for name, values in value]
    elif option.name in ("set", "label"):
        texts = [f"{name}={_value_text(item)}" for name, item in value]
    elif option.name == "test":
        texts = [
            f"{name}.{key}={','.join(map(_value_text, values))}"
            for name, keys in value.items()
            for key, values in keys.items()
        ]
        texts += [name for name, keys in value.items() if not keys]
    elif option.name.endswith("_key") and isinstance(value, tuple):
        texts = list(value)
    elif value == ():
        texts = ["none"] if option.name == "transfer" else []
    else:
        texts = [",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return [word for text in texts for word in (option.word, text)]


def _model_text(alias: str | None, given: Given) -> str:
    source = given if isinstance(given, str) else f"<{getattr(given, '__name__', 'callable')}>"
    return f"{alias}={source}" if alias else source


def _value_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _values_text(values: Any) -> str:
    return values if isinstance(values, str) else _value_text(values)[1:-1]
