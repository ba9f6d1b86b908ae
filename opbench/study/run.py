"""One run, described in full: an operator at one resolution with one seed. Needs no torch."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ..contract import Task
from ..data.dataset import Dataset, Pairs, Part
from ..errors import DataError, InputError, Unsupported, blame, traceback_of
from ..registry import Operator, recorded_operator
from ..store import layout
from ..store.identity import Present
from ..store.protocol import Protocol
from ..store.records import OperatorInfo, Record, Status
from ..suites import SUITES
from ..training.recipe import TRAINING_VERSION, Engine

# The first training rows are the fixed rows of a probe.
PROBE_ROWS = 32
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

    @classmethod
    def of(cls, record: Record, folder: Path, operator: Operator | None = None) -> "ModelSpec":
        operator = operator or recorded_operator(record.operator.source, folder)
        return cls(record.protocol, record.operator, operator, record.resolution, record.seed)

    @property
    def task(self) -> Task:
        data = self.protocol.data
        # Nothing shows that a user's file obeys the suite's equation, so no solver is told so.
        suite = SUITES.get(self.protocol.suite) if data.generated else None
        grid, equation = data.domain.at(self.resolution).shape, suite.equation if suite else None
        return Task(grid, data.in_channels, data.out_channels, data.periodic, equation)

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

    def __init__(self, dataset: Dataset, resolution: int) -> None:
        self._read = partial(read_rows, dataset, "train", resolution)
        self._held = self._read(PROBE_ROWS).first(PROBE_ROWS)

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
    # Of a small forward and backward pass, and whether that grows with the grid.
    seconds_per_row: float = 0
    on_whole_grid: bool = True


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

    @property
    def cell(self) -> Path:
        """The name of its record."""
        return layout.cell_path(self.folder, self.info.name, self.resolution, self.seed)

    def work(self, kind: str) -> Path:
        return layout.work_path(self.folder, self.key, kind)

    def record(self, status: Status, **fields: Any) -> Record:
        recipe, shared = self.info.recipe, self.protocol.recipe
        departures = list(fields.pop("departures", ()))
        if recipe.learning_rate != shared.learning_rate:
            departures.append(f"Learning rate {recipe.learning_rate:g}.")
        if recipe.normalise != shared.normalise:
            departures.append(
                f"Inputs and targets are {'' if recipe.normalise else 'not '}normalised."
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
            departures=tuple(departures),
            **{"fingerprint": self.present.fingerprint, **fields},
        )
