"""The one form in which the harness sees data, whether generated or read from a file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..core.errors import InputError
from ..core.protocol import DataInfo
from .holding import Ragged, Spilled, fits_in_memory

# Under validation, "test" is the held-out training rows.
Part = Literal["train", "test"]
PARTS: tuple[Part, ...] = ("train", "test")
# Called with the rows done and the rows in all.
OnProgress = Callable[[int, int], None]


class Pairs(NamedTuple):
    """float32, of shape (rows, channels, *grid): arrays, or rows that index alike.

    `DataInfo` says where frames and coordinates stand among the channels.
    """

    inputs: Any
    targets: Any

    def first(self, count: int | None) -> "Pairs":
        if count is None:
            return self
        if isinstance(self.inputs, Ragged):
            return Pairs(self.inputs.first(count), self.targets.first(count))
        return Pairs(self.inputs[:count], self.targets[:count])

    def strided(self, stride: int) -> "Pairs":
        """Views on a coarser grid."""
        points = [slice(None, None, stride)] * (self.inputs.ndim - 2)
        return Pairs(self.inputs[:, :, *points], self.targets[:, :, *points])


class Block(NamedTuple):
    # Where each of its rows stands in its part.
    places: np.ndarray
    pairs: Pairs


class Dataset(ABC):
    """Data that any process can read. Subclasses hold no values, and are frozen and picklable."""

    # The rows that are trained on and scored, and those held out of training for validation.
    train_size: int
    test_size: int
    held_out: int

    @property
    @abstractmethod
    def info(self) -> DataInfo:
        """Known without generating anything, though `prepare` may add checks to its recipe."""

    @property
    def scored_frames(self) -> int:
        """In a scored trajectory, which may be longer than those trained on."""
        return self.info.frames

    def resolutions(self) -> list[int]:
        """All that it can be trained at, ascending."""
        return self.info.resolutions()

    def check_resolution(self, resolution: int) -> None:
        self.info.shape_at(resolution)

    def shape_at(self, resolution: int) -> tuple[int, ...]:
        return self.info.shape_at(resolution)

    def sample_bytes(self, resolution: int) -> int:
        return 4 * sum(self.info.stored_channels) * math.prod(self.shape_at(resolution))

    def needed_at(self, trained: Sequence[int], scored: Sequence[int]) -> "Dataset":
        """The same data, for which `prepare` need make no other resolutions than these."""
        return self

    def bytes_to_generate(self) -> int:
        return 0

    @abstractmethod
    def prepare(self, parts: tuple[Part, ...], on_progress: OnProgress) -> None:
        """Do the slow work, once, before training: generate these parts."""

    @abstractmethod
    def blocks(self, part: Part, resolution: int, count: int | None = None) -> Iterator[Block]:
        """The rows of a part, or its first `count`, a few at a time. They must not be changed.

        Rows that differ in their number of points come one at a time.
        """

    def read(self, part: Part, resolution: int, count: int | None = None, jobs: int = 1) -> Pairs:
        """A copy of those rows: in memory if that of `jobs` processes fits, and else on disk."""
        rows = len(range(self.train_size if part == "train" else self.test_size)[:count])
        blocks = self.blocks(part, resolution, count)
        if self.info.is_unequal:
            held = fits_in_memory(jobs * rows * self.sample_bytes(resolution))
            return gathered_unequal(blocks, rows, held)
        return gathered(blocks, rows, jobs)


def gathered_unequal(blocks: Iterable[Block], rows: int, held: bool = True) -> Pairs:
    whole = Pairs(Ragged(rows, held), Ragged(rows, held))
    for places, pairs in blocks:
        whole.inputs[places], whole.targets[places] = pairs
    return whole


def gathered(blocks: Iterable[Block], rows: int, jobs: int = 1) -> Pairs:
    whole = None
    for places, pairs in blocks:
        if whole is None:
            shapes = [(rows, *each.shape[1:]) for each in pairs]
            held = fits_in_memory(4 * jobs * sum(map(math.prod, shapes)))
            whole = Pairs(
                *(np.empty(each, np.float32) if held else Spilled(each) for each in shapes)
            )
        whole.inputs[places], whole.targets[places] = pairs
    assert whole
    return whole


def held_out_of(train_size: int, validation: bool) -> int:
    if validation and train_size < 10:
        raise InputError(
            "--validate holds out a tenth of the training rows, so it needs 10 or more"
        )
    return train_size // 10 if validation else 0
