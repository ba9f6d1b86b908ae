"""One run, described in full: an operator at one resolution with one seed. Needs no torch."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..contract import ScatteredTask, Task
from ..data.dataset import Dataset, Pairs, Part
from ..domain import Points
from ..errors import DataError, InputError, Unsupported, blame, traceback_of
from ..registry import Operator, recorded_operator
from ..store import layout
from ..store.identity import Present
from ..store.protocol import Protocol
from ..store.records import OperatorInfo, Record, Status
from ..suites import SUITES
from ..training.recipe import TRAINING_VERSION, Engine

PROBE_ROWS = 32
STOPPED_EARLY = "it was stopped early"
# Targets within this power of two of 1 need no scaling for their squares' sake.
PLAIN_EXPONENTS = 20


@dataclass(frozen=True)
class ModelSpec:
    """All that is needed to build a model. A record and its operator's code are enough for it."""

    protocol: Protocol
    info: OperatorInfo
    operator: Operator
    resolution: int
    seed: int
    # A user's loss or optimiser, by its field of the recipe.
    recipe_code: dict[str, Operator] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(
        cls, record: Record, folder: Path, operator: Operator | None = None, *, trains: bool = True
    ) -> "ModelSpec":
        info = record.operator
        operator = operator or recorded_operator(info.source, folder)
        sources = info.recipe_sources.items() if trains else ()
        code = {name: recorded_operator(source, folder) for name, source in sources}
        return cls(
            record.protocol, info, operator, record.resolution, record.seed, recipe_code=code
        )

    @property
    def is_built_in(self) -> bool:
        """Whether no code of a user's has a part in its result."""
        return self.operator.built_in and not self.recipe_code

    @property
    def task(self) -> Task:
        data = self.protocol.data
        # Nothing shows that a user's file obeys the suite's equation, so no solver is told so.
        suite = SUITES.get(self.protocol.suite) if data.generated else None
        usual: Any = suite.equation if suite else None
        equation = usual and replace(usual, **data.recipe.get("equation", {}))
        shape, geometry = data.shape_at(self.resolution), data.geometry
        history = self.protocol.rollout.history if self.protocol.rollout else 0
        shared: dict[str, Any] = {
            "in_channels": history * data.out_channels + data.in_channels,
            "out_channels": data.out_channels,
            "equation": equation,
            "history": history,
            "points": geometry and Points(geometry.bounds, math.prod(shape), geometry.sharing),
        }
        return (
            ScatteredTask(**shared)
            if data.counts
            else Task(shape, periodic=data.periodic, **shared)
        )

    @property
    def windows(self) -> int:
        """What an epoch makes of each training row: its windows, or itself."""
        rollout = self.protocol.rollout
        return rollout.windows(self.protocol.data.frames, self.info.recipe) if rollout else 1

    @property
    def epoch_rows(self) -> int:
        return self.protocol.train_size * self.windows

    @property
    def steps(self) -> int:
        return self.info.recipe.epochs * math.ceil(self.epoch_rows / self.info.recipe.batch_size)

    @property
    def probed_rows(self) -> int:
        """The first training rows, which a probe is fitted to. A trajectory stands for many."""
        return max(2, math.ceil(PROBE_ROWS / self.windows))

    @property
    def error_scales(self) -> tuple[float, ...]:
        """What the output channels are divided by before an error is taken. Empty for nothing."""
        scales = self.protocol.data.target_scales
        if self.info.recipe.weigh_channels:
            return tuple(each or 1.0 for each in scales)
        # A common power of two changes no digit, and keeps the squares within float32.
        exponent = math.frexp(max(scales, default=1))[1]
        return (2.0**exponent,) if abs(exponent) > PLAIN_EXPONENTS else ()

    def __str__(self) -> str:
        return f"{self.info.name} s={self.resolution} seed {self.seed}"


def read_rows(
    dataset: Dataset, part: Part, resolution: int, count: int | None = None, jobs: int = 1
) -> Pairs:
    """A fault in the data is no operator's."""
    try:
        return dataset.read(part, resolution, count, jobs)
    except (InputError, OSError) as error:
        raise DataError(str(error)) from error


class FirstRows:
    """Reads a probe's rows. The first are read once, by the command, and travel with this."""

    def __init__(self, dataset: Dataset, spec: ModelSpec) -> None:
        self._read = partial(read_rows, dataset, "train", spec.resolution)
        self._held = self._read(spec.probed_rows).first(spec.probed_rows)

    def __call__(self, count: int | None) -> Pairs:
        return self._held.first(count) if count else self._read()


class Fault(NamedTuple):
    """What an operator raised, as it is brought back from a worker."""

    status: Status
    reason: str
    traceback: str = ""

    @classmethod
    def of(cls, subject: object, error: BaseException) -> "Fault":
        if isinstance(error, Unsupported):
            return cls("skipped", str(error))
        return cls("failed", blame(error), traceback_of(str(subject), error))


@dataclass(frozen=True)
class Inspection:
    """What building a model, and probing a user's, has shown."""

    present: Present
    fault: Fault | None = None
    # Of a small forward and backward pass on one thread, and whether these grow with the grid.
    seconds_per_row: float = 0
    bytes_per_row: float = 0
    on_whole_grid: bool = True
    parameters: int | None = None


class Trial(NamedTuple):
    """A run of a search. It stops if its best error by one of these epochs is above the limit."""

    limits: dict[int, float]


class Update(NamedTuple):
    """How far a run has come."""

    epoch: float
    loss: float | None = None
    # Each epoch that has ended since the last update, for `on_epoch`.
    ended: tuple[dict[str, Any], ...] = ()


@dataclass(frozen=True)
class Run(ModelSpec):
    key: str
    # The operator as the plan found it.
    present: Present
    dataset: Dataset
    # The resolutions at which the trained model is scored too.
    transfer: tuple[int, ...]
    engine: Engine
    folder: Path
    command: tuple[str, ...]
    # Its problem's name, in a study of several.
    problem: str = ""
    trial: Trial | None = None
    tensorboard: bool = False
    # When to stop at a checkpoint, by `time.time`.
    deadline: float = math.inf

    def __str__(self) -> str:
        return f"{self.problem}: " * bool(self.problem) + super().__str__()

    @property
    def place(self) -> tuple[Path, str]:
        """What tells it from any other run, in any folder."""
        return self.folder, self.key

    @property
    def cell(self) -> Path:
        """The name of its record."""
        return layout.cell_path(self.folder, self.info.name, self.resolution, self.seed)

    def work(self, kind: str) -> Path:
        return layout.work_path(self.folder, self.key, kind)

    def record(self, status: Status, **fields: Any) -> Record:
        departures = (
            *fields.pop("departures", ()),
            *self.info.recipe.departures_from(self.protocol.recipe),
        )
        return Record(
            key=self.key,
            protocol=self.protocol,
            operator=self.info.model_copy(update={"code": dict(self.present.code)}),
            resolution=self.resolution,
            seed=self.seed,
            training_version=TRAINING_VERSION,
            command=self.command,
            status=status,
            departures=departures,
            **{"fingerprint": self.present.fingerprint, **fields},
        )
