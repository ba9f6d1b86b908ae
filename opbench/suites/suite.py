"""A problem together with the protocol that it is run under."""

from dataclasses import dataclass

from ..data.cache import GeneratedDataset, Generator
from ..data.dataset import Dataset, held_out_of


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A cut-down protocol."""

    epochs: int
    train_size: int
    test_size: int
    resolutions: tuple[int, ...]
    models: tuple[str, ...]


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
    data: Data
    # Replaces `data` under the quick preset, where that would take too long to generate.
    quick_data: Data | None = None
    normalise: bool = False
    train_size: int = 1000
    test_size: int = 100

    @property
    def periodic(self) -> bool:
        return self.data.generator.periodic

    def dataset(
        self, *, train_size: int, test_size: int, quick: bool = False, validation: bool = False
    ) -> Dataset:
        held_out = held_out_of(train_size, validation)
        data = self.quick_data if quick and self.quick_data else self.data
        return GeneratedDataset(
            suite=self.name,
            title=self.title,
            generator=data.generator,
            train_size=train_size - held_out,
            test_size=held_out or test_size,
            held_out=held_out,
            notes=data.notes,
            citations=data.citations,
        )
