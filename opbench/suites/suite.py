"""A problem together with the protocol that it is run under."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..core.errors import InputError
from ..core.protocol import RolloutProtocol
from ..data.cache import GeneratedDataset, Generator
from ..data.dataset import Dataset, held_out_of
from ..data.meshes import MeshDataset, MeshGenerator
from ..data.standards import STANDARDS, Standard
from ..plugins.signatures import arguments_for, defaults_of, parameters_of, parse_options

# The operators of the MCNO paper, and those that it timed, each with the control.
PAPER_MODELS = ("mcno", "fno", "wno", "mwt", "gno", "lno", "mgno", "linear")
TIMED_MODELS = ("mcno", "fno", "wno", "mwt", "linear")


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A cut-down protocol."""

    epochs: int
    train_size: int
    test_size: int
    resolutions: tuple[int, ...]
    models: tuple[str, ...]
    # Fields of the shared recipe, where the usual ones get nowhere in so few epochs.
    recipe: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Data:
    """A generator, and what a table should say about its rows."""

    generator: Generator
    notes: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Suite:
    name: str
    # For captions.
    title: str
    # Handed to operators as `task.equation`.
    equation: object
    resolutions: tuple[int, ...]
    # The rows of the default table.
    models: tuple[str, ...]
    quick: Preset
    # None for a suite that has only its published files. A table then says this of them.
    data: Data | None = None
    file_notes: tuple[str, ...] = ()
    file_citations: tuple[str, ...] = ()
    # Replaces `data` under the quick preset, where that would take too long to generate.
    quick_data: Data | None = None
    # The extra that generating its data needs.
    extra: str | None = None
    normalise: bool = False
    # Where the data has several output channels.
    weigh_channels: bool = True
    train_size: int = 1000
    test_size: int = 100
    # For a suite of trajectories.
    rollout: RolloutProtocol | None = None
    # Takes a generator and the suite's options, by keyword, and gives the generator for those.
    adjust: Callable[..., Generator] = lambda generator: generator
    # Phrases for the options that are not at their defaults.
    changes: tuple[str, ...] = ()

    @property
    def periodic(self) -> bool:
        return bool(self.data and self.data.generator.is_periodic)

    @property
    def standard(self) -> Standard | None:
        """Its published files."""
        return STANDARDS.get(self.name)

    def adjusted(self, settings: Mapping[str, Any]) -> "Suite":
        parameters = parameters_of(self.adjust)
        options = parse_options(parameters, settings, "suite")
        if not (changes := changes_of(defaults_of(parameters), options)) or not self.data:
            return self

        def changed(data: Data) -> Data:
            generator = self.adjust(data.generator, **arguments_for(parameters, options))
            note = f"The data departs from that: {'; '.join(changes)}."
            return replace(data, generator=generator, notes=(*data.notes, note))

        quick_data = self.quick_data and changed(self.quick_data)
        data, rollout = changed(self.data), self.rollout
        if quick_data and quick_data.generator == data.generator:
            # Or its notes would call a converged grid too small.
            quick_data = None
        if rollout:
            # A horizon that ran to the last frame still does, and any other keeps within them.
            before, after = (
                each.generator.frame_count - rollout.history for each in (self.data, data)
            )
            horizon = after if rollout.horizon == before else min(rollout.horizon, after)
            rollout = RolloutProtocol(history=rollout.history, horizon=horizon)
        return replace(self, data=data, quick_data=quick_data, rollout=rollout, changes=changes)

    def dataset(
        self, *, train_size: int, test_size: int, quick: bool = False, validation: bool = False
    ) -> Dataset:
        held_out = held_out_of(train_size, validation)
        data = self.quick_data if quick and self.quick_data else self.data
        if not data:
            needs = STANDARDS[self.name].needs
            raise InputError(f"the suite {self.name} generates no data; run it with {needs}")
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


def changes_of(usual: Mapping[str, Any], options: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(
        f"{name} {value} instead of {usual[name]}" if name in usual else f"{name} {value}"
        for name, value in sorted(options.items())
        if (name, value) not in usual.items()
    )
