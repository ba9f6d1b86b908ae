"""The record: the facts of one run. docs/records.md describes its file.

A record holds no sentence of opbench's own. `report.wording` writes those from these facts.
"""

import math
import struct
from statistics import fmean
from typing import Any, Literal

from pydantic import AliasChoices, Field

from .errors import Failure, Status
from .io import Frozen
from .protocol import Protocol
from .recipe import Recipe
from .scores import MAIN_METRIC, TEST, Diagnostics, RolloutScores, Scores, TestSet

FORMAT = 3

# Many numbers in a few: their norm, then fixed random projections. Unlike a digest, it changes
# little when they are rounded otherwise. It is empty if any of them is not finite.
Checksum = tuple[float, ...]
# As a share of the norm. Other processors and thread counts move a checksum by a tenth of this.
TOLERANCE = 2e-4


def close(first: Checksum, second: Checksum, tolerance: float = TOLERANCE) -> bool:
    """Whether two checksums are of the same numbers, apart from rounding."""
    if not (first and second):
        return first == second
    return math.dist(first, second) <= tolerance * first[0]


def is_typed(value: float) -> bool:
    """Whether a number has so few digits that it was written down, and not computed."""
    return value in (float(f"{value:.7g}"), _single(float(f"{value:.4g}")))


def same_number(first: float, second: float) -> bool:
    """Whether two numbers are the same, apart from another machine's rounding."""
    computed = [value for value in (first, second) if not is_typed(value)]
    if not computed:
        return first == second
    # What should be zero comes out as noise, whose size depends on the precision.
    noise = 1e-7 if any(value == _single(value) for value in computed) else 1e-15
    is_zero = max(abs(first), abs(second)) < 10 * noise
    return is_zero or math.isclose(first, second, rel_tol=TOLERANCE / 10, abs_tol=noise)


def _single(value: float) -> float:
    return struct.unpack("f", struct.pack("f", value))[0] if abs(value) < 1e38 else math.inf


def is_near(parameters: int, wanted: int) -> bool:
    """Whether a count of parameters is within a tenth of what --match-parameters asked for."""
    return abs(parameters - wanted) <= wanted / 10


class Tuning(Frozen):
    """A search on validation samples, with whose winner the model was then trained."""

    # The trials that were run, and how many of those were stopped early or failed.
    trials: int
    pruned: int
    failed: int
    # Whether it ended before its budget was used, because it had tried every setting.
    exhausted: bool = False
    # Each setting's values, or the ends of a range that is searched in its logarithm.
    choices: dict[str, list[Any]]
    ranges: dict[str, tuple[float, float]]
    winner: dict[str, Any]
    # On the validation samples. The first trial has the default settings; None if it failed.
    error: float
    default_error: float | None
    resolution: int
    validation_samples: int
    metric: str = MAIN_METRIC


class ModelInfo(Frozen):
    """A model as it was trained: an operator with all its options, and its recipe."""

    # "mcno", "my_net.py:build", an alias, or "mcno[samples=25]" in a sweep.
    name: str
    # What readers see. Any text.
    label: str
    # Where the operator is found: a registered name, "file.py:name" or "package.module:name".
    # A file's path leads from the results folder.
    source: str
    # As the operator declares it.
    version: int = 1
    # Every option, those at their defaults too.
    options: dict[str, Any] = {}
    # The options and recipe fields that the user, tuning or sizing moved from their defaults.
    changed_options: dict[str, Any] = {}
    # Which of its declared sizes it started from, and the options that those set.
    sizes: str | None = None
    size_options: dict[str, Any] = {}
    # The shared recipe, with any fields that are this model's own.
    recipe: Recipe = Recipe()
    citation: str | None = None
    # In a sweep: the name of the model that was swept, and the swept option's value here.
    swept_from: str | None = None
    swept: dict[str, Any] = {}
    tuning: Tuning | None = None
    # The model whose source, options, tuned settings and size it has, under its own `set`. Its
    # `tuning` is then that model's search, whose `winner` may hold options that it sets otherwise.
    like: str | None = None
    # The count that --match-parameters asked for, and the option that was turned to reach it.
    matched_parameters: int | None = None
    sized_option: str | None = None
    # Where a user's loss or optimiser is found, in the form of `source`.
    recipe_sources: dict[str, str] = {}
    # Where its starting weights are found, from the results folder: "FILE" or "FOLDER#MODEL".
    start_source: str | None = None
    # The frames for which those weights were given a lead time of 1.
    lead_unit: int | None = None
    # The name and the version of the metric by which --select, --patience or, in a trial, --tune
    # judge it. None for rel_l2.
    selected_by: tuple[str, str] | None = None

    def misses_size(self, parameters: int | None) -> bool:
        """Whether --match-parameters asked for a count that this one is not near."""
        wanted = self.matched_parameters
        return bool(wanted and parameters and not is_near(parameters, wanted))


class SourceFile(Frozen):
    """One of the user's files that a result depends on."""

    # From the folder of the operator's own file.
    path: str
    # A digest of its syntax tree or, where that is not known, of its bytes.
    syntax: str | None = None
    content: str | None = None
    role: Literal["operator", "loss", "optimiser"] = "operator"


class Held(Frozen):
    """The values that a model, its loss or its optimiser holds under one name."""

    # Of all that rounding cannot move: whole numbers, text, types, keys and shapes.
    digest: str
    floats: tuple[float, ...] = ()
    arrays: Checksum = ()
    # A module's global switch or text may only tell whether there is a GPU, so it is compared only
    # between machines that have as many.
    is_global_text: bool = False

    def agrees(self, other: "Held") -> bool:
        """Whether both are of the same values, apart from rounding."""
        alike = (self.digest, len(self.floats)) == (other.digest, len(other.floats))
        same_floats = all(map(same_number, self.floats, other.floats))
        return alike and same_floats and close(self.arrays, other.arrays)


class Probe(Frozen):
    """What a model does when it is built from a fixed seed and stepped on fixed samples."""

    # Digests: of its parameters' shapes, and of its layers' plain attributes, as "Dropout.p".
    shapes: str
    settings: dict[str, str]
    # The same of its modules' global switches and texts. One may only tell whether there is a
    # GPU, so they are compared only between machines with the same number of `gpus`.
    global_texts: dict[str, str] = {}
    gpus: int = 0
    numbers: dict[str, Checksum]
    # Whether it ran to its end, and gave these numbers in two processes.
    repeatable: bool
    # All that the model, its loss and its optimiser hold. It replaces `settings` and
    # `global_texts`, which are compared only with a probe of release 0.2.0, where this is None.
    state: dict[str, Held] | None = None
    # What an earlier release got wrong, and shows which of its results are not to be reused:
    # whether a sample's output depends on the rest of its batch, in evaluation and in training;
    samples_interact: bool = False
    samples_interact_in_training: bool = False
    # whether meshes of unequal size meet a loss with one number for the whole batch;
    has_batch_term: bool = False
    # and whether a step changes the loss, or the optimiser outside its own public attributes.
    loss_advances: bool = False
    optimiser_advances: bool = False
    # What no checkpoint could hold, as "optimiser.count". Empty if nothing is known to be so.
    unsavable: str = ""
    # Only reports compare these two, to tell networks apart where their tasks differ: digests of
    # the plain values that `build` reaches before its first call, and whether the model has
    # `fit_training_rows`, so that all of it may follow from the data.
    given: dict[str, str] = {}
    fitted: bool = False


class Reads(Frozen):
    """Digests of what a user's code read while it trained. None is for what did not exist."""

    # By their paths from the folder of the operator's own file.
    files: dict[str, str | None] = {}
    # Environment variables, by name.
    variables: dict[str, str | None] = {}

    def joined(self, other: "Reads") -> "Reads":
        return Reads(files=other.files | self.files, variables=other.variables | self.variables)


class Fingerprint(Frozen):
    """What a user's code is known by: its files, and a probe of what it builds."""

    # By the names of their modules.
    sources: dict[str, SourceFile]
    probe: Probe | None = None
    # Empty until the model has trained.
    reads: Reads = Reads()
    # What it read as it was imported and built. Only reports compare this, since reuse has a probe.
    early_reads: Reads = Reads()

    @property
    def operator_sources(self) -> dict[str, SourceFile]:
        """The files of the operator alone, without those of a loss or an optimiser."""
        return {name: file for name, file in self.sources.items() if file.role == "operator"}


class Change(Frozen):
    """One way in which a model is no longer the one that a record was trained with."""

    kind: Literal[
        # Another operator has its name. `before` is the earlier source.
        "source",
        # opbench's training has a new version.
        "training",
        # The operator's declared version, or the option or recipe field `name`.
        "version",
        "setting",
        # The file `name` was edited, or is newly imported. `CALLABLE` names an object's code.
        "file",
        "import",
        # The environment variable `name`, which the model read as it trained.
        "variable",
        # Its parameters' shapes, or the entry `name` of its probe.
        "shapes",
        "probe",
        # Its saved weights no longer give its error.
        "weights",
        # The weights that it started from are others now.
        "start",
        # The metric by which its weights were chosen is another, or was edited.
        "selection",
        # --retrain ruled the record out; or nothing changed, but it could not be reused.
        "withdrawn",
        "retrain",
        # An earlier format stored only a sentence, which is the `name`.
        "other",
    ]
    name: str = ""
    before: Any = None
    after: Any = None


class Departure(Frozen):
    """A way in which a run's training was unlike the others', beyond its recipe's own fields."""

    field: Literal[
        # False: the model has no trainable parameters.
        "gradients",
        # True: it has that method of the contract.
        "forward_subset",
        "extra_loss",
        "training_loss",
        # True: it draws random numbers in training, and each of several ranks drew its own.
        "draws_by_rank",
        # True: batch norm's statistics were recomputed on the training samples.
        "batch_norm",
        # The name of a recipe's field that the user's optimiser does not take.
        "ignored_by_optimiser",
        # "float32": it asked for TF32, which only a GPU has.
        "precision",
        # False: it is built round a loaded model, which works in the data's own units.
        "normalise",
    ]
    value: bool | str


class UntrainedWeights(Frozen):
    """Weights that a model has or uses, and that training never moved."""

    # They are not among its parameters; got no gradient; or were made after the optimiser.
    kind: Literal["unregistered", "no_gradient", "made_late"]
    # In real numbers.
    count: int
    # The first few parameters' names, and whether there are others.
    names: tuple[str, ...] = ()
    has_more: bool = False


class Selection(Frozen):
    """How validation samples decided when training stopped, or which weights were kept."""

    validation_samples: int
    # Whether they were taken out of the training samples. If not, they are a collection's own.
    held_out: bool
    # The epoch whose weights were scored, and the last that was trained, counted from 1.
    epoch: int
    last_epoch: int
    # The validation error after each epoch at which it was taken.
    curve: dict[int, float] = {}
    metric: str = MAIN_METRIC
    metric_version: str = ""


class Pretraining(Frozen):
    """The weights from which a run started."""

    # A digest of their file.
    checksum: str
    # The title of the data that they were trained on or, for a file of weights, its name.
    origin: str
    is_file: bool = False
    # That suite's options, such as its viscosity, where they are not this run's.
    other_options: dict[str, Any] = {}
    # How many samples and epochs they were trained on. Of a file, these are not known.
    samples: int | None = None
    epochs: int | None = None
    # The tensors that the file lacks, or has in another shape, and that so started afresh.
    fresh: tuple[str, ...] = ()
    # Whose means and deviations scale the channels: the earlier data's, this data's, or nobody's.
    scaling: Literal["pretrained", "own", "none"] = "none"
    # Whether the test samples were compared with all that the weights were trained on.
    leaks_checked: bool = False


class Weights(Frozen):
    """What shows that saved weights are whole, and that a rebuilt model is the trained one."""

    # A digest of their files.
    checksum: str
    # The least and the greatest training input of each channel, between which a test input lies.
    input_ranges: list[tuple[float, float]]
    # The model's outputs for that input. None if it draws random numbers to make them.
    outputs: Checksum | None


class StepPlan(Frozen):
    """How the CPU's default engine takes a step. All plans give the same gradients, to rounding."""

    # The samples that are taken at a time, if fewer than a batch.
    micro_batch: int | None = None
    # Whether matrix products go to oneDNN. MKL leaves AMD's widest instructions unused.
    onednn: bool = False
    # "products" takes 1×1 convolutions as matrix products.
    convolutions: Literal["products", "channels_last"] | None = None
    compiled: bool = False


class Fallback(Frozen):
    """Why a step ran eagerly on a GPU, although a CUDA graph was asked for."""

    kind: Literal[
        "users_optimiser", "unrestorable", "unequal_points", "ranks", "no_step", "capture"
    ]
    # Of "capture": what went wrong.
    message: str = ""


class Costs(Frozen):
    """What is counted and not timed, and so is known even on a busy machine."""

    # Most bytes held in tensors during a step: weights, optimiser state and activations.
    peak_memory_bytes: int
    # The operations that predict one sample, in a trained operator without a specialised kernel.
    flops: int | None = None


class Timing(Frozen):
    """Times taken while the run had its device to itself."""

    # "NVIDIA H100", or a processor's name and the threads used. Equal names are comparable.
    device: str
    # "eager" is a plain loop, "tuned" the CPU's default, and "graph" a replayed CUDA graph.
    engine: Literal["eager", "tuned", "graph"]
    # The devices of that name over which each batch was split.
    ranks: int = 1
    # Times of two versions are not comparable.
    speed_version: int = 1
    fallback: Fallback | None = None
    step_plan: StepPlan | None = None
    # The operator's own name for its specialised kernel, if one was in use.
    fast_form: str | None = None
    # The median over `epochs_timed` epochs; None for a model that is not trained by gradient.
    epoch_seconds: float | None = None
    epochs_timed: int = 0
    # Set if each of those epochs was scaled up from so many of its steps.
    sampled_steps: int | None = None
    # The only epoch was the first, so its time includes warming up.
    includes_warm_up: bool = False
    # The GPU's driver did not tell whether other programs were using it.
    sharing_unknown: bool = False
    # Whether the epochs read their samples from disk, or from the host's memory to a GPU.
    streamed: bool = False
    # Per sample, in batches of the recipe's size. Of a rollout, for its whole horizon.
    inference_seconds: float
    # The same for each of the operator's variants, under names such as "steps=10".
    variant_seconds: dict[str, float] = {}
    # Most bytes held in tensors during a step: weights, optimiser state and activations.
    peak_memory_bytes: int
    # Of a trained operator without any specialised kernel: the operations that predict one
    # sample, and an epoch in a plain loop, from a few steps.
    flops: int | None = None
    plain_epoch_seconds: float | None = None


class Record(Frozen):
    """The facts of one run: a model at one resolution with one seed."""

    format: int = FORMAT
    # A digest of what decides the result. It also names the weights.
    key: str
    protocol: Protocol
    # The file calls it "operator", which users' scripts read.
    model: ModelInfo = Field(
        validation_alias=AliasChoices("operator", "model"), serialization_alias="operator"
    )
    resolution: int
    seed: int
    training_version: int = 1
    # None for a built-in.
    fingerprint: Fingerprint | None = None

    status: Status
    # Present unless the status is "ok".
    failure: Failure | None = None
    # How its model has changed since it was trained, as the last command found it.
    outdated: tuple[Change, ...] = ()
    # Why the run that was to replace it failed.
    replacement_failure: Failure | None = None
    # --retrain has asked for it to be replaced, so it is never reused.
    withdrawn: bool = False
    # Its errors are those of opbench's reference results, and only its times were taken here.
    is_reference: bool = False

    # Real numbers: a complex weight counts twice.
    parameters: int | None = None
    departures: tuple[Departure, ...] = ()
    untrained: tuple[UntrainedWeights, ...] = ()
    # The model's own `table_notes`. They are shown as they are.
    notes: tuple[str, ...] = ()
    # The mean training loss in every epoch, and the test error after some (counted from 1).
    train_curve: list[float] = []
    test_curve: dict[int, float] = {}
    resumed_from_epoch: int = 0
    step_plan: StepPlan | None = None
    # A digest of the trainable weights before the first step.
    start: str | None = None
    weights: Weights | None = None
    # The updates that were made, and the real numbers that --freeze kept from them.
    steps_taken: int | None = None
    frozen: int = 0
    selection: Selection | None = None
    pretraining: Pretraining | None = None

    # `scores[test set][metric]` has a value for each sample. A run that is "ok" has `TEST`, and
    # any other has none. `test_sets` also has those on which the model could not be scored.
    scores: dict[str, Scores] = {}
    test_sets: dict[str, TestSet] = {}
    diagnostics: Diagnostics | None = None
    # The mean relative L2 error of each of the operator's variants; None where it is not finite.
    variants: dict[str, float | None] = {}
    # Of a rollout, even one that blew up, whose status is "diverged".
    rollout: RolloutScores | None = None

    # As they were counted after training. Read `costs`, which also serves older records.
    counted: Costs | None = None
    # None until the run has been timed alone on a device. Times that it replaced are kept.
    timing: Timing | None = None
    earlier_timings: tuple[Timing, ...] = ()
    # Why the last attempt to time it gave no time.
    untimed: Failure | None = None
    # The device that trained it, the platform and the versions of the libraries.
    environment: dict[str, str] = {}
    # The command that asked for it, for its readers. opbench never runs it again.
    command: tuple[str, ...] = ()
    # The name that its folder has without --out. LaTeX labels leave that name out.
    default_folder: str | None = None

    @property
    def finished(self) -> bool:
        """Whether training it again would tell nothing new."""
        return self.status in ("ok", "diverged")

    @property
    def costs(self) -> Costs | None:
        """Its memory and FLOPs: those that go with its times, or else those of its training."""
        if not (timing := self.timing):
            return self.counted
        return Costs(peak_memory_bytes=timing.peak_memory_bytes, flops=timing.flops)

    def mean(self, metric: str = MAIN_METRIC, test: str = TEST) -> float:
        """A metric's mean over a test set's samples, or NaN if the run has no such scores."""
        return fmean(self.scores.get(test, {}).get(metric) or [math.nan])

    def score(self, metric: str = MAIN_METRIC, test: str = TEST) -> float:
        """The figure that tables show for a metric on a test set, or NaN if there is none."""
        if test in self.test_sets and (found := self.test_sets[test].metrics.get(metric)):
            return math.nan if found.value is None else found.value
        return self.mean(metric, test)

    def with_test_set(self, name: str, test_set: TestSet, scores: Scores) -> "Record":
        """A copy that also has the outcome on one more test set."""
        return self.replaced(
            test_sets=self.test_sets | {name: test_set},
            scores=self.scores | ({name: scores} if scores else {}),
        )
