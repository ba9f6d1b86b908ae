"""A user's function as a suite. The function itself runs only in workers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..core.contract import SuiteDeclaration
from ..core.domain import Grid
from ..core.errors import InputError
from ..core.io import digest, file_name
from ..core.protocol import RolloutProtocol
from ..core.record import Checksum
from ..data.cache import Generator, Stream
from ..plugins.registry import Plugin
from ..processes.job import Job
from ..processes.workers import WorkerDied
from ..suites import SUITES
from ..suites.suite import Data, Preset, Suite, changes_of
from .calls import call

Result = TypeVar("Result")

QUICK_EPOCHS, QUICK_TRAIN_SIZE = 10, 200
MODELS = ("mcno", "fno", "linear")


class Described(NamedTuple):
    """What a worker has found out about a user's suite."""

    declaration: SuiteDeclaration
    # Its options' defaults, and their values here.
    usual: dict[str, Any]
    options: dict[str, Any]
    # Of an input and of a target: (channels, *grid). Trajectories have frames before those.
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    # A digest of the syntax of each of its files, and the norms of two samples from fixed seeds.
    # Both are in the fingerprint, after which folders are named.
    syntax: dict[str, str]
    sizes: list[str]
    # Of each channel, over one group of samples from fixed seeds after another.
    checksums: tuple[Checksum, ...]
    # Both are among the input's channels, as `DataInfo` says.
    has_mask: bool = False
    forcing_channels: int = 0


@dataclass(frozen=True)
class _DescribeSuite(Job[Described]):
    maker: Plugin
    settings: Mapping[str, Any]

    def __call__(self) -> Described:
        from .generate import describe

        return describe(self.maker, self.settings)

    @property
    def modules(self) -> Collection[str]:
        return (f"{__package__}.generate",)


@dataclass(frozen=True)
class _MakeSamples(Job[tuple[np.ndarray, np.ndarray]]):
    maker: Plugin
    described: Described
    streams: Sequence[Stream]

    def __call__(self) -> tuple[np.ndarray, np.ndarray]:
        from .generate import make_samples

        return make_samples(self.maker, self.described, self.streams)


@dataclass(frozen=True, kw_only=True)
class UserGenerator(Generator):
    """Makes samples by calling the user's function in a worker."""

    maker: Plugin
    described: Described
    debug: bool

    has_own_units = True

    @property
    def grid(self) -> tuple[int, ...]:
        return self.described.shapes[0][1:]

    @property
    def channels(self) -> tuple[int, int]:
        return self.described.shapes[0][0], self.described.shapes[1][0]

    @property
    def is_periodic(self) -> bool:
        return self.described.declaration.periodic

    @property
    def checksums(self) -> tuple[Checksum, ...]:
        return self.described.checksums

    @property
    def facts(self) -> dict[str, Any]:
        known = self.described
        lengths = tuple(map(float, known.declaration.lengths))
        facts = {
            "has_mask": known.has_mask,
            "forcing_channels": known.forcing_channels,
            "lengths": lengths if set(lengths) != {1} else (),
        }
        # What a suite does not use stays out of its fingerprint.
        return {name: fact for name, fact in facts.items() if fact}

    def settings(self) -> dict[str, Any]:
        known = self.described
        return {
            "version": self.version,
            "shapes": known.shapes,
            "options": known.options,
            "code": digest(sorted(known.syntax.values())),
            "sizes": known.sizes,
            **self.facts,
        }

    def generate(self, streams: Sequence[Stream]) -> tuple[np.ndarray, np.ndarray]:
        return _call(_MakeSamples(self.maker, self.described, streams), self.maker, self.debug)


@dataclass(frozen=True, kw_only=True)
class UserTrajectories(UserGenerator):
    """Makes trajectories by calling the user's function in a worker."""

    chunk_samples = 10

    @property
    def channels(self) -> tuple[int, int]:
        known = self.described
        return known.shapes[0][0] - self.frame_count * known.forcing_channels, known.shapes[1][1]

    @property
    def frame_count(self) -> int:
        return self.described.shapes[1][0]

    @property
    def time_step(self) -> float | None:
        """The suite's option `time_step`. A declared one could differ from the one in use."""
        step = self.described.options.get("time_step")
        return step if isinstance(step, int | float) and step > 0 else None


def user_suite(maker: Plugin, settings: Mapping[str, Any], debug: bool) -> Suite:
    """The suite that a user's function declares, under these settings of its options."""
    known = _call(_DescribeSuite(maker, settings), maker, debug)
    declared = known.declaration
    resolutions = tuple(sorted(declared.resolutions))
    generator = (UserTrajectories if declared.rolls_out else UserGenerator)(
        version=declared.version, points=resolutions[-1], maker=maker, described=known, debug=debug
    )
    if odd := set(resolutions) - Grid(generator.grid, declared.periodic).strides().keys():
        raise InputError(
            f"the suite {maker.name} declares resolution {min(odd)}, "
            f"which striding {resolutions[-1]} points does not give"
        )
    name = maker.given if ":" not in maker.given and not maker.packed else maker.attribute
    models = tuple(declared.models or ((*MODELS, "persistence") if declared.rolls_out else MODELS))
    history = declared.history or 1
    horizon = declared.horizon or generator.frame_count - history
    return Suite(
        # A built-in's name would bring its equation, and its published figures.
        name=f"{name}-own" if name in SUITES else file_name(name),
        title=declared.title or name,
        equation=None,
        resolutions=resolutions,
        models=models,
        quick=Preset(
            epochs=QUICK_EPOCHS,
            train_size=min(declared.train_size, QUICK_TRAIN_SIZE),
            test_size=declared.test_size,
            resolutions=resolutions[:2],
            models=models,
        ),
        data=Data(generator=generator, citations=(declared.citation,) if declared.citation else ()),
        normalise=declared.normalise,
        train_size=declared.train_size,
        test_size=declared.test_size,
        rollout=RolloutProtocol(history=history, horizon=horizon) if declared.rolls_out else None,
        changes=changes_of(known.usual, known.options),
    )


def _call(job: Job[Result], maker: Plugin, debug: bool) -> Result:
    try:
        return call(job, debug=debug)
    except WorkerDied as death:
        raise InputError(f"the suite {maker.name} failed: {death}") from death
