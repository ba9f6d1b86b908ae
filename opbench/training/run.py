"""One run, described in full: an operator at one resolution with one seed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from ..contract import Task, declaration_of
from ..data.dataset import Dataset, grid_at
from ..options import arguments_for
from ..store.protocol import Protocol
from ..store.records import OperatorInfo, Record, Status
from ..store.storage import digest
from ..suites import SUITES
from .engine.step import Engine
from .model import Model, build_model

# The code that decides a result. Runs trained by another version of it are not reused.
_HERE = Path(__file__).parent
HARNESS = digest(
    [
        path.read_text(encoding="utf-8")
        for path in (*sorted(_HERE.glob("*.py")), _HERE.parent / "store/protocol.py")
        if path.stem not in ("timer", "timing")
    ]
)


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to build a model; a record and its operator's code are enough for it."""

    protocol: Protocol
    operator: OperatorInfo
    build: Callable[..., nn.Module]
    resolution: int
    seed: int

    @property
    def task(self) -> Task:
        return task_for(self.protocol, self.resolution)

    def model(self, **overrides: Any) -> Model:
        arguments = arguments_for(self.build, {**self.operator.options, **overrides})
        normalise = self.operator.recipe.normalise
        return build_model(self.build, self.task, arguments, seed=self.seed, normalise=normalise)

    def variants(self) -> Iterator[tuple[str, Model]]:
        """The operator at each of its declared settings, under names such as "steps=10"."""
        for option, values in declaration_of(self.build).variants.items():
            for value in values:
                yield f"{option}={value}", self.model(**{option: value})

    def __str__(self) -> str:
        return f"{self.operator.name} s={self.resolution} seed {self.seed}"


@dataclass(frozen=True)
class Run(Blueprint):
    key: str
    source: Dataset
    # The resolutions at which the trained model is scored too.
    transfer: tuple[int, ...]
    engine: Engine
    folder: Path
    command: tuple[str, ...]

    def record(self, status: Status, **fields: Any) -> Record:
        recipe, shared = self.operator.recipe, self.protocol.recipe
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
            operator=self.operator,
            resolution=self.resolution,
            seed=self.seed,
            harness=HARNESS,
            command=self.command,
            status=status,
            departures=tuple(departures),
            **fields,
        )


def task_for(protocol: Protocol, resolution: int) -> Task:
    data = protocol.data
    # Nothing shows that a user's file obeys the suite's equation, so no solver is told so.
    suite = SUITES.get(protocol.suite) if data.generated else None
    equation = suite.equation if suite else None
    grid = grid_at(data, resolution)
    return Task(grid, data.in_channels, data.out_channels, data.periodic, equation)
