"""A problem together with the protocol that it is run under."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.errors import InputError
from ..core.protocol import Cut, RolloutProtocol
from ..data.cache import GeneratedDataset, Generator
from ..data.dataset import Dataset, held_out_of
from ..data.meshes import MeshDataset, MeshGenerator
from ..data.standards import STANDARDS, Standard
from ..plugins.signatures import arguments_for, defaults_of, parameters_of, parse_options

# The models of the MCNO paper, and those that it timed, each with the control.
PAPER_MODELS = ("mcno", "fno", "wno", "mwt", "gno", "lno", "mgno", "linear")
TIMED_MODELS = ("mcno", "fno", "wno", "mwt", "linear")


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A shorter protocol, for a first look at a suite."""

    epochs: int
    train_size: int
    test_size: int
    resolutions: tuple[int, ...]
    models: tuple[str, ...]
    # Fields of the shared recipe, where the usual ones get nowhere in so few epochs.
    recipe: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Data:
    """A generator, and what a table should say about its samples."""

    generator: Generator
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A named problem: its data, its split, and the resolutions and models run by default."""

    name: str
    # For captions.
    title: str
    # Handed to operators as `task.equation`.
    equation: object
    resolutions: tuple[int, ...]
    # The models that are run by default.
    models: tuple[str, ...]
    quick: Preset
    # None for a suite that has only its published files.
    data: Data | None = None
    # What a table says about those files, and cites for them.
    file_notes: tuple[str, ...] = ()
    file_citations: tuple[str, ...] = ()
    # Replaces `data` under the quick preset, where that would take too long to generate.
    quick_data: Data | None = None
    # The optional dependencies, as pip's extra, that generating the data needs.
    extra: str | None = None
    normalise: bool = False
    # Whether errors weigh the output channels by their scales, if there are several.
    weigh_channels: bool = True
    train_size: int = 1000
    test_size: int = 100
    # For a suite of trajectories.
    rollout: RolloutProtocol | None = None
    # For a chaotic one: the time by which trained models have lost the true trajectory.
    predictable_time: float = math.inf
    # Takes a generator and the suite's options, by keyword, and gives the generator for those.
    adjust: Callable[..., Generator] = lambda generator: generator
    # The options of `--test shifted`.
    shifted: Mapping[str, Any] = field(default_factory=dict)
    # The option that gives a trajectory's number of frames, and its greatest value.
    frames_option: str | None = None
    most_frames: int = 0
    # The suite's options that are not at their defaults.
    changes: tuple[Cut, ...] = ()

    @property
    def periodic(self) -> bool:
        return bool(self.data and self.data.generator.is_periodic)

    @property
    def standard(self) -> Standard | None:
        """The published files of this suite, if it is a standard benchmark."""
        return STANDARDS.get(self.name)

    def adjusted(self, settings: Mapping[str, Any]) -> "Suite":
        """This suite with the options of `--set suite.NAME=VALUE` applied to its generators."""
        parameters = parameters_of(self.adjust)
        options = parse_options(parameters, settings, "suite")
        if not (changes := changes_of(defaults_of(parameters), options)) or not self.data:
            return self

        def changed(data: Data) -> Data:
            generator = self.adjust(data.generator, **arguments_for(parameters, options))
            return replace(data, generator=generator)

        quick_data = self.quick_data and changed(self.quick_data)
        data, rollout = changed(self.data), self.rollout
        if quick_data and quick_data.generator == data.generator:
            # The quick data's notes call its grid too small, which no longer holds.
            quick_data = None
        if rollout:
            # A horizon that ran to the last frame still does, and any other keeps within them.
            before, after = (
                source.generator.frame_count - rollout.history for source in (self.data, data)
            )
            horizon = after if rollout.horizon == before else min(rollout.horizon, after)
            rollout = RolloutProtocol(history=rollout.history, horizon=horizon)
        return replace(self, data=data, quick_data=quick_data, rollout=rollout, changes=changes)

    def data_for(self, *, quick: bool) -> Data:
        """The generator of a preset. Raises `InputError` if the suite has only published files."""
        data = self.quick_data if quick and self.quick_data else self.data
        if not data:
            needs = STANDARDS[self.name].needs
            raise InputError(f"the suite {self.name} generates no data; run it with {needs}")
        return data

    def dataset(
        self, *, train_size: int, test_size: int, quick: bool = False, validation: bool = False
    ) -> Dataset:
        """The generated data. Under `validation`, a tenth of `train_size` is scored instead."""
        held_out = held_out_of(train_size, validation)
        data = self.data_for(quick=quick)
        kind: Any = MeshDataset if isinstance(data.generator, MeshGenerator) else GeneratedDataset
        return kind(
            suite=self.name,
            title=self.title,
            generator=data.generator,
            train_size=train_size - held_out,
            test_size=held_out or test_size,
            held_out=held_out,
            notes=data.notes,
            citations=data.citations,
        )


def changes_of(usual: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[Cut, ...]:
    """A cut for each of a suite's options that differs from its default, or has no default."""
    return tuple(
        Cut(field=f"suite.{name}", value=value, usual=usual.get(name), has_usual=name in usual)
        for name, value in sorted(options.items())
        if (name, value) not in usual.items()
    )
