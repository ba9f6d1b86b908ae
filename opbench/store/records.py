"""One run's result, read and written. docs/records.md describes the format."""

import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from ..errors import InputError
from ..training.recipe import Recipe
from .migrations import FORMAT, migrated
from .protocol import Protocol
from .storage import Frozen, write_file

Status = Literal["ok", "diverged", "failed", "skipped"]
Metric = Literal["rel_l2", "rel_h1", "max_error"]
# Many numbers in a few: their norm, then fixed random projections. Empty if any is not finite.
Sketch = tuple[float, ...]
# A prediction has blown up once it is this many times the largest true value, or is not finite.
BLOW_UP_FACTOR = 100
# Why a time is not to be trusted.
DISTURBANCES = BUSY_PROCESSOR, BUSY_GPU = (
    "other programs were using the processor",
    "other programs were using the GPU",
)


def is_near(parameters: int, wanted: int) -> bool:
    """Within a tenth, as --match-parameters asks."""
    return abs(parameters - wanted) <= wanted / 10


class Tuning(Frozen):
    """A search on validation rows, whose winner a row was then trained with."""

    # The budget, which is the same for every row, and how many trials ended early or failed.
    trials: int
    pruned: int
    failed: int
    # Each setting's values, or the ends of a range that is searched in its logarithm.
    choices: dict[str, list[Any]]
    ranges: dict[str, tuple[float, float]]
    winner: dict[str, Any]
    # On the validation rows. The first trial has the default settings; None if it failed.
    error: float
    default_error: float | None
    resolution: int
    validation_rows: int


class OperatorInfo(Frozen):
    """One row of a table."""

    # The row's name: "mcno", "my_net.py:build", an alias, or "mcno[samples=25]" in a sweep.
    name: str
    # What readers see. Any text.
    label: str
    # Where the operator is found: a registered name, "file.py:name" or "package.module:name".
    source: str
    # As it declares it.
    version: int = 1
    options: dict[str, Any] = {}
    # The options that the user set to other than their defaults.
    changed_options: dict[str, Any] = {}
    # All that the user set, its own recipe included, and nothing that tuning or sizing chose.
    given_options: dict[str, Any] | None = None
    # Which of its declared sizes it started from, and what those set before any other choice.
    sizes: str | None = None
    size_options: dict[str, Any] = {}
    # The recipe as this operator was trained, with the fields that are its own.
    recipe: Recipe = Recipe()
    # Digests of the bytes of a user's source files. Only format 1 knew an operator by them.
    code: dict[str, str] = {}
    citation: str | None = None
    # In a sweep: the row that was swept, and the value here of the swept option.
    swept_from: str | None = None
    swept: dict[str, Any] = {}
    tuning: Tuning | None = None
    # The count that --match-parameters asked for. A note says if the row could not be sized to it.
    matched_parameters: int | None = None
    sized_option: str | None = None
    # Where a user's loss or optimiser is found, as `source` has it.
    recipe_sources: dict[str, str] = {}

    def missed_size(self, parameters: int | None) -> str | None:
        """A sentence, if this count is not within a tenth of what --match-parameters asked for."""
        wanted = self.matched_parameters
        if not (wanted and parameters) or is_near(parameters, wanted):
            return None
        why = (
            f"the nearest that its {self.sized_option} gives"
            if self.sized_option
            else "no size_option is free to turn"
        )
        return f"It cannot be sized to {wanted:,} parameters, and has {parameters:,}: {why}."


class SourceFile(Frozen):
    # From the folder of the operator's own file.
    path: str
    # A digest of its syntax tree.
    syntax: str


class Probe(Frozen):
    """What a model does when it is built from a fixed seed and stepped on fixed rows."""

    # Digests: of its parameters' shapes, and of its layers' plain attributes, as "Dropout.p".
    shapes: str
    settings: dict[str, str]
    numbers: dict[str, Sketch]
    # Whether it ran to its end, and gave these numbers twice.
    repeatable: bool


class Fingerprint(Frozen):
    """What a user's operator is known by."""

    # By the names of their modules.
    sources: dict[str, SourceFile]
    # None if it could not be built.
    probe: Probe | None = None

    @property
    def operator_sources(self) -> dict[str, SourceFile]:
        """Without those of a loss or an optimiser, whose names start with their field."""
        return {name: each for name, each in self.sources.items() if ": " not in name}


class Weights(Frozen):
    """What shows that saved weights are whole, and that a rebuilt model is the trained one."""

    checksum: str
    # The least and the greatest training input of each channel, between which a test input lies.
    input_ranges: list[tuple[float, float]]
    # The model's outputs for that input. None if it draws random numbers to make them.
    outputs: Sketch | None


class Timing(Frozen):
    """Times taken while the run had its device to itself."""

    # "NVIDIA H100", or a processor's name and the threads used. Equal names are comparable.
    device: str
    # "eager" is a plain loop, "tuned" the CPU's default, and "graph" a replayed CUDA graph.
    engine: Literal["eager", "tuned", "graph"]
    # Times of two versions are not comparable.
    speed_version: int = 1
    # Why the step ran eagerly although a graph was asked for.
    fallback: str | None = None
    # How the CPU's default engine took a step: "micro-batches of 5, compiled".
    pace: str | None = None
    # The operator's specialised kernel, if one was in use.
    fast_form: str | None = None
    # The median over `epochs_timed` epochs; None for an operator that is not trained by gradient.
    epoch_seconds: float | None = None
    epochs_timed: int = 0
    # The only epoch was the first, so its time includes warming up.
    includes_warm_up: bool = False
    # Whether the epochs read their rows from disk, or from the host's memory to a GPU.
    streamed: bool = False
    # Per sample, in batches of the recipe's size. Of a rollout, for its whole horizon.
    inference_seconds: float
    # The same for each of the operator's variants, under names such as "steps=10".
    variant_seconds: dict[str, float] = {}
    # Most bytes held in tensors during a step: weights, optimiser state and activations.
    peak_memory_bytes: int
    # Of a trained operator without any specialised kernel: the operations that predict one row,
    # and an epoch in a plain loop, from a few steps.
    flops: int | None = None
    plain_epoch_seconds: float | None = None


class Example(Frozen):
    """The first channel of one test row, flattened row by row, on a grid thinned for drawing.

    Of a rollout, it has the last frame that was given and the last that was predicted.
    """

    row: int
    # Of scattered points, their number alone.
    shape: tuple[int, ...]
    # Empty if coordinates are the only input.
    input: list[float]
    truth: list[float]
    prediction: list[float]
    # A list of coordinates for each axis, where the data has them.
    points: list[list[float]] = []
    # In a film, the steps whose frames `truth` and `prediction` hold, one after another.
    steps: list[int] = []


class Band(Frozen):
    """The relative L2 error within some frequencies. None if the targets have nothing there."""

    lowest: int
    highest: int
    error: float | None


class RolloutScores(Frozen):
    """How the error grows. Steps count from 1, and the lists end before any blow-up."""

    # The mean relative L2 error of the same frames, each predicted from true ones.
    one_step: float | None
    # Means over the rows, at each step. None where no row defines it, as for a frame of zeros.
    rel_l2: list[float | None]
    correlation: list[float | None]
    vrmse: list[float | None]
    # Low, middle and high frequencies, over the whole trajectory. Only on a uniform grid.
    bands: list[Band] = []
    # The first step at which a row blew up, and how many rows did by the last.
    blow_up: int | None = None
    rows_blown_up: int = 0
    # The first row.
    film: Example | None = None

    @property
    def mean_vrmse(self) -> float | None:
        known = [each for each in self.vrmse if each is not None]
        return fmean(known) if known and not self.blow_up else None

    def correlation_time(self, threshold: float = 0.8) -> int:
        """The steps before the correlation first falls below the threshold."""
        fallen = (each is not None and each < threshold for each in self.correlation)
        return next((step for step, low in enumerate(fallen) if low), len(self.correlation))


class Transfer(NamedTuple):
    """What scoring a model on another grid has found."""

    # The means, or why there are none.
    errors: dict[Metric, float] | str
    fft_difference: float | None = None


class Scores(Frozen):
    """The last epoch's errors on the scored rows."""

    # Per row. `max_error` is the largest absolute error over the largest absolute target.
    # `rel_h1` and the spectra need a uniform grid, and are empty without one.
    rel_l2: list[float]
    rel_h1: list[float]
    max_error: list[float]
    # Each output channel's mean relative L2 error, over the rows in which it is not zero.
    channel_rel_l2: list[float | None] = []
    # Root mean square amplitude at frequency 0, 1, ... (in rings beyond 1-D), for the lowest ones.
    error_spectrum: list[float]
    target_spectrum: list[float]
    # The rows of median and of largest relative L2 error.
    median: Example
    worst: Example
    # The first row, which every operator can be drawn on. None in format 1.
    first: Example | None = None
    # Mean errors at each other resolution, without retraining, or the reason that there are none.
    transfer: dict[int, dict[Metric, float] | str] = {}
    # At each resolution where a GPU's FFT changed a row's prediction: by what share of its norm.
    fft_differences: dict[int, float] = {}
    # Mean relative L2 error of each variant; None where it was not finite.
    variants: dict[str, float | None] = {}

    def mean(self, metric: Metric = "rel_l2") -> float:
        """NaN for a metric that the domain does not have."""
        return fmean(getattr(self, metric) or [math.nan])

    def with_transfer(self, resolution: int, found: Transfer) -> "Scores":
        transfer = dict(sorted((self.transfer | {resolution: found.errors}).items()))
        scores = self.model_copy(update={"transfer": transfer})
        return scores.with_fft_difference(resolution, found.fft_difference)

    def with_fft_difference(self, resolution: int, difference: float | None) -> "Scores":
        differences = self.fft_differences | ({resolution: difference} if difference else {})
        return self.model_copy(update={"fft_differences": differences})


class Record(Frozen):
    format: int = FORMAT
    # A digest of what decides the result. It also names the weights.
    key: str
    protocol: Protocol
    operator: OperatorInfo
    resolution: int
    seed: int
    training_version: int = 1
    # None for a built-in, and in format 1.
    fingerprint: Fingerprint | None = None
    # In format 1: a digest of the bytes of opbench's training code.
    harness: str | None = None
    status: Status
    # One line, unless the status is "ok".
    reason: str | None = None
    # How its row has changed since it was trained, as the last command found it.
    outdated: str | None = None
    # Why the run that was to replace it failed.
    replacement_failure: str | None = None
    # --retrain has asked for it to be replaced, so it is never reused.
    withdrawn: bool = False
    # Real numbers: a complex weight counts twice.
    parameters: int | None = None
    # Sentences on how this operator departs from the shared recipe, and on its configuration.
    departures: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    # Mean training loss in every epoch, and the scored rows' error after some (counted from 1).
    train_curve: list[float] = []
    test_curve: dict[int, float] = {}
    resumed_from_epoch: int = 0
    # A digest of the trainable weights before the first step.
    start: str | None = None
    weights: Weights | None = None
    # Present exactly when the status is "ok".
    scores: Scores | None = None
    # Of a rollout, even one that blew up, whose status is "diverged".
    rollout: RolloutScores | None = None
    # None until the run has been timed alone on a device. Times that it replaced are kept.
    timing: Timing | None = None
    earlier_timings: tuple[Timing, ...] = ()
    # Why the last attempt to time it gave no time.
    untimed: str | None = None
    # The device that trained it, the platform and the versions of the libraries.
    environment: dict[str, str] = {}
    # The arguments of a command that repeats this run's study, starting with "opbench".
    command: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        """Whether training it again would tell nothing new."""
        return self.status in ("ok", "diverged")

    def replaced(self, **fields: Any) -> "Record":
        return self.model_copy(update=fields)


class DamagedRecord(ValueError):
    """A file that is not a whole record. The message names it and says why."""


def write_record(path: Path, record: Record) -> None:
    write_file(path, record.model_dump_json() + "\n")


def read_record(path: Path) -> Record:
    """Raises `DamagedRecord`, or `InputError` if a newer opbench wrote it."""
    try:
        content = json.loads(path.read_bytes())
        version = content["format"]
        if version <= FORMAT:
            record = Record.model_validate(migrated(content))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise DamagedRecord(f"{path.name} is damaged ({place}: {first['msg']})") from error
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecord(f"{path.name} is damaged (not a record in JSON)") from error
    if version > FORMAT:
        raise InputError(
            f"{path} has record format {version}, and this opbench reads up to {FORMAT}: "
            "upgrade opbench"
        )
    if (record.status == "ok") != bool(record.scores and record.scores.rel_l2):
        raise DamagedRecord(f"{path.name} is damaged (its status and its scores disagree)")
    return record


def read_records(directory: Path) -> tuple[dict[Path, Record], list[str]]:
    """The records directly in a directory, by path, and a line about each damaged one."""
    records, damaged = {}, []
    for path in sorted(directory.glob("*.json")):
        try:
            records[path] = read_record(path)
        except DamagedRecord as error:
            damaged.append(str(error))
    return records, damaged
