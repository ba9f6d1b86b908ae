"""The jobs, as the command makes them. Each imports its work, and torch, only when it is called."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from ..config.names import default_name
from ..config.study import ModelSpec
from ..core.errors import DataError, Failure, InputError, Status
from ..core.host import in_callers_process
from ..core.io import digest
from ..core.recipe import TRAINING_VERSION, Engine
from ..core.record import Record, Timing
from ..data.dataset import Dataset, Pairs, Part
from ..plugins.reads import environment_digests
from ..plugins.registry import Plugin
from ..processes.job import Job, progress_to
from ..processes.workers import Worker
from ..scoring.metrics import Metric
from ..scoring.test_sets import Found, Scoring, Wanted
from ..store import layout
from ..store.run import Run

Result = TypeVar("Result")
# Every optimiser imports this, which takes a second.
_OPTIMISERS = "torch._dynamo"
# The work file with the record that stands if a cluster ends a run that has no checkpoints.
LAST_WORD = "unsaved"
# The folder of the work area in which `Score` leaves what it finds.
SCORING = "scoring"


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


class Node(NamedTuple):
    """One of the machines that hold a run's ranks, and where they all meet."""

    number: int = 0
    nodes: int = 1
    # Those of node 0. Within one machine any free port will do.
    host: str = "localhost"
    port: int = 0


@dataclass(frozen=True, kw_only=True)
class Train(Job[None]):
    """Train and score one run, and leave its record in the folder's work area."""

    run: Run
    key: str
    dataset: Dataset
    folder: Path
    scoring: Scoring = field(default_factory=Scoring)
    engine: Engine
    # For its record.
    command: tuple[str, ...]
    default_folder: str | None
    # Its problem's name, in a study of several.
    problem: str = ""
    # Only a trial of --tune has these. It stops if its best error by an epoch is above the limit.
    limits: Mapping[int, float] | None = None
    tensorboard: bool = False
    # False under --no-timing.
    timed: bool = True
    # Digests of the command's environment variables, for those that the user's code reads.
    variables: Mapping[str, str] = field(default_factory=environment_digests)
    # When to stop at a checkpoint, by `time.time`.
    deadline: float = math.inf
    # The seconds after which a cluster ends the job.
    time_limit: float = math.inf

    # The rest is set when it is started.
    # One for each of its ranks on this node.
    devices: tuple[str, ...] = ("cpu",)
    node: Node = field(default_factory=Node)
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
    def ranks(self) -> int:
        return self.node.nodes * len(self.devices)

    @property
    def is_trial(self) -> bool:
        return self.limits is not None

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """Those that are scored before the run is safe. A user's might crash, and comes after."""
        return tuple(one for one in self.scoring.all_metrics if not one.plugin)

    @property
    def chosen_by(self) -> Metric:
        """The metric by which weights are selected and trials are judged."""
        return self.scoring.chosen_by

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
            pretraining=run.pretraining,
            status=status,
            failure=failure,
            command=self.command,
            default_folder=self.default_folder,
        )


@dataclass(frozen=True)
class Trained:
    """A finished run, with all that it takes to rebuild its model."""

    run: Run
    record: Record
    weights: Path


@dataclass(frozen=True)
class Lack:
    """What a run lacks on one test set. Several runs are the seeds of an ensemble."""

    runs: tuple[Trained, ...]
    wanted: Wanted


@dataclass(frozen=True, kw_only=True, eq=False)
class Score(Job[None]):
    """Score runs of one model from their weights, and leave what is found in the work area.

    If it is stopped and started again, it goes on from there.
    """

    lacks: tuple[Lack, ...]
    # The problem's own data.
    dataset: Dataset
    folder: Path

    # The rest is set when it is started, as for `Train`.
    device: str = "cpu"
    jobs: int = 1

    def __call__(self) -> None:
        from .score import score_weights

        score_weights(self)

    @property
    def modules(self) -> Collection[str]:
        return _modules("score", self.lacks[0].runs[0].run.operator)

    def __str__(self) -> str:
        run = self.lacks[0].runs[0].run
        return f"{run.model.name} s={run.resolution}"

    @cached_property
    def directory(self) -> Path:
        """Its place in the work area. A later command that asks for the same finds it again."""
        asked = [
            [
                [(one.record.key, one.record.seed) for one in lack.runs],
                [(metric.name, metric.version) for metric in lack.wanted.metrics],
                [lack.wanted.test.name, lack.wanted.blank.model_dump(), lack.wanted.diagnose],
            ]
            for lack in self.lacks
        ]
        return layout.work_directory(self.folder) / SCORING / digest([str(self), asked])

    def work(self, kind: str) -> Path:
        return self.directory / kind

    def left(self) -> list[int]:
        """The numbers of the lacks for which nothing has been found yet."""
        return [one for one in range(len(self.lacks)) if not self.work(f"{one}.json").exists()]

    def found(self, number: int) -> Found | None:
        path = self.work(f"{number}.json")
        return Found.model_validate_json(path.read_bytes()) if path.exists() else None


@dataclass(frozen=True)
class CheckMetric(Job[Metric]):
    """Try a user's metric on a few samples. The run has a protocol, and no operator."""

    metric: Metric
    run: Run
    dataset: Dataset

    def __call__(self) -> Metric:
        from .score import checked_metric

        return checked_metric(self)

    @property
    def modules(self) -> Collection[str]:
        return _modules("score", self.run.operator)


@dataclass(frozen=True)
class Verify(Trained, Job[bool | None]):
    """Whether a finished run's weights still give its error. None if that cannot be told."""

    dataset: Dataset
    device: str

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
