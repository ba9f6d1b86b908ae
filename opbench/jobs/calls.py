"""The jobs, as the command makes them. Each imports its work, and torch, only when it is called."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from ..config.names import default_name
from ..config.study import ModelSpec
from ..core.errors import DataError, Failure, InputError, Status
from ..core.host import in_callers_process
from ..core.recipe import TRAINING_VERSION, Engine
from ..core.record import Record, Timing
from ..core.scores import Scores, TestSet
from ..data.dataset import Dataset, Pairs, Part
from ..plugins.reads import environment_digests
from ..plugins.registry import Plugin
from ..processes.job import Job, progress_to
from ..processes.workers import Worker
from ..store import layout
from ..store.run import Run

Result = TypeVar("Result")
# Every optimiser imports this, which takes a second.
_OPTIMISERS = "torch._dynamo"
# The work file with the record that stands if a cluster ends a run that has no checkpoints.
LAST_WORD = "unsaved"


def call(
    job: Job[Result], *, debug: bool = False, on_progress: Callable[[Any], None] | None = None
) -> Result:
    """Run a job in a fresh worker or, under --debug, in this very process.

    Raises what the job raised, or `WorkerDied`.
    """
    if not (debug and in_callers_process()):
        return Worker(job, on_progress=on_progress).result()
    from ..training.devices import callers_state_kept

    with callers_state_kept(), progress_to(on_progress):
        return job()


def _modules(work: str, operator: Plugin, *others: str) -> list[str]:
    """What a job imports. A user's code is left out, since the fork server must not run any."""
    own = [operator.module] if operator.built_in else []
    return [f"{__package__}.{work}", *own, *others]


def read_samples(
    dataset: Dataset, part: Part, resolution: int, count: int | None = None, jobs: int = 1
) -> Pairs:
    """Read samples for a job. A fault raises `DataError`, so that no model is blamed for it."""
    try:
        return dataset.read(part, resolution, count, jobs)
    except (InputError, OSError) as error:
        raise DataError(str(error)) from error


def unsavable_text(subject: object, state: str) -> str:
    """The warning that a run has no checkpoints."""
    return (
        f"{subject} cannot be resumed, because {state} cannot be saved: after an interruption it "
        "starts from the beginning. To mend that, keep its state in numbers, tensors, lists and "
        "dictionaries."
    )


@dataclass(frozen=True)
class ListDevices(Job[tuple[dict[str, str], int]]):
    """Each chosen device with its full name, and the threads that one run would use."""

    names: Sequence[str]

    def __call__(self) -> tuple[dict[str, str], int]:
        from ..training.devices import describe_devices

        return describe_devices(self.names)


@dataclass(frozen=True)
class Inspection:
    """What building a model at one resolution has shown."""

    # With all its options and, if any of its code is a user's, its fingerprint.
    run: Run
    # The model as it was asked for, with its values parsed. None if its code did not import.
    spec: ModelSpec | None = None
    # The values that --tune tries.
    search: Mapping[str, list[Any]] = field(default_factory=dict)
    failure: Failure | None = None
    traceback: str = ""
    # None for a model that is only fitted.
    parameters: int | None = None
    shapes: list[list[int]] = field(default_factory=list)
    # Of a small forward and backward pass on one thread; and whether both grow with the grid.
    seconds_per_sample: float = 0
    bytes_per_sample: float = 0
    on_whole_grid: bool = True


@dataclass(frozen=True)
class _WithSpec:
    """Arguments that include a model as it was asked for."""

    spec: ModelSpec

    def __getstate__(self) -> dict[str, Any]:
        # Pickle may not take an operator that is an object. Its `Plugin` carries it instead.
        return vars(self) | {"spec": replace(self.spec, source=default_name(self.spec.source))}


@dataclass(frozen=True)
class Describe(_WithSpec):
    """What a worker needs to work out a model's options from its operator's signature."""

    # The built-in suite whose name picks operators' defaults, or nothing.
    suite: str
    # The users' losses and optimisers that it may use, by field and by their names in a recipe.
    plugins: Mapping[tuple[str, str], Plugin]
    folder: Path
    # It is sized at the first of these resolutions that it takes.
    sized_at: Sequence[int]


@dataclass(frozen=True)
class Inspect(Job[list[Inspection]]):
    """Build a model once at each resolution, and probe it if any of its code is a user's.

    With `describe`, the run's model is only a name so far, and its options are worked out first.
    """

    run: Run
    resolutions: Sequence[int]
    device: str
    dataset: Dataset
    # The first training samples. The command reads them, so that each probe's worker need not.
    first_samples: Pairs | None = None
    describe: Describe | None = None
    # Whether to guess what training costs, at the first resolution that allows it.
    timed: bool = False
    # How many models to build at a resolution, of which the last is inspected. With none, only the
    # options and the files are found.
    builds: int = 1

    def __call__(self) -> list[Inspection]:
        from .inspect import inspect

        return inspect(self)

    @property
    def modules(self) -> Collection[str]:
        return _modules("inspect", self.run.operator)


class Update(NamedTuple):
    """How far a run has come."""

    epoch: float
    loss: float | None = None
    # Each epoch that has ended since the last update, for `on_epoch`.
    ended: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Train(Job[None]):
    """Train and score one run, and leave its record in the folder's work area."""

    run: Run
    key: str
    dataset: Dataset
    folder: Path
    # The resolutions at which the trained model is scored too.
    transfer: tuple[int, ...]
    engine: Engine
    # For its record.
    command: tuple[str, ...]
    default_folder: str | None
    # Its problem's name, in a study of several.
    problem: str = ""
    # Only a trial of --tune has these. It stops if its best error by an epoch is above the limit.
    limits: Mapping[int, float] | None = None
    tensorboard: bool = False
    # Digests of the command's environment variables, for those that the user's code reads.
    variables: Mapping[str, str] = field(default_factory=environment_digests)
    # When to stop at a checkpoint, by `time.time`.
    deadline: float = math.inf
    # The seconds after which a cluster ends the job.
    time_limit: float = math.inf

    # The rest is set when it is started.
    device: str = "cpu"
    # The kinds of device, "cpu" or "cuda", that no other run shares. Only times on those are kept.
    alone: Collection[str] = ()
    # The runs that share the machine's memory.
    jobs: int = 1

    def __call__(self) -> None:
        from .train import train

        train(self)

    @property
    def modules(self) -> Collection[str]:
        return _modules("train", self.run.operator, _OPTIMISERS)

    def __str__(self) -> str:
        return f"{self.problem}: {self.run}" if self.problem else str(self.run)

    @property
    def is_trial(self) -> bool:
        return self.limits is not None

    @property
    def place(self) -> tuple[Path, str]:
        """Its folder and its key, which together tell it from any other training."""
        return self.folder, self.key

    def work(self, kind: str) -> Path:
        """One of its files in the work area."""
        return layout.work_path(self.folder, self.key, kind)

    def record(self, failure: Failure | None = None) -> Record:
        """The run's record before training has added anything to it."""
        run = self.run
        status: Status = failure.status if failure else "ok"
        return Record(
            key=self.key,
            protocol=run.protocol,
            model=run.model,
            resolution=run.resolution,
            seed=run.seed,
            training_version=TRAINING_VERSION,
            fingerprint=run.fingerprint,
            status=status,
            failure=failure,
            command=self.command,
            default_folder=self.default_folder,
        )


@dataclass(frozen=True)
class _FromWeights:
    """The arguments of a job that rebuilds a finished run's model from its weights."""

    run: Run
    record: Record
    weights: Path
    dataset: Dataset
    device: str


@dataclass(frozen=True)
class Score(_FromWeights, Job[tuple[TestSet, Scores] | Failure]):
    """Score a finished run's weights at another resolution. A `Failure` may pass on another try."""

    resolution: int

    def __call__(self) -> tuple[TestSet, Scores] | Failure:
        from .score import score_weights

        return score_weights(self)

    @property
    def modules(self) -> Collection[str]:
        return _modules("score", self.run.operator)


@dataclass(frozen=True)
class Verify(_FromWeights, Job[bool | None]):
    """Whether a finished run's weights still give its error. None if that cannot be told."""

    def __call__(self) -> bool | None:
        from .score import gives_its_error

        return gives_its_error(self)


@dataclass(frozen=True)
class Time(Job[Timing | Failure]):
    """Time whole epochs on made-up samples of the data's shape, so that no data is needed."""

    run: Run
    record: Record
    device: str
    engine: Engine
    # Whether to time the operator without its specialised kernel.
    plain: bool = False

    def __call__(self) -> Timing | Failure:
        from .time import time_alone

        return time_alone(self)

    @property
    def modules(self) -> Collection[str]:
        return _modules("time", self.run.operator, _OPTIMISERS)


Outcome = Literal["pass", "FAIL", "skip", "note"]


@dataclass(frozen=True)
class Finding:
    """The result of one of `opbench check`'s tests."""

    name: str
    outcome: Outcome
    detail: str

    def __str__(self) -> str:
        return f"{self.outcome}  {self.name}: {self.detail}"


@dataclass(frozen=True)
class Check(_WithSpec, Job[list[Finding]]):
    """Test an operator against the contract, on this grid or on the first that it takes."""

    operator: Plugin
    grid: tuple[int, ...] | None

    def __call__(self) -> list[Finding]:
        from .check import findings_for

        return findings_for(self)

    @property
    def modules(self) -> Collection[str]:
        return _modules("check", self.operator, _OPTIMISERS)
